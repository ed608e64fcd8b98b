//! Which values, or variables, a block may still read. Each is traced back from its uses, so the
//! work is the sum of the live ranges.

use super::predecessors;
use crate::{Block, EntityRef, Function, Op, SecondaryMap, Value, Var};
use rustc_hash::FxHashSet;

/// For each block, from the lowest, the items that are read before they are written on some way
/// from its start.
fn live_in<K: EntityRef + Ord>(
    function: &Function,
    mut exposed: Vec<(K, Block)>,
    writes: impl Fn(K, Block) -> bool,
) -> SecondaryMap<Block, Vec<K>> {
    let predecessors = predecessors(function);
    let mut live: SecondaryMap<Block, Vec<K>> = SecondaryMap::new();
    // One item is traced at a time, so a list that has it already ends with it.
    exposed.sort_unstable();
    let mut work = Vec::new();
    for (item, block) in exposed {
        work.push(block);
        while let Some(block) = work.pop() {
            if live[block].last() != Some(&item) {
                live[block].push(item);
                work.extend(predecessors[block].iter().filter(|&&from| !writes(item, from)));
            }
        }
    }
    live
}

/// Each read of a variable that its block has not yet written.
pub(crate) fn exposed_reads(function: &Function) -> Vec<(Var, Block)> {
    let mut exposed = Vec::new();
    let mut last_writer: SecondaryMap<Var, Option<Block>> = SecondaryMap::new();
    for (block, data) in &function.blocks {
        for inst in &data.insts {
            match inst.op {
                Op::Get(var) if last_writer[var] != Some(block) => exposed.push((var, block)),
                Op::Set(var) => last_writer[var] = Some(block),
                _ => {}
            }
        }
    }
    exposed
}

/// The variables that are live at the start of each block.
pub(crate) fn live_variables(function: &Function) -> SecondaryMap<Block, Vec<Var>> {
    let mut written = FxHashSet::default();
    for (block, data) in &function.blocks {
        for inst in &data.insts {
            if let Op::Set(var) = inst.op {
                written.insert((var, block));
            }
        }
    }
    live_in(function, exposed_reads(function), |var, block| written.contains(&(var, block)))
}

/// The block that defines each value; `None` for constants and for values that are gone.
pub fn defining_blocks(function: &Function) -> SecondaryMap<Value, Option<Block>> {
    let mut defining_blocks = SecondaryMap::with_capacity(function.values.count());
    for (block, data) in &function.blocks {
        for value in data.definitions() {
            defining_blocks[value] = Some(block);
        }
    }
    defining_blocks
}

/// The live values of a function in SSA form. Constants are never live.
#[derive(Debug)]
pub struct Liveness {
    live_in: SecondaryMap<Block, Vec<Value>>,
}

impl Liveness {
    /// Analyses a function.
    pub fn new(function: &Function) -> Liveness {
        let defining_blocks = defining_blocks(function);
        let mut exposed = Vec::new();
        for (block, data) in &function.blocks {
            let foreign = data
                .uses()
                .filter(|&value| defining_blocks[value].is_some_and(|defining| defining != block));
            exposed.extend(foreign.map(|value| (value, block)));
        }
        Liveness {
            live_in: live_in(function, exposed, |value, block| {
                defining_blocks[value] == Some(block)
            }),
        }
    }

    /// The values from other blocks that are live at a block's start, from the lowest. Its
    /// parameters are not among them.
    pub fn live_in(&self, block: Block) -> &[Value] {
        &self.live_in[block]
    }

    /// The values that are live just before an instruction, or before the terminator, from the
    /// lowest.
    pub fn before(&self, function: &Function, block: Block, index: usize) -> Vec<Value> {
        let data = &function.blocks[block];
        let mut live: FxHashSet<Value> = data.terminator.uses().collect();
        live.extend(data.successors().flat_map(|to| self.live_in(to)));
        for inst in data.insts[index..].iter().rev() {
            for result in &inst.results {
                live.remove(result);
            }
            live.extend(&inst.args);
        }
        let mut live: Vec<Value> =
            live.into_iter().filter(|&value| function.values.constant(value).is_none()).collect();
        live.sort_unstable();
        live
    }
}
