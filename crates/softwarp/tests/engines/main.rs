//! Runs the files in `tests/filetests`, and seeded random kernels, on the interpreter and on the JIT.
//!
//! | variable | effect |
//! |---|---|
//! | `FILETESTS=PATH` | runs this file or folder in place of `tests/filetests` |
//! | `RANDOM_KERNELS=N`, `RANDOM_SEED=N` | how many kernels to generate, and the first one's seed |
//! | `ENGINES_GPU=1` | also runs everything that should succeed on an NVIDIA GPU |

mod filetest;
mod random;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use softwarp::{Device, Engine, ErrorKind, Launch, Options};

/// Something that runs kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Runner {
    /// The reference: the interpreter on one thread.
    Interpreter,
    /// Stands in for the JIT where there is no LLVM, and still finds a test that has a race.
    ThreadedInterpreter,
    Jit,
    Gpu,
}

impl Runner {
    fn open(self, options: Options) -> softwarp::Result<Device> {
        // Turns a hang into a failure; far above what any test needs.
        let options = options.timeout(Duration::from_secs(30));
        match self {
            Self::Interpreter => {
                Device::cpu_with(&options.engine(Engine::Interpreter).threads(NonZeroUsize::MIN))
            }
            Self::ThreadedInterpreter => Device::cpu_with(&options.engine(Engine::Interpreter)),
            Self::Jit => Device::cpu_with(&options.engine(Engine::Jit)),
            Self::Gpu => Device::gpu(),
        }
    }
}

fn runners() -> Vec<Runner> {
    let try_jit = || {
        let device = Runner::Jit.open(Options::new())?;
        device
            .load(".version 8.0 .target sm_80 .entry nothing { }")?
            .kernel("nothing")?
            .launch(Launch::new(1, 1), &[])?;
        device.synchronize()
    };
    let second = match try_jit() {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            eprintln!("skipped the JIT: {error}");
            Runner::ThreadedInterpreter
        }
        _ => Runner::Jit,
    };
    [Runner::Interpreter, second]
        .into_iter()
        .chain(std::env::var_os("ENGINES_GPU").map(|_| Runner::Gpu))
        .collect()
}

fn ptx_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter(
            path.extension().is_some_and(|extension| extension == "ptx").then(|| path.to_owned()),
        );
    }
    let mut files: Vec<_> =
        path.read_dir().unwrap().flat_map(|entry| ptx_files(&entry.unwrap().path())).collect();
    files.sort();
    files
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn main() -> std::process::ExitCode {
    // Hundreds of kernels that never run again would crowd the user's own out of the cache.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("CUDA_CACHE_DISABLE", "1") };
    let arguments = Arguments::from_args();
    let runners: Arc<[Runner]> = runners().into();

    let root = std::env::var_os("FILETESTS").map_or("tests/filetests".into(), PathBuf::from);
    let files = ptx_files(&root);
    assert!(!files.is_empty(), "no .ptx file in {}", root.display());
    let mut trials = Vec::new();
    for path in files {
        let (runners, name) =
            (runners.clone(), path.strip_prefix(&root).unwrap().with_extension(""));
        trials.push(Trial::test(format!("file::{}", name.display()), move || {
            Ok(filetest::check(
                &path.display().to_string(),
                &std::fs::read_to_string(&path)?,
                &runners,
            )?)
        }));
    }

    const BATCH: u64 = 25;
    let first = number("RANDOM_SEED", 0);
    let end = first + number("RANDOM_KERNELS", 200);
    for start in (first..end).step_by(BATCH as usize) {
        let (runners, mut seeds) = (runners.clone(), start..end.min(start + BATCH));
        trials.push(Trial::test(format!("random::{seeds:?}"), move || {
            Ok(seeds.try_for_each(|seed| random::check(seed, &runners))?)
        }));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
