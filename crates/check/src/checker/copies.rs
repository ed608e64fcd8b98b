//! `cp.async`. The interpreter copies at once, but the writes count as done only when their thread
//! has waited for them.

use softwarp_machine::{Mask, WARP, lanes_of};

use super::order::HappensBefore;
use super::record::{Record, Spread};
use super::shadow::Shadow;

/// A warp that never waits keeps no more copies than would fill shared memory.
const MAX_PENDING: usize = 16 << 10;

/// A copy's write to one line of shared memory.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub(super) line: usize,
    pub(super) record: Record,
}

/// The copies of one warp that have not been waited for.
#[derive(Default)]
pub(super) struct Copies {
    /// Each with the number of groups that its lowest lane had committed.
    pending: Vec<(InFlight, u32)>,
    committed: [u32; WARP],
    /// Whether the next strong write is the `mbarrier` arrival that stands for earlier copies.
    pub(super) announced: bool,
}

impl Copies {
    pub(super) fn clear(&mut self) {
        self.pending.clear();
        self.announced = false;
    }

    pub(super) fn issue(&mut self, copy: InFlight) {
        if self.pending.len() < MAX_PENDING {
            self.pending.push((copy, self.committed[copy.record.lanes.trailing_zeros() as usize]));
        }
    }

    pub(super) fn commit(&mut self, lanes: Mask) {
        for lane in lanes_of(lanes) {
            self.committed[lane] = self.committed[lane].wrapping_add(1);
        }
    }

    /// Completes the copies of `lanes` but for their latest `keep` groups; with none, also those
    /// not committed.
    pub(super) fn wait(
        &mut self,
        lanes: Mask,
        keep: Option<u32>,
        shadow: &mut Shadow,
        order: &HappensBefore,
    ) {
        self.pending.retain_mut(|(copy, group)| {
            // How many groups its thread has committed since it was issued.
            let age =
                self.committed[copy.record.lanes.trailing_zeros() as usize].wrapping_sub(*group);
            let done = copy.record.lanes & lanes;
            if done == 0 || keep.is_some_and(|keep| age <= keep) {
                return true;
            }
            let bytes = lanes_of(done).fold(0, |bytes, lane| bytes | copy.record.bytes_of(lane));
            let landed = Record { bytes, lanes: done, tick: order.now, ..copy.record };
            place(shadow, copy.line, landed, order);
            copy.record.lanes &= !done;
            copy.record.bytes &= !bytes;
            // Where lanes share their bytes, the first to wait has completed them all.
            copy.record.lanes != 0 && matches!(copy.record.spread, Spread::Stepped { .. })
        });
    }

    /// Puts the copies back in a shadow that has just forgotten everything: a barrier does not
    /// complete them.
    pub(super) fn restore(&self, shadow: &mut Shadow, order: &HappensBefore) {
        for (copy, _) in self.pending.iter() {
            place(shadow, copy.line, copy.record, order);
        }
    }
}

/// Whatever races with a copy was found when the later of the two was made.
fn place(shadow: &mut Shadow, line: usize, record: Record, order: &HappensBefore) {
    shadow.insert(line, record, false, order);
}
