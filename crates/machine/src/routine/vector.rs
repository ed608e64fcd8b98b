//! Loops over a warp's lanes that compile to the processor's vector instructions.

use std::ops::{BitOr, BitXor};

use half::f16;

use crate::{Each, Level, Mask, each, lanes_of};

/// The lanes of `mask` whose value is `wanted`.
#[inline(always)]
pub(crate) fn lanes_with<T>(values: &Each<T>, wanted: T, mask: Mask) -> Mask
where
    T: Copy + Default + PartialEq + BitOr<Output = T> + BitXor<Output = T>,
{
    #[cold]
    fn one_by_one<T: Copy + PartialEq>(values: &Each<T>, wanted: T, mask: Mask) -> Mask {
        lanes_of(mask)
            .filter(|&lane| values[lane] == wanted)
            .fold(0, |found, lane| found | 1 << lane)
    }
    // Nearly always all 32 agree, idle lanes too, which one vector loop shows.
    let mut differences = T::default();
    for &value in values {
        differences = differences | (value ^ wanted);
    }
    if differences == T::default() { mask } else { one_by_one(values, wanted, mask) }
}

/// Runs a block compiled for the [`Level`], out of line. All that it calls should be
/// `#[inline(always)]`, or do the same. Keep the blocks small: each is compiled once for each
/// level, with its loops unrolled.
macro_rules! vectorised {
    ($level:expr, $body:expr) => {
        $level.run(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;

impl Level {
    /// The low and the high `f16` of each word.
    #[inline(always)]
    pub(crate) fn widen_halves(self, words: &Each<u32>, [low, high]: [&mut Each<f32>; 2]) {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            // SAFETY: the processor has this level.
            return unsafe { f16c::widen(words, low, high) };
        }
        for (values, shift) in [(low, 0), (high, 16)] {
            *values = each(|lane| widen_half((words[lane] >> shift) as u16));
        }
    }

    /// The inverse of [`Level::widen_halves`], to nearest even. A NaN keeps its leading bits.
    #[inline(always)]
    pub(crate) fn narrow_halves(self, [low, high]: [&Each<f32>; 2]) -> Each<u32> {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            // SAFETY: the processor has this level.
            return unsafe { f16c::narrow(low, high) };
        }
        each(|lane| narrow_half(low[lane]) | narrow_half(high[lane]) << 16)
    }
}

#[inline(never)]
pub(crate) fn widen_half(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32_const()
}

#[inline(never)]
fn narrow_half(value: f32) -> u32 {
    f16::from_f32_const(value).to_bits().into()
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::*;

    use crate::{Each, WARP};

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub fn widen(words: &Each<u32>, low: &mut Each<f32>, high: &mut Each<f32>) {
        // Sorts the low halves before the high ones, within each 128 bits and then across them.
        let apart = _mm256_broadcastsi128_si256(_mm_setr_epi8(
            0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
        ));
        for at in [0, 8, 16, 24] {
            // SAFETY: each array has eight elements from `at`.
            unsafe {
                let pairs = _mm256_loadu_si256(words.as_ptr().add(at).cast());
                let sorted =
                    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(pairs, apart));
                _mm256_storeu_ps(
                    low.as_mut_ptr().add(at),
                    _mm256_cvtph_ps(_mm256_castsi256_si128(sorted)),
                );
                _mm256_storeu_ps(
                    high.as_mut_ptr().add(at),
                    _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted)),
                );
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub fn narrow(low: &Each<f32>, high: &Each<f32>) -> Each<u32> {
        let mut words = [0; WARP];
        for at in [0, 8, 16, 24] {
            // SAFETY: each array has eight elements from `at`.
            unsafe {
                let low = as_halves(_mm256_loadu_ps(low.as_ptr().add(at)));
                let high = as_halves(_mm256_loadu_ps(high.as_ptr().add(at)));
                _mm256_storeu_si256(
                    words.as_mut_ptr().add(at).cast(),
                    _mm256_or_si256(low, _mm256_slli_epi32::<16>(high)),
                );
            }
        }
        words
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    fn as_halves(values: __m256) -> __m256i {
        _mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
    }
}

/// The greatest whole number not above `value`, held within ±2^30; NaN gives the least.
///
/// Unlike `as`, this is a few vector instructions.
#[inline(always)]
pub(crate) fn floor_to_i32(value: f32) -> i32 {
    const LIMIT: f32 = (1 << 30) as f32;
    let above = if value > -LIMIT { value } else { -LIMIT };
    let within = if above < LIMIT { above } else { LIMIT };
    // SAFETY: `within` is a number in the range of `i32`.
    unsafe { within.floor().to_int_unchecked() }
}

/// [`floor_to_i32`] for `f64`.
#[inline(always)]
pub(crate) fn floor_wide_to_i32(value: f64) -> i32 {
    const LIMIT: f64 = (1 << 30) as f64;
    let above = if value > -LIMIT { value } else { -LIMIT };
    let within = if above < LIMIT { above } else { LIMIT };
    // SAFETY: `within` is a number in the range of `i32`.
    unsafe { within.floor().to_int_unchecked() }
}

/// The bits of a result: an H100 has one `f32` NaN.
#[inline(always)]
pub(crate) fn canonical(value: f32) -> u32 {
    if value.is_nan() { softwarp_ir::eval::CANONICAL_NAN } else { value.to_bits() }
}

/// Zero of the same sign in place of a subnormal.
#[inline(always)]
pub(crate) fn flushed(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0f32.copysign(value) } else { value }
}
