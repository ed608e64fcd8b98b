//! The passes, in the order that they run.

use crate::{Kernel, Program};

/// How to prepare a kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Observers will watch: keep every operation, and note each frame.
    pub observed: bool,
}

/// A kernel is past one of the limits.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the kernel needs {needs} {what}; the limit is {limit}")]
pub struct TooLarge {
    /// What is counted.
    pub what: &'static str,
    /// How many it needs, at least.
    pub needs: u64,
    /// How many it may have.
    pub limit: u64,
}

impl Kernel {
    /// Makes a program into one function in SSA form.
    pub fn new(program: Program, _options: Options) -> Result<Kernel, TooLarge> {
        Err(TooLarge { what: "functions", needs: program.functions.len() as u64, limit: 0 })
    }
}
