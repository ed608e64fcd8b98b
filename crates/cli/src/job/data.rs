//! Where an array's values come from: a constant, a list, a range, a seeded generator or a file.

use std::path::PathBuf;

use softwarp_formats::{Array, ByteOrder, DType, Format, LoadOptions, Number, csv, limits};

use crate::error::{Error, Result, refuse};

/// An array as the user described it.
#[derive(Debug, Default)]
pub(crate) struct Data {
    pub(crate) dtype: Option<DType>,
    pub(crate) shape: Option<Vec<usize>>,
    pub(crate) source: Source,
}

#[derive(Debug, Default)]
pub(crate) enum Source {
    /// Zeros in a buffer; in a variable, what the module gave it.
    #[default]
    Unset,
    Generated(Generator),
    Values(Vec<Number>),
    File(PathBuf, LoadOptions),
}

/// Values that follow from their index, so that a large buffer is filled piece by piece.
///
/// Stored jobs rely on these exact values: never change them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Generator {
    Fill(Number),
    Range { start: Number, step: Number },
    Random { seed: u64, min: Option<Number>, max: Option<Number> },
}

/// The options of a file that does not describe itself.
pub(crate) fn load_options(
    column: Option<String>,
    decimal: Option<&str>,
    order: Option<&str>,
) -> Result<LoadOptions> {
    let decimal = match decimal {
        None => None,
        Some("point" | ".") => Some(csv::Decimal::Point),
        Some("comma" | ",") => Some(csv::Decimal::Comma),
        Some(other) => refuse!("`decimal` is `point` or `comma`, not `{other}`"),
    };
    let order = match order {
        None | Some("little") => ByteOrder::Little,
        Some("big") => ByteOrder::Big,
        Some(other) => refuse!("`endian` is `little` or `big`, not `{other}`"),
    };
    Ok(LoadOptions {
        order,
        csv: csv::Options { column, decimal },
        on_guess: Some(|guess| crate::tell(format_args!("note: {guess}"))),
        ..LoadOptions::default()
    })
}

