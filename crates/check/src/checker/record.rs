//! What the race detector keeps of an access, and when two such records race.

use softwarp_ir::{Access, Order as Ordering, Scope, Space};
use softwarp_machine::{AccessKind, Mask, WARP, lanes_of};

use super::Thread;
use super::agents::{ASYNCHRONOUS, Agent};
use super::clock::Tick;
use super::order::{HappensBefore, IN_FLIGHT};
use crate::lines::span;
use crate::streams::Tracer;

/// How an access takes part in races.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct AccessFlags(u8);

impl AccessFlags {
    pub(super) const WRITE: u8 = 1;
    const ATOMIC: u8 = 2;
    pub(super) const STRONG: u8 = 4;
    /// Strong, with a scope that holds every thread that can reach the memory.
    pub(super) const WIDE: u8 = 8;
    const VOLATILE: u8 = 16;
    /// Volatile under `--strict`, and no poll: it may be data, which needs ordering.
    pub(super) const STRICT: u8 = 32;

    #[inline]
    pub(super) fn of(kind: AccessKind, access: Access, space: Space) -> Self {
        let atomic = kind == AccessKind::Atomic;
        let volatile = access.order == Ordering::Volatile;
        let strong = atomic || access.order.is_strong();
        // `volatile` has the system's scope, and only one block can reach shared memory.
        let wide = strong && (volatile || space == Space::Shared || access.scope != Scope::Block);
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        Self(
            flag(kind != AccessKind::Read, Self::WRITE)
                | flag(atomic, Self::ATOMIC)
                | flag(strong, Self::STRONG)
                | flag(wide, Self::WIDE)
                | flag(volatile, Self::VOLATILE),
        )
    }

    /// The same, for an access that `--strict` takes for one to data if it is volatile.
    #[inline]
    pub(super) fn strictly(self, is_strict: bool) -> Self {
        if is_strict && self.has(Self::VOLATILE) { Self(self.0 | Self::STRICT) } else { self }
    }

    /// Whether an atomic can race with it.
    #[inline]
    pub(super) fn is_exposed(self) -> bool {
        self.0 & (Self::WIDE | Self::STRICT) != Self::WIDE
    }

    #[inline]
    pub(super) fn has(self, flags: u8) -> bool {
        self.0 & flags == flags
    }

    #[inline]
    pub(super) fn is_plain_read(self) -> bool {
        self.0 == 0
    }

    /// Whether it is a store that replaces what was there.
    #[inline]
    pub(super) fn is_store(self) -> bool {
        self.kind() == AccessKind::Write && !self.is_morally_strong_write()
    }

    /// Whether it writes, and is *morally strong* (the PTX memory model's term) with every other
    /// such write, so that they never race.
    #[inline]
    pub(super) fn is_morally_strong_write(self) -> bool {
        self.has(Self::WRITE | Self::WIDE) && !self.has(Self::VOLATILE)
    }

    #[inline]
    pub(super) fn kind(self) -> AccessKind {
        match (self.has(Self::ATOMIC), self.has(Self::WRITE)) {
            (true, _) => AccessKind::Atomic,
            (_, true) => AccessKind::Write,
            _ => AccessKind::Read,
        }
    }
}

/// Which of a record's lanes touched which of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spread {
    /// Byte `b` is lane `origin + (b >> shift)`'s.
    Stepped { origin: i8, shift: u8 },
    /// Each lane touched all.
    All,
    /// Each byte is some lane's, or all lanes wrote one value. To come after any of them is enough.
    Some,
}

/// The part of a warp's access that fell in one line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// A bit for each byte of the line.
    pub(super) bytes: u64,
    pub(super) block: u32,
    pub(super) tick: Tick,
    pub(super) site: u32,
    pub(super) lanes: Mask,
    pub(super) warp: u8,
    pub(super) flags: AccessFlags,
    pub(super) spread: Spread,
}

impl Record {
    pub(super) fn thread(&self, lane: usize) -> Thread {
        Thread { block: self.block, number: (usize::from(self.warp) * WARP + lane) as u16 }
    }

    pub(super) fn first_thread(&self) -> Thread {
        self.thread(self.lanes.trailing_zeros() as usize)
    }

    /// Whether it is of a copy or a product that only a wait puts in order.
    #[inline]
    pub(super) fn is_asynchronous(&self) -> bool {
        self.tick >= ASYNCHRONOUS
    }

    /// Whose tick it has: its warp's, or an agent's.
    #[inline]
    pub(super) fn actor(&self) -> u16 {
        Agent::of(self.tick).map_or(self.warp.into(), Agent::actor)
    }

