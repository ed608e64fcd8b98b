//! Float formats, and results that are rounded once into them, in any direction.
//!
//! The IR rounds only to nearest. Two devices give the rest. A nearest result is stepped to its
//! neighbour where it is on the wrong side of the exact one. And a result that is on its way to a
//! narrower format is rounded "to odd" (its last bit is set if it is inexact), after which rounding
//! it again is harmless.

use softwarp_ir::{Arithmetic, Directed, Direction, Float, Routine, Type, Unary};
use softwarp_ptx as ptx;

use super::term::Term;

/// A direction, or `None` for to nearest even.
pub(crate) type Round = Option<Direction>;

/// The modifiers that name a rounding.
pub(crate) const ROUNDINGS: [(&str, Round); 4] = [
    ("rn", None),
    ("rz", Some(Direction::Zero)),
    ("rm", Some(Direction::Down)),
    ("rp", Some(Direction::Up)),
];

/// A float of 16 bits or more. The 16-bit ones are computed as `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F16,
    Bf16,
    F32,
    F64,
}

/// The least normal `f32`.
pub(super) const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
/// The least normal `f16`.
const LEAST_HALF: f64 = 1.0 / 16384.0;
const HALF_NAN: u64 = 0x7FFF;

impl Format {
    /// The format of a type, or of each half of a pair.
    pub fn of(ty: ptx::Type) -> Option<Self> {
        match ty {
            ptx::Type::F16 | ptx::Type::F16x2 => Some(Self::F16),
            ptx::Type::BF16 | ptx::Type::BF16x2 => Some(Self::Bf16),
            ptx::Type::F32 | ptx::Type::F32x2 => Some(Self::F32),
            ptx::Type::F64 => Some(Self::F64),
            _ => None,
        }
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// The bits of infinity, for the 16-bit formats.
    pub fn infinity(self) -> u64 {
        if self == Self::F16 { 0x7C00 } else { 0x7F80 }
    }

    /// Stored bits as the `f32` or `f64` that is computed with. What lies above a 16-bit value is
    /// ignored.
    pub fn decode(self, bits: Term, flush: bool) -> Term {
        match self {
            Self::F16 => bits.unary(Unary::FromHalf).when(flush, |x| x.flushed_below(LEAST_HALF)),
            Self::Bf16 => (bits << 16).flushed(flush),
            Self::F32 => bits.flushed(flush),
            Self::F64 => bits.when(flush, |x| x.flushed_below(f64::MIN_POSITIVE)),
        }
    }

    /// As [`Format::encode`], for a value that the format holds exactly.
    pub fn store(self, x: Term) -> Term {
        self.encode(x, (self == Self::Bf16).then_some(Direction::Zero))
    }

    /// The stored bits of a result, with the format's one NaN. Only the 16-bit formats round.
    pub fn encode(self, x: Term, round: Round) -> Term {
        match (self, round) {
            (Self::F16, None) => x.unary(Unary::ToHalf),
            (Self::F16, Some(direction)) => {
                let nearest = x.unary(Unary::ToHalf);
                redirect(nearest, nearest.unary(Unary::FromHalf), x, direction)
            }
            (Self::Bf16, _) => (drop_bits(x, 16, round) >> 16).unless(x.is_nan(), HALF_NAN),
            (Self::F32 | Self::F64, _) => x.unary(Unary::Canonical),
        }
    }
}

/// Flushes an `f32` that would round to less than the least normal `f16` if exponents had no floor.
pub(crate) fn flush_half_result(x: Term) -> Term {
    x.flushed_below(LEAST_HALF * (1.0 - 1.0 / 4096.0))
}

/// Adds to an `f32` what makes it rounded once its low `count` bits are cut off.
pub(crate) fn drop_bits(x: Term, count: u64, round: Round) -> Term {
    let low = (1 << count) - 1;
    match round {
        // Just under half, and the last kept bit, which takes a tie to even.
        None => x + low / 2 + (x >> count & 1),
        Some(Direction::Zero) => x,
        Some(Direction::Down) => x + (x.sar(31) & low),
        Some(Direction::Up) => x + (!x.sar(31) & low),
    }
}

/// Steps the `bits` of a nearest result, whose value is `nearest`, to the side of `exact` that
/// `direction` asks for.
fn redirect<'a>(
    bits: Term<'a>,
    nearest: Term<'a>,
    exact: Term<'a>,
    direction: Direction,
) -> Term<'a> {
    let wrong = match direction {
        Direction::Zero => return bits.unless(nearest.fabs().fgt(exact.fabs()), bits - 1),
        Direction::Down => nearest.fgt(exact),
        Direction::Up => nearest.flt(exact),
    };
    // The neighbours of a float are one more and one less in its bits.
    bits.unless(wrong, (bits + 1).unless(nearest.fabs().fgt(exact.fabs()), bits - 1))
}

