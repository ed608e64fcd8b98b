//! From stored channels, or weighted sums of them, to what a read returns.

use half::f16;

use super::{Channel, Format, Sampler};
use crate::routine::vector::{canonical, flushed, vectorised};
use crate::{Each, Level, WARP, each};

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
        let unit = format.unit(sampler);
        let srgb = sampler.srgb && unit.is_some() && format.channel == Channel::U8;
        // The last of several channels is alpha, which is linear.
        let colours = usize::from(format.channels - 1).max(1);
        Self { simd, format, unit, srgb: if srgb { colours } else { 0 } }
    }

    #[inline(always)]
    pub fn channels(self) -> usize {
        self.format.channels.into()
    }

    /// A channel of the border colour, as the format would store it.
    pub fn border(self, value: f32) -> u32 {
        let channel = self.format.channel;
        let bits = match self.unit {
            Some(unit) => {
                let held = value.clamp(if channel.is_signed() { -1.0 } else { 0.0 }, 1.0);
                // It is cut to four bits more than the channel has, and then ties go toward zero.
                let steps = 16.0 * (f64::from(unit) + 1.0);
                let scaled = (f64::from(held) * steps).trunc() / steps * f64::from(unit);
                (scaled.abs() - 0.5).ceil().copysign(scaled) as i32 as u32
            }
            None if channel == Channel::F16 => half_toward_zero(value).into(),
            None => value.to_bits(),
        };
        bits & u32::MAX >> (32 - 8 * channel.bytes())
    }

    /// How far left a channel is shifted and back, to extend its sign.
    #[inline(always)]
    fn spare_bits(self) -> usize {
        if self.format.channel.is_signed() { 32 - 8 * self.format.channel.bytes() } else { 0 }
    }

    /// What a read of single texels returns in channel `index`.
    #[inline(always)]
    pub fn decode(self, index: usize, stored: &Each<u32>, result: &mut Each<u32>) {
        let spare = self.spare_bits();
        let integers = each(|lane| (stored[lane] as i32) << spare >> spare);
        *result = match (self.format.channel, self.unit) {
            _ if index < self.srgb => {
                each(|lane| u32::from(SRGB[stored[lane] as usize % 256]) << 16)
            }
            (_, Some(unit)) => {
                each(|lane| at_least_minus_one(integers[lane] as f32 / unit).to_bits())
            }
            (Channel::F16, _) => self.widened(stored),
            _ => each(|lane| integers[lane] as u32),
        };
    }

    #[inline(always)]
    fn widened(self, halves: &Each<u32>) -> Each<u32> {
        let mut values = [[0.0; WARP]; 2];
        self.simd.widen_halves(halves, values.each_mut());
        each(|lane| values[0][lane].to_bits())
    }

    /// Adds texels, times their weights, to the sums of channel `index`. They may be overwritten.
    pub fn weigh(
        self,
        index: usize,
        stored: &mut Each<u32>,
        weights: &Each<i32>,
        sums: &mut Each<f64>,
    ) {
        let channel = self.format.channel;
        let spare = self.spare_bits();
        let widens = channel == Channel::F16 || index < self.srgb;
        if widens {
            vectorised!(self.simd, self.decode(index, &{ *stored }, stored));
        }
        vectorised!(self.simd, {
            let terms = if widens || channel == Channel::F32 {
                // A texel with no weight is left out, even if it is not finite.
                let kept = each(|lane| {
                    if weights[lane] == 0 { -0.0 } else { flushed(f32::from_bits(stored[lane])) }
                });
                each(|lane| f64::from(kept[lane]))
            } else if channel == Channel::U32 {
                each(|lane| f64::from(stored[lane]))
            } else {
                each(|lane| f64::from((stored[lane] as i32) << spare >> spare))
            };
            *sums = each(|lane| sums[lane] + terms[lane] * f64::from(weights[lane]));
        });
    }

    /// What a filtered read returns, given the sums in 256ths.
    pub fn blend(self, index: usize, sums: &Each<f64>, result: &mut Each<u32>) {
        let channel = self.format.channel;
        vectorised!(self.simd, {
            // The factor is a hair over 1/256, so that floats round their ties away from zero.
            let means = each(|lane| (sums[lane] * ((1.0 + 4.0 * f64::EPSILON) / 256.0)) as f32);
            *result = match self.unit {
                _ if channel == Channel::F32 => each(|lane| canonical(flushed(means[lane]))),
                _ if channel == Channel::F16 || index < self.srgb => {
                    // The last bit keeps the hair through the rounding to f32.
                    let nudged = each(|lane| {
                        f32::from_bits(canonical(means[lane]) | u32::from(means[lane].is_finite()))
                    });
                    self.widened(&self.simd.narrow_halves([&nudged, &nudged]))
                }
                // Fractions are filtered to 16 bits.
                Some(unit) => {
                    let steps = if channel.is_signed() { 32767.0 } else { 65535.0 };
                    let scale = f64::from(steps) / f64::from(unit) / 256.0;
                    let rounded = each(|lane| (sums[lane] * scale + 0.5).floor() as f32);
                    each(|lane| at_least_minus_one(rounded[lane] / steps).to_bits())
                }
                // Adding this leaves a whole number in the low bits.
                None => each(|lane| {
                    ((sums[lane] / 256.0 + 0.5).floor() + (3u64 << 51) as f64).to_bits() as u32
                }),
            };
        });
    }
}

#[inline(always)]
fn at_least_minus_one(value: f32) -> f32 {
    if value > -1.0 { value } else { -1.0 }
}

