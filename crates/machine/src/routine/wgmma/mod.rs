//! `wgmma.mma_async`: a warp's 16 rows of a product whose B, and perhaps A, lie in shared memory.
//!
//! It is done as it is issued, as a small GEMM. A is widened to `f32` once. B is then widened a
//! panel of 8 columns at a time, and each 8 by 8 block of sums stays in vector registers over all
//! of K. A core matrix is laid out like a register of `mma`, and so are C and D for each panel.

mod descriptor;

use softwarp_ir::{Element, Major, Numerics, WarpgroupProduct};

use self::descriptor::{Descriptor, SharedMemory, chunk_at};
use super::Touch;
use super::block_sum::BlockSum;
use super::product::{
    Columns, Row, Sparsity, Unpacked, add_scaled, by_rows, read_half, to_columns, to_rows, unpack,
    write_half,
};
use super::tiles::transposed;
use super::vector::{Each, Level, canonical, each, floor_to_i32, vectorised};
use crate::{FaultKind, Lanes, WARP, Warp};

const WARPGROUP: usize = 4;
/// The core matrices along K of A, as it is stored.
const A_DEPTH: usize = 2;
/// The most elements that a row of A stores, other than single bits.
const MAX_TERMS: usize = 32;

/// The registers of A. Its core matrices run down, then along K.
type ARegisters = [Each<u32>; WarpgroupProduct::A_REGISTERS];
/// Eight columns of B: each core matrix along K, unpacked so that a [`Row`] has one k.
type Panel = [Unpacked; 2 * A_DEPTH];

/// The operands that all lanes agree on, and the registers.
struct Operands<'a> {
    b: Descriptor,
    adds_c: bool,
    /// A's descriptor, unless it is in registers.
    a: Option<Descriptor>,
    a_registers: &'a [Lanes],
    metadata: Option<&'a Each<u32>>,
    c: &'a [Lanes],
}

impl<'a> Operands<'a> {
    fn new(form: WarpgroupProduct, args: &'a [Lanes], lane: usize) -> Self {
        let (leading, c) = args.split_at(args.len() - form.accumulators());
        Self {
            b: Descriptor::new(args[0].b64()[lane], form.b_major),
            adds_c: args[1].b32()[lane] != 0,
            a: form.a_major.map(|major| Descriptor::new(args[2].b64()[lane], major)),
            a_registers: &leading[2..],
            metadata: form.sparse.map(|_| leading[leading.len() - 1].b32()),
            c,
        }
    }
}

/// The core matrices along K of B.
fn b_depth(form: WarpgroupProduct) -> usize {
    if form.sparse.is_some() { 2 * A_DEPTH } else { A_DEPTH }
}

/// Where the core matrix that is one of a warp's registers of A lies: along M, and along K.
fn a_position(warp: Warp, register: usize) -> (u32, u32) {
    ((warp.number % WARPGROUP * 2 + register % 2) as u32, (register / 2) as u32)
}

/// Runs [`softwarp_ir::Routine::WarpgroupProduct`], with the descriptors that `lane` has.
pub(super) fn run(
    simd: Level,
    form: WarpgroupProduct,
    warp: Warp,
    lane: usize,
    args: &[Lanes],
    d: &mut [Lanes],
) -> Result<(), FaultKind> {
    let operands = Operands::new(form, args, lane);
    let shared = SharedMemory::of(warp)?;
    let mut a: ARegisters = [[0; WARP]; _];
    for (number, register) in a.iter_mut().enumerate() {
        *register = match operands.a {
            None => *operands.a_registers[number].b32(),
            Some(descriptor) => {
                let (outer, depth) = a_position(warp, number);
                vectorised!(simd, {
                    let words = shared.core_matrix(descriptor, outer, depth)?;
                    Ok(if form.a_major == Some(Major::Mn) { transposed(&words) } else { words })
                })?
            }
        };
    }
    if form.a == Element::B1 {
        return vectorised!(simd, count_bits(shared, &operands, &a, d));
    }

    let mut factors = [[[0.0; WARP]; 8]; WarpgroupProduct::A_REGISTERS];
    for (values, register) in factors.iter_mut().zip(&a) {
        unpack(simd, form.a, register, values);
        if form.negate {
            for value in values[..form.a.packed()].as_flattened_mut() {
                *value = -*value;
            }
        }
    }
    let is_exact = form.numerics == Numerics::Exact && form.d != Element::S32;
    let terms = (is_exact || form.sparse.is_some()).then(|| Terms::new(form, &operands, &factors));

    let mut panel: Panel = [[[0.0; WARP]; 8]; _];
    let per_half = form.d.bits() / 16;
    for (number, d) in d.chunks_exact_mut(2 * per_half).enumerate() {
        load_panel(simd, form, shared, operands.b, number as u32, &mut panel)?;
        for (half, d) in d.chunks_exact_mut(per_half).enumerate() {
            let c = &operands.c[(2 * number + half) * per_half..][..per_half];
            let c = operands.adds_c.then_some(c);
            match &terms {
                Some(terms) if is_exact => vectorised!(simd, {
                    let sums = terms.exact_sums(form, half, &panel, &widen(simd, form.d, c));
                    write_half(simd, form.d, d, 0, &sums);
                }),
                Some(terms) => vectorised!(simd, {
                    accumulate(simd, form, &terms.sums(half, &panel), c, d);
                }),
                None => vectorised!(simd, {
                    accumulate(simd, form, &dense_sums(form, &factors, half, &panel), c, d);
                }),
            }
        }
    }
    Ok(())
}

