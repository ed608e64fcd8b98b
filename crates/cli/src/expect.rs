//! Checking a buffer against the values that a job expects.

use softwarp_formats::{Array, DType, Number};

use crate::difference::Difference;
use crate::error::{Result, refuse};
use crate::job::data::{Contents, Data};
use crate::job::{Expectation, Wanted};

/// Opens the expected values for a buffer of `len` values, and checks that there are as many as
/// there should be.
fn open(data: &Data, at: Option<usize>, dtype: DType, len: usize) -> Result<Contents> {
    let Some(room) = len.checked_sub(at.unwrap_or(0)) else {
        refuse!("`at` is past the buffer's {len} values")
    };
    let contents = data.open(Some(dtype), Some(room * dtype.size()))?;
    let count = contents.byte_size / contents.dtype.size();
    match at {
        None if count != len => refuse!("{count} values are expected, but the buffer has {len}"),
        Some(at) if count > room || count == 0 => {
            refuse!("{count} values at {at} do not fit in the buffer's {len}")
        }
        _ => Ok(contents),
    }
}

impl Expectation {
    /// Finds before the work what would stop the comparison after it.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        match &self.wanted {
            Wanted::Values { data, at } => open(data, *at, dtype, shape.iter().product()).map(drop),
            Wanted::Sum(_) => Ok(()),
        }
    }

    /// Says how `array` falls short, if it does.
    pub(crate) fn failure(&self, array: &Array) -> Result<Option<String>> {
        let name = &self.buffer;
        match &self.wanted {
            Wanted::Values { data, at } => {
                let wanted = open(data, *at, array.dtype(), array.len())?
                    .into_array()?
                    .cast(array.dtype())?;
                let found = Difference::of(array, at.unwrap_or(0), &wanted, self.tolerance);
                let wrong = found.beyond_tolerance;
                let all = found.values;
                let examples = found.examples();
                Ok((wrong > 0).then(|| {
                    format!("`{name}` is not as expected in {wrong} of {all} values{examples}")
                }))
            }
            Wanted::Sum(wanted) => {
                let sum = array.numbers().fold(Number::Int(0), |sum, value| match (sum, value) {
                    (Number::Int(sum), Number::Int(value)) => Number::Int(sum + value),
                    _ => Number::Float(sum.to_f64() + value.to_f64()),
                });
                let passes = sum == *wanted || self.tolerance.allows(sum, *wanted);
                Ok((!passes)
                    .then(|| format!("the sum of `{name}` is {sum}, but {wanted} is expected")))
            }
        }
    }
}
