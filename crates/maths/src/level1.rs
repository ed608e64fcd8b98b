//! Routines that go element by element: BLAS's level 1, and sums of matrices.

use std::ops::Range;

use num_complex::Complex64;

use crate::matrix::Matrix;
use crate::processor::{Processor, pieces};
use crate::scalar::{self, Field, in_field};

/// How many elements are loaded at once. A few such runs fit in the first-level cache.
const RUN: usize = 1024;

/// Calls `each` with the column and the rows of runs that cover a matrix.
fn for_each_run(
    processor: Processor<'_>,
    matrix: Matrix<'_>,
    each: &(dyn Fn(usize, Range<usize>) + Sync),
) {
    let runs_in_column = matrix.rows().div_ceil(RUN);
    processor.split(runs_in_column * matrix.columns(), matrix.rows().min(RUN), &|runs| {
        for run in runs {
            let first = run % runs_in_column * RUN;
            each(run / runs_in_column, first..matrix.rows().min(first + RUN));
        }
    });
}

/// `result` = the sum of the matrices, each times its factor. A matrix whose factor is zero is not
/// read, and any of them may be `result` itself.
pub fn combine(processor: Processor<'_>, terms: &[(Complex64, Matrix<'_>)], result: Matrix<'_>) {
    in_field!(result.element(), T => combine_in::<T>(processor, terms, result));
}

