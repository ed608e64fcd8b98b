//! Removes what has no effect: unused values, parameters that are always one value, and blocks
//! that only pass lanes on.

use crate::analysis::predecessors;
use crate::{
    Block, BlockData, EntityRef, Function, Inst, Op, SecondaryMap, Space, Terminator, Value,
    ValueTable,
};

/// For each value, the values that it leads to.
pub(super) type Graph = SecondaryMap<Value, Vec<Value>>;

/// A set of values.
pub(super) type Marks = SecondaryMap<Value, bool>;

/// The values that `roots` lead to, themselves included.
pub(super) fn reachable(roots: Vec<Value>, graph: &Graph) -> Marks {
    let mut marks = Marks::new();
    let mut work = roots;
    while let Some(value) = work.pop() {
        if !marks[value] {
            marks[value] = true;
            work.extend(&graph[value]);
        }
    }
    marks
}

/// Values that stand for others.
#[derive(Default)]
pub(super) struct Aliases(SecondaryMap<Value, Option<Value>>);

impl Aliases {
    pub fn set(&mut self, value: Value, same_as: Value) {
        self.0[value] = Some(same_as);
    }

    pub fn resolve(&self, mut value: Value) -> Value {
        while let Some(next) = self.0[value] {
            value = next;
        }
        value
    }

    pub fn apply(&self, function: &mut Function) {
        for data in function.blocks.values_mut() {
            data.map_uses(|value| self.resolve(value));
        }
    }
}

/// For each block parameter, what each edge passes to it.
pub(super) fn incoming(function: &Function) -> Graph {
    let mut incoming = Graph::new();
    for edge in function.blocks.values().flat_map(|data| data.terminator.edges()) {
        for (&param, &arg) in function.blocks[edge.to].params.iter().zip(&edge.args) {
            incoming[param].push(arg);
        }
    }
    incoming
}

/// Removes the other block parameters, and what edges pass to them.
fn retain_params(function: &mut Function, keep: impl Fn(Value) -> bool) {
    let mut kept: Vec<Vec<bool>> = Vec::with_capacity(function.blocks.len());
    for data in function.blocks.values() {
        kept.push(data.params.iter().map(|&param| keep(param)).collect());
    }
    for data in function.blocks.values_mut() {
        data.params.retain(|&param| keep(param));
        for edge in data.terminator.edges_mut() {
            let mut kept = kept[edge.to.index()].iter();
            edge.args.retain(|_| kept.next() == Some(&true));
        }
    }
}

/// Replaces each parameter that only ever receives one other value (a trivial phi). Returns whether
/// there was any.
pub(super) fn remove_trivial_params(function: &mut Function) -> bool {
    let incoming = incoming(function);
    let mut aliases = Aliases::default();
    let mut any = false;
    // Removing one parameter can make another trivial.
    loop {
        let mut changed = false;
        for &param in function.blocks.values().flat_map(|data| &data.params) {
            let mut others =
                incoming[param].iter().map(|&arg| aliases.resolve(arg)).filter(|&arg| arg != param);
            if aliases.resolve(param) == param
                && let Some(first) = others.next()
                && others.all(|arg| arg == first)
            {
                aliases.set(param, first);
                changed = true;
            }
        }
        if !changed {
            break;
        }
        any = true;
    }
    if any {
        retain_params(function, |param| aliases.resolve(param) == param);
        aliases.apply(function);
    }
    any
}

/// Which instructions may go if nothing uses their results.
#[derive(Clone, Copy)]
pub(super) enum Removable {
    /// None, as observers will watch them.
    Nothing,
    /// Those that cannot fault, in a kernel with this many bytes of parameters.
    Harmless { param_size: u32 },
}

impl Removable {
    fn includes(self, inst: &Inst, values: &ValueTable) -> bool {
        let Self::Harmless { param_size } = self else { return false };
        match inst.op {
            // The only load that is known not to fault is of a fixed place in the parameters.
            Op::Load(access) if access.space == Space::Param => {
                values.constant(inst.args[0]).is_some_and(|base| {
                    let start = u64::from((base as u32).wrapping_add_signed(access.offset));
                    let bytes = u64::from(access.bytes());
                    start.is_multiple_of(bytes) && start + bytes <= param_size.into()
                })
            }
            op => op.is_pure() || op == Op::ActiveMask,
        }
    }
}

/// Removes the block parameters and the removable instructions that no effect depends on.
pub(super) fn remove_dead_values(function: &mut Function, removable: Removable) {
    let mut needs = incoming(function);
    let mut roots = Vec::new();
    for data in function.blocks.values() {
        for inst in &data.insts {
            if removable.includes(inst, &function.values) {
                for &result in &inst.results {
                    needs[result].extend(&inst.args);
                }
            } else {
                roots.extend(&inst.args);
            }
        }
        if let Terminator::Branch(condition, _) = data.terminator {
            roots.push(condition);
        }
    }
    let used = reachable(roots, &needs);
    retain_params(function, |param| used[param]);
    for data in function.blocks.values_mut() {
        data.insts.retain(|inst| {
            !removable.includes(inst, &function.values)
                || inst.results.iter().any(|&result| used[result])
        });
    }
}

/// Skips empty blocks and joins each block to its only predecessor. The blocks must be ordered
/// afterwards.
pub(super) fn straighten(function: &mut Function) {
    skip_empty_blocks(function);
    super::order::order(function);
    merge_blocks(function);
}

/// Jump threading, on forward edges only, so that loops keep their shape.
fn skip_empty_blocks(function: &mut Function) {
    // From the last block up, so that a chain of empty blocks takes one sweep.
    for block in function.blocks.keys().rev() {
        for index in 0..function.blocks[block].terminator.edges().len() {
            let to = function.blocks[block].terminator.edges()[index].to;
            let target = &function.blocks[to];
            if let Terminator::Jump(onward) = &target.terminator
                && target.params.is_empty()
                && target.insts.is_empty()
                && block < to
                && to < onward.to
            {
                function.blocks[block].terminator.edges_mut()[index] = onward.clone();
            }
        }
        let terminator = &mut function.blocks[block].terminator;
        if let Terminator::Branch(_, [taken, not_taken]) = terminator
            && taken == not_taken
        {
            *terminator = Terminator::Jump(taken.clone());
        }
    }
}

fn merge_blocks(function: &mut Function) {
    let predecessors = predecessors(function);
    let mut aliases = Aliases::default();
    for block in function.blocks.keys() {
        while let Terminator::Jump(edge) = &function.blocks[block].terminator
            && predecessors[edge.to].len() == 1
            && edge.to != Block::ENTRY
        {
            let edge = edge.clone();
            let emptied = BlockData::new(function.blocks[block].loc);
            let next = std::mem::replace(&mut function.blocks[edge.to], emptied);
            for (&param, arg) in next.params.iter().zip(edge.args) {
                aliases.set(param, arg);
            }
            let data = &mut function.blocks[block];
            data.insts.extend(next.insts);
            data.terminator = next.terminator;
            data.loc = next.loc;
        }
    }
    aliases.apply(function);
}
