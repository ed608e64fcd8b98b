//! cuBLAS's handles, with their stream and modes, and the library's version and messages.

use std::ffi::c_char;

use super::LIBRARY;
use crate::error::NO_SUCH_HANDLE;
use crate::export::version_part;
use crate::prelude::*;
use crate::task::{Id, Scalar};

/// The release whose interface this is, for cuBLASLt too.
pub(crate) const VERSION: [i32; 3] = [13, 0, 0];
pub(crate) const VERSION_NUMBER: i32 = VERSION[0] * 10000 + VERSION[1] * 100 + VERSION[2];
pub(crate) const RUNTIME_VERSION: usize = softwarp_abi::CUDA_VERSION as usize;

pub(crate) static HANDLES: Table<Mutex<Settings>> = Table::new(NO_SUCH_HANDLE);

/// All modes but that of pointers are kept only to be read back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    stream: Handle,
    pointer_mode: u32,
    atomics_mode: u32,
    math_mode: u32,
    emulation_strategy: u32,
    multiprocessors: i32,
}

fn settings(handle: Handle) -> Result<Settings> {
    Ok(*lock(&*HANDLES.get(handle)?))
}

fn change(handle: Handle, change: impl FnOnce(&mut Settings)) -> Status {
    change(&mut lock(&*HANDLES.get(handle)?));
    Ok(())
}

/// A call of a routine.
pub(crate) struct Call {
    pub task: Task,
    /// Whether scalars and results are in device memory.
    uses_device_pointers: bool,
    /// The type of an index that is a result.
    pub index_type: Element,
}

impl Call {
    pub fn new(function: &'static str, handle: Handle) -> Result<Self> {
        let settings = settings(handle)?;
        Ok(Self {
            task: Task::new(function, settings.stream)?,
            uses_device_pointers: settings.pointer_mode == CUBLAS_POINTER_MODE_DEVICE,
            index_type: if function.ends_with("_64") { I64 } else { I32 },
        })
    }

    /// A number that is passed by reference, in the memory that the pointer mode says.
    pub fn scalar(&mut self, name: &'static str, address: u64, element: Element) -> Result<Scalar> {
        if self.uses_device_pointers {
            Ok(self.task.device_scalar(name, address, element))
        } else {
            self.task.host_scalar(name, address, element)
        }
    }

    /// Likewise for an array of a type and a length, or for a result.
    pub fn by_reference(
        &mut self,
        name: &'static str,
        address: u64,
        (element, length): (Element, usize),
        access: Access,
    ) -> Result<Id> {
        if self.uses_device_pointers {
            Ok(self.task.add(Operand::array(name, Place::single(address), element, length), access))
        } else {
            self.task.add_host(name, address, (element, length), access)
        }
    }
}

