//! Watches all the launches of one device, and delivers the results.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use softwarp_ir as ir;
use softwarp_machine::{Fault, InterpreterOnly, Launch, Memory, OnStall, Pool, Simd};

use crate::checker::{Buffers, CheckedLaunch};
use crate::disorder::Disorder;
use crate::log::Log;
use crate::profile::Profile;
use crate::streams::Streams;
use crate::watch::ObservedLaunch;
use crate::{Config, Error, Program, PtxText, Report, lock, report};

/// The unused bytes around each variable. It is no round number, so that no constant in a kernel is
/// likely to equal a variable's address by chance.
const PADDING: u32 = 4432;
/// Those around each local variable of a kernel that has a stack or large frames.
const NARROW_PADDING: u32 = 32;
/// Frames are large if with [`PADDING`] they take more bytes than this.
const LARGE_FRAMES: u32 = 64 << 10;
/// Between launches, results are saved for at most a twentieth of the time.
const SAVING_SHARE: u32 = 20;

/// The unused bytes that lowering should leave around variables.
#[derive(Clone, Copy, Debug)]
pub struct Padding {
    /// In shared memory.
    pub shared: u32,
    /// In local memory.
    pub local: u32,
}

/// The checker and the profiler of one device.
pub struct Monitor {
    config: Config,
    simd: Simd,
    buffers: Arc<Buffers>,
    log: Arc<Log>,
    /// Present if kernels are checked.
    streams: Option<Arc<Streams>>,
    profile: Arc<Mutex<Profile>>,
    launches: AtomicU64,
    next_save: Mutex<Instant>,
    finished: AtomicBool,
}

impl Monitor {
    /// Starts to watch `memory`. The files that `config` names are written at once, so that a bad
    /// path shows now.
    pub fn new(config: Config, memory: &Memory, simd: Simd) -> Result<Self, Error> {
        let mut monitor = Self {
            log: Arc::new(Log::new(&config)?),
            config,
            simd,
            buffers: Arc::default(),
            streams: None,
            profile: Arc::default(),
            launches: AtomicU64::new(1),
            next_save: Mutex::new(Instant::now()),
            finished: AtomicBool::new(false),
        };
        if monitor.config.checks() {
            let streams = Streams::new(monitor.buffers.clone(), monitor.log.clone());
            memory.watch(streams.clone());
            monitor.streams = Some(streams);
        }
        monitor.save()?;
        Ok(monitor)
    }

    /// What it was started with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The checker of what happens outside launches, if kernels are checked.
    #[inline]
    pub fn streams(&self) -> Option<&Arc<Streams>> {
        self.streams.as_ref()
    }

    /// Gives an allocation a name for findings to use.
    pub fn name(&self, address: u64, name: &str) {
        self.buffers.name(address, name.to_owned());
    }

    /// Tells the profile of a kernel that may never be launched, so that its lines count as not
    /// covered.
    pub fn declare(&self, program: &ir::Program, texts: &[Arc<PtxText>]) {
        lock(&self.profile).declare(program, texts);
    }

    /// Tells the profile why some places of a kernel would be slow in compiled code.
    pub fn note_slow_places(
        &self,
        kernel: &ir::Kernel,
        texts: &[Arc<PtxText>],
        remarks: Vec<(ir::Loc, String)>,
    ) {
        lock(&self.profile).note_slow_places(kernel, texts, remarks);
    }

    /// Prepares a kernel. `lower` makes its program for observers, and may be called twice.
    pub fn prepare<E: From<ir::TooLarge>>(
        &self,
        texts: &[Arc<PtxText>],
        lower: impl Fn(Padding) -> Result<ir::Program, E>,
    ) -> Result<Arc<Program>, E> {
        let build = |shared, local| {
            let padding = if self.config.checks() {
                Padding { shared, local }
            } else {
                Padding { shared: 0, local: 0 }
            };
            let program = lower(padding)?;
            let rows = self.config.profiles().then(|| lock(&self.profile).declare(&program, texts));
            let kernel = ir::Kernel::new(program, ir::Options { observed: true })?;
            Ok::<_, E>((kernel, rows.unwrap_or_default()))
        };
        let (mut kernel, mut rows) = build(PADDING, PADDING)?;
        if self.config.checks() && (kernel.uses_stack || kernel.local_size > LARGE_FRAMES) {
            (kernel, rows) = build(PADDING, NARROW_PADDING)?;
        }
        Ok(Arc::new(Program::new(&kernel, texts, rows, &self.config, self.simd)))
    }

    /// Runs a launch in sight of the checker and the profiler. Call [`Monitor::news`] afterwards.
    pub fn run(
        &self,
        pool: &Pool,
        program: &Arc<Program>,
        launch: &Launch,
        on_stall: OnStall<'_>,
    ) -> Result<(), Box<Fault>> {
        self.observe(program, launch, |engine, launch| {
            let tiers = InterpreterOnly { kernel: program.kernel(), interpreter: &engine };
            pool.run(&tiers, launch, on_stall)
        })
    }

