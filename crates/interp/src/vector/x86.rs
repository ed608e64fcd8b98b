//! [`Vectors`] for x86-64.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Action, Baseline, Core, Inst, Lanes, Mask, Pc, Type, Vectors, WARP};

#[target_feature(enable = "avx2")]
pub(super) fn neighbours_with_avx2(address: &Lanes, ty: Type, stride: u32) -> [Mask; 2] {
    super::neighbours::<Avx2>(address, ty, stride)
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
pub(super) fn with_avx2<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
    A::run::<Avx2>(core, inst, pc)
}

#[inline(never)]
#[target_feature(
    enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512cd,avx512dq,avx512vl"
)]
pub(super) fn with_avx512<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
    A::run::<Avx512>(core, inst, pc)
}

/// Combines two arrays of lanes a vector at a time.
macro_rules! by_vectors {
    ($word:ty as [$vector:ty; $count:literal], |$index:ident, $a:ident, $b:ident| $body:expr) => {
        // SAFETY: the arrays have one size and take any bits, and the processor has this level: see
        // `Vectors`.
        unsafe {
            let mut result = transmute::<[$word; WARP], [$vector; $count]>(*$a);
            let others = transmute::<[$word; WARP], [$vector; $count]>(*$b);
            for $index in 0..$count {
                let $a = result[$index];
                let $b = others[$index];
                result[$index] = $body;
            }
            transmute::<[$vector; $count], [$word; WARP]>(result)
        }
    };
}

impl Vectors for Baseline {
    #[inline(always)]
    fn signs(lanes: &[u32; WARP]) -> Mask {
        // SAFETY: the arrays have one size and take any bits, and every x86-64 has SSE2.
        unsafe {
            let [a, b, c, d, e, f, g, h] = transmute::<[u32; WARP], [__m128i; 8]>(*lanes);
            let low =
                _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d)));
            let high =
                _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(e, f), _mm_packs_epi32(g, h)));
            low as u32 | (high as u32) << 16
        }
    }
}

struct Avx2;

impl Vectors for Avx2 {
    #[inline(always)]
    fn call_outlined<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        // SAFETY: the processor has this level: see `Vectors`.
        unsafe { with_avx2::<A>(core, inst, pc) }
    }

    #[inline(always)]
    fn follow32(lanes: &[u32; WARP], starts: [u32; 2], stride: u32) -> Mask {
        // SAFETY: as in `signs`.
        unsafe {
            let mut vectors = transmute::<[u32; WARP], [__m256i; 4]>(*lanes);
            for (index, vector) in vectors.iter_mut().enumerate() {
                let below = _mm256_add_epi32(
                    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                    _mm256_set1_epi32(index as i32 % 2 * 8),
                );
                let start = _mm256_sub_epi32(
                    *vector,
                    _mm256_mullo_epi32(below, _mm256_set1_epi32(stride as i32)),
                );
                *vector = _mm256_cmpeq_epi32(start, _mm256_set1_epi32(starts[index / 2] as i32));
            }
            Self::signs(&transmute::<[__m256i; 4], [u32; WARP]>(vectors))
        }
    }

    #[inline(always)]
    fn follow64(lanes: &[u64; WARP], starts: [u64; 2], stride: u32) -> Mask {
        let mut mask = 0;
        // SAFETY: as in `signs`.
        unsafe {
            for (index, vector) in
                transmute::<[u64; WARP], [__m256i; 8]>(*lanes).into_iter().enumerate()
            {
                let first = index as i64 % 4 * 4;
                let stride = i64::from(stride);
                let below = _mm256_setr_epi64x(
                    first * stride,
                    (first + 1) * stride,
                    (first + 2) * stride,
                    (first + 3) * stride,
                );
                let equal = _mm256_cmpeq_epi64(
                    _mm256_sub_epi64(vector, below),
                    _mm256_set1_epi64x(starts[index / 4] as i64),
                );
                mask |= (_mm256_movemask_pd(_mm256_castsi256_pd(equal)) as Mask) << (4 * index);
            }
        }
        mask
    }

    #[inline(always)]
    fn signs(lanes: &[u32; WARP]) -> Mask {
        // SAFETY: the arrays have one size and take any bits, and the processor has AVX2: see
        // `Vectors`.
        unsafe {
            let [a, b, c, d] = transmute::<[u32; WARP], [__m256i; 4]>(*lanes);
            // Packing keeps each sign, but works within halves, which the permutation undoes.
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            _mm256_movemask_epi8(_mm256_permutevar8x32_epi32(
                bytes,
                _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7),
            )) as u32
        }
    }

    #[inline(always)]
    fn select32(mask: Mask, a: &[u32; WARP], b: &[u32; WARP]) -> [u32; WARP] {
        by_vectors!(u32 as [__m256; 4], |index, a, b| {
            // A blend reads the sign, so shift each lane's bit of the mask there.
            let to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
            let to_sign = _mm256_sub_epi32(to_sign, _mm256_set1_epi32(8 * index as i32));
            _mm256_blendv_ps(
                b,
                a,
                _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32(mask as i32), to_sign)),
            )
        })
    }

    #[inline(always)]
    fn select64(mask: Mask, a: &[u64; WARP], b: &[u64; WARP]) -> [u64; WARP] {
        by_vectors!(u64 as [__m256d; 8], |index, a, b| {
            let to_sign = _mm256_sub_epi64(
                _mm256_setr_epi64x(63, 62, 61, 60),
                _mm256_set1_epi64x(4 * index as i64),
            );
            _mm256_blendv_pd(
                b,
                a,
                _mm256_castsi256_pd(_mm256_sllv_epi64(_mm256_set1_epi64x(mask.into()), to_sign)),
            )
        })
    }
}

struct Avx512;

impl Vectors for Avx512 {
    #[inline(always)]
    fn call_outlined<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        // SAFETY: the processor has this level: see `Vectors`.
        unsafe { with_avx512::<A>(core, inst, pc) }
    }

    #[inline(always)]
    fn follow32(lanes: &[u32; WARP], starts: [u32; 2], stride: u32) -> Mask {
        Avx2::follow32(lanes, starts, stride)
    }

    #[inline(always)]
    fn follow64(lanes: &[u64; WARP], starts: [u64; 2], stride: u32) -> Mask {
        Avx2::follow64(lanes, starts, stride)
    }

    #[inline(always)]
    fn signs(lanes: &[u32; WARP]) -> Mask {
        // SAFETY: the arrays have one size and take any bits, and the processor has AVX-512: see
        // `Vectors`.
        unsafe {
            let [low, high] = transmute::<[u32; WARP], [__m512i; 2]>(*lanes);
            u32::from(_mm512_movepi32_mask(low)) | u32::from(_mm512_movepi32_mask(high)) << 16
        }
    }

    #[inline(always)]
    fn select32(mask: Mask, a: &[u32; WARP], b: &[u32; WARP]) -> [u32; WARP] {
        by_vectors!(u32 as [__m512i; 2], |index, a, b| _mm512_mask_blend_epi32(
            (mask >> (16 * index)) as u16,
            b,
            a
        ))
    }

    #[inline(always)]
    fn select64(mask: Mask, a: &[u64; WARP], b: &[u64; WARP]) -> [u64; WARP] {
        by_vectors!(u64 as [__m512i; 4], |index, a, b| _mm512_mask_blend_epi64(
            (mask >> (8 * index)) as u8,
            b,
            a
        ))
    }
}
