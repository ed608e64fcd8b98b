//! Where lanes that a branch has parted wait for each other, and where they meet again.
//!
//! Each side of a divergent branch gets a label, which is pushed along the blocks in order until one label is left
//! (Rosemann, Moll and Hack, "An abstract interpretation for SPMD divergence on reducible control flow graphs").

use super::{Flow, only_exits};
use crate::{Block, Function, SecondaryMap};
use std::collections::BTreeMap;

/// What divergent branches do to each block. Lanes that go to a block that [`only_exits`] are gone at once.
#[derive(Debug, Default)]
pub struct Divergence {
    splits: SecondaryMap<Block, bool>,
    joins: SecondaryMap<Block, bool>,
    others: SecondaryMap<Block, Option<(Block, Block)>>,
}

impl Divergence {
    /// Whether lanes may leave the block by both edges at once.
    pub fn splits(&self, block: Block) -> bool {
        self.splits[block]
    }

    /// Whether the lanes that run the block together may have come by different edges, or in different iterations.
    pub fn joins(&self, block: Block) -> bool {
        self.joins[block]
    }

    /// The first and the last block at which other lanes may wait while this one runs; `None` if the warp is whole.
    pub fn others(&self, block: Block) -> Option<(Block, Block)> {
        self.others[block]
    }

    fn note_others(&mut self, block: Block, others: impl Iterator<Item = Block>) {
        for other in others {
            let (first, last) = self.others[block].unwrap_or((other, other));
            self.others[block] = Some((first.min(other), last.max(other)));
        }
    }

    /// Records that the branch which ends `origin` is divergent.
    pub(super) fn split(&mut self, function: &Function, flow: &Flow, origin: Block) {
        self.splits[origin] = true;
        let (mut pending, mut labels) = (BTreeMap::<Block, u32>::new(), 0..);
        let mut fresh = move || labels.next().unwrap_or(0);
        let (mut block, mut label) = (origin, None);
        loop {
            let mut repeats = None;
            for to in function.blocks[block].successors().filter(|&to| !only_exits(function, to)) {
                let label = label.unwrap_or_else(&mut fresh);
                if to <= block {
                    repeats = flow
                        .headed_by(to)
                        .filter(|around| around.contains(origin))
                        .map(|around| (around, label));
                } else if *pending.entry(to).or_insert(label) != label {
                    self.joins[to] = true;
                    pending.insert(to, fresh());
                }
            }
            // Some lanes go round a loop that others have left, so any exit may be taken again, later.
            if let Some((around, _)) =
                repeats.filter(|&(_, label)| pending.values().any(|&other| other != label))
            {
                for to in around.blocks().flat_map(|inside| function.blocks[inside].successors()) {
                    if !around.contains(to) && !only_exits(function, to) {
                        self.joins[to] = true;
                        pending.insert(to, fresh());
                    }
                }
                let ends = [pending.keys().next().copied(), pending.keys().next_back().copied()];
                around
                    .blocks()
                    .for_each(|inside| self.note_others(inside, ends.into_iter().flatten()));
            }
            let Some((next, own)) = pending.pop_first() else { return };
            let foreign = || pending.iter().filter(|&(_, &other)| other != own).map(|(&at, _)| at);
            let Some(first) = foreign().next() else { return };
            self.note_others(next, [first].into_iter().chain(foreign().next_back()));
            (block, label) = (next, Some(own));
        }
    }
}
