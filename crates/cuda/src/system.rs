//! What the library asks of the operating system about the process's address space.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

/// Whether all of `range` is mapped to read and write. Where the system does not say, the program
/// is believed.
pub(crate) fn is_writable(range: Range<u64>) -> bool {
    allows(range, "rw")
}

/// Whether all of `range` is mapped to read, likewise.
pub(crate) fn is_readable(range: Range<u64>) -> bool {
    allows(range, "r")
}

fn allows(range: Range<u64>, wanted: &str) -> bool {
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return range.start != 0 };
    let mut next = range.start;
    for (mapping, permissions) in String::from_utf8_lossy(&maps).lines().filter_map(parse_mapping) {
        if permissions.starts_with(wanted) && mapping.contains(&next) {
            next = mapping.end;
        }
    }
    next >= range.end
}

fn parse_mapping(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, rest) = line.split_once('-')?;
    let (end, permissions) = rest.split_once(' ')?;
    Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, permissions))
}

/// Keeps a range out of core files, which would otherwise be as large as all the addresses that the
/// device reserves.
pub(crate) fn exclude_from_core(range: Range<u64>) {
    // SAFETY: this advice changes no memory. Refusal does no harm.
    unsafe {
        libc::madvise(
            range.start as *mut _,
            (range.end - range.start) as usize,
            libc::MADV_DONTDUMP,
        )
    };
}

/// Memory that has no address until it is mapped, and may have several.
pub(crate) struct Pages(File);

impl Pages {
    pub fn new(size: u64) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"softwarp".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(size)?;
        Ok(Self(file))
    }
}

/// Puts the start of `pages` at `range`, or without any, fresh zeros. Either way the range stays
/// readable and writable.
///
/// # Safety
/// The range must be whole pages that the caller owns, and `pages` at least as long.
pub(crate) unsafe fn replace(range: Range<u64>, pages: Option<&Pages>) -> io::Result<()> {
    let (flags, descriptor) = match pages {
        Some(pages) => (libc::MAP_SHARED, pages.0.as_raw_fd()),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
    };
    let size = (range.end - range.start) as usize;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller owns what is replaced.
    let mapped = unsafe {
        libc::mmap(range.start as *mut _, size, protection, flags | libc::MAP_FIXED, descriptor, 0)
    };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writable_memory_passes() {
        static CONSTANT: [u8; 16] = [1; 16];
        let buffer = vec![0_u8; 1 << 20];
        let range = |bytes: &[u8]| bytes.as_ptr() as u64..bytes.as_ptr_range().end as u64;
        assert!(is_writable(range(&buffer)));
        assert!(!is_writable(range(&CONSTANT)));
        assert!(!is_writable(4096..8192));
    }
}
