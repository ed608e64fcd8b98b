//! What all contexts share: memory, threads, the scheduler and the engines.

use std::fmt;
use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use softwarp_check::Monitor;
use softwarp_machine::{Fault, Memory, Pool, Simd, Stop, StopReason};

use crate::engine::Engines;
use crate::scheduler::{Scheduler, Scope};
use crate::stats::Stats;
use crate::watchdog::Watchdog;
use crate::work::Work;
use crate::{Error, Settings, limits, lock};

/// How long shutting down waits for work that does not heed the request to stop, such as a host
/// function.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);

/// Something for the user to see. The runtime prints nothing by itself.
#[derive(Clone, Copy, Debug)]
pub enum Notice<'a> {
    /// What kernels have printed.
    Printed(&'a [u8]),
    /// A context has failed. Its next wait returns the same error.
    Failed(&'a Error),
    /// Something that would make runs better, such as installing LLVM.
    Advice(&'a str),
    /// Findings, or a profile.
    Watched(&'a str),
    /// The table of the kernels that ran.
    Stats(&'a str),
}

impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Printed(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Failed(error) => error.fmt(f),
            Self::Advice(text) | Self::Watched(text) | Self::Stats(text) => text.fmt(f),
        }
    }
}

/// The CPU, ready to run kernels.
pub struct Runtime {
    settings: Settings,
    simd: Simd,
    memory: Arc<Memory>,
    pool: Pool,
    pub(crate) scheduler: Arc<Scheduler<Work>>,
    pub(crate) engines: Engines,
    pub(crate) graph_memory_use: crate::graph_memory::Use,
    watchdog: Option<Watchdog>,
    monitor: Option<Monitor>,
    pub(crate) debugger: Option<Arc<softwarp_debug::Agent>>,
    /// Each context's flag.
    stops: Mutex<Vec<Weak<Stop>>>,
    listener: Arc<dyn Fn(Notice<'_>) + Send + Sync>,
    next_id: AtomicU64,
}

impl Runtime {
    /// Reserves the device's memory. Any thread may call `listener`.
    pub fn new(
        settings: Settings,
        listener: impl Fn(Notice<'_>) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        let simd = settings.simd.unwrap_or_else(Simd::detect);
        if simd > Simd::detect() {
            let expected = format!("no wider than this processor's {}", Simd::detect().name());
            return Err(Error::Setting {
                name: "SOFTWARP_SIMD",
                value: simd.name().to_owned(),
                expected,
            });
        }
        let threads = settings
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let memory = Arc::new(Memory::with_spare_addresses(settings.spare_addresses)?);
        let listener = Arc::new(listener);
        // A compilation or a worker may outlive the runtime, and must then say nothing.
        let weak_listener = Arc::downgrade(&listener);
        let warn = Arc::new(move |warning: &str| {
            if let Some(listener) = weak_listener.upgrade() {
                listener(Notice::Advice(warning));
            }
        });
        let engines = Engines::new(&settings, simd, warn.clone());
        let scheduler = Scheduler::new(settings.watch.schedule, move |error| {
            warn(&format!(
                "cannot start a thread for a stream ({error}), so work runs only while the program \
                 waits; raise `ulimit -u` or `ulimit -v`"
            ));
        });
        let start_monitor = || Monitor::new(settings.watch.clone(), &memory, simd);
        let monitor = settings.watch.watches().then(start_monitor).transpose()?;
        let printer = listener.clone();
        let print = move |bytes: &[u8]| printer(Notice::Printed(bytes));
        let connect = |path| crate::debugged::connect(path, monitor.as_ref(), print);
        Ok(Arc::new(Self {
            simd,
            debugger: settings.debugger.as_deref().map(connect).transpose()?,
            monitor,
            memory,
            pool: Pool::new(threads),
            scheduler,
            engines,
            graph_memory_use: Default::default(),
            watchdog: settings.timeout.map(Watchdog::new).transpose()?,
            stops: Mutex::default(),
            listener,
            next_id: AtomicU64::new(1),
            settings,
        }))
    }

    /// What it was started with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The widest vector instructions in use.
    pub fn simd(&self) -> Simd {
        self.simd
    }

    /// The compiler.
    pub fn jit(&self) -> &softwarp_jit::Jit {
        &self.engines.jit
    }

    /// The memory of all devices.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// The checker and the profiler, if either is on.
    pub fn monitor(&self) -> Option<&Monitor> {
        self.monitor.as_ref()
    }

    /// Tells the checker, if it looks for leaks, that the chosen allocations were never freed.
    pub fn report_leaks(&self, chosen: impl Fn(u64) -> bool) {
        if let Some(monitor) = &self.monitor {
            monitor.find_leaks(chosen);
        }
    }

    /// The threads that run kernels.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// How many multiprocessors a device reports: by default, one for each thread.
    pub fn multiprocessors(&self) -> u32 {
        let threads = self.pool.threads().min(limits::MAX_MULTIPROCESSORS as usize) as u32;
        // Libraries divide the count by a cluster's size, and a grid of no clusters cannot launch.
        let has_clusters = self.settings.capability >= limits::Capability::HOPPER;
        let least = if has_clusters { limits::MAX_CLUSTER } else { 1 };
        self.settings.multiprocessors.unwrap_or(threads.max(least))
    }

    /// Waits for all that any context has been given.
    pub fn finish(&self) {
        self.wait(Scope::Everything);
    }

    /// Stops every context's kernels, now and until the context's fault is cleared.
    pub fn interrupt(&self) {
        for stop in lock(&self.stops).iter().filter_map(Weak::upgrade) {
            stop.raise(StopReason::Interrupted);
        }
    }

    /// Stops what is running, drops what is pending, and waits for kernels, so that the process can
    /// exit.
    pub fn shut_down(&self) {
        if self.streams().is_some() {
            // Work that the program never waited for has its bugs too.
            self.scheduler.advance(Scope::Everything);
        }
        // A program that exits without waiting must not take a stopped launch from under the user.
        if self.debugger.is_some() {
            self.finish();
        }
        // Closing comes first, so that no pending job starts as the interrupted ones end.
        self.scheduler.close(Duration::ZERO);
        self.interrupt();
        self.scheduler.close(SHUTDOWN_LIMIT);
        self.report_at_end();
    }

    fn report_at_end(&self) {
        if let Some(table) = self.engines.stats.as_ref().and_then(Stats::take_table) {
            self.tell(Notice::Stats(&table));
        }
        if let Some(text) = self.monitor().and_then(Monitor::finish) {
            self.tell(Notice::Watched(&text));
        }
    }

    pub(crate) fn tell(&self, notice: Notice<'_>) {
        (self.listener)(notice);
    }

    /// Runs a launch within the time limit.
    pub(crate) fn timed(
        &self,
        stop: &Arc<Stop>,
        run: impl FnOnce() -> Result<(), Box<Fault>>,
    ) -> Result<(), Error> {
        self.within_limit(stop, || Ok(run()?))
    }

    /// Runs any work within the time limit, which it must heed by looking at `stop`.
    pub(crate) fn within_limit(
        &self,
        stop: &Arc<Stop>,
        run: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        match &self.watchdog {
            Some(watchdog) => watchdog.watch(stop, run),
            None => run(),
        }
    }

    pub(crate) fn fresh_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn register_stop(&self, stop: &Arc<Stop>) {
        let mut stops = lock(&self.stops);
        stops.retain(|stop| stop.strong_count() > 0);
        stops.push(Arc::downgrade(stop));
    }

    pub(crate) fn overlaps_device(&self, range: Range<u64>) -> bool {
        let device = self.memory.reserved();
        range.start < device.end && device.start < range.end
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Every job keeps the runtime alive, so there is none to wait for but perhaps the one that
        // is dropping it.
        self.scheduler.close(Duration::ZERO);
        self.report_at_end();
    }
}
