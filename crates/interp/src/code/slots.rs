//! Gives each value a slot, by linear scan (Poletto and Sarkar, 1999).
//!
//! Every write is masked, so each lane is a scalar machine of its own and ordinary liveness is
//! enough. Blocks are in an order in which definitions precede uses and loops are contiguous, so a
//! value lives from its definition to its last use, or to the end of the outermost loop that uses
//! it without defining it.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use softwarp_ir::analysis::Flow;
use softwarp_ir::{Block, EntityRef, Function, SecondaryMap, Type, Value};

use super::sharing::Sharing;
use crate::registers::{Layout, Slot};

/// The slots that no live value has, with the one freed last on top, as it is the likeliest to be
/// in the cache.
#[derive(Default)]
struct Free {
    /// For each type. May also hold slots that were since taken by name.
    stacks: [Vec<Slot>; 3],
    slots: HashSet<Slot>,
}

impl Free {
    fn give(&mut self, ty: Type, slot: Slot) {
        self.slots.insert(slot);
        self.stacks[ty as usize].push(slot);
    }

    fn take(&mut self, ty: Type, hint: Option<Slot>) -> Option<Slot> {
        let stack = &mut self.stacks[ty as usize];
        hint.into_iter()
            .chain(std::iter::from_fn(|| stack.pop()))
            .find(|slot| self.slots.remove(slot))
    }
}

pub(super) fn assign(
    body: &Function,
    flow: &Flow,
    sharing: &SecondaryMap<Value, Sharing>,
    layout: &mut Layout,
) -> SecondaryMap<Value, Slot> {
    let ends = ends(body, flow);
    // The values that take a slot in the frame, with the first to die last.
    let defined = body.blocks.values().flat_map(|block| block.definitions());
    let in_frame = defined.filter(|&value| sharing[value] == Sharing::Thread);
    let mut dying: Vec<(u32, Value)> = in_frame.map(|value| (ends[value], value)).collect();
    dying.sort_unstable_by(|a, b| b.cmp(a));

    // Coalescing: a value that an edge carries to a parameter would like the parameter's slot, or
    // that of another such value, so that the edge has nothing to copy.
    let mut carried_to = SecondaryMap::<Value, Option<Value>>::new();
    for edge in body.blocks.values().flat_map(|block| block.terminator.edges()) {
        for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
            carried_to[arg] = Some(param);
        }
    }
    let mut hints: HashMap<Value, Slot> = HashMap::new();

    let mut slots = SecondaryMap::<Value, Slot>::new();
    let mut free = Free::default();
    let mut position = 0;
    for block in body.blocks.values() {
        // What each position defines: the parameters, each instruction, and the terminator.
        let results = block.insts.iter().map(|inst| &inst.results[..]);
        for defined in std::iter::once(&block.params[..]).chain(results).chain([&[][..]]) {
            // An instruction reads all operands before it writes, so a result may take their slots.
            while let Some((_, value)) = dying.pop_if(|(end, _)| *end <= position) {
                free.give(body.values.ty(value), slots[value]);
            }
            for &value in defined {
                let ty = body.values.ty(value);
                if sharing[value] != Sharing::Thread {
                    slots[value] = layout.in_common(ty);
                    continue;
                }
                let hint = hints.get(&value).or_else(|| hints.get(&carried_to[value]?)).copied();
                slots[value] = free.take(ty, hint).unwrap_or_else(|| layout.in_frame(ty));
                if let Some(param) = carried_to[value] {
                    hints.entry(param).or_insert(slots[value]);
                }
            }
            position += 1;
        }
        hints.extend(block.params.iter().map(|&param| (param, slots[param])));
    }
    slots
}

