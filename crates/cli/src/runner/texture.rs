//! Making a job's textures from its buffers.

use softwarp::{Filter, TexelFormat, TextureOptions};
use softwarp_formats::{DType, limits};

use super::{Runner, Slot};
use crate::error::{Result, refuse};
use crate::job::Texture;

impl<'a> Runner<'a> {
    /// Makes the texture, in place of any of its name, and binds its reference.
    pub(super) fn make_texture(&mut self, wanted: &'a Texture) -> Result<()> {
        let slot = &self.slots[&*wanted.buffer];
        let (size, channels) = texels(slot, wanted.channels)?;
        let is_fetched =
            size.len() == 1 && wanted.filter == Filter::Nearest && !wanted.normalized_coordinates;
        let in_place = wanted.in_place.unwrap_or(is_fetched);
        // No texel has three channels, so a copy of RGB gets a fourth.
        let widen = channels == 3 && !in_place;
        let mut options = TextureOptions::new(format(slot.dtype)?, &size)
            .channels(if widen { 4 } else { channels })
            .filter(wanted.filter)
            .address_mode(wanted.address_mode);
        if wanted.normalized_coordinates {
            options = options.normalized_coordinates();
        }
        if wanted.normalized_values {
            options = options.normalized_values();
        }
        let texture = if in_place {
            slot.memory.texture(&options)?
        } else {
            let bytes = self.array(&wanted.buffer)?.into_bytes();
            self.device
                .texture(&options, &if widen { with_alpha(&bytes, slot.dtype)? } else { bytes })?
        };
        if let Some((module, reference)) = &wanted.reference {
            self.modules[module].bind_texture(reference, &texture)?;
        }
        self.textures.insert(&wanted.name, texture);
        Ok(())
    }
}

/// The texture's size, width first, and its channels, which the buffer's last axis holds.
fn texels(slot: &Slot, channels: Option<u32>) -> Result<(Vec<usize>, u32)> {
    let mut size: Vec<_> = slot.shape.iter().rev().copied().collect();
    let own = if slot.is_picture && size.len() == 3 { size[0] as u32 } else { 1 };
    let channels = channels.unwrap_or(own);
    // The channels are an axis of their own, or are interleaved in each row.
    match size[..] {
        _ if channels <= 1 => {}
        [last, _, ..] if last == channels as usize => drop(size.remove(0)),
        [last, ..] if last.is_multiple_of(channels as usize) => size[0] = last / channels as usize,
        _ => refuse!(
            "a buffer of shape {:?} does not hold texels of {channels} channels",
            slot.shape
        ),
    }
    Ok((size, channels))
}

fn format(dtype: DType) -> Result<TexelFormat> {
    Ok(match dtype {
        DType::U8 => TexelFormat::U8,
        DType::I8 => TexelFormat::I8,
        DType::U16 => TexelFormat::U16,
        DType::I16 => TexelFormat::I16,
        DType::U32 => TexelFormat::U32,
        DType::I32 => TexelFormat::I32,
        DType::F16 => TexelFormat::F16,
        DType::F32 => TexelFormat::F32,
        DType::U64 | DType::I64 | DType::Bf16 | DType::F64 => {
            refuse!("a texture cannot hold {dtype}")
        }
    })
}

/// Adds an opaque fourth channel: 1 for floats, and the largest value for integers.
fn with_alpha(rgb: &[u8], dtype: DType) -> Result<Vec<u8>> {
    use softwarp_formats::Number::{Float, Int};
    let largest = (1 << (8 * dtype.size() - usize::from(dtype.is_signed()))) - 1;
    let mut rgba = Vec::new();
    limits::reserve(&mut rgba, rgb.len() / 3 * 4)?;
    for texel in rgb.chunks_exact(3 * dtype.size()) {
        rgba.extend(texel);
        dtype.encode(if dtype.is_float() { Float(1.0) } else { Int(largest) }, &mut rgba)?;
    }
    Ok(rgba)
}
