//! The allocator behind device `malloc`. Its books are kept on the host, where no kernel can spoil
//! them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

/// Blocks start at a multiple of this, and at least this far after the block before.
const GRAIN: u64 = 16;

/// Hands out one free stretch from its start, and then the largest other. So a freed address stays
/// unused for long, and the checker can tell when it is touched.
#[derive(Clone, Debug, Default)]
pub(super) struct Heap {
    current: Range<u64>,
    /// The end of each other free stretch, by its start.
    free: BTreeMap<u64, u64>,
    /// The same stretches, as length and start.
    by_length: BTreeSet<(u64, u64)>,
    /// The end of each block, by its start.
    blocks: HashMap<u64, u64>,
}

impl Heap {
    pub fn new(range: Range<u64>) -> Self {
        Self { current: range, ..Self::default() }
    }

    pub fn allocate(&mut self, size: u64) -> Option<u64> {
        let length = size.checked_add(GRAIN)?.checked_next_multiple_of(GRAIN)?;
        if self.current.end - self.current.start < length {
            let rest = std::mem::take(&mut self.current);
            self.release(rest);
            let &(_, start) = self.by_length.last().filter(|largest| largest.0 >= length)?;
            self.current = self.claim(start)?;
        }
        let start = self.current.start;
        self.current.start += length;
        self.blocks.insert(start, start + length);
        Some(start)
    }

    /// Likewise, at a multiple of `alignment`, which must be a power of two.
    pub fn allocate_aligned(&mut self, size: u64, alignment: u64) -> Option<u64> {
        if !alignment.is_power_of_two() {
            return None;
        }
        let start = self.allocate(size.checked_add(alignment.saturating_sub(GRAIN))?)?;
        let aligned = start.next_multiple_of(alignment);
        if aligned != start {
            let end = self.blocks.remove(&start).expect("the block was just made");
            self.blocks.insert(aligned, end);
            self.release(start..aligned);
        }
        Some(aligned)
    }

    /// Whether a block started at `address`.
    pub fn free(&mut self, address: u64) -> bool {
        let Some(end) = self.blocks.remove(&address) else { return false };
        self.release(address..end);
        true
    }

    /// Takes the free stretch that begins at `start`, if there is one.
    fn claim(&mut self, start: u64) -> Option<Range<u64>> {
        let end = self.free.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(start..end)
    }

    /// Adds a free stretch, coalesced with its neighbours.
    fn release(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start == end {
            return;
        }
        if let Some((&before, _)) =
            self.free.range(..start).next_back().filter(|before| *before.1 == start)
        {
            self.claim(before);
            start = before;
        }
        end = self.claim(end).map_or(end, |after| after.end);
        self.free.insert(start, end);
        self.by_length.insert((end - start, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_blocks_join_and_are_used_last() {
        let mut heap = Heap::new(1024..2048);
        let blocks = [1, 100, 200].map(|size| heap.allocate(size).unwrap());
        assert_eq!(blocks, [1024, 1056, 1184]);
        assert!(heap.free(1024) && !heap.free(1024) && !heap.free(1060));
        assert_eq!(heap.allocate(1), Some(1408));
        assert_eq!((heap.allocate(1008), heap.allocate(u64::MAX)), (None, None));
        assert!(heap.free(1184) && heap.free(1408) && heap.free(1056));
        assert_eq!(heap.allocate(1008), Some(1024));
    }
}
