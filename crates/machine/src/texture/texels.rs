//! The only code that touches the memory of a texture or a surface.

use std::sync::atomic::Ordering::Relaxed;

use super::resource::{Image, Level};
use super::table::Entry;
use crate::access::with_cell;
use crate::{Each, FaultKind, LaneFault, Launch, WARP, each};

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
            Some(image) if launch.memory.is_accessible(image.address, image.bytes) => {
                Ok(Some(Self { image }))
            }
            Some(_) => Err(bad_operand(
                lane,
                &"the texels of the texture or surface lie outside device memory",
            )),
            None => Ok(None),
        }
    }

    #[inline(always)]
    pub fn image(self) -> &'a Image {
        self.image
    }

    /// Reads each lane's texel of a level into the leading `channels`, zero-extended.
    /// An index outside the level gives the `border`, or without one is taken as the last along its
    /// axis.
    #[inline(always)]
    pub fn gather(
        self,
        level: usize,
        indices: [&Each<i32>; 3],
        border: Option<[u32; 4]>,
        channels: &mut [Each<u32>; 4],
    ) {
        let format = self.image.format;
        let Level { offset, size, pitch } = self.image.levels[level];
        let base = (self.image.address + offset) as *const u8;
        let [x, y, z] = indices;
        // No array has 2^32 rows, and no row 2^32 bytes.
        let shift = format.bytes().trailing_zeros();
        let pitch = u64::from(pitch as u32);
        let columns = each(|lane| (x[lane] as u32).min(size[0] - 1) << shift);
        let mut rows = each(|lane| (y[lane] as u32).min(size[1] - 1));
        if size[2] > 1 {
            rows = each(|lane| rows[lane] + (z[lane] as u32).min(size[2] - 1) * size[1]);
        }
        let offsets = each(|lane| u64::from(rows[lane]) * pitch + u64::from(columns[lane]));
        // Reads `$count` words of each texel, then transposes them into one array for each word.
        macro_rules! read {
            ($word:ty, $count:literal) => {{
                let mut texels = [[0u32; $count]; WARP];
                for (texel, &offset) in texels.iter_mut().zip(&offsets) {
                    // SAFETY: the indices are held within the level, which `of` found accessible.
                    let words = unsafe {
                        base.add(offset as usize).cast::<[$word; $count]>().read_unaligned()
                    };
                    *texel = words.map(u32::from);
                }
                for index in 0..$count {
                    channels[index] = each(|lane| texels[lane][index]);
                }
            }};
        }
        match shift {
            0 => read!(u8, 1),
            1 => read!(u16, 1),
            2 => read!(u32, 1),
            3 => read!(u32, 2),
            _ => read!(u32, 4),
        }
        // Narrow channels share words. Going backwards, each word is used up before it is replaced.
        let bits = 8 * format.channel.bytes();
        let count = usize::from(format.channels);
        if bits < 32 && count > 1 {
            for index in (0..count).rev() {
                let words = channels[index * bits / 32];
                channels[index] =
                    each(|lane| words[lane] >> (index * bits % 32) & ((1 << bits) - 1));
            }
        }
        if let Some(border) = border {
            let outside =
                |indices: &Each<i32>, axis: usize, lane: usize| indices[lane] as u32 >= size[axis];
            let beyond = each(|lane| {
                u32::from(outside(x, 0, lane) | outside(y, 1, lane) | outside(z, 2, lane))
            });
            for (channel, border) in channels.iter_mut().zip(border).take(count) {
                *channel = each(|lane| if beyond[lane] == 0 { channel[lane] } else { border });
            }
        }
    }

    /// The element of `size` bytes (1, 2, 4 or 8) at an offset, if it is aligned and within the
    /// image.
    #[inline]
    pub fn element(self, offset: u64, size: u8) -> Option<Element> {
        let address = self.image.address.wrapping_add(offset);
        let inside = offset < self.image.bytes && u64::from(size) <= self.image.bytes - offset;
        (inside && matches!(size, 1 | 2 | 4 | 8) && address & u64::from(size - 1) == 0)
            .then_some(Element { start: address as *mut u8, size })
    }
}

/// An aligned element of a surface, which other threads may change at any time.
#[derive(Clone, Copy)]
pub(super) struct Element {
    start: *mut u8,
    size: u8,
}

#[allow(clippy::useless_conversion, reason = "one body serves each width")]
impl Element {
    #[inline]
    pub fn load(self) -> u64 {
        // SAFETY: `Texels::element` checked that the element is aligned and accessible.
        unsafe { with_cell!(self.start, self.size, |cell| cell.load(Relaxed).into()) }
    }

    #[inline]
    pub fn store(self, value: u64) {
        // SAFETY: as in `load`.
        unsafe { with_cell!(self.start, self.size, |cell| cell.store(value as _, Relaxed)) }
    }

    pub fn update(self, change: impl Fn(u64) -> u64) {
        // SAFETY: as in `load`.
        unsafe {
            with_cell!(self.start, self.size, |cell| {
                _ = cell.fetch_update(Relaxed, Relaxed, |old| Some(change(old.into()) as _))
            })
        }
    }
}
