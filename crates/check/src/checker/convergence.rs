//! Convergence: threads that do not come to a barrier or a collective as they should.
//!
//! A thread that just exits is excused, as the hardware excuses it. One that goes round the meeting
//! is not: it does work in code that the waiting threads reach only after they have met.

use softwarp_interp::{Arrival, Step};
use softwarp_ir::{Collective, Inst, Op, Value};
use softwarp_machine::{Mask, WARP, lanes_of};

use super::Checker;
use super::taint::{Cause, Taint, Taints};
use crate::Kind;

const ONE_BARRIER: &str =
    "move `__syncthreads()` out of the branch, so that every thread comes to the same one";
const ONE_MASK: &str = "give every lane that takes part the same mask, which names just those: take \
                        it with `__ballot_sync` before the branch";

/// What one warp's lanes have done since the block's last barrier.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The last store, atomic or other effect of each set of lanes.
    work: Vec<(Mask, u32)>,
    /// The collectives that wait for lanes, with those lanes.
    awaited: Vec<(Mask, u32)>,
    /// The shuffles among those. Their sources may yet exit without coming.
    shuffles: Vec<Shuffle>,
}

/// A shuffle as some lanes run it.
struct Shuffle {
    site: u32,
    result: Value,
    lanes: Mask,
    sources: [u8; WARP],
    /// The members that have neither come nor exited.
    absent: Mask,
}

impl Shuffle {
    /// What a shuffle reads from a lane that takes no part is undefined. Many reductions compute
    /// with that and never use the outcome, so it is only tainted.
    fn taint(&self, taints: &mut Taints, warp: usize, is_astray: impl Fn(usize, u8) -> bool) {
        let astray = lanes_of(self.lanes).filter(|&lane| is_astray(lane, self.sources[lane]));
        let astray: Mask = astray.map(|lane| 1 << lane).sum();
        if astray != 0 {
            taints.set(self.result, astray, |lane| {
                let cause = Cause::new(self.site, warp, lane, self.sources[lane].into());
                Taint { spoilt: true, ..Taint::new(u32::MAX.into(), cause) }
            });
        }
    }
}

impl Arrivals {
    pub(super) fn clear(&mut self) {
        self.work.clear();
        self.awaited.clear();
        self.shuffles.clear();
    }

    /// Whether a shuffle's result may yet turn out to be undefined.
    #[inline]
    pub(super) fn has_open_shuffle(&self) -> bool {
        !self.shuffles.is_empty()
    }

    /// Lanes have come to a collective, or have exited.
    #[inline]
    fn account_for(&mut self, lanes: Mask) {
        strike(&mut self.awaited, lanes);
        self.shuffles.retain_mut(|shuffle| {
            shuffle.absent &= !lanes;
            shuffle.absent != 0
        });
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
            self.report(Kind::WarpMask, site, None, thread, |_, finding| {
                finding.help = ONE_MASK.into();
                (message, String::new())
            });
        }

        // Members that are not here may come to the same collective elsewhere, or go round it.
        let named =
            if one_mask { first } else { lanes_of(mask).fold(0, |all, lane| all | members[lane]) };
        let absent = named & step.live & !mask;
        let state = &mut self.warps[warp];
        let answering = state.arrivals.awaited.iter().any(|(lanes, _)| lanes & mask != 0);
        state.arrivals.account_for(mask);
        if absent != 0 && !answering {
            state.arrivals.awaited.push((absent, site));
        }

        let is_whole_warp = one_mask && first & mask == Mask::MAX;
        if op == Collective::Shuffle && !is_whole_warp {
            let sources = step.value(inst.args[2]).b32().map(|source| (source % WARP as u32) as u8);
            let shuffle = Shuffle { site, result: inst.results[0], lanes: mask, sources, absent };
            let is_astray = |lane: usize, source| (members[lane] & step.live) >> source & 1 == 0;
            shuffle.taint(&mut state.taints, warp, is_astray);
            if absent != 0 && !answering {
                state.arrivals.shuffles.push(shuffle);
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
            let others = Some((first, other));
            self.report(Kind::BarrierDivergence, site, others, thread, |_, finding| {
                finding.help = ONE_BARRIER.into();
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
                let worker = Some((work, thread));
                self.report(Kind::BarrierDivergence, site, worker, waiter, |_, finding| {
                    finding.help = ONE_BARRIER.into();
                    let message = "some threads of the block go round this barrier and work on";
                    (message.into(), "one of them works here".into())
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
                    let thread = self.thread(warp, absent.trailing_zeros() as usize);
                    let worker = Some((work, thread));
                    self.report(Kind::WarpMask, site, worker, thread, |_, finding| {
                        finding.help = ONE_MASK.into();
                        let message = format!(
                            "lanes {absent:#010x} are in the member mask, but go round this \
                             instruction"
                        );
                        (message, "they work on here".into())
                    });
                }
            }
        }

        let state = &mut self.warps[warp];
        for shuffle in &state.arrivals.shuffles {
            let gone = shuffle.absent & lanes;
            shuffle.taint(&mut state.taints, warp, |_, source| gone >> source & 1 != 0);
        }
        state.arrivals.account_for(lanes);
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
