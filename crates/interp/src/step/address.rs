//! Checks the addresses of a warp's access together, and finds their shape.

use softwarp_ir::Space;
use softwarp_machine::access::{ValidRange, is_aligned, local};
use softwarp_machine::{FULL, Lanes, Mask, WARP, each};

use crate::code::{Inst, Pc};
use crate::run::Core;
use crate::vector::{HALF, Vectors};

/// Whether an instruction may take addresses in the windows of the other spaces. Handlers treat
/// a global access as a generic one until they find such an address.
#[inline(always)]
fn is_generic(core: &Core<'_>, pc: Pc) -> bool {
    core.code.source(pc).op.access().is_some_and(|access| access.space == Space::Generic)
}

/// A warp's addresses as 32-bit offsets from `base`.
pub(super) struct Offsets {
    pub(super) space: Space,
    base: *mut u8,
    pub(super) lanes: [u32; WARP],
    /// The lowest valid offset, and how much higher the highest is.
    least: u32,
    span: u32,
    /// The bytes of the whole access.
    bytes: u32,
}

impl Offsets {
    /// Gives nothing unless the active lanes lie in one space, and in one 4 GiB page of it.
    #[inline(always)]
    pub(super) fn new<V: Vectors>(
        core: &Core<'_>,
        inst: &Inst,
        pc: Pc,
        mut space: Space,
        size: u32,
    ) -> Option<Self> {
        let mut page = 0;
        let lanes = if space == Space::Generic {
            let operand = core.registers.get::<u64>(inst.args[0]);
            let with_offset = |lane: usize| operand[lane].wrapping_add(inst.number as i32 as u64);
            let address = each(with_offset);
            let high = each(|lane| (address[lane] >> 32) as u32);
            let first = (with_offset(core.mask.trailing_zeros() as usize % WARP) >> 32) as u32;
            if !holds::<V>(core.mask, |lane| high[lane] ^ first) {
                return None;
            }
            (space, page) = Space::resolve(u64::from(first) << 32);
            if space != Space::Global && !is_generic(core, pc) {
                return None;
            }
            each(|lane| address[lane] as u32)
        } else {
            let operand = core.registers.get::<u32>(inst.args[0]);
            each(|lane| operand[lane].wrapping_add(inst.number))
        };

        let cta = core.warp.cta;
        let params = &core.warp.launch.params;
        let (base, valid) = match space {
            Space::Shared => (cta.shared(), 0..cta.shared_size().into()),
            Space::Local => {
                let size = cta.local_size().min(local::MAX_NARROW_ADDRESS);
                (cta.local(core.warp.number), 0..size.into())
            }
            Space::Param => (params.as_ptr().cast_mut(), 0..params.len() as u64),
            Space::Generic | Space::Global => {
                let start = core.global.start.saturating_sub(page);
                let end = core.global.end.saturating_sub(page).min(1 << 32);
                (page as *mut u8, start..end)
            }
        };
        let bytes = size * u32::from(inst.count);
        let span = valid.end.checked_sub(valid.start + u64::from(bytes))? as u32;
        // From here on the lanes are read singly too, which must not spoil the vector code above.
        let lanes = std::hint::black_box(lanes);
        Some(Self { space, base, lanes, least: valid.start as u32, span, bytes })
    }

    /// [`ValidRange::admits`] for each lane of `mask`, in 32 bits so that it is vector code.
    #[inline(always)]
    pub(super) fn all_valid<V: Vectors>(&self, mask: Mask) -> bool {
        holds::<V>(mask, |lane| {
            let offset = self.lanes[lane];
            let is_inside = offset.wrapping_sub(self.least) <= self.span;
            u32::from(!(is_inside & (offset & (self.bytes - 1) == 0)))
        })
    }

    /// Where the active lanes' first bytes are, and the first of those in place of the idle lanes'.
    #[inline(always)]
    pub(super) fn places<V: Vectors>(&self, mask: Mask) -> [u32; WARP] {
        let lanes = if mask == FULL {
            self.lanes
        } else {
            let first = self.lanes[mask.trailing_zeros() as usize % WARP];
            V::select32(mask, &self.lanes, &[first; WARP])
        };
        if self.space == Space::Local {
            each(|lane| local::narrow_offset(lanes[lane], lane))
        } else {
            lanes
        }
    }

    /// How far an access's byte is from its first.
    #[inline(always)]
    pub(super) fn distance(&self, byte: u32) -> usize {
        if self.space == Space::Local { local::offset(byte as usize, 0) } else { byte as usize }
    }

