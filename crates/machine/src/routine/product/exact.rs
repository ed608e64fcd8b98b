//! `mma` on floats of 32 bits or fewer, summed as an H100 does.

use softwarp_ir::{Element, MatrixProduct};

use super::fragments::{Operands, Row, Sparsity, rows_of_b, to_columns, to_rows, unpack};
use crate::routine::block_sum::{BlockSum, nearest_half};
use crate::routine::dense::Registers;
use crate::routine::vector::{canonical, vectorised};
use crate::{Level, WARP};

/// The most elements that are stored of a row of A.
const MAX_STORED: usize = 32;

/// An element of A, and the row of B that it multiplies.
#[derive(Clone, Copy, Default)]
struct Factor {
    value: f32,
    k: usize,
}

/// Adds the product to D, which holds C.
pub(super) fn add_product(simd: Level, form: MatrixProduct, operands: Operands, d: &mut Registers) {
    debug_assert_eq!(form.m, 16, "the products with 8 rows are of other types");
    let stored = operands.a.len() * 2 * form.a.packed();
    let b = rows_of_b(simd, form.b, operands.b);
    for half in 0..2 {
        let a = rows_of_a(simd, form, operands, half);
        let mut rows = to_rows(&d.read_half(simd, form.d, half));
        for (row, factors) in rows.iter_mut().zip(&a) {
            *row = row_sum(simd, form, &factors[..stored], &b, row);
        }
        d.write_half(simd, form.d, half, &to_columns(&rows));
    }
}

/// The stored elements of each row of a half of A, in order.
fn rows_of_a(
    simd: Level,
    form: MatrixProduct,
    operands: Operands,
    half: usize,
) -> [[Factor; MAX_STORED]; 8] {
    let packed = form.a.packed();
    let sparsity = Sparsity::of(form, operands);
    let mut rows = [[Factor::default(); MAX_STORED]; 8];
    let mut values = [[0.0; WARP]; 8];
    for (tile, halves) in operands.a.chunks(2).enumerate() {
        unpack(simd, form.a, halves[half].b32(), &mut values);
        for (element, values) in values.iter().enumerate().take(packed) {
            for (lane, &value) in values.iter().enumerate() {
                let row = lane / 4;
                let index = lane % 4 * packed + element;
                let place = tile * 4 * packed + index;
                let k = sparsity.map_or(place, |sparsity| sparsity.column(row, half, tile, index));
                rows[row][place] = Factor { value, k };
            }
        }
    }
    rows
}

fn row_sum(simd: Level, form: MatrixProduct, factors: &[Factor], b: &[Row], c: &Row) -> Row {
    if matches!(form.a, Element::E4m3 | Element::E5m2) {
        return fp8_row_sum(simd, form.d, factors, b, c);
    }
    add_block(simd, BlockSum { a: form.a, b: form.b, result: form.d }, factors, b, c)
}

/// Hopper's `mma` has no fp8. The assembler widens to f16 and sums two blocks from zero: first the
/// low pair of each register, then the high pair. An ordinary addition of C follows.
fn fp8_row_sum(simd: Level, result: Element, factors: &[Factor], b: &[Row], c: &Row) -> Row {
    let adder = BlockSum { a: Element::F16, b: Element::F16, result };
    let mut sums = [0.0; 8];
    for first in [0, 2] {
        let mut block = [Factor::default(); MAX_STORED / 2];
        for (pair, register) in block.chunks_mut(2).zip(factors.chunks(4)) {
            pair.copy_from_slice(&register[first..first + 2]);
        }
        sums = add_block(simd, adder, &block[..factors.len() / 2], b, &sums);
    }
    for (sum, &c) in sums.iter_mut().zip(c) {
        let total = match result {
            Element::F16 => nearest_half(f64::from(*sum) + f64::from(c)) as f32,
            _ => *sum + c,
        };
        *sum = f32::from_bits(canonical(total));
    }
    sums
}

fn add_block(simd: Level, adder: BlockSum, factors: &[Factor], b: &[Row], c: &Row) -> Row {
    vectorised!(simd, adder.add(factors.iter().map(|factor| (factor.value, &b[factor.k])), c))
}
