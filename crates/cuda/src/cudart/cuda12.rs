//! The functions that CUDA 12's runtime has and 13's has not, or has with another meaning.
//!
//! `libcudart.so.12` exports a function that has `_cuda12` in its name without that mark, in place
//! of 13's. Those that are just one of the driver's have their names beside it.

use super::device;
use crate::abi::names::cuGetProcAddress_v2;
use crate::abi::prelude::*;
use crate::driver::{attribute, context};

/// The last release of CUDA 12, all of whose functions are here.
const VERSION: i32 = 12090;

/// CUDA 13's structure lost some fields, and gained others in what was reserved.
fn properties(device: i32) -> Result<cudaDeviceProp_cuda12> {
    let int = |which| attribute::get(which, device);
    let mut properties = cudaDeviceProp_cuda12 {
        clockRate: int(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        deviceOverlap: int(CU_DEVICE_ATTRIBUTE_GPU_OVERLAP)?,
        kernelExecTimeoutEnabled: int(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)?,
        computeMode: int(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?,
        maxTexture1DLinear: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH)?,
        memoryClockRate: int(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
        singleToDoublePrecisionPerfRatio: int(
            CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
        )?,
        cooperativeMultiDeviceLaunch: int(CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH)?,
        ..Default::default()
    };
    properties.copy_common_fields(&super::properties::of(device)?);
    Ok(properties)
}

api!(
    const FAMILY: Family = Family::Runtime;

    #[needs(Nothing)]
    fn cudaRuntimeGetVersion_cuda12(version: Out<i32>) -> Status {
        version.set(VERSION)
    }

    #[also(cudaGetDeviceProperties_cuda12)]
    fn cudaGetDeviceProperties_v2_cuda12(out: Out<cudaDeviceProp_cuda12>, device: i32) -> Status {
        out.set(properties(device)?)
    }

    // The signatures are those of 12.0. A program that wants a later one must name its version,
    // since we cannot tell which release of 12 it was built with.
    #[per_thread(ptsz)]
    #[needs(Nothing)]
    fn cudaGetDriverEntryPoint_cuda12(
        name: Text,
        function: Out<usize>,
        flags: u64,
        outcome: Out<u32>,
    ) -> Status {
        cuGetProcAddress_v2(name, function, 12000, flags, outcome)?;
        if function.get()? == 0 {
            cuGetProcAddress_v2(name, function, VERSION, flags, outcome)?;
        }
        Ok(())
    }

    fn cudaThreadExit_cuda12() -> Status {
        device::cudaDeviceReset()
    }

    // Every device has double precision, so the number stays as it is.
    #[also(cudaSetDoubleForHost_cuda12)]
    fn cudaSetDoubleForDevice_cuda12(_number: u64) -> Status {
        context::current().map(drop)
    }
);
