//! Which engine runs a kernel.

use softwarp_interp::Interpreter;
use softwarp_ir as ir;
use softwarp_lower::{Image, Placement};
use softwarp_machine::{Launch, Simd};

use crate::{Engine, Error, Runtime, Settings};

/// The engines of one runtime.
pub(crate) struct Engines {
    choice: Engine,
    simd: Simd,
}

/// A kernel, ready to run.
pub(crate) struct Code {
    interpreter: Interpreter,
}

impl Engines {
    pub fn new(settings: &Settings, simd: Simd) -> Result<Self, Error> {
        Ok(Self { choice: settings.engine, simd })
    }

    /// Lowers a kernel. It is called once, on the thread that first launches the kernel, which gets the error.
    pub fn prepare(&self, image: &Image, index: usize, placement: Placement<'_>) -> Result<Code, Error> {
        let refuse = |reason: String| Error::Unsupported { kernel: image.kernels()[index].name.clone(), reason };
        if self.choice == Engine::Jit {
            return Err(refuse("this build has no JIT".to_owned()));
        }
        let program = image.lower(index, placement, softwarp_lower::Options::default())?;
        let kernel = ir::Kernel::new(program, ir::Options::default()).map_err(|error| refuse(error.to_string()))?;
        Ok(Code { interpreter: Interpreter::new(&kernel, self.simd) })
    }

    /// Waits for whatever must not be running when the process exits.
    pub fn shut_down(&self) {}
}

impl Code {
    /// Runs a launch to its end, when its stream gets there. An error sticks to the context.
    pub fn run(&self, runtime: &Runtime, launch: &Launch) -> Result<(), Error> {
        runtime.timed(&launch.stop, || runtime.pool().run(&self.interpreter, launch))
    }
}
