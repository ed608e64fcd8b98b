//! Gives each value a slot, by linear scan (Poletto and Sarkar, 1999).
//!
//! Every write is masked, so each lane is a scalar machine of its own and ordinary liveness is enough. Blocks are in an
//! order in which definitions precede uses and loops are contiguous, so a value lives from its definition to its last
//! use, or to the end of the outermost loop that uses it without defining it.

use std::collections::{HashMap, HashSet};

use softwarp_ir::{Block, EntityRef, Function, SecondaryMap, Type, Value};

use super::sharing::Sharing;
use crate::registers::{Layout, Slot};

/// The slots that no live value has, with the one freed last on top, as it is the likeliest to be in the cache.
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

    fn take(&mut self, ty: Type, wish: Option<Slot>) -> Option<Slot> {
        let stack = &mut self.stacks[ty as usize];
        wish.into_iter()
            .chain(std::iter::from_fn(|| stack.pop()))
            .find(|slot| self.slots.remove(slot))
    }
}

pub(super) fn assign(
    body: &Function,
    loops: &[(Block, Block)],
    sharing: &SecondaryMap<Value, Sharing>,
    layout: &mut Layout,
) -> SecondaryMap<Value, Slot> {
    let ends = ends(body, loops);
    let mut dying: Vec<_> =
        body.blocks.values().flat_map(|block| block.definitions()).map(|v| (ends[v], v)).collect();
    dying.retain(|&(_, value)| sharing[value] == Sharing::Thread);
    dying.sort_unstable_by(|a, b| b.cmp(a));
    // A value that an edge carries to a parameter would like the parameter's slot, or that of another such value.
    let mut carried_to = SecondaryMap::<Value, Option<Value>>::new();
    for edge in body.blocks.values().flat_map(|block| block.terminator.edges()) {
        edge.args
            .iter()
            .zip(&body.blocks[edge.to].params)
            .for_each(|(&arg, &param)| carried_to[arg] = Some(param));
    }
    let (mut slots, mut wishes, mut free) =
        (SecondaryMap::<Value, Slot>::new(), HashMap::new(), Free::default());
    let mut position = 0;
    for block in body.blocks.values() {
        let results = block.insts.iter().map(|inst| &inst.results[..]);
        for defined in std::iter::once(&block.params[..]).chain(results).chain([&[][..]]) {
            // An instruction reads all of its operands before it writes, so a result may take an operand's slot.
            while let Some((_, value)) = dying.pop_if(|(end, _)| *end <= position) {
                free.give(body.values.ty(value), slots[value]);
            }
            for &value in defined {
                let ty = body.values.ty(value);
                if sharing[value] != Sharing::Thread {
                    slots[value] = layout.in_common(ty);
                    continue;
                }
                let wish = wishes.get(&value).or_else(|| wishes.get(&carried_to[value]?)).copied();
                slots[value] = free.take(ty, wish).unwrap_or_else(|| layout.in_frame(ty));
                if let Some(param) = carried_to[value] {
                    wishes.entry(param).or_insert(slots[value]);
                }
            }
            position += 1;
        }
        wishes.extend(block.params.iter().map(|&param| (param, slots[param])));
    }
    slots
}

/// The position at which each value's slot is free again. A block has a position for its parameters, one for each
/// instruction and one for its terminator.
fn ends(body: &Function, loops: &[(Block, Block)]) -> SecondaryMap<Value, u32> {
    let mut starts = vec![0];
    body.blocks
        .values()
        .for_each(|block| starts.push(starts[starts.len() - 1] + block.insts.len() as u32 + 2));
    let latches: HashMap<Block, Block> = loops.iter().copied().collect();
    let (mut defined, mut ends) =
        (SecondaryMap::<Value, u32>::new(), SecondaryMap::<Value, u32>::new());
    // The first and last positions of the loops around the current block, outermost first.
    let mut around: Vec<(u32, u32)> = Vec::new();
    for (block, data) in body.blocks.iter() {
        let start = starts[block.index()];
        while around.pop_if(|(_, last)| *last < start).is_some() {}
        around.extend(latches.get(&block).map(|latch| (start, starts[latch.index() + 1] - 1)));
        let results = data
            .insts
            .iter()
            .zip(start + 1..)
            .flat_map(|(inst, at)| inst.results.iter().map(move |v| (v, at)));
        for (&value, position) in data.params.iter().map(|param| (param, start)).chain(results) {
            (defined[value], ends[value]) = (position, position + 1);
        }
        let args = data
            .insts
            .iter()
            .zip(start + 1..)
            .flat_map(|(inst, at)| inst.args.iter().map(move |&v| (v, at)));
        let last = starts[block.index() + 1] - 1;
        for (value, position) in args.chain(data.terminator.uses().map(|value| (value, last))) {
            let entered = around.get(around.partition_point(|&(first, _)| first <= defined[value]));
            ends[value] = ends[value].max(entered.map_or(position, |&(_, last)| last));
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

/// Orders copies that are meant to happen at once. A cycle is broken through the `spare` slot of its type.
pub(super) fn order(mut moves: Vec<Move>, spare: [Slot; 3], ordered: &mut Vec<Move>) {
    moves.retain(|copy| copy.to != copy.from);
    let mut readers: HashMap<Slot, usize> = HashMap::new();
    moves.iter().for_each(|copy| *readers.entry(copy.from).or_default() += 1);
    let mut pending: HashMap<Slot, Move> = moves.iter().map(|copy| (copy.to, *copy)).collect();
    for copy in &moves {
        let mut next = copy.to;
        while readers.get(&next).is_none_or(|&count| count == 0) {
            let Some(copy) = pending.remove(&next) else { break };
            ordered.push(copy);
            readers.entry(copy.from).and_modify(|count| *count -= 1);
            next = copy.from;
        }
    }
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
