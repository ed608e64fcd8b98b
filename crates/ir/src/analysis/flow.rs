//! The loops and dominators of a function whose blocks are in execution order.

use super::Tree;
use crate::{Block, EntityRef, Function, SecondaryMap, Terminator};
use smallvec::SmallVec;

/// A run of blocks that repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// Its first block.
    pub header: Block,
    /// Its last block, and the only one with an edge to the header.
    pub latch: Block,
}

impl Loop {
    /// Whether the block is one of its own.
    pub fn contains(self, block: Block) -> bool {
        self.header <= block && block <= self.latch
    }

    /// The block after its last, which may be one past the function's end.
    pub fn next_block(self) -> Block {
        Block::new(self.latch.index() + 1)
    }

    /// Its blocks.
    pub fn blocks(self) -> impl Iterator<Item = Block> {
        (self.header.index()..=self.latch.index()).map(Block::new)
    }
}

/// For each block, the blocks with an edge to it, from the lowest, once for each edge.
pub type Predecessors = SecondaryMap<Block, SmallVec<[Block; 2]>>;

/// Finds the [`Predecessors`].
pub fn predecessors(function: &Function) -> Predecessors {
    let mut lists = Predecessors::new();
    for (block, data) in &function.blocks {
        for to in data.successors() {
            lists[to].push(block);
        }
    }
    lists
}

/// Whether lanes that reach the block are as good as gone.
pub fn only_exits(function: &Function, block: Block) -> bool {
    function.blocks[block].insts.is_empty() && function.blocks[block].terminator == Terminator::Exit
}

/// The shape of a function's control flow.
///
/// Dominance here treats a loop as one node when seen from outside: the parent of a loop's exit is
/// the loop's header. That makes the blocks that a block dominates one run, which starts with it.
#[derive(Debug)]
pub struct Flow {
    /// See [`predecessors`].
    pub predecessors: Predecessors,
    innermost: Vec<Option<Loop>>,
    dominators: Tree,
    last_dominated: Vec<Block>,
}

impl Flow {
    /// Analyses a function that is in order.
    pub fn new(function: &Function) -> Flow {
        let count = function.blocks.len();
        let mut flow = Flow {
            predecessors: predecessors(function),
            innermost: Vec::with_capacity(count),
            dominators: Tree::new(),
            last_dominated: function.blocks.keys().collect(),
        };
        // The loops around the block at hand, from the outermost.
        let mut open: Vec<Loop> = Vec::new();
        for block in function.blocks.keys() {
            while open.pop_if(|inner| inner.latch < block).is_some() {}
            // An edge that leads back comes from a loop's latch.
            if let Some(&latch) = flow.predecessors[block].last().filter(|&&from| from >= block) {
                open.push(Loop { header: block, latch });
            }
            flow.innermost.push(open.last().copied());
            if block != Block::ENTRY {
                let parent = flow.immediate_dominator(block);
                flow.dominators.push(parent);
            }
        }
        // A block comes after its parent, so one pass backwards will do.
        for block in (1..count).rev() {
            let parent = flow.parent(Block::new(block)).index();
            flow.last_dominated[parent] =
                flow.last_dominated[parent].max(flow.last_dominated[block]);
        }
        flow
    }

    /// Finds a block's parent, once those of all earlier blocks are known.
    fn immediate_dominator(&self, block: Block) -> Block {
        let forward = self.predecessors[block].iter().rev().copied().filter(|&from| from < block);
        let common = forward.reduce(|a, b| self.dominators.common_ancestor(a, b));
        // A block that nothing reaches hangs from the entry.
        let common = common.unwrap_or(Block::ENTRY);
        self.outermost_left(common, block).map_or(common, |left| left.header)
    }

    /// The block's immediate dominator; the entry's is itself.
    pub fn parent(&self, block: Block) -> Block {
        self.dominators.parent(block)
    }

    /// The first block from `since` on that dominates `block`.
    pub(crate) fn first_dominator_from(&self, since: Block, block: Block) -> Block {
        self.dominators.climb(block, |above| above >= since)
    }

    /// The last of the blocks that this one dominates.
    pub fn last_dominated(&self, block: Block) -> Block {
        self.last_dominated[block.index()]
    }

    /// Whether every way to `b` leads through `a`.
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        a <= b && b <= self.last_dominated(a)
    }

    /// The innermost loop around a block.
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block.index()]
    }

    /// The loop that starts at this block.
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost(block).filter(|inner| inner.header == block)
    }

    /// The loops around a block, from the innermost.
    pub fn loops_around(&self, block: Block) -> impl Iterator<Item = Loop> + '_ {
        std::iter::successors(self.innermost(block), |inner| {
            self.innermost(self.parent(inner.header))
        })
    }

    /// The outermost loop that holds `from` but not `to`.
    pub fn outermost_left(&self, from: Block, to: Block) -> Option<Loop> {
        self.loops_around(from).take_while(|around| !around.contains(to)).last()
    }
}
