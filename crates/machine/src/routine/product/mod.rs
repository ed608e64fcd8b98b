//! `mma`: a product of matrices whose elements are spread over a warp's registers.
//!
//! A register of A holds a tile of 8 rows: four lanes to a row, and as many elements to a lane as
//! fit. Its tiles run down, then across. B is held the same way, by columns, and C and D have two
//! columns to a lane. A *half* is the upper or the lower 8 rows of A, C and D.

mod exact;
mod fragments;
mod quads;

use softwarp_ir::eval::CANONICAL_DOUBLE_NAN;
use softwarp_ir::{Arithmetic, Element, MatrixProduct, Numerics, Variant};

pub(super) use self::fragments::{
    Columns, Row, Sparsity, Unpacked, by_rows, read_half, to_columns, to_rows, unpack, write_half,
};
use self::fragments::{Operands, rows_of_b};
use super::directed;
use super::vector::{Each, Level, canonical, each, floor_to_i32, vectorised};
use crate::{Lanes, WARP};

/// Runs [`softwarp_ir::Routine::MatrixProduct`].
pub(super) fn run(simd: Level, form: MatrixProduct, args: &[Lanes], d: &mut [Lanes]) {
    let operands = Operands::new(form, args);
    if let Variant::Quads { a_by_column, b_by_row } = form.variant {
        return quads::run(form, a_by_column, b_by_row, operands, d);
    }
    match form.a {
        Element::F64 => vectorised!(simd, doubles(form, operands, d)),
        Element::B1 => vectorised!(simd, single_bits(form, operands, d)),
        _ if form.numerics == Numerics::Exact && form.c != Element::S32 => {
            exact::run(simd, form, operands, d)
        }
        _ => {
            // Products are summed in f32, and C comes last. For integers that is exact.
            let mut sums = [[[0.0; 8]; 8]; 2];
            let sums = &mut sums[..usize::from(form.m / 8)];
            match Sparsity::of(form, operands) {
                None => dense(simd, form, operands, sums),
                Some(sparsity) => sparse(simd, form, operands, sparsity, sums),
            }
            accumulate(simd, form, sums, operands.c, d);
        }
    }
}

#[inline(always)]
pub(super) fn add_scaled(sum: &mut Row, factor: f32, row: &Row) {
    for (slot, element) in sum.iter_mut().zip(row) {
        *slot = factor.mul_add(*element, *slot);
    }
}

fn dense(simd: Level, form: MatrixProduct, operands: Operands, sums: &mut [[Row; 8]]) {
    let packed = form.a.packed();
    let halves = sums.len();
    vectorised!(simd, {
        let mut a = [[0.0; WARP]; 8];
        let mut b = [[0.0; WARP]; 8];
        for (tile, register) in operands.b.iter().enumerate() {
            unpack(simd, form.b, &by_rows(register.b32()), &mut b);
            for (half, sums) in sums.iter_mut().enumerate() {
                unpack(simd, form.a, operands.a[tile * halves + half].b32(), &mut a);
                // A copy can stay in vector registers.
                let mut held = *sums;
                for (a, b) in a.iter().zip(&b).take(packed) {
                    for (place, row_of_b) in b.as_chunks().0.iter().enumerate() {
                        for (row, sum) in held.iter_mut().enumerate() {
                            add_scaled(sum, a[4 * row + place], row_of_b);
                        }
                    }
                }
                *sums = held;
            }
        }
    });
}

fn sparse(
    simd: Level,
    form: MatrixProduct,
    operands: Operands,
    sparsity: Sparsity,
    sums: &mut [[Row; 8]],
) {
    let packed = form.a.packed();
    let b = rows_of_b(simd, form.b, operands.b);
    let mut a: Unpacked = [[0.0; WARP]; 8];
    for (number, register) in operands.a.iter().enumerate() {
        let half = number % 2;
        let tile = number / 2;
        unpack(simd, form.a, register.b32(), &mut a);
        vectorised!(
            simd,
            for (element, factors) in a.iter().enumerate().take(packed) {
                for (lane, &factor) in factors.iter().enumerate() {
                    let row = lane / 4;
                    let k = sparsity.column(row, half, tile, lane % 4 * packed + element);
                    add_scaled(&mut sums[half][row], factor, &b[k]);
                }
            }
        );
    }
}

