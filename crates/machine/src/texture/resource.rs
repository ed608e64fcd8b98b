//! Where texels lie in device memory.

use super::{Format, TextureError};

/// The most texels of a texture over linear memory.
pub const MAX_LINEAR_WIDTH: u64 = 1 << 28;
/// The greatest width of a 1D or 2D array, or of pitched memory.
pub const MAX_WIDTH: u32 = 131_072;
/// The greatest height of a 2D array, or of pitched memory.
pub const MAX_HEIGHT: u32 = 65_536;
/// The greatest side of a 3D array.
pub const MAX_VOLUME_SIDE: u32 = 32_768;
/// The most layers of an array, with each face of a cube counted.
pub const MAX_LAYERS: u32 = 2048;

/// The shape of an array, as the driver API describes it.
///
/// Its owner allocates [`ArrayLayout::bytes`] of device memory. Mipmap levels follow each other
/// there, and within a level the slices and rows are packed tight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayLayout {
    /// The texel.
    pub format: Format,
    /// Texels in a row.
    pub width: u32,
    /// Rows, or 0 in one dimension.
    pub height: u32,
    /// Slices, layers or faces, or 0 where there are none.
    pub depth: u32,
    /// Whether `depth` counts layers.
    pub layered: bool,
    /// Whether `depth` counts the faces of cubes.
    pub cube: bool,
    /// Mipmap levels: 1 for a plain array.
    pub levels: u32,
}

impl ArrayLayout {
    /// Checks that such an array can exist. The other methods expect that it can.
    pub fn validate(&self) -> Result<(), TextureError> {
        let Self { width, height, depth, layered, cube, .. } = *self;
        let problem = if width == 0 {
            "its width is 0"
        } else if layered && depth == 0 {
            "it has no layers"
        } else if !layered && height == 0 && depth != 0 {
            "it has a depth but no height"
        } else if cube
            && (width != height || depth == 0 || depth % 6 != 0 || !layered && depth != 6)
        {
            "a cube has six square faces"
        } else if width > MAX_WIDTH || height > MAX_HEIGHT {
            "it is too wide or too high"
        } else if self.is_volume() && width.max(height).max(depth) > MAX_VOLUME_SIDE {
            "a side is too long"
        } else if layered && depth > MAX_LAYERS {
            "it has too many layers"
        } else if !(1..=self.most_levels()).contains(&self.levels) {
            "its size does not allow that many mipmap levels"
        } else {
            return Ok(());
        };
        Err(TextureError::Shape(problem))
    }

    /// The number of levels down to one texel. The driver API clamps a request to it.
    pub fn most_levels(&self) -> u32 {
        let depth = if self.is_volume() { self.depth } else { 1 };
        self.width.max(self.height).max(depth).max(1).ilog2() + 1
    }

    fn is_volume(&self) -> bool {
        self.depth != 0 && !self.layered && !self.cube
    }

    /// The bytes of a row of level 0.
    pub fn pitch(&self) -> u64 {
        u64::from(self.width) * self.format.bytes() as u64
    }

    /// The bytes of all levels.
    pub fn bytes(&self) -> u64 {
        self.offset(self.levels)
    }

    /// A mipmap level's offset in bytes, and its shape as a plain array.
    pub fn level(&self, level: u32) -> Option<(u64, Self)> {
        (level < self.levels).then(|| (self.offset(level), self.shrunk(level)))
    }

    fn offset(&self, level: u32) -> u64 {
        let bytes = |array: Self| {
            array.pitch() * u64::from(array.height.max(1)) * u64::from(array.depth.max(1))
        };
        (0..level).map(|level| bytes(self.shrunk(level))).sum()
    }

    fn shrunk(&self, level: u32) -> Self {
        // An axis that is absent stays 0, and the others stop at 1.
        let halve = |size: u32| (size >> level).max(size.min(1));
        let depth = if self.is_volume() { halve(self.depth) } else { self.depth };
        Self { width: halve(self.width), height: halve(self.height), depth, levels: 1, ..*self }
    }
}

