//! What LLVM is asked to make, whichever LLVM it is.

use std::ffi::CStr;

use softwarp_machine::Simd;

use crate::MAX_FRAME_BYTES;
use crate::target::Architecture;

/// The emitter leaves little to find: these make registers of its variables and tidy up.
pub const PASSES: &CStr = c"function(sroa,early-cse,simplifycfg,loop-mssa(licm))";
/// Options of the back end, which hold for the whole process.
pub const OPTIONS: [&CStr; 1] = [
    // Each check ends a basic block. Sinking arithmetic past those keeps its operands alive, and
    // they then spill.
    c"-disable-machine-sink",
];
/// The back end's `-O`.
pub const OPTIMISATION_LEVEL: u8 = 1;

pub const TRIPLE: &CStr = match Architecture::HOST {
    Architecture::X86_64 => c"x86_64-unknown-linux-gnu",
    Architecture::Aarch64 => c"aarch64-unknown-linux-gnu",
};

/// The processor to compile for, and its features. The levels are those of the architecture's ABI,
/// so they are the same on every host, and an LLVM that is older than the processor does no harm.
pub fn processor(simd: Simd) -> (&'static CStr, &'static CStr) {
    match (Architecture::HOST, simd) {
        (Architecture::Aarch64, _) => (c"generic", c"+neon"),
        (_, Simd::Baseline) => (c"x86-64", c""),
        (_, Simd::Avx2) => (
            c"x86-64-v3",
            c"-movbe,+fast-variable-crosslane-shuffle,+fast-variable-perlane-shuffle",
        ),
        (_, Simd::Avx512) => (c"x86-64-v4", c"-movbe,-prefer-256-bit"),
    }
}

/// The attribute that asks for a warning if a function's frame passes [`MAX_FRAME_BYTES`]. Only the
/// register allocator knows a frame's size, and LLVM's interfaces have no other way to it.
pub fn frame_limit() -> String {
    format!(r#""warn-stack-size"="{MAX_FRAME_BYTES}""#)
}

/// Whether a message of LLVM's is that warning.
pub fn warns_of_frame(message: &str) -> bool {
    message.contains("stack frame size")
}

/// All that decides the object beside the text and LLVM itself.
pub fn summary(simd: Simd) -> impl std::fmt::Debug {
    (TRIPLE, processor(simd), PASSES, OPTIONS, OPTIMISATION_LEVEL, super::llvmlite::SCRIPT)
}
