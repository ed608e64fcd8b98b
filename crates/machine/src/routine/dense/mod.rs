//! The sums of products of `mma` and `wgmma`, at the speed of the processor's vector unit.
//!
//! A vector of sums is laid out as a register of D is: four lanes to a row, each with every second
//! column. So sums are added to D as they are. One step along K multiplies a vector with each row's
//! element of A four times over by one with four elements of B again and again. A is *widened* to
//! such vectors once, for all the columns that it meets, and B to [`Row`]s of `f32`.
//!
//! Both are held in *groups* of four steps, one for each lane of a row. The groups go through the
//! elements of a register, and then to the next tile along K. Every level sums in that order, from
//! zero, and adds C last, so all give the same bits. Sums of small integers are exact in `f32`.

mod registers;
pub(super) mod vectors;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

use softwarp_ir::{Element, HalfFormat, Major, MatrixProduct, Numerics, Variant, WarpgroupProduct};

pub use self::registers::Accumulator;
pub(super) use self::registers::Registers;
use self::vectors::{Vectors, with_vectors};
use super::product::{Row, TF32_BITS, by_rows, unpack};
use crate::{Each, Level, WARP, each};

/// The unit of widened operands. One holds a group of a *panel*, which is eight columns of B.
pub type Floats = Each<f32>;

/// The units in a group of A: for each step, the upper eight rows and then the lower.
pub const A_GROUP: usize = 8;

/// The vectors of a step of A that are multiplied in one pass over K. With two for each panel,
/// that makes eight sums for each, which hides the latency of the multiplier.
const PASS: usize = 4;

/// Room for widened operands, on cache lines.
#[repr(C, align(64))]
pub(super) struct Room<const UNITS: usize>(pub [Floats; UNITS]);

impl<const UNITS: usize> Room<UNITS> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([[0.0; WARP]; UNITS])
    }
}

/// Whether this module computes a form of `mma`.
pub fn computes(form: MatrixProduct) -> bool {
    matches!(form.variant, Variant::Plain | Variant::Saturating)
        && !matches!(form.a, Element::F64 | Element::B1)
        && form.sparse.is_none()
        && (form.numerics == Numerics::Fast || form.d == Element::S32)
}

/// Whether it computes a form of `wgmma`.
pub fn computes_for_warpgroup(form: WarpgroupProduct) -> bool {
    form.a != Element::B1
        && form.sparse.is_none()
        && (form.numerics == Numerics::Fast || form.d == Element::S32)
}

/// Widens the register of A with this number. They run down its `halves`, and then along K.
#[inline(always)]
pub(super) fn widen_a<V: Vectors>(
    vectors: V,
    simd: Level,
    element: Element,
    halves: usize,
    number: usize,
    words: &Each<u32>,
    a: &mut [Floats],
) {
    let (tile, half) = if halves == 2 { (number / 2, number % 2) } else { (number, 0) };
    let packed = element.packed();
    let groups = &mut a.as_chunks_mut().0[tile * packed..][..packed];
    match element {
        Element::F16 | Element::Bf16 => {
            let format = if element == Element::F16 { HalfFormat::F16 } else { HalfFormat::Bf16 };
            for lane in (0..WARP).step_by(V::LANES) {
                let [low, high] = vectors.widen(format, &words[lane..]);
                spread(vectors, low, half, lane, &mut groups[0]);
                spread(vectors, high, half, lane, &mut groups[1]);
            }
        }
        _ => {
            let mut elements = [[0.0; WARP]; 8];
            widen_other(simd, element, words, &mut elements);
            for (group, values) in groups.iter_mut().zip(&elements) {
                for lane in (0..WARP).step_by(V::LANES) {
                    spread(vectors, vectors.load(&values[lane..]), half, lane, group);
                }
            }
        }
    }
}

/// As [`unpack`], with no call for the type whose registers have the least work to pay for one.
#[inline(always)]
fn widen_other(simd: Level, element: Element, words: &Each<u32>, values: &mut [Floats]) {
    if element == Element::Tf32 {
        values[0] = each(|lane| f32::from_bits(words[lane] & TF32_BITS));
    } else {
        unpack(simd, element, words, values);
    }
}

