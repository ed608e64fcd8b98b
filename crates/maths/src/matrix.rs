//! Strided views of memory.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;

use num_complex::Complex64;

use crate::element::{Element, Run};
use crate::scalar::Scalar;

/// Where a matrix's elements lie, in bytes from the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Their type.
    pub element: Element,
    /// The height.
    pub rows: usize,
    /// The width. A vector has one column.
    pub columns: usize,
    /// From one row to the next.
    pub row_step: i64,
    /// From one column to the next.
    pub column_step: i64,
    /// From a complex element's real part to its imaginary part.
    pub imaginary_offset: i64,
}

impl Layout {
    /// A matrix whose steps count elements. Those too long for any memory stay too long.
    pub fn strided(element: Element, [rows, columns]: [usize; 2], steps: [i64; 2]) -> Self {
        let [row_step, column_step] = steps.map(|step| step.saturating_mul(element.bytes() as i64));
        let imaginary_offset = element.format.bytes() as i64;
        Self { element, rows, columns, row_step, column_step, imaginary_offset }
    }

    /// A matrix in column-major order, with no gaps.
    pub fn dense(element: Element, rows: usize, columns: usize) -> Self {
        Self::strided(element, [rows, columns], [1, rows as i64])
    }

    /// Whether a column's elements lie at least as close together as a row's.
    pub(crate) fn is_column_major(self) -> bool {
        self.row_step.unsigned_abs() <= self.column_step.unsigned_abs()
    }

    /// With rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            row_step: self.column_step,
            column_step: self.row_step,
            ..self
        }
    }
}

/// What BLAS does to a matrix before it uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Nothing.
    Identity,
    /// The transpose.
    Transpose,
    /// The conjugate transpose.
    Adjoint,
}

/// A view of a matrix or a vector, through which any thread may read and write.
///
/// Views may overlap, and device memory is shared with the program. So no reference to an element
/// is ever made, and no address is computed from one.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    address: u64,
    layout: Layout,
    is_conjugated: bool,
    memory: PhantomData<&'a ()>,
}

impl<'a> Matrix<'a> {
    /// The matrix whose first element is at `address`.
    ///
    /// # Safety
    /// Every element must be readable for `'a`, and writable if the matrix is given as a result.
    pub unsafe fn new(address: u64, layout: Layout) -> Self {
        Self { address, layout, is_conjugated: false, memory: PhantomData }
    }

    /// Where its elements lie.
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// Their type.
    pub fn element(self) -> Element {
        self.layout.element
    }

    /// Its height, or a vector's length.
    pub fn rows(self) -> usize {
        self.layout.rows
    }

    /// Its width.
    pub fn columns(self) -> usize {
        self.layout.columns
    }

    pub(crate) fn address(self) -> u64 {
        self.address
    }

    pub(crate) fn is_conjugated(self) -> bool {
        self.is_conjugated
    }

    /// With rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// A view that reads each element's complex conjugate.
    pub fn conjugated(self) -> Self {
        Self { is_conjugated: self.is_conjugated ^ self.element().is_complex, ..self }
    }

    /// The view after an operation.
    pub fn apply(self, operation: Operation) -> Self {
        match operation {
            Operation::Identity => self,
            Operation::Transpose => self.transposed(),
            Operation::Adjoint => self.transposed().conjugated(),
        }
    }

