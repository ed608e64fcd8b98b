//! NVML: who the devices are. They always look idle, and nothing about them can be changed.

mod device;

use std::ffi::c_char;
use std::time::SystemTime;

use cuda::libraries::Text;

pub use self::device::*;
use crate::prelude::*;

pub(crate) const LIBRARY: Library = Library {
    names: NVML_STATUSES,
    bad_handle: NVML_ERROR_INVALID_ARGUMENT,
    not_started: NVML_ERROR_DRIVER_NOT_LOADED,
    bad_value: NVML_ERROR_INVALID_ARGUMENT,
    unsupported: NVML_ERROR_NOT_SUPPORTED,
    not_executed: NVML_ERROR_UNKNOWN,
    internal: NVML_ERROR_UNKNOWN,
};

/// A device's handle is its index above this.
const FIRST_HANDLE: Handle = 0x0f00_0000_0000;
const SLOWDOWN_CELSIUS: u32 = 100;

/// The devices, once for each `nvmlInit` that has not been shut down.
static SESSIONS: Mutex<Vec<Vec<Device>>> = Mutex::new(Vec::new());

fn devices() -> Result<Vec<Device>> {
    lock(&SESSIONS).last().cloned().ok_or_else(|| Error::quiet(NVML_ERROR_UNINITIALIZED))
}

fn device(handle: Handle) -> Result<Device> {
    let found = devices()?.into_iter().find(|device| handle_of(*device) == handle);
    found.ok_or_else(|| Error::invalid(format!("{handle:#x} is no device")))
}

fn handle_of(device: Device) -> Handle {
    FIRST_HANDLE + u64::from(device.index)
}

fn look_up(found: Out<Handle>, missing: u32, is_wanted: impl Fn(&Device) -> bool) -> Status {
    let device = devices()?.into_iter().find(is_wanted).ok_or_else(|| Error::quiet(missing))?;
    Ok(found.set(handle_of(device))?)
}

/// Gives an answer that is the same for every device.
fn answer<T: Copy>(handle: Handle, place: Out<T>, value: T) -> Status {
    device(handle)?;
    Ok(place.set(value)?)
}

fn answer_text(place: Out<c_char>, room: u32, text: &str) -> Status {
    devices()?;
    if text.len() >= room as usize {
        return Err(Error::quiet(NVML_ERROR_INSUFFICIENT_SIZE));
    }
    place.set_text(room as usize, text)?;
    Ok(())
}

fn c_array<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

/// `nvmlPciInfo_t` in its first version. Later ones add a longer address.
#[derive(Clone, Copy)]
#[repr(C)]
struct PciInfo {
    short_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
}

