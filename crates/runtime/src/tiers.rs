//! Moves a kernel from the interpreter to compiled code, once that pays.
//!
//! There are two steps, each taken when the interpreter's time so far, plus what the launch at hand still needs,
//! passes the step's own cost: looking in the disk cache, and compiling. One thread of the pool takes the step while the
//! others go on interpreting, and all switch at their next block. Some shapes of code take LLVM far longer than their
//! size suggests; a step that overruns is left to finish by itself, so it never holds a launch up for long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use softwarp_interp::Interpreter;
use softwarp_ir::Kernel;
use softwarp_jit::{COMPILER_STACK, Compiled, Error, Geometry, Jit, Source};
use softwarp_machine::{Block, Engine, Footprint, Launch, Outcome, Stop};

use crate::lock;

/// A cost in nanoseconds: a fixed part, and a part for each operation of the kernel.
struct Cost(u64, u64);

const LOOKING: Cost = Cost(200_000, 5_000);
const COMPILING: Cost = Cost(12_000_000, 100_000);
/// For a warp that runs through the kernel once.
const INTERPRETING: Cost = Cost(0, 4);
/// Less time than this says too little about the blocks to come.
const SAMPLE: u64 = 300_000;
/// A step has overrun when it has taken this many times its budget, and the time that a busy machine may add.
const OVERRUN: (u32, Duration) = (4, Duration::from_millis(100));

impl Cost {
    fn of(&self, operations: usize) -> u64 {
        self.0 + self.1 * operations as u64
    }
}

enum Stage {
    Untried,
    NotInCache(Box<Source>),
    /// A step is under way, or the last is done.
    Taken,
}

/// A kernel's compiled form for one geometry, or the way to it.
pub(crate) struct Variant {
    kernel: Arc<Kernel>,
    pub geometry: Geometry,
    /// The kernel's operations.
    size: usize,
    compiled: OnceLock<Result<Compiled, Error>>,
    /// The nanoseconds spent interpreting it.
    spent: AtomicU64,
    stage: Mutex<Stage>,
}

impl Variant {
    pub fn new(kernel: &Arc<Kernel>, geometry: Geometry) -> Self {
        Self {
            kernel: kernel.clone(),
            geometry,
            size: kernel.body.size(),
            compiled: OnceLock::new(),
            spent: AtomicU64::new(0),
            stage: Mutex::new(Stage::Untried),
        }
    }

    pub fn compiled(&self) -> Option<&Result<Compiled, Error>> {
        self.compiled.get()
    }

    /// Takes every step now. Gives `None` if the launch is stopped first.
    pub fn compile(
        self: &Arc<Self>,
        jit: &Arc<Jit>,
        stop: &Stop,
    ) -> Option<&Result<Compiled, Error>> {
        while self.compiled.get().is_none() && !stop.is_raised() {
            self.advance(jit, stop, u64::MAX);
            if self.compiled.get().is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.compiled.get()
    }

    /// Takes the steps that cost less than `budget`, unless another thread is at it.
    fn advance(self: &Arc<Self>, jit: &Arc<Jit>, stop: &Stop, budget: u64) {
        let Ok(mut stage) = self.stage.try_lock() else { return };
        let compiles = budget >= COMPILING.of(self.size);
        let source = match std::mem::replace(&mut *stage, Stage::Taken) {
            Stage::Untried if budget >= LOOKING.of(self.size) => None,
            Stage::NotInCache(source) if compiles => Some(source),
            unchanged => return *stage = unchanged,
        };
        drop(stage);
        // A thread of its own has the stack that LLVM needs, and can be left to finish.
        let (variant, jit, (running, ended)) = (self.clone(), jit.clone(), mpsc::channel::<()>());
        let thread = std::thread::Builder::new()
            .name("softwarp-jit".into())
            .stack_size(COMPILER_STACK)
            .spawn(move || {
                if let Some(outcome) = guarded(|| variant.step(&jit, source, compiles)).transpose()
                {
                    let _ = variant.compiled.set(outcome);
                }
                drop(running);
            });
        if let Err(error) = thread {
            let _ = self
                .compiled
                .set(Err(Error::Internal(format!("its thread could not start: {error}"))));
        }
        let (start, patience) =
            (Instant::now(), Duration::from_nanos(budget) * OVERRUN.0 + OVERRUN.1);
        while ended.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout)
            && !stop.is_raised()
            && start.elapsed() < patience
        {}
    }

