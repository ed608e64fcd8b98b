//! The shadow of one page of global memory, which launches take turns to use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::shadow::Shadow;
use crate::lines::LINES;
use crate::lock;

/// A launch's number, from 1. Pages keep its records for as long as this lives.
pub(super) type Serial = Arc<u64>;

/// The shadow of [`PAGE`](crate::lines::PAGE) bytes of global memory.
pub(super) struct Page {
    /// The launch that the records and `noop_reads` are of.
    pub(super) launch: AtomicU64,
    /// Each line's [`super::shadow::ShadowLine::noop_reads`], to be read without the lock.
    pub(super) noop_reads: [AtomicU64; LINES],
    pub(super) shadow: Mutex<Shadow>,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    current: Weak<u64>,
    /// The records of launches that were still running when another took the page.
    set_aside: Vec<(Weak<u64>, Shadow)>,
}

impl Page {
    pub(super) fn new(defined: bool) -> Self {
        Self {
            launch: 0.into(),
            noop_reads: [const { AtomicU64::new(0) }; LINES],
            shadow: Mutex::new(Shadow::new(LINES, defined)),
            users: Mutex::default(),
        }
    }

    /// The page's shadow, with the records of `launch` alone.
    #[inline]
    pub(super) fn lock(&self, launch: &Serial) -> MutexGuard<'_, Shadow> {
        let mut shadow = lock(&self.shadow);
        if self.launch.load(Relaxed) != **launch {
            self.hand_over(&mut shadow, launch);
        }
        shadow
    }

    fn hand_over(&self, shadow: &mut Shadow, launch: &Serial) {
        let Users { current, set_aside } = &mut *lock(&self.users);
        let previous = std::mem::replace(current, Arc::downgrade(launch));
        set_aside.retain(|(user, _)| user.strong_count() > 0);
        if previous.strong_count() > 0 {
            set_aside.push((previous, shadow.clone()));
        }
        match set_aside.iter().position(|(user, _)| user.ptr_eq(current)) {
            Some(index) => shadow.take_accesses_from(set_aside.swap_remove(index).1),
            None => shadow.forget(),
        }
        for noop_reads in &self.noop_reads {
            noop_reads.store(0, Relaxed);
        }
        self.launch.store(**launch, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::super::order::HappensBefore;
    use super::super::record::{AccessFlags, Record, Spread};
    use super::*;

    #[test]
    fn launches_that_overlap_keep_their_own_records() {
        let page = Page::new(false);
        let first = Serial::new(1);
        let second = Serial::new(2);
        for (launch, bytes) in [(&first, 0x000F), (&second, 0x00F0), (&first, 0x0F00)] {
            let flags = AccessFlags::default();
            let spread = Spread::All;
            let read =
                Record { bytes, block: 0, tick: 1, site: 0, lanes: 1, warp: 0, flags, spread };
            let mut shadow = page.lock(launch);
            shadow.line(3).defined |= bytes;
            shadow.insert(3, read, true, &HappensBefore::default());
        }
        for (launch, touched) in [(&second, 0x00F0), (&first, 0x0F0F)] {
            let line = *page.lock(launch).line(3);
            assert_eq!(line.touched, touched);
            assert_eq!(line.defined, 0x0FFF);
        }

        drop(first);
        drop(second);
        assert_eq!(page.lock(&Serial::new(3)).line(3).touched, 0);
        assert!(lock(&page.users).set_aside.is_empty());
    }
}
