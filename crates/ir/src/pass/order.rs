//! Numbers the blocks of a reducible function in the order that a warp runs them, and drops those
//! that it cannot reach.
//!
//! The order is a preorder of the dominator tree in which a loop's exits come after the loop, so
//! lanes meet again as early as they can. Where that leaves a choice, blocks keep their order. Each
//! loop gets one way in and one way back.

use crate::analysis::{Predecessors, Tree, predecessors};
use crate::{Block, BlockData, Edge, EntityRef, Function, PrimaryMap, SecondaryMap, Terminator};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) fn order(function: &mut Function) {
    let mut rank = ranks(function);
    if normalise_loops(function, &rank) {
        rank = ranks(function);
    }
    let mut sorted: Vec<Block> =
        function.blocks.keys().filter(|&block| rank[block].is_some()).collect();
    sorted.sort_unstable_by_key(|&block| rank[block]);
    renumber(function, &sorted);
    let nested = nest(function);
    renumber(function, &nested);
}

/// Each reachable block's place in a topological order of the forward edges.
fn ranks(function: &Function) -> SecondaryMap<Block, Option<u32>> {
    let count = function.blocks.len();
    let mut seen = vec![false; count];
    let mut on_path = vec![false; count];
    // A depth-first search counts each block's forward edges. One to a block on the path leads
    // back.
    let mut waiting = vec![0u32; count];
    let mut path = vec![(Block::ENTRY, function.blocks[Block::ENTRY].successors())];
    while let Some((block, edges)) = path.last_mut() {
        let Some(to) = edges.next() else {
            on_path[block.index()] = false;
            path.pop();
            continue;
        };
        waiting[to.index()] += u32::from(!on_path[to.index()]);
        if !std::mem::replace(&mut seen[to.index()], true) {
            on_path[to.index()] = true;
            path.push((to, function.blocks[to].successors()));
        }
    }
    // Kahn's algorithm, taking the lowest block that is ready, so that the source's order stays.
    let mut rank = SecondaryMap::new();
    let mut ready = BinaryHeap::from([Reverse(Block::ENTRY)]);
    let mut next = 0;
    while let Some(Reverse(block)) = ready.pop() {
        rank[block] = Some(next);
        next += 1;
        for to in function.blocks[block].successors().filter(|&to| rank[to].is_none()) {
            waiting[to.index()] -= 1;
            if waiting[to.index()] == 0 {
                ready.push(Reverse(to));
            }
        }
    }
    rank
}

/// Gives each loop one preheader and one latch. Returns whether that took new blocks.
fn normalise_loops(function: &mut Function, rank: &SecondaryMap<Block, Option<u32>>) -> bool {
    let from = predecessors(function);
    let before = function.blocks.len();
    let original: Vec<Vec<Block>> =
        function.blocks.values().map(|data| data.successors().collect()).collect();
    for header in function.blocks.keys() {
        let (back, forward): (Vec<Block>, Vec<Block>) = from[header]
            .iter()
            .filter(|&&source| rank[source].is_some())
            .partition(|&&source| rank[source] >= rank[header]);
        if back.is_empty() {
            continue;
        }
        if back.len() > 1 || lies_in_inner_loop(&from, &original[back[0].index()], back[0], header)
        {
            gather_edges(function, &back, header);
        }
        if forward.len() > 1
            || !matches!(function.blocks[forward[0]].terminator, Terminator::Jump(_))
        {
            gather_edges(function, &forward, header);
        }
    }
    function.blocks.len() > before
}

/// Whether lanes can get from a latch back to it without passing the header, so that it cannot be
/// the loop's last block.
fn lies_in_inner_loop(
    from: &Predecessors,
    successors: &[Block],
    latch: Block,
    header: Block,
) -> bool {
    let Some(&other) = successors.iter().find(|&&to| to != header) else { return false };
    let mut seen = FxHashSet::from_iter([header]);
    let mut work = vec![latch];
    while let Some(block) = work.pop() {
        if seen.insert(block) {
            work.extend(&from[block]);
        }
    }
    seen.contains(&other)
}

/// Leads the edges from `sources` to `target` through one new block.
fn gather_edges(function: &mut Function, sources: &[Block], target: Block) {
    let Function { values, blocks, .. } = function;
    let params: Vec<_> =
        blocks[target].params.iter().map(|&param| values.fresh(values.ty(param))).collect();
    let terminator = Terminator::Jump(Edge { to: target, args: params.clone() });
    let new = blocks.push(BlockData {
        params,
        insts: Vec::new(),
        terminator,
        loc: blocks[sources[0]].loc,
    });
    for &source in sources {
        for edge in
            blocks[source].terminator.edges_mut().iter_mut().filter(|edge| edge.to == target)
        {
            edge.to = new;
        }
    }
}

/// Keeps only the blocks in `order`, numbered by their place there.
fn renumber(function: &mut Function, order: &[Block]) {
    let mut number = vec![Block::ENTRY; function.blocks.len()];
    for (new, old) in order.iter().enumerate() {
        number[old.index()] = Block::new(new);
    }
    let mut blocks = PrimaryMap::with_capacity(order.len());
    for &old in order {
        let emptied = BlockData::new(function.blocks[old].loc);
        let mut data = std::mem::replace(&mut function.blocks[old], emptied);
        for edge in data.terminator.edges_mut().iter_mut() {
            edge.to = number[edge.to.index()];
        }
        blocks.push(data);
    }
    function.blocks = blocks;
}

/// The final order, given a topological one.
fn nest(function: &Function) -> Vec<Block> {
    let from = predecessors(function);
    let count = function.blocks.len();
    // The header of the innermost loop around each block; for a header, of the loop around its own.
    let mut around: Vec<Option<usize>> = vec![None; count];
    let is_header =
        |block: usize| from[Block::new(block)].last().is_some_and(|latch| latch.index() >= block);
    // Inner loops first, walk back from the latch. A loop that is already known counts as its
    // header.
    for header in (0..count).rev().filter(|&block| is_header(block)) {
        let mut work: Vec<Block> = from[Block::new(header)].last().copied().into_iter().collect();
        while let Some(block) = work.pop() {
            let outermost = std::iter::successors(Some(block.index()), |&inner| around[inner])
                .last()
                .expect("the chain starts with the block");
            if outermost != header {
                around[outermost] = Some(header);
                work.extend(&from[Block::new(outermost)]);
            }
        }
    }
    // The headers of the loops that hold a block, from the innermost.
    let loops = |block: usize| {
        std::iter::successors(
            if is_header(block) { Some(block) } else { around[block] },
            |&inner| around[inner],
        )
    };

    // The dominator tree, except that a loop's exits hang from its header. They are marked, so that
    // they sort after the header's other children, which are the loop's body.
    let mut dominators = Tree::new();
    let mut children: Vec<Vec<(bool, usize)>> = vec![Vec::new(); count];
    for block in 1..count {
        let forward =
            from[Block::new(block)].iter().copied().filter(|source| source.index() < block);
        let common = forward.reduce(|a, b| dominators.common_ancestor(a, b));
        let common = common.expect("every block is reached from an earlier one").index();
        let left = loops(common).take_while(|&header| Some(header) != around[block]).last();
        let parent = left.unwrap_or(common);
        dominators.push(Block::new(parent));
        children[parent].push((left.is_some(), block));
    }
    let mut order = Vec::with_capacity(count);
    let mut work = vec![0];
    while let Some(block) = work.pop() {
        order.push(Block::new(block));
        children[block].sort_unstable();
        work.extend(children[block].iter().rev().map(|&(_, child)| child));
    }
    order
}
