//! What happens around every call: starting the driver, catching panics, tracing, and the runtime
//! API's last error.

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use softwarp_abi::{CUDA_ERROR_NOT_READY, CUDA_SUCCESS};

use super::status::{self, Failure, NOT_PERMITTED, Status};
use crate::{output, process};

/// An API, whose functions share their conventions and the names of their statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    /// `cuda.h`: the program starts the driver and chooses a context.
    Driver,
    /// `cuda_runtime_api.h`: a call does both by itself, and leaves its failure as the last error.
    Runtime,
}

/// What a function needs before its body can run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// A started driver, and a thread that is not inside a host function.
    Driver,
    /// Nothing: it works before `cuInit`, and inside host functions.
    Nothing,
}

/// What the name by which a function was called changes about it.
#[derive(Clone, Copy)]
struct CallFlags {
    family: Family,
    /// The null stream is the thread's own, not the context's default stream.
    per_thread: bool,
}

/// An exported function.
pub(crate) struct Call {
    name: &'static str,
    flags: CallFlags,
    needs: Needs,
}

impl Call {
    pub const fn new(name: &'static str, family: Family) -> Self {
        Self { name, flags: CallFlags { family, per_thread: false }, needs: Needs::Driver }
    }

    pub const fn per_thread(mut self) -> Self {
        self.flags.per_thread = true;
        self
    }

    pub const fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

// None of these has a destructor, so they still work in the program's own exit handlers.
thread_local! {
    static FLAGS: Cell<CallFlags> =
        const { Cell::new(CallFlags { family: Family::Driver, per_thread: false }) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    pub(crate) static LAST_ERROR: Cell<u32> = const { Cell::new(CUDA_SUCCESS) };
}

/// Whether the current call came through the runtime API.
pub(crate) fn is_runtime_api() -> bool {
    FLAGS.get().family == Family::Runtime
}

/// Whether the null stream is the thread's own in the current call.
pub(crate) fn is_per_thread() -> bool {
    FLAGS.get().per_thread
}

/// Runs a function of the program from a stream. It may not call the API, which could wait for
/// that very stream.
pub(crate) fn call_back(function: impl FnOnce()) {
    let last_error = LAST_ERROR.get();
    let nested = IN_HOST_FUNCTION.replace(true);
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
    let outer = FLAGS.replace(call.flags);
    let outcome = catch_unwind(AssertUnwindSafe(|| admit(call).and_then(|()| body())));
    let outcome =
        outcome.unwrap_or_else(|panic| Err(softwarp_runtime::Error::from_panic(&*panic).into()));
    FLAGS.set(outer);
    if output::is_tracing() {
        trace(call, arguments, outcome.as_ref().err());
    }
    let Err(failure) = outcome else { return CUDA_SUCCESS };
    crate::driver::log::record(call.name, &failure);
    crate::misuse::report(call.name, call.flags.family, &failure);
    failure.explain(call.name);
    let keeps_error = call.flags.family == Family::Runtime && call.needs == Needs::Driver;
    if keeps_error && failure.code != CUDA_ERROR_NOT_READY {
        LAST_ERROR.set(failure.code);
    }
    failure.code
}

/// Runs `body` as a call of the runtime API would, but leaves the last error alone.
pub(crate) fn as_runtime_api<T>(body: impl FnOnce() -> status::Result<T>) -> status::Result<T> {
    const CALL: Call = Call::new("", Family::Runtime);
    let outer = FLAGS.replace(CALL.flags);
    let outcome = admit(&CALL).and_then(|()| body());
    FLAGS.set(outer);
    outcome
}

fn admit(call: &Call) -> Status {
    if call.needs == Needs::Nothing {
        return Ok(());
    }
    if IN_HOST_FUNCTION.get() {
        return Err(NOT_PERMITTED);
    }
    match call.flags.family {
        Family::Driver => process::driver().map(drop),
        Family::Runtime => process::start(),
    }
}

fn trace(call: &Call, arguments: &[(&str, &dyn Debug)], failure: Option<&Failure>) {
    /// A number this large is an address or a handle, and reads better in hexadecimal.
    const LEAST_ADDRESS: u64 = 1 << 40;
    let show = |(name, value): &(&str, &dyn Debug)| {
        let name = name.trim_start_matches('_');
        let value = format!("{value:?}");
        match value.parse::<u64>() {
            Ok(address @ LEAST_ADDRESS..) => format!("{name}={address:#x}"),
            _ => format!("{name}={value}"),
        }
    };
    let arguments = arguments.iter().map(show).collect::<Vec<_>>().join(", ");
    let code = failure.map_or(CUDA_SUCCESS, |failure| failure.code);
    let result = match status::describe(code, call.flags.family) {
        Some(description) => description.name.to_string_lossy(),
        None => code.to_string().into(),
    };
    let cause = failure.and_then(Failure::cause).map_or(String::new(), |text| format!(": {text}"));
    output::say(&format!("{}({arguments}) = {result}{cause}", call.name));
}
