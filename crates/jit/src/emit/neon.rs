//! All that the emitter knows of 64-bit Arm: the instructions that portable LLVM IR does not reach.

use super::builder::{Builder, ColdStub, LlvmValue};

/// LLVM before 17 has no calling convention here that saves every register.
pub const COLD_STUB: ColdStub = ColdStub { convention: "ccc", attributes: "" };

/// For each place, the word that its low bits name in a table of registers, if one instruction
/// does that: `tbl`, which takes up to four.
pub fn permute_words(
    builder: &mut Builder,
    table: &[LlvmValue],
    places: LlvmValue,
) -> Option<LlvmValue> {
    if table.len() > 4 {
        return None;
    }
    // `tbl` moves bytes, so word `w` becomes the byte indices 4w, 4w + 1, 4w + 2 and 4w + 3.
    let words = builder.and_imm(places, 4 * table.len() as u64 - 1);
    let first_bytes = builder.mul(words, words.like(0x0404_0404));
    let indices = builder.add(first_bytes, words.like(0x0302_0100));

    let bytes = places.ty.as_int(8).times(16);
    let operands = table.iter().chain([&indices]);
    let args: Vec<LlvmValue> = operands.map(|&operand| builder.bitcast(operand, bytes)).collect();
    let name = format!("aarch64.neon.tbl{}.{}", table.len(), bytes.mangled());
    let permuted = builder.target_intrinsic(&name, bytes, &args);
    Some(builder.bitcast(permuted, places.ty))
}
