//! Bulk and tensor copies. Each is done, and counted on its `mbarrier`, as it is issued.

pub(super) mod plain;
mod reduce;
mod rows;
pub(super) mod tensor;

use softwarp_ir::eval::mbarrier;
use softwarp_ir::{Route, Space, cluster};

use crate::{AccessKind, BadAccess, FaultKind, LaneFault, Lanes, Mask, Warp, lanes_of};

/// Runs one copy for each lane of `mask`.
pub(super) fn for_each_lane(
    mask: Mask,
    copy: impl Fn(usize) -> Result<(), FaultKind>,
) -> Result<(), LaneFault> {
    for lane in lanes_of(mask) {
        copy(lane).map_err(|kind| LaneFault { lane, kind })?;
    }
    Ok(())
}

fn shared_range(kind: AccessKind, address: u32, size: u32) -> BadAccess {
    BadAccess { kind, space: Space::Shared, address: address.into(), size }
}

/// A place in shared memory that a copy fills, and the `mbarrier` that counts its bytes.
#[derive(Clone, Copy)]
struct Delivery {
    address: u32,
    mbarrier: u32,
}

impl Delivery {
    /// Where a copy to `address` goes. `completion` has the arguments that end its list.
    fn all(
        route: Route,
        address: u32,
        completion: &[Lanes],
        lane: usize,
    ) -> impl Iterator<Item = Self> {
        let mbarrier = completion[0].b32()[lane];
        let is_multicast = route == Route::Multicast;
        let ranks = if is_multicast { completion[1].b32()[lane] } else { 0 };
        let in_rank = move |rank: usize| Self {
            address: cluster::map(address, rank as u32),
            mbarrier: cluster::map(mbarrier, rank as u32),
        };
        lanes_of(ranks).map(in_rank).chain((!is_multicast).then_some(Self { address, mbarrier }))
    }

    /// The complete-tx operation.
    fn complete(self, warp: Warp, bytes: u32) -> Result<(), FaultKind> {
        let object = warp.span(shared_range(AccessKind::Atomic, self.mbarrier, 8), 8)?;
        // No bytes are no news, and must not complete a phase of an object that awaits nothing.
        if bytes != 0 {
            let fewer = u64::from(bytes.wrapping_neg()) & mbarrier::FIELD;
            object.update(0, 8, |old| mbarrier::update(old, fewer << mbarrier::TRANSACTIONS));
        }
        Ok(())
    }
}
