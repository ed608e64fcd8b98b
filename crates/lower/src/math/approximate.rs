//! The `.approx` and `.full` forms, from stored bits to stored bits.
//!
//! In the fast mode they are [`polynomial`]s and the host's division. In the exact mode they are
//! what NVIDIA's assembler builds around the special function unit, which is a routine.

use softwarp_ir::eval::{CANONICAL_DOUBLE_NAN, CANONICAL_NAN};
use softwarp_ir::{Approximation, Direction, Numerics, Routine, SpecialFunction, Type, Unary};

use super::ieee::QUIET;
use super::polynomial;
use super::rounding::{Format, LEAST_NORMAL};
use super::term::Term;

/// Above this, a reciprocal is subnormal.
const GREATEST_DIVISOR: f64 = 1.0 / LEAST_NORMAL;
/// Makes any subnormal `f32` normal.
const RAISE: f64 = (1 << 24) as f64;

/// The approximate divisions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Division {
    /// `div.approx`, whose reciprocal is 0 for a divisor above 2^126.
    Approx,
    /// `div.full`, which scales such a divisor down first.
    Full,
}

fn unit(function: SpecialFunction, x: Term, flush: bool) -> Term {
    x.routine(Routine::Approximation(Approximation { function, flush }), &[])
}

/// A function of an `f32`.
pub(crate) fn single(function: SpecialFunction, x: Term, flush: bool, numerics: Numerics) -> Term {
    match numerics {
        Numerics::Fast => Format::F32.encode(fast(function, x, flush), None),
        Numerics::Exact => unit(function, x, flush),
    }
}

/// A NaN result is any NaN.
fn fast(function: SpecialFunction, x: Term, flush: bool) -> Term {
    match function {
        SpecialFunction::Rcp => x.like(1.0).fdiv(x.flushed(flush)).flushed(flush),
        SpecialFunction::Sqrt => x.flushed(flush).unary(Unary::FSqrt),
        SpecialFunction::Rsqrt => polynomial::rsqrt(x.flushed(flush)),
        // In these, a subnormal gives what zero does or is dealt with anyway.
        SpecialFunction::Ex2 => polynomial::ex2(x, flush),
        SpecialFunction::Lg2 => polynomial::lg2(x, flush),
        SpecialFunction::Sin => polynomial::sine(x, false, flush),
        SpecialFunction::Cos => polynomial::sine(x, true, flush),
        SpecialFunction::Tanh => polynomial::tanh(x),
        SpecialFunction::Rcp64H | SpecialFunction::Rsqrt64H => {
            unreachable!("{function:?} is no function of an f32")
        }
    }
}

/// The bits of a function of a constant `f32`. The assembler works that out itself, and gives the
/// correctly rounded value in place of the unit's.
pub(crate) fn of_constant(function: SpecialFunction, bits: u64, flush: bool) -> u64 {
    let flushed = |x: f32| if flush && x.is_subnormal() { 0_f32.copysign(x) } else { x };
    let x = f64::from(flushed(f32::from_bits(bits as u32)));
    let exact = match function {
        SpecialFunction::Rcp => x.recip(),
        SpecialFunction::Sqrt => x.sqrt(),
        SpecialFunction::Rsqrt => x.sqrt().recip(),
        SpecialFunction::Ex2 => x.exp2(),
        SpecialFunction::Lg2 => x.log2(),
        SpecialFunction::Sin => x.sin(),
        SpecialFunction::Cos => x.cos(),
        _ => unreachable!("the assembler leaves {function:?} to the unit"),
    };
    u64::from(if exact.is_nan() { CANONICAL_NAN } else { flushed(exact as f32).to_bits() })
}

/// `ex2` or `tanh` of a 16-bit float.
pub(crate) fn half(
    function: SpecialFunction,
    format: Format,
    bits: Term,
    numerics: Numerics,
) -> Term {
    // What is subnormal in f32 is 0 in f16, and `ex2` always flushes in bf16.
    let x = format.decode(bits, false);
    if numerics == Numerics::Fast {
        return format.encode(fast(function, x, true), None);
    }
    // The unit's result is cut, not rounded. Yet it overflows to infinity.
    let result = unit(function, x, true);
    let cut = format.encode(result, Some(Direction::Zero));
    cut.when(format == Format::F16, |cut| {
        cut.unless(result.fgt(65536_f32.next_down() as f64), format.infinity())
    })
}

