//! PTX's one-operand `f32` approximations, as NVIDIA's assembler builds them around the unit.
//!
//! The unit flushes subnormals. So without `.ftz`, an argument that is subnormal or has a subnormal
//! result is scaled first, and the result is scaled back by ordinary arithmetic.

use super::unit::{self, NAN};

const TWO_TO_12: f32 = (1 << 12) as f32;
const TWO_TO_24: f32 = (1 << 24) as f32;

#[inline(always)]
fn through(function: fn(u32) -> u32, x: f32) -> f32 {
    f32::from_bits(function(x.to_bits()))
}

#[inline(always)]
fn canonical(x: f32) -> u32 {
    if x.is_nan() { NAN } else { x.to_bits() }
}

/// Whether the argument is scaled up into the unit's range.
#[inline(always)]
fn is_raised(x: f32, flush: bool) -> bool {
    !flush & (x.abs() < f32::MIN_POSITIVE)
}

#[inline(always)]
fn factor(applies: bool, factor: f32) -> f32 {
    if applies { factor } else { 1.0 }
}

#[inline(always)]
pub(super) fn rcp(x: f32, flush: bool) -> u32 {
    let is_lowered = !flush & (x.abs() > 1.0 / f32::MIN_POSITIVE);
    let scale = factor(is_raised(x, flush), TWO_TO_24) * factor(is_lowered, 0.25);
    canonical(through(unit::reciprocal, x * scale) * scale)
}

#[inline(always)]
pub(super) fn sqrt(x: f32, flush: bool) -> u32 {
    let raised = is_raised(x, flush);
    let root = through(unit::square_root, x * factor(raised, TWO_TO_24));
    canonical(root * factor(raised, 1.0 / TWO_TO_12))
}

#[inline(always)]
pub(super) fn rsqrt(x: f32, flush: bool) -> u32 {
    let raised = is_raised(x, flush);
    let root = through(unit::reciprocal_root, x * factor(raised, TWO_TO_24));
    canonical(root * factor(raised, TWO_TO_12))
}

#[inline(always)]
pub(super) fn ex2(x: f32, flush: bool) -> u32 {
    let halved = !flush & (x < -126.0);
    let power = through(unit::exponential, x * factor(halved, 0.5));
    canonical(power * factor(halved, power))
}

#[inline(always)]
pub(super) fn lg2(x: f32, flush: bool) -> u32 {
    let raised = is_raised(x, flush);
    let logarithm = through(unit::logarithm, x * factor(raised, TWO_TO_24));
    canonical(if raised { logarithm - 24.0 } else { logarithm })
}

/// `sin`, or `cos`. Flushing makes no difference to them.
#[inline(always)]
pub(super) fn sine(x: f32, cosine: bool) -> u32 {
    const TURNS_PER_RADIAN: f32 = f32::from_bits(0x3E22_F983);
    // The product rounds toward zero. It is exact in f64, which has 29 more bits to drop.
    let exact = f64::from(x) * f64::from(TURNS_PER_RADIAN);
    let turns = f64::from_bits(exact.to_bits() >> 29 << 29) as f32;
    unit::sine(turns.to_bits(), cosine)
}
