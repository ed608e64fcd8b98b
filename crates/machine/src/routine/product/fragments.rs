//! Between the registers of `mma` and rows of f32.

use softwarp_ir::{Element, MatrixProduct, Variant};

use crate::routine::vector::vectorised;
use crate::{Each, Lanes, Level, WARP, each};

/// The most rows that B has, single bits aside.
const MAX_K: usize = 128;

/// The bits of an f32 that a tensor core reads as a `tf32`.
pub const TF32_BITS: u32 = !0x1FFF;

/// A row of B, C or D: the even columns, then the odd ones, as two registers of D hold them.
pub type Row = [f32; 8];

/// The elements of one register: the first of every lane, then the second, and so on.
pub type Unpacked = [Each<f32>; 8];

/// The even and the odd columns of a half of C or D, lane by lane.
pub type Columns = [Each<f32>; 2];

/// The registers of the operands.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub a: &'a [Lanes],
    pub b: &'a [Lanes],
    pub c: &'a [Lanes],
    metadata: &'a [Lanes],
}

impl<'a> Operands<'a> {
    /// Splits the arguments as [`MatrixProduct::registers`] does, but without its divisions.
    #[inline(always)]
    pub fn new(form: MatrixProduct, args: &'a [Lanes]) -> Self {
        let halves = usize::from(form.m / 8);
        let tiles = usize::from(form.k) * form.a.bits().min(32) / 128;
        let stored_tiles = if form.sparse.is_some() { tiles / 2 } else { tiles };
        let counts = match form.variant {
            Variant::Quads { .. } => [2, 2, form.c.bits() / 4],
            _ => [halves * stored_tiles, tiles, halves * form.c.bits().min(32) / 16],
        };
        debug_assert_eq!(counts, form.registers()[..3]);
        let (a, rest) = args.split_at(counts[0]);
        let (b, rest) = rest.split_at(counts[1]);
        let (c, metadata) = rest.split_at(counts[2]);
        Self { a, b, c, metadata }
    }
}

/// A small float from the top of a word. It is read as an f32 with the wrong bias, which a power
/// of two puts right.
#[inline(always)]
fn rebiased(top: u32, exponent_bits: u32) -> f32 {
    let scale = f32::from_bits((255 - (1 << (exponent_bits - 1))) << 23);
    let sign = top & 1 << 31;
    let size = (top << 1) >> (9 - exponent_bits);
    f32::from_bits(sign | size) * scale
}

#[inline(always)]
fn e4m3(top: u32) -> f32 {
    // There is no infinity, and one NaN of each sign.
    if top << 1 == 0xFE << 24 { f32::NAN } else { rebiased(top, 4) }
}

#[inline(always)]
fn e5m2(top: u32) -> f32 {
    let is_finite = top << 1 < 0xF8 << 24;
    let fraction = top >> 24 & 3;
    if is_finite { rebiased(top, 5) } else { f32::from_bits(top | 0x7F80_0000 | fraction) }
}

/// Widens the elements of a register of A or B, as in [`Unpacked`].
pub fn unpack(simd: Level, element: Element, words: &Each<u32>, values: &mut [Each<f32>]) {
    let bits = element.bits();
    // Gives each element, moved to the top of a word, to an expression.
    macro_rules! decode {
        (|$top:ident| $value:expr) => {
            for (index, values) in values.iter_mut().enumerate() {
                if index * bits >= 32 {
                    break;
                }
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
                let [low, high, ..] = values else { unreachable!("a register has two halves") };
                simd.widen_halves(words, [low, high]);
            }
            Element::Tf32 | Element::Bf16 => decode!(|top| f32::from_bits(top & TF32_BITS)),
            Element::E4m3 => decode!(|top| e4m3(top)),
            Element::E5m2 => decode!(|top| e5m2(top)),
            Element::S8 | Element::S4 => decode!(|top| (top as i32 >> (32 - bits)) as f32),
            _ => decode!(|top| (top >> (32 - bits)) as i32 as f32),
        }
    )
}

/// A register of B, rearranged so that each element of the lanes `8t..8t + 8` is a [`Row`].
#[inline(always)]
pub fn by_rows(register: &Each<u32>) -> Each<u32> {
    each(|at| {
        let column = at % 4 * 2 + at / 4 % 2;
        register[column * 4 + at / 8]
    })
}

/// All of B, in the order of k.
#[inline(always)]
pub fn rows_of_b(simd: Level, element: Element, registers: &[Lanes]) -> [Row; MAX_K] {
    let packed = element.packed();
    let mut b = [[0.0; 8]; MAX_K];
    let mut values = [[0.0; WARP]; 8];
    for (register, tile) in registers.iter().zip(b.chunks_mut(4 * packed)) {
        unpack(simd, element, &by_rows(register.b32()), &mut values);
        for (place, rows) in tile.chunks_mut(packed).enumerate() {
            for (row, values) in rows.iter_mut().zip(&values) {
                *row = values.as_chunks().0[place];
            }
        }
    }
    b
}

#[inline(always)]
pub fn to_columns(rows: &[Row; 8]) -> Columns {
    let mut columns = [[0.0; WARP]; 2];
    for (number, row) in rows.iter().enumerate() {
        columns[0][4 * number..][..4].copy_from_slice(&row[..4]);
        columns[1][4 * number..][..4].copy_from_slice(&row[4..]);
    }
    columns
}

#[inline(always)]
pub fn to_rows(columns: &Columns) -> [Row; 8] {
    let mut rows = [[0.0; 8]; 8];
    for (number, row) in rows.iter_mut().enumerate() {
        row[..4].copy_from_slice(&columns[0][4 * number..][..4]);
        row[4..].copy_from_slice(&columns[1][4 * number..][..4]);
    }
    rows
}

/// Where the stored elements of a sparse A belong. Two bits of metadata place each within a group
/// of four; a `tf32` counts as two elements, and a pair of 4-bit integers as one.
#[derive(Clone, Copy)]
pub struct Sparsity<'a> {
    pub metadata: &'a Each<u32>,
    /// Which of a row's four lanes hold the metadata.
    pub selector: u8,
    /// The tiles across A as it is stored.
    pub tiles: usize,
    /// The elements in a register.
    pub packed: usize,
}

impl<'a> Sparsity<'a> {
    /// `None` for a dense product.
    pub fn of(form: MatrixProduct, operands: Operands<'a>) -> Option<Self> {
        Some(Self {
            selector: form.sparse?,
            metadata: operands.metadata[0].b32(),
            tiles: operands.a.len() / 2,
            packed: form.a.packed(),
        })
    }

    /// The column of the element at `index` in a row of a tile.
    #[inline(always)]
    pub fn column(&self, row: usize, half: usize, tile: usize, index: usize) -> usize {
        // With wide elements a lane describes both halves of a tile; with narrow ones, one half.
        let described = usize::from(self.selector) * self.tiles + tile;
        let fields = match self.packed {
            1 | 2 => self.metadata[4 * row + described % 4] >> (16 * half),
            _ => self.metadata[4 * row + (described * 2 + half) % 4],
        };
        let place = |field: usize| field / 2 * 4 + (fields >> (2 * field) & 3) as usize;
        let within_tile = match self.packed {
            1 => place(2 * index) / 2,
            8 => place(index / 2) * 2 + index % 2,
            _ => place(index),
        };
        tile * 8 * self.packed + within_tile
    }
}
