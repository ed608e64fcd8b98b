//! The one place that chooses among the jobs that could run.

use std::collections::BTreeMap;

use super::SequencePoint;

/// The jobs that wait for nothing but their turn.
#[derive(Default)]
pub(super) struct Ready {
    /// By ticket. A job has the one that it got when it was submitted, or when it last stalled.
    jobs: BTreeMap<u64, SequencePoint>,
}

impl Ready {
    pub fn insert(&mut self, ticket: u64, job: SequencePoint) {
        self.jobs.insert(ticket, job);
    }

    pub fn remove(&mut self, ticket: u64) {
        let removed = self.jobs.remove(&ticket);
        debug_assert!(removed.is_some(), "only a ready job gets a turn");
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The job that runs next, of those that are `eligible`.
    ///
    /// Any choice gives results that a GPU could give, provided that every job is chosen in the
    /// end. Taking the lowest ticket does that, and makes runs repeat: unless something stalls,
    /// jobs run in the order in which they were submitted, whenever the host got round to that.
    pub fn choose(&self, eligible: impl Fn(SequencePoint) -> bool) -> Option<SequencePoint> {
        self.jobs.values().copied().find(|&job| eligible(job))
    }
}