/// An `f64` as an `f32`. A NaN keeps its sign and leading bits.
pub(crate) fn narrow(x: Term, round: Round) -> Term {
    let nearest = x.unary(Unary::Narrow);
    round.map_or(nearest, |direction| redirect(nearest, nearest.unary(Unary::Widen), x, direction))
}

/// An `f64` as an `f32`, rounded to odd.
pub(crate) fn narrow_to_odd(x: Term) -> Term {
    let cut = narrow(x, Some(Direction::Zero));
    cut | cut.unary(Unary::Widen).fne(x).as_number(Type::B32, 1)
}

/// Rounds to odd, given the nearest result and a number with the sign of what it lacks.
fn to_odd<'a>(nearest: Term<'a>, error: Term<'a>) -> Term<'a> {
    // Where the signs differ, the nearest result is too large: step toward zero first.
    let cut = nearest + (nearest ^ error).sar(u64::from(nearest.ty().bits() - 1));
    nearest.unless(error.fne(0.0), cut | 1)
}

/// A sum that does not overflow, rounded to odd. The error comes from Knuth's two-sum.
pub(crate) fn odd_sum<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let sum = a.fadd(b);
    let share = sum.fsub(a);
    to_odd(sum, a.fsub(sum.fsub(share)).fadd(b.fsub(share)))
}

/// `a * b + c` on decoded 16-bit floats, as an `f32` that is fit to be rounded to nearest.
pub(crate) fn half_fma<'a>(format: Format, [a, b, c]: [Term<'a>; 3]) -> Term<'a> {
    if format == Format::F16 {
        return odd_sum(a.fmul(b), c);
    }
    // A product of bf16 may be out of range, so it stays fused. Taking the sum from the larger term
    // is exact.
    let sum = a.fma(b, c);
    let error =
        a.fma(b, sum.fneg()).fadd(c).unless(c.fabs().fgt(a.fmul(b).fabs()), a.fma(b, c.fsub(sum)));
    sum.unless(sum.fabs().flt(f64::INFINITY), to_odd(sum, error))
}

/// An `f32` or `f64` sum in a direction.
pub(crate) fn directed_sum<'a>(a: Term<'a>, b: Term<'a>, direction: Direction) -> Term<'a> {
    // Mirror the operands so that the direction is up, where a zero has the sign that it has to
    // nearest.
    let top = u64::from(a.ty().bits() - 1);
    let mirror = match direction {
        Direction::Up => a.like(0),
        Direction::Down => a.like(1 << top),
        Direction::Zero => (!a.fadd(b)).sign(),
    };
    let sum = if direction == Direction::Zero {
        a.fadd(b) ^ mirror
    } else {
        (a ^ mirror).fadd(b ^ mirror)
    };
    let a = a ^ mirror;
    let b = b ^ mirror;
    // Taking the larger term from the sum is exact, and the other test never holds by mistake.
    let low = sum.fsub(a).flt(b) | sum.fsub(b).flt(a);
    sum.unless(low, sum + (sum.sar(top) | 1)) ^ mirror
}

/// One IEEE operation on `f32` or `f64`. A NaN result is any NaN.
pub(crate) fn arithmetic<'a>(
    op: Float,
    round: Round,
    flush: bool,
    a: Term<'a>,
    rest: &[Term<'a>],
) -> Term<'a> {
    let Some(direction) = round else { return a.float(op, flush, rest) };
    let operation = match op {
        Float::Add | Float::Sub => {
            let b = rest[0].when(op == Float::Sub, Term::fneg);
            // A sum that is subnormal is exact.
            return directed_sum(a.flushed(flush), b.flushed(flush), direction).flushed(flush);
        }
        Float::Mul => Arithmetic::Mul,
        Float::Div => Arithmetic::Div,
        Float::Fma => Arithmetic::Fma,
    };
    a.routine(
        Routine::Directed(Directed { operation, double: a.ty() == Type::B64, flush, direction }),
        rest,
    )
}

/// The square root of an `f32` or `f64`.
pub(crate) fn root(x: Term, round: Round) -> Term {
    let Some(direction) = round else { return x.unary(Unary::FSqrt) };
    let form = Directed {
        operation: Arithmetic::Sqrt,
        double: x.ty() == Type::B64,
        flush: false,
        direction,
    };
    x.routine(Routine::Directed(form), &[])
}
