//! Internal to softwarp: the debugger's two faces, a prompt and the Debug Adapter Protocol.
//!
//! Both drive a `debugger`, which starts the program as a `process` and talks to the agents in it.
//! `console` has gdb's commands; `prompt` reads them from a terminal, and `dap` from an editor.

#![deny(unsafe_code)]

mod console;
mod dap;
mod debugger;
mod process;
mod prompt;
mod threads;

pub use dap::serve;
pub use process::Program;
pub use prompt::converse;
pub use softwarp_debug::protocol::VARIABLE;

/// An error is a sentence for the user, who then goes on.
type Result<T> = std::result::Result<T, String>;
