//! Where lanes that a branch has parted wait for each other, and where they meet again.
//!
//! Each side of a divergent branch gets a label, which is pushed along the blocks in order until
//! one label is left (Rosemann, Moll and Hack, "An abstract interpretation for SPMD divergence on
//! reducible control flow graphs").

use super::{Flow, Loop, only_exits};
use crate::{Block, Function, SecondaryMap};
use std::collections::BTreeMap;

/// What divergent branches do to each block. Lanes that go to a block that [`only_exits`] are gone
/// at once.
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

    /// Whether the lanes that run the block together may have come by different edges, or in
    /// different iterations.
    pub fn joins(&self, block: Block) -> bool {
        self.joins[block]
    }

    /// The first and the last block at which other lanes may wait while this one runs; `None` if
    /// the warp is whole.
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
        let mut pending = Pending::default();
        let mut block = origin;
        // The label of the lanes in `block`. At the origin, each edge gets a new one.
        let mut label = None;
        loop {
            let mut back_edge = None;
            for to in function.blocks[block].successors().filter(|&to| !only_exits(function, to)) {
                let label = label.unwrap_or_else(|| pending.fresh_label());
                if to <= block {
                    let around = flow.headed_by(to).filter(|around| around.contains(origin));
                    back_edge = around.map(|around| (around, label));
                } else if *pending.labels.entry(to).or_insert(label) != label {
                    self.join_at(to, &mut pending);
                }
            }
            if let Some((around, label)) = back_edge
                && pending.other_than(label).next().is_some()
            {
                self.make_loop_divergent(function, around, &mut pending);
            }

            // The earliest block runs next. Once all that wait have its label, the warp is whole
            // again.
            let Some((next, own)) = pending.labels.pop_first() else { return };
            let Some(first) = pending.other_than(own).next() else { return };
            self.note_others(next, [first].into_iter().chain(pending.other_than(own).next_back()));
            block = next;
            label = Some(own);
        }
    }

    /// Lanes with different labels meet at a block, and go on from it as one group.
    fn join_at(&mut self, block: Block, pending: &mut Pending) {
        self.joins[block] = true;
        let label = pending.fresh_label();
        pending.labels.insert(block, label);
    }

    /// Temporal divergence: some lanes go round a loop that others have left. So any exit may be
    /// taken again, later, and lanes wait outside while any block of the loop runs.
    fn make_loop_divergent(&mut self, function: &Function, around: Loop, pending: &mut Pending) {
        for to in around.blocks().flat_map(|inside| function.blocks[inside].successors()) {
            if !around.contains(to) && !only_exits(function, to) {
                self.join_at(to, pending);
            }
        }
        let first = pending.labels.keys().next().copied();
        let last = pending.labels.keys().next_back().copied();
        for inside in around.blocks() {
            self.note_others(inside, first.into_iter().chain(last));
        }
    }
}

/// The blocks that labels have reached and not yet passed.
#[derive(Default)]
struct Pending {
    labels: BTreeMap<Block, u32>,
    last_label: u32,
}

impl Pending {
    fn fresh_label(&mut self) -> u32 {
        self.last_label += 1;
        self.last_label
    }

    /// The blocks with any other label, in order.
    fn other_than(&self, label: u32) -> impl DoubleEndedIterator<Item = Block> {
        self.labels.iter().filter(move |&(_, &other)| other != label).map(|(&block, _)| block)
    }
}
