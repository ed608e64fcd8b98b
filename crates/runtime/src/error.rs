//! What can go wrong on the device.

use std::any::Any;
use std::sync::Arc;

use softwarp_machine::texture::TextureError;
use softwarp_machine::{Fault, MemoryError};

/// Why something could not be done, or a context has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An environment variable has a value that makes no sense.
    #[error("{name} is `{value}`, but must be {expected}")]
    Setting {
        /// The variable.
        name: &'static str,
        /// Its value.
        value: String,
        /// What would do.
        expected: String,
    },
    /// A setting or a file of the checker or the profiler is at fault.
    #[error(transparent)]
    Watch(#[from] softwarp_check::Error),
    /// An argument is wrong.
    #[error("{0}")]
    InvalidValue(&'static str),
    /// A copy or a fill leaves its allocation, or starts in none.
    #[error("{size} bytes at {address:#x} are not within one allocation")]
    OutOfRange {
        /// The first byte.
        address: u64,
        /// From there to the last.
        size: u64,
    },
    /// A module has nothing of this kind and name.
    #[error("the module has no {kind} called `{name}`")]
    NotFound {
        /// What was looked for, such as `kernel`.
        kind: &'static str,
        /// Its name.
        name: String,
    },
    /// A grid or a block that no launch may have.
    #[error("{0}")]
    Shape(String),
    /// A launch that does not suit its kernel.
    #[error("{0}")]
    Launch(String),
    /// A shape of clusters that does not suit the grid or the kernel.
    #[error("{0}")]
    Cluster(String),
    /// A cooperative launch whose blocks cannot all run at once.
    #[error("a cooperative launch of this kernel may have {limit} blocks, not {blocks}")]
    TooManyBlocks {
        /// How many it has.
        blocks: u64,
        /// How many would fit.
        limit: u64,
    },
    /// PTX is invalid, unsupported or past a limit.
    #[error(transparent)]
    Ptx(#[from] softwarp_ptx::Error),
    /// The chosen engine cannot run a kernel.
    #[error("kernel `{kernel}` cannot run: {reason}")]
    Unsupported {
        /// The kernel's name.
        kernel: String,
        /// Why not.
        reason: String,
    },
    /// Memory could not be had or used.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// A texture could not be made or found.
    #[error(transparent)]
    Texture(#[from] TextureError),
    /// A rule of stream capture was broken.
    #[error(transparent)]
    Capture(#[from] CaptureError),
    /// An event that was never recorded has no time.
    #[error("the event was never recorded")]
    NotRecorded,
    /// A kernel failed, or was stopped.
    #[error(transparent)]
    Fault(#[from] Arc<Fault>),
    /// Native work in a stream failed.
    #[error("`{name}` failed: {reason}")]
    Native {
        /// What the work is called.
        name: String,
        /// What went wrong.
        reason: String,
    },
    /// A stream was stopped while it waited.
    #[error("interrupted")]
    Interrupted,
    /// A bug in softwarp.
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    /// The error for a panic that was caught.
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref().copied());
        Self::Internal(text.unwrap_or("a panic").to_owned())
    }
}

impl From<Box<Fault>> for Error {
    fn from(fault: Box<Fault>) -> Self {
        Self::Fault(fault.into())
    }
}

/// How a rule of stream capture was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CaptureError {
    #[error("the stream is capturing already, or not at all")]
    WrongState,
    #[error("this cannot be captured")]
    Unsupported,
    #[error("an earlier error has invalidated the capture")]
    Invalidated,
    #[error("two captures cannot be joined")]
    Merge,
    #[error("another stream began the capture")]
    Unmatched,
    #[error("a stream that joined the capture was never waited for")]
    Unjoined,
    #[error("a capture cannot wait for work outside it")]
    Isolation,
    #[error("the default stream would wait for a stream that is capturing")]
    Implicit,
    #[error("the event was recorded in a capture")]
    CapturedEvent,
    #[error("another thread began the capture")]
    WrongThread,
}
