//! The largest inputs that are accepted, and allocation that fails politely below them.

use crate::{Cause, Result};

/// The largest binary file, and the largest array, in bytes.
pub const MAX_ARRAY_BYTES: u64 = 16 << 30;
/// The largest text file after decompression, and the most that is read from a pipe, in bytes.
pub const MAX_TEXT_BYTES: u64 = 1 << 30;
/// The most pixels in a picture.
pub const MAX_PIXELS: u64 = 1 << 28;
/// The most axes of an array, as in NumPy.
pub const MAX_AXES: u64 = 64;
/// The most columns of a table.
pub const MAX_COLUMNS: u64 = 1 << 24;

/// Fails if `size` exceeds `limit`.
pub fn check(what: &'static str, size: u128, limit: u64) -> Result<usize> {
    let fits = usize::try_from(size).ok().filter(|_| size <= limit.into());
    fits.ok_or_else(|| Cause::TooLarge { what, size, limit }.into())
}

/// Makes room for `more` elements, or reports that memory is short where `Vec` would abort.
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = vector.len().saturating_add(more).saturating_mul(size_of::<T>());
    vector.try_reserve(more).map_err(|_| Cause::Memory(bytes).into())
}

/// `vec![value; count]`, or a report that memory is short.
pub fn try_vec<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    reserve(&mut vector, count)?;
    vector.resize(count, value);
    Ok(vector)
}
