//! What the public types ask of a device. They check every argument first, so both devices refuse
//! the same things in the same words.

pub(crate) mod cpu;
pub(crate) mod gpu;
pub(crate) mod ptx;

use std::any::Any;
use std::sync::Arc;

use crate::{Error, Launch, Result, TextureOptions};

/// A device. Its copies wait for all earlier work.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;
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

/// A variable's memory, which lasts as long as its module.
struct Variable {
    address: u64,
    _module: Arc<dyn Program>,
}

impl Region for Variable {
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
    fn wait_for(&self, other: &dyn Queue) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
}

/// Recovers a backend's own type from a texture or a stream that it made.
fn own<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| Error::invalid("the object belongs to another device"))
}
