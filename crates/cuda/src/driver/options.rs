//! The options of loading and linking. Those that tune NVIDIA's compiler mean nothing here; the
//! logs are filled.

use std::ffi::c_char;

use crate::abi::prelude::*;

/// The caller's buffer for errors. A linker keeps it from call to call, as the API has the caller
/// keep it valid.
#[derive(Clone, Copy)]
pub(crate) struct Log {
    buffer: Out<c_char>,
    room: usize,
    /// Where the length of what was written goes.
    length: Out<u64>,
}

impl Log {
    const NONE: Self = Self { buffer: Out::NULL, room: 0, length: Out::NULL };

    /// Finds the log among the options, and empties both logs.
    pub fn from_options(count: u32, keys: In<u32>, values: Out<u64>) -> Result<Self> {
        let mut info = Self::NONE;
        let mut errors = Self::NONE;
        for (index, key) in keys.to_vec(count as usize)?.into_iter().enumerate() {
            // SAFETY: there is a value for each key.
            let value = unsafe { values.at(index) };
            match key {
                CU_JIT_INFO_LOG_BUFFER => info.buffer = value.cast().get()?,
                CU_JIT_ERROR_LOG_BUFFER => errors.buffer = value.cast().get()?,
                CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES => info.set_size(value)?,
                CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES => errors.set_size(value)?,
                CU_JIT_WALL_TIME => value.cast().set(0.0_f32)?,
                _ => {}
            }
        }
        for log in [info, errors] {
            let _no_buffer = log.buffer.set_text(log.room, "");
            log.length.set_if_present(0);
        }
        Ok(errors)
    }

    fn set_size(&mut self, option: Out<u64>) -> Status {
        // The option is an `unsigned` in a pointer's place, whose upper half may be anything.
        self.room = option.get()? as u32 as usize;
        self.length = option;
        Ok(())
    }

    pub fn or(self, other: Self) -> Self {
        if self.buffer.is_null() || self.room == 0 { other } else { self }
    }

    /// Writes the cause of a failure to the log, if there is one. Only what a GPU would have
    /// accepted is also printed.
    pub fn report<T>(self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|failure| {
            match self.buffer.set_text(self.room, failure.cause().unwrap_or_default()) {
                Ok(length) => {
                    self.length.set_if_present(length as u64 - 1);
                    failure.quiet()
                }
                Err(_) => failure,
            }
        })
    }
}
