//! Resampling one plane of interleaved samples on the device.

use softwarp::{Buffer, Kernel, Launch, Module};
use softwarp_formats::limits;

use super::weights::{Axis, Filter, Weights};
use crate::{Result, Target};

/// Fractional bits of an 8-bit filter's weights, as in the kernel.
const FRACTION: u32 = 22;
/// Rows, or words of a row, that one block makes, as in the kernel.
const RUN: usize = 8;

/// What a pixel is made of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pixel {
    pub channels: usize,
    /// From 8 to 16. More than 8 take two bytes.
    pub bits: u32,
}

impl Pixel {
    fn sample_bytes(self) -> usize {
        if self.bits > 8 { 2 } else { 1 }
    }

    pub(super) fn bytes(self) -> usize {
        self.channels * self.sample_bytes()
    }
}

/// Samples on the device, padded in both directions to squares that are one word wide.
struct Grid {
    buffer: Buffer<u8>,
    /// The bytes of a row's samples, without the padding.
    row_bytes: usize,
    rows: usize,
    /// The pitch, in 32-bit words.
    words: usize,
}

impl Grid {
    /// The bytes of all samples, without the padding.
    fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }

    /// Fills the grid from rows that have no padding.
    fn write(&self, samples: &[u8]) -> Result<()> {
        let pitch = 4 * self.words;
        if self.row_bytes == pitch {
            return Ok(self.buffer.write_at(0, samples)?);
        }
        let mut padded = limits::try_vec(0, self.rows * pitch)?;
        copy_rows(samples, self.row_bytes, &mut padded, pitch);
        Ok(self.buffer.write_at(0, &padded)?)
    }

    /// Copies the grid to rows that have no padding.
    fn read(&self, samples: &mut [u8]) -> Result<()> {
        let pitch = 4 * self.words;
        if self.row_bytes == pitch {
            return Ok(self.buffer.read_at(0, samples)?);
        }
        let mut padded = limits::try_vec(0, self.rows * pitch)?;
        self.buffer.read_at(0, &mut padded)?;
        copy_rows(&padded, pitch, samples, self.row_bytes);
        Ok(())
    }
}

enum Pass {
    Transpose,
    Filter { windows: Buffer<[i32; 2]>, weights: Buffer<u32>, taps: i32, channels: i32 },
}

/// Everything needed to resample planes of one size, made once for all the frames of a video.
pub(super) struct Resampler {
    filter: Kernel,
    transpose: Kernel,
    pixel: Pixel,
    threads: u32,
    input: Grid,
    /// Each pass and what it writes.
    passes: Vec<(Pass, Grid)>,
}

impl Resampler {
    pub(super) fn new(
        target: &Target,
        module: &Module,
        filter: Filter,
        pixel: Pixel,
        across: Axis,
        down: Axis,
    ) -> Result<Self> {
        let per_word = 4 / pixel.sample_bytes();
        let grid = |columns: usize, rows: usize| -> Result<Grid> {
            let words = columns.div_ceil(per_word);
            let bytes = 4 * words as u128 * rows.next_multiple_of(per_word) as u128;
            // The kernels count words in an `int`.
            let bytes =
                limits::check("the size in bytes of a picture between two passes", bytes, 4 << 30)?;
            let row_bytes = columns * pixel.sample_bytes();
            Ok(Grid { buffer: target.device.zeros(bytes)?, row_bytes, rows, words })
        };
        let filter_pass = |axis: Axis, channels: usize| -> Result<Pass> {
            let Weights { windows, taps, values } = Weights::new(filter, axis);
            let encode = |&weight: &f64| match pixel.bits {
                8 => (weight * f64::from(1 << FRACTION)).round() as i32 as u32,
                _ => (weight as f32).to_bits(),
            };
            let weights = target.device.upload(&values.iter().map(encode).collect::<Vec<_>>())?;
            Ok(Pass::Filter {
                windows: target.device.upload(&windows)?,
                weights,
                taps: taps as i32,
                channels: channels as i32,
            })
        };

        // The kernel filters only down columns, so rows are filtered between two transposes.
        let before = across.from * pixel.channels;
        let after = across.to * pixel.channels;
        let mut passes = Vec::new();
        if !across.is_identity() {
            passes.push((Pass::Transpose, grid(down.from, before)?));
            passes.push((filter_pass(across, pixel.channels)?, grid(down.from, after)?));
            passes.push((Pass::Transpose, grid(after, down.from)?));
        }
        if !down.is_identity() {
            passes.push((filter_pass(down, 1)?, grid(after, down.to)?));
        }
        let kernel = |name: &str| module.kernel(&format!("{name}_{}", 8 * pixel.sample_bytes()));
        Ok(Self {
            filter: kernel("filter")?,
            transpose: kernel("transpose")?,
            pixel,
            threads: target.choose(256, 128),
            input: grid(before, down.from)?,
            passes,
        })
    }

    /// The size of a plane before it is resampled.
    pub(super) fn input_bytes(&self) -> usize {
        self.input.bytes()
    }

    /// The size of a plane afterwards.
    pub(super) fn output_bytes(&self) -> usize {
        self.passes.last().map_or(&self.input, |(_, grid)| grid).bytes()
    }

    /// Resamples `input` into `output`. Both are little-endian, with no padding.
    pub(super) fn run(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        self.input.write(input)?;
        let mut from = &self.input;
        for (pass, to) in &self.passes {
            let shape = |runs: usize| {
                Launch::new(
                    (runs.div_ceil(RUN) as u32, (to.words as u32).div_ceil(self.threads)),
                    self.threads,
                )
            };
            let source = &from.buffer;
            let result = &to.buffer;
            let words = to.words as i32;
            match pass {
                Pass::Transpose => self
                    .transpose
                    .launch(shape(from.words), &[source, result, &(from.words as i32), &words])?,
                Pass::Filter { windows, weights, taps, channels } => {
                    let rows = to.rows as i32;
                    let brightest = (1i32 << self.pixel.bits) - 1;
                    self.filter.launch(
                        shape(to.rows),
                        &[
                            source, result, &words, &rows, channels, windows, weights, taps,
                            &brightest,
                        ],
                    )?;
                }
            }
            from = to;
        }
        from.read(output)
    }
}

fn copy_rows(from: &[u8], from_pitch: usize, to: &mut [u8], to_pitch: usize) {
    let length = from_pitch.min(to_pitch);
    for (from, to) in from.chunks_exact(from_pitch).zip(to.chunks_exact_mut(to_pitch)) {
        to[..length].copy_from_slice(&from[..length]);
    }
}
