//! Loads, stores and shared atomics at arbitrary addresses, in AVX2.
//!
//! These are compiled once, with softwarp, which keeps kernels small and quick to compile. One check of the least and
//! the greatest address covers a warp. Whatever fails it goes the general way, which finds the fault if there is one.

use super::Context;
use super::sites::{Handler, Site, Task, serve};
use crate::layout::{Form, lane_of};
use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Atomic, Binary, Op, Space, Type, eval};
use softwarp_machine::{FULL, Lanes, Mask, WARP, lanes_of};
use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

/// The handler for a site, if there is one here. It needs AVX2.
pub(super) fn handler(site: &Site) -> Option<Handler> {
    macro_rules! sized {
        ($handler:ident, $access:expr, $($size:literal $count:literal),*) => {
            match ($access.size, $access.count) {
                $(($size, $count) => Some($handler::<$size, $count> as Handler),)*
                _ => None,
            }
        };
    }
    let Task::Run(op, _) = site.task else { return None };
    let access = op
        .access()
        .filter(|access| access.space != Space::Param && !(access.order.is_strong() && access.bytes() > 8))?;
    match op {
        Op::Load(_) if site.results[0].shape == Shape::Varying => {
            sized!(load, access, 1 1, 1 2, 1 4, 2 1, 2 2, 2 4, 4 1, 4 2, 4 4, 8 1, 8 2)
        }
        Op::Store(_) => sized!(store, access, 1 1, 1 2, 1 4, 2 1, 2 2, 2 4, 4 1, 4 2, 4 4, 8 1, 8 2),
        Op::Atomic(..) if access.space == Space::Shared => sized!(shared_atomic, access, 4 1, 8 1),
        _ => None,
    }
}

type Quad = [__m256i; 4];

/// A warp's checked addresses: a lane's is `start` plus its offset. Idle lanes repeat an active one.
#[derive(Clone, Copy)]
struct Spread {
    start: *mut u8,
    offsets: Quad,
    /// In local memory, a thread's consecutive words are a row apart.
    interleaved: bool,
}

macro_rules! with_avx2 {
    ($($item:item)*) => {$(
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        $item
    )*};
}

#[inline(always)]
fn quad(lanes: [u32; WARP]) -> Quad {
    // SAFETY: both are 128 bytes of plain data.
    unsafe { transmute(lanes) }
}

#[inline(always)]
fn words(quad: Quad) -> [u32; WARP] {
    // SAFETY: both are 128 bytes of plain data.
    unsafe { transmute(quad) }
}

/// Applies an expression to each quarter of some quads. Unlike a closure, it is always inlined.
macro_rules! each {
    (|$($x:ident),*| $body:expr) => {
        [each!(@ 0, $($x),* => $body), each!(@ 1, $($x),* => $body), each!(@ 2, $($x),* => $body), each!(@ 3, $($x),* => $body)]
    };
    (@ $index:literal, $($x:ident),* => $body:expr) => {{
        $(let $x = $x[$index];)*
        $body
    }};
}

macro_rules! combine {
    ($op:ident, $quad:expr) => {{
        let quad = $quad;
        $op($op(quad[0], quad[1]), $op(quad[2], quad[3]))
    }};
}

/// Folds all 32 lanes into one number.
macro_rules! fold {
    ($op:ident, $quad:expr) => {{
        let eight = combine!($op, $quad);
        let four = $op(eight, _mm256_permute4x64_epi64::<0x4E>(eight));
        let two = $op(four, _mm256_shuffle_epi32::<0x4E>(four));
        _mm256_cvtsi256_si32($op(two, _mm256_shuffle_epi32::<0xB1>(two)))
    }};
}

