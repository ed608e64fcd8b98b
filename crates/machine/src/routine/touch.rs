//! The memory that a routine reads and writes, for observers to check.

use softwarp_ir::{Routine, Space};

use super::{bulk, wgmma};
use crate::{AccessKind, BadAccess, Lanes, Mask, Warp, lanes_of};

/// One thing that a routine does to memory. A shared address may name a peer of the CTA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// It reads, writes or atomically updates a range, which is not empty.
    Range {
        /// What it does there.
        kind: AccessKind,
        /// Global, shared or parameter memory.
        space: Space,
        /// The first byte.
        address: u64,
        /// The number of bytes.
        size: u32,
    },
    /// It counts bytes on the `mbarrier` at this shared address, which releases the ranges before.
    CompleteTx(u32),
}

impl From<BadAccess> for Touch {
    fn from(BadAccess { kind, space, address, size }: BadAccess) -> Self {
        Self::Range { kind, space, address, size }
    }
}

/// Tells `visit` what a routine that is about to run will touch, and for which lane.
///
/// Only routines with [`softwarp_ir::Effects::touches_ranges`] touch anything. The list may stop
/// short where the routine is going to fault.
pub fn touches(
    routine: Routine,
    warp: Warp,
    mask: Mask,
    args: &[Lanes],
    visit: &mut dyn FnMut(usize, Touch),
) {
    match routine {
        Routine::BulkCopy(form) => {
            for lane in lanes_of(mask) {
                bulk::plain::touches(form, args, lane, &mut |touch| visit(lane, touch));
            }
        }
        Routine::TensorCopy(form) => {
            for lane in lanes_of(mask) {
                bulk::tensor::touches(form, warp, args, lane, &mut |touch| visit(lane, touch));
            }
        }
        Routine::WarpgroupProduct(form) => {
            let lane = mask.trailing_zeros() as usize;
            wgmma::touches(form, &warp, args, lane, &mut |touch| visit(lane, touch));
        }
        _ => debug_assert!(!routine.effects().touches_ranges),
    }
}
