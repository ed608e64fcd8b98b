//! Finding NVIDIA's driver, and the table of its functions.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr;

use libloading::Library;
use softwarp_abi::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUDA_MEMCPY3D, CUDA_RESOURCE_DESC,
    CUDA_SUCCESS, CUDA_TEXTURE_DESC,
};

use crate::{Error, Result};

/// One of the driver's opaque handles. The driver lets any thread use them.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

const NAME: &str = "libcuda.so.1";

/// Where distributions, containers and WSL put the driver.
const FOLDERS: [&str; 8] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/run/opengl-driver/lib",
];

/// The loader's own choice first. Under `softwarp exec` that is softwarp, so full paths follow.
fn candidates() -> Vec<PathBuf> {
    let search = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search).filter(|folder| folder.is_absolute());
    let paths = folders.chain(FOLDERS.map(PathBuf::from)).map(|folder| folder.join(NAME));
    std::iter::once(NAME.into()).chain(paths).collect()
}

/// Loads the first of `candidates` that is a driver, and is not softwarp's stand-in for one.
fn open(candidates: &[PathBuf]) -> Result<Library> {
    let mut failure = Error::NoDriver;
    for path in candidates {
        // SAFETY: the library is NVIDIA's driver or ours, and both may be loaded at any time.
        let Ok(library) = (unsafe { Library::new(path) }) else { continue };
        // SAFETY: the symbol is only looked up, never used.
        if unsafe { library.get::<*const c_void>(b"softwarpVersion\0") }.is_err() {
            return Ok(library);
        }
        failure = Error::OnlySoftwarp;
    }
    Err(failure)
}

macro_rules! functions {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {
        /// The driver's functions, under their names in `cuda.h`.
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            error_name: Describe,
            error_string: Describe,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_uint>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            pub(crate) fn load() -> Result<Self> {
                // The driver starts threads of its own, so it is never unloaded.
                let library = &*Box::leak(Box::new(open(&candidates())?));
                let describer = |name: &'static str| {
                    // SAFETY: both such functions have this signature in `cuda.h`.
                    let symbol = unsafe { library.get::<Describe>(name.as_bytes()) };
                    symbol.map(|symbol| *symbol).map_err(|_| Error::TooOld(name))
                };
                Ok(Self {
                    error_name: describer("cuGetErrorName")?,
                    error_string: describer("cuGetErrorString")?,
                    $($name: {
                        // SAFETY: each type is the function's signature in `cuda.h`.
                        let symbol = unsafe { library.get(stringify!($name).as_bytes()) };
                        // An older driver may lack it, which is an error only when it is called.
                        symbol.ok().map(|symbol| *symbol)
                    },)*
                })
            }

            $(pub(crate) unsafe fn $name(&self, $($arg: $type),*) -> Result<()> {
                let function = self.$name.ok_or(Error::TooOld(stringify!($name)))?;
                // SAFETY: the caller keeps the function's documented contract.
                self.check(stringify!($name), unsafe { function($($arg),*) })
            })*
        }
    };
}

type Describe = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;

functions! {
    cuInit(flags: c_uint);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    cuCtxCreate_v2(context: *mut Handle, flags: c_uint, device: c_int);
    cuCtxDestroy_v2(context: Handle);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxSynchronize();
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemsetD8_v2(address: u64, value: u8, bytes: usize);
    cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle);
    cuMemcpy3D_v2(copy: *const CUDA_MEMCPY3D);
    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    cuEventDestroy_v2(event: Handle);
    cuModuleLoadDataEx(
        module: *mut Handle, image: *const c_char,
        count: c_uint, keys: *const c_uint, values: *mut usize
    );
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Handle, name: *const c_char);
    cuModuleGetTexRef(reference: *mut Handle, module: Handle, name: *const c_char);
    cuFuncSetAttribute(function: Handle, attribute: c_uint, value: c_int);
    cuLaunchKernel(
        function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: Handle, parameters: *const *const u8, extra: *const usize
    );
    cuLaunchKernelEx(
        config: *const softwarp_abi::CUlaunchConfig, function: Handle,
        parameters: *const *const u8, extra: *const usize
    );
    cuLaunchCooperativeKernel(
        function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: Handle, parameters: *const *const u8
    );
    cuArray3DCreate_v2(array: *mut Handle, descriptor: *const CUDA_ARRAY3D_DESCRIPTOR);
    cuArrayDestroy(array: Handle);
    cuTexObjectCreate(
        object: *mut u64, resource: *const CUDA_RESOURCE_DESC,
        sampler: *const CUDA_TEXTURE_DESC, view: *const c_void
    );
    cuTexObjectDestroy(object: u64);
    cuTexRefSetArray(reference: Handle, array: Handle, flags: c_uint);
    cuTexRefSetAddress_v2(offset: *mut usize, reference: Handle, address: u64, bytes: usize);
    cuTexRefSetAddress2D_v3(
        reference: Handle, descriptor: *const CUDA_ARRAY_DESCRIPTOR, address: u64, pitch: usize
    );
    cuTexRefSetFormat(reference: Handle, format: c_uint, channels: c_int);
    cuTexRefSetAddressMode(reference: Handle, dimension: c_int, mode: c_uint);
    cuTexRefSetFilterMode(reference: Handle, mode: c_uint);
    cuTexRefSetFlags(reference: Handle, flags: c_uint);
}

impl Driver {
    fn check(&self, call: &'static str, code: c_uint) -> Result<()> {
        if code == CUDA_SUCCESS {
            return Ok(());
        }
        let describe = |function: Describe| {
            let mut text = ptr::null();
            // SAFETY: on success the driver stores the address of a static C string.
            unsafe {
                let known = function(code, &mut text) == CUDA_SUCCESS && !text.is_null();
                if known {
                    CStr::from_ptr(text).to_string_lossy().into_owned()
                } else {
                    format!("error {code}")
                }
            }
        };
        Err(Error::Call {
            call,
            code,
            name: describe(self.error_name),
            detail: describe(self.error_string),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_no_driver() {
        assert!(matches!(open(&["/no/such/libcuda.so.1".into()]), Err(Error::NoDriver)));
    }
}
