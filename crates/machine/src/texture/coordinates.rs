//! From a read's coordinates to texel indices, filter weights, and mipmap levels, in an H100's
//! fixed point.

use super::{AddressMode, Filter, Sampler};
use crate::routine::vector::{floor_to_i32, floor_wide_to_i32, vectorised};
use crate::{Each, FULL, Level, each, lanes_of};

/// The weight of a whole texel, and the steps from one texel or level to the next.
pub(super) const WHOLE: i32 = 256;

/// One axis of one mipmap level.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    simd: Level,
    size: i32,
    mode: AddressMode,
    normalized: bool,
}

impl Axis {
    #[inline(always)]
    pub fn new(simd: Level, size: u32, mode: AddressMode, normalized: bool) -> Self {
        // Wrapping and mirroring need normalised coordinates.
        let mode =
            if normalized || mode == AddressMode::Border { mode } else { AddressMode::Clamp };
        Self { simd, size: size as i32, mode, normalized }
    }

    /// Where coordinates lie, in 512ths of a texel and rounded down. `offsets` are whole texels.
    #[inline(always)]
    fn positions(self, coordinates: &Each<u32>, offsets: Option<&Each<i32>>) -> Each<i32> {
        // NaN and subnormals count as 0.
        let value = |lane: usize| {
            let x = f32::from_bits(coordinates[lane]);
            if x.abs() >= f32::MIN_POSITIVE { x } else { 0.0 }
        };
        // After how many widths of the texture its pattern repeats, if it does.
        let periods = match self.mode {
            AddressMode::Wrap => 1,
            AddressMode::Mirror => 2,
            _ => 0,
        };
        let positions = if self.normalized {
            // The hardware first cuts the coordinate to so many bits after the point.
            let bits = 21 + u32::from(self.size > 8192) + u32::from(self.size > 65536);
            let unit = (1 << bits) as f32;
            let scale = f64::from(self.size) * 512.0 / f64::from(1 << bits);
            // Floats of 2^24 and more are all even, and infinity acts as they do. Without
            // repetition, no offset reaches from 64 to the texture.
            let limit = if periods == 0 { 64.0 } else { 16777216.0 };
            let period = if periods == 0 { -1 } else { (periods << bits) - 1 };
            // Taking off an even whole number keeps the fixed-point number within 32 bits.
            let even = if periods == 0 { 0.0 } else { 2.0 };
            let fixed = each(|lane| {
                let x = if value(lane).abs() < limit {
                    value(lane)
                } else {
                    f32::copysign(limit, value(lane))
                };
                floor_to_i32((x - (x * 0.5).trunc() * even) * unit) & period
            });
            each(|lane| floor_wide_to_i32(f64::from(fixed[lane]) * scale))
        } else {
            each(|lane| floor_to_i32(value(lane) * 512.0))
        };
        match offsets {
            None => positions,
            Some(offsets) => self.shifted(positions, offsets, periods),
        }
    }

    #[cold]
    fn shifted(self, mut positions: Each<i32>, offsets: &Each<i32>, periods: i32) -> Each<i32> {
        for lane in lanes_of(FULL) {
            let position = positions[lane] + offsets[lane] * 512;
            positions[lane] =
                position.checked_rem_euclid(periods * self.size * 512).unwrap_or(position);
        }
        positions
    }

    /// The texel that holds each point.
    #[inline(always)]
    pub fn nearest(
        self,
        coordinates: &Each<u32>,
        offsets: Option<&Each<i32>>,
        indices: &mut Each<i32>,
    ) {
        let positions = self.positions(coordinates, offsets);
        *indices = self.resolve(each(|lane| positions[lane] >> 9));
    }

