//! The forms of asynchronous copies, and the layout of a tensor map.
//!
//! Shared addresses here are `B32`, and may name another CTA of the cluster: see
//! [`crate::cluster`].

use smallvec::smallvec;

use crate::Type::{B32, B64};
use crate::Types;

/// A form of `cp.async`, in which each thread fills a few bytes of its own CTA's shared memory.
///
/// The arguments are the shared address, the global one, and how many of the bytes are read there.
/// The rest are zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AsyncCopy {
    /// 4, 8 or 16.
    pub bytes: u8,
    /// Added to the shared address.
    pub shared_offset: i32,
    /// Added to the global address.
    pub global_offset: i32,
}

/// Where a copy goes, and so how its end is made known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// From global to shared memory. The bytes are counted on an `mbarrier`.
    Load,
    /// As `Load`, to the same place and the same `mbarrier` in each CTA of a mask of ranks.
    Multicast,
    /// From the CTA's shared memory to a peer's. The bytes are counted on an `mbarrier`.
    Peer,
    /// From shared to global memory, as part of a bulk async-group.
    Store,
}

impl Route {
    /// How many arguments end the list: the `mbarrier`, then the mask of ranks.
    fn completion_arguments(self) -> usize {
        match self {
            Self::Store => 0,
            Self::Load | Self::Peer => 1,
            Self::Multicast => 2,
        }
    }
}

/// The operation of `cp.reduce.async.bulk`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BulkReduction {
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    And,
    Or,
    Xor,
}

/// The type of a tensor's elements, numbered as `tensormap.replace.elemtype` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum TensorElement {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F32Ftz,
    F64,
    Bf16,
    Tf32,
    Tf32Ftz,
}

impl TensorElement {
    /// Every type, in the order of their numbers.
    pub const ALL: [Self; 13] = {
        use TensorElement::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz]
    };

    /// The size of one element.
    pub fn bytes(self) -> u32 {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::S32 | Self::F32 | Self::F32Ftz | Self::Tf32 | Self::Tf32Ftz => 4,
            Self::U64 | Self::S64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        !matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::S32 | Self::U64 | Self::S64)
    }
}

/// A form of `cp.async.bulk` or `cp.reduce.async.bulk`.
///
/// The arguments are the destination, the source and the size in bytes; then, where the route has
/// them, the `mbarrier` and the mask of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BulkCopy {
    /// Where it goes.
    pub route: Route,
    /// How it combines with what the destination holds, and on which elements.
    pub reduction: Option<(BulkReduction, TensorElement)>,
}

impl BulkCopy {
    pub(crate) fn arguments(self) -> Types {
        let mut types: Types = match self.route {
            Route::Load | Route::Multicast => smallvec![B32, B64, B32],
            Route::Peer => smallvec![B32, B32, B32],
            Route::Store => smallvec![B64, B32, B32],
        };
        types.resize(types.len() + self.route.completion_arguments(), B32);
        types
    }
}

/// A form of `cp.async.bulk.tensor` or `cp.reduce.async.bulk.tensor`.
///
/// The arguments are the generic address of the tensor map, the shared address, the coordinates and
/// any im2col offsets; then, where the route has them, the `mbarrier` and the mask of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCopy {
    /// Where it goes; never [`Route::Peer`].
    pub route: Route,
    /// The number of coordinates, from 1 to 5.
    pub rank: u8,
    /// Whether it moves a column of pixels, not a box.
    pub im2col: bool,
    /// How a store combines with what the tensor holds.
    pub reduction: Option<BulkReduction>,
}

impl TensorCopy {
    /// How many im2col offsets it has: a load has one for each spatial dimension.
    pub fn offsets(self) -> usize {
        if self.im2col && self.route != Route::Store { usize::from(self.rank) - 2 } else { 0 }
    }

    pub(crate) fn arguments(self) -> Types {
        let words = 1 + usize::from(self.rank) + self.offsets() + self.route.completion_arguments();
        let mut types: Types = smallvec![B64];
        types.resize(1 + words, B32);
        types
    }
}

/// Where each field lies in the 128 bytes of a tensor map.
///
/// NVIDIA's layout is opaque, so this one is our own. Each field has whole bytes, which makes
/// `tensormap.replace` a plain store. Counts are held less one, as in the hardware's maps, so 128
/// zeros are a valid map for a kernel to start from. CuTe clears a bit of byte 10, which is unused.
pub mod tensor_map {
    /// The size of a map.
    pub const BYTES: usize = 128;
    /// The most dimensions that a tensor has, and the length of each list below.
    pub const MAX_RANK: usize = 5;

    /// `u64`: the address of the first element.
    pub const ADDRESS: usize = 0;
    /// `u8`: the number of dimensions, less one.
    pub const RANK: usize = 8;
    /// `u8`: a [`super::TensorElement`].
    pub const ELEMENT: usize = 9;
    /// `u8`: 0 for no interleave, 1 for 16 bytes and 2 for 32.
    pub const INTERLEAVE: usize = 11;
    /// `u8`: 0 for no swizzle, then 1 to 3 for 32, 64 and 128 bytes.
    pub const SWIZZLE: usize = 12;
    /// `u8`: 1 if what lies outside the tensor reads as NaN, not zero.
    pub const FILL: usize = 13;
    /// `u8`: 1 for an im2col map, whose box is the channels and then the pixels.
    pub const IM2COL: usize = 14;
    /// `u64` each: the bytes between neighbours, from the second dimension on.
    pub const STRIDES: usize = 16;
    /// `u32` each: the tensor's sizes, less one.
    pub const SIZES: usize = 56;
    /// `u16` each: the box's sizes, less one.
    pub const BOX: usize = 76;
    /// `u8` each: the traversal strides, less one.
    pub const STEPS: usize = 86;
    /// `i16` each: the lower corner of an im2col map, in three spatial dimensions at most.
    pub const LOWER_CORNER: usize = 92;
    /// `i16` each: its upper corner.
    pub const UPPER_CORNER: usize = 98;
}
