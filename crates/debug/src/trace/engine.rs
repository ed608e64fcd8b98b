//! The engine that the scheduler runs for a pass: the interpreter, with the pass as its tracer.

use std::sync::{Arc, Mutex, PoisonError};

use softwarp_interp::{self as interp, Verdict};
use softwarp_ir::{Barrier, GroupBarrier};
use softwarp_machine::{
    Cta, Engine, Event, Fault, Interpret, InterpreterOnly, Launch, Mask, OnStall, Pool, StopReason,
    Warp, WarpState, Yield, lanes_of, lock,
};

use super::follow::Point;
use super::goal::Goal;
use super::history::{Epoch, Saved};
use super::{Exit, Pass, Role, Running, Session, Status};

/// The rest of a launch goes back to full speed only if it has about this many points. Until then,
/// its history is worth more than the time.
const WORTH_HANDING_OVER: u64 = 1 << 23;

/// Runs a pass until its launch ends or it has an [`Exit`].
pub(super) fn run(pass: Pass, on_stall: OnStall<'_>) -> (Pass, Result<(), Box<Fault>>) {
    let session = pass.session.clone();
    let is_live = pass.is_live();
    let mut launch = session.launch.clone();
    launch.clusters_done = pass.clusters_done;
    if !is_live {
        launch.stop = Arc::default();
        launch.services = Arc::default();
    }
    let engine = Tracing { session: session.clone(), is_live, pass: Mutex::new(pass) };
    let tiers = InterpreterOnly { kernel: session.lowered(), interpreter: &engine };
    // A pool of its own has no storage left from other launches.
    let outcome = Pool::new(1).run(&tiers, &launch, on_stall);

    let mut pass = engine.pass.into_inner().unwrap_or_else(PoisonError::into_inner);
    if outcome.is_ok() && pass.exit.is_none() {
        pass.running.mask = 0;
        pass.arrive(&Point::End, None);
    }
    (pass, outcome)
}

struct Tracing {
    session: Arc<Session>,
    is_live: bool,
    pass: Mutex<Pass>,
}

#[derive(Default)]
struct State {
    inner: interp::State,
    /// The CTA's slot among the pass's threads.
    slot: usize,
}

impl Tracing {
    /// Only the live pass is shown to observers.
    fn inner(&self) -> &dyn Interpret<State = interp::State> {
        if self.is_live { &*self.session.engine } else { self.session.engine.interpreter() }
    }
}

impl Engine for Tracing {
    type State = State;

    fn prepare(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        self.inner().prepare(&mut state.inner, launch, cta);
    }

    fn start(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        self.inner().start(&mut state.inner, launch, cta);
        state.slot = lock(&self.pass).begin_cta(launch, cta);
    }

    fn run_warp(&self, state: &mut State, warp: Warp<'_>) -> Yield {
        let pass = &mut *lock(&self.pass);
        let interpreter = self.session.engine.interpreter();
        let mut yielded = Yield::Stopped;
        if pass.exit.is_none() {
            pass.running =
                Running { slot: state.slot, cta: warp.cta.number, warp: warp.number, mask: 0 };
            pass.begin_turn();
            yielded = interpreter.trace_warp(&mut state.inner, warp, pass);
            if self.is_live {
                yielded = self.session.engine.after_turn(warp, yielded);
            }
        }
        if !matches!(yielded, Yield::Stopped) {
            pass.end_turn(&yielded, interpreter.idle_lanes(&state.inner, warp.number));
        }
        if pass.exit.is_some() {
            warp.launch.stop.raise(StopReason::Interrupted);
            return Yield::Stopped;
        }
        yielded
    }

    fn deliver_votes(&self, state: &mut State, warp: Warp<'_>, votes: u32) {
        self.inner().deliver_votes(&mut state.inner, warp, votes);
    }

    fn save(&self, state: &mut State, warp: Warp<'_>) -> WarpState {
        self.inner().save(&mut state.inner, warp)
    }

    fn take_outside_reads(&self, state: &mut State) -> bool {
        let pass = &mut *lock(&self.pass);
        // A replay skips `malloc`, which counts as such a read.
        let is_parked = pass.input(self.inner().take_outside_reads(&mut state.inner).into()) != 0;
        pass.history.has_parked |= is_parked;
        pass.threads[state.slot].is_parked = is_parked;
        is_parked
    }
}

impl Interpret for Tracing {
    fn adopt(&self, state: &mut State, warp: Warp<'_>, saved: &WarpState) {
        self.inner().adopt(&mut state.inner, warp, saved);
    }

