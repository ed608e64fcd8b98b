//! The innermost loop of the matrix product, which keeps a tile of sums in registers.
//!
//! Every kernel adds each sum's terms in order, with fused multiplications. So all give the same
//! bits.

use crate::matrix::Matrix;
use crate::processor::Vectors;
use crate::scalar::Real;

/// Multiplies a panel of A, of `height` rows, by one of B, of `width` columns.
#[derive(Clone, Copy)]
pub(super) struct Kernel<T> {
    pub height: usize,
    pub width: usize,
    /// The processor must have the kernel's instructions, and the tile must be as [`Tile::add`]
    /// needs it.
    pub run: unsafe fn(&[T], &[T], Tile<'_, T>),
}

/// Where a kernel's sums go: `c = alpha * sums + beta * c`. At the edges, `c` is the smaller.
pub(super) struct Tile<'a, T> {
    pub alpha: T,
    pub beta: T,
    pub c: Matrix<'a>,
}

impl<T: Real> Tile<'_, T> {
    #[inline(always)]
    pub fn column(&self, column: usize) -> *mut T {
        let offset = self.c.layout().column_step.wrapping_mul(column as i64);
        self.c.address().wrapping_add_signed(offset) as *mut T
    }

    /// This is inlined so that it gets the kernel's vector instructions.
    ///
    /// # Safety
    /// `c` must be a column-major matrix of `T`.
    #[inline(always)]
    pub unsafe fn add<const HEIGHT: usize>(&self, sums: &[[T; HEIGHT]]) {
        let rows = self.c.rows();
        assert!(rows <= HEIGHT);
        for (column, sums) in sums[..self.c.columns()].iter().enumerate() {
            let place = self.column(column);
            // SAFETY: the column has that many adjacent elements of this type.
            unsafe {
                if rows == HEIGHT {
                    // A constant length makes whole vectors of it.
                    self.add_column(place, sums);
                } else {
                    self.add_column(place, &sums[..rows]);
                }
            }
        }
    }

    /// # Safety
    /// There must be an element at `place` for each sum.
    #[inline(always)]
    unsafe fn add_column(&self, place: *mut T, sums: &[T]) {
        let Self { alpha, beta, .. } = *self;
        if beta.is_zero() {
            for (row, &sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { place.add(row).write_unaligned(alpha * sum) };
            }
        } else {
            for (row, &sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe {
                    let old = place.add(row).read_unaligned();
                    place.add(row).write_unaligned(alpha.mul_add(sum, beta * old));
                }
            }
        }
    }
}

/// A type that has kernels.
pub(super) trait Multiplied: Real {
    /// The best kernel that this processor has, within a limit.
    fn kernel(vectors: Vectors) -> Kernel<Self>;
}

impl Multiplied for f32 {
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    fn kernel(vectors: Vectors) -> Kernel<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernel) = super::x86::single(vectors) {
            return kernel;
        }
        Kernel { height: 16, width: 4, run: portable::<Self, 16, 4> }
    }
}

impl Multiplied for f64 {
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    fn kernel(vectors: Vectors) -> Kernel<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernel) = super::x86::double(vectors) {
            return kernel;
        }
        Kernel { height: 8, width: 4, run: portable::<Self, 8, 4> }
    }
}

/// # Safety
/// See [`Kernel::run`].
unsafe fn portable<T: Real, const HEIGHT: usize, const WIDTH: usize>(
    a: &[T],
    b: &[T],
    tile: Tile<'_, T>,
) {
    let mut sums = [[T::zero(); HEIGHT]; WIDTH];
    for (a, b) in a.as_chunks::<HEIGHT>().0.iter().zip(b.as_chunks::<WIDTH>().0) {
        for column in 0..WIDTH {
            for row in 0..HEIGHT {
                sums[column][row] = a[row].mul_add(b[column], sums[column][row]);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe { tile.add(&sums) };
}
