//! Runs Rust code with the vector instructions of this processor.

use crate::{Simd, WARP};

/// One value for each lane.
pub type Each<T> = [T; WARP];

/// Like `array::from_fn`, but sure to be inlined, and so to get its caller's vector instructions.
#[inline(always)]
pub fn each<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> Each<T> {
    let mut values = [T::default(); WARP];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

/// A level of vector instructions that this processor has. Every level gives the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Level(Simd);

impl Level {
    /// The best level up to `most`.
    pub fn at_most(most: Simd) -> Level {
        Level(most.min(Simd::detect()))
    }

    /// Which it is. Code for this level is safe to call.
    #[inline(always)]
    pub fn simd(self) -> Simd {
        self.0
    }

    /// Whether code for [`Simd::Avx2`] is safe to call.
    #[inline(always)]
    pub fn has_avx2(self) -> bool {
        matches!(self.0, Simd::Avx2 | Simd::Avx512)
    }

    /// Runs `body` out of line, compiled for this level. It and all that it calls should be
    /// `#[inline(always)]`.
    ///
    /// AVX-512 runs the AVX2 code: a warp is too short for wider vectors to repay a third copy.
    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        fn baseline<R>(body: impl FnOnce() -> R) -> R {
            body()
        }

        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            #[inline(never)]
            #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
            fn avx2<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: the processor has this level.
            return unsafe { avx2(body) };
        }
        baseline(body)
    }
}
