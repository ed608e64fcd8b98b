//! The units in which memory is tracked. A launch's records become its footprint with their masks
//! unchanged, so `checker` and `streams` must agree on them.

/// The bytes in a line. A mask has one bit for each.
pub(crate) const LINE: u64 = 64;
/// The lines in a page.
pub(crate) const LINES: usize = 64;
/// The bytes in a page, whatever the size of the host's own.
pub(crate) const PAGE: u64 = LINE * LINES as u64;

/// The mask of `count` bytes of a line from byte `first`. The count is not 0.
#[inline]
pub(crate) fn span(first: u64, count: u64) -> u64 {
    u64::MAX >> (LINE - count) << first
}
