//! The warps of one CTA: whose turn it is, and what each waits for.
//!
//! Warps take turns in the order of their numbers, and a turn lasts until the warp yields.

use std::hash::{Hash, Hasher};

use softwarp_ir::eval::mbarrier;
use softwarp_ir::{Barrier, GroupBarrier, Site, Space};

use super::barrier::{BARRIERS, Barriers};
use super::placement::{Context, Placement};
use super::shuffle::shuffled;
use super::{Arrival, CompiledCode, Engine, Event, Interpret, Rounds, Yield, livelock};
use crate::lanes::WARPGROUP;
use crate::{Cta, FULL, Fault, FaultKind, LaneFault, Mask, WARP, lanes_of};

/// After this many budgets in one loop, lanes that spin let the rest of their warp run.
const STREAK_BEFORE_PARTING: u32 = 8;
/// Code from before Volta may count on lockstep, so its warps stay together for longer.
const STREAK_BEFORE_PARTING_PRE_VOLTA: u32 = 64;

/// Why a cluster ends before its threads have.
pub(super) enum Halt {
    Stopped,
    Fault(Box<Fault>),
}

/// What the warps have done in some turns.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    /// Any warp had a turn.
    pub ran: bool,
    /// Any warp may be spinning.
    pub spun: bool,
    /// Such a warp held back lanes that could end the wait.
    pub withheld: bool,
}

/// The phase of an `mbarrier` that a warp waits out.
#[derive(Clone, Copy, Default)]
struct Phase {
    address: u32,
    parity: u32,
}

/// Sets of a CTA's warps.
#[derive(Clone, Copy, Default, Hash)]
struct WarpSets {
    /// Those that have not exited.
    live: Mask,
    /// Those that wait at a barrier of any kind.
    blocked: Mask,
    /// Those that wait for an `mbarrier`.
    suspended: Mask,
    /// Those whose last such wait was cut short, and that have met no barrier since.
    timed_out: Mask,
    at_warpgroup_barrier: Mask,
    /// Those that have arrived in the current phase of the cluster's barrier.
    arrived_in_cluster: Mask,
    at_cluster_barrier: Mask,
    /// Those whose lanes have had to part before, and so will likely have to again.
    parted: Mask,
}

/// A CTA with all that its warps have between turns.
pub(super) struct CtaScheduler<I: Engine, C: Engine> {
    pub cta: Cta,
    pub placement: Placement<I, C>,
    sets: WarpSets,
    barriers: Barriers,
    awaited: [Phase; WARP],
}

impl<I: Interpret, C: CompiledCode> CtaScheduler<I, C> {
    pub fn new(cta: Cta) -> Self {
        Self {
            cta,
            placement: Placement::new(),
            sets: WarpSets::default(),
            barriers: Barriers::default(),
            awaited: [Phase::default(); WARP],
        }
    }

    /// Puts this many warps at the kernel's start.
    #[inline]
    pub fn reset(&mut self, warps: usize) {
        self.sets = WarpSets { live: FULL >> (WARP - warps), ..WarpSets::default() };
        self.barriers.clear();
        self.placement.reset();
    }

    #[inline]
    pub fn has_exited(&self) -> bool {
        self.sets.live == 0
    }

    /// Runs rounds of turns until no warp is ready, or one spins.
    #[inline]
    pub fn run(&mut self, cx: &mut Context<'_, I, C>, all: &mut Activity) -> Result<(), Halt> {
        while self.sets.live != 0 {
            let mut round = Activity::default();
            let first_left = self.run_together(cx, &mut round)?;
            if self.sets.live != 0 {
                self.finish_round(cx, first_left, &mut round)?;
            }
            all.ran |= round.ran;
            all.spun |= round.spun;
            all.withheld |= round.withheld;
            if round.spun || !round.ran {
                break;
            }
        }
        Ok(())
    }

