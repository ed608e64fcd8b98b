//! The sum that an H100's tensor core forms of one block of products, bit for bit.
//!
//! Products are exact. They and C are aligned to the greatest exponent among them, cut toward zero
//! and added exactly. `conformance/HARDWARE.md` has the rule. All of it is exact in f64, which also
//! carries infinities and NaNs through as the hardware does.

use softwarp_ir::Element;

use super::vector::canonical;

/// The exponent of a zero: so low that no product with it is the greatest.
const ZERO_EXPONENT: i32 = -1000;

/// The formats that meet in a tensor core's adder.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockSum {
    pub a: Element,
    pub b: Element,
    /// The format of C and D: `F32` or `F16`.
    pub result: Element,
}

impl BlockSum {
    /// Adds one block of products to `N` columns of a row of C.
    ///
    /// Each term is an element of A with its row of B, widened to f32. A block is all that one
    /// instruction stores of a row of A. The result is a value of the result's format, or the
    /// canonical NaN.
    #[inline(always)]
    pub fn add<'a, const N: usize>(
        self,
        terms: impl Iterator<Item = (f32, &'a [f32; N])> + Clone,
        c: &[f32; N],
    ) -> [f32; N] {
        let is_fp8 = matches!(self.a, Element::E4m3 | Element::E5m2);
        let is_half = self.result == Element::F16;

        // A product is not normalised: its exponent is the sum of its factors'.
        let mut greatest = [if is_half { -21 } else { -133 }; N];
        for (greatest, &c) in greatest.iter_mut().zip(c) {
            *greatest = exponent(c, least_exponent(self.result)).max(*greatest);
        }
        let least_of_b = least_exponent(self.b);
        for (a, row) in terms.clone() {
            let of_a = exponent(a, least_exponent(self.a));
            for (greatest, &b) in greatest.iter_mut().zip(row) {
                *greatest = (of_a + exponent(b, least_of_b)).max(*greatest);
            }
        }

        // Scale each column so that the last bit which the adder keeps is 1.
        let kept_bits = if is_fp8 { 13 } else { 25 };
        let mut scales = [0.0; N];
        let mut sums = [0.0; N];
        for column in 0..N {
            scales[column] = power_of_two(kept_bits - greatest[column]);
            sums[column] = (f64::from(c[column]) * scales[column]).trunc();
        }
        for (a, row) in terms {
            for column in 0..N {
                sums[column] += (f64::from(a) * f64::from(row[column]) * scales[column]).trunc();
            }
        }

        let mut results = [0.0; N];
        for column in 0..N {
            let sum = sums[column] * power_of_two(greatest[column] - kept_bits);
            let rounded = match (is_half, is_fp8) {
                (true, _) => nearest_half(sum),
                (false, true) => truncated_single(sum, 13),
                (false, false) => truncated_single(sum, 23),
            };
            // Adding +0 turns -0 into +0. What is too large for f32 becomes infinite.
            results[column] = f32::from_bits(canonical((rounded + 0.0) as f32));
        }
        results
    }
}

/// The exponent of a format's least normal value, which its subnormals have too.
#[inline(always)]
fn least_exponent(format: Element) -> i32 {
    match format {
        Element::E4m3 => -6,
        Element::F16 | Element::E5m2 => -14,
        _ => -126,
    }
}

#[inline(always)]
fn exponent(value: f32, least: i32) -> i32 {
    let unbiased = (value.to_bits() >> 23 & 0xFF) as i32 - 127;
    if value == 0.0 { ZERO_EXPONENT } else { unbiased.max(least) }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exponent of the last bit of `value` in a format.
#[inline(always)]
fn last_place(value: f64, format: Element, fraction_bits: i32) -> i32 {
    let unbiased = (value.to_bits() >> 52 & 0x7FF) as i32 - 1023;
    unbiased.max(least_exponent(format)) - fraction_bits
}

#[inline(always)]
fn truncated_single(value: f64, fraction_bits: i32) -> f64 {
    let place = last_place(value, Element::F32, fraction_bits);
    (value * power_of_two(-place)).trunc() * power_of_two(place)
}

/// The nearest `f16`.
#[inline(always)]
pub(super) fn nearest_half(value: f64) -> f64 {
    const GREATEST: f64 = 65504.0;
    let place = last_place(value, Element::F16, 10);
    let nearest = (value * power_of_two(-place)).round_ties_even() * power_of_two(place);
    if nearest.abs() > GREATEST { nearest * f64::INFINITY } else { nearest }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(factors: Element, result: Element, products: &[(f32, f32)], c: f32) -> f32 {
        let terms = products.iter().map(|(a, b)| (*a, std::array::from_ref(b)));
        BlockSum { a: factors, b: factors, result }.add(terms, &[c])[0]
    }

    #[test]
    fn terms_are_cut_before_they_are_added() {
        let sum = |products: &[_], c| sum(Element::Bf16, Element::F32, products, c);
        let power = |exponent| 2_f32.powi(exponent);
        // Beside 1, the adder keeps 2^-25 and drops 2^-26, however many there are.
        assert_eq!(sum(&[(power(-25), 1.0); 4], 1.0), 1.0 + f32::EPSILON);
        assert_eq!(sum(&[(power(-26), 1.0); 16], 1.0), 1.0);
        // The result is cut too.
        assert_eq!(sum(&[(power(-25), -1.0)], 1.0), 1_f32.next_down());
    }

    #[test]
    fn special_results() {
        let single = |products: &[_], c| sum(Element::Bf16, Element::F32, products, c).to_bits();
        assert_eq!(single(&[(-0.0, 1.0)], -0.0), 0);
        assert_eq!(single(&[(f32::INFINITY, 0.0)], 1.0), 0x7FFF_FFFF);
        assert_eq!(single(&[(2_f32.powi(127), 2.0)], 0.0), f32::INFINITY.to_bits());
        assert_eq!(sum(Element::F16, Element::F16, &[(16.0, 1.0)], 65504.0), f32::INFINITY);
    }
}
