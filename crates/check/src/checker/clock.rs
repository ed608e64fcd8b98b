//! What a thread knows of other threads' pasts: a vector clock over a whole grid.
//!
//! Each block counts ticks, one for each synchronisation within it. A clock says, for each block,
//! up to which tick its threads' accesses are known. It is a persistent trie by block, so that
//! handing it along a chain of a million blocks costs each one only the nodes that changed.

use std::sync::Arc;

use softwarp_machine::{FULL, Mask};

/// A moment within one block, from 1.
pub(super) type Tick = u32;

/// The children of each branch of the trie.
const FAN: usize = 8;

/// The accesses of some lanes of an actor, up to a tick. An actor is a warp, or an
/// [`super::agents::Agent`], whose ticks are beyond any that a whole block reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) actor: u16,
    pub(super) lanes: Mask,
    pub(super) tick: Tick,
}

#[derive(Debug)]
enum Node {
    /// All of a block up to a tick, and parts of it beyond. No lane is in two parts.
    Block(Tick, Vec<Part>),
    Branch([Clock; FAN]),
}

/// A vector clock, which knows nothing by default.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Option<Arc<Node>>);

/// A block's place in the trie, whose depth is fixed for a launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Key {
    pub(super) block: u32,
    pub(super) depth: u32,
}

impl Key {
    pub(super) fn depth_for(blocks: u64) -> u32 {
        let bits = u64::BITS - blocks.saturating_sub(1).leading_zeros();
        bits.min(u32::BITS).div_ceil(FAN.ilog2())
    }

    fn digit(self, level: u32) -> usize {
        (self.block >> (level * FAN.ilog2())) as usize % FAN
    }
}

impl Clock {
    /// Knows one block: all of it up to `all`, and some parts further.
    pub(super) fn of(key: Key, all: Tick, parts: &[Part]) -> Self {
        let (kept, _) = merge(&[], parts, all);
        // The path from the block's leaf up to the root.
        let mut clock = Self(Some(Arc::new(Node::Block(all, kept))));
        for level in 0..key.depth {
            let mut children = [const { Self(None) }; FAN];
            children[key.digit(level)] = clock;
            clock = Self(Some(Arc::new(Node::Branch(children))));
        }
        clock
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two are the very same node.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// The lanes of an actor whose accesses at `tick` are known.
    pub(super) fn lanes(&self, key: Key, actor: u16, tick: Tick) -> Mask {
        let mut clock = self;
        let mut level = key.depth;
        loop {
            match clock.0.as_deref() {
                None => return 0,
                Some(Node::Block(all, _)) if tick <= *all => return FULL,
                Some(Node::Block(_, parts)) => {
                    return parts
                        .iter()
                        .filter(|part| part.actor == actor && tick <= part.tick)
                        .map(|part| part.lanes)
                        .sum();
                }
                Some(Node::Branch(children)) => {
                    level -= 1;
                    clock = &children[key.digit(level)];
                }
            }
        }
    }

    /// Learns all that `other` knows.
    pub(super) fn join(&mut self, other: &Self) {
        if !other.is_empty() && !self.is(other) {
            *self = self.joined(other);
        }
    }

    /// Shares as many nodes as it can with the two, which is what keeps later joins short.
    fn joined(&self, other: &Self) -> Self {
        let node = match (self.0.as_deref(), other.0.as_deref()) {
            _ if self.is(other) => return self.clone(),
            (Some(Node::Branch(ours)), Some(Node::Branch(theirs))) => {
                let both: [Self; FAN] =
                    std::array::from_fn(|digit| ours[digit].joined(&theirs[digit]));
                for (whole, children) in [(other, theirs), (self, ours)] {
                    if both.iter().zip(children).all(|(a, b)| a.is(b)) {
                        return whole.clone();
                    }
                }
                Node::Branch(both)
            }
            (Some(Node::Block(ours, our_parts)), Some(Node::Block(theirs, their_parts))) => {
                let all = *ours.max(theirs);
                // Where one side knows all that the other does, it is the join.
                let (_, we_know_more) = merge(their_parts, our_parts, all);
                if *theirs == all && !we_know_more {
                    return other.clone();
                }
                let (parts, they_know_more) = merge(our_parts, their_parts, all);
                if *ours == all && !they_know_more {
                    return self.clone();
                }
                Node::Block(all, parts)
            }
            (None, _) => return other.clone(),
            _ => return self.clone(),
        };
        Self(Some(Arc::new(node)))
    }
}

/// The parts of both lists that are later than `all`, and whether `from` had anything new.
fn merge(into: &[Part], from: &[Part], all: Tick) -> (Vec<Part>, bool) {
    let mut parts: Vec<Part> = into.iter().copied().filter(|part| part.tick > all).collect();
    let mut has_news = false;
    for &part in from.iter().filter(|part| part.tick > all) {
        has_news |= add(&mut parts, part);
    }
    (parts, has_news)
}

/// Adds what is new in `part`, and says whether anything was.
fn add(parts: &mut Vec<Part>, mut part: Part) -> bool {
    for old in parts.iter().filter(|old| old.actor == part.actor && old.tick >= part.tick) {
        part.lanes &= !old.lanes;
    }
    if part.lanes != 0 {
        for old in parts.iter_mut().filter(|old| old.actor == part.actor) {
            old.lanes &= !part.lanes;
        }
        parts.retain(|old| old.lanes != 0);
        parts.push(part);
    }
    part.lanes != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_knows_the_later_tick_of_each_lane_and_nothing_more() {
        let key = |block| Key { block, depth: Key::depth_for(1000) };
        let part = |lanes, tick| [Part { actor: 2, lanes, tick }];
        let mut clock = Clock::of(key(999), 3, &part(0b011, 9));
        clock.join(&Clock::of(key(999), 4, &part(0b110, 6)));
        clock.join(&Clock::of(key(7), 1, &[]));
        assert_eq!(
            [4, 6, 9, 10].map(|tick| clock.lanes(key(999), 2, tick)),
            [FULL, 0b111, 0b011, 0]
        );
        assert_eq!(
            [clock.lanes(key(999), 1, 5), clock.lanes(key(7), 0, 1), clock.lanes(key(8), 0, 1)],
            [0, FULL, 0]
        );
        let before = clock.clone();
        clock.join(&Clock::of(key(999), 2, &part(0b001, 8)));
        assert!(clock.is(&before));
    }
}