/// Checks the addresses of a site's first argument. On failure, gives whether it was expanded on the way.
///
/// # Safety
/// The processor must have AVX2.
#[inline(always)]
unsafe fn locate(
    context: &Context,
    site: &Site,
    access: Access,
    bytes: u32,
    mask: Mask,
    address: &mut Lanes,
) -> Result<Spread, bool> {
    // SAFETY: the intrinsics need only AVX2.
    unsafe {
        let (form, first) = (site.args[0], mask.trailing_zeros() as usize % WARP);
        if site.in_bounds && mask == FULL {
            form.expand(address);
            let offsets = quad(address.b32().map(|at| at.wrapping_add_signed(access.offset)));
            return Ok(Spread { start: context.shared, offsets, interleaved: false });
        }
        if let Some((lowest, reach, offsets)) = strided(form, access, bytes, address)
            && let Some(spread) = admit(context, access, lowest, reach + u64::from(bytes), offsets)
        {
            return Ok(spread);
        }
        let (mut base, mut scale, mut expanded) = (i64::from(access.offset) as u64, 1, true);
        let mut index = match form.shape {
            Shape::Indexed(Indexed { stride: None, rows: false, signed, scale: factor @ 1..0x10_0000 }) => {
                let (index, bias) = (quad(*address.b32()), if signed { 0 } else { 1 << 31 });
                (scale, expanded) = (factor as u64, false);
                base = base.wrapping_add(address.b64()[WARP / 2]).wrapping_add(bias * scale);
                each!(|index| _mm256_xor_si256(index, _mm256_set1_epi32(bias as i32)))
            }
            _ if form.ty == Type::B32 => {
                form.expand(address);
                base = base.wrapping_add(access.space.window());
                quad(*address.b32())
            }
            _ => {
                form.expand(address);
                let (all, origin) = (address.b64(), address.b64()[first]);
                let far = |lane: usize| (all[lane].wrapping_sub(origin).wrapping_add(1 << 31) >> 32) as u32;
                if (0..WARP).fold(0, |any, lane| any | far(lane)) != 0 && lanes_of(mask).any(|lane| far(lane) != 0) {
                    return Err(true);
                }
                base = base.wrapping_add(origin);
                quad(from_fn(|lane| all[lane].wrapping_sub(origin) as u32))
            }
        };
        if mask != FULL {
            let (filler, bits) = (_mm256_set1_epi32(words(index)[first] as i32), quad(from_fn(|lane| 1 << lane)));
            let idle = each!(|bits| _mm256_cmpeq_epi32(
                _mm256_and_si256(bits, _mm256_set1_epi32(mask as i32)),
                _mm256_setzero_si256()
            ));
            index = each!(|index, idle| _mm256_blendv_epi8(index, filler, idle));
        }
        let (low, high) = (fold!(_mm256_min_epi32, index), fold!(_mm256_max_epi32, index));
        let (lowest, reach) =
            (base.wrapping_add((i64::from(low) as u64).wrapping_mul(scale)), u64::from(high.abs_diff(low)) * scale);
        let offsets = each!(|index| _mm256_mullo_epi32(
            _mm256_sub_epi32(index, _mm256_set1_epi32(low)),
            _mm256_set1_epi32(scale as i32)
        ));
        let aligned = lowest & u64::from(bytes - 1) == 0
            && _mm256_testz_si256(combine!(_mm256_or_si256, offsets), _mm256_set1_epi32(bytes as i32 - 1)) != 0;
        let spread = if aligned { admit(context, access, lowest, reach + u64::from(bytes), offsets) } else { None };
        spread.ok_or(expanded)
    }
}

/// For aligned addresses a constant step apart: the lowest, the distance to the highest, and each one's from the lowest.
/// Idle lanes count too, which saves looking at the mask.
#[inline(always)]
fn strided(form: Form, access: Access, bytes: u32, address: &Lanes) -> Option<(u64, u64, Quad)> {
    let (cells, rows, last) = (address.b64(), form.bases() as usize, i64::from(form.row - 1));
    let step = form.step().filter(|&step| (0..1 << 26).contains(&step) && step & i64::from(bytes - 1) == 0)? as u64;
    let mut starts = [0; 4];
    for (group, start) in starts.iter_mut().enumerate() {
        let (row, place) = ((8 * group) >> form.row.trailing_zeros(), (8 * group as u64) & last as u64);
        let row = row & (rows - 1) & 3;
        let base = match form.shape {
            Shape::Indexed(Indexed { stride: Some(stride), signed, scale, .. }) => {
                let extend = |index: i64| if signed { i64::from(index as i32) } else { i64::from(index as u32) };
                let index = extend(cells[row] as i64);
                (extend(index + stride * last) == index + stride * last).then_some(())?;
                cells[(rows + row) & 7].wrapping_add(index.wrapping_mul(scale) as u64)
            }
            _ if form.ty == Type::B32 => access.space.window() + u64::from(cells[row] as u32),
            _ => cells[row],
        };
        *start = base.wrapping_add(step * place).wrapping_add_signed(access.offset.into());
    }
    let [a, b, c, d] = starts;
    let lowest = a.min(b).min(c).min(d);
    let reach = (a.max(b).max(c).max(d) - lowest).checked_add(7 * step).filter(|&reach| reach < 1 << 31)?;
    let offsets =
        quad(from_fn(|lane| ((starts[lane / 8] - lowest) as u32).wrapping_add((lane % 8) as u32 * step as u32)));
    ((a | b | c | d) & u64::from(bytes - 1) == 0).then_some((lowest, reach, offsets))
}

