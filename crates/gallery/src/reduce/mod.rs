//! The product, sum, least or greatest of an array, with no overflow.

mod wide;

use softwarp::Launch;
use softwarp_formats::{Array, DType, Error as FileError};

use crate::target::ptx;
use crate::{Progress, Result, Target};
use wide::ExactSum;
pub use wide::Wide;

/// What to make of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "the names say it all, also in --help")]
pub enum Operation {
    Product,
    Sum,
    Min,
    Max,
}

impl Operation {
    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Product => "product",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }
}

/// How many values a thread takes. The product's kernel allows up to 1,000.
const PER_THREAD: usize = 256;

/// Reduces all of `array`'s elements. Any NaN among them makes the result NaN.
pub fn reduce(target: &Target, array: &Array, operation: Operation, progress: &mut dyn Progress) -> Result<Wide> {
    if array.is_empty() {
        return Err(FileError::invalid("there are no values").into());
    }
    let partials = partial_results(target, array, operation, progress)?;
    let firsts = partials.iter().map(|partial| partial[0]);
    let extreme = |pick: fn(f64, f64) -> f64| {
        let nan_wins = |a: f64, b: f64| if a.is_nan() || b.is_nan() { f64::NAN } else { pick(a, b) };
        Wide::new(firsts.clone().fold(partials[0][0], nan_wins), 0)
    };
    Ok(match operation {
        Operation::Product => partials.iter().fold(Wide::new(1.0, 0), |product, &[mantissa, exponent, _]| {
            product.times(Wide::new(mantissa, exponent as i64))
        }),
        Operation::Sum => sum(array, &partials),
        Operation::Min => extreme(f64::min),
        Operation::Max => extreme(f64::max),
    })
}

/// Merges the warps' sums. Where they overflowed, or cancel beyond their 106 bits, it sums the values again exactly.
fn sum(array: &Array, partials: &[[f64; 3]]) -> Wide {
    let exactly = |values: &mut dyn Iterator<Item = f64>| {
        let mut sum = ExactSum::new();
        values.for_each(|value| sum.add(value));
        sum.total()
    };
    let total = exactly(&mut partials.iter().flat_map(|&[sum, lost, _]| [sum, lost]));
    let magnitude: f64 = partials.iter().map(|partial| partial[2]).sum();
    let error_bound = magnitude * (PER_THREAD as f64 * f64::EPSILON).powi(2);
    match total.to_f64() {
        Some(value) if value.is_finite() && error_bound <= value.abs() * f64::EPSILON => total,
        _ => exactly(&mut array.numbers().map(|number| number.to_f64())),
    }
}

/// Passes the array through the device a piece at a time, so that it is never in memory twice.
fn partial_results(
    target: &Target,
    array: &Array,
    operation: Operation,
    progress: &mut dyn Progress,
) -> Result<Vec<[f64; 3]>> {
    let kernel = target.load(ptx!("reduce.ptx"))?.kernel(&format!("reduce_{}", operation.name()))?;
    // On the CPU a block is one warp, which then reads straight through its span, and a piece stays in the cache.
    let (threads, piece) = target.choose((32, 1 << 18), (256, 1 << 24));
    let (span, piece) = (threads * PER_THREAD, array.len().min(piece));
    let values = target.device.zeros::<f64>(piece)?;
    let results = target.device.zeros::<[f64; 3]>(piece.div_ceil(span) * threads / 32)?;

    let mut partials = Vec::new();
    let dtype = array.dtype();
    for (index, bytes) in array.bytes().chunks(piece * dtype.size()).enumerate() {
        match bytemuck::try_cast_slice(bytes) {
            Ok(doubles) if dtype == DType::F64 => values.write_at(0, doubles)?,
            _ => values.write_at(0, &widen(bytes, dtype))?,
        }
        let count = bytes.len() / dtype.size();
        let blocks = count.div_ceil(span);
        kernel.launch(
            Launch::new(blocks as u32, threads as u32),
            &[&values, &(count as i32), &(span as i32), &results],
        )?;
        partials.extend_from_slice(&results.to_vec()?[..blocks * threads / 32]);
        progress.advance((index * piece + count) as u64, Some(array.len() as u64), "values");
    }
    Ok(partials)
}

fn widen(bytes: &[u8], dtype: DType) -> Vec<f64> {
    match dtype {
        DType::F32 => bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value).into()).collect(),
        _ => bytes.chunks_exact(dtype.size()).map(|element| dtype.decode(element).to_f64()).collect(),
    }
}
