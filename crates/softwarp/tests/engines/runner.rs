//! The ways to run a kernel.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use softwarp::{Device, Engine, Launch, Options};

/// Turns a hang into a failure; far above what any test needs.
pub fn time_limit() -> Duration {
    Duration::from_secs(crate::number("TESTS_TIME_LIMIT", 30))
}

/// On how many devices, now closed, `auto` has run a kernel on both engines.
pub static ENGINE_CHANGES: AtomicUsize = AtomicUsize::new(0);

/// Something that runs kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// The reference: the interpreter on one thread.
    Interpreter,
    /// The checker, which must find nothing.
    Checked,
    Jit,
    /// Both engines by turns, with each warp moved from one to the other at many yield points.
    Shuttle,
    /// The default engine. With several launches, one of them may change to compiled code midway.
    Auto {
        launches: usize,
    },
    Gpu,
}

impl Runner {
    pub fn open(self, options: Options) -> softwarp::Result<Device> {
        // A context takes far longer to make than a test takes to run, so all tests share one.
        static GPU: OnceLock<softwarp::Result<Device>> = OnceLock::new();
        let options = options.timeout(time_limit());
        let options = match self {
            Self::Interpreter => options.engine(Engine::Interpreter).threads(NonZeroUsize::MIN),
            Self::Checked => options.check(true),
            Self::Jit => options.engine(Engine::Jit),
            Self::Shuttle => options.engine(Engine::Jit).shuttle_warps(),
            Self::Auto { .. } => options.engine(Engine::Auto).stats(true).on_advice(|table| {
                if table.contains("interp+jit") {
                    ENGINE_CHANGES.fetch_add(1, Ordering::Relaxed);
                }
            }),
            Self::Gpu => return GPU.get_or_init(Device::gpu).clone(),
        };
        Device::cpu_with(&options)
    }

    /// How often it launches a kernel, each time with the same arguments.
    pub fn launches(self) -> usize {
        match self {
            Self::Auto { launches } => launches,
            _ => 1,
        }
    }
}

/// What this host can run kernels on, beside the interpreter.
#[derive(Clone, Copy)]
pub struct Setup {
    pub has_jit: bool,
    pub has_gpu: bool,
}

impl Setup {
    pub fn new(has_jit: bool) -> Self {
        Self { has_jit, has_gpu: std::env::var_os("ENGINES_GPU").is_some() }
    }

    /// The reference comes first, and the JIT before `auto`, which may then use its cached code.
    pub fn runners(self, auto: Runner) -> Vec<Runner> {
        let mut runners = vec![Runner::Interpreter];
        if self.has_jit {
            runners.extend([Runner::Jit, Runner::Shuttle]);
        }
        if self.has_gpu {
            // Time on a GPU is dear, and these two can be tested anywhere.
            runners.push(Runner::Gpu);
        } else {
            runners.extend([auto, Runner::Checked]);
        }
        runners
    }
}

/// Compiles and runs an empty kernel.
pub fn try_jit() -> softwarp::Result<()> {
    let device = Runner::Jit.open(Options::new())?;
    let module = device.load(".version 8.0 .target sm_80 .entry nothing { }")?;
    module.kernel("nothing")?.launch(Launch::new(1, 1), &[])?;
    device.synchronize()
}

/// The values of `SOFTWARP_SIMD` to test: the one that is set, or all that the processor has.
pub fn vector_levels() -> Vec<String> {
    if let Ok(level) = std::env::var("SOFTWARP_SIMD") {
        return vec![level];
    }
    let all: &[&str] =
        if cfg!(target_arch = "x86_64") { &["sse2", "avx2", "avx512"] } else { &["neon"] };
    let device = Runner::Interpreter.open(Options::new()).unwrap().name();
    let widest = all.iter().position(|level| device.contains(level));
    let widest = widest.expect("a CPU device's name has its vector level");
    all[..=widest].iter().map(|&level| level.to_owned()).collect()
}
