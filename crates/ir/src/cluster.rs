//! How a shared address names a CTA of the cluster.
//!
//! The low 24 bits are the offset in that CTA's shared memory. The top byte is 0 for the CTA of the
//! thread that uses the address, and otherwise one more than a rank. So a kernel that knows nothing
//! of clusters has plain offsets. [`crate::Space::Shared`] takes only those; any other address is
//! used through the generic window.

/// The position of the byte that names the CTA.
pub const RANK_SHIFT: u32 = 24;
/// The bits that are an offset in one CTA's shared memory.
pub const OFFSET_MASK: u32 = (1 << RANK_SHIFT) - 1;
/// The most CTAs that a cluster has. `mapa` gives this rank in place of any greater one.
pub const MAX_RANKS: u32 = 16;

/// The rank that `address` names, if it names one, and the offset in that CTA.
#[inline]
pub fn split(address: u32) -> (Option<u32>, u32) {
    ((address >> RANK_SHIFT).checked_sub(1), address & OFFSET_MASK)
}

/// The address with the same offset in the CTA of `rank`.
#[inline]
pub fn map(address: u32, rank: u32) -> u32 {
    (rank + 1) << RANK_SHIFT | address & OFFSET_MASK
}
