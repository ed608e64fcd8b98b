//! How a block's threads are numbered, and which warp has each.

use softwarp_debug::protocol::WarpView;

pub(crate) const WARP: u32 = 32;

/// A thread's number in a block of this shape.
pub(crate) fn flatten([x, y, z]: [u32; 3], [width, height, _]: [u32; 3]) -> u32 {
    x + width * (y + height * z)
}

/// The `threadIdx` of that number.
pub(crate) fn unflatten(number: u32, [width, height, _]: [u32; 3]) -> [u32; 3] {
    [number % width, number / width % height, number / width / height]
}

/// Whether a warp has this thread of this block, alive.
pub(crate) fn is_in(warp: &WarpView, block: [u32; 3], thread: u32) -> bool {
    let is_alive = warp.paths.iter().any(|path| path.mask >> (thread % WARP) & 1 != 0);
    warp.block == block && warp.number == thread / WARP && is_alive
}
