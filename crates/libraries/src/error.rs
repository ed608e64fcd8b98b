//! Failures, in terms that each library turns into its own status codes.

use cuda::libraries::Failure;
use softwarp_abi as abi;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
pub(crate) type Status = Result<()>;

/// What a table of handles answers to one that it lacks.
pub(crate) const NO_SUCH_HANDLE: Failure = Failure::code(abi::CUDA_ERROR_INVALID_CONTEXT);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The library's handle is not one.
    Handle,
    /// The driver does not start.
    Start,
    Value,
    Unsupported,
    /// The stream has refused the work, or its context has failed.
    Execution,
    Internal,
    /// A status that only this library has.
    Status(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub kind: Kind,
    /// Holds the cause, and knows when to print it.
    pub failure: Failure,
}

impl Error {
    /// The program is at fault. The cause is printed under `softwarp exec`.
    fn new(kind: Kind, cause: impl Into<String>) -> Self {
        Self { kind, failure: Failure::code(abi::CUDA_ERROR_UNKNOWN).hint(cause.into()) }
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(Kind::Value, cause)
    }

    /// A request that NVIDIA's library refuses too.
    pub fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(Kind::Unsupported, cause)
    }

    /// The program would work on a GPU, so this is always printed.
    pub fn unimplemented(what: &str) -> Self {
        let advice = format!("softwarp does not implement {what}");
        let failure = Failure::code(abi::CUDA_ERROR_NOT_SUPPORTED).advise(advice);
        Self { kind: Kind::Unsupported, failure }
    }

    /// An answer that programs expect, and that needs no comment.
    pub fn quiet(status: u32) -> Self {
        Self { kind: Kind::Status(status), failure: Failure::code(abi::CUDA_ERROR_UNKNOWN) }
    }

    pub fn with_status(self, status: u32) -> Self {
        Self { kind: Kind::Status(status), ..self }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.code {
            abi::CUDA_ERROR_INVALID_VALUE => Kind::Value,
            abi::CUDA_ERROR_INVALID_CONTEXT => Kind::Handle,
            abi::CUDA_ERROR_NO_DEVICE
            | abi::CUDA_ERROR_NOT_INITIALIZED
            | abi::CUDA_ERROR_DEINITIALIZED => Kind::Start,
            _ => Kind::Execution,
        };
        Self { kind, failure }
    }
}

impl From<softwarp_runtime::Error> for Error {
    fn from(error: softwarp_runtime::Error) -> Self {
        Failure::from(error).into()
    }
}

/// Fails with the code for an invalid value, and a cause, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::invalid(format!($($cause)+)));
        }
    };
}

pub(crate) use require;
