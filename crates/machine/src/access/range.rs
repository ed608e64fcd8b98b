//! Whether an access is in range.

use std::ops::Range;

/// The addresses of one space that a kernel may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValidRange {
    /// The first.
    pub start: u64,
    /// How many there are. The last is below 2⁶⁴.
    pub size: u64,
}

impl ValidRange {
    /// The addresses of a space that starts at 0, such as shared memory.
    #[inline(always)]
    pub fn of_size(size: u64) -> ValidRange {
        ValidRange { start: 0, size }
    }

    /// Whether all of `extent` bytes from `address` are valid. Any numbers may be given.
    #[inline(always)]
    pub fn covers(self, address: u64, extent: u64) -> bool {
        // An address below the start wraps round to a distance beyond the size.
        let distance = address.wrapping_sub(self.start);
        distance <= self.size && extent <= self.size - distance
    }

    /// Whether one lane may access `bytes` bytes, a power of two, at `address`.
    #[inline(always)]
    pub fn admits(self, address: u64, bytes: u32) -> bool {
        is_aligned(address, bytes) && self.covers(address, bytes.into())
    }
}

impl From<Range<u64>> for ValidRange {
    #[inline(always)]
    fn from(range: Range<u64>) -> ValidRange {
        ValidRange { start: range.start, size: range.end - range.start }
    }
}

/// Whether an address is a multiple of an access's bytes, as PTX requires.
#[inline(always)]
pub fn is_aligned(address: u64, bytes: u32) -> bool {
    debug_assert!(bytes.is_power_of_two());
    address & u64::from(bytes - 1) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wrap_around_brings_an_access_into_range() {
        let range = ValidRange::from(64..128);
        assert!(range.admits(64, 16));
        assert!(range.admits(112, 16));
        assert!(range.covers(65, 63));
        for address in [0, 48, 72, 128, u64::MAX - 15] {
            assert!(!range.admits(address, 16), "{address}");
        }
        assert!(!range.covers(65, 64));
        assert!(!range.covers(100, u64::MAX));
        assert!(!ValidRange::of_size(0).admits(0, 1));
    }
}
