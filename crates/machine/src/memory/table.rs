//! The allocator's books: what is allocated, registered, free and in quarantine.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::extents::Extents;
use super::{ALIGNMENT, Allocation};

/// Allocations from this size start at different offsets within a [`STAGGER_PERIOD`], so that
/// arrays which a kernel walks in step use different cache sets.
const STAGGER_FROM: u64 = 1 << 20;
const STAGGER_PERIOD: u64 = 64 << 10;
const STAGGER_STEP: u64 = 9 * ALIGNMENT;
/// What the first allocation of each large size is aligned to.
const PAGE: u64 = 4096;

/// An extent stays in quarantine until this many bytes, or allocations, were freed after it.
const QUARANTINE_BYTES: u64 = 1 << 30;
const QUARANTINE_COUNT: usize = 4096;

/// An allocation that has not been freed.
pub(super) struct Live {
    pub allocation: Allocation,
    /// The addresses that it takes, with its padding.
    pub extent: Range<u64>,
    /// The bytes that count as used.
    pub charge: u64,
}

#[derive(Default)]
pub(super) struct Table {
    pub free: Extents,
    /// By address.
    pub live: BTreeMap<u64, Live>,
    /// By address.
    pub registered: BTreeMap<u64, Allocation>,
    /// The sum of the live allocations' charges.
    pub used: u64,
    /// Freed extents that are not yet reused, from the oldest, and the sum of their sizes.
    quarantine: VecDeque<Range<u64>>,
    quarantined_bytes: u64,
    last_serial: u64,
    /// How many allocations have been staggered.
    staggered: u64,
    /// How many live allocations there are of each size from [`STAGGER_FROM`].
    large: BTreeMap<u64, u32>,
}

impl Table {
    pub fn new(usable: Range<u64>) -> Table {
        Table { free: Extents::new(usable), ..Table::default() }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Takes room for `size` bytes with a `gap` on each side, and gives their address and extent.
    pub fn find_room(&mut self, size: u64, alignment: u64, gap: u64) -> Option<(u64, Range<u64>)> {
        let (period, offset) = self.placement(size, alignment);
        let gap = gap.next_multiple_of(ALIGNMENT);
        let padding = period - ALIGNMENT;
        let needed = size.max(1).next_multiple_of(ALIGNMENT) + padding + 2 * gap;
        let start = self.free.take(needed).or_else(|| {
            self.release_quarantine(0, 0);
            self.free.take(needed)
        })?;
        let earliest = start + gap;
        let address = earliest + offset.wrapping_sub(earliest) % period;
        Some((address, start..start + needed))
    }

    /// A power of two, and how far past a multiple of it an allocation is to start.
    fn placement(&mut self, size: u64, alignment: u64) -> (u64, u64) {
        let alignment = alignment.next_power_of_two().max(ALIGNMENT);
        if size < STAGGER_FROM || alignment > ALIGNMENT {
            return (alignment, 0);
        }
        self.staggered += 1;
        let mut offset = self.staggered * STAGGER_STEP % STAGGER_PERIOD;
        // Programs count on a large arena starting at a page, as on a GPU. So only the second and
        // later of several equal arrays may start elsewhere.
        if !self.large.contains_key(&size) {
            offset -= offset % PAGE;
        }
        (STAGGER_PERIOD, offset)
    }

    pub fn insert(&mut self, live: Live) {
        let Allocation { address, size, .. } = live.allocation;
        self.used += live.charge;
        if size >= STAGGER_FROM {
            *self.large.entry(size).or_default() += 1;
        }
        self.live.insert(address, live);
    }

    /// Forgets the allocation at an address. Its extent is not yet free.
    pub fn remove(&mut self, address: u64) -> Option<Live> {
        let live = self.live.remove(&address)?;
        self.used -= live.charge;
        let size = live.allocation.size;
        if let Some(count @ 2..) = self.large.remove(&size) {
            self.large.insert(size, count - 1);
        }
        Some(live)
    }

    /// Frees an extent as late as can be afforded, so that the checker sees a use after the free.
    pub fn quarantine(&mut self, extent: Range<u64>) {
        self.quarantined_bytes += extent.end - extent.start;
        self.quarantine.push_back(extent);
        self.release_quarantine(QUARANTINE_BYTES, QUARANTINE_COUNT);
    }

    /// Frees the oldest extents until no more than these bytes and this count are left.
    fn release_quarantine(&mut self, max_bytes: u64, max_count: usize) {
        while (self.quarantined_bytes > max_bytes || self.quarantine.len() > max_count)
            && let Some(extent) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= extent.end - extent.start;
            self.free.give(extent);
        }
    }

    /// Whether all of `size` bytes at `address` are registered.
    pub fn is_registered(&self, mut address: u64, size: u64) -> bool {
        let Some(end) = address.checked_add(size) else { return false };
        // Ranges that were registered one by one may adjoin.
        while let Some((_, range)) = self.registered.range(..=address).next_back()
            && address < range.end()
        {
            if end <= range.end() {
                return true;
            }
            address = range.end();
        }
        false
    }
}
