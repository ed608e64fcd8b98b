//! Slack and guard pages: what lies on both sides of the memory that a kernel may touch.
//!
//! Vector code reads, and in a block's own memory rewrites, the places of idle lanes, which may lie
//! a little outside. That is the slack. Beyond it are pages that cannot be touched at all. No
//! correct engine reaches those, so a mistake in one crashes a test, and does not pass in silence.

use crate::platform::{Mapping, page_size};

/// At least this many mapped bytes lie on both sides of all that a kernel may touch.
pub const SLACK: u64 = 4096;

/// Zeroed memory for a block's shared and local spaces, with slack and then a guard on each side.
#[derive(Debug)]
pub struct GuardedMemory {
    mapping: Mapping,
    /// The bytes of each guard: one page, as thousands of blocks may be resident.
    guard: u64,
}

impl GuardedMemory {
    /// Maps at least `size` bytes, unless the system refuses.
    pub fn new(size: u64) -> Option<GuardedMemory> {
        let guard = page_size();
        let open = size.checked_add(2 * SLACK)?.checked_next_multiple_of(guard)?;
        let mapping = Mapping::new(0, open.checked_add(2 * guard)?)?;
        let open_start = mapping.address() + guard;
        let open_end = open_start + open;
        mapping.forbid(mapping.address()..open_start);
        mapping.forbid(open_end..open_end + guard);
        Some(GuardedMemory { mapping, guard })
    }

    /// Its first byte, which is aligned to [`SLACK`].
    #[inline]
    pub fn start(&self) -> *mut u8 {
        (self.mapping.address() + self.guard + SLACK) as *mut u8
    }

    /// Its bytes, less the slack and the guards.
    pub fn size(&self) -> u64 {
        self.mapping.size() - 2 * (self.guard + SLACK)
    }
}
