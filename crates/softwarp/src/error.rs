//! The one error type.

use std::sync::Arc;

use crate::Fault;

/// The result of any call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong: a kind for programs, and a message for people that names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fault: Option<Fault>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), fault: None }
    }

    pub(crate) fn with_fault(self, fault: Arc<softwarp_runtime::Fault>) -> Self {
        Self { fault: Some(Fault(fault)), ..self }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Where the kernel stopped, for [`ErrorKind::Fault`] and [`ErrorKind::TimedOut`] on the CPU. A
    /// GPU does not tell.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The PTX is not valid. The message shows each faulty line.
    InvalidPtx,
    /// The PTX is valid, but the device or the chosen engine cannot run it.
    Unsupported,
    /// The module has no kernel, variable or texture reference of that name.
    NotFound,
    /// A wrong count or type of arguments, an impossible launch shape, a wrong length or a bad
    /// setting.
    InvalidArgument,
    /// The device's memory is used up.
    OutOfMemory,
    /// A kernel failed: an access outside device memory, a trap, a failed assertion or a deadlock.
    Fault,
    /// A kernel ran past its time limit.
    TimedOut,
    /// There is no NVIDIA GPU, or no driver for it.
    NoGpu,
    /// The system, the GPU's driver or softwarp itself failed.
    Internal,
}