    /// As [`Monitor::run`], but a debugger runs the launch on the engine that it is given.
    pub fn run_with(
        &self,
        program: &Arc<Program>,
        launch: &Launch,
        run: impl FnOnce(Arc<dyn softwarp_interp::Traceable>, &Launch) -> Result<(), Box<Fault>>,
    ) -> Result<(), Box<Fault>> {
        self.observe(program, launch, |engine, launch| run(Arc::new(engine), launch))
    }

    /// Has `listener` called with each new finding, as soon as it is seen. Only the first is kept.
    pub fn on_finding(&self, listener: impl Fn(&crate::Finding) + Send + Sync + 'static) {
        self.log.listener.get_or_init(|| Box::new(listener));
    }

    fn observe(
        &self,
        program: &Arc<Program>,
        launch: &Launch,
        run: impl FnOnce(ObservedLaunch, &Launch) -> Result<(), Box<Fault>>,
    ) -> Result<(), Box<Fault>> {
        let serial = self.launches.fetch_add(1, Ordering::Relaxed);
        let checked = self.config.checks().then(|| {
            let buffers = Arc::clone(&self.buffers);
            Arc::new(CheckedLaunch::new(program, launch, serial, buffers, Arc::clone(&self.log)))
        });

        let mut launch = launch.clone();
        if program.kernel().uses_stack {
            // Padding, and values that no pass has removed, make each frame larger.
            launch.stack_size = launch.stack_size.max(4096).saturating_mul(3);
        }
        launch.awaits_own_blocks = checked.as_ref().is_some_and(|it| it.awaits_own_blocks(program));
        // Each launch of a run has an order of its own.
        let own_seed = |seed| Rng::with_seed(seed).u64(..) ^ Rng::with_seed(!serial).u64(..);
        launch.schedule = self.config.schedule.map(own_seed);

        let engine = ObservedLaunch {
            program: Arc::clone(program),
            checked,
            profile: self.config.profiles().then(|| Arc::clone(&self.profile)),
            disorder: launch.schedule.map(|seed| Arc::new(Mutex::new(Disorder::new(seed)))),
            idle: Arc::default(),
        };
        run(engine, &launch)
    }

    /// Saves the results if that is due, and gives the text of what the user has not been told yet.
    pub fn news(&self) -> Option<String> {
        let (findings, mut failure) = self.log.take_news();
        let mut next_save = lock(&self.next_save);
        let now = Instant::now();
        let is_due = now >= *next_save || !findings.is_empty();
        if is_due && (self.log.take_stale() || self.config.profiles()) {
            failure = failure.or(self.save().err());
            *next_save = now + (now.elapsed() * SAVING_SHARE).max(Duration::from_millis(100));
        }
        let mut text =
            if self.config.journal.is_none() { report::render(&findings) } else { String::new() };
        text.extend(failure.map(|failure| format!("{failure}\n")));
        Some(text).filter(|text| !text.is_empty())
    }

    /// Adds a finding that was made outside the checker. Call [`Monitor::news`] afterwards.
    pub fn add(&self, finding: crate::Finding) {
        self.log.add(finding);
    }

    /// Notes that a launch or other work has faulted or been stopped, so the run is not clean.
    pub fn count_failure(&self) {
        if self.config.checks() {
            self.log.count_failure();
        }
    }

    /// Reports the allocations that `chosen` picks as leaks, if leaks are looked for.
    pub fn find_leaks(&self, chosen: impl Fn(u64) -> bool) {
        if self.config.leaks {
            for leak in self.buffers.leaks(chosen) {
                self.log.add(leak);
            }
        }
    }

    /// The results so far.
    pub fn report(&self) -> Report {
        self.log.report(lock(&self.profile).clone())
    }

    /// Writes the results so far to their files.
    pub fn save(&self) -> Result<(), Error> {
        let Config { report, html, lcov, .. } = &self.config;
        match &self.log.journal {
            Some(journal) if self.config.profiles() => journal.save_profile(&lock(&self.profile)),
            None if report.is_some() || html.is_some() || lcov.is_some() => {
                self.report().save(&self.config)
            }
            _ => Ok(()),
        }
    }

    /// Looks for leaks and saves the results, once. Gives the text of what the user has not been
    /// told yet.
    pub fn finish(&self) -> Option<String> {
        if self.finished.swap(true, Ordering::Relaxed) {
            return None;
        }
        if let Some(streams) = &self.streams {
            streams.stop_watching_host();
        }
        self.find_leaks(|_| true);
        let mut text = self.news().unwrap_or_default();
        text.extend(self.save().err().map(|failure| format!("{failure}\n")));
        if self.config.journal.is_none() {
            let report = self.report();
            if self.config.profile {
                text += &report.profile.to_string();
            }
            if self.config.checks() {
                text += &report.summary();
            }
        }
        Some(text).filter(|text| !text.is_empty())
    }
}