    /// Looks in the cache unless that has left a `source`, and then compiles if it may.
    fn step(
        &self,
        jit: &Jit,
        source: Option<Box<Source>>,
        compiles: bool,
    ) -> Result<Option<Compiled>, Error> {
        let source = match source {
            Some(source) => source,
            None => match jit.cached(Box::new(jit.source(&self.kernel, self.geometry)?)) {
                Ok(compiled) => return Ok(Some(compiled)),
                Err(source) => source,
            },
        };
        if compiles {
            return jit.compile(*source).map(Some);
        }
        *lock(&self.stage) = Stage::NotInCache(source);
        Ok(None)
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    outcome.unwrap_or_else(|payload| {
        Err(Error::Internal(crate::Error::from_panic(&*payload).to_string()))
    })
}

/// One launch that starts before its kernel is compiled.
pub(crate) struct Tiered<'a> {
    variant: &'a Arc<Variant>,
    jit: &'a Arc<Jit>,
    interpreter: &'a (dyn Fn() -> &'a Interpreter + Sync),
    /// What the launch is thought to cost before any of it has run.
    guess: u64,
    /// The blocks interpreted so far, and their nanoseconds.
    blocks: AtomicU64,
    spent: AtomicU64,
}

impl<'a> Tiered<'a> {
    pub fn new(
        variant: &'a Arc<Variant>,
        jit: &'a Arc<Jit>,
        interpreter: &'a (dyn Fn() -> &'a Interpreter + Sync),
        launch: &Launch,
    ) -> Self {
        let guess =
            launch.blocks().saturating_mul(launch.warps() as u64 * INTERPRETING.of(variant.size));
        // Looking is quicker than the first block may be, so it comes first if the launch is not tiny.
        if guess.saturating_add(variant.spent.load(Relaxed)) >= LOOKING.of(0) / 4 {
            variant.advance(jit, &launch.stop, LOOKING.of(variant.size));
        }
        Self {
            variant,
            jit,
            interpreter,
            guess,
            blocks: AtomicU64::new(0),
            spent: AtomicU64::new(0),
        }
    }

    /// The interpreter's time so far, and what it would need for the rest of the launch.
    fn budget(&self, launch: &Launch) -> u64 {
        let (blocks, spent) = (self.blocks.load(Relaxed), self.spent.load(Relaxed));
        let rest = if spent < SAMPLE {
            self.guess
        } else {
            (spent / blocks.max(1)).saturating_mul(launch.blocks().saturating_sub(blocks))
        };
        rest.saturating_add(self.variant.spent.load(Relaxed))
    }
}

impl Engine for Tiered<'_> {
    fn name(&self) -> &str {
        &self.variant.kernel.info.name
    }

    fn footprint(&self) -> Footprint {
        Footprint::of(&self.variant.kernel)
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        if self.variant.compiled().is_none() {
            self.variant.advance(self.jit, &launch.stop, self.budget(launch));
        }
        if let Some(Ok(compiled)) = self.variant.compiled() {
            return compiled.run_block(launch, block);
        }
        let (interpreter, start) = ((self.interpreter)(), Instant::now());
        let outcome = interpreter.run_block(launch, block);
        let nanoseconds = start.elapsed().as_nanos() as u64;
        self.blocks.fetch_add(1, Relaxed);
        self.spent.fetch_add(nanoseconds, Relaxed);
        self.variant.spent.fetch_add(nanoseconds, Relaxed);
        outcome
    }
}
