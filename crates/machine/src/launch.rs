//! What a kernel is run with.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::routine::{DeviceCalls, Places, Services};
use crate::texture::TextureTable;
use crate::{FULL, Mask, Memory, WARP};

/// Why a launch was stopped from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StopReason {
    /// It ran for longer than the time limit.
    #[error("stopped at the time limit")]
    Timeout = 1,
    /// The user or the program asked for it.
    #[error("interrupted")]
    Interrupted,
    /// A block that shares the flag faulted.
    #[error("stopped by an earlier fault")]
    Fault,
}

/// Asks running kernels to stop. Engines look at it on loops' back edges. One flag may serve many
/// launches.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Stop(AtomicU32);

impl Stop {
    /// Raises the flag. The first reason is kept. A signal handler may call this.
    pub fn raise(&self, reason: StopReason) {
        let _ = self.0.compare_exchange(0, reason as u32, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Lowers the flag.
    pub fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Whether it is raised.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Why it was raised.
    pub fn reason(&self) -> Option<StopReason> {
        let word = self.0.load(Ordering::Relaxed);
        [StopReason::Timeout, StopReason::Interrupted, StopReason::Fault]
            .into_iter()
            .find(|&r| r as u32 == word)
    }

    /// The word, for compiled code to read: it is not zero once raised.
    pub fn as_ptr(&self) -> *const u32 {
        self.0.as_ptr()
    }
}

/// One launch of a kernel. Make it with [`Launch::new`], then set what differs. The caller checks
/// the shape's limits.
#[derive(Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The device's memory.
    pub memory: Arc<Memory>,
    /// The blocks along each axis.
    pub grid: [u32; 3],
    /// The threads of a block along each axis; 1,024 in all at most.
    pub block: [u32; 3],
    /// The CTAs of a cluster along each axis, if the launch names any. Each divides the grid's.
    pub cluster: Option<[u32; 3]>,
    /// The parameters, laid out as the kernel declares them.
    pub params: Vec<u8>,
    /// What [`Launch::variables`] gives, if the module has any.
    pub variables: Option<Arc<[u64]>>,
    /// The bytes of dynamic shared memory.
    pub dynamic_shared: u32,
    /// CUDA's limit on a thread's stack. A kernel that recurses or uses `alloca` gets 8 times this,
    /// and at least 32 kB.
    pub stack_size: u32,
    /// Whether all blocks must be able to run at once.
    pub cooperative: bool,
    /// The address of a cooperative launch's zeroed workspace, or 0.
    pub grid_workspace: u64,
    /// The seed of another legal order of blocks and warps, in place of the plain one.
    pub schedule: Option<u64>,
    /// Whether what its blocks wait for is known to be written by its own blocks. It then fails as
    /// a deadlock if those that a GPU would hold all wait, while others have yet to start.
    pub awaits_own_blocks: bool,
    /// How many clusters have run already, in the order that they start in. A debugger goes on
    /// from there.
    pub clusters_done: u64,
    /// Stops the launch. A fault raises it too.
    pub stop: Arc<Stop>,
    /// The textures and surfaces, as they were bound when the launch was made.
    pub textures: TextureTable,
    /// The context's heap and printed text.
    pub services: Arc<Services>,
    /// What serves the kernel's calls of the device runtime.
    pub device_calls: Option<Arc<dyn DeviceCalls>>,
    /// `%gridid`
    pub grid_id: u64,
    /// How many multiprocessors the device reports.
    pub multiprocessors: u32,
    pub(crate) places: Places,
}

impl Launch {
    /// The default of `stack_size`, which is CUDA's.
    pub const DEFAULT_STACK_SIZE: u32 = 1024;

    /// A plain launch.
    pub fn new(memory: Arc<Memory>, grid: [u32; 3], block: [u32; 3], params: Vec<u8>) -> Self {
        Self {
            memory,
            grid,
            block,
            cluster: None,
            params,
            variables: None,
            dynamic_shared: 0,
            stack_size: Self::DEFAULT_STACK_SIZE,
            cooperative: false,
            device_calls: None,
            grid_id: 1,
            multiprocessors: 1,
            places: Places::default(),
            grid_workspace: 0,
            schedule: None,
            awaits_own_blocks: false,
            clusters_done: 0,
            stop: Arc::default(),
            textures: TextureTable::default(),
            services: Arc::default(),
        }
    }

    /// The address or handle of each variable of the kernel's module.
    #[inline]
    pub fn variables(&self) -> &[u64] {
        self.variables.as_deref().unwrap_or_default()
    }

    /// The number of blocks.
    pub fn blocks(&self) -> u64 {
        self.grid.iter().fold(1, |count, &size| count.saturating_mul(size.into()))
    }

    /// The number of threads in a block.
    #[inline]
    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    /// The number of warps in a block.
    #[inline]
    pub fn warps(&self) -> usize {
        (self.threads() as usize).div_ceil(WARP)
    }

    /// The lanes of a block's warp that have a thread.
    #[inline]
    pub fn lanes(&self, warp: usize) -> Mask {
        let threads = (self.threads() as usize).saturating_sub(warp * WARP);
        if threads >= WARP { FULL } else { (1 << threads) - 1 }
    }

    /// The CTAs of a cluster along each axis. Without clusters, each CTA is one by itself.
    #[inline]
    pub fn cluster_shape(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    /// The number of CTAs in a cluster.
    #[inline]
    pub fn cluster_size(&self) -> u32 {
        self.cluster_shape().iter().product()
    }

    /// The index in the grid of a cluster's CTA. Clusters and ranks both count x fastest.
    pub fn cta_index(&self, cluster: u64, rank: u32) -> [u32; 3] {
        let Some(shape) = self.cluster else { return unflatten(cluster, self.grid) };
        let clusters = std::array::from_fn(|axis| self.grid[axis] / shape[axis]);
        let outer = unflatten(cluster, clusters);
        let inner = unflatten(rank.into(), shape);
        std::array::from_fn(|axis| outer[axis] * shape[axis] + inner[axis])
    }

    /// The index in its block of the thread with this number.
    pub fn thread_index(&self, number: usize) -> [u32; 3] {
        unflatten(number as u64, self.block)
    }
}

fn unflatten(number: u64, shape: [u32; 3]) -> [u32; 3] {
    // Divisions are a good part of what the smallest launch costs.
    if number < shape[0].into() {
        return [number as u32, 0, 0];
    }
    let width = u64::from(shape[0]);
    let height = u64::from(shape[1]);
    [number % width, number / width % height, number / width / height].map(|index| index as u32)
}
