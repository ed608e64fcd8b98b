//! Floating-point formulas in IR operations, which the families of instructions share.

pub(crate) mod approximate;
pub(crate) mod ieee;
pub(crate) mod minifloat;
mod polynomial;
pub(crate) mod rounding;
mod term;

use softwarp_ir::Type::{B32, B64};
use softwarp_ptx::Type;

pub(crate) use self::term::{Term, compute, compute_all};

/// Applies a formula to sources of type `ty`, or to each half of them if that is a pair.
pub(crate) fn each_element<'a, const N: usize>(
    ty: Type,
    sources: [Term<'a>; N],
    formula: impl Fn([Term<'a>; N]) -> Term<'a>,
) -> Term<'a> {
    match ty {
        // A formula on 16-bit floats ignores the bits above them.
        Type::F16x2 | Type::BF16x2 => {
            formula(sources) | formula(sources.map(|pair| pair >> 16)) << 16
        }
        Type::F32x2 => {
            let half = |shift: u64| {
                let halves = sources.map(|pair| (pair >> shift).resized(B32, false));
                formula(halves).resized(B64, false)
            };
            half(0) | half(32) << 32
        }
        _ => formula(sources),
    }
}