export!(
    #[also(cublasLtCreate)]
    fn cublasCreate_v2(handle: Out<Handle>) -> Status {
        cuda::libraries::start()
            .map_err(|failure| Error::from(failure).with_status(LIBRARY.not_started))?;
        Ok(handle.make(|| Ok(HANDLES.add(Mutex::default())))?)
    }

    #[also(cublasLtDestroy)]
    fn cublasDestroy_v2(handle: Handle) -> Status {
        HANDLES.remove(handle)?;
        Ok(())
    }

    fn cublasGetVersion_v2(_handle: Handle, version: Out<i32>) -> Status {
        Ok(version.set(VERSION_NUMBER)?)
    }

    #[also(cublasLtGetProperty)]
    fn cublasGetProperty(kind: u32, value: Out<i32>) -> Status {
        version_part(VERSION, kind, value)
    }

    fn cublasSetWorkspace_v2(handle: Handle, workspace: u64, _bytes: usize) -> Status {
        settings(handle)?;
        require!(workspace.is_multiple_of(256), "the workspace is not aligned to 256 bytes");
        Ok(())
    }

    fn cublasSetStream_v2(handle: Handle, stream: Handle) -> Status {
        change(handle, |settings| settings.stream = stream)
    }

    fn cublasGetStream_v2(handle: Handle, stream: Out<Handle>) -> Status {
        Ok(stream.set(settings(handle)?.stream)?)
    }

    fn cublasSetPointerMode_v2(handle: Handle, mode: u32) -> Status {
        require!(mode <= CUBLAS_POINTER_MODE_DEVICE, "{mode} is no pointer mode");
        change(handle, |settings| settings.pointer_mode = mode)
    }

    fn cublasGetPointerMode_v2(handle: Handle, mode: Out<u32>) -> Status {
        Ok(mode.set(settings(handle)?.pointer_mode)?)
    }

    fn cublasSetAtomicsMode(handle: Handle, mode: u32) -> Status {
        require!(mode <= CUBLAS_ATOMICS_ALLOWED, "{mode} is no atomics mode");
        change(handle, |settings| settings.atomics_mode = mode)
    }

    fn cublasGetAtomicsMode(handle: Handle, mode: Out<u32>) -> Status {
        Ok(mode.set(settings(handle)?.atomics_mode)?)
    }

    fn cublasSetMathMode(handle: Handle, mode: u32) -> Status {
        let flags =
            CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH;
        require!(mode & !flags <= CUBLAS_FP32_EMULATED_BF16X9_MATH, "{mode} is no math mode");
        change(handle, |settings| settings.math_mode = mode)
    }

    fn cublasGetMathMode(handle: Handle, mode: Out<u32>) -> Status {
        Ok(mode.set(settings(handle)?.math_mode)?)
    }

    fn cublasSetEmulationStrategy(handle: Handle, strategy: u32) -> Status {
        require!(strategy <= CUBLAS_EMULATION_STRATEGY_EAGER, "{strategy} is no strategy");
        change(handle, |settings| settings.emulation_strategy = strategy)
    }

    fn cublasGetEmulationStrategy(handle: Handle, strategy: Out<u32>) -> Status {
        Ok(strategy.set(settings(handle)?.emulation_strategy)?)
    }

    fn cublasSetSmCountTarget(handle: Handle, count: i32) -> Status {
        require!(count >= 0, "smCountTarget is {count}");
        change(handle, |settings| settings.multiprocessors = count)
    }

    fn cublasGetSmCountTarget(handle: Handle, count: Out<i32>) -> Status {
        Ok(count.set(settings(handle)?.multiprocessors)?)
    }

    fn cublasLoggerConfigure(is_on: i32, _stdout: i32, _stderr: i32, _file: u64) -> Status {
        match is_on {
            0 => Ok(()),
            _ => Err(Error::unimplemented("cuBLAS's log; SOFTWARP_LOG=1 traces each call")),
        }
    }
);

#[unsafe(no_mangle)]
extern "C" fn cublasGetCudartVersion() -> usize {
    RUNTIME_VERSION
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cublasGetStatusName(status: u32) -> *const c_char {
    LIBRARY.status_name(status).unwrap_or(c"<unknown>").as_ptr()
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cublasGetStatusString(status: u32) -> *const c_char {
    let text = match status {
        CUBLAS_STATUS_SUCCESS => c"success",
        CUBLAS_STATUS_NOT_INITIALIZED => c"the library was not initialized",
        CUBLAS_STATUS_ALLOC_FAILED => c"an allocation failed",
        CUBLAS_STATUS_INVALID_VALUE => c"an argument has an unsupported value",
        CUBLAS_STATUS_MAPPING_ERROR => c"an access to device memory failed",
        CUBLAS_STATUS_EXECUTION_FAILED => c"the work failed to launch or to run",
        CUBLAS_STATUS_INTERNAL_ERROR => c"an internal operation failed",
        CUBLAS_STATUS_NOT_SUPPORTED => c"the request is not supported",
        _ => return cublasGetStatusName(status),
    };
    text.as_ptr()
}
