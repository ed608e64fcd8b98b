//! Showing a field of numbers as colours.

use std::str::FromStr;

use crate::{Array, DType, Error, Result, limits, quote};

/// The colour of a value that is not a number.
const MISSING: [u8; 3] = [96, 96, 96];

/// A scale from low values to high ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Colormap {
    /// Violet to yellow, even in lightness.
    #[default]
    Viridis,
    /// Black to pale yellow, through red.
    Inferno,
    /// Blue to red through white, for values on both sides of zero.
    Diverging,
    /// Black to white.
    Grey,
}

impl Colormap {
    /// The colour at `position`, from 0 to 1.
    pub fn color(self, position: f64) -> [u8; 3] {
        let position = position.clamp(0.0, 1.0);
        match self {
            _ if position.is_nan() => MISSING,
            Self::Viridis => colorous::VIRIDIS.eval_continuous(position).as_array(),
            Self::Inferno => colorous::INFERNO.eval_continuous(position).as_array(),
            Self::Diverging => colorous::RED_BLUE.eval_continuous(1.0 - position).as_array(),
            Self::Grey => [(position * 255.0).round() as u8; 3],
        }
    }

    /// Paints a two-dimensional `field` as RGB samples, over `range` or else over its finite
    /// values.
    pub fn paint(self, field: &Array, range: Option<(f64, f64)>) -> Result<Array> {
        let &[height, width] = field.shape() else {
            return Err(Error::invalid(format!(
                "a colour map needs rows and columns, not {:?}",
                field.shape()
            )));
        };
        let values = field.numbers().map(|number| number.to_f64());
        let (low, high) = range.unwrap_or_else(|| {
            let finite = values.clone().filter(|value| value.is_finite());
            finite
                .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
        });
        let span = if high == low { 1.0 } else { high - low };
        let table: [[u8; 3]; 256] = std::array::from_fn(|step| self.color(step as f64 / 255.0));
        let mut samples = Vec::new();
        limits::reserve(&mut samples, 3 * field.len())?;
        for value in values {
            let step = ((value - low) / span * 255.0 + 0.5) as u8;
            samples.extend(if value.is_nan() { MISSING } else { table[usize::from(step)] });
        }
        Array::new(DType::U8, vec![height, width, 3], samples)
    }
}

impl FromStr for Colormap {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "viridis" => Ok(Self::Viridis),
            "inferno" => Ok(Self::Inferno),
            "diverging" => Ok(Self::Diverging),
            "grey" | "gray" => Ok(Self::Grey),
            _ => Err(Error::invalid(format!(
                "{} is not viridis, inferno, diverging or grey",
                quote(name)
            ))),
        }
    }
}
