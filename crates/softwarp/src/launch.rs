//! What a launch is given: its shape and its arguments.

use std::any::TypeId;

use bytemuck::Pod;
use softwarp_runtime::limits::{MAX_BLOCK, MAX_BLOCK_THREADS, MAX_CLUSTER, MAX_GRID};

use crate::{Buffer, Device, Error, Pointer, Result, Texture};

/// A size in three dimensions. Made from `n`, `(x, y)`, `(x, y, z)` or the like arrays; a missing
/// dimension is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim(pub(crate) [u32; 3]);

impl From<u32> for Dim {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dim {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dim {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self([x, y, z])
    }
}

impl From<[u32; 2]> for Dim {
    fn from([x, y]: [u32; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[u32; 3]> for Dim {
    fn from(size: [u32; 3]) -> Self {
        Self(size)
    }
}

/// The shape of a launch: CUDA's `<<<grid, block, shared_bytes>>>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) cooperative: bool,
    pub(crate) cluster: Option<[u32; 3]>,
}

impl Launch {
    /// A `grid` of blocks, each of `block` threads.
    pub fn new(grid: impl Into<Dim>, block: impl Into<Dim>) -> Self {
        Self {
            grid: grid.into().0,
            block: block.into().0,
            shared_bytes: 0,
            cooperative: false,
            cluster: None,
        }
    }

    /// The fewest blocks of `block` threads that cover `threads` in each dimension.
    pub fn covering(threads: impl Into<Dim>, block: impl Into<Dim>) -> Self {
        let threads = threads.into().0;
        let block = block.into().0;
        Self::new([0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis].max(1))), block)
    }

    /// Gives each block this much dynamic shared memory.
    #[must_use]
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Lets the blocks synchronise with each other, as `cooperative_groups::this_grid().sync()`
    /// does.
    #[must_use]
    pub fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// Groups the blocks into clusters of `blocks`, which can reach each other's shared memory.
    ///
    /// A cluster has at most 16 blocks, and the grid must be a multiple of it in each dimension. A
    /// kernel that declares `__cluster_dims__` has its clusters without this.
    #[must_use]
    pub fn cluster(mut self, blocks: impl Into<Dim>) -> Self {
        self.cluster = Some(blocks.into().0);
        self
    }

    /// Checks the limits that all devices share, as a GPU's driver would not say which was broken.
    pub(crate) fn check(&self) -> Result<()> {
        for (what, size, limits) in
            [("block", self.block, MAX_BLOCK), ("grid", self.grid, MAX_GRID)]
        {
            for ((axis, size), limit) in "xyz".chars().zip(size).zip(limits) {
                if !(1..=limit).contains(&size) {
                    return Err(Error::invalid(format!(
                        "the {what}'s {axis} size is {size}; it must be 1 to {limit}"
                    )));
                }
            }
        }
        let [x, y, z] = self.block;
        if x * y * z > MAX_BLOCK_THREADS {
            let message = format!(
                "a block of {x}×{y}×{z} has {} threads; the limit is {MAX_BLOCK_THREADS}",
                x * y * z
            );
            return Err(Error::invalid(message));
        }
        self.check_cluster()
    }

    fn check_cluster(&self) -> Result<()> {
        let Some(cluster @ [x, y, z]) = self.cluster else { return Ok(()) };
        if !(1..=MAX_CLUSTER).contains(&x.saturating_mul(y).saturating_mul(z)) {
            let message = format!("a cluster has 1 to {MAX_CLUSTER} blocks, not {x}×{y}×{z}");
            return Err(Error::invalid(message));
        }
        for ((axis, size), side) in "xyz".chars().zip(self.grid).zip(cluster) {
            if !size.is_multiple_of(side) {
                return Err(Error::invalid(format!(
                    "the grid's {axis} size is {size}; it must be a multiple of the cluster's, {side}"
                )));
            }
        }
        Ok(())
    }
}

/// A kernel's argument: a number, any other [`Pod`] value such as a `#[repr(C)]` struct, a
/// [`Buffer`], a [`Pointer`], a [`Texture`], or [`Bytes`].
pub trait Arg: sealed::Encode {}

impl<T: sealed::Encode> Arg for T {}

/// An argument given as its bytes, for a parameter whose size is known only at run time.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

pub(crate) mod sealed {
    use crate::Device;

    pub enum Value<'a> {
        Integer(&'a [u8]),
        Float(&'a [u8]),
        Untyped(&'a [u8]),
        Address(&'a Device, [u8; 8]),
        ShortAddress(&'a Device, [u8; 4]),
        Texture(&'a Device, [u8; 8]),
    }

    pub trait Encode {
        fn encode(&self) -> Value<'_>;
    }
}

use sealed::{Encode, Value};

impl Value<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Integer(bytes) | Self::Float(bytes) | Self::Untyped(bytes) => bytes,
            Self::Address(_, bytes) | Self::Texture(_, bytes) => bytes,
            Self::ShortAddress(_, bytes) => bytes,
        }
    }

    pub(crate) fn device(&self) -> Option<&Device> {
        match self {
            Self::Address(device, _) | Self::ShortAddress(device, _) | Self::Texture(device, _) => {
                Some(device)
            }
            _ => None,
        }
    }
}

impl<T: Pod> Encode for T {
    fn encode(&self) -> Value<'_> {
        macro_rules! is_one_of {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        let bytes = bytemuck::bytes_of(self);
        if is_one_of!(f32, f64) {
            Value::Float(bytes)
        } else if is_one_of!(u8, i8, u16, i16, u32, i32, u64, i64, usize, isize) {
            Value::Integer(bytes)
        } else {
            Value::Untyped(bytes)
        }
    }
}

impl Encode for Bytes<'_> {
    fn encode(&self) -> Value<'_> {
        Value::Untyped(self.0)
    }
}

impl<T: Pod> Encode for Buffer<T> {
    fn encode(&self) -> Value<'_> {
        Value::Address(&self.device, self.address().to_le_bytes())
    }
}

impl Encode for Pointer<'_> {
    fn encode(&self) -> Value<'_> {
        Value::Address(self.device, self.address.to_le_bytes())
    }
}

impl Encode for Texture {
    fn encode(&self) -> Value<'_> {
        Value::Texture(&self.device, self.handle().to_le_bytes())
    }
}
