//! The current device, which is that of the thread's current context, and what a pointer is to it.

use std::mem::offset_of;

use rt::MemoryKind;

use crate::abi::prelude::*;
use crate::driver::pointer::Facts;
use crate::driver::{context, device, primary};

/// The current device. Asking makes no context.
fn current() -> Result<i32> {
    let Some(handle) = context::current_handle() else { return Ok(0) };
    match primary::device_of(handle) {
        Some(device) => Ok(device),
        None => Ok(context::current_unchecked()?.device),
    }
}

api!(
    const FAMILY: Family = Family::Runtime;

    fn cudaGetDevice(device: Out<i32>) -> Status {
        device.set(current()?)
    }

    fn cudaSetDevice(device: i32) -> Status {
        context::set_current(primary::hold(device)?.handle);
        Ok(())
    }

    fn cudaInitDevice(device: i32, device_flags: u32, flags: u32) -> Status {
        require(flags <= cudaInitDeviceFlagsAreValid)?;
        primary::hold(device)?;
        if flags == cudaInitDeviceFlagsAreValid {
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
        for &device in &devices {
            device::check(device)?;
        }
        match devices.first() {
            Some(&first) if context::current_handle().is_none() => cudaSetDevice(first),
            _ => Ok(()),
        }
    }

    fn cudaChooseDevice(device: Out<i32>, wanted: In<u8>) -> Status {
        wanted.get()?;
        device.set(0)
    }

    fn cudaDeviceReset() -> Status {
        // A context that the program created itself is its own to destroy.
        if context::current_handle().is_some_and(|handle| primary::device_of(handle).is_none()) {
            return Ok(());
        }
        primary::cuDevicePrimaryCtxReset_v2(current()?)
    }

    fn cudaGetDeviceProperties(properties: Out<cudaDeviceProp>, device: i32) -> Status {
        properties.set(super::properties::of(device)?)
    }

    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) -> Status {
        require(flags == 0)?;
        device::set_peer(peer, true)
    }

    fn cudaDeviceDisablePeerAccess(peer: i32) -> Status {
        device::set_peer(peer, false)
    }

    fn cudaPointerGetAttributes(out: Out<cudaPointerAttributes>, address: u64) -> Status {
        let facts = Facts::of(address);
        let kind = match &facts {
            None => cudaMemoryTypeUnregistered,
            Some(facts) if facts.is_host() => cudaMemoryTypeHost,
            Some(facts) if facts.kind == MemoryKind::Managed => cudaMemoryTypeManaged,
            Some(_) => cudaMemoryTypeDevice,
        };
        let attributes = cudaPointerAttributes {
            r#type: kind,
            device: facts.map_or(cudaInvalidDeviceId, |facts| facts.device),
            devicePointer: if kind == cudaMemoryTypeUnregistered { 0 } else { address },
            hostPointer: if kind == cudaMemoryTypeDevice { 0 } else { address },
            ..Default::default()
        };
        // Before CUDA 13 the structure has no reserved part.
        out.set_prefix(attributes, offset_of!(cudaPointerAttributes, reserved))
    }
);
