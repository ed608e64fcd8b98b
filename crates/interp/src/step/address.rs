//! Checks the addresses of a warp's access together, and finds their shape.

use softwarp_ir::Space;
use softwarp_machine::{FULL, Lanes, Mask, WARP};

use crate::code::{Inst, Pc};
use crate::run::Core;
use crate::vector::{HALF, Vectors, each};

/// The bytes of one word of local memory in all lanes.
pub(super) const ROW: u32 = 4 * WARP as u32;

/// A warp's addresses as offsets from `base`. An access is valid at an aligned offset from `least` to `least + span`.
pub(super) struct Offsets {
    pub(super) space: Space,
    base: *mut u8,
    pub(super) lanes: [u32; WARP],
    least: u32,
    span: u32,
    /// The bytes of the whole access.
    bytes: u32,
}

impl Offsets {
    #[inline(always)]
    pub(super) fn new<V: Vectors>(
        core: &Core<'_>,
        inst: &Inst,
        pc: Pc,
        space: Space,
        size: u32,
    ) -> Option<Self> {
        let (mut space, mut page) = (space, 0);
        let lanes = if space == Space::Generic {
            let operand = core.registers.get::<u64>(inst.args[0]);
            let address = each(|lane| operand[lane].wrapping_add(inst.number as i32 as u64));
            let high = each(|lane| (address[lane] >> 32) as u32);
            let first = (operand[core.mask.trailing_zeros() as usize % WARP]
                .wrapping_add(inst.number as i32 as u64)
                >> 32) as u32;
            if !holds::<V>(core.mask, |lane| high[lane] ^ first) {
                return None;
            }
            (space, page) = Space::resolve(u64::from(first) << 32);
            if space != Space::Global && core.code.source(pc).op.access()?.space != Space::Generic {
                return None;
            }
            each(|lane| address[lane] as u32)
        } else {
            let operand = core.registers.get::<u32>(inst.args[0]);
            each(|lane| operand[lane].wrapping_add(inst.number))
        };
        let (block, params) = (core.warp.block, &core.warp.launch.params);
        let (base, start, end) = match space {
            Space::Shared => (block.shared(), 0, block.shared_size().into()),
            Space::Local => (
                block.local(core.warp.number),
                0,
                u64::from(block.local_size()).min((u32::MAX / ROW).into()),
            ),
            Space::Param => (params.as_ptr().cast_mut(), 0, params.len() as u64),
            _ => (
                page as *mut u8,
                core.global.start.saturating_sub(page),
                core.global.end.saturating_sub(page).min(1 << 32),
            ),
        };
        let bytes = size * u32::from(inst.count);
        let span = end.checked_sub(start + u64::from(bytes))? as u32;
        // From here on the lanes are read singly too, which must not spoil the vector code that made them.
        let lanes = std::hint::black_box(lanes);
        Some(Self { space, base, lanes, least: start as u32, span, bytes })
    }

    #[inline(always)]
    fn is_valid(&self, offset: u32) -> bool {
        (offset.wrapping_sub(self.least) <= self.span) & (offset & (self.bytes - 1) == 0)
    }

    #[inline(always)]
    pub(super) fn all_valid<V: Vectors>(&self, mask: Mask) -> bool {
        holds::<V>(mask, |lane| u32::from(!self.is_valid(self.lanes[lane])))
    }

    /// Where the active lanes' first bytes are, and the first of those in place of the idle lanes'.
    #[inline(always)]
    pub(super) fn places<V: Vectors>(&self, mask: Mask) -> [u32; WARP] {
        let lanes = if mask == FULL {
            self.lanes
        } else {
            V::select32(
                mask,
                &self.lanes,
                &[self.lanes[mask.trailing_zeros() as usize % WARP]; WARP],
            )
        };
        if self.space == Space::Local {
            each(|lane| in_rows(lanes[lane]) + 4 * lane as u32)
        } else {
            lanes
        }
    }

