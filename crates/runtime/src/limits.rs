//! The limits on a launch, which are an H100's.

pub use softwarp_ir::limits::{MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID};

/// The bytes of shared memory that a block may have without asking.
pub const DEFAULT_SHARED: u32 = 48 << 10;
/// The bytes of shared memory that a block may ask for.
pub const MAX_SHARED: u32 = 227 << 10;
/// The most bytes of stack that a program may ask for, for each thread.
pub const MAX_STACK: u64 = 512 << 10;
/// The threads that one multiprocessor is said to hold.
pub const RESIDENT_THREADS: u32 = 2048;
/// The blocks that one multiprocessor is said to hold.
pub const RESIDENT_BLOCKS: u32 = 32;
/// The most multiprocessors that are reported, so that a grid which is said to fit at once always does.
pub const MAX_MULTIPROCESSORS: u32 =
    (softwarp_machine::RESIDENT_BLOCKS / RESIDENT_BLOCKS as u64) as u32;
