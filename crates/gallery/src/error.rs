//! Why a tool stopped.

/// The result of a tool's work.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a tool stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or written, or its contents cannot be used.
    #[error(transparent)]
    File(#[from] softwarp_formats::Error),
    /// The device failed.
    #[error(transparent)]
    Device(#[from] softwarp::Error),
    /// The flow reached the lattice's speed of sound.
    #[error(
        "the flow diverged at step {step}, in the cell at x = {x}, y = {y}; \
         lower `reynolds` or `speed`, or draw the scene with more cells"
    )]
    Diverged {
        /// The step, counted from 1.
        step: u32,
        /// The cell's column.
        x: usize,
        /// The cell's row, from the bottom.
        y: usize,
    },
    /// The caller's [`Progress`](crate::Progress) asked to stop.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// Names the file that a fault in the input belongs to, unless it has one.
    #[must_use]
    pub fn in_file(self, path: &std::path::Path) -> Self {
        match self {
            Self::File(error) => Self::File(error.in_file(path)),
            other => other,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::File(error.into())
    }
}
