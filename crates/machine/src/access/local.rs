//! How a warp's local memory lies in the host's.
//!
//! It is interleaved by words, as on a GPU. A row holds the word at one local address for each of
//! the 32 lanes, so a warp's access to one address is a single vector.

use crate::WARP;

/// The bytes that a lane has in each row. A wider element is split over several rows.
pub const WORD_BYTES: u32 = 4;
/// The bytes of a row.
pub const ROW_BYTES: u32 = WORD_BYTES * WARP as u32;
/// The [`offset`] of any address below this fits in an `i32`.
pub const MAX_NARROW_ADDRESS: u32 = (1 << 31) / WARP as u32;

/// Where a lane's byte lies, from the start of its warp's local memory.
///
/// Within an aligned access, byte `n` lies `offset(n, 0)` beyond the first.
#[inline(always)]
pub const fn offset(address: usize, lane: usize) -> usize {
    const WORD: usize = WORD_BYTES as usize;
    address / WORD * ROW_BYTES as usize + lane * WORD + address % WORD
}

/// [`offset`] in 32 bits, which vectorises better. It wraps from [`MAX_NARROW_ADDRESS`] on.
#[inline(always)]
pub const fn narrow_offset(address: u32, lane: usize) -> u32 {
    offset(address as usize, lane) as u32
}

/// The bytes that a warp takes, if each of its threads has `thread_bytes`, in whole words.
#[inline(always)]
pub const fn warp_bytes(thread_bytes: u32) -> u64 {
    offset(thread_bytes as usize, 0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lanes_bytes_fill_the_warps_memory_exactly() {
        let mut offsets = Vec::new();
        for lane in 0..WARP {
            offsets.extend((0..16).map(|address| offset(address, lane) as u64));
        }
        offsets.sort_unstable();
        assert_eq!(offsets, Vec::from_iter(0..warp_bytes(16)));
        assert_eq!(offset(9, 3), 2 * 128 + 3 * 4 + 1);
        assert_eq!(narrow_offset(MAX_NARROW_ADDRESS - 1, WARP - 1), i32::MAX as u32);
    }
}
