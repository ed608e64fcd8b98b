//! Loads, stores and atomics whose lanes all lie in one space, and within one 4 GiB of it.
//!
//! First each half of the warp is tested for being contiguous or uniform, since that is one row of
//! a 16-wide CTA. Failing that, addresses are cut down to 32-bit offsets and checked as a vector.
//! Anything else, and every fault, is left to the machine.

use std::marker::PhantomData;

use softwarp_ir::{Access, Atomic, Binary, Op, Space};
use softwarp_machine::access::AtomicCell;
use softwarp_machine::access::local::ROW_BYTES;
use softwarp_machine::access::order::Fence;
use softwarp_machine::{FULL, Lanes, Level, Mask, WARP, each, lanes_of, resolve};

use super::address::{Halves, Offsets};
use super::general;
use crate::code::{Inst, Pc};
use crate::registers::Slot;
use crate::run::Core;
use crate::vector::{Action, HALF, Handler, Vectors, Word, compile};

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

/// The space of an access, for the compiler to specialise on. Global addresses are treated as
/// generic ones.
const SPACES: [Space; 4] = [Space::Generic, Space::Shared, Space::Local, Space::Param];

macro_rules! by_form {
    ($action:ident, $access:expr, $level:expr) => {
        match $access.space {
            _ if $access.is_indivisible() => Handler::plain(general),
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
    let counts =
        op == Atomic::Integer(Binary::Add) && access.space == Space::Shared && access.size == 4;
    if counts { compile::<SharedAdd>(level) } else { Handler::plain(general) }
}

/// Whether an instruction may see what something outside its CTA does.
pub(super) fn may_read_global(op: Op, args: &[Lanes], mask: Mask) -> bool {
    match op {
        Op::Load(access) | Op::Atomic(_, access) => {
            lanes_of(mask).any(|lane| resolve(access, &args[0], lane).0 == Space::Global)
        }
        op => matches!(op, Op::Routine(_)) && !op.is_pure(),
    }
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

#[inline(always)]
fn issue(fence: Option<Fence>) {
    if let Some(fence) = fence {
        fence.issue();
    }
}

/// Ends a load from this space.
#[inline(always)]
fn loaded(core: &mut Core<'_>, inst: &Inst, pc: Pc, space: Space) -> Pc {
    core.state.has_read_outside |= space == Space::Global;
    issue(inst.fence);
    pc + 1
}

/// A load whose [`Halves`] are contiguous or uniform.
struct Load<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Load<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let Some(at) = Halves::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE) else {
            return V::call_outlined::<Gather<E, SPACE>>(core, inst, pc);
        };
        let widen = |element: E| E::Word::cut(element.into());
        if !at.uniform {
            // SAFETY: all 16 places after each start are valid. Another thread's write can only
            // change the bits.
            let halves = at.starts.map(|start| unsafe { start.cast::<[E; HALF]>().read() });
            core.set::<V, E::Word>(inst, each(|lane| widen(halves[lane / HALF][lane % HALF])));
            return loaded(core, inst, pc, at.space);
        }
        for element in 0..u32::from(inst.count) {
            // SAFETY: all elements at each start are valid, and in local memory their whole rows.
            let lanes = unsafe {
                if at.space == Space::Local {
                    at.starts[0]
                        .add((element * ROW_BYTES) as usize)
                        .cast::<[E::Word; WARP]>()
                        .read()
                } else {
                    let halves = at
                        .starts
                        .map(|start| widen(start.cast::<E>().add(element as usize).read()));
                    each(|lane| halves[lane / HALF])
                }
            };
            core.registers.set::<V, E::Word>(
                slot(core, inst, pc, false, element),
                core.mask,
                lanes,
            );
        }
        loaded(core, inst, pc, at.space)
    }
}

