//! Internal to softwarp: the CUDA driver API and runtime API, as one C library over
//! `softwarp-runtime`.
//!
//! `driver` has the `cu` functions, by topic, and `cudart` the `cuda` functions that are not simply
//! another name for one of those. `abi` has what both need to be called from C, and the crate
//! `softwarp-abi` has NVIDIA's constants and structures. The two APIs share every handle, and all
//! of the library's global state is in this crate.
//!
//! Each file exports its functions with `api!`. A function that moves out of `abi/unsupported.rs`
//! needs nothing more, and a new file needs a line in its folder's `SYMBOLS`.

#![allow(non_upper_case_globals, reason = "the runtime API's constants appear in patterns")]
#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

#[allow(missing_docs, reason = "`libraries` shares a few of its types")]
mod abi;
mod compilers;
mod cudart;
mod cupti;
mod device_runtime;
mod driver;
mod foreign;
mod harness;
mod image;
pub mod libraries;
mod misuse;
mod nvjitlink;
mod operator;
mod output;
mod process;
mod sharing;
mod strided;
mod system;

pub use abi::names::address;

/// Every function that returns a status.
fn symbols() -> impl Iterator<Item = &'static abi::export::Symbol> {
    const ABI: &[&[&[abi::export::Symbol]]] = &[abi::names::SYMBOLS, abi::unsupported::SYMBOLS];
    let files = [ABI, driver::SYMBOLS, cudart::SYMBOLS].into_iter().flatten();
    let functions = files.flat_map(|file| file.iter());
    functions.flat_map(|names| names.iter())
}