    /// Some rows of some columns.
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows());
        assert!(columns.start <= columns.end && columns.end <= self.columns());
        // The step of an axis with one element may be anything.
        let down = self.layout.row_step.wrapping_mul(rows.start as i64);
        let across = self.layout.column_step.wrapping_mul(columns.start as i64);
        Self {
            address: self.address.wrapping_add_signed(down.wrapping_add(across)),
            layout: Layout { rows: rows.len(), columns: columns.len(), ..self.layout },
            ..self
        }
    }

    /// Some whole rows, or a part of a vector.
    pub fn slice(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.columns())
    }

    /// A column, as a vector.
    pub fn column(self, column: usize) -> Self {
        self.block(0..self.rows(), column..column + 1)
    }

    pub(crate) fn real_part(self) -> Self {
        let layout = Layout { element: self.element().part(), ..self.layout };
        Self { layout, is_conjugated: false, ..self }
    }

    /// The imaginary parts as they are stored, whether or not the view is conjugated.
    pub(crate) fn imaginary_part(self) -> Option<Self> {
        let address = self.address.wrapping_add_signed(self.layout.imaginary_offset);
        self.element().is_complex.then(|| Self { address, ..self.real_part() })
    }

    /// The places of a vector that must have `count` elements.
    pub(crate) fn run(self, count: usize) -> Run {
        assert!(self.rows() == count && self.columns() == 1, "a vector of that length");
        Run { address: self.address, step: self.layout.row_step }
    }

    pub(crate) fn load<T: Scalar>(self, values: &mut [T]) {
        T::load(self, values);
    }

    /// Stores a value for each element, column after column.
    pub(crate) fn store<T: Scalar>(self, values: &[T]) {
        assert_eq!(values.len(), self.rows() * self.columns());
        for (column, values) in values.chunks(self.rows().max(1)).enumerate() {
            T::store(self.column(column), values);
        }
    }

    /// All elements, column after column.
    pub(crate) fn to_vec<T: Scalar>(self) -> Vec<T> {
        let mut values = vec![T::zero(); self.rows() * self.columns()];
        for (column, values) in values.chunks_mut(self.rows().max(1)).enumerate() {
            self.column(column).load(values);
        }
        values
    }

    /// The real parts of all elements, column after column.
    pub fn read(self) -> Vec<f64> {
        self.to_vec()
    }

    /// Sets all elements of a real matrix, column after column.
    pub fn write(self, values: &[f64]) {
        self.store(values);
    }

    /// An element of a vector.
    pub fn get(self, index: usize) -> Complex64 {
        self.slice(index..index + 1).to_vec()[0]
    }

    /// Sets an element of a vector. A real one takes the real part.
    pub fn set(self, index: usize, value: Complex64) {
        self.slice(index..index + 1).store(&[value]);
    }
}

/// A matrix in memory of its own.
pub struct Buffer {
    words: Box<[UnsafeCell<u64>]>,
    layout: Layout,
}

// SAFETY: its memory is touched only through views, which make no references to it.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A matrix of zeros, in column-major order.
    pub fn new(element: Element, rows: usize, columns: usize) -> Self {
        let bytes = rows.checked_mul(columns).and_then(|count| count.checked_mul(element.bytes()));
        let words = vec![0_u64; bytes.expect("the matrix fits in memory").div_ceil(8)];
        let words = Box::into_raw(words.into_boxed_slice());
        // SAFETY: a cell has the layout of its contents.
        let words = unsafe { Box::from_raw(words as *mut [UnsafeCell<u64>]) };
        Self { words, layout: Layout::dense(element, rows, columns) }
    }

    /// Likewise, but with all real parts before all imaginary ones.
    pub(crate) fn planar(element: Element, rows: usize, columns: usize) -> Self {
        let buffer = Self::new(element, rows, columns);
        let plane = Layout::dense(element.part(), rows, columns);
        let imaginary_offset = plane.column_step * columns as i64;
        Self { layout: Layout { element, imaginary_offset, ..plane }, ..buffer }
    }

    /// The view of all of it.
    pub fn view(&self) -> Matrix<'_> {
        // SAFETY: the words are enough for the layout.
        unsafe { Matrix::new(self.words.as_ptr() as u64, self.layout) }
    }

    /// The same elements as a matrix of another height.
    pub(crate) fn reshaped(&self, rows: usize) -> Matrix<'_> {
        let count = self.layout.rows * self.layout.columns;
        assert!(count.is_multiple_of(rows));
        let layout = Layout::dense(self.layout.element, rows, count / rows);
        // SAFETY: there are as many elements as before.
        unsafe { Matrix::new(self.words.as_ptr() as u64, layout) }
    }
}
