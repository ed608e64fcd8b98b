//! Runs random kernels in batches, each in a process of its own.
//!
//! The vector level and the cache's folder can be set only in the environment. A process also
//! confines a crash, or a GPU's fault, to its batch.

use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering;

use libtest_mimic::{Failed, Trial};

use crate::random;
use crate::runner::{ENGINE_CHANGES, Runner, Setup, vector_levels};

/// Makes this program a worker. It holds `jit` or `no-jit`, and then the seeds.
const WORKER: &str = "ENGINES_WORKER";
/// Enough launches for `auto` to look in the cache, for most kernels. That depends on the time that
/// they take to interpret.
const AUTO_LAUNCHES: usize = if cfg!(debug_assertions) { 6 } else { 12 };
const MIN_BATCH: u64 = 25;

/// One test for each batch. A seed's vector level is its remainder by the number of levels.
pub fn trials(seeds: Range<u64>, setup: Setup) -> Vec<Trial> {
    let levels = vector_levels();
    let level_count = levels.len() as u64;
    // Long runs take larger batches, which spread the cost of loading LLVM or opening a GPU.
    let batch_size = ((seeds.end - seeds.start) / 128).clamp(MIN_BATCH, 200);
    let step = batch_size * level_count;

    let mut trials = Vec::new();
    for start in seeds.clone().step_by(step as usize) {
        let range = start..seeds.end.min(start + step);
        for (remainder, level) in (0..).zip(levels.clone()) {
            let batch: Vec<_> =
                range.clone().filter(|seed| seed % level_count == remainder).collect();
            if !batch.is_empty() {
                let name = format!("random::{range:?}::{level}");
                trials.push(Trial::test(name, move || run_in_worker(&batch, &level, setup)));
            }
        }
    }
    trials
}

fn run_in_worker(seeds: &[u64], level: &str, setup: Setup) -> Result<(), Failed> {
    let mut job = String::from(if setup.has_jit { "jit" } else { "no-jit" });
    for seed in seeds {
        job += &format!(" {seed}");
    }
    let cache = format!("cache-{}-{}", std::process::id(), seeds[0]);
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(cache);

    let mut worker = Command::new(std::env::current_exe()?);
    worker.env(WORKER, job).env("SOFTWARP_SIMD", level);
    worker.env_remove("CUDA_CACHE_DISABLE").env("SOFTWARP_CACHE", &cache);
    if setup.has_gpu {
        // A context with fewer hardware queues is quicker to make.
        worker.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
        worker.env("CUDA_CACHE_PATH", cache.join("nvidia"));
    }
    let output = worker.output()?;
    let _ = std::fs::remove_dir_all(&cache);
    if output.status.success() {
        return Ok(());
    }
    let started = String::from_utf8_lossy(&output.stdout);
    let last_seed = started.lines().last().unwrap_or("none");
    let failures = String::from_utf8_lossy(&output.stderr);
    Err(format!("{failures}with SOFTWARP_SIMD={level}; {} at seed {last_seed}", output.status)
        .into())
}

/// Runs a batch if this process is a worker. Each seed goes to the standard output as it starts.
pub fn run_if_worker() -> Option<ExitCode> {
    let job = std::env::var(WORKER).ok()?;
    let mut words = job.split(' ');
    let setup = Setup::new(words.next() == Some("jit"));
    let runners = setup.runners(Runner::Auto { launches: AUTO_LAUNCHES });
    let mut status = ExitCode::SUCCESS;
    let seeds: Vec<u64> = words.map(|seed| seed.parse().expect(WORKER)).collect();
    for &seed in &seeds {
        println!("{seed}");
        if let Err(failure) = random::check(seed, &runners) {
            eprintln!("seed {seed}: {failure}");
            status = ExitCode::FAILURE;
        }
    }

    // An `auto` that only ever interprets would agree with the interpreter too.
    let changes = ENGINE_CHANGES.load(Ordering::Relaxed);
    if setup.has_jit && !setup.has_gpu {
        eprintln!("`auto` went over to compiled code {changes} times, for {} seeds", seeds.len());
        if changes == 0 && seeds.len() as u64 >= MIN_BATCH {
            status = ExitCode::FAILURE;
        }
    }
    Some(status)
}
