//! The calling convention: which IR values carry a device function's arguments and results.

use softwarp_ir as ir;
use softwarp_ptx::Type;
use softwarp_ptx::ast::{Signature, Variable};

use crate::Result;
use crate::layout::{Layout, scalar};

/// How one argument or result crosses a call. It depends on the size alone, so that declarations
/// need agree on no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Pred,
    /// Eight bytes, as one value.
    Double,
    /// This many 32-bit values.
    Words(u32),
    /// The local address of the caller's variable.
    Reference,
}

impl Slot {
    /// Larger parameters stay in memory.
    const MAX_BYTES: u64 = 256;

    pub fn of(variable: &Variable) -> Result<Self> {
        Ok(match Layout::of(variable)?.size {
            _ if scalar(variable) == Type::Pred => Self::Pred,
            8 => Self::Double,
            size @ 1..=Self::MAX_BYTES => Self::Words(size.div_ceil(4) as u32),
            _ => Self::Reference,
        })
    }

    /// The types of the values that cross a call.
    pub fn types(self) -> impl Iterator<Item = ir::Type> {
        match self {
            Self::Pred => std::iter::repeat_n(ir::Type::Pred, 1),
            Self::Double => std::iter::repeat_n(ir::Type::B64, 1),
            Self::Words(count) => std::iter::repeat_n(ir::Type::B32, count as usize),
            Self::Reference => std::iter::repeat_n(ir::Type::B32, 1),
        }
    }

    /// The bytes of each such value.
    pub fn unit(self) -> u32 {
        if self == Self::Double { 8 } else { 4 }
    }
}

/// How a function is called.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub results: Vec<Slot>,
    pub parameters: Vec<Slot>,
}

impl Shape {
    pub fn of(signature: &Signature) -> Result<Self> {
        let slots = |variables: &[Variable]| variables.iter().map(Slot::of).collect::<Result<_>>();
        Ok(Self { results: slots(&signature.results)?, parameters: slots(&signature.parameters)? })
    }
}