    /// The texels on either side of each point, and the weight of the second.
    pub fn neighbours(
        self,
        coordinates: &Each<u32>,
        offsets: Option<&Each<i32>>,
    ) -> ([Each<i32>; 2], Each<i32>) {
        vectorised!(self.simd, {
            let positions = self.positions(coordinates, offsets);
            // Round to 256ths, and measure from the centre of a texel.
            let steps = each(|lane| ((positions[lane] + 1) >> 1) - WHOLE / 2);
            let last = if self.mode == AddressMode::Clamp {
                ((self.size - 1) * WHOLE) as u32
            } else {
                u32::MAX
            };
            // Where both neighbours are clamped to one texel, the first takes all the weight.
            let weights =
                each(|lane| if steps[lane] as u32 > last { 0 } else { steps[lane] & (WHOLE - 1) });
            let first = self.resolve(each(|lane| steps[lane] >> 8));
            let second = self.resolve(each(|lane| (steps[lane] >> 8) + 1));
            ([first, second], weights)
        })
    }

    /// Brings indices inside the axis. In border mode they stay outside.
    #[inline(always)]
    fn resolve(self, indices: Each<i32>) -> Each<i32> {
        let size = self.size;
        // An index is less than one period outside, so one addition or subtraction is enough.
        let wrapped = |index: i32, period: i32| {
            index + (index >> 31 & period) - ((period - 1 - index) >> 31 & period)
        };
        match self.mode {
            AddressMode::Clamp => each(|lane| indices[lane].max(0).min(size - 1)),
            AddressMode::Wrap => each(|lane| wrapped(indices[lane], size)),
            AddressMode::Mirror => each(|lane| {
                let index = wrapped(indices[lane], 2 * size);
                index.min(2 * size - 1 - index)
            }),
            AddressMode::Border => indices,
        }
    }
}

/// Splits a weight in two, the second taking `fraction` of it. A tie goes to the second if
/// `ties_up`.
#[inline(always)]
pub(super) fn split(weights: &Each<i32>, fractions: &Each<i32>, ties_up: bool) -> [Each<i32>; 2] {
    let second =
        each(|lane| (weights[lane] * fractions[lane] + WHOLE / 2 - i32::from(!ties_up)) >> 8);
    [each(|lane| weights[lane] - second[lane]), second]
}

/// The mipmap level for two gradients that are measured in texels of level 0.
///
/// The hardware takes the longest of the gradients and their diagonals, with a rough length.
pub(super) fn level_of_gradients(dx: [f32; 3], dy: [f32; 3]) -> f32 {
    let length = |vector: [f32; 3]| {
        let mut sides = vector.map(f32::abs);
        sides.sort_by(f32::total_cmp);
        sides[2] + sides[1] * (11.0 / 32.0) + sides[0] / 4.0
    };
    let diagonal =
        |sign: f32| length([0, 1, 2].map(|axis| dx[axis] + sign * dy[axis])) * (11.0 / 16.0);
    let longest = length(dx).max(length(dy)).max(diagonal(1.0)).max(diagonal(-1.0));
    // Half a step, as the level is rounded down later.
    log2(longest) + 0.5 / WHOLE as f32
}

/// Ten bits of a logarithm, by squaring, as a C library's last bits vary from host to host.
fn log2(value: f32) -> f32 {
    let mut logarithm = (value.to_bits() >> 23 & 0xFF) as f32 - 127.0;
    let mut rest = f32::from_bits(value.to_bits() & 0x7F_FFFF | 1.0f32.to_bits());
    for bit in 1..=10 {
        rest *= rest;
        if rest >= 2.0 {
            rest /= 2.0;
            logarithm += 1.0 / (1 << bit) as f32;
        }
    }
    logarithm
}

/// The level that is read for the one asked for, in 256ths.
pub(super) fn biased_level(asked: f32, sampler: &Sampler, levels: usize) -> i32 {
    let fixed = |level: f32| (level.clamp(-64.0, 64.0) * WHOLE as f32).floor() as i32;
    let level = (fixed(asked) + fixed(sampler.level_bias))
        .max(fixed(sampler.min_level))
        .min(fixed(sampler.max_level));
    let level = level.clamp(0, (levels as i32 - 1) * WHOLE);
    if sampler.mipmap_filter == Filter::Point { (level + WHOLE / 2) & -WHOLE } else { level }
}
