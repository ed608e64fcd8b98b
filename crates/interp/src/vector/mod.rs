//! The few things that the compiler does not vectorise well by itself, for each level of vector
//! instructions: turning lanes into a bit mask, and choosing lanes by one. The rest of the
//! interpreter is plain loops over 32 lanes, compiled once for each level.

#[cfg(target_arch = "x86_64")]
mod x86;

use softwarp_ir::Type;
use softwarp_machine::{Lanes, Level, Mask, WARP, each};

use crate::code::{Inst, Pc};
use crate::run::Core;

/// A level of vector instructions. Only [`compile`] names one, and only if the processor has it.
pub(crate) trait Vectors: Sized {
    /// Runs another action in a function of its own, so that its registers and stack are not the
    /// caller's cost.
    #[inline(never)]
    fn call_outlined<A: Action>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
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

    /// The lanes that equal the start of their half of the warp plus `stride` for each lane below
    /// them in it.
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

/// Each lane's bit in a mask.
const BITS: [u32; WARP] = {
    let mut bits = [0; WARP];
    let mut lane = 0;
    while lane < WARP {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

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

pub(crate) fn compile<A: Action>(level: Level) -> Handler {
    Handler(match level.simd() {
        #[cfg(target_arch = "x86_64")]
        softwarp_machine::Simd::Avx512 => x86::with_avx512::<A>,
        #[cfg(target_arch = "x86_64")]
        softwarp_machine::Simd::Avx2 => x86::with_avx2::<A>,
        _ => A::run::<Baseline>,
    })
}

/// Finds the lanes whose address is that of the lane below plus a stride, and those whose address
/// is the same.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours(unsafe fn(&Lanes, Type, u32) -> [Mask; 2]);

impl Neighbours {
    pub(crate) fn new(level: Level) -> Self {
        Self(match level.simd() {
            #[cfg(target_arch = "x86_64")]
            softwarp_machine::Simd::Avx2 | softwarp_machine::Simd::Avx512 => {
                x86::neighbours_with_avx2
            }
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
    // Each gap was to the lane above.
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
