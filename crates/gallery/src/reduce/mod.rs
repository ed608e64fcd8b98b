//! The product, sum, least or greatest of an array, with no overflow.

mod values;
mod wide;

use softwarp::Launch;
use softwarp_formats::Error as FileError;

use crate::target::ptx;
use crate::{Progress, Result, Target};
pub use values::{Source, Values};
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

/// Reduces all of `values`. Any NaN among them makes the result NaN.
pub fn reduce(
    target: &Target,
    values: &mut Values,
    operation: Operation,
    progress: &mut dyn Progress,
) -> Result<Wide> {
    if values.is_empty() {
        return Err(FileError::invalid("there are no values").into());
    }
    let partials = partial_results(target, values, operation, progress)?;
    let firsts = partials.iter().map(|partial| partial[0]);
    let extreme = |pick: fn(f64, f64) -> f64| {
        let nan_wins =
            |a: f64, b: f64| if a.is_nan() || b.is_nan() { f64::NAN } else { pick(a, b) };
        Wide::new(firsts.clone().fold(partials[0][0], nan_wins), 0)
    };
    Ok(match operation {
        Operation::Product => {
            let mut product = Wide::new(1.0, 0);
            for &[mantissa, exponent, _] in &partials {
                product = product.times(Wide::new(mantissa, exponent as i64));
            }
            product
        }
        Operation::Sum => sum(values, &partials)?,
        Operation::Min => extreme(f64::min),
        Operation::Max => extreme(f64::max),
    })
}

/// Merges the warps' sums. Where they overflowed, or cancel beyond their 106 bits, it sums the
/// values again exactly.
fn sum(values: &mut Values, partials: &[[f64; 3]]) -> Result<Wide> {
    let mut merged = ExactSum::new();
    for part in partials.iter().flat_map(|&[sum, lost, _]| [sum, lost]) {
        merged.add(part);
    }
    let total = merged.total();
    // The error of compensated summation is at most (nε)² times the sum of the magnitudes.
    let magnitude: f64 = partials.iter().map(|partial| partial[2]).sum();
    let error_bound = magnitude * (PER_THREAD as f64 * f64::EPSILON).powi(2);
    if total
        .to_f64()
        .is_some_and(|value| value.is_finite() && error_bound <= value.abs() * f64::EPSILON)
    {
        return Ok(total);
    }
    let mut exact = ExactSum::new();
    values.each_piece(1 << 16, |piece| {
        for &value in piece.iter() {
            exact.add(value);
        }
        Ok(())
    })?;
    Ok(exact.total())
}

/// Passes the values through the device a piece at a time.
fn partial_results(
    target: &Target,
    values: &mut Values,
    operation: Operation,
    progress: &mut dyn Progress,
) -> Result<Vec<[f64; 3]>> {
    let kernel =
        target.load(ptx!("reduce.ptx"))?.kernel(&format!("reduce_{}", operation.name()))?;
    // On the CPU a block is one warp, which then reads straight through its span, and a piece stays
    // in the cache.
    let (threads, piece) = target.choose((32, 1 << 18), (256, 1 << 24));
    let span = threads * PER_THREAD;
    let total = values.len();
    let buffer = target.device.zeros::<f64>(total.min(piece as u64) as usize)?;
    let results = target.device.zeros::<[f64; 3]>(buffer.len().div_ceil(span) * threads / 32)?;

    let mut partials = Vec::new();
    let mut done = 0;
    values.each_piece(buffer.len(), |piece| {
        buffer.write_at(0, piece)?;
        let blocks = piece.len().div_ceil(span);
        kernel.launch(
            Launch::new(blocks as u32, threads as u32),
            &[&buffer, &(piece.len() as i32), &(span as i32), &results],
        )?;
        partials.extend_from_slice(&results.to_vec()?[..blocks * threads / 32]);
        done += piece.len() as u64;
        progress.advance(done, Some(total), "values");
        Ok(())
    })?;
    Ok(partials)
}
