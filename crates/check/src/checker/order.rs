//! Happens-before under the PTX memory model, for the threads of one block.
//!
//! The two common orderings are single numbers: the tick of the block's last full barrier, and of
//! each warp's last full `bar.warp.sync`. All others pass [`Clock`]s. Where the model is finer than
//! what is kept here, more is taken to be ordered, so a race can be missed but none is invented.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use softwarp_ir::{Access, Order as Ordering, Scope, Space};
use softwarp_machine::{FULL, Mask, lanes_of};

use super::agents::{ASYNCHRONOUS, Agent};
use super::clock::{Clock, Key, Part, Tick};
use super::record::Record;
use crate::{Program, lock};

/// The tick of a `cp.async` that has not been waited for. Nothing is ordered after it.
pub(super) const IN_FLIGHT: Tick = Tick::MAX;

/// The barriers that a block's threads can name. Those of its warpgroups follow.
pub(super) const BARRIERS: usize = 16;
const MAX_WARPGROUPS: usize = 8;

/// Marks a shared address that has been given one name for all the blocks of its cluster.
pub(super) const CLUSTER_WIDE: u64 = 1 << 62;

/// What was released at each global address to the whole device, in one launch.
#[derive(Default)]
pub(super) struct Released([Mutex<FxHashMap<u64, Clock>>; 16]);

impl Released {
    fn shard(&self, word: u64) -> &Mutex<FxHashMap<u64, Clock>> {
        &self.0[word as usize % self.0.len()]
    }
}

/// The indices of what is kept for each scope.
const BLOCK_SCOPE: usize = 0;
const DEVICE_SCOPE: usize = 1;

/// The halves of release and acquire *patterns* that a warp has run, for each scope: a fence before
/// a strong write releases, and a fence after a strong read acquires.
#[derive(Clone, Default)]
struct Fenced {
    /// Seen by strong reads, to be acquired by the next fence.
    seen: [Clock; 2],
    /// Known at the last fence, to be released by strong writes.
    offered: [Clock; 2],
}

