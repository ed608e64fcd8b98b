//! Runs a cluster on one host thread. A launch without clusters has one CTA in each.

use std::hash::{DefaultHasher, Hasher};

use super::livelock::{self, LivelockFinder};
use super::placement::Context;
use super::shuffle::{MAX_PARKINGS, MAX_SPINNING_PASSES, shuffled};
use super::warps::{Activity, CtaScheduler, Halt};
use super::{CompiledCode, Engine, Event, Interpret};
use crate::{Cta, Fault, FaultKind, Footprint, Launch, Storage};

/// After this many passes in which warps spun, the cluster is parked or tested for a livelock.
const SPINNING_PASSES: u32 = 4;

/// How a cluster's turn ended.
pub(super) enum Outcome {
    /// All of its threads exited.
    Done,
    /// It may be waiting for something outside it.
    Parked,
    /// A seeded schedule lets other clusters run for a while.
    Preempted,
    /// It saw that [`Launch::stop`] is raised.
    Stopped,
    /// A thread faulted.
    Fault(Box<Fault>),
}

/// The CTAs of a cluster. When they have ended, it serves the next cluster.
pub(super) struct Cluster<I: Engine, C: Engine> {
    /// Its number in the grid.
    pub number: u64,
    ctas: Vec<CtaScheduler<I, C>>,
    warps: usize,
    /// How often a seeded schedule has parked it.
    parkings: u32,
}

impl<I: Interpret, C: CompiledCode> Cluster<I, C> {
    pub fn new() -> Self {
        Self { number: 0, ctas: Vec::new(), warps: 0, parkings: 0 }
    }

    /// Makes room for a launch. On failure, gives the bytes that the system refused.
    pub fn prepare(&mut self, launch: &Launch, footprint: Footprint) -> Result<(), u64> {
        self.warps = launch.warps();
        for scheduler in &mut self.ctas {
            scheduler.placement.invalidate();
        }
        let old = self.ctas.first().map(|first| first.cta.storage());
        if old.is_some_and(|old| old.suits(launch, footprint)) {
            return Ok(());
        }
        let storage = Storage::new(launch, footprint, old.cloned())?;
        self.ctas.truncate(launch.cluster_size() as usize);
        for rank in 0..launch.cluster_size() {
            let cta = Cta::new(storage.clone(), rank);
            match self.ctas.get_mut(rank as usize) {
                Some(kept) => kept.cta = cta,
                None => self.ctas.push(CtaScheduler::new(cta)),
            }
        }
        Ok(())
    }

    /// The bytes of address space that it holds.
    pub fn reserved(&self) -> u64 {
        self.ctas.first().map_or(0, |first| first.cta.storage().reserved())
    }

    /// Becomes the cluster with this number, at the kernel's start.
    pub fn move_to(&mut self, launch: &Launch, number: u64) {
        self.number = number;
        self.parkings = 0;
        for scheduler in &mut self.ctas {
            scheduler.cta.move_to(launch, number);
            scheduler.reset(self.warps);
        }
    }

    /// Becomes the next cluster.
    #[inline]
    pub fn advance(&mut self, launch: &Launch) {
        let [only] = &mut self.ctas[..] else { return self.move_to(launch, self.number + 1) };
        self.number += 1;
        only.cta.advance(launch.grid);
        only.reset(self.warps);
    }

    /// Gives the cluster a turn.
    #[inline]
    pub fn run(&mut self, cx: &mut Context<'_, I, C>) -> Outcome {
        cx.refresh();
        let outcome = match self.run_ctas(cx) {
            Ok(outcome @ (Outcome::Parked | Outcome::Preempted)) => {
                cx.report(0);
                return outcome;
            }
            Ok(outcome) => outcome,
            Err(Halt::Stopped) => Outcome::Stopped,
            Err(Halt::Fault(fault)) => Outcome::Fault(fault),
        };
        for scheduler in &mut self.ctas {
            scheduler.placement.notify(cx, Event::Ended);
        }
        cx.report(self.ctas.len() as u64);
        outcome
    }

    #[inline]
    fn run_ctas(&mut self, cx: &mut Context<'_, I, C>) -> Result<Outcome, Halt> {
        if cx.shuffle.is_some()
            && let Some(outcome) = self.run_shuffled(cx)?
        {
            return Ok(outcome);
        }
        let mut spinning = Spinning::default();
        loop {
            let mut pass = Activity::default();
            let mut all_exited = true;
            for scheduler in &mut self.ctas {
                scheduler.run(cx, &mut pass)?;
                all_exited &= scheduler.has_exited();
            }
            if all_exited {
                return Ok(Outcome::Done);
            }
            self.unblock(cx, pass)?;
            if pass.spun && self.should_park(cx, pass, &mut spinning)? {
                return Ok(Outcome::Parked);
            }
        }
    }

