//! Compares an operation that has just finished with the history, and then adds it.
//!
//! Operations can also be ordered through memory: one sets a flag that another waits for. Accesses
//! have no order within a footprint, so there the whole of one operation is taken to precede the
//! whole of the other. That can hide a race between the two, but never invents one.

use std::sync::Arc;

use super::State;
use super::clock::Stamp;
use super::describe::{Access, Race};
use super::footprint::{Footprint, Phase, Touch, Use};
use super::history::{Actor, Entry};
use super::order::{Nature, Operation, Past};
use crate::lines::PAGE;

/// Whether an access may be the wait for a flag.
fn may_acquire(usage: Use, has_fences: bool) -> bool {
    matches!(usage, Use::StrongRead | Use::Await) || (usage == Use::Atomic && has_fences)
}

/// Whether an access may be the setting of a flag.
fn may_release(usage: Use, has_fences: bool) -> bool {
    usage == Use::StrongWrite || (usage == Use::Atomic && has_fences)
}

/// Whether a read synchronises with a write of the same bytes.
fn synchronises(read: Use, has_fences: bool, write: Use) -> bool {
    write.writes()
        && !read.conflicts(write)
        && (may_acquire(read, has_fences) || read == Use::SmallRead)
}

/// What a footprint shows of talk with the host and with running kernels.
#[derive(Default)]
struct Signals {
    acquires: bool,
    acquires_from_host: bool,
    releases: bool,
    releases_to_host: bool,
}

impl State {
    /// Ends an operation, and gives its races. `is_operator` says that a host function was ours.
    pub(super) fn finish(
        &mut self,
        operation: &Arc<Operation>,
        mut past: Past,
        footprints: Vec<Footprint>,
        is_operator: bool,
    ) -> Vec<Race> {
        let mut signals = self.signals(&footprints);
        if operation.issue.nature == Nature::HostFunction && !is_operator {
            signals.acquires_from_host = true;
            signals.releases_to_host = true;
        }
        let mut has_learnt = self.learn_from_flags(&footprints, &mut past);
        if signals.acquires {
            // A kernel that is still running has no footprint yet, and may have set the flag.
            has_learnt |= self.order.learn_from_running(&mut past);
        }
        // The clocks of others leave out what the host knew when it issued them.
        if has_learnt || signals.acquires_from_host {
            self.order.learn_from_host(&mut past);
        }

        let mut races = Vec::new();
        let mut entries = Vec::new();
        for footprint in footprints {
            let actor = Arc::new(Actor {
                operation: Arc::clone(operation),
                has_fences: footprint.has_fences(),
                agent: footprint.agent,
                stamp: past.stamp,
                finished_at: self.order.finished(),
            });
            for touch in footprint.touches {
                let entry = Entry { actor: Arc::clone(&actor), touch };
                self.find_races(&entry, &past, signals.releases, &mut races);
                entries.push(entry);
            }
        }
        for entry in entries.into_iter().filter(|entry| entry.touch.usage != Use::Await) {
            self.history.insert(entry, &past);
        }
        if signals.releases_to_host {
            self.order.tell_host(&past.clock);
        }
        self.order.finish(operation, past);
        self.retire();
        races
    }

    fn signals(&self, footprints: &[Footprint]) -> Signals {
        let mut signals = Signals::default();
        for footprint in footprints {
            let has_fences = footprint.has_fences();
            for touch in &footprint.touches {
                let acquires = may_acquire(touch.usage, has_fences);
                let releases = may_release(touch.usage, has_fences);
                // After a fence for the system, even a plain store is likely to be a flag's.
                let is_fenced = footprint.fences_system && touch.usage.writes();
                signals.acquires |= acquires;
                signals.releases |= releases;
                if (acquires || releases || is_fenced)
                    && self.host.shares(touch.page..touch.page + PAGE)
                {
                    signals.acquires_from_host |= acquires;
                    signals.releases_to_host |= releases || is_fenced;
                }
            }
        }
        signals
    }

    /// Adds to `past` the operations whose flags these footprints read, and says if there are any.
    fn learn_from_flags(&self, footprints: &[Footprint], past: &mut Past) -> bool {
        let mut has_learnt = false;
        for footprint in footprints {
            let has_fences = footprint.has_fences();
            for read in
                footprint.touches.iter().filter(|it| !matches!(it.usage, Use::Read | Use::Write))
            {
                for Entry { actor, touch: write } in self.history.page(read.page) {
                    if past.knows(actor.stamp)
                        || !synchronises(read.usage, has_fences, write.usage)
                        || read.bytes.first_common(&write.bytes).is_none()
                    {
                        continue;
                    }
                    // With no fence, a kernel's flag vouches only for the operations before it.
                    let is_whole = actor.has_fences || read.usage == Use::Await;
                    let clock = actor.operation.clock.get().expect("it has finished");
                    for stamp in clock.stamps() {
                        let is_left_out = stamp == actor.stamp && !is_whole;
                        past.clock
                            .add(Stamp { tick: stamp.tick - u64::from(is_left_out), ..stamp });
                    }
                    has_learnt = true;
                }
            }
        }
        has_learnt
    }

    /// Adds to `races` one for each operation that `new` races with and that has none yet.
    fn find_races(&self, new: &Entry, past: &Past, releases: bool, races: &mut Vec<Race>) {
        for old in self.history.page(new.touch.page) {
            if !new.touch.usage.conflicts(old.touch.usage) {
                continue;
            }
            let is_too_early = is_too_early(&new.touch, past, old);
            // What ran beside a kernel that sets flags may have waited for one.
            let may_have_waited = releases && old.actor.finished_at >= past.started_at;
            let is_ordered = past.knows(old.actor.stamp)
                || may_have_waited
                || take_turns(&new.actor.operation, &old.actor.operation);
            let is_same_store = new.touch.digest.is_some() && new.touch.digest == old.touch.digest;
            if (is_ordered && !is_too_early) || is_same_store {
                continue;
            }
            if let Some(offset) = new.touch.bytes.first_common(&old.touch.bytes)
                && !races.iter().any(|race| race.involves(&old.actor))
            {
                races.push(Race::new(
                    Access::of(new, offset),
                    Access::of(old, offset),
                    is_too_early,
                ));
            }
        }
    }

    /// Drops the accesses that nothing can race with any more.
    pub(super) fn retire(&mut self) {
        if self.order.is_quiet() {
            self.history.clear();
        } else {
            self.history.sweep(self.order.floor());
        }
    }
}

/// Whether a dependent kernel has not yet waited for a kernel whose access may be unfinished. Reads
/// before that one's trigger are over, but its writes need not be visible, whenever it made them.
fn is_too_early(new: &Touch, past: &Past, old: &Entry) -> bool {
    new.phase == Phase::BeforeWait
        && past.prerequisites.contains(&old.actor.operation.id)
        && !past.host.knows(old.actor.stamp)
        && (old.touch.usage.writes() || old.touch.phase == Phase::AfterTrigger)
}

/// Whether their streams order two operations. Clocks miss that only where one ran on the thread
/// that issued it, while another thread issued the other.
fn take_turns(one: &Operation, two: &Operation) -> bool {
    let are_nodes = one.issue.node.is_some() && two.issue.node.is_some();
    !are_nodes && one.issue.stream.takes_turns_with(two.issue.stream)
}
