//! The types of numbers in memory, and their conversions.

use half::{bf16, f16};

use crate::scalar::Real;

/// How a real number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are PTX's types")]
pub enum Format {
    E4m3,
    E5m2,
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I32,
    U32,
    I64,
}

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// That of the number, or of each of its parts.
    pub format: Format,
    /// Whether it has an imaginary part.
    pub is_complex: bool,
}

impl Element {
    /// A real number.
    pub const fn real(format: Format) -> Self {
        Self { format, is_complex: false }
    }

    /// A pair of them.
    pub const fn complex(format: Format) -> Self {
        Self { format, is_complex: true }
    }

    /// The type of its real part.
    pub const fn part(self) -> Self {
        Self::real(self.format)
    }

    /// Its size.
    pub const fn bytes(self) -> usize {
        self.format.bytes() << self.is_complex as u32
    }
}

impl Format {
    /// Its size.
    pub const fn bytes(self) -> usize {
        match self {
            Self::E4m3 | Self::E5m2 | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Converts the numbers of a run to `values`.
    ///
    /// # Safety
    /// The run must be readable, and as long as `values`.
    pub(crate) unsafe fn load<T: Real>(self, run: Run, values: &mut [T]) {
        // SAFETY: the caller's promise, and each arm reads this format's size.
        unsafe {
            match self {
                Self::E4m3 => run.load(values, |bits| T::from_f32(E4M3.decode(bits))),
                Self::E5m2 => run.load(values, |bits| T::from_f32(E5M2.decode(bits))),
                Self::F16 => run.load(values, |value: f16| T::from_f32(value.to_f32())),
                Self::Bf16 => {
                    run.load(values, |bits: u16| T::from_f32(f32::from_bits(u32::from(bits) << 16)))
                }
                Self::F32 => run.load(values, T::from_f32),
                Self::F64 => run.load(values, T::from_f64),
                Self::I8 => run.load(values, |value: i8| T::from_f32(value.into())),
                Self::U8 => run.load(values, |value: u8| T::from_f32(value.into())),
                Self::I32 => run.load(values, |value: i32| T::from_f64(value.into())),
                Self::U32 => run.load(values, |value: u32| T::from_f64(value.into())),
                Self::I64 => run.load(values, |value: i64| T::from_f64(value as f64)),
            }
        }
    }

    /// Rounds `values` to the nearest, into a run. As on a GPU, the formats of one byte saturate,
    /// and `I32` wraps.
    ///
    /// # Safety
    /// The run must be writable, and as long as `values`.
    pub(crate) unsafe fn store<T: Real>(self, run: Run, values: &[T]) {
        // SAFETY: the caller's promise, and each arm writes this format's size.
        unsafe {
            match self {
                Self::E4m3 => run.store(values, |value| E4M3.encode(value.as_f32())),
                Self::E5m2 => run.store(values, |value| E5M2.encode(value.as_f32())),
                Self::F16 => run.store(values, |value| f16::from_f32(value.as_f32())),
                Self::Bf16 => run.store(values, |value| bf16::from_f32(value.as_f32())),
                Self::F32 => run.store(values, T::as_f32),
                Self::F64 => run.store(values, T::as_f64),
                Self::I8 => run.store(values, |value| value.as_f32().round_ties_even() as i8),
                Self::U8 => run.store(values, |value| value.as_f32().round_ties_even() as u8),
                Self::I32 => {
                    run.store(values, |value| value.as_f64().round_ties_even() as i64 as i32)
                }
                Self::U32 => run.store(values, |value| value.as_f64() as u32),
                Self::I64 => run.store(values, |value| value.as_f64() as i64),
            }
        }
    }
}

/// Evenly spaced places in memory.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub address: u64,
    /// In bytes.
    pub step: i64,
}

impl Run {
    pub fn at<S>(self, index: usize) -> *mut S {
        self.address.wrapping_add_signed(self.step.wrapping_mul(index as i64)) as *mut S
    }

