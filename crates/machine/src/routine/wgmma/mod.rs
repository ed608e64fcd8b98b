//! `wgmma.mma_async`: a warp's 16 rows of a product whose B, and perhaps A, lie in shared memory.
//!
//! It is done as it is issued, as one `mma` for each panel of 8 columns, with A widened once. A
//! core matrix is laid out like a register of `mma`, and so are C and D for each panel.

mod descriptor;
mod terms;

use std::ops::Range;

use softwarp_ir::{Element, Major, Numerics, WarpgroupProduct};

use self::descriptor::{Addresses, CoreMatrices, Descriptor, reads};
use self::terms::Terms;
use super::Touch;
use super::dense::vectors::{Portable, Vectors, with_vectors};
use super::dense::{self, A_GROUP, Accumulator, Floats, Registers, Room};
use super::tiles::{ROWS, SharedMemory};
use super::vector::vectorised;
use crate::lanes::WARPGROUP;
use crate::{Each, FaultKind, Lanes, WARP, Warp};

/// The core matrices along K of A, as it is stored.
const A_DEPTH: usize = 2;
/// The most groups along K that A stores, other than of single bits.
const MAX_GROUPS: usize = 8;
/// The core matrices of B that are widened at a time. They stay in the first cache until used.
const BATCH: usize = 16;

/// The room that [`multiply_add`] needs.
pub const ROOM: usize = (A_GROUP + BATCH / A_DEPTH) * MAX_GROUPS;

/// The registers of A. Its core matrices run down, then along K.
pub type ARegisters = [Each<u32>; WarpgroupProduct::A_REGISTERS];

/// The operands other than C. Those that a form lacks may be anything.
pub struct Operands {
    /// A's descriptor.
    pub a_descriptor: u64,
    /// B's descriptor.
    pub b_descriptor: u64,
    /// Whether the product is added to C, rather than to zeros.
    pub adds_c: bool,
    /// A itself.
    pub a: ARegisters,
    /// Where a sparse A's elements belong.
    pub metadata: Each<u32>,
}

impl Operands {
    /// From a routine's arguments before C, with the descriptors that `lane` has.
    fn new(form: WarpgroupProduct, args: &[Lanes], lane: usize) -> Self {
        let mut a = [[0; WARP]; _];
        if form.a_major.is_none() {
            a = std::array::from_fn(|register| *args[2 + register].b32());
        }
        Self {
            a_descriptor: args[2].b64()[lane],
            b_descriptor: args[0].b64()[lane],
            adds_c: args[1].b32()[lane] != 0,
            a,
            metadata: *args[args.len() - 1].b32(),
        }
    }
}

/// The core matrices along K of B.
#[inline(always)]
fn b_depth(form: &WarpgroupProduct) -> usize {
    if form.sparse.is_some() { 2 * A_DEPTH } else { A_DEPTH }
}

/// Where the core matrices that are a warp's registers of A lie.
#[inline(always)]
fn a_addresses(descriptor: Descriptor, warp: &Warp) -> Addresses<4> {
    let upper = (warp.number % WARPGROUP * 2) as u32;
    descriptor.chunks(&[upper, upper + 1, upper, upper + 1], &[0, 0, 1, 1])
}

/// Runs [`softwarp_ir::Routine::WarpgroupProduct`], with the descriptors that `lane` has.
pub(super) fn run(
    form: WarpgroupProduct,
    warp: &Warp,
    lane: usize,
    args: &[Lanes],
    d: &mut [Lanes],
) -> Result<(), FaultKind> {
    let (leading, c) = args.split_at(args.len() - form.accumulators());
    let mut operands = Operands::new(form, leading, lane);
    let mut room = Room::<ROOM>::new();
    multiply_add(form, warp, &mut operands, &mut Registers::copy_of(c, d), &mut room.0)
}