/// The position at which each value's slot is free again. A block has a position for its
/// parameters, one for each instruction and one for its terminator.
fn ends(body: &Function, flow: &Flow) -> SecondaryMap<Value, u32> {
    let mut starts = vec![0];
    for block in body.blocks.values() {
        starts.push(starts[starts.len() - 1] + block.insts.len() as u32 + 2);
    }
    let last_position = |block: Block| starts[block.index() + 1] - 1;

    let mut defined_at = SecondaryMap::<Value, u32>::new();
    let mut ends = SecondaryMap::<Value, u32>::new();
    // The positions of the loops around the current block, outermost first.
    let mut loops: Vec<RangeInclusive<u32>> = Vec::new();
    for (block, data) in &body.blocks {
        let start = starts[block.index()];
        while loops.pop_if(|around| *around.end() < start).is_some() {}
        loops.extend(flow.headed_by(block).map(|around| start..=last_position(around.latch)));

        let insts = || data.insts.iter().zip(start + 1..);
        let params = data.params.iter().map(|&param| (param, start));
        let results =
            insts().flat_map(|(inst, at)| inst.results.iter().map(move |&value| (value, at)));
        for (value, position) in params.chain(results) {
            defined_at[value] = position;
            ends[value] = position + 1;
        }

        let args = insts().flat_map(|(inst, at)| inst.args.iter().map(move |&value| (value, at)));
        let passed_on = data.terminator.uses().map(|value| (value, last_position(block)));
        for (value, position) in args.chain(passed_on) {
            // Every turn of a loop that starts after the definition needs the value again.
            let entered = loops.partition_point(|around| *around.start() <= defined_at[value]);
            let needed_until = loops.get(entered).map_or(position, |around| *around.end());
            ends[value] = ends[value].max(needed_until);
        }
    }
    ends
}

/// A copy from one slot to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Move {
    pub(crate) to: Slot,
    pub(crate) from: Slot,
    pub(crate) ty: Type,
}

/// Orders copies that are meant to happen at once. A cycle is broken through the `spare` slot of
/// its type.
pub(super) fn order(mut moves: Vec<Move>, spare: [Slot; 3], ordered: &mut Vec<Move>) {
    moves.retain(|copy| copy.to != copy.from);
    let mut readers: HashMap<Slot, usize> = HashMap::new();
    for copy in &moves {
        *readers.entry(copy.from).or_default() += 1;
    }
    let mut pending: HashMap<Slot, Move> = moves.iter().map(|copy| (copy.to, *copy)).collect();
    // A copy is safe once nothing has yet to read its target, and may make the next one safe.
    for copy in &moves {
        let mut next = copy.to;
        while readers.get(&next).is_none_or(|&count| count == 0) {
            let Some(copy) = pending.remove(&next) else { break };
            ordered.push(copy);
            readers.entry(copy.from).and_modify(|count| *count -= 1);
            next = copy.from;
        }
    }
    // What is left is cycles.
    for first in &moves {
        if pending.contains_key(&first.to) {
            let spare = spare[first.ty as usize];
            ordered.push(Move { to: spare, from: first.to, ty: first.ty });
            let mut next = first.to;
            while let Some(copy) = pending.remove(&next) {
                ordered.push(Move {
                    from: if copy.from == first.to { spare } else { copy.from },
                    ..copy
                });
                next = copy.from;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_copy_among_four_slots_is_ordered_rightly() {
        let mut layout = Layout::default();
        let slots = [(); 5].map(|()| layout.in_frame(Type::B32));
        for case in 0..256 {
            let source = |to: usize| case >> (2 * to) & 3;
            let moves = (0..4)
                .map(|to| Move { to: slots[to], from: slots[source(to)], ty: Type::B32 })
                .collect();
            let mut ordered = Vec::new();
            order(moves, [slots[4]; 3], &mut ordered);
            let mut held: HashMap<Slot, usize> = slots.into_iter().zip(0..).collect();
            for copy in ordered {
                held.insert(copy.to, held[&copy.from]);
            }
            assert!((0..4).all(|to| held[&slots[to]] == source(to)), "case {case}");
        }
    }
}
