//! A typed array in memory, as a kernel wants it: little-endian, with the last axis contiguous.

use crate::limits::{self, MAX_ARRAY_BYTES, MAX_AXES};
use crate::{DType, Error, Number, Result};

/// The order of an element's bytes in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// The least significant byte first.
    #[default]
    Little,
    /// The most significant byte first.
    Big,
}

/// An n-dimensional array of numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Array {
    /// Wraps little-endian `bytes` in row-major order, which must fill `shape` exactly.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Result<Self> {
        let needed = Self::byte_size(dtype, &shape)?;
        if needed != bytes.len() {
            let found = bytes.len();
            return Err(Error::invalid(format!(
                "{dtype}{shape:?} takes {needed} bytes, but there are {found}"
            )));
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// Reads `bytes` as a headerless, one-dimensional array.
    pub fn from_raw(dtype: DType, order: ByteOrder, mut bytes: Vec<u8>) -> Result<Self> {
        let length = bytes.len();
        let size = dtype.size();
        if !length.is_multiple_of(size) {
            return Err(Error::invalid(format!(
                "{length} bytes are not a whole number of {dtype} values"
            )));
        }
        if order == ByteOrder::Big {
            for element in bytes.chunks_exact_mut(size) {
                element.reverse();
            }
        }
        Self::new(dtype, vec![length / size], bytes)
    }

    /// The bytes that such an array takes, if that is within the limit.
    pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
        limits::check("the number of axes", shape.len() as u128, MAX_AXES)?;
        let size = shape
            .iter()
            .fold(dtype.size() as u128, |size, &axis| size.saturating_mul(axis as u128));
        limits::check("the array's size in bytes", size, MAX_ARRAY_BYTES)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives up the elements' bytes.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The elements in order.
    pub fn numbers(&self) -> impl ExactSizeIterator<Item = Number> + Clone {
        self.bytes.chunks_exact(self.dtype.size()).map(|element| self.dtype.decode(element))
    }

    /// The same elements under another shape.
    pub fn reshape(self, shape: Vec<usize>) -> Result<Self> {
        Self::new(self.dtype, shape, self.bytes)
    }

    /// The same values in another type, under the rules of [`DType::encode`].
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let mut bytes = Vec::new();
        limits::reserve(&mut bytes, Self::byte_size(dtype, &self.shape)?)?;
        for (index, number) in self.numbers().enumerate() {
            dtype
                .encode(number, &mut bytes)
                .map_err(|error| Error::invalid(format!("element {index}: {error}")))?;
        }
        Ok(Self { dtype, shape: self.shape, bytes })
    }
}
