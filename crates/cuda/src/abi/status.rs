//! Error codes: which one each failure gets, and what it is called.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock};

use softwarp_abi as abi;
use softwarp_ptx::ErrorKind;
use softwarp_runtime::texture::TextureError;
use softwarp_runtime::{CaptureError, Error, FaultKind, MemoryError, StopReason};

use super::call::Family;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;
pub(crate) type Status = Result<()>;

/// A code other than success. The two APIs give most codes the same number.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: u32,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Obvious,
    /// For the trace and for a caller's log.
    Detail(Arc<str>),
    /// Also printed under `softwarp exec`: the program is wrong or may carry on, but sees only a
    /// number.
    Hint(Arc<str>),
    /// Always printed: the program is right, and would work on a GPU.
    Advice(Arc<str>),
}

impl Failure {
    pub const fn code(code: u32) -> Self {
        Self { code, cause: Cause::Obvious }
    }

    pub fn advise(self, advice: impl Into<Arc<str>>) -> Self {
        Self { cause: Cause::Advice(advice.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<Arc<str>>) -> Self {
        Self { cause: Cause::Hint(hint.into()), ..self }
    }

    /// The same failure, once the caller has been given its cause.
    pub fn quiet(self) -> Self {
        match self.cause {
            Cause::Hint(text) => Self { cause: Cause::Detail(text), ..self },
            _ => self,
        }
    }

    pub fn cause(&self) -> Option<&str> {
        match &self.cause {
            Cause::Obvious => None,
            Cause::Detail(text) | Cause::Hint(text) | Cause::Advice(text) => Some(text),
        }
    }

    pub fn advice(&self) -> Option<&str> {
        match &self.cause {
            Cause::Advice(text) => Some(text),
            Cause::Hint(text) if crate::output::is_under_exec() => Some(text),
            _ => None,
        }
    }

    /// Tells the user why a call of `function` has failed, if there is advice to give.
    pub fn explain(&self, function: &str) {
        if let Some(advice) = self.advice() {
            crate::output::say_once(&format!("{function}: {advice}"));
        }
    }
}

macro_rules! codes {
    ($($name:ident = $code:ident,)*) => {
        $(pub(crate) const $name: Failure = Failure::code(abi::$code);)*
    };
}

codes! {
    INVALID_VALUE = CUDA_ERROR_INVALID_VALUE,
    OUT_OF_MEMORY = CUDA_ERROR_OUT_OF_MEMORY,
    NOT_INITIALIZED = CUDA_ERROR_NOT_INITIALIZED,
    DEINITIALIZED = CUDA_ERROR_DEINITIALIZED,
    INVALID_PITCH = cudaErrorInvalidPitchValue,
    INVALID_SYMBOL = cudaErrorInvalidSymbol,
    INVALID_CHANNEL_DESCRIPTOR = cudaErrorInvalidChannelDescriptor,
    INVALID_DIRECTION = cudaErrorInvalidMemcpyDirection,
    INVALID_FILTER_SETTING = cudaErrorInvalidFilterSetting,
    INVALID_NORM_SETTING = cudaErrorInvalidNormSetting,
    MISSING_CONFIGURATION = cudaErrorMissingConfiguration,
    INVALID_DEVICE_FUNCTION = cudaErrorInvalidDeviceFunction,
    NO_DEVICE = CUDA_ERROR_NO_DEVICE,
    INVALID_DEVICE = CUDA_ERROR_INVALID_DEVICE,
    INVALID_IMAGE = CUDA_ERROR_INVALID_IMAGE,
    INVALID_CONTEXT = CUDA_ERROR_INVALID_CONTEXT,
    NO_BINARY_FOR_GPU = CUDA_ERROR_NO_BINARY_FOR_GPU,
    UNSUPPORTED_LIMIT = CUDA_ERROR_UNSUPPORTED_LIMIT,
    PEER_ACCESS_UNSUPPORTED = CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
    INVALID_PTX = CUDA_ERROR_INVALID_PTX,
    UNSUPPORTED_PTX_VERSION = CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    UNSUPPORTED_EXEC_AFFINITY = CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY,
    FILE_NOT_FOUND = CUDA_ERROR_FILE_NOT_FOUND,
    OPERATING_SYSTEM = CUDA_ERROR_OPERATING_SYSTEM,
    INVALID_HANDLE = CUDA_ERROR_INVALID_HANDLE,
    ILLEGAL_STATE = CUDA_ERROR_ILLEGAL_STATE,
    NOT_FOUND = CUDA_ERROR_NOT_FOUND,
    NOT_READY = CUDA_ERROR_NOT_READY,
    ILLEGAL_ADDRESS = CUDA_ERROR_ILLEGAL_ADDRESS,
    LAUNCH_OUT_OF_RESOURCES = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    LAUNCH_TIMEOUT = CUDA_ERROR_LAUNCH_TIMEOUT,
    PEER_ACCESS_ALREADY_ENABLED = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
    PEER_ACCESS_NOT_ENABLED = CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
    CONTEXT_IS_DESTROYED = CUDA_ERROR_CONTEXT_IS_DESTROYED,
    ASSERT = CUDA_ERROR_ASSERT,
    HOST_MEMORY_ALREADY_REGISTERED = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
    HOST_MEMORY_NOT_REGISTERED = CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
    ILLEGAL_INSTRUCTION = CUDA_ERROR_ILLEGAL_INSTRUCTION,
    MISALIGNED_ADDRESS = CUDA_ERROR_MISALIGNED_ADDRESS,
    INVALID_ADDRESS_SPACE = CUDA_ERROR_INVALID_ADDRESS_SPACE,
    INVALID_CLUSTER_SIZE = CUDA_ERROR_INVALID_CLUSTER_SIZE,
    LAUNCH_FAILED = CUDA_ERROR_LAUNCH_FAILED,
    COOPERATIVE_LAUNCH_TOO_LARGE = CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
    NOT_PERMITTED = CUDA_ERROR_NOT_PERMITTED,
    NOT_SUPPORTED = CUDA_ERROR_NOT_SUPPORTED,
    GRAPH_EXEC_UPDATE_FAILURE = CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
    UNKNOWN = CUDA_ERROR_UNKNOWN,
}

/// Fails with the code for an invalid value unless `condition` holds.
pub(crate) fn require(condition: bool) -> Status {
    if condition { Ok(()) } else { Err(INVALID_VALUE) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use Cause::{Advice, Detail, Hint};
        let (Self { code, .. }, cause): (_, fn(_) -> _) = match &error {
            Error::Setting { .. } | Error::Watch(_) => (INVALID_VALUE, Advice),
            Error::InvalidValue(_)
            | Error::OutOfRange { .. }
            | Error::Shape(_)
            | Error::Launch(_) => (INVALID_VALUE, Detail),
            Error::Cluster(_) => (INVALID_CLUSTER_SIZE, Hint),
            Error::NotFound { .. } => (NOT_FOUND, Detail),
            Error::TooManyBlocks { .. } => (COOPERATIVE_LAUNCH_TOO_LARGE, Detail),
            Error::Ptx(error) => match error.kind() {
                ErrorKind::Limit => (INVALID_PTX, Advice),
                ErrorKind::Invalid => (INVALID_PTX, Hint),
                ErrorKind::Unsupported => (NOT_SUPPORTED, Advice),
                ErrorKind::Version => (UNSUPPORTED_PTX_VERSION, Hint),
            },
            Error::Unsupported { .. } | Error::Texture(TextureError::Format(_)) => {
                (NOT_SUPPORTED, Advice)
            }
            Error::Texture(_) => (INVALID_VALUE, Detail),
            Error::Memory(MemoryError::Reserve) => (OUT_OF_MEMORY, Advice),
            Error::Memory(MemoryError::OutOfMemory { .. }) => (OUT_OF_MEMORY, Detail),
            Error::Memory(MemoryError::AlreadyRegistered(_)) => {
                (HOST_MEMORY_ALREADY_REGISTERED, Detail)
            }
            Error::Memory(_) => (INVALID_VALUE, Detail),
            Error::Capture(error) => (of_capture(*error), Detail),
            Error::NotRecorded => (INVALID_HANDLE, Detail),
            // It was said when it happened.
            Error::Fault(fault) => (of_fault(&fault.kind), Detail),
            Error::Interrupted | Error::Native { .. } => (LAUNCH_FAILED, Detail),
            Error::Internal(_) => (UNKNOWN, Advice),
        };
        Self { code, cause: cause(error.to_string().into()) }
    }
}

macro_rules! through_error {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Failure {
            fn from(error: $kind) -> Self {
                Error::from(error).into()
            }
        }
    )*};
}

