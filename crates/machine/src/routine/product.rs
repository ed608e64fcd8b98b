//! `mma`: a product of matrices whose elements are spread over a warp's registers.
//!
//! A register of A holds a tile of 8 rows: four lanes to a row, and as many elements to a lane as fit. Its
//! tiles run down, then across. B is held the same way, by columns, and C and D have two columns to a lane.

use half::f16;
use softwarp_ir::{Arithmetic, Element, MatrixProduct, Variant};

use super::directed;
use super::vector::{Each, Level, canonical, each, floor_to_i32, vectorised};
use crate::{FULL, Lanes, WARP, lanes_of};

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

/// Runs [`softwarp_ir::Routine::MatrixProduct`].
pub(super) fn run(simd: Level, form: MatrixProduct, args: &[Lanes], d: &mut [Lanes]) {
    // As `MatrixProduct::registers`, but without its divisions.
    let (halves, tiles) =
        (usize::from(form.m / 8), usize::from(form.k) * form.a.bits().min(32) / 128);
    let [a, b, c] = match form.variant {
        Variant::Quads { .. } => [2, 2, form.c.bits() / 4],
        _ => [
            (halves * tiles) >> usize::from(form.sparse.is_some()),
            tiles,
            halves * form.c.bits().min(32) / 16,
        ],
    };
    let operands = Operands {
        a: &args[..a],
        b: &args[a..a + b],
        c: &args[a + b..][..c],
        metadata: &args[a + b + c..],
    };
    match (form.variant, form.a) {
        (Variant::Quads { a_by_column, b_by_row }, _) => {
            quads(form, a_by_column, b_by_row, operands, d)
        }
        (_, Element::F64) => vectorised!(simd, doubles(form, operands, d)),
        (_, Element::B1) => vectorised!(simd, bits(form, operands, d)),
        _ => {
            // Every sum of products of small integers is exact in f32.
            let mut sums = [[[0.0; 8]; 8]; 2];
            match form.sparse {
                None => dense(simd, form, operands, &mut sums[..halves]),
                Some(selector) => sparse(simd, form, operands, selector, &mut sums),
            }
            accumulate(simd, form, &sums[..halves], operands.c, d);
        }
    }
}

/// The elements of one register: the first of every lane, then the second, and so on.
type Unpacked = [Each<f32>; 8];

fn unpack(simd: Level, element: Element, words: &Each<u32>, values: &mut Unpacked) {
    // Small floats are read as f32 with the wrong bias, which a power of two puts right.
    #[inline(always)]
    fn rebiased(top: u32, exponent_bits: u32) -> f32 {
        let scale = f32::from_bits((255 - (1 << (exponent_bits - 1))) << 23);
        f32::from_bits(top & 1 << 31 | (top << 1) >> (9 - exponent_bits)) * scale
    }
    let bits = element.bits();
    // Gives each element, moved to the top of a word, to an expression.
    macro_rules! decode {
        (|$top:ident| $value:expr) => {
            for (index, values) in
                values.iter_mut().enumerate().take_while(|(index, _)| index * bits < 32)
            {
                *values = each(|lane| {
                    let $top = words[lane] >> (bits * index) << (32 - bits);
                    $value
                });
            }
        };
    }
    vectorised!(
        simd,
        match element {
            Element::F16 => {
                let [low, high, ..] = values;
                simd.widen_halves(words, [low, high]);
            }
            Element::Tf32 | Element::Bf16 => decode!(|top| f32::from_bits(top & !0x1FFF)),
            Element::E4m3 =>
                decode!(|top| if top << 1 == 0xFE << 24 { f32::NAN } else { rebiased(top, 4) }),
            Element::E5m2 => decode!(|top| if top << 1 < 0xF8 << 24 {
                rebiased(top, 5)
            } else {
                f32::from_bits(top | 0x7F80_0000 | top >> 24 & 3)
            }),
            Element::S8 | Element::S4 => decode!(|top| (top as i32 >> (32 - bits)) as f32),
            _ => decode!(|top| (top >> (32 - bits)) as i32 as f32),
        }
    )
}

/// A register of B, rearranged so that the lanes `8t..8t + 8` hold a [`Row`] in each of their elements.
#[inline(always)]
fn by_rows(register: &Lanes) -> Each<u32> {
    each(|at| register.b32()[(at % 4 * 2 + at / 4 % 2) * 4 + at / 8])
}

#[inline(always)]
fn add_scaled(sum: &mut Row, factor: f32, row: &Row) {
    for (slot, element) in sum.iter_mut().zip(row) {
        *slot = factor.mul_add(*element, *slot);
    }
}

