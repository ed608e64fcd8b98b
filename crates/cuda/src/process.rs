//! The driver's life in the process: started by the first call that needs it, disowned by a fork,
//! stopped at exit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use softwarp_runtime::{Runtime, Settings};

use crate::abi::status::{
    DEINITIALIZED, INVALID_DEVICE, NO_DEVICE, NOT_INITIALIZED, Result, Status,
};
use crate::driver::primary::Primary;
use crate::output;

pub(crate) struct Driver {
    runtime: Arc<Runtime>,
    pub devices: Vec<Device>,
    /// `CUDA_LAUNCH_BLOCKING`: whether a launch waits for its kernel, and so returns its fault.
    pub launches_block: bool,
}

pub(crate) struct Device {
    /// Its number before `CUDA_VISIBLE_DEVICES` is applied.
    pub physical: u32,
    pub primary: Mutex<Primary>,
}

impl Driver {
    pub fn device(&self, ordinal: i32) -> Result<&Device> {
        usize::try_from(ordinal)
            .ok()
            .and_then(|ordinal| self.devices.get(ordinal))
            .ok_or(INVALID_DEVICE)
    }
}

/// Allocators reserve ranges far larger than any device's memory, since a GPU's addresses are free.
const SPARE_ADDRESSES: u64 = 4 << 40;

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static EXITED: AtomicBool = AtomicBool::new(false);

pub(crate) fn driver() -> Result<&'static Driver> {
    if FORKED.load(Ordering::Relaxed) {
        return Err(NOT_INITIALIZED);
    }
    if EXITED.load(Ordering::Relaxed) {
        return Err(DEINITIALIZED);
    }
    DRIVER.get().and_then(|started| started.as_ref().ok()).ok_or(NOT_INITIALIZED)
}

pub(crate) fn runtime() -> Result<&'static Arc<Runtime>> {
    Ok(&driver()?.runtime)
}

/// Starts the driver, or repeats why it did not start.
pub(crate) fn start() -> Status {
    if !FORKED.load(Ordering::Relaxed) {
        DRIVER.get_or_init(make).as_ref().map_err(Clone::clone)?;
    }
    driver().map(drop)
}

fn make() -> Result<Driver> {
    let settings = Settings { spare_addresses: SPARE_ADDRESSES, ..Settings::from_env()? };
    let visible = visible(std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), settings.devices);
    if visible.is_empty() {
        return Err(NO_DEVICE.advise(
            "CUDA_VISIBLE_DEVICES hides every device; unset it, or raise SOFTWARP_DEVICES",
        ));
    }
    let runtime = Runtime::new(settings, output::notice)?;
    crate::system::exclude_from_core(runtime.memory().reserved());
    if let Some(streams) = runtime.streams() {
        streams.watch_host();
    }
    // SAFETY: both handlers are plain functions of a library that is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(after_fork));
        libc::atexit(at_exit);
    }
    let devices = visible
        .into_iter()
        .map(|physical| Device { physical, primary: Mutex::new(Primary::new()) });
    let launches_block = std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1");
    Ok(Driver { runtime, devices: devices.collect(), launches_block })
}

/// The devices that a list shows. As with NVIDIA's driver, the first entry that is no device ends
/// the list.
fn visible(list: Option<&str>, count: u32) -> Vec<u32> {
    let Some(list) = list else { return (0..count).collect() };
    let mut devices = Vec::new();
    for device in list
        .split(',')
        .map_while(|entry| entry.trim().parse().ok().filter(|&device| device < count))
    {
        if devices.contains(&device) {
            return Vec::new();
        }
        devices.push(device);
    }
    devices
}

/// The child has none of our threads, and any lock may be held for ever.
extern "C" fn after_fork() {
    FORKED.store(true, Ordering::Relaxed);
}

/// Kernels must not run on while the process takes down the memory and the libraries that they use.
extern "C" fn at_exit() {
    if let Ok(runtime) = runtime() {
        EXITED.store(true, Ordering::Relaxed);
        runtime.shut_down();
    }
}

/// Whether the library's tables may be touched: in a forked child, a lock may be held by a thread
/// that is gone.
pub(crate) fn is_usable() -> bool {
    !FORKED.load(Ordering::Relaxed) && !EXITED.load(Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::visible;

    #[test]
    fn a_list_of_visible_devices_ends_at_its_first_bad_entry() {
        assert_eq!(visible(None, 2), [0, 1]);
        assert_eq!(visible(Some("2,0,-1,1"), 3), [2, 0]);
        assert_eq!(visible(Some(""), 3), [0; 0]);
        assert_eq!(visible(Some("1,1"), 3), [0; 0]);
    }
}
