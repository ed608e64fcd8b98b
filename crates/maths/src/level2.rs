//! BLAS's level 2: products of a matrix and a vector, triangular systems, and updates of low rank.

use num_complex::Complex64;

use crate::banded::{Banded, Structure};
use crate::matrix::{Matrix, Operation};
use crate::processor::{Processor, pieces};
use crate::scalar::{Field, add_scaled, conjugate_all, dot, in_field};

/// The scalars of `y = alpha * (something) + beta * y`. What a zero multiplies is not read.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "BLAS's names")]
pub struct Factors {
    pub alpha: Complex64,
    pub beta: Complex64,
}

impl Factors {
    /// `y = something`.
    pub const ASSIGN: Self = Self { alpha: Complex64::ONE, beta: Complex64::ZERO };

    /// Finishes with the `sums` that alpha multiplies, which are not computed if it is zero.
    fn finish<T: Field>(self, y: Matrix<'_>, sums: impl FnOnce() -> Vec<T>) {
        let mut results = vec![T::zero(); y.rows()];
        if self.alpha != Complex64::ZERO {
            add_scaled(&mut results, T::narrow(self.alpha), &sums());
        }
        if self.beta != Complex64::ZERO {
            add_scaled(&mut results, T::narrow(self.beta), &y.to_vec());
        }
        y.store(&results);
    }
}

/// `y = alpha * a * x + beta * y`.
pub fn multiply(
    processor: Processor<'_>,
    factors: Factors,
    a: Matrix<'_>,
    x: Matrix<'_>,
    y: Matrix<'_>,
) {
    if factors.alpha == Complex64::ZERO {
        return crate::level1::combine(processor, &[(factors.beta, y)], y);
    }
    in_field!(y.element(), T => multiply_in::<T>(processor, factors, a, &x.to_vec(), y));
}

fn multiply_in<T: Field>(
    processor: Processor<'_>,
    factors: Factors,
    a: Matrix<'_>,
    x: &[T],
    y: Matrix<'_>,
) {
    /// The rows that a thread takes at once.
    const HEIGHT: usize = 512;
    let is_column_major = a.layout().is_column_major();
    let sums_of = |a: Matrix<'_>| {
        let mut sums = vec![T::zero(); a.rows()];
        if is_column_major {
            let mut values = sums.clone();
            for (column, &factor) in x.iter().enumerate() {
                a.column(column).load(&mut values);
                add_scaled(&mut sums, factor, &values);
            }
        } else {
            let mut values = vec![T::zero(); x.len()];
            for (row, sum) in sums.iter_mut().enumerate() {
                a.transposed().column(row).load(&mut values);
                *sum = dot(&values, x);
            }
        }
        sums
    };
    processor.split(y.rows().div_ceil(HEIGHT), HEIGHT * x.len(), &|blocks| {
        for rows in pieces(blocks.start * HEIGHT..y.rows().min(blocks.end * HEIGHT), HEIGHT) {
            factors.finish(y.slice(rows.clone()), || sums_of(a.slice(rows)));
        }
    });
}

/// `y = alpha * operation(a) * x + beta * y`, where `y` may be `x`.
pub fn multiply_banded(
    factors: Factors,
    operation: Operation,
    a: Banded<'_>,
    x: Matrix<'_>,
    y: Matrix<'_>,
) {
    in_field!(y.element(), T => {
        factors.finish(y, || banded_product::<T>(operation, a, &x.to_vec(), y.rows()));
    });
}

fn banded_product<T: Field>(operation: Operation, a: Banded<'_>, x: &[T], length: usize) -> Vec<T> {
    let structure = a.band.structure;
    let is_mirrored = matches!(structure, Structure::Symmetric | Structure::Hermitian);
    let mut sums = match structure {
        Structure::UnitDiagonal => x.to_vec(),
        _ => vec![T::zero(); length],
    };
    for column in 0..a.band.columns {
        let (mut rows, mut values) = a.load_column::<T>(column);
        if operation == Operation::Identity {
            add_scaled(&mut sums[rows.clone()], x[column], &values);
            if !is_mirrored {
                continue;
            }
            // The column also stands for a row, but its diagonal element counts only once.
            values.remove(column - rows.start);
            rows = a.band.off_diagonal(column, rows);
        }
        if operation == Operation::Adjoint || structure == Structure::Hermitian {
            conjugate_all(&mut values);
        }
        sums[column] += dot(&values, &x[rows]);
    }
    sums
}

/// Solves `operation(a) * solution = x` for a triangular band, in place.
pub fn solve_banded(operation: Operation, a: Banded<'_>, x: Matrix<'_>) {
    in_field!(x.element(), T => {
        let mut values = x.to_vec::<T>();
        substitute(operation, a, &mut values);
        x.store(&values);
    });
}

fn substitute<T: Field>(operation: Operation, a: Banded<'_>, x: &mut [T]) {
    let is_backwards = a.band.is_upper() == (operation == Operation::Identity);
    for step in 0..x.len() {
        let column = if is_backwards { x.len() - 1 - step } else { step };
        let (mut rows, mut values) = a.load_column::<T>(column);
        if operation == Operation::Adjoint {
            conjugate_all(&mut values);
        }
        let mut diagonal = None;
        if a.band.structure != Structure::UnitDiagonal {
            diagonal = Some(values.remove(column - rows.start));
            rows = a.band.off_diagonal(column, rows);
        }
        let divided = |value: T| diagonal.map_or(value, |diagonal| value.divide(diagonal));
        if operation == Operation::Identity {
            x[column] = divided(x[column]);
            let factor = -x[column];
            add_scaled(&mut x[rows], factor, &values);
        } else {
            x[column] = divided(x[column] - dot(&values, &x[rows]));
        }
    }
}

/// The matrix `factor * left * transpose(right)` of two vectors.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct OuterProduct<'a> {
    pub factor: Complex64,
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
}

/// Adds outer products to the stored part of `a`.
pub fn update(processor: Processor<'_>, products: &[OuterProduct<'_>], a: Banded<'_>) {
    if products.iter().any(|product| product.factor != Complex64::ZERO) {
        in_field!(a.memory.element(), T => update_in::<T>(processor, products, a));
    }
}

fn update_in<T: Field>(processor: Processor<'_>, products: &[OuterProduct<'_>], a: Banded<'_>) {
    let loaded: Vec<(T, Vec<T>, Vec<T>)> = products
        .iter()
        .map(|product| (T::narrow(product.factor), product.left.to_vec(), product.right.to_vec()))
        .collect();
    processor.split(a.band.columns, a.band.rows, &|columns| {
        for column in columns {
            let (rows, mut values) = a.load_column::<T>(column);
            for (factor, left, right) in &loaded {
                add_scaled(&mut values, *factor * right[column], &left[rows.clone()]);
            }
            if a.band.structure == Structure::Hermitian {
                let diagonal = &mut values[column - rows.start];
                *diagonal = diagonal.real();
            }
            a.column(column).1.store(&values);
        }
    });
}
