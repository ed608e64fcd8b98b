//! Internal to softwarp: reads PTX text into a syntax tree, and says where it is wrong.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

pub mod ast;
pub mod container;
mod diagnostic;
mod lex;
pub mod limits;
mod names;
mod parse;
mod print;
pub mod sections;
mod types;

pub use diagnostic::{Diagnostic, Error, ErrorKind, Problem, Source, Span};
pub use names::{Name, Names};
pub use parse::parse;
pub use types::{Class, StateSpace, Type};
