//! The engine of a watched launch: the interpreter, with the checker and the profiler as its
//! observer.

use std::sync::{Arc, Mutex, Weak};

use softwarp_interp::{Arrival, Interpreter, Observer, Site, State, Step, Traceable};
use softwarp_ir::{GroupBarrier, Inst, Terminator};
use softwarp_machine::{
    Cta, Engine, Event, Fault, Interpret, Launch, Mask, Warp, WarpState, Yield,
};

use crate::checker::{CheckedLaunch, Checker};
use crate::disorder::Disorder;
use crate::profile::{Counter, Profile};
use crate::{Program, lock};

/// Observers between blocks. They are boxed because the interpreter takes them so.
#[allow(clippy::vec_box)]
type Idle = Mutex<Vec<Box<BlockObserver>>>;

/// When it is dropped, its observers hand in their counts, and it hands in its footprint.
pub(crate) struct ObservedLaunch {
    pub(crate) program: Arc<Program>,
    pub(crate) checked: Option<Arc<CheckedLaunch>>,
    pub(crate) profile: Option<Arc<Mutex<Profile>>>,
    pub(crate) disorder: Option<Arc<Mutex<Disorder>>>,
    pub(crate) idle: Arc<Idle>,
}

impl ObservedLaunch {
    fn observer(&self) -> Box<BlockObserver> {
        let idle = lock(&self.idle).pop();
        idle.unwrap_or_else(|| {
            let program = || Arc::clone(&self.program);
            let checked = self.checked.clone();
            Box::new(BlockObserver {
                program: program(),
                checker: checked.map(|checked| Checker::new(program(), checked)),
                counter: self.profile.clone().map(|profile| Counter::new(program(), profile)),
                disorder: self.disorder.clone(),
                home: Arc::downgrade(&self.idle),
            })
        })
    }
}

impl Drop for ObservedLaunch {
    fn drop(&mut self) {
        if let Some(checked) = &self.checked {
            checked.trace.submit(&self.program);
        }
    }
}

impl Engine for ObservedLaunch {
    type State = State;

    fn prepare(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        self.program.interpreter.prepare(state, launch, cta);
    }

    fn start(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        self.program.interpreter.start(state, launch, cta);
        let mut observer = self.observer();
        observer.check(|checker| checker.begin(launch, cta));
        state.observe(observer);
    }

    fn run_warp(&self, state: &mut State, warp: Warp<'_>) -> Yield {
        self.after_turn(warp, self.program.interpreter.run_warp(state, warp))
    }

    fn deliver_votes(&self, state: &mut State, warp: Warp<'_>, votes: u32) {
        self.program.interpreter.deliver_votes(state, warp, votes);
    }

    fn save(&self, state: &mut State, warp: Warp<'_>) -> WarpState {
        self.program.interpreter.save(state, warp)
    }

    fn take_outside_reads(&self, state: &mut State) -> bool {
        self.program.interpreter.take_outside_reads(state)
    }
}

impl Traceable for ObservedLaunch {
    fn interpreter(&self) -> &Interpreter {
        &self.program.interpreter
    }

    fn after_turn(&self, warp: Warp<'_>, yielded: Yield) -> Yield {
        match &self.disorder {
            Some(disorder) => lock(disorder).after_turn(warp, yielded, &self.program.kernel().info),
            None => yielded,
        }
    }
}

impl Interpret for ObservedLaunch {
    fn adopt(&self, state: &mut State, warp: Warp<'_>, saved: &WarpState) {
        self.program.interpreter.adopt(state, warp, saved);
    }

    fn part_lanes(&self, state: &mut State, warp: Warp<'_>) {
        self.program.interpreter.part_lanes(state, warp);
    }

    fn is_in_lockstep(&self, state: &State, warp: usize) -> bool {
        self.program.interpreter.is_in_lockstep(state, warp)
    }

    fn stop_at_entries(&self, state: &mut State) {
        self.program.interpreter.stop_at_entries(state);
    }

    fn notify(&self, state: &mut State, event: Event<'_>) {
        self.program.interpreter.notify(state, event);
    }
}

pub(crate) struct BlockObserver {
    program: Arc<Program>,
    checker: Option<Checker>,
    counter: Option<Counter>,
    disorder: Option<Arc<Mutex<Disorder>>>,
    home: Weak<Idle>,
}

impl BlockObserver {
    #[inline]
    fn check<T: Default>(&mut self, call: impl FnOnce(&mut Checker) -> T) -> T {
        self.checker.as_mut().map(call).unwrap_or_default()
    }
}

impl Observer for BlockObserver {
    fn before(&mut self, step: &Step<'_>, inst: &Inst) -> bool {
        if let Some(counter) = &mut self.counter {
            counter.before(step, inst);
        }
        let site = self.program.number(step.site);
        let traces = self.check(|checker| checker.before(step, inst, site));
        if let Some(disorder) = &self.disorder {
            lock(disorder).before(step, inst, &self.program.kernel().info);
        }
        traces
    }

    fn ends_turn(&mut self) -> bool {
        self.disorder.as_ref().is_some_and(|disorder| lock(disorder).ends_turn())
    }

    fn after(&mut self, step: &Step<'_>, inst: &Inst) -> bool {
        let site = self.program.number(step.site);
        self.check(|checker| checker.after(step, inst, site))
    }

    fn leaving(&mut self, step: &Step<'_>, terminator: &Terminator) -> bool {
        let site = self.program.number(step.site);
        self.check(|checker| checker.leaving(step, terminator, site))
    }

    fn synchronised(&mut self, warp: usize, lanes: Mask) {
        self.check(|checker| checker.synchronised(warp, lanes));
    }

    fn arrived(&mut self, warp: usize, arrival: Arrival) {
        self.check(|checker| checker.arrived(warp, arrival));
    }

    fn completed(&mut self, barrier: u32, warps: Mask) {
        self.check(|checker| checker.completed(barrier, warps));
    }

    fn group_arrived(&mut self, warp: usize, barrier: GroupBarrier) {
        self.check(|checker| checker.group_arrived(warp, barrier));
    }

    fn group_completed(&mut self, barrier: GroupBarrier, warps: Mask) {
        self.check(|checker| checker.group_completed(barrier, warps));
    }

    fn exited(&mut self, warp: usize, lanes: Mask) {
        self.check(|checker| checker.exited(warp, lanes));
    }

    fn faulted(&mut self, site: Site, fault: &Fault) {
        self.check(|checker| checker.faulted(site, fault));
    }

    fn ended(self: Box<Self>) {
        if let Some(home) = self.home.upgrade() {
            lock(&home).push(self);
        }
    }
}
