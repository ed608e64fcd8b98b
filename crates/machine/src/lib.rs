//! Internal to softwarp: the machine that both engines run on.
//!
//! A [`Pool`] runs the blocks of a [`Launch`] through an [`Engine`]. The engine reaches [`Memory`] and its [`Block`]'s
//! storage through a [`Warp`], and what goes wrong is a [`Fault`].

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

pub mod access;
mod block;
mod fault;
mod lanes;
mod launch;
mod level;
mod lock;
mod memory;
mod platform;
mod pool;
pub mod routine;
mod schedule;
mod span;
pub mod tensor_map;
pub mod texture;
mod warp;

pub use block::{Block, Footprint};
pub use fault::{AccessKind, BadAccess, Fault, FaultKind, LaneFault, demangle, space_name};
pub use lanes::{FULL, Lanes, Mask, WARP, lanes_of};
pub use launch::{Launch, Stop, StopReason};
pub use level::{Each, Level, each};
pub use lock::lock;
pub use memory::{
    ALIGNMENT, Allocation, GuardedMemory, Memory, MemoryError, Purpose, SLACK, Watcher, copy_bytes,
    fill_bytes,
};
pub use platform::{
    FloatMode, STACK_BYTES, Simd, isolate_from_host, monotonic_nanoseconds, physical_memory,
};
pub use pool::{Pool, spin_until};
pub use schedule::{Engine, Outcome, Parked, RESIDENT_BLOCKS, RESIDENT_THREADS};
pub use warp::{Warp, fence, resolve};
