//! The driver's log: why calls have failed. PyTorch listens, and adds the words to its exceptions.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_char;

use crate::abi::call::call_back;
use crate::abi::handle;
use crate::abi::prelude::*;
use crate::process;

/// `CUlogsCallback`.
type Callback = unsafe extern "C" fn(data: u64, level: u32, message: *mut c_char, length: usize);

static LISTENERS: Mutex<BTreeMap<Handle, (Callback, u64)>> = Mutex::new(BTreeMap::new());
/// The codes that calls have returned since [`take_returned_codes`].
static RETURNED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// Tells the listeners of a failure, if there is more to say of it than its code.
pub(crate) fn record(call: &str, failure: &Failure) {
    let Some(cause) = failure.cause().filter(|_| process::is_usable()) else { return };
    lock(&RETURNED).insert(failure.code);
    let listeners: Vec<_> = lock(&LISTENERS).values().copied().collect();
    for (callback, data) in listeners {
        let mut message = format!("softwarp: {call}: {cause}\n\0").into_bytes();
        let length = message.len() - 1;
        // SAFETY: the program registered this function, and the message is a C string.
        call_back(|| unsafe {
            callback(data, CU_LOG_LEVEL_ERROR, message.as_mut_ptr().cast(), length);
        });
    }
}

/// The codes of the failures that the program has been told of since the last call.
pub(crate) fn take_returned_codes() -> BTreeSet<u32> {
    std::mem::take(&mut lock(&RETURNED))
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaLogsRegisterCallback)]
    fn cuLogsRegisterCallback(callback: Option<Callback>, data: u64, out: Out<Handle>) -> Status {
        let callback = callback.ok_or(INVALID_VALUE)?;
        let handle = handle::fresh();
        lock(&LISTENERS).insert(handle, (callback, data));
        out.set_if_present(handle);
        Ok(())
    }

    #[runtime(cudaLogsUnregisterCallback)]
    fn cuLogsUnregisterCallback(handle: Handle) -> Status {
        require(lock(&LISTENERS).remove(&handle).is_some())
    }
);
