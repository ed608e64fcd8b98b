//! The pointers that C callers pass, with a check for null at each use.
//!
//! Those that this crate reads or writes all arrive as arguments, or inside structures that do.
//! So each is null or as good as the caller's side of the API's contract, which is what every
//! `unsafe` block here relies on. Alignment is not part of that trust, as `ctypes` callers pass packed buffers.

use std::ffi::{CStr, c_char};
use std::fmt;

use super::handle::Handle;
use super::status::{INVALID_VALUE, Result, Status};

/// The most elements that a caller's array may claim to have, so that a wild count is an error.
const MAX_ELEMENTS: usize = 1 << 24;

/// A place for an answer.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

/// A value or an array to read.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

/// A C string.
pub(crate) type Text = In<c_char>;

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
        if self.is_null() { Err(INVALID_VALUE) } else { self.set(make()?) }
    }

    /// Stores an answer that the caller may have declined.
    pub fn offer(self, value: T) {
        let _declined = self.set(value);
    }

    pub fn set_all(self, values: &[T]) -> Status {
        if self.is_null() {
            return if values.is_empty() { Ok(()) } else { Err(INVALID_VALUE) };
        }
        // SAFETY: the caller gave room for the answer.
        unsafe { std::ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), size_of_val(values)) };
        Ok(())
    }

    /// What the caller left there.
    pub fn get(self) -> Result<T> {
        self.as_input().get()
    }

    pub fn as_input(self) -> In<T> {
        In(self.0)
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// An element of the caller's array.
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }
}

impl Out<c_char> {
    /// Stores as much of `text` as fits in `room` bytes with its terminator, and returns the bytes stored.
    pub fn set_text(self, room: usize, text: &str) -> Result<usize> {
        let length = text.len().min(room.checked_sub(1).ok_or(INVALID_VALUE)?);
        self.cast().set_all(&[&text.as_bytes()[..length], &[0]].concat())?;
        Ok(length + 1)
    }
}

impl Out<Handle> {
    /// Answers in the way of `cuGraphGetNodes`: the count alone without an array, or else as many items as `count`
    /// says there is room for, with null in the rest.
    pub fn list(self, count: Out<usize>, items: &[Handle]) -> Status {
        if self.is_null() {
            return count.set(items.len());
        }
        let room = count.get()?;
        if room > MAX_ELEMENTS {
            return Err(INVALID_VALUE);
        }
        (0..room)
            .try_for_each(|index| self.at(index).set(items.get(index).copied().unwrap_or(0)))?;
        count.set(room.min(items.len()))
    }
}

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Points the caller at values of ours, which must stay where they are for as long as the API says.
    pub fn lend(values: &[T]) -> Self {
        Self(values.as_ptr())
    }

    pub fn address(self) -> u64 {
        self.0 as u64
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        if self.is_null() {
            Err(INVALID_VALUE)
        } else {
            // SAFETY: the caller gave this many elements, and all bits are valid for `T`.
            Ok(unsafe { self.0.add(index).read_unaligned() })
        }
    }

    pub fn to_vec(self, count: usize) -> Result<Vec<T>> {
        if count > MAX_ELEMENTS {
            Err(INVALID_VALUE)
        } else {
            (0..count).map(|index| self.at(index)).collect()
        }
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<u8> {
    /// The caller's bytes, to be used before the call returns.
    pub fn bytes(&self, count: usize) -> Result<&[u8]> {
        match count {
            0 => Ok(&[]),
            _ if self.is_null() || count > isize::MAX as usize => Err(INVALID_VALUE),
            // SAFETY: the caller gave this many bytes.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }
}

impl Text {
    /// The caller's string, to be used before the call returns.
    pub fn c_str(&self) -> Result<&CStr> {
        // SAFETY: the caller gave a terminated string.
        if self.is_null() { Err(INVALID_VALUE) } else { Ok(unsafe { CStr::from_ptr(self.0) }) }
    }

    pub fn string(&self) -> Result<std::borrow::Cow<'_, str>> {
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

        // SAFETY: the API lets any thread use what another passed in, as long as the caller keeps it alive.
        unsafe impl<T> Send for $name<T> {}
        // SAFETY: as for `Send`.
        unsafe impl<T> Sync for $name<T> {}
    )*};
}

plain_pointer!(In, Out);
