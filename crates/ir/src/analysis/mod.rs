//! Facts about a function, kept beside it.

mod bounds;
mod divergence;
mod flow;
mod liveness;
mod shapes;

pub use bounds::{Bound, Bounds, Geometry};
pub use divergence::Divergence;
pub use flow::{Flow, Loop, Predecessors, only_exits, predecessors};
pub(crate) use liveness::live_variables;
pub use liveness::{Liveness, homes};
pub use shapes::{Indexed, Linear, Shape, Shapes};
