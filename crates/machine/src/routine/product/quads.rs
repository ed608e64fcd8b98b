//! Volta's `mma.m8n8k4` on halves: four separate products, each in eight lanes.
//!
//! Later GPUs lack it, and their assembler makes f32 arithmetic of it, as is done here.

use half::f16;
use softwarp_ir::{Element, MatrixProduct};

use super::fragments::Operands;
use crate::Lanes;
use crate::routine::vector::canonical;

/// The `f16` at `index` among those that a lane holds.
fn element(registers: &[Lanes], lane: usize, index: usize) -> f32 {
    f16::from_bits((registers[index / 2].b32()[lane] >> (index % 2 * 16)) as u16).to_f32()
}

pub(super) fn run(
    form: MatrixProduct,
    a_by_column: bool,
    b_by_row: bool,
    operands: Operands,
    d: &mut [Lanes],
) {
    d.fill(Lanes::ZERO);
    for quad in 0..4 {
        // Lanes `4q..4q + 4` have the lines 0 to 3 of product `q`, and those 16 higher the rest.
        let lane = |line: usize, place: usize| line / 4 * 16 + quad * 4 + place % 4;
        // A lane holds one line of A or B, or else four lines at one k.
        let factor = |registers, crossed, line: usize, k| match crossed {
            true => element(registers, lane(line, k), line % 4),
            false => element(registers, lane(line, line), k),
        };
        for row in 0..8 {
            for column in 0..8 {
                // Where an f32 of C or D lies. In f16, each lane has a whole row.
                let single_lane = lane(row, row & 1 | column & 2);
                let single_register = column & 5 | row & 2;
                let row_lane = lane(row, row);

                // Products of halves are exact in f32.
                let [p0, p1, p2, p3] = [0, 1, 2, 3].map(|k| {
                    factor(operands.a, a_by_column, row, k)
                        * factor(operands.b, b_by_row, column, k)
                });
                let start = match form.c {
                    Element::F16 => element(operands.c, row_lane, column),
                    _ => f32::from_bits(operands.c[single_register].b32()[single_lane]),
                };
                // The assembler's order of additions depends on the type.
                if form.d == Element::F16 {
                    let total = canonical(start + (p0 + p1) + (p2 + p3));
                    let bits = u32::from(f16::from_f32(f32::from_bits(total)).to_bits());
                    d[column / 2].b32_mut()[row_lane] |= bits << (column % 2 * 16);
                } else {
                    let total = canonical(0.0 + p0 + p1 + p2 + p3 + start);
                    d[single_register].b32_mut()[single_lane] = total;
                }
            }
        }
    }
}
