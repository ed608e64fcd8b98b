//! Checks a kernel's invariants, which debug builds do between the passes.
//!
//! Each [`Stage`] keeps those of the ones before it.
//!
//! - **Flat.** No calls, frames or returns are left. Each operation has the operands and results
//!   that [`Op`] describes, and an edge passes one value of the right type to each parameter.
//! - **Ordered.** The entry block has no parameters or predecessors, and every other block has a
//!   predecessor before it. An edge that leads back closes a loop. Loops nest, and each is entered
//!   by one jump, to its header.
//! - **SSA.** No variables are left. A value is defined once, before every use of it.
//! - **LCSSA.** A value is used only where its definition dominates, and only within the loop that
//!   defines it.

use crate::analysis::Flow;
use crate::{
    Atomic, Barrier, Block, Collective, Float, Function, Inst, Op, SecondaryMap, Terminator, Type,
    Types, Unary, Value,
};

/// A broken invariant: a bug in softwarp.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid IR in {block}: {problem}")]
pub struct Invalid {
    /// The block in which it was found.
    pub block: Block,
    /// The value or the instruction at fault, and what is wrong with it.
    pub problem: String,
}

/// How far the passes have brought a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Flat,
    Ordered,
    Ssa,
    Lcssa,
}

/// Checks a finished kernel's body.
pub fn verify(function: &Function) -> Result<(), Invalid> {
    verify_stage(function, Stage::Lcssa)
}

pub(crate) fn verify_stage(function: &Function, stage: Stage) -> Result<(), Invalid> {
    let flow = (stage >= Stage::Ordered).then(|| Flow::new(function));
    let mut homes = Homes::new();
    for block in function.blocks.keys() {
        let invalid = |problem| Invalid { block, problem };
        check_types(function, block, stage).map_err(invalid)?;
        if let Some(flow) = &flow {
            check_order(function, flow, block).map_err(invalid)?;
            if stage >= Stage::Ssa {
                check_values(function, flow, block, stage, &mut homes).map_err(invalid)?;
            }
        }
    }
    Ok(())
}

/// The block that defines each value that has been met.
type Homes = SecondaryMap<Value, Option<Block>>;

fn check_order(function: &Function, flow: &Flow, block: Block) -> Result<(), String> {
    let sources = &flow.predecessors[block];
    let is_entered_well = if block == Block::ENTRY {
        sources.is_empty() && function.blocks[block].params.is_empty()
    } else if sources.iter().all(|&source| source < block) {
        !sources.is_empty()
    } else {
        // A loop's header has a preheader and a latch.
        sources.len() == 2
            && sources[0] < block
            && matches!(function.blocks[sources[0]].terminator, Terminator::Jump(_))
    };
    let own_loop = flow.headed_by(block);
    let is_nested = flow.loops_around(block).all(|around| {
        flow.dominates(around.header, block)
            && own_loop.is_none_or(|own| own == around || own.latch < around.latch)
    });
    if is_entered_well && is_nested {
        Ok(())
    } else {
        Err(format!("it is entered from {sources:?}"))
    }
}

fn check_values(
    function: &Function,
    flow: &Flow,
    block: Block,
    stage: Stage,
    homes: &mut Homes,
) -> Result<(), String> {
    let is_constant = |value| function.values.constant(value).is_some();
    let reaches = |home: Block| match flow.outermost_left(home, block) {
        None => flow.dominates(home, block),
        // From outside, `Flow` sees a loop as one node, so only its header can be asked about.
        Some(left) => stage < Stage::Lcssa && flow.dominates(left.header, block),
    };
    let read = |homes: &Homes, value| {
        let is_available = is_constant(value) || homes[value].is_some_and(reaches);
        if is_available { Ok(()) } else { Err(format!("{value} is not available")) }
    };
    let define = |homes: &mut Homes, value| {
        let is_new = homes[value].replace(block).is_none() && !is_constant(value);
        if is_new { Ok(()) } else { Err(format!("{value} is defined twice")) }
    };

    let data = &function.blocks[block];
    for &param in &data.params {
        define(homes, param)?;
    }
    for inst in &data.insts {
        for &arg in &inst.args {
            read(homes, arg)?;
        }
        for &result in &inst.results {
            define(homes, result)?;
        }
    }
    data.terminator.uses().try_for_each(|value| read(homes, value))
}

