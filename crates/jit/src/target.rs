//! What the processor that a kernel is compiled for can do well.
//!
//! The plan and the emitter ask these questions, and never which processor it is. A new processor
//! needs a description here, and a module beside `emit::x86` for the instructions that it claims,
//! another beside `link::x86`, and its names in `llvm::recipe`.

use softwarp_machine::Simd;

/// The instruction sets that have a back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// That of this program, which is the one that kernels are compiled for.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };
}

/// How vector instructions are told which lanes to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskStyle {
    /// By a register with a bit for each lane.
    Bits,
    /// By the sign of each lane of another vector.
    Signs,
    /// By all the bits of each lane of another vector. No instruction packs those into an integer.
    Lanes,
}

/// A description of a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub architecture: Architecture,
    /// The level at which the Rust code that kernels call is run.
    pub simd: Simd,
    /// The size of a vector register.
    pub register_bytes: u32,
    pub mask_style: MaskStyle,
    /// It has a fused multiply-add.
    pub has_fma: bool,
    /// It rounds floats to whole numbers, in each direction.
    pub has_rounding: bool,
    /// It converts between `f16` and `f32`.
    pub has_half_conversion: bool,
    /// It permutes the words of a register by a vector of indices.
    pub has_variable_permute: bool,
    /// `run::gather` has handlers for it: vector code in Rust for irregular accesses.
    pub has_gather_handlers: bool,
    /// The bytes of the smallest element for which a masked store is worth using.
    pub min_masked_store_size: u8,
}

impl Target {
    pub const SSE2: Target = Target {
        architecture: Architecture::X86_64,
        simd: Simd::Baseline,
        register_bytes: 16,
        mask_style: MaskStyle::Signs,
        has_fma: false,
        has_rounding: false,
        has_half_conversion: false,
        has_variable_permute: false,
        has_gather_handlers: false,
        min_masked_store_size: 4,
    };

    pub const AVX2: Target = Target {
        simd: Simd::Avx2,
        register_bytes: 32,
        has_fma: true,
        has_rounding: true,
        has_half_conversion: true,
        has_variable_permute: true,
        has_gather_handlers: true,
        ..Target::SSE2
    };

    const AVX512: Target = Target {
        simd: Simd::Avx512,
        register_bytes: 64,
        mask_style: MaskStyle::Bits,
        min_masked_store_size: 1,
        ..Target::AVX2
    };

    pub const NEON: Target = Target {
        architecture: Architecture::Aarch64,
        simd: Simd::Baseline,
        register_bytes: 16,
        mask_style: MaskStyle::Lanes,
        has_fma: true,
        has_rounding: true,
        has_half_conversion: true,
        has_variable_permute: true,
        has_gather_handlers: false,
        min_masked_store_size: 4,
    };

    /// The description of a vector level.
    pub fn of(simd: Simd) -> Target {
        match simd {
            Simd::Baseline if Architecture::HOST == Architecture::Aarch64 => Target::NEON,
            Simd::Baseline => Target::SSE2,
            Simd::Avx2 => Target::AVX2,
            Simd::Avx512 => Target::AVX512,
        }
    }
}
