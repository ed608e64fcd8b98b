//! The device that a tool runs on, and who hears how far it is.

use softwarp::{Device, Module};

use crate::{Error, Result};

/// The CPU or a GPU. The kernels are the same on both; only their launch shapes differ.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) device: Device,
}

impl Target {
    /// Opens the CPU, with the settings of the `SOFTWARP_*` variables.
    pub fn cpu() -> Result<Self> {
        Ok(Self { device: Device::cpu()? })
    }

    /// Opens the first NVIDIA GPU.
    pub fn gpu() -> Result<Self> {
        Ok(Self { device: Device::gpu()? })
    }

    /// Picks the value that suits this kind of device.
    pub(crate) fn choose<T>(&self, on_cpu: T, on_gpu: T) -> T {
        if self.device.is_gpu() { on_gpu } else { on_cpu }
    }

    pub(crate) fn load(&self, (name, ptx): (&str, &str)) -> Result<Module> {
        Ok(self.device.load_named(name, ptx)?)
    }
}

/// The name and text of a file in `kernels/`.
macro_rules! ptx {
    ($name:literal) => {
        ($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name)))
    };
}
pub(crate) use ptx;

/// Hears how far long work has come, and may stop it.
pub trait Progress {
    /// Reports that `done` of `total` are done, counted in `unit`.
    fn advance(&mut self, done: u64, total: Option<u64>, unit: &str);

    /// Fails once the work should stop.
    fn check(&self) -> Result<()> {
        if self.is_interrupted() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Whether the work should stop.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// Listens to nothing.
impl Progress for () {
    fn advance(&mut self, _: u64, _: Option<u64>, _: &str) {}
}
