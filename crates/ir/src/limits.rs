//! The limits on a launch's shape, which are an H100's.
//!
//! The analyses bound the special registers by these, and compiled code drops range checks by those
//! bounds. So no larger launch may ever run.

/// The most threads in a CTA.
pub const MAX_BLOCK_THREADS: u32 = 1024;
/// The most threads along each axis of a CTA.
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
/// The most CTAs along each axis of a grid.
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// Whether no axis of a launch is empty or past its limit.
pub fn allows(grid: [u32; 3], block: [u32; 3]) -> bool {
    let within = |size: [u32; 3], limit: [u32; 3]| {
        std::iter::zip(size, limit).all(|(size, limit)| (1..=limit).contains(&size))
    };
    within(grid, MAX_GRID)
        && within(block, MAX_BLOCK)
        && block.iter().product::<u32>() <= MAX_BLOCK_THREADS
}
