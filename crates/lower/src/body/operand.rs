//! Reading and writing operands, with PTX's rules on their types.

use softwarp_ir::{self as ir, Unary, Value, Values, Var};
use softwarp_ptx::ast::{Constant, Operand, OperandKind, Reference};
use softwarp_ptx::{Class, ErrorKind, Problem, Span, StateSpace, Type};

use super::{Binding, Cx, Register, held_as};
use crate::layout::constant_bits;
use crate::{Result, family};

/// Whether a register may be wider than the instruction's type, as in `ld`, `st` and `cvt`.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Exact,
    OrWider,
}

impl Fit {
    fn allows(self, register: Type, wanted: Type) -> bool {
        if register == Type::Pred || wanted == Type::Pred {
            return register == wanted;
        }
        let sized = register.bits() == wanted.bits()
            || (self == Fit::OrWider && register.bits() > wanted.bits());
        let untyped = register.class() == Class::Bits || wanted.class() == Class::Bits;
        let integral = register.is_integer() || register == Type::F16x2;
        sized && (untyped || register == wanted || (integral && wanted.is_integer()))
    }
}

/// Which element of a vector a selector such as `x` or `g` names.
pub(crate) fn element_index(selector: &str) -> Option<u8> {
    match selector {
        "x" | "r" => Some(0),
        "y" | "g" => Some(1),
        "z" | "b" => Some(2),
        "w" | "a" => Some(3),
        _ => None,
    }
}

impl<'a> Cx<'a> {
    /// Reads a register or a literal of type `ty`.
    pub fn read(&mut self, operand: &Operand, ty: Type) -> Result<Value> {
        self.read_fitting(operand, ty, Fit::Exact)
    }

