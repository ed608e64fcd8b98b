//! Loads, stores and atomics whose lanes all lie in one space, and within one 4 GiB of it.
//!
//! Addresses are cut down to 32-bit offsets and checked as a vector. Half a warp is tested for being contiguous or
//! uniform, since that is one row of a 16-wide block. Anything else, and every fault, is left to the machine.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, fence};

use softwarp_ir::{Access, Atomic, Binary, Op, Space};
use softwarp_machine::{FULL, Lanes, Mask, WARP, lanes_of, resolve};

use super::general;
use crate::code::{Inst, Pc};
use crate::registers::Slot;
use crate::run::Core;
use crate::vector::{Action, Handler, Level, Vectors, Word, compile, each};

const HALF: usize = WARP / 2;
/// The bytes of one word of local memory in all lanes.
const ROW: u32 = 4 * WARP as u32;

/// An element in memory.
trait Element: Copy + Default + Into<u64> + 'static {
    /// The lane that holds it.
    type Word: Word;
    const SIZE: u32 = size_of::<Self>() as u32;
    fn cut(word: Self::Word) -> Self;
}

macro_rules! elements {
    ($($element:ty: $word:ty),*) => {$(
        impl Element for $element {
            type Word = $word;

            #[inline(always)]
            fn cut(word: $word) -> Self {
                word as Self
            }
        }
    )*};
}
elements!(u8: u32, u16: u32, u32: u32, u64: u64);

/// The space of an access, for the compiler to specialise on. Global addresses are treated as generic ones.
const SPACES: [Space; 4] = [Space::Generic, Space::Shared, Space::Local, Space::Param];

macro_rules! by_form {
    ($action:ident, $access:expr, $level:expr) => {
        match $access.space {
            _ if $access.order.is_strong() && $access.bytes() > 8 => Handler::plain(general),
            Space::Generic | Space::Global => by_form!(@ $action, 0, $access, $level),
            Space::Shared => by_form!(@ $action, 1, $access, $level),
            Space::Local => by_form!(@ $action, 2, $access, $level),
            Space::Param => by_form!(@ $action, 3, $access, $level),
        }
    };
    (@ $action:ident, $space:literal, $access:expr, $level:expr) => {
        match $access.size {
            1 => compile::<$action<u8, $space>>($level),
            2 => compile::<$action<u16, $space>>($level),
            4 => compile::<$action<u32, $space>>($level),
            _ => compile::<$action<u64, $space>>($level),
        }
    };
}

pub(super) fn load(access: Access, level: Level) -> Handler {
    by_form!(Load, access, level)
}

pub(super) fn store(access: Access, level: Level) -> Handler {
    by_form!(Store, access, level)
}

pub(super) fn atomic(op: Atomic, access: Access, level: Level) -> Handler {
    let counts = op == Atomic::Integer(Binary::Add) && access.space == Space::Shared && access.size == 4;
    if counts { compile::<SharedAdd>(level) } else { Handler::plain(general) }
}

/// Whether an instruction may see what something outside its block does.
pub(super) fn may_read_global(op: Op, args: &[Lanes], mask: Mask) -> bool {
    match op {
        Op::Load(access) | Op::Atomic(_, access) => {
            lanes_of(mask).any(|lane| resolve(access, &args[0], lane).0 == Space::Global)
        }
        op => matches!(op, Op::Routine(_)),
    }
}

/// A warp's addresses as offsets from `base`. An access is valid at an aligned offset from `least` to `least + span`.
struct Offsets {
    space: Space,
    base: *mut u8,
    lanes: [u32; WARP],
    least: u32,
    span: u32,
    /// The bytes of the whole access.
    bytes: u32,
}

