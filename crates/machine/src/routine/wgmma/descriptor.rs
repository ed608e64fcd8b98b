//! Matrix descriptors: where the core matrices of a `wgmma` operand lie in shared memory.
//!
//! A core matrix is eight chunks of 16 bytes. It covers 8 rows of A, or 8 columns of B, and 16
//! bytes along K. In a K-major matrix a chunk is one of those rows; in an MN-major one, one k.

use softwarp_ir::{Major, Space};

use crate::routine::vector::Each;
use crate::span::{CHUNK, Span};
use crate::{AccessKind, BadAccess, FaultKind, Warp};

/// The chunks of a core matrix.
const CORE_ROWS: u32 = 8;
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

    /// The addresses of the chunks of the core matrix that is `outer` along M or N, and `depth`
    /// along K.
    #[inline(always)]
    pub fn chunks(self, outer: u32, depth: u32) -> [u32; CORE_ROWS as usize] {
        let Self { leading_offset, stride_offset, pitch, .. } = self;
        // Core matrices lie side by side along the major dimension until they fill the swizzle's
        // width. The leading offset is the distance to the next such run.
        let side_by_side = |index: u32| {
            let bytes = index * CHUNK;
            (bytes & (pitch - 1)) + (bytes >> pitch.trailing_zeros()) * leading_offset
        };
        let offset = match self.major {
            // Without a swizzle, the leading offset runs along K in either layout.
            Major::Mn if pitch != CHUNK => side_by_side(outer) + depth * stride_offset,
            _ => side_by_side(depth) + outer * stride_offset,
        };
        let mut chunks = [0; CORE_ROWS as usize];
        for (row, chunk) in (0..).zip(&mut chunks) {
            let address = (self.start + offset + row * pitch) & ADDRESS_MASK;
            *chunk = address ^ (address.wrapping_sub(self.pattern_start) >> 3 & (pitch - CHUNK));
        }
        chunks
    }
}

/// The read of one chunk.
pub(super) fn chunk_at(address: u32) -> BadAccess {
    BadAccess { kind: AccessKind::Read, space: Space::Shared, address: address.into(), size: CHUNK }
}

/// All the shared memory of a CTA.
#[derive(Clone, Copy)]
pub(super) struct SharedMemory {
    span: Span,
    size: u32,
}

impl SharedMemory {
    pub fn of(warp: Warp) -> Result<Self, FaultKind> {
        let size = warp.cta.shared_size();
        Ok(Self { span: warp.span(BadAccess { size, ..chunk_at(0) }, CHUNK)?, size })
    }

    /// A core matrix as `ldmatrix` would load it: four words from each chunk.
    #[inline(always)]
    pub fn core_matrix(
        self,
        descriptor: Descriptor,
        outer: u32,
        depth: u32,
    ) -> Result<Each<u32>, FaultKind> {
        let mut words = [0; 32];
        let rows = words.as_chunks_mut::<4>().0;
        for (row, address) in rows.iter_mut().zip(descriptor.chunks(outer, depth)) {
            if address + CHUNK > self.size {
                return Err(FaultKind::OutOfBounds(chunk_at(address)));
            }
            let chunk: [u8; CHUNK as usize] = self.span.read(address);
            for (word, bytes) in row.iter_mut().zip(chunk.as_chunks().0) {
                *word = u32::from_le_bytes(*bytes);
            }
        }
        Ok(words)
    }
}
