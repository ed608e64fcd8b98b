//! The few things that the compiler does not vectorise well by itself, for each level of vector instructions: turning
//! lanes into a bit mask, and choosing lanes by one. The rest of the interpreter is plain loops over 32 lanes, compiled
//! once for each level.

use softwarp_ir::Type;
use softwarp_machine::{Lanes, Mask, Simd, WARP};

use crate::code::{Inst, Pc};
use crate::run::Core;

/// A level of vector instructions. Only [`compile`] names one, and only if the processor has it.
pub(crate) trait Vectors: Sized {
    /// Runs another action in a function of its own, so that its registers and stack are not the caller's cost.
    #[inline(never)]
    fn hand_over<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        A::run::<Self>(core, inst, pc)
    }

    /// The lanes whose top bit is set.
    #[inline(always)]
    fn signs(lanes: &[u32; WARP]) -> Mask {
        (0..WARP).fold(0, |mask, lane| mask | (lanes[lane] >> 31) << lane)
    }

    #[inline(always)]
    fn select32(mask: Mask, a: &[u32; WARP], b: &[u32; WARP]) -> [u32; WARP] {
        each(|lane| if mask & BITS[lane] != 0 { a[lane] } else { b[lane] })
    }

    #[inline(always)]
    fn select64(mask: Mask, a: &[u64; WARP], b: &[u64; WARP]) -> [u64; WARP] {
        each(|lane| if mask & BITS[lane] != 0 { a[lane] } else { b[lane] })
    }

    /// The lanes that equal the start of their half of the warp plus `stride` for each lane below them in it.
    #[inline(always)]
    fn follow32(lanes: &[u32; WARP], starts: [u32; 2], stride: u32) -> Mask {
        Self::mask(|lane| {
            lanes[lane] == starts[lane / HALF].wrapping_add(stride * (lane % HALF) as u32)
        })
    }

    #[inline(always)]
    fn follow64(lanes: &[u64; WARP], starts: [u64; 2], stride: u32) -> Mask {
        Self::mask(|lane| {
            lanes[lane]
                == starts[lane / HALF].wrapping_add(u64::from(stride) * (lane % HALF) as u64)
        })
    }

    /// The lanes in which `test` holds.
    #[inline(always)]
    fn mask(test: impl Fn(usize) -> bool) -> Mask {
        Self::signs(&each(
            #[inline(always)]
            |lane| if test(lane) { u32::MAX } else { 0 },
        ))
    }
}

/// The lanes in half a warp.
pub(crate) const HALF: usize = WARP / 2;

const BITS: [u32; WARP] = {
    let (mut bits, mut lane) = ([0; WARP], 0);
    while lane < WARP {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// A value for each lane. Unlike `array::from_fn`, this is always inlined, and so gets its caller's instructions.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn each<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; WARP] {
    let mut lanes = [T::default(); WARP];
    for lane in 0..WARP {
        lanes[lane] = value(lane);
    }
    lanes
}

/// A lane of a `B32` or `B64` value.
pub(crate) trait Word: Copy + Default + PartialEq + Into<u64> + 'static {
    const TYPE: Type;
    fn cut(bits: u64) -> Self;
    fn select<V: Vectors>(mask: Mask, a: &[Self; WARP], b: &[Self; WARP]) -> [Self; WARP];
}

impl Word for u32 {
    const TYPE: Type = Type::B32;

    #[inline(always)]
    fn cut(bits: u64) -> Self {
        bits as u32
    }

    #[inline(always)]
    fn select<V: Vectors>(mask: Mask, a: &[Self; WARP], b: &[Self; WARP]) -> [Self; WARP] {
        V::select32(mask, a, b)
    }
}

impl Word for u64 {
    const TYPE: Type = Type::B64;

    #[inline(always)]
    fn cut(bits: u64) -> Self {
        bits
    }

    #[inline(always)]
    fn select<V: Vectors>(mask: Mask, a: &[Self; WARP], b: &[Self; WARP]) -> [Self; WARP] {
        V::select64(mask, a, b)
    }
}

/// What one kind of instruction does. It returns the instruction to run next.
pub(crate) trait Action {
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc;
}

