//! A running block's place in the grid and its storage, which the next block takes over as it is.
//!
//! Local memory is interleaved as on a GPU: each warp has rows of 32 words, one for each lane, so that a warp's access
//! to one local address is a single vector.

use std::any::Any;

use softwarp_ir::Kernel;

use crate::platform::Mapping;
use crate::{Launch, SLACK, WARP};

/// An H100 hands out shared memory in units of this size, so programs that stray within one work there.
const SHARED_UNIT: u32 = 128;

/// The shared and local memory that a kernel declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bytes of static shared memory.
    pub shared: u32,
    /// The bytes of local memory for each thread, less the stack.
    pub local: u32,
    /// Whether threads need a stack.
    pub uses_stack: bool,
}

impl Footprint {
    /// What `kernel` declares.
    pub fn of(kernel: &Kernel) -> Self {
        Self {
            shared: kernel.info.shared_size,
            local: kernel.local_size,
            uses_stack: kernel.uses_stack,
        }
    }

    /// The bytes of shared memory that a block of `launch` may touch.
    pub fn shared_size(self, launch: &Launch) -> u32 {
        self.shared.saturating_add(launch.dynamic_shared).min(1 << 31).next_multiple_of(SHARED_UNIT)
    }

    /// The bytes of local memory that a thread of `launch` may touch: a multiple of 16.
    pub fn local_size(self, launch: &Launch) -> u32 {
        // Our frames are larger than those of NVIDIA's compiler, for which programs choose their limit.
        let stack =
            if self.uses_stack { launch.stack_size.saturating_mul(8).max(32 << 10) } else { 0 };
        self.local.saturating_add(stack).min(1 << 31).next_multiple_of(16)
    }
}

/// One block of a launch.
#[derive(Default)]
pub struct Block {
    /// Its number in the grid, with the x axis running fastest.
    pub number: u64,
    /// Its index along each axis.
    pub index: [u32; 3],
    /// Slack, shared memory, slack, local memory, slack.
    storage: Option<Mapping>,
    shared_size: u32,
    local_size: u32,
    epoch: u64,
    scratch: Vec<Box<dyn Any + Send>>,
}

impl Block {
    /// Makes room for the blocks of `launch`. On failure, gives the bytes that the system refused.
    pub fn prepare(&mut self, launch: &Launch, footprint: Footprint) -> Result<(), u64> {
        (self.shared_size, self.local_size) =
            (footprint.shared_size(launch), footprint.local_size(launch));
        self.epoch += 1;
        let size = self.local_offset(launch.warps()) + SLACK;
        if self.reserved() < size {
            self.storage = None;
            self.storage = Some(Mapping::new(0, size).ok_or(size)?);
        }
        Ok(())
    }

    /// Changes whenever the storage passes to another launch, so an engine knows when its scratch is stale.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn reserved(&self) -> u64 {
        self.storage.as_ref().map_or(0, Mapping::size)
    }

    #[inline]
    fn at(&self, offset: u64) -> *mut u8 {
        (self.storage.as_ref().map_or(0, Mapping::address) + offset) as *mut u8
    }

    #[inline]
    fn local_offset(&self, warp: usize) -> u64 {
        2 * SLACK + u64::from(self.shared_size) + (warp * WARP) as u64 * u64::from(self.local_size)
    }

    /// The start of shared memory, aligned to 4 kB and with [`SLACK`] on both sides.
    #[inline]
    pub fn shared(&self) -> *mut u8 {
        self.at(SLACK)
    }

    /// The bytes of shared memory.
    #[inline]
    pub fn shared_size(&self) -> u32 {
        self.shared_size
    }

    /// The start of a warp's local memory, aligned to 128 bytes. The warps' follow each other, with [`SLACK`] around
    /// them all. A lane's byte at address `a` lies `a / 4 * 128 + lane * 4 + a % 4` further on.
    #[inline]
    pub fn local(&self, warp: usize) -> *mut u8 {
        self.at(self.local_offset(warp))
    }

    /// The bytes of local memory that each thread has.
    #[inline]
    pub fn local_size(&self) -> u32 {
        self.local_size
    }

    /// An engine's own state, kept from block to block and from launch to launch so that no block allocates.
    #[inline]
    pub fn scratch<T: Any + Send + Default>(&mut self) -> &mut T {
        let index = self.scratch.iter().position(|kept| kept.is::<T>()).unwrap_or_else(|| {
            self.scratch.push(Box::<T>::default());
            self.scratch.len() - 1
        });
        self.scratch[index].downcast_mut().expect("the type was just tested")
    }

    /// Moves on to the next block of the grid.
    #[inline]
    pub(crate) fn advance(&mut self, grid: [u32; 3]) {
        self.number += 1;
        let [x, y, z] = self.index;
        self.index = match (x + 1 < grid[0], y + 1 < grid[1]) {
            (true, _) => [x + 1, y, z],
            (false, true) => [0, y + 1, z],
            (false, false) => [0, 0, z + 1],
        };
    }
}
