//! Which engine runs a kernel.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use softwarp_interp::Interpreter;
use softwarp_ir as ir;
use softwarp_jit::{self as jit, Geometry, Jit, Warn};
use softwarp_lower::Image;
use softwarp_machine::{
    self as machine, Block, Footprint, Launch, Outcome, Simd, demangle, isolate_from_host, lock,
};

use crate::stats::{EnginesUsed, Event, KernelStats, Stats};
use crate::tiers::{Tiering, Variant};
use crate::{Engine, Error, Notice, Runtime, Settings};

/// A kernel keeps its compiled code for this many shapes of block.
const MAX_VARIANTS: usize = 64;

/// The engines of one runtime.
pub(crate) struct Engines {
    choice: Engine,
    pub numerics: ir::Numerics,
    pub jit: Jit,
    /// Present under `--stats`.
    pub stats: Option<Stats>,
    /// Whether the user has heard why kernels are interpreted.
    advised: AtomicBool,
}

/// A kernel, ready to run.
pub(crate) struct Code {
    kernel: Arc<ir::Kernel>,
    /// Why the JIT will not take it, where that was known without trying.
    refusal: Option<jit::Error>,
    interpreter: OnceLock<Interpreter>,
    variants: Mutex<Vec<Arc<Variant>>>,
    stats: Option<Arc<KernelStats>>,
}

impl Engines {
    pub fn new(settings: &Settings, simd: Simd, warn: Warn) -> Self {
        Self {
            choice: settings.engine,
            numerics: if settings.exact { ir::Numerics::Exact } else { ir::Numerics::Fast },
            jit: Jit::new(settings.jit.clone(), simd, warn),
            stats: settings.stats.then(Stats::default),
            advised: AtomicBool::new(false),
        }
    }

    /// Lowers a kernel. The thread that first launches it does that, and gets the error.
    pub fn prepare(&self, image: &Image, index: usize) -> Result<Code, Error> {
        let name = &image.kernels()[index].name;
        let options = softwarp_lower::Options { numerics: self.numerics, ..Default::default() };
        let program = image.lower(index, options)?;
        let kernel = ir::Kernel::new(program, ir::Options::default())
            .map_err(|error| unsupported(name, &error))?;
        let refusal = match self.choice {
            Engine::Interp => None,
            Engine::Auto | Engine::Jit => self.jit.accepts(&kernel).err(),
        };
        let stats = match (self.choice, &refusal) {
            (Engine::Jit, Some(error)) => return Err(unsupported(name, error)),
            (Engine::Interp, _) => self.never_compiled(name, "the interpreter was chosen"),
            (_, Some(error)) => self.never_compiled(name, &error.to_string()),
            (_, None) => self.stats.as_ref().map(|stats| stats.of_kernel(name)),
        };
        Ok(Code {
            kernel: Arc::new(kernel),
            refusal,
            interpreter: OnceLock::new(),
            variants: Mutex::default(),
            stats,
        })
    }

    /// The figures, if any are kept, of a kernel that stays on the interpreter for this reason.
    pub fn never_compiled(&self, name: &str, reason: &str) -> Option<Arc<KernelStats>> {
        let stats = self.stats.as_ref()?.of_kernel(name);
        stats.record(Event::NotCompiled(reason.to_owned()));
        Some(stats)
    }

    fn advise(&self, runtime: &Runtime, name: &str, error: &jit::Error) {
        if !self.advised.swap(true, Ordering::Relaxed) {
            let name = demangle(name);
            let advice = format!("`{name}` runs on the interpreter, which is slower: {error}");
            runtime.tell(Notice::Advice(&advice));
        }
    }
}

fn unsupported(kernel: &str, reason: &dyn std::error::Error) -> Error {
    Error::Unsupported { kernel: demangle(kernel).into_owned(), reason: reason.to_string() }
}

