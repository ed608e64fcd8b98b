//! What can be wrong with a file, and where.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;

/// Whose fault a failure is.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system refused.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// The contents break the format's rules.
    #[error("{0}")]
    Invalid(String),
    /// The contents can be read in two ways, and the user must choose.
    #[error("{0}")]
    Ambiguous(String),
    /// The contents are valid, but use something that is not implemented.
    #[error("not supported: {0}")]
    Unsupported(String),
    /// The contents exceed a stated limit.
    #[error("{what} is {size}, over the limit of {limit}")]
    TooLarge {
        /// What was measured, such as "the number of pixels".
        what: &'static str,
        /// Its size.
        size: u128,
        /// The largest size allowed.
        limit: u64,
    },
    /// The system has too little memory for the contents.
    #[error("not enough memory for {0} bytes")]
    Memory(usize),
}

/// A [`Cause`] with the file and line that it belongs to, as far as they are known.
#[derive(Debug)]
pub struct Error {
    /// The file.
    pub path: Option<PathBuf>,
    /// The line, counted from 1.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: Cause,
}

impl Error {
    /// The contents break the format's rules.
    pub fn invalid(message: impl Into<String>) -> Self {
        Cause::Invalid(message.into()).into()
    }

    /// The contents use something that is not implemented.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Cause::Unsupported(message.into()).into()
    }

    /// Names the file, unless an inner step already has.
    #[must_use]
    pub fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Names the line, unless an inner step has already said where.
    #[must_use]
    pub fn at_line(mut self, line: usize) -> Self {
        if self.path.is_none() {
            self.line.get_or_insert(line);
        }
        self
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { path: None, line: None, cause }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Cause::Io(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {}

/// Quotes a piece of input for a message: short, and with no control characters.
pub fn quote(text: &str) -> String {
    const LONGEST: usize = 60;
    let shown: String =
        text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if text.chars().nth(LONGEST).is_some() { "..." } else { "" })
}