/// The seed where none is given. It comes from the buffer's name (FNV-1a), so that two buffers
/// differ.
pub(crate) fn default_seed(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The value at `index` of the SplitMix64 sequence.
fn split_mix(seed: u64, index: usize) -> u64 {
    let state = seed.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

impl Generator {
    /// A function from an index to its value.
    fn values(self, dtype: DType) -> Result<Box<dyn Fn(usize) -> Number>> {
        Ok(match self {
            Self::Fill(value) => Box::new(move |_| value),
            Self::Range { start: Number::Int(start), step: Number::Int(step) } => {
                Box::new(move |index| {
                    Number::Int(start.saturating_add(step.saturating_mul(index as i128)))
                })
            }
            Self::Range { start, step } => {
                Box::new(move |index| Number::Float(start.to_f64() + step.to_f64() * index as f64))
            }
            Self::Random { seed, min, max } if dtype.is_float() => {
                let min = min.map_or(0.0, Number::to_f64);
                let max = max.map_or(1.0, Number::to_f64);
                if !((max - min).is_finite() && min <= max) {
                    refuse!("random values cannot run from {min} to {max}");
                }
                // No more digits than the type keeps, so that rounding never turns 0.999… into 1.
                let digits = match dtype {
                    DType::Bf16 => 8,
                    DType::F16 => 11,
                    DType::F32 => 24,
                    _ => 53,
                };
                let unit = move |index| {
                    (split_mix(seed, index) >> (64 - digits)) as f64 / (1u64 << digits) as f64
                };
                Box::new(move |index| Number::Float(min + (max - min) * unit(index)))
            }
            Self::Random { seed, min, max } => {
                let count = 1i128 << (8 * dtype.size());
                let lowest = if dtype.is_signed() { -count / 2 } else { 0 };
                let bound = |given, default| match given {
                    None => Ok(default),
                    Some(Number::Int(value)) if (lowest..lowest + count).contains(&value) => {
                        Ok(value)
                    }
                    Some(other) => {
                        Err(Error::input(format!("the bound {other} is not a value of {dtype}")))
                    }
                };
                let min = bound(min, lowest)?;
                let max = bound(max, lowest + count - 1)?;
                if min > max {
                    refuse!("random values cannot run from {min} to {max}");
                }
                // The high half of a product maps 64 random bits to the range, with no division
                // (Lemire).
                let span = (max - min + 1) as u128;
                Box::new(move |index| {
                    Number::Int(min + ((u128::from(split_mix(seed, index)) * span) >> 64) as i128)
                })
            }
        })
    }
}

/// An array whose type and shape are known, and whose file, if it has one, is read.
pub(crate) struct Contents {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) byte_size: usize,
    body: Body,
}

enum Body {
    Unset,
    Generated(Generator),
    Stored(Array),
}

impl Data {
    /// Settles the type and the shape. `dtype` and `room`, in bytes, stand in for what the user
    /// left out.
    pub(crate) fn open(&self, dtype: Option<DType>, room: Option<usize>) -> Result<Contents> {
        let dtype = self.dtype.or(dtype);
        let typed = || dtype.ok_or_else(|| Error::input("the values need a type, such as f32"));
        let sized = |body| {
            let dtype = typed()?;
            let shape = self.shape.clone().or(room.map(|bytes| vec![bytes / dtype.size()]));
            let Some(shape) = shape else { refuse!("the values need a shape, such as 1024") };
            Ok(Contents { dtype, byte_size: Array::byte_size(dtype, &shape)?, shape, body })
        };
        let mut array = match &self.source {
            Source::Unset => return sized(Body::Unset),
            Source::Generated(generator) => return sized(Body::Generated(*generator)),
            Source::Values(values) => {
                let dtype = typed()?;
                let mut bytes = Vec::new();
                for &value in values {
                    dtype.encode(value, &mut bytes)?;
                }
                Array::new(dtype, vec![values.len()], bytes)?
            }
            Source::File(path, options) => {
                // A table read as `f64` and given to a kernel that wants `f32` would be silent
                // nonsense.
                if Format::of(path) == Format::Csv && dtype.is_none() {
                    refuse!(
                        "{} does not say what type its values have; give one, such as f32",
                        path.display()
                    );
                }
                softwarp_formats::load(path, &LoadOptions { dtype, ..options.clone() })?
            }
        };
        if let Some(shape) = &self.shape {
            if Array::byte_size(array.dtype(), shape)? != array.bytes().len() {
                refuse!("there are {} values, which do not fill the shape {shape:?}", array.len());
            }
            array = array.reshape(shape.clone())?;
        }
        let dtype = array.dtype();
        let shape = array.shape().to_vec();
        let byte_size = array.bytes().len();
        Ok(Contents { dtype, shape, byte_size, body: Body::Stored(array) })
    }

    /// Whether the values are a picture's, whose third axis is its channels.
    pub(crate) fn is_picture(&self) -> bool {
        let Source::File(path, _) = &self.source else { return false };
        matches!(Format::of(path), Format::Picture(_))
    }
}

impl Contents {
    /// Hands over the bytes in pieces, each with its offset. Unset values have none.
    pub(crate) fn each_piece(
        &self,
        mut take: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        const PIECE: usize = 1 << 18;
        let generator = match &self.body {
            Body::Unset => return Ok(()),
            Body::Stored(array) => return take(0, array.bytes()),
            Body::Generated(generator) => generator,
        };
        let value = generator.values(self.dtype)?;
        let size = self.dtype.size();
        let len = self.byte_size / size;
        let mut bytes = Vec::new();
        for start in (0..len).step_by(PIECE) {
            bytes.clear();
            for index in start..len.min(start + PIECE) {
                self.dtype.encode(value(index), &mut bytes)?;
            }
            take(start * size, &bytes)?;
        }
        Ok(())
    }

    pub(crate) fn into_array(self) -> Result<Array> {
        if let Body::Stored(array) = self.body {
            return Ok(array);
        }
        let mut all = limits::try_vec(0, self.byte_size)?;
        self.each_piece(|offset, bytes| {
            all[offset..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(Array::new(self.dtype, self.shape, all)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate(dtype: DType, len: usize, generator: Generator) -> Result<Vec<f64>> {
        let data = Data {
            dtype: Some(dtype),
            shape: Some(vec![len]),
            source: Source::Generated(generator),
        };
        Ok(data.open(None, None)?.into_array()?.numbers().map(Number::to_f64).collect())
    }

    #[test]
    fn the_generator_is_split_mix() {
        assert_eq!(
            [0, 1].map(|index| split_mix(0, index)),
            [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]
        );
    }

    #[test]
    fn random_integers_reach_both_bounds_and_floats_stay_below_one() {
        let dice =
            Generator::Random { seed: 1, min: Some(Number::Int(-2)), max: Some(Number::Int(3)) };
        let values = generate(DType::I8, 500, dice).unwrap();
        assert!(
            values.contains(&-2.0)
                && values.contains(&3.0)
                && values.iter().all(|v| (-2.0..=3.0).contains(v))
        );
        let values =
            generate(DType::Bf16, 5000, Generator::Random { seed: 1, min: None, max: None })
                .unwrap();
        assert!(values.iter().all(|value| (0.0..1.0).contains(value)));
    }

    #[test]
    fn a_range_continues_across_pieces_and_never_wraps() {
        let count = Generator::Range { start: Number::Int(5), step: Number::Int(2) };
        assert_eq!(generate(DType::U32, 300_000, count).unwrap()[299_999], 600_003.0);
        assert_eq!(
            generate(DType::U8, 200, count).unwrap_err().to_string(),
            "257 does not fit in u8"
        );
    }
}
