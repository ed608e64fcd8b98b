//! Integer arithmetic, with its carry chains.

use softwarp_ir::{self as ir, Binary, Compare, Unary, Value};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const INTEGERS: [Type; 6] = [U16, U32, U64, S16, S32, S64];
const WITH_PAIRS: [Type; 8] = [U16, U32, U64, S16, S32, S64, U16x2, S16x2];
const WORDS: [Type; 2] = [U32, S32];
const CARRYING: [Type; 4] = [U32, S32, U64, S64];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    let is_float = form.types().next_back().is_some_and(Type::is_float);
    let carries = form.modifiers().any(|word| word == "cc");
    Some(match &*form.opcode {
        "addc" | "subc" | "madc" => with_carry,
        "mul24" | "mad24" => multiply24,
        "sad" => sum_of_differences,
        "dp4a" | "dp2a" => dot_product,
        "rem" => divide,
        _ if is_float => return None,
        "add" | "sub" | "mad" if carries => with_carry,
        "add" | "sub" => add,
        "mul" | "mad" => multiply,
        "div" => divide,
        "abs" | "neg" => sign,
        "min" | "max" => extreme,
        _ => return None,
    })
}

/// The signed or the unsigned one of two things.
pub(super) fn by_sign<T>(ty: Type, signed: T, unsigned: T) -> T {
    if ty.is_signed() { signed } else { unsigned }
}

/// The `width` bits of a `B32` from bit `position` up, extended to 32.
fn field(cx: &mut Cx<'_>, value: Value, position: u32, width: u32, signed: bool) -> Value {
    let high = cx.binary_imm(Binary::Shl, value, (32 - position - width).into());
    cx.binary_imm(if signed { Binary::ShrS } else { Binary::ShrU }, high, (32 - width).into())
}

