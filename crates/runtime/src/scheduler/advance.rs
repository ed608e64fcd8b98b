//! Running work ahead of the host, as far as it can get without the host's help.
//!
//! Unlike a wait, this may not run a job on the calling thread: the job could turn out to need
//! something that the thread has yet to do.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::{Scheduler, Scope, SequencePoint, Task};
use crate::lock;

/// How often the caller looks whether the work has got stuck.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// After this many looks, a host function is taken to be waiting for the program.
const HOST_FUNCTION_LOOKS: u32 = 10;

impl<T: Task> Scheduler<T> {
    /// Whether the seed, if there is one, has this job run as soon as it is submitted.
    pub fn runs_early(&self, job: SequencePoint) -> bool {
        lock(&self.state).jobs.ready.is_early(job.ticket())
    }

    /// Returns once a scope's work has finished, or waits for something that has not happened.
    pub fn advance(self: &Arc<Self>, scope: Scope) {
        let mut state = lock(&self.state);
        let mut ends = state.jobs.ends(scope);
        let wait = state.begin_wait(&ends);
        let first_turn = state.turns;
        let first_stall = state.stalls;
        let mut looks_left = HOST_FUNCTION_LOOKS;
        while let Some(&end) = ends.last().filter(|_| !state.closed && !state.is_short_of_threads) {
            if state.jobs.is_reached(end) {
                ends.pop();
                continue;
            }
            if state.next_to_start().is_some() {
                self.flush(&mut state);
            } else {
                let is_stuck = match state.holder {
                    // The work waits for a word, or for a host function that has lost its turn.
                    None => true,
                    Some(holder) if holder.is_revocable => {
                        looks_left -= 1;
                        looks_left == 0 || state.turns == first_turn
                    }
                    // A kernel has stalled, and no other job could be what it waits for.
                    Some(_) => {
                        let is_new = |job| !state.jobs.get(job).has_started();
                        state.stalls != first_stall && state.jobs.ready.choose(is_new).is_none()
                    }
                };
                if is_stuck {
                    break;
                }
            }
            state.jobs.get_mut(end).is_awaited = true;
            let woken = self.progress.wait_timeout(state, LOOK_INTERVAL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.end_wait(wait);
        self.wake_worker(&mut state);
    }
}
