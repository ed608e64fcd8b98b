//! Copies and fills of up to three dimensions, checked against the allocations that they touch.

use std::ops::Range;
use std::sync::Arc;

use crate::{Error, Runtime};

/// A pageable source up to this size is copied aside, so that the caller need not wait for the
/// stream.
const MAX_STAGED: u64 = 256 << 10;
/// No process maps the lowest page, so a host address there is a null pointer, perhaps with an
/// offset.
const NULL_PAGE: u64 = 4096;

/// The size of a box of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Bytes in a row.
    pub width: u64,
    /// Rows in a slice.
    pub height: u64,
    /// Slices.
    pub depth: u64,
}

impl Extent {
    /// One row.
    pub fn row(width: u64) -> Self {
        Self { width, height: 1, depth: 1 }
    }

    /// How many bytes it holds.
    pub fn bytes(&self) -> u64 {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }

    /// Whether it holds no byte.
    pub fn is_empty(&self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }
}

/// Where a box of bytes lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its first byte.
    pub address: u64,
    /// From one row to the next.
    pub pitch: u64,
    /// From one slice to the next.
    pub slice: u64,
    /// Whether it may be host memory that the device does not know.
    pub may_be_host: bool,
}

impl Place {
    /// One row of device memory.
    pub fn device(address: u64) -> Self {
        Self { address, pitch: 0, slice: 0, may_be_host: false }
    }

    /// One row of host or device memory.
    pub fn anywhere(address: u64) -> Self {
        Self { may_be_host: true, ..Self::device(address) }
    }

    /// The bytes from the box's first to its last, unless its rows or slices overlap.
    fn span(&self, extent: Extent) -> Option<u64> {
        if extent.is_empty() {
            return Some(0);
        }
        let repeat = |count: u64, step: u64, size: u64| {
            let is_apart = count == 1 || step >= size;
            (count - 1).checked_mul(step).filter(|_| is_apart)?.checked_add(size)
        };
        let slice = repeat(extent.height, self.pitch, extent.width)?;
        repeat(extent.depth, self.slice, slice)
    }

    /// Checks that the box lies within one allocation or wholly in the host's memory, and says
    /// whether the latter.
    fn check(&self, runtime: &Runtime, extent: Extent) -> Result<bool, Error> {
        if extent.is_empty() {
            return Ok(false);
        }
        let size = self.span(extent).ok_or(Error::InvalidValue(
            "a row is wider than its pitch, or a slice higher than its place",
        ))?;
        let outside = || Error::OutOfRange { address: self.address, size };
        let end = self
            .address
            .checked_add(size)
            .filter(|&end| end <= i64::MAX as u64)
            .ok_or_else(outside)?;
        match runtime.memory().find(self.address) {
            Some(allocation) if end <= allocation.end() => Ok(false),
            // Only part of a host buffer may have been registered.
            Some(allocation)
                if self.may_be_host && allocation.purpose == crate::MemoryKind::Registered =>
            {
                Ok(true)
            }
            None if self.may_be_host
                && self.address >= NULL_PAGE
                && !runtime.overlaps_device(self.address..end) =>
            {
                Ok(true)
            }
            _ => Err(outside()),
        }
    }

    pub(crate) fn rows(self, extent: Extent) -> impl Iterator<Item = u64> {
        let slices = (0..extent.depth).map(move |z| self.address + z * self.slice);
        slices.flat_map(move |slice| (0..extent.height).map(move |y| slice + y * self.pitch))
    }

    fn is_packed(&self, extent: Extent) -> bool {
        (extent.height == 1 || self.pitch == extent.width)
            && (extent.depth == 1 || self.slice == extent.width * extent.height)
    }
}

/// A checked copy.
#[derive(Clone, Debug)]
pub struct Transfer {
    to: Place,
    from: Place,
    extent: Extent,
    to_pageable: bool,
    from_pageable: bool,
    /// Keeps alive the bytes that `from` points to, once the copy is staged.
    _staging: Option<Arc<[u8]>>,
}

impl Transfer {
    /// Describes a copy.
    ///
    /// # Safety
    /// A place that is the host's own memory must be valid for the access whenever the copy runs.
    pub unsafe fn new(
        runtime: &Runtime,
        to: Place,
        from: Place,
        extent: Extent,
    ) -> Result<Self, Error> {
        let to_pageable = to.check(runtime, extent)?;
        let from_pageable = from.check(runtime, extent)?;
        Ok(Self { to, from, extent, to_pageable, from_pageable, _staging: None })
    }

    pub(crate) fn within_device(
        runtime: &Runtime,
        to: u64,
        from: u64,
        bytes: u64,
    ) -> Result<Self, Error> {
        // SAFETY: neither place may be the host's.
        unsafe { Self::new(runtime, Place::device(to), Place::device(from), Extent::row(bytes)) }
    }