    /// Reads several operands of one type.
    pub fn read_all<const N: usize>(
        &mut self,
        operands: [&Operand; N],
        ty: Type,
    ) -> Result<[Value; N]> {
        // Each is overwritten. Arrays have no fallible `map` yet.
        let mut values = [ir::EntityRef::new(0); N];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = self.read(operand, ty)?;
        }
        Ok(values)
    }

    /// Reads the source of a `cvt`: a register may be wider than `ty`, and is cut to it, or may be
    /// a special register.
    pub fn read_wide(&mut self, operand: &Operand, ty: Type) -> Result<Value> {
        match family::special::read(self, operand, ty)? {
            Some(value) => Ok(value),
            None => self.read_fitting(operand, ty, Fit::OrWider),
        }
    }

    /// Reads a predicate, which may be written `!p`.
    pub fn predicate(&mut self, operand: &Operand) -> Result<Value> {
        self.read(operand, Type::Pred)
    }

    fn read_fitting(&mut self, operand: &Operand, ty: Type, fit: Fit) -> Result<Value> {
        match operand.kind {
            OperandKind::Name(reference) => match self.register(reference, operand.span) {
                Ok(register) => self.read_register(register, ty, fit, operand.span),
                // A function's name stands for its address.
                Err(problem) => {
                    let address = self
                        .function_address(operand)
                        .filter(|_| !ty.is_float() && ty != Type::Pred);
                    address.map(|address| self.cut(address, ty)).ok_or(problem)
                }
            },
            OperandKind::Constant(constant) => match constant_bits(constant, ty) {
                Some(bits) => Ok(self.constant(held_as(ty), bits)),
                None => Err(self.misfit(operand, &format!("is not a literal of type `{ty}`"))),
            },
            OperandKind::Not(reference) if ty == Type::Pred => {
                let value =
                    self.read(&Operand { kind: OperandKind::Name(reference), ..*operand }, ty)?;
                Ok(self.unary(Unary::Not, value))
            }
            OperandKind::Offset(reference, addend) if !ty.is_float() && ty != Type::Pred => {
                let base = Operand { kind: OperandKind::Name(reference), ..*operand };
                let value = match self.named_memory(&base)? {
                    Some(memory) => self.pointer_to(memory, held_as(ty)),
                    None => self.read_fitting(&base, ty, fit)?,
                };
                let sum = self.plus(value, addend);
                Ok(self.cut(sum, ty))
            }
            _ => Err(self.misfit(operand, "must be a register or a number here")),
        }
    }

    fn read_register(
        &mut self,
        register: Register,
        ty: Type,
        fit: Fit,
        span: Span,
    ) -> Result<Value> {
        self.check_fit(register, ty, fit, span)?;
        let var = self.part(register, 0);
        let value = self.get(var);
        Ok(if register.ty.bits() == ty.bits() { value } else { self.cut(value, ty) })
    }

    /// Writes a register of type `ty`. Bits of `value` above the type are dropped.
    pub fn write(&mut self, operand: &Operand, ty: Type, value: Value) -> Result<()> {
        let value = self.cut(value, ty);
        self.write_clean(operand, ty, value)
    }

    /// As [`write`](Self::write), for a value that is known to have no bits above the type.
    pub fn write_clean(&mut self, operand: &Operand, ty: Type, value: Value) -> Result<()> {
        let register = self.destination(operand)?;
        self.write_register(register, ty, value, Fit::Exact, operand.span)
    }

    /// As [`write`](Self::write), where the operand may be `_`.
    pub fn write_or_sink(&mut self, operand: &Operand, ty: Type, value: Value) -> Result<()> {
        if operand.is_sink() { Ok(()) } else { self.write(operand, ty, value) }
    }

    /// Writes the destination of a `cvt`: a wider register gets the value extended by the sign of
    /// `ty`.
    pub fn write_wide(&mut self, operand: &Operand, ty: Type, value: Value) -> Result<()> {
        let register = self.destination(operand)?;
        let value = self.cut(value, ty);
        self.write_register(register, ty, value, Fit::OrWider, operand.span)
    }

    fn destination(&self, operand: &Operand) -> Result<Register> {
        match operand.kind {
            OperandKind::Name(reference) => self.register(reference, operand.span),
            _ => Err(self.misfit(operand, "must be a register here")),
        }
    }

    fn write_register(
        &mut self,
        register: Register,
        ty: Type,
        mut value: Value,
        fit: Fit,
        span: Span,
    ) -> Result<()> {
        self.check_fit(register, ty, fit, span)?;
        if register.ty.bits() > ty.bits() {
            value = self.extend(value, ty);
            value = self.resize(value, held_as(register.ty), ty.is_signed());
            if ty.is_signed() && register.ty.bits() < 32 {
                value = self.cut(value, register.ty);
            }
        }
        // A narrower value clears the high half of a `.b128`.
        if register.ty == Type::B128 {
            let high = self.part(register, 1);
            let zero = self.b64(0);
            self.set(high, zero);
        }
        let var = self.part(register, 0);
        debug_assert_eq!(self.ty(value), self.function.vars[var]);
        self.set(var, value);
        Ok(())
    }

    fn check_fit(&self, register: Register, ty: Type, fit: Fit, span: Span) -> Result<()> {
        let problem = |predicate: String| {
            Err(Problem::invalid(span, format!("`{:.60}` {predicate}", self.text(span))))
        };
        if register.lanes > 1 {
            problem(format!("is a vector, where one `{ty}` is needed"))
        } else if !fit.allows(register.ty, ty) || ty == Type::B128 {
            problem(format!("is a `{}` register, where `{ty}` is needed", register.ty))
        } else {
            Ok(())
        }
    }

    /// Reads `count` values of type `ty`, from a list in braces or a vector register. One value
    /// needs no braces.
    pub fn read_vector(&mut self, operand: &Operand, ty: Type, count: usize) -> Result<Values> {
        self.read_elements(operand, ty, count, Fit::Exact)
    }

    /// As [`read_vector`](Self::read_vector), for a store: the registers may be wider than `ty`.
    pub fn read_vector_wide(
        &mut self,
        operand: &Operand,
        ty: Type,
        count: usize,
    ) -> Result<Values> {
        self.read_elements(operand, ty, count, Fit::OrWider)
    }

    /// Writes values of type `ty`, with no bits above it, to a list in braces (which may hold `_`)
    /// or a vector register.
    pub fn write_vector(&mut self, operand: &Operand, ty: Type, values: &[Value]) -> Result<()> {
        self.write_elements(operand, ty, values, Fit::Exact)
    }

    /// As [`write_vector`](Self::write_vector), for a load: wider registers get the values extended
    /// by the sign of `ty`.
    pub fn write_vector_wide(
        &mut self,
        operand: &Operand,
        ty: Type,
        values: &[Value],
    ) -> Result<()> {
        self.write_elements(operand, ty, values, Fit::OrWider)
    }

    fn read_elements(
        &mut self,
        operand: &Operand,
        ty: Type,
        count: usize,
        fit: Fit,
    ) -> Result<Values> {
        match self.vector_register(operand, count)? {
            Some(whole) => (0..whole.lanes)
                .map(|lane| self.read_register(whole.element(lane), ty, fit, operand.span))
                .collect(),
            None if count == 1 => self
                .read_fitting(&self.elements(operand)[0], ty, fit)
                .map(|value| Values::from_slice(&[value])),
            None => {
                let common = self.common_type(operand, ty)?;
                let elements = self.elements(operand);
                let read = |element: &Operand| match element.kind {
                    OperandKind::Constant(constant) if constant_bits(constant, ty).is_some() => {
                        self.read(element, ty)
                    }
                    _ => family::special::read(self, element, common)?
                        .map_or_else(|| self.read_fitting(element, common, fit), Ok),
                };
                elements.iter().map(read).collect()
            }
        }
    }

    fn write_elements(
        &mut self,
        operand: &Operand,
        ty: Type,
        values: &[Value],
        fit: Fit,
    ) -> Result<()> {
        if let Some(whole) = self.vector_register(operand, values.len())? {
            let mut lanes = (0..).zip(values);
            return lanes.try_for_each(|(lane, &value)| {
                self.write_register(whole.element(lane), ty, value, fit, operand.span)
            });
        }
        let elements = self.elements(operand);
        if elements.iter().all(Operand::is_sink) {
            return Err(self.misfit(operand, "must name at least one register"));
        }
        let ty = if elements.len() == 1 { ty } else { self.common_type(operand, ty)? };
        for (element, &value) in
            elements.iter().zip(values).filter(|(element, _)| !element.is_sink())
        {
            let register = self.destination(element)?;
            self.write_register(register, ty, value, fit, element.span)?;
        }
        Ok(())
    }

    /// The type that a list's registers are checked against. The list is typed as a whole: its
    /// registers must be of one width and not mix floats with integers, and it is untyped unless
    /// all are floats.
    fn common_type(&self, list: &Operand, ty: Type) -> Result<Type> {
        let mut types =
            self.elements(list).iter().filter_map(|element| Some(self.as_register(element)?.ty));
        let Some(first) = types.next() else { return Ok(ty) };
        let mut floats = first.is_float();
        let mut integers = first.is_integer();
        let mut untyped = !first.is_float();
        for other in types {
            floats = floats || other.is_float();
            integers = integers || other.is_integer();
            untyped = untyped || !other.is_float();
            if other.bits() != first.bits() || (floats && integers) {
                return Err(self.misfit(list, &format!("mixes `{first}` and `{other}` registers")));
            }
        }
        let bits =
            [Type::B16, Type::B32, Type::B64].into_iter().find(|bits| bits.bits() == ty.bits());
        Ok(bits.filter(|_| untyped && first.bits() == ty.bits()).unwrap_or(ty))
    }

    /// Checks that `operand` has `count` elements, and gives the register if it is one vector
    /// register.
    fn vector_register(&self, operand: &Operand, count: usize) -> Result<Option<Register>> {
        let register = match operand.kind {
            OperandKind::Name(reference) if count > 1 => {
                Some(self.register(reference, operand.span)?)
            }
            _ => None,
        };
        match register.map_or(self.elements(operand).len(), |register| register.lanes.into()) {
            length if length == count => Ok(register),
            length => {
                Err(self.misfit(operand, &format!("must have {count} elements here, not {length}")))
            }
        }
    }

    /// How many elements an operand has: those in its braces, or a vector register's, or 1.
    pub fn length(&self, operand: &Operand) -> usize {
        self.as_register(operand)
            .map_or(self.elements(operand).len(), |register| register.lanes.into())
    }

    /// The operands in braces, or the operand alone if it has none.
    pub fn elements<'o>(&self, operand: &'o Operand) -> &'o [Operand]
    where
        'a: 'o,
    {
        match operand.kind {
            OperandKind::Vector(list) => self.module.syntax.operands(list),
            _ => std::slice::from_ref(operand),
        }
    }

    /// The two sides of `a|b`, or the operand alone.
    pub fn pair<'o>(&self, operand: &'o Operand) -> (&'o Operand, Option<&'o Operand>)
    where
        'a: 'o,
    {
        let OperandKind::Pair(list) = operand.kind else { return (operand, None) };
        let sides = self.module.syntax.operands(list);
        (&sides[0], sides.get(1))
    }

    /// Splits a video instruction's `-a.b0` into whether it is negated, the plain operand, and the
    /// selector.
    pub fn selected(&self, operand: &Operand) -> (bool, Operand, Option<&'a str>) {
        let (OperandKind::Name(reference) | OperandKind::Negated(reference)) = operand.kind else {
            return (false, *operand, None);
        };
        // One letter, such as `.x`, is an element of a vector register, and stays.
        let selector = reference
            .selector
            .map(|name| self.module.name(name))
            .filter(|selector| selector.len() > 1);
        let plain =
            Reference { selector: reference.selector.filter(|_| selector.is_none()), ..reference };
        (
            matches!(operand.kind, OperandKind::Negated(_)),
            Operand { kind: OperandKind::Name(plain), ..*operand },
            selector,
        )
    }

    /// An operand that must be an integer literal within `range`.
    pub fn immediate(
        &self,
        operand: &Operand,
        range: std::ops::RangeInclusive<i64>,
    ) -> Result<i64> {
        match operand.kind {
            OperandKind::Constant(Constant::Int(value)) if range.contains(&value) => Ok(value),
            _ => Err(self.misfit(
                operand,
                &format!("must be a number from {} to {}", range.start(), range.end()),
            )),
        }
    }

    /// Reads a `.b128` register, low half first.
    pub fn read_b128(&mut self, operand: &Operand) -> Result<[Value; 2]> {
        Ok(self.halves(operand)?.map(|var| self.get(var)))
    }

    /// Writes a `.b128` register, low half first.
    pub fn write_b128(&mut self, operand: &Operand, values: &[Value]) -> Result<()> {
        for (var, &value) in self.halves(operand)?.into_iter().zip(values) {
            self.set(var, value);
        }
        Ok(())
    }

    fn halves(&mut self, operand: &Operand) -> Result<[Var; 2]> {
        match self.destination(operand)? {
            register @ Register { ty: Type::B128, lanes: 1, .. } => {
                Ok([0, 1].map(|half| self.part(register, half)))
            }
            _ => Err(self.misfit(operand, "must be a `.b128` register here")),
        }
    }

    /// The register that an operand names, if it names one.
    pub fn as_register(&self, operand: &Operand) -> Option<Register> {
        let OperandKind::Name(reference) = operand.kind else { return None };
        let Some(Binding::Register(register)) = self.find(reference.name, operand.span) else {
            return None;
        };
        self.select_lane(register, reference, operand.span).ok()
    }

    pub(super) fn register(&self, reference: Reference, span: Span) -> Result<Register> {
        match self.lookup(reference.name, span) {
            Ok(Binding::Register(register)) => self.select_lane(register, reference, span),
            Ok(Binding::Static(index))
                if self.module.variables[index].declaration.space == StateSpace::Reg =>
            {
                Err(Problem::new(
                    ErrorKind::Unsupported,
                    span,
                    "a register at module scope is not supported",
                ))
            }
            Ok(_) => Err(self.module.invalid(reference.name, span, "is not a register")),
            Err(_) if family::special::exists(self.module.name(reference.name)) => {
                Err(self.module.invalid(
                    reference.name,
                    span,
                    "is a special register, which only `mov` and `cvt` read",
                ))
            }
            Err(problem) => Err(problem),
        }
    }

    /// The element of a vector register that a selector such as `.x` or `.g` names.
    fn select_lane(
        &self,
        register: Register,
        reference: Reference,
        span: Span,
    ) -> Result<Register> {
        let Some(selector) = reference.selector.map(|name| self.module.name(name)) else {
            return Ok(register);
        };
        match element_index(selector) {
            Some(lane) if register.lanes > 1 && lane < register.lanes => Ok(register.element(lane)),
            _ => Err(self.module.invalid(
                reference.name,
                span,
                &format!("has no element `.{selector:.60}`"),
            )),
        }
    }

    /// The variable that holds a register, or one half of a `.b128`.
    pub(super) fn part(&mut self, register: Register, half: u8) -> Var {
        let key = (register.declaration, register.number, 2 * register.lane + half);
        let is_traced = self.is_traced();
        *self.registers.entry(key).or_insert_with(|| {
            let var = self.builder.var(held_as(register.ty));
            if is_traced {
                self.parts.push(super::trace::Part { var, register, half });
            }
            var
        })
    }

    /// An error that reads "`operand` {predicate}".
    pub fn misfit(&self, operand: &Operand, predicate: &str) -> Problem {
        Problem::invalid(operand.span, format!("`{:.60}` {predicate}", self.text(operand.span)))
    }

    fn text(&self, span: Span) -> &'a str {
        self.module.source.text[span.start as usize..span.end as usize]
            .lines()
            .next()
            .unwrap_or_default()
    }
}
