//! Rewrites of one instruction that keep every bit of its result.

use super::simplify::Simplifier;
use crate::{
    Arithmetic, Binary, Compare, Directed, Direction, Float, Op, Routine, Type, Unary, Value, eval,
};

pub(super) fn rewrite(s: &mut Simplifier, op: Op, args: &[Value], ty: Type) -> Option<Value> {
    match (op, args) {
        (Op::Unary(op), &[a]) => unary(s, op, a),
        (Op::Binary(op), &[a, b]) => match s.constant(b) {
            Some(c) => with_constant(s, op, a, c, ty),
            None => binary(s, op, a, b, ty),
        },
        (Op::Compare(op), &[a, b]) => compare(s, op, a, b),
        (Op::Select, &[condition, a, b]) => select(s, condition, a, b, ty),
        (Op::Routine(Routine::Directed(form)), &[a, b, c]) => scaled_fraction(s, form, a, b, c),
        _ => None,
    }
}

fn unary(s: &mut Simplifier, op: Unary, a: Value) -> Option<Value> {
    use Unary::*;
    let natural = s.bound(a).non_negative();
    match (op, s.definition(a)) {
        (Not, Some((Op::Unary(Not), &[x])))
        | (Truncate, Some((Op::Unary(ZeroExtend | SignExtend), &[x]))) => Some(x),
        (Canonical, Some((Op::Unary(Canonical | FSaturate | ToFloat { .. }), _))) => Some(a),
        (
            Flush,
            Some((Op::Unary(Flush | ToFloat { .. } | FromHalf) | Op::Float { flush: true, .. }, _)),
        ) => Some(a),
        // With `Canonical` outermost, `defer_nans` can put it off.
        (Flush, Some((Op::Unary(Canonical), &[x]))) => {
            let flushed = s.unary(Flush, x);
            Some(s.unary(Canonical, flushed))
        }
        // One kind of extension lets equal indices be recognised.
        (ZeroExtend, _) if natural => Some(s.unary(SignExtend, a)),
        // Vector units convert signed numbers best.
        (ToFloat { signed: false, to }, _) if natural => {
            Some(s.unary(ToFloat { signed: true, to }, a))
        }
        (ToFloat { signed: true, to }, Some((Op::Unary(SignExtend), &[x]))) => {
            Some(s.unary(ToFloat { signed: true, to }, x))
        }
        (Truncate, _) if halves(s, a).is_some() => Some(halves(s, a)?.0),
        // Narrow arithmetic is cheaper, and keeps the strides that extending hides.
        (
            Truncate,
            Some((
                Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Shl)),
                &[x, y],
            )),
        ) => {
            let simple = |value| {
                s.ty(value) == Type::B32
                    || s.constant(value).is_some()
                    || matches!(s.definition(value), Some((Op::Unary(ZeroExtend | SignExtend), _)))
            };
            (simple(x) && simple(y) || op == Binary::Add && s.constant(y).is_some()).then(|| {
                let x = s.unary(Truncate, x);
                let y = if op.is_shift() { y } else { s.unary(Truncate, y) };
                s.binary(op, x, y)
            })
        }
        _ => None,
    }
}

/// The low and the high word, if the value is packed from them.
fn halves(s: &Simplifier, value: Value) -> Option<(Value, Value)> {
    let (Op::Binary(Binary::Add | Binary::Or), &[a, b]) = s.definition(value)? else { return None };
    packed(s, a, b).or_else(|| packed(s, b, a))
}

/// The two words, if `low` is one of them extended and `high` is the other shifted into place.
fn packed(s: &Simplifier, low: Value, high: Value) -> Option<(Value, Value)> {
    let word = |value| match s.definition(value)? {
        (Op::Unary(Unary::ZeroExtend), &[word]) => Some(word),
        (Op::Unary(Unary::SignExtend), &[word]) => s.bound(word).non_negative().then_some(word),
        _ => None,
    };
    let (high, 32) = s.with_constant(Binary::Shl, high)? else { return None };
    Some((word(low)?, word(high)?))
}

/// The value whose two words `a` and `b` put together again.
fn repacked(s: &Simplifier, a: Value, b: Value) -> Option<Value> {
    let (low, high) = packed(s, a, b).or_else(|| packed(s, b, a))?;
    let source = |word| match s.definition(word)? {
        (Op::Unary(Unary::Truncate), &[whole]) => Some(whole),
        _ => None,
    };
    source(low).filter(|&whole| {
        source(high).and_then(|high| s.with_constant(Binary::ShrU, high)) == Some((whole, 32))
    })
}