/// Gives each step of a group one element of the lanes from `lane` on.
#[inline(always)]
fn spread<V: Vectors>(
    vectors: V,
    values: V::Vector,
    half: usize,
    lane: usize,
    group: &mut [Floats; A_GROUP],
) {
    let steps = vectors.spread(values);
    for step in 0..4 {
        vectors.store(steps[step], &mut group[2 * step + half][lane..]);
    }
}

/// Widens a register of B, or with [`Major::Mn`] its transpose, to the first of `groups`.
#[inline(always)]
pub(super) fn widen_b<V: Vectors>(
    vectors: V,
    simd: Level,
    element: Element,
    major: Major,
    words: &Each<u32>,
    groups: &mut [Floats],
) {
    match element {
        Element::F16 => {
            vectors.widen_rows(HalfFormat::F16, major, words, groups.as_flattened_mut())
        }
        Element::Bf16 => {
            vectors.widen_rows(HalfFormat::Bf16, major, words, groups.as_flattened_mut())
        }
        _ => widen_other(simd, element, &by_rows(words), groups),
    }
}

/// The product of a widened A and some panels.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub a: &'a [Floats],
    pub room: &'a [Floats],
    /// Where each starts in the room.
    pub panels: &'a [usize],
}

impl<'a> Product<'a> {
    /// Adds it to D, which has `halves` of 8 rows for each panel.
    pub fn add(&self, simd: Level, accumulator: Accumulator, halves: usize, d: &mut Registers) {
        if accumulator == Accumulator::F32 {
            return with_vectors!(simd, |vectors| self.add_to_floats(vectors, d));
        }
        for (number, panels) in self.panels.chunks(1).enumerate() {
            // Adding to -0 changes no sum.
            let mut words = [(-0.0_f32).to_bits(); 4 * WARP];
            let mut sums = Registers::new(&mut words, &[0, 32, 64, 96]);
            Product { panels, ..*self }.add(simd, Accumulator::F32, 2, &mut sums);
            for half in 0..halves {
                let columns = sums.read_half(simd, Element::F32, half);
                d.add_to_half(simd, accumulator, number * halves + half, &columns);
            }
        }
    }

    /// Adds it to a D of `f32`.
    #[inline(always)]
    fn add_to_floats(self, vectors: impl Vectors, d: &mut Registers) {
        let a = self.a.as_chunks().0;
        let mut done = 0;
        while vectors.holds_two_panels() && done + 2 <= self.panels.len() {
            add_panels(
                vectors,
                a,
                [self.panel(done), self.panel(done + 1)],
                d.starting_at(4 * done),
            );
            done += 2;
        }
        while done < self.panels.len() {
            add_panels(vectors, a, [self.panel(done)], d.starting_at(4 * done));
            done += 1;
        }
    }

    #[inline(always)]
    fn panel(self, number: usize) -> &'a [Floats] {
        &self.room[self.panels[number]..][..self.a.len() / A_GROUP]
    }
}

/// The inner loops.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices unroll to registers")]
fn add_panels<V: Vectors, const PANELS: usize>(
    vectors: V,
    a: &[[Floats; A_GROUP]],
    panels: [&[Floats]; PANELS],
    mut d: Registers,
) {
    assert!(d.count() >= 4 * PANELS, "each panel has four registers of D");
    // The lanes of the upper half, and then those of the lower.
    for start in (0..2 * WARP).step_by(PASS * V::LANES) {
        let mut sums = [[[vectors.zero(); PASS]; 2]; PANELS];
        for (number, group) in a.iter().enumerate() {
            for step in 0..4 {
                let column = &group.as_flattened()[2 * WARP * step + start..];
                let mut factors = [vectors.zero(); PASS];
                for index in 0..PASS {
                    factors[index] = vectors.load(&column[index * V::LANES..]);
                }
                for panel in 0..PANELS {
                    let row: &Row = &panels[panel][number].as_chunks().0[step];
                    for parity in 0..2 {
                        let b = vectors.repeat(&row.as_chunks().0[parity]);
                        for index in 0..PASS {
                            let sum = &mut sums[panel][parity][index];
                            *sum = vectors.mul_add(factors[index], b, *sum);
                        }
                    }
                }
            }
        }
        for panel in 0..PANELS {
            for parity in 0..2 {
                for index in 0..PASS {
                    let lane = start + index * V::LANES;
                    let register = d.get(4 * panel + lane / WARP * 2 + parity);
                    vectors.accumulate(sums[panel][parity][index], &mut register[lane % WARP..]);
                }
            }
        }
    }
}
