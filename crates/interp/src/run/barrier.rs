//! A block's 16 barriers. As on the hardware they count warps, and a warp arrives when all of its live lanes have.

use softwarp_ir::{Barrier, Op, Type};
use softwarp_machine::{FaultKind, LaneFault, Lanes, Mask, WARP, lanes_of};

use super::{Core, Path, Wait};
use crate::Arrival;

pub(super) const BARRIERS: usize = 16;

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Count {
    /// The warps that it needs, or 0 for all that have not exited.
    expected: u32,
    arrived: u32,
    /// The warps that wait at it.
    waiting: Mask,
    /// The threads that gave a true predicate.
    votes: u32,
}

impl Core<'_> {
    /// The kind of the barrier instruction that `path` is at, its barrier and its count of threads.
    fn barrier_at(&self, path: Path) -> (Barrier, u32, u32) {
        let (args, lane) = (self.code.insts[path.pc].args, path.mask.trailing_zeros() as usize);
        let kind = if let Op::Barrier { kind, .. } = self.code.source(path.pc).op {
            kind
        } else {
            Barrier::Sync
        };
        (kind, self.registers.get::<u32>(args[0])[lane], self.registers.get::<u32>(args[1])[lane])
    }

    /// Counts the current warp at its barrier, if all of its lanes have come to the same one.
    pub(super) fn arrive(&mut self) {
        let paths = self.paths();
        let Some(first) = paths.waiting_for(Wait::Barrier).next() else { return };
        let (_, id, threads) = self.barrier_at(first);
        let elsewhere = paths.waiting.iter().any(|&(path, wait)| {
            wait != Wait::Barrier || (path != first && self.barrier_at(path).1 != id)
        });
        if elsewhere {
            return;
        }
        if id as usize >= BARRIERS {
            let kind = FaultKind::IllegalInstruction(format!(
                "there is no barrier {id}: a block has barriers 0 to 15"
            ));
            self.fail(first.pc, LaneFault { lane: first.mask.trailing_zeros() as usize, kind });
            return;
        }
        let (mut count, mut going_on) = (self.state.barriers[id as usize], 0);
        for index in 0..paths.waiting.len() {
            let path = self.paths().waiting[index].0;
            match self.barrier_at(path).0 {
                Barrier::Sync => {}
                Barrier::Arrive => going_on |= path.mask,
                Barrier::Count => {
                    count.votes += (self.registers.pred(self.code.insts[path.pc].args[2])
                        & path.mask)
                        .count_ones()
                }
            }
            let code = self.code;
            self.tell(|observer, warp| {
                observer.arrived(
                    warp,
                    Arrival { site: code.sites[path.pc], mask: path.mask, barrier: id, threads },
                )
            });
        }
        (count.expected, count.arrived) = (threads.div_ceil(WARP as u32), count.arrived + 1);
        if going_on == self.live() {
            self.paths_mut().release(going_on, 1);
        } else {
            count.waiting |= 1 << self.warp.number;
            self.state.at_barriers |= 1 << self.warp.number;
        }
        self.state.barriers[id as usize] = count;
        self.complete(id as usize);
    }

    /// Lets the warps at a barrier go on, if no more are needed.
    pub(super) fn complete(&mut self, id: usize) {
        let count = self.state.barriers[id];
        let needed =
            if count.expected == 0 { self.state.live.count_ones() } else { count.expected };
        if count.arrived == 0 || count.arrived < needed {
            return;
        }
        self.state.barriers[id] = Count::default();
        self.state.at_barriers &= !count.waiting;
        self.tell(|observer, _| observer.completed(id as u32, count.waiting));
        let current = self.warp.number;
        for warp in lanes_of(count.waiting) {
            for index in 0..self.state.warps[warp].waiting.len() {
                let path = self.state.warps[warp].waiting[index].0;
                if !self.code.source(path.pc).results.is_empty() {
                    self.switch_to(warp);
                    let votes = Lanes::from_b32(|_| count.votes);
                    self.registers.set_lanes(
                        self.code.insts[path.pc].result,
                        Type::B32,
                        path.mask,
                        &votes,
                    );
                }
            }
            self.state.warps[warp].release(Mask::MAX, 1);
        }
        if self.warp.number != current {
            self.switch_to(current);
        }
    }

    /// Fails the block, none of whose threads can go on.
    #[cold]
    pub(super) fn deadlock(&mut self) {
        // A warp that is stuck within itself is the cause of the others' wait.
        let stuck = self.state.live & !self.state.at_barriers;
        self.switch_to(if stuck == 0 { self.state.live } else { stuck }.trailing_zeros() as usize);
        let waiting = self.paths().waiting.iter();
        let Some(&(path, wait)) =
            waiting.min_by_key(|(path, wait)| (*wait == Wait::Barrier, path.pc))
        else {
            return;
        };
        let (lane, others) = (path.mask.trailing_zeros() as usize, self.live() & !path.mask);
        let why = match wait {
            Wait::Barrier if stuck == 0 => {
                let id = self.barrier_at(path).1;
                let count = self.state.barriers[id as usize];
                let needed =
                    if count.expected == 0 { self.state.live.count_ones() } else { count.expected };
                format!("barrier {id} needs {needed} warps, but only {} can arrive", count.arrived)
            }
            Wait::Collective => {
                let members = self.registers.get::<u32>(self.code.insts[path.pc].args[0])[lane];
                format!(
                    "not all lanes of the member mask {members:#010x} come to this instruction with that mask"
                )
            }
            _ => format!(
                "this instruction needs the whole warp, but lanes {others:#010x} wait elsewhere"
            ),
        };
        self.fail(path.pc, LaneFault { lane, kind: FaultKind::Deadlock(why) });
    }
}