fn dense(simd: Level, form: MatrixProduct, operands: Operands, sums: &mut [[Row; 8]]) {
    let (packed, halves) = (form.a.packed(), sums.len());
    vectorised!(simd, {
        let (mut a, mut b) = ([[0.0; WARP]; 8], [[0.0; WARP]; 8]);
        for (tile, register) in operands.b.iter().enumerate() {
            unpack(simd, form.b, &by_rows(register), &mut b);
            for (half, sums) in sums.iter_mut().enumerate() {
                unpack(simd, form.a, operands.a[tile * halves + half].b32(), &mut a);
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
    selector: u8,
    sums: &mut [[Row; 8]; 2],
) {
    let packed = form.a.packed();
    let places = Sparsity {
        metadata: operands.metadata[0].b32(),
        selector,
        tiles: operands.a.len() / 2,
        packed,
    };
    let (mut values, mut b) = ([[0.0; WARP]; 8], [[0.0; 8]; 128]);
    for (register, rows) in operands.b.iter().zip(b.chunks_mut(4 * packed)) {
        unpack(simd, form.b, &by_rows(register), &mut values);
        for (place, rows) in rows.chunks_mut(packed).enumerate() {
            rows.iter_mut()
                .zip(&values)
                .for_each(|(row, values)| *row = values.as_chunks().0[place]);
        }
    }
    for (number, register) in operands.a.iter().enumerate() {
        unpack(simd, form.a, register.b32(), &mut values);
        vectorised!(
            simd,
            for (element, factors) in values.iter().enumerate().take(packed) {
                for lane in lanes_of(FULL) {
                    let k = places.column(
                        lane / 4,
                        number % 2,
                        number / 2,
                        lane % 4 * packed + element,
                    );
                    add_scaled(&mut sums[number % 2][lane / 4], factors[lane], &b[k]);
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
            let mut columns = [[0.0; WARP]; 2];
            for (row, sum) in sums.iter().enumerate() {
                columns[0][4 * row..][..4].copy_from_slice(&sum[..4]);
                columns[1][4 * row..][..4].copy_from_slice(&sum[4..]);
            }
            let mut widened = [[0.0; WARP]; 2];
            if form.c == Element::F16 {
                simd.widen_halves(c[half].b32(), widened.each_mut());
            }
            for (column, (sums, widened)) in columns.iter().zip(&mut widened).enumerate() {
                let register = 2 * half + column;
                if form.c == Element::S32 {
                    let (start, clamps) = (c[register].b32(), form.variant == Variant::Saturating);
                    *d[register].b32_mut() = each(|lane| {
                        let (start, sum) = (start[lane] as i32, floor_to_i32(sums[lane]));
                        (if clamps { start.saturating_add(sum) } else { start.wrapping_add(sum) })
                            as u32
                    });
                    continue;
                } else if form.c == Element::F32 {
                    let start = c[register].b32();
                    *widened = each(|lane| f32::from_bits(start[lane]));
                }
                *widened = each(|lane| f32::from_bits(canonical(widened[lane] + sums[lane])));
                if form.d == Element::F32 {
                    *d[register].b32_mut() = each(|lane| widened[lane].to_bits());
                }
            }
            if form.d == Element::F16 {
                *d[half].b32_mut() = simd.narrow_halves(widened.each_ref());
            }
        }
    );
}

/// Where the stored elements of a sparse A belong: two bits place each pair of bytes or more within four.
struct Sparsity<'a> {
    metadata: &'a Each<u32>,
    selector: u8,
    /// The tiles across A as it is stored.
    tiles: usize,
    packed: usize,
}

impl Sparsity<'_> {
    /// The column of the element at `index` in a row of a tile.
    #[inline(always)]
    fn column(&self, row: usize, half: usize, tile: usize, index: usize) -> usize {
        let selector = usize::from(self.selector);
        // With wide elements a lane describes both halves of a tile; with narrow ones, one half.
        let fields = match self.packed {
            1 | 2 => self.metadata[4 * row + (selector * self.tiles + tile) % 4] >> (16 * half),
            _ => self.metadata[4 * row + ((selector * self.tiles + tile) * 2 + half) % 4],
        };
        let place = |field: usize| field / 2 * 4 + (fields >> (2 * field) & 3) as usize;
        tile * 8 * self.packed
            + match self.packed {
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
            if let Variant::Rounded(direction) = form.variant {
                for lane in lanes_of(FULL) {
                    sums[lane] = directed::double(
                        Arithmetic::Fma,
                        direction,
                        [a(lane), b(lane), sums[lane]],
                    );
                }
            } else {
                sums = each(|lane| a(lane).mul_add(b(lane), sums[lane]));
            }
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
            let (a, b) =
                (operands.a[word / 4 * halves + register / 2].b32(), operands.b[word / 4].b32());
            for (lane, sum) in result.b32_mut().iter_mut().enumerate() {
                let (a, b) =
                    (a[lane & !3 | word & 3], b[(lane % 4 * 2 + register % 2) * 4 + word % 4]);
                *sum = sum.wrapping_add(
                    if form.variant == Variant::Xor { a ^ b } else { a & b }.count_ones(),
                );
            }
        }
    }
}

/// Volta's shape: lanes `4q..4q + 4` and the four that are 16 higher compute product `q`.
fn quads(
    form: MatrixProduct,
    a_by_column: bool,
    b_by_row: bool,
    operands: Operands,
    d: &mut [Lanes],
) {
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
            let (single_lane, single_index) =
                (lane(row, row & 1 | column & 2), column & 5 | row & 2);
            let start = match form.c {
                Element::F16 => half(operands.c, lane(row, row), column),
                _ => f32::from_bits(operands.c[single_index].b32()[single_lane]),
            };
            let term = |k| {
                factor(operands.a, a_by_column, row, k) * factor(operands.b, b_by_row, column, k)
            };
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