fn combine_in<T: Field>(
    processor: Processor<'_>,
    terms: &[(Complex64, Matrix<'_>)],
    result: Matrix<'_>,
) {
    for_each_run(processor, result, &|column, rows| {
        let mut sums: Option<Vec<T>> = None;
        for &(factor, matrix) in terms.iter().filter(|(factor, _)| *factor != Complex64::ZERO) {
            let mut values = matrix.column(column).slice(rows.clone()).to_vec::<T>();
            multiply(&mut values, factor);
            if let Some(sums) = &sums {
                for (value, &sum) in values.iter_mut().zip(sums) {
                    *value += sum;
                }
            }
            sums = Some(values);
        }
        let sums = sums.unwrap_or_else(|| vec![T::zero(); rows.len()]);
        result.column(column).slice(rows).store(&sums);
    });
}

fn multiply<T: Field>(values: &mut [T], factor: Complex64) {
    // A complex one would turn an infinity's other part into NaN.
    if factor != Complex64::ONE {
        let factor = T::narrow(factor);
        for value in values {
            *value *= factor;
        }
    }
}

/// `x *= factor`, even if that is zero: a NaN stays.
pub fn scale(processor: Processor<'_>, factor: Complex64, x: Matrix<'_>) {
    for_each_run(processor, x, &|column, rows| {
        let run = x.column(column).slice(rows);
        in_field!(x.element(), T => {
            let mut values = run.to_vec::<T>();
            multiply(&mut values, factor);
            run.store(&values);
        });
    });
}

/// `result` = `matrix` with each row multiplied by its element of the vector `factors`.
pub fn scale_rows(
    processor: Processor<'_>,
    factors: Matrix<'_>,
    matrix: Matrix<'_>,
    result: Matrix<'_>,
) {
    for_each_run(processor, result, &|column, rows| {
        in_field!(result.element(), T => {
            let mut values = matrix.column(column).slice(rows.clone()).to_vec::<T>();
            for (value, factor) in values.iter_mut().zip(factors.slice(rows.clone()).to_vec::<T>()) {
                *value *= factor;
            }
            result.column(column).slice(rows).store(&values);
        });
    });
}

/// Copies the bits of a vector to another of its type.
pub fn copy(from: Matrix<'_>, to: Matrix<'_>) {
    assert_eq!(from.element(), to.element());
    let count = from.rows();
    let bytes = from.element().bytes();
    let source = from.run(count);
    let target = to.run(count);
    if count > 0 && source.step == bytes as i64 && target.step == bytes as i64 {
        // SAFETY: both vectors are that many contiguous bytes.
        return unsafe { std::ptr::copy(source.at::<u8>(0), target.at(0), count * bytes) };
    }
    for index in 0..count {
        // SAFETY: both vectors have this element.
        unsafe { std::ptr::copy(source.at::<u8>(index), target.at(index), bytes) };
    }
}

/// Multiplies each pair of elements of `x` and `y` by a 2 × 2 matrix, which is given row by row.
pub fn rotate(processor: Processor<'_>, matrix: [Complex64; 4], x: Matrix<'_>, y: Matrix<'_>) {
    for_each_run(processor, x, &|_, rows| {
        in_field!(x.element(), T => {
            let [a, b, c, d] = matrix.map(T::narrow);
            let mut xs = x.slice(rows.clone()).to_vec::<T>();
            let mut ys = y.slice(rows.clone()).to_vec::<T>();
            for (x, y) in xs.iter_mut().zip(&mut ys) {
                let rotated = a * *x + b * *y;
                *y = c * *x + d * *y;
                *x = rotated;
            }
            x.slice(rows.clone()).store(&xs);
            y.slice(rows).store(&ys);
        });
    });
}

/// The results of `each` for the runs of a vector of `length`, in order.
fn map_runs<T: Send + Sync>(
    processor: Processor<'_>,
    length: usize,
    each: &(dyn Fn(Range<usize>) -> T + Sync),
) -> Vec<T> {
    let results = processor.map(length, &|piece| pieces(piece, RUN).map(each).collect::<Vec<_>>());
    results.into_iter().flatten().collect()
}

/// The sum of the products of two vectors' elements.
pub fn dot(processor: Processor<'_>, x: Matrix<'_>, y: Matrix<'_>) -> Complex64 {
    let sums = map_runs(processor, x.rows(), &|rows| {
        in_field!(x.element(), T => {
            scalar::dot::<T>(&x.slice(rows.clone()).to_vec(), &y.slice(rows).to_vec()).widen()
        })
    });
    sums.into_iter().sum()
}

/// The real and imaginary parts of a vector's elements, in no particular order.
fn parts(x: Matrix<'_>) -> Vec<f64> {
    let mut parts = x.real_part().read();
    parts.extend(x.imaginary_part().into_iter().flat_map(Matrix::read));
    parts
}

/// The sum of the magnitudes of all real and imaginary parts.
pub fn absolute_sum(processor: Processor<'_>, x: Matrix<'_>) -> f64 {
    let sums = map_runs(processor, x.rows(), &|rows| {
        parts(x.slice(rows)).into_iter().map(f64::abs).sum::<f64>()
    });
    sums.into_iter().fold(0.0, |total, sum| total + sum)
}

/// The Euclidean norm, with no overflow or underflow on the way.
pub fn norm(processor: Processor<'_>, x: Matrix<'_>) -> f64 {
    norm_of(map_runs(processor, x.rows(), &|rows| norm_of(parts(x.slice(rows)))))
}

fn norm_of(mut values: Vec<f64>) -> f64 {
    // Powers of two, so that scaling is exact: 2^-600 and 2^600.
    const SMALL: f64 = f64::from_bits((1023 - 600) << 52);
    const LARGE: f64 = 1.0 / SMALL;
    let sum = scalar::dot(&values, &values);
    let factor = match sum {
        ..SMALL => LARGE,
        f64::INFINITY => SMALL,
        _ => return sum.sqrt(),
    };
    multiply(&mut values, factor.into());
    scalar::dot(&values, &values).sqrt() / factor
}

/// Which end of a vector's sizes is sought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the size is the sum of the parts' magnitudes")]
pub enum Extreme {
    Least,
    Greatest,
}

/// The index of the first element of extreme size, unless the vector is empty.
pub fn find(processor: Processor<'_>, extreme: Extreme, x: Matrix<'_>) -> Option<usize> {
    let better = |best: (usize, f64), next: (usize, f64)| match extreme {
        Extreme::Least if next.1 < best.1 => next,
        Extreme::Greatest if next.1 > best.1 => next,
        _ if best.1.is_nan() && !next.1.is_nan() => next,
        _ => best,
    };
    let candidates = map_runs(processor, x.rows(), &|rows| {
        in_field!(x.element(), T => {
            let sizes = x.slice(rows.clone()).to_vec::<T>().into_iter().map(T::size);
            rows.zip(sizes).reduce(better)
        })
    });
    candidates.into_iter().flatten().reduce(better).map(|(index, _)| index)
}
