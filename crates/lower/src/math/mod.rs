//! Floating-point formulas in IR operations, which the families of instructions share.

pub(crate) mod approximate;
pub(crate) mod rounding;
mod term;

pub(crate) use term::{Term, compute};
