//! From random bits to numbers of a distribution.

use std::{f32, f64};

use super::Source;
use crate::element::{Element, Format};
use crate::gemm::Precision;

/// What is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Words of 32 bits.
    Bits,
    /// Numbers in (0, 1].
    Uniform(Precision),
    /// Normal numbers, in pairs by the Box-Muller transform.
    Normal {
        /// The type of the numbers.
        precision: Precision,
        /// Their mean.
        mean: f64,
        /// Their standard deviation.
        deviation: f64,
        /// Whether their exponentials are wanted instead, which are log-normal.
        is_exponentiated: bool,
    },
}

impl Distribution {
    /// The type of its values.
    pub fn element(self) -> Element {
        Element::real(match self {
            Self::Bits => Format::U32,
            Self::Uniform(precision) | Self::Normal { precision, .. } => precision.format(),
        })
    }

    /// Whether its values come two at a time.
    pub fn is_paired(self) -> bool {
        matches!(self, Self::Normal { .. })
    }

    /// Appends `count` values.
    #[inline]
    pub(super) fn sample(self, source: &mut impl Source, count: usize, values: &mut Vec<f64>) {
        let end = values.len() + count;
        while values.len() < end {
            match self {
                Self::Bits => values.push(source.bits().into()),
                Self::Uniform(Precision::Single) => values.push(source.single().into()),
                Self::Uniform(Precision::Double) => values.push(source.double()),
                Self::Normal { precision, mean, deviation, is_exponentiated } => {
                    for standard in box_muller(source, precision) {
                        let value = mean + deviation * standard;
                        values.push(if is_exponentiated { value.exp() } else { value });
                    }
                }
            }
        }
    }
}

fn box_muller(source: &mut impl Source, precision: Precision) -> [f64; 2] {
    match precision {
        Precision::Single => {
            let radius = (-2.0 * source.single().ln()).sqrt();
            let (sine, cosine) = (source.single() * f32::consts::TAU).sin_cos();
            [sine, cosine].map(|part| (radius * part).into())
        }
        Precision::Double => {
            let radius = (-2.0 * source.double().ln()).sqrt();
            let (sine, cosine) = (source.double() * f64::consts::TAU).sin_cos();
            [radius * sine, radius * cosine]
        }
    }
}
