//! A block's shared memory ends with its last thread. So each bulk copy to or from it, and each
//! access by a peer, must happen before some thread's exit.

use softwarp_ir::{Atomic, Op};
use softwarp_machine::Mask;

use super::Checker;
use super::agents::{Agent, Work};
use super::clock::{Clock, Key};
use super::record::{AccessFlags, Record};
use crate::Kind;

#[derive(Default)]
pub(super) struct Lifetime {
    /// The latest access by each instruction of each actor, other than the block's own threads.
    guests: Vec<Record>,
    /// All that the threads which have exited knew.
    known_at_exit: Clock,
}

impl Lifetime {
    pub(super) fn clear(&mut self) {
        self.guests.clear();
        self.known_at_exit = Clock::default();
    }

    /// Notes an access to the block's shared memory, by a copy or a peer.
    pub(super) fn must_outlive(&mut self, guest: &Record) {
        let key = |record: &Record| (record.site, record.block, record.warp, record.actor());
        match self.guests.iter_mut().rfind(|old| key(old) == key(guest)) {
            Some(old) => *old = *guest,
            None => self.guests.push(*guest),
        }
    }
}

impl Checker {
    /// Notes what lanes know as they exit, and after the block's last, reports what none knew.
    pub(super) fn end_lifetime(&mut self, warp: usize, lanes: Mask) {
        let past = self.order.past(warp, lanes);
        self.lifetime.known_at_exit.join(&past);
        if self.warps.iter().any(|warp| warp.live != 0) {
            return;
        }
        self.take_posted();
        for guest in std::mem::take(&mut self.lifetime.guests) {
            let key = Key { block: guest.block, ..self.order.key };
            let known = self.lifetime.known_at_exit.lanes(key, guest.actor(), guest.tick);
            if known & guest.lanes == 0 && !self.may_have_been_seen(&guest) {
                self.report_outlived(&guest);
            }
        }
    }

    /// A block may wait for a peer's signal without acquiring anything, and then exit safely.
    fn may_have_been_seen(&self, guest: &Record) -> bool {
        let is_relaxed_arrival = self.program.inst(guest.site).is_some_and(|inst| {
            matches!(inst.op, Op::Atomic(Atomic::Mbarrier, access) if !access.order.releases())
        });
        let is_signal = guest.flags.has(AccessFlags::WRITE | AccessFlags::WIDE);
        is_relaxed_arrival || (is_signal && self.program.polls_without_acquiring)
    }

    #[cold]
    fn report_outlived(&mut self, guest: &Record) {
        let is_own = guest.block == self.order.key.block;
        let help = match Agent::of(guest.tick).map(Agent::work) {
            Some(Work::BulkRead) => {
                "before the thread exits, put `cp.async.bulk.commit_group` and \
                 `cp.async.bulk.wait_group.read 0`"
            }
            Some(_) if is_own && guest.flags.has(AccessFlags::WRITE) => {
                "wait for the copy's `mbarrier` before the block exits"
            }
            _ => super::cluster::SYNC_BEFORE_EXIT,
        };
        self.report(Kind::UseAfterFree, guest.site, None, guest.first_thread(), |_, finding| {
            finding.help = help.into();
            let kind = guest.flags.kind();
            let message = if is_own {
                format!(
                    "the block exits without waiting for this copy's {kind} of its shared memory"
                )
            } else {
                format!("{kind} of the shared memory of another block, which may have exited")
            };
            (message, String::new())
        });
    }
}
