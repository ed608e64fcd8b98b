//! Matrices of which only a band is stored. A triangle is a band too.
//!
//! In each of BLAS's storage schemes the stored part of a column is contiguous, so routines that go
//! column by column serve them all.

use std::ops::Range;

use crate::matrix::{Buffer, Matrix};
use crate::scalar::{Field, conjugate_all, in_field};

/// The half of a square matrix that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each includes the diagonal")]
pub enum Triangle {
    Lower,
    Upper,
}

/// Where the columns of a band lie. Leading dimensions count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// In their places in a whole matrix with this leading dimension.
    Full(usize),
    /// Shifted so that each diagonal is a row of a matrix with this leading dimension.
    Diagonals(usize),
    /// One after the other. The band must be a whole triangle.
    Packed,
}

/// What the elements are that are not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    /// Zeros.
    General,
    /// Zeros, and ones on the diagonal, which is not read.
    UnitDiagonal,
    /// The mirror images of those that are.
    Symmetric,
    /// Their conjugates. The diagonal is taken to be real.
    Hermitian,
}

/// The shape of a band matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    /// The height of the whole matrix.
    pub rows: usize,
    /// Its width.
    pub columns: usize,
    /// How many diagonals below the main one are stored.
    pub below: usize,
    /// How many above it.
    pub above: usize,
    /// Where they are.
    pub packing: Packing,
    /// What the rest is.
    pub structure: Structure,
}

impl Band {
    /// A square matrix with `width` diagonals on one side of the main one.
    pub fn triangular(
        triangle: Triangle,
        order: usize,
        width: usize,
        packing: Packing,
        structure: Structure,
    ) -> Self {
        let below = if triangle == Triangle::Lower { width } else { 0 };
        Self { rows: order, columns: order, below, above: width - below, packing, structure }
    }

    /// The rows of a column that are stored and used, and the index of the first of them in memory.
    /// An index too large for any memory stays too large.
    pub fn column(&self, column: usize) -> (Range<usize>, usize) {
        let mut first = column.saturating_sub(self.above).min(self.rows);
        let mut end = column.saturating_add(self.below).saturating_add(1).min(self.rows);
        let [j, n] = [column, self.rows].map(|number| number as u128);
        let mut index = match self.packing {
            Packing::Full(leading) => j * leading as u128 + first as u128,
            Packing::Diagonals(leading) => {
                j * leading as u128 + self.above.saturating_sub(column) as u128
            }
            Packing::Packed if self.is_upper() => j * (j + 1) / 2,
            Packing::Packed => j * (2 * n + 1 - j) / 2,
        };
        if self.structure == Structure::UnitDiagonal {
            if self.is_upper() {
                end -= 1;
            } else {
                first += 1;
                index += 1;
            }
        }
        (first..end, index.try_into().unwrap_or(usize::MAX))
    }

    /// The number of elements from the start of its memory to the last that is used.
    pub fn span(&self) -> usize {
        let reached = self.columns.min(self.rows.saturating_add(self.above));
        // The last column has nothing, if the diagonal is not read.
        let ends = (reached.saturating_sub(2)..reached).map(|column| match self.column(column) {
            (rows, _) if rows.is_empty() => 0,
            (rows, index) => index.saturating_add(rows.len()),
        });
        ends.max().unwrap_or(0)
    }

    /// The stored `rows` of a triangle's column, less the one on the diagonal.
    pub(crate) fn off_diagonal(&self, column: usize, rows: Range<usize>) -> Range<usize> {
        if self.is_upper() { rows.start..column } else { column + 1..rows.end }
    }

    pub(crate) fn is_upper(&self) -> bool {
        self.below == 0
    }
}

/// A view of a band matrix.
#[derive(Clone, Copy, Debug)]
pub struct Banded<'a> {
    /// Its shape.
    pub band: Band,
    /// A vector of the band's [`Band::span`].
    pub memory: Matrix<'a>,
}

impl<'a> Banded<'a> {
    /// The rows of a column that are stored and used, and their elements.
    pub fn column(self, column: usize) -> (Range<usize>, Matrix<'a>) {
        let (rows, index) = self.band.column(column);
        let elements = if rows.is_empty() { 0..0 } else { index..index + rows.len() };
        (rows, self.memory.slice(elements))
    }

    /// Likewise, with the elements' values.
    pub(crate) fn load_column<T: Field>(self, column: usize) -> (Range<usize>, Vec<T>) {
        let (rows, elements) = self.column(column);
        let mut values = elements.to_vec::<T>();
        if self.band.structure == Structure::Hermitian {
            let diagonal = &mut values[column - rows.start];
            *diagonal = diagonal.real();
        }
        (rows, values)
    }

    /// Copies it to a band of the same shape and another packing.
    pub fn copy_to(self, other: Banded<'_>) {
        for column in 0..self.band.columns {
            crate::level1::copy(self.column(column).1, other.column(column).1);
        }
    }

    /// The whole matrix.
    pub fn expand(self) -> Buffer {
        let buffer = Buffer::new(self.memory.element(), self.band.rows, self.band.columns);
        in_field!(self.memory.element(), T => self.expand_into::<T>(buffer.view()));
        buffer
    }

    fn expand_into<T: Field>(self, whole: Matrix<'_>) {
        for column in 0..self.band.columns {
            let (rows, mut values) = self.load_column::<T>(column);
            whole.column(column).slice(rows.clone()).store(&values);
            match self.band.structure {
                Structure::General => continue,
                Structure::UnitDiagonal => {
                    whole.column(column).set(column, 1.0.into());
                    continue;
                }
                Structure::Symmetric => {}
                Structure::Hermitian => conjugate_all(&mut values),
            }
            whole.transposed().column(column).slice(rows).store(&values);
        }
    }
}
