//! The commonest textures, described so that compiled code can read them by itself.

use softwarp_ir::{Detail, Geometry, TextureRead};

use super::{AddressMode, Channel, Filter};
use crate::Launch;

/// A texture that is read by index with zeros outside, or in two dimensions at the nearest texel,
/// clamped.
///
/// All its texels lie in device memory, less than 2 GiB from `address`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct DirectTexture {
    /// The first texel.
    pub address: u64,
    /// The last index along each axis. Where coordinates are floats, an `f32` holds it exactly.
    pub last: [u32; 2],
    /// The bytes from row to row.
    pub pitch: u32,
    /// The bytes of a texel, as a power of two.
    pub texel_power: u32,
    /// The bytes of a channel.
    pub channel_bytes: u32,
    /// The channels that it has. The others read as 0.
    pub channels: u32,
    /// The bits of a sign-extended channel that count: all, if it is signed.
    pub kept: u32,
    /// What a channel is divided by, giving no less than -1; or 0 if its bits are the result.
    pub unit: f32,
}

impl DirectTexture {
    /// Whether a read of this form can be direct, given a direct texture.
    pub fn suits(form: TextureRead) -> bool {
        let simple = !(form.layered || form.sampler || form.offsets)
            && form.gather.is_none()
            && form.detail == Detail::Base;
        simple && form.geometry == if form.integer { Geometry::D1 } else { Geometry::D2 }
    }

    /// The texture with this handle, if reads of a form that [`DirectTexture::suits`] can be direct
    /// on it.
    pub fn of(launch: &Launch, handle: u64, by_index: bool) -> Option<Self> {
        let entry = launch.textures.get(handle).ok()?;
        let image = entry.image.as_ref()?;
        let sampler = &entry.sampler;
        let channel = image.format.channel;
        let &[level] = &image.levels[..] else { return None };
        let nearest = sampler.filter == Filter::Point
            && !sampler.normalized_coordinates
            && !sampler.address.contains(&AddressMode::Border);
        let addressed = image.linear == by_index
            && (by_index
                || nearest && image.axes < 3 && level.size.iter().all(|&size| size <= 1 << 24));
        let memory = launch.memory.valid();
        let placed = (1..1 << 31).contains(&image.bytes)
            && memory.contains(&image.address)
            && image.bytes <= memory.end - image.address;
        let bytes = channel.bytes() as u32;
        (addressed && placed && channel != Channel::F16 && !sampler.srgb).then(|| Self {
            address: image.address + level.offset,
            last: [level.size[0] - 1, level.size[1] - 1],
            pitch: level.pitch as u32,
            texel_power: image.format.bytes().trailing_zeros(),
            channel_bytes: bytes,
            channels: image.format.channels.into(),
            kept: if channel.is_signed() { u32::MAX } else { u32::MAX >> (32 - 8 * bytes) },
            unit: image.format.unit(sampler).unwrap_or(0.0),
        })
    }
}
