//! If-conversion: a branch around a few cheap operations becomes those operations and selections.
//!
//! Where lanes part, a warp runs both sides anyway, and keeping track of who waits where costs more
//! than the operations do. Compilers for GPUs leave this to the assembler, which predicates.

use smallvec::smallvec;

use crate::analysis::{Predecessors, predecessors};
use crate::{
    Binary, Block, Edge, Float, Function, Inst, Op, Special, Terminator, Unary, Value, ValueTable,
};

/// The most operations that replace one branch, selections included.
const MAX_OPERATIONS: usize = 10;

/// One side of a branch.
struct Arm {
    /// The operations that only this side runs.
    insts: Vec<Inst>,
    /// Where it goes after them.
    onward: Edge,
}

/// Returns whether any branch has gone. The blocks must be ordered afterwards.
pub(super) fn if_convert(function: &mut Function) -> bool {
    let predecessors = predecessors(function);
    let mut changed = false;
    // From the last block up, so that an inner branch is gone when the outer one is looked at.
    for block in function.blocks.keys().rev() {
        let Terminator::Branch(condition, edges) = &function.blocks[block].terminator else {
            continue;
        };
        let condition = *condition;
        let arms = edges.each_ref().map(|edge| arm(function, &predecessors, edge));
        if is_worth_converting(block, &arms) {
            convert(function, block, condition, arms);
            changed = true;
        }
    }
    changed
}

fn arm(function: &Function, predecessors: &Predecessors, edge: &Edge) -> Arm {
    let data = &function.blocks[edge.to];
    if let Terminator::Jump(onward) = &data.terminator
        && predecessors[edge.to].len() == 1
        && data.params.is_empty()
        && data.insts.len() <= MAX_OPERATIONS
        && data.insts.iter().all(|inst| is_cheap(inst.op, &function.values, &inst.args))
    {
        return Arm { insts: data.insts.clone(), onward: onward.clone() };
    }
    Arm { insts: Vec::new(), onward: edge.clone() }
}

/// Whether an operation is pure, and takes a vector unit a cycle or two.
fn is_cheap(op: Op, values: &ValueTable, args: &[Value]) -> bool {
    use Binary::*;
    match op {
        Op::Binary(DivS | DivU | RemS | RemU) => values.constant(args[1]).is_some(),
        Op::Binary(MulHighS | MulHighU) | Op::Float { op: Float::Div, .. } => false,
        Op::Unary(Unary::FSqrt | Unary::FRsqrt) | Op::Special(Special::Clock) => false,
        Op::Unary(_) | Op::Binary(_) | Op::Float { .. } | Op::Compare(_) => true,
        Op::Select | Op::Special(_) => true,
        _ => false,
    }
}

fn is_worth_converting(block: Block, [taken, not_taken]: &[Arm; 2]) -> bool {
    let pairs = std::iter::zip(&taken.onward.args, &not_taken.onward.args);
    let selections = pairs.filter(|(a, b)| a != b).count();
    taken.onward.to == not_taken.onward.to
        && taken.onward.to > block
        && taken.insts.len() + not_taken.insts.len() + selections <= MAX_OPERATIONS
}

fn convert(function: &mut Function, block: Block, condition: Value, [taken, not_taken]: [Arm; 2]) {
    let data = &mut function.blocks[block];
    data.insts.extend(taken.insts);
    data.insts.extend(not_taken.insts);

    let mut args = Vec::new();
    for (if_true, if_false) in std::iter::zip(taken.onward.args, not_taken.onward.args) {
        if if_true == if_false {
            args.push(if_true);
            continue;
        }
        let chosen = function.values.fresh(function.values.ty(if_true));
        data.insts.push(Inst {
            op: Op::Select,
            args: smallvec![condition, if_true, if_false],
            results: smallvec![chosen],
            loc: data.loc,
        });
        args.push(chosen);
    }
    data.terminator = Terminator::Jump(Edge { to: taken.onward.to, args });
}
