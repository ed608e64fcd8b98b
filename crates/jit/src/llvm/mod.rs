//! LLVM, in a process of its own.
//!
//! LLVM aborts on some valid input, can take minutes, and has globals that an exit destroys under
//! it. None of that may reach the program that we are a guest in, so a *compiler process* loads it.
//! Text goes in and an object comes out.
//!
//! | module | runs in | its job |
//! |---|---|---|
//! | [`find`] | the host | lists the libraries worth trying |
//! | [`service`] | the host | shares jobs among a few compiler processes, and replaces dead ones |
//! | [`spawn`] | the host | starts a process that the host does not notice |
//! | [`protocol`] | both | the messages |
//! | [`server`] | the compiler | takes the process over, serves jobs, and fills the cache |
//! | [`recipe`] | both | the target, the passes and the options |
//! | [`api`] | the compiler | a libLLVM, through its C API |
//! | [`llvmlite`] | the compiler | pip's LLVM, through Python |

mod api;
pub mod find;
mod llvmlite;
mod protocol;
pub mod recipe;
mod server;
pub mod service;
mod spawn;
#[cfg(test)]
mod tests;

pub use protocol::Request;
