//! Moves a kernel from the interpreter to compiled code, once that pays.
//!
//! There are two steps: looking in the disk cache, and compiling. [`policy`] says when each is due.
//! The threads that interpret report their time to a [`Tiering`], and whichever finds a step due
//! takes it while the others go on. None of them waits for LLVM: a later report picks the code up.

mod policy;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use softwarp_interp::Interpreter;
use softwarp_ir::Kernel;
use softwarp_jit::{Compilation, Compiled, Error, Geometry, Jit, Progress, Source};
use softwarp_machine::{Launch, Simd, Stop, lock};

use crate::stats::{Event, KernelStats};
use policy::Costs;

/// How often a launch that waits for LLVM looks whether it has been stopped.
const STOP_CHECK: Duration = Duration::from_millis(10);

/// How far a variant is on its way to compiled code.
enum Stage {
    Untried,
    /// The cache lacks it, as it did `misses` times before.
    NotInCache {
        source: Box<Source>,
        misses: u32,
    },
    Compiling(Compilation),
    /// [`Variant::compiled`] has the outcome.
    Finished,
}

/// How badly the code is wanted.
#[derive(Clone, Copy)]
enum Demand {
    /// It would have saved the interpreter this much time.
    Stake(Duration),
    /// A launch is waiting for it.
    Now,
}

/// A kernel that is specialised for one geometry, with its compiled form or the way to it.
pub(crate) struct Variant {
    kernel: Arc<Kernel>,
    /// It runs the specialised kernel too, so that a warp's values mean the same to both engines.
    interpreter: OnceLock<Interpreter>,
    pub geometry: Geometry,
    costs: Costs,
    stats: Option<Arc<KernelStats>>,
    /// The nanoseconds spent interpreting it, in all launches.
    interpreted: AtomicU64,
    stage: Mutex<Stage>,
    compiled: OnceLock<Result<Box<Compiled>, Error>>,
}

impl Variant {
    pub fn new(kernel: Arc<Kernel>, geometry: Geometry, stats: Option<Arc<KernelStats>>) -> Self {
        Self {
            costs: Costs::of(&kernel),
            kernel,
            interpreter: OnceLock::new(),
            geometry,
            stats,
            interpreted: AtomicU64::new(0),
            stage: Mutex::new(Stage::Untried),
            compiled: OnceLock::new(),
        }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn interpreter(&self, simd: Simd) -> &Interpreter {
        self.interpreter.get_or_init(|| Interpreter::new(Arc::clone(&self.kernel), simd))
    }

    /// The code, or why there will be none, once that is known.
    #[inline]
    pub fn compiled(&self) -> Option<Result<&Compiled, &Error>> {
        self.compiled.get().map(Result::as_deref)
    }

    /// Takes every step, and waits for LLVM. It gives up if the launch is stopped.
    pub fn compile_now(&self, jit: &Jit, stop: &Stop) {
        while self.compiled.get().is_none() && !stop.is_raised() {
            self.advance(&mut lock(&self.stage), jit, Demand::Now);
        }
    }

    /// Takes the steps that `demand` calls for.
    fn advance(&self, stage: &mut Stage, jit: &Jit, demand: Demand) {
        let before = std::mem::replace(stage, Stage::Finished);
        // A bug in the emitter must cost only speed.
        let stepped = panic::catch_unwind(AssertUnwindSafe(|| self.step(before, jit, demand)));
        *stage = stepped.unwrap_or_else(|payload| {
            self.fail(Error::Internal(crate::Error::from_panic(&*payload).to_string()))
        });
    }

    fn step(&self, stage: Stage, jit: &Jit, demand: Demand) -> Stage {
        match (stage, demand) {
            (Stage::Untried, Demand::Stake(stake)) if !self.costs.pays_to_look(stake) => {
                Stage::Untried
            }
            // Compiling may be due at once, and there may be no later poll.
            (Stage::Untried, _) => self.step(self.look(jit), jit, demand),
            (stage @ Stage::NotInCache { misses, .. }, Demand::Stake(stake))
                if !self.costs.pays_to_compile(stake, misses) =>
            {
                stage
            }
            (stage @ Stage::NotInCache { .. }, Demand::Stake(_)) if jit.is_busy() => {
                self.record(Event::CompilerBusy);
                stage
            }
            (Stage::NotInCache { source, .. }, _) => {
                self.record(Event::Submitted);
                Stage::Compiling(jit.compile(source))
            }
            (Stage::Compiling(compilation), Demand::Stake(_)) => {
                self.collect(jit.finish(compilation, Duration::ZERO))
            }
            (Stage::Compiling(compilation), Demand::Now) => {
                self.collect(jit.finish(compilation, STOP_CHECK))
            }
            (Stage::Finished, _) => Stage::Finished,
        }
    }

    fn look(&self, jit: &Jit) -> Stage {
        let source = match jit.source(&self.kernel, self.geometry) {
            Ok(source) => source,
            Err(error) => return self.fail(error),
        };
        match jit.cached(source) {
            Ok(compiled) => self.succeed(compiled, Event::FoundInCache),
            Err(source) => Stage::NotInCache { misses: jit.note_miss(&source), source },
        }
    }

    fn collect(&self, progress: Progress) -> Stage {
        match progress {
            Progress::Pending(compilation) => Stage::Compiling(compilation),
            Progress::Done(compiled, time) => self.succeed(compiled, Event::Compiled(time)),
            Progress::Failed(error) => self.fail(error),
        }
    }

    fn succeed(&self, compiled: Box<Compiled>, how: Event) -> Stage {
        self.record(how);
        self.compiled.get_or_init(|| Ok(compiled));
        Stage::Finished
    }

    fn fail(&self, error: Error) -> Stage {
        self.record(Event::NotCompiled(error.to_string()));
        self.compiled.get_or_init(|| Err(error));
        Stage::Finished
    }

    pub fn record(&self, event: Event) {
        if let Some(stats) = &self.stats {
            stats.record(event);
        }
    }
}

/// One launch under `auto` that starts before its kernel is compiled.
pub(crate) struct Tiering<'a> {
    variant: &'a Variant,
    jit: &'a Jit,
    /// The launch, before any of it has run.
    start: policy::Progress,
    /// What has been reported of it.
    ctas_ended: AtomicU64,
    nanoseconds: AtomicU64,
}

