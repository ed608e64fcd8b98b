//! An H100's special function unit (MUFU), bit for bit. Turing and later GPUs are said to agree.
//!
//! Each function reduces its argument to a row of a table and an offset of 17 bits, and
//! interpolates with a quadratic. Nothing is rounded: the result is cut toward zero, and the rows'
//! constants make up for that. But for `tanh`, subnormal arguments and results count as zero.
//!
//! Floats travel as their bits. Each step is a loop of its own over a warp's lanes, so that all but
//! the reading of the table is vector code.

use super::tables::{EX2, LG2, RCP, RSQ, SIN, SQRT, TANH};
use super::{Each, map, zip};

const SIGN: u32 = 0x8000_0000;
pub(super) const NAN: u32 = softwarp_ir::eval::CANONICAL_NAN;
const INFINITY: u32 = 0x7F80_0000;
const ONE: u32 = 0x3F80_0000;
const LEAST_NORMAL: u32 = 0x0080_0000;
const FRACTION: u32 = LEAST_NORMAL - 1;

/// An interpolated value is in units of 2^-40.
const UNIT_BITS: i32 = 40;
const OFFSET_BITS: u32 = 17;
const OFFSET: u32 = (1 << OFFSET_BITS) - 1;

/// The constant, linear and quadratic coefficients for one interval of a function.
#[derive(Clone, Copy)]
pub(super) struct Row(pub i64, pub i32, pub i32);

/// Evaluates a table at each position: the number of a row, followed by an offset.
#[inline(always)]
fn interpolate<const N: usize>(table: &[Row], positions: [u32; N]) -> [i64; N] {
    let mut values = [0; N];
    let mut slopes = [0; N];
    let mut curves = [0; N];
    for (lane, position) in positions.iter().enumerate() {
        Row(values[lane], slopes[lane], curves[lane]) = table[(position >> OFFSET_BITS) as usize];
    }
    for (lane, position) in positions.iter().enumerate() {
        let offset = position & OFFSET;
        let linear = i64::from(slopes[lane]) * i64::from(offset as i32);
        let quadratic = i64::from(curves[lane]) * i64::from(truncated_square(offset) as i32);
        values[lane] += linear + quadratic;
    }
    values
}

/// `x * x >> 19`, as a squarer gives it that lacks the partial products below 2^19.
#[inline(always)]
fn truncated_square(x: u32) -> u32 {
    let mut total = 0;
    for bit in 10..OFFSET_BITS {
        // The bit's product with itself, and twice its products with the lower bits that matter.
        let lower = (x & ((1 << bit) - 1)) >> (18 - bit);
        let products = (1 << (2 * bit - 19)) + lower;
        total += products & (x >> bit & 1).wrapping_neg();
    }
    total
}

/// `value * 2^scale` as an `f32`, cut toward zero and flushed. `value` lies in `0..2^52`.
#[inline(always)]
fn to_float(value: i64, scale: i32) -> u32 {
    // The f64 unit normalises. Unlike `as`, this conversion has vector instructions on AVX2.
    const TWO_TO_52: f64 = (1_u64 << 52) as f64;
    let wide = (f64::from_bits(TWO_TO_52.to_bits() | value as u64) - TWO_TO_52).to_bits();
    let exponent = (wide >> 52) as i32 - 1023 + 127 + scale;
    let fraction = (wide >> 29) as u32 & FRACTION;
    if exponent <= 0 { 0 } else { (exponent as u32) << 23 | fraction }
}

/// Whether the unit takes the float for zero.
#[inline(always)]
fn is_zero(x: u32) -> bool {
    x & INFINITY == 0
}

#[inline(always)]
fn is_nan(x: u32) -> bool {
    x & !SIGN > INFINITY
}

/// The unbiased exponent.
#[inline(always)]
fn exponent(x: u32) -> i32 {
    (x >> 23 & 0xFF) as i32 - 127
}

/// The magnitude with `fraction_bits` bits after the point, cut toward zero, modulo 2^32.
#[inline(always)]
fn fixed_point(x: u32, fraction_bits: i32) -> u32 {
    let significand = x & FRACTION | LEAST_NORMAL;
    let shift = exponent(x) - 23 + fraction_bits;
    // One of the two shifts is out of range, and gives 0.
    significand.unbounded_shl(shift as u32) | significand.unbounded_shr(shift.wrapping_neg() as u32)
}

