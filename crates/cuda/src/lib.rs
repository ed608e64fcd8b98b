//! Internal to softwarp: the CUDA driver API and runtime API, as one C library over `softwarp-runtime`.
//!
//! `driver` has the `cu` functions, by topic, and `cudart` the `cuda` functions that are not simply another name for
//! one of those. `abi` has what both need to be called from C. The two APIs share every handle, and all of the
//! library's global state is in this crate.
//!
//! Each file exports its functions with `api!`. A function that moves out of `abi/unsupported.rs` needs nothing more,
//! and a new file needs a line in [`symbols`].

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod abi;
mod cudart;
mod driver;
mod foreign;
mod image;
mod output;
mod process;
mod system;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use abi::names::address;

/// Every function that returns a status.
fn symbols() -> impl Iterator<Item = &'static abi::export::Symbol> {
    const ABI: &[&[&[abi::export::Symbol]]] = &[abi::names::SYMBOLS, abi::unsupported::SYMBOLS];
    [ABI, driver::SYMBOLS, cudart::SYMBOLS]
        .into_iter()
        .flatten()
        .copied()
        .flatten()
        .copied()
        .flatten()
}

/// Locks a mutex. A panic is reported as an error code, and must not spoil later calls.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
