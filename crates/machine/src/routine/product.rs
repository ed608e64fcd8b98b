//! `mma`: a product of matrices whose elements are spread over a warp's registers.
//!
//! A register of A holds a tile of 8 rows: four lanes to a row, and as many elements to a lane as fit. Its
//! tiles run down, then across. B is held the same way, by columns, and C and D have two columns to a lane.

use half::f16;
use softwarp_ir::{Arithmetic, Element, MatrixProduct, Variant};

use super::directed;
use super::vector::{Each, Level, canonical, each, floor_to_i32, vectorised};
use crate::{Lanes, WARP};

/// A row of the result: the even columns, then the odd ones, as its two registers hold them.
type Row = [f32; 8];

/// The registers of the operands.
#[derive(Clone, Copy)]
struct Operands<'a> {
    a: &'a [Lanes],
    b: &'a [Lanes],
    c: &'a [Lanes],
    metadata: &'a [Lanes],
}

vectorised! {
    /// Runs [`softwarp_ir::Routine::MatrixProduct`].
    pub(super) fn run(simd, form: MatrixProduct, args: &[Lanes], d: &mut [Lanes]) {
        let [a, b, c, _] = form.registers();
        let operands = Operands { a: &args[..a], b: &args[a..a + b], c: &args[a + b..][..c], metadata: &args[a + b + c..] };
        match (form.variant, form.a) {
            (Variant::Quads { a_by_column, b_by_row }, _) => quads(form, a_by_column, b_by_row, operands, d),
            (_, Element::F64) => doubles(form, operands, d),
            (_, Element::B1) => bits(form, operands, d),
            (_, Element::Tf32) => in_singles::<1>(simd, form, operands, d),
            (_, Element::F16 | Element::Bf16) => in_singles::<2>(simd, form, operands, d),
            (_, Element::S4 | Element::U4) => in_singles::<8>(simd, form, operands, d),
            _ => in_singles::<4>(simd, form, operands, d),
        }
    }
}

/// The `PACKED` elements of each lane's word.
#[inline(always)]
fn unpack<const PACKED: usize>(simd: Level, element: Element, words: &Each<u32>) -> Each<[f32; PACKED]> {
    let mut values = [[0.0; PACKED]; WARP];
    if PACKED == 2 && element == Element::F16 {
        values.as_flattened_mut().copy_from_slice(simd.widen_halves(words).as_flattened());
        return values;
    }
    // Gives each element, moved to the top of a word, to an expression.
    macro_rules! decode {
        (|$top:ident| $value:expr) => {
            for (elements, word) in values.iter_mut().zip(words) {
                for (index, slot) in elements.iter_mut().enumerate() {
                    let $top = word >> (32 / PACKED * index) << (32 - 32 / PACKED);
                    *slot = $value;
                }
            }
        };
    }
    // Small floats are read as f32 with the wrong bias, which a power of two puts right.
    let rebiased = |top: u32, exponent_bits: u32| {
        let scale = f32::from_bits((255 - (1 << (exponent_bits - 1))) << 23);
        f32::from_bits(top & 1 << 31 | (top << 1) >> (9 - exponent_bits)) * scale
    };
    match (PACKED, element) {
        (1, _) => decode!(|top| f32::from_bits(top & !0x1FFF)),
        (2, _) => decode!(|top| f32::from_bits(top)),
        (4, Element::E4m3) => decode!(|top| if top << 1 == 0xFE << 24 { f32::NAN } else { rebiased(top, 4) }),
        (4, Element::E5m2) => decode!(|top| match top << 1 >> 25 {
            0..0x7C => rebiased(top, 5),
            0x7C => f32::from_bits(top | 0x7F80_0000),
            _ => f32::NAN,
        }),
        (_, Element::S8 | Element::S4) => decode!(|top| (top as i32 >> (32 - 32 / PACKED)) as f32),
        _ => decode!(|top| (top >> (32 - 32 / PACKED)) as i32 as f32),
    }
    values
}

