//! Textures, and the options that say how they are sampled.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::{Region, Sampled};
use crate::{Device, Error, Result};

/// The type of each channel of a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TexelFormat {
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `u16`.
    U16,
    /// `i16`.
    I16,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// A half-precision float, which kernels read as `f32`.
    F16,
    /// `f32`.
    F32,
}

impl TexelFormat {
    fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
        }
    }

    /// Its `CUarray_format`.
    pub(crate) fn driver_code(self) -> u32 {
        match self {
            Self::U8 => softwarp_abi::CU_AD_FORMAT_UNSIGNED_INT8,
            Self::U16 => softwarp_abi::CU_AD_FORMAT_UNSIGNED_INT16,
            Self::U32 => softwarp_abi::CU_AD_FORMAT_UNSIGNED_INT32,
            Self::I8 => softwarp_abi::CU_AD_FORMAT_SIGNED_INT8,
            Self::I16 => softwarp_abi::CU_AD_FORMAT_SIGNED_INT16,
            Self::I32 => softwarp_abi::CU_AD_FORMAT_SIGNED_INT32,
            Self::F16 => softwarp_abi::CU_AD_FORMAT_HALF,
            Self::F32 => softwarp_abi::CU_AD_FORMAT_FLOAT,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32)
    }
}

/// What a read between texels gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest texel.
    #[default]
    Nearest,
    /// A linear blend of the nearest texels.
    Linear,
}

/// What a read outside the texture gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressMode {
    /// The texel at the edge.
    #[default]
    Clamp,
    /// The texture repeats. Needs normalised coordinates.
    Wrap,
    /// The texture repeats, reflected. Needs normalised coordinates.
    Mirror,
    /// Zero.
    Border,
}

/// A texture's size and format, and how it is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextureOptions {
    pub(crate) format: TexelFormat,
    pub(crate) channels: u32,
    /// Width, height and depth; 0 for a dimension that the texture lacks.
    pub(crate) size: [usize; 3],
    dimensions: usize,
    pub(crate) filter: Filter,
    pub(crate) address_mode: AddressMode,
    pub(crate) normalized_coordinates: bool,
    pub(crate) normalized_values: bool,
}

impl TextureOptions {
    /// A texture of one channel whose `size` is `[width]`, `[width, height]` or
    /// `[width, height, depth]`. It gives the nearest texel as it is stored, takes coordinates in
    /// texels, and clamps them.
    pub fn new(format: TexelFormat, size: &[usize]) -> Self {
        Self {
            format,
            channels: 1,
            size: [0, 1, 2].map(|axis| size.get(axis).copied().unwrap_or(0)),
            dimensions: size.len(),
            filter: Filter::default(),
            address_mode: AddressMode::default(),
            normalized_coordinates: false,
            normalized_values: false,
        }
    }

    /// Sets the number of channels in a texel: 1, 2 or 4.
    #[must_use]
    pub fn channels(mut self, channels: u32) -> Self {
        self.channels = channels;
        self
    }

    /// Sets what a read between texels gives.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = filter;
        self
    }

    /// Sets what a read outside the texture gives.
    #[must_use]
    pub fn address_mode(mut self, mode: AddressMode) -> Self {
        self.address_mode = mode;
        self
    }

    /// Makes coordinates run from 0 to 1.
    #[must_use]
    pub fn normalized_coordinates(mut self) -> Self {
        self.normalized_coordinates = true;
        self
    }

    /// Makes 8- and 16-bit integers read as floats from 0 (or -1) to 1, as
    /// `cudaReadModeNormalizedFloat` does.
    #[must_use]
    pub fn normalized_values(mut self) -> Self {
        self.normalized_values = true;
        self
    }

    pub(crate) fn texel_bytes(&self) -> usize {
        self.format.bytes() * self.channels as usize
    }

    /// Checks that the options make sense, and describe `bytes` of data.
    pub(crate) fn check(&self, bytes: usize) -> Result<()> {
        let sides = &self.size[..self.dimensions.min(3)];
        let repeats = matches!(self.address_mode, AddressMode::Wrap | AddressMode::Mirror);
        let problem = if !(1..=3).contains(&self.dimensions) || sides.contains(&0) {
            "a texture has one to three dimensions, each of at least one texel".to_owned()
        } else if ![1, 2, 4].contains(&self.channels) {
            format!("a texel has 1, 2 or 4 channels, not {}", self.channels)
        } else if self.normalized_values && (self.format.is_float() || self.format.bytes() == 4) {
            "only 8- and 16-bit integers can be read as normalised values".to_owned()
        } else if self.filter == Filter::Linear
            && !self.format.is_float()
            && !self.normalized_values
        {
            "a linear filter needs floats or normalised values".to_owned()
        } else if repeats && !self.normalized_coordinates {
            "wrapping and mirroring need normalised coordinates".to_owned()
        } else {
            let wanted =
                sides.iter().fold(self.texel_bytes(), |total, &side| total.saturating_mul(side));
            if wanted == bytes {
                return Ok(());
            }
            format!("a texture of size {sides:?} holds {wanted} bytes, but {bytes} were given")
        };
        Err(Error::invalid(problem))
    }

    /// Checks what a GPU asks of a texture over a buffer, so that a program tested on the CPU runs
    /// there too.
    pub(crate) fn check_in_place(&self) -> Result<()> {
        let row = self.size[0] * self.texel_bytes();
        match self.dimensions {
            1 if self.filter == Filter::Linear || self.normalized_coordinates => Err(
                Error::invalid("a 1D texture over a buffer is read by index, and never filtered"),
            ),
            3 => Err(Error::invalid("a texture over a buffer has one or two dimensions")),
            2 if !row.is_multiple_of(32) => Err(Error::invalid(format!(
                "a texture over a buffer needs rows of a multiple of 32 bytes, not {row}"
            ))),
            _ => Ok(()),
        }
    }
}

/// A texture. As a kernel's argument it is a `cudaTextureObject_t`; see also
/// [`Module::bind_texture`](crate::Module::bind_texture).
pub struct Texture {
    pub(crate) inner: Arc<dyn Sampled>,
    pub(crate) device: Device,
    options: TextureOptions,
}

impl Texture {
    pub(crate) fn new(
        device: &Device,
        options: &TextureOptions,
        over: Option<Arc<dyn Region>>,
    ) -> Result<Self> {
        Ok(Self {
            inner: device.backend.texture(options, over)?,
            device: device.clone(),
            options: *options,
        })
    }

    /// The texture object's value, for a handle inside a struct or a table.
    pub fn handle(&self) -> u64 {
        self.inner.handle()
    }

    /// Replaces all texels, after all earlier launches.
    pub fn write<T: Pod>(&self, texels: &[T]) -> Result<()> {
        self.options.check(size_of_val(texels))?;
        self.inner.write(bytemuck::cast_slice(texels))
    }
}

impl fmt::Debug for Texture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Texture").field(&self.options).finish()
    }
}
