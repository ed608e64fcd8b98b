//! How `cp.reduce.async.bulk` combines elements.

use softwarp_ir::{Atomic, Binary, BulkReduction, HalfAtomic, HalfFormat, TensorElement, eval};

use crate::FaultKind;
use crate::span::{Chunk, Span};

/// An operation on one type of element.
#[derive(Clone, Copy)]
pub(super) struct Reducer {
    op: Atomic,
    size: u32,
    /// Whether `f32` subnormals count as zero. Unlike `red.global`, that goes by the type.
    flush: bool,
}

impl Reducer {
    pub fn new(reduction: BulkReduction, element: TensorElement) -> Result<Self, FaultKind> {
        use BulkReduction::*;
        use TensorElement::*;
        let format = if element == Bf16 { HalfFormat::Bf16 } else { HalfFormat::F16 };
        let half = |op| Atomic::Half { op, format };
        let op = match (reduction, element) {
            (Add, F16 | Bf16) => half(HalfAtomic::Add),
            (Min, F16 | Bf16) => half(HalfAtomic::Min),
            (Max, F16 | Bf16) => half(HalfAtomic::Max),
            (Add, F32 | F32Ftz | Tf32 | Tf32Ftz | F64) => Atomic::FAdd,
            (Add, U32 | S32 | U64) => Atomic::Integer(Binary::Add),
            (Min, U32 | U64) => Atomic::Integer(Binary::MinU),
            (Min, S32 | S64) => Atomic::Integer(Binary::MinS),
            (Max, U32 | U64) => Atomic::Integer(Binary::MaxU),
            (Max, S32 | S64) => Atomic::Integer(Binary::MaxS),
            (Increment, U32) => Atomic::Increment,
            (Decrement, U32) => Atomic::Decrement,
            (And, U32 | S32 | U64) => Atomic::Integer(Binary::And),
            (Or, U32 | S32 | U64) => Atomic::Integer(Binary::Or),
            (Xor, U32 | S32 | U64) => Atomic::Integer(Binary::Xor),
            _ => {
                return Err(FaultKind::IllegalInstruction(format!(
                    "a tensor of {element:?} elements has no reduction {reduction:?}"
                )));
            }
        };
        Ok(Self { op, size: element.bytes(), flush: matches!(element, F32Ftz | Tf32Ftz) })
    }

    /// Combines a chunk with the one at `offset`, each element in one atomic step.
    pub fn apply(self, destination: Span, offset: u32, operands: Chunk) {
        let Self { op, size, flush } = self;
        for (index, operand) in (0..).zip(operands.chunks(size as usize)) {
            let mut bits = [0; 8];
            bits[..operand.len()].copy_from_slice(operand);
            let operand = u64::from_le_bytes(bits);
            destination.update(offset + index * size, size, |old| {
                eval::atomic(op, size as u8, flush, old, 0, operand)
            });
        }
    }
}
