//! Queues of launches and copies.

use std::fmt;

use bytemuck::Pod;

use crate::backend::Queue;
use crate::{Arg, Buffer, Device, Event, Kernel, Launch, Result};

/// A queue whose launches and copies run in order, and may overlap with those of other streams.
///
/// The copies of [`Buffer`] and [`Kernel::launch`] wait for all streams, and all streams wait for
/// them. To copy part of a buffer here, give a [`Buffer::slice`].
pub struct Stream {
    pub(crate) inner: Box<dyn Queue>,
    pub(crate) device: Device,
}

impl Stream {
    /// Queues a launch on this stream; see [`Kernel::launch`].
    pub fn launch(&self, kernel: &Kernel, launch: Launch, args: &[&dyn Arg]) -> Result<()> {
        self.device.owns(&kernel.module.device, "the kernel")?;
        kernel.launch_in(Some(&*self.inner), launch, args)
    }

    /// Replaces a buffer's values, after this stream's earlier work. The lengths must be equal.
    ///
    /// It has done with `values` when it returns, so it may wait for this stream.
    pub fn write<T: Pod>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        self.device.owns(&buffer.device, "the buffer")?;
        buffer.has_length(values.len())?;
        self.inner.write(buffer.address(), bytemuck::cast_slice(values))
    }

    /// Waits for this stream alone, and fills `values` from a buffer of the same length.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>, values: &mut [T]) -> Result<()> {
        self.device.owns(&buffer.device, "the buffer")?;
        buffer.has_length(values.len())?;
        self.inner.read(buffer.address(), bytemuck::cast_slice_mut(values))
    }

    /// Queues a copy, and returns without waiting for it; see [`Buffer::copy_from`].
    pub fn copy<T: Pod>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        self.device.owns(&to.device, "the destination buffer")?;
        to.check_source(from)?;
        self.inner.copy(to.address(), from.address(), to.bytes())
    }

    /// Marks the end of the work that this stream holds now.
    pub fn record(&self) -> Result<Event> {
        Ok(Event { inner: self.inner.record()?, device: self.device.clone() })
    }

    /// Makes this stream's later work wait for an event. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.device.owns(&event.device, "the event")?;
        self.inner.wait(&*event.inner)
    }

    /// Makes this stream's later work wait for what `other` holds now.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        self.device.owns(&other.device, "the other stream")?;
        self.wait(&other.record()?)
    }

    /// Waits for this stream's work.
    pub fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device).finish()
    }
}
