//! A thread that supervises a run: it shows progress, and ends the process on Ctrl-C or at the time
//! limit.
//!
//! Ending the process is the one way to stop a kernel that works on a GPU too.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use softwarp_runtime::lock;

const TICK: Duration = Duration::from_millis(20);
/// The CPU device stops a late launch itself and can say where it was, so it gets this long to go
/// first.
const GRACE: Duration = Duration::from_millis(500);
/// How long an output that is being written may hold up the exit.
const LAST_WRITE: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Default)]
struct State {
    signal: Arc<AtomicUsize>,
    done: AtomicU64,
    running: Mutex<Option<Running>>,
    /// Held while a file is written, so that an exit leaves no temporary file behind.
    writing: Mutex<()>,
}

struct Running {
    total: u64,
    started: Instant,
    next_report: Duration,
    /// Whether the terminal's last line is ours.
    drawn: bool,
}

/// The handle through which a run tells the thread how far it is.
pub(crate) struct Supervisor(Arc<State>);

impl Supervisor {
    /// Starts the thread. Where the system has none to spare, signals keep their default effect.
    pub(crate) fn start(limit: Option<Duration>, quiet: bool) -> Self {
        let state = Arc::new(State::default());
        let watched = state.clone();
        let thread = std::thread::Builder::new().name("supervisor".into()).spawn(move || {
            loop {
                std::thread::sleep(TICK);
                watched.tick(limit, quiet);
            }
        });
        if thread.is_ok() {
            for signal in [SIGINT, SIGTERM] {
                let _ = signal_hook::flag::register_usize(
                    signal,
                    state.signal.clone(),
                    signal as usize,
                );
            }
        }
        Self(state)
    }

    /// Runs `steps`, which make `total` launches, under the time limit and with progress shown.
    pub(crate) fn during<T>(&self, total: u64, steps: impl FnOnce() -> T) -> T {
        self.0.done.store(0, Relaxed);
        let next_report = report_interval().max(Duration::from_secs(1));
        *lock(&self.0.running) =
            Some(Running { total, started: Instant::now(), next_report, drawn: false });
        let result = steps();
        if let Some(mut running) = lock(&self.0.running).take() {
            running.erase();
        }
        result
    }

    pub(crate) fn launched(&self) {
        self.0.done.fetch_add(1, Relaxed);
    }

    /// Runs `write` with the progress line out of the way, and without being cut short.
    pub(crate) fn writing<T>(&self, write: impl FnOnce() -> T) -> T {
        let _held = lock(&self.0.writing);
        if let Some(running) = &mut *lock(&self.0.running) {
            running.erase();
        }
        write()
    }
}

/// A terminal's line is redrawn often; a log gets a line now and then.
fn report_interval() -> Duration {
    Duration::from_millis(if std::io::stderr().is_terminal() { 200 } else { 5000 })
}

impl State {
    fn tick(&self, limit: Option<Duration>, quiet: bool) {
        let signal = self.signal.load(Relaxed) as i32;
        if signal != 0 {
            // The status that shells give a process which a signal ended.
            self.exit(128 + signal, "interrupted");
        }
        let mut guard = lock(&self.running);
        let Some(running) = &mut *guard else { return };
        let elapsed = running.started.elapsed();
        if let Some(limit) = limit.filter(|limit| elapsed > limit.saturating_add(GRACE)) {
            let done = self.done.load(Relaxed);
            let total = running.total;
            drop(guard);
            self.exit(
                1,
                &format!(
                    "timed out after {} s, with {done} of {total} launches done",
                    limit.as_secs_f64()
                ),
            );
        }
        if !quiet && elapsed >= running.next_report && self.writing.try_lock().is_ok() {
            running.next_report = elapsed + report_interval();
            running.report(self.done.load(Relaxed), elapsed);
        }
    }

    fn exit(&self, status: i32, reason: &str) -> ! {
        let waiting = Instant::now();
        let _held = loop {
            match self.writing.try_lock() {
                Err(_) if waiting.elapsed() < LAST_WRITE => std::thread::sleep(TICK / 20),
                held => break held,
            }
        };
        // Both locks stay held, so that nothing more is written or drawn.
        let mut running = lock(&self.running);
        if let Some(running) = &mut *running {
            running.erase();
        }
        let _ = writeln!(std::io::stderr(), "error: {reason}");
        // No destructors and no exit handlers: they would wait for the kernel.
        signal_hook::low_level::exit(status)
    }
}

impl Running {
    fn report(&mut self, done: u64, elapsed: Duration) {
        let total = self.total;
        let seconds = elapsed.as_secs_f64();
        let mut line = format!("{done} of {total} launches, {seconds:.0} s");
        if done > 0 {
            let share = done as f64 / total as f64;
            line +=
                &format!(" ({:.0}%, about {:.0} s left)", 100.0 * share, seconds / share - seconds);
        }
        let mut stderr = std::io::stderr();
        self.drawn = stderr.is_terminal();
        let _ = if self.drawn {
            write!(stderr, "{CLEAR_LINE}{line}")
        } else {
            writeln!(stderr, "{line}")
        };
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.drawn) {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}
