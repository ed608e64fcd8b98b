//! Internal to softwarp: checks PTX modules, links them, and lowers a kernel to the IR.
//!
//! [`Module::load`] parses a file and checks every instruction, by lowering it and keeping only
//! what was learnt. [`Image::link`] joins modules and lists their kernels and variables.
//! [`Image::lower`] makes one kernel's program, which gets the variables' addresses from its
//! launch.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

mod body;
mod convention;
mod family;
mod fusion;
mod image;
mod instruction;
mod kernel;
mod layout;
pub mod limits;
mod math;
mod module;
mod plan;

pub use image::{Image, Placement, Variable, VariableKind};
pub use kernel::{Kernel, Parameter};
pub use module::Module;
pub use plan::{Needs, Options};
pub use softwarp_ptx::{Error, ErrorKind, Source, Type};

/// A fault within one module, not yet tied to its file.
type Result<T> = std::result::Result<T, softwarp_ptx::Problem>;