    /// The host's pointer to a byte that lies `further` beyond one of the [`Offsets::places`].
    #[inline(always)]
    pub(super) fn pointer(&self, place: u32, further: usize) -> *mut u8 {
        self.base.wrapping_add(place as usize + further)
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid.
    #[inline(always)]
    pub(super) unsafe fn read<T>(&self, place: u32, further: usize) -> T {
        // SAFETY: the caller's promise. Another thread's write can only change the bits read.
        unsafe { self.pointer(place, further).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid, and not among the parameters.
    #[inline(always)]
    pub(super) unsafe fn write<T>(&self, place: u32, further: usize, value: T) {
        // SAFETY: the caller's promise. No Rust reference points into a device's memory.
        unsafe { self.pointer(place, further).cast::<T>().write_unaligned(value) }
    }
}

/// Whether `difference` is zero in all lanes of `mask`.
#[inline(always)]
fn holds<V: Vectors>(mask: Mask, difference: impl Fn(usize) -> u32) -> bool {
    V::mask(|lane| difference(lane) == 0) & mask == mask
}

/// An access in which each half of the warp is contiguous, or has one address. Its idle lanes'
/// places are valid too.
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
        let (starts, uniform) = find_starts::<V>(core, inst, space, size)?;
        let wide = space == Space::Generic;
        let starts = starts.map(|start| match wide {
            true => start.wrapping_add(inst.number as i32 as u64),
            false => (start as u32).wrapping_add(inst.number).into(),
        });

        let bytes = size * u32::from(inst.count);
        let extent = u64::from(if uniform { bytes } else { bytes * HALF as u32 });
        let within = |range: ValidRange| {
            let fits = |start: u64| range.covers(start, extent) && is_aligned(start, bytes);
            fits(starts[0]) && fits(starts[1])
        };
        let in_space = |named: Space, size: u32| match wide {
            true => {
                within(ValidRange { start: named.window(), size: size.into() })
                    && is_generic(core, pc)
            }
            false => space == named && within(ValidRange::of_size(size.into())),
        };
        let cta = core.warp.cta;
        if wide && within(core.global.clone().into()) {
            let starts = starts.map(|start| start as *mut u8);
            return Some(Self { space: Space::Global, starts, uniform });
        }
        // A window starts at a multiple of 4 GiB, so an address's low half is the one within it.
        if in_space(Space::Shared, cta.shared_size()) {
            let starts = starts.map(|start| cta.shared().wrapping_add(start as u32 as usize));
            return Some(Self { space: Space::Shared, starts, uniform });
        }
        let is_one_row = uniform && starts[0] == starts[1] && size == local::WORD_BYTES;
        if is_one_row && in_space(Space::Local, cta.local_size()) {
            let row = local::offset(starts[0] as u32 as usize, 0);
            let starts = [cta.local(core.warp.number).wrapping_add(row); 2];
            return Some(Self { space: Space::Local, starts, uniform });
        }
        None
    }
}

/// The address operand of the first lane in each half, and whether the other lanes have the same
/// one, if they do or else follow on from it.
#[inline(always)]
fn find_starts<V: Vectors>(
    core: &Core<'_>,
    inst: &Inst,
    space: Space,
    size: u32,
) -> Option<([u64; 2], bool)> {
    let mask = core.mask;
    let operand = core.registers.lanes(inst.args[0]);
    let wide = space == Space::Generic;
    // SAFETY: both come from references. Being volatile keeps the compiler from picking them out
    // of vectors.
    let address = |lane: u32| unsafe {
        let lane = lane as usize % WARP;
        if wide {
            (&raw const operand.b64()[lane]).read_volatile()
        } else {
            (&raw const operand.b32()[lane]).read_volatile().into()
        }
    };
    // Guess from the lowest two and the highest active lanes, and then test the guess on all. A
    // half with no active lane borrows the other's start.
    let lowest = mask.trailing_zeros();
    let second = (mask & mask.wrapping_sub(1)).trailing_zeros();
    let highest = 31_u32.wrapping_sub(mask.leading_zeros());
    let first = address(lowest);
    let last = address(highest);
    if lowest == highest || address(second) == first {
        return follow::<V>(operand, wide, mask, [first, last], 0).then_some(([first, last], true));
    }
    if inst.count > 1 || space == Space::Local {
        return None;
    }
    let start_of_half =
        |address: u64, lane: u32| address.wrapping_sub((size * (lane % HALF as u32)).into());
    let starts = [start_of_half(first, lowest), start_of_half(last, highest)];
    follow::<V>(operand, wide, mask, starts, size).then_some((starts, false))
}

/// Whether the lanes of `mask` in each half go on from its start by `stride`.
#[inline(always)]
fn follow<V: Vectors>(
    address: &Lanes,
    wide: bool,
    mask: Mask,
    starts: [u64; 2],
    stride: u32,
) -> bool {
    let lanes = if wide {
        V::follow64(address.b64(), starts, stride)
    } else {
        V::follow32(address.b32(), [starts[0] as u32, starts[1] as u32], stride)
    };
    lanes & mask == mask
}