    /// Gives each warp that is ready one turn, in a random order.
    pub fn run_shuffled(
        &mut self,
        cx: &mut Context<'_, I, C>,
        activity: &mut Activity,
    ) -> Result<(), Halt> {
        for warp in shuffled(self.sets.live, cx.rng()) {
            if self.wake(cx, warp) {
                activity.ran = true;
                match self.placement.run_warp(cx, cx.warp(&self.cta, warp)) {
                    Yield::Preempted => {}
                    yielded => self.finish_turn(cx, warp, yielded, activity)?,
                }
            }
        }
        Ok(())
    }

    /// Leaves the rounds to compiled code for as long as they are plain, which for most CTAs is to
    /// their end. Gives the first warp that has not had its turn in the round after those.
    #[inline]
    fn run_together(
        &mut self,
        cx: &mut Context<'_, I, C>,
        activity: &mut Activity,
    ) -> Result<usize, Halt> {
        if self.sets.blocked | self.sets.suspended | self.barriers.in_use() != 0 {
            return Ok(0);
        }
        let Some(rounds) = self.placement.run_rounds(cx, &self.cta, self.sets.live) else {
            return Ok(0);
        };
        activity.ran = true;
        match rounds {
            Rounds::Exited => {
                self.sets.live = 0;
                Ok(WARP)
            }
            Rounds::Until(last) => {
                for warp in lanes_of(self.sets.live).take_while(|&warp| warp <= last) {
                    let yielded = self.placement.last_yield(cx, warp);
                    self.finish_turn(cx, warp, yielded, activity)?;
                }
                Ok(last + 1)
            }
            Rounds::Stopped => Err(Halt::Stopped),
            Rounds::Fault(fault) => Err(Halt::Fault(fault)),
        }
    }

    /// Gives a turn to each warp from `first` on that is ready when its time comes.
    #[inline(never)]
    fn finish_round(
        &mut self,
        cx: &mut Context<'_, I, C>,
        first: usize,
        activity: &mut Activity,
    ) -> Result<(), Halt> {
        for warp in lanes_of(self.sets.live).skip_while(|&warp| warp < first) {
            if self.wake(cx, warp) {
                activity.ran = true;
                let yielded = self.placement.run_warp(cx, cx.warp(&self.cta, warp));
                self.finish_turn(cx, warp, yielded, activity)?;
            }
        }
        Ok(())
    }

    /// Whether a warp can run. One whose `mbarrier` has left its phase now can.
    fn wake(&mut self, cx: &Context<'_, I, C>, warp: usize) -> bool {
        let bit = 1 << warp;
        if self.sets.suspended & bit != 0 && self.unfinished_phase(cx, warp).is_none() {
            self.sets.suspended &= !bit;
            self.sets.timed_out &= !bit;
        }
        (self.sets.blocked | self.sets.suspended) & bit == 0
    }

    /// The `mbarrier` that a warp last waited for, if it is still in that phase.
    fn unfinished_phase(&self, cx: &Context<'_, I, C>, warp: usize) -> Option<u64> {
        let Phase { address, parity } = self.awaited[warp];
        let generic = Space::Shared.window() + u64::from(address);
        let object = cx.warp(&self.cta, warp).read(0, generic, 8).ok()?;
        (object >> mbarrier::PHASE == u64::from(parity)).then_some(object)
    }

    /// Deals with a warp's yield. After some kinds the same turn goes on.
    #[inline(never)]
    fn finish_turn(
        &mut self,
        cx: &mut Context<'_, I, C>,
        warp: usize,
        mut yielded: Yield,
        activity: &mut Activity,
    ) -> Result<(), Halt> {
        let bit = 1 << warp;
        loop {
            match yielded {
                Yield::Preempted => {
                    cx.report(0);
                    cx.refresh();
                }
                Yield::Diverged => self.placement.deoptimise(cx, cx.warp(&self.cta, warp)),
                Yield::Spin { streak, withheld } => {
                    activity.spun = true;
                    if !(withheld && self.should_part(cx, warp, streak)) {
                        activity.withheld |= withheld;
                        return Ok(());
                    }
                    self.sets.parted |= bit;
                    self.placement.part_lanes(cx, cx.warp(&self.cta, warp));
                }
                Yield::Mbarrier { address, parity } => {
                    self.awaited[warp] = Phase { address, parity };
                    self.sets.suspended |= bit;
                    return Ok(());
                }
                Yield::Barrier(arrival) => return self.arrive(cx, warp, arrival),
                Yield::Group(barrier) => {
                    self.arrive_in_group(cx, warp, barrier);
                    return Ok(());
                }
                Yield::Exited => {
                    self.exit(cx, warp);
                    return Ok(());
                }
                Yield::Stopped => return Err(Halt::Stopped),
                Yield::Fault(fault) => return Err(Halt::Fault(fault)),
            }
            yielded = self.placement.run_warp(cx, cx.warp(&self.cta, warp));
        }
    }

