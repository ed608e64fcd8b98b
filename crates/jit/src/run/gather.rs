//! Handlers for loads, stores and atomics at arbitrary addresses, in AVX2.
//!
//! They serve what compiled code has no loop of its own for, or has found to fail its tests: global
//! atomics, generic addresses of shared or local memory, and wrong guesses. Each works on a start
//! and an offset for each lane, which [`locate`] has checked. The offsets are valid in idle lanes
//! too.

use super::Context;
use super::locate::{Origin, locate};
use super::sites::{Handler, Site, Task, serve};
use crate::layout::ValueLayout;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Atomic, Binary, Op, Order, Space, Type};
use softwarp_machine::access::{AtomicCell, local};
use softwarp_machine::{FULL, Lanes, Mask, WARP, lanes_of};
use std::arch::x86_64::*;

/// The first lane in each register of 32-bit elements.
const REGISTERS: [usize; 4] = [0, 8, 16, 24];

/// How far the high word of a 64-bit element of local memory is from the low one.
const HIGH_WORD: usize = local::offset(4, 0);

const ADD: Atomic = Atomic::Integer(Binary::Add);

/// The handler of an access that [`super::has_gather_handler`]. It needs AVX2.
pub(super) fn handler(op: Op) -> Handler {
    macro_rules! by_size_and_count {
        ($handler:ident, $access:expr) => {
            match ($access.size, $access.count) {
                (1, 1) => $handler::<1, 1>,
                (1, 2) => $handler::<1, 2>,
                (1, 4) => $handler::<1, 4>,
                (2, 1) => $handler::<2, 1>,
                (2, 2) => $handler::<2, 2>,
                (2, 4) => $handler::<2, 4>,
                (4, 1) => $handler::<4, 1>,
                (4, 2) => $handler::<4, 2>,
                (4, 4) => $handler::<4, 4>,
                (8, 1) => $handler::<8, 1>,
                (8, 2) => $handler::<8, 2>,
                _ => unreachable!("{op:?} has no handler"),
            }
        };
    }
    match op {
        Op::Load(access) => by_size_and_count!(load, access),
        Op::Store(access) => by_size_and_count!(store, access),
        Op::Atomic(_, access) if access.size == 4 => atomic::<4>,
        Op::Atomic(_, access) if access.size == 8 => atomic::<8>,
        _ => unreachable!("{op:?} has no handler"),
    }
}

/// Turns a site's address into checked offsets, and gives their origin. If that cannot be done,
/// serves the site the general way and gives `None`.
///
/// # Safety
/// As for a [`Handler`], and `address` must be the site's first argument.
#[inline(always)]
unsafe fn check(
    context: &mut Context,
    site: &Site,
    mask: Mask,
    address: *mut Lanes,
) -> Option<Origin> {
    let Task::Run(op, _) = site.task else { unreachable!("it is no access") };
    // SAFETY: passed on from the caller, which has AVX2.
    unsafe {
        if site.args[0].shape != Shape::Varying {
            expand(&site.args[..1], std::slice::from_mut(&mut *address));
        }
        let origin = locate(context, op, mask, &mut *address);
        if origin.is_none() {
            serve(context, site, mask, 1);
        }
        origin
    }
}

/// Gives each lane its own copy of the values.
#[inline(never)]
#[target_feature(enable = "avx2")]
fn expand(layouts: &[ValueLayout], values: &mut [Lanes]) {
    for (layout, value) in layouts.iter().zip(values) {
        layout.expand(value);
    }
}

/// Does so for the operands after a site's address, which mostly need nothing.
#[inline]
#[target_feature(enable = "avx2")]
fn expand_values(site: &Site, values: &mut [Lanes]) {
    let layouts = &site.args[1..];
    if layouts.iter().any(|layout| !matches!(layout.shape, Shape::Varying)) {
        expand(layouts, values);
    }
}

/// A lane's offset. Being volatile, it is one scalar load, which is faster than taking it from a
/// vector register.
#[inline(always)]
fn offset(offsets: &Lanes, lane: usize) -> isize {
    // SAFETY: it reads from a reference.
    unsafe { std::ptr::from_ref(&offsets.b32()[lane % WARP]).read_volatile() as i32 as isize }
}

/// `start` plus a lane's offset.
#[inline(always)]
fn place(start: *mut u8, offsets: &Lanes, lane: usize) -> *mut u8 {
    start.wrapping_offset(offset(offsets, lane))
}