/// Applies `operation` to two values of `ty`, extended by their sign; to each half, if `ty` is a
/// pair.
fn each_half(
    cx: &mut Cx<'_>,
    ty: Type,
    sources: [Value; 2],
    operation: impl Fn(&mut Cx<'_>, Value, Value) -> Value,
) -> Value {
    if !matches!(ty, U16x2 | S16x2) {
        let [a, b] = sources.map(|source| cx.extend(source, ty));
        return operation(cx, a, b);
    }
    let [low, high] = [0, 16].map(|position| {
        let [a, b] = sources.map(|source| field(cx, source, position, 16, ty.is_signed()));
        operation(cx, a, b)
    });
    let low = cx.cut(low, B16);
    let high = cx.binary_imm(Binary::Shl, high, 16);
    cx.binary(Binary::Or, low, high)
}

/// A sum or difference of `s32`, clamped to that type's range.
fn saturating(cx: &mut Cx<'_>, op: Binary, a: Value, b: Value) -> Value {
    let [a, b] = [a, b].map(|source| cx.unary(Unary::SignExtend, source));
    let exact = cx.binary(op, a, b);
    let raised = cx.binary_imm(Binary::MaxS, exact, i64::from(i32::MIN) as u64);
    let clamped = cx.binary_imm(Binary::MinS, raised, i32::MAX as u64);
    cx.unary(Unary::Truncate, clamped)
}

fn add(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let op = if inst.opcode == "add" { Binary::Add } else { Binary::Sub };
    let ty = inst.ty(if op == Binary::Add { &WITH_PAIRS } else { &INTEGERS })?;
    let [d, a, b] = inst.args()?;
    let [a, b] = cx.read_all([a, b], ty)?;
    let result = match ty {
        S32 if inst.flag("sat") => saturating(cx, op, a, b),
        U16x2 | S16x2 => each_half(cx, U16x2, [a, b], |cx, a, b| cx.binary(op, a, b)),
        _ => cx.binary(op, a, b),
    };
    cx.write(d, ty, result)
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Low,
    High,
    Wide,
}

const PARTS: [(&str, Part); 3] = [("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)];

fn product(cx: &mut Cx<'_>, part: Part, ty: Type, sources: [Value; 2]) -> Value {
    let [a, b] = match (part, ty.bits()) {
        (Part::Low, _) => sources,
        (Part::Wide, 32) => sources.map(|source| cx.resize(source, ir::Type::B64, ty.is_signed())),
        _ => sources.map(|source| cx.extend(source, ty)),
    };
    match (part, ty.bits()) {
        (Part::High, 16) => {
            let whole = cx.binary(Binary::Mul, a, b);
            cx.binary_imm(Binary::ShrU, whole, 16)
        }
        (Part::High, _) => cx.binary(by_sign(ty, Binary::MulHighS, Binary::MulHighU), a, b),
        _ => cx.binary(Binary::Mul, a, b),
    }
}

fn multiply(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let part = inst.one_of(&PARTS)?;
    let ty = inst.ty(if part == Part::Wide { &[U16, U32, S16, S32] } else { &INTEGERS })?;
    let result = match (part, ty.bits()) {
        (Part::Wide, 16) => by_sign(ty, S32, U32),
        (Part::Wide, _) => by_sign(ty, S64, U64),
        _ => ty,
    };
    accumulate(cx, inst, part, [ty, result], |cx, sources| product(cx, part, ty, sources))
}

fn multiply24(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let part = inst.one_of(&PARTS[..2])?;
    let ty = inst.ty(&WORDS)?;
    accumulate(cx, inst, part, [ty, ty], |cx, sources| {
        let sources = sources.map(|source| field(cx, source, 0, 24, ty.is_signed()));
        if part == Part::Low {
            return product(cx, part, ty, sources);
        }
        // `.hi` is the top 32 of the product's 48 bits.
        let whole = product(cx, Part::Wide, ty, sources);
        let high = cx.binary_imm(Binary::ShrU, whole, 16);
        cx.unary(Unary::Truncate, high)
    })
}

/// Writes the product of two sources, to which a `mad` adds a third.
fn accumulate(
    cx: &mut Cx<'_>,
    inst: &mut Inst<'_>,
    part: Part,
    [source, result]: [Type; 2],
    product: impl FnOnce(&mut Cx<'_>, [Value; 2]) -> Value,
) -> Result<()> {
    let ([d, a, b], c) = match inst.opcode {
        "mad" | "mad24" => inst.args().map(|[d, a, b, c]| ([d, a, b], Some(c)))?,
        _ => (inst.args()?.each_ref(), None),
    };
    let sources = cx.read_all([a, b], source)?;
    let mut value = product(cx, sources);
    if let Some(c) = c {
        let c = cx.read(c, result)?;
        let clamps = part == Part::High && result == S32 && inst.flag("sat");
        value = if clamps {
            saturating(cx, Binary::Add, value, c)
        } else {
            cx.binary(Binary::Add, value, c)
        };
    }
    cx.write(d, result, value)
}

/// As on the hardware, a subtraction adds the complement, so that the flag then means "no borrow".
fn with_carry(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let takes_carry = inst.opcode.ends_with('c');
    let gives_carry = inst.flag("cc");
    let subtracts = inst.opcode.starts_with("sub");
    let ty = inst.ty(&CARRYING)?;
    let (d, [a, b]) = if inst.opcode.starts_with("mad") {
        let part = inst.one_of(&PARTS[..2])?;
        let [d, a, b, c] = inst.args()?;
        let [a, b, c] = cx.read_all([a, b, c], ty)?;
        (d, [product(cx, part, ty, [a, b]), c])
    } else {
        let [d, a, b] = inst.args()?;
        (d, cx.read_all([a, b], ty)?)
    };
    let flag = cx.carry();
    let mut sum;
    let mut carry;
    if subtracts && !takes_carry {
        sum = cx.binary(Binary::Sub, a, b);
        carry = cx.compare(Compare::LeU, b, a);
    } else {
        let b = if subtracts { cx.unary(Unary::Not, b) } else { b };
        sum = cx.binary(Binary::Add, a, b);
        carry = cx.compare(Compare::LtU, sum, a);
    }
    if takes_carry {
        // At most one of the two additions wraps.
        let incoming = cx.get(flag);
        let partial = sum;
        let next = cx.plus(sum, 1);
        sum = cx.select(incoming, next, partial);
        let wrapped = cx.compare(Compare::LtU, sum, partial);
        carry = cx.binary(Binary::Or, carry, wrapped);
    }
    if gives_carry {
        cx.set(flag, carry);
    }
    cx.write(d, ty, sum)
}

fn divide(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&INTEGERS)?;
    let op = match inst.opcode {
        "div" => by_sign(ty, Binary::DivS, Binary::DivU),
        _ => by_sign(ty, Binary::RemS, Binary::RemU),
    };
    let [d, a, b] = inst.args()?;
    let sources = cx.read_all([a, b], ty)?;
    let result = each_half(cx, ty, sources, |cx, a, b| cx.binary(op, a, b));
    cx.write(d, ty, result)
}

pub(super) fn negate(cx: &mut Cx<'_>, value: Value) -> Value {
    let ty = cx.ty(value);
    let zero = cx.constant(ty, 0);
    cx.binary(Binary::Sub, zero, value)
}

fn sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&[S16, S32, S64])?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let a = cx.extend(a, ty);
    let negated = negate(cx, a);
    let result = if inst.opcode == "abs" { cx.binary(Binary::MaxS, a, negated) } else { negated };
    cx.write(d, ty, result)
}

fn extreme(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&WITH_PAIRS)?;
    let relu = matches!(ty, S32 | S16x2) && inst.flag("relu");
    let op = match inst.opcode {
        "min" => by_sign(ty, Binary::MinS, Binary::MinU),
        _ => by_sign(ty, Binary::MaxS, Binary::MaxU),
    };
    let [d, a, b] = inst.args()?;
    let sources = cx.read_all([a, b], ty)?;
    let result = each_half(cx, ty, sources, |cx, a, b| {
        let result = cx.binary(op, a, b);
        if relu { cx.binary_imm(Binary::MaxS, result, 0) } else { result }
    });
    cx.write(d, ty, result)
}

