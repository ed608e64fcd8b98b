//! Internal to softwarp: the IR, its passes and its analyses.
//!
//! Lowering builds a [`Program`] with a [`Builder`]. [`Kernel::new`] runs the passes that make it
//! one function in SSA form, which both engines run.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

mod access;
pub mod analysis;
mod builder;
mod bulk;
pub mod cluster;
pub mod eval;
mod function;
pub mod limits;
mod op;
mod pass;
mod print;
mod program;
mod routine;
mod trace;
mod verify;
mod warpgroup;

pub use access::*;
pub use builder::Builder;
pub use bulk::*;
pub use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
pub use function::*;
pub use op::*;
pub use pass::{Options, TooLarge};
pub use program::*;
pub use routine::*;
pub use trace::*;
pub use verify::{Invalid, verify};
pub use warpgroup::*;
