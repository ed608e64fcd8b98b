//! What the public types ask of a device. They check every argument first, so both devices refuse
//! the same things in the same words.

pub(crate) mod cpu;
pub(crate) mod gpu;
pub(crate) mod ptx;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Launch, Result, TextureOptions};

/// A device. Its copies wait for all earlier work.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;
    fn is_gpu(&self) -> bool;
    /// Its compute capability as one number, which chooses among the entries of a fatbin.
    fn architecture(&self) -> u32;
    fn load(&self, name: &str, ptx: &str) -> Result<Arc<dyn Program>>;
    /// Allocates zeroed memory.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Region>>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;
    /// Makes a texture over `memory`, or with storage of its own.
    fn texture(
        &self,
        options: &TextureOptions,
        memory: Option<Arc<dyn Region>>,
    ) -> Result<Arc<dyn Sampled>>;
    fn stream(&self) -> Result<Box<dyn Queue>>;
    /// Its checker and profiler, if either is on.
    fn monitor(&self) -> Option<&softwarp_check::Monitor> {
        None
    }
    fn synchronize(&self) -> Result<()>;
}

/// Device memory that stays valid until this is dropped.
pub(crate) trait Region: Send + Sync {
    fn address(&self) -> u64;
}

/// Memory that belongs to something else: a module's variable, or a part of a buffer.
pub(crate) struct Borrowed<Owner> {
    pub(crate) address: u64,
    pub(crate) _owner: Owner,
}

impl<Owner: Send + Sync> Region for Borrowed<Owner> {
    fn address(&self) -> u64 {
        self.address
    }
}

/// A loaded module.
pub(crate) trait Program: Send + Sync {
    fn image(&self) -> &ptx::Image;
    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>>;
    /// A variable's memory and its size in bytes.
    fn variable(self: Arc<Self>, name: &str) -> Result<(Arc<dyn Region>, usize)>;
    fn bind_texture(&self, name: &str, texture: &dyn Sampled) -> Result<()>;
}

/// A kernel.
pub(crate) trait Function: Send + Sync {
    /// `address` as a pointer of 32 bits, if the kernel's module has those and one can reach it.
    fn short_pointer(&self, address: u64) -> Option<u32>;
    /// `arguments` have the number and the sizes of the kernel's parameters.
    fn launch(&self, queue: Option<&dyn Queue>, launch: Launch, arguments: &[&[u8]]) -> Result<()>;
}

/// A texture.
pub(crate) trait Sampled: Any + Send + Sync {
    fn handle(&self) -> u64;
    fn write(&self, bytes: &[u8]) -> Result<()>;
}

/// A stream.
pub(crate) trait Queue: Any + Send + Sync {
    /// It has done with `bytes` when it returns.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;
    fn record(&self) -> Result<Arc<dyn Mark>>;
    fn wait(&self, event: &dyn Mark) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
}

/// An event.
pub(crate) trait Mark: Any + Send + Sync {
    fn is_reached(&self) -> Result<bool>;
    fn synchronize(&self) -> Result<()>;
    /// Both have been reached. It is zero if `start` was the later.
    fn since(&self, start: &dyn Mark) -> Result<Duration>;
}

/// Recovers a backend's own type from a texture, a stream or an event that it made.
fn own<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| Error::invalid("the object belongs to another device"))
}
