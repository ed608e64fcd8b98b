//! Points in a stream.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Mark;
use crate::{Device, Result};

/// The point in a stream at which [`Stream::record`](crate::Stream::record) was called. The host
/// and other streams can wait for it. Clones are the same point.
#[derive(Clone)]
pub struct Event {
    pub(crate) inner: Arc<dyn Mark>,
    pub(crate) device: Device,
}

impl Event {
    /// Whether the work before the event has finished. It does not wait.
    pub fn is_reached(&self) -> Result<bool> {
        self.inner.is_reached()
    }

    /// Waits for the work before the event.
    pub fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }

    /// Waits for both events, and gives the time from `start` to this one, or zero if `start` was
    /// reached later.
    pub fn duration_since(&self, start: &Event) -> Result<Duration> {
        self.device.owns(&start.device, "the other event")?;
        start.synchronize()?;
        self.synchronize()?;
        self.inner.since(&*start.inner)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.device).finish()
    }
}
