//! What the library asks of the operating system about the process's address space.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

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

pub(crate) fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Memory that has no address until it is mapped, and may have several, in several processes.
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

    /// The pages that a process has open, by their path under `/proc`. Other files are refused.
    pub fn open(path: &str) -> io::Result<Self> {
        if std::fs::read_link(path)?.as_os_str() != "/memfd:softwarp (deleted)" {
            return Err(io::Error::other("that is not softwarp's memory"));
        }
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// The pages of a descriptor that stays the caller's.
    pub fn of_descriptor(descriptor: RawFd) -> io::Result<Self> {
        Self::open(&format!("/proc/self/fd/{descriptor}"))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// A new descriptor, which the caller must close.
    pub fn duplicate(&self) -> io::Result<RawFd> {
        Ok(self.0.try_clone()?.into_raw_fd())
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    pub fn inode(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.ino())
    }

    /// Gives the system the memory of a range, which reads as zeros afterwards.
    pub fn discard(&self, range: Range<u64>) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let size = range.end - range.start;
        // SAFETY: it changes only the file. Refusal does no harm.
        unsafe { libc::fallocate(self.descriptor(), mode, range.start as i64, size as i64) };
    }
}

/// Puts `pages` from an offset on at `range`, or without any, fresh zeros. Either way the range
/// stays readable and writable.
///
/// # Safety
/// The range must be whole pages that the caller owns, and `pages` must have as many.
pub(crate) unsafe fn replace(range: Range<u64>, pages: Option<(&Pages, u64)>) -> io::Result<()> {
    let (flags, descriptor, offset) = match pages {
        Some((pages, offset)) => (libc::MAP_SHARED, pages.descriptor(), offset as i64),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1, 0),
    };
    let start = range.start as *mut _;
    let size = (range.end - range.start) as usize;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller owns what is replaced.
    let mapped =
        unsafe { libc::mmap(start, size, protection, flags | libc::MAP_FIXED, descriptor, offset) };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// As [`replace`], but the range keeps its bytes.
///
/// # Safety
/// As for [`replace`], and the range must be readable.
pub(crate) unsafe fn move_into(range: Range<u64>, pages: &Pages, offset: u64) -> io::Result<()> {
    let size = (range.end - range.start) as usize;
    // SAFETY: the caller says that it is readable.
    let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, size) };
    pages.0.write_all_at(bytes, offset)?;
    // SAFETY: the caller has promised the same.
    unsafe { replace(range, Some((pages, offset))) }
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
