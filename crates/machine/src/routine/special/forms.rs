//! PTX's one-operand `f32` approximations, as NVIDIA's assembler builds them around the unit.
//!
//! The unit flushes subnormals. So without `.ftz`, an argument that is subnormal or has a subnormal
//! result is scaled first, and the result is scaled back by ordinary arithmetic.

use super::unit::{self, NAN};
use super::{Each, map, zip};
use crate::routine::vector::canonical;

const TWO_TO_12: f32 = (1 << 12) as f32;
const TWO_TO_24: f32 = (1 << 24) as f32;

/// `x * factor`, where `applies` holds.
#[inline(always)]
fn scaled(x: u32, applies: bool, factor: f32) -> u32 {
    canonical(f32::from_bits(x) * if applies { factor } else { 1.0 })
}

#[inline(always)]
fn is_tiny(x: u32) -> bool {
    f32::from_bits(x).abs() < f32::MIN_POSITIVE
}

/// Makes the subnormals normal.
#[inline(always)]
fn raised(x: &Each<u32>) -> Each<u32> {
    map(x, |x| scaled(x, is_tiny(x), TWO_TO_24))
}

#[inline(always)]
pub(super) fn rcp(x: &Each<u32>) -> Each<u32> {
    // The same factor scales the argument and the result.
    let rescale = |x: u32, value: u32| {
        let is_huge = f32::from_bits(x).abs() > 1.0 / f32::MIN_POSITIVE;
        scaled(value, is_huge | is_tiny(x), if is_huge { 0.25 } else { TWO_TO_24 })
    };
    zip(x, &unit::reciprocal(&zip(x, x, rescale)), rescale)
}

#[inline(always)]
pub(super) fn sqrt(x: &Each<u32>) -> Each<u32> {
    zip(x, &unit::square_root(&raised(x)), |x, root| scaled(root, is_tiny(x), 1.0 / TWO_TO_12))
}

#[inline(always)]
pub(super) fn rsqrt(x: &Each<u32>) -> Each<u32> {
    zip(x, &unit::reciprocal_root(&raised(x)), |x, root| scaled(root, is_tiny(x), TWO_TO_12))
}

#[inline(always)]
pub(super) fn ex2(x: &Each<u32>) -> Each<u32> {
    // A subnormal result is the square of a normal one.
    let is_low = |x| f32::from_bits(x) < -126.0;
    let powers = unit::exponential(&map(x, |x| scaled(x, is_low(x), 0.5)));
    zip(x, &powers, |x, power| scaled(power, is_low(x), f32::from_bits(power)))
}

#[inline(always)]
pub(super) fn lg2(x: &Each<u32>) -> Each<u32> {
    zip(x, &unit::logarithm(&raised(x)), |x, logarithm| {
        let lowered = (f32::from_bits(logarithm) - 24.0).to_bits();
        if is_tiny(x) & (logarithm != NAN) { lowered } else { logarithm }
    })
}

/// `sin`, or `cos`. Flushing makes no difference to them.
#[inline(always)]
pub(super) fn sine(x: &Each<u32>, cosine: bool) -> Each<u32> {
    const TURNS_PER_RADIAN: f32 = f32::from_bits(0x3E22_F983);
    let turns = map(x, |x| {
        // The product rounds toward zero. It is exact in f64, which has 29 more bits to drop.
        let exact = f64::from(f32::from_bits(x)) * f64::from(TURNS_PER_RADIAN);
        (f64::from_bits(exact.to_bits() >> 29 << 29) as f32).to_bits()
    });
    unit::sine(&turns, cosine)
}
