//! Which failed calls `--check` reports: those that were to do something, and were wrongly made.
//!
//! A program that ignores such a failure goes on without the work. Programs also make calls just to
//! see whether they fail, so questions, loads and allocations are never reported.

use crate::abi::call::Family;
use crate::abi::prelude::*;
use crate::abi::status;

const ARGUMENTS: &str = "check its arguments, and the status of the calls that made them";
const EXTENT: &str = "the bytes must lie within one allocation, of the kind that the call or its \
                      direction names";

/// Parts of the names of the calls that do something, each with the usual cure.
const ACTIONS: [(&str, &str); 13] = [
    ("Capture", "see the rules of stream capture: the graph has been lost"),
    ("Node", ARGUMENTS),
    (
        "Launch",
        "the work never ran: mend the launch's shape, shared memory or arguments, and call \
         `cudaGetLastError` after each launch",
    ),
    ("Memcpy", EXTENT),
    ("Memset", EXTENT),
    ("Prefetch", "only managed memory can be prefetched"),
    (
        "Free",
        "free each allocation once, by its first address, with the call that matches its \
         allocator: `cudaFreeHost` for pinned memory, and `cudaFree` for device and managed",
    ),
    ("HostUnregister", "unregister each range once, by the address that registered it"),
    ("Destroy", "destroy each object once"),
    ("Record", ARGUMENTS),
    ("Wait", ARGUMENTS),
    ("Synchronize", ARGUMENTS),
    ("ElapsedTime", "record both events first, and create them without `cudaEventDisableTiming`"),
];

/// Parts of the names of calls that only ask, though they may also have one of those.
const QUESTIONS: [&str; 6] = ["Get", "Find", "Query", "Occupancy", "Attribute", "GraphExec"];

/// Whether a status blames the caller. A lack of memory or of support, a kernel's fault, and the
/// end of a context or of the process do not.
fn blames_caller(code: u32) -> bool {
    const CODES: [u32; 15] = [
        CUDA_ERROR_INVALID_VALUE,
        cudaErrorInvalidConfiguration,
        cudaErrorInvalidPitchValue,
        cudaErrorInvalidSymbol,
        cudaErrorInvalidMemcpyDirection,
        cudaErrorMissingConfiguration,
        cudaErrorInvalidDeviceFunction,
        CUDA_ERROR_INVALID_DEVICE,
        CUDA_ERROR_INVALID_HANDLE,
        CUDA_ERROR_ILLEGAL_STATE,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        CUDA_ERROR_INVALID_CLUSTER_SIZE,
        CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        CUDA_ERROR_NOT_PERMITTED,
    ];
    let of_capture = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED..=CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    // Every call fails in a capture that one has spoilt, and that one has been reported.
    let is_echo = code == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    CODES.contains(&code) || (of_capture.contains(&code) && !is_echo)
}

/// The cure for a call that has failed with `code`, if that is the program's mistake.
fn cure(call: &str, code: u32) -> Option<&'static str> {
    if !blames_caller(code) || QUESTIONS.iter().any(|question| call.contains(question)) {
        return None;
    }
    ACTIONS.iter().find(|(part, _)| call.contains(part)).map(|&(_, cure)| cure)
}

/// Tells the checker of a failed call, if there is a checker and the call was misused.
#[cold]
pub(crate) fn report(call: &str, family: Family, failure: &Failure) {
    let Ok(runtime) = runtime() else { return };
    let Some(streams) = runtime.streams() else { return };
    let Some(cure) = cure(call, failure.code) else {
        return count_lost_launch(runtime, call, failure);
    };
    let mut words = match status::describe(failure.code, family) {
        Some(description) => description.name.to_string_lossy().into_owned(),
        None => format!("status {}", failure.code),
    };
    if let Some(cause) = failure.cause() {
        words += &format!(": {cause}");
    }
    // `<<<…>>>` comes here under a name that the program has never seen.
    let call = if call.starts_with("__cudaLaunchKernel") { "cudaLaunchKernel" } else { call };
    streams.report_failed_call(call, &words, cure);
    runtime.tell_findings();
}

/// A kernel that softwarp cannot run is no mistake, but the run was not checked whole.
fn count_lost_launch(runtime: &rt::Runtime, call: &str, failure: &Failure) {
    const CODES: [u32; 4] = [
        CUDA_ERROR_NOT_SUPPORTED,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_INVALID_PTX,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    ];
    if let Some(monitor) = runtime.monitor()
        && call.contains("Launch")
        && CODES.contains(&failure.code)
    {
        monitor.count_failure();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_and_shortages_are_no_mistakes() {
        let is_mistake = |call, code| cure(call, code).is_some();
        assert!(is_mistake("cudaFree", CUDA_ERROR_INVALID_VALUE));
        assert!(is_mistake("cuLaunchKernel_ptsz", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES));
        assert!(is_mistake("cudaStreamSynchronize", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
        assert!(!is_mistake("cudaStreamEndCapture", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
        assert!(!is_mistake("cuPointerGetAttribute", CUDA_ERROR_INVALID_VALUE));
        assert!(!is_mistake("cudaGraphExecMemcpyNodeSetParams", CUDA_ERROR_INVALID_VALUE));
        assert!(!is_mistake("cudaEventElapsedTime", CUDA_ERROR_NOT_READY));
        assert!(!is_mistake("cudaMalloc", CUDA_ERROR_OUT_OF_MEMORY));
        assert!(!is_mistake("cudaMemcpy", CUDA_ERROR_ILLEGAL_ADDRESS));
    }
}
