//! A CTA's 16 numbered barriers. As on the hardware, they count warps and not threads.

use softwarp_ir::Barrier;

use super::Arrival;
use crate::{Mask, WARP, lanes_of};

/// How many numbered barriers a CTA has.
pub const BARRIERS: u32 = 16;

/// What one barrier has counted since it last completed.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Count {
    /// The warps that it needs, or 0 for all that have not exited.
    expected: u32,
    pub arrived: u32,
    /// The warps that wait at it.
    pub waiting: Mask,
    /// Those of them that want the votes.
    pub counting: Mask,
    /// The threads that gave a true predicate.
    pub votes: u32,
}

impl Count {
    /// How many warps must arrive, given those that have not exited.
    pub fn needed(self, live: Mask) -> u32 {
        if self.expected == 0 { live.count_ones() } else { self.expected }
    }
}

#[derive(Default, Hash)]
pub(super) struct Barriers {
    counts: [Count; BARRIERS as usize],
    /// The barriers that have counted any warp.
    in_use: Mask,
}

impl Barriers {
    #[inline]
    pub fn clear(&mut self) {
        if self.in_use != 0 {
            *self = Self::default();
        }
    }

    /// The numbers of the barriers that have counted any warp.
    #[inline]
    pub fn in_use(&self) -> Mask {
        self.in_use
    }

    pub fn arrive(&mut self, warp: usize, arrival: Arrival) {
        self.in_use |= 1 << arrival.id;
        let count = &mut self.counts[arrival.id as usize];
        count.expected = arrival.threads.div_ceil(WARP as u32);
        count.arrived += 1;
        count.votes += arrival.votes;
        if arrival.kind != Barrier::Arrive {
            count.waiting |= 1 << warp;
        }
        if arrival.kind == Barrier::Count {
            count.counting |= 1 << warp;
        }
    }

    /// If a barrier that is in use needs no more warps, resets it and gives what it had counted.
    pub fn try_complete(&mut self, id: usize, live: Mask) -> Option<Count> {
        let count = &mut self.counts[id];
        if count.arrived < count.needed(live) {
            return None;
        }
        self.in_use &= !(1 << id);
        Some(std::mem::take(count))
    }

    /// The barrier at which a warp waits, if any.
    pub fn holding(&self, warp: usize) -> Option<(usize, Count)> {
        let mut counts = lanes_of(self.in_use).map(|id| (id, self.counts[id]));
        counts.find(|(_, count)| count.waiting >> warp & 1 != 0)
    }
}
