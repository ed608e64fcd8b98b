//! The forms of `wgmma.mma_async`.

use smallvec::smallvec;

use crate::Type::{B32, B64};
use crate::{Element, Numerics, Types};

/// Which way a matrix lies in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// Neighbours in memory are neighbours along K.
    K,
    /// Neighbours in memory are neighbours along M, or along N. Only for 16-bit elements.
    Mn,
}

/// One warp's share of D = A B + C: 16 of the 64 rows, chosen by its place in the warpgroup.
///
/// The arguments are B's descriptor; whether to add C; A's descriptor or its four registers; any
/// sparsity metadata; and the registers of C. The results are the registers of D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WarpgroupProduct {
    /// The columns of B, C and D: a multiple of 8 up to 256.
    pub n: u16,
    /// The elements of A, of which a row stores 32 bytes.
    pub a: Element,
    /// The elements of B.
    pub b: Element,
    /// The elements of C and D.
    pub d: Element,
    /// How A lies in shared memory, unless it is in registers.
    pub a_major: Option<Major>,
    /// How B lies in shared memory.
    pub b_major: Major,
    /// Whether the products change sign.
    pub negate: bool,
    /// Whether an integer sum is clamped.
    pub saturate: bool,
    /// Where half of A is left out as zero, the selector of the lanes that hold the metadata.
    pub sparse: Option<u8>,
    /// How floats are summed.
    pub numerics: Numerics,
}

impl WarpgroupProduct {
    /// The registers of each lane that hold A, where it is not in shared memory.
    pub const A_REGISTERS: usize = 4;

    /// The registers of each lane that hold C, and D.
    pub fn accumulators(self) -> usize {
        usize::from(self.n) * self.d.bits() / 64
    }

    pub(crate) fn signature(self) -> (Types, Types) {
        let mut arguments: Types = smallvec![B64, B32];
        match self.a_major {
            Some(_) => arguments.push(B64),
            None => arguments.extend([B32; Self::A_REGISTERS]),
        }
        arguments.extend(self.sparse.map(|_| B32));
        arguments.resize(arguments.len() + self.accumulators(), B32);
        (arguments, smallvec![B32; self.accumulators()])
    }
}
