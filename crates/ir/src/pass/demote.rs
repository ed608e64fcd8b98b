//! Passes values between blocks through variables, so that a pass may rearrange the blocks.

use crate::analysis::defining_blocks;
use crate::{Block, Function, Inst, Op, SecondaryMap, Value, Var};
use smallvec::smallvec;

/// Reads a value from a variable in each block for which `crosses(the value's block, that block)`
/// holds. Returns whether there was any.
pub(super) fn demote(function: &mut Function, crosses: impl Fn(Block, Block) -> bool) -> bool {
    let defining_blocks = defining_blocks(function);
    let Function { values, blocks, vars, .. } = function;
    let mut var_of: SecondaryMap<Value, Option<Var>> = SecondaryMap::new();
    let mut copy_of: SecondaryMap<Value, Option<(Block, Value)>> = SecondaryMap::new();
    let mut any = false;
    // A block reads each such variable once, at its start.
    for (block, data) in blocks.iter_mut() {
        let mut reads = Vec::new();
        let loc = data.loc;
        data.map_uses(|value| match (defining_blocks[value], copy_of[value]) {
            (_, Some((at, copy))) if at == block => copy,
            (Some(home), _) if home != block && crosses(home, block) => {
                let var = *var_of[value].get_or_insert_with(|| vars.push(values.ty(value)));
                let copy = values.fresh(values.ty(value));
                copy_of[value] = Some((block, copy));
                reads.push(Inst {
                    op: Op::Get(var),
                    args: smallvec![],
                    results: smallvec![copy],
                    loc,
                });
                copy
            }
            _ => value,
        });
        any |= !reads.is_empty();
        data.insts.splice(0..0, reads);
    }
    // The defining block writes it at its end.
    for data in blocks.values_mut() {
        let write = |value| {
            Some(Inst {
                op: Op::Set(var_of[value]?),
                args: smallvec![value],
                results: smallvec![],
                loc: data.loc,
            })
        };
        let writes: Vec<Inst> = data.definitions().filter_map(write).collect();
        data.insts.extend(writes);
    }
    any
}