fn sum_of_differences(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&INTEGERS)?;
    let [d, a, b, c] = inst.args()?;
    let [a, b, c] = cx.read_all([a, b, c], ty)?;
    let difference = each_half(cx, ty, [a, b], |cx, a, b| {
        let larger = cx.binary(by_sign(ty, Binary::MaxS, Binary::MaxU), a, b);
        let smaller = cx.binary(by_sign(ty, Binary::MinS, Binary::MinU), a, b);
        cx.binary(Binary::Sub, larger, smaller)
    });
    let sum = cx.binary(Binary::Add, difference, c);
    cx.write(d, ty, sum)
}

fn dot_product(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    // `dp2a` multiplies the halves of A by two of the bytes of B.
    let terms = if inst.opcode == "dp4a" { 4 } else { 2 };
    let first_byte = if terms == 4 { 0 } else { inst.one_of(&[("lo", 0), ("hi", 2)])? };
    let left = inst.ty(&WORDS)?;
    let right = inst.ty(&WORDS)?;
    let [d, a, b, c] = inst.args()?;
    let [a, b, mut sum] = cx.read_all([a, b, c], U32)?;
    for term in 0..terms {
        let a = field(cx, a, term * 32 / terms, 32 / terms, left.is_signed());
        let b = field(cx, b, 8 * (first_byte + term), 8, right.is_signed());
        let product = cx.binary(Binary::Mul, a, b);
        sum = cx.binary(Binary::Add, sum, product);
    }
    cx.write(d, U32, sum)
}
