//! Evaluates an expression by C's rules, except that integers wrap.

use super::parse::{Expr, TypeName};
use super::value::{Number, extend};
use super::{Context, Memory, Place, Value};
use crate::Result;
use crate::symbols::types::{Field, Float, Kind, Ty, Type};

pub(crate) fn is_true(expr: &Expr, context: &dyn Context) -> Result<bool> {
    Ok(!operand(expr, context)?.number(context)?.is_zero())
}

pub(crate) fn evaluate(expr: &Expr, context: &dyn Context) -> Result<Value> {
    match expr {
        Expr::Literal(value) => Ok(value.clone()),
        Expr::Name(name) => context.variable(name)?.referent(context),
        Expr::Member(record, name) => named_member(record, name, context),
        Expr::Index(array, index) => {
            let index = integer(&operand(index, context)?, context)?;
            element(&evaluate(array, context)?, index, context)
        }
        Expr::Unary('*', pointer) => dereference(&evaluate(pointer, context)?, context),
        Expr::Unary('&', inner) => address_of(&evaluate(inner, context)?),
        Expr::Unary('!', inner) => Ok(Value::from_bool(!is_true(inner, context)?)),
        Expr::Unary(mark, inner) => unary(*mark, &operand(inner, context)?, context),
        Expr::Binary("&&", a, b) => {
            Ok(Value::from_bool(is_true(a, context)? && is_true(b, context)?))
        }
        Expr::Binary("||", a, b) => {
            Ok(Value::from_bool(is_true(a, context)? || is_true(b, context)?))
        }
        Expr::Binary("@", first, count) => {
            repeated(evaluate(first, context)?, integer(&operand(count, context)?, context)?)
        }
        Expr::Binary(mark, a, b) => {
            binary(mark, &operand(a, context)?, &operand(b, context)?, context)
        }
        Expr::Conditional(parts) => {
            evaluate(&parts[if is_true(&parts[0], context)? { 1 } else { 2 }], context)
        }
        Expr::Cast(name, inner) => {
            cast(&named_type(name, context)?, &operand(inner, context)?, context)
        }
        Expr::SizeOfType(name) => Ok(size_of(&named_type(name, context)?)),
        Expr::SizeOf(inner) => match (evaluate(inner, context), &**inner) {
            (Ok(value), _) => Ok(size_of(&value.ty)),
            // The parser cannot tell a struct's name from a variable's.
            (Err(error), Expr::Name(name)) => Ok(size_of(&context.named_type(name).ok_or(error)?)),
            (Err(error), _) => Err(error),
        },
    }
}

/// Evaluates an operand of arithmetic, where an array stands for its address.
fn operand(expr: &Expr, context: &dyn Context) -> Result<Value> {
    let value = evaluate(expr, context)?;
    if let (Some(why), Expr::Name(name)) = (value.absence(), expr) {
        return Err(format!("`{name}` is {why}"));
    }
    match &value.ty.kind {
        Kind::Array(element, _) => address_of(&value.part(element, 0)),
        _ => Ok(value),
    }
}

fn size_of(ty: &Ty) -> Value {
    Value::from_bits(&Type::builtin("unsigned long"), ty.size.into())
}

fn named_type(name: &TypeName, context: &dyn Context) -> Result<Ty> {
    let base = Type::find_builtin(&name.base).or_else(|| context.named_type(&name.base));
    let base = base.ok_or_else(|| format!("there is no type `{}` here", name.base))?;
    Ok((0..name.pointers).fold(base, |target, _| Type::pointer(&target)))
}

fn integer(value: &Value, memory: &dyn Memory) -> Result<i128> {
    match value.number(memory)? {
        Number::Int(number) => Ok(number),
        Number::Float(_) => Err(format!("an integer is needed, not a `{}`", value.ty.name)),
    }
}

fn address_of(value: &Value) -> Result<Value> {
    match value.place {
        Place::Memory(address) => Ok(Value::from_bits(&Type::pointer(&value.ty), address.into())),
        Place::Missing(why) => Err(format!("a value in the expression is {why}")),
        Place::Bytes(_) => Err("the value is not in memory, so it has no address".to_owned()),
    }
}

