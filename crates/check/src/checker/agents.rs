//! Hopper's asynchronous operations, as actors of their own in happens-before.
//!
//! A bulk copy or a `wgmma` starts after all that its thread knows, but nothing comes after it until
//! a wait says so. So its records carry the tick of an *agent*, which stands for a queue whose
//! operations complete in order, and a wait adds that agent to the waiting thread's clock.

use rustc_hash::FxHashMap;
use softwarp_machine::WARP;

use super::clock::Tick;

/// Ticks from here on are agents'. The next bits name the agent, and the rest count.
pub(super) const ASYNCHRONOUS: Tick = 1 << 31;
const COUNT_BITS: u32 = 21;
/// An agent that runs out of counts stays at the last, where all is ordered.
const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;

/// The actors of a block are its warps, then three agents for each warp, then `mbarrier`s.
const PRODUCTS: u16 = WARP as u16;
const BULK_READS: u16 = 2 * WARP as u16;
const BULK_WRITES: u16 = 3 * WARP as u16;
const MBARRIERS: u16 = 4 * WARP as u16;
/// The last number that a tick has room for is [`super::order::IN_FLIGHT`]'s.
const ACTORS: u16 = (ASYNCHRONOUS >> COUNT_BITS) as u16 - 1;

/// One queue of asynchronous operations that a block has issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Agent(u16);

/// What an agent does, which decides how it is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Product,
    /// A bulk copy to global memory reads its source.
    BulkRead,
    /// It writes its destination.
    BulkWrite,
    /// A bulk copy counts its bytes on an `mbarrier`.
    Counted,
}

impl Agent {
    pub(super) fn products(warp: usize) -> Self {
        Self(PRODUCTS + warp as u16)
    }

    pub(super) fn bulk_reads(warp: usize) -> Self {
        Self(BULK_READS + warp as u16)
    }

    pub(super) fn bulk_writes(warp: usize) -> Self {
        Self(BULK_WRITES + warp as u16)
    }

    /// The agent whose tick this is, unless it is a thread's or a `cp.async`'s.
    #[inline]
    pub(super) fn of(tick: Tick) -> Option<Self> {
        let number = (tick.checked_sub(ASYNCHRONOUS)? >> COUNT_BITS) as u16;
        (number < ACTORS).then_some(Self(number))
    }

    /// Its number among the block's actors.
    #[inline]
    pub(super) fn actor(self) -> u16 {
        self.0
    }

    /// The tick of its group or its copy with this number, from 1.
    pub(super) fn tick(self, count: u32) -> Tick {
        ASYNCHRONOUS | Tick::from(self.0) << COUNT_BITS | count.min(MAX_COUNT)
    }

    pub(super) fn work(self) -> Work {
        match self.0 {
            ..BULK_READS => Work::Product,
            BULK_READS..BULK_WRITES => Work::BulkRead,
            BULK_WRITES..MBARRIERS => Work::BulkWrite,
            _ => Work::Counted,
        }
    }
}

/// The agents of the `mbarrier`s that a block's copies have named.
#[derive(Default)]
pub(super) struct Mbarriers {
    agents: FxHashMap<u64, Agent>,
    /// How many copies the block has counted on any.
    copies: u32,
}

impl Mbarriers {
    pub(super) fn clear(&mut self) {
        if self.copies != 0 {
            *self = Self::default();
        }
    }

    /// The tick of a new copy that counts on the `mbarrier` at a place. Past the last agent, places
    /// share one, which orders more.
    pub(super) fn issue(&mut self, place: u64) -> Tick {
        let fresh = MBARRIERS + (self.agents.len() % usize::from(ACTORS - MBARRIERS)) as u16;
        self.copies = self.copies.saturating_add(1);
        self.agents.entry(place).or_insert(Agent(fresh)).tick(self.copies)
    }
}
