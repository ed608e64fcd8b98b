//! The passes, in the order that they run. None moves, merges or copies an instruction that has an effect.

mod components;
mod defer_nans;
mod demote;
mod flatten;
mod order;
mod prune;
mod reduce;
mod rules;
mod simplify;
mod ssa;

use crate::analysis::Geometry;
use crate::{Function, Kernel, Program};
use std::sync::Arc;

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

impl TooLarge {
    fn check(what: &'static str, needs: u64, limit: u64) -> Result<(), TooLarge> {
        if needs <= limit { Ok(()) } else { Err(TooLarge { what, needs, limit }) }
    }
}

impl Kernel {
    /// Makes a program into one function in SSA form.
    pub fn new(program: Program, options: Options) -> Result<Kernel, TooLarge> {
        let frames =
            Arc::new(program.functions.values().map(|function| function.frame.clone()).collect());
        let flat = flatten::flatten(program.functions, program.entry, options)?;
        let mut body = reduce::make_reducible(flat.body)?;
        order::order(&mut body);
        ssa::build_ssa(&mut body)?;
        if options.observed {
            tidy(&mut body, true);
        } else {
            optimise(&mut body, None);
            defer_nans::defer_nans(&mut body);
        }
        finish(&mut body)?;
        Ok(Kernel {
            info: Arc::new(program.info),
            body,
            local_size: flat.local_size,
            uses_stack: flat.uses_stack,
            frames,
        })
    }

    /// The same kernel, for launches of one geometry only.
    pub fn specialised(&self, geometry: Geometry) -> Result<Kernel, TooLarge> {
        let mut kernel = self.clone();
        optimise(&mut kernel.body, Some(geometry));
        finish(&mut kernel.body)?;
        Ok(kernel)
    }
}

fn tidy(body: &mut Function, keep_instructions: bool) -> bool {
    let changed = prune::remove_trivial_params(body);
    prune::remove_dead_values(body, keep_instructions);
    prune::straighten(body);
    order::order(body);
    changed
}

fn optimise(body: &mut Function, geometry: Option<Geometry>) {
    const MOST_SWEEPS: usize = 4;
    tidy(body, false);
    for _ in 0..MOST_SWEEPS {
        let folded = simplify::simplify(body, geometry);
        if folded {
            order::order(body);
        }
        if !(tidy(body, false) || folded) {
            break;
        }
    }
}

fn finish(body: &mut Function) -> Result<(), TooLarge> {
    ssa::close_loops(body)?;
    debug_assert_eq!(crate::verify(body).map_err(|invalid| format!("{invalid}\n{body}")), Ok(()));
    Ok(())
}
