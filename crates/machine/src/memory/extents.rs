//! Free address ranges: best fit, with neighbours merged, in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Clone, Copy)]
struct Extent {
    size: u64,
    /// An estimate of the bytes that the system still backs with memory.
    resident: u64,
}

/// The free parts of device memory.
#[derive(Default)]
pub(super) struct Extents {
    by_address: BTreeMap<u64, Extent>,
    by_size: BTreeSet<(u64, u64)>,
    /// The starts of the extents whose `resident` is not zero.
    touched: BTreeSet<u64>,
    resident: u64,
}

impl Extents {
    pub(super) fn new(range: Range<u64>) -> Self {
        let mut extents = Self::default();
        extents.insert(range.start, Extent { size: range.end - range.start, resident: 0 });
        extents
    }

    /// The free bytes that may still take up memory.
    pub(super) fn resident(&self) -> u64 {
        self.resident
    }

    /// Takes `size` bytes from the low end of the smallest extent that has them.
    pub(super) fn take(&mut self, size: u64) -> Option<u64> {
        let &(_, start) = self.by_size.range((size, 0)..).next()?;
        let extent = self.remove(start)?;
        if extent.size > size {
            let rest =
                Extent { size: extent.size - size, resident: extent.resident.saturating_sub(size) };
            self.insert(start + size, rest);
        }
        Some(start)
    }

    /// Frees a range that was taken.
    pub(super) fn give(&mut self, range: Range<u64>) {
        let size = range.end - range.start;
        let previous = self.by_address.range(..range.start).next_back();
        let before =
            previous.and_then(|(&at, extent)| (at + extent.size == range.start).then_some(at));
        let mut start = range.start;
        let mut merged = Extent { size, resident: size };
        for at in before.into_iter().chain([range.end]) {
            if let Some(neighbour) = self.remove(at) {
                start = start.min(at);
                merged = Extent {
                    size: merged.size + neighbour.size,
                    resident: merged.resident + neighbour.resident,
                };
            }
        }
        self.insert(start, merged);
    }

    /// Hands each extent that may take up memory to `discard`.
    pub(super) fn purge(&mut self, mut discard: impl FnMut(Range<u64>)) {
        for start in std::mem::take(&mut self.touched) {
            if let Some(extent) = self.by_address.get_mut(&start) {
                extent.resident = 0;
                discard(start..start + extent.size);
            }
        }
        self.resident = 0;
    }

    fn insert(&mut self, start: u64, extent: Extent) {
        self.by_address.insert(start, extent);
        self.by_size.insert((extent.size, start));
        if extent.resident > 0 {
            self.touched.insert(start);
            self.resident += extent.resident;
        }
    }

    fn remove(&mut self, start: u64) -> Option<Extent> {
        let extent = self.by_address.remove(&start)?;
        self.by_size.remove(&(extent.size, start));
        self.touched.remove(&start);
        self.resident -= extent.resident;
        Some(extent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_merge_and_the_best_fit_wins() {
        let mut free = Extents::new(0..100);
        let taken = [10, 20, 5, 5, 60].map(|size| free.take(size));
        assert_eq!(taken, [0, 10, 30, 35, 40].map(Some));
        assert_eq!(free.take(1), None);
        free.give(10..30);
        free.give(35..40);
        assert_eq!(free.take(5), Some(35));
        for range in [0..10, 35..40, 40..100, 30..35] {
            free.give(range);
        }
        assert_eq!((free.resident(), free.take(100)), (100, Some(0)));
    }
}
