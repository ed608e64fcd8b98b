//! Events: points in a stream that other streams and the host can wait for, and time.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use softwarp_check::streams::Point;

use crate::capture::Position;
use crate::scheduler::{Scope, SequencePoint};
use crate::{CaptureError, Context, Error, lock};

/// A point in a stream's work. Recording it again moves it, but not for those who already wait.
/// Clones are one event.
#[derive(Clone, Default)]
pub struct Event(Arc<Mutex<Record>>);

#[derive(Clone, Default)]
pub(crate) enum Record {
    #[default]
    Never,
    Queued {
        context: Arc<Context>,
        /// `None` when the stream was idle.
        point: Option<SequencePoint>,
        time: Arc<OnceLock<Instant>>,
        /// The same point, as the checker knows it.
        checked: Option<Arc<Point>>,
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

    /// What a graph's node that waits for the event must wait for.
    pub(crate) fn point(&self) -> Result<Option<SequencePoint>, Error> {
        match self.get() {
            Record::Never => Ok(None),
            Record::Queued { point, .. } => Ok(point),
            Record::Captured(_) => Err(CaptureError::CapturedEvent.into()),
        }
    }

    /// Where the checker knows it to stand.
    pub(crate) fn checked_point(&self) -> Option<Arc<Point>> {
        match &*lock(&self.0) {
            Record::Queued { checked, .. } => checked.clone(),
            Record::Never | Record::Captured(_) => None,
        }
    }

    /// Whether two values are clones of one event.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Fails, and invalidates the capture, if the event was last recorded in one.
    pub fn refuse_captured(&self) -> Result<(), Error> {
        match self.get() {
            Record::Captured(at) => Err(at.capture.invalidate(CaptureError::CapturedEvent)),
            _ => Ok(()),
        }
    }

    /// Whether the work before the event has finished.
    pub fn is_reached(&self) -> Result<bool, Error> {
        self.ask(|context, scope| context.runtime().scheduler.poll(scope))
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result<(), Error> {
        let wait = |context: &Context, scope| {
            context.runtime().scheduler.wait(scope);
            true
        };
        self.ask(wait).map(drop)
    }

    fn ask(&self, reached: impl FnOnce(&Context, Scope) -> bool) -> Result<bool, Error> {
        match self.get() {
            Record::Never => Ok(true),
            Record::Captured(position) => {
                Err(position.capture.invalidate(CaptureError::CapturedEvent))
            }
            Record::Queued { context, point, checked, .. } => {
                let reached = point.is_none_or(|point| reached(&context, Scope::Until(point)));
                context.runtime().observe(checked.as_deref().filter(|_| reached));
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
