//! The options of loading and linking. Those that tune NVIDIA's compiler mean nothing here; the logs are filled.

use std::ffi::c_char;

use crate::abi::prelude::*;

const WALL_TIME: u32 = 2;
const INFO_LOG: u32 = 3;
const INFO_LOG_SIZE: u32 = 4;
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;

/// The caller's buffer for errors. A linker keeps it from call to call, as the API has the caller keep it valid.
#[derive(Clone, Copy)]
pub(crate) struct Log {
    buffer: Out<c_char>,
    room: usize,
    /// Where the length of what was written goes.
    length: Out<u64>,
}

impl Log {
    pub const NONE: Self = Self { buffer: Out::NULL, room: 0, length: Out::NULL };

    /// Finds the log among the options, and empties both logs.
    pub fn from_options(count: u32, keys: In<u32>, values: Out<u64>) -> Result<Self> {
        let (mut info, mut errors) = (Self::NONE, Self::NONE);
        for (index, key) in keys.to_vec(count as usize)?.into_iter().enumerate() {
            let value = values.at(index);
            let log = if matches!(key, INFO_LOG | INFO_LOG_SIZE) { &mut info } else { &mut errors };
            match key {
                INFO_LOG | ERROR_LOG => log.buffer = value.cast().get()?,
                INFO_LOG_SIZE | ERROR_LOG_SIZE => {
                    (log.room, log.length) = (value.get()? as u32 as usize, value)
                }
                WALL_TIME => value.cast().set(0.0_f32)?,
                _ => {}
            }
        }
        // The sizes stay as they are until there is something to say, as callers use them again.
        for log in [info, errors] {
            let _no_buffer = log.buffer.set_text(log.room, "");
        }
        Ok(errors)
    }

    pub fn or(self, other: Self) -> Self {
        if self.buffer.is_null() { other } else { self }
    }

    /// Writes the cause of a failure to the log, if there is one. Only what a GPU would have accepted is also printed.
    pub fn report<T>(self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|failure| {
            match self.buffer.set_text(self.room, failure.cause().unwrap_or_default()) {
                Ok(length) => {
                    self.length.offer(length as u64 - 1);
                    failure.quiet()
                }
                Err(_) => failure,
            }
        })
    }
}
