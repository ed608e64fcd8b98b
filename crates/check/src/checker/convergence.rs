//! Convergence: threads that do not come to a barrier or a collective as they should.
//!
//! A thread that just exits is excused, as the hardware excuses it. One that goes round the meeting
//! is not: it does work in code that the waiting threads reach only after they have met.

use softwarp_interp::{Arrival, Step};
use softwarp_ir::{Collective, Inst, Op};
use softwarp_machine::{Mask, WARP, lanes_of};

use super::taint::{Cause, Taint};
use super::{Checker, Thread};
use crate::Kind;

/// What one warp's lanes have done since the block's last barrier.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The last store, atomic or other effect of each set of lanes.
    work: Vec<(Mask, u32)>,
    /// The collectives that wait for lanes, with those lanes.
    awaited: Vec<(Mask, u32)>,
}

impl Arrivals {
    pub(super) fn clear(&mut self) {
        self.work.clear();
        self.awaited.clear();
    }

    #[inline]
    pub(super) fn worked(&mut self, lanes: Mask, site: u32) {
        strike(&mut self.work, lanes);
        self.work.push((lanes, site));
    }
}

/// Takes `lanes` out of each entry, and drops the entries that have none left.
#[inline]
fn strike(list: &mut Vec<(Mask, u32)>, lanes: Mask) {
    list.retain_mut(|(held, _)| {
        *held &= !lanes;
        *held != 0
    });
}

impl Checker {
    pub(super) fn collective(&mut self, step: &Step<'_>, inst: &Inst, op: Collective, site: u32) {
        let warp = step.warp.number;
        let mask = step.mask;
        let members = step.value(inst.args[0]).b32();
        let first = members[mask.trailing_zeros() as usize];
        let one_mask = members.iter().all(|&named| named == first);

        // Each lane must name itself, and agree with every lane that it names.
        for lane in lanes_of(if one_mask { mask & !first } else { mask }) {
            let thread = self.thread(warp, lane);
            let named = members[lane];
            let dissenter = lanes_of(named & mask).find(|&other| members[other] != named);
            let message = match dissenter {
                _ if named >> lane & 1 == 0 => {
                    format!("lane {lane} is not in its own member mask, {named:#010x}")
                }
                Some(other) => format!(
                    "lane {lane} names lane {other} in the mask {named:#010x}, but that lane's is \
                     {:#010x}",
                    members[other]
                ),
                None => continue,
            };
            self.report(Kind::WarpMask, site, None, thread, |_, _| (message, String::new()));
        }

        // Members that are not here may come to the same collective elsewhere, or go round it.
        let named =
            if one_mask { first } else { lanes_of(mask).fold(0, |all, lane| all | members[lane]) };
        let absent = named & step.live & !mask;
        let state = &mut self.warps[warp];
        let answering = state.arrivals.awaited.iter().any(|(lanes, _)| lanes & mask != 0);
        strike(&mut state.arrivals.awaited, mask);
        if absent != 0 && !answering {
            state.arrivals.awaited.push((absent, site));
        }

        // What a shuffle reads from a lane that takes no part is undefined. Many reductions compute
        // with that and never use the outcome, so it is only tainted.
        let is_whole_warp = one_mask && first & step.live == Mask::MAX;
        if op == Collective::Shuffle && !is_whole_warp {
            let source = |lane: usize| step.value(inst.args[2]).b32()[lane] as usize % WARP;
            let is_astray = |&lane: &usize| (members[lane] & step.live) >> source(lane) & 1 == 0;
            let astray: Mask = lanes_of(mask).filter(is_astray).map(|lane| 1 << lane).sum();
            if astray != 0 {
                state.taints.set(inst.results[0], astray, |lane| {
                    let cause = Cause { site, lane: lane as u8, source: source(lane) as u64 };
                    Taint { bits: u32::MAX.into(), spoilt: true, cause }
                });
            }
        }
    }

    pub(crate) fn arrived(&mut self, warp: usize, arrival: Arrival) {
        let site = self.program.number(arrival.site);
        let program = &self.program;
        let thread = self.thread(warp, arrival.mask.trailing_zeros() as usize);
        let aligned = |site| {
            matches!(
                program.inst(site).map(|inst| inst.op),
                Some(Op::Barrier { aligned: true, .. })
            )
        };
        let (first, other) =
            *self.first_arrivals[arrival.barrier as usize].get_or_insert((site, thread));
        // A barrier with a count of threads is meant for warps that do different things; their
        // lanes still may not.
        let together = arrival.threads == 0 || usize::from(other.number) / WARP == warp;
        // The copies of an inlined function's barrier are one instruction of the PTX.
        let apart = first != site
            && together
            && program.ptx_place(first) != program.ptx_place(site)
            && aligned(first)
            && aligned(site);
        if apart {
            self.report(Kind::BarrierDivergence, site, Some((first, other)), thread, |_, _| {
                let barrier = arrival.barrier;
                let message = format!(
                    "threads of one block wait at two different instructions for barrier {barrier}"
                );
                (message, "the others wait here".into())
            });
        }
        if arrival.threads == 0 {
            self.for_all |= 1 << arrival.barrier;
        } else {
            self.order.arrive(warp, arrival.barrier);
        }
    }

    /// Reports the threads that went round a barrier, which is now complete.
    pub(super) fn check_absent(&mut self, barrier: u32) {
        let arrival = self.first_arrivals[barrier as usize].take();
        if self.for_all >> barrier & 1 == 0 {
            return;
        }
        self.for_all &= !(1 << barrier);
        for warp in self.warps.iter_mut() {
            warp.arrivals.work.clear();
        }
        let Some((site, waiter)) = arrival else { return };
        while let Some((work, thread)) = self.departed.pop() {
            if self.is_beyond(site, work) {
                self.report(Kind::BarrierDivergence, site, Some((work, thread)), waiter, |_, _| {
                    (
                        "some threads of the block go round this barrier and work on".into(),
                        "one of them works here".into(),
                    )
                });
            }
        }
    }

    /// Notes what lanes did last before they exited.
    pub(super) fn depart(&mut self, warp: usize, lanes: Mask) {
        for index in 0..self.warps[warp].arrivals.work.len() {
            let (workers, work) = self.warps[warp].arrivals.work[index];
            if workers & lanes == 0 {
                continue;
            }
            if self.departed.iter().all(|&(site, _)| site != work) {
                let thread = self.thread(warp, (workers & lanes).trailing_zeros() as usize);
                self.departed.push((work, thread));
            }
            for index in 0..self.warps[warp].arrivals.awaited.len() {
                let (awaited, site) = self.warps[warp].arrivals.awaited[index];
                let absent = awaited & workers & lanes;
                if absent != 0 && self.is_beyond(site, work) {
                    let thread: Thread = self.thread(warp, absent.trailing_zeros() as usize);
                    self.report(Kind::WarpMask, site, Some((work, thread)), thread, |_, _| {
                        (
                            format!(
                                "lanes {absent:#010x} are in the member mask, but go round this \
                                 instruction"
                            ),
                            "they work on here".into(),
                        )
                    });
                }
            }
        }
        strike(&mut self.warps[warp].arrivals.awaited, lanes);
    }

    /// Whether `work` can be reached from `meeting`, but not the other way.
    fn is_beyond(&mut self, meeting: u32, work: u32) -> bool {
        let program = &self.program;
        *self
            .beyond
            .entry((meeting, work))
            .or_insert_with(|| program.reaches(meeting, work) && !program.reaches(work, meeting))
    }
}
