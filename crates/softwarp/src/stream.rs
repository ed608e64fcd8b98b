//! Queues of launches.

use std::fmt;

use crate::backend::Queue;
use crate::{Arg, Device, Kernel, Launch, Result};

/// A queue whose launches run in order, and may overlap with those of other streams.
///
/// Copies and [`Kernel::launch`] wait for all streams, and all streams wait for them.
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

    /// Makes this stream's later launches wait for those that `other` holds now.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        self.device.owns(&other.device, "the other stream")?;
        self.inner.wait_for(&*other.inner)
    }

    /// Waits for this stream's launches.
    pub fn synchronize(&self) -> Result<()> {
        self.inner.synchronize()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device).finish()
    }
}