pub(crate) fn dereference(pointer: &Value, memory: &dyn Memory) -> Result<Value> {
    element(pointer, 0, memory)
}

pub(crate) fn element(array: &Value, index: i128, memory: &dyn Memory) -> Result<Value> {
    let offset = |ty: &Ty| (index as u64).wrapping_mul(ty.size);
    match &array.ty.kind {
        Kind::Array(element, _) => Ok(array.part(element, offset(element))),
        Kind::Pointer { target, .. } if !matches!(target.kind, Kind::Opaque) => {
            let address = (integer(array, memory)? as u64).wrapping_add(offset(target));
            Ok(Value { ty: target.clone(), place: Place::Memory(address) })
        }
        _ => Err(format!(
            "a `{}` points to no value; cast it first, as in `*(float *)…`",
            array.ty.name
        )),
    }
}

fn named_member(record: &Expr, name: &str, context: &dyn Context) -> Result<Value> {
    // An element of a vector register is a register by itself.
    if let Expr::Name(register) = record
        && register.starts_with('%')
        && let Ok(element) = context.variable(&format!("{register}.{name}"))
    {
        return Ok(element);
    }
    let mut record = evaluate(record, context)?;
    // As in gdb, `.` and `->` are the same.
    if matches!(record.ty.kind, Kind::Pointer { .. }) {
        record = dereference(&record, context)?;
    }
    // A struct's own member comes after its bases', and hides theirs.
    let mut fields = record.ty.members().into_iter();
    match fields.rfind(|field| field.name.as_deref() == Some(name)) {
        Some(field) => member(&record, &field, context),
        None => Err(format!("a `{}` has no member `{name}`", record.ty.name)),
    }
}

pub(crate) fn member(record: &Value, field: &Field, memory: &dyn Memory) -> Result<Value> {
    let Some((first, width)) = field.bits else {
        return record.part(&field.ty, field.offset).referent(memory);
    };
    let bytes = Type::new("", (first + width).div_ceil(8), Kind::Int { is_signed: false });
    let unit = record.part(&bytes, field.offset);
    if let Some(why) = unit.absence() {
        return Ok(Value { ty: field.ty.clone(), place: Place::Missing(why) });
    }
    let number = extend(unit.bits(memory)? >> first, width, field.ty.is_signed());
    Ok(Value::from_bits(&field.ty, number as u128))
}

/// gdb's `first@count`: an array that starts with a value in memory.
fn repeated(first: Value, count: i128) -> Result<Value> {
    address_of(&first)?;
    match u32::try_from(count) {
        Ok(count @ 1..) => Ok(first.part(&Type::array(&first.ty, count.into()), 0)),
        _ => Err(format!("`@` cannot make an array of {count} elements")),
    }
}

fn cast(ty: &Ty, value: &Value, memory: &dyn Memory) -> Result<Value> {
    if !ty.is_scalar() {
        return Err(format!("nothing can be cast to `{}`; cast its address instead", ty.name));
    }
    Ok(Value::from_number(ty, value.number(memory)?))
}

/// C's integer promotions. Narrow floats become `float`.
fn promoted(ty: &Ty) -> Ty {
    match (&ty.kind, ty.size, ty.is_signed()) {
        (Kind::Float(Float::Double), ..) => Type::builtin("double"),
        (Kind::Float(_), ..) => Type::builtin("float"),
        (_, ..4, _) | (_, 4, true) => Type::builtin("int"),
        (_, 4, false) => Type::builtin("unsigned int"),
        (_, ..=8, true) => Type::builtin("long"),
        (_, ..=8, false) => Type::builtin("unsigned long"),
        _ => ty.clone(),
    }
}

/// The type of C's usual arithmetic conversions.
fn common(a: &Ty, b: &Ty) -> Ty {
    let rank = |ty: &Ty| (matches!(ty.kind, Kind::Float(_)), ty.size, !ty.is_signed());
    std::cmp::max_by_key(promoted(a), promoted(b), rank)
}

fn unary(mark: char, value: &Value, memory: &dyn Memory) -> Result<Value> {
    let number = match (mark, value.number(memory)?) {
        ('-', Number::Int(number)) => Number::Int(number.wrapping_neg()),
        ('-', Number::Float(number)) => Number::Float(-number),
        ('~', _) => Number::Int(!integer(value, memory)?),
        (_, number) => number,
    };
    Ok(Value::from_number(&promoted(&value.ty), number))
}