/// Every product of narrow elements is exact in f32, and so is every sum of products of small integers.
#[inline(always)]
fn in_singles<const PACKED: usize>(simd: Level, form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let mut b = [[[[0.0; 8]; PACKED]; 4]; 4];
    for (rows, register) in b.iter_mut().zip(operands.b) {
        // Transposing words is cheaper than transposing the elements in them.
        let words = each(|at| register.b32()[(at % 4 * 2 + at / 4 % 2) * 4 + at / 8]);
        let values = unpack::<PACKED>(simd, form.b, &words);
        for (rows, columns) in rows.iter_mut().zip(values.chunks_exact(8)) {
            for (index, row) in rows.iter_mut().enumerate() {
                for (slot, column) in row.iter_mut().zip(columns) {
                    *slot = column[index];
                }
            }
        }
    }
    let halves = usize::from(form.m / 8);
    for half in 0..halves {
        let mut sums = [[0.0; 8]; 8];
        for (tile, rows_of_b) in b.iter().enumerate().take(operands.a.len() / halves) {
            let a = unpack::<PACKED>(simd, form.a, operands.a[tile * halves + half].b32());
            let a = a.as_flattened();
            if let Some(selector) = form.sparse {
                let places = Sparsity { metadata: operands.metadata[0].b32(), selector, tiles: operands.a.len() / 2 };
                for (row, sum) in sums.iter_mut().enumerate() {
                    for (index, &factor) in a[4 * PACKED * row..][..4 * PACKED].iter().enumerate() {
                        let k = places.column::<PACKED>(row, half, tile, index);
                        add_scaled(sum, factor, &b.as_flattened().as_flattened()[k]);
                    }
                }
            } else {
                for (k, row_of_b) in rows_of_b.as_flattened().iter().enumerate() {
                    for (row, sum) in sums.iter_mut().enumerate() {
                        add_scaled(sum, a[4 * PACKED * row + k], row_of_b);
                    }
                }
            }
        }
        accumulate(simd, form, &sums, half, operands.c, d);
    }
}

#[inline(always)]
fn add_scaled(sum: &mut Row, factor: f32, row: &Row) {
    for (slot, element) in sum.iter_mut().zip(row) {
        *slot += factor * element;
    }
}

/// Adds eight rows of sums to those of C, giving those of D.
#[inline(always)]
fn accumulate(simd: Level, form: MatrixProduct, sums: &[Row; 8], half: usize, c: &[Lanes], d: &mut [Lanes]) {
    let sum = |lane: usize, column: usize| sums[lane / 4][column * 4 + lane % 4];
    if form.d == Element::S32 {
        for column in 0..2 {
            let (start, clamps) = (c[2 * half + column].b32(), form.variant == Variant::Saturating);
            *d[2 * half + column].b32_mut() = each(|lane| {
                let (start, sum) = (start[lane] as i32, floor_to_i32(sum(lane, column)));
                (if clamps { start.saturating_add(sum) } else { start.wrapping_add(sum) }) as u32
            });
        }
        return;
    }
    let start = if form.c == Element::F16 {
        let pairs = simd.widen_halves(c[half].b32());
        [each(|lane| pairs[lane][0].to_bits()), each(|lane| pairs[lane][1].to_bits())]
    } else {
        [*c[2 * half].b32(), *c[2 * half + 1].b32()]
    };
    let total = |lane: usize, column: usize| canonical(f32::from_bits(start[column][lane]) + sum(lane, column));
    if form.d == Element::F16 {
        let pairs = each(|lane| [f32::from_bits(total(lane, 0)), f32::from_bits(total(lane, 1))]);
        *d[half].b32_mut() = simd.narrow_halves(&pairs);
    } else {
        *d[2 * half].b32_mut() = each(|lane| total(lane, 0));
        *d[2 * half + 1].b32_mut() = each(|lane| total(lane, 1));
    }
}

/// Where the stored elements of a sparse A belong: two bits place each pair of bytes or more within four.
struct Sparsity<'a> {
    metadata: &'a Each<u32>,
    selector: u8,
    /// The tiles across A as it is stored.
    tiles: usize,
}

