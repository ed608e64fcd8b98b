//! Guesses at where a warp's lanes go their own ways. A wrong one costs time, and never a result.
//!
//! The shapes say only that a value varies. What comes from the thread's index alone still varies
//! in an orderly way: neighbouring lanes mostly take the same branches, and go round a loop equally
//! often. What comes from data does not, and is called *erratic* here. This is a taint analysis.

use softwarp_ir::analysis::{Loop, Shape};
use softwarp_ir::{Binary, Block, Compare, Op, SecondaryMap, Terminator, Unary, Value};

use super::Plan;

/// How far back to look through the logic of a condition, or the sums of an induction variable.
const MAX_DEPTH: u32 = 16;

/// What is guessed of each value and block.
#[derive(Default)]
pub struct Irregularity {
    erratic: SecondaryMap<Value, bool>,
    guards: SecondaryMap<Block, Option<Block>>,
}

impl Irregularity {
    pub fn new(plan: &Plan) -> Irregularity {
        let mut guesses = Irregularity::default();
        while guesses.sweep(plan) {}
        for block in plan.function.blocks.keys().skip(1) {
            guesses.guards[block] = guesses.find_guard(plan, block);
        }
        guesses
    }

    /// Whether a value's lanes have little to do with each other.
    pub fn is_erratic(&self, value: Value) -> bool {
        self.erratic[value]
    }

    /// The nearest block above this one whose branch may send only a few lanes this way.
    pub fn guard(&self, block: Block) -> Option<Block> {
        self.guards[block]
    }

    /// Whether lanes leave a loop after very different numbers of turns.
    pub fn is_ragged(&self, plan: &Plan, around: Loop) -> bool {
        around.blocks().any(|block| {
            let leaves = plan.function.blocks[block].successors().any(|to| !around.contains(to));
            let is_guarded = self.guards[block].is_some_and(|guard| around.contains(guard));
            leaves && (is_guarded || self.branches_erratically(plan, block))
        })
    }

    fn branches_erratically(&self, plan: &Plan, block: Block) -> bool {
        let terminator = &plan.function.blocks[block].terminator;
        matches!(*terminator, Terminator::Branch(condition, _) if self.erratic[condition])
    }

    /// Marks a value unless it has a stride. Returns whether that is news.
    fn taint(&mut self, plan: &Plan, value: Value) -> bool {
        let is_news = !self.erratic[value] && plan.layout(value).step().is_none();
        self.erratic[value] |= is_news;
        is_news
    }

    /// Passes once over the blocks, and says whether a loop's parameter has changed.
    fn sweep(&mut self, plan: &Plan) -> bool {
        let mut again = false;
        let mut last_erratic_branch = None;
        for (block, data) in &plan.function.blocks {
            // Every branch that can choose a join's edge lies between it and its dominator.
            if plan.shapes.divergence.joins(block)
                && last_erratic_branch >= Some(plan.flow.parent(block))
            {
                for &param in &data.params {
                    self.taint(plan, param);
                }
            }
            for inst in &data.insts {
                if !inst.op.is_pure() || inst.args.iter().any(|&arg| self.erratic[arg]) {
                    for &result in &inst.results {
                        self.taint(plan, result);
                    }
                }
            }
            if self.branches_erratically(plan, block) {
                last_erratic_branch = Some(block);
            }
            for edge in data.terminator.edges() {
                let leads_back = edge.to <= block;
                for (&param, &arg) in plan.function.blocks[edge.to].params.iter().zip(&edge.args) {
                    // A recurrence, such as a fractal's or a hash's, soon forgets its neighbours.
                    if self.erratic[arg] || leads_back && !is_step_from(plan, param, arg) {
                        again |= self.taint(plan, param) && leads_back;
                    }
                }
            }
        }
        again
    }

    /// Finds a block's guard, once those of all earlier blocks are known.
    fn find_guard(&self, plan: &Plan, block: Block) -> Option<Block> {
        // Where a loop ends, its lanes are those that came to it.
        let mut parent = plan.flow.parent(block);
        if plan.flow.headed_by(parent).is_some_and(|around| !around.contains(block)) {
            parent = plan.flow.parent(parent);
            return self.guards[parent];
        }
        let Terminator::Branch(condition, edges) = &plan.function.blocks[parent].terminator else {
            return self.guards[parent];
        };
        let is_one_side = plan.flow.predecessors[block].iter().all(|&from| from == parent);
        let side = edges[0].to == block;
        if is_one_side && self.is_selective(plan, *condition, side, MAX_DEPTH) {
            Some(parent)
        } else {
            self.guards[parent]
        }
    }

    /// Whether a condition may have the value `side` in only a few lanes.
    fn is_selective(&self, plan: &Plan, condition: Value, side: bool, depth: u32) -> bool {
        if self.erratic[condition] {
            return true;
        }
        let Some(inst) = plan.definitions[condition] else { return false };
        if depth == 0 || plan.shape(condition) != Shape::Varying {
            return false;
        }
        // Halving the depth bounds the work on a tree of conditions.
        let of_operand = |&arg: &Value, side| self.is_selective(plan, arg, side, depth / 2);
        match (inst.op, side) {
            (Op::Compare(Compare::Eq), true) | (Op::Compare(Compare::Ne), false) => true,
            (Op::Unary(Unary::Not), _) => of_operand(&inst.args[0], !side),
            (Op::Binary(Binary::And), true) | (Op::Binary(Binary::Or), false) => {
                inst.args.iter().any(|arg| of_operand(arg, side))
            }
            _ => false,
        }
    }
}

/// Whether `next` is a loop's parameter plus what is the same along each row: an induction.
pub fn is_step_from(plan: &Plan, param: Value, mut next: Value) -> bool {
    for _ in 0..MAX_DEPTH {
        if next == param {
            return true;
        }
        let is_step = |value: Value| plan.shape(value).is_row_uniform();
        next = match plan.definitions[next].map(|inst| (inst.op, &inst.args[..])) {
            Some((Op::Binary(Binary::Add | Binary::Sub), &[a, b])) if is_step(b) => a,
            Some((Op::Binary(Binary::Add), &[a, b])) if is_step(a) => b,
            _ => return false,
        };
    }
    false
}
