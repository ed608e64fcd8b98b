//! Internal to softwarp: the C ABIs of cuBLAS, cuBLASLt, cuFFT, cuRAND and NVML.
//!
//! A call checks its arguments, declares its operands to a [`task::Task`], and submits that to a
//! stream as native work. The arithmetic is in `softwarp-maths`. The functions that are not
//! implemented are listed by `generate.py`, which also writes the constants.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod blas;
mod data_type;
mod error;
mod export;
mod fft;
mod lt;
mod missing;
pub mod nvml;
mod operand;
mod rand;
mod task;

mod constants {
    include!("generated/constants.rs");
}

/// What every file of exported functions uses.
mod prelude {
    pub(crate) use std::sync::{Arc, Mutex};

    pub(crate) use cuda::libraries::{Handle, In, Out, Table};
    pub(crate) use softwarp_maths::{Complex64, Element, Format, Layout};
    pub(crate) use softwarp_runtime::lock;

    pub(crate) use crate::constants::*;
    pub(crate) use crate::data_type::*;
    pub(crate) use crate::error::{Error, Result, Status, require};
    pub(crate) use crate::export::{Library, export};
    pub(crate) use crate::operand::{Access, Operand, Place};
    pub(crate) use crate::task::Task;
}
