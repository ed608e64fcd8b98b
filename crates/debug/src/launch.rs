//! Chooses how a launch runs: at full speed while nothing can stop it, and else under trace.
//!
//! One launch may do both in turn. It is run again under trace if it faults or is interrupted, and
//! its later blocks go back to full speed once it has no breakpoints.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use softwarp_interp::{Interpreter, Traceable};
use softwarp_ir::{self as ir, Numerics};
use softwarp_lower::{Image, Options};
use softwarp_machine::{
    Fault, FaultKind, Launch, OnStall, Simd, demangle, isolate_from_host, lock,
};

use crate::Agent;
use crate::agent::FastLaunch;
use crate::breakpoints::Stops;
use crate::program::Program;
use crate::protocol::FromAgent;
use crate::symbols::Unit;
use crate::trace::{Outcome, Purpose, Session};

/// The runtime, as the debugger needs it for one launch.
pub trait Host {
    /// Why a launch failed.
    type Error: From<Box<Fault>>;

    /// Runs a launch as if there were no debugger.
    ///
    /// # Errors
    /// The launch's.
    fn run_at_full_speed(&self, launch: &Launch) -> Result<(), Self::Error>;

    /// The fault that an error is, if it is one.
    fn fault(error: &Self::Error) -> Option<&Fault>;
}

/// A kernel under the debugger.
pub struct Kernel {
    pub(crate) agent: Arc<Agent>,
    pub(crate) image: Arc<Image>,
    pub(crate) index: usize,
    pub(crate) units: Vec<Arc<Unit>>,
    numerics: Numerics,
    simd: Simd,
    /// None if it is too large to be lowered for tracing.
    interpreter: OnceLock<Option<Arc<Interpreter>>>,
    program: OnceLock<Arc<Program>>,
    /// With the generation of the table that they were made from.
    stops: Mutex<Option<(u64, Arc<Stops>)>>,
    has_run: AtomicBool,
}

/// How a launch at full speed has ended.
enum Fast<E> {
    Ended(Result<(), E>),
    /// It was interrupted, or it faulted with this error, and has been undone.
    Undone(Option<E>),
}

