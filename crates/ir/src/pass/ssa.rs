//! Turns variables into values.
//!
//! With reducible flow in order, one forward sweep is enough (as in Brandis and Mössenböck, "Single-pass generation of
//! static single-assignment form for structured languages"): a join needs a parameter where its edges disagree, and a
//! loop's header for what the loop writes. Only live variables are followed.
//!
//! A value that leaves the loop that made it always passes through a parameter. Lanes leave in different iterations,
//! and the parameter is where each keeps its own last value.

use super::demote::demote;
use crate::analysis::{Flow, homes, live_variables};
use crate::{Block, Function, Op, SecondaryMap, Value, Var};

pub(super) fn build_ssa(function: &mut Function) {
    let (flow, live, mut homes) = (Flow::new(function), live_variables(function), homes(function));
    let Function { values, blocks, vars, .. } = function;
    let mut writers: SecondaryMap<Var, Vec<Block>> = SecondaryMap::new();
    for (block, data) in blocks.iter() {
        for inst in &data.insts {
            if let Op::Set(var) = inst.op {
                writers[var].push(block);
            }
        }
    }
    let zeros: Vec<Value> = vars.values().map(|&ty| values.intern(ty, 0)).collect();
    let mut current: crate::PrimaryMap<Var, Value> = zeros.into_iter().collect();
    let mut alias: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    // For each block: its forward edges so far, with the values of its live variables; later, its new parameters.
    let mut arrivals: SecondaryMap<Block, Vec<(Block, usize, Vec<Value>)>> = SecondaryMap::new();
    let mut passed: SecondaryMap<Block, Vec<Var>> = SecondaryMap::new();

    for block in blocks.keys() {
        let arrived = std::mem::take(&mut arrivals[block]);
        for (index, &var) in live[block].iter().enumerate() {
            let Some(first) = arrived.first().map(|(_, _, incoming)| incoming[index]) else { break };
            let disagree = arrived.iter().any(|(_, _, incoming)| incoming[index] != first);
            let escapes =
                homes[first].and_then(|home| flow.innermost(home)).is_some_and(|inner| !inner.contains(block));
            let repeats = flow.headed_by(block).is_some_and(|inner| {
                let later = writers[var].partition_point(|&writer| writer < block);
                writers[var].get(later).is_some_and(|&writer| inner.contains(writer))
            });
            current[var] = first;
            if disagree || escapes || repeats {
                current[var] = values.fresh(vars[var]);
                homes[current[var]] = Some(block);
                blocks[block].params.push(current[var]);
                passed[block].push(var);
                for (source, edge, incoming) in &arrived {
                    blocks[*source].terminator.edges_mut()[*edge].args.push(incoming[index]);
                }
            }
        }

        let data = &mut blocks[block];
        data.insts.retain_mut(|inst| {
            inst.args.iter_mut().for_each(|arg| *arg = alias[*arg].unwrap_or(*arg));
            match inst.op {
                Op::Get(var) => alias[inst.results[0]] = Some(current[var]),
                Op::Set(var) => current[var] = inst.args[0],
                _ => return true,
            }
            false
        });
        data.terminator.map_uses(|value| alias[value].unwrap_or(value));
        for (index, edge) in data.terminator.edges_mut().iter_mut().enumerate() {
            if edge.to <= block {
                edge.args.extend(passed[edge.to].iter().map(|&var| current[var]));
            } else {
                arrivals[edge.to].push((block, index, live[edge.to].iter().map(|&var| current[var]).collect()));
            }
        }
    }
    vars.clear();
}

/// Restores the parameters at loops' exits, which simplifying removes.
pub(super) fn close_loops(function: &mut Function) {
    let flow = Flow::new(function);
    if demote(function, |home, user| flow.innermost(home).is_some_and(|inner| !inner.contains(user))) {
        build_ssa(function);
    }
}