/// `a op c`, for a constant `c`.
fn with_constant(s: &mut Simplifier, op: Binary, a: Value, c: u64, ty: Type) -> Option<Value> {
    use Binary::*;
    let bound = s.bound(a);
    let power = u64::from(c.trailing_zeros());
    let possible = bound.possible_bits() & ty.ones();
    // Reassociation: `(x op c1) op c2` is `x op (c1 op c2)`.
    if matches!(op, Add | Mul | And | Or | Xor)
        && let Some((x, inner)) = s.with_constant(op, a)
    {
        return Some(s.binary_imm(op, x, eval::binary(op, ty, inner, c)));
    }
    if let (ShrU, 32, Some((_, high))) = (op, c, halves(s, a)) {
        return Some(s.unary(Unary::ZeroExtend, high));
    }
    Some(match (op, c) {
        (Add | Sub | Or | Xor | Shl | ShrS | ShrU, 0) | (Mul | DivS | DivU, 1) => a,
        (Mul | And, 0) => s.intern(ty, 0),
        (And, _) if possible & !c == 0 => a,
        (And, _) if possible & c == 0 => s.intern(ty, 0),
        (Or, _) if c == ty.ones() => s.intern(ty, c),
        (Xor, _) if c == ty.ones() => s.unary(Unary::Not, a),
        // With no bit in common this is a sum, whose constant an access can take as its offset.
        (Or | Xor, _) if ty != Type::Pred && possible & c == 0 => s.binary_imm(Add, a, c),
        (Sub, _) => s.binary_imm(Add, a, c.wrapping_neg()),
        (Shl | ShrU, _) if c >= ty.bits().into() => s.intern(ty, 0),
        (Mul, _) if c.is_power_of_two() => s.binary_imm(Shl, a, power),
        (DivU, _) if c.is_power_of_two() => s.binary_imm(ShrU, a, power),
        (RemU, _) if c.is_power_of_two() => s.binary_imm(And, a, c - 1),
        (DivS, _) if bound.non_negative() && ty.signed(c) > 0 => s.binary_imm(DivU, a, c),
        (RemS, _) if bound.non_negative() && ty.signed(c) > 0 => s.binary_imm(RemU, a, c),
        (ShrS, _) if bound.non_negative() => s.binary_imm(ShrU, a, c),
        // `(x + step) << c` is `(x << c) + (step << c)`, for the same reason.
        (Shl, _) => {
            let (x, step) = s.with_constant(Add, a)?;
            let shifted = s.binary_imm(Shl, x, c);
            s.binary_imm(Add, shifted, step << c)
        }
        _ => {
            let b = s.intern(ty, c);
            return if op.is_shift() { None } else { choice(s, op, a, b) };
        }
    })
}

/// A minimum or maximum that the bounds decide.
fn choice(s: &Simplifier, op: Binary, a: Value, b: Value) -> Option<Value> {
    let x = s.bound(a);
    let y = s.bound(b);
    let sorted = if x.high <= y.low { Some((a, b)) } else { (y.high <= x.low).then_some((b, a)) };
    match op {
        Binary::MinU | Binary::MaxU if !(x.non_negative() && y.non_negative()) => None,
        Binary::MinS | Binary::MinU => Some(sorted?.0),
        Binary::MaxS | Binary::MaxU => Some(sorted?.1),
        _ => None,
    }
}

/// The rotation whose two parts are `up` and `down`, as hashes and ciphers are made of.
fn rotation(s: &mut Simplifier, up: Value, down: Value, ty: Type) -> Option<Value> {
    let (x, right) = s.with_constant(Binary::ShrU, down)?;
    let left = u64::from(ty.bits()).checked_sub(right)?;
    // The other rules may have made something else of the shift up, and will do so again.
    let may_match = u64::from(s.bound(up).zeros) >= left;
    (may_match && s.binary_imm(Binary::Shl, x, left) == up)
        .then(|| s.binary_imm(Binary::RotateLeft, x, left))
}

fn binary(s: &mut Simplifier, op: Binary, a: Value, b: Value, ty: Type) -> Option<Value> {
    use Binary::*;
    if matches!(op, Add | Or | Xor)
        && let Some(rotated) = rotation(s, a, b, ty).or_else(|| rotation(s, b, a, ty))
    {
        return Some(rotated);
    }
    match op {
        Add | Or if repacked(s, a, b).is_some() => repacked(s, a, b),
        And | Or if a == b => Some(a),
        Sub | Xor if a == b => Some(s.intern(ty, 0)),
        // A sum keeps a stride, where `or` does not.
        Or if ty != Type::Pred
            && s.bound(a).possible_bits() & s.bound(b).possible_bits() & ty.ones() == 0 =>
        {
            Some(s.binary(Add, a, b))
        }
        // Constants move outward, where an access can take them as its offset.
        Add => {
            let ((x, c), y) = s
                .with_constant(Add, a)
                .map(|sum| (sum, b))
                .or(s.with_constant(Add, b).map(|sum| (sum, a)))?;
            let sum = s.binary(Add, x, y);
            Some(s.binary_imm(Add, sum, c))
        }
        _ => choice(s, op, a, b),
    }
}