/// Runs a statement for the lanes of a mask, with no tests if it is full.
macro_rules! for_lanes {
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
    let ab_low = _mm256_unpacklo_epi32(a, b);
    let ab_high = _mm256_unpackhi_epi32(a, b);
    let cd_low = _mm256_unpacklo_epi32(c, d);
    let cd_high = _mm256_unpackhi_epi32(c, d);
    [
        _mm256_unpacklo_epi64(ab_low, cd_low),
        _mm256_unpackhi_epi64(ab_low, cd_low),
        _mm256_unpacklo_epi64(ab_high, cd_high),
        _mm256_unpackhi_epi64(ab_high, cd_high),
    ]
}

#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn load<const SIZE: usize, const COUNT: usize>(
    context: &mut Context,
    site: &Site,
    mask: Mask,
) {
    // SAFETY: this is a `Handler`. Every lane's offset, idle or not, is checked, and the slack
    // after memory allows reading a whole word for a byte.
    unsafe {
        let address = context.operands.add(COUNT);
        let Some(origin) = check(context, site, mask, address) else { return };
        let offsets = &*address;
        let results = &mut *context.operands.cast::<[Lanes; COUNT]>();
        if (SIZE, COUNT) == (4, 4) && origin.space != Space::Local {
            return load_quads(origin.start, offsets, results);
        }
        for (element, result) in results.iter_mut().enumerate() {
            let start = origin.byte(element * SIZE);
            if SIZE < 8 {
                load_words::<SIZE>(start, offsets, result);
            } else if origin.space == Space::Local {
                *result = Lanes::from_b64(|lane| {
                    let low = place(start, offsets, lane);
                    let high = low.add(HIGH_WORD);
                    u64::from(low.cast::<u32>().read()) | u64::from(high.cast::<u32>().read()) << 32
                });
            } else {
                load_doubles(start, offsets, result);
            }
        }
    }
}

/// One 16-byte load for each lane, and a transposition.
///
/// # Safety
/// Each lane's place must have 16 readable bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load_quads(start: *mut u8, offsets: &Lanes, results: &mut [Lanes]) {
    for first in REGISTERS {
        // SAFETY: the caller's promise; and each result has eight words from `first`.
        unsafe {
            let quad = |lane: usize| place(start, offsets, first + lane).cast();
            let pair = |lane: usize| _mm256_loadu2_m128i(quad(lane + 4), quad(lane));
            let columns = transpose([pair(0), pair(1), pair(2), pair(3)]);
            for (result, column) in results.iter_mut().zip(columns) {
                _mm256_storeu_si256(result.b32_mut().as_mut_ptr().add(first).cast(), column);
            }
        }
    }
}

/// The low `SIZE` bytes of a word for each lane. The result is stored in whole vectors, since that
/// is how it will be loaded.
///
/// # Safety
/// Each lane's place must have 4 readable bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load_words<const SIZE: usize>(start: *mut u8, offsets: &Lanes, result: &mut Lanes) {
    let kept = _mm256_set1_epi32((u32::MAX >> (32 - 8 * SIZE.min(4))) as i32);
    for first in REGISTERS {
        // SAFETY: the caller's promise; and the result has eight words from `first`.
        unsafe {
            let at =
                |lane: usize| place(start, offsets, first + lane).cast::<i32>().read_unaligned();
            let words = _mm256_setr_epi32(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
            let to = result.b32_mut().as_mut_ptr().add(first);
            _mm256_storeu_si256(to.cast(), _mm256_and_si256(words, kept));
        }
    }
}

/// # Safety
/// Each lane's place must have 8 readable and aligned bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load_doubles(start: *mut u8, offsets: &Lanes, result: &mut Lanes) {
    for first in (0..WARP).step_by(4) {
        // SAFETY: the caller's promise; and the result has four elements from `first`.
        unsafe {
            let at = |lane: usize| place(start, offsets, first + lane).cast::<i64>().read();
            let to = result.b64_mut().as_mut_ptr().add(first);
            _mm256_storeu_si256(to.cast(), _mm256_setr_epi64x(at(0), at(1), at(2), at(3)));
        }
    }
}

