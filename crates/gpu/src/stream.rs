//! Streams, and events in them.

use std::sync::Arc;

use softwarp_abi::{
    CU_EVENT_DEFAULT, CU_EVENT_WAIT_DEFAULT, CU_STREAM_DEFAULT, CUDA_ERROR_NOT_READY,
};

use crate::driver::Handle;
use crate::{Context, Error, Result};

/// A queue of launches and copies.
pub struct Stream {
    context: Arc<Context>,
    pub(crate) handle: Handle,
}

impl Stream {
    /// Creates a stream that is ordered with the default stream.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: `handle` is a local.
        context.enter(|driver| unsafe { driver.cuStreamCreate(&mut handle, CU_STREAM_DEFAULT) })?;
        Ok(Self { context: context.clone(), handle })
    }

    /// Waits for the stream's work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.context.enter(|driver| unsafe { driver.cuStreamSynchronize(self.handle) })
    }

    /// Copies to the device after the stream's work, and waits for that.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver reads exactly the slice, and has done so when the wait ends.
        self.context.enter(|driver| unsafe {
            driver.cuMemcpyHtoDAsync_v2(address, bytes.as_ptr(), bytes.len(), self.handle)?;
            driver.cuStreamSynchronize(self.handle)
        })
    }

    /// Copies from the device after the stream's work, and waits for that.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the driver writes exactly the slice, and has done so when the wait ends.
        self.context.enter(|driver| unsafe {
            driver.cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), address, bytes.len(), self.handle)?;
            driver.cuStreamSynchronize(self.handle)
        })
    }

    /// Queues a copy within the device.
    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks both device ranges.
        self.context
            .enter(|driver| unsafe { driver.cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle) })
    }

    /// Marks the end of what the stream holds now.
    pub fn record(&self) -> Result<Event> {
        let context = &self.context;
        let mut handle = Handle::default();
        // SAFETY: `handle` is a local.
        context.enter(|driver| unsafe { driver.cuEventCreate(&mut handle, CU_EVENT_DEFAULT) })?;
        let event = Event { context: context.clone(), handle };
        // SAFETY: the event and the stream are alive.
        context.enter(|driver| unsafe { driver.cuEventRecord(handle, self.handle) })?;
        Ok(event)
    }

    /// Makes later work on this stream wait for an event.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive, and an event may be destroyed while it is waited for.
        self.context.enter(|driver| unsafe {
            driver.cuStreamWaitEvent(self.handle, event.handle, CU_EVENT_WAIT_DEFAULT)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: we own the stream; the driver lets its queued work finish.
        let _ = self.context.enter(|driver| unsafe { driver.cuStreamDestroy_v2(self.handle) });
    }
}

/// A point in a stream.
pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

impl Event {
    /// Whether the work before it has finished.
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        match self.context.enter(|driver| unsafe { driver.cuEventQuery(self.handle) }) {
            Err(Error::Call { code: CUDA_ERROR_NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.context.enter(|driver| unsafe { driver.cuEventSynchronize(self.handle) })
    }

    /// The time from `start` to this event, both of which have been reached. It may be negative.
    pub fn milliseconds_since(&self, start: &Event) -> Result<f32> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the result is a local.
        self.context.enter(|driver| unsafe {
            driver.cuEventElapsedTime(&mut milliseconds, start.handle, self.handle)
        })?;
        Ok(milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we own the event; the driver keeps it for whatever still waits for it.
        let _ = self.context.enter(|driver| unsafe { driver.cuEventDestroy_v2(self.handle) });
    }
}
