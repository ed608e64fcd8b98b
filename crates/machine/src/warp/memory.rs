//! Checked access to every space, a lane at a time.
//!
//! Engines have faster ways for the common shapes, and come here for the rest and for every fault.

use std::sync::atomic::Ordering::Relaxed;

use softwarp_ir::{Access, Atomic, Binary, Op, Space, eval};

use super::Warp;
use crate::access::order::Fence;
use crate::access::{AtomicCell, ValidRange, is_aligned, local, with_cell};
use crate::{AccessKind, BadAccess, FaultKind, LaneFault, Lanes, Mask, lanes_of, lock};

/// Where a lane's checked access lies in the host's memory.
#[derive(Clone, Copy)]
struct Place {
    space: Space,
    /// The first byte.
    start: *mut u8,
}

#[allow(clippy::useless_conversion, reason = "one body serves each width")]
impl Place {
    /// The access's byte with this index.
    #[inline]
    fn byte(self, at: usize) -> *mut u8 {
        self.start.wrapping_add(if self.space == Space::Local { local::offset(at, 0) } else { at })
    }

    #[inline]
    fn read(self, at: usize, size: u8) -> u64 {
        match self.space {
            // The two words lie in different rows.
            Space::Local if size == 8 => self.read(at, 4) | self.read(at + 4, 4) << 32,
            Space::Param => {
                let mut bytes = [0; 8];
                // SAFETY: the access lies within the parameters, which the host need not align.
                unsafe { self.byte(at).copy_to_nonoverlapping(bytes.as_mut_ptr(), size.into()) };
                u64::from_le_bytes(bytes)
            }
            // SAFETY: a `Place` is only made for an aligned access within the memory of its space.
            _ => unsafe { with_cell!(self.byte(at), size, |cell| cell.load(Relaxed).into()) },
        }
    }

    #[inline]
    fn write(self, at: usize, size: u8, value: u64) {
        if self.space == Space::Local && size == 8 {
            self.write(at, 4, value);
            self.write(at + 4, 4, value >> 32);
        } else {
            // SAFETY: as in `read`.
            unsafe { with_cell!(self.byte(at), size, |cell| cell.store(value as _, Relaxed)) };
        }
    }
}

/// The bits of an element.
#[inline]
fn ones(size: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(size))
}

/// A lane's element, cut to its size.
#[inline]
fn element(lanes: &Lanes, access: Access, lane: usize) -> u64 {
    lanes.get(access.element(), lane) & ones(access.size)
}

#[inline]
fn set_element(lanes: &mut Lanes, size: u8, lane: usize, value: u64) {
    if size == 8 { lanes.b64_mut()[lane] = value } else { lanes.b32_mut()[lane] = value as u32 }
}

/// Whether the elements must move together, and one of the host's atomics holds them.
#[inline]
fn is_one_word(access: Access) -> bool {
    access.is_indivisible() && access.bytes() <= 8
}

/// The space and the address there that a lane's access goes to, with the offset added.
#[inline]
pub fn resolve(access: Access, address: &Lanes, lane: usize) -> (Space, u64) {
    let wide = || address.b64()[lane].wrapping_add_signed(access.offset.into());
    match access.space {
        Space::Generic => Space::resolve(wide()),
        Space::Global => (Space::Global, wide()),
        space => (space, address.b32()[lane].wrapping_add_signed(access.offset).into()),
    }
}

