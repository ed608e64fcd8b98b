//! Vector clocks over chains of operations.
//!
//! A *chain* is a sequence of operations, each of which happens before the next. It is not a
//! stream: an operation extends any chain whose last member it follows. So clocks are as wide as
//! the program is concurrent, however many streams and graph nodes it has had.

/// An operation's place on its chain. Ticks count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) chain: usize,
    pub(super) tick: u64,
}

/// The latest operation of each chain that is in the past, sorted by chain.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Vec<Stamp>);

impl Clock {
    pub(super) fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.0.iter().copied()
    }

    fn position(&self, chain: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&chain, |stamp| stamp.chain)
    }

    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        self.position(stamp.chain).is_ok_and(|at| self.0[at].tick >= stamp.tick)
    }

    pub(super) fn add(&mut self, stamp: Stamp) {
        match self.position(stamp.chain) {
            Ok(at) => self.0[at].tick = self.0[at].tick.max(stamp.tick),
            Err(at) => self.0.insert(at, stamp),
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        for stamp in other.stamps() {
            self.add(stamp);
        }
    }

    /// Leaves out what `host` knows, which every later operation has from there.
    pub(super) fn trim(&mut self, host: &HostClock) {
        self.0.retain(|&stamp| !host.knows(stamp));
    }
}

/// What the host has waited for: a tick for each chain.
#[derive(Clone, Debug, Default)]
pub(super) struct HostClock(Vec<u64>);

impl HostClock {
    pub(super) fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.0.iter().enumerate().map(|(chain, &tick)| Stamp { chain, tick })
    }

    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        stamp.tick <= self.0.get(stamp.chain).copied().unwrap_or(0)
    }

    pub(super) fn join(&mut self, clock: &Clock) {
        for Stamp { chain, tick } in clock.stamps() {
            if self.0.len() <= chain {
                self.0.resize(chain + 1, 0);
            }
            self.0[chain] = self.0[chain].max(tick);
        }
    }
}