fn binary(mark: &str, a: &Value, b: &Value, memory: &dyn Memory) -> Result<Value> {
    match (mark, &a.ty.kind, &b.ty.kind) {
        ("-", Kind::Pointer { target, .. }, Kind::Pointer { .. }) => {
            let bytes = integer(a, memory)?.wrapping_sub(integer(b, memory)?);
            let elements = bytes / i128::from(target.size.max(1));
            return Ok(Value::from_number(&Type::builtin("long"), Number::Int(elements)));
        }
        ("+" | "-", Kind::Pointer { target, .. }, _) => {
            let bytes = integer(b, memory)?.wrapping_mul(target.size.max(1).into());
            let bytes = if mark == "-" { bytes.wrapping_neg() } else { bytes };
            let address = integer(a, memory)?.wrapping_add(bytes);
            return Ok(Value::from_number(&Type::pointer(target), Number::Int(address)));
        }
        ("+", _, Kind::Pointer { .. }) => return binary(mark, b, a, memory),
        ("<<" | ">>", ..) => return shift(mark, a, b, memory),
        _ => {}
    }
    let ty = common(&a.ty, &b.ty);
    let x = cast(&ty, a, memory)?.number(memory)?;
    let y = cast(&ty, b, memory)?.number(memory)?;
    let order = match (x, y) {
        (Number::Int(x), Number::Int(y)) if ty.is_signed() => Some(x.cmp(&y)),
        (Number::Int(x), Number::Int(y)) => Some((x as u128).cmp(&(y as u128))),
        _ => x.as_float().partial_cmp(&y.as_float()),
    };
    let holds = |test: fn(std::cmp::Ordering) -> bool| order.is_some_and(test);
    let truth = match mark {
        "==" => holds(|order| order.is_eq()),
        "!=" => !holds(|order| order.is_eq()),
        "<" => holds(|order| order.is_lt()),
        "<=" => holds(|order| order.is_le()),
        ">" => holds(|order| order.is_gt()),
        ">=" => holds(|order| order.is_ge()),
        _ => return Ok(Value::from_number(&ty, arithmetic(mark, x, y, ty.is_signed())?)),
    };
    Ok(Value::from_bool(truth))
}

fn shift(mark: &str, a: &Value, b: &Value, memory: &dyn Memory) -> Result<Value> {
    let ty = promoted(&a.ty);
    let number = integer(a, memory)?;
    let count = integer(b, memory)?;
    if !(0..i128::from(ty.size) * 8).contains(&count) {
        return Err(format!("a `{}` cannot be shifted by {count}", ty.name));
    }
    let shifted = match mark {
        "<<" => number << count,
        _ if ty.is_signed() => number >> count,
        _ => (number as u128 >> count) as i128,
    };
    Ok(Value::from_number(&ty, Number::Int(shifted)))
}

fn arithmetic(mark: &str, x: Number, y: Number, is_signed: bool) -> Result<Number> {
    let (Number::Int(x), Number::Int(y)) = (x, y) else {
        // Rounding twice, to `double` and then to `float`, gives what rounding once does.
        let x = x.as_float();
        let y = y.as_float();
        return Ok(Number::Float(match mark {
            "+" => x + y,
            "-" => x - y,
            "*" => x * y,
            "/" => x / y,
            _ => return Err(format!("`{mark}` needs integers")),
        }));
    };
    Ok(Number::Int(match mark {
        "+" => x.wrapping_add(y),
        "-" => x.wrapping_sub(y),
        "*" => x.wrapping_mul(y),
        "/" | "%" if y == 0 => return Err("division by zero".to_owned()),
        "/" if is_signed => x.wrapping_div(y),
        "%" if is_signed => x.wrapping_rem(y),
        "/" => (x as u128 / y as u128) as i128,
        "%" => (x as u128 % y as u128) as i128,
        "&" => x & y,
        "|" => x | y,
        "^" => x ^ y,
        _ => unreachable!("the parser knows no operator `{mark}`"),
    }))
}
