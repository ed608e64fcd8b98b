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
//! | [`api`] | the compiler | LLVM's C API |

mod api;
pub mod find;
mod protocol;
mod server;
pub mod service;
mod spawn;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

pub use api::recipe;
pub use protocol::Request;
