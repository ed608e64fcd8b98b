//! Internal to softwarp: arrays, tables and pictures on disk.
//!
//! [`load`] and [`save`] move an [`Array`] in the format that a file's name asks for. Every reader
//! stays within [`limits`] and fails with an [`Error`] that names the file, the line and the cause.
//! Every writer goes through [`WholeFile`], so no output is ever left half written.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

mod array;
mod colormap;
pub mod csv;
mod element;
mod error;
mod file;
mod input;
pub mod limits;
pub mod npy;
mod output;
pub mod picture;

pub use array::{Array, ByteOrder};
pub use colormap::Colormap;
pub use element::{DType, Number};
pub use error::{Cause, Error, Result, quote};
pub use file::{Format, LoadOptions, load, save};
pub use input::{decode_text, extension, read_bytes, read_text};
pub use output::{WholeFile, write_whole};
pub use picture::Picture;
