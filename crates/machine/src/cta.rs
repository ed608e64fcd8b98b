//! A running CTA (thread block): its place in the grid, and its shared and local memory.
//!
//! The CTAs of a cluster run on one host thread and lie in one mapping, one after another:
//!
//! ```text
//! guard | slack | shared | slack | local, warp by warp | slack | shared | … | slack | guard
//! ```

use std::sync::Arc;

use softwarp_ir::Kernel;

use crate::access::local;
use crate::{GuardedMemory, Launch, SLACK};

/// An H100 hands out shared memory in units of this size, so programs that stray within one work.
const SHARED_UNIT: u32 = 128;
/// Our frames are larger than those of NVIDIA's compiler, for which programs choose their limit.
const STACK_FACTOR: u32 = 8;
const MIN_STACK: u32 = 32 << 10;
/// Keeps sizes far from wrapping. A launch that needs this much fails for lack of memory.
const MAX_SIZE: u32 = 1 << 31;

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

    /// The bytes of shared memory that a CTA of `launch` may touch.
    pub fn shared_size(self, launch: &Launch) -> u32 {
        let size = self.shared.saturating_add(launch.dynamic_shared);
        size.min(MAX_SIZE).next_multiple_of(SHARED_UNIT)
    }

    /// The bytes of local memory that a thread of `launch` may touch: a multiple of 16.
    pub fn local_size(self, launch: &Launch) -> u32 {
        let stack = match self.uses_stack {
            true => launch.stack_size.saturating_mul(STACK_FACTOR).max(MIN_STACK),
            false => 0,
        };
        self.local.saturating_add(stack).min(MAX_SIZE).next_multiple_of(16)
    }
}

/// The memory of one cluster. The next cluster takes it over as it is.
#[derive(Clone)]
pub struct Storage {
    memory: Arc<GuardedMemory>,
    shared_size: u32,
    local_size: u32,
    ctas: u32,
    /// The bytes from one CTA's memory to the next one's.
    stride: u64,
    warps: usize,
}

impl Storage {
    /// Makes room for a cluster of `launch`, in `old` if that is large enough. On failure, gives
    /// the bytes that the system refused.
    pub fn new(launch: &Launch, footprint: Footprint, old: Option<Storage>) -> Result<Self, u64> {
        let shared_size = footprint.shared_size(launch);
        let local_size = footprint.local_size(launch);
        let all_local = launch.warps() as u64 * local::warp_bytes(local_size);
        let used = u64::from(shared_size) + SLACK + all_local;
        let stride = (used + SLACK).next_multiple_of(SLACK);
        let ctas = launch.cluster_size();
        let size = stride * u64::from(ctas - 1) + used;
        let memory = match old.map(|old| old.memory).filter(|old| old.size() >= size) {
            Some(memory) => memory,
            None => Arc::new(GuardedMemory::new(size).ok_or(size)?),
        };
        Ok(Self { memory, shared_size, local_size, ctas, stride, warps: launch.warps() })
    }

    /// Whether it is just what [`Storage::new`] would make for a launch.
    pub(crate) fn suits(&self, launch: &Launch, footprint: Footprint) -> bool {
        self.shared_size == footprint.shared_size(launch)
            && self.local_size == footprint.local_size(launch)
            && self.ctas == launch.cluster_size()
            && self.warps == launch.warps()
    }

    /// The bytes of address space that it holds.
    pub(crate) fn reserved(&self) -> u64 {
        self.memory.size()
    }

    fn shared_of(&self, rank: u32) -> u64 {
        self.memory.start() as u64 + u64::from(rank) * self.stride
    }
}

/// One CTA of a launch. A clone has the same memory.
#[derive(Clone)]
pub struct Cta {
    /// Its number in the grid, with the x axis running fastest.
    pub number: u64,
    /// Its index along each axis of the grid.
    pub index: [u32; 3],
    rank: u32,
    shared: u64,
    storage: Storage,
}

impl Cta {
    /// The CTA with this rank in the first cluster of the launch that `storage` was made for.
    pub fn new(storage: Storage, rank: u32) -> Self {
        assert!(rank < storage.ctas, "a cluster has no CTA of rank {rank}");
        Self { number: 0, index: [0; 3], rank, shared: storage.shared_of(rank), storage }
    }

    /// Its number in its cluster, with the x axis running fastest.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The start of shared memory, aligned to 4 kB and with [`SLACK`] on both sides.
    #[inline]
    pub fn shared(&self) -> *mut u8 {
        self.shared as *mut u8
    }

    /// The start of the shared memory of the CTA with this rank, if the cluster has one. It stays
    /// until the whole cluster has ended.
    #[inline]
    pub fn peer_shared(&self, rank: u32) -> Option<*mut u8> {
        (rank < self.storage.ctas).then(|| self.storage.shared_of(rank) as *mut u8)
    }

    /// The bytes of shared memory.
    #[inline]
    pub fn shared_size(&self) -> u32 {
        self.storage.shared_size
    }

    /// The start of a warp's local memory, aligned to 128 bytes. The warps' follow each other, with
    /// [`SLACK`] around them all.
    #[inline]
    pub fn local(&self, warp: usize) -> *mut u8 {
        let first = self.shared + u64::from(self.shared_size()) + SLACK;
        (first + warp as u64 * local::warp_bytes(self.local_size())) as *mut u8
    }

    /// The bytes of local memory that each thread has.
    #[inline]
    pub fn local_size(&self) -> u32 {
        self.storage.local_size
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Moves to its place in the cluster with this number.
    pub(crate) fn move_to(&mut self, launch: &Launch, cluster: u64) {
        self.index = launch.cta_index(cluster, self.rank);
        let [x, y, z] = self.index.map(u64::from);
        let [width, height, _] = launch.grid.map(u64::from);
        self.number = x + width * (y + height * z);
    }

    /// Moves on to the next CTA of a grid without clusters, which takes no division.
    #[inline]
    pub(crate) fn advance(&mut self, grid: [u32; 3]) {
        self.number += 1;
        let [x, y, z] = self.index;
        self.index = if x + 1 < grid[0] {
            [x + 1, y, z]
        } else if y + 1 < grid[1] {
            [0, y + 1, z]
        } else {
            [0, 0, z + 1]
        };
    }
}
