//! Runs the files in `tests/filetests`, and seeded random kernels, on every engine.
//!
//! | variable | effect |
//! |---|---|
//! | `FILETESTS=PATH` | runs this file or folder in place of `tests/filetests` |
//! | `RANDOM_KERNELS=N`, `RANDOM_SEED=N` | how many kernels to generate, and the first one's seed |
//! | `RANDOM_WRITE=FOLDER` | only writes the kernels that are legal on a GPU there, for `ptxas` |
//! | `RANDOM_DIGESTS=1` | only prints a hash of each kernel's results, to compare two hosts |
//! | `SOFTWARP_SIMD=LEVEL` | runs all random kernels at this vector level, not at each in turn |
//! | `TESTS_NEED_JIT=1` | fails where there is no JIT, in place of ignoring the test `jit` |
//! | `TESTS_TIME_LIMIT=SECONDS` | how long a launch may take before it counts as hung; 30 by default |
//! | `ENGINES_GPU=1` | also runs everything that should succeed on an NVIDIA GPU |

mod batch;
mod canary;
mod filetest;
mod notation;
mod random;
mod runner;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::runner::{Runner, Setup};

fn main() -> ExitCode {
    if let Some(status) = batch::run_if_worker() {
        return status;
    }
    let first = number("RANDOM_SEED", 0);
    let seeds = first..first + number("RANDOM_KERNELS", 200);
    if let Some(folder) = std::env::var_os("RANDOM_WRITE") {
        random::write_legal(seeds, Path::new(&folder));
        return ExitCode::SUCCESS;
    }
    if std::env::var_os("RANDOM_DIGESTS").is_some() {
        random::print_digests(seeds);
        return ExitCode::SUCCESS;
    }

    // Kernels that never run again would crowd the user's own out of the cache.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("CUDA_CACHE_DISABLE", "1") };
    let arguments = Arguments::from_args();
    let jit = runner::try_jit();
    let setup = Setup::new(jit.is_ok());

    let mut trials = vec![jit_trial(jit)];
    trials.extend(file_trials(setup));
    trials.push(Trial::test("random::coverage", || Ok(random::check_coverage()?)));
    trials.extend(batch::trials(seeds, setup));
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Without a JIT the other tests compare interpreters, so its absence must show in the summary.
fn jit_trial(outcome: softwarp::Result<()>) -> Trial {
    let is_needed = std::env::var_os("TESTS_NEED_JIT").is_some();
    let is_absent = match &outcome {
        Err(error) if error.kind() == softwarp::ErrorKind::Unsupported => {
            eprintln!("no test runs on the JIT: {error}");
            true
        }
        _ => false,
    };
    Trial::test("jit", move || Ok(outcome?)).with_ignored_flag(is_absent && !is_needed)
}

fn file_trials(setup: Setup) -> Vec<Trial> {
    let root = std::env::var_os("FILETESTS").map_or("tests/filetests".into(), PathBuf::from);
    let files = ptx_files(&root);
    assert!(!files.is_empty(), "no .ptx file in {}", root.display());
    let mut trials = Vec::new();
    for path in files {
        let name = path.strip_prefix(&root).unwrap().with_extension("");
        trials.push(Trial::test(format!("file::{}", name.display()), move || {
            let text = std::fs::read_to_string(&path)?;
            let runners = setup.runners(Runner::Auto { launches: 1 });
            Ok(filetest::check(&path.display().to_string(), &text, &runners)?)
        }));
    }
    trials
}

fn ptx_files(path: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            files.extend(ptx_files(&entry.unwrap().path()));
        }
    } else if path.extension().is_some_and(|extension| extension == "ptx") {
        files.push(path.to_owned());
    }
    files.sort();
    files
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}
