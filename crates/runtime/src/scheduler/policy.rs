//! The one place that chooses among the jobs that could run, and under `--schedule`, when they do.
//!
//! Any choice gives results that a GPU could give, provided that every job is chosen in the end.
//! By default the oldest goes first. With a seed, each job has a random priority, and work is held
//! back until the host waits for some. What has run at each point of the program then depends on
//! the seed alone, and never on how fast a thread was.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::SequencePoint;

/// Under a seed, one job in this many runs as soon as it is submitted.
const EARLY_ONE_IN: u64 = 4;
/// How long work is held back from a host that neither waits nor submits. It may be polling memory
/// or expecting a host function. Each time that this runs out, it is halved.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// A job's rank among the ready ones. The lowest runs first, and no two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Random(u64),
    Ticket(u64),
}

/// The finaliser of SplitMix64, which is a bijection.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// A random number that differs for each ticket.
fn draw(seed: u64, ticket: u64) -> u64 {
    mix(mix(seed.wrapping_add(0x9E37_79B9_7F4A_7C15)).wrapping_add(ticket))
}

/// The jobs that wait for nothing but their turn.
pub(super) struct Ready {
    seed: Option<u64>,
    /// Sorted by rank.
    jobs: VecDeque<(Rank, SequencePoint)>,
}

impl Ready {
    pub fn new(seed: Option<u64>) -> Self {
        Self { seed, jobs: VecDeque::new() }
    }

    /// The rank of a new job. One that has stalled goes by a new ticket, and so behind all others.
    pub fn rank(&self, ticket: u64) -> Rank {
        self.seed.map_or(Rank::Ticket(ticket), |seed| Rank::Random(draw(seed, ticket)))
    }

    /// Whether a job should not be held back.
    pub fn is_early(&self, ticket: u64) -> bool {
        // Priorities are decided by the high bits, and this by the low ones.
        self.seed.is_none_or(|seed| draw(seed, ticket).is_multiple_of(EARLY_ONE_IN))
    }

    pub fn insert(&mut self, rank: Rank, job: SequencePoint) {
        self.jobs.insert(self.position(rank), (rank, job));
    }

    pub fn remove(&mut self, rank: Rank) {
        let removed = self.jobs.remove(self.position(rank));
        debug_assert!(removed.is_some_and(|(it, _)| it == rank), "only a ready job gets a turn");
    }

    fn position(&self, rank: Rank) -> usize {
        self.jobs.partition_point(|&(other, _)| other < rank)
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The job that runs next, of those that are `eligible`.
    pub fn choose(&self, eligible: impl Fn(SequencePoint) -> bool) -> Option<SequencePoint> {
        self.jobs.iter().map(|&(_, job)| job).find(|&job| eligible(job))
    }
}

/// Holds work back under a seed.
pub(super) struct Hold {
    /// What threads are waiting for, each with the number of its wait.
    awaited: Vec<(u64, SequencePoint)>,
    /// Since when the host has done nothing about the work that is held.
    idle_since: Option<Instant>,
    patience: Duration,
    /// Whether that has run out, and the work is still unfinished.
    is_lifted: bool,
}

impl Hold {
    pub fn new() -> Self {
        Self { awaited: Vec::new(), idle_since: None, patience: FIRST_PATIENCE, is_lifted: false }
    }

    /// Whether no job may start.
    pub fn applies(&self, is_reached: impl Fn(SequencePoint) -> bool) -> bool {
        !self.is_lifted && self.awaited.iter().all(|&(_, end)| is_reached(end))
    }

    pub fn begin_wait(&mut self, wait: u64, ends: &[SequencePoint]) {
        self.awaited.extend(ends.iter().map(|&end| (wait, end)));
    }

    pub fn end_wait(&mut self, wait: u64) {
        self.awaited.retain(|&(other, _)| other != wait);
        self.note_activity();
    }

    pub fn note_activity(&mut self) {
        self.idle_since = None;
    }

    /// A worker has found work that is held.
    pub fn note_idleness(&mut self) {
        if self.idle_since.get_or_insert_with(Instant::now).elapsed() >= self.patience {
            self.patience /= 2;
            self.idle_since = None;
            self.is_lifted = true;
        }
    }

    /// No work is left.
    pub fn restore(&mut self) {
        self.is_lifted = false;
    }
}