impl<'a> Tiering<'a> {
    /// Polls once, since a large launch is known to be worth a step before any of it has run.
    pub fn new(variant: &'a Variant, jit: &'a Jit, launch: &Launch, threads: usize) -> Self {
        let start = policy::Progress {
            ctas: launch.blocks(),
            warps_per_cta: launch.warps() as u64,
            threads: threads as u64,
            ctas_ended: 0,
            time: Duration::ZERO,
        };
        let tiering = Self { variant, jit, start, ctas_ended: 0.into(), nanoseconds: 0.into() };
        tiering.poll(start, variant.interpreted.load(Relaxed));
        tiering
    }

    /// The poll: this thread has interpreted for `time` since its last call, and ended this many
    /// CTAs. Afterwards [`Variant::compiled`] may have the code.
    ///
    /// It waits for neither LLVM nor another thread. Twice for each variant it does take a step,
    /// which the interpreter's time has then paid for.
    pub fn interpreted(&self, time: Duration, ctas_ended: u64) {
        let add = |total: &AtomicU64, amount| total.fetch_add(amount, Relaxed) + amount;
        let nanoseconds = time.as_nanos() as u64;
        let progress = policy::Progress {
            ctas_ended: add(&self.ctas_ended, ctas_ended),
            time: Duration::from_nanos(add(&self.nanoseconds, nanoseconds)),
            ..self.start
        };
        self.poll(progress, add(&self.variant.interpreted, nanoseconds));
    }

    fn poll(&self, progress: policy::Progress, nanoseconds_spent: u64) {
        let variant = self.variant;
        let stake = Duration::from_nanos(nanoseconds_spent) + variant.costs.remaining(progress);
        if let Ok(mut stage) = variant.stage.try_lock() {
            variant.advance(&mut stage, self.jit, Demand::Stake(stake));
        }
    }

    /// Whether the interpreter has run any of the launch.
    pub fn used_interpreter(&self) -> bool {
        self.nanoseconds.load(Relaxed) > 0
    }

    /// Whether compiled code has run any of it, now that it is over.
    pub fn used_compiled_code(&self) -> bool {
        matches!(self.variant.compiled(), Some(Ok(_)))
            && self.ctas_ended.load(Relaxed) < self.start.ctas
    }
}
