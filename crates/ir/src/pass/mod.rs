//! The passes, in the order that they run.
//!
//! None moves, merges or copies an instruction that has an effect. Debug builds run the verifier
//! after each.

mod call_graph;
mod components;
mod defer_nans;
mod demote;
mod flatten;
mod if_convert;
mod join_halves;
mod order;
mod promote;
mod prune;
mod reducible;
mod rules;
mod simplify;
mod ssa;

use std::sync::Arc;

use self::prune::Removable;
use crate::analysis::Geometry;
use crate::verify::{Stage, verify_stage};
use crate::{Function, Inst, Kernel, Note, Op, Program, Terminator, Values};

/// Each sweep of the simplifier can enable another. Few kernels gain from more than two.
const MAX_SWEEPS: usize = 4;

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
    pub fn new(mut program: Program, options: Options) -> Result<Kernel, TooLarge> {
        let frames = program.functions.values().map(|function| function.frame.clone()).collect();
        let locations = &mut program.info.locations;
        let flat = flatten::flatten(program.functions, program.entry, locations, options)?;
        check(&flat.body, Stage::Flat, "flatten");

        let mut body = reducible::make_reducible(flat.body)?;
        check(&body, Stage::Flat, "make_reducible");
        order::order(&mut body);
        check(&body, Stage::Ordered, "order");
        ssa::build_ssa(&mut body)?;
        check(&body, Stage::Ssa, "build_ssa");

        if options.observed {
            tidy(&mut body, Removable::Nothing);
            check(&body, Stage::Ssa, "tidy");
        } else {
            let removable = Removable::Harmless { param_size: program.info.param_size };
            optimise(&mut body, None, program.info.maps_ranks, removable, |body, pass| {
                check(body, Stage::Ssa, pass)
            });
            if join_halves::join_halves(&mut body) {
                tidy(&mut body, removable);
                check(&body, Stage::Ssa, "join_halves");
            }
            defer_nans::defer_nans(&mut body);
            order::order(&mut body);
            check(&body, Stage::Ssa, "defer_nans");
        }
        finish(&mut body)?;
        Ok(Kernel {
            info: Arc::new(program.info),
            body,
            local_size: flat.local_size,
            uses_stack: flat.uses_stack,
            frames: Arc::new(frames),
        })
    }

    /// The same kernel, for launches of one geometry only.
    pub fn specialised(&self, geometry: Geometry) -> Result<Kernel, TooLarge> {
        let mut kernel = self.clone();
        let removable = Removable::Harmless { param_size: self.info.param_size };
        let optimise = |body: &mut Function| {
            optimise(body, Some(geometry), self.info.maps_ranks, removable, |body, pass| {
                check(body, Stage::Ssa, pass)
            })
        };
        optimise(&mut kernel.body);
        if if_convert::if_convert(&mut kernel.body) {
            order::order(&mut kernel.body);
            check(&kernel.body, Stage::Ssa, "if_convert");
            optimise(&mut kernel.body);
        }
        finish(&mut kernel.body)?;
        Ok(kernel)
    }
}

impl Function {
    /// A copy to study, not to run: in SSA form, in order, and simplified as any compiler would.
    ///
    /// Calls stay calls, and the frame is kept in values if it can be. The copy is the same whether
    /// or not the function was lowered for observers.
    pub fn simplified_copy(&self) -> Result<Function, TooLarge> {
        let mut copy = self.clone();
        for data in copy.blocks.values_mut() {
            data.insts.retain(|inst| !matches!(inst.op, Op::Note(_)));
            // The passes know no returns, so a note keeps the results in use.
            if let Terminator::Return(values) = &data.terminator {
                let op = Op::Note(Note::LeaveFrame);
                let args = Values::from_slice(values);
                data.insts.push(Inst { op, args, results: Values::new(), loc: data.loc });
                data.terminator = Terminator::Exit;
            }
        }
        let mut copy = reducible::make_reducible(copy)?;
        order::order(&mut copy);
        ssa::build_ssa(&mut copy)?;
        // The copy never runs, so no place in the parameters is out of bounds.
        let removable = Removable::Harmless { param_size: u32::MAX };
        optimise(&mut copy, None, false, removable, |_, _| {});
        if promote::promote_frame(&mut copy) {
            ssa::build_ssa(&mut copy)?;
            tidy(&mut copy, removable);
        }
        Ok(copy)
    }
}

/// In debug builds, asserts that a pass has left the invariants of a stage.
fn check(body: &Function, stage: Stage, pass: &str) {
    debug_assert_eq!(
        verify_stage(body, stage).map_err(|invalid| invalid.to_string()),
        Ok(()),
        "after `{pass}`:\n{body}"
    );
}

/// Removes what has no effect. Returns whether a block parameter turned out to be one value.
fn tidy(body: &mut Function, removable: Removable) -> bool {
    let changed = prune::remove_trivial_params(body);
    prune::remove_dead_values(body, removable);
    prune::straighten(body);
    order::order(body);
    changed
}

/// Simplifies and tidies in turn. `after` sees the body after each pass, with the pass's name.
fn optimise(
    body: &mut Function,
    geometry: Option<Geometry>,
    maps_ranks: bool,
    removable: Removable,
    after: impl Fn(&Function, &str),
) {
    tidy(body, removable);
    after(body, "tidy");
    for _ in 0..MAX_SWEEPS {
        let folded_branch = simplify::simplify(body, geometry, maps_ranks);
        if folded_branch {
            order::order(body);
        }
        after(body, "simplify");
        let removed_param = tidy(body, removable);
        after(body, "tidy");
        if !(folded_branch || removed_param) {
            break;
        }
    }
}

fn finish(body: &mut Function) -> Result<(), TooLarge> {
    ssa::close_loops(body)?;
    check(body, Stage::Lcssa, "close_loops");
    Ok(())
}