impl Warp<'_> {
    /// Checks one lane's access of `size` bytes, a power of two. The instruction names the space
    /// `named`, and the address has been resolved.
    #[inline]
    fn place(
        &self,
        kind: AccessKind,
        named: Space,
        (space, address): (Space, u64),
        size: u32,
        lane: usize,
    ) -> Result<Place, LaneFault> {
        let within = |limit: u64| ValidRange::of_size(limit).covers(address, size.into());
        let offset = address as usize;
        let (is_inside, start) = match space {
            Space::Generic | Space::Global => {
                (self.launch.memory.is_accessible(address, size.into()), address as *mut u8)
            }
            // Only a generic address reaches the other CTAs of the cluster.
            Space::Shared if named == Space::Generic => {
                let start = self.cluster_shared(address as u32, size);
                (start.is_some(), start.unwrap_or_default())
            }
            Space::Shared => {
                (within(self.cta.shared_size().into()), self.cta.shared().wrapping_add(offset))
            }
            Space::Local => {
                let start = self.cta.local(self.number).wrapping_add(local::offset(offset, lane));
                (within(self.cta.local_size().into()), start)
            }
            Space::Param => {
                let params = &self.launch.params;
                (within(params.len() as u64), params.as_ptr().cast_mut().wrapping_add(offset))
            }
        };
        let is_allowed = match space {
            Space::Local => kind != AccessKind::Atomic,
            Space::Param => kind == AccessKind::Read,
            _ => true,
        };
        let access = BadAccess { kind, space, address, size };
        let kind = if !is_aligned(address, size) {
            FaultKind::Misaligned(access)
        } else if !is_inside && named == Space::Generic {
            self.outside_cluster(access)
        } else if !is_inside {
            FaultKind::OutOfBounds(access)
        } else if !is_allowed {
            FaultKind::WrongSpace(access)
        } else {
            return Ok(Place { space, start });
        };
        Err(LaneFault { lane, kind })
    }

    /// Reads `size` bytes (1, 2, 4 or 8) at a generic address, as `lane` sees it.
    pub fn read(&self, lane: usize, generic: u64, size: u8) -> Result<u64, LaneFault> {
        let place = self.place(
            AccessKind::Read,
            Space::Generic,
            Space::resolve(generic),
            size.into(),
            lane,
        )?;
        Ok(place.read(0, size))
    }

    /// A guard that makes a strong access of 128 bits one step. The host's atomics end at 64.
    #[inline]
    fn exclusive(&self, access: Access) -> Option<impl Drop> {
        (access.order.is_strong() && access.bytes() == 16)
            .then(|| lock(&self.launch.memory.wide_access))
    }

    /// [`Op::Load`]: fills the active lanes of one result for each element.
    pub fn load(
        &self,
        access: Access,
        mask: Mask,
        address: &Lanes,
        results: &mut [Lanes],
    ) -> Result<(), LaneFault> {
        let _guard = self.exclusive(access);
        for lane in lanes_of(mask) {
            let target = resolve(access, address, lane);
            let place = self.place(AccessKind::Read, access.space, target, access.bytes(), lane)?;
            let whole = is_one_word(access).then(|| place.read(0, access.bytes() as u8));
            for (index, result) in results[..access.count.into()].iter_mut().enumerate() {
                let at = index * usize::from(access.size);
                let bits = match whole {
                    Some(word) => word >> (8 * at) & ones(access.size),
                    None => place.read(at, access.size),
                };
                set_element(result, access.size, lane, bits);
            }
        }
        if let Some(fence) = Fence::after(Op::Load(access)) {
            fence.issue();
        }
        Ok(())
    }

    /// [`Op::Store`], with one value for each element. Where lanes collide, the highest wins.
    pub fn store(
        &self,
        access: Access,
        mask: Mask,
        address: &Lanes,
        values: &[Lanes],
    ) -> Result<(), LaneFault> {
        let _guard = self.exclusive(access);
        if let Some(fence) = Fence::before(Op::Store(access)) {
            fence.issue();
        }
        for lane in lanes_of(mask) {
            let target = resolve(access, address, lane);
            let place =
                self.place(AccessKind::Write, access.space, target, access.bytes(), lane)?;
            let mut whole = 0;
            for (index, value) in values[..access.count.into()].iter().enumerate() {
                let at = index * usize::from(access.size);
                let bits = element(value, access, lane);
                if is_one_word(access) {
                    whole |= bits << (8 * at);
                } else {
                    place.write(at, access.size, bits);
                }
            }
            if is_one_word(access) {
                place.write(0, access.bytes() as u8, whole);
            }
        }
        Ok(())
    }

    /// [`Op::Atomic`]. `operands` are those after the address; `old` gets the results.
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
        let size = access.size;
        // Only a compare-and-swap has two operands.
        let expected = &operands[0];
        let value = &operands[operands.len() - 1];
        let mut left = mask;
        while left != 0 {
            // Neighbouring lanes with one address share one of the host's atomic operations.
            let first = left.trailing_zeros() as usize;
            let target = resolve(access, address, first);
            let same = lanes_of(left).take_while(|&lane| resolve(access, address, lane) == target);
            let group = same.fold(0, |group, lane| group | 1 << lane);
            left &= !group;

            let place = self.place(AccessKind::Atomic, access.space, target, size.into(), first)?;
            // SAFETY: `place` has checked the element, and allows atomics in no other spaces.
            let cell = unsafe { AtomicCell::new(place.start, size, place.space) };
            let in_global = place.space == Space::Global;
            // Against the manual, an H100 adds a pair of halves in a peer's memory as one integer.
            let is_pair = matches!(op, Atomic::Half { .. }) && size == 4;
            let is_integer = is_pair && !in_global && self.is_in_peer(target.1 as u32);
            let op = if is_integer { Atomic::Integer(Binary::Add) } else { op };
            // Applies each lane's update in turn, and notes what each finds.
            let mut take_turns = |mut held: u64| {
                for lane in lanes_of(group) {
                    set_element(&mut old[0], size, lane, held);
                    let expected = element(expected, access, lane);
                    held = eval::atomic(
                        op,
                        size,
                        in_global,
                        held,
                        expected,
                        element(value, access, lane),
                    );
                }
                held
            };
            if op == Atomic::Integer(Binary::Add) {
                let terms = lanes_of(group).map(|lane| element(value, access, lane));
                take_turns(cell.fetch_add(terms.fold(0, u64::wrapping_add)));
            } else {
                cell.update(access.order, take_turns);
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
            let place = self.place(
                AccessKind::Atomic,
                access.space,
                resolve(access, address, lane),
                16,
                lane,
            )?;
            let held = [place.read(0, 8), place.read(8, 8)];
            let swaps = expected.iter().zip(held).all(|(half, held)| half.b64()[lane] == held);
            for half in 0..2 {
                old[half].b64_mut()[lane] = held[half];
                if swaps {
                    place.write(8 * half, 8, value[half].b64()[lane]);
                }
            }
        }
        Ok(())
    }
}
