//! Removes what has no effect: unused values, parameters that are always one value, and blocks that only pass lanes on.

use crate::analysis::predecessors;
use crate::{Block, BlockData, Function, Op, SecondaryMap, Space, Terminator, Value};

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
        function.blocks.values_mut().for_each(|data| data.map_uses(|value| self.resolve(value)));
    }
}

/// For each block parameter, what each edge passes to it.
pub(super) fn incoming(function: &Function) -> SecondaryMap<Value, Vec<Value>> {
    let mut incoming: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    for edge in function.blocks.values().flat_map(|data| data.terminator.edges()) {
        function.blocks[edge.to]
            .params
            .iter()
            .zip(&edge.args)
            .for_each(|(&param, &arg)| incoming[param].push(arg));
    }
    incoming
}

fn retain_params(function: &mut Function, keep: impl Fn(Value) -> bool) {
    let kept: Vec<Vec<bool>> = function
        .blocks
        .values()
        .map(|data| data.params.iter().map(|&param| keep(param)).collect())
        .collect();
    for data in function.blocks.values_mut() {
        data.params.retain(|&param| keep(param));
        for edge in data.terminator.edges_mut() {
            let mut kept = kept[edge.to.as_u32() as usize].iter();
            edge.args.retain(|_| kept.next() == Some(&true));
        }
    }
}

/// Replaces each parameter that only ever receives one other value.
pub(super) fn remove_trivial_params(function: &mut Function) -> bool {
    let incoming = incoming(function);
    let (mut aliases, mut any) = (Aliases::default(), false);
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

/// Removes the values that no effect depends on. A load stays, since it may fault, unless it is of a parameter.
pub(super) fn remove_dead_values(function: &mut Function, keep_instructions: bool) {
    let mut needs = incoming(function);
    let mut work = Vec::new();
    let optional = |op: Op| {
        !keep_instructions
            && (op.is_pure()
                || op == Op::ActiveMask
                || matches!(op, Op::Load(access) if access.space == Space::Param))
    };
    for data in function.blocks.values() {
        for inst in &data.insts {
            match optional(inst.op) {
                true => inst.results.iter().for_each(|&result| needs[result].extend(&inst.args)),
                false => work.extend(&inst.args),
            }
        }
        if let Terminator::Branch(condition, _) = data.terminator {
            work.push(condition);
        }
    }
    let mut used: SecondaryMap<Value, bool> = SecondaryMap::new();
    while let Some(value) = work.pop() {
        if !std::mem::replace(&mut used[value], true) {
            work.extend(&needs[value]);
        }
    }
    retain_params(function, |param| used[param]);
    for data in function.blocks.values_mut() {
        data.insts
            .retain(|inst| !optional(inst.op) || inst.results.iter().any(|&result| used[result]));
    }
}

/// Skips empty blocks and joins each block to its only predecessor. The blocks must be ordered afterwards.
pub(super) fn straighten(function: &mut Function) {
    for block in function.blocks.keys().rev() {
        for index in 0..function.blocks[block].terminator.edges().len() {
            let to = function.blocks[block].terminator.edges()[index].to;
            if let BlockData { params, insts, terminator: Terminator::Jump(onward), .. } =
                &function.blocks[to]
                && params.is_empty()
                && insts.is_empty()
                && block < to
                && to < onward.to
            {
                function.blocks[block].terminator.edges_mut()[index] = onward.clone();
            }
        }
        let terminator = &mut function.blocks[block].terminator;
        if let Terminator::Branch(_, [a, b]) = terminator
            && a == b
        {
            *terminator = Terminator::Jump(a.clone());
        }
    }
    super::order::order(function);

    let (from, mut aliases) = (predecessors(function), Aliases::default());
    for block in function.blocks.keys() {
        while let Terminator::Jump(edge) = &function.blocks[block].terminator
            && from[edge.to].len() == 1
            && edge.to != Block::ENTRY
        {
            let (edge, emptied) = (edge.clone(), BlockData::new(function.blocks[block].loc));
            let next = std::mem::replace(&mut function.blocks[edge.to], emptied);
            next.params.iter().zip(edge.args).for_each(|(&param, arg)| aliases.set(param, arg));
            let data = &mut function.blocks[block];
            data.insts.extend(next.insts);
            (data.terminator, data.loc) = (next.terminator, next.loc);
        }
    }
    aliases.apply(function);
}
