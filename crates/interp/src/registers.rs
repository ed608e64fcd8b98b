//! Where values live while a CTA runs.
//!
//! Each running warp has a frame, and the CTA has one common area for constants and for values
//! that all of its threads share. A slot holds one value in the layout of [`Lanes`], but takes only
//! the bytes that its type needs.

use softwarp_ir::Type;
use softwarp_machine::{FULL, Lanes, Mask, WARP};

use crate::vector::{Vectors, Word};

const COMMON: u32 = 1 << 31;

/// An offset into a warp's frame or, with the top bit set, into the common area.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    #[inline]
    pub(crate) fn is_common(self) -> bool {
        self.0 & COMMON != 0
    }
}

/// Hands out the slots of one kernel.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    frame: u32,
    common: u32,
}

impl Layout {
    pub(crate) fn in_frame(&mut self, ty: Type) -> Slot {
        Slot(grow(&mut self.frame, ty))
    }

    pub(crate) fn in_common(&mut self, ty: Type) -> Slot {
        Slot(COMMON | grow(&mut self.common, ty))
    }
}

fn grow(size: &mut u32, ty: Type) -> u32 {
    let offset = *size;
    *size += (ty.bits() * WARP as u32 / 8).max(align_of::<Lanes>() as u32);
    assert!(*size < COMMON, "the limit on a kernel's size keeps its registers under 2 GiB");
    offset
}

/// The memory of one CTA's registers: the common area, then the frames.
#[derive(Default)]
pub(crate) struct File {
    lanes: Vec<Lanes>,
    layout: Layout,
    /// In units of `Lanes`, with one to spare, so that the last slot too can be read as a whole
    /// `Lanes`.
    common: usize,
    frame: usize,
}

impl File {
    pub(crate) fn prepare(&mut self, layout: Layout) {
        let units = |bytes: u32| (bytes as usize).div_ceil(size_of::<Lanes>()) + 1;
        self.layout = layout;
        self.common = units(layout.common);
        self.frame = units(layout.frame);
    }

    /// Whether it was prepared for this layout.
    #[inline]
    pub(crate) fn suits(&self, layout: Layout) -> bool {
        self.layout == layout
    }

    /// The registers of the warp that has this frame.
    ///
    /// # Safety
    /// They may be used only with slots of the layout that the file was prepared for, each as its
    /// own type, and only until the file is next used.
    pub(crate) unsafe fn registers(&mut self, frame: usize) -> Registers {
        let start = self.common + frame * self.frame;
        if self.lanes.len() < start + self.frame {
            self.lanes.resize(start + self.frame, Lanes::ZERO);
        }
        let common = self.lanes.as_mut_ptr();
        Registers {
            bases: [
                common.wrapping_add(start).cast(),
                common.cast::<u8>().wrapping_sub(COMMON as usize),
            ],
        }
    }
}

/// One warp's view of a [`File`]. Every write keeps the lanes outside its mask, which may hold
/// another value.
pub(crate) struct Registers {
    bases: [*mut u8; 2],
}

impl Registers {
    #[inline(always)]
    fn at(&self, slot: Slot) -> *mut u8 {
        self.bases[(slot.0 >> 31) as usize].wrapping_add(slot.0 as usize)
    }

    /// The slot, and whatever follows it.
    #[inline(always)]
    pub(crate) fn lanes(&self, slot: Slot) -> &Lanes {
        // SAFETY: slots are aligned, and a whole `Lanes` follows each within the file: see
        // `File::registers`.
        unsafe { &*self.at(slot).cast() }
    }

    #[inline(always)]
    pub(crate) fn get<W: Word>(&self, slot: Slot) -> &[W; WARP] {
        // SAFETY: as in `lanes`, of which this is a part.
        unsafe { &*self.at(slot).cast() }
    }

    #[inline(always)]
    pub(crate) fn get_mut<W: Word>(&mut self, slot: Slot) -> &mut [W; WARP] {
        // SAFETY: as in `lanes`; `self` is the only way into the file.
        unsafe { &mut *self.at(slot).cast() }
    }

    #[inline(always)]
    pub(crate) fn pred(&self, slot: Slot) -> Mask {
        self.lanes(slot).pred()
    }

    #[inline(always)]
    pub(crate) fn set<V: Vectors, W: Word>(&mut self, slot: Slot, mask: Mask, value: [W; WARP]) {
        let held = self.get_mut(slot);
        if mask == FULL {
            *held = value;
        } else {
            // A compiler that sees the same place read and written makes this a masked store, which
            // is many times slower on AMD's processors.
            *held = W::select::<V>(mask, &value, std::hint::black_box(&*held));
        }
    }

    #[inline(always)]
    pub(crate) fn set_pred(&mut self, slot: Slot, mask: Mask, value: Mask) {
        let held = &mut self.get_mut::<u32>(slot)[0];
        *held = value & mask | *held & !mask;
    }

    /// Writes a value of any type, a lane at a time unless the mask is full.
    pub(crate) fn set_lanes(&mut self, slot: Slot, ty: Type, mask: Mask, value: &Lanes) {
        fn copy<W: Word>(held: &mut [W; WARP], mask: Mask, value: &[W; WARP]) {
            match mask {
                FULL => *held = *value,
                _ => {
                    for lane in softwarp_machine::lanes_of(mask) {
                        held[lane] = value[lane];
                    }
                }
            }
        }
        match ty {
            Type::Pred => self.set_pred(slot, mask, value.pred()),
            Type::B32 => copy(self.get_mut(slot), mask, value.b32()),
            Type::B64 => copy(self.get_mut(slot), mask, value.b64()),
        }
    }
}
