//! Devices: how many there are, who they are, and what they can do for each other.

use super::attribute;
use super::context::{self, CONTEXTS};
use crate::abi::prelude::*;

pub(crate) const NAME: &str = "softwarp CPU";

/// Checks a device's number.
pub(crate) fn check(device: i32) -> Status {
    driver()?.device(device).map(drop)
}

/// The device at a location, or `None` for the host.
pub(crate) fn at(location: CUmemLocation) -> Result<Option<i32>> {
    match location.r#type {
        CU_MEM_LOCATION_TYPE_DEVICE => check(location.id).map(|()| Some(location.id)),
        CU_MEM_LOCATION_TYPE_HOST
        | CU_MEM_LOCATION_TYPE_HOST_NUMA
        | CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(None),
        _ => Err(INVALID_VALUE),
    }
}

pub(crate) fn uuid(device: i32) -> Result<CUuuid> {
    Ok(CUuuid { bytes: physical_uuid(driver()?.device(device)?.physical) })
}

pub(crate) fn physical_uuid(physical: u32) -> [u8; 16] {
    let mut uuid = *b"softwarp\x80CPU\0\0\0\0";
    uuid[12..].copy_from_slice(&physical.to_be_bytes());
    uuid
}

fn are_peers(device: i32, other: i32) -> Result<bool> {
    check(device)?;
    check(other)?;
    Ok(device != other)
}

/// Turns the current context's access to a device on or off. All devices share one memory, so only
/// the record changes.
pub(crate) fn set_peer(device: i32, enabled: bool) -> Status {
    let context = context::current()?;
    if !are_peers(context.device, device)? {
        return Err(if is_runtime_api() { INVALID_DEVICE } else { PEER_ACCESS_UNSUPPORTED });
    }
    let mut peers = lock(&context.peers);
    match enabled {
        true if !peers.insert(device) => Err(PEER_ACCESS_ALREADY_ENABLED),
        false if !peers.remove(&device) => Err(PEER_ACCESS_NOT_ENABLED),
        _ => Ok(()),
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaGetDeviceCount)]
    fn cuDeviceGetCount(count: Out<i32>) -> Status {
        count.set(driver()?.devices.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
        check(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(name: Out<std::ffi::c_char>, room: i32, device: i32) -> Status {
        check(device)?;
        name.set_text(room.max(0) as usize, NAME).map(drop)
    }

    #[also(cuDeviceGetUuid)]
    fn cuDeviceGetUuid_v2(out: Out<CUuuid>, device: i32) -> Status {
        out.set(uuid(device)?)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
        check(device)?;
        bytes.set(runtime()?.memory().capacity())
    }

    #[runtime(cudaDeviceGetAttribute)]
    fn cuDeviceGetAttribute(value: Out<i32>, which: u32, device: i32) -> Status {
        value.set(attribute::get(which, device)?)
    }

    fn cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) -> Status {
        cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)?;
        cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    }

    fn cuDeviceGetProperties(properties: Out<CUdevprop>, device: i32) -> Status {
        let all = crate::cudart::properties::of(device)?;
        properties.set(CUdevprop {
            maxThreadsPerBlock: all.maxThreadsPerBlock,
            maxThreadsDim: all.maxThreadsDim,
            maxGridSize: all.maxGridSize,
            sharedMemPerBlock: all.sharedMemPerBlock as i32,
            totalConstantMemory: all.totalConstMem as i32,
            SIMDWidth: all.warpSize,
            memPitch: all.memPitch as i32,
            regsPerBlock: all.regsPerBlock,
            clockRate: attribute::get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device)?,
            textureAlign: all.textureAlignment as i32,
        })
    }

    fn cuDeviceGetTexture1DLinearMaxWidth(
        width: Out<u64>,
        format: u32,
        channels: u32,
        device: i32,
    ) -> Status {
        check(device)?;
        rt::texture::Format::from_driver(format, channels)?;
        width.set(rt::texture::MAX_LINEAR_WIDTH)
    }

    fn cuDeviceGetExecAffinitySupport(supported: Out<i32>, _kind: u32, device: i32) -> Status {
        check(device)?;
        supported.set(0)
    }

    #[runtime(cudaDeviceGetPCIBusId)]
    fn cuDeviceGetPCIBusId(id: Out<std::ffi::c_char>, room: i32, device: i32) -> Status {
        let bus = attribute::get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device)?;
        id.set_text(room.max(0) as usize, &format!("0000:{bus:02X}:00.0")).map(drop)
    }

    #[runtime(cudaDeviceGetByPCIBusId)]
    fn cuDeviceGetByPCIBusId(device: Out<i32>, id: Text) -> Status {
        let id = id.string()?;
        // The form is `[domain:]bus:device[.function]`, and only the bus tells ours apart.
        let bus = id
            .rsplit(':')
            .nth(1)
            .and_then(|bus| i32::from_str_radix(bus, 16).ok())
            .ok_or(INVALID_VALUE)?;
        let mut ordinals = 0..driver()?.devices.len() as i32;
        let found = ordinals.find(|&ordinal| {
            attribute::get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal).is_ok_and(|own| own == bus)
        });
        device.set(found.ok_or(INVALID_DEVICE)?)
    }

    #[runtime(cudaDeviceCanAccessPeer)]
    fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Status {
        can.set(are_peers(device, peer)?.into())
    }

    #[runtime(cudaDeviceGetP2PAttribute)]
    fn cuDeviceGetP2PAttribute(value: Out<i32>, which: u32, device: i32, peer: i32) -> Status {
        if !are_peers(device, peer)? {
            return Err(INVALID_DEVICE);
        }
        match which {
            CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK
            | CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED => value.set(0),
            CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED
            | CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
            | CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED => value.set(1),
            _ => Err(INVALID_VALUE),
        }
    }

    fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) -> Status {
        require(flags == 0)?;
        set_peer(CONTEXTS.get(peer)?.device, true)
    }

    fn cuCtxDisablePeerAccess(peer: Handle) -> Status {
        set_peer(CONTEXTS.get(peer)?.device, false)
    }
);
