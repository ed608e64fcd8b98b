//! Counts instructions, and what their accesses would cost on a GPU.

use std::sync::{Arc, Mutex};

use softwarp_interp::{Interest, Step};
use softwarp_ir::{Access, Inst, Loc, Note, Op, SecondaryMap, Space};
use softwarp_machine::{Mask, WARP, lanes_of, resolve};

use super::{Counts, Profile};
use crate::{Program, lock};

const SECTOR: u64 = 32;
const BANKS: usize = 32;

pub(crate) fn interest(op: Op) -> Interest {
    let reaches_out =
        |access: Access| matches!(access.space, Space::Generic | Space::Global | Space::Shared);
    if op == Op::Note(Note::Instruction) || op.access().is_some_and(reaches_out) {
        Interest::Before
    } else {
        Interest::None
    }
}

/// One thread's counts for one launch. They go to the profile when it is dropped.
pub(crate) struct Counter {
    program: Arc<Program>,
    profile: Arc<Mutex<Profile>>,
    counts: SecondaryMap<Loc, Counts>,
}

impl Counter {
    pub(crate) fn new(program: Arc<Program>, profile: Arc<Mutex<Profile>>) -> Self {
        Self { program, profile, counts: SecondaryMap::new() }
    }

    #[inline]
    pub(crate) fn before(&mut self, step: &Step<'_>, inst: &Inst) {
        if inst.op == Op::Note(Note::Instruction) {
            let counts = &mut self.counts[inst.loc];
            counts.instructions += 1;
            counts.lanes += u64::from(step.mask.count_ones());
        } else if let Some(access) = inst.op.access() {
            self.access(step, inst, access);
        }
    }

    fn access(&mut self, step: &Step<'_>, inst: &Inst, access: Access) {
        let mut addresses = [0; WARP];
        let mut global = 0;
        let mut shared = 0;
        for lane in lanes_of(step.mask) {
            let (space, address) = resolve(access, step.value(inst.args[0]), lane);
            addresses[lane] = address;
            global |= Mask::from(space == Space::Global) << lane;
            shared |= Mask::from(space == Space::Shared) << lane;
        }
        let counts = &mut self.counts[inst.loc];
        if global != 0 && !self.program.reads_constant[inst.loc] {
            counts.global_requests += 1;
            counts.global_sectors += sectors(&addresses, global);
        }
        if shared != 0 {
            let (passes, least) =
                wavefronts(&addresses, shared, access.bytes(), matches!(inst.op, Op::Load(_)));
            counts.shared_requests += 1;
            counts.shared_wavefronts += passes;
            counts.bank_conflicts += passes - least;
        }
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        let mut profile = lock(&self.profile);
        let locations = &self.program.kernel().info.locations;
        for (loc, counts) in self.counts.iter() {
            if let Some(row) = self.program.rows[locations.original(loc)] {
                profile.rows[row].counts += *counts;
            }
        }
    }
}

/// The different values of `address / unit` in the lanes of `mask`.
fn distinct(addresses: &[u64; WARP], mask: Mask, unit: u64) -> impl Iterator<Item = u64> {
    let mut units = [0; WARP];
    let count = mask.count_ones() as usize;
    for (index, lane) in lanes_of(mask).enumerate() {
        units[index] = addresses[lane] / unit;
    }
    units[..count].sort_unstable();
    (0..count)
        .filter(move |&index| index == 0 || units[index] != units[index - 1])
        .map(move |index| units[index])
}

/// An access is aligned and no larger than a sector, so each lane touches one.
fn sectors(addresses: &[u64; WARP], mask: Mask) -> u64 {
    distinct(addresses, mask, SECTOR).count() as u64
}

/// The passes that a shared access takes, and how many it would take with no conflicts.
///
/// A pass serves one word of each bank. Wide accesses go by half or quarter warps, and a load by
/// twice as many lanes if they come in pairs with one address.
fn wavefronts(addresses: &[u64; WARP], mask: Mask, bytes: u32, is_load: bool) -> (u64, u64) {
    let words = bytes.div_ceil(4) as usize;
    let paired = |apart: usize| {
        lanes_of(mask).all(|lane| {
            mask >> (lane ^ apart) & 1 == 0 || addresses[lane] == addresses[lane ^ apart]
        })
    };
    let width = if words > 1 && is_load && (paired(1) || paired(2)) {
        2 * WARP / words
    } else {
        WARP / words
    };
    let groups =
        (0..WARP).step_by(width).map(|first| mask & (Mask::MAX >> (WARP - width)) << first);
    let mut passes = 0;
    let mut least = 0;
    for group in groups.filter(|&group| group != 0) {
        // The bank with the most different words sets the count.
        let mut depths = [0; BANKS];
        for word in distinct(addresses, group, 4) {
            depths[word as usize % BANKS] += 1;
        }
        passes += depths.into_iter().fold(0, u64::max);
        least += 1;
    }
    (passes, least)
}

#[cfg(test)]
mod tests {
    use softwarp_machine::FULL;

    use super::*;

    fn lanes(address: impl Fn(u64) -> u64) -> [u64; WARP] {
        std::array::from_fn(|lane| address(lane as u64))
    }

    #[test]
    fn sectors_follow_the_programming_guide() {
        assert_eq!(sectors(&lanes(|lane| 4 * lane), FULL), 4, "coalesced");
        assert_eq!(sectors(&lanes(|lane| 4 * (lane ^ 5)), FULL), 4, "permuted");
        assert_eq!(sectors(&lanes(|lane| 4 * lane + 4), FULL), 5, "offset by a word");
        assert_eq!(sectors(&lanes(|lane| 8 * lane), FULL), 8, "a stride of two words");
        assert_eq!(sectors(&lanes(|lane| 128 * lane), FULL), 32, "a column");
        assert_eq!(sectors(&lanes(|_| 64), FULL), 1, "one address");
        assert_eq!(sectors(&lanes(|lane| 4 * lane), 0xFF), 1, "eight lanes");
    }

    #[test]
    fn bank_conflicts_follow_the_programming_guide() {
        let load =
            |bytes, address: &dyn Fn(u64) -> u64| wavefronts(&lanes(address), FULL, bytes, true);
        for (stride, passes) in [(0, 1), (1, 1), (2, 2), (3, 1), (4, 4), (32, 32), (33, 1)] {
            assert_eq!(
                load(4, &|lane| 4 * stride * lane),
                (passes, 1),
                "a stride of {stride} words"
            );
        }
        assert_eq!(load(1, &|lane| lane), (1, 1), "bytes of one word");
        assert_eq!(load(8, &|lane| 8 * lane), (2, 2), "doubles");
        assert_eq!(load(8, &|lane| 16 * lane), (4, 2), "every other double");
        assert_eq!(load(16, &|lane| 16 * lane), (4, 4), "vectors of four");
        assert_eq!(load(8, &|lane| 8 * (lane / 2)), (1, 1), "doubles in pairs");
    }
}
