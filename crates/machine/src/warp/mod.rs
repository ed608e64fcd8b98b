//! A warp's view of the machine: its special registers, and checked access to every space, a lane at a time.
//!
//! Engines have faster ways for the common shapes, and come here for the rest and for every fault.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use softwarp_ir::{Access, Atomic, Binary, Info, Loc, Order, Space, Special, eval};

use crate::platform::monotonic_nanoseconds;
use crate::pool::lock;
use crate::{
    AccessKind, BadAccess, Block, Fault, FaultKind, LaneFault, Lanes, Launch, Mask, WARP, lanes_of,
};

/// One warp of a running block.
#[derive(Clone, Copy)]
pub struct Warp<'a> {
    /// The launch.
    pub launch: &'a Launch,
    /// The block, prepared for that launch. Only one thread runs it at a time.
    pub block: &'a Block,
    /// The warp's number in the block, below [`Launch::warps`].
    pub number: usize,
}

/// Where a lane's checked access lies in the host's memory.
#[derive(Clone, Copy)]
struct Place {
    space: Space,
    /// The first byte; for local memory, the lane's word in row 0.
    base: *mut u8,
    /// For local memory, the address.
    offset: usize,
}

/// Evaluates an expression with `$cell` as the atomic of `$size` bytes at `$at`.
macro_rules! with_cell {
    ($at:expr, $size:expr, |$cell:ident| $body:expr) => {
        match $size {
            1 => with_cell!(@ AtomicU8, $at, $cell, $body),
            2 => with_cell!(@ AtomicU16, $at, $cell, $body),
            4 => with_cell!(@ AtomicU32, $at, $cell, $body),
            _ => with_cell!(@ AtomicU64, $at, $cell, $body),
        }
    };
    (@ $atomic:ty, $at:expr, $cell:ident, $body:expr) => {{
        // SAFETY: a `Place` is only made for an aligned access within the memory of its space.
        let $cell = unsafe { <$atomic>::from_ptr($at.cast()) };
        $body
    }};
}

#[allow(clippy::useless_conversion)]
impl Place {
    #[inline]
    fn byte(self, at: usize) -> *mut u8 {
        let at = self.offset + at;
        self.base.wrapping_add(if self.space == Space::Local {
            at / 4 * 4 * WARP + at % 4
        } else {
            at
        })
    }

    #[inline]
    fn read(self, at: usize, size: u8) -> u64 {
        match self.space {
            Space::Local if size == 8 => self.read(at, 4) | self.read(at + 4, 4) << 32,
            Space::Param => {
                let mut bytes = [0; 8];
                // SAFETY: the access lies within the parameters, which need not be aligned in the host's memory.
                unsafe { self.byte(at).copy_to_nonoverlapping(bytes.as_mut_ptr(), size.into()) };
                u64::from_le_bytes(bytes)
            }
            _ => with_cell!(self.byte(at), size, |cell| cell.load(Ordering::Relaxed).into()),
        }
    }

    #[inline]
    fn write(self, at: usize, size: u8, value: u64) {
        if self.space == Space::Local && size == 8 {
            self.write(at, 4, value);
            return self.write(at + 4, 4, value >> 32);
        }
        with_cell!(self.byte(at), size, |cell| cell.store(value as _, Ordering::Relaxed));
    }

    /// Replaces the element by `change` of it, in one step as other blocks see it.
    #[inline]
    fn update(self, size: u8, mut change: impl FnMut(u64) -> u64) {
        if self.space == Space::Shared {
            return self.write(0, size, change(self.read(0, size)));
        }
        with_cell!(self.base, size, |cell| {
            let _ = cell.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| {
                Some(change(old.into()) as _)
            });
        });
    }

    /// Adds to an element of global memory, and gives what it held. Unlike `update`, this never has to try again.
    #[inline]
    fn add(self, size: u8, value: u64) -> u64 {
        with_cell!(self.base, size, |cell| cell.fetch_add(value as _, Ordering::SeqCst).into())
    }
}

#[inline]
fn element(lanes: &Lanes, size: u8, lane: usize) -> u64 {
    if size == 8 { lanes.b64()[lane] } else { lanes.b32()[lane].into() }
}

#[inline]
fn set_element(lanes: &mut Lanes, size: u8, lane: usize, value: u64) {
    if size == 8 { lanes.b64_mut()[lane] = value } else { lanes.b32_mut()[lane] = value as u32 }
}

/// The bits of an element.
#[inline]
fn ones(size: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(size))
}

