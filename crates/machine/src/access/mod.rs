//! What an access to memory means on the host, for both engines and for the routines.
//!
//! The engines have many ways to move data, each for its shape of addresses. They all take these
//! rules from here: which addresses are valid, where a local address lies, how an atomic update is
//! made, and which fences an ordering needs.

mod atomic;
mod element;
pub mod local;
pub mod order;
mod range;

pub use atomic::AtomicCell;
pub(crate) use element::with_cell;
pub use range::{ValidRange, is_aligned};
