//! One value in each of a warp's 32 lanes.

use std::fmt;

use softwarp_ir::Type;

/// The number of threads in a warp.
pub const WARP: usize = 32;

/// The number of warps in a warpgroup.
pub(crate) const WARPGROUP: usize = 4;

/// A set of lanes: bit `n` stands for lane `n`.
pub type Mask = u32;

/// The mask of all 32 lanes.
pub const FULL: Mask = u32::MAX;

/// The lanes of `mask`, lowest first.
#[inline]
pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let lane = mask.trailing_zeros() as usize % WARP;
            mask &= mask - 1;
            lane
        })
    })
}

/// A warp's copy of one value. All three views begin at the first byte: 32 `u64`, 32 `u32`, or one
/// bit mask.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Lanes([u64; WARP]);

impl Lanes {
    /// Zero, or false, in every view.
    pub const ZERO: Self = Self([0; WARP]);

    /// A 32-bit value from each lane's number.
    #[inline]
    pub fn from_b32(value: impl FnMut(usize) -> u32) -> Self {
        let mut lanes = Self::ZERO;
        *lanes.b32_mut() = std::array::from_fn(value);
        lanes
    }

    /// A 64-bit value from each lane's number.
    #[inline]
    pub fn from_b64(value: impl FnMut(usize) -> u64) -> Self {
        Self(std::array::from_fn(value))
    }

    /// A predicate that holds in the lanes of `mask`.
    #[inline]
    pub fn from_pred(mask: Mask) -> Self {
        let mut lanes = Self::ZERO;
        lanes.set_pred(mask);
        lanes
    }

    /// The same bits in every lane.
    #[inline]
    pub fn splat(ty: Type, bits: u64) -> Self {
        match ty {
            Type::Pred => Self::from_pred(if bits == 0 { 0 } else { FULL }),
            Type::B32 => Self::from_b32(|_| bits as u32),
            Type::B64 => Self::from_b64(|_| bits),
        }
    }

    /// One lane of a value of this type, zero-extended.
    #[inline(always)]
    pub fn get(&self, ty: Type, lane: usize) -> u64 {
        match ty {
            Type::Pred => (self.pred() >> lane & 1).into(),
            Type::B32 => self.b32()[lane].into(),
            Type::B64 => self.b64()[lane],
        }
    }

    /// Takes the lanes of `mask` from another value of this type.
    pub fn blend(&mut self, ty: Type, mask: Mask, other: &Self) {
        if ty == Type::Pred {
            return self.set_pred(self.pred() & !mask | other.pred() & mask);
        }
        for lane in lanes_of(mask) {
            if ty == Type::B32 {
                self.b32_mut()[lane] = other.b32()[lane];
            } else {
                self.b64_mut()[lane] = other.b64()[lane];
            }
        }
    }

    /// The value as 32-bit lanes.
    #[inline]
    pub fn b32(&self) -> &[u32; WARP] {
        // SAFETY: the view is smaller and less aligned than `self`, and any bits are a valid `u32`.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The value as 32-bit lanes, to write.
    #[inline]
    pub fn b32_mut(&mut self) -> &mut [u32; WARP] {
        // SAFETY: as in `b32`; any bits written are a valid `u64` too.
        unsafe { &mut *self.0.as_mut_ptr().cast() }
    }

    /// The value as 64-bit lanes.
    #[inline]
    pub fn b64(&self) -> &[u64; WARP] {
        &self.0
    }

    /// The value as 64-bit lanes, to write.
    #[inline]
    pub fn b64_mut(&mut self) -> &mut [u64; WARP] {
        &mut self.0
    }

    /// The value as a predicate: the lanes in which it holds.
    #[inline]
    pub fn pred(&self) -> Mask {
        self.b32()[0]
    }

    /// Makes the value a predicate that holds in the lanes of `mask`.
    #[inline]
    pub fn set_pred(&mut self, mask: Mask) {
        self.b32_mut()[0] = mask;
    }
}

impl Default for Lanes {
    fn default() -> Self {
        Self::ZERO
    }
}

impl fmt::Debug for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lanes({:x?})", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_what_compiled_code_counts_on() {
        assert_eq!((size_of::<Lanes>(), align_of::<Lanes>()), (256, 64));
        let lanes = Lanes::from_b32(|lane| lane as u32 + 5);
        assert_eq!((lanes.pred(), lanes.b32()[31], lanes.b64()[16]), (5, 36, 0));
    }

    #[test]
    fn a_mask_lists_its_lanes_in_order() {
        assert_eq!(lanes_of(0x8000_0005).collect::<Vec<_>>(), [0, 2, 31]);
    }
}
