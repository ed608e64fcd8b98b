//! A warp's view of the machine: its special registers, its memory, and the place of its faults.

mod debugging;
mod memory;

use softwarp_ir::{Info, Loc, Special};

pub use self::memory::resolve;
use crate::platform::monotonic_nanoseconds;
use crate::{Cta, Fault, LaneFault, Launch, WARP};

/// One warp of a running block.
#[derive(Clone, Copy)]
pub struct Warp<'a> {
    /// The launch.
    pub launch: &'a Launch,
    /// The CTA, whose storage was made for that launch. Only one thread runs its cluster at a time.
    pub cta: &'a Cta,
    /// The warp's number in the block, below [`Launch::warps`].
    pub number: usize,
}

impl Warp<'_> {
    /// The value of a special register in one lane.
    #[inline]
    pub fn special(&self, special: Special, lane: usize) -> u64 {
        let Self { launch, cta, number } = *self;
        match special {
            Special::Thread(axis) => {
                launch.thread_index(number * WARP + lane)[usize::from(axis)].into()
            }
            Special::BlockSize(axis) => launch.block[usize::from(axis)].into(),
            Special::Block(axis) => cta.index[usize::from(axis)].into(),
            Special::GridSize(axis) => launch.grid[usize::from(axis)].into(),
            Special::ClusterSize(axis) => {
                launch.cluster.map_or(0, |shape| shape[usize::from(axis)].into())
            }
            Special::ClusterRank => cta.rank().into(),
            Special::Lane => lane as u64,
            Special::Warp => number as u64,
            Special::DynamicSharedSize => launch.dynamic_shared.into(),
            Special::LocalSize => cta.local_size().into(),
            Special::Clock => monotonic_nanoseconds(),
            Special::GridWorkspace => launch.grid_workspace,
            Special::MemoryBase => launch.memory.origin(),
            Special::Variable(index) => launch.variables()[index as usize],
        }
    }

    /// Says where a lane's fault happened.
    #[cold]
    pub fn locate(&self, fault: LaneFault, info: &Info, loc: Loc) -> Box<Fault> {
        let thread = self.launch.thread_index(self.number * WARP + fault.lane);
        Fault::of_thread(fault.kind, info, loc, self.cta.index, thread)
    }
}

#[cfg(test)]
mod tests;
