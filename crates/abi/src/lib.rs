//! Internal to softwarp: the constants and structures of CUDA 13's driver and runtime APIs, under
//! the names that NVIDIA's headers give them.
//!
//! `generate.py` writes everything in `generated/`; to add a structure, name it there. An
//! enumeration is a `u32`, and a pointer, a handle or a `size_t` is a `u64`. The build checks each
//! field's offset against the one that a C compiler gave it.

#![no_std]
#![allow(missing_docs, reason = "NVIDIA's manuals describe these names")]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "C's names")]

#[macro_use]
mod layout;

include!("generated/driver_constants.rs");
include!("generated/runtime_constants.rs");
include!("generated/layouts.rs");
include!("generated/cuda12.rs");

/// A line for each status: its number, then its name in the driver and in the runtime API, or `-`.
pub const STATUS_NAMES: &str = include_str!("generated/codes.txt");

/// A line for each driver function: its name, its per-thread suffix or `-`, then the versions at
/// which its first and later signatures came.
pub const FUNCTION_VERSIONS: &str = include_str!("generated/versions.txt");
