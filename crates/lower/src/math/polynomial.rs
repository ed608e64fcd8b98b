//! The fast mode's `.approx` functions on `f32`, without branches or tables.
//!
//! An H100's own results use up most of the error that the manual allows. These are within about an
//! ulp of the truth, so that they are also within that allowance of the H100. The coefficients are
//! minimax fits, each refitted after rounding those before it.

use std::f64::consts::TAU;

use softwarp_ir::{Rounding, Type, Unary};

use super::rounding::LEAST_NORMAL;
use super::term::Term;

/// Adding this to a small float rounds it to a whole number, which then lies in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;

/// Horner's rule. The coefficients run from the constant up.
fn polynomial<'a>(x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
    let (&highest, lower) = coefficients.split_last().expect("a polynomial has a coefficient");
    lower.iter().rev().fold(x.like(highest), |sum, &coefficient| sum.fma(x, coefficient))
}

/// 2^x, as a whole power of two times a polynomial on [0, 1].
pub(crate) fn ex2(x: Term, flush: bool) -> Term {
    const FIT: [f64; 7] =
        [1.0, 0.69314706, 0.24022909, 0.055486184, 0.009673775, 0.001248229, 0.00021565972];
    let least = if flush { -127.0 } else { -152.0 };
    let x = x.unless(x.flt(least), least);
    let x = x.unless(x.fgt(128.0), 128.0);
    let whole = x.unary(Unary::FRound(Rounding::Down));
    let fraction = polynomial(x.fsub(whole), &FIT);
    // The exponent field that this builds reads as 0 for -127, and as infinity for 128.
    let bias = x.like(ROUNDER + 127.0);
    if flush {
        return fraction.fmul(whole.fadd(bias) << 23);
    }
    // A subnormal result is built 2^32 times too large, and then rounded once.
    let subnormal = x.flt(-126.0);
    let raised = fraction.fmul(whole.fadd(bias.unless(subnormal, ROUNDER + 127.0 + 32.0)) << 23);
    raised.fmul(x.like(1.0).unless(subnormal, 1.0 / 4294967296.0))
}

/// The logarithm to base 2, as an exponent plus a polynomial around 1.
pub(crate) fn lg2(x: Term, flush: bool) -> Term {
    const FIT: [f64; 9] = [
        1.4426949,
        -0.7213473,
        0.48091933,
        -0.36069664,
        0.28770363,
        -0.23905298,
        0.21765634,
        -0.20686267,
        0.12009541,
    ];
    const ROOT_HALF: u64 = 0x3F35_04F3;
    let small = x.flt(LEAST_NORMAL);
    let normal = x.when(!flush, |x| x.fmul(x.like(1.0).unless(small, 16777216.0)));
    // Integer arithmetic on the bits splits off a power of two, and leaves [√½, √2).
    let exponent = (normal - ROOT_HALF).sar(23);
    let rest = (normal - (exponent << 23)).fsub(1.0);
    let exponent = exponent.when(!flush, |exponent| exponent - small.as_number(Type::B32, 24));
    let result = polynomial(rest, &FIT)
        .fma(rest, exponent.unary(Unary::ToFloat { signed: true, to: Type::B32 }));
    let is_zero = if flush { x.fabs().flt(LEAST_NORMAL) } else { x.feq(0.0) };
    let special = x.unless(small, f64::NAN).unless(is_zero, f64::NEG_INFINITY);
    let is_positive_and_finite = (normal - 0x0080_0000).lt_u(0x7F00_0000);
    special.unless(is_positive_and_finite, result)
}

/// The sine, or the cosine. As on the hardware, the angle is first rounded to an `f32` count of
/// turns.
pub(crate) fn sine(x: Term, cosine: bool, flush: bool) -> Term {
    #[allow(clippy::approx_constant)]
    const FIT: [f64; 5] = [6.283185, -41.341618, 81.59865, -76.49603, 39.13378];
    let turns = x.fabs().fmul(1.0 / TAU).flushed(flush && !cosine);
    let part = turns.fsub(turns.unary(Unary::FRound(Rounding::NearestEven)));
    let size = part.fabs();
    // Mirror the angle into the quarter turn on which the sine is fitted.
    let quarter = if cosine {
        x.like(0.25).fsub(size)
    } else {
        size.unless(size.fgt(0.25), x.like(0.5).fsub(size))
    };
    quarter
        .fmul(polynomial(quarter.fmul(quarter), &FIT))
        .when(!cosine, |value| value | (part ^ x).sign())
}