/// Turns C into D, in place. It overwrites `operands.a`, and the first [`ROOM`] of `room`.
pub fn multiply_add(
    form: WarpgroupProduct,
    warp: &Warp,
    operands: &mut Operands,
    d: &mut Registers,
    room: &mut [Floats],
) -> Result<(), FaultKind> {
    let simd = warp.launch.services.simd;
    let is_dense = dense::computes_for_warpgroup(form);
    let groups = b_depth(&form) * form.b.packed();
    let (a, room) = room.split_at_mut(if is_dense { A_GROUP * groups } else { 0 });
    prepare(&form, warp, operands, a)?;
    if !operands.adds_c {
        d.starting_at(0).clear();
    }
    if form.a == Element::B1 {
        return count_bits(&form, warp, operands, d);
    }

    let accumulator = Accumulator::new(form.d, form.saturate);
    let panels = usize::from(form.n / 8);
    let descriptor = operands.b_descriptor;
    if is_dense {
        let starts: [usize; BATCH / A_DEPTH] = std::array::from_fn(|number| number * groups);
        for first in (0..panels).step_by(starts.len()) {
            let count = starts.len().min(panels - first);
            widen_b(&form, warp, descriptor, first, &mut room[..count * groups])?;
            // A panel has a register of D for each byte of an element.
            let d = &mut d.starting_at(first * form.d.bits() / 8);
            dense::Product { a, room, panels: &starts[..count] }.add(simd, accumulator, 2, d);
        }
        return Ok(());
    }

    let terms = Terms::new(simd, form, operands);
    for number in 0..panels {
        widen_b(&form, warp, descriptor, number, &mut room[..groups])?;
        for half in 0..2 {
            if form.numerics == Numerics::Exact && form.d != Element::S32 {
                terms.add_exactly(half, room, d, 2 * number + half);
            } else {
                d.add_to_half(simd, accumulator, 2 * number + half, &terms.sums(half, room));
            }
        }
    }
    Ok(())
}

/// Brings A into registers, with the products' sign, and widens it if `widened` has any room.
fn prepare(
    form: &WarpgroupProduct,
    warp: &Warp,
    operands: &mut Operands,
    widened: &mut [Floats],
) -> Result<(), FaultKind> {
    let simd = warp.launch.services.simd;
    with_vectors!(simd, |vectors| {
        if let Some(major) = form.a_major {
            operands.a = load_a(vectors, major, warp, operands.a_descriptor)?;
        }
        if form.negate {
            let signs = match form.a.bits() {
                8 => 0x8080_8080,
                16 => 0x8000_8000,
                _ => 0x8000_0000,
            };
            for word in operands.a.as_flattened_mut() {
                *word ^= signs;
            }
        }
        if !widened.is_empty() {
            for (number, words) in operands.a.iter().enumerate() {
                dense::widen_a(vectors, simd, form.a, 2, number, words, widened);
            }
        }
        Ok(())
    })
}

/// A warp's rows of an A that lies in shared memory.
#[inline(always)]
fn load_a(
    vectors: impl Vectors,
    major: Major,
    warp: &Warp,
    descriptor: u64,
) -> Result<ARegisters, FaultKind> {
    let addresses = a_addresses(Descriptor::new(descriptor, major), warp);
    let matrices = CoreMatrices::check(vectors, SharedMemory::of(warp), &addresses)?;
    let mut a: ARegisters = [[0; WARP]; _];
    for (number, register) in a.iter_mut().enumerate() {
        let words = matrices.get(vectors, number);
        *register = if major == Major::Mn { vectors.transposed(&words) } else { words };
    }
    Ok(a)
}

/// Widens those rows, as they are.
pub(super) fn widen_a(
    form: &WarpgroupProduct,
    warp: &Warp,
    descriptor: u64,
    room: &mut [Floats],
) -> Result<(), FaultKind> {
    let major = form.a_major.expect("A is in shared memory");
    let simd = warp.launch.services.simd;
    let element = form.a;
    with_vectors!(simd, |vectors| {
        for (number, words) in load_a(vectors, major, warp, descriptor)?.iter().enumerate() {
            dense::widen_a(vectors, simd, element, 2, number, words, room);
        }
        Ok(())
    })
}

