//! Internal to softwarp: the machine that both engines run on.
//!
//! A [`Pool`] runs the CTAs of a [`Launch`], and gives their warps in turn to an [`Engine`]. The
//! engine reaches [`Memory`] and its [`Cta`]'s storage through a [`Warp`], and what goes wrong is a
//! [`Fault`].

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

pub mod access;
pub mod collective;
mod cta;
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
mod stream;
pub mod tensor_map;
pub mod texture;
mod warp;

pub use cta::{Cta, Footprint, Storage};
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
pub use schedule::{
    Arrival, BARRIERS, CompiledCode, Engine, Event, Interpret, InterpreterOnly, NoCode, OnStall,
    Path, RESIDENT_BLOCKS, RESIDENT_THREADS, Rounds, Tiers, Turns, WarpState, Yield,
};
pub use stream::{Role, StreamId};
pub use warp::{Warp, resolve};
