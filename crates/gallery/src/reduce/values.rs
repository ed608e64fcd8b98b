//! Numbers of any type, read as doubles a piece at a time, so that a file need not fit in memory.

use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

use softwarp_formats::{Array, ByteOrder, DType, Error as FileError, Number, limits};

use crate::Result;

/// What values can be read from, more than once.
pub trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// A run of numbers in a file or in memory.
pub struct Values {
    source: Box<dyn Source>,
    bytes: Range<u64>,
    dtype: DType,
    order: ByteOrder,
    rounded: bool,
}

impl From<Array> for Values {
    fn from(array: Array) -> Self {
        let bytes = 0..array.bytes().len() as u64;
        let dtype = array.dtype();
        Self {
            source: Box::new(Cursor::new(array.into_bytes())),
            bytes,
            dtype,
            order: ByteOrder::Little,
            rounded: false,
        }
    }
}

impl Values {
    /// The values that fill these `bytes` of `source`.
    pub fn new(
        source: Box<dyn Source>,
        bytes: Range<u64>,
        dtype: DType,
        order: ByteOrder,
    ) -> Result<Self> {
        let length = bytes.end - bytes.start;
        if !length.is_multiple_of(dtype.size() as u64) {
            return Err(FileError::invalid(format!(
                "{length} bytes are not a whole number of {dtype} values"
            ))
            .into());
        }
        Ok(Self { source, bytes, dtype, order, rounded: false })
    }

    /// How many there are.
    pub fn len(&self) -> u64 {
        (self.bytes.end - self.bytes.start) / self.dtype.size() as u64
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether an integer among those read so far had to be rounded.
    pub fn were_rounded(&self) -> bool {
        self.rounded
    }

    /// Calls `visit` with all values in order, at most `piece` at a time.
    pub(super) fn each_piece(
        &mut self,
        piece: usize,
        mut visit: impl FnMut(&[f64]) -> Result<()>,
    ) -> Result<()> {
        let size = self.dtype.size();
        let is_native = self.dtype == DType::F64 && self.order == ByteOrder::Little;
        let mut doubles = limits::try_vec(0.0, piece)?;
        let mut bytes = limits::try_vec(0, if is_native { 0 } else { piece * size })?;
        self.source.seek(SeekFrom::Start(self.bytes.start))?;
        for done in (0..self.len()).step_by(piece) {
            let doubles = &mut doubles[..(self.len() - done).min(piece as u64) as usize];
            if is_native {
                self.source.read_exact(bytemuck::cast_slice_mut(doubles))?;
            } else {
                let bytes = &mut bytes[..doubles.len() * size];
                self.source.read_exact(bytes)?;
                self.widen(bytes, doubles);
            }
            visit(doubles)?;
        }
        Ok(())
    }

    fn widen(&mut self, bytes: &mut [u8], doubles: &mut [f64]) {
        if self.order == ByteOrder::Big {
            for element in bytes.chunks_exact_mut(self.dtype.size()) {
                element.reverse();
            }
        }
        if self.dtype == DType::F32 {
            // The commonest type has a loop of its own, which vectorises.
            for (double, &single) in doubles.iter_mut().zip(bytes.as_chunks().0) {
                *double = f32::from_le_bytes(single).into();
            }
            return;
        }
        for (double, element) in doubles.iter_mut().zip(bytes.chunks_exact(self.dtype.size())) {
            let number = self.dtype.decode(element);
            *double = number.to_f64();
            self.rounded |= double.abs() >= (1u64 << 53) as f64
                && matches!(number, Number::Int(exact) if *double as i128 != exact);
        }
    }
}
