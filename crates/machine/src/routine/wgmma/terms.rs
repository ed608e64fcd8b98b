//! The forms of `wgmma` that are summed a row at a time: the sparse ones, and all under `--exact`.

use softwarp_ir::WarpgroupProduct;

use super::{A_DEPTH, MAX_GROUPS, Operands};
use crate::routine::block_sum::BlockSum;
use crate::routine::dense::{Floats, Registers};
use crate::routine::product::{Columns, Row, Sparsity, add_scaled, to_columns, to_rows, unpack};
use crate::routine::vector::vectorised;
use crate::{Level, WARP};

/// The most elements that a row of A stores.
const MAX_TERMS: usize = 4 * MAX_GROUPS;

/// For each of the 16 rows, the stored elements of A, each with the number of its row in a panel.
pub(super) struct Terms {
    simd: Level,
    adder: BlockSum,
    rows: [[(f32, u8); MAX_TERMS]; 16],
    count: usize,
}

impl Terms {
    pub fn new(simd: Level, form: WarpgroupProduct, operands: &Operands) -> Self {
        let packed = form.a.packed();
        let mut a = [[[0.0; WARP]; 4]; WarpgroupProduct::A_REGISTERS];
        for (values, register) in a.iter_mut().zip(&operands.a) {
            unpack(simd, form.a, register, values);
        }
        let sparsity = form.sparse.map(|selector| Sparsity {
            metadata: &operands.metadata,
            selector,
            tiles: A_DEPTH,
            packed,
        });

        let per_matrix = 4 * packed;
        let count = A_DEPTH * per_matrix;
        let mut rows = [[(0.0, 0); MAX_TERMS]; 16];
        for (number, terms) in rows.iter_mut().enumerate() {
            let half = number / 8;
            let row = number % 8;
            for (stored, term) in terms[..count].iter_mut().enumerate() {
                let depth = stored / per_matrix;
                let index = stored % per_matrix;
                let k = sparsity.map_or(stored, |it| it.column(row, half, depth, index));
                let factor = a[2 * depth + half][index % packed][4 * row + index / packed];
                // A core matrix has a group for each element of a word.
                let group = k / per_matrix * packed + k % packed;
                *term = (factor, (4 * group + k % per_matrix / packed) as u8);
            }
        }
        Self { simd, adder: BlockSum { a: form.a, b: form.b, result: form.d }, rows, count }
    }

    #[inline(always)]
    fn of_row<'a>(
        &'a self,
        row: usize,
        panel: &'a [Floats],
    ) -> impl Iterator<Item = (f32, &'a Row)> + Clone {
        let rows_of_b: &[Row] = panel.as_flattened().as_chunks().0;
        let terms = self.rows[row][..self.count].iter();
        terms.map(move |&(factor, place)| (factor, &rows_of_b[usize::from(place)]))
    }

    /// The sums of products in one half of the rows. What a sparse A leaves out is never
    /// multiplied, even if B has NaN there.
    pub fn sums(&self, half: usize, panel: &[Floats]) -> Columns {
        vectorised!(self.simd, {
            let mut sums = [[0.0; 8]; 8];
            for (row, sum) in sums.iter_mut().enumerate() {
                for (factor, row_of_b) in self.of_row(8 * half + row, panel) {
                    add_scaled(sum, factor, row_of_b);
                }
            }
            to_columns(&sums)
        })
    }

    /// Adds those products to a half of D, as a tensor core does.
    pub fn add_exactly(&self, half: usize, panel: &[Floats], d: &mut Registers, half_of_d: usize) {
        let Self { simd, adder, .. } = *self;
        vectorised!(simd, {
            let mut sums = to_rows(&d.read_half(simd, adder.result, half_of_d));
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = adder.add(self.of_row(8 * half + row, panel), sum);
            }
            d.write_half(simd, adder.result, half_of_d, &to_columns(&sums));
        })
    }
}
