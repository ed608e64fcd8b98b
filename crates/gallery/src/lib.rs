//! Internal to softwarp: the five tools of `softwarp-gallery`, as a library for its tests and
//! fuzzers.
//!
//! Each tool uses only the public `softwarp` API, and runs the same PTX from `kernels/` on either
//! kind of [`Target`].

#![forbid(unsafe_code)]

mod error;
pub mod flow;
pub mod forces;
pub mod lammps;
pub mod neighbors;
mod particles;
pub mod reduce;
pub mod resize;
mod target;

pub use error::{Error, Result};
pub use target::{Progress, Target};