/// The bits of an `f16`, as the texture unit converts: toward zero.
pub(super) fn half_toward_zero(value: f32) -> u16 {
    if value.is_nan() {
        // A NaN keeps its sign and leading payload, and stays a NaN.
        let payload = (value.to_bits() >> 13 & 0x3FF).max(1);
        return (value.to_bits() >> 16 & 0xFC00 | payload) as u16;
    }
    let nearest = f16::from_f32(value);
    nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs())
}

/// The light that each 8-bit sRGB code stands for, as measured on an H100: the top half of an
/// `f32`.
static SRGB: [u16; 256] = [
    0x0000, 0x39A0, 0x3A20, 0x3A70, 0x3AA0, 0x3AC8, 0x3AF0, 0x3B0C, 0x3B20, 0x3B34, 0x3B48, 0x3B5C,
    0x3B70, 0x3B84, 0x3B90, 0x3B9C, 0x3BAA, 0x3BB8, 0x3BC6, 0x3BD6, 0x3BE6, 0x3BF6, 0x3C03, 0x3C0C,
    0x3C16, 0x3C1F, 0x3C29, 0x3C34, 0x3C3E, 0x3C49, 0x3C55, 0x3C60, 0x3C6C, 0x3C7A, 0x3C83, 0x3C8A,
    0x3C91, 0x3C98, 0x3C9F, 0x3CA6, 0x3CAE, 0x3CB6, 0x3CBE, 0x3CC6, 0x3CCE, 0x3CD7, 0x3CE0, 0x3CE9,
    0x3CF2, 0x3CFC, 0x3D03, 0x3D08, 0x3D0D, 0x3D12, 0x3D17, 0x3D1C, 0x3D22, 0x3D28, 0x3D2D, 0x3D33,
    0x3D39, 0x3D3F, 0x3D45, 0x3D4C, 0x3D52, 0x3D58, 0x3D60, 0x3D66, 0x3D6C, 0x3D74, 0x3D7A, 0x3D81,
    0x3D85, 0x3D88, 0x3D8C, 0x3D90, 0x3D94, 0x3D98, 0x3D9C, 0x3DA0, 0x3DA4, 0x3DA9, 0x3DAD, 0x3DB1,
    0x3DB6, 0x3DBA, 0x3DBF, 0x3DC3, 0x3DC8, 0x3DCD, 0x3DD1, 0x3DD6, 0x3DDB, 0x3DE0, 0x3DE5, 0x3DEA,
    0x3DF0, 0x3DF4, 0x3DFA, 0x3E00, 0x3E02, 0x3E05, 0x3E08, 0x3E0B, 0x3E0E, 0x3E11, 0x3E14, 0x3E17,
    0x3E1A, 0x3E1D, 0x3E20, 0x3E23, 0x3E26, 0x3E29, 0x3E2C, 0x3E30, 0x3E33, 0x3E36, 0x3E3A, 0x3E3D,
    0x3E40, 0x3E44, 0x3E47, 0x3E4B, 0x3E4E, 0x3E52, 0x3E56, 0x3E59, 0x3E5D, 0x3E61, 0x3E65, 0x3E68,
    0x3E6C, 0x3E70, 0x3E74, 0x3E78, 0x3E7C, 0x3E80, 0x3E82, 0x3E84, 0x3E86, 0x3E88, 0x3E8A, 0x3E8D,
    0x3E8F, 0x3E91, 0x3E93, 0x3E95, 0x3E98, 0x3E9A, 0x3E9C, 0x3E9E, 0x3EA1, 0x3EA3, 0x3EA5, 0x3EA8,
    0x3EAA, 0x3EAD, 0x3EAF, 0x3EB2, 0x3EB4, 0x3EB6, 0x3EB9, 0x3EBC, 0x3EBE, 0x3EC1, 0x3EC3, 0x3EC6,
    0x3EC8, 0x3ECB, 0x3ECE, 0x3ED1, 0x3ED3, 0x3ED6, 0x3ED9, 0x3EDB, 0x3EDE, 0x3EE1, 0x3EE4, 0x3EE7,
    0x3EEA, 0x3EED, 0x3EF0, 0x3EF2, 0x3EF6, 0x3EF8, 0x3EFC, 0x3EFE, 0x3F01, 0x3F02, 0x3F04, 0x3F05,
    0x3F07, 0x3F09, 0x3F0A, 0x3F0C, 0x3F0D, 0x3F0F, 0x3F11, 0x3F12, 0x3F14, 0x3F16, 0x3F17, 0x3F19,
    0x3F1B, 0x3F1C, 0x3F1E, 0x3F20, 0x3F21, 0x3F23, 0x3F25, 0x3F27, 0x3F29, 0x3F2A, 0x3F2C, 0x3F2E,
    0x3F30, 0x3F32, 0x3F33, 0x3F35, 0x3F37, 0x3F39, 0x3F3B, 0x3F3D, 0x3F3F, 0x3F41, 0x3F43, 0x3F45,
    0x3F47, 0x3F49, 0x3F4B, 0x3F4D, 0x3F4F, 0x3F51, 0x3F53, 0x3F55, 0x3F57, 0x3F59, 0x3F5B, 0x3F5D,
    0x3F5F, 0x3F61, 0x3F63, 0x3F65, 0x3F68, 0x3F6A, 0x3F6C, 0x3F6E, 0x3F70, 0x3F72, 0x3F74, 0x3F76,
    0x3F7A, 0x3F7C, 0x3F7E, 0x3F80,
];
