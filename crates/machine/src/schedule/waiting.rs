//! The clusters that are out of the plain order: parked, preempted, or given back unstarted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::Engine;
use super::cluster::Cluster;

/// A parked cluster is taken to be stuck after so many turns in which nothing changed anywhere.
const STILL_TURNS: u32 = 2;

pub(super) struct Waiting<I: Engine, C: Engine> {
    pub parked: VecDeque<Box<Cluster<I, C>>>,
    /// Those that a seeded schedule has stopped for no reason of their own.
    #[allow(clippy::vec_box, reason = "a cluster stays in its box from list to list")]
    pub preempted: Vec<Box<Cluster<I, C>>>,
    /// The clusters that were ever parked and have not ended.
    pub resident: BTreeSet<u64>,
    /// The ends, by start, of runs that threads took and then gave back.
    pub returned: BTreeMap<u64, u64>,
    /// Whether a fresh cluster had the last turn, rather than a parked one.
    pub started_last: bool,
    /// A parked cluster has just ended, so the next in a chain of waits can probably end too.
    pub draining: bool,
    pub stillness: Stillness,
}

impl<I: Engine, C: Engine> Waiting<I, C> {
    pub fn new() -> Self {
        Self {
            parked: VecDeque::new(),
            preempted: Vec::new(),
            resident: BTreeSet::new(),
            returned: BTreeMap::new(),
            started_last: false,
            draining: false,
            stillness: Stillness::default(),
        }
    }

    /// From the lowest returned cluster to the highest, if there is any.
    pub fn returned_span(&self) -> Option<Range<u64>> {
        Some(*self.returned.first_key_value()?.0..*self.returned.last_key_value()?.1)
    }

    /// Takes the highest returned cluster up to `limit`, which is not below the lowest.
    pub fn take_returned(&mut self, limit: u64) -> Range<u64> {
        let run = self.returned.range(..=limit).next_back();
        let (&start, &end) = run.expect("a returned cluster is at or below the limit");
        let number = limit.min(end - 1);
        self.returned.remove(&start);
        for rest in [start..number, number + 1..end] {
            if !rest.is_empty() {
                self.returned.insert(rest.start, rest.end);
            }
        }
        number..number + 1
    }

    /// Whether `room` clusters wait below the lowest that has not begun.
    pub fn fill(&self, room: usize) -> bool {
        let lowest = self.returned_span().map_or(u64::MAX, |span| span.start);
        self.resident.len() >= room && self.resident.range(..lowest).count() >= room
    }
}

/// Finds that parked clusters have stopped changing.
#[derive(Default)]
pub(super) struct Stillness {
    /// Each cluster's state at the end of its last turn.
    digests: BTreeMap<u64, u64>,
    /// The turns that each has had since any cluster changed.
    turns: BTreeMap<u64, u32>,
    /// How many have had [`STILL_TURNS`].
    stuck: usize,
}

impl Stillness {
    /// Takes the state in which a cluster's turn ended, and gives how many clusters are stuck.
    pub fn observe(&mut self, cluster: u64, digest: u64) -> usize {
        if self.digests.insert(cluster, digest) != Some(digest) {
            self.disturb();
            return 0;
        }
        let turns = self.turns.entry(cluster).or_default();
        *turns = turns.saturating_add(1);
        self.stuck += usize::from(*turns == STILL_TURNS);
        self.stuck
    }

    /// Something has happened that may end a wait.
    pub fn disturb(&mut self) {
        self.turns.clear();
        self.stuck = 0;
    }
}
