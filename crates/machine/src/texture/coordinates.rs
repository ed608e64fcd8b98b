//! From a read's coordinates to texel indices, filter weights, cube faces and mipmap levels, in an H100's fixed point.

use super::{AddressMode, Filter, Sampler};
use crate::routine::vector::{Each, each, floor_to_i32, floor_wide_to_i32};

/// The weight of a whole texel, and the steps from one texel or level to the next.
pub(super) const WHOLE: i32 = 256;

/// One axis of one mipmap level.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    size: i32,
    mode: AddressMode,
    normalized: bool,
}

impl Axis {
    #[inline(always)]
    pub fn new(size: u32, mode: AddressMode, normalized: bool) -> Self {
        let mode = if normalized || mode == AddressMode::Border { mode } else { AddressMode::Clamp };
        Self { size: size as i32, mode, normalized }
    }

    /// Where coordinates lie, in 512ths of a texel and rounded down. `offsets` are whole texels.
    #[inline(always)]
    pub fn positions(self, coordinates: &Each<u32>, offsets: Option<&Each<i32>>) -> Each<i32> {
        // NaN and subnormals count as 0.
        let value = |lane: usize| {
            Some(f32::from_bits(coordinates[lane])).filter(|x| x.abs() >= f32::MIN_POSITIVE).unwrap_or(0.0)
        };
        let periods = match self.mode {
            AddressMode::Wrap => 1,
            AddressMode::Mirror => 2,
            _ => 0,
        };
        let positions = if self.normalized {
            let bits = ((self.size as u32).next_power_of_two().ilog2() + 8).clamp(21, 23);
            let (unit, period) = (f64::from(1 << bits), f64::from(periods.max(1) << bits));
            let (scale, inverse) = (f64::from(self.size) * 512.0 / unit, 1.0 / period);
            each(|lane| {
                // Floats this large are all even, and infinity acts as they do.
                let fixed = (f64::from(value(lane).clamp(-1e9, 1e9)) * unit).floor();
                floor_wide_to_i32(if periods == 0 { fixed } else { fixed - (fixed * inverse).floor() * period } * scale)
            })
        } else {
            each(|lane| floor_to_i32(value(lane) * 512.0))
        };
        match offsets {
            None => positions,
            Some(offsets) if periods == 0 => each(|lane| positions[lane] + offsets[lane] * 512),
            Some(offsets) => each(|lane| (positions[lane] + offsets[lane] * 512).rem_euclid(periods * self.size * 512)),
        }
    }

    /// The texel that holds each position.
    #[inline(always)]
    pub fn nearest(self, positions: &Each<i32>) -> Each<i32> {
        self.resolve(each(|lane| positions[lane] >> 9))
    }

    /// The texels on either side of each position, and the weight of the second.
    #[inline(always)]
    pub fn neighbours(self, positions: &Each<i32>) -> ([Each<i32>; 2], Each<i32>) {
        let steps = each(|lane| ((positions[lane] + 1) >> 1) - WHOLE / 2);
        let (last, clamps) = ((self.size - 1) * WHOLE, self.mode == AddressMode::Clamp);
        let weights =
            each(|lane| if clamps && !(0..=last).contains(&steps[lane]) { 0 } else { steps[lane] & (WHOLE - 1) });
        ([self.resolve(each(|lane| steps[lane] >> 8)), self.resolve(each(|lane| (steps[lane] >> 8) + 1))], weights)
    }

    /// Brings indices inside the axis. In border mode they stay outside.
    #[inline(always)]
    fn resolve(self, indices: Each<i32>) -> Each<i32> {
        let size = self.size;
        let wrapped = |index: i32, period: i32| match index {
            ..0 => index + period,
            _ if index >= period => index - period,
            _ => index,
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

/// Splits a weight in two, the second taking `fraction` of it. A tie goes to the second if `ties_up`.
#[inline(always)]
pub(super) fn split(weights: &Each<i32>, fractions: &Each<i32>, ties_up: bool) -> [Each<i32>; 2] {
    let second = each(|lane| (weights[lane] * fractions[lane] + WHOLE / 2 - i32::from(!ties_up)) >> 8);
    [each(|lane| weights[lane] - second[lane]), second]
}

/// A face of a cube: +x, -x, +y, -y, +z or -z.
#[derive(Clone, Copy, Default)]
pub(super) struct Face(pub i32);

impl Face {
    /// The face that a direction points at.
    pub fn facing([x, y, z]: [f32; 3]) -> Self {
        let (axis, along) = match () {
            () if z.abs() >= x.abs() && z.abs() >= y.abs() => (2, z),
            () if y.abs() >= x.abs() => (1, y),
            () => (0, x),
        };
        Self(2 * axis + i32::from(along < 0.0))
    }

    /// A vector's components across the face, down it, and out of it.
    pub fn project(self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        [[-z, -y, x], [z, -y, -x], [x, z, y], [x, -z, -y], [x, -y, z], [-x, -y, -z]][self.0 as usize]
    }

    /// Where on the face, from 0 to 1, a direction points.
    pub fn point(self, direction: [f32; 3]) -> [f32; 2] {
        let [s, t, out] = self.project(direction);
        [s, t].map(|side| if out == 0.0 { 0.5 } else { (side / out).mul_add(0.5, 0.5) })
    }

    /// The face and the texel that continue this face where `texel` is just outside it.
    pub fn beyond(self, texel: [i32; 2], size: i32) -> (Self, [i32; 2]) {
        let [s, t] = texel.map(|index| (2 * index + 1 - size) as f32);
        let out = size as f32;
        let direction =
            [[out, -t, -s], [-out, -t, s], [s, out, t], [s, -out, -t], [s, -t, out], [-s, -t, -out]][self.0 as usize];
        let face = Self::facing(direction);
        let [s, t, _] = face.project(direction);
        (face, [s, t].map(|side| ((side as i32 + size) / 2).clamp(0, size - 1)))
    }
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
    let diagonal = |sign: f32| length([0, 1, 2].map(|axis| dx[axis] + sign * dy[axis])) * (11.0 / 16.0);
    log2(length(dx).max(length(dy)).max(diagonal(1.0)).max(diagonal(-1.0)))
}

/// Ten bits of a logarithm, by squaring, as a C library's last bits vary from host to host.
fn log2(value: f32) -> f32 {
    let mut logarithm = (value.to_bits() >> 23 & 0xFF) as f32 - 127.0;
    let mut rest = f32::from_bits(value.to_bits() & 0x7F_FFFF | 1.0f32.to_bits());
    for bit in 1..=10 {
        rest *= rest;
        if rest >= 2.0 {
            (rest, logarithm) = (rest / 2.0, logarithm + 1.0 / (1 << bit) as f32);
        }
    }
    logarithm
}

/// The level that is read for the one asked for, in 256ths.
pub(super) fn biased_level(asked: f32, sampler: &Sampler, levels: usize) -> i32 {
    let fixed = |level: f32| (level.clamp(-64.0, 64.0) * WHOLE as f32).floor() as i32;
    let level = (fixed(asked) + fixed(sampler.level_bias)).max(fixed(sampler.min_level)).min(fixed(sampler.max_level));
    let level = level.clamp(0, (levels as i32 - 1) * WHOLE);
    if sampler.mipmap_filter == Filter::Point { (level + WHOLE / 2) & -WHOLE } else { level }
}
