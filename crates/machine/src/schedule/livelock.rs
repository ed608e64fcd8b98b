//! Finds a cluster that spins for nothing.
//!
//! A cluster that reads nothing from outside itself is a deterministic machine, so once it is in a
//! state that it was in before, it will go round for ever. Brent's algorithm finds such a cycle
//! while keeping the digest of only one earlier state.

use std::hash::{Hash, Hasher};

use softwarp_ir::Kernel;
use softwarp_ir::eval::mbarrier;

use super::WarpState;
use crate::access::local;
use crate::{Cta, Launch, lanes_of};

/// Finds a cycle in a cluster's states. Its memory may be megabytes of stack, so that is read only
/// once its warps have come back to where they were.
#[derive(Default)]
pub(super) struct LivelockFinder {
    warps: CycleFinder,
    have_warps_repeated: bool,
    whole: CycleFinder,
}

impl LivelockFinder {
    /// Takes the digests of the next state, and says whether that closes a cycle.
    pub fn repeats(&mut self, warps: u64, memory: impl FnOnce() -> u64) -> bool {
        self.have_warps_repeated |= self.warps.repeats(warps);
        self.have_warps_repeated && self.whole.repeats(warps ^ memory())
    }
}

#[derive(Default)]
struct CycleFinder {
    samples: u64,
    kept: Option<u64>,
}

impl CycleFinder {
    /// Takes the digest of the next state, and says whether that closes a cycle.
    fn repeats(&mut self, digest: u64) -> bool {
        if self.kept == Some(digest) {
            return true;
        }
        self.samples += 1;
        if self.samples.is_power_of_two() {
            self.kept = Some(digest);
        }
        false
    }
}

pub(super) fn digest_warp(warp: &WarpState, kernel: &Kernel, hasher: &mut impl Hasher) {
    for path in &warp.paths {
        (path.site, path.mask).hash(hasher);
        for (value, lanes) in &path.values {
            let ty = kernel.body.values.ty(*value);
            for lane in lanes_of(path.mask) {
                hasher.write_u64(lanes.get(ty, lane));
            }
        }
    }
    // What is left of each budget decides where the warp yields next, and so who sees what.
    for turns in &warp.turns {
        hasher.write_u32(turns.taken % turns.budget);
    }
}

pub(super) fn digest_memory(cta: &Cta, launch: &Launch, hasher: &mut impl Hasher) {
    let shared_size = cta.shared_size() as usize;
    let local_size = local::warp_bytes(cta.local_size()) as usize * launch.warps();
    for (start, size) in [(cta.shared(), shared_size), (cta.local(0), local_size)] {
        // SAFETY: these are the CTA's own bytes, and this thread has its whole cluster.
        hasher.write(unsafe { std::slice::from_raw_parts(start, size) });
    }
}

/// Says what an `mbarrier` whose phase never ends is short of.
pub(super) fn describe_mbarrier(address: u32, object: u64) -> String {
    let arrivals = object >> mbarrier::PENDING & mbarrier::FIELD;
    let bytes = object >> mbarrier::TRANSACTIONS & mbarrier::FIELD;
    let mut causes = Vec::new();
    if arrivals > 0 {
        let noun = if arrivals == 1 { "arrival" } else { "arrivals" };
        causes.push(format!("it needs {arrivals} more {noun}"));
    }
    // The count of bytes is signed: it falls below zero when more come than were expected.
    if bytes > mbarrier::FIELD / 2 {
        let excess = mbarrier::FIELD + 1 - bytes;
        causes.push(format!("it has had {excess} bytes more than it expects"));
    } else if bytes > 0 {
        causes.push(format!("it expects {bytes} more bytes"));
    }
    if causes.is_empty() {
        causes.push("it was never initialised".to_owned());
    }
    format!(
        "this wait for the mbarrier at shared address {address:#x} never ends: {}",
        causes.join(", and ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_not_read_while_the_warps_move_on() {
        let mut finder = LivelockFinder::default();
        assert!((0..1000).all(|warps| !finder.repeats(warps, || panic!("memory was read"))));
    }

    #[test]
    fn warps_that_repeat_while_memory_changes_are_not_stuck() {
        let mut finder = LivelockFinder::default();
        assert!((0..1000).all(|step| !finder.repeats(step % 3, || step << 8)));
    }

    #[test]
    fn a_cycle_of_warps_and_memory_is_found() {
        let mut finder = LivelockFinder::default();
        assert!((0..100).any(|step| finder.repeats(step % 3, || (step % 5) << 8)));
    }
}