    /// Whether lanes that spin have had long enough to show that other warps end their wait.
    fn should_part(&self, cx: &Context<'_, I, C>, warp: usize, streak: u32) -> bool {
        let enough = match cx.tiers.kernel().info.target {
            ..70 => STREAK_BEFORE_PARTING_PRE_VOLTA,
            _ => STREAK_BEFORE_PARTING,
        };
        streak >= enough || self.sets.parted >> warp & 1 != 0
    }

    fn exit(&mut self, cx: &Context<'_, I, C>, warp: usize) {
        self.sets.live &= !(1 << warp);
        // The barriers may have been waiting for just this warp.
        for id in lanes_of(self.barriers.in_use()) {
            self.complete_barrier(cx, id);
        }
        self.complete_warpgroup(cx, warp);
    }

    fn arrive(
        &mut self,
        cx: &Context<'_, I, C>,
        warp: usize,
        arrival: Arrival,
    ) -> Result<(), Halt> {
        let id = arrival.id;
        if id >= BARRIERS {
            let why = format!("there is no barrier {id}: a block has barriers 0 to 15");
            return Err(Halt::Fault(self.fail(cx, warp, FaultKind::IllegalInstruction(why))));
        }
        self.sets.timed_out &= !(1 << warp);
        if arrival.kind != Barrier::Arrive {
            self.sets.blocked |= 1 << warp;
        }
        self.barriers.arrive(warp, arrival);
        self.complete_barrier(cx, id as usize);
        Ok(())
    }

    /// Lets the warps at a numbered barrier go on, if no more are needed.
    fn complete_barrier(&mut self, cx: &Context<'_, I, C>, id: usize) {
        let Some(count) = self.barriers.try_complete(id, self.sets.live) else { return };
        self.sets.blocked &= !count.waiting;
        self.placement.notify(cx, Event::Completed(id as u32, count.waiting));
        for warp in lanes_of(count.counting) {
            self.placement.deliver_votes(cx, cx.warp(&self.cta, warp), count.votes);
        }
    }

    fn arrive_in_group(&mut self, cx: &Context<'_, I, C>, warp: usize, barrier: GroupBarrier) {
        let bit = 1 << warp;
        match barrier {
            GroupBarrier::Warpgroup => {
                self.sets.blocked |= bit;
                self.sets.at_warpgroup_barrier |= bit;
                self.complete_warpgroup(cx, warp);
            }
            GroupBarrier::ClusterArrive => self.sets.arrived_in_cluster |= bit,
            // The warp passes if the phase that it arrived in is over already.
            GroupBarrier::ClusterWait => {
                let waiting = self.sets.arrived_in_cluster & bit;
                self.sets.blocked |= waiting;
                self.sets.at_cluster_barrier |= waiting;
            }
        }
    }

    /// Lets the warpgroup of `warp` go on, if all of it is at its barrier.
    fn complete_warpgroup(&mut self, cx: &Context<'_, I, C>, warp: usize) {
        let group: Mask = ((1 << WARPGROUP) - 1) << (warp - warp % WARPGROUP);
        let waiting = self.sets.at_warpgroup_barrier & group;
        if waiting != 0 && waiting == self.sets.live & group {
            self.sets.at_warpgroup_barrier &= !waiting;
            self.sets.blocked &= !waiting;
            self.placement.notify(cx, Event::GroupCompleted(GroupBarrier::Warpgroup, waiting));
        }
    }

    /// Whether any warp has arrived at the cluster's barrier.
    pub fn has_cluster_arrivals(&self) -> bool {
        self.sets.arrived_in_cluster != 0
    }

