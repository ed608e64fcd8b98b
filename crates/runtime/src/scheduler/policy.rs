//! The one place that chooses among the jobs that could run.

use std::collections::VecDeque;

use super::SequencePoint;

/// The jobs that wait for nothing but their turn.
#[derive(Default)]
pub(super) struct Ready {
    /// Sorted by ticket. A job has the one that it got when it was submitted, or last stalled.
    jobs: VecDeque<(u64, SequencePoint)>,
}

impl Ready {
    pub fn insert(&mut self, ticket: u64, job: SequencePoint) {
        self.jobs.insert(self.position(ticket), (ticket, job));
    }

    pub fn remove(&mut self, ticket: u64) {
        let removed = self.jobs.remove(self.position(ticket));
        debug_assert!(removed.is_some_and(|(it, _)| it == ticket), "only a ready job gets a turn");
    }

    fn position(&self, ticket: u64) -> usize {
        self.jobs.partition_point(|&(other, _)| other < ticket)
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
        self.jobs.iter().map(|&(_, job)| job).find(|&job| eligible(job))
    }
}
