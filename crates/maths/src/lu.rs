//! LU factorisation with partial pivoting, in LAPACK's form, for the small matrices of a batch.

use crate::banded::Triangle;
use crate::level3;
use crate::matrix::{Buffer, Matrix, Operation};
use crate::processor::Processor;
use crate::scalar::{Field, add_scaled, in_field};

/// Overwrites a square matrix with its factors: U, and below that L without its unit diagonal.
/// Returns the row that each was exchanged with, in turn.
pub fn factor(a: Matrix<'_>, may_pivot: bool) -> Vec<usize> {
    in_field!(a.element(), T => {
        let mut values = a.to_vec::<T>();
        let pivots = eliminate(&mut values, a.rows(), may_pivot);
        a.store(&values);
        pivots
    })
}

fn eliminate<T: Field>(a: &mut [T], order: usize, may_pivot: bool) -> Vec<usize> {
    let mut pivots = Vec::with_capacity(order);
    for step in 0..order {
        let column = &a[step * order..][..order];
        let mut pivot = step;
        if may_pivot {
            for row in step + 1..order {
                if column[row].size() > column[pivot].size() {
                    pivot = row;
                }
            }
        }
        pivots.push(pivot);
        for column in a.chunks_mut(order) {
            column.swap(step, pivot);
        }

        let (column, later_columns) = a[step * order..].split_at_mut(order);
        let diagonal = column[step];
        let multipliers = &mut column[step + 1..];
        // As in LAPACK, a singular matrix is factored to the end.
        if !diagonal.is_zero() {
            for multiplier in multipliers.iter_mut() {
                *multiplier = multiplier.divide(diagonal);
            }
        }
        for later in later_columns.chunks_mut(order) {
            let factor = -later[step];
            add_scaled(&mut later[step + 1..], factor, multipliers);
        }
    }
    pivots
}

/// The index of the first zero on the diagonal of U, if the factored matrix is singular.
pub fn first_zero_pivot(factors: Matrix<'_>) -> Option<usize> {
    (0..factors.rows()).find(|&index| factors.column(index).get(index) == 0.0.into())
}

/// Solves `operation(a) * solution = b` in place, from the results of [`factor`].
pub fn solve(
    processor: Processor<'_>,
    operation: Operation,
    factors: Matrix<'_>,
    pivots: &[usize],
    b: Matrix<'_>,
) {
    let lower = Buffer::new(factors.element(), factors.rows(), factors.rows());
    let lower = lower.view();
    for column in 0..factors.rows() {
        crate::level1::copy(factors.column(column), lower.column(column));
        lower.column(column).set(column, 1.0.into());
    }
    let exchanges = pivots.iter().copied().enumerate();
    if operation == Operation::Identity {
        exchange_rows(b, &exchanges.collect::<Vec<_>>());
        level3::solve(processor, Triangle::Lower, lower, b);
        level3::solve(processor, Triangle::Upper, factors, b);
    } else {
        level3::solve(processor, Triangle::Lower, factors.apply(operation), b);
        level3::solve(processor, Triangle::Upper, lower.apply(operation), b);
        exchange_rows(b, &exchanges.rev().collect::<Vec<_>>());
    }
}

fn exchange_rows(matrix: Matrix<'_>, exchanges: &[(usize, usize)]) {
    for column in 0..matrix.columns() {
        in_field!(matrix.element(), T => {
            let mut values = matrix.column(column).to_vec::<T>();
            for &(row, other) in exchanges {
                values.swap(row, other);
            }
            matrix.column(column).store(&values);
        });
    }
}

/// Computes the inverse from the results of [`factor`].
pub fn invert(processor: Processor<'_>, factors: Matrix<'_>, pivots: &[usize], result: Matrix<'_>) {
    let inverse = Buffer::new(result.element(), result.rows(), result.rows());
    let inverse = inverse.view();
    for index in 0..result.rows() {
        inverse.column(index).set(index, 1.0.into());
    }
    solve(processor, Operation::Identity, factors, pivots, inverse);
    crate::level1::combine(processor, &[(1.0.into(), inverse)], result);
}
