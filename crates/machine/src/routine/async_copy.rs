//! `cp.async`, which is done as it is issued.

use std::hint::black_box;

use softwarp_ir::{Access, AsyncCopy, Order, Space};

use super::dense::vectors::with_vectors;
use crate::access::ValidRange;
use crate::platform::{CACHE_LINE, prefetch_line};
use crate::span::CHUNK;
use crate::{Each, FULL, LaneFault, Lanes, Mask, WARP, Warp, each, lanes_of};

/// A source that has moved further than this since its last copy is not walking through a matrix.
const MAX_STRIDE: u64 = 1 << 26;

/// Runs [`softwarp_ir::Routine::AsyncCopy`].
pub(super) fn run(
    form: AsyncCopy,
    warp: Warp,
    mask: Mask,
    args: &[Lanes],
) -> Result<(), LaneFault> {
    let request = Request { form, to: args[0].b32(), from: args[1].b64(), lengths: args[2].b32() };
    with_vectors!(warp.launch.services.simd, |_vectors| request.run(&warp, mask))
}

/// A warp's copy.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub form: AsyncCopy,
    pub to: &'a Each<u32>,
    pub from: &'a Each<u64>,
    pub lengths: &'a Each<u32>,
}

impl Request<'_> {
    /// Its caller chooses the vector instructions.
    #[inline(always)]
    pub fn run(&self, warp: &Warp, mask: Mask) -> Result<(), LaneFault> {
        let is_done = match self.form.bytes {
            4 => self.try_whole::<4>(warp, mask),
            8 => self.try_whole::<8>(warp, mask),
            _ => self.try_whole::<16>(warp, mask),
        };
        if is_done { Ok(()) } else { self.by_lanes(warp, mask) }
    }

    /// Asks for what the copy will read next, if its sources move by `stride` again. A tile's rows
    /// are too far apart for the processor to foresee that.
    #[inline(always)]
    pub fn prefetch(&self, stride: u64) {
        if stride == 0 || stride.wrapping_add(MAX_STRIDE) > 2 * MAX_STRIDE {
            return;
        }
        // Neighbouring lanes mostly share a line.
        for lane in (0..WARP).step_by(CACHE_LINE / CHUNK as usize) {
            prefetch_line(self.source(lane).wrapping_add(stride));
        }
    }

    #[inline(always)]
    fn source(self, lane: usize) -> u64 {
        self.from[lane].wrapping_add_signed(self.form.global_offset.into())
    }

    /// Makes the copy, if each lane of `mask` validly reads all of its bytes or none, in device
    /// memory. Returns whether it has.
    #[inline(always)]
    fn try_whole<const BYTES: usize>(self, warp: &Warp, mask: Mask) -> bool {
        let device = ValidRange::from(warp.launch.memory.valid());
        debug_assert!(device.start.is_multiple_of(BYTES as u64));
        // Count in whole copies. Rotating the low bits to the top puts a misaligned one far away.
        let power = const { BYTES.ilog2() };
        let in_shared = warp.cta.shared_size() >> power;
        let in_device = device.size >> power;

        let destinations = each(|lane| self.to[lane].wrapping_add_signed(self.form.shared_offset));
        let can_write = |lane: usize| destinations[lane].rotate_right(power) < in_shared;
        let can_read = |lane: usize| {
            self.source(lane).wrapping_sub(device.start).rotate_right(power) < in_device
        };
        let is_whole = |lane: usize| self.lengths[lane] >= BYTES as u32;
        let mut all_copy = true;
        for lane in 0..WARP {
            all_copy &= can_write(lane) & can_read(lane) & is_whole(lane);
        }
        if !all_copy {
            let mut is_valid = true;
            for lane in 0..WARP {
                let reads_validly = (self.lengths[lane] == 0) | is_whole(lane) & can_read(lane);
                is_valid &= (mask >> lane & 1 == 0) | can_write(lane) & reads_validly;
            }
            if !is_valid {
                return false;
            }
        }

        // Scalar loads of the addresses are faster than taking them from vector registers.
        let destinations = black_box(&destinations);
        let shared = warp.cta.shared();
        let place = |lane: usize| shared.wrapping_add(destinations[lane] as usize).cast();
        let source = |lane: usize| self.source(lane) as *const [u8; BYTES];
        if all_copy && mask == FULL {
            for lane in 0..WARP {
                // SAFETY: both ends have been checked.
                unsafe { source(lane).copy_to_nonoverlapping(place(lane), 1) };
            }
            return true;
        }
        for lane in lanes_of(mask) {
            // SAFETY: the ends that are touched have been checked.
            unsafe { *place(lane) = if is_whole(lane) { source(lane).read() } else { [0; BYTES] } };
        }
        true
    }

    /// Makes the accesses that observers would see, in their order, and so meets the same fault.
    #[cold]
    fn by_lanes(&self, warp: &Warp, mask: Mask) -> Result<(), LaneFault> {
        let Self { form, to, from, lengths } = *self;
        let lanes_where = |test: &dyn Fn(u32) -> bool| {
            let lanes = lanes_of(mask).filter(|&lane| test(lengths[lane]));
            lanes.fold(0, |found: Mask, lane| found | 1 << lane)
        };
        let mut values = [Lanes::ZERO; 4];
        // Moves `count` elements of `size` bytes, from byte `start` on.
        let mut transfer = |start: u32, size: u8, count: u8, readers: Mask, writers: Mask| {
            let access = |space, offset| Access {
                count,
                offset,
                order: Order::Async,
                ..Access::weak(space, size)
            };
            let from = Lanes::from_b64(|lane| from[lane].wrapping_add(start.into()));
            let to = Lanes::from_b32(|lane| to[lane].wrapping_add(start));
            warp.load(access(Space::Global, form.global_offset), readers, &from, &mut values)?;
            warp.store(access(Space::Shared, form.shared_offset), writers, &to, &values)
        };

        let bytes = u32::from(form.bytes);
        transfer(0, 4, form.bytes / 4, lanes_where(&|length| length >= bytes), mask)?;
        // The bytes after a shorter length may be outside the allocation.
        for byte in 0..bytes {
            let lanes = lanes_where(&|length| byte < length && length < bytes);
            if lanes == 0 {
                break;
            }
            transfer(byte, 1, 1, lanes, lanes)?;
        }
        Ok(())
    }
}
