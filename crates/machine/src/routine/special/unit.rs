//! An H100's special function unit (MUFU), bit for bit. Turing and later GPUs are said to agree.
//!
//! Each function reduces its argument to a row of a table and an offset of 17 bits, and
//! interpolates with a quadratic. Nothing is rounded: the result is cut toward zero, and the rows'
//! constants make up for that. But for `tanh`, subnormal arguments and results count as zero.
//!
//! Floats travel as their bits. The code only selects, so that a loop over lanes vectorises.

use super::tables::{EX2, LG2, RCP, RSQ, SIN, SQRT, TANH};

pub(super) const SIGN: u32 = 0x8000_0000;
pub(super) const NAN: u32 = 0x7FFF_FFFF;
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

impl Row {
    #[inline(always)]
    fn at(self, offset: u32) -> i64 {
        let Row(constant, slope, curve) = self;
        let linear = i64::from(slope) * i64::from(offset as i32);
        let quadratic = i64::from(curve) * i64::from(truncated_square(offset) as i32);
        constant + linear + quadratic
    }
}

/// `x * x >> 19`, as a squarer gives it that lacks the partial products below 2^19.
#[inline(always)]
fn truncated_square(x: u32) -> u32 {
    let mut total = 0;
    for bit in 10..OFFSET_BITS {
        // The bit's product with itself, and twice its products with the lower bits that matter.
        let lower = (x & ((1 << bit) - 1)) >> (18 - bit);
        let products = (1 << (2 * bit - 19)) + lower;
        total += if x >> bit & 1 == 1 { products } else { 0 };
    }
    total
}

/// Interpolates in a table of 64 rows, at a fraction of 23 bits.
#[inline(always)]
fn interpolate(table: &[Row; 64], fraction: u32) -> i64 {
    table[(fraction >> OFFSET_BITS) as usize % 64].at(fraction & OFFSET)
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
    match shift {
        0..32 => significand << shift,
        -31..0 => significand >> -shift,
        _ => 0,
    }
}

#[inline(always)]
pub(super) fn reciprocal(x: u32) -> u32 {
    let row = RCP[(x >> 16) as usize % 128];
    let size = to_float(row.at(x << 1 & OFFSET), -UNIT_BITS - exponent(x));
    match x & !SIGN {
        ..LEAST_NORMAL => x & SIGN | INFINITY,
        LEAST_NORMAL..=INFINITY => x & SIGN | size,
        _ => NAN,
    }
}

/// Interpolates in a table for [1, 4), whose second half is for odd exponents.
#[inline(always)]
fn interpolate_root(table: &[Row; 128], x: u32) -> i64 {
    table[((x ^ LEAST_NORMAL) >> OFFSET_BITS) as usize % 128].at(x & OFFSET)
}

#[inline(always)]
pub(super) fn square_root(x: u32) -> u32 {
    let root = to_float(interpolate_root(&SQRT, x), (exponent(x) >> 1) - UNIT_BITS);
    match x {
        _ if x & !SIGN < LEAST_NORMAL => x & SIGN,
        ..INFINITY => root,
        INFINITY => INFINITY,
        _ => NAN,
    }
}

#[inline(always)]
pub(super) fn reciprocal_root(x: u32) -> u32 {
    // An even power of two bypasses the table.
    let is_power_of_four = x & (FRACTION | LEAST_NORMAL) == LEAST_NORMAL;
    let interpolated = interpolate_root(&RSQ, x);
    let value = if is_power_of_four { 1 << UNIT_BITS } else { interpolated };
    let root = to_float(value, -(exponent(x) >> 1) - UNIT_BITS);
    match x {
        _ if x & !SIGN < LEAST_NORMAL => x & SIGN | INFINITY,
        ..INFINITY => root,
        INFINITY => 0,
        _ => NAN,
    }
}

/// 2^x.
#[inline(always)]
pub(super) fn exponential(x: u32) -> u32 {
    const TOO_LARGE: u32 = 128_f32.to_bits();
    let is_negative = x & SIGN != 0;
    let size = fixed_point(x, 23) as i32;
    // A negative argument with a fraction is complemented, not negated.
    let negated = if size as u32 & FRACTION == 0 { size.wrapping_neg() } else { !size };
    let fixed = if is_negative { negated } else { size };
    let power = to_float(interpolate(&EX2, fixed as u32), (fixed >> 23) - UNIT_BITS);
    match x & !SIGN {
        ..TOO_LARGE => power,
        TOO_LARGE..=INFINITY if is_negative => 0,
        TOO_LARGE..=INFINITY => INFINITY,
        _ => NAN,
    }
}