/// Any other load within one space.
struct Gather<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Gather<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let mask = core.mask;
        let at = Offsets::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE);
        let at = match &at {
            Some(at) if at.all_valid::<V>(mask) => at,
            _ => return general(core, inst, pc),
        };
        let places = at.places::<V>(mask);
        for element in 0..u32::from(inst.count) {
            let further = at.distance(element * E::SIZE);
            // SAFETY: `all_valid` covers the lanes of the mask, and the others have the place of
            // one of those.
            let lanes = unsafe {
                if at.space == Space::Local && E::SIZE == 8 {
                    let word = |lane: usize, row: u32| {
                        u64::from(at.read::<u32>(places[lane] + row, further))
                    };
                    each(|lane| E::Word::cut(word(lane, 0) | word(lane, ROW_BYTES) << 32))
                } else {
                    each(|lane| E::Word::cut(at.read::<E>(places[lane], further).into()))
                }
            };
            core.registers.set::<V, E::Word>(slot(core, inst, pc, false, element), mask, lanes);
        }
        loaded(core, inst, pc, at.space)
    }
}

/// A store whose [`Halves`] are contiguous, or to one row of local memory.
struct Store<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Store<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        issue(inst.fence);
        let mask = core.mask;
        let at = Halves::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE);
        let values = |element| core.registers.get::<E::Word>(slot(core, inst, pc, true, element));
        match at {
            Some(Halves { starts, uniform: false, .. }) => {
                let words = values(0);
                for (half, start) in starts.into_iter().enumerate() {
                    let start = start.cast::<E>();
                    let lanes = (mask >> (half * HALF)) as u16;
                    // SAFETY: all 16 places after each start are valid, and no Rust reference
                    // points to them.
                    let put = |lane: usize| unsafe {
                        start.add(lane).write(E::cut(words[half * HALF + lane % HALF]))
                    };
                    if lanes == u16::MAX {
                        (0..HALF).for_each(put)
                    } else {
                        lanes_of(lanes.into()).for_each(put)
                    }
                }
            }
            Some(Halves { space: Space::Local, starts: [start, _], .. }) => {
                for element in 0..u32::from(inst.count) {
                    let row = start
                        .wrapping_add((element * ROW_BYTES) as usize)
                        .cast::<[E::Word; WARP]>();
                    // SAFETY: the whole row is valid, and only this thread touches the idle lanes'
                    // words.
                    unsafe {
                        row.write(E::Word::select::<V>(
                            mask,
                            values(element),
                            &*std::hint::black_box(row),
                        ))
                    };
                }
            }
            _ => return V::call_outlined::<Scatter<E, SPACE>>(core, inst, pc),
        }
        pc + 1
    }
}

/// Any other store within one space. Where lanes collide, the highest wins.
struct Scatter<E, const SPACE: usize>(PhantomData<E>);

impl<E: Element, const SPACE: usize> Action for Scatter<E, SPACE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let mask = core.mask;
        let at = Offsets::new::<V>(core, inst, pc, SPACES[SPACE], E::SIZE);
        let at = match &at {
            Some(at) if at.space != Space::Param && at.all_valid::<V>(mask) => at,
            _ => return general(core, inst, pc),
        };
        let places = at.places::<V>(mask);
        for element in 0..u32::from(inst.count) {
            let words = core.registers.get::<E::Word>(slot(core, inst, pc, true, element));
            let further = at.distance(element * E::SIZE);
            // SAFETY: `all_valid` covers the lanes of the mask.
            let put = |lane: usize| unsafe {
                if at.space == Space::Local && E::SIZE == 8 {
                    at.write(places[lane], further, words[lane].into() as u32);
                    at.write(places[lane] + ROW_BYTES, further, (words[lane].into() >> 32) as u32);
                } else {
                    at.write(places[lane], further, E::cut(words[lane]));
                }
            };
            if mask == FULL { (0..WARP).for_each(put) } else { lanes_of(mask).for_each(put) }
        }
        pc + 1
    }
}

/// An integer addition in shared memory, the one atomic that is cheap enough to need a handler.
struct SharedAdd;

impl Action for SharedAdd {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let at = Offsets::new::<V>(core, inst, pc, Space::Shared, 4);
        let at = match &at {
            Some(at) if at.all_valid::<V>(core.mask) => at,
            _ => return general(core, inst, pc),
        };
        let values = core.registers.get::<u32>(inst.args[1]);
        let mut old = [0_u32; WARP];
        for lane in lanes_of(core.mask) {
            // SAFETY: `all_valid` covers the lanes of the mask.
            let cell = unsafe { AtomicCell::new(at.pointer(at.lanes[lane], 0), 4, Space::Shared) };
            old[lane] = cell.fetch_add(values[lane].into()) as u32;
        }
        core.set::<V, u32>(inst, old);
        pc + 1
    }
}
