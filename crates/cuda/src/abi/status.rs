//! Error codes: which one each failure gets, and what it is called.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock};

use softwarp_ptx::ErrorKind;
use softwarp_runtime::texture::TextureError;
use softwarp_runtime::{CaptureError, Error, FaultKind, MemoryError, StopReason};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;
pub(crate) type Status = Result<()>;

/// A code other than success. The two APIs give most codes the same number.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub code: u32,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Obvious,
    /// For the trace and for a caller's log.
    Detail(Arc<str>),
    /// Also printed under `softwarp exec`: the program is wrong or may carry on, but sees only a number.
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
}

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => { $(pub(crate) const $name: Failure = Failure::code($code);)* };
}

codes! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    INVALID_PITCH = 12,
    INVALID_SYMBOL = 13,
    INVALID_CHANNEL_DESCRIPTOR = 20,
    INVALID_DIRECTION = 21,
    INVALID_FILTER_SETTING = 26,
    INVALID_NORM_SETTING = 27,
    MISSING_CONFIGURATION = 52,
    INVALID_DEVICE_FUNCTION = 98,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    UNSUPPORTED_LIMIT = 215,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    UNSUPPORTED_EXEC_AFFINITY = 224,
    FILE_NOT_FOUND = 301,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
    LAUNCH_TIMEOUT = 702,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    PEER_ACCESS_NOT_ENABLED = 705,
    CONTEXT_IS_DESTROYED = 709,
    ASSERT = 710,
    HOST_MEMORY_ALREADY_REGISTERED = 712,
    HOST_MEMORY_NOT_REGISTERED = 713,
    ILLEGAL_INSTRUCTION = 715,
    MISALIGNED_ADDRESS = 716,
    INVALID_ADDRESS_SPACE = 717,
    LAUNCH_FAILED = 719,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    NOT_PERMITTED = 800,
    NOT_SUPPORTED = 801,
    GRAPH_EXEC_UPDATE_FAILURE = 910,
    UNKNOWN = 999,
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
            Error::Interrupted => (LAUNCH_FAILED, Detail),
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
        CaptureError::WrongState => ILLEGAL_STATE.code,
        CaptureError::Unsupported => 900,
        CaptureError::Spoilt => 901,
        CaptureError::Merge => 902,
        CaptureError::Unmatched => 903,
        CaptureError::Unjoined => 904,
        CaptureError::Isolation => 905,
        CaptureError::Implicit => 906,
        CaptureError::CapturedEvent => 907,
        CaptureError::WrongThread => 908,
    })
}

/// A code in words.
pub(crate) struct Description {
    pub name: CString,
    pub meaning: CString,
}

/// What one of the APIs calls a code, if it has the code.
pub(crate) fn describe(code: u32, runtime_api: bool) -> Option<&'static Description> {
    static ALL: LazyLock<BTreeMap<(u32, bool), Description>> = LazyLock::new(|| {
        let describe = |line: &str, runtime_api: bool| {
            let mut words = line.split(' ');
            let code = words.next()?.parse().ok()?;
            let name = words.nth(runtime_api.into()).filter(|&name| name != "-")?;
            let (name, meaning) =
                (CString::new(name).ok()?, CString::new(meaning(code, name)).ok()?);
            Some(((code, runtime_api), Description { name, meaning }))
        };
        let lines = include_str!("../../tables/codes.txt").lines();
        lines.flat_map(|line| [describe(line, false), describe(line, true)]).flatten().collect()
    });
    ALL.get(&(code, runtime_api))
}

/// The words of a code's name, but for the few whose usual wording programs and their users search for.
fn meaning(code: u32, name: &str) -> String {
    let usual = match code {
        0 => "no error",
        1 => "invalid argument",
        2 => "out of memory",
        9 => "invalid configuration argument",
        101 => "invalid device ordinal",
        700 => "illegal memory access",
        710 => "device-side assert failed",
        801 => "operation not supported",
        _ => "",
    };
    match (name.strip_prefix("CUDA_ERROR_"), name.strip_prefix("cudaError")) {
        (Some(words), _) if usual.is_empty() => words.replace('_', " ").to_lowercase(),
        (_, Some(words)) if usual.is_empty() => {
            let starts_word = |at: usize| {
                words[..at].ends_with(char::is_lowercase)
                    && words[at..].starts_with(char::is_uppercase)
            };
            let letters = words
                .char_indices()
                .flat_map(|(at, letter)| [starts_word(at).then_some(' '), Some(letter)]);
            letters.flatten().collect::<String>().to_lowercase()
        }
        _ => usual.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_has_its_own_words() {
        let words =
            |code, api| describe(code, api).map(|it| (it.name.as_c_str(), it.meaning.as_c_str()));
        assert_eq!(
            words(716, false),
            Some((c"CUDA_ERROR_MISALIGNED_ADDRESS", c"misaligned address"))
        );
        assert_eq!(
            words(98, true),
            Some((c"cudaErrorInvalidDeviceFunction", c"invalid device function"))
        );
        assert_eq!(words(98, false), None);
    }
}