fn check_types(function: &Function, block: Block, stage: Stage) -> Result<(), String> {
    let types = |values: &[Value]| -> Types {
        values.iter().map(|&value| function.values.ty(value)).collect()
    };
    let data = &function.blocks[block];
    for inst in &data.insts {
        let args = types(&inst.args);
        let results = types(&inst.results);
        let fits = match inst.op {
            Op::Get(var) if stage < Stage::Ssa => {
                args.is_empty() && results[..] == [function.vars[var]]
            }
            Op::Set(var) if stage < Stage::Ssa => {
                args[..] == [function.vars[var]] && results.is_empty()
            }
            _ => well_typed(inst, &args, &results),
        };
        if !fits {
            return Err(format!("{:?} takes {args:?} to {results:?}", inst.op));
        }
    }
    let ends_well = match data.terminator {
        Terminator::Branch(condition, _) => function.values.ty(condition) == Type::Pred,
        Terminator::Return(_) => false,
        Terminator::Jump(_) | Terminator::Exit => true,
    };
    let mut edges = data.terminator.edges().iter();
    let edges_fit = edges.all(|edge| types(&edge.args) == types(&function.blocks[edge.to].params));
    if ends_well && edges_fit { Ok(()) } else { Err(format!("it ends in {:?}", data.terminator)) }
}

fn well_typed(inst: &Inst, args: &[Type], results: &[Type]) -> bool {
    use crate::Binary::{And, Or, Xor};
    use Type::*;
    // Whether the first operand is the access's address, and `types` are so many sets of its
    // elements.
    let elements = |types: &[Type], copies: usize| {
        inst.op.access().is_some_and(|access| {
            args.first() == Some(&access.space.address_type())
                && types == vec![access.element(); copies * usize::from(access.count)]
        })
    };
    match (inst.op, args, results) {
        (Op::Unary(op), &[a], &[r]) => {
            r == op.result(a)
                && match op {
                    Unary::Not => true,
                    Unary::Truncate | Unary::Narrow => a == B64,
                    Unary::ZeroExtend | Unary::SignExtend | Unary::Widen => a == B32,
                    Unary::Flush | Unary::FRsqrt | Unary::FromHalf | Unary::ToHalf => a == B32,
                    _ => a != Pred,
                }
        }
        (Op::Binary(op), &[a, b], &[r]) => {
            r == a
                && b == if op.is_shift() { B32 } else { a }
                && (a != Pred || matches!(op, And | Or | Xor))
        }
        (Op::Float { op, flush }, _, &[r]) => {
            args == vec![r; 2 + usize::from(op == Float::Fma)] && (r == B32 || r == B64 && !flush)
        }
        (Op::Compare(_), &[a, b], [Pred]) => a == b && a != Pred,
        (Op::Select, &[Pred, a, b], &[r]) => a == r && b == r,
        (Op::Special(special), [], &[r]) => r == special.ty(),
        (Op::Load(_), [_], _) => elements(results, 1),
        (Op::Store(_), [_, values @ ..], []) => elements(values, 1),
        (Op::Atomic(op, _), [_, values @ ..], _) => {
            elements(values, 1 + usize::from(op == Atomic::CompareSwap)) && elements(results, 1)
        }
        (Op::Barrier { kind: Barrier::Sync | Barrier::Arrive, .. }, [B32, B32], [])
        | (Op::Barrier { kind: Barrier::Count, .. }, [B32, B32, Pred], [B32])
        | (Op::Collective(Collective::Sync), [B32], [])
        | (Op::Collective(Collective::Ballot), [B32, Pred], [B32])
        | (Op::Collective(Collective::Shuffle), [B32, B32, B32], [B32])
        | (Op::Collective(Collective::Match), [B32, B32 | B64], [B32])
        | (Op::Collective(Collective::Reduce(_)), [B32, B32], [B32])
        | (Op::GroupBarrier(_), [], [])
        | (Op::MbarrierWait, [B32, B32], [])
        | (Op::ActiveMask, [], [B32])
        | (Op::Fence(..) | Op::Pause | Op::Trap(_), [], [])
        | (Op::Note(_), _, []) => true,
        (Op::Routine(routine), ..) => routine.signature() == (args.into(), results.into()),
        _ => false,
    }
}