/// Where the core matrices of B in a range lie, which count along K and then along N. The last
/// fills the batch.
#[inline(always)]
fn b_addresses(form: &WarpgroupProduct, descriptor: u64, range: Range<usize>) -> Addresses<BATCH> {
    let per_panel = b_depth(form) as u32;
    let mut outer = [0; BATCH];
    let mut depth = [0; BATCH];
    for index in 0..BATCH {
        let matrix = (range.start as u32 + index as u32).min(range.end as u32 - 1);
        outer[index] = matrix >> per_panel.ilog2();
        depth[index] = matrix & (per_panel - 1);
    }
    Descriptor::new(descriptor, form.b_major).chunks(&outer, &depth)
}

/// Fills `room` with the panels of B from `first` on.
pub(super) fn widen_b(
    form: &WarpgroupProduct,
    warp: &Warp,
    descriptor: u64,
    first: usize,
    room: &mut [Floats],
) -> Result<(), FaultKind> {
    let simd = warp.launch.services.simd;
    let WarpgroupProduct { b: element, b_major: major, .. } = *form;
    let packed = element.packed();
    with_vectors!(simd, |vectors| {
        let mut start = first * b_depth(form);
        for batch in room.chunks_mut(BATCH * packed) {
            let count = BATCH.min(batch.len() >> packed.ilog2());
            let addresses = b_addresses(form, descriptor, start..start + count);
            let matrices = CoreMatrices::check(vectors, SharedMemory::of(warp), &addresses)?;
            // Halves get a loop of their own.
            if element == Element::F16 {
                for (index, groups) in batch.as_chunks_mut::<2>().0[..count].iter_mut().enumerate()
                {
                    let words = matrices.get(vectors, index);
                    dense::widen_b(vectors, simd, Element::F16, major, &words, groups);
                }
            } else {
                for index in 0..count {
                    let words = matrices.get(vectors, index);
                    let groups = &mut batch[index * packed..];
                    dense::widen_b(vectors, simd, element, major, &words, groups);
                }
            }
            start += count;
        }
        Ok(())
    })
}

/// What [`run`] touches.
pub(super) fn touches(
    form: WarpgroupProduct,
    warp: &Warp,
    args: &[Lanes],
    lane: usize,
    visit: &mut dyn FnMut(Touch),
) {
    let operands = Operands::new(form, &args[..args.len() - form.accumulators()], lane);
    if let Some(major) = form.a_major {
        for read in reads(&a_addresses(Descriptor::new(operands.a_descriptor, major), warp)) {
            visit(read.into());
        }
    }
    let matrices = usize::from(form.n / 8) * b_depth(&form);
    for start in (0..matrices).step_by(BATCH) {
        let addresses = b_addresses(&form, operands.b_descriptor, start..matrices);
        for read in reads(&addresses).take((matrices - start) * ROWS) {
            visit(read.into());
        }
    }
}

/// The product of matrices of single bits.
fn count_bits(
    form: &WarpgroupProduct,
    warp: &Warp,
    operands: &Operands,
    d: &mut Registers,
) -> Result<(), FaultKind> {
    for panel in 0..d.count() / 4 {
        let range = A_DEPTH * panel..A_DEPTH * (panel + 1);
        let addresses = b_addresses(form, operands.b_descriptor, range);
        let matrices = CoreMatrices::check(Portable, SharedMemory::of(warp), &addresses)?;
        for depth in 0..A_DEPTH {
            let words = matrices.get(Portable, depth);
            for register in 0..4 {
                let rows = &operands.a[2 * depth + register / 2];
                let sums = d.get(4 * panel + register);
                vectorised!(warp.launch.services.simd, {
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        let row = &rows[lane / 4 * 4..][..4];
                        let column = &words[(lane % 4 * 2 + register % 2) * 4..][..4];
                        let ones = row.iter().zip(column).map(|(a, b)| (a & b).count_ones());
                        *sum = sum.wrapping_add(ones.sum());
                    }
                });
            }
        }
    }
    Ok(())
}
