//! The only code that touches the memory of a texture or a surface.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::resource::{Image, Level};
use super::table::Entry;
use crate::routine::vector::{Each, each};
use crate::{FaultKind, LaneFault, Launch, WARP};

/// What a lane's handle stands for.
#[inline(always)]
pub(super) fn entry(launch: &Launch, handle: u64, lane: usize) -> Result<&Entry, LaneFault> {
    launch.textures.get(handle).map_err(|error| bad_operand(lane, &error))
}

#[cold]
pub(super) fn bad_operand(lane: usize, message: &dyn std::fmt::Display) -> LaneFault {
    LaneFault { lane, kind: FaultKind::BadOperand(message.to_string()) }
}

/// An image that has texels, all of them in memory that a kernel may touch.
#[derive(Clone, Copy)]
pub(super) struct Texels<'a> {
    image: &'a Image,
}

impl<'a> Texels<'a> {
    /// The texels of an entry, unless it is unbound or empty.
    #[inline(always)]
    pub fn of(entry: &'a Entry, launch: &Launch, lane: usize) -> Result<Option<Self>, LaneFault> {
        match &entry.image {
            Some(image) if image.bytes == 0 => Ok(None),
            Some(image) if launch.memory.is_accessible(image.address, image.bytes) => Ok(Some(Self { image })),
            Some(_) => Err(bad_operand(lane, &"the texels of the texture or surface lie outside device memory")),
            None => Ok(None),
        }
    }

    #[inline(always)]
    pub fn image(self) -> &'a Image {
        self.image
    }

    /// Reads each lane's texel of a level into the leading `channels`, zero-extended.
    /// An index outside the level is taken as the last along its axis.
    #[inline(always)]
    pub fn gather(self, level: usize, [x, y, z]: [&Each<i32>; 3], channels: &mut [Each<u32>; 4]) {
        let (format, Level { offset, size, pitch }) = (self.image.format, self.image.levels[level]);
        let held = |indices: &Each<i32>, axis: usize, lane: usize| (indices[lane] as u32).min(size[axis] - 1);
        // No array has 2^32 rows, and no row 2^32 bytes.
        let (shift, pitch) = (format.bytes().trailing_zeros(), u64::from(pitch as u32));
        let offsets = if size[1] == 1 && size[2] == 1 {
            each(|lane| u64::from(held(x, 0, lane) << shift))
        } else if size[2] == 1 {
            each(|lane| u64::from(held(y, 1, lane)) * pitch + u64::from(held(x, 0, lane) << shift))
        } else {
            let row = |lane| u64::from(held(z, 2, lane) * size[1] + held(y, 1, lane));
            each(|lane| row(lane) * pitch + u64::from(held(x, 0, lane) << shift))
        };
        let base = (self.image.address + offset) as *const u8;
        macro_rules! read {
            ($channel:ty, $count:literal) => {{
                let mut texels = [[0; $count]; WARP];
                for (texel, &offset) in texels.iter_mut().zip(&offsets) {
                    // SAFETY: the indices are held within the level, which `of` found accessible.
                    *texel = unsafe { base.add(offset as usize).cast::<[$channel; $count]>().read_unaligned() };
                }
                for (index, channel) in channels.iter_mut().enumerate().take($count) {
                    *channel = each(|lane| u32::from(texels[lane][index]));
                }
            }};
        }
        match (format.channel.bytes(), format.channels) {
            (1, 1) => read!(u8, 1),
            (1, 2) => read!(u8, 2),
            (1, _) => read!(u8, 4),
            (2, 1) => read!(u16, 1),
            (2, 2) => read!(u16, 2),
            (2, _) => read!(u16, 4),
            (_, 1) => read!(u32, 1),
            (_, 2) => read!(u32, 2),
            (_, _) => read!(u32, 4),
        }
    }

    /// The element of `size` bytes (1, 2, 4 or 8) at an offset, if it is aligned and within the image.
    #[inline]
    pub fn element(self, offset: u64, size: u8) -> Option<Element> {
        let address = self.image.address.wrapping_add(offset);
        let inside = offset < self.image.bytes && u64::from(size) <= self.image.bytes - offset;
        (inside && matches!(size, 1 | 2 | 4 | 8) && address & u64::from(size - 1) == 0)
            .then_some(Element { address, size })
    }
}

/// An aligned element of a surface, which other threads may change at any time.
#[derive(Clone, Copy)]
pub(super) struct Element {
    address: u64,
    size: u8,
}

/// Evaluates an expression over the element as an atomic integer of its size.
macro_rules! atomically {
    ($element:expr, |$cell:ident| $body:expr) => {
        match $element.size {
            1 => atomically!($element, AtomicU8, |$cell| $body),
            2 => atomically!($element, AtomicU16, |$cell| $body),
            4 => atomically!($element, AtomicU32, |$cell| $body),
            _ => atomically!($element, AtomicU64, |$cell| $body),
        }
    };
    ($element:expr, $atomic:ty, |$cell:ident| $body:expr) => {{
        // SAFETY: `Texels::element` checked that the element is aligned and accessible.
        let $cell = unsafe { <$atomic>::from_ptr($element.address as *mut _) };
        $body
    }};
}

#[allow(clippy::useless_conversion)]
impl Element {
    #[inline]
    pub fn load(self) -> u64 {
        atomically!(self, |cell| cell.load(Relaxed).into())
    }

    #[inline]
    pub fn store(self, value: u64) {
        atomically!(self, |cell| cell.store(value as _, Relaxed));
    }

    pub fn update(self, change: impl Fn(u64) -> u64) {
        atomically!(self, |cell| _ = cell.fetch_update(Relaxed, Relaxed, |old| Some(change(old.into()) as _)));
    }
}
