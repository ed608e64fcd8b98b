//! Where a kernel stopped.

use std::sync::Arc;

/// The kernel, line and thread at which a launch failed; given by
/// [`Error::fault`](crate::Error::fault).
///
/// Where several threads fail, it is one of them.
#[derive(Clone, Debug)]
pub struct Fault(pub(crate) Arc<softwarp_runtime::Fault>);

impl Fault {
    /// The kernel's name in the PTX.
    pub fn kernel(&self) -> &str {
        &self.0.kernel
    }

    /// The instruction's line in the PTX, from 1, if one instruction is at fault.
    pub fn ptx_line(&self) -> Option<u32> {
        Some(self.0.ptx_line).filter(|&line| line != 0)
    }

    /// The instruction's file and line in the source, and then those of the calls that it was
    /// inlined at. There are none unless the PTX has line information (`nvcc -lineinfo`).
    pub fn source_lines(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.source.iter().map(|(file, line)| (file.as_str(), *line))
    }

    /// The `blockIdx` of the thread, if one thread is at fault.
    pub fn block(&self) -> Option<[u32; 3]> {
        self.0.thread.map(|(block, _)| block)
    }

    /// The `threadIdx` of the thread, if one thread is at fault.
    pub fn thread(&self) -> Option<[u32; 3]> {
        self.0.thread.map(|(_, thread)| thread)
    }

    /// The address, if the fault is a refused access. In shared or local memory, it counts from
    /// the start of that.
    pub fn address(&self) -> Option<u64> {
        self.0.kind.access().map(|access| access.address)
    }
}
