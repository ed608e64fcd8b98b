//! The matrix product, by the algorithm of Goto and van de Geijn ("Anatomy of high-performance
//! matrix multiplication", 2008).
//!
//! Blocks of both factors are packed into panels that stay in the caches, and a small kernel
//! multiplies one panel of each. Packing also transposes and converts, so the kernels know only
//! `f32` and `f64`, and a complex product is four real ones.
//!
//! No crate would do: `matrixmultiply` takes 1.6 times as long as OpenBLAS, and `gemm` takes longer
//! to compile for one type than this crate does as a whole.

mod kernel;
#[cfg(target_arch = "x86_64")]
mod x86;

use num_complex::Complex64;

use self::kernel::{Kernel, Multiplied, Tile};
use crate::element::{Element, Format};
use crate::level1::combine;
use crate::level2::Factors;
use crate::matrix::{Buffer, Matrix};
use crate::processor::{Processor, pieces};

/// The bytes of a block along the summed axis. This alone decides the order of the sums.
const DEPTH_BYTES: usize = 1536;
/// The rows of a block of A, which stays in the second-level cache. Each kernel's height divides it.
const BLOCK_HEIGHT: usize = 192;
/// The columns of a block of B, which stays in the last cache. Each kernel's width divides it.
const BLOCK_WIDTH: usize = 1536;
/// Fewer multiplications than this are not worth another thread.
const GRAIN: usize = 1 << 21;

/// The type in which products are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// `f32`.
    Single,
    /// `f64`, which is also exact for integers of 8 bits.
    Double,
}

impl Precision {
    /// The one that suits results of this type.
    pub fn of(element: Element) -> Self {
        match element.format {
            Format::F64 | Format::I32 => Self::Double,
            _ => Self::Single,
        }
    }

    pub(crate) fn format(self) -> Format {
        match self {
            Self::Single => Format::F32,
            Self::Double => Format::F64,
        }
    }
}

/// `c = alpha * a * b + beta * c`.
pub fn multiply(
    processor: Processor<'_>,
    precision: Precision,
    factors: Factors,
    a: Matrix<'_>,
    b: Matrix<'_>,
    c: Matrix<'_>,
) {
    let Factors { alpha, beta } = factors;
    if alpha == Complex64::ZERO || a.columns() == 0 {
        return combine(processor, &[(beta, c)], c);
    }
    // The kernels add to a column-major matrix of their own type. Any other takes a second pass.
    let is_summed_type = c.element() == Element::real(precision.format());
    let size = c.element().bytes() as i64;
    if is_summed_type && c.layout().row_step == size {
        multiply_real(processor, alpha.re, a, b, beta.re, c);
    } else if is_summed_type && c.layout().column_step == size {
        multiply_real(processor, alpha.re, b.transposed(), a.transposed(), beta.re, c.transposed());
    } else {
        let product = product(processor, precision, a, b);
        combine(processor, &[(alpha, product.view()), (beta, c)], c);
    }
}

/// `a * b`.
pub fn product(
    processor: Processor<'_>,
    precision: Precision,
    a: Matrix<'_>,
    b: Matrix<'_>,
) -> Buffer {
    let element = Element { format: precision.format(), ..a.element() };
    let buffer = Buffer::planar(element, a.rows(), b.columns());
    let c = buffer.view();
    multiply_real(processor, 1.0, a.real_part(), b.real_part(), 0.0, c.real_part());
    if let [Some(a_im), Some(b_im), Some(c_im)] = [a, b, c].map(Matrix::imaginary_part) {
        let [a_sign, b_sign] = [a, b].map(|factor| if factor.is_conjugated() { -1.0 } else { 1.0 });
        multiply_real(processor, -a_sign * b_sign, a_im, b_im, 1.0, c.real_part());
        multiply_real(processor, b_sign, a.real_part(), b_im, 0.0, c_im);
        multiply_real(processor, a_sign, a_im, b.real_part(), 1.0, c_im);
    }
    buffer
}

/// Gives each thread a part of `c`, which must be column-major `f32` or `f64`.
fn multiply_real(
    processor: Processor<'_>,
    alpha: f64,
    a: Matrix<'_>,
    b: Matrix<'_>,
    beta: f64,
    c: Matrix<'_>,
) {
    assert!(a.rows() == c.rows() && a.columns() == b.rows() && b.columns() == c.columns());
    let work = (c.rows() * c.columns()).saturating_mul(a.columns());
    if work == 0 {
        return;
    }
    let [down, across] = grid(c, processor.thread_count().min(work.div_ceil(GRAIN)));
    // Parts start at multiples of every kernel's shape.
    let height = c.rows().div_ceil(down).next_multiple_of(32);
    let width = c.columns().div_ceil(across).next_multiple_of(12);
    let row_ranges: Vec<_> = pieces(0..c.rows(), height).collect();
    let column_ranges: Vec<_> = pieces(0..c.columns(), width).collect();
    processor.for_each(row_ranges.len() * column_ranges.len(), &|part| {
        let rows = row_ranges[part % row_ranges.len()].clone();
        let columns = column_ranges[part / row_ranges.len()].clone();
        let a = a.slice(rows.clone());
        let b = b.block(0..b.rows(), columns.clone());
        let c = c.block(rows, columns);
        let vectors = processor.vectors;
        match c.element().format {
            Format::F32 => by_blocks(f32::kernel(vectors), alpha as f32, a, b, beta as f32, c),
            _ => by_blocks(f64::kernel(vectors), alpha, a, b, beta, c),
        }
    });
}

