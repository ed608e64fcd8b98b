//! The flags that say how the CPU runs kernels. Each has a `SOFTWARP_*` variable that the libraries
//! read too.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use softwarp::Options;
use softwarp_runtime::Engine;

/// Shared by every command that runs kernels.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Engine")]
pub(crate) struct EngineFlags {
    /// How the CPU runs kernels [default: auto]
    #[arg(long, value_parser = engine_parser())]
    pub(crate) engine: Option<Engine>,

    /// How many threads run blocks [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,

    /// Stop kernels that run for longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub(crate) timeout: Option<Duration>,

    /// Give approximations and matrix sums an H100's exact bits, which is slower
    #[arg(long)]
    pub(crate) exact: bool,

    /// At the end, list each kernel's launches, time, engine and compile time
    #[arg(long)]
    pub(crate) stats: bool,

    /// Tell `perf` the names of compiled kernels, in /tmp/perf-PID.map
    #[arg(long)]
    pub(crate) perf_map: bool,
}

fn engine_parser() -> impl TypedValueParser<Value = Engine> {
    let describe = |engine: Engine| {
        PossibleValue::new(engine.name()).help(match engine {
            Engine::Auto => "Interpret a kernel until compiling it would pay",
            Engine::Interp => "Always interpret",
            Engine::Jit => "Always compile, and fail where that cannot be done",
        })
    };
    PossibleValuesParser::new(Engine::ALL.map(describe)).map(|name| {
        Engine::ALL.into_iter().find(|engine| engine.name() == name).expect("one of the values")
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}

impl EngineFlags {
    /// The library's options for these flags.
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::new();
        if let Some(engine) = self.engine {
            options = options.engine(match engine {
                Engine::Auto => softwarp::Engine::Auto,
                Engine::Interp => softwarp::Engine::Interpreter,
                Engine::Jit => softwarp::Engine::Jit,
            });
        }
        if let Some(threads) = self.threads {
            options = options.threads(threads);
        }
        if let Some(timeout) = self.timeout {
            options = options.timeout(timeout);
        }
        if self.exact {
            options = options.exact(true);
        }
        if self.stats {
            options = options.stats(true);
        }
        if self.perf_map {
            options = options.perf_map(true);
        }
        options
    }
}
