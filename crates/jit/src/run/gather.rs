//! Loads, stores and atomics at arbitrary addresses, in AVX2.
//!
//! These are compiled once, with softwarp, which keeps kernels small and quick to compile. Each works on a start and an
//! offset for each lane, which either the compiled code or [`locate`] has checked.

use super::Context;
use super::locate::{Spread, locate};
use super::sites::{Handler, Site, Task, serve};
use crate::layout::lane_of;
use softwarp_ir::analysis::{Linear, Shape};
use softwarp_ir::{Atomic, Binary, Op, Order, Space, Type, eval};
use softwarp_machine::{FULL, Lanes, Mask, WARP, lanes_of};
use std::arch::x86_64::*;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// The handler for an instruction, if there is one here. It needs AVX2.
pub(super) fn handler(op: Op, result: Option<Shape>) -> Option<Handler> {
    macro_rules! sized {
        ($handler:ident, $access:expr, $($size:literal $count:literal),*) => {
            match ($access.size, $access.count) {
                $(($size, $count) => Some($handler::<$size, $count> as Handler),)*
                _ => None,
            }
        };
    }
    let access =
        op.access().filter(|access| access.space != Space::Param && !access.is_indivisible())?;
    match (op, access.size) {
        (Op::Load(_), _) if result == Some(Shape::Varying) => {
            sized!(load, access, 1 1, 1 2, 1 4, 2 1, 2 2, 2 4, 4 1, 4 2, 4 4, 8 1, 8 2)
        }
        (Op::Store(_), _) => {
            sized!(store, access, 1 1, 1 2, 1 4, 2 1, 2 2, 2 4, 4 1, 4 2, 4 4, 8 1, 8 2)
        }
        (Op::Atomic(..), 4) => Some(atomic::<4>),
        (Op::Atomic(..), 8) if access.count == 1 => Some(atomic::<8>),
        _ => None,
    }
}

/// The checked layout of a site's address, or else `None` once the site has been served the general way.
#[inline(always)]
unsafe fn spread(
    context: &mut Context,
    site: &Site,
    mask: Mask,
    address: *mut Lanes,
) -> Option<Spread> {
    // SAFETY: passed on from a handler's caller.
    unsafe {
        match site.task {
            Task::PrecheckedAccess(
                Op::Load(access) | Op::Store(access) | Op::Atomic(_, access),
            ) => Some(Spread {
                start: (*address).b64()[WARP / 2] as *mut u8,
                space: if access.space == Space::Shared { Space::Shared } else { Space::Global },
            }),
            _ => locate(context, site, mask, &mut *address).or_else(|| {
                fall_back(context, site, mask);
                None
            }),
        }
    }
}

#[cold]
#[inline(never)]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe fn fall_back(context: &mut Context, site: &Site, mask: Mask) {
    // SAFETY: passed on from a handler's caller.
    unsafe { serve(context, site, mask, true) }
}

/// Gives each lane its own copy of the values after the address.
#[inline(always)]
fn expand(site: &Site, values: &mut [Lanes]) {
    #[inline(never)]
    #[target_feature(enable = "avx2")]
    fn each(site: &Site, values: &mut [Lanes]) {
        site.args[1..].iter().zip(values).for_each(|(layout, value)| layout.expand(value));
    }
    if site.args[1..].iter().any(|layout| !matches!(layout.shape, Shape::Varying)) {
        // SAFETY: only handlers call this, and they have AVX2.
        unsafe { each(site, values) }
    }
}

/// A lane's offset. Being volatile, it is one scalar load, which is faster than taking it from a vector register.
#[inline(always)]
fn offset(address: &Lanes, lane: usize) -> isize {
    // SAFETY: it reads from a reference.
    unsafe { std::ptr::from_ref(&address.b32()[lane % WARP]).read_volatile() as i32 as isize }
}

/// Runs a statement for the lanes of a mask, with no tests if it is full.
macro_rules! each_lane {
    ($mask:expr, |$lane:ident| $body:expr) => {
        if $mask == FULL {
            for $lane in 0..WARP {
                $body
            }
        } else {
            for $lane in lanes_of($mask) {
                $body
            }
        }
    };
}

