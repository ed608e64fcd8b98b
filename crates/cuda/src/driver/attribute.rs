//! What a device says about itself, by `CUdevice_attribute`. The runtime API numbers its attributes in the same way.
//!
//! Limits are the ones that softwarp enforces. Figures that a CPU has no match for are nominal.

use rt::limits;
use rt::texture::{MAX_HEIGHT, MAX_LAYERS, MAX_LINEAR_WIDTH, MAX_VOLUME_SIDE, MAX_WIDTH};

use crate::abi::prelude::*;

pub(crate) const PCI_BUS: u32 = 33;
pub(crate) const CAPABILITY_MAJOR: u32 = 75;
pub(crate) const CAPABILITY_MINOR: u32 = 76;
/// The alignment that textures, surfaces and pitched rows are given.
pub(crate) const TEXTURE_ALIGNMENT: u32 = 512;
const LAST: u32 = 147;

pub(crate) fn get(which: u32, device: i32) -> Result<i32> {
    let (physical, runtime) = (driver()?.device(device)?.physical, runtime()?);
    let value = match which {
        1 => limits::MAX_BLOCK_THREADS,
        2..=4 => limits::MAX_BLOCK[which as usize - 2],
        5..=7 => limits::MAX_GRID[which as usize - 5],
        8 => limits::DEFAULT_SHARED,
        // Constant memory; registers of a block, and of a multiprocessor.
        9 | 12 | 82 => 64 << 10,
        // The warp's size; the alignment of a texture's pitch.
        10 | 51 => 32,
        // The greatest pitch of a copy, and of a texture.
        11 | 72 => i32::MAX as u32 / 32 * 32,
        // The clocks of the processor and of its memory, in kHz.
        13 | 36 => 1_000_000,
        14 | 30 => TEXTURE_ALIGNMENT,
        16 => runtime.multiprocessors(),
        17 => runtime.settings().timeout.is_some().into(),
        // Widths of one- and two-dimensional textures and surfaces: plain, layered, gathered, pitched, mipmapped.
        21 | 22 | 27 | 42 | 45 | 55 | 56 | 61 | 63 | 70 | 73 | 77 => MAX_WIDTH,
        // Their heights, and the sides of cubes.
        23 | 28 | 46 | 52 | 53 | 57 | 64 | 66 | 67 | 71 | 74 => MAX_HEIGHT,
        24..=26 | 47..=49 | 58..=60 => MAX_VOLUME_SIDE,
        29 | 43 | 62 | 65 => MAX_LAYERS,
        // Layers of cubes, counted in faces.
        54 | 68 => MAX_LAYERS / 6 * 6,
        69 => MAX_LINEAR_WIDTH as u32,
        PCI_BUS => physical + 1,
        // The memory bus's width.
        37 => 128,
        // The second-level cache.
        38 => 4 << 20,
        39 => limits::RESIDENT_THREADS,
        CAPABILITY_MAJOR => runtime.settings().capability.major,
        CAPABILITY_MINOR => runtime.settings().capability.minor,
        // Shared memory of a multiprocessor, and of a block that asks for all.
        81 | 97 => limits::MAX_SHARED,
        // How much faster single precision is than double.
        87 => 2,
        106 => limits::RESIDENT_BLOCKS,
        // Copies overlap kernels; mapped host memory; concurrent kernels; one copy engine; unified addresses; gathers;
        // stream priorities; first-level caches.
        15 | 19 | 31 | 40 | 41 | 44 | 78..=80 => 1,
        // Managed memory, also while kernels run and straight from the host; atomics shared with the host; preemption;
        // registered memory, under its host address; cooperative launches.
        83 | 89 | 101 | 86 | 90 | 91 | 99 | 95 => 1,
        // Virtual address ranges; memory pools; streams that wait for words; one domain of memory ordering.
        102 | 115 | 122 | 123 | 126 => 1,
        // No NUMA node.
        131 | 134 => return Ok(-1),
        // The default compute mode, and every feature that softwarp lacks.
        _ if (1..=LAST).contains(&which) => 0,
        _ => return Err(INVALID_VALUE),
    };
    Ok(value as i32)
}