impl Sparsity<'_> {
    /// The column of the element at `index` in a row of a tile.
    #[inline(always)]
    fn column<const PACKED: usize>(&self, row: usize, half: usize, tile: usize, index: usize) -> usize {
        let selector = usize::from(self.selector);
        // With wide elements a lane describes both halves of a tile; with narrow ones, one half.
        let fields = match PACKED {
            1 | 2 => self.metadata[4 * row + (selector * self.tiles + tile) % 4] >> (16 * half),
            _ => self.metadata[4 * row + ((selector * self.tiles + tile) * 2 + half) % 4],
        };
        let place = |field: usize| field / 2 * 4 + (fields >> (2 * field) & 3) as usize;
        tile * 8 * PACKED
            + match PACKED {
                1 => place(2 * index) / 2,
                8 => place(index / 2) * 2 + index % 2,
                _ => place(index),
            }
    }
}

/// A chain of fused operations, from C through each k in turn.
#[inline(always)]
fn doubles(form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let halves = usize::from(form.m / 8);
    for (register, result) in d.iter_mut().enumerate() {
        let mut sums = each(|lane| f64::from_bits(operands.c[register].b64()[lane]));
        for k in 0..usize::from(form.k) {
            let (a, b) = (operands.a[k / 4 * halves + register / 2].b64(), operands.b[k / 4].b64());
            let a = |lane: usize| f64::from_bits(a[lane & !3 | k & 3]);
            let b = |lane: usize| f64::from_bits(b[(lane % 4 * 2 + register % 2) * 4 + k % 4]);
            sums = match form.variant {
                Variant::Rounded(to) => {
                    each(|lane| directed::double(Arithmetic::Fma, to, [a(lane), b(lane), sums[lane]]))
                }
                _ => each(|lane| a(lane).mul_add(b(lane), sums[lane])),
            };
        }
        *result.b64_mut() = each(|lane| sums[lane].to_bits());
    }
}

#[inline(always)]
fn bits(form: MatrixProduct, operands: Operands, d: &mut [Lanes]) {
    let halves = usize::from(form.m / 8);
    for (register, result) in d.iter_mut().enumerate() {
        *result = operands.c[register];
        for word in 0..operands.b.len() * 4 {
            let (a, b) = (operands.a[word / 4 * halves + register / 2].b32(), operands.b[word / 4].b32());
            for (lane, sum) in result.b32_mut().iter_mut().enumerate() {
                let (a, b) = (a[lane & !3 | word & 3], b[(lane % 4 * 2 + register % 2) * 4 + word % 4]);
                *sum = sum.wrapping_add(if form.variant == Variant::Xor { a ^ b } else { a & b }.count_ones());
            }
        }
    }
}

/// Volta's shape: lanes `4q..4q + 4` and the four that are 16 higher compute product `q`.
fn quads(form: MatrixProduct, a_by_column: bool, b_by_row: bool, operands: Operands, d: &mut [Lanes]) {
    let half = |registers: &[Lanes], lane: usize, index: usize| {
        f16::from_bits((registers[index / 2].b32()[lane] >> (index % 2 * 16)) as u16).to_f32()
    };
    d.fill(Lanes::ZERO);
    for quad in 0..4 {
        let lane = |outer: usize, inner: usize| outer / 4 * 16 + quad * 4 + inner % 4;
        let factor = |registers, crossed, outer: usize, k| match crossed {
            true => half(registers, lane(outer, k), outer % 4),
            false => half(registers, lane(outer, outer), k),
        };
        for (row, column) in (0..64).map(|at| (at / 8, at % 8)) {
            let (single_lane, single_index) = (lane(row, row & 1 | column & 2), column & 5 | row & 2);
            let start = match form.c {
                Element::F16 => half(operands.c, lane(row, row), column),
                _ => f32::from_bits(operands.c[single_index].b32()[single_lane]),
            };
            let term = |k| factor(operands.a, a_by_column, row, k) * factor(operands.b, b_by_row, column, k);
            let total = canonical(start + (0..4).fold(0.0, |sum, k| sum + term(k)));
            if form.d == Element::F16 {
                let bits = u32::from(f16::from_f32(f32::from_bits(total)).to_bits());
                d[column / 2].b32_mut()[lane(row, row)] |= bits << (column % 2 * 16);
            } else {
                d[single_index].b32_mut()[single_lane] = total;
            }
        }
    }
}
