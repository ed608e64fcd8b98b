//! What happens around every call: starting the driver, catching panics, tracing, and the runtime API's last error.

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::status::{self, Failure, NOT_PERMITTED, NOT_READY, Status};
use crate::{output, process};

/// An exported function, and the manners that follow from its name.
pub(crate) struct Call {
    name: &'static str,
    manners: Manners,
    needs_driver: bool,
}

/// How the current call differs from a plain one of the driver API.
#[derive(Clone, Copy)]
pub(crate) struct Manners {
    /// It is of the runtime API: it starts the driver and makes a context current by itself.
    pub runtime_api: bool,
    /// The null stream is the thread's own, not the context's default stream.
    pub per_thread: bool,
}

/// The calls, by the start of their names, that work before `cuInit` and inside host functions.
const STANDALONE: [&str; 12] = [
    "cuInit",
    "cuDriverGetVersion",
    "cuGetError",
    "cuGetProcAddress",
    "cuGetExportTable",
    "cudaDriverGetVersion",
    "cudaRuntimeGetVersion",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetDriverEntryPoint",
    "__cudaP",
    "__cudaGetKernel",
];

const fn has_at(name: &str, at: usize, part: &str) -> bool {
    let (name, part) = (name.as_bytes(), part.as_bytes());
    let mut index = 0;
    while index < part.len() && at + index < name.len() && name[at + index] == part[index] {
        index += 1;
    }
    index == part.len()
}

impl Call {
    pub const fn named(name: &'static str) -> Self {
        let suffix = name.len().saturating_sub("_ptsz".len());
        let manners = Manners {
            runtime_api: has_at(name, 0, "cuda") || has_at(name, 0, "__cuda"),
            per_thread: has_at(name, suffix, "_ptsz") || has_at(name, suffix, "_ptds"),
        };
        let mut index = 0;
        while index < STANDALONE.len() && !has_at(name, 0, STANDALONE[index]) {
            index += 1;
        }
        Self { name, manners, needs_driver: index == STANDALONE.len() }
    }
}

// None of these has a destructor, so they still work in the program's own exit handlers.
thread_local! {
    static MANNERS: Cell<Manners> = const { Cell::new(Manners { runtime_api: false, per_thread: false }) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    pub(crate) static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

pub(crate) fn manners() -> Manners {
    MANNERS.get()
}

/// Runs a function of the program from a stream. It may not call the API, which could wait for that very stream.
pub(crate) fn call_back(function: impl FnOnce()) {
    let (last_error, nested) = (LAST_ERROR.get(), IN_HOST_FUNCTION.replace(true));
    function();
    IN_HOST_FUNCTION.set(nested);
    LAST_ERROR.set(last_error);
}

/// Runs the body of an exported function, and returns its code.
pub(crate) fn enter(
    call: &Call,
    arguments: &[(&str, &dyn Debug)],
    body: &dyn Fn() -> Status,
) -> u32 {
    let outer = MANNERS.replace(call.manners);
    let outcome = catch_unwind(AssertUnwindSafe(|| admit(call).and_then(|()| body())));
    let outcome =
        outcome.unwrap_or_else(|panic| Err(softwarp_runtime::Error::from_panic(&*panic).into()));
    MANNERS.set(outer);
    if output::is_tracing() {
        trace(call, arguments, outcome.as_ref().err());
    }
    let Err(failure) = outcome else { return 0 };
    if let Some(advice) = failure.advice() {
        output::say_once(&format!("{}: {advice}", call.name));
    }
    if call.manners.runtime_api && call.needs_driver && failure.code != NOT_READY.code {
        LAST_ERROR.set(failure.code);
    }
    failure.code
}

fn admit(call: &Call) -> Status {
    match call {
        Call { needs_driver: false, .. } => Ok(()),
        _ if IN_HOST_FUNCTION.get() => Err(NOT_PERMITTED),
        _ if call.manners.runtime_api => process::start(),
        _ => process::driver().map(drop),
    }
}

fn trace(call: &Call, arguments: &[(&str, &dyn Debug)], failure: Option<&Failure>) {
    let show = |(name, value): &(&str, &dyn Debug)| {
        let (name, value) = (name.trim_start_matches('_'), format!("{value:?}"));
        match value.parse::<u64>() {
            Ok(address) if address >> 40 != 0 => format!("{name}={address:#x}"),
            _ => format!("{name}={value}"),
        }
    };
    let arguments = arguments.iter().map(show).collect::<Vec<_>>().join(", ");
    let code = failure.map_or(0, |failure| failure.code);
    let result =
        status::describe(code, call.manners.runtime_api).map(|code| code.name.to_string_lossy());
    let cause =
        failure.and_then(Failure::cause).map(|cause| format!(": {cause}")).unwrap_or_default();
    output::say(&format!("{}({arguments}) = {}{cause}", call.name, result.unwrap_or_default()));
}
