//! Internal to softwarp: the checker and the profiler, which watch the interpreter.
//!
//! A [`Monitor`] watches one device. `checker` finds bugs within a launch, `streams` those
//! outside it, and `profile` counts; all end in a [`Report`].

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod checker;
mod config;
mod disorder;
mod finding;
mod frames;
mod journal;
mod lines;
mod log;
mod monitor;
mod profile;
mod program;
mod report;
mod sources;
pub mod streams;
mod suppress;
mod watch;

use std::path::{Path, PathBuf};

use softwarp_machine::lock;

pub use config::Config;
pub use finding::{Finding, Kind, Location, Place, Side};
pub use frames::PtxText;
pub use log::MAX_FINDINGS;
pub use monitor::{Monitor, Padding};
pub use profile::{Counts, Profile, Row};
pub use program::Program;
pub use report::Report;
pub use suppress::Suppressions;

/// Why a monitor could not start, or its results not be kept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// A variable is neither on nor off.
    #[error("{name} is `{value}`; expected 1 or 0")]
    Switch { name: &'static str, value: String },
    /// `SOFTWARP_SCHEDULE` is no seed.
    #[error("SOFTWARP_SCHEDULE is `{0}`; expected a whole number from 0 to {max}", max = u64::MAX)]
    Seed(String),
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: String },
    /// A file could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: String },
    /// A line of a suppression file makes no sense.
    #[error("{}:{line}: {cause}", path.display())]
    Rule { path: PathBuf, line: usize, cause: String },
}

impl Error {
    fn write(path: &Path, cause: &dyn std::fmt::Display) -> Self {
        Self::Write { path: path.to_owned(), cause: cause.to_string() }
    }
}
