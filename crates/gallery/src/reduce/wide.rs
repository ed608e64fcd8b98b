//! Numbers beyond the range of `f64`, and sums with no rounding.

use std::fmt;

/// `mantissa * 2^exponent`, where the mantissa's magnitude is from 1 to 2, or it is zero, infinite
/// or NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wide {
    mantissa: f64,
    exponent: i64,
}

const FRACTION: u64 = (1 << 52) - 1;

fn biased_exponent(value: f64) -> usize {
    (value.to_bits() >> 52) as usize & 0x7ff
}

/// `2^exponent`, for the exponent of a normal number.
fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Wide {
    /// `value * 2^exponent`.
    pub fn new(value: f64, exponent: i64) -> Self {
        match biased_exponent(value) {
            _ if value == 0.0 || !value.is_finite() => Self { mantissa: value, exponent: 0 },
            // A subnormal is scaled into the normal range first.
            0 => Self::new(value * power_of_two(64), exponent - 64),
            biased => Self {
                mantissa: f64::from_bits(value.to_bits() & FRACTION | 1f64.to_bits())
                    .copysign(value),
                exponent: exponent + biased as i64 - 1023,
            },
        }
    }

    /// The product of the two.
    #[must_use]
    pub fn times(self, other: Self) -> Self {
        Self::new(self.mantissa * other.mantissa, self.exponent + other.exponent)
    }

    /// The same value as an `f64`, if one holds it exactly.
    pub fn to_f64(self) -> Option<f64> {
        // In two steps, so that each power is a normal number.
        let exponent = self.exponent.clamp(-2000, 2000);
        let half = exponent / 2;
        let value = self.mantissa * power_of_two(half) * power_of_two(exponent - half);
        (value.is_nan() || Self::new(value, 0) == self).then_some(value)
    }

    /// The mantissa, whose magnitude is from 1 to 10, and the power of ten.
    pub fn to_decimal(self) -> (f64, i64) {
        // What `LOG10_2` leaves out. It matters, as the exponent may have twelve digits.
        const LOG10_2_REST: f64 = -2.803_728_127_785_170_4e-18;
        let (near, tens) = self.to_f64().map(|value| (value, 0)).unwrap_or_else(|| {
            let twos = self.exponent as f64;
            let tens = (twos * std::f64::consts::LOG10_2).floor();
            let fraction = twos.mul_add(std::f64::consts::LOG10_2, -tens) + twos * LOG10_2_REST;
            (self.mantissa * 10f64.powf(fraction), tens as i64)
        });
        // Printing gives the decimal digits, correctly rounded.
        let text = format!("{near:e}");
        let parts = text
            .split_once('e')
            .and_then(|(digits, power)| digits.parse().ok().zip(power.parse::<i64>().ok()));
        // An infinity or a NaN is written with no exponent.
        parts.map_or((near, 0), |(mantissa, power)| (mantissa, tens + power))
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.to_f64(), self.to_decimal()) {
            (Some(value), _) => write!(f, "{value:?}"),
            (None, (mantissa, exponent)) => write!(f, "{mantissa:?}e{exponent}"),
        }
    }
}

/// A sum of doubles with no rounding: one integer for each exponent, which 2^70 terms cannot
/// overflow.
pub(super) struct ExactSum {
    bins: Vec<i128>,
    /// The sum of the terms that are not finite.
    special: f64,
}

impl ExactSum {
    /// Every exponent, and room for the carries.
    const BINS: usize = 2048 + 128;

    pub(super) fn new() -> Self {
        Self { bins: vec![0; Self::BINS], special: 0.0 }
    }

    pub(super) fn add(&mut self, value: f64) {
        let biased = biased_exponent(value);
        if !value.is_finite() {
            self.special += value;
            return;
        }
        // The significand with its hidden bit. Subnormals have none, and the least exponent.
        let magnitude = i128::from(value.to_bits() & FRACTION | u64::from(biased > 0) << 52);
        self.bins[biased.max(1)] += if value < 0.0 { -magnitude } else { magnitude };
    }

    pub(super) fn total(&self) -> Wide {
        if self.special != 0.0 {
            return Wide::new(self.special, 0);
        }
        // Carrying leaves one bit in each bin, and a final carry of -1 if the sum is negative.
        let to_bits = |sign: i128| {
            let mut carry = 0;
            let next = |bin: &i128| {
                let sum = carry + sign * bin;
                carry = sum >> 1;
                sum & 1 == 1
            };
            let bits: Vec<bool> = self.bins.iter().map(next).collect();
            (carry == 0).then_some((sign as f64, bits))
        };
        let (sign, bits) =
            to_bits(1).or_else(|| to_bits(-1)).expect("a sum or its negation is not negative");
        let Some(top) = bits.iter().rposition(|&bit| bit) else { return Wide::new(0.0, 0) };
        // Take the leading 64 bits, with a sticky bit for the rest, so that the cast rounds
        // correctly.
        let low = top.saturating_sub(63);
        let leading = bits[low..=top].iter().rev().fold(0, |word, &bit| word << 1 | u64::from(bit));
        let sticky = u64::from(bits[..low].contains(&true));
        Wide::new(sign * (leading | sticky) as f64, low as i64 - 1075)
    }
}