impl Fenced {
    fn join(&mut self, other: &Self) {
        for scope in [BLOCK_SCOPE, DEVICE_SCOPE] {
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

/// Which accesses happen before the next of each thread of one block.
#[derive(Default)]
pub(super) struct HappensBefore {
    pub(super) key: Key,
    pub(super) now: Tick,
    /// Every thread knows all that the block did up to this tick.
    barrier: Tick,
    /// Whether a warp's lanes may count on running in lockstep.
    lockstep: bool,
    warps: Vec<WarpOrder>,
    /// What the warps at each barrier that is not for all threads have brought to it.
    brought: [(Clock, Fenced); BARRIERS + MAX_WARPGROUPS],
    /// What was released at each address to this block.
    released: FxHashMap<(Space, u64), Clock>,
    /// Whether any clock has been passed in this block.
    uses_clocks: bool,
    /// Whether shared memory keeps a read by each warp, and not just by two.
    pub(super) keeps_each_warp: bool,
    /// Whether some threads may have learnt of another warp since the last full barrier.
    pub(super) knows_warps: bool,
    /// Whether any have learnt of another block.
    pub(super) knows_blocks: bool,
}

/// Whether a strong access can synchronise with other blocks.
fn is_wide(access: Access, (space, address): (Space, u64)) -> bool {
    if space == Space::Shared {
        return address & CLUSTER_WIDE != 0;
    }
    space == Space::Global && (access.scope != Scope::Block || access.order == Ordering::Volatile)
}

impl HappensBefore {
    pub(super) fn reset(&mut self, key: Key, warps: usize, program: &Program) {
        if self.uses_clocks {
            *self = Self::default();
        }
        self.key = key;
        self.now = 1;
        self.barrier = 0;
        self.lockstep = program.lockstep;
        self.keeps_each_warp = program.orders_warps;
        self.knows_warps = program.orders_warps;
        self.warps.resize_with(warps, WarpOrder::default);
        for warp in self.warps.iter_mut() {
            warp.synchronised = 0;
        }
    }

    /// A copy of all that judges whether a warp's accesses, as of now, come after a record.
    pub(super) fn as_known_to(&self, warp: usize) -> Self {
        let WarpOrder { synchronised, ref groups, .. } = self.warps[warp];
        let mut warps = Vec::new();
        warps.resize_with(warp, WarpOrder::default);
        warps.push(WarpOrder { synchronised, groups: groups.clone(), ..WarpOrder::default() });
        Self {
            key: self.key,
            now: self.now,
            barrier: self.barrier,
            warps,
            // What is enough to keep for one block's own accesses may not be for a peer's.
            knows_warps: true,
            keeps_each_warp: true,
            ..Self::default()
        }
    }

    /// Ends the current tick, and gives it. A block that runs out of ticks stays at the last, where
    /// all is ordered.
    #[inline]
    fn tick(&mut self) -> Tick {
        let ended = self.now;
        self.now = (ended + 1).min(ASYNCHRONOUS - 1);
        ended
    }

    /// Whether all lanes of `warp` come after all lanes of a record, for one of the common reasons.
    #[inline]
    pub(super) fn covers(&self, warp: u8, old: &Record) -> bool {
        let in_warp = || {
            old.tick <= self.warps[usize::from(warp)].synchronised
                || (self.lockstep && !old.is_asynchronous())
        };
        old.block == self.key.block && (old.tick <= self.barrier || (old.warp == warp && in_warp()))
    }

    /// The lanes of a record's warp that one lane comes after, for any other reason.
    #[inline]
    pub(super) fn known_to(&self, warp: u8, lane: usize, old: &Record) -> Mask {
        let groups = &self.warps[usize::from(warp)].groups;
        let group = groups.iter().find(|(lanes, _)| lanes >> lane & 1 != 0);
        let key = Key { block: old.block, ..self.key };
        let learnt = group.map_or(0, |(_, clock)| clock.lanes(key, old.actor(), old.tick));
        // Program order.
        let itself = old.block == self.key.block && old.warp == warp && !old.is_asynchronous();
        learnt | Mask::from(itself) << lane
    }

    /// All that some lanes know, their own past included.
    pub(super) fn past(&mut self, warp: usize, lanes: Mask) -> Clock {
        self.uses_clocks = true;
        let lanes = if self.lockstep { FULL } else { lanes };
        let tick = self.tick();
        let whole = Part { actor: warp as u16, lanes: FULL, tick: self.warps[warp].synchronised };
        let mut clock = Clock::of(self.key, self.barrier, &[Part { lanes, tick, ..whole }, whole]);
        for group in self.warps[warp].groups.iter().filter(|group| group.0 & lanes != 0) {
            clock.join(&group.1);
        }
        clock
    }

    fn learn(&mut self, warp: usize, lanes: Mask, news: &Clock) {
        if news.is_empty() {
            return;
        }
        self.uses_clocks = true;
        let lanes = if self.lockstep { FULL } else { lanes };
        let groups = &mut self.warps[warp].groups;
        let mut ungrouped = lanes;
        for index in 0..groups.len() {
            let held = groups[index].0;
            let inside = held & lanes;
            if inside != 0 {
                // Only some of the group learn this, so the others split off with its old clock.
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

    /// A clock that knows what the agent of a tick has done for `lanes`, up to that tick.
    pub(super) fn of_agent(&self, lanes: Mask, tick: Tick) -> Clock {
        let actor = Agent::of(tick).expect("the tick is an agent's").actor();
        Clock::of(self.key, 0, &[Part { actor, lanes, tick }])
    }

    /// Lanes have waited for their own asynchronous operations, up to a tick.
    pub(super) fn await_agent(&mut self, warp: usize, lanes: Mask, tick: Tick) {
        self.learn(warp, lanes, &self.of_agent(lanes, tick));
    }

    /// `bar.warp.sync` among `lanes`, which are `whole` if no other lane is live.
    pub(super) fn synchronise(&mut self, warp: usize, lanes: Mask, whole: bool) {
        if !whole {
            let past = self.past(warp, lanes);
            self.learn(warp, lanes, &past);
            return;
        }
        self.warps[warp].synchronised = self.tick();
        let groups = &mut self.warps[warp].groups;
        // Each lane now knows what any did.
        if let Some((_, mut all)) = groups.pop() {
            for (_, clock) in groups.drain(..) {
                all.join(&clock);
            }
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
    /// A barrier also passes on what awaits a fence, so one thread may signal or poll for a block
    /// that fences.
    pub(super) fn complete(&mut self, barrier: u32, warps: Mask, all: bool) {
        if all {
            self.barrier = self.tick();
            self.knows_warps = self.keeps_each_warp;
        }
        if !self.uses_clocks {
            return;
        }
        let (mut clock, mut fenced) = std::mem::take(&mut self.brought[barrier as usize]);
        if all {
            for warp in &mut self.warps {
                for (_, known) in warp.groups.drain(..) {
                    clock.join(&known);
                }
                fenced.join(&warp.fenced);
            }
        }
        self.knows_warps |= !all;
        for warp in lanes_of(warps) {
            self.synchronise(warp, FULL, true);
            self.learn(warp, FULL, &clock);
            self.warps[warp].fenced = fenced.clone();
        }
    }

    pub(super) fn fence(&mut self, warp: usize, lanes: Mask, order: Ordering, scope: Scope) {
        let widest = if scope == Scope::Block { BLOCK_SCOPE } else { DEVICE_SCOPE };
        if order != Ordering::Release {
            for scope in BLOCK_SCOPE..=widest {
                let seen = self.warps[warp].fenced.seen[scope].clone();
                self.acquire(warp, lanes, scope, &seen);
            }
        }
        if order != Ordering::Acquire {
            let past = self.past(warp, lanes);
            for offered in &mut self.warps[warp].fenced.offered[..=widest] {
                offered.join(&past);
            }
        }
    }

    fn acquire(&mut self, warp: usize, lanes: Mask, scope: usize, news: &Clock) {
        self.knows_warps |= !news.is_empty();
        self.knows_blocks |= !news.is_empty() && scope == DEVICE_SCOPE;
        self.learn(warp, lanes, news);
    }

    /// What a strong write by `lanes` releases to the block and to the device.
    pub(super) fn offer(&mut self, warp: usize, lanes: Mask, order: Ordering) -> [Clock; 2] {
        if order.releases() {
            let past = self.past(warp, lanes);
            return [past.clone(), past];
        }
        self.warps[warp].fenced.offered.clone()
    }

    /// Leaves an offer at an address. This comes before the write itself, so whoever sees the value
    /// finds the clock.
    pub(super) fn release(
        &mut self,
        device: &Released,
        access: Access,
        (space, address): (Space, u64),
        offer: &[Clock; 2],
    ) {
        let word = address / 4;
        if !offer[BLOCK_SCOPE].is_empty() {
            self.uses_clocks = true;
            self.released.entry((space, word)).or_default().join(&offer[BLOCK_SCOPE]);
        }
        if is_wide(access, (space, address)) && !offer[DEVICE_SCOPE].is_empty() {
            lock(device.shard(word)).entry(word).or_default().join(&offer[DEVICE_SCOPE]);
        }
    }

    /// What has been released at the word with an address, to the block and to the device.
    pub(super) fn released_at(
        &self,
        device: &Released,
        access: Access,
        (space, address): (Space, u64),
    ) -> [Clock; 2] {
        let word = address / 4;
        let near = self.released.get(&(space, word)).cloned();
        let reaches_far = is_wide(access, (space, address));
        let far = reaches_far.then(|| lock(device.shard(word)).get(&word).cloned()).flatten();
        // A word at which nothing was released tells nothing.
        [near.unwrap_or_default(), far.unwrap_or_default()]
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
            let released = self.released_at(device, access, (space, 4 * word));
            for (scope, news) in released.iter().enumerate().filter(|(_, news)| !news.is_empty()) {
                self.uses_clocks = true;
                if access.order.acquires() {
                    self.acquire(warp, lanes, scope, news);
                } else {
                    self.warps[warp].fenced.seen[scope].join(news);
                }
            }
        }
    }
}