    /// Gives CTAs and warps turns in a random order. Gives no outcome if they spin for so long that
    /// the plain order should take over.
    #[cold]
    fn run_shuffled(&mut self, cx: &mut Context<'_, I, C>) -> Result<Option<Outcome>, Halt> {
        let mut spinning_passes = 0;
        while spinning_passes < MAX_SPINNING_PASSES && self.parkings < MAX_PARKINGS {
            let mut pass = Activity::default();
            for rank in shuffled((1 << self.ctas.len()) - 1, cx.rng()) {
                self.ctas[rank].run_shuffled(cx, &mut pass)?;
            }
            if self.ctas.iter().all(CtaScheduler::has_exited) {
                return Ok(Some(Outcome::Done));
            }
            self.unblock(cx, pass)?;
            if pass.spun && self.take_outside_reads(cx) {
                self.parkings += 1;
                return Ok(Some(Outcome::Parked));
            }
            // One that spins keeps its turn, so that it comes to be parked or found deadlocked.
            spinning_passes += u32::from(pass.spun);
            if spinning_passes == 0 && cx.rng().bool() {
                return Ok(Some(Outcome::Preempted));
            }
        }
        Ok(None)
    }

    /// After a pass over the CTAs, ends the waits that no CTA can end by itself.
    #[inline(never)]
    fn unblock(&mut self, cx: &Context<'_, I, C>, pass: Activity) -> Result<(), Halt> {
        let mut can_go_on = pass.ran;
        if self.ctas.iter().any(CtaScheduler::has_cluster_arrivals)
            && self.ctas.iter().all(CtaScheduler::is_all_in_cluster_barrier)
        {
            for scheduler in &mut self.ctas {
                scheduler.complete_cluster_barrier(cx);
            }
            can_go_on = true;
        }
        // A warp may do anything when `try_wait` fails, even what the others are waiting for.
        if pass.spun || !can_go_on {
            for scheduler in &mut self.ctas {
                can_go_on |= scheduler.time_out();
            }
        }
        if can_go_on { Ok(()) } else { Err(self.deadlock(cx)) }
    }

    /// After a pass in which warps spun, decides whether other clusters should run.
    #[inline(never)]
    fn should_park(
        &mut self,
        cx: &Context<'_, I, C>,
        pass: Activity,
        spinning: &mut Spinning,
    ) -> Result<bool, Halt> {
        spinning.passes += 1;
        spinning.withheld |= pass.withheld;
        if spinning.passes < SPINNING_PASSES {
            return Ok(false);
        }
        spinning.passes = 0;

        if self.take_outside_reads(cx) {
            return Ok(true);
        }
        // No other cluster can help. Lanes that were held back may, once their warp parts.
        if std::mem::take(&mut spinning.withheld) {
            spinning.livelock = LivelockFinder::default();
            return Ok(false);
        }
        let warps = self.digest_warps(cx);
        if spinning.livelock.repeats(warps, || self.digest_memory(cx.launch)) {
            return Err(self.deadlock(cx));
        }
        Ok(false)
    }

    /// See [`Engine::take_outside_reads`].
    fn take_outside_reads(&mut self, cx: &Context<'_, I, C>) -> bool {
        let mut reads_outside = false;
        for scheduler in &mut self.ctas {
            reads_outside |= scheduler.placement.take_outside_reads(cx);
        }
        reads_outside
    }

    /// A hash of all within the cluster that decides what it does next.
    pub fn digest(&mut self, cx: &Context<'_, I, C>) -> u64 {
        self.digest_warps(cx) ^ self.digest_memory(cx.launch)
    }

    fn digest_warps(&mut self, cx: &Context<'_, I, C>) -> u64 {
        let mut hasher = DefaultHasher::new();
        for scheduler in &mut self.ctas {
            scheduler.digest_warps(cx, &mut hasher);
        }
        hasher.finish()
    }

    fn digest_memory(&self, launch: &Launch) -> u64 {
        let mut hasher = DefaultHasher::new();
        for scheduler in &self.ctas {
            livelock::digest_memory(&scheduler.cta, launch, &mut hasher);
        }
        hasher.finish()
    }

    /// Fails the cluster, whose threads can never all end.
    #[cold]
    fn deadlock(&mut self, cx: &Context<'_, I, C>) -> Halt {
        Halt::Fault(self.blame(cx, None))
    }

    /// The deadlock of the warp that is likeliest to be its cause. Without a `reason`, it says what
    /// that warp waits for.
    #[cold]
    pub fn blame(&mut self, cx: &Context<'_, I, C>, reason: Option<String>) -> Box<Fault> {
        let culprits = self.ctas.iter_mut().filter_map(|scheduler| {
            let culprit = scheduler.culprit(cx)?;
            Some((scheduler, culprit))
        });
        let (scheduler, (_, warp, why)) = culprits
            .min_by_key(|(_, (blame, ..))| *blame)
            .expect("a cluster that has not ended has a live warp");
        scheduler.fail(cx, warp, FaultKind::Deadlock(reason.unwrap_or(why)))
    }
}

/// What a cluster's warps have done since its turn began.
#[derive(Default)]
struct Spinning {
    /// The passes in which any spun, since the last look at them.
    passes: u32,
    /// Whether any of those held lanes back.
    withheld: bool,
    livelock: LivelockFinder,
}