/// The logarithm to base 2.
#[inline(always)]
pub(super) fn logarithm(x: u32) -> u32 {
    const FRACTION_BITS: i32 = 36;
    let fraction = interpolate(&LG2, x) >> (UNIT_BITS - FRACTION_BITS);
    let fixed = (i64::from(exponent(x)) << FRACTION_BITS) + fraction;
    // The magnitude of a negative result is the one's complement.
    let size = to_float(if fixed < 0 { !fixed } else { fixed }, -FRACTION_BITS);
    match x {
        _ if x & !SIGN < LEAST_NORMAL => SIGN | INFINITY,
        ONE => 0,
        ..INFINITY if fixed < 0 => SIGN | size,
        ..INFINITY => size,
        INFINITY => INFINITY,
        _ => NAN,
    }
}

/// The sine or the cosine of an angle in whole turns.
#[inline(always)]
pub(super) fn sine(turns: u32, cosine: bool) -> u32 {
    const QUARTER: u32 = 1 << 23;
    const HALF: u32 = 1 << 24;
    let angle = fixed_point(turns, 25).wrapping_add(if cosine { QUARTER } else { 0 });
    let mirrored = if angle & QUARTER == 0 { angle } else { !angle };
    let size = to_float(interpolate(&SIN, mirrored), -UNIT_BITS);
    let half_turn = if angle & HALF == 0 { 0 } else { SIGN };
    let direction = if cosine { 0 } else { turns & SIGN };
    if turns & !SIGN < INFINITY { size | (half_turn ^ direction) } else { NAN }
}

#[inline(always)]
pub(super) fn hyperbolic_tangent(x: u32) -> u32 {
    const TABLE_START: u32 = (1.0_f32 / 256.0).to_bits();
    const TABLE_END: u32 = 8_f32.to_bits();
    /// For each binade of the table, its first row and how many bits pick among its rows.
    const BINADES: [(u32, u32); 11] = [
        (0, 0),
        (1, 0),
        (2, 0),
        (3, 1),
        (5, 1),
        (7, 2),
        (11, 2),
        (15, 2),
        (19, 3),
        (27, 4),
        (43, 3),
    ];
    let (first_row, row_bits) = BINADES[(exponent(x) + 8).clamp(0, 10) as usize];
    let position = (x & FRACTION) >> (23 - OFFSET_BITS - row_bits);
    let row = TANH[((first_row + (position >> OFFSET_BITS)) as usize).min(TANH.len() - 1)];
    let size = to_float(row.at(position & OFFSET), -UNIT_BITS);
    match x & !SIGN {
        ..TABLE_START => x,
        TABLE_START..TABLE_END => x & SIGN | size,
        TABLE_END..=INFINITY => x & SIGN | ONE,
        _ => NAN,
    }
}

const HIGH_INFINITY: u32 = 0x7FF0_0000;
const HIGH_LEAST_NORMAL: u32 = 0x0010_0000;

/// Applies an `f32` function to the high word of an `f64`. The argument is divided by 2^`removed`
/// to bring it into range, and the result is multiplied by 2^`added`.
#[inline(always)]
fn on_high_word(function: fn(u32) -> u32, high: u32, removed: i32, added: i32) -> u32 {
    const REBIAS: i32 = 1023 - 127;
    let argument = ((high & !SIGN) as i32).wrapping_sub((REBIAS + removed) << 20) << 3;
    let result = (function(argument as u32) >> 3) as i32 + ((REBIAS + added) << 20);
    if result < HIGH_LEAST_NORMAL as i32 { 0 } else { result as u32 }
}

#[inline(always)]
fn high_exponent(high: u32) -> i32 {
    (high >> 20 & 0x7FF) as i32 - 1023
}

/// RCP64H: from the high word of an `f64` to that of its reciprocal.
#[inline(always)]
pub(super) fn reciprocal_high(high: u32) -> u32 {
    let exponent = high_exponent(high);
    let size = on_high_word(reciprocal, high, exponent, -exponent);
    match high & !SIGN {
        ..HIGH_LEAST_NORMAL => high & SIGN | HIGH_INFINITY,
        HIGH_LEAST_NORMAL..=HIGH_INFINITY => high & SIGN | size,
        _ => NAN,
    }
}

/// RSQ64H: from the high word of an `f64` to that of its reciprocal root.
#[inline(always)]
pub(super) fn reciprocal_root_high(high: u32) -> u32 {
    let half = high_exponent(high) >> 1;
    let root = on_high_word(reciprocal_root, high, 2 * half, -half);
    match high {
        _ if high & !SIGN < HIGH_LEAST_NORMAL => high & SIGN | HIGH_INFINITY,
        ..HIGH_INFINITY => root,
        HIGH_INFINITY => 0,
        _ => NAN,
    }
}
