//! Strong accesses as releases and acquires, and the phases of `mbarrier`s.
//!
//! What arrivals and copies bring to an `mbarrier` is kept aside until its phase ends, and only then
//! left where a wait finds it. So a copy that the phase's count of bytes does not cover, or an
//! arrival beyond its count of threads, orders nothing.

use softwarp_interp::Step;
use softwarp_ir::eval::mbarrier;
use softwarp_ir::{Access, Atomic, Inst, Op, Order as Ordering, Space};
use softwarp_machine::{AccessKind, Mask, lanes_of, resolve};

use super::Checker;
use super::clock::{Clock, Tick};
use super::visit::Visit;

/// Marks the place where the current phase of the `mbarrier` at an address gathers its clocks.
const UNFINISHED: u64 = 1 << 61;

impl Checker {
    /// Releases what a strong write should, and keeps a strong read's addresses for when it has
    /// happened.
    pub(super) fn signal(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let Visit { step, access, .. } = *visit;
        let warp = step.warp.number;
        let address = step.value(inst.args[0]);
        self.polled.clear();
        for lane in lanes_of(step.mask) {
            let place = self.peers.meeting_place(resolve(access, address, lane));
            match self.polled.last_mut() {
                Some((lanes, last)) if *last == place => *lanes |= 1 << lane,
                _ => self.polled.push((1 << lane, place)),
            }
        }
        if visit.kind == AccessKind::Read {
            return;
        }

        let publishes_copies = std::mem::take(&mut self.warps[warp].copies.announced);
        let order = if publishes_copies { Ordering::Release } else { access.order };
        let offer = self.order.offer(warp, step.mask, order);
        if !matches!(inst.op, Op::Atomic(Atomic::Mbarrier, _)) {
            for &(_, place) in &self.polled {
                self.order.release(&self.launch.released, access, place, &offer);
            }
            return;
        }

        // An arrival acquires nothing, so it leaves no addresses for afterwards.
        self.mbarriers_now.clear();
        for (lanes, _) in std::mem::take(&mut self.polled) {
            let (_, object) = resolve(access, address, lanes.trailing_zeros() as usize);
            let changes = lanes_of(lanes).map(|lane| step.value(inst.args[1]).b64()[lane]);
            self.update_mbarrier(step, object as u32, changes, &offer);
        }
    }

    /// Counts the bytes of the copy with this tick on an `mbarrier`.
    pub(super) fn complete_tx(
        &mut self,
        step: &Step<'_>,
        lane: usize,
        object: u32,
        bytes: u32,
        tick: Tick,
    ) {
        let mut clock = self.order.past(step.warp.number, 1 << lane);
        clock.join(&self.order.of_agent(Mask::MAX, tick));
        let fewer = u64::from(bytes.wrapping_neg()) & mbarrier::FIELD;
        let change = std::iter::once(fewer << mbarrier::TRANSACTIONS);
        self.update_mbarrier(step, object, change, &[clock.clone(), clock]);
    }

    /// Brings an offer to the `mbarrier` at a shared address, which is about to have these changes.
    fn update_mbarrier(
        &mut self,
        step: &Step<'_>,
        object: u32,
        changes: impl Iterator<Item = u64>,
        offer: &[Clock; 2],
    ) {
        let access = Access { order: Ordering::Release, ..Access::weak(Space::Shared, 8) };
        let place = self.peers.meeting_place((Space::Shared, object.into()));
        let unfinished = (place.0, place.1 | UNFINISHED);
        self.order.release(&self.launch.released, access, unfinished, offer);

        // Earlier lanes of this instruction may have changes for it that memory does not show yet.
        let earlier = self.mbarriers_now.iter().rfind(|(other, _)| *other == place.1);
        let in_memory = || step.warp.read(0, Space::Shared.window() + u64::from(object), 8).ok();
        let Some(mut state) = earlier.map(|&(_, state)| state).or_else(in_memory) else { return };
        // When copies land late, memory does not tell which phase will get their bytes.
        let mut ends_phase = step.warp.launch.schedule.is_some();
        for change in changes {
            let next = mbarrier::update(state, change);
            ends_phase |= (state ^ next) >> mbarrier::PHASE != 0;
            state = next;
        }
        self.mbarriers_now.push((place.1, state));

        if ends_phase {
            let gathered = self.order.released_at(&self.launch.released, access, unfinished);
            self.order.release(&self.launch.released, access, place, &gathered);
        }
    }
}