/// The hyperbolic tangent, as a ratio of polynomials. The relative error is below 2^-17.
pub(crate) fn tanh(x: Term) -> Term {
    let square = x.fmul(x);
    let above = polynomial(square, &[1.0, 0.122045316, 0.0021877587, 3.508108e-6]);
    let below = polynomial(square, &[1.0, 0.45536608, 0.020660488, 0.00013261235]);
    // Beyond √44, ±1 is nearer than the fit.
    x.fmul(above).fdiv(below).unless(square.fgt(44.0), x.sign() | 1.0)
}

/// The reciprocal of the square root, at either width.
pub(crate) fn rsqrt(x: Term) -> Term {
    match x.ty() {
        Type::B64 => x.like(1.0).fdiv(x.unary(Unary::FSqrt)),
        _ => x.unary(Unary::FRsqrt),
    }
}

#[cfg(test)]
mod tests {
    use softwarp_ir::{Block, Builder, EntityRef, Loc, eval};

    use super::*;
    use crate::math::compute;

    /// The greatest of `error(got, exact)` over points from `low` to `high`.
    fn worst(
        formula: fn(Term) -> Term,
        exact: fn(f64) -> f64,
        [low, high]: [f64; 2],
        error: fn(f64, f64) -> f64,
    ) -> f64 {
        let mut builder = Builder::new(Loc::new(0));
        let x = builder.param(Type::B32);
        let y = compute(&mut builder, [x], |[x]| formula(x));
        let function = builder.function;
        let mut bits: Vec<u64> = function
            .values
            .all()
            .map(|value| function.values.constant(value).unwrap_or(0))
            .collect();
        let at = |step: u32| {
            let point = (low + (high - low) * f64::from(step) / 20_011.0) as f32;
            bits[x.index()] = point.to_bits().into();
            for inst in &function.blocks[Block::ENTRY].insts {
                let args: Vec<u64> = inst.args.iter().map(|arg| bits[arg.index()]).collect();
                bits[inst.results[0].index()] =
                    eval::arithmetic(inst.op, function.values.ty(inst.args[0]), &args).unwrap();
            }
            error(f32::from_bits(bits[y.index()] as u32).into(), exact(point.into()))
        };
        (0..=20_011).map(at).max_by(f64::total_cmp).unwrap()
    }

    fn ulps(got: f64, exact: f64) -> f64 {
        let size = exact.abs() as f32;
        (got - exact).abs() / f64::from(size.next_up() - size)
    }

    fn absolute(got: f64, exact: f64) -> f64 {
        (got - exact).abs()
    }

    #[test]
    fn errors_are_within_what_the_documentation_says() {
        assert!(worst(|x| ex2(x, false), f64::exp2, [-150.0, 127.9], ulps) < 1.2);
        assert!(worst(|x| ex2(x, true), f64::exp2, [-1.0, 1.0], ulps) < 1.2);
        assert!(worst(|x| lg2(x, true), f64::log2, [0.5, 2.0], absolute) < 1.2e-7);
        assert!(worst(|x| lg2(x, false), f64::log2, [1e-42, 1e-37], ulps) < 1.0);
        assert!(worst(rsqrt, |x| x.powf(-0.5), [1.0, 4.0], ulps) < 1.0);
        assert!(worst(|x| sine(x, false, true), f64::sin, [-TAU, TAU], absolute) < 6e-7);
        assert!(worst(|x| sine(x, true, false), f64::cos, [-TAU, TAU], absolute) < 6e-7);
        assert!(worst(|x| sine(x, false, false), f64::sin, [0.0, 50.0 * TAU], absolute) < 3e-5);
        assert!(worst(tanh, f64::tanh, [-9.0, 9.0], |got, exact| (got / exact - 1.0).abs()) < 4e-6);
    }
}
