//! A tree of blocks that grows by its leaves, and is climbed in logarithmic time.
//!
//! Beside its parent, each node has one longer jump (Myers, "An applicative random-access stack").
//! A switch with many cases makes a dominator tree too deep to climb by parents alone.

use crate::{Block, PrimaryMap};

#[derive(Clone, Copy, Debug)]
struct Node {
    parent: Block,
    jump: Block,
    depth: u32,
}

/// Its root is the entry block, and each other block comes after its parent.
#[derive(Debug)]
pub(crate) struct Tree(PrimaryMap<Block, Node>);

impl Tree {
    pub fn new() -> Tree {
        Tree([Node { parent: Block::ENTRY, jump: Block::ENTRY, depth: 0 }].into_iter().collect())
    }

    /// Adds the next block.
    pub fn push(&mut self, parent: Block) {
        let near = self.0[parent];
        let far = self.0[near.jump];
        // Where the parent's jump is as long as the one after it, this node's spans them both.
        let doubles = near.depth - far.depth == far.depth - self.0[far.jump].depth;
        self.0.push(Node {
            parent,
            jump: if doubles { far.jump } else { parent },
            depth: near.depth + 1,
        });
    }

    /// The root's is itself.
    pub fn parent(&self, block: Block) -> Block {
        self.0[block].parent
    }

    /// Climbs from a block as far as `allowed` lets it, which must refuse all that is above a block
    /// that it refuses.
    pub fn climb(&self, mut block: Block, allowed: impl Fn(Block) -> bool) -> Block {
        while block != Block::ENTRY && allowed(self.0[block].parent) {
            let Node { parent, jump, .. } = self.0[block];
            block = if allowed(jump) { jump } else { parent };
        }
        block
    }

    /// The lowest block that is above or equal to both.
    pub fn common_ancestor(&self, a: Block, b: Block) -> Block {
        let depth = self.0[a].depth.min(self.0[b].depth);
        let [mut a, mut b] =
            [a, b].map(|block| self.climb(block, |above| self.0[above].depth >= depth));
        while a != b {
            let x = self.0[a];
            let y = self.0[b];
            // At one depth, jumps have one length. Take them unless they might pass the answer.
            (a, b) = if x.jump == y.jump { (x.parent, y.parent) } else { (x.jump, y.jump) };
        }
        a
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EntityRef;

    #[test]
    fn jumps_find_what_parents_alone_do() {
        let mut tree = Tree::new();
        let count: usize = 200;
        for index in 1..count {
            tree.push(Block::new(index.saturating_sub(1 + index * index % 7 / 3)));
        }
        let line = |block: Block| {
            std::iter::successors(Some(block), |&below| {
                (below != Block::ENTRY).then(|| tree.parent(below))
            })
        };
        for (a, b) in
            (0..count * count).map(|pair| (Block::new(pair / count), Block::new(pair % count)))
        {
            assert_eq!(
                Some(tree.common_ancestor(a, b)),
                line(a).find(|&above| line(b).any(|other| other == above))
            );
            assert_eq!(
                tree.climb(a, |above| above >= b),
                line(a).take_while(|&above| above >= b).last().unwrap_or(a)
            );
        }
    }
}