/// Lanes store from the lowest up, so where they collide the highest wins.
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn store<const SIZE: usize, const COUNT: usize>(
    context: &mut Context,
    site: &Site,
    mask: Mask,
) {
    // SAFETY: this is a `Handler`, and writes only at the active lanes' offsets, which are checked.
    unsafe {
        let Some(origin) = check(context, site, mask, context.operands) else { return };
        let offsets = &*context.operands;
        let values = &mut *context.operands.add(1).cast::<[Lanes; COUNT]>();
        expand_values(site, values);
        if (SIZE, COUNT) == (4, 4) && mask == FULL && origin.space != Space::Local {
            return store_quads(origin.start, offsets, values);
        }
        let starts: [*mut u8; COUNT] = std::array::from_fn(|element| origin.byte(element * SIZE));
        for_lanes!(mask, |lane| {
            let offset = offset(offsets, lane);
            for (start, value) in starts.iter().zip(values.iter()) {
                let at = start.wrapping_offset(offset);
                match SIZE {
                    1 => at.write(value.b32()[lane] as u8),
                    2 => at.cast::<u16>().write(value.b32()[lane] as u16),
                    4 => at.cast::<u32>().write(value.b32()[lane]),
                    _ if origin.space != Space::Local => at.cast::<u64>().write(value.b64()[lane]),
                    _ => {
                        at.cast::<u32>().write(value.b64()[lane] as u32);
                        at.add(HIGH_WORD).cast::<u32>().write((value.b64()[lane] >> 32) as u32);
                    }
                }
            }
        });
    }
}

/// The inverse of [`load_quads`].
///
/// # Safety
/// Each lane's place must have 16 writable bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store_quads(start: *mut u8, offsets: &Lanes, values: &[Lanes]) {
    for first in REGISTERS {
        // SAFETY: the caller's promise; and each value has eight words from `first`.
        unsafe {
            let column = |element: usize| {
                _mm256_loadu_si256(values[element].b32().as_ptr().add(first).cast())
            };
            let pairs = transpose([column(0), column(1), column(2), column(3)]);
            let quad = |lane: usize| place(start, offsets, first + lane).cast();
            for (lane, &pair) in pairs.iter().enumerate() {
                _mm_storeu_si128(quad(lane), _mm256_castsi256_si128(pair));
            }
            for (lane, &pair) in pairs.iter().enumerate() {
                _mm_storeu_si128(quad(lane + 4), _mm256_extracti128_si256::<1>(pair));
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn atomic<const SIZE: usize>(context: &mut Context, site: &Site, mask: Mask) {
    let Task::Run(Op::Atomic(op, access), _) = site.task else { unreachable!("it is no atomic") };
    // SAFETY: this is a `Handler`, and touches only the active lanes' offsets, which are checked
    // and aligned, and never in local memory.
    unsafe {
        let Some(origin) = check(context, site, mask, context.operands.add(1)) else { return };
        let ([old], [offsets, values @ ..]) = context.operands(site) else {
            unreachable!("an atomic has one result and an address")
        };
        expand_values(site, values);
        if op == ADD && origin.space == Space::Global {
            // An atomic instruction waits for its line before the next can ask for its own.
            for lane in lanes_of(mask) {
                _mm_prefetch::<_MM_HINT_ET0>(place(origin.start, offsets, lane).cast());
            }
        }
        // The commonest operations get loops of their own.
        let turns = Turns::<SIZE> { origin, offsets, values, mask, order: access.order };
        match op {
            ADD => turns.take(ADD, old),
            Atomic::FAdd => turns.take(Atomic::FAdd, old),
            _ => turns.take(op, old),
        }
    }
}

/// A warp's atomic on elements of `SIZE` bytes.
struct Turns<'a, const SIZE: usize> {
    origin: Origin,
    offsets: &'a Lanes,
    /// The value, with the expected one before it for a compare-and-swap.
    values: &'a [Lanes],
    mask: Mask,
    order: Order,
}

impl<const SIZE: usize> Turns<'_, SIZE> {
    /// # Safety
    /// Each active lane's place must be an aligned element of global or shared memory.
    #[inline(always)]
    unsafe fn take(self, op: Atomic, old: &mut Lanes) {
        let ty = if SIZE == 8 { Type::B64 } else { Type::B32 };
        let expected = &self.values[0];
        let value = &self.values[self.values.len() - 1];
        for lane in lanes_of(self.mask) {
            let at = place(self.origin.start, self.offsets, lane);
            // SAFETY: the caller's promise.
            let cell = unsafe { AtomicCell::new(at, SIZE as u8, self.origin.space) };
            let held = cell.apply(op, self.order, expected.get(ty, lane), value.get(ty, lane));
            match ty {
                Type::B64 => old.b64_mut()[lane] = held,
                _ => old.b32_mut()[lane] = held as u32,
            }
        }
    }
}
