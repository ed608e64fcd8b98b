//! What it takes to be a C library: exporting functions, reading their pointers, and answering with
//! codes and handles.

pub(crate) mod call;
pub(crate) mod export;
pub(crate) mod handle;
pub(crate) mod names;
pub(crate) mod pointer;
pub(crate) mod status;
pub(crate) mod unsupported;

/// What every file of exported functions uses.
pub(crate) mod prelude {
    pub(crate) use std::sync::{Arc, Mutex};

    pub(crate) use softwarp_abi::*;
    pub(crate) use softwarp_runtime::{self as rt, lock};

    pub(crate) use super::call::{Family, is_runtime_api};
    pub(crate) use super::export::api;
    pub(crate) use super::handle::{Children, Handle, Table};
    pub(crate) use super::pointer::{In, Out, Text};
    pub(crate) use super::status::*;

    pub(crate) use crate::process::{driver, runtime};
}