/// Adds the sums to C, giving D.
fn accumulate(simd: Level, form: MatrixProduct, sums: &[[Row; 8]], c: &[Lanes], d: &mut [Lanes]) {
    vectorised!(
        simd,
        for (half, sums) in sums.iter().enumerate() {
            let sums = to_columns(sums);
            if form.c == Element::S32 {
                let saturates = form.variant == Variant::Saturating;
                for (column, sums) in sums.iter().enumerate() {
                    let register = 2 * half + column;
                    *d[register].b32_mut() = add_integers(c[register].b32(), sums, saturates);
                }
            } else {
                let mut totals = fragments::read_half(simd, form.c, c, half);
                for (totals, sums) in totals.iter_mut().zip(&sums) {
                    *totals = each(|lane| f32::from_bits(canonical(totals[lane] + sums[lane])));
                }
                fragments::write_half(simd, form.d, d, half, &totals);
            }
        }
    );
}

#[inline(always)]
fn add_integers(c: &Each<u32>, sums: &Each<f32>, saturates: bool) -> Each<u32> {
    each(|lane| {
        let start = c[lane] as i32;
        let sum = floor_to_i32(sums[lane]);
        (if saturates { start.saturating_add(sum) } else { start.wrapping_add(sum) }) as u32
    })
}

/// The lane that has the `k`th of every four registers' worth of A, in the row of a lane of D.
#[inline(always)]
fn lane_of_a(lane: usize, k: usize) -> usize {
    lane & !3 | k & 3
}

/// The same for B, in the column of a lane's `register` of D.
#[inline(always)]
fn lane_of_b(lane: usize, register: usize, k: usize) -> usize {
    let column = lane % 4 * 2 + register % 2;
    column * 4 + k % 4
}

/// A chain of fused operations, from C through each k in turn.
#[inline(always)]
fn doubles(form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let halves = usize::from(form.m / 8);
    for (register, result) in d.iter_mut().enumerate() {
        let mut sums = each(|lane| f64::from_bits(operands.c[register].b64()[lane]));
        for k in 0..usize::from(form.k) {
            let a = operands.a[k / 4 * halves + register / 2].b64();
            let b = operands.b[k / 4].b64();
            let a = |lane| f64::from_bits(a[lane_of_a(lane, k)]);
            let b = |lane| f64::from_bits(b[lane_of_b(lane, register, k)]);
            sums = match form.variant {
                Variant::Rounded(direction) => each(|lane| {
                    directed::double(Arithmetic::Fma, direction, [a(lane), b(lane), sums[lane]])
                }),
                _ => each(|lane| a(lane).mul_add(b(lane), sums[lane])),
            };
        }
        *result.b64_mut() =
            each(
                |lane| {
                    if sums[lane].is_nan() { CANONICAL_DOUBLE_NAN } else { sums[lane].to_bits() }
                },
            );
    }
}

/// Counts the bits of the `and` or the `xor` of a row and a column.
#[inline(always)]
fn single_bits(form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let halves = usize::from(form.m / 8);
    for (register, result) in d.iter_mut().enumerate() {
        *result = operands.c[register];
        for word in 0..operands.b.len() * 4 {
            let a = operands.a[word / 4 * halves + register / 2].b32();
            let b = operands.b[word / 4].b32();
            for (lane, sum) in result.b32_mut().iter_mut().enumerate() {
                let a = a[lane_of_a(lane, word)];
                let b = b[lane_of_b(lane, register, word)];
                let products = if form.variant == Variant::Xor { a ^ b } else { a & b };
                *sum = sum.wrapping_add(products.count_ones());
            }
        }
    }
}
