//! Stops launches that run past the time limit.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use softwarp_machine::{Stop, StopReason};

use crate::{Error, lock};

/// When each running launch began, and the flag that stops it.
type Running = Mutex<Vec<(Instant, Arc<Stop>)>>;

/// A thread that sleeps until the oldest running launch is due. All have the same limit, so a new
/// launch is never due before the thread wakes, and need not wake it.
pub(crate) struct Watchdog {
    limit: Duration,
    running: Arc<Running>,
    /// Dropping it ends the thread.
    _alive: Sender<()>,
}

/// The thread does not wake more often than this, however short the limit.
const MIN_SLEEP: Duration = Duration::from_millis(1);

impl Watchdog {
    pub fn new(limit: Duration) -> Result<Self, Error> {
        let running = Arc::<Running>::default();
        let (alive, ended) = channel();
        let watched = running.clone();
        let stop_overdue = move || {
            let mut sleep = limit;
            for (start, stop) in lock(&watched).iter() {
                match limit.checked_sub(start.elapsed()) {
                    Some(left) => sleep = sleep.min(left),
                    None => stop.raise(StopReason::Timeout),
                }
            }
            sleep.max(MIN_SLEEP)
        };
        let watch =
            move || while ended.recv_timeout(stop_overdue()) == Err(RecvTimeoutError::Timeout) {};
        let thread = std::thread::Builder::new().name("softwarp-timer".into());
        thread.spawn(watch).map_err(|error| {
            Error::Internal(format!(
                "cannot start the thread that enforces the time limit: {error}"
            ))
        })?;
        Ok(Self { limit, running, _alive: alive })
    }

    /// Calls `run`, and raises `stop` if that takes too long.
    pub fn watch<T, E>(
        &self,
        stop: &Arc<Stop>,
        run: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let start = Instant::now();
        lock(&self.running).push((start, stop.clone()));
        let outcome = run();
        let mut running = lock(&self.running);
        running.retain(|(since, other)| *since != start || !Arc::ptr_eq(other, stop));
        // A launch that finished just in time must not stop the next one. But the flag may be meant
        // for the work that this launch is nested in.
        let is_meant_for_another = running
            .iter()
            .any(|(since, other)| Arc::ptr_eq(other, stop) && since.elapsed() > self.limit);
        if outcome.is_ok() && stop.reason() == Some(StopReason::Timeout) && !is_meant_for_another {
            stop.clear();
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_launch_that_ends_well_leaves_the_outer_work_stopped() {
        let watchdog = Watchdog::new(Duration::from_millis(50)).unwrap();
        let stop = Arc::new(Stop::default());
        let until_stopped = || {
            while stop.reason().is_none() {
                std::thread::sleep(MIN_SLEEP);
            }
            Ok::<(), ()>(())
        };
        let outer = || watchdog.watch(&stop, until_stopped).map(|()| stop.reason());
        assert_eq!(watchdog.watch(&stop, outer), Ok(Some(StopReason::Timeout)));
        assert_eq!(stop.reason(), None);
    }
}
