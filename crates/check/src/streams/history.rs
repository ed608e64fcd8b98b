//! The accesses of finished operations that later ones may still race with, by page.
//!
//! As in FastTrack (Flanagan and Freund, 2009), an access replaces the earlier ones that it follows
//! and covers: whatever would race with those races with it too. Together with dropping what the
//! host has waited for, that keeps the history's size independent of the number of operations.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::clock::{HostClock, Stamp};
use super::footprint::{Agent, Bytes, Touch, offsets_in_page};
use super::order::{Operation, Past};
use crate::lines::PAGE;

/// A page keeps no more accesses than this. The oldest go first.
const MAX_ENTRIES: usize = 64;
/// A history of fewer pages is not worth sweeping.
const MIN_SWEPT_PAGES: usize = 256;

/// A kernel, copy or the like that has run.
pub(super) struct Actor {
    pub(super) operation: Arc<Operation>,
    pub(super) agent: Agent,
    pub(super) stamp: Stamp,
    /// How many operations had finished before it.
    pub(super) finished_at: u64,
    /// Whether it orders its own accesses around those that it makes to a flag.
    pub(super) has_fences: bool,
}

pub(super) struct Entry {
    pub(super) actor: Arc<Actor>,
    pub(super) touch: Touch,
}

impl Entry {
    /// Takes some bytes out, and says whether any are left.
    fn remove(&mut self, bytes: &Bytes) -> bool {
        if matches!(bytes, Bytes::All) {
            return false;
        }
        if !self.touch.bytes.remove(bytes) {
            return true;
        }
        self.touch.digest = None;
        !self.touch.bytes.is_empty()
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Each page's entries, oldest first.
    pages: BTreeMap<u64, Vec<Entry>>,
    pages_after_sweep: usize,
}

impl History {
    pub(super) fn page(&self, page: u64) -> &[Entry] {
        self.pages.get(&page).map_or(&[], Vec::as_slice)
    }

    /// The entries of the pages that `range` reaches into.
    pub(super) fn around(&self, range: Range<u64>) -> impl Iterator<Item = &Entry> {
        self.pages.range(range.start / PAGE * PAGE..range.end).flat_map(|(_, entries)| entries)
    }

    /// Adds an access by an operation with this `past`.
    pub(super) fn insert(&mut self, new: Entry, past: &Past) {
        let entries = self.pages.entry(new.touch.page).or_insert_with(|| Vec::with_capacity(1));
        entries.retain_mut(|old| {
            let is_covered = new.touch.usage.covers(old.touch.usage) && past.knows(old.actor.stamp);
            !is_covered || old.remove(&new.touch.bytes)
        });
        if entries.len() == MAX_ENTRIES {
            entries.remove(0);
        }
        entries.push(new);
    }

    /// Forgets every access to `range`.
    pub(super) fn forget(&mut self, range: Range<u64>) {
        let mut emptied = Vec::new();
        for (&page, entries) in self.pages.range_mut(range.start / PAGE * PAGE..range.end) {
            let part = range.start.max(page)..range.end.min(page + PAGE);
            let bytes = Bytes::of(offsets_in_page(&part));
            entries.retain_mut(|entry| entry.remove(&bytes));
            if entries.is_empty() {
                emptied.push(page);
            }
        }
        for page in emptied {
            self.pages.remove(&page);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Drops the accesses that `floor` knows, if the history has doubled since it last did.
    pub(super) fn sweep(&mut self, floor: &HostClock) {
        if self.pages.len() < MIN_SWEPT_PAGES.max(2 * self.pages_after_sweep) {
            return;
        }
        self.pages.retain(|_, entries| {
            entries.retain(|entry| !floor.knows(entry.actor.stamp));
            !entries.is_empty()
        });
        self.pages_after_sweep = self.pages.len();
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.pages.values().map(Vec::len).sum()
    }
}