fn compare(s: &mut Simplifier, op: Compare, a: Value, b: Value) -> Option<Value> {
    use Compare::*;
    if op.is_float() {
        return None;
    }
    if a == b {
        return Some(s.intern(Type::Pred, matches!(op, Eq | LeS | LeU).into()));
    }
    // Testing a choice between two constants only tests its condition.
    if let (Eq | Ne, Some((Op::Select, &[condition, x, y])), Some(c)) =
        (op, s.definition(a), s.constant(b))
        && let (Some(x), Some(y)) = (s.constant(x), s.constant(y))
        && (x == c) != (y == c)
    {
        return Some(if (x == c) == (op == Eq) {
            condition
        } else {
            s.unary(Unary::Not, condition)
        });
    }
    // Vector units compare signed numbers best.
    if matches!(op, LtU | LeU) && s.bound(a).non_negative() && s.bound(b).non_negative() {
        return Some(s.make(Op::Compare(if op == LtU { LtS } else { LeS }), &[a, b], Type::Pred));
    }
    // Sign extension keeps both the signed and the unsigned order, and 32 bits are cheaper.
    let narrow = |value| match (s.definition(value), s.constant(value)) {
        (Some((Op::Unary(Unary::SignExtend), _)), _) => true,
        (_, constant) => constant.is_some_and(|bits| i32::try_from(bits as i64).is_ok()),
    };
    (s.ty(a) == Type::B64 && narrow(a) && narrow(b)).then(|| {
        let args = [s.unary(Unary::Truncate, a), s.unary(Unary::Truncate, b)];
        s.make(Op::Compare(op), &args, Type::Pred)
    })
}

fn select(s: &mut Simplifier, condition: Value, a: Value, b: Value, ty: Type) -> Option<Value> {
    if let Some(bits) = s.constant(condition) {
        return Some(if bits == 0 { b } else { a });
    }
    if a == b {
        return Some(a);
    }
    if let Some((Op::Unary(Unary::Not), &[inner])) = s.definition(condition) {
        return Some(s.make(Op::Select, &[inner, b, a], ty));
    }
    match (ty, s.constant(a), s.constant(b)) {
        (Type::Pred, Some(1), _) => Some(s.binary(Binary::Or, condition, b)),
        (Type::Pred, _, Some(0)) => Some(s.binary(Binary::And, condition, a)),
        _ => None,
    }
}

/// `fma.rm.f32` of a fraction in [0, 1], a whole number and a far larger one, as every `expf` has
/// it, in two plain FMAs.
///
/// The nearest result `r` is within a factor of two of `c`, so `c - r` is exact, and
/// `a·b + (c - r)` is a multiple of the least subnormal: its sign survives rounding, and says
/// whether `r` is too high.
fn scaled_fraction(
    s: &mut Simplifier,
    form: Directed,
    a: Value,
    b: Value,
    c: Value,
) -> Option<Value> {
    let single = |value| s.constant(value).map(|bits| f32::from_bits(bits as u32));
    let scale = single(b)?;
    let offset = single(c)?;
    let mut fraction = a;
    while let Some((Op::Unary(Unary::Canonical | Unary::Flush), &[inner])) = s.definition(fraction)
    {
        fraction = inner;
    }
    let is_single_fma_down =
        form.operation == Arithmetic::Fma && !form.double && form.direction == Direction::Down;
    let is_fraction = matches!(s.definition(fraction), Some((Op::Unary(Unary::FSaturate), _)));
    let offset_dominates =
        scale >= 1.0 && scale.fract() == 0.0 && offset >= 2.0 * scale && offset < 1e30;
    if !(is_single_fma_down && is_fraction && offset_dominates) {
        return None;
    }
    let a = if form.flush { s.make(Op::Unary(Unary::Flush), &[a], Type::B32) } else { a };
    let mut float = |op, args: &[Value]| s.make(Op::Float { op, flush: false }, args, Type::B32);
    let nearest = float(Float::Fma, &[a, b, c]);
    let gap = float(Float::Sub, &[c, nearest]);
    let error = float(Float::Fma, &[a, b, gap]);
    // -1 where the error is negative: one float down.
    let step = s.binary_imm(Binary::ShrS, error, 31);
    Some(s.binary(Binary::Add, nearest, step))
}
