//! What NVML and `nvidia-smi` say of a device.

use cuda::libraries;
use softwarp_runtime::{Capability, Error, Settings};

/// The release of NVIDIA's driver that came with the CUDA version below.
pub const DRIVER_VERSION: &str = "580.00";
/// The version of CUDA that the driver reports, as 1000 × major + 10 × minor.
pub const CUDA_VERSION: i32 = softwarp_abi::CUDA_VERSION as i32;
/// Every clock's rate, as the driver reports it too.
pub const CLOCK_MEGAHERTZ: u32 = 1000;
/// There are no sensors, so every reading is 0. Programs divide by the limits, which are nominal.
pub const POWER_LIMIT_WATTS: u32 = 100;

/// A device. `CUDA_VISIBLE_DEVICES` does not apply here, as with NVIDIA's tools.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// Its number.
    pub index: u32,
    /// Its compute capability.
    pub capability: Capability,
}

impl Device {
    /// All that the environment asks for. This does not start the driver, so the process may fork.
    pub fn all() -> Result<Vec<Self>, Error> {
        let Settings { devices, capability, .. } = Settings::from_env()?;
        Ok((0..devices).map(|index| Self { index, capability }).collect())
    }

    /// Its product name.
    pub fn name(self) -> &'static str {
        libraries::DEVICE_NAME
    }

    /// Its UUID, in the form `GPU-01234567-89ab-…`.
    pub fn uuid(self) -> String {
        let digits = format!("{:032x}", u128::from_be_bytes(libraries::uuid(self.index)));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
        format!("GPU-{}", groups.join("-"))
    }

    /// The number of its PCI bus.
    pub fn bus(self) -> u32 {
        self.index + 1
    }

    /// Its PCI address.
    pub fn bus_id(self) -> String {
        format!("00000000:{:02X}:00.0", self.bus())
    }

    /// Whether a PCI address, with a domain of any width or none, is this device's.
    pub fn is_at(self, bus_id: &str) -> bool {
        let bus = bus_id.rsplit(':').nth(1).and_then(|bus| u32::from_str_radix(bus, 16).ok());
        bus == Some(self.bus())
    }

    /// Its bytes of memory, and how many of them this process has allocated.
    pub fn memory(self) -> (u64, u64) {
        match libraries::started().map(|runtime| runtime.memory()) {
            Some(memory) => (memory.capacity(), memory.capacity() - memory.available()),
            None => (softwarp_runtime::physical_memory(), 0),
        }
    }
}
