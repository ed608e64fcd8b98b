//! The pointers that C callers pass, with a check for null at each use.
//!
//! An [`In`] or an [`Out`] is null, or as good as the caller's side of the API's contract: it
//! points at one value, or at as many as the count that came with it. Entry points receive them so.
//! Every other way to come by one, or to index one, is `unsafe`. Alignment is not part of that
//! trust, as `ctypes` callers pass packed buffers.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::fmt;

use bytemuck::{AnyBitPattern, Pod, Zeroable};

use super::handle::Handle;
use super::status::{INVALID_VALUE, Result, Status, require};

/// The most elements that a caller's array may claim to have, so that a wild count is an error.
const MAX_ELEMENTS: usize = 1 << 24;

/// A place for an answer.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// A value or an array to read.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A C string.
pub type Text = In<c_char>;

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) -> Status {
        self.set_all(&[value])
    }

    /// Stores what `make` gives, and does not call it when there is nowhere to store that.
    pub fn make(self, make: impl FnOnce() -> Result<T>) -> Status {
        require(!self.is_null())?;
        self.set(make()?)
    }

    /// Stores an answer that the caller may have declined.
    pub fn set_if_present(self, value: T) {
        let _declined = self.set(value);
    }

    /// Fills the start of the caller's array, which the API says has room for `values`.
    pub fn set_all(self, values: &[T]) -> Status {
        if self.is_null() {
            return require(values.is_empty());
        }
        // SAFETY: the caller gave room for the answer.
        unsafe { std::ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), size_of_val(values)) };
        Ok(())
    }

    /// Stores the first `bytes` of a value, for a structure that older headers end there.
    pub fn set_prefix(self, value: T, bytes: usize) -> Status
    where
        T: Pod,
    {
        self.cast().set_all(&bytemuck::bytes_of(&value)[..bytes])
    }

    /// What the caller left there.
    pub fn get(self) -> Result<T>
    where
        T: AnyBitPattern,
    {
        In(self.0).get()
    }

    /// The same place, where the API lets another argument decide its type.
    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// An element of the caller's array.
    ///
    /// # Safety
    /// The array, unless it is null, must have an element at `index`.
    pub unsafe fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }
}

impl Out<c_char> {
    /// Stores as much of `text` as fits in `room` bytes with its terminator, and returns the bytes
    /// stored.
    pub fn set_text(self, room: usize, text: &str) -> Result<usize> {
        let length = text.len().min(room.checked_sub(1).ok_or(INVALID_VALUE)?);
        self.cast().set_all(&[&text.as_bytes()[..length], &[0]].concat())?;
        Ok(length + 1)
    }
}

impl Out<Handle> {
    /// Answers in the way of `cuGraphGetNodes`: the count alone without an array, or else as many
    /// items as `count` says there is room for, with null in the rest.
    pub fn list(self, count: Out<usize>, items: &[Handle]) -> Status {
        if self.is_null() {
            return count.set(items.len());
        }
        let room = count.get()?;
        require(room <= MAX_ELEMENTS)?;
        let mut padded = items.to_vec();
        padded.resize(room, 0);
        self.set_all(&padded)?;
        count.set(room.min(items.len()))
    }
}

impl<T> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    /// A pointer that came inside one of the caller's structures.
    ///
    /// # Safety
    /// The API must say that it is null or points at values of this type.
    pub unsafe fn from_address(address: u64) -> Self {
        Self(address as *const T)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> u64 {
        self.0 as u64
    }

    /// The same place, where the API lets its contents or another argument decide its type.
    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

impl<T: AnyBitPattern> In<T> {
    pub fn get(self) -> Result<T> {
        // SAFETY: it points at a value, unless it is null.
        unsafe { self.at(0) }
    }

    /// Reads the first `bytes` of a value, for a structure that older headers end there. The rest
    /// is zero.
    pub fn get_prefix(self, bytes: usize) -> Result<T>
    where
        T: Pod,
    {
        let mut value = T::zeroed();
        bytemuck::bytes_of_mut(&mut value)[..bytes].copy_from_slice(self.cast().bytes(bytes)?);
        Ok(value)
    }

    /// An element of the caller's array.
    ///
    /// # Safety
    /// The array, unless it is null, must have an element at `index`.
    pub unsafe fn at(self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the element is there, and all bits are valid for its type.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// The caller's array, by the count that came with it.
    pub fn to_vec(self, count: usize) -> Result<Vec<T>> {
        require(count <= MAX_ELEMENTS)?;
        // SAFETY: the caller said that it has this many elements.
        (0..count).map(|index| unsafe { self.at(index) }).collect()
    }
}

impl In<u8> {
    /// The caller's bytes, by the count that came with them, to be used before the call returns.
    pub fn bytes(&self, count: usize) -> Result<&[u8]> {
        if count == 0 {
            return Ok(&[]);
        }
        require(!self.is_null() && count <= isize::MAX as usize)?;
        // SAFETY: the caller said that it has this many bytes.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

impl Text {
    /// The caller's string, to be used before the call returns.
    pub fn c_str(&self) -> Result<&CStr> {
        require(!self.is_null())?;
        // SAFETY: the caller gave a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    pub fn string(&self) -> Result<Cow<'_, str>> {
        Ok(self.c_str()?.to_string_lossy())
    }
}

macro_rules! plain_pointer {
    ($($name:ident),*) => {$(
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        // SAFETY: any thread may use what another passed in, as long as the caller keeps it alive.
        unsafe impl<T> Send for $name<T> {}
        // SAFETY: as for `Send`.
        unsafe impl<T> Sync for $name<T> {}
        // SAFETY: all zeros is null.
        unsafe impl<T> Zeroable for $name<T> {}
        // SAFETY: all bits are an address. These are read only from the caller's own arrays.
        unsafe impl<T: 'static> AnyBitPattern for $name<T> {}
    )*};
}

plain_pointer!(In, Out);