impl Code {
    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    pub fn run(&self, runtime: &Runtime, launch: &Launch) -> Result<(), Error> {
        let engines = &runtime.engines;
        let name = &self.kernel.info.name;
        let may_compile = engines.choice != Engine::Interp && self.refusal.is_none();
        let variant = may_compile.then(|| self.variant(launch));
        let variant = variant.as_deref();

        if let Some(variant) = variant.filter(|_| engines.choice == Engine::Jit) {
            if variant.compiled().is_none() {
                isolate_from_host(|| variant.compile_now(&engines.jit, &launch.stop));
            }
            match variant.compiled() {
                // A kill says nothing about the kernel, and must not cost its result.
                Some(Err(jit::Error::Killed)) => {}
                Some(Err(error)) => return Err(unsupported(name, error)),
                // With no code yet, the launch has been stopped, and no block will start.
                Some(Ok(_)) | None => {}
            }
        }

        let start = self.stats.as_ref().map(|stats| (stats, Instant::now()));
        let (outcome, used) = isolate_from_host(|| self.run_blocks(runtime, variant, launch));
        if let Some((stats, start)) = start {
            stats.record_launch(start, used);
        }

        let failure = variant.and_then(Variant::compiled).and_then(Result::err);
        if let Some(error) = failure.or(self.refusal.as_ref()) {
            engines.advise(runtime, name, error);
        }
        outcome
    }

    fn run_blocks(
        &self,
        runtime: &Runtime,
        variant: Option<&Variant>,
        launch: &Launch,
    ) -> (Result<(), Error>, EnginesUsed) {
        let run = |engine: &dyn machine::Engine| {
            runtime.timed(&launch.stop, || runtime.pool().run(engine, launch))
        };
        match variant.map(|variant| (variant, variant.compiled())) {
            Some((_, Some(Ok(compiled)))) => (run(compiled), EnginesUsed::JIT),
            Some((variant, None)) => {
                let threads = runtime.pool().threads();
                let tiering = Tiering::new(variant, &runtime.engines.jit, launch, threads);
                let outcome = run(&Tiered { code: self, runtime, variant, tiering: &tiering });
                let used = EnginesUsed {
                    interpreter: tiering.used_interpreter(),
                    jit: tiering.used_compiled_code(),
                };
                (outcome, used)
            }
            Some((_, Some(Err(_)))) | None => {
                (run(self.interpreter(runtime)), EnginesUsed::INTERPRETER)
            }
        }
    }

    fn interpreter(&self, runtime: &Runtime) -> &Interpreter {
        self.interpreter.get_or_init(|| Interpreter::new(&self.kernel, runtime.simd()))
    }

    fn variant(&self, launch: &Launch) -> Arc<Variant> {
        let geometry = Geometry::new(launch.grid, launch.block);
        let mut variants = lock(&self.variants);
        if let Some(variant) = variants.iter().find(|variant| variant.geometry == geometry) {
            return variant.clone();
        }
        if variants.len() == MAX_VARIANTS {
            variants.remove(0);
        }
        let variant = Arc::new(Variant::new(&self.kernel, geometry, self.stats.clone()));
        variants.push(variant.clone());
        variant
    }
}

/// Runs each block on the best engine that there is when it starts.
struct Tiered<'a> {
    code: &'a Code,
    runtime: &'a Runtime,
    variant: &'a Variant,
    tiering: &'a Tiering<'a>,
}

impl machine::Engine for Tiered<'_> {
    fn name(&self) -> &str {
        &self.code.kernel.info.name
    }

    fn footprint(&self) -> Footprint {
        Footprint::of(&self.code.kernel)
    }

    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome {
        if let Some(Ok(compiled)) = self.variant.compiled() {
            return compiled.run_block(launch, block);
        }
        let interpreter = self.code.interpreter(self.runtime);
        let start = Instant::now();
        let outcome = interpreter.run_block(launch, block);
        self.tiering.interpreted(start.elapsed(), 1);
        outcome
    }
}