impl Offsets {
    #[inline(always)]
    fn new<V: Vectors>(core: &Core<'_>, inst: &Inst, pc: Pc, space: Space, size: u32) -> Option<Self> {
        let (mut space, mut page) = (space, 0);
        let lanes = if space == Space::Generic {
            let operand = core.registers.get::<u64>(inst.args[0]);
            let address = each(|lane| operand[lane].wrapping_add(inst.number as i32 as u64));
            let high = each(|lane| (address[lane] >> 32) as u32);
            let first = (operand[core.mask.trailing_zeros() as usize % WARP].wrapping_add(inst.number as i32 as u64)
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
            Space::Local => {
                (block.local(core.warp.number), 0, u64::from(block.local_size()).min((u32::MAX / ROW).into()))
            }
            Space::Param => (params.as_ptr().cast_mut(), 0, params.len() as u64),
            _ => (
                page as *mut u8,
                core.global.start.saturating_sub(page),
                core.global.end.saturating_sub(page).min(1 << 32),
            ),
        };
        let bytes = size * u32::from(inst.count);
        let span = end.checked_sub(start + u64::from(bytes))? as u32;
        Some(Self { space, base, lanes, least: start as u32, span, bytes })
    }

    #[inline(always)]
    fn is_valid(&self, offset: u32) -> bool {
        (offset.wrapping_sub(self.least) <= self.span) & (offset & (self.bytes - 1) == 0)
    }

    #[inline(always)]
    fn all_valid<V: Vectors>(&self, mask: Mask) -> bool {
        holds::<V>(mask, |lane| u32::from(!self.is_valid(self.lanes[lane])))
    }

    /// If the active lanes of each half of the warp are `stride` apart, the offsets at which the halves start. Then
    /// the idle lanes' places are valid too.
    #[inline(always)]
    fn halves<V: Vectors>(&self, mask: Mask, stride: u32) -> Option<[u32; 2]> {
        let starts = if mask == FULL {
            [self.lanes[0], self.lanes[HALF]]
        } else {
            // A half with no active lane borrows the other's start.
            [mask.trailing_zeros(), 31 - mask.leading_zeros()]
                .map(|lane| self.lanes[lane as usize % WARP].wrapping_sub(stride * (lane % HALF as u32)))
        };
        let expected = each(|lane| starts[lane / HALF].wrapping_add(stride * (lane % HALF) as u32));
        let whole =
            |start: u32| self.is_valid(start) && start.checked_add(stride * 15).is_some_and(|last| self.is_valid(last));
        (holds::<V>(mask, |lane| self.lanes[lane] ^ expected[lane]) && whole(starts[0]) && whole(starts[1]))
            .then_some(starts)
    }

    /// Where the active lanes' first bytes are, and the first of those in place of the idle lanes'.
    #[inline(always)]
    fn places<V: Vectors>(&self, mask: Mask) -> [u32; WARP] {
        let lanes = if mask == FULL {
            self.lanes
        } else {
            V::select32(mask, &self.lanes, &[self.lanes[mask.trailing_zeros() as usize % WARP]; WARP])
        };
        if self.space == Space::Local { each(|lane| in_rows(lanes[lane]) + 4 * lane as u32) } else { lanes }
    }

    /// How far an access's byte is from its first.
    #[inline(always)]
    fn distance(&self, byte: u32) -> usize {
        (if self.space == Space::Local { in_rows(byte) } else { byte }) as usize
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid.
    #[inline(always)]
    unsafe fn read<T>(&self, offset: u32, further: usize) -> T {
        // SAFETY: the caller's promise. Another thread's write can only change the bits that are read.
        unsafe { self.base.wrapping_add(offset as usize + further).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// The bytes must be part of an access that was found valid, and not among the parameters.
    #[inline(always)]
    unsafe fn write<T>(&self, offset: u32, further: usize, value: T) {
        // SAFETY: the caller's promise. No Rust reference points into a device's memory.
        unsafe { self.base.wrapping_add(offset as usize + further).cast::<T>().write_unaligned(value) }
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

/// The slot of an access's element: a load's result, or a store's value.
#[inline(always)]
fn slot(core: &Core<'_>, inst: &Inst, pc: Pc, stores: bool, element: u32) -> Slot {
    match (stores, element as usize) {
        (false, 0) => inst.result,
        (false, element) => core.code.slots[core.code.source(pc).results[element]],
        (true, element @ 0..2) => inst.args[element + 1],
        (true, element) => core.code.slots[core.code.source(pc).args[element + 1]],
    }
}

struct Load<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Load<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let Some(at) = Offsets::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE) else {
            return general(core, inst, pc);
        };
        let (mask, local) = (core.mask, at.space == Space::Local);
        let widen = |element: E| E::Word::cut(element.into());
        macro_rules! elements {
            (|$further:ident| $lanes:expr) => {
                for element in 0..u32::from(inst.count) {
                    let $further = at.distance(element * E::SIZE);
                    // SAFETY: each branch below has found the offsets that it reads at valid.
                    let lanes = unsafe { $lanes };
                    core.registers.set::<V, E::Word>(slot(core, inst, pc, false, element), mask, lanes);
                }
            };
        }
        if let Some(starts) = if inst.count == 1 && !local { at.halves::<V>(mask, E::SIZE) } else { None } {
            // SAFETY: `halves` found all 16 places after each start valid.
            let halves: [[E; HALF]; 2] = unsafe { [at.read(starts[0], 0), at.read(starts[1], 0)] };
            core.set::<V, E::Word>(inst, each(|lane| widen(halves[lane / HALF][lane % HALF])));
        } else if let Some(starts) =
            at.halves::<V>(mask, 0).filter(|starts| !local || (starts[0] == starts[1] && E::SIZE == 4))
        {
            if local {
                elements!(|further| at.read(in_rows(starts[0]), further));
            } else {
                elements!(|further| {
                    let halves = [widen(at.read(starts[0], further)), widen(at.read(starts[1], further))];
                    each(|lane| halves[lane / HALF])
                });
            }
        } else if at.all_valid::<V>(mask) {
            let places = at.places::<V>(mask);
            if local && E::SIZE == 8 {
                elements!(|further| {
                    let word = |lane: usize, row: u32| u64::from(at.read::<u32>(places[lane] + row, further));
                    each(|lane| E::Word::cut(word(lane, 0) | word(lane, ROW) << 32))
                });
            } else {
                elements!(|further| each(|lane| widen(at.read(places[lane], further))));
            }
        } else {
            return general(core, inst, pc);
        }
        core.looked_outside |= at.space == Space::Global;
        if inst.strong {
            fence(Ordering::Acquire);
        }
        pc + 1
    }
}

struct Store<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Store<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let at = Offsets::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE);
        let Some(at) = at.filter(|at| at.space != Space::Param) else { return general(core, inst, pc) };
        let (mask, local) = (core.mask, at.space == Space::Local);
        let values = |element| core.registers.get::<E::Word>(slot(core, inst, pc, true, element));
        if inst.strong {
            fence(Ordering::Release);
        }
        if let Some(starts) =
            if mask == FULL && inst.count == 1 && !local { at.halves::<V>(mask, E::SIZE) } else { None }
        {
            let words = values(0);
            let elements = each(|lane| E::cut(words[lane]));
            for (start, half) in starts.into_iter().zip(elements.as_chunks::<HALF>().0) {
                // SAFETY: `halves` found all 16 places after each start valid.
                unsafe { at.write(start, 0, *half) };
            }
        } else if let Some([start, _]) =
            if local && E::SIZE == 4 { at.halves::<V>(mask, 0).filter(|s| s[0] == s[1]) } else { None }
        {
            for element in 0..u32::from(inst.count) {
                let (row, further) = (in_rows(start), at.distance(4 * element));
                // SAFETY: the address is valid, so its whole row is. Only this thread touches the idle lanes' words.
                unsafe { at.write(row, further, E::Word::select::<V>(mask, values(element), &at.read(row, further))) };
            }
        } else if at.all_valid::<V>(mask) {
            let places = at.places::<V>(mask);
            for element in 0..u32::from(inst.count) {
                let (words, further) = (values(element), at.distance(element * E::SIZE));
                // SAFETY: `all_valid` covers the lanes of the mask.
                let put = |lane: usize| unsafe {
                    if local && E::SIZE == 8 {
                        at.write(places[lane], further, words[lane].into() as u32);
                        at.write(places[lane] + ROW, further, (words[lane].into() >> 32) as u32);
                    } else {
                        at.write(places[lane], further, E::cut(words[lane]));
                    }
                };
                if mask == FULL { (0..WARP).for_each(put) } else { lanes_of(mask).for_each(put) }
            }
        } else {
            return general(core, inst, pc);
        }
        pc + 1
    }
}

/// The atomic that histograms are made of. One thread runs the whole block, so plain accesses do.
struct SharedAdd;

impl Action for SharedAdd {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let at = Offsets::new::<V>(core, inst, pc, Space::Shared, 4);
        let Some(at) = at.filter(|at| at.all_valid::<V>(core.mask)) else { return general(core, inst, pc) };
        let (values, mut old) = (core.registers.get::<u32>(inst.args[1]), [0_u32; WARP]);
        for lane in lanes_of(core.mask) {
            // SAFETY: `all_valid` covers the lanes of the mask.
            unsafe {
                old[lane] = at.read(at.lanes[lane], 0);
                at.write(at.lanes[lane], 0, old[lane].wrapping_add(values[lane]));
            }
        }
        core.set::<V, u32>(inst, old);
        pc + 1
    }
}
