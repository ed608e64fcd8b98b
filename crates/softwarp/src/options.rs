//! Settings of the CPU device.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How the CPU runs kernels. Every engine gives the same results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Interpret a kernel until compiling it would pay, and always where there is no LLVM.
    #[default]
    Auto,
    /// Always interpret.
    Interpreter,
    /// Always compile. A kernel that cannot be compiled is an error.
    Jit,
}

/// Settings for [`Device::cpu_with`](crate::Device::cpu_with).
///
/// What is not set here comes from its `SOFTWARP_*` environment variable, or else has its default.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    pub(crate) engine: Option<Engine>,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) exact: Option<bool>,
    pub(crate) stats: Option<bool>,
    pub(crate) perf_map: Option<bool>,
    pub(crate) no_cache: bool,
    pub(crate) shuttle_warps: bool,
    pub(crate) check: Option<bool>,
    pub(crate) strict: Option<bool>,
    pub(crate) schedule: Option<u64>,
    pub(crate) profile: Option<bool>,
    pub(crate) suppressions: Option<PathBuf>,
    pub(crate) report: Option<PathBuf>,
    pub(crate) on_output: Option<Handler<[u8]>>,
    pub(crate) on_advice: Option<Handler<str>>,
}

type Handler<T> = Arc<dyn Fn(&T) + Send + Sync>;

impl Options {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the engine, in place of `SOFTWARP_ENGINE`.
    #[must_use]
    pub fn engine(mut self, engine: Engine) -> Self {
        self.engine = Some(engine);
        self
    }

    /// Sets how many threads run blocks, in place of `SOFTWARP_THREADS`. With one, every run gives
    /// the same bits.
    #[must_use]
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Stops any launch that runs for longer than `limit`, in place of `SOFTWARP_TIMEOUT`.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Gives approximate instructions and matrix sums an H100's exact bits, at a cost in speed, in
    /// place of `SOFTWARP_EXACT`. Otherwise they are within the bounds of the PTX manual.
    #[must_use]
    pub fn exact(mut self, on: bool) -> Self {
        self.exact = Some(on);
        self
    }

    /// Lists each kernel's launches, time, engine and compile time, in place of `SOFTWARP_STATS`.
    /// The table goes where advice does, when the device is closed.
    #[must_use]
    pub fn stats(mut self, on: bool) -> Self {
        self.stats = Some(on);
        self
    }

    /// Tells Linux's `perf` the names of compiled kernels, in place of `SOFTWARP_PERF_MAP`.
    #[must_use]
    pub fn perf_map(mut self, on: bool) -> Self {
        self.perf_map = Some(on);
        self
    }

    /// Neither reads nor writes the disk cache of compiled kernels, as with `CUDA_CACHE_DISABLE=1`.
    #[must_use]
    pub fn without_cache(mut self) -> Self {
        self.no_cache = true;
        self
    }

    /// Moves warps between the engines as often as it can. It is for softwarp's own tests, and is
    /// no part of the API.
    #[doc(hidden)]
    #[must_use]
    pub fn shuttle_warps(mut self) -> Self {
        self.shuttle_warps = true;
        self
    }

    /// Looks for memory bugs and races, in place of `SOFTWARP_CHECK`. Kernels then run on the
    /// interpreter.
    ///
    /// [`Device::findings`](crate::Device::findings) gives what was found. Where only the variable
    /// asks for checks, findings also go where advice does.
    #[must_use]
    pub fn check(mut self, on: bool) -> Self {
        self.check = Some(on);
        self
    }

    /// Checks, and also reports races between `volatile` accesses and locks that are taken without
    /// a fence, in place of `SOFTWARP_STRICT`.
    #[must_use]
    pub fn strict(mut self, on: bool) -> Self {
        self.strict = Some(on);
        self
    }

    /// Runs streams, blocks and warps in another legal order, with late asynchronous copies, in
    /// place of `SOFTWARP_SCHEDULE`. One seed always gives the same order. Kernels then run on the
    /// interpreter, on one thread.
    #[must_use]
    pub fn schedule(mut self, seed: u64) -> Self {
        self.schedule = Some(seed);
        self
    }

    /// Counts what each line does, for [`Device::profile`](crate::Device::profile), in place of
    /// `SOFTWARP_PROFILE`.
    #[must_use]
    pub fn profile(mut self, on: bool) -> Self {
        self.profile = Some(on);
        self
    }

    /// Leaves out the findings that a suppression file matches, in place of `SOFTWARP_SUPPRESS`.
    #[must_use]
    pub fn suppressions(mut self, file: impl Into<PathBuf>) -> Self {
        self.suppressions = Some(file.into());
        self
    }

    /// Keeps a JSON file up to date with the findings and the profile, in place of
    /// `SOFTWARP_REPORT`.
    #[must_use]
    pub fn report(mut self, file: impl Into<PathBuf>) -> Self {
        self.report = Some(file.into());
        self
    }

    /// Gives what kernels `printf` to `handler`, on any thread, in place of the standard output.
    #[must_use]
    pub fn on_output(mut self, handler: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        self.on_output = Some(Arc::new(handler));
        self
    }

    /// Gives advice, such as how to get the JIT where it is missing, to `handler` in place of the
    /// standard error.
    #[must_use]
    pub fn on_advice(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_advice = Some(Arc::new(handler));
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("engine", &self.engine)
            .field("threads", &self.threads)
            .field("timeout", &self.timeout)
            .field("exact", &self.exact)
            .finish_non_exhaustive()
    }
}