/// The unit's function of the high word of an `f64`. The low word of the result is 0.
fn on_high_word(function: SpecialFunction, x: Term) -> Term {
    let high = (x >> 32).resized(Type::B32, false);
    unit(function, high, true).resized(Type::B64, false) << 32
}

/// `rcp.approx.ftz.f64`
pub(crate) fn double_reciprocal(x: Term, numerics: Numerics) -> Term {
    if numerics == Numerics::Exact {
        return on_high_word(SpecialFunction::Rcp64H, x);
    }
    let reciprocal = x.like(1.0).fdiv(Format::F64.decode(x, true));
    Format::F64.encode(reciprocal.flushed_below(f64::MIN_POSITIVE), None)
}

/// `rsqrt.approx.f64`
pub(crate) fn double_reciprocal_root(x: Term, flush: bool, numerics: Numerics) -> Term {
    if numerics == Numerics::Fast {
        return Format::F64.encode(polynomial::rsqrt(Format::F64.decode(x, flush)), None);
    } else if flush {
        return on_high_word(SpecialFunction::Rsqrt64H, x);
    }
    let is_subnormal = x.flt(f64::MIN_POSITIVE);
    let normal = x.unless(is_subnormal, x.fmul((1_u64 << 54) as f64));
    let guess = on_high_word(SpecialFunction::Rsqrt64H, normal);

    // One step of third order: y + y e (1/2 + 3/8 e), where e = 1 - x y².
    let error = normal.fma(guess.fmul(guess).fneg(), 1.0);
    let refined = error.fma(0.375, 0.5).fma(guess.fmul(error), guess);
    let root = refined.unless(is_subnormal, refined.fmul((1 << 27) as f64));

    // For 0 and infinity the guess is right, and the step gives NaN.
    root.unless(error.is_nan(), guess)
        .unless(x.flt(0.0), CANONICAL_DOUBLE_NAN)
        .unless(x.is_nan(), x | QUIET)
}

/// An approximate quotient of `f32`, by the host's division.
pub(crate) fn quotient<'a>(division: Division, a: Term<'a>, b: Term<'a>, flush: bool) -> Term<'a> {
    let divisor = b.flushed(flush).when(division == Division::Approx, |b| {
        b.unless(b.fabs().fgt(GREATEST_DIVISOR), b.sign() | f64::INFINITY)
    });
    Format::F32.encode(a.flushed(flush).fdiv(divisor).flushed(flush), None)
}

/// The two `f32` whose product is a GPU's approximate quotient: the dividend and a reciprocal,
/// scaled to keep that normal. `constant` is the divisor, if the assembler knows it.
pub(crate) fn quotient_factors<'a>(
    division: Division,
    a: Term<'a>,
    b: Term<'a>,
    constant: Option<u64>,
    flush: bool,
) -> [Term<'a>; 2] {
    let b = constant.map_or(b, |bits| b.like(bits));
    let mut operands = [a, b];
    if division == Division::Full {
        let is_large = b.fabs().fgt(GREATEST_DIVISOR);
        operands = operands.map(|x| x.unless(is_large, x.fmul(0.25)));
    }
    if !flush {
        let is_small = b.fabs().flt(LEAST_NORMAL);
        operands = operands.map(|x| x.unless(is_small, x.fmul(RAISE)));
    }
    let [dividend, divisor] = operands;
    let reciprocal = match constant {
        // The passes fold this to the correctly rounded reciprocal.
        Some(_) => fast(SpecialFunction::Rcp, divisor, true),
        None => unit(SpecialFunction::Rcp, divisor, true),
    };
    [dividend, reciprocal]
}

/// The two `f32` whose product is `rcp.approx` without `.ftz`: a reciprocal and a power of two.
pub(crate) fn reciprocal_factors(x: Term, numerics: Numerics) -> [Term; 2] {
    let one = x.like(1.0);
    if numerics == Numerics::Fast {
        return [one.fdiv(x), one];
    }
    let size = x.fabs();
    let scale = one.unless(size.flt(LEAST_NORMAL), RAISE).unless(size.fgt(GREATEST_DIVISOR), 0.25);
    [unit(SpecialFunction::Rcp, x.fmul(scale), true), scale]
}