/// Exchanges rows and columns in each half of four vectors.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose([a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
    let (ab, cd) = (
        [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
        [_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d)],
    );
    [
        _mm256_unpacklo_epi64(ab[0], cd[0]),
        _mm256_unpackhi_epi64(ab[0], cd[0]),
        _mm256_unpacklo_epi64(ab[1], cd[1]),
        _mm256_unpackhi_epi64(ab[1], cd[1]),
    ]
}

#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn load<const SIZE: usize, const COUNT: usize>(
    context: &mut Context,
    site: &Site,
    mask: Mask,
) {
    // SAFETY: this is a `Handler`. Every lane's offset, idle or not, is checked, and the slack after memory allows
    // reading a whole word for a byte.
    unsafe {
        let address = context.operands.add(COUNT);
        let Some(spread) = spread(context, site, mask, address) else { return };
        let (results, address) = (&mut *context.operands.cast::<[Lanes; COUNT]>(), &*address);
        if (SIZE, COUNT) == (4, 4) && spread.space != Space::Local {
            for first in [0, 8, 16, 24] {
                let pair = |lane| {
                    _mm256_loadu2_m128i(
                        spread.start.offset(offset(address, first + lane + 4)).cast(),
                        spread.start.offset(offset(address, first + lane)).cast(),
                    )
                };
                for (result, column) in
                    results.iter_mut().zip(transpose([pair(0), pair(1), pair(2), pair(3)]))
                {
                    _mm256_storeu_si256(result.b32_mut().as_mut_ptr().add(first).cast(), column);
                }
            }
            return;
        }
        for (element, result) in results.iter_mut().enumerate() {
            let at = |lane: usize| spread.byte(element * SIZE).offset(offset(address, lane));
            if SIZE < 8 {
                for first in [0, 8, 16, 24] {
                    let word = |lane| at(first + lane).cast::<i32>().read_unaligned();
                    let eight = _mm256_setr_epi32(
                        word(0),
                        word(1),
                        word(2),
                        word(3),
                        word(4),
                        word(5),
                        word(6),
                        word(7),
                    );
                    let kept = _mm256_set1_epi32((u32::MAX >> (32 - 8 * SIZE.min(4))) as i32);
                    _mm256_storeu_si256(
                        result.b32_mut().as_mut_ptr().add(first).cast(),
                        _mm256_and_si256(eight, kept),
                    );
                }
            } else if spread.space == Space::Local {
                let half =
                    |lane: usize, row: usize| u64::from(at(lane).add(row).cast::<u32>().read());
                *result = Lanes::from_b64(|lane| half(lane, 0) | half(lane, 128) << 32);
            } else {
                for first in (0..WARP).step_by(4) {
                    let long = |lane| at(first + lane).cast::<i64>().read();
                    _mm256_storeu_si256(
                        result.b64_mut().as_mut_ptr().add(first).cast(),
                        _mm256_setr_epi64x(long(0), long(1), long(2), long(3)),
                    );
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn store<const SIZE: usize, const COUNT: usize>(
    context: &mut Context,
    site: &Site,
    mask: Mask,
) {
    // SAFETY: this is a `Handler`, and writes only at the active lanes' offsets, which are checked.
    unsafe {
        let Some(spread) = spread(context, site, mask, context.operands) else { return };
        let (address, values) =
            (&*context.operands, &mut *context.operands.add(1).cast::<[Lanes; COUNT]>());
        expand(site, values);
        if (SIZE, COUNT) == (4, 4) && mask == FULL && spread.space != Space::Local {
            for first in [0, 8, 16, 24] {
                let eight = |element: usize| {
                    _mm256_loadu_si256(values[element % COUNT].b32().as_ptr().add(first).cast())
                };
                let pairs = transpose([eight(0), eight(1), eight(2), eight(3)]);
                for lane in 0..8 {
                    let half = if lane < 4 {
                        _mm256_castsi256_si128(pairs[lane])
                    } else {
                        _mm256_extracti128_si256::<1>(pairs[lane - 4])
                    };
                    _mm_storeu_si128(
                        spread.start.offset(offset(address, first + lane)).cast(),
                        half,
                    );
                }
            }
            return;
        }
        let starts: [*mut u8; COUNT] = std::array::from_fn(|element| spread.byte(element * SIZE));
        each_lane!(mask, |lane| {
            let offset = offset(address, lane);
            for (start, value) in starts.iter().zip(values.iter()) {
                let at = start.offset(offset);
                match SIZE {
                    1 => at.write(value.b32()[lane] as u8),
                    2 => at.cast::<u16>().write(value.b32()[lane] as u16),
                    4 => at.cast::<u32>().write(value.b32()[lane]),
                    _ if spread.space != Space::Local => at.cast::<u64>().write(value.b64()[lane]),
                    _ => {
                        at.cast::<u32>().write(value.b64()[lane] as u32);
                        at.add(128).cast::<u32>().write((value.b64()[lane] >> 32) as u32);
                    }
                }
            }
        });
    }
}

/// One of the host's threads runs a block, so only global memory needs the host's atomic instructions.
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn atomic<const SIZE: usize>(context: &mut Context, site: &Site, mask: Mask) {
    const ADD: Atomic = Atomic::Integer(Binary::Add);
    let (Task::Run(Op::Atomic(op, access), _) | Task::PrecheckedAccess(Op::Atomic(op, access))) =
        site.task
    else {
        return;
    };
    // SAFETY: this is a `Handler`, and touches only the active lanes' offsets, which are checked and aligned.
    unsafe {
        let Some(Spread { start, space }) = spread(context, site, mask, context.operands.add(1))
        else {
            return;
        };
        let ([old], [address, values @ ..]) = context.operands(site) else { return };
        if SIZE == 4
            && op == ADD
            && space == Space::Shared
            && !site.results_used
            && matches!(site.args[1].shape, Shape::Linear(Linear { rows: false, stride: 0, .. }))
        {
            let step = values[0].b32()[0];
            return each_lane!(mask, |lane| {
                let cell = start.offset(offset(address, lane)).cast::<u32>();
                cell.write(cell.read().wrapping_add(step));
            });
        }
        expand(site, values);
        let (ty, expected, value) =
            (if SIZE == 8 { Type::B64 } else { Type::B32 }, &values[0], &values[values.len() - 1]);
        if space == Space::Global && op == ADD {
            // An atomic instruction waits for its line before the next can ask for its own.
            lanes_of(mask).for_each(|lane| {
                _mm_prefetch::<_MM_HINT_ET0>(start.offset(offset(address, lane)).cast())
            });
        }
        macro_rules! apply {
            ($op:expr) => {
                if SIZE == 8 { apply!($op, AtomicU64, b64_mut) } else { apply!($op, AtomicU32, b32_mut) }
            };
            ($op:expr, $cell:ty, $view:ident) => {
                for lane in lanes_of(mask) {
                    let (at, value) = (start.offset(offset(address, lane)).cast(), lane_of(value, ty, lane));
                    let new = |held: u64| {
                        eval::atomic($op, SIZE as u8, space == Space::Global, held, lane_of(expected, ty, lane), value)
                    };
                    old.$view()[lane] = match (space, <$cell>::from_ptr(at)) {
                        (Space::Shared, _) => at.replace(new(at.read() as u64) as _),
                        (_, cell) if $op == ADD => cell.fetch_add(value as _, SeqCst),
                        (_, cell) => {
                            // A relaxed update that changes nothing is a load, and leaves the line with the other cores.
                            let changed = |held| Some(new(held as u64) as _).filter(|&new| new != held || access.order != Order::Relaxed);
                            cell.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|held| held)
                        }
                    };
                }
            };
        }
        #[allow(clippy::unnecessary_cast)]
        match op {
            ADD => apply!(ADD),
            Atomic::FAdd => apply!(Atomic::FAdd),
            _ => apply!(op),
        }
    }
}