through_error!(MemoryError, TextureError, softwarp_ptx::Error);

fn of_fault(kind: &FaultKind) -> Failure {
    match kind {
        FaultKind::OutOfBounds(_) | FaultKind::BadOperand(_) => ILLEGAL_ADDRESS,
        FaultKind::Misaligned(_) => MISALIGNED_ADDRESS,
        FaultKind::WrongSpace(_) => INVALID_ADDRESS_SPACE,
        FaultKind::Assertion(_) => ASSERT,
        FaultKind::IllegalInstruction(_) => ILLEGAL_INSTRUCTION,
        FaultKind::OutOfMemory(_) => LAUNCH_OUT_OF_RESOURCES,
        // On a GPU, only a time limit ends a deadlock.
        FaultKind::Stopped(StopReason::Timeout) | FaultKind::Deadlock(_) => LAUNCH_TIMEOUT,
        FaultKind::Internal(_) => UNKNOWN,
        _ => LAUNCH_FAILED,
    }
}

fn of_capture(error: CaptureError) -> Failure {
    Failure::code(match error {
        CaptureError::WrongState => abi::CUDA_ERROR_ILLEGAL_STATE,
        CaptureError::Unsupported => abi::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        CaptureError::Invalidated => abi::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        CaptureError::Merge => abi::CUDA_ERROR_STREAM_CAPTURE_MERGE,
        CaptureError::Unmatched => abi::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
        CaptureError::Unjoined => abi::CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
        CaptureError::Isolation => abi::CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
        CaptureError::Implicit => abi::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        CaptureError::CapturedEvent => abi::CUDA_ERROR_CAPTURED_EVENT,
        CaptureError::WrongThread => abi::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
    })
}

