//! Internal to softwarp: NVIDIA's driver, loaded at run time, behind owned handles.
//!
//! Nothing links against the driver, so a machine without one builds and runs everything else.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod context;
mod driver;
mod module;
mod stream;
mod texture;

pub use context::{Context, Memory, count};
pub use module::{Function, Module, Shape};
pub use stream::{Event, Stream};
pub use texture::{Layout, Sampler, Texture};

/// Why the GPU could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No library of the driver's name could be loaded.
    #[error("NVIDIA's driver (libcuda.so.1) is not installed")]
    NoDriver,
    /// Every library of the driver's name was softwarp's own.
    #[error("the only libcuda.so.1 here is softwarp's own, not NVIDIA's driver")]
    OnlySoftwarp,
    /// The driver lacks a function that we call.
    #[error("NVIDIA's driver is too old: it has no {0}")]
    TooOld(&'static str),
    /// An argument would make the driver touch memory that is not ours.
    #[error("{0}")]
    Invalid(&'static str),
    /// The driver returned an error.
    #[error("{call} failed with {name}: {detail}")]
    Call {
        /// The driver's function.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
        /// The `CUresult`'s name.
        name: String,
        /// The driver's explanation, or its compiler's log.
        detail: String,
    },
}

/// The result of a call to the driver.
pub type Result<T> = std::result::Result<T, Error>;
