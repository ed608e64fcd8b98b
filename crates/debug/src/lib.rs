//! Internal to softwarp: the half of the debugger that lives in the debugged process.
//!
//! `softwarp debug` starts a program with [`protocol::VARIABLE`] set. Each runtime in it then makes
//! an [`Agent`], and hands it every launch.
//!
//! | module | its job |
//! |---|---|
//! | `protocol` | the messages between the agent and the prompt or the adapter |
//! | `agent` | the connection, the loaded modules, and Ctrl-C |
//! | `symbols` | a module's lines, scopes, variables and types, from `.loc` and DWARF |
//! | `breakpoints`, `preview` | binds breakpoints to instructions |
//! | `launch`, `snapshot` | runs a launch at full speed, and again under trace if it has to stop |
//! | `program` | joins a lowered kernel with its symbols |
//! | `trace` | follows a launch on the interpreter, stops it, and goes back |
//! | `view` | what a stopped launch shows: frames, variables, warps |
//! | `expression` | C expressions and their values |

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]
#![forbid(unsafe_code)]

mod agent;
mod breakpoints;
mod expression;
pub mod fuzzing;
mod launch;
mod preview;
mod program;
pub mod protocol;
mod snapshot;
mod symbols;
mod trace;
mod view;

pub use agent::Agent;
pub use launch::{Host, Kernel};
pub use preview::Preview;
pub use symbols::InlinedCalls;

/// An error is a sentence for the user, who then goes on.
type Result<T> = std::result::Result<T, String>;

/// Checks that an expression is well formed, whatever its names mean.
///
/// # Errors
/// What is wrong with it.
pub fn check_expression(text: &str) -> Result<()> {
    expression::parse(text).map(drop)
}