/// Whether the elements must move together, and one of the host's atomics holds them.
#[inline]
fn is_one_word(access: Access) -> bool {
    access.is_indivisible() && access.bytes() <= 8
}

/// The space and the address there that a lane's access goes to, with the offset added.
#[inline]
pub fn resolve(access: Access, address: &Lanes, lane: usize) -> (Space, u64) {
    match access.space {
        Space::Generic => {
            Space::resolve(address.b64()[lane].wrapping_add_signed(access.offset.into()))
        }
        Space::Global => {
            (Space::Global, address.b64()[lane].wrapping_add_signed(access.offset.into()))
        }
        space => (space, address.b32()[lane].wrapping_add_signed(access.offset).into()),
    }
}

/// What `fence` with this order does on the host.
#[inline]
pub fn fence(order: Order) {
    std::sync::atomic::fence(if order == Order::Sequential {
        Ordering::SeqCst
    } else {
        Ordering::AcqRel
    });
}

impl Warp<'_> {
    /// The value of a special register in one lane.
    #[inline]
    pub fn special(&self, special: Special, lane: usize) -> u64 {
        let Self { launch, block, number } = *self;
        match special {
            Special::Thread(axis) => {
                launch.thread_index(number * WARP + lane)[usize::from(axis)].into()
            }
            Special::BlockSize(axis) => launch.block[usize::from(axis)].into(),
            Special::Block(axis) => block.index[usize::from(axis)].into(),
            Special::GridSize(axis) => launch.grid[usize::from(axis)].into(),
            Special::Lane => lane as u64,
            Special::Warp => number as u64,
            Special::DynamicSharedSize => launch.dynamic_shared.into(),
            Special::LocalSize => block.local_size().into(),
            Special::Clock => monotonic_nanoseconds(),
            Special::GridWorkspace => launch.grid_workspace,
            Special::MemoryBase => launch.memory.origin(),
            Special::Variable(index) => launch.variables()[index as usize],
        }
    }

    /// Says where a lane's fault happened.
    #[cold]
    pub fn locate(&self, fault: LaneFault, info: &Info, loc: Loc) -> Box<Fault> {
        let thread = self.launch.thread_index(self.number * WARP + fault.lane);
        Fault::of_thread(fault.kind, info, loc, self.block.index, thread)
    }

    /// Checks one lane's access of `size` bytes, a power of two.
    #[inline]
    fn place(
        &self,
        kind: AccessKind,
        (space, address): (Space, u64),
        size: u32,
        lane: usize,
    ) -> Result<Place, LaneFault> {
        let within = |limit: u64| address + u64::from(size) <= limit;
        let at =
            |start: *mut u8| Place { space, base: start.wrapping_add(address as usize), offset: 0 };
        let (inside, allowed, place) = match space {
            Space::Generic | Space::Global => {
                let place = Place { space, base: address as *mut u8, offset: 0 };
                (self.launch.memory.is_accessible(address, size.into()), true, place)
            }
            Space::Shared => {
                (within(self.block.shared_size().into()), true, at(self.block.shared()))
            }
            Space::Local => {
                let base = self.block.local(self.number).wrapping_add(4 * lane);
                let place = Place { space, base, offset: address as usize };
                (within(self.block.local_size().into()), kind != AccessKind::Atomic, place)
            }
            Space::Param => {
                let params = &self.launch.params;
                (
                    within(params.len() as u64),
                    kind == AccessKind::Read,
                    at(params.as_ptr().cast_mut()),
                )
            }
        };
        let aligned = address & u64::from(size - 1) == 0;
        let cause = match (aligned, inside, allowed) {
            (true, true, true) => return Ok(place),
            (false, ..) => FaultKind::Misaligned,
            (_, false, _) => FaultKind::OutOfBounds,
            _ => FaultKind::WrongSpace,
        };
        Err(LaneFault { lane, kind: cause(BadAccess { kind, space, address, size }) })
    }

    /// Reads `size` bytes (1, 2, 4 or 8) at a generic address, as `lane` sees it.
    pub fn read(&self, lane: usize, generic: u64, size: u8) -> Result<u64, LaneFault> {
        Ok(self.place(AccessKind::Read, Space::resolve(generic), size.into(), lane)?.read(0, size))
    }

    /// A guard that makes a strong access of 128 bits one step. The host's atomics end at 64.
    #[inline]
    fn exclusive(&self, access: Access) -> Option<impl Drop> {
        (access.order.is_strong() && access.bytes() == 16)
            .then(|| lock(&self.launch.memory.wide_access))
    }

    /// [`softwarp_ir::Op::Load`]: fills the active lanes of one result for each element.
    pub fn load(
        &self,
        access: Access,
        mask: Mask,
        address: &Lanes,
        results: &mut [Lanes],
    ) -> Result<(), LaneFault> {
        let _guard = self.exclusive(access);
        for lane in lanes_of(mask) {
            let place =
                self.place(AccessKind::Read, resolve(access, address, lane), access.bytes(), lane)?;
            let whole = is_one_word(access).then(|| place.read(0, access.bytes() as u8));
            for (index, result) in results[..access.count.into()].iter_mut().enumerate() {
                let at = index * usize::from(access.size);
                let bits = whole.map_or_else(
                    || place.read(at, access.size),
                    |word| word >> (8 * at) & ones(access.size),
                );
                set_element(result, access.size, lane, bits);
            }
        }
        std::sync::atomic::fence(Ordering::Acquire);
        Ok(())
    }

    /// [`softwarp_ir::Op::Store`], with one value for each element. Where lanes collide, the highest wins.
    pub fn store(
        &self,
        access: Access,
        mask: Mask,
        address: &Lanes,
        values: &[Lanes],
    ) -> Result<(), LaneFault> {
        let _guard = self.exclusive(access);
        std::sync::atomic::fence(Ordering::Release);
        for lane in lanes_of(mask) {
            let place = self.place(
                AccessKind::Write,
                resolve(access, address, lane),
                access.bytes(),
                lane,
            )?;
            let elements =
                values[..access.count.into()].iter().map(|value| element(value, access.size, lane));
            let placed = (0..).step_by(access.size.into()).zip(elements);
            if is_one_word(access) {
                let word = placed
                    .fold(0, |word, (at, bits)| word | (bits & ones(access.size)) << (8 * at));
                place.write(0, access.bytes() as u8, word);
            } else {
                placed.for_each(|(at, bits)| place.write(at, access.size, bits));
            }
        }
        Ok(())
    }

    /// [`softwarp_ir::Op::Atomic`]. `operands` are those after the address; `old` gets the results.
    pub fn atomic(
        &self,
        op: Atomic,
        access: Access,
        mask: Mask,
        address: &Lanes,
        operands: &[Lanes],
        old: &mut [Lanes],
    ) -> Result<(), LaneFault> {
        if access.count > 1 {
            return self.wide_atomic(access, mask, address, operands, old);
        }
        let (size, expected, value, old) =
            (access.size, &operands[0], &operands[operands.len() - 1], &mut old[0]);
        let mut left = mask;
        while left != 0 {
            // Neighbouring lanes with one address share one of the host's atomic operations.
            let first = left.trailing_zeros() as usize;
            let target = resolve(access, address, first);
            let same = lanes_of(left).take_while(|&lane| resolve(access, address, lane) == target);
            let group = same.fold(0, |group, lane| group | 1 << lane);
            left &= !group;
            let place = self.place(AccessKind::Atomic, target, size.into(), first)?;
            let in_global = place.space == Space::Global;
            let mut turns = |start: u64| {
                lanes_of(group).fold(start, |held, lane| {
                    set_element(old, size, lane, held);
                    let cut = |lanes| element(lanes, size, lane) & ones(size);
                    eval::atomic(op, size, in_global, held, cut(expected), cut(value))
                })
            };
            if in_global && op == Atomic::Integer(Binary::Add) {
                let sum = lanes_of(group)
                    .fold(0_u64, |sum, lane| sum.wrapping_add(element(value, size, lane)));
                turns(place.add(size, sum));
            } else {
                place.update(size, turns);
            }
        }
        Ok(())
    }

    /// The 128-bit swap, which has two operands, and compare-and-swap, which has four.
    fn wide_atomic(
        &self,
        access: Access,
        mask: Mask,
        address: &Lanes,
        operands: &[Lanes],
        old: &mut [Lanes],
    ) -> Result<(), LaneFault> {
        let _guard = lock(&self.launch.memory.wide_access);
        let (expected, value) = operands.split_at(operands.len() - 2);
        for lane in lanes_of(mask) {
            let place = self.place(AccessKind::Atomic, resolve(access, address, lane), 16, lane)?;
            let held = [place.read(0, 8), place.read(8, 8)];
            let swap = expected.iter().zip(held).all(|(half, held)| half.b64()[lane] == held);
            for half in 0..2 {
                old[half].b64_mut()[lane] = held[half];
                if swap {
                    place.write(8 * half, 8, value[half].b64()[lane]);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