    /// # Safety
    /// The copy must run, or be staged, while `bytes` is borrowed.
    pub(crate) unsafe fn upload(runtime: &Runtime, to: u64, bytes: &[u8]) -> Result<Self, Error> {
        let from = Place::anywhere(bytes.as_ptr() as u64);
        // SAFETY: the caller keeps the slice alive.
        let transfer = unsafe {
            Self::new(runtime, Place::device(to), from, Extent::row(bytes.len() as u64))
        }?;
        Ok(Self { from_pageable: true, ..transfer })
    }

    /// # Safety
    /// The copy must run while `bytes` is borrowed.
    pub(crate) unsafe fn download(
        runtime: &Runtime,
        bytes: &mut [u8],
        from: u64,
    ) -> Result<Self, Error> {
        let to = Place::anywhere(bytes.as_mut_ptr() as u64);
        // SAFETY: the caller keeps the slice alive.
        unsafe { Self::new(runtime, to, Place::device(from), Extent::row(bytes.len() as u64)) }
    }

    /// The destination, the source and the size.
    pub fn parts(&self) -> (Place, Place, Extent) {
        (self.to, self.from, self.extent)
    }

    /// The addresses from the first byte to the last, of the destination and of the source.
    pub fn spans(&self) -> [Range<u64>; 2] {
        let span = |place: Place| {
            let size = place.span(self.extent).expect("the copy was checked");
            place.address..place.address + size
        };
        [span(self.to), span(self.from)]
    }

    pub(crate) fn reads_pageable(&self) -> bool {
        self.from_pageable
    }

    pub(crate) fn writes_pageable(&self) -> bool {
        self.to_pageable
    }

    pub(crate) fn is_pageable(&self) -> bool {
        self.to_pageable || self.from_pageable
    }

    /// The same copy from a private copy of its source, if it is one short row and its destination
    /// is not pageable.
    pub(crate) fn staged(&self) -> Option<Self> {
        let Extent { width, height, depth } = self.extent;
        if self.to_pageable
            || self.extent.is_empty()
            || (height, depth) != (1, 1)
            || width > MAX_STAGED
        {
            return None;
        }
        // SAFETY: the maker of the transfer vouched for its source.
        let staging: Arc<[u8]> =
            unsafe { std::slice::from_raw_parts(self.from.address as *const u8, width as usize) }
                .into();
        Some(Self {
            from: Place::anywhere(staging.as_ptr() as u64),
            _staging: Some(staging),
            ..*self
        })
    }

    pub(crate) fn run(&self, runtime: &Runtime) {
        let Self { to, from, extent, .. } = *self;
        // SAFETY: device memory stays mapped even when freed, and the maker of the transfer vouched
        // for the rest.
        let copy =
            |to, from, size| unsafe { runtime.memory().copy(runtime.pool(), to, from, size) };
        if extent.is_empty() {
            return;
        }
        if to.is_packed(extent) && from.is_packed(extent) {
            copy(to.address, from.address, extent.bytes());
        } else {
            for (to, from) in to.rows(extent).zip(from.rows(extent)) {
                copy(to, from, extent.width);
            }
        }
    }
}

/// Rows of device memory, set to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// The first element.
    pub address: u64,
    /// The bytes from one row to the next.
    pub pitch: u64,
    /// The value, of which the low `element` bytes are used.
    pub value: u32,
    /// The bytes of an element: 1, 2 or 4.
    pub element: u32,
    /// Elements in a row.
    pub width: u64,
    /// Rows.
    pub height: u64,
}

impl Fill {
    /// Sets `count` bytes to `value`.
    pub fn bytes(address: u64, value: u8, count: u64) -> Self {
        Self { address, pitch: 0, value: value.into(), element: 1, width: count, height: 1 }
    }

    /// Checks that the rows are aligned and lie within one allocation.
    pub fn check(&self, runtime: &Runtime) -> Result<(), Error> {
        let (place, extent) = self.shape();
        let steps = self.address | if self.height > 1 { self.pitch } else { 0 };
        if !matches!(self.element, 1 | 2 | 4) || !steps.is_multiple_of(self.element.into()) {
            return Err(Error::InvalidValue(
                "the elements of a fill are 1, 2 or 4 bytes, and aligned",
            ));
        }
        place.check(runtime, extent).map(drop)
    }

    pub(crate) fn shape(&self) -> (Place, Extent) {
        let extent = Extent {
            width: self.width.saturating_mul(self.element.into()),
            height: self.height,
            depth: 1,
        };
        (Place { pitch: self.pitch, ..Place::device(self.address) }, extent)
    }

    pub(crate) fn run(&self, runtime: &Runtime) -> Result<(), Error> {
        let (place, extent) = self.shape();
        let pattern = &self.value.to_le_bytes()[..self.element as usize];
        let fill =
            |address, count| Ok(runtime.memory().fill(runtime.pool(), address, pattern, count)?);
        if extent.is_empty() {
            return Ok(());
        }
        if place.is_packed(extent) {
            return fill(self.address, self.width * self.height);
        }
        for row in place.rows(extent) {
            fill(row, self.width)?;
        }
        Ok(())
    }
}
