//! From stored channels, or weighted sums of them, to what a read returns.

use half::f16;

use super::{Channel, Format, Sampler};
use crate::routine::vector::{Each, Level, canonical, each, flushed};

/// How the channels of one texture are read.
#[derive(Clone, Copy)]
pub(super) struct Decoder {
    simd: Level,
    format: Format,
    /// The integer that reads as 1.0, if integers are read as fractions.
    unit: Option<f32>,
    /// How many leading channels are sRGB.
    srgb: usize,
}

impl Decoder {
    #[inline(always)]
    pub fn new(simd: Level, format: Format, sampler: &Sampler) -> Self {
        let unit = format.channel.unit().filter(|_| format.fractions || !sampler.read_as_integer);
        let srgb = sampler.srgb && unit.is_some() && format.channel == Channel::U8;
        // The last of several channels is alpha.
        Self { simd, format, unit, srgb: if srgb { usize::from(format.channels - 1).max(1) } else { 0 } }
    }

    #[inline(always)]
    pub fn channels(self) -> usize {
        self.format.channels.into()
    }

    /// A channel of the border colour, as the format would store it.
    #[inline(always)]
    pub fn border(self, value: f32) -> u32 {
        let channel = self.format.channel;
        let bits = match self.unit {
            Some(unit) => {
                let scaled = value.clamp(if channel.is_signed() { -1.0 } else { 0.0 }, 1.0) * unit;
                // Ties go toward zero.
                (scaled.abs() - 0.5).ceil().copysign(scaled) as i32 as u32
            }
            None if channel == Channel::F16 => half_toward_zero(value).into(),
            None => value.to_bits(),
        };
        bits & u32::MAX >> (32 - 8 * channel.bytes())
    }

    #[inline(always)]
    fn integer(self, stored: u32) -> i32 {
        let shift = if self.format.channel.is_signed() { 32 - 8 * self.format.channel.bytes() } else { 0 };
        (stored as i32) << shift >> shift
    }

    /// What a read of single texels returns in channel `index`.
    #[inline(always)]
    pub fn result(self, index: usize, stored: &Each<u32>) -> Each<u32> {
        match (self.format.channel, self.unit) {
            _ if index < self.srgb => each(|lane| SRGB[stored[lane] as usize % 256].to_bits()),
            (_, Some(unit)) => each(|lane| at_least_minus_one(self.integer(stored[lane]) as f32 / unit).to_bits()),
            (Channel::F16, _) => {
                let pairs = self.simd.widen_halves(stored);
                each(|lane| pairs[lane][0].to_bits())
            }
            _ => each(|lane| self.integer(stored[lane]) as u32),
        }
    }

    /// The numbers that the filter weighs.
    #[inline(always)]
    pub fn terms(self, index: usize, stored: &Each<u32>) -> Each<f64> {
        match self.format.channel {
            Channel::F32 => each(|lane| flushed(f32::from_bits(stored[lane])).into()),
            Channel::U32 => each(|lane| stored[lane].into()),
            channel if channel == Channel::F16 || index < self.srgb => {
                let values = self.result(index, stored);
                each(|lane| f32::from_bits(values[lane]).into())
            }
            _ => each(|lane| self.integer(stored[lane]).into()),
        }
    }

    /// What a filtered read returns, given the weighted sum of the terms in 256ths.
    #[inline(always)]
    pub fn blended(self, index: usize, sums: &Each<f64>) -> Each<u32> {
        // The factor is a hair over 1/256, so that floats round their ties away from zero.
        let mean = |lane: usize| sums[lane] * ((1.0 + 4.0 * f64::EPSILON) / 256.0);
        match (self.format.channel, self.unit) {
            (Channel::F32, _) => each(|lane| canonical(flushed(mean(lane) as f32))),
            (channel, _) if channel == Channel::F16 || index < self.srgb => {
                // The last bit keeps the hair through the rounding to f32.
                let nudged = |value: f32| canonical(value) | u32::from(value.is_normal());
                let halves = self.simd.narrow_halves(&each(|lane| [f32::from_bits(nudged(mean(lane) as f32)), 0.0]));
                let pairs = self.simd.widen_halves(&halves);
                each(|lane| pairs[lane][0].to_bits())
            }
            // Fractions are filtered to 16 bits.
            (channel, Some(unit)) => {
                let steps = if channel.is_signed() { 32767.0 } else { 65535.0 };
                let scale = f64::from(steps) / f64::from(unit) / 256.0;
                each(|lane| at_least_minus_one((sums[lane] * scale + 0.5).floor() as f32 / steps).to_bits())
            }
            _ => each(|lane| (sums[lane] / 256.0 + 0.5).floor() as i64 as u32),
        }
    }
}

#[inline(always)]
fn at_least_minus_one(value: f32) -> f32 {
    if value > -1.0 { value } else { -1.0 }
}

/// The bits of an `f16`, as the texture unit converts: toward zero.
pub(super) fn half_toward_zero(value: f32) -> u16 {
    let nearest = f16::from_f32(value);
    nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs())
}

/// The light that each 8-bit sRGB code stands for.
static SRGB: [f32; 256] = {
    let (mut table, mut code) = ([0.0; 256], 0);
    while code < 256 {
        let value = code as f64 / 255.0;
        let base = (value + 0.055) / 1.055;
        // The power of 2.4 is the square times the square's fifth root, which Newton's method finds.
        let (square, mut root, mut steps) = (base * base, 1.0, 0);
        while steps < 20 {
            root = (4.0 * root + square / (root * root * root * root)) / 5.0;
            steps += 1;
        }
        table[code] = if value <= 0.04045 { value / 12.92 } else { square * root } as f32;
        code += 1;
    }
    table
};
