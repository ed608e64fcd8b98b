//! Memory that a kernel is given the address of and must not change, even when it faults.

use std::ops::Range;

use softwarp::Buffer;

/// Device memory starts and ends at a multiple of this.
const GRANULE: u64 = 64 << 10;
/// Buffers take a multiple of this.
const ALIGNMENT: u64 = 512;
/// So many bytes are valid after the last buffer, and so many are mapped beyond each end.
const SLACK: u64 = 4096;

const HOST_BYTES: usize = 512 << 10;
const HOST_PATTERN: u8 = 0xa5;

/// The addresses that a kernel may touch on a fresh CPU device, given its few small buffers.
///
/// No API tells this. The filetest `edges.ptx` fails if the layout changes.
pub fn device_memory(buffers: &[&Buffer<u8>]) -> Range<u64> {
    let end_of = |buffer: &&Buffer<u8>| buffer.address() + buffer.len() as u64;
    let lowest = buffers.iter().map(|buffer| buffer.address()).min().expect("a buffer");
    let highest = buffers.iter().map(end_of).max().expect("a buffer");
    let end = highest.next_multiple_of(ALIGNMENT) + SLACK;
    lowest / GRANULE * GRANULE..end.next_multiple_of(GRANULE)
}

/// Checks that the bytes next to each end of device memory are still zero.
///
/// # Safety
/// `memory` is the [`device_memory`] of a CPU device that is open and runs nothing.
pub unsafe fn check_slack(memory: &Range<u64>) -> Result<(), String> {
    for (side, first) in [("before", memory.start - SLACK), ("after", memory.end)] {
        // SAFETY: device addresses are the host's, and the slack is mapped while the device is
        // open.
        let slack = unsafe { std::slice::from_raw_parts(first as *const u8, SLACK as usize) };
        if let Some(index) = slack.iter().position(|&byte| byte != 0) {
            return Err(format!("it wrote byte {index} of the slack {side} device memory"));
        }
    }
    Ok(())
}

/// Memory of the host's that no device knows.
pub struct HostCanary(Vec<u8>);

impl HostCanary {
    pub fn new() -> Self {
        Self(vec![HOST_PATTERN; HOST_BYTES])
    }

    /// An address near its middle, aligned as a buffer's is.
    pub fn address(&self) -> u64 {
        let middle = self.0.as_ptr().expose_provenance() + HOST_BYTES / 2;
        (middle as u64).next_multiple_of(ALIGNMENT)
    }

    pub fn check(&self) -> Result<(), String> {
        match std::hint::black_box(&self.0).iter().all(|&byte| byte == HOST_PATTERN) {
            true => Ok(()),
            false => Err("it wrote to the host's own memory".to_owned()),
        }
    }
}
