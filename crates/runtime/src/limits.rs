//! The limits on a launch: those that all GPUs share, and those of each compute capability.

use std::fmt;
use std::str::FromStr;

pub use softwarp_ir::limits::{MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID};

/// The bytes of shared memory that a block may have without asking.
pub const DEFAULT_SHARED: u32 = 48 << 10;
/// The most bytes of stack that a program may ask for, for each thread.
pub const MAX_STACK: u64 = 512 << 10;
/// The most blocks in a cluster on every GPU that has clusters.
pub const MAX_PORTABLE_CLUSTER: u32 = 8;
/// The most blocks in a cluster of a kernel that is allowed more than that.
pub const MAX_CLUSTER: u32 = 16;
/// The most multiprocessors that are reported, so that a grid which is said to fit at once always
/// does.
pub const MAX_MULTIPROCESSORS: u32 =
    (softwarp_machine::RESIDENT_BLOCKS / Limits::HOPPER.resident_blocks as u64) as u32;

/// What a multiprocessor of one compute capability holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Its threads.
    pub resident_threads: u32,
    /// Its blocks.
    pub resident_blocks: u32,
    /// The bytes of shared memory that all of them have together.
    pub multiprocessor_shared: u32,
    /// The bytes of shared memory that one block may ask for.
    pub max_shared: u32,
    /// The bytes of shared memory that CUDA takes in each block, beside those.
    pub reserved_shared: u32,
}

impl Limits {
    /// An H100's, which no other capability exceeds.
    pub const HOPPER: Self = Self::new(2048, 32, [228, 227, 1]);

    /// `shared` is in kiB, in the order of the fields.
    const fn new(resident_threads: u32, resident_blocks: u32, shared: [u32; 3]) -> Self {
        Self {
            resident_threads,
            resident_blocks,
            multiprocessor_shared: shared[0] << 10,
            max_shared: shared[1] << 10,
            reserved_shared: shared[2] << 10,
        }
    }
}

/// The capabilities of real GPUs whose instructions all run.
const CAPABILITIES: [(Capability, Limits); 12] = [
    (Capability::new(5, 0), Limits::new(2048, 32, [64, 48, 0])),
    (Capability::new(5, 2), Limits::new(2048, 32, [96, 48, 0])),
    (Capability::new(6, 0), Limits::new(2048, 32, [64, 48, 0])),
    (Capability::new(6, 1), Limits::new(2048, 32, [96, 48, 0])),
    (Capability::new(7, 0), Limits::new(2048, 32, [96, 96, 0])),
    (Capability::new(7, 2), Limits::new(2048, 32, [96, 96, 0])),
    (Capability::new(7, 5), Limits::new(1024, 16, [64, 64, 0])),
    (Capability::new(8, 0), Limits::new(2048, 32, [164, 163, 1])),
    (Capability::new(8, 6), Limits::new(1536, 16, [100, 99, 1])),
    (Capability::new(8, 7), Limits::new(1536, 16, [164, 163, 1])),
    (Capability::new(8, 9), Limits::new(1536, 24, [100, 99, 1])),
    (Capability::HOPPER, Limits::HOPPER),
];

/// The compute capability that devices report. It changes what clients compile for and the limits
/// that they see, but not which instructions run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability {
    /// The 8 of 8.6.
    pub major: u32,
    /// The 6 of 8.6.
    pub minor: u32,
}

impl Capability {
    /// An H100's, and the first with clusters and tensor maps.
    pub const HOPPER: Self = Self::new(9, 0);

    pub(crate) const EXPECTED: &str =
        "one of 5.0, 5.2, 6.0, 6.1, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7, 8.9 or 9.0";

    pub(crate) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The limits of a GPU of this kind.
    pub fn limits(self) -> Limits {
        let known = CAPABILITIES.iter().find(|(capability, _)| *capability == self);
        known.expect("only a listed capability can be parsed").1
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut known = CAPABILITIES.into_iter().map(|(capability, _)| capability);
        known
            .find(|capability| capability.to_string() == text)
            .ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
