//! A context on a GPU, with its memory.

use std::ffi::CStr;
use std::sync::Arc;

use softwarp_abi::{
    CU_CTX_SCHED_AUTO, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};

use crate::Result;
use crate::driver::{Driver, Handle};

/// How many GPUs are visible.
pub fn count() -> Result<usize> {
    let driver = Driver::load()?;
    let mut count = 0;
    // SAFETY: `count` is a local.
    unsafe {
        driver.cuInit(0)?;
        driver.cuDeviceGetCount(&mut count)?;
    }
    Ok(count as usize)
}

/// A context of our own on a GPU, so that its limits and its memory are apart from the program's.
pub struct Context {
    driver: Driver,
    handle: Handle,
    name: String,
    architecture: u32,
}

impl Context {
    /// Loads the driver and opens one of the visible GPUs.
    pub fn open(ordinal: i32) -> Result<Arc<Self>> {
        let driver = Driver::load()?;
        let mut device = 0;
        let mut handle = Handle::default();
        let mut name = [0u8; 256];
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: every pointer is to a local of the right type, and the name's last byte stays
        // zero.
        unsafe {
            driver.cuInit(0)?;
            driver.cuDeviceGet(&mut device, ordinal)?;
            for (value, attribute) in [
                (&mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            ] {
                driver.cuDeviceGetAttribute(value, attribute, device)?;
            }
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)?;
            driver.cuCtxCreate_v2(&mut handle, CU_CTX_SCHED_AUTO, device)?;
            driver.cuCtxPopCurrent_v2(&mut Handle::default())?;
        }
        let name = CStr::from_bytes_until_nul(&name).expect("its last byte is zero");
        let name = name.to_string_lossy().into_owned();
        let architecture = (10 * major + minor) as u32;
        Ok(Arc::new(Self { driver, handle, name, architecture }))
    }

    /// The GPU's product name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its compute capability as one number: 90 for `sm_90`.
    pub fn architecture(&self) -> u32 {
        self.architecture
    }

    /// Runs `calls` with this context current, and restores the thread's own afterwards.
    pub(crate) fn enter<T>(&self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.handle)? };
        let result = calls(&self.driver);
        // SAFETY: this pops what was pushed above.
        let popped = unsafe { self.driver.cuCtxPopCurrent_v2(&mut Handle::default()) };
        result.and_then(|value| popped.map(|()| value))
    }

    /// Waits for all work, then runs the calls that free something. A destructor has nobody to tell
    /// of a failure, and the driver repeats a fault at the next call.
    pub(crate) fn release(&self, calls: impl FnOnce(&Driver) -> Result<()>) {
        let _ = self.synchronize().and_then(|()| self.enter(calls));
    }

    /// Waits for all streams.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no arguments.
        self.enter(|driver| unsafe { driver.cuCtxSynchronize() })
    }

    /// Allocates zeroed memory.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        let size = bytes.max(1);
        // SAFETY: `address` is a local.
        self.enter(|driver| unsafe { driver.cuMemAlloc_v2(&mut address, size) })?;
        let memory = Memory { context: self.clone(), address };
        // SAFETY: the range is the one just allocated.
        self.enter(|driver| unsafe { driver.cuMemsetD8_v2(address, 0, size) })?;
        Ok(memory)
    }

    /// Copies to the device, after all earlier work.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver reads exactly the slice, and checks the device range itself.
        self.enter(|driver| unsafe { driver.cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len()) })
    }

    /// Copies from the device, after all earlier work.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the driver writes exactly the slice, and checks the device range itself.
        self.enter(|driver| unsafe {
            driver.cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, bytes.len())
        })
    }

    /// Copies within the device, after all earlier work.
    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks both device ranges.
        self.enter(|driver| unsafe { driver.cuMemcpyDtoD_v2(to, from, bytes) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything made in the context holds an `Arc` of it, and so is gone.
        let _ = unsafe { self.driver.cuCtxDestroy_v2(self.handle) };
    }
}

/// An allocation, freed on drop.
pub struct Memory {
    context: Arc<Context>,
    address: u64,
}

impl Memory {
    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: we own the allocation.
        self.context.release(|driver| unsafe { driver.cuMemFree_v2(self.address) });
    }
}
