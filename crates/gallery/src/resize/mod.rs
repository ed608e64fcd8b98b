//! Resizing pictures and video.
//!
//! Rows are resampled first, then columns, and each pass rounds and clamps.

mod plane;
mod weights;
pub mod y4m;

use std::io::{BufRead, ErrorKind};
use std::str::FromStr;

use softwarp_formats::limits::{self, MAX_PIXELS};
use softwarp_formats::{Array, DType, Error as FileError, Picture};

use crate::target::ptx;
use crate::{Progress, Result, Target};
use plane::{Pixel, Resampler};
use weights::Axis;
pub use weights::Filter;

/// The longest side of a picture, in pixels.
pub const MAX_SIDE: u64 = 1 << 20;

/// The size to resize to. A side that is left out keeps the proportions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    width: Option<usize>,
    height: Option<usize>,
}

impl FromStr for Size {
    type Err = FileError;

    fn from_str(text: &str) -> std::result::Result<Self, FileError> {
        let bad = || {
            FileError::invalid(
                "write a size as 1920x1080, or as 1920x or x1080 to keep the proportions",
            )
        };
        let side = |digits: &str| match digits.trim() {
            "" => Ok(None),
            digits => digits.parse().ok().filter(|&length| length > 0).map(Some).ok_or_else(bad),
        };
        let (width, height) = text.split_once(['x', 'X', '×']).ok_or_else(bad)?;
        let size = Self { width: side(width)?, height: side(height)? };
        size.width.or(size.height).map(|_| size).ok_or_else(bad)
    }
}

impl Size {
    /// How the two axes of a picture of the given size change.
    fn axes(self, width: usize, height: usize) -> Result<(Axis, Axis)> {
        let scaled = |length: usize, to: Option<usize>, from: usize| {
            ((length as f64 * to.unwrap_or(from) as f64 / from as f64).round() as usize).max(1)
        };
        let new_width = self.width.unwrap_or_else(|| scaled(width, self.height, height));
        let new_height = self.height.unwrap_or_else(|| scaled(height, self.width, width));
        limits::check(
            "a side's length in pixels",
            width.max(height).max(new_width).max(new_height) as u128,
            MAX_SIDE,
        )?;
        limits::check("the number of pixels", width as u128 * height as u128, MAX_PIXELS)?;
        limits::check(
            "the number of pixels asked for",
            new_width as u128 * new_height as u128,
            MAX_PIXELS,
        )?;
        Ok((Axis::new(width, new_width), Axis::new(height, new_height)))
    }
}

/// Resizes a picture. Colours are weighted by their alpha, so that those of clear pixels do not
/// bleed.
pub fn picture(target: &Target, picture: Picture, size: Size, filter: Filter) -> Result<Picture> {
    let (width, height, channels) = picture.size()?;
    let (across, down) = size.axes(width, height)?;
    if across.is_identity() && down.is_identity() {
        return Ok(picture);
    }
    let dtype = picture.samples.dtype();
    let mut shape = picture.samples.shape().to_vec();
    let pixel = Pixel { channels, bits: 8 * dtype.size() as u32 };
    let resampler =
        Resampler::new(target, &target.load(ptx!("resize.ptx"))?, filter, pixel, across, down)?;
    let mut input = picture.samples.into_bytes();
    let mut output = limits::try_vec(0, resampler.output_bytes())?;

    let brightest = (1 << pixel.bits) - 1;
    let has_alpha = channels % 2 == 0;
    if has_alpha {
        // Premultiply, with rounding.
        map_colors(&mut input, dtype, pixel, |color, alpha| {
            (color * alpha + brightest / 2) / brightest
        });
    }
    resampler.run(&input, &mut output)?;
    if has_alpha {
        // Divide by the new alpha. A clear pixel keeps what it has.
        map_colors(&mut output, dtype, pixel, |color, alpha| {
            (color * brightest).checked_div(alpha).unwrap_or(color).min(brightest)
        });
    }
    shape[..2].copy_from_slice(&[down.to, across.to]);
    Ok(Picture { samples: Array::new(dtype, shape, output)?, profile: picture.profile })
}

/// Replaces each colour sample with a function of it and its pixel's alpha.
fn map_colors(bytes: &mut [u8], dtype: DType, pixel: Pixel, map: impl Fn(u32, u32) -> u32) {
    let size = dtype.size();
    let level =
        |sample: &[u8]| sample.iter().rev().fold(0, |level, &byte| level << 8 | u32::from(byte));
    for samples in bytes.chunks_exact_mut(pixel.bytes()) {
        let (colors, alpha) = samples.split_at_mut(pixel.bytes() - size);
        for color in colors.chunks_exact_mut(size) {
            color.copy_from_slice(&map(level(color), level(alpha)).to_le_bytes()[..size]);
        }
    }
}

/// Resizes Y4M video a frame at a time, and returns the number of frames.
///
/// `input_bytes` is the stream's length where that is known, and only serves `progress`.
pub fn video(
    target: &Target,
    (input, input_bytes): (&mut dyn BufRead, Option<u64>),
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
    size: Size,
    filter: Filter,
    progress: &mut dyn Progress,
) -> Result<u64> {
    let header = y4m::Header::read(input)?;
    let (across, down) = size.axes(header.width, header.height)?;
    if header.interlaced && !down.is_identity() {
        return Err(FileError::unsupported(
            "changing the height of interlaced video; deinterlace it first",
        )
        .into());
    }
    let module = target.load(ptx!("resize.ptx"))?;
    let resampler = |plane: &y4m::Sampling| {
        let across = across.subsampled(plane.factor[0], plane.centred[0]);
        let down = down.subsampled(plane.factor[1], plane.centred[1]);
        Resampler::new(
            target,
            &module,
            filter,
            Pixel { channels: 1, bits: header.bits },
            across,
            down,
        )
    };
    let planes = header.planes.iter().map(resampler).collect::<Result<Vec<_>>>()?;
    let frame_bytes: usize = planes.iter().map(|plane| plane.input_bytes()).sum();
    let total = input_bytes.map(|bytes| bytes / (frame_bytes + "FRAME\n".len()) as u64);
    // The first plane is the largest.
    let mut before = limits::try_vec(0, planes[0].input_bytes())?;
    let mut after = limits::try_vec(0, planes[0].output_bytes())?;

    write(format!("{}\n", header.resized(across.to, down.to)).as_bytes())?;
    let mut frames = 0;
    while let Some(line) = y4m::read_frame_header(input, frames + 1)? {
        frames += 1;
        write(format!("{line}\n").as_bytes())?;
        for plane in &planes {
            let before = &mut before[..plane.input_bytes()];
            let after = &mut after[..plane.output_bytes()];
            input.read_exact(before).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => {
                    FileError::invalid(format!("the video is cut short in frame {frames}"))
                }
                _ => error.into(),
            })?;
            plane.run(before, after)?;
            write(after)?;
        }
        progress.advance(frames, total, "frames");
        progress.check()?;
    }
    progress.check()?;
    Ok(frames)
}
