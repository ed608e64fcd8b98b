//! Why a command failed, and the exit status that goes with it.

use std::fmt;

/// The result of a command or of one of its steps.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, ready to show.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line makes no sense, whatever the files hold.
    #[error("{0}")]
    Usage(String),
    /// A job or an argument does not fit the rest of the input.
    #[error("{0}")]
    Input(String),
    /// The kernels ran, and their results are not the ones wanted.
    #[error("{0}")]
    Mismatch(String),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] softwarp_formats::Error),
    /// The PTX is at fault.
    #[error(transparent)]
    Ptx(#[from] softwarp_ptx::Error),
    /// The device refused, or a kernel failed.
    #[error(transparent)]
    Device(#[from] softwarp::Error),
    /// A setting or a file of the checker or the profiler is at fault.
    #[error(transparent)]
    Watch(#[from] softwarp_check::Error),
    /// The standard output could not be written.
    #[error("cannot write the output: {0}")]
    Output(#[from] std::io::Error),
    /// Another error, with the part of the input that led to it.
    #[error("{place}: {error}")]
    At {
        /// A file and line, or an argument.
        place: String,
        /// What went wrong there.
        error: Box<Error>,
    },
}

impl Error {
    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::Input(message.into())
    }

    /// The same message, blamed on the command line.
    pub(crate) fn into_usage(self) -> Self {
        Self::Usage(self.to_string())
    }

    /// 2 for bad usage, and 1 for everything else.
    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::At { error, .. } => error.status(),
            _ => 1,
        }
    }

    /// Whether the reader of our output has left, as `head` does.
    pub(crate) fn is_broken_pipe(&self) -> bool {
        match self {
            Self::Output(error) => error.kind() == std::io::ErrorKind::BrokenPipe,
            Self::At { error, .. } => error.is_broken_pipe(),
            _ => false,
        }
    }
}

/// Adds a place to a result's error.
pub(crate) trait At<T> {
    /// An empty place adds nothing.
    fn at(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for std::result::Result<T, E> {
    fn at(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| match place.to_string() {
            place if place.is_empty() => error.into(),
            place => Error::At { place, error: Box::new(error.into()) },
        })
    }
}

/// Returns from a function with an [`Error::Input`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Error::Input(format!($($message)*)))
    };
}

pub(crate) use refuse;