/// The numbers of parts down and across that make `parts` in all, with the least to pack for each.
fn grid(c: Matrix<'_>, parts: usize) -> [usize; 2] {
    let grids = (1..=parts).filter(|&down| parts.is_multiple_of(down));
    grids
        .map(|down| [down, parts / down])
        .min_by_key(|&[down, across]| c.rows() / down + c.columns() / across)
        .expect("there is at least one part")
}

fn by_blocks<T: Multiplied>(
    kernel: Kernel<T>,
    alpha: T,
    a: Matrix<'_>,
    b: Matrix<'_>,
    beta: T,
    c: Matrix<'_>,
) {
    assert!(c.element() == Element::real(T::FORMAT));
    assert!(c.layout().row_step == size_of::<T>() as i64);
    let mut a_panels = Panels::default();
    let mut b_panels = Panels::default();
    for columns in pieces(0..c.columns(), BLOCK_WIDTH) {
        for summed in pieces(0..a.columns(), DEPTH_BYTES / size_of::<T>()) {
            let depth = summed.len();
            let beta = if summed.start == 0 { beta } else { T::one() };
            let b_block = b.block(summed.clone(), columns.clone());
            let b_packed = b_panels.pack(b_block.transposed(), kernel.width);
            for rows in pieces(0..c.rows(), BLOCK_HEIGHT) {
                let a_packed = a_panels.pack(a.block(rows.clone(), summed.clone()), kernel.height);
                let across = pieces(columns.clone(), kernel.width);
                for (columns, b_panel) in across.zip(b_packed.chunks(kernel.width * depth)) {
                    let down = pieces(rows.clone(), kernel.height);
                    for (rows, a_panel) in down.zip(a_packed.chunks(kernel.height * depth)) {
                        let tile = Tile { alpha, beta, c: c.block(rows, columns.clone()) };
                        // SAFETY: the kernel was chosen for this processor, and `c` is a
                        // column-major matrix of its type.
                        unsafe { (kernel.run)(a_panel, b_panel, tile) };
                    }
                }
            }
        }
    }
}

/// Room for a packed block.
struct Panels<T> {
    values: Vec<T>,
    /// One row or column, on its way there.
    line: Vec<T>,
}

impl<T> Default for Panels<T> {
    fn default() -> Self {
        Self { values: Vec::new(), line: Vec::new() }
    }
}

impl<T: Multiplied> Panels<T> {
    /// Cuts `block` into panels of `height` rows, each in column-major order. The last is filled up
    /// with whatever was there, which reaches only sums that are never stored.
    fn pack(&mut self, block: Matrix<'_>, height: usize) -> &[T] {
        const CACHE_LINE: usize = 64;
        let depth = block.columns();
        let length = block.rows().next_multiple_of(height) * depth;
        let needed = length + CACHE_LINE / size_of::<T>();
        self.values.resize(needed.max(self.values.len()), T::zero());
        let start = self.values.as_ptr().align_offset(CACHE_LINE);
        let packed = &mut self.values[start..][..length];

        // Read along whichever axis is closer together in memory.
        if block.layout().is_column_major() {
            self.line.resize(block.rows(), T::zero());
            for column in 0..depth {
                block.column(column).load(&mut self.line);
                let panels = packed.chunks_mut(height * depth);
                for (panel, values) in panels.zip(self.line.chunks(height)) {
                    panel[column * height..][..values.len()].copy_from_slice(values);
                }
            }
        } else {
            self.line.resize(depth, T::zero());
            for row in 0..block.rows() {
                block.transposed().column(row).load(&mut self.line);
                let panel = &mut packed[row / height * height * depth..][..height * depth];
                for (column, &value) in panel.chunks_exact_mut(height).zip(&self.line) {
                    column[row % height] = value;
                }
            }
        }
        packed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::{Threads, Vectors};

    /// Stands for a pool of this many threads.
    impl Threads for usize {
        fn count(&self) -> usize {
            *self
        }

        fn for_each(&self, count: usize, each: &(dyn Fn(usize) + Sync)) {
            (0..count).rev().for_each(each);
        }
    }

    fn filled(element: Element, rows: usize, columns: usize) -> Buffer {
        let buffer = Buffer::new(element, rows, columns);
        let values: Vec<_> = (0..rows * columns).map(|index| (index as f64).sin()).collect();
        buffer.view().write(&values);
        buffer
    }

    #[test]
    fn the_bits_are_the_same_for_any_threads_and_vectors() {
        for format in [Format::F32, Format::F64] {
            let element = Element::real(format);
            let a = filled(element, 205, 401);
            let b = filled(element, 401, 61);
            let result = |threads: usize, vectors| {
                let c = filled(element, 205, 61);
                let processor = Processor { threads: Some(&threads), vectors };
                let factors = Factors { alpha: 0.3.into(), beta: 0.7.into() };
                multiply(processor, Precision::of(element), factors, a.view(), b.view(), c.view());
                c.view().read()
            };
            let expected = result(1, Vectors::Baseline);
            assert_eq!(result(3, Vectors::Avx2), expected);
            assert_eq!(result(4, Vectors::Avx512), expected);
        }
    }
}