/// Finds the memory that holds `extent` bytes from the generic address `lowest`.
#[inline(always)]
fn admit(context: &Context, access: Access, lowest: u64, extent: u64, offsets: Quad) -> Option<Spread> {
    let within = |space: Space, start: u64, size: u64| {
        let distance = lowest.wrapping_sub(start);
        let allowed = access.space == space || access.space == Space::Generic;
        (allowed && distance < size && extent <= size - distance).then_some(distance as usize)
    };
    if extent > 1 << 31 || context.fault.is_some() {
        None
    } else if within(Space::Global, context.memory_start, context.memory_size).is_some() {
        Some(Spread { start: lowest as *mut u8, offsets, interleaved: false })
    } else if let Some(distance) = within(Space::Shared, Space::Shared.window(), context.shared_size) {
        Some(Spread { start: context.shared.wrapping_add(distance), offsets, interleaved: false })
    } else {
        let distance = within(Space::Local, Space::Local.window(), u64::from(context.local_size).min(1 << 26))?;
        let at = words(offsets).map(|offset| offset + distance as u32);
        let offsets = quad(from_fn(|lane| at[lane] / 4 * 128 + 4 * lane as u32 + at[lane] % 4));
        let start = context.local.wrapping_add(context.warp as usize * WARP * context.local_size as usize);
        Some(Spread { start, offsets, interleaved: true })
    }
}

impl Spread {
    /// Where the byte that is `at` into each lane's access lies, less the lane's offset.
    #[inline(always)]
    fn byte(&self, at: usize) -> *mut u8 {
        self.start.wrapping_add(if self.interleaved { at / 4 * 128 + at % 4 } else { at })
    }
}

#[inline(always)]
fn access(site: &Site) -> Access {
    match site.task {
        Task::Run(Op::Load(access) | Op::Store(access) | Op::Atomic(_, access), _) => access,
        _ => Access::weak(Space::Param, 1),
    }
}

/// The offsets in memory, whence scalar loads take them faster than from a vector register.
#[inline(always)]
fn spill(offsets: Quad, into: &mut Lanes) -> impl Fn(usize) -> usize + use<'_> {
    *into.b32_mut() = words(offsets);
    // SAFETY: it reads from a reference.
    |lane| unsafe { std::ptr::from_ref(&into.b32()[lane]).read_volatile() as usize }
}