impl PciInfo {
    fn of(device: Device) -> Self {
        let short_bus_id = c_array(&device.bus_id()[4..]);
        Self {
            short_bus_id,
            domain: 0,
            bus: device.bus(),
            device: 0,
            device_id: 0,
            subsystem_id: 0,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct LongPciInfo(PciInfo, [u8; 32]);

export!(
    #[also(nvmlInit, nvmlInitWithFlags)]
    fn nvmlInit_v2() -> Status {
        let devices =
            Device::all().map_err(|error| Error::from(error).with_status(LIBRARY.not_started))?;
        lock(&SESSIONS).push(devices);
        Ok(())
    }

    fn nvmlShutdown() -> Status {
        lock(&SESSIONS).pop().map(drop).ok_or_else(|| Error::quiet(NVML_ERROR_UNINITIALIZED))
    }

    fn nvmlSystemGetDriverVersion(version: Out<c_char>, room: u32) -> Status {
        answer_text(version, room, DRIVER_VERSION)
    }

    fn nvmlSystemGetNVMLVersion(version: Out<c_char>, room: u32) -> Status {
        answer_text(version, room, &format!("{}.{DRIVER_VERSION}", CUDA_VERSION / 1000))
    }

    #[also(nvmlSystemGetCudaDriverVersion_v2)]
    fn nvmlSystemGetCudaDriverVersion(version: Out<i32>) -> Status {
        Ok(version.set(CUDA_VERSION)?)
    }

    #[also(nvmlDeviceGetCount)]
    fn nvmlDeviceGetCount_v2(count: Out<u32>) -> Status {
        Ok(count.set(devices()?.len() as u32)?)
    }

    #[also(nvmlDeviceGetHandleByIndex)]
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, found: Out<Handle>) -> Status {
        look_up(found, NVML_ERROR_INVALID_ARGUMENT, |device| device.index == index)
    }

    fn nvmlDeviceGetHandleByUUID(uuid: Text, found: Out<Handle>) -> Status {
        let uuid = uuid.string()?;
        look_up(found, NVML_ERROR_NOT_FOUND, |device| device.uuid() == uuid)
    }

    #[also(nvmlDeviceGetHandleByPciBusId)]
    fn nvmlDeviceGetHandleByPciBusId_v2(bus_id: Text, found: Out<Handle>) -> Status {
        let bus_id = bus_id.string()?;
        look_up(found, NVML_ERROR_NOT_FOUND, |device| device.is_at(&bus_id))
    }

    #[also(nvmlDeviceGetMinorNumber)]
    fn nvmlDeviceGetIndex(handle: Handle, index: Out<u32>) -> Status {
        Ok(index.set(device(handle)?.index)?)
    }

    fn nvmlDeviceGetName(handle: Handle, name: Out<c_char>, room: u32) -> Status {
        answer_text(name, room, device(handle)?.name())
    }

    fn nvmlDeviceGetUUID(handle: Handle, uuid: Out<c_char>, room: u32) -> Status {
        answer_text(uuid, room, &device(handle)?.uuid())
    }

    #[also(nvmlDeviceGetPciInfo_v2)]
    fn nvmlDeviceGetPciInfo(handle: Handle, info: Out<PciInfo>) -> Status {
        Ok(info.set(PciInfo::of(device(handle)?))?)
    }

    fn nvmlDeviceGetPciInfo_v3(handle: Handle, info: Out<LongPciInfo>) -> Status {
        let device = device(handle)?;
        Ok(info.set(LongPciInfo(PciInfo::of(device), c_array(&device.bus_id())))?)
    }

    fn nvmlDeviceGetCudaComputeCapability(
        handle: Handle,
        major: Out<u32>,
        minor: Out<u32>,
    ) -> Status {
        let capability = device(handle)?.capability;
        major.set(capability.major)?;
        Ok(minor.set(capability.minor)?)
    }

    fn nvmlDeviceGetMemoryInfo(handle: Handle, info: Out<[u64; 3]>) -> Status {
        let (total, used) = device(handle)?.memory();
        Ok(info.set([total, total - used, used])?)
    }

    fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, info: Out<[u64; 5]>) -> Status {
        let (total, used) = device(handle)?.memory();
        let [version, ..] = info.get()?;
        let reserved = 0;
        Ok(info.set([version, total, reserved, total - used, used])?)
    }

    #[also(nvmlDeviceGetMaxClockInfo, nvmlDeviceGetApplicationsClock)]
    fn nvmlDeviceGetClockInfo(handle: Handle, clock: u32, megahertz: Out<u32>) -> Status {
        require!(clock < NVML_CLOCK_COUNT, "{clock} is no clock");
        answer(handle, megahertz, CLOCK_MEGAHERTZ)
    }

    #[also(nvmlDeviceGetEnforcedPowerLimit, nvmlDeviceGetPowerManagementDefaultLimit)]
    fn nvmlDeviceGetPowerManagementLimit(handle: Handle, milliwatts: Out<u32>) -> Status {
        answer(handle, milliwatts, 1000 * POWER_LIMIT_WATTS)
    }

    // The default compute mode and the fastest performance state are 0 as well.
    #[also(nvmlDeviceGetFanSpeed, nvmlDeviceGetComputeMode, nvmlDeviceGetPerformanceState)]
    fn nvmlDeviceGetPowerUsage(handle: Handle, reading: Out<u32>) -> Status {
        answer(handle, reading, 0)
    }

    fn nvmlDeviceGetTemperature(handle: Handle, sensor: u32, celsius: Out<u32>) -> Status {
        require!(sensor == NVML_TEMPERATURE_GPU, "{sensor} is no sensor");
        answer(handle, celsius, 0)
    }

    fn nvmlDeviceGetTemperatureThreshold(handle: Handle, _kind: u32, celsius: Out<u32>) -> Status {
        answer(handle, celsius, SLOWDOWN_CELSIUS)
    }

    #[also(nvmlDeviceGetCurrentClocksThrottleReasons)]
    fn nvmlDeviceGetCurrentClocksEventReasons(handle: Handle, reasons: Out<u64>) -> Status {
        answer(handle, reasons, 0)
    }

    fn nvmlDeviceGetUtilizationRates(handle: Handle, percentages: Out<[u32; 2]>) -> Status {
        answer(handle, percentages, [0; 2])
    }

    fn nvmlDeviceGetSamples(
        handle: Handle,
        kind: u32,
        _since: u64,
        value_type: Out<u32>,
        count: Out<u32>,
        samples: Out<[u64; 2]>,
    ) -> Status {
        answer(handle, value_type, NVML_VALUE_TYPE_UNSIGNED_INT)?;
        require!(kind < NVML_SAMPLINGTYPE_COUNT, "{kind} is no kind of sample");
        if !samples.is_null() {
            require!(count.get()? > 0, "there is no room for a sample");
            let is_clock = matches!(kind, NVML_PROCESSOR_CLK_SAMPLES | NVML_MEMORY_CLK_SAMPLES);
            let value = if is_clock { CLOCK_MEGAHERTZ } else { 0 };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            samples.set([now.as_micros() as u64, value.into()])?;
        }
        Ok(count.set(1)?)
    }

    // No other process can use this one's devices.
    #[also(
        nvmlDeviceGetComputeRunningProcesses,
        nvmlDeviceGetComputeRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses,
        nvmlDeviceGetGraphicsRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses_v3
    )]
    fn nvmlDeviceGetComputeRunningProcesses_v3(handle: Handle, count: Out<u32>) -> Status {
        answer(handle, count, 0)
    }
);

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(status: u32) -> *const c_char {
    let text = match status {
        NVML_SUCCESS => c"Success",
        NVML_ERROR_UNINITIALIZED => c"Uninitialized",
        NVML_ERROR_INVALID_ARGUMENT => c"Invalid Argument",
        NVML_ERROR_NOT_SUPPORTED => c"Not Supported",
        NVML_ERROR_NOT_FOUND => c"Not Found",
        NVML_ERROR_INSUFFICIENT_SIZE => c"Insufficient Size",
        _ => LIBRARY.status_name(status).unwrap_or(c"Unknown Error"),
    };
    text.as_ptr()
}