/// What [`run`] touches.
pub(super) fn touches(
    form: WarpgroupProduct,
    warp: Warp,
    args: &[Lanes],
    lane: usize,
    visit: &mut dyn FnMut(Touch),
) {
    let operands = Operands::new(form, args, lane);
    let mut read = |descriptor: Descriptor, (outer, depth): (u32, u32)| {
        for address in descriptor.chunks(outer, depth) {
            visit(chunk_at(address).into());
        }
    };
    if let Some(a) = operands.a {
        for register in 0..WarpgroupProduct::A_REGISTERS {
            read(a, a_position(warp, register));
        }
    }
    for outer in 0..u32::from(form.n) / 8 {
        for depth in 0..b_depth(form) as u32 {
            read(operands.b, (outer, depth));
        }
    }
}

fn load_panel(
    simd: Level,
    form: WarpgroupProduct,
    shared: SharedMemory,
    b: Descriptor,
    number: u32,
    panel: &mut Panel,
) -> Result<(), FaultKind> {
    vectorised!(simd, {
        for (depth, values) in (0..).zip(&mut panel[..b_depth(form)]) {
            let words = shared.core_matrix(b, number, depth)?;
            if form.b_major == Major::K {
                unpack(simd, form.b, &by_rows(&words), values);
                continue;
            }
            // A chunk is one k. Its words' low halves are the even columns, and the high the odd.
            unpack(simd, form.b, &words, values);
            let [even, odd] = [values[0], values[1]];
            for k in 0..8 {
                let row = &mut values[k % 2][k / 2 * 8..][..8];
                row[..4].copy_from_slice(&even[4 * k..][..4]);
                row[4..].copy_from_slice(&odd[4 * k..][..4]);
            }
        }
        Ok(())
    })
}

/// The sums of products in one half of the rows. Those of small integers are exact in `f32`.
#[inline(always)]
fn dense_sums(form: WarpgroupProduct, a: &[Unpacked], half: usize, panel: &Panel) -> Columns {
    let mut sums = [[0.0; 8]; 8];
    for depth in 0..A_DEPTH {
        for (a, b) in a[2 * depth + half].iter().zip(&panel[depth]).take(form.a.packed()) {
            for (word, row_of_b) in b.as_chunks().0.iter().enumerate() {
                for (row, sum) in sums.iter_mut().enumerate() {
                    add_scaled(sum, a[4 * row + word], row_of_b);
                }
            }
        }
    }
    to_columns(&sums)
}

/// For each of the 16 rows, the stored elements of A, each with the number of its row in a [`Panel`].
struct Terms {
    rows: [[(f32, u8); MAX_TERMS]; 16],
    count: usize,
}

