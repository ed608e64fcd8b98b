//! All that the emitter knows of x86-64: the instructions that portable LLVM IR does not reach.

use super::builder::{Builder, ColdStub, LlvmValue};

/// Of a kernel: use the widest registers, and touch each page of a large frame in turn.
pub const KERNEL_ATTRIBUTES: &str =
    r#""min-legal-vector-width"="512" "prefer-vector-width"="512" "probe-stack"="inline-asm""#;

/// Left to itself, LLVM would clear the upper halves of the vector registers that the stub has just
/// restored.
pub const COLD_STUB: ColdStub =
    ColdStub { convention: "preserve_allcc", attributes: r#""target-features"="-vzeroupper""# };

/// For each place, the word that its low bits name in a table of registers, if one instruction
/// does that: `vpermd` or `vpermi2d`.
pub fn permute_words(
    builder: &mut Builder,
    table: &[LlvmValue],
    places: LlvmValue,
) -> Option<LlvmValue> {
    let (name, args) = match (table, places.ty.lanes) {
        (&[words], 8) => ("x86.avx2.permd", vec![words, places]),
        (&[words], 16) => ("x86.avx512.permvar.si.512", vec![words, places]),
        (&[lower, upper], 16) => ("x86.avx512.vpermi2var.d.512", vec![lower, places, upper]),
        _ => return None,
    };
    Some(builder.target_intrinsic(name, places.ty, &args))
}
