//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::{Borrowed, Region};
use crate::{Device, Error, ErrorKind, Result, Texture, TextureOptions};

/// A GPU's `CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT`.
const TEXTURE_ALIGNMENT: u64 = 512;

/// An array of `T` in device memory, freed on drop. As a kernel's argument it is a pointer to the
/// first value.
///
/// Kernels change a buffer behind any reference, so it is written through `&self` and never lent as
/// a slice. Each copy waits for all earlier launches.
///
/// [`Buffer::slice`] and [`Buffer::cast`] make *views*: buffers that share this one's memory, which
/// lives until the last of them is dropped.
pub struct Buffer<T> {
    pub(crate) device: Device,
    pub(crate) region: Arc<dyn Region>,
    len: usize,
    /// Whether it starts within another buffer.
    is_slice: bool,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn zeros(device: &Device, len: usize) -> Result<Self> {
        let too_large =
            || Error::new(ErrorKind::OutOfMemory, format!("{len} values do not fit in any memory"));
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(too_large)?;
        Ok(Self::over(device, device.backend.allocate(bytes)?, len))
    }

    pub(crate) fn over(device: &Device, region: Arc<dyn Region>, len: usize) -> Self {
        Self { device: device.clone(), region, len, is_slice: false, element: PhantomData }
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device address of the first value, for a pointer inside a struct or a table.
    pub fn address(&self) -> u64 {
        self.region.address()
    }

    /// A kernel argument that points at the value `index`, which may be the end.
    pub fn at(&self, index: usize) -> Result<Pointer<'_>> {
        Ok(Pointer { device: &self.device, address: self.range(index, 0)? })
    }

    /// A view of the values in a range.
    ///
    /// The checker knows allocations, not views: a kernel that runs past the end of a view, but
    /// stays within the whole buffer, is not reported.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Buffer<T>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let message = format!("{start}..{end} is no range within a buffer of {}", self.len);
            return Err(Error::invalid(message));
        }
        let address = self.range(start, end - start)?;
        let part = Borrowed { address, _owner: self.region.clone() };
        Ok(Self { is_slice: true, ..Self::over(&self.device, Arc::new(part), end - start) })
    }

    /// A view of the same bytes as values of another type, whose size and alignment must suit them.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let bytes = self.bytes();
        let size = size_of::<U>();
        if size == 0 || !bytes.is_multiple_of(size) {
            let message = format!("{bytes} bytes are no whole number of {size}-byte values");
            return Err(Error::invalid(message));
        }
        let alignment = align_of::<U>();
        if !self.address().is_multiple_of(alignment as u64) {
            let message = format!("the view's address is no multiple of {alignment}");
            return Err(Error::invalid(message));
        }
        let whole = Buffer::over(&self.device, self.region.clone(), bytes / size);
        Ok(Buffer { is_slice: self.is_slice, ..whole })
    }

    /// Copies all values to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.read_at(0, &mut values)?;
        Ok(values)
    }

    /// Fills `values` from the buffer, starting at its value `index`.
    pub fn read_at(&self, index: usize, values: &mut [T]) -> Result<()> {
        self.device.backend.read(self.range(index, values.len())?, bytemuck::cast_slice_mut(values))
    }

    /// Replaces all values. The lengths must be equal.
    pub fn write(&self, values: &[T]) -> Result<()> {
        self.has_length(values.len())?;
        self.write_at(0, values)
    }

    /// Replaces the values from `index` on with `values`, and leaves the rest.
    pub fn write_at(&self, index: usize, values: &[T]) -> Result<()> {
        self.device.backend.write(self.range(index, values.len())?, bytemuck::cast_slice(values))
    }

    /// Replaces all values with those of `source`, which has the same length and device. Two views
    /// must not overlap in part.
    pub fn copy_from(&self, source: &Buffer<T>) -> Result<()> {
        self.check_source(source)?;
        self.device.backend.copy(self.address(), source.address(), self.bytes())
    }

    /// Makes a 1D or 2D texture that reads this buffer in place, and keeps its memory alive.
    ///
    /// The rows of a 2D texture must be a multiple of 32 bytes long, a slice must start at a multiple
    /// of 512, and a 1D texture is read by index; [`Device::texture`] takes any size.
    pub fn texture(&self, options: &TextureOptions) -> Result<Texture> {
        options.check(self.bytes())?;
        options.check_in_place()?;
        if self.is_slice && !self.address().is_multiple_of(TEXTURE_ALIGNMENT) {
            let message =
                format!("a texture must start at a multiple of {TEXTURE_ALIGNMENT} bytes");
            return Err(Error::invalid(message));
        }
        Texture::new(&self.device, options, Some(self.region.clone()))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// Whether `source` can be copied over this buffer.
    pub(crate) fn check_source(&self, source: &Buffer<T>) -> Result<()> {
        self.device.owns(&source.device, "the source buffer")?;
        self.has_length(source.len)?;
        // A GPU copies in no particular order.
        let distance = self.address().abs_diff(source.address());
        if (1..self.bytes() as u64).contains(&distance) {
            return Err(Error::invalid("the source overlaps the destination"));
        }
        Ok(())
    }

    pub(crate) fn has_length(&self, len: usize) -> Result<()> {
        if len == self.len {
            return Ok(());
        }
        Err(Error::invalid(format!("the buffer holds {} values, but {len} were given", self.len)))
    }

    /// The address of `count` values at `index`, if they lie inside.
    fn range(&self, index: usize, count: usize) -> Result<u64> {
        if index > self.len || count > self.len - index {
            let message =
                format!("{count} values at index {index} do not fit in a buffer of {}", self.len);
            return Err(Error::invalid(message));
        }
        Ok(self.address() + (index * size_of::<T>()) as u64)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Buffer<{}>({} at {:#x})",
            std::any::type_name::<T>(),
            self.len,
            self.region.address()
        )
    }
}

/// A kernel argument that points into a buffer; made by [`Buffer::at`].
#[derive(Clone, Copy, Debug)]
pub struct Pointer<'a> {
    pub(crate) device: &'a Device,
    pub(crate) address: u64,
}

impl Pointer<'_> {
    /// The device address, for a pointer inside a struct or a table.
    pub fn address(&self) -> u64 {
        self.address
    }
}