/// An [`Action`], compiled for this processor.
#[derive(Clone, Copy)]
pub(crate) struct Handler(unsafe fn(&mut Core<'_>, &Inst, Pc) -> Pc);

impl Handler {
    /// A handler that gains nothing from vector instructions.
    pub(crate) fn plain(run: fn(&mut Core<'_>, &Inst, Pc) -> Pc) -> Self {
        Self(run)
    }

    #[inline(always)]
    pub(crate) fn call(self, core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        // SAFETY: `compile` chose the function for a level that the processor has.
        unsafe { (self.0)(core, inst, pc) }
    }
}

/// A level of vector instructions that the processor is known to have.
#[derive(Clone, Copy)]
pub(crate) struct Level(Simd);

impl Level {
    pub(crate) fn at_most(simd: Simd) -> Self {
        Self(simd.min(Simd::detect()))
    }
}

pub(crate) fn compile<A: Action>(level: Level) -> Handler {
    Handler(match level.0 {
        #[cfg(target_arch = "x86_64")]
        Simd::Avx512 => x86::with_avx512::<A>,
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 => x86::with_avx2::<A>,
        _ => A::run::<Baseline>,
    })
}

/// Finds the lanes whose address is that of the lane below plus a stride, and those whose address is the same.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours(unsafe fn(&Lanes, Type, u32) -> [Mask; 2]);

impl Neighbours {
    pub(crate) fn new(level: Level) -> Self {
        Self(match level.0 {
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 | Simd::Avx512 => x86::neighbours_with_avx2,
            _ => neighbours::<Baseline>,
        })
    }

    #[inline]
    pub(crate) fn find(self, address: &Lanes, ty: Type, stride: u32) -> [Mask; 2] {
        // SAFETY: `new` chose the function for a level that the processor has.
        unsafe { (self.0)(address, ty, stride) }
    }
}

#[inline(always)]
fn neighbours<V: Vectors>(address: &Lanes, ty: Type, stride: u32) -> [Mask; 2] {
    let [stepped, same] = if ty == Type::B64 {
        let lanes = address.b64();
        let gaps = each(|lane| lanes[(lane + 1) % WARP].wrapping_sub(lanes[lane]));
        [V::mask(|lane| gaps[lane] == stride.into()), V::mask(|lane| gaps[lane] == 0)]
    } else {
        let lanes = address.b32();
        let gaps = each(|lane| lanes[(lane + 1) % WARP].wrapping_sub(lanes[lane]));
        [V::mask(|lane| gaps[lane] == stride), V::mask(|lane| gaps[lane] == 0)]
    };
    [stepped << 1, same << 1]
}

/// Makes a [`Handler`] from the body of an [`Action`] that always goes on to the next instruction.
macro_rules! handler {
    ($level:expr, |$core:ident, $inst:ident| $body:expr) => {{
        struct This;
        impl $crate::vector::Action for This {
            #[inline(always)]
            fn run<V: $crate::vector::Vectors>($core: &mut Core<'_>, $inst: &Inst, pc: Pc) -> Pc {
                $body;
                pc + 1
            }
        }
        $crate::vector::compile::<This>($level)
    }};
}
pub(crate) use handler;

struct Baseline;

#[cfg(not(target_arch = "x86_64"))]
impl Vectors for Baseline {}

#[cfg(target_arch = "x86_64")]
mod x86 {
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
            // SAFETY: the arrays have one size and take any bits, and the processor has this level: see `Vectors`.
            unsafe {
                let mut result = transmute::<[$word; WARP], [$vector; $count]>(*$a);
                let others = transmute::<[$word; WARP], [$vector; $count]>(*$b);
                for $index in 0..$count {
                    let ($a, $b) = (result[$index], others[$index]);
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
                let low = _mm_movemask_epi8(_mm_packs_epi16(
                    _mm_packs_epi32(a, b),
                    _mm_packs_epi32(c, d),
                ));
                let high = _mm_movemask_epi8(_mm_packs_epi16(
                    _mm_packs_epi32(e, f),
                    _mm_packs_epi32(g, h),
                ));
                low as u32 | (high as u32) << 16
            }
        }
    }

    struct Avx2;

    impl Vectors for Avx2 {
        #[inline(always)]
        fn hand_over<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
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
                    *vector =
                        _mm256_cmpeq_epi32(start, _mm256_set1_epi32(starts[index / 2] as i32));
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
                    let (first, stride) = (index as i64 % 4 * 4, i64::from(stride));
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
            // SAFETY: the arrays have one size and take any bits, and the processor has AVX2: see `Vectors`.
            unsafe {
                let [a, b, c, d] = transmute::<[u32; WARP], [__m256i; 4]>(*lanes);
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
                    _mm256_castsi256_pd(_mm256_sllv_epi64(
                        _mm256_set1_epi64x(mask.into()),
                        to_sign,
                    )),
                )
            })
        }
    }

    struct Avx512;

    impl Vectors for Avx512 {
        #[inline(always)]
        fn hand_over<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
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
            // SAFETY: the arrays have one size and take any bits, and the processor has AVX-512: see `Vectors`.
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
}