#[inline(always)]
pub(super) fn reciprocal<const N: usize>(x: &[u32; N]) -> [u32; N] {
    // The table has 128 rows, which leaves only 16 bits for the offset.
    let values = interpolate(&RCP, map(x, |x| (x & FRACTION) << 1));
    zip(x, &values, |x, value| {
        let size = to_float(value, -UNIT_BITS - exponent(x));
        let size = if is_zero(x) { INFINITY } else { size };
        if is_nan(x) { NAN } else { x & SIGN | size }
    })
}

/// The position in a table for [1, 4), whose second half is for odd exponents.
#[inline(always)]
fn root_position(x: u32) -> u32 {
    (x ^ LEAST_NORMAL) & (LEAST_NORMAL | FRACTION)
}

/// Completes a function of positive numbers with its results for zeros and for infinity.
#[inline(always)]
fn of_positive(x: u32, result: u32, of_zero: u32, of_infinity: u32) -> u32 {
    let result = if x == INFINITY { of_infinity } else { result };
    let result = if x > INFINITY { NAN } else { result };
    if is_zero(x) { of_zero } else { result }
}

#[inline(always)]
pub(super) fn square_root(x: &Each<u32>) -> Each<u32> {
    let values = interpolate(&SQRT, map(x, root_position));
    zip(x, &values, |x, value| {
        let root = to_float(value, (exponent(x) >> 1) - UNIT_BITS);
        of_positive(x, root, x & SIGN, INFINITY)
    })
}

#[inline(always)]
pub(super) fn reciprocal_root(x: &Each<u32>) -> Each<u32> {
    let values = interpolate(&RSQ, map(x, root_position));
    zip(x, &values, |x, value| {
        // An even power of two bypasses the table.
        let value = if root_position(x) == 0 { 1 << UNIT_BITS } else { value };
        let root = to_float(value, -(exponent(x) >> 1) - UNIT_BITS);
        of_positive(x, root, x & SIGN | INFINITY, 0)
    })
}

/// 2^x.
#[inline(always)]
pub(super) fn exponential(x: &Each<u32>) -> Each<u32> {
    const TOO_LARGE: u32 = 128_f32.to_bits();
    let fixed = map(x, |x| {
        // A negative argument with a fraction is complemented, not negated.
        let size = fixed_point(x, 23);
        let negated = if size & FRACTION == 0 { size.wrapping_neg() } else { !size };
        if x & SIGN == 0 { size } else { negated }
    });
    let values = interpolate(&EX2, map(&fixed, |fixed| fixed & FRACTION));
    let powers =
        zip(&fixed, &values, |fixed, value| to_float(value, (fixed as i32 >> 23) - UNIT_BITS));
    zip(x, &powers, |x, power| {
        let limit = if x & SIGN == 0 { INFINITY } else { 0 };
        let power = if x & !SIGN < TOO_LARGE { power } else { limit };
        if is_nan(x) { NAN } else { power }
    })
}

/// The logarithm to base 2.
#[inline(always)]
pub(super) fn logarithm(x: &Each<u32>) -> Each<u32> {
    const FRACTION_BITS: i32 = 36;
    let values = interpolate(&LG2, map(x, |x| x & FRACTION));
    zip(x, &values, |x, value| {
        let fraction = value >> (UNIT_BITS - FRACTION_BITS);
        let fixed = (i64::from(exponent(x)) << FRACTION_BITS) + fraction;
        // The magnitude of a negative result is the one's complement.
        let size = to_float(if fixed < 0 { !fixed } else { fixed }, -FRACTION_BITS);
        let result = if fixed < 0 { SIGN | size } else { size };
        of_positive(x, if x == ONE { 0 } else { result }, SIGN | INFINITY, INFINITY)
    })
}