/// Exchanges rows and columns in each half of four vectors.
#[inline(always)]
unsafe fn transpose([a, b, c, d]: Quad) -> Quad {
    // SAFETY: the caller has AVX2.
    unsafe {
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
}

/// Reads up to a word for each lane. The slack after memory makes it safe to read more than is needed.
#[inline(always)]
unsafe fn read_words<const SIZE: usize>(start: *mut u8, offset: &impl Fn(usize) -> usize, into: &mut [u32; WARP]) {
    // SAFETY: the caller has AVX2, and has checked the addresses.
    unsafe {
        for group in 0..4 {
            macro_rules! word {
                ($lane:literal) => {
                    start.add(offset(8 * group + $lane)).cast::<i32>().read_unaligned()
                };
            }
            let eight =
                _mm256_setr_epi32(word!(0), word!(1), word!(2), word!(3), word!(4), word!(5), word!(6), word!(7));
            let kept = _mm256_set1_epi32((u32::MAX >> (32 - 8 * SIZE.min(4))) as i32);
            _mm256_storeu_si256(into.as_mut_ptr().add(8 * group).cast(), _mm256_and_si256(eight, kept));
        }
    }
}

with_avx2! {
    #[cold]
    #[inline(never)]
    unsafe fn fall_back(context: &mut Context, site: &Site, mask: Mask, expanded: bool) {
        // SAFETY: passed on from a handler's caller.
        unsafe { serve(context, site, mask, expanded) }
    }

    unsafe extern "C" fn load<const SIZE: usize, const COUNT: usize>(context: &mut Context, site: &Site, mask: Mask) {
        // SAFETY: this is a `Handler`, and touches only what `locate` has checked, and the slack after it.
        unsafe {
            let (results, address) = (&mut *context.operands.cast::<[Lanes; COUNT]>(), &mut *context.operands.add(COUNT));
            let spread = match locate(context, site, access(site), (SIZE * COUNT) as u32, mask, address) {
                Ok(spread) => spread,
                Err(expanded) => return fall_back(context, site, mask, expanded),
            };
            let offsets = spread.offsets;
            if (SIZE, COUNT) == (4, 1) {
                // Neighbours often read neighbouring words: then one load and a permutation serve eight lanes.
                let steps = each!(|offsets| _mm256_sub_epi32(offsets, _mm256_broadcastd_epi32(_mm256_castsi256_si128(offsets))));
                if _mm256_testz_si256(combine!(_mm256_or_si256, steps), _mm256_set1_epi32(!31)) != 0 {
                    let window = each!(|offsets| _mm256_loadu_si256(spread.start.add(_mm256_cvtsi256_si32(offsets) as usize).cast()));
                    *results[0].b32_mut() = words(each!(|window, steps| _mm256_permutevar8x32_epi32(window, _mm256_srli_epi32::<2>(steps))));
                    return;
                }
            }
            let offset = spill(offsets, address);
            if (SIZE, COUNT) == (4, 4) && !spread.interleaved {
                for first in [0, 8, 16, 24] {
                    let lane = [first, first + 1, first + 2, first + 3];
                    let pairs = each!(|lane| _mm256_loadu2_m128i(spread.start.add(offset(lane + 4)).cast(), spread.start.add(offset(lane)).cast()));
                    for (result, column) in results.iter_mut().zip(transpose(pairs)) {
                        _mm256_storeu_si256(result.b32_mut().as_mut_ptr().add(first).cast(), column);
                    }
                }
                return;
            }
            for (element, result) in results.iter_mut().enumerate() {
                let start = spread.byte(element * SIZE);
                if SIZE < 8 {
                    read_words::<SIZE>(start, &offset, result.b32_mut());
                } else if spread.interleaved {
                    let half = |lane: usize, row: usize| u64::from(start.add(offset(lane) + row).cast::<u32>().read());
                    *result = Lanes::from_b64(|lane| half(lane, 0) | half(lane, 128) << 32);
                } else {
                    for first in (0..WARP).step_by(4) {
                        let lane = [first, first + 1, first + 2, first + 3];
                        let [a, b, c, d] = each!(|lane| start.add(offset(lane)).cast::<i64>().read());
                        _mm256_storeu_si256(result.b64_mut().as_mut_ptr().add(first).cast(), _mm256_setr_epi64x(a, b, c, d));
                    }
                }
            }
        }
    }

    unsafe extern "C" fn store<const SIZE: usize, const COUNT: usize>(context: &mut Context, site: &Site, mask: Mask) {
        // SAFETY: this is a `Handler`, and writes only the active lanes' addresses, which `locate` has checked.
        unsafe {
            let (address, values) = (&mut *context.operands, &mut *context.operands.add(1).cast::<[Lanes; COUNT]>());
            let spread = match locate(context, site, access(site), (SIZE * COUNT) as u32, mask, address) {
                Ok(spread) => spread,
                Err(expanded) => return fall_back(context, site, mask, expanded),
            };
            for (form, value) in site.args[1..].iter().zip(values.iter_mut()) {
                form.expand(value);
            }
            let (offsets, ramp) = (spread.offsets, quad(from_fn(|lane| (lane * SIZE) as u32)));
            if SIZE >= 4 && COUNT == 1 && mask == FULL && !spread.interleaved {
                let differences = combine!(_mm256_or_si256, each!(|offsets, ramp| _mm256_xor_si256(offsets, ramp)));
                if _mm256_testz_si256(differences, differences) != 0 {
                    return spread.start.copy_from_nonoverlapping(values.as_ptr().cast(), WARP * SIZE);
                }
            }
            let offset = spill(offsets, address);
            if (SIZE, COUNT) == (4, 4) && mask == FULL && !spread.interleaved {
                for first in [0, 8, 16, 24] {
                    let element = [0, 1, 2, 3];
                    let pairs = transpose(each!(|element| _mm256_loadu_si256(values[element % COUNT].b32().as_ptr().add(first).cast())));
                    for lane in 0..8 {
                        let half = if lane < 4 { _mm256_castsi256_si128(pairs[lane]) } else { _mm256_extracti128_si256::<1>(pairs[lane - 4]) };
                        _mm_storeu_si128(spread.start.add(offset(first + lane)).cast(), half);
                    }
                }
                return;
            }
            let starts: [*mut u8; COUNT] = from_fn(|element| spread.byte(element * SIZE));
            each_lane(mask, |lane| {
                let offset = offset(lane);
                for (start, value) in starts.iter().zip(values.iter()) {
                    let at = start.add(offset);
                    match SIZE {
                        1 => at.write(value.b32()[lane] as u8),
                        2 => at.cast::<u16>().write(value.b32()[lane] as u16),
                        4 => at.cast::<u32>().write(value.b32()[lane]),
                        _ if !spread.interleaved => at.cast::<u64>().write(value.b64()[lane]),
                        _ => {
                            at.cast::<u32>().write(value.b64()[lane] as u32);
                            at.add(128).cast::<u32>().write((value.b64()[lane] >> 32) as u32);
                        }
                    }
                }
            });
        }
    }

    /// One of the host's threads runs a block, so its shared memory needs no atomic instructions.
    unsafe extern "C" fn shared_atomic<const SIZE: usize, const COUNT: usize>(context: &mut Context, site: &Site, mask: Mask) {
        let Task::Run(Op::Atomic(op, access), _) = site.task else { return };
        // SAFETY: this is a `Handler`, and touches only the active lanes' addresses, which `locate` has checked.
        unsafe {
            let (results, args) = context.operands(site);
            let Some((address, values)) = args.split_first_mut() else { return };
            let spread = match locate(context, site, access, SIZE as u32, mask, address) {
                Ok(spread) => spread,
                Err(expanded) => return fall_back(context, site, mask, expanded),
            };
            let (offset, old) = (spill(spread.offsets, address), &mut results[0]);
            if SIZE == 4 && op == Atomic::Integer(Binary::Add) && !site.results_used && site.args[1].shape.is_uniform() {
                let step = values[0].b32()[0];
                return each_lane(mask, |lane| {
                    let cell = spread.start.add(offset(lane)).cast::<u32>();
                    cell.write(cell.read().wrapping_add(step));
                });
            }
            for (form, value) in site.args[1..].iter().zip(values.iter_mut()) {
                form.expand(value);
            }
            let (ty, expected, value) = (if SIZE == 8 { Type::B64 } else { Type::B32 }, &values[0], &values[values.len() - 1]);
            macro_rules! apply {
                ($op:expr) => {
                    for lane in lanes_of(mask) {
                        let at = spread.start.add(offset(lane));
                        let held = if SIZE == 8 { at.cast::<u64>().read() } else { at.cast::<u32>().read().into() };
                        let new = eval::atomic($op, SIZE as u8, false, held, lane_of(expected, ty, lane), lane_of(value, ty, lane));
                        if SIZE == 8 {
                            (*at.cast(), old.b64_mut()[lane]) = (new, held);
                        } else {
                            (*at.cast(), old.b32_mut()[lane]) = (new as u32, held as u32);
                        }
                    }
                };
            }
            match op {
                Atomic::Integer(Binary::Add) => apply!(Atomic::Integer(Binary::Add)),
                Atomic::FAdd => apply!(Atomic::FAdd),
                _ => apply!(op),
            }
        }
    }
}

/// Visits the lanes of a mask, with no tests if it is full.
#[inline(always)]
fn each_lane(mask: Mask, mut visit: impl FnMut(usize)) {
    if mask == FULL {
        for lane in 0..WARP {
            visit(lane);
        }
    } else {
        for lane in lanes_of(mask) {
            visit(lane);
        }
    }
}
