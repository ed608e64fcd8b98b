//! Where and when a warp runs, as a GPU's registers would tell it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::SystemTime;

use softwarp_ir::Residence;

use crate::{Warp, lock, monotonic_nanoseconds};

/// The place of each CTA that has asked for one, by the address of its storage. CTAs that are
/// resident together have different storage, and one that follows another takes over its place.
#[derive(Clone, Default)]
pub(crate) struct Places(OnceLock<Arc<Mutex<HashMap<usize, u64>>>>);

impl Places {
    fn of(&self, warp: Warp) -> u64 {
        let mut places = lock(self.0.get_or_init(Arc::default));
        let next = places.len() as u64;
        *places.entry(warp.cta.shared().addr()).or_insert(next)
    }
}

/// What to add to the monotonic clock for the time since 1970.
static EPOCH: LazyLock<u64> = LazyLock::new(|| {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (since_1970.as_nanos() as u64).saturating_sub(monotonic_nanoseconds())
});

pub(super) fn value(which: Residence, warp: Warp) -> u64 {
    let launch = warp.launch;
    let reported = u64::from(launch.multiprocessors);
    let warps = launch.warps() as u64;
    match which {
        Residence::Grid => launch.grid_id,
        Residence::Epoch => *EPOCH,
        Residence::Multiprocessor => launch.places.of(warp) % reported,
        Residence::SlotMultiprocessor => slot(launch.places.of(warp), reported, warps).0,
        Residence::SlotWarp => slot(launch.places.of(warp), reported, warps).1 + warp.number as u64,
    }
}

/// The multiprocessor of the CTA in a place, and the number there of its first warp.
///
/// CTAs are dealt out to the multiprocessors that the device reports. But far more CTAs may wait
/// than those would hold, so the rest fill the others, up to `%nsmid`.
fn slot(place: u64, reported: u64, warps: u64) -> (u64, u64) {
    let ctas_each = Residence::WARPS / warps;
    if place < reported * ctas_each {
        (place % reported, place / reported * warps)
    } else {
        (place / ctas_each % Residence::MULTIPROCESSORS, place % ctas_each * warps)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_places_share_a_slot() {
        let slots: BTreeSet<_> = (0..132 * 21).map(|place| slot(place, 5, 3)).collect();
        assert_eq!(slots.len(), 132 * 21);
        assert!(slots.iter().all(|&(multiprocessor, warp)| multiprocessor < 132 && warp + 3 <= 64));
        assert_eq!([slot(4, 5, 3), slot(5, 5, 3)], [(4, 0), (0, 3)]);
    }
}
