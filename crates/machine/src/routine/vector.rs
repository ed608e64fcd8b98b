//! Loops over a warp's lanes that compile to the processor's vector instructions.

use half::f16;

use crate::{Mask, Simd, WARP};

/// One value for each lane.
pub(crate) type Each<T> = [T; WARP];

/// Like `array::from_fn`, but sure to be inlined, and so to get its caller's vector instructions.
#[inline(always)]
pub(crate) fn each<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> Each<T> {
    let mut values = [T::default(); WARP];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

/// The lanes of `mask` whose value is `wanted`.
#[inline(always)]
pub(crate) fn lanes_with<T: Copy + PartialEq>(values: &Each<T>, wanted: T, mask: Mask) -> Mask {
    if values.iter().fold(true, |all, &value| all & (value == wanted)) {
        return mask;
    }
    (0..WARP).fold(0, |found, lane| found | Mask::from(values[lane] == wanted) << lane) & mask
}

/// Defines a function that is compiled for each level of [`Simd`], and takes the level as its first argument.
/// All that it calls should be `#[inline(always)]`. The level must be one that the processor has.
macro_rules! vectorised {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($simd:ident $(, $arg:ident: $ty:ty)* $(,)?) $(-> $ret:ty)? $body:block) => {
        $(#[$doc])*
        $vis fn $name($simd: $crate::routine::vector::Level $(, $arg: $ty)*) $(-> $ret)? {
            #[inline(always)]
            fn body($simd: $crate::routine::vector::Level $(, $arg: $ty)*) $(-> $ret)? $body

            #[inline(never)]
            fn baseline($simd: $crate::routine::vector::Level $(, $arg: $ty)*) $(-> $ret)? {
                body($simd $(, $arg)*)
            }

            #[cfg(target_arch = "x86_64")]
            {
                #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
                fn avx2($simd: $crate::routine::vector::Level $(, $arg: $ty)*) $(-> $ret)? {
                    body($simd $(, $arg)*)
                }

                #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
                fn avx512($simd: $crate::routine::vector::Level $(, $arg: $ty)*) $(-> $ret)? {
                    body($simd $(, $arg)*)
                }

                match $simd.get() {
                    // SAFETY: a `Level` is one that the processor has.
                    $crate::Simd::Avx512 => return unsafe { avx512($simd $(, $arg)*) },
                    // SAFETY: likewise.
                    $crate::Simd::Avx2 => return unsafe { avx2($simd $(, $arg)*) },
                    $crate::Simd::Baseline => {}
                }
            }
            baseline($simd $(, $arg)*)
        }
    };
}
pub(crate) use vectorised;

/// A level of vector instructions that this processor has. Every level gives the same bits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level(Simd);

impl Level {
    /// The best level up to `most`.
    pub fn at_most(most: Simd) -> Self {
        Self(most.min(Simd::detect()))
    }

    #[inline(always)]
    pub fn get(self) -> Simd {
        self.0
    }

    /// The two `f16` of each word, the low one first.
    #[inline(always)]
    pub fn widen_halves(self, words: &Each<u32>) -> Each<[f32; 2]> {
        #[cfg(target_arch = "x86_64")]
        if self.0 >= Simd::Avx2 {
            use std::arch::x86_64::{_mm_loadu_si128, _mm256_cvtph_ps, _mm256_storeu_ps};
            let mut pairs = [[0.0; 2]; WARP];
            for (to, from) in pairs.chunks_exact_mut(4).zip(words.chunks_exact(4)) {
                // SAFETY: the level includes F16C, and the chunks are 16 and 32 bytes long.
                unsafe {
                    _mm256_storeu_ps(to.as_mut_ptr().cast(), _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())))
                };
            }
            return pairs;
        }
        each(|lane| [0, 16].map(|shift| f16::from_bits((words[lane] >> shift) as u16).to_f32_const()))
    }

    /// The inverse of [`Level::widen_halves`], to nearest even. A NaN keeps its leading bits.
    #[inline(always)]
    pub fn narrow_halves(self, pairs: &Each<[f32; 2]>) -> Each<u32> {
        #[cfg(target_arch = "x86_64")]
        if self.0 >= Simd::Avx2 {
            use std::arch::x86_64::{_mm_storeu_si128, _mm256_cvtps_ph, _mm256_loadu_ps};
            let mut words = [0; WARP];
            for (to, from) in words.chunks_exact_mut(4).zip(pairs.chunks_exact(4)) {
                // SAFETY: the level includes F16C, and the chunks are 32 and 16 bytes long.
                unsafe {
                    _mm_storeu_si128(
                        to.as_mut_ptr().cast(),
                        _mm256_cvtps_ph::<0>(_mm256_loadu_ps(from.as_ptr().cast())),
                    )
                };
            }
            return words;
        }
        let bits = |value| u32::from(f16::from_f32_const(value).to_bits());
        each(|lane| bits(pairs[lane][0]) | bits(pairs[lane][1]) << 16)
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
