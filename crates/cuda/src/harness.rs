//! The functions that softwarp's Python package calls. They are no part of CUDA, and change with
//! the package. None starts the driver, so that a process may still fork.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use softwarp_check::{Config, Finding, Kind, Location, Monitor};

use crate::abi::prelude::*;
use crate::driver::context::CONTEXTS;
use crate::driver::log;
use crate::output;
use crate::strided::Runs;

/// Runs the body of an exported function, which has nothing to do while there is no driver.
pub(crate) fn enter<T: Default>(body: impl FnOnce(&'static rt::Runtime) -> Result<T>) -> T {
    let Ok(runtime) = runtime() else { return T::default() };
    let outcome = catch_unwind(AssertUnwindSafe(|| body(runtime)))
        .unwrap_or_else(|panic| Err(rt::Error::from_panic(&*panic).into()));
    outcome.unwrap_or_else(|failure| {
        output::say_once(failure.cause().unwrap_or("the Python package made a bad call"));
        T::default()
    })
}

/// Gives the caller a C string, which lasts until the next one.
fn lend(text: &str) -> *const c_char {
    static LENT: Mutex<Option<CString>> = Mutex::new(None);
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    lock(&LENT).insert(text).as_ptr()
}

/// Whether the environment asks for kernels to be checked.
#[unsafe(no_mangle)]
extern "C" fn softwarpIsChecking() -> i32 {
    let config = Config::from_variables(|name| std::env::var_os(name));
    config.is_ok_and(|config| config.checks()).into()
}

/// Tells the checker that the host has written a strided array, whose strides count elements.
#[unsafe(no_mangle)]
extern "C" fn softwarpMarkWritten(
    address: u64,
    element_bytes: u64,
    rank: usize,
    sizes: In<u64>,
    strides: In<u64>,
) {
    enter(|runtime| {
        let runs = Runs::new(element_bytes, &sizes.to_vec(rank)?, &strides.to_vec(rank)?);
        runs.visit(address, &mut |start| runtime.memory().note_written(start, runs.bytes));
        Ok(())
    });
}

/// Stops all kernels, now and until [`softwarpRecover`]. Any thread may call it.
#[unsafe(no_mangle)]
extern "C" fn softwarpInterrupt() {
    enter(|runtime| {
        runtime.interrupt();
        Ok(())
    });
}

/// Waits for all work and clears every context's fault. Returns the text of the faults that no
/// call has told the program of.
#[unsafe(no_mangle)]
extern "C" fn softwarpRecover() -> *const c_char {
    lend(&enter(|_| {
        let returned = log::take_returned_codes();
        let mut unnoticed = String::new();
        for context in CONTEXTS.all() {
            if let Some(fault) = context.inner.recover()
                && !returned.contains(&Failure::from(fault.clone()).code)
            {
                unnoticed += &format!("{fault}\n");
            }
        }
        crate::abi::call::LAST_ERROR.set(CUDA_SUCCESS);
        Ok(unnoticed)
    }))
}

/// Keeps the autotuner's findings where kernels are neither checked nor profiled.
static SPARE_MONITOR: OnceLock<Result<Monitor>> = OnceLock::new();

/// Adds the finding that an autotuned kernel's configurations disagree. `text` is that of its line.
#[unsafe(no_mangle)]
extern "C" fn softwarpReportAutotune(
    kernel: Text,
    message: Text,
    file: Text,
    line: u32,
    text: Text,
) {
    enter(|runtime| {
        let start = || {
            Monitor::new(runtime.settings().watch.clone(), runtime.memory(), runtime.simd())
                .map_err(|error| rt::Error::from(error).into())
        };
        let monitor = match runtime.monitor() {
            Some(monitor) => monitor,
            None => SPARE_MONITOR.get_or_init(start).as_ref().map_err(Clone::clone)?,
        };
        // The place is in no PTX, so the source stands in for that.
        let file = file.string()?.into_owned();
        let location = Location {
            ptx_file: file.clone(),
            ptx_line: line,
            ptx: text.string()?.into_owned(),
            file,
            line,
            ..Location::default()
        };
        monitor.add(Finding {
            message: message.string()?.into_owned(),
            locations: vec![location],
            ..Finding::new(Kind::Autotune, &kernel.string()?)
        });
        if let Some(news) = monitor.news() {
            output::say(&news);
        }
        Ok(())
    });
}

/// The text of the findings that have been made, or seen again, since the last call.
#[unsafe(no_mangle)]
extern "C" fn softwarpTakeFindings() -> *const c_char {
    static TAKEN: Mutex<Taken> = Mutex::new(Taken { counts: BTreeMap::new(), omitted: 0 });
    lend(&enter(|runtime| {
        let monitor = runtime.monitor().or_else(|| SPARE_MONITOR.get()?.as_ref().ok());
        Ok(monitor.map(|monitor| lock(&TAKEN).take_new(monitor)).unwrap_or_default())
    }))
}

/// What [`softwarpTakeFindings`] has given out.
struct Taken {
    /// How often each finding had been seen.
    counts: BTreeMap<(Kind, String, Vec<Location>), u64>,
    omitted: u64,
}

impl Taken {
    fn take_new(&mut self, monitor: &Monitor) -> String {
        let report = monitor.report();
        let mut text = String::new();
        for mut finding in report.findings {
            let key = (finding.kind, finding.kernel.clone(), finding.locations.clone());
            let earlier = self.counts.insert(key, finding.count).unwrap_or(0);
            if finding.count > earlier {
                finding.count -= earlier;
                text += &finding.to_string();
                if earlier > 0 {
                    text += "       = the threads and addresses are those of an earlier test\n";
                }
                text += "\n";
            }
        }
        let omitted = report.omitted - std::mem::replace(&mut self.omitted, report.omitted);
        if omitted > 0 {
            text += &format!("error: {omitted} more, past the most findings that a report holds\n");
        }
        text
    }
}