/// A code in words.
pub(crate) struct Description {
    pub name: CString,
    pub meaning: CString,
}

/// What one of the APIs calls a code, if it has the code.
pub(crate) fn describe(code: u32, family: Family) -> Option<&'static Description> {
    static ALL: LazyLock<BTreeMap<(u32, Family), Description>> = LazyLock::new(|| {
        let mut all = BTreeMap::new();
        for line in abi::STATUS_NAMES.lines() {
            let (code, names) = line.split_once(' ').expect("a code and its names");
            let code = code.parse().expect("a code is a number");
            for (family, name) in
                [Family::Driver, Family::Runtime].into_iter().zip(names.split(' '))
            {
                if name != "-" {
                    let description =
                        Description { name: c_name(name), meaning: c_name(&meaning(code, name)) };
                    all.insert((code, family), description);
                }
            }
        }
        all
    });
    ALL.get(&(code, family))
}

/// A name to lend to C, from a source in which a zero byte cannot occur.
pub(crate) fn c_name(name: &str) -> CString {
    CString::new(name).expect("a name holds no zero byte")
}

/// The words of a code's name, but for the few whose usual wording programs and their users search
/// for.
fn meaning(code: u32, name: &str) -> String {
    let usual = match code {
        abi::CUDA_SUCCESS => "no error",
        abi::CUDA_ERROR_INVALID_VALUE => "invalid argument",
        abi::CUDA_ERROR_OUT_OF_MEMORY => "out of memory",
        abi::cudaErrorInvalidConfiguration => "invalid configuration argument",
        abi::CUDA_ERROR_INVALID_DEVICE => "invalid device ordinal",
        abi::CUDA_ERROR_DEINITIALIZED => "the driver is shutting down",
        abi::CUDA_ERROR_NO_DEVICE => "no CUDA-capable device is visible",
        abi::CUDA_ERROR_NO_BINARY_FOR_GPU => "no kernel image is available that can run here",
        abi::CUDA_ERROR_ILLEGAL_ADDRESS => "a kernel made an illegal memory access",
        abi::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => "too many resources requested by the launch",
        abi::CUDA_ERROR_ASSERT => "device-side assert triggered in a kernel",
        abi::CUDA_ERROR_LAUNCH_FAILED => "unspecified launch failure in a kernel",
        abi::CUDA_ERROR_NOT_SUPPORTED => "operation not supported",
        _ => return words_of(name),
    };
    usual.to_owned()
}

/// `CUDA_ERROR_NOT_READY` and `cudaErrorNotReady` both give `not ready`.
fn words_of(name: &str) -> String {
    if let Some(words) = name.strip_prefix("CUDA_ERROR_") {
        return words.replace('_', " ").to_lowercase();
    }
    let mut words = String::new();
    let mut after_lowercase = false;
    for letter in name.trim_start_matches("cudaError").chars() {
        if after_lowercase && letter.is_uppercase() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
        after_lowercase = letter.is_lowercase();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_has_its_own_words() {
        let words =
            |code, api| describe(code, api).map(|it| (it.name.as_c_str(), it.meaning.as_c_str()));
        assert_eq!(
            words(716, Family::Driver),
            Some((c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"))
        );
        assert_eq!(
            words(98, Family::Runtime),
            Some((c"cudaErrorInvalidDeviceFunction", c"invalid device function"))
        );
        assert_eq!(words(98, Family::Driver), None);
    }
}
