//! The engine of a watched launch: the interpreter, with the checker and the profiler as its
//! observer.

use std::sync::{Arc, Mutex, Weak};

use softwarp_interp::{Arrival, Observer, Site, Step};
use softwarp_ir::{Inst, Terminator};
use softwarp_machine::{Block, Engine, Fault, Footprint, Launch, Mask, Outcome};

use crate::checker::{CheckedLaunch, Checker};
use crate::profile::{Counter, Profile};
use crate::{Program, lock};

/// Observers between blocks. They are boxed because the interpreter takes them so.
#[allow(clippy::vec_box)]
type Idle = Mutex<Vec<Box<BlockObserver>>>;

/// When it is dropped, its observers hand in their counts.
pub(crate) struct ObservedLaunch<'a> {
    pub(crate) program: &'a Arc<Program>,
    pub(crate) checked: Option<Arc<CheckedLaunch>>,
    pub(crate) profile: Option<&'a Arc<Mutex<Profile>>>,
    pub(crate) idle: Arc<Idle>,
}

impl Engine for ObservedLaunch<'_> {
    fn name(&self) -> &str {
        self.program.interpreter.name()
    }

    fn footprint(&self) -> Footprint {
        self.program.interpreter.footprint()
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        let idle = lock(&self.idle).pop();
        let mut observer = idle.unwrap_or_else(|| {
            Box::new(BlockObserver {
                program: Arc::clone(self.program),
                checker: self
                    .checked
                    .as_ref()
                    .map(|checked| Checker::new(Arc::clone(self.program), Arc::clone(checked))),
                counter: self
                    .profile
                    .map(|profile| Counter::new(Arc::clone(self.program), Arc::clone(profile))),
                home: Arc::downgrade(&self.idle),
            })
        });
        observer.check(|checker| checker.begin(launch, block.number));
        self.program.interpreter.run_observed(launch, block, observer)
    }
}

pub(crate) struct BlockObserver {
    program: Arc<Program>,
    checker: Option<Checker>,
    counter: Option<Counter>,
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
        self.check(|checker| checker.before(step, inst, site))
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

    fn exited(&mut self, warp: usize, lanes: Mask) {
        self.check(|checker| checker.exited(warp, lanes));
    }

    fn faulted(&mut self, site: Site, fault: &Fault) {
        self.check(|checker| checker.faulted(site, fault));
    }

    fn ended(self: Box<Self>, _: &Outcome) {
        if let Some(home) = self.home.upgrade() {
            lock(&home).push(self);
        }
    }
}