    /// Whether the cluster's barrier needs none of its warps.
    pub fn is_all_in_cluster_barrier(&self) -> bool {
        self.sets.live & !self.sets.arrived_in_cluster == 0
    }

    /// Starts the next phase of the cluster's barrier.
    pub fn complete_cluster_barrier(&mut self, cx: &Context<'_, I, C>) {
        let arrived = std::mem::take(&mut self.sets.arrived_in_cluster);
        self.sets.blocked &= !std::mem::take(&mut self.sets.at_cluster_barrier);
        self.placement.notify(cx, Event::GroupCompleted(GroupBarrier::ClusterWait, arrived));
    }

    /// Ends each wait for an `mbarrier`, as `try_wait`'s time limit does. Says if there was any.
    pub fn time_out(&mut self) -> bool {
        let suspended = std::mem::take(&mut self.sets.suspended);
        self.sets.timed_out |= suspended;
        suspended != 0
    }

    /// Adds all that decides what the CTA does next, beside its memory.
    pub fn digest_warps(&mut self, cx: &Context<'_, I, C>, hasher: &mut impl Hasher) {
        self.sets.hash(hasher);
        self.barriers.hash(hasher);
        for warp in lanes_of(self.sets.live) {
            let saved = self.placement.save(cx, cx.warp(&self.cta, warp));
            livelock::digest_warp(&saved, cx.tiers.kernel(), hasher);
        }
    }

    /// In a cluster that cannot go on, the warp of this CTA that is likeliest to be the cause,
    /// with how likely that is, and what it waits for.
    pub fn culprit(&self, cx: &Context<'_, I, C>) -> Option<(Blame, usize, String)> {
        let waits = lanes_of(self.sets.live).map(|warp| {
            let (blame, why) = self.describe_wait(cx, warp);
            (blame, warp, why)
        });
        waits.min_by_key(|&(blame, ..)| blame)
    }

    fn describe_wait(&self, cx: &Context<'_, I, C>, warp: usize) -> (Blame, String) {
        let bit = 1 << warp;
        if let Some((id, count)) = self.barriers.holding(warp) {
            let needed = count.needed(self.sets.live);
            let arrived = count.arrived;
            let why = format!("barrier {id} needs {needed} warps, but only {arrived} can arrive");
            return (Blame::Barrier, why);
        }
        if self.sets.at_warpgroup_barrier & bit != 0 {
            let why = "not all warps of the warpgroup come to this instruction";
            return (Blame::Warpgroup, why.to_owned());
        }
        if self.sets.at_cluster_barrier & bit != 0 {
            let why = "not all threads of the cluster arrive at its barrier";
            return (Blame::Cluster, why.to_owned());
        }
        if self.sets.timed_out & bit != 0
            && let Some(object) = self.unfinished_phase(cx, warp)
        {
            let address = self.awaited[warp].address;
            return (Blame::Mbarrier, livelock::describe_mbarrier(address, object));
        }
        let group = if cx.launch.cluster_size() > 1 { "cluster" } else { "block" };
        (
            Blame::Loop,
            format!("this loop waits for a change that no thread of its {group} can make"),
        )
    }

    /// Faults a warp at the instruction where it last yielded.
    #[cold]
    pub fn fail(&mut self, cx: &Context<'_, I, C>, warp: usize, kind: FaultKind) -> Box<Fault> {
        let warp = cx.warp(&self.cta, warp);
        let saved = self.placement.save(cx, warp);
        let path = &saved.paths[0];
        // The lanes are just past that instruction, unless they are at the head of a loop.
        let site = Site { index: path.site.index.saturating_sub(1), ..path.site };
        let kernel = cx.tiers.kernel();
        let lane = path.mask.trailing_zeros() as usize;
        let fault = warp.locate(LaneFault { lane, kind }, &kernel.info, site.loc(kernel));
        self.placement.notify(cx, Event::Faulted(site, &fault));
        fault
    }
}

/// What a stuck warp waits for, from the likeliest cause of a deadlock to its likeliest victim.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blame {
    Mbarrier,
    Loop,
    Warpgroup,
    Barrier,
    Cluster,
}
