//! Internal to softwarp: the CPU as a device, under both the Rust API and the C ABIs.
//!
//! A [`Runtime`] owns the memory and the threads. A [`Context`] of it loads [`Module`]s and has
//! [`Stream`]s, which run [`Op`]s such as a [`Launch`] some time after they are submitted. A fault
//! sticks to its context, and shows at the next wait.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod advisor;
mod capture;
mod checked;
mod cluster;
mod context;
mod debugged;
mod engine;
mod error;
mod event;
mod executable;
mod graph;
mod graph_memory;
mod graph_update;
mod kernel;
mod launch;
pub mod limits;
mod managed;
mod module;
mod native;
mod nested;
mod observed;
mod op;
mod prepared;
mod runtime;
mod scheduler;
mod settings;
mod stats;
mod stream;
mod tiers;
mod transfer;
mod watchdog;
mod work;

pub use capture::{Capture, Position};
pub use cluster::ClusterAttributes;
pub use context::{Context, Limit};
pub use error::{CaptureError, Error};
pub use event::Event;
pub use executable::Executable;
pub use graph::{Graph, Node, NodeId, SharedGraph, UserObject};
pub use graph_memory::{GraphMemory, GraphMemoryUse};
pub use graph_update::Mismatch;
pub use kernel::Kernel;
pub use launch::{Launch, Shape};
pub use limits::Capability;
pub use managed::ManagedVariables;
pub use module::Module;
pub use native::Native;
pub use nested::{Condition, Conditional, Control, DeviceRuntime, Parent};
pub use op::{HostFunction, Op, Word, WordTest};
pub use runtime::{Notice, Runtime};
pub use settings::{Engine, MAX_DEVICES, MAX_THREADS, Settings};
pub use stream::{Blocking, Stream};
pub use transfer::{Extent, Fill, Place, Transfer};

pub use softwarp_ir::DEVICE_CALL_ARGUMENTS;
pub use softwarp_jit::{cache_folder, create_private_folder};
pub use softwarp_lower::{Image, Source, VariableKind};
pub use softwarp_machine::routine::DeviceCalls;
pub use softwarp_machine::{
    Allocation, Fault, FaultKind, Memory, MemoryError, Purpose as MemoryKind, Simd, StopReason,
    demangle, isolate_from_host, lock, physical_memory, tensor_map, texture,
};
