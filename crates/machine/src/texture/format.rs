//! What a texel is made of.

use super::{Sampler, TextureError};

/// How one channel of a texel is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Channel {
    U8,
    U16,
    U32,
    S8,
    S16,
    S32,
    F16,
    F32,
}

impl Channel {
    /// The size in bytes.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 | Self::F16 => 2,
            Self::U32 | Self::S32 | Self::F32 => 4,
        }
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32)
    }

    /// The integer that reads as 1.0, for the channels that can be read as fractions.
    pub(super) fn unit(self) -> Option<f32> {
        match self {
            Self::U8 => Some(255.0),
            Self::S8 => Some(127.0),
            Self::U16 => Some(65535.0),
            Self::S16 => Some(32767.0),
            _ => None,
        }
    }
}

/// The channels of a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub(super) channel: Channel,
    pub(super) channels: u8,
    /// Whether the integers stand for fractions whatever the sampler says.
    pub(super) fractions: bool,
}

impl Format {
    /// A texel of 1, 2 or 4 channels.
    pub fn new(channel: Channel, channels: u32) -> Result<Self, TextureError> {
        match channels {
            1 | 2 | 4 => Ok(Self { channel, channels: channels as u8, fractions: false }),
            _ => Err(TextureError::Channels(channels)),
        }
    }

    /// The format with this `CUarray_format` and channel count.
    pub fn from_driver(code: u32, channels: u32) -> Result<Self, TextureError> {
        use Channel::*;
        let channel = match code {
            1..=3 => [U8, U16, U32][code as usize - 1],
            8..=10 => [S8, S16, S32][code as usize - 8],
            0x10 => F16,
            0x20 => F32,
            // The normalised formats name their own channel count.
            0xc0..=0xcb => {
                let index = code - 0xc0;
                let format = Self::new([U8, U16, S8, S16][index as usize / 3], 1 << (index % 3))?;
                let agrees = format.channels() == channels;
                return agrees
                    .then_some(Self { fractions: true, ..format })
                    .ok_or(TextureError::Channels(channels));
            }
            _ => return Err(TextureError::Format(code)),
        };
        Self::new(channel, channels)
    }

    /// The `CUarray_format`.
    pub fn driver_code(self) -> u32 {
        let (plain, fractions) = match self.channel {
            Channel::U8 => (1, 0xc0),
            Channel::U16 => (2, 0xc3),
            Channel::S8 => (8, 0xc6),
            Channel::S16 => (9, 0xc9),
            Channel::U32 => return 3,
            Channel::S32 => return 10,
            Channel::F16 => return 0x10,
            Channel::F32 => return 0x20,
        };
        if self.fractions { fractions + self.channels.ilog2() } else { plain }
    }

    /// How each channel is stored.
    pub fn channel(self) -> Channel {
        self.channel
    }

    /// The number of channels.
    pub fn channels(self) -> u32 {
        self.channels.into()
    }

    /// The integer that reads as 1.0, if `sampler` reads these channels as fractions.
    #[inline(always)]
    pub(super) fn unit(self, sampler: &Sampler) -> Option<f32> {
        self.channel.unit().filter(|_| self.fractions || !sampler.read_as_integer)
    }

    /// The size of a texel in bytes.
    pub fn bytes(self) -> usize {
        self.channel.bytes() * usize::from(self.channels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_codes_come_back() {
        for (code, channels) in
            [(1, 4), (3, 1), (9, 2), (0x10, 4), (0x20, 1), (0xc0, 1), (0xc5, 4), (0xca, 2)]
        {
            assert_eq!(Format::from_driver(code, channels).unwrap().driver_code(), code);
        }
    }

    #[test]
    fn three_channels_and_compressed_blocks_are_refused() {
        assert_eq!(Format::from_driver(0x20, 3), Err(TextureError::Channels(3)));
        assert_eq!(Format::from_driver(0x91, 4), Err(TextureError::Format(0x91)));
    }
}
