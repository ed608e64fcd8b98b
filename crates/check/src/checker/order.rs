//! Happens-before under the PTX memory model, for the threads of one block.
//!
//! The two common orderings are single numbers: the tick of the block's last full barrier, and of each warp's last full
//! `bar.warp.sync`. All others pass [`Clock`]s. Where the model is finer than what is kept here, more is taken to be
//! ordered, so a race can be missed but none is invented.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use softwarp_ir::{Access, Order as Ordering, Scope, Space};
use softwarp_machine::{FULL, Mask, lanes_of};

use super::clock::{Clock, Key, Part, Tick};
use super::shadow::Record;
use crate::lock;

/// The tick of a `cp.async` that has not been waited for. Nothing is ordered after it.
pub(super) const IN_FLIGHT: Tick = Tick::MAX;

/// What was released at each global address to the whole device, in one launch.
#[derive(Default)]
pub(super) struct Released([Mutex<FxHashMap<u64, Clock>>; 16]);

impl Released {
    fn shard(&self, word: u64) -> &Mutex<FxHashMap<u64, Clock>> {
        &self.0[word as usize % self.0.len()]
    }
}

/// What waits for a fence, or for a strong write after one, by scope: the block, then the device.
#[derive(Clone, Default)]
struct Fenced {
    /// Seen by strong reads, to be acquired by the next fence.
    seen: [Clock; 2],
    /// Known at the last fence, to be released by strong writes.
    offered: [Clock; 2],
}

impl Fenced {
    fn join(&mut self, other: &Self) {
        for scope in 0..2 {
            self.seen[scope].join(&other.seen[scope]);
            self.offered[scope].join(&other.offered[scope]);
        }
    }
}

#[derive(Default)]
struct WarpOrder {
    /// All its lanes know all that the warp did up to this tick.
    synchronised: Tick,
    /// What else its lanes know. No lane is in two groups.
    groups: Vec<(Mask, Clock)>,
    fenced: Fenced,
}

#[derive(Default)]
pub(super) struct Order {
    pub(super) key: Key,
    pub(super) now: Tick,
    /// Every thread knows all that the block did up to this tick.
    barrier: Tick,
    /// Whether a warp's lanes may count on running in lockstep.
    lockstep: bool,
    warps: Vec<WarpOrder>,
    /// What the warps at each barrier that is not for all threads have brought to it.
    brought: [(Clock, Fenced); 16],
    /// What was released at each address to this block.
    released: FxHashMap<(Space, u64), Clock>,
    /// Whether any clock has been passed in this block.
    uses_clocks: bool,
    /// Whether some threads have learnt of another warp since the last full barrier.
    pub(super) knows_warps: bool,
    /// Whether any have learnt of another block.
    pub(super) knows_blocks: bool,
}

fn is_wide(access: Access, space: Space) -> bool {
    space == Space::Global && (access.scope != Scope::Block || access.order == Ordering::Volatile)
}

impl Order {
    pub(super) fn reset(&mut self, key: Key, warps: usize, lockstep: bool) {
        if self.uses_clocks {
            *self = Self::default();
        }
        (self.key, self.now, self.barrier, self.lockstep) = (key, 1, 0, lockstep);
        self.warps.resize_with(warps, WarpOrder::default);
        self.warps.iter_mut().for_each(|warp| warp.synchronised = 0);
    }

    /// Ends the current tick, and gives it. A block that runs out of ticks stays at the last, where all is ordered.
    #[inline]
    fn tick(&mut self) -> Tick {
        let ended = self.now;
        self.now = (ended + 1).min(IN_FLIGHT - 1);
        ended
    }

    /// Whether all lanes of `warp` come after all lanes of a record, for one of the common reasons.
    #[inline]
    pub(super) fn covers(&self, warp: u8, old: &Record) -> bool {
        let in_warp = || {
            old.tick <= self.warps[usize::from(warp)].synchronised
                || (self.lockstep && old.tick != IN_FLIGHT)
        };
        old.block == self.key.block && (old.tick <= self.barrier || (old.warp == warp && in_warp()))
    }

    /// The lanes of a record's warp that one lane comes after, for any other reason.
    #[inline]
    pub(super) fn known_to(&self, warp: u8, lane: usize, old: &Record) -> Mask {
        let group =
            self.warps[usize::from(warp)].groups.iter().find(|(lanes, _)| lanes >> lane & 1 != 0);
        let key = Key { block: old.block, ..self.key };
        let itself = old.block == self.key.block && old.warp == warp && old.tick != IN_FLIGHT;
        group.map_or(0, |(_, clock)| clock.lanes(key, old.warp, old.tick))
            | Mask::from(itself) << lane
    }

    /// All that some lanes know, their own past included.
    fn past(&mut self, warp: usize, lanes: Mask) -> Clock {
        self.uses_clocks = true;
        let (lanes, tick) = (if self.lockstep { FULL } else { lanes }, self.tick());
        let whole = Part { warp: warp as u8, lanes: FULL, tick: self.warps[warp].synchronised };
        let mut clock = Clock::of(self.key, self.barrier, &[Part { lanes, tick, ..whole }, whole]);
        self.warps[warp]
            .groups
            .iter()
            .filter(|group| group.0 & lanes != 0)
            .for_each(|group| clock.join(&group.1));
        clock
    }

