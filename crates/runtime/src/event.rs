//! Events: points in a stream that other streams and the host can wait for, and time.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::capture::Position;
use crate::queue::Mark;
use crate::{Context, Error, lock};

/// A point in a stream's work. Recording it again moves it, but not for those who already wait. Clones are one event.
#[derive(Clone, Default)]
pub struct Event(Arc<Mutex<Record>>);

#[derive(Clone, Default)]
pub(crate) enum Record {
    #[default]
    Never,
    Queued {
        context: Arc<Context>,
        /// `None` when the stream was idle.
        mark: Option<Mark>,
        time: Arc<OnceLock<Instant>>,
    },
    Captured(Position),
}

impl Event {
    /// An event that was never recorded, which counts as reached.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn get(&self) -> Record {
        lock(&self.0).clone()
    }

    pub(crate) fn set(&self, record: Record) {
        *lock(&self.0) = record;
    }

    /// Whether two values are clones of one event.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the work before the event has finished.
    pub fn is_reached(&self) -> Result<bool, Error> {
        self.ask(|context, marks| context.runtime().queue.poll(marks))
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result<(), Error> {
        let wait = |context: &Context, marks: &[Mark]| {
            context.runtime().queue.wait(marks);
            true
        };
        self.ask(wait).map(drop)
    }

    fn ask(&self, reached: impl FnOnce(&Context, &[Mark]) -> bool) -> Result<bool, Error> {
        match self.get() {
            Record::Never => Ok(true),
            Record::Captured(position) => {
                Err(position.capture.invalidate(crate::CaptureError::CapturedEvent))
            }
            Record::Queued { context, mark, .. } => {
                let reached = reached(&context, mark.as_slice());
                context.check().map(|()| reached)
            }
        }
    }

    /// When the event was reached, or `None` while its work is unfinished.
    pub fn time(&self) -> Result<Option<Instant>, Error> {
        let reached = self.is_reached()?;
        match self.get() {
            Record::Queued { time, .. } => Ok(time.get().copied().filter(|_| reached)),
            _ => Err(Error::NotRecorded),
        }
    }
}
