//! The `.approx` functions on `f32`, without branches or tables.
//!
//! An H100's own results use up most of the error that the manual allows. These are within about an ulp of the
//! truth, so that they are also within that allowance of the H100. The coefficients are minimax fits, each
//! refitted after rounding those before it.

use std::f64::consts::{FRAC_1_PI, PI};

use softwarp_ir::{Rounding, Type, Unary};

use super::term::Term;

/// Adding this to a small float rounds it to a whole number, which then lies in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;
const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

/// Horner's rule. The coefficients run from the constant up.
fn polynomial<'a>(x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
    let highest_first = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
    highest_first.reduce(|sum, coefficient| sum.fma(x, coefficient)).unwrap_or(x)
}

/// 2^x, as a whole power of two times a polynomial on [0, 1].
pub(crate) fn ex2(x: Term, flush: bool) -> Term {
    const FIT: [f64; 7] = [1.0, 0.69314706, 0.24022909, 0.055486184, 0.009673775, 0.001248229, 0.00021565972];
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
    let subnormal = x.flt(-126.0);
    let raised = fraction.fmul(whole.fadd(bias.unless(subnormal, ROUNDER + 127.0 + 32.0)) << 23);
    raised.fmul(x.like(1.0).unless(subnormal, 1.0 / 4294967296.0))
}

/// The logarithm to base 2, as an exponent plus a polynomial around 1.
pub(crate) fn lg2(x: Term, flush: bool) -> Term {
    const FIT: [f64; 9] =
        [1.4426949, -0.72134745, 0.48091933, -0.36069664, 0.28770363, -0.23905298, 0.21765634, -0.20686267, 0.12009541];
    const ROOT_HALF: u64 = 0x3F35_04F3;
    let small = x.flt(LEAST_NORMAL);
    let normal = x.when(!flush, |x| x.fmul(x.like(1.0).unless(small, 16777216.0)));
    let exponent = (normal - ROOT_HALF).sar(23);
    let rest = (normal - (exponent << 23)).fsub(1.0);
    let exponent = exponent.when(!flush, |exponent| exponent - small.as_number(Type::B32, 24));
    let result = polynomial(rest, &FIT).fma(rest, exponent.unary(Unary::ToFloat { signed: true, to: Type::B32 }));
    let is_zero = if flush { x.fabs().flt(LEAST_NORMAL) } else { x.feq(0.0) };
    let special = x.unless(small, f64::NAN).unless(is_zero, f64::NEG_INFINITY);
    special.unless((normal - 0x0080_0000).lt_u(0x7F00_0000), result)
}

/// The sine, or the cosine, by taking away a multiple of pi.
pub(crate) fn sine(x: Term, cosine: bool) -> Term {
    const FIT: [f64; 4] = [-0.16666657, 0.008333008, -0.00019805899, 2.5984189e-6];
    const PI_HIGH: f64 = PI as f32 as f64;
    // Where floats are half a radian apart, an angle means nothing: it counts as 0, or as NaN if it is infinite.
    let angle = x.fsub(x).unless(x.fabs().flt(4194304.0), x.fabs());
    let rounded = if cosine { angle.fma(FRAC_1_PI, 0.5).fadd(ROUNDER) } else { angle.fma(FRAC_1_PI, ROUNDER) };
    let turns = rounded.fsub(ROUNDER).when(cosine, |turns| turns.fsub(0.5));
    let rest = turns.fma(PI_HIGH - PI, turns.fma(-PI_HIGH, angle));
    let (size, square) = (rest.fabs(), rest.fmul(rest));
    let value = size.fmul(square).fma(polynomial(square, &FIT), size);
    let sign = (rest ^ rounded << 31).when(!cosine, |sign| sign ^ x).sign();
    value.unless(value.fgt(1.0), 1.0) | sign
}

/// The hyperbolic tangent, as a ratio of polynomials. The relative error is below 2^-17.
pub(crate) fn tanh(x: Term) -> Term {
    let square = x.fmul(x);
    let above = polynomial(square, &[1.0, 0.122045316, 0.0021877587, 3.508108e-6]);
    let below = polynomial(square, &[1.0, 0.45536608, 0.020660488, 0.00013261235]);
    x.fmul(above).fdiv(below).unless(square.fgt(44.0), x.sign() | 1.0)
}

/// `div.approx`, which multiplies by a reciprocal that is 0 for a divisor above 2^126.
pub(crate) fn quotient<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    a.fdiv(b.unless(b.fabs().fgt(1.0 / LEAST_NORMAL), b.sign() | f64::INFINITY))
}

/// The reciprocal of the square root, at either width.
pub(crate) fn rsqrt(x: Term) -> Term {
    x.like(1.0).fdiv(x.unary(Unary::FSqrt))
}
