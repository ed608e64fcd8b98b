//! The thread's last error, and the names of errors.

use std::ffi::{CStr, c_char};

use crate::abi::call::LAST_ERROR;
use crate::abi::prelude::*;

const UNKNOWN_CODE: &CStr = c"unknown error code";

fn status(code: u32) -> Status {
    if code == cudaSuccess { Ok(()) } else { Err(Failure::code(code)) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: u32) -> *const c_char {
    describe(code, Family::Runtime).map_or(UNKNOWN_CODE, |description| &description.name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: u32) -> *const c_char {
    describe(code, Family::Runtime)
        .map_or(UNKNOWN_CODE, |description| &description.meaning)
        .as_ptr()
}

api!(
    const FAMILY: Family = Family::Runtime;

    #[needs(Nothing)]
    fn cudaGetLastError() -> Status {
        status(LAST_ERROR.take())
    }

    #[needs(Nothing)]
    fn cudaPeekAtLastError() -> Status {
        status(LAST_ERROR.get())
    }
);
