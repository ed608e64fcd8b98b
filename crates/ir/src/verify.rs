//! Checks a kernel's invariants, which debug builds do after the passes:
//!
//! - No calls, variables, frames or returns are left, and the entry block has no parameters or predecessors.
//! - Every other block has a predecessor before it, and an edge passes one value of the right type to each parameter.
//! - An edge that leads back closes a loop: loops nest, and each is entered by one jump, to its header.
//! - A value is defined once, and used only where its definition dominates and within the loop that defines it.
//! - Each operation has the operands and results that [`Op`] describes.

use crate::analysis::Flow;
use crate::{
    Atomic, Barrier, Block, Collective, Float, Function, Inst, Op, SecondaryMap, Terminator, Type,
    Unary, Value,
};

/// A broken invariant: a bug in softwarp.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid IR in {block}: {problem}")]
pub struct Invalid {
    /// Where.
    pub block: Block,
    /// What.
    pub problem: String,
}

/// Checks a kernel's body.
pub fn verify(function: &Function) -> Result<(), Invalid> {
    let flow = Flow::new(function);
    let mut homes: SecondaryMap<Value, Option<Block>> = SecondaryMap::new();
    let types = |values: &[Value]| {
        values.iter().map(|&value| function.values.ty(value)).collect::<Vec<_>>()
    };
    for (block, data) in &function.blocks {
        let require = |holds: bool, problem: &dyn Fn() -> String| {
            holds.then_some(()).ok_or_else(|| Invalid { block, problem: problem() })
        };
        let from = &flow.predecessors[block];
        let back = from.iter().filter(|&&source| source >= block).count();
        let entered = match block {
            Block::ENTRY => from.is_empty() && data.params.is_empty(),
            _ if back == 0 => !from.is_empty(),
            _ => {
                back == 1
                    && from.len() == 2
                    && matches!(function.blocks[from[0]].terminator, Terminator::Jump(_))
            }
        };
        let within = flow.loops_around(block).all(|around| {
            flow.dominates(around.header, block)
                && flow.headed_by(block).is_none_or(|own| own == around || own.latch < around.latch)
        });
        require(entered && within, &|| format!("it is entered from {from:?}"))?;

        let steps = data.insts.iter().map(|inst| (inst.args.to_vec(), &inst.results[..]));
        let steps = [(Vec::new(), &data.params[..])]
            .into_iter()
            .chain(steps)
            .chain([(data.terminator.uses().collect(), &[][..])]);
        for (uses, definitions) in steps {
            for value in uses.into_iter().filter(|&value| function.values.constant(value).is_none())
            {
                let reaches = |home| {
                    flow.dominates(home, block)
                        && flow.innermost(home).is_none_or(|inner| inner.contains(block))
                };
                require(homes[value].is_some_and(reaches), &|| {
                    format!("{value} is not available")
                })?;
            }
            for &value in definitions {
                let new = homes[value].replace(block).is_none()
                    && function.values.constant(value).is_none();
                require(new, &|| format!("{value} is defined twice"))?;
            }
        }
        for inst in &data.insts {
            let (args, results) = (types(&inst.args), types(&inst.results));
            require(well_typed(inst, &args, &results), &|| {
                format!("{:?} takes {args:?} to {results:?}", inst.op)
            })?;
        }
        let ends_well = match data.terminator {
            Terminator::Branch(condition, _) => function.values.ty(condition) == Type::Pred,
            Terminator::Return(_) => false,
            Terminator::Jump(_) | Terminator::Exit => true,
        };
        let edges_fit = data
            .terminator
            .edges()
            .iter()
            .all(|edge| types(&edge.args) == types(&function.blocks[edge.to].params));
        require(ends_well && edges_fit, &|| format!("it ends in {:?}", data.terminator))?;
    }
    Ok(())
}

fn well_typed(inst: &Inst, args: &[Type], results: &[Type]) -> bool {
    use crate::Binary::{And, Or, Xor};
    use Type::*;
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
                    Unary::Flush | Unary::Canonical | Unary::FromHalf | Unary::ToHalf => a == B32,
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
        | (Op::ActiveMask, [], [B32])
        | (Op::Fence(..) | Op::Pause | Op::Trap(_), [], [])
        | (Op::Note(_), _, []) => true,
        (Op::Routine(routine), ..) => routine.signature() == (args.into(), results.into()),
        _ => false,
    }
}
