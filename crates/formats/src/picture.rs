//! PNG and JPEG pictures, as arrays of `u8` or `u16` samples.

use std::io::{Cursor, Write};
use std::path::Path;

use image::codecs::{jpeg::JpegEncoder, png};
use image::{
    DynamicImage, ExtendedColorType as Color, ImageDecoder, ImageEncoder, ImageError, ImageReader,
};

use crate::limits::{self, MAX_PIXELS};
use crate::{Array, Cause, DType, Error, Result, extension, input};

/// The JPEG quality, from 1 to 100, where the user names none.
pub const DEFAULT_QUALITY: u8 = 92;

/// How a picture is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Lossless, with 8 or 16 bits.
    Png,
    /// Lossy, with 8 bits and no alpha.
    Jpeg {
        /// From 1 to 100.
        quality: u8,
    },
}

impl Encoding {
    /// The encoding that a file's extension asks for.
    pub fn of(path: &Path) -> Option<Self> {
        match &*extension(path) {
            "png" => Some(Self::Png),
            "jpg" | "jpeg" => Some(Self::Jpeg { quality: DEFAULT_QUALITY }),
            _ => None,
        }
    }
}

/// A decoded picture, upright.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture {
    /// Rows, columns and, unless it is plain grey, channels: grey and alpha, RGB, or RGBA.
    pub samples: Array,
    /// The ICC profile that gives the colours their meaning.
    pub profile: Option<Vec<u8>>,
}

impl From<ImageError> for Error {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::IoError(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
                error.into()
            }
            ImageError::IoError(_) => Self::invalid("the picture is cut short"),
            ImageError::Unsupported(error) => {
                Self::unsupported(format!("{error}; use PNG or JPEG"))
            }
            error => Self::invalid(error.to_string()),
        }
    }
}

impl Picture {
    /// Reads a PNG or JPEG file, whatever its name.
    pub fn read(path: &Path) -> Result<Self> {
        input::read_binary(path, |bytes| Self::parse(&bytes))
    }

    /// Decodes a file's contents, expanding a palette and applying a camera's orientation.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let format = image::guess_format(bytes)
            .map_err(|_| Error::invalid("this is not a PNG or JPEG picture"))?;
        if format == image::ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
            return Err(Error::invalid("the picture is cut short"));
        }
        let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
        let mut allowed = image::Limits::default();
        allowed.max_alloc = Some(MAX_PIXELS * 8);
        reader.limits(allowed);
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        limits::check("the number of pixels", u128::from(width) * u128::from(height), MAX_PIXELS)?;
        // The decoder aborts if memory is short, so find that out first. Turning the picture takes
        // a second copy.
        let needed = 2 * decoder.total_bytes() as usize;
        Vec::<u8>::new().try_reserve(needed).map_err(|_| Cause::Memory(needed))?;

        // A CMYK picture comes out as RGB, which its profile no longer describes.
        let profile = decoder.icc_profile()?.filter(|profile| profile.get(16..20) != Some(b"CMYK"));
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        let channels = image.color().channel_count();
        let dtype =
            if image.color().bytes_per_pixel() == channels { DType::U8 } else { DType::U16 };
        let mut shape = vec![image.height() as usize, image.width() as usize];
        if channels > 1 {
            shape.push(channels.into());
        }
        Ok(Self { samples: Array::new(dtype, shape, image.into_bytes())?, profile })
    }

    /// Width, height and number of channels.
    pub fn size(&self) -> Result<(usize, usize, usize)> {
        size_of_samples(&self.samples)
    }

    /// Encodes the picture.
    pub fn write(&self, out: &mut dyn Write, encoding: Encoding) -> Result<()> {
        write_samples(out, &self.samples, self.profile.as_deref(), encoding)
    }
}

/// Whether the end marker follows the first scan. The decoder would paint what is missing grey.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const FILL: u8 = 0xff;
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: u8 = 0xd9;
    let mut rest = &bytes[2..];
    // Step over whole segments, as one of them may hold a thumbnail with markers of its own.
    while let [0xff, marker, high, low, ..] = *rest {
        let length = match marker {
            START_OF_SCAN => break,
            FILL => 1,
            _ => 2 + usize::from(u16::from_be_bytes([high, low])),
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, END_OF_IMAGE])
}

fn size_of_samples(samples: &Array) -> Result<(usize, usize, usize)> {
    match *samples.shape() {
        [height @ (1..), width @ (1..)] => Ok((width, height, 1)),
        [height @ (1..), width @ (1..), channels @ 1..=4] => Ok((width, height, channels)),
        ref shape => Err(Error::invalid(format!(
            "a picture needs rows, columns and up to 4 channels, not {shape:?}"
        ))),
    }
}

pub(crate) fn write_samples(
    out: &mut dyn Write,
    samples: &Array,
    profile: Option<&[u8]>,
    encoding: Encoding,
) -> Result<()> {
    fn encode(
        mut encoder: impl ImageEncoder,
        samples: &Array,
        profile: Option<&[u8]>,
        color: Color,
    ) -> Result<()> {
        if let Some(profile) = profile {
            encoder.set_icc_profile(profile.to_vec()).map_err(ImageError::Unsupported)?;
        }
        let height = samples.shape()[0] as u32;
        let width = samples.shape()[1] as u32;
        Ok(encoder.write_image(samples.bytes(), width, height, color)?)
    }

    let (width, height, channels) = size_of_samples(samples)?;
    limits::check("the number of pixels", width as u128 * height as u128, MAX_PIXELS)?;
    let color = match samples.dtype() {
        DType::U8 => [Color::L8, Color::La8, Color::Rgb8, Color::Rgba8][channels - 1],
        DType::U16 => [Color::L16, Color::La16, Color::Rgb16, Color::Rgba16][channels - 1],
        other => {
            return Err(Error::invalid(format!("a picture's samples are u8 or u16, not {other}")));
        }
    };
    match encoding {
        Encoding::Png => {
            let encoder = png::PngEncoder::new_with_quality(
                out,
                png::CompressionType::Fast,
                png::FilterType::Adaptive,
            );
            encode(encoder, samples, profile, color)
        }
        Encoding::Jpeg { quality } if matches!(color, Color::L8 | Color::Rgb8) => {
            encode(JpegEncoder::new_with_quality(out, quality), samples, profile, color)
        }
        Encoding::Jpeg { .. } => {
            Err(Error::invalid("JPEG holds neither alpha nor 16 bits; write a PNG instead"))
        }
    }
}
