//! How two arrays differ: in how many values, by how much, and where.

use std::fmt;

use clap::Args;
use serde::Serialize;
use softwarp_formats::{Array, DType, Number};

/// How far a value may be from its reference. It passes if
/// `|value - reference| <= abs + rel * |reference|`, or if it is within `ulps`.
#[derive(Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Tolerance")]
pub(crate) struct Tolerance {
    /// Allow values to differ by this much
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    pub(crate) abs: f64,

    /// Allow values to differ by this share of the reference
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    pub(crate) rel: f64,

    /// Allow values to differ by this many units in the last place
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) ulps: u64,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| *value >= 0.0).ok_or("expected a number of at least 0")
}

impl Tolerance {
    /// Whether two unequal numbers are close enough by `abs` and `rel`.
    pub(crate) fn allows(&self, value: Number, reference: Number) -> bool {
        let gap = gap(value, reference);
        gap.is_finite() && gap <= self.abs + self.rel * reference.to_f64().abs()
    }
}

/// The distance between two numbers, which for large integers `f64` would round to nothing.
fn gap(a: Number, b: Number) -> f64 {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => a.abs_diff(b) as f64,
        _ => (a.to_f64() - b.to_f64()).abs(),
    }
}

/// An element's rank among all values of its type, with both zeros at 0.
fn rank(dtype: DType, bytes: &[u8]) -> i128 {
    if let Number::Int(value) = dtype.decode(bytes) {
        return value;
    }
    // A float is a sign and a magnitude, and the magnitude's bits count its representable values.
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i128::from(byte));
    let sign = 1 << (8 * bytes.len() - 1);
    if bits & sign == 0 { bits } else { sign - bits }
}

/// One pair of values that differ.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Pair {
    /// The position along each axis.
    pub(crate) index: Vec<usize>,
    pub(crate) value: String,
    pub(crate) reference: String,
    /// Missing where only one of them is a number, or only one is finite.
    pub(crate) ulps: Option<u64>,
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:?}: {} against {}", self.index, self.value, self.reference)?;
        match self.ulps {
            Some(1) => write!(f, " (1 ulp)"),
            Some(ulps) => write!(f, " ({ulps} ulps)"),
            None => Ok(()),
        }
    }
}

/// The comparison of an array with its reference. All NaNs count as equal.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Difference {
    pub(crate) values: usize,
    pub(crate) differing: usize,
    pub(crate) beyond_tolerance: usize,
    /// The largest distance between two finite values.
    pub(crate) max_abs: f64,
    /// The first pair beyond the tolerance, or else the first that differs.
    pub(crate) first: Option<Pair>,
    /// The pair with the most ulps, among those beyond the tolerance if there are any.
    pub(crate) worst: Option<Pair>,
}

impl Difference {
    /// Compares `reference`, which has `array`'s type, with the values of `array` from `start` on.
    pub(crate) fn of(array: &Array, start: usize, reference: &Array, tolerance: Tolerance) -> Self {
        let dtype = array.dtype();
        let size = dtype.size();
        let mut found = Self { values: reference.len(), ..Self::default() };
        let mut first = None;
        let mut worst = None;
        let pairs = array.bytes()[start * size..]
            .chunks_exact(size)
            .zip(reference.bytes().chunks_exact(size));
        for (index, (ours, theirs)) in
            pairs.enumerate().filter(|(_, (ours, theirs))| ours != theirs)
        {
            let value = dtype.decode(ours);
            let wanted = dtype.decode(theirs);
            if value.to_f64().is_nan() && wanted.to_f64().is_nan() {
                continue;
            }
            let finite = value.to_f64().is_finite() && wanted.to_f64().is_finite();
            let ulps = finite.then(|| rank(dtype, ours).abs_diff(rank(dtype, theirs)) as u64);
            let is_within_ulps = ulps.is_some_and(|ulps| ulps <= tolerance.ulps);
            let fails = !is_within_ulps && !tolerance.allows(value, wanted);
            found.differing += 1;
            found.beyond_tolerance += usize::from(fails);
            if finite {
                found.max_abs = found.max_abs.max(gap(value, wanted));
            }
            let pair = (index, ours, theirs, ulps);
            // A pair that fails outranks any that passes, and one with no count of ulps any that
            // has.
            let severity = (fails, ulps.unwrap_or(u64::MAX));
            if first.is_none_or(|(failed, _): (bool, _)| fails && !failed) {
                first = Some((fails, pair));
            }
            if worst.is_none_or(|(highest, _)| severity > highest) {
                worst = Some((severity, pair));
            }
        }
        let describe = |(index, ours, theirs, ulps)| Pair {
            index: position(start + index, array.shape()),
            value: dtype.format(ours),
            reference: dtype.format(theirs),
            ulps,
        };
        Self {
            first: first.map(|(_, pair)| describe(pair)),
            worst: worst.map(|(_, pair)| describe(pair)),
            ..found
        }
    }

    /// The first and the worst pair, each on an indented line of its own.
    pub(crate) fn examples(&self) -> String {
        match (&self.first, &self.worst) {
            (Some(first), Some(worst)) if first.index != worst.index => {
                format!("\n  first {first}\n  worst {worst}")
            }
            (Some(first), _) => format!("\n  {first}"),
            _ => String::new(),
        }
    }
}

/// The index along each axis, of a row-major array's element.
fn position(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (place, &size) in position.iter_mut().zip(shape).rev() {
        *place = index % size;
        index /= size;
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(values: [f32; 4], reference: [f32; 4], tolerance: Tolerance) -> Difference {
        let array = |values: [f32; 4]| {
            Array::new(DType::F32, vec![2, 2], values.map(f32::to_le_bytes).concat()).unwrap()
        };
        Difference::of(&array(values), 0, &array(reference), tolerance)
    }

    #[test]
    fn ulps_are_counted_across_zero() {
        let tiny = f32::from_bits(1);
        let found = compare(
            [1.0, 1.0f32.next_up(), -tiny, 0.0],
            [1.0, 1.0, tiny, -0.0],
            Tolerance::default(),
        );
        assert_eq!((found.differing, found.beyond_tolerance), (3, 2));
        assert_eq!(found.first.unwrap().to_string(), "at [0, 1]: 1.0000001 against 1.0 (1 ulp)");
        assert_eq!(found.worst.unwrap().ulps, Some(2));
    }

    #[test]
    fn no_tolerance_hides_a_nan_or_an_infinity() {
        let loose = Tolerance { abs: f64::INFINITY, rel: 1.0, ulps: u64::MAX };
        let found = compare(
            [f32::NAN, f32::NAN, f32::MAX, 2.0],
            [-f32::NAN, 1.0, f32::INFINITY, 1.0],
            loose,
        );
        assert_eq!((found.differing, found.beyond_tolerance, found.max_abs), (3, 2, 1.0));
    }

    #[test]
    fn large_integers_are_compared_exactly() {
        let array =
            |value: u64| Array::new(DType::U64, vec![1], value.to_le_bytes().into()).unwrap();
        assert_eq!(
            Difference::of(&array(u64::MAX), 0, &array(u64::MAX - 1), Tolerance::default())
                .beyond_tolerance,
            1
        );
    }
}