/// The sine or the cosine of an angle in whole turns.
#[inline(always)]
pub(super) fn sine(turns: &Each<u32>, cosine: bool) -> Each<u32> {
    const QUARTER: u32 = 1 << 23;
    const HALF: u32 = 1 << 24;
    let phase = if cosine { QUARTER } else { 0 };
    let angles = map(turns, |turns| fixed_point(turns, 25).wrapping_add(phase));
    // The table has one quadrant, which the second and the fourth read backward.
    let mirrored = map(&angles, |angle| if angle & QUARTER == 0 { angle } else { !angle });
    let values = interpolate(&SIN, map(&mirrored, |angle| angle & FRACTION));
    let results = zip(&angles, &values, |angle, value| {
        to_float(value, -UNIT_BITS) | if angle & HALF == 0 { 0 } else { SIGN }
    });
    let odd_part = if cosine { 0 } else { SIGN };
    zip(
        turns,
        &results,
        |turns, result| {
            if turns & !SIGN < INFINITY { result ^ turns & odd_part } else { NAN }
        },
    )
}

#[inline(always)]
pub(super) fn hyperbolic_tangent(x: &Each<u32>) -> Each<u32> {
    const TABLE_START: u32 = (1.0_f32 / 256.0).to_bits();
    const TABLE_END: u32 = 8_f32.to_bits();
    /// For each binade of the table, its first row.
    const FIRST_ROWS: [u32; 11] = [0, 1, 2, 3, 5, 7, 11, 15, 19, 27, 43];
    /// For each binade, how many bits pick among its rows.
    const ROW_BITS: [u32; 11] = [0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3];
    let positions = map(x, |x| {
        let binade = (exponent(x) - exponent(TABLE_START)).clamp(0, 10) as usize;
        let within = (x & FRACTION) >> (23 - OFFSET_BITS - ROW_BITS[binade]);
        (FIRST_ROWS[binade] << OFFSET_BITS) + within
    });
    zip(x, &interpolate(&TANH, positions), |x, value| {
        let size = if x & !SIGN < TABLE_END { to_float(value, -UNIT_BITS) } else { ONE };
        let result = if x & !SIGN < TABLE_START { x } else { x & SIGN | size };
        if is_nan(x) { NAN } else { result }
    })
}

const HIGH_INFINITY: u32 = 0x7FF0_0000;
const HIGH_LEAST_NORMAL: u32 = 0x0010_0000;
const HIGH_REBIAS: i32 = 1023 - 127;

/// The unbiased exponent in the high word of an `f64`.
#[inline(always)]
fn high_exponent(high: u32) -> i32 {
    (high >> 20 & 0x7FF) as i32 - 1023
}

/// The magnitude of a high word over 2^`scale`, as an `f32`.
#[inline(always)]
fn from_high(high: u32, scale: i32) -> u32 {
    (((high & !SIGN) as i32 - ((HIGH_REBIAS + scale) << 20)) << 3) as u32
}

/// A positive `f32` times 2^`scale`, as a high word: cut toward zero and flushed.
#[inline(always)]
fn to_high(x: u32, scale: i32) -> u32 {
    let high = (x >> 3) as i32 + ((HIGH_REBIAS + scale) << 20);
    if high < HIGH_LEAST_NORMAL as i32 { 0 } else { high as u32 }
}

/// RCP64H: from the high word of an `f64` to that of its reciprocal.
#[inline(always)]
pub(super) fn reciprocal_high(high: &Each<u32>) -> Each<u32> {
    let reduced = map(high, |high| from_high(high, high_exponent(high)));
    zip(high, &reciprocal(&reduced), |high, reciprocal| match high & !SIGN {
        ..HIGH_LEAST_NORMAL => high & SIGN | HIGH_INFINITY,
        HIGH_LEAST_NORMAL..=HIGH_INFINITY => {
            high & SIGN | to_high(reciprocal, -high_exponent(high))
        }
        _ => NAN,
    })
}

/// RSQ64H: from the high word of an `f64` to that of its reciprocal root.
#[inline(always)]
pub(super) fn reciprocal_root_high(high: &Each<u32>) -> Each<u32> {
    let reduced = map(high, |high| from_high(high, high_exponent(high) & !1));
    zip(high, &reciprocal_root(&reduced), |high, root| match high {
        _ if high & !SIGN < HIGH_LEAST_NORMAL => high & SIGN | HIGH_INFINITY,
        ..HIGH_INFINITY => to_high(root, -(high_exponent(high) >> 1)),
        HIGH_INFINITY => 0,
        _ => NAN,
    })
}
