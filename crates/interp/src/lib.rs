//! Internal to softwarp: the reference engine, which runs a whole warp for each operation.
//!
//! `code` decodes a kernel into handlers, `step` has those handlers, and `run` schedules the lanes and warps of a block.
//! An [`Observer`] can watch it all.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod code;
mod observe;
mod registers;
mod run;
mod step;
mod vector;

use std::sync::{Arc, OnceLock};

use softwarp_ir::analysis::Liveness;
use softwarp_ir::{Kernel, Op, Value};
use softwarp_machine::{Block, Engine, Footprint, Lanes, Launch, Outcome, Simd};

use crate::code::Code;
pub use crate::observe::{Arrival, Interest, Observer, Run, Site, Step};
pub use crate::run::WarpState;
use crate::vector::Level;

/// A decoded kernel. Clones share it.
#[derive(Clone)]
pub struct Interpreter {
    code: Arc<Code>,
    liveness: Arc<OnceLock<Liveness>>,
}

impl Interpreter {
    /// Decodes a kernel, for vector instructions up to `simd`.
    pub fn new(kernel: &Kernel, simd: Simd) -> Self {
        Self::for_observers(kernel, simd, &|_| Interest::None)
    }

    /// Decodes a kernel for observers that have this interest in each operation.
    pub fn for_observers(kernel: &Kernel, simd: Simd, interest: &dyn Fn(Op) -> Interest) -> Self {
        Self {
            code: Arc::new(Code::new(kernel, Level::at_most(simd), interest)),
            liveness: Arc::default(),
        }
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.code.kernel
    }

    /// Runs a block from its start, in sight of an observer.
    pub fn run_observed(
        &self,
        launch: &Launch,
        block: &mut Block,
        observer: Box<dyn Observer>,
    ) -> Outcome {
        run::start(&self.code, launch, block, Some(observer))
    }

    /// Goes on with a block that another engine has begun, whose shared and local memory are in `block`.
    ///
    /// `warps` has an entry for each warp, and no barrier has counted any. `fill(warp, value, lanes)` is asked for the
    /// values that are live where that warp's lanes are, and only those lanes of its answer are used.
    pub fn adopt(
        &self,
        launch: &Launch,
        block: &mut Block,
        warps: &[WarpState],
        fill: &mut dyn FnMut(usize, Value, &mut Lanes),
    ) -> Outcome {
        let liveness = self.liveness.get_or_init(|| Liveness::new(&self.code.kernel.body));
        run::adopt(&self.code, liveness, launch, block, warps, fill)
    }
}

impl Engine for Interpreter {
    fn name(&self) -> &str {
        &self.code.kernel.info.name
    }

    fn footprint(&self) -> Footprint {
        Footprint::of(&self.code.kernel)
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        run::start(&self.code, launch, block, None)
    }
}