    /// How far an access's byte is from its first.
    #[inline(always)]
    pub(super) fn distance(&self, byte: u32) -> usize {
        (if self.space == Space::Local { in_rows(byte) } else { byte }) as usize
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid.
    #[inline(always)]
    pub(super) unsafe fn read<T>(&self, offset: u32, further: usize) -> T {
        // SAFETY: the caller's promise. Another thread's write can only change the bits that are read.
        unsafe { self.base.wrapping_add(offset as usize + further).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid, and not among the parameters.
    #[inline(always)]
    pub(super) unsafe fn write<T>(&self, offset: u32, further: usize, value: T) {
        // SAFETY: the caller's promise. No Rust reference points into a device's memory.
        unsafe {
            self.base.wrapping_add(offset as usize + further).cast::<T>().write_unaligned(value)
        }
    }
}

/// Whether `difference` is zero in all lanes of `mask`.
#[inline(always)]
fn holds<V: Vectors>(mask: Mask, difference: impl Fn(usize) -> u32) -> bool {
    V::mask(|lane| difference(lane) == 0) & mask == mask
}

/// Where lane 0 has a local address.
#[inline(always)]
fn in_rows(address: u32) -> u32 {
    address / 4 * ROW + address % 4
}

/// An access in which each half of the warp is contiguous, or has one address. Its idle lanes' places are valid too.
pub(super) struct Halves {
    pub(super) space: Space,
    /// Where each half starts in the host's memory; for local memory, the row of the one address.
    pub(super) starts: [*mut u8; 2],
    pub(super) uniform: bool,
}

impl Halves {
    #[inline(always)]
    pub(super) fn new<V: Vectors>(
        core: &Core<'_>,
        inst: &Inst,
        pc: Pc,
        space: Space,
        size: u32,
    ) -> Option<Self> {
        let (mask, operand, wide) =
            (core.mask, core.registers.lanes(inst.args[0]), space == Space::Generic);
        // SAFETY: both come from references. Being volatile keeps the compiler from picking them out of vectors.
        let address = |lane: u32| unsafe {
            let lane = lane as usize % WARP;
            if wide {
                (&raw const operand.b64()[lane]).read_volatile()
            } else {
                (&raw const operand.b32()[lane]).read_volatile().into()
            }
        };
        // A half with no active lane borrows the other's start.
        let (low, high) = (mask.trailing_zeros(), 31_u32.wrapping_sub(mask.leading_zeros()));
        let (first, last, second) =
            (address(low), address(high), (mask & mask.wrapping_sub(1)).trailing_zeros());
        let uniform = low == high || address(second) == first;
        let back =
            |address: u64, lane: u32| address.wrapping_sub(u64::from(size * (lane % HALF as u32)));
        let (starts, bytes) = match () {
            () if uniform => (
                following::<V>(operand, wide, mask, [first, last], 0)?,
                size * u32::from(inst.count),
            ),
            () if inst.count == 1 && space != Space::Local => (
                following::<V>(operand, wide, mask, [back(first, low), back(last, high)], size)?,
                size,
            ),
            () => return None,
        };
        let starts = starts.map(|start| {
            if wide {
                start.wrapping_add(inst.number as i32 as u64)
            } else {
                (start as u32).wrapping_add(inst.number).into()
            }
        });
        let (block, extent) =
            (core.warp.block, u64::from(if uniform { bytes } else { bytes * HALF as u32 }));
        let within = |start: u64, end: u64| {
            let fits = |at: u64| {
                start <= at && at.saturating_add(extent) <= end && at & u64::from(bytes - 1) == 0
            };
            fits(starts[0]) && fits(starts[1])
        };
        let in_window = |named: Space, size: u32| {
            let window = if wide { named.window() } else { 0 };
            let generic = || {
                core.code
                    .source(pc)
                    .op
                    .access()
                    .is_some_and(|access| access.space == Space::Generic)
            };
            (wide || space == named)
                && within(window, window + u64::from(size))
                && (!wide || generic())
        };
        let (space, starts) = if wide && within(core.global.start, core.global.end) {
            (Space::Global, starts.map(|start| start as *mut u8))
        } else if in_window(Space::Shared, block.shared_size()) {
            (Space::Shared, starts.map(|start| block.shared().wrapping_add(start as u32 as usize)))
        } else if size == 4
            && starts[0] == starts[1]
            && uniform
            && in_window(Space::Local, block.local_size())
        {
            (
                Space::Local,
                [block.local(core.warp.number).wrapping_add(starts[0] as u32 as usize * WARP); 2],
            )
        } else {
            return None;
        };
        Some(Self { space, starts, uniform })
    }
}

/// `starts`, if the lanes of `mask` in each half go on from them by `stride`.
#[inline(always)]
fn following<V: Vectors>(
    address: &Lanes,
    wide: bool,
    mask: Mask,
    starts: [u64; 2],
    stride: u32,
) -> Option<[u64; 2]> {
    let narrow = [starts[0] as u32, starts[1] as u32];
    let lanes = if wide {
        V::follow64(address.b64(), starts, stride)
    } else {
        V::follow32(address.b32(), narrow, stride)
    };
    (lanes & mask == mask).then_some(starts)
}
