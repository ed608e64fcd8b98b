//! Each device's primary context, which the driver API counts references to and the runtime API
//! uses unasked.

use super::context::{CONTEXTS, Context, check_flags};
use crate::abi::handle;
use crate::abi::prelude::*;

/// The handle outlives a reset, since threads keep it current. The context behind it is made again
/// when it is next retained.
pub(crate) struct Primary {
    handle: Handle,
    references: u32,
    /// Whether one of the references is the runtime API's.
    held_by_runtime_api: bool,
    flags: u32,
}

impl Primary {
    pub fn new() -> Self {
        Self { handle: handle::fresh(), references: 0, held_by_runtime_api: false, flags: 0 }
    }

    fn activate(&self, device: i32) -> Result<Arc<Context>> {
        CONTEXTS.get(self.handle).or_else(|_| Context::create(self.handle, device, self.flags))
    }
}

fn of(device: i32) -> Result<std::sync::MutexGuard<'static, Primary>> {
    Ok(lock(&driver()?.device(device)?.primary))
}

/// The primary context, for the runtime API.
pub(crate) fn hold(device: i32) -> Result<Arc<Context>> {
    let mut primary = of(device)?;
    if !primary.held_by_runtime_api {
        primary.held_by_runtime_api = true;
        primary.references += 1;
    }
    primary.activate(device)
}

/// The device whose primary context has this handle.
pub(crate) fn device_of(handle: Handle) -> Option<i32> {
    let device =
        driver().ok()?.devices.iter().position(|device| lock(&device.primary).handle == handle)?;
    Some(device as i32)
}

/// Destroys the context behind the handle. The lock is let go first, as that waits for the
/// context's work.
fn deactivate(primary: std::sync::MutexGuard<'_, Primary>) {
    let context = CONTEXTS.remove(primary.handle);
    drop(primary);
    if let Ok(context) = context {
        context.destroy();
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Status {
        let mut primary = of(device)?;
        context.make(|| {
            primary.activate(device)?;
            primary.references += 1;
            Ok(primary.handle)
        })
    }

    #[also(cuDevicePrimaryCtxRelease)]
    fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
        let mut primary = of(device)?;
        primary.references = primary.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if primary.references == 0 {
            primary.held_by_runtime_api = false;
            deactivate(primary);
        }
        Ok(())
    }

    #[also(cuDevicePrimaryCtxReset)]
    fn cuDevicePrimaryCtxReset_v2(device: i32) -> Status {
        let mut primary = of(device)?;
        primary.flags = 0;
        deactivate(primary);
        Ok(())
    }

    #[also(cuDevicePrimaryCtxSetFlags)]
    fn cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) -> Status {
        let mut primary = of(device)?;
        primary.flags = check_flags(flags)?;
        if let Ok(context) = CONTEXTS.get(primary.handle) {
            lock(&context.preferences).flags = flags;
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) -> Status {
        let primary = of(device)?;
        flags.set(primary.flags)?;
        active.set(CONTEXTS.get(primary.handle).is_ok().into())
    }
);
