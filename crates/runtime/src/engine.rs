//! Which engine runs a kernel.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use softwarp_interp::Interpreter;
use softwarp_ir as ir;
use softwarp_jit::{self as jit, Geometry, Jit};
use softwarp_lower::Image;
use softwarp_machine::{self as machine, Launch, Simd};

use crate::tiers::{Tiered, Variant};
use crate::{Engine, Error, Llvm, Notice, Runtime, Settings, lock};

/// A kernel keeps its compiled code for this many shapes of block.
const MOST_VARIANTS: usize = 64;

/// The engines of one runtime.
pub(crate) struct Engines {
    choice: Engine,
    pub numerics: ir::Numerics,
    pub jit: Arc<Jit>,
    /// Whether the user has heard why kernels are interpreted.
    advised: AtomicBool,
}

/// A kernel, ready to run.
pub(crate) struct Code {
    kernel: Arc<ir::Kernel>,
    interpreter: OnceLock<Interpreter>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

impl Engines {
    pub fn new(settings: &Settings, simd: Simd) -> Result<Self, Error> {
        let library = match &settings.llvm {
            Llvm::Search => jit::Library::Search,
            Llvm::Path(path) => jit::Library::At(path.clone()),
            Llvm::None => jit::Library::Off,
        };
        Ok(Self {
            choice: settings.engine,
            numerics: if settings.exact { ir::Numerics::Exact } else { ir::Numerics::Fast },
            jit: Arc::new(Jit::new(simd, library)),
            advised: AtomicBool::new(false),
        })
    }

    /// Lowers a kernel. It is called once, on the thread that first launches the kernel, which gets the error.
    pub fn prepare(&self, image: &Image, index: usize) -> Result<Code, Error> {
        let refuse = |reason: String| Error::Unsupported {
            kernel: image.kernels()[index].name.clone(),
            reason,
        };
        let options = softwarp_lower::Options { numerics: self.numerics, ..Default::default() };
        let program = image.lower(index, options)?;
        let kernel = ir::Kernel::new(program, ir::Options::default())
            .map_err(|error| refuse(error.to_string()))?;
        if self.choice == Engine::Jit {
            self.jit.accepts(&kernel).map_err(|error| refuse(error.to_string()))?;
        }
        Ok(Code {
            kernel: Arc::new(kernel),
            interpreter: OnceLock::new(),
            variants: Mutex::default(),
        })
    }

    fn advise(&self, runtime: &Runtime, name: &str, error: &jit::Error) {
        if !self.advised.swap(true, Ordering::Relaxed) {
            runtime.tell(Notice::Advice(&format!(
                "`{name}` runs on the interpreter, which is slower: {error}"
            )));
        }
    }
}

impl Code {
    fn variant(&self, launch: &Launch) -> Arc<Variant> {
        let (geometry, mut variants) =
            (Geometry::new(launch.grid, launch.block), lock(&self.variants));
        variants.iter().find(|variant| variant.geometry == geometry).cloned().unwrap_or_else(|| {
            if variants.len() == MOST_VARIANTS {
                variants.remove(0);
            }
            let variant = Arc::new(Variant::new(&self.kernel, geometry));
            variants.push(variant.clone());
            variant
        })
    }

    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    pub fn run(&self, runtime: &Runtime, launch: &Launch) -> Result<(), Error> {
        let (engines, name) = (&runtime.engines, &self.kernel.info.name);
        let run = |engine: &dyn machine::Engine| {
            runtime.timed(&launch.stop, || runtime.pool().run(engine, launch))
        };
        let interpreter =
            || self.interpreter.get_or_init(|| Interpreter::new(&self.kernel, runtime.simd()));
        if engines.choice == Engine::Interp {
            return run(interpreter());
        }
        let variant = self.variant(launch);
        if engines.choice == Engine::Jit {
            return match variant.compile(&engines.jit, &launch.stop) {
                Some(Ok(compiled)) => run(compiled),
                Some(Err(error)) => {
                    Err(Error::Unsupported { kernel: name.clone(), reason: error.to_string() })
                }
                // The launch is stopped, so no block will start.
                None => run(interpreter()),
            };
        }
        if variant.compiled().is_none()
            && let Err(error) = engines.jit.available()
        {
            engines.advise(runtime, name, &error);
            return run(interpreter());
        }
        let outcome = match variant.compiled() {
            Some(Ok(compiled)) => run(compiled),
            Some(Err(_)) => run(interpreter()),
            None => run(&Tiered::new(&variant, &engines.jit, &interpreter, launch)),
        };
        if let Some(Err(error)) = variant.compiled() {
            engines.advise(runtime, name, error);
        }
        outcome
    }
}