    /// Whether one agent does both in turn, so that whoever has waited for `later` has for this.
    #[inline]
    pub(super) fn is_queued_before(&self, later: &Self) -> bool {
        Agent::of(self.tick).is_some_and(|agent| Agent::of(later.tick) == Some(agent))
            && self.block == later.block
            && self.lanes == later.lanes
    }

    /// Adds it to its launch's footprint. Its line holds the global `address`.
    #[inline]
    pub(super) fn trace(&self, tracer: &mut Tracer, address: u64) {
        let is_strong = self.flags.has(AccessFlags::WIDE);
        tracer.touch(self.flags.kind(), is_strong, address, self.bytes, self.site);
    }

    /// The lanes that touched some of `bytes`, which lie together.
    fn lanes_at(&self, bytes: u64) -> Mask {
        let Spread::Stepped { origin, shift } = self.spread else { return self.lanes };
        let lane_of = |byte: u32| (byte >> shift) as i32 + i32::from(origin);
        let low = lane_of(bytes.trailing_zeros());
        let high = lane_of(63 - bytes.leading_zeros());
        span(low as u64, (high - low + 1) as u64) as Mask
    }

    #[inline]
    pub(super) fn bytes_of(&self, lane: usize) -> u64 {
        let Spread::Stepped { origin, shift } = self.spread else { return self.bytes };
        span(((lane as i64 - i64::from(origin)) << shift) as u64, 1 << shift)
    }

    #[inline]
    pub(super) fn same_warp(&self, other: &Self) -> bool {
        self.block == other.block && self.warp == other.warp
    }

    /// Whether the two are from one instruction of one warp, with no synchronisation between.
    #[inline]
    pub(super) fn is_same_step(&self, other: &Self) -> bool {
        self.site == other.site && self.tick == other.tick && self.same_warp(other)
    }

    /// Whether each byte that the two share was touched by one and the same thread.
    #[inline]
    pub(super) fn same_threads(&self, other: &Self) -> bool {
        let alike = matches!(self.spread, Spread::Stepped { .. })
            || (self.lanes == other.lanes && self.lanes.is_power_of_two());
        self.same_warp(other) && self.spread == other.spread && alike && !self.is_asynchronous()
    }

    /// Whether the two need to be ordered.
    #[inline]
    pub(super) fn conflicts(&self, other: &Self) -> bool {
        let either = AccessFlags(self.flags.0 | other.flags.0);
        either.has(AccessFlags::WRITE | AccessFlags::STRICT) || self.conflicts_in_model(other)
    }

    /// Whether they do even without `--strict`.
    #[inline]
    pub(super) fn conflicts_in_model(&self, other: &Self) -> bool {
        let both = AccessFlags(self.flags.0 & other.flags.0);
        let morally_strong = both.has(AccessFlags::WIDE)
            || (both.has(AccessFlags::STRONG) && self.block == other.block);
        // Volatile accesses within a warp are the warp-synchronous idiom that Volta broke.
        let within_warp = both.has(AccessFlags::VOLATILE) && self.same_warp(other);
        let either_writes =
            self.flags.has(AccessFlags::WRITE) || other.flags.has(AccessFlags::WRITE);
        either_writes && (!morally_strong || within_warp)
    }
}

/// Two accesses that nothing orders.
pub(super) struct Race {
    pub(super) earlier: Record,
    pub(super) earlier_lane: usize,
    pub(super) lane: usize,
    /// The first byte that they share, within the line.
    pub(super) byte: u32,
}

/// The first of `lanes` whose access to some of the `shared` bytes does not happen after `old`'s.
pub(super) fn find_race(
    old: &Record,
    new: &Record,
    lanes: Mask,
    shared: u64,
    order: &HappensBefore,
) -> Option<Race> {
    if shared == 0 {
        return None;
    }
    // A `cp.async` that fills its end with zeros is several stores by one thread.
    let own_copy = old.same_warp(new) && old.tick == IN_FLIGHT && new.tick == IN_FLIGHT;
    for lane in lanes_of(lanes) {
        let bytes = new.bytes_of(lane) & shared;
        if bytes == 0 {
            continue;
        }
        let theirs = old.lanes_at(bytes);
        let known = order.known_to(new.warp, lane, old) | Mask::from(own_copy) << lane;
        let races = match old.spread {
            // It is not known which of them touched these bytes, so any gives the benefit of doubt.
            Spread::Some => theirs & known == 0,
            _ => theirs & !known != 0,
        };
        if races {
            let earlier_lane = (theirs & !known).trailing_zeros() as usize;
            return Some(Race { earlier: *old, earlier_lane, lane, byte: bytes.trailing_zeros() });
        }
    }
    None
}