    fn learn(&mut self, warp: usize, lanes: Mask, news: &Clock) {
        if news.is_empty() {
            return;
        }
        self.uses_clocks = true;
        let (lanes, groups) =
            (if self.lockstep { FULL } else { lanes }, &mut self.warps[warp].groups);
        let mut ungrouped = lanes;
        for index in 0..groups.len() {
            let (held, inside) = (groups[index].0, groups[index].0 & lanes);
            if inside != 0 {
                if inside != held {
                    groups.push((held & !lanes, groups[index].1.clone()));
                }
                groups[index].0 = inside;
                groups[index].1.join(news);
                ungrouped &= !inside;
            }
        }
        if ungrouped != 0 {
            groups.push((ungrouped, news.clone()));
        }
    }

    /// `bar.warp.sync` among `lanes`, which are `whole` if no other lane is live.
    pub(super) fn synchronise(&mut self, warp: usize, lanes: Mask, whole: bool) {
        if !whole {
            let past = self.past(warp, lanes);
            return self.learn(warp, lanes, &past);
        }
        self.warps[warp].synchronised = self.tick();
        let groups = &mut self.warps[warp].groups;
        if let Some((_, mut all)) = groups.pop() {
            groups.drain(..).for_each(|(_, clock)| all.join(&clock));
            groups.push((FULL, all));
        }
    }

    /// A warp is counted at a barrier that not all threads need to come to.
    pub(super) fn arrive(&mut self, warp: usize, barrier: u32) {
        let past = self.past(warp, FULL);
        let (clock, fenced) = &mut self.brought[barrier as usize];
        clock.join(&past);
        fenced.join(&self.warps[warp].fenced);
    }

    /// Warps go on from a barrier, and are `all` if no other is live.
    ///
    /// A barrier also passes on what awaits a fence, so one thread may signal or poll for a block that fences.
    pub(super) fn complete(&mut self, barrier: u32, warps: Mask, all: bool) {
        if all {
            (self.barrier, self.knows_warps) = (self.tick(), false);
        }
        if !self.uses_clocks {
            return;
        }
        let (mut clock, mut fenced) = std::mem::take(&mut self.brought[barrier as usize]);
        for warp in self.warps.iter_mut().filter(|_| all) {
            warp.groups.drain(..).for_each(|(_, known)| clock.join(&known));
            fenced.join(&warp.fenced);
        }
        self.knows_warps |= !all;
        for warp in lanes_of(warps) {
            self.synchronise(warp, FULL, true);
            self.learn(warp, FULL, &clock);
            self.warps[warp].fenced = fenced.clone();
        }
    }

    pub(super) fn fence(&mut self, warp: usize, lanes: Mask, order: Ordering, scope: Scope) {
        let scopes = 0..if scope == Scope::Block { 1 } else { 2 };
        for scope in scopes.clone().filter(|_| order != Ordering::Release) {
            self.acquire(warp, lanes, scope, &self.warps[warp].fenced.seen[scope].clone());
        }
        if order != Ordering::Acquire {
            let past = self.past(warp, lanes);
            self.warps[warp].fenced.offered[scopes]
                .iter_mut()
                .for_each(|offered| offered.join(&past));
        }
    }

    fn acquire(&mut self, warp: usize, lanes: Mask, scope: usize, news: &Clock) {
        self.knows_warps |= !news.is_empty();
        self.knows_blocks |= !news.is_empty() && scope == 1;
        self.learn(warp, lanes, news);
    }

    /// What a strong write by `lanes` releases to the block and to the device.
    pub(super) fn offer(&mut self, warp: usize, lanes: Mask, order: Ordering) -> [Clock; 2] {
        if matches!(order, Ordering::Release | Ordering::AcquireRelease | Ordering::Sequential) {
            let past = self.past(warp, lanes);
            return [past.clone(), past];
        }
        self.warps[warp].fenced.offered.clone()
    }

    /// Leaves an offer at an address. This comes before the write itself, so whoever sees the value finds the clock.
    pub(super) fn release(
        &mut self,
        device: &Released,
        access: Access,
        (space, address): (Space, u64),
        offer: &[Clock; 2],
    ) {
        let word = address / 4;
        if !offer[0].is_empty() {
            self.released.entry((space, word)).or_default().join(&offer[0]);
        }
        if is_wide(access, space) && !offer[1].is_empty() {
            lock(device.shard(word)).entry(word).or_default().join(&offer[1]);
        }
    }

    /// Takes what was released at an address, after a strong read of it.
    pub(super) fn observe(
        &mut self,
        device: &Released,
        warp: usize,
        lanes: Mask,
        access: Access,
        (space, address): (Space, u64),
    ) {
        for word in address / 4..=(address + u64::from(access.bytes()) - 1) / 4 {
            let far = is_wide(access, space)
                .then(|| lock(device.shard(word)).get(&word).cloned())
                .flatten();
            for (scope, news) in [(0, self.released.get(&(space, word)).cloned()), (1, far)] {
                let Some(news) = news else { continue };
                self.uses_clocks = true;
                if matches!(
                    access.order,
                    Ordering::Acquire | Ordering::AcquireRelease | Ordering::Sequential
                ) {
                    self.acquire(warp, lanes, scope, &news);
                } else {
                    self.warps[warp].fenced.seen[scope].join(&news);
                }
            }
        }
    }
}
