//! Facts about a function, kept beside it.

mod bounds;
mod flow;
mod liveness;

pub use bounds::{Bound, Bounds, Geometry};
pub use flow::{Flow, Loop, only_exits, predecessors};
pub(crate) use liveness::live_variables;
pub use liveness::{Liveness, homes};
