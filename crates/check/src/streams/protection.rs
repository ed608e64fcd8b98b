//! Closing pages to the host and opening them again, within a budget of time.
//!
//! Each change is a system call whose cost grows with the memory in use, and a program may launch a
//! million kernels. So pages are always closed early in a run and after calls from a new place in
//! the program, and otherwise for as long as that takes a small share of the time.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// How many closings at the start of a run are made whatever they cost.
const FIRST_CLOSINGS: u32 = 512;
/// Likewise after a call from a new place.
const CLOSINGS_FOR_NEW_CALL: u32 = 8;
/// Likewise for the harmless accesses to closed pages that are single-stepped.
const FIRST_STEPS: u32 = 16 << 10;
/// The others may take one part in this many of the time.
const TIME_SHARE: u32 = 20;
/// The most time that can be saved up for them.
const MAX_SAVED: Duration = Duration::from_millis(100);
/// About what it costs to hand work to another thread and wait for it, or to take two signals.
const OVERHEAD: Duration = Duration::from_micros(50);

/// The bytes of one of the host's pages.
pub(super) fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions, and always knows this.
    static SIZE: LazyLock<u64> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64);
    *SIZE
}

/// The pages that `range` reaches into.
pub(super) fn pages_around(range: &Range<u64>) -> Range<u64> {
    range.start / page_size() * page_size()..range.end.next_multiple_of(page_size())
}

/// The pages that lie wholly in `range`. The result may be empty.
pub(super) fn pages_within(range: &Range<u64>) -> Range<u64> {
    range.start.next_multiple_of(page_size())..range.end / page_size() * page_size()
}

/// What the host may do with a page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allowed {
    Nothing,
    Reading,
    Anything,
}

fn set(pages: &Range<u64>, allowed: Allowed) {
    let protection = match allowed {
        Allowed::Nothing => libc::PROT_NONE,
        Allowed::Reading => libc::PROT_READ,
        Allowed::Anything => libc::PROT_READ | libc::PROT_WRITE,
    };
    // SAFETY: the pages are device memory, or were registered with it, and no Rust reference points
    // into them. A refusal to close them only hides accesses, and opening them splits no mapping.
    unsafe {
        libc::mprotect(pages.start as *mut _, (pages.end - pages.start) as usize, protection)
    };
}

pub(super) struct Protection {
    closed: Vec<(Range<u64>, Allowed)>,
    /// How often pages have been opened, to tell a late signal from one that is not ours.
    pub(super) openings: u64,
    free_closings: u32,
    free_steps: u32,
    /// When the time that has been spent will have been earned.
    paid_at: Instant,
}

impl Default for Protection {
    fn default() -> Self {
        Self {
            closed: Vec::new(),
            openings: 0,
            free_closings: FIRST_CLOSINGS,
            free_steps: FIRST_STEPS,
            paid_at: Instant::now(),
        }
    }
}

impl Protection {
    pub(super) fn is_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    pub(super) fn grant_for_new_call(&mut self) {
        self.free_closings = self.free_closings.max(CLOSINGS_FOR_NEW_CALL);
    }

    pub(super) fn can_afford_closing(&self) -> bool {
        self.free_closings > 0 || self.paid_at <= Instant::now()
    }

    /// A token bucket: time that is spent is earned back [`TIME_SHARE`] times as slowly.
    fn charge(&mut self, spent: Duration) {
        let earliest = Instant::now().checked_sub(MAX_SAVED * TIME_SHARE).unwrap_or(self.paid_at);
        self.paid_at = self.paid_at.max(earliest) + spent * TIME_SHARE;
    }

    /// Closes runs of whole pages. The caller began to work them out at `start`.
    pub(super) fn close(&mut self, runs: Vec<(Range<u64>, Allowed)>, start: Instant) {
        debug_assert!(!self.is_closed());
        for (pages, allowed) in &runs {
            set(pages, *allowed);
        }
        self.closed = runs;
        match self.free_closings.checked_sub(1) {
            Some(left) => self.free_closings = left,
            // Opening them will cost as much again.
            None => self.charge(2 * start.elapsed() + OVERHEAD),
        }
    }

    pub(super) fn open(&mut self) {
        self.openings += u64::from(self.is_closed());
        for (pages, _) in self.closed.drain(..) {
            set(&pages, Allowed::Anything);
        }
    }

    /// Opens the page at `address` until [`Protection::reclose_page`] or the next closing.
    pub(super) fn open_page(&mut self, address: u64) {
        self.openings += 1;
        set(&pages_around(&(address..address + 1)), Allowed::Anything);
    }

    pub(super) fn reclose_page(&self, address: u64) {
        set(&pages_around(&(address..address + 1)), self.allowed_at(address));
    }

    pub(super) fn allowed_at(&self, address: u64) -> Allowed {
        let run = self.closed.iter().find(|(pages, _)| pages.contains(&address));
        run.map_or(Allowed::Anything, |&(_, allowed)| allowed)
    }

    /// Pays for one single step, if it can.
    pub(super) fn try_pay_for_step(&mut self) -> bool {
        if let Some(left) = self.free_steps.checked_sub(1) {
            self.free_steps = left;
            return true;
        }
        let can_afford = self.paid_at <= Instant::now();
        if can_afford {
            self.charge(OVERHEAD);
        }
        can_afford
    }
}
