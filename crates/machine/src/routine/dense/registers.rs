//! The registers of D, which a product updates in place.

use softwarp_ir::Element;

use crate::routine::product::Columns;
use crate::routine::vector::{canonical, floor_to_i32, vectorised};
use crate::{Each, Lanes, Level, WARP, each};

/// The most registers that D has.
const MAX_REGISTERS: usize = 128;
const WORDS_IN_LANES: usize = size_of::<Lanes>() / size_of::<u32>();

/// Where each of a slice of [`Lanes`] starts, in words.
static STARTS_OF_LANES: [u32; MAX_REGISTERS] = {
    let mut starts = [0; MAX_REGISTERS];
    let mut index = 0;
    while index < MAX_REGISTERS {
        starts[index] = (index * WORDS_IN_LANES) as u32;
        index += 1;
    }
    starts
};

/// How sums are added to D.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Accumulator {
    F32,
    F16,
    S32,
    SaturatingS32,
}

impl Accumulator {
    /// That of a D with such elements.
    pub fn new(element: Element, saturates: bool) -> Self {
        match element {
            Element::F32 => Self::F32,
            Element::F16 => Self::F16,
            Element::S32 if saturates => Self::SaturatingS32,
            Element::S32 => Self::S32,
            _ => unreachable!("no sum of floats is added to {element:?}"),
        }
    }
}

/// Some of a warp's 32-bit registers, wherever an engine keeps them.
///
/// A *half* is 8 rows and 8 columns of D. The halves run down, then across.
pub(crate) struct Registers<'a> {
    words: &'a mut [u32],
    starts: &'a [u32],
}

impl<'a> Registers<'a> {
    /// The registers whose lanes are the 32 words from each of `starts`.
    #[inline(always)]
    pub fn new(words: &'a mut [u32], starts: &'a [u32]) -> Self {
        Self { words, starts }
    }

    /// The results of a routine.
    pub fn of(lanes: &'a mut [Lanes]) -> Self {
        let count = lanes.len();
        // SAFETY: `Lanes` is all integers with no padding, and more aligned than a word.
        let words = unsafe {
            std::slice::from_raw_parts_mut(lanes.as_mut_ptr().cast(), count * WORDS_IN_LANES)
        };
        Self { words, starts: &STARTS_OF_LANES[..count] }
    }

    /// The results of a routine, set to the registers of C.
    pub fn copy_of(c: &[Lanes], d: &'a mut [Lanes]) -> Self {
        for (to, from) in d.iter_mut().zip(c) {
            *to.b32_mut() = *from.b32();
        }
        Self::of(d)
    }

    /// How many there are.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// Those from `first` on.
    #[inline(always)]
    pub fn starting_at(&mut self, first: usize) -> Registers<'_> {
        Registers { words: self.words, starts: &self.starts[first..] }
    }

    #[inline(always)]
    pub fn get(&mut self, index: usize) -> &mut Each<u32> {
        let start = self.starts[index] as usize;
        (&mut self.words[start..start + WARP]).try_into().expect("it has a word for each lane")
    }

    /// Fills them all with zeros.
    #[inline(always)]
    pub fn clear(mut self) {
        for index in 0..self.count() {
            *self.get(index) = [0; WARP];
        }
    }

    /// Widens a half, whose elements are `F32` or `F16`.
    #[inline(always)]
    pub fn read_half(&mut self, simd: Level, element: Element, half: usize) -> Columns {
        let mut columns = [[0.0; WARP]; 2];
        if element == Element::F16 {
            simd.widen_halves(self.get(half), columns.each_mut());
        } else {
            for (parity, values) in columns.iter_mut().enumerate() {
                let words = self.get(2 * half + parity);
                *values = each(|lane| f32::from_bits(words[lane]));
            }
        }
        columns
    }

    /// Writes a half, rounding to nearest if its elements are `F16`.
    #[inline(always)]
    pub fn write_half(&mut self, simd: Level, element: Element, half: usize, columns: &Columns) {
        if element == Element::F16 {
            *self.get(half) = simd.narrow_halves(columns.each_ref());
        } else {
            for (parity, values) in columns.iter().enumerate() {
                *self.get(2 * half + parity) = each(|lane| values[lane].to_bits());
            }
        }
    }

    /// Adds sums of products to a half.
    pub fn add_to_half(
        &mut self,
        simd: Level,
        accumulator: Accumulator,
        half: usize,
        sums: &Columns,
    ) {
        let element = match accumulator {
            Accumulator::F32 => Element::F32,
            Accumulator::F16 => Element::F16,
            Accumulator::S32 | Accumulator::SaturatingS32 => {
                let saturates = accumulator == Accumulator::SaturatingS32;
                return vectorised!(simd, {
                    for (parity, sums) in sums.iter().enumerate() {
                        add_integers(self.get(2 * half + parity), sums, saturates);
                    }
                });
            }
        };
        vectorised!(simd, {
            let mut totals = self.read_half(simd, element, half);
            for (totals, sums) in totals.iter_mut().zip(sums) {
                *totals = each(|lane| f32::from_bits(canonical(totals[lane] + sums[lane])));
            }
            self.write_half(simd, element, half, &totals);
        })
    }
}

#[inline(always)]
fn add_integers(d: &mut Each<u32>, sums: &Each<f32>, saturates: bool) {
    *d = each(|lane| {
        let start = d[lane] as i32;
        let sum = floor_to_i32(sums[lane]);
        (if saturates { start.saturating_add(sum) } else { start.wrapping_add(sum) }) as u32
    });
}
