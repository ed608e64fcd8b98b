//! Each tool's arguments and report, and the terminal that they share.

pub mod flow;
pub mod particles;
pub mod reduce;
pub mod resize;

use std::fmt;
use std::io::{IsTerminal, Write, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use softwarp_gallery::{Progress, Result};

/// A tool's report as JSON, with the version of its keys, to which keys are only ever added.
fn versioned(mut report: serde_json::Value) -> String {
    report["version"] = 1.into();
    format!("{report:#}\n")
}

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub fn note(message: fmt::Arguments) {
    writeln!(stderr(), "{message}").ok();
}

/// Shows progress on standard error: as one line that changes on a terminal, and as a line now and
/// then in a log.
pub struct Terminal {
    /// When to show progress next, if at all.
    due: Option<Instant>,
    /// The first report, from which the rate is taken.
    first: Option<(Instant, u64)>,
    has_line: bool,
    interrupted: Arc<AtomicBool>,
}

impl Terminal {
    fn after(wait: f64) -> Option<Instant> {
        Some(Instant::now() + Duration::from_secs_f64(wait))
    }

    /// Short work shows nothing.
    pub fn new(quiet: bool) -> Self {
        Self {
            due: Self::after(1.0).filter(|_| !quiet),
            first: None,
            has_line: false,
            interrupted: Arc::default(),
        }
    }

    /// From now on a first Ctrl-C only asks the work to stop, so that it can tidy up. A second one
    /// ends the program.
    pub fn catch_interrupts(&self) -> Result<()> {
        // Not so a second SIGTERM, as `timeout` always sends two.
        signal_hook::flag::register_conditional_default(SIGINT, self.interrupted.clone())?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        Ok(())
    }

    /// Says something about the work itself, unless asked to be quiet.
    pub fn remark(&self, message: fmt::Arguments) {
        if self.due.is_some() {
            note(message);
        }
    }

    /// Takes the line of progress away.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.has_line) {
            write!(stderr(), "\r\x1b[K").ok();
        }
    }
}

impl Progress for Terminal {
    fn advance(&mut self, done: u64, total: Option<u64>, unit: &str) {
        let now = Instant::now();
        let (started, first) = *self.first.get_or_insert((now, done));
        if self.due.is_none_or(|due| now < due) {
            return;
        }
        let line = match total {
            Some(total) if done > first && total >= done => {
                let left =
                    (now - started).as_secs_f64() * (total - done) as f64 / (done - first) as f64;
                format!(
                    "{done} of {total} {unit} ({}%), about {left:.0} s left",
                    100 * done / total
                )
            }
            _ => format!("{done} {unit}"),
        };
        self.has_line = stderr().is_terminal();
        if self.has_line {
            write!(stderr(), "\r{line}\x1b[K").ok();
        } else {
            note(format_args!("{line}"));
        }
        self.due = Self::after(if self.has_line { 0.2 } else { 10.0 });
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.clear();
    }
}
