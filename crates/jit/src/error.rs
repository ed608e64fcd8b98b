//! Why there is no compiled code.

use std::path::PathBuf;

use crate::{MAX_FRAME_BYTES, MAX_INSTRUCTIONS};

/// Why there is no compiled code.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The user has turned the JIT off.
    #[error(
        "the JIT is off, as SOFTWARP_LLVM is `none`; unset that, and have LLVM 15 or later \
         (`apt install libllvm15`)"
    )]
    Disabled,
    /// There is no LLVM.
    #[error(
        "the JIT needs LLVM 15 or later, and none was found; install it (`pip install llvmlite`, \
         `apt install libllvm15` or `dnf install llvm-libs`), or set SOFTWARP_LLVM to the path of \
         a libLLVM"
    )]
    NotFound,
    /// There is one, but it is of no use.
    #[error(
        "the JIT found {}, but it failed to load: {reason}; set SOFTWARP_LLVM to a libLLVM of 15 \
         or later",
        path.display()
    )]
    Unloadable {
        /// The library.
        path: PathBuf,
        /// What the system's loader said.
        reason: String,
    },
    /// The system does not let the compiler's process start.
    #[error("the JIT runs LLVM in a process of its own, which could not be started: {0}")]
    NoProcess(String),
    /// The compiler's process ended without a word. That says nothing about the kernel.
    #[error("the compiler's process was killed")]
    Killed,
    /// The compiler's process ended with these words.
    #[error("the compiler's process crashed: {0}")]
    Crashed(String),
    /// The system does not give executable memory.
    #[error("the system refused memory for compiled code: {0}")]
    NoCodeMemory(String),
    /// The kernel is past [`MAX_INSTRUCTIONS`].
    #[error(
        "the JIT takes up to {MAX_INSTRUCTIONS} operations, and the kernel has {0} once its calls \
         are inlined"
    )]
    TooLarge(usize),
    /// The kernel is past [`MAX_FRAME_BYTES`].
    #[error(
        "compiled code may take {} MiB of stack, and the kernel's live values need more",
        MAX_FRAME_BYTES >> 20
    )]
    FrameTooLarge,
    /// Specialising has taken the kernel past a limit of the IR.
    #[error(transparent)]
    Limit(#[from] softwarp_ir::TooLarge),
    /// A bug in softwarp.
    #[error("internal error in the JIT: {0}")]
    Internal(String),
}
