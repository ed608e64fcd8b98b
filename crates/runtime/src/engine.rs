//! Which engine runs a kernel.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use softwarp_interp::Interpreter;
use softwarp_ir as ir;
use softwarp_jit::{self as jit, Compiled, Geometry, Jit, Warn};
use softwarp_lower::Image;
use softwarp_machine::{
    InterpreterOnly, Launch, OnStall, Simd, Tiers, demangle, isolate_from_host, lock,
};

use crate::prepared::Prepared;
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

/// A kernel that the interpreter and the JIT run, with no observer.
pub(crate) struct Code {
    kernel: Arc<ir::Kernel>,
    /// Why the JIT will not take it, where that was known without trying.
    refusal: Option<jit::Error>,
    interpreter: OnceLock<Interpreter>,
    /// Most kernels have only this variant, which is found without a lock.
    first_variant: OnceLock<Arc<Variant>>,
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

    /// A kernel as the engines take it.
    pub fn lower(&self, image: &Image, index: usize) -> Result<ir::Kernel, Error> {
        let options = softwarp_lower::Options { numerics: self.numerics, ..Default::default() };
        let program = image.lower(index, options)?;
        ir::Kernel::new(program, ir::Options::default())
            .map_err(|error| unsupported(&image.kernels()[index].name, &error))
    }

    /// Readies a kernel. The thread that first launches it does that, and gets the error.
    pub fn prepare(&self, image: &Image, index: usize) -> Result<Code, Error> {
        let name = &image.kernels()[index].name;
        let kernel = self.lower(image, index)?;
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
            first_variant: OnceLock::new(),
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

pub(crate) fn unsupported(kernel: &str, reason: &dyn std::error::Error) -> Error {
    Error::Unsupported { kernel: demangle(kernel).into_owned(), reason: reason.to_string() }
}

impl Prepared for Code {
    fn run(&self, runtime: &Runtime, launch: &Launch, on_stall: OnStall<'_>) -> Result<(), Error> {
        let engines = &runtime.engines;
        let name = &self.kernel.info.name;
        let may_compile = engines.choice != Engine::Interp && self.refusal.is_none();
        let variant = may_compile.then(|| self.variant(launch)).transpose()?;
        let variant = variant.as_deref().map(Arc::as_ref);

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
        let (outcome, used) =
            isolate_from_host(|| self.run_blocks(runtime, variant, launch, on_stall));
        if let Some((stats, start)) = start {
            stats.record_launch(start, used);
        }

        let failure = variant.and_then(Variant::compiled).and_then(Result::err);
        if let Some(error) = failure.or(self.refusal.as_ref()) {
            engines.advise(runtime, name, error);
        }
        outcome
    }
}

impl Code {
    fn run_blocks(
        &self,
        runtime: &Runtime,
        variant: Option<&Variant>,
        launch: &Launch,
        on_stall: OnStall<'_>,
    ) -> (Result<(), Error>, EnginesUsed) {
        let pool = runtime.pool();
        let Some(variant) = variant else {
            let decode = || Interpreter::new(Arc::clone(&self.kernel), runtime.simd());
            let interpreter = self.interpreter.get_or_init(decode);
            let tiers = InterpreterOnly { kernel: &self.kernel, interpreter };
            let outcome = runtime.timed(&launch.stop, || pool.run(&tiers, launch, on_stall));
            return (outcome, EnginesUsed::INTERPRETER);
        };

        let start_tiering = || Tiering::new(variant, &runtime.engines.jit, launch, pool.threads());
        let tiering = variant.compiled().is_none().then(start_tiering);
        let tiers = Tiered { runtime, variant, tiering: tiering.as_ref() };
        let outcome = runtime.timed(&launch.stop, || pool.run(&tiers, launch, on_stall));
        let used = match tiering {
            Some(tiering) => EnginesUsed {
                interpreter: tiering.used_interpreter(),
                jit: tiering.used_compiled_code(),
            },
            None if tiers.compiled().is_some() => EnginesUsed::JIT,
            None => EnginesUsed::INTERPRETER,
        };
        (outcome, used)
    }

    /// The kernel as specialised for a launch's shape of block.
    fn variant(&self, launch: &Launch) -> Result<Cow<'_, Arc<Variant>>, Error> {
        let geometry = Geometry::new(launch.grid, launch.block);
        if let Some(first) = self.first_variant.get().filter(|first| first.geometry == geometry) {
            return Ok(Cow::Borrowed(first));
        }
        let mut variants = lock(&self.variants);
        if let Some(variant) = variants.iter().find(|variant| variant.geometry == geometry) {
            return Ok(Cow::Owned(variant.clone()));
        }
        if variants.len() == MAX_VARIANTS {
            variants.remove(0);
        }
        let kernel = isolate_from_host(|| self.kernel.specialised(geometry))
            .map_err(|error| unsupported(&self.kernel.info.name, &error))?;
        let variant = Arc::new(Variant::new(Arc::new(kernel), geometry, self.stats.clone()));
        variants.push(variant.clone());
        self.first_variant.get_or_init(|| variant.clone());
        Ok(Cow::Owned(variant))
    }
}

/// A variant's engines, for one launch.
struct Tiered<'a> {
    runtime: &'a Runtime,
    variant: &'a Variant,
    /// Present if the launch starts before it is known whether there will be compiled code.
    tiering: Option<&'a Tiering<'a>>,
}

impl Tiers for Tiered<'_> {
    type Interpreter = Interpreter;
    type Compiled = Compiled;

    fn kernel(&self) -> &ir::Kernel {
        self.variant.kernel()
    }

    fn interpreter(&self) -> &Interpreter {
        self.variant.interpreter(self.runtime.simd())
    }

    fn compiled(&self) -> Option<&Compiled> {
        self.variant.compiled()?.ok()
    }

    fn interpreted(&self, time: Duration, ctas_ended: u64) {
        if let Some(tiering) = self.tiering {
            tiering.interpreted(time, ctas_ended);
        }
    }

    fn deoptimised(&self) {
        self.variant.record(Event::Deoptimised);
    }

    fn shuttles(&self) -> bool {
        self.runtime.settings().shuttle_warps
    }
}
