//! Internal to softwarp: the CPU as a device, under both the Rust API and the C ABIs.
//!
//! A [`Runtime`] owns the memory and the threads. A [`Context`] of it loads [`Module`]s and has [`Stream`]s, which run
//! [`Op`]s such as a [`Launch`] some time after they are submitted. A fault sticks to its context, and shows at the
//! next wait.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod capture;
mod context;
mod engine;
mod error;
mod event;
mod graph;
mod kernel;
mod launch;
pub mod limits;
mod module;
mod op;
mod queue;
mod runtime;
mod settings;
mod stream;
mod tiers;
mod transfer;
mod watch;
mod watchdog;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use capture::{Capture, Position};
pub use context::{Context, Limit};
pub use error::{CaptureError, Error};
pub use event::Event;
pub use graph::{Executable, Graph, Keepsake, Mismatch, Node, NodeId, SharedGraph};
pub use kernel::Kernel;
pub use launch::{Launch, Shape};
pub use module::Module;
pub use op::{GraphMemory, HostFunction, Op, Word, WordTest};
pub use runtime::{Notice, Runtime};
pub use settings::{Capability, Engine, Llvm, MAX_DEVICES, MAX_THREADS, Settings};
pub use softwarp_check as check;
pub use softwarp_lower::{Image, Source, VariableKind};
pub use softwarp_machine::{
    Allocation, Fault, FaultKind, MemoryError, Purpose as MemoryKind, Simd, StopReason, texture,
};
pub use stream::{Blocking, Stream};
pub use transfer::{Extent, Fill, Place, Transfer};

/// Locks a mutex. Panics are caught and reported where they leave this crate, and must not spoil later calls.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
