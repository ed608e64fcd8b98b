//! Address space, limits and time from the operating system.

use std::ops::Range;

/// Zeroed, readable and writable address space, which takes memory only where it is touched.
#[derive(Debug)]
pub(crate) struct Mapping {
    address: u64,
    size: u64,
}

impl Mapping {
    /// Maps `size` bytes, at `hint` if that place is free. Zero is no hint.
    pub(crate) fn new(hint: u64, size: u64) -> Option<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without `MAP_FIXED` an anonymous mapping replaces nothing.
        let address = unsafe {
            libc::mmap(hint as *mut _, usize::try_from(size).ok()?, protection, flags, -1, 0)
        };
        (address != libc::MAP_FAILED).then(|| Self { address: address as u64, size })
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Asks for huge pages in `range`.
    pub(crate) fn prefer_huge_pages(&self, range: Range<u64>) {
        #[cfg(target_os = "linux")]
        self.advise(range, libc::MADV_HUGEPAGE);
        #[cfg(not(target_os = "linux"))]
        let _ = range;
    }

    /// Gives the pages of `range` back to the system. They stay mapped.
    pub(crate) fn discard(&self, range: Range<u64>) {
        self.advise(range, libc::MADV_DONTNEED);
    }

    /// Makes whole pages impossible to touch. If the system refuses, they stay as they were.
    pub(crate) fn forbid(&self, range: Range<u64>) {
        self.protect(range, libc::PROT_NONE);
    }

    /// Undoes [`Mapping::forbid`], and says whether the system agreed.
    pub(crate) fn allow(&self, range: Range<u64>) -> bool {
        self.protect(range, libc::PROT_READ | libc::PROT_WRITE)
    }

    fn protect(&self, range: Range<u64>, protection: libc::c_int) -> bool {
        if !self.holds(&range) {
            return false;
        }
        let size = (range.end - range.start) as usize;
        // SAFETY: the range is ours, and no Rust reference points into it.
        unsafe { libc::mprotect(range.start as *mut _, size, protection) == 0 }
    }

    fn holds(&self, range: &Range<u64>) -> bool {
        self.address <= range.start
            && range.start < range.end
            && range.end <= self.address + self.size
    }

    fn advise(&self, range: Range<u64>, advice: libc::c_int) {
        if self.holds(&range) {
            // SAFETY: the range is ours and stays mapped, and no Rust reference points into it.
            // Refusal does no harm.
            unsafe {
                libc::madvise(range.start as *mut _, (range.end - range.start) as usize, advice)
            };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and its owner is gone.
        unsafe { libc::munmap(self.address as *mut _, self.size as usize) };
    }
}

/// The bytes of one of the host's pages.
pub(crate) fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions, and always knows this.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// The bytes of memory that the machine has.
pub fn physical_memory() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    if pages > 0 { pages as u64 * page_size() } else { 4 << 30 }
}

/// The least of the process's limits on address space (`ulimit -v`) and on private writable
/// mappings (`ulimit -d`).
pub(crate) fn address_space_limit() -> Option<u64> {
    let limit = |resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the answer.
        let known = unsafe { libc::getrlimit(resource, &raw mut limit) } == 0;
        (known && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
    };
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().filter_map(limit).min()
}

/// Nanoseconds on a clock that never goes back.
pub fn monotonic_nanoseconds() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
