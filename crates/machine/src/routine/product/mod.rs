//! `mma`: a product of matrices whose elements are spread over a warp's registers.
//!
//! A register of A holds a tile of 8 rows: four lanes to a row, and as many elements to a lane as
//! fit. Its tiles run down, then across. B is held the same way, by columns, and C and D have two
//! columns to a lane. A *half* is the upper or the lower 8 rows of A, C and D.

mod exact;
mod fragments;
mod quads;

use softwarp_ir::eval::CANONICAL_DOUBLE_NAN;
use softwarp_ir::{Arithmetic, Element, Major, MatrixProduct, Numerics, Variant};

pub(super) use self::fragments::{
    Columns, Row, Sparsity, TF32_BITS, by_rows, to_columns, to_rows, unpack,
};
use self::fragments::{Operands, Unpacked, rows_of_b};
use super::dense::vectors::with_vectors;
use super::dense::{self, A_GROUP, Accumulator, Floats, Registers, Room};
use super::directed;
use super::vector::vectorised;
use crate::{Lanes, Level, WARP, each};

/// The groups along K of all forms but those on bytes and nibbles, and the most of any.
const FEW_GROUPS: usize = 4;
const MAX_GROUPS: usize = 16;

/// Runs [`softwarp_ir::Routine::MatrixProduct`].
pub(super) fn run(simd: Level, form: MatrixProduct, args: &[Lanes], d: &mut [Lanes]) {
    let operands = Operands::new(form, args);
    if let Variant::Quads { a_by_column, b_by_row } = form.variant {
        return quads::run(form, a_by_column, b_by_row, operands, d);
    }
    match form.a {
        Element::F64 => vectorised!(simd, doubles(form, operands, d)),
        Element::B1 => vectorised!(simd, single_bits(form, operands, d)),
        _ if form.c != form.d => mixed(simd, form, operands, d),
        _ => add_product(simd, form, operands, &mut Registers::copy_of(operands.c, d)),
    }
}

/// A `wmma` whose C and D differ in type, which sums in f32.
fn mixed(simd: Level, form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let convert = |from: &mut Registers, source, to: &mut Registers, target| {
        for half in 0..2 {
            to.write_half(simd, target, half, &from.read_half(simd, source, half));
        }
    };
    let mut c = [Lanes::ZERO; 4];
    let mut sums = [Lanes::ZERO; 4];
    let mut sums = Registers::of(&mut sums);
    convert(&mut Registers::copy_of(operands.c, &mut c), form.c, &mut sums, Element::F32);
    let in_singles = MatrixProduct { c: Element::F32, d: Element::F32, ..form };
    add_product(simd, in_singles, operands, &mut sums);
    convert(&mut sums, Element::F32, &mut Registers::of(d), form.d);
}

/// Adds the product to D, which holds C.
fn add_product(simd: Level, form: MatrixProduct, operands: Operands, d: &mut Registers) {
    if dense::computes(form) {
        // Clearing the larger room would take longer than a product of halves does.
        if operands.b.len() * form.b.packed() <= FEW_GROUPS {
            let mut room = Room::<{ (A_GROUP + 1) * FEW_GROUPS }>::new();
            add_dense(simd, form, operands, d, &mut room.0);
        } else {
            let mut room = Room::<{ (A_GROUP + 1) * MAX_GROUPS }>::new();
            add_dense(simd, form, operands, d, &mut room.0);
        }
    } else if form.numerics == Numerics::Exact && form.d != Element::S32 {
        exact::add_product(simd, form, operands, d);
    } else {
        add_sparse(simd, form, operands, d);
    }
}

fn accumulator(form: MatrixProduct) -> Accumulator {
    Accumulator::new(form.d, form.variant == Variant::Saturating)
}

fn add_dense(
    simd: Level,
    form: MatrixProduct,
    operands: Operands,
    d: &mut Registers,
    room: &mut [Floats],
) {
    let halves = usize::from(form.m / 8);
    let groups = operands.b.len() * form.b.packed();
    let (a, panel) = room.split_at_mut(A_GROUP * groups);
    with_vectors!(simd, |vectors| {
        for (number, register) in operands.a.iter().enumerate() {
            dense::widen_a(vectors, simd, form.a, halves, number, register.b32(), a);
        }
        for (tile, register) in operands.b.iter().enumerate() {
            let groups = &mut panel[tile * form.b.packed()..];
            dense::widen_b(vectors, simd, form.b, Major::K, register.b32(), groups);
        }
    });
    let a = &room[..A_GROUP * groups];
    dense::Product { a, room, panels: &[a.len()] }.add(simd, accumulator(form), halves, d);
}

#[inline(always)]
pub(super) fn add_scaled(sum: &mut Row, factor: f32, row: &Row) {
    for (slot, element) in sum.iter_mut().zip(row) {
        *slot = factor.mul_add(*element, *slot);
    }
}

/// As for a dense product, the sums start from zero and C comes last.
fn add_sparse(simd: Level, form: MatrixProduct, operands: Operands, d: &mut Registers) {
    let sparsity = Sparsity::of(form, operands).expect("the product is sparse");
    let packed = form.a.packed();
    let b = rows_of_b(simd, form.b, operands.b);
    let mut a: Unpacked = [[0.0; WARP]; 8];
    let mut sums = [[[0.0; 8]; 8]; 2];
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
    for (half, sums) in sums.iter().enumerate() {
        d.add_to_half(simd, accumulator(form), half, &to_columns(sums));
    }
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
