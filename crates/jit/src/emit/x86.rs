//! All that the emitter knows of x86-64: the instructions that portable LLVM IR does not reach.

use super::builder::{Builder, Cast, I32, I64, LlvmValue, Predicate, Ty};

/// Of a kernel: use the widest registers, and touch each page of a large frame in turn.
pub const KERNEL_ATTRIBUTES: &str =
    r#""min-legal-vector-width"="512" "prefer-vector-width"="512" "probe-stack"="inline-asm""#;

/// Of the stub for cold calls. Left to itself, LLVM would clear the upper halves of the vector
/// registers that the stub has just restored.
pub const COLD_STUB_ATTRIBUTES: &str = r#""target-features"="-vzeroupper""#;

/// The words in an AVX2 register.
const WORDS: u32 = 8;

/// `vpgatherdd`: the word at `start` plus each lane's offset, or 0 where a lane is not `wanted`.
pub fn gather_words(
    builder: &mut Builder,
    start: LlvmValue,
    offsets: LlvmValue,
    wanted: Option<LlvmValue>,
) -> LlvmValue {
    let signs = match wanted {
        Some(flags) => builder.cast(Cast::SExt, flags, offsets.ty),
        None => offsets.like(u64::MAX),
    };
    let zeros = LlvmValue::int(I32.times(WORDS), 0);
    let scale = LlvmValue::int(Ty::int(8), 1);
    let mut registers = Vec::new();
    for first in (0..offsets.ty.lanes).step_by(WORDS as usize) {
        let offsets = builder.permute(offsets, WORDS, |lane| first + lane);
        let signs = builder.permute(signs, WORDS, |lane| first + lane);
        let args = [zeros, start, offsets, signs, scale];
        registers.push(builder.target_intrinsic("x86.avx2.gather.d.d.256", zeros.ty, &args));
    }
    builder.concat(&registers)
}

/// `vpermd`: for each of eight indices, the word that its low three bits name.
pub fn permute_words(builder: &mut Builder, words: LlvmValue, indices: LlvmValue) -> LlvmValue {
    builder.target_intrinsic("x86.avx2.permd", words.ty, &[words, indices])
}

/// `vptest`: whether none of eight words has any of these bits set.
pub fn words_lack_bits(builder: &mut Builder, words: LlvmValue, bits: u32) -> LlvmValue {
    let pairs = builder.bitcast(words, I64.times(WORDS / 2));
    let bits = pairs.like(u64::from(bits) << 32 | u64::from(bits));
    let zero_flag = builder.target_intrinsic("x86.avx.ptestz.256", I32, &[pairs, bits]);
    builder.icmp_imm(Predicate::Ne, zero_flag, 0)
}
