//! Facts about a function, kept beside it.

mod bounds;
mod divergence;
mod flow;
mod liveness;
mod shapes;
mod tree;
mod yields;

pub use bounds::{Bound, Bounds, Geometry};
pub use divergence::Divergence;
pub use flow::{Flow, Loop, Predecessors, only_exits, predecessors};
pub use liveness::{Liveness, defining_blocks};
pub(crate) use liveness::{exposed_reads, live_variables};
pub use shapes::{Indexed, Linear, Shape, Shapes};
pub(crate) use tree::Tree;
pub use yields::{WaitLoop, YieldPoints};
