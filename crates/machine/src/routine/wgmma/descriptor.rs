//! Matrix descriptors: where the core matrices of a `wgmma` operand lie in shared memory.
//!
//! A core matrix is eight chunks of 16 bytes. It covers 8 rows of A, or 8 columns of B, and 16
//! bytes along K. In a K-major matrix a chunk is one of those rows; in an MN-major one, one k.

use softwarp_ir::{Major, Space};

use crate::routine::dense::vectors::Vectors;
use crate::routine::tiles::{Chunks, ROWS, SharedMemory};
use crate::span::CHUNK;
use crate::{AccessKind, BadAccess, Each, FaultKind};

/// The bits that an address has.
const ADDRESS_MASK: u32 = 0x3FFFF;

/// A decoded descriptor, with the major-ness that the instruction gives it.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    major: Major,
    start: u32,
    leading_offset: u32,
    stride_offset: u32,
    /// The distance between a core matrix's chunks: the width of the swizzle, or 16 without one.
    pitch: u32,
    /// Where the swizzle's pattern starts, modulo 1024.
    pattern_start: u32,
}

impl Descriptor {
    #[inline(always)]
    pub fn new(bits: u64, major: Major) -> Self {
        let bytes_at = |position: u32| ((bits >> position) as u32) << 4 & ADDRESS_MASK;
        Self {
            major,
            start: bytes_at(0),
            leading_offset: bytes_at(16),
            stride_offset: bytes_at(32),
            pitch: [CHUNK, 128, 64, 32][(bits >> 62) as usize],
            pattern_start: ((bits >> 49) as u32 & 7) << 7,
        }
    }

    /// The addresses of the chunks of `N` core matrices, each of which is `outer` along M or N, and
    /// `depth` along K.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices become vector code")]
    pub fn chunks<const N: usize>(self, outer: &[u32; N], depth: &[u32; N]) -> Addresses<N> {
        let Self { leading_offset, stride_offset, pitch, .. } = self;
        // Without a swizzle, the leading offset runs along K in either layout.
        let runs_along_k = self.major == Major::K || pitch == CHUNK;
        let mut starts = [0; N];
        for index in 0..N {
            let along = if runs_along_k { depth[index] } else { outer[index] };
            let across = if runs_along_k { outer[index] } else { depth[index] };
            // Core matrices lie side by side along the major dimension until they fill the
            // swizzle's width. The leading offset is the distance to the next such run.
            let bytes = along * CHUNK;
            let run = bytes >> pitch.trailing_zeros();
            starts[index] =
                self.start + (bytes & (pitch - 1)) + run * leading_offset + across * stride_offset;
        }
        let mut chunks = [[0; N]; ROWS];
        for row in 0..ROWS {
            for index in 0..N {
                let address = (starts[index] + row as u32 * pitch) & ADDRESS_MASK;
                let swizzle = address.wrapping_sub(self.pattern_start) >> 3 & (pitch - CHUNK);
                chunks[row][index] = address ^ swizzle;
            }
        }
        chunks
    }
}

/// For each row of a core matrix, its address in each of `N` of them.
pub(super) type Addresses<const N: usize> = [[u32; N]; ROWS];

/// The reads of core matrices, one matrix after another.
pub(super) fn reads<const N: usize>(addresses: &Addresses<N>) -> impl Iterator<Item = BadAccess> {
    (0..N * ROWS).map(|at| BadAccess {
        kind: AccessKind::Read,
        space: Space::Shared,
        address: addresses[at % ROWS][at / ROWS].into(),
        size: CHUNK,
    })
}

/// Core matrices that lie in shared memory.
#[derive(Clone, Copy)]
pub(super) struct CoreMatrices<'a, const N: usize>(Chunks<'a, ROWS, N>);

impl<'a, const N: usize> CoreMatrices<'a, N> {
    #[inline(always)]
    pub fn check(
        vectors: impl Vectors,
        shared: SharedMemory,
        addresses: &'a Addresses<N>,
    ) -> Result<Self, FaultKind> {
        // Being hidden, the addresses go to memory as whole vectors.
        match shared.chunks(vectors, std::hint::black_box(addresses)) {
            Some(chunks) => Ok(Self(chunks)),
            None => Err(first_outside(shared, addresses)),
        }
    }

    /// One of them as `ldmatrix` would load it: four words from each chunk.
    #[inline(always)]
    pub fn get(self, vectors: impl Vectors, index: usize) -> Each<u32> {
        self.0.tile(vectors, |row| [row, index])
    }
}

#[cold]
fn first_outside<const N: usize>(shared: SharedMemory, addresses: &Addresses<N>) -> FaultKind {
    let read = reads(addresses).find(|read| !shared.admits(read.address as u32));
    FaultKind::OutOfBounds(read.expect("a chunk is outside"))
}
