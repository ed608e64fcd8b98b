//! The kernels for AVX2 and AVX-512. Each is two vectors high, and as wide as the registers allow.

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::*;

use super::kernel::{Kernel, Tile};
use crate::processor::Vectors;

/// A [`Kernel`], from its vector type and the instructions that broadcast and multiply.
macro_rules! kernel {
    ($features:literal, $type:ty, $vector:ty, $width:literal, $broadcast:ident, $fused:ident) => {{
        const HEIGHT: usize = 2 * size_of::<$vector>() / size_of::<$type>();

        /// # Safety
        /// See [`Kernel::run`].
        #[target_feature(enable = $features)]
        unsafe fn run(a: &[$type], b: &[$type], tile: Tile<'_, $type>) {
            // The tile comes from memory while the sums are made.
            for column in 0..tile.c.columns() {
                for row in [0, HEIGHT / 2, HEIGHT - 1] {
                    let address = tile.column(column).wrapping_add(row).cast();
                    #[allow(unused_unsafe, reason = "Rust 1.89 needs it")]
                    // SAFETY: a prefetch touches nothing, and never faults.
                    unsafe {
                        _mm_prefetch::<_MM_HINT_T1>(address);
                    }
                }
            }
            let mut sums = [[$broadcast(0.0); 2]; $width];
            for (a, b) in a.as_chunks::<HEIGHT>().0.iter().zip(b.as_chunks::<$width>().0) {
                // SAFETY: a column of the panel is two vectors.
                let a = unsafe { a.as_ptr().cast::<[$vector; 2]>().read_unaligned() };
                for column in 0..$width {
                    let factor = $broadcast(b[column]);
                    sums[column][0] = $fused(a[0], factor, sums[column][0]);
                    sums[column][1] = $fused(a[1], factor, sums[column][1]);
                }
            }
            // SAFETY: a vector is an array of its lanes, and the rest is the caller's promise.
            unsafe {
                type Vectors = [[$vector; 2]; $width];
                tile.add(&std::mem::transmute::<Vectors, [[$type; HEIGHT]; $width]>(sums));
            }
        }

        Kernel { height: HEIGHT, width: $width, run }
    }};
}

/// The limit, or less if the processor lacks it.
fn available(limit: Vectors) -> Vectors {
    if !is_x86_feature_detected!("avx2") || !is_x86_feature_detected!("fma") {
        Vectors::Baseline
    } else if is_x86_feature_detected!("avx512f") {
        limit
    } else {
        limit.min(Vectors::Avx2)
    }
}

pub(super) fn single(limit: Vectors) -> Option<Kernel<f32>> {
    Some(match available(limit) {
        Vectors::Avx512 => kernel!("avx512f,fma", f32, __m512, 12, _mm512_set1_ps, _mm512_fmadd_ps),
        Vectors::Avx2 => kernel!("avx2,fma", f32, __m256, 6, _mm256_set1_ps, _mm256_fmadd_ps),
        Vectors::Baseline => return None,
    })
}

pub(super) fn double(limit: Vectors) -> Option<Kernel<f64>> {
    Some(match available(limit) {
        Vectors::Avx512 => {
            kernel!("avx512f,fma", f64, __m512d, 12, _mm512_set1_pd, _mm512_fmadd_pd)
        }
        Vectors::Avx2 => kernel!("avx2,fma", f64, __m256d, 6, _mm256_set1_pd, _mm256_fmadd_pd),
        Vectors::Baseline => return None,
    })
}
