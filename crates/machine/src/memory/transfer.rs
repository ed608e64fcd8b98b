//! The host's copies and fills. Large ones are shared among the pool's threads.
//!
//! Device memory is only ever reached through raw pointers, since a kernel on another stream may
//! write it at any time.

use std::ptr;

use super::{Memory, MemoryError};
use crate::Pool;

/// Below this size, waking a thread costs more than it saves.
const PARALLEL_FROM: usize = 1 << 20;
/// Two threads that fault on one huge page wait for each other, so large transfers are cut at huge
/// pages.
const PIECE: usize = 2 << 20;

impl Memory {
    fn checked(&self, address: u64, size: u64) -> Result<*mut u8, MemoryError> {
        if self.is_accessible(address, size) {
            Ok(address as *mut u8)
        } else {
            Err(MemoryError::OutOfRange { address, size })
        }
    }

    /// Copies device memory at `address` into `bytes`, on this thread.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let from = self.checked(address, bytes.len() as u64)?;
        // SAFETY: the source is accessible for the slice's length.
        unsafe { ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    /// Copies `bytes` to device memory at `address`, on this thread.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        self.restore(address, bytes)?;
        self.note_written(address, bytes.len() as u64);
        Ok(())
    }

    /// Likewise, but the watcher is not told: a debugger puts back what it has saved this way.
    pub fn restore(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        let to = self.checked(address, bytes.len() as u64)?;
        // SAFETY: the destination is accessible for the slice's length.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Writes `count` copies of `pattern` from `address`.
    pub fn fill(
        &self,
        pool: &Pool,
        address: u64,
        pattern: &[u8],
        count: u64,
    ) -> Result<(), MemoryError> {
        let size = count.saturating_mul(pattern.len() as u64);
        let to = self.checked(address, size)?;
        // SAFETY: the destination is accessible for `size` bytes.
        unsafe { fill_bytes(pool, to, pattern, count as usize) };
        self.note_written(address, size);
        Ok(())
    }

    /// Copies `size` bytes between any two places, in device memory or the host's, and tells the
    /// watcher.
    ///
    /// # Safety
    /// Each range must be accessible to the device, or be host memory that is valid for the access.
    pub unsafe fn copy(&self, pool: &Pool, to: u64, from: u64, size: u64) {
        // SAFETY: the caller vouches for both ranges.
        unsafe { copy_bytes(pool, to as *mut u8, from as *const u8, size as usize) };
        self.tell(|watcher| match (self.is_accessible(to, size), self.is_accessible(from, size)) {
            (true, true) => watcher.copied(to, from, size),
            (true, false) => watcher.written(to, size),
            (false, _) => {}
        });
    }

    /// Tells the watcher of a write that did not go through `write`, `fill` or `copy`.
    pub fn note_written(&self, address: u64, size: u64) {
        self.tell(|watcher| watcher.written(address, size));
    }
}

/// Copies `size` bytes. The ranges may overlap.
///
/// # Safety
/// `from` must be readable and `to` writable for `size` bytes.
pub unsafe fn copy_bytes(pool: &Pool, to: *mut u8, from: *const u8, size: usize) {
    // As numbers, so that other threads can have them.
    let to = to as usize;
    let from = from as usize;
    // SAFETY: each piece lies within the caller's ranges, and pieces run at once only if the ranges
    // are apart.
    let piece = |at: usize, size| unsafe {
        ptr::copy((from + at) as *const u8, (to + at) as *mut u8, size)
    };
    if to.abs_diff(from) < size { piece(0, size) } else { in_pieces(pool, to, size, piece) }
}

/// Writes `count` copies of `pattern`.
///
/// # Safety
/// `to` must be writable for `count * pattern.len()` bytes.
pub unsafe fn fill_bytes(pool: &Pool, to: *mut u8, pattern: &[u8], count: usize) {
    let to = to as usize;
    let size = count * pattern.len();
    let Some(&first) = pattern.first() else { return };
    if pattern.iter().all(|&byte| byte == first) {
        // SAFETY: each piece lies within the caller's range.
        return in_pieces(pool, to, size, |at, size| unsafe {
            ptr::write_bytes((to + at) as *mut u8, first, size)
        });
    }
    // One more copy than a run needs lets a piece begin in the middle of the pattern.
    let copies = count.min(4096_usize.div_ceil(pattern.len()));
    let source = pattern.repeat(copies + 1);
    let run = copies * pattern.len();
    in_pieces(pool, to, size, |start, size| {
        let from = source[start % pattern.len()..].as_ptr();
        for at in (0..size).step_by(run.max(1)) {
            // SAFETY: `run` bytes follow `from`, and the destination lies within the caller's
            // range.
            unsafe {
                ptr::copy_nonoverlapping(from, (to + start + at) as *mut u8, run.min(size - at))
            };
        }
    });
}

/// Calls `piece(offset, size)` for parts that cover `size` bytes at `address`.
fn in_pieces(pool: &Pool, address: usize, size: usize, piece: impl Fn(usize, usize) + Sync) {
    if size < PARALLEL_FROM || pool.threads() == 1 {
        return piece(0, size);
    }
    let step = if size >= 2 * PIECE * pool.threads() { PIECE } else { PIECE / 8 };
    // Pieces start at multiples of the step, so the first may be short.
    let skew = address % step;
    pool.for_each((skew + size).div_ceil(step), |index| {
        let start = (index * step).saturating_sub(skew);
        let end = ((index + 1) * step - skew).min(size);
        piece(start, end - start);
    });
}