    /// # Safety
    /// There must be a readable `S` for each value.
    #[inline]
    pub unsafe fn load<S, T>(self, values: &mut [T], convert: impl Fn(S) -> T) {
        // The loop for adjacent elements stands apart so that it is vectorised.
        if self.step == size_of::<S>() as i64 {
            for (index, value) in values.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *value = convert(unsafe { self.at::<S>(0).add(index).read_unaligned() });
            }
        } else {
            for (index, value) in values.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *value = convert(unsafe { self.at::<S>(index).read_unaligned() });
            }
        }
    }

    /// # Safety
    /// There must be a writable `S` for each value.
    #[inline]
    pub unsafe fn store<S, T: Copy>(self, values: &[T], convert: impl Fn(T) -> S) {
        if self.step == size_of::<S>() as i64 {
            for (index, &value) in values.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { self.at::<S>(0).add(index).write_unaligned(convert(value)) };
            }
        } else {
            for (index, &value) in values.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { self.at::<S>(index).write_unaligned(convert(value)) };
            }
        }
    }
}

/// A floating-point format of one byte.
struct Float8 {
    fraction_bits: i32,
    /// The exponent of the least normal number.
    least_exponent: i32,
    /// The bits of the greatest finite number. Above lie infinity, if there is one, and NaN.
    greatest: u8,
    infinity: Option<u8>,
}

const E4M3: Float8 =
    Float8 { fraction_bits: 3, least_exponent: -6, greatest: 0x7e, infinity: None };
const E5M2: Float8 =
    Float8 { fraction_bits: 2, least_exponent: -14, greatest: 0x7b, infinity: Some(0x7c) };

impl Float8 {
    const SIGN: u8 = 0x80;
    const NAN: u8 = 0x7f;

    fn decode(&self, bits: u8) -> f32 {
        let magnitude = bits & !Self::SIGN;
        let value = if magnitude <= self.greatest {
            // Subnormal numbers have the same spacing as the first binade of normal ones.
            let binade = (i32::from(magnitude) >> self.fraction_bits).max(1) - 1;
            let units = i32::from(magnitude) - (binade << self.fraction_bits);
            units as f32 * self.spacing(binade)
        } else if Some(magnitude) == self.infinity {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if bits & Self::SIGN == 0 { value } else { -value }
    }

    fn encode(&self, value: f32) -> u8 {
        if value.is_nan() {
            return Self::NAN;
        }
        let magnitude = value.abs().min(self.decode(self.greatest));
        let exponent = (magnitude.to_bits() >> 23) as i32 - 127;
        let binade = (exponent - self.least_exponent).max(0);
        // Rounding up into the next binade carries into the exponent's field.
        let units = (magnitude / self.spacing(binade)).round_ties_even() as i32;
        let sign = if value.is_sign_negative() { Self::SIGN } else { 0 };
        sign | ((binade << self.fraction_bits) + units) as u8
    }

    fn spacing(&self, binade: i32) -> f32 {
        f32::from_bits(((self.least_exponent + binade - self.fraction_bits + 127) as u32) << 23)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_of_one_byte_round_to_even_and_saturate() {
        for format in [E4M3, E5M2] {
            for bits in (0..=format.greatest).flat_map(|bits| [bits, bits | Float8::SIGN]) {
                assert_eq!(format.encode(format.decode(bits)), bits);
            }
        }
        assert_eq!(E4M3.decode(E4M3.encode(1e9)), 448.0);
        assert_eq!(E5M2.decode(E5M2.encode(f32::NEG_INFINITY)), -57344.0);
        assert_eq!(E4M3.decode(1), 1.0 / 512.0);
        assert_eq!(E4M3.decode(E4M3.encode(17.0)), 16.0);
        assert_eq!(E4M3.decode(E4M3.encode(31.0)), 32.0);
    }
}
