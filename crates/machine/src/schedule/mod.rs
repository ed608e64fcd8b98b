//! The one scheduler, which decides what runs when, for both engines.
//!
//! An engine runs a warp until it yields, and knows nothing of the other warps. Each file here
//! serves the one before it:
//!
//! | file | what it decides |
//! |---|---|
//! | `grid` | which host thread takes which cluster, and when a parked one goes on |
//! | `cluster` | when a cluster is done, parked or deadlocked; the cluster's barrier |
//! | `warps` | which warp of a CTA runs next, and what each waits for |
//! | `placement` | which engine runs each warp |
//!
//! `engine` has what the scheduler asks of an engine, `barrier` counts arrivals, `waiting` keeps
//! parked clusters, `livelock` finds warps that spin for nothing, and `shuffle` is about seeded
//! orders. No decision depends on a clock, so that a run on one host thread takes the same turns
//! every time, whichever engine has each warp.

mod barrier;
mod cluster;
mod engine;
mod grid;
mod livelock;
mod placement;
mod shuffle;
mod waiting;
mod warps;

pub use barrier::BARRIERS;
pub use engine::{
    Arrival, CompiledCode, Engine, Event, Interpret, InterpreterOnly, NoCode, Path, Rounds, Tiers,
    Turns, WarpState, Yield,
};
pub use grid::{OnStall, RESIDENT_BLOCKS, RESIDENT_THREADS};

#[cfg(test)]
mod tests;