    fn part_lanes(&self, state: &mut State, warp: Warp<'_>) {
        self.inner().part_lanes(&mut state.inner, warp);
    }

    fn is_in_lockstep(&self, state: &State, warp: usize) -> bool {
        self.inner().is_in_lockstep(&state.inner, warp)
    }

    fn stop_at_entries(&self, state: &mut State) {
        self.inner().stop_at_entries(&mut state.inner);
    }

    fn notify(&self, state: &mut State, event: Event<'_>) {
        self.inner().notify(&mut state.inner, event);
        let pass = &mut *lock(&self.pass);
        match event {
            Event::Completed(_, warps) | Event::GroupCompleted(_, warps) => {
                pass.stop_at_findings(None);
                pass.release(state.slot, warps);
            }
            Event::Faulted(_, fault) => pass.stop_at_fault(fault),
            Event::Ended => pass.end_cta(state.slot),
        }
    }
}

impl Pass {
    fn begin_cta(&mut self, launch: &Launch, cta: &Cta) -> usize {
        if self.threads.is_empty() {
            self.between_clusters(launch, cta);
        }
        if self.is_live() {
            self.history.began.insert(cta.number, self.clock.time + 1);
        }
        self.threads.begin(launch, cta)
    }

    /// Takes or checks a checkpoint, at a time when no thread is alive.
    fn between_clusters(&mut self, launch: &Launch, cta: &Cta) {
        let time = self.clock.time;
        let Role::Live { may_hand_over } = self.role else {
            let epoch = &self.history.epochs[self.history.epoch_of(time + 1)];
            if epoch.clusters_done == self.clusters_done {
                cta.restore_shared(&epoch.shared);
                if !self.clock.agrees_with(epoch.start) {
                    self.exit = Some(Exit::Drifted);
                }
            }
            return;
        };
        self.stops = self.session.kernel.stops();
        let traced = self.clusters_done - launch.clusters_done;
        let left = launch.blocks() / u64::from(launch.cluster_size()) - self.clusters_done;
        let is_long = traced > 0 && (time / traced).saturating_mul(left) > WORTH_HANDING_OVER;
        let is_free = matches!(self.goal, Goal::Continue) && self.stops.is_empty();
        if may_hand_over && is_long && is_free && !self.history.has_parked {
            self.exit = Some(Exit::HandOver);
        } else if self.history.wants_checkpoint(time) {
            self.history.begin(Epoch {
                start: self.clock,
                clusters_done: self.clusters_done,
                inputs: self.inputs,
                shared: cta.save_shared(),
                overwritten: Saved::default(),
                surfaces: Vec::new(),
            });
        }
    }

    fn end_cta(&mut self, slot: usize) {
        // A cluster's CTAs all end together.
        if self.threads[slot].cta.rank() == 0 && self.exit.is_none() {
            self.clusters_done += 1;
        }
        self.threads.end(slot);
        self.goal.note_progress();
    }

    fn begin_turn(&mut self) {
        self.threads[self.running.slot].is_parked = false;
        let warp = self.warp_mut();
        if warp.status != Status::Spinning {
            warp.status = Status::Ready;
        }
    }

    fn end_turn(&mut self, yielded: &Yield, idle: impl Iterator<Item = interp::Idle>) {
        let warp = self.warp_mut();
        warp.idle.clear();
        warp.idle.extend(idle);
        warp.status = match *yielded {
            Yield::Barrier(arrival) if arrival.kind != Barrier::Arrive => {
                Status::Barrier(arrival.id)
            }
            Yield::Group(barrier) if barrier != GroupBarrier::ClusterArrive => {
                Status::Group(barrier)
            }
            Yield::Mbarrier { address, .. } => Status::Mbarrier(address),
            Yield::Spin { .. } => Status::Spinning,
            Yield::Preempted | Yield::Fault(_) => warp.status,
            _ => Status::Ready,
        };
        if let Yield::Fault(fault) = yielded {
            return self.stop_at_fault(fault);
        }
        // Lanes that have just exited are still shown at a finding about them.
        if self.stop_at_findings(None) == Verdict::Proceed {
            let warp = self.warp_mut();
            warp.live = warp.idle.iter().fold(0, |live, path| live | path.mask);
            self.running.mask = 0;
        }
    }

    fn release(&mut self, slot: usize, warps: Mask) {
        for number in lanes_of(warps) {
            let status = &mut self.threads[slot].warps[number].status;
            if matches!(status, Status::Barrier(_) | Status::Group(_)) {
                *status = Status::Ready;
            }
        }
    }
}