impl Terms {
    fn new(form: WarpgroupProduct, operands: &Operands, a: &[Unpacked]) -> Self {
        let packed = form.a.packed();
        let per_matrix = 4 * packed;
        let sparsity = operands.metadata.zip(form.sparse).map(|(metadata, selector)| Sparsity {
            metadata,
            selector,
            tiles: A_DEPTH,
            packed,
        });
        let count = A_DEPTH * per_matrix;
        let mut rows = [[(0.0, 0); MAX_TERMS]; 16];
        for (number, terms) in rows.iter_mut().enumerate() {
            let (half, row) = (number / 8, number % 8);
            for (stored, term) in terms[..count].iter_mut().enumerate() {
                let (depth, index) = (stored / per_matrix, stored % per_matrix);
                let k = sparsity.as_ref().map_or(stored, |it| it.column(row, half, depth, index));
                let factor = a[2 * depth + half][index % packed][4 * row + index / packed];
                // A panel has 32 rows for each core matrix: 4 words for each of 8 elements.
                let place = k / per_matrix * 32 + k % packed * 4 + k % per_matrix / packed;
                *term = (factor, place as u8);
            }
        }
        Self { rows, count }
    }

    #[inline(always)]
    fn of_row<'a>(
        &'a self,
        row: usize,
        panel: &'a Panel,
    ) -> impl Iterator<Item = (f32, &'a Row)> + Clone {
        let rows_of_b: &[Row] = panel.as_flattened().as_flattened().as_chunks().0;
        let terms = self.rows[row][..self.count].iter();
        terms.map(move |&(factor, place)| (factor, &rows_of_b[usize::from(place)]))
    }

    /// As [`dense_sums`]. What a sparse A leaves out is never multiplied, even if B has NaN there.
    #[inline(always)]
    fn sums(&self, half: usize, panel: &Panel) -> Columns {
        let mut sums = [[0.0; 8]; 8];
        for (row, sum) in sums.iter_mut().enumerate() {
            for (factor, row_of_b) in self.of_row(8 * half + row, panel) {
                add_scaled(sum, factor, row_of_b);
            }
        }
        to_columns(&sums)
    }

    /// The products and C, summed as a tensor core does.
    #[inline(always)]
    fn exact_sums(
        &self,
        form: WarpgroupProduct,
        half: usize,
        panel: &Panel,
        c: &Columns,
    ) -> Columns {
        let adder = BlockSum { a: form.a, b: form.b, result: form.d };
        let mut sums = to_rows(c);
        for (row, sum) in sums.iter_mut().enumerate() {
            *sum = adder.add(self.of_row(8 * half + row, panel), sum);
        }
        to_columns(&sums)
    }
}

/// The floats in the registers of a half of C, or zeros without any.
#[inline(always)]
fn widen(simd: Level, element: Element, c: Option<&[Lanes]>) -> Columns {
    match c {
        Some(c) => read_half(simd, element, c, 0),
        None => [[0.0; WARP]; 2],
    }
}

/// Adds a half's sums to C, giving D.
#[inline(always)]
fn accumulate(
    simd: Level,
    form: WarpgroupProduct,
    sums: &Columns,
    c: Option<&[Lanes]>,
    d: &mut [Lanes],
) {
    if form.d == Element::S32 {
        for (number, (sums, d)) in sums.iter().zip(d).enumerate() {
            let start = c.map_or(&[0; WARP], |c| c[number].b32());
            *d.b32_mut() = each(|lane| {
                let start = start[lane] as i32;
                let sum = floor_to_i32(sums[lane]);
                (if form.saturate { start.saturating_add(sum) } else { start.wrapping_add(sum) })
                    as u32
            });
        }
        return;
    }
    let mut block = widen(simd, form.d, c);
    for (values, sums) in block.iter_mut().zip(sums) {
        *values = each(|lane| f32::from_bits(canonical(values[lane] + sums[lane])));
    }
    write_half(simd, form.d, d, 0, &block);
}

/// The product of matrices of single bits.
#[inline(always)]
fn count_bits(
    shared: SharedMemory,
    operands: &Operands,
    a: &ARegisters,
    d: &mut [Lanes],
) -> Result<(), FaultKind> {
    for (number, register) in d.iter_mut().enumerate() {
        let (panel, half, parity) = (number / 4, number / 2 % 2, number % 2);
        *register = if operands.adds_c { operands.c[number] } else { Lanes::ZERO };
        for depth in 0..A_DEPTH {
            let b = shared.core_matrix(operands.b, panel as u32, depth as u32)?;
            for (lane, sum) in register.b32_mut().iter_mut().enumerate() {
                let row = &a[2 * depth + half][lane / 4 * 4..][..4];
                let column = &b[(lane % 4 * 2 + parity) * 4..][..4];
                let ones: u32 = row.iter().zip(column).map(|(a, b)| (a & b).count_ones()).sum();
                *sum = sum.wrapping_add(ones);
            }
        }
    }
    Ok(())
}
