//! The current device, which is that of the thread's current context, and what a pointer is to it.

use rt::MemoryKind;

use crate::abi::prelude::*;
use crate::driver::pointer::{Facts, NO_DEVICE_ID};
use crate::driver::{context, device, primary};

/// `cudaPointerAttributes`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PointerAttributes {
    kind: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
}

/// The current device. Asking makes no context.
fn current() -> Result<i32> {
    match context::current_handle() {
        Some(handle) => {
            primary::device_of(handle).map_or_else(|| Ok(context::current_unchecked()?.device), Ok)
        }
        None => Ok(0),
    }
}

api!(
    fn cudaGetDevice(device: Out<i32>) -> Status {
        device.set(current()?)
    }

    fn cudaSetDevice(device: i32) -> Status {
        context::set_current(primary::hold(device)?.handle);
        Ok(())
    }

    fn cudaInitDevice(device: i32, device_flags: u32, flags: u32) -> Status {
        require(flags <= 1)?;
        primary::hold(device)?;
        if flags == 1 {
            primary::cuDevicePrimaryCtxSetFlags_v2(device, device_flags)
        } else {
            Ok(())
        }
    }

    fn cudaSetDeviceFlags(flags: u32) -> Status {
        primary::cuDevicePrimaryCtxSetFlags_v2(current()?, flags)
    }

    // All devices are alike, so the first that is allowed is as good as any.
    fn cudaSetValidDevices(devices: In<i32>, count: i32) -> Status {
        let devices = devices.to_vec(usize::try_from(count).map_err(|_| INVALID_VALUE)?)?;
        devices.iter().try_for_each(|&device| device::check(device))?;
        devices
            .first()
            .filter(|_| context::current_handle().is_none())
            .map_or(Ok(()), |&first| cudaSetDevice(first))
    }

    fn cudaChooseDevice(device: Out<i32>, wanted: In<u8>) -> Status {
        wanted.get()?;
        device.set(0)
    }

    fn cudaDeviceReset() -> Status {
        primary::cuDevicePrimaryCtxReset_v2(current()?)
    }

    fn cudaGetDeviceProperties(properties: Out<u8>, device: i32) -> Status {
        properties.set_all(&super::properties::of(device)?)
    }

    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) -> Status {
        require(flags == 0)?;
        device::set_peer(peer, true)
    }

    fn cudaDeviceDisablePeerAccess(peer: i32) -> Status {
        device::set_peer(peer, false)
    }

    fn cudaPointerGetAttributes(attributes: Out<PointerAttributes>, address: u64) -> Status {
        let (kind, device, device_pointer, host_pointer) = match Facts::of(address) {
            None => (0, NO_DEVICE_ID, 0, address),
            Some(facts) if facts.is_host() => (1, facts.device, address, address),
            Some(facts) if facts.kind == MemoryKind::Managed => (3, facts.device, address, address),
            Some(facts) => (2, facts.device, address, 0),
        };
        attributes.set(PointerAttributes { kind, device, device_pointer, host_pointer })
    }
);
