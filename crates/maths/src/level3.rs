//! The routines of BLAS's level 3 that are not plain products. Each leaves its bulk to [`gemm`].

use num_complex::Complex64;

use crate::banded::{Banded, Structure, Triangle};
use crate::gemm::{self, Precision};
use crate::level1::combine;
use crate::level2::Factors;
use crate::matrix::Matrix;
use crate::processor::Processor;
use crate::scalar::{Field, add_scaled, in_field};

/// The stored triangle of `c` = `beta * c` + the sum of the matrices, each times its factor.
pub fn update_triangle(terms: &[(Complex64, Matrix<'_>)], beta: Complex64, c: Banded<'_>) {
    for column in 0..c.band.columns {
        let (rows, stored) = c.column(column);
        let clear_imaginary_diagonal = || {
            if c.band.structure == Structure::Hermitian {
                let index = column - rows.start;
                stored.set(index, stored.get(index).re.into());
            }
        };
        let part_of = |&(factor, matrix): &(Complex64, _)| {
            (factor, Matrix::column(matrix, column).slice(rows.clone()))
        };
        let terms: Vec<_> = terms.iter().map(part_of).chain([(beta, stored)]).collect();
        // Before, since it may hold anything; and after, since rounding may leave something there.
        clear_imaginary_diagonal();
        combine(Processor::SERIAL, &terms, stored);
        clear_imaginary_diagonal();
    }
}

/// Solves `a * solution = b` in place. Only one triangle of `a` matters.
pub fn solve(processor: Processor<'_>, triangle: Triangle, a: Matrix<'_>, b: Matrix<'_>) {
    /// Up to this order, substitution is as fast as a matrix product.
    const LEAF: usize = 32;
    let order = a.rows();
    if order <= LEAF {
        return in_field!(b.element(), T => substitute::<T>(processor, triangle, a, b));
    }
    // Solve for one half of the unknowns, take them out of the other equations, and solve those.
    let [first, second] = match triangle {
        Triangle::Lower => [0..order / 2, order / 2..order],
        Triangle::Upper => [order / 2..order, 0..order / 2],
    };
    let solved = b.slice(first.clone());
    let rest = b.slice(second.clone());
    solve(processor, triangle, a.block(first.clone(), first.clone()), solved);
    let subtract = Factors { alpha: -Complex64::ONE, beta: Complex64::ONE };
    let coupling = a.block(second.clone(), first);
    gemm::multiply(processor, Precision::of(b.element()), subtract, coupling, solved, rest);
    solve(processor, triangle, a.block(second.clone(), second), rest);
}

fn substitute<T: Field>(
    processor: Processor<'_>,
    triangle: Triangle,
    a: Matrix<'_>,
    b: Matrix<'_>,
) {
    let order = a.rows();
    let a = a.to_vec::<T>();
    processor.split(b.columns(), order * order, &|columns| {
        for column in columns {
            let mut x = b.column(column).to_vec::<T>();
            for step in 0..order {
                let (pivot, others) = match triangle {
                    Triangle::Lower => (step, step + 1..order),
                    Triangle::Upper => (order - 1 - step, 0..order - 1 - step),
                };
                let coefficients = &a[pivot * order..][..order];
                x[pivot] = x[pivot].divide(coefficients[pivot]);
                let factor = -x[pivot];
                add_scaled(&mut x[others.clone()], factor, &coefficients[others]);
            }
            b.column(column).store(&x);
        }
    });
}