impl Kernel {
    /// One of an image's kernels. It is lowered for tracing only if that is ever needed.
    pub fn new(
        agent: &Arc<Agent>,
        image: &Arc<Image>,
        index: usize,
        numerics: Numerics,
        simd: Simd,
    ) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            image: image.clone(),
            index,
            units: agent.units_of(image),
            numerics,
            simd,
            interpreter: OnceLock::new(),
            program: OnceLock::new(),
            stops: Mutex::default(),
            has_run: AtomicBool::new(false),
        })
    }

    /// Runs a launch to its end.
    ///
    /// # Errors
    /// The launch's.
    pub fn run<H: Host>(
        self: &Arc<Self>,
        host: &H,
        launch: &Launch,
        on_stall: OnStall<'_>,
    ) -> Result<(), H::Error> {
        let number = self.agent.launches.fetch_add(1, Relaxed) + 1;
        let mut rest = launch.clone();
        let mut may_stop = self.agent.is_interrupted.load(Relaxed) || !self.stops().is_empty();
        loop {
            let mut purpose = Purpose::Breakpoints;
            let mut first_error = None;
            if !may_stop || self.interpreter().is_none() {
                first_error = match self.run_fast(host, &rest, number) {
                    Fast::Ended(outcome) => return outcome,
                    Fast::Undone(error) => error,
                };
                purpose = if first_error.is_some() { Purpose::Fault } else { Purpose::Interrupt };
            }
            let engine = self.interpreter().expect("it is undone only if it can be traced");
            // Values that no pass has removed make each frame larger.
            let mut roomy = rest.clone();
            roomy.stack_size = rest.stack_size.max(4096).saturating_mul(3);
            let session = Session::new(self, engine, &roomy, number, true);
            match (self.trace(&session, purpose, on_stall), first_error) {
                (Outcome::Ended(Ok(())), Some(error)) => {
                    let why = "It did not fault when it was run again, one block at a time. That \
                               points to a race, which `--check` looks for.";
                    session.post_mortem(H::fault(&error).expect("it was undone for a fault"), why);
                    return Err(error);
                }
                (Outcome::Ended(outcome), _) => return Ok(outcome?),
                (Outcome::HandedOver { clusters_done }, _) => rest.clusters_done = clusters_done,
            }
            may_stop = false;
        }
    }

    /// Runs a launch that the checker or the profiler watches, through an engine whose kernel was
    /// lowered for the debugger too. It is always traced, as observers must see it only once.
    /// `repeats` says whether it would run the same without them.
    ///
    /// # Errors
    /// The launch's.
    pub fn run_observed(
        self: &Arc<Self>,
        engine: Arc<dyn Traceable>,
        launch: &Launch,
        repeats: bool,
        on_stall: OnStall<'_>,
    ) -> Result<(), Box<Fault>> {
        let number = self.agent.launches.fetch_add(1, Relaxed) + 1;
        let session = Session::new(self, engine, launch, number, repeats);
        match self.trace(&session, Purpose::Observers, on_stall) {
            Outcome::Ended(outcome) => outcome,
            Outcome::HandedOver { .. } => unreachable!("observers keep their launches"),
        }
    }

    fn trace(&self, session: &Arc<Session>, purpose: Purpose, on_stall: OnStall<'_>) -> Outcome {
        lock(&self.agent.activity).traced += 1;
        let outcome = isolate_from_host(|| session.run(purpose, on_stall));
        lock(&self.agent.activity).traced -= 1;
        let expired = lock(&self.agent.table).expire(session.number);
        for id in expired {
            self.agent.send(&FromAgent::Expired(id));
        }
        outcome
    }

    fn run_fast<H: Host>(
        self: &Arc<Self>,
        host: &H,
        launch: &Launch,
        number: u64,
    ) -> Fast<H::Error> {
        let agent = &self.agent;
        let is_first = !self.has_run.swap(true, Relaxed) || launch.clusters_done > 0;
        let snapshot = lock(&agent.budget).snapshot(launch, is_first);
        lock(&agent.activity).fast.push(FastLaunch {
            number,
            stop: launch.stop.clone(),
            can_repeat: snapshot.is_some(),
            is_interrupted: false,
        });
        let start = Instant::now();
        let outcome = host.run_at_full_speed(launch);
        lock(&agent.budget).earn(start.elapsed());
        let ours = lock(&agent.activity).fast.extract_if(.., |it| it.number == number).next();
        let is_interrupted = ours.is_some_and(|launch| launch.is_interrupted);

        let fault = outcome.as_ref().err().and_then(H::fault);
        let Some(fault) = fault else {
            // The flag is the whole context's, and came too late for this launch.
            if is_interrupted {
                launch.stop.clear();
            }
            return Fast::Ended(outcome);
        };
        let was_stopped = matches!(fault.kind, FaultKind::Stopped(_));
        let is_worth_a_stop = if was_stopped { is_interrupted } else { fault.thread.is_some() };
        let Some(engine) = is_worth_a_stop.then(|| self.interpreter()).flatten() else {
            return Fast::Ended(outcome);
        };
        // Undoing it would also undo any kernel that has run while it waited.
        match snapshot.filter(|_| agent.launches.load(Relaxed) == number) {
            Some(snapshot) => {
                snapshot.restore(launch);
                launch.stop.clear();
                Fast::Undone(outcome.err().filter(|_| !was_stopped))
            }
            None => {
                let why = "It ran at full speed, with no copy of memory to run it again from, so \
                           its threads are gone. Run the program again to stop with them.";
                Session::new(self, engine, launch, number, false).post_mortem(fault, why);
                Fast::Ended(outcome)
            }
        }
    }

    /// What can stop it now.
    pub(crate) fn stops(&self) -> Arc<Stops> {
        let table = lock(&self.agent.table);
        let mut cached = lock(&self.stops);
        if let Some((generation, stops)) = &*cached
            && *generation == table.generation
        {
            return stops.clone();
        }
        let program = || match self.program.get() {
            Some(program) => Some(&**program),
            None => Some(&**self.program(self.interpreter()?.kernel())),
        };
        let stops = Arc::new(isolate_from_host(|| Stops::new(&table, &self.units, program)));
        *cached = Some((table.generation, stops.clone()));
        stops
    }

    pub(crate) fn program(&self, lowered: &ir::Kernel) -> &Arc<Program> {
        self.program.get_or_init(|| {
            let program = isolate_from_host(|| Program::new(lowered, &self.units));
            for damage in self.units.iter().filter_map(|unit| unit.symbols().damage.as_ref()) {
                self.agent.note(format!(
                    "error: the debug data is damaged, so only lines and PTX registers are known: \
                     {damage}"
                ));
            }
            Arc::new(program)
        })
    }

    fn interpreter(&self) -> Option<Arc<Interpreter>> {
        let decode = || match isolate_from_host(|| self.lower()) {
            Ok(interpreter) => Some(Arc::new(interpreter)),
            Err(error) => {
                let name = demangle(&self.image.kernels()[self.index].name);
                self.agent.note(format!(
                    "error: `{name}` cannot be traced, so it will not stop: {error}"
                ));
                None
            }
        };
        self.interpreter.get_or_init(decode).clone()
    }

    fn lower(&self) -> Result<Interpreter, Box<dyn std::error::Error>> {
        let options = Options { traced: true, numerics: self.numerics, ..Options::default() };
        let program = self.image.lower(self.index, options)?;
        let kernel = ir::Kernel::new(program, ir::Options { observed: true })?;
        Ok(Interpreter::new(Arc::new(kernel), self.simd))
    }
}