/// The device memory behind a texture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Resource {
    /// One row, read by index and never filtered.
    Linear { address: u64, format: Format, bytes: u64 },
    /// Rows that start `pitch` bytes apart.
    Pitched { address: u64, format: Format, width: u32, height: u32, pitch: u64 },
    /// An array, with or without mipmaps.
    Array { address: u64, layout: ArrayLayout },
}

/// One mipmap level.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    /// From the start of the image, in bytes.
    pub offset: u64,
    /// Width, height, and slices or layers. Only the width of an empty linear texture is 0.
    pub size: [u32; 3],
    pub pitch: u64,
}

/// A checked resource: every texel of every level lies in `bytes` from `address`.
#[derive(Clone, Debug)]
pub(super) struct Image {
    pub address: u64,
    pub bytes: u64,
    pub format: Format,
    pub levels: Vec<Level>,
    /// Over linear memory, a read outside gives zeros whatever the sampler says.
    pub linear: bool,
    /// The axes along which it is addressed and filtered.
    pub axes: usize,
    /// Layers or cubes, or 0 for an image that is not layered.
    pub layers: u32,
}

impl Image {
    pub fn new(resource: Resource) -> Result<Self, TextureError> {
        let flat = |address, format: Format, width: u32, height: u32, pitch, axes| Self {
            address,
            bytes: u64::from(height - 1) * pitch + u64::from(width) * format.bytes() as u64,
            format,
            levels: vec![Level { offset: 0, size: [width, height, 1], pitch }],
            linear: axes == 1,
            axes,
            layers: 0,
        };
        match resource {
            Resource::Linear { address, format, bytes } => match bytes / format.bytes() as u64 {
                width @ ..=MAX_LINEAR_WIDTH => Ok(flat(address, format, width as u32, 1, bytes, 1)),
                _ => Err(TextureError::Shape("it has more than 2^28 texels")),
            },
            Resource::Pitched { address, format, width, height, pitch } => {
                if !(1..=MAX_WIDTH).contains(&width) || !(1..=MAX_HEIGHT).contains(&height) {
                    Err(TextureError::Shape("its width or height is 0 or too large"))
                } else if pitch < u64::from(width) * format.bytes() as u64
                    || pitch > u32::MAX.into()
                {
                    Err(TextureError::Shape("its pitch is less than a row, or too large"))
                } else {
                    Ok(flat(address, format, width, height, pitch, 2))
                }
            }
            Resource::Array { address, layout } => {
                layout.validate()?;
                let faces = if layout.cube { 6 } else { 1 };
                let levels = (0..layout.levels).filter_map(|level| layout.level(level)).map(
                    |(offset, array)| Level {
                        offset,
                        size: [array.width, array.height.max(1), array.depth.max(1)],
                        pitch: array.pitch(),
                    },
                );
                Ok(Self {
                    address,
                    bytes: layout.bytes(),
                    format: layout.format,
                    levels: levels.collect(),
                    linear: false,
                    axes: 1 + usize::from(layout.height != 0) + usize::from(layout.is_volume()),
                    layers: if layout.layered { layout.depth / faces } else { 0 },
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::texture::Channel;

    fn layout(width: u32, height: u32, depth: u32, layered: bool, levels: u32) -> ArrayLayout {
        let format = Format::new(Channel::U16, 2).unwrap();
        ArrayLayout { format, width, height, depth, layered, cube: false, levels }
    }

    #[test]
    fn mipmaps_halve_slices_but_not_layers() {
        assert_eq!(
            layout(8, 2, 4, false, 4).level(2),
            Some((4 * (64 + 8), layout(2, 1, 1, false, 1)))
        );
        assert_eq!(
            layout(8, 0, 4, true, 4).level(2),
            Some((4 * (32 + 16), layout(2, 0, 4, true, 1)))
        );
        assert_eq!(layout(8, 0, 0, false, 4).bytes(), 4 * 15);
    }

    #[test]
    fn impossible_shapes_are_refused() {
        let cube = ArrayLayout { cube: true, ..layout(4, 3, 6, false, 1) };
        for bad in
            [layout(0, 1, 0, false, 1), layout(4, 0, 2, false, 1), layout(4, 4, 0, false, 4), cube]
        {
            assert!(bad.validate().is_err(), "{bad:?}");
        }
    }
}
