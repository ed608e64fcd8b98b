//! XORWOW, from Marsaglia's "Xorshift RNGs" (2003): 160 bits of xorshift, plus a Weyl sequence.
//!
//! A step of the xorshift is linear over GF(2), so skipping ahead is a power of its matrix.

use std::sync::LazyLock;

use super::Source;

const WEYL_STEP: u32 = 362_437;

type Bits = [u32; 5];

#[derive(Clone)]
pub(super) struct Xorwow {
    bits: Bits,
    weyl: u32,
}

impl Xorwow {
    /// The paper's initial state, stirred with the seed as cuRAND does it.
    fn new(seed: u64) -> Self {
        let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
        let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
        Self {
            bits: [
                low.wrapping_add(123_456_789),
                low ^ 362_436_069,
                high.wrapping_add(521_288_629),
                high ^ 88_675_123,
                low.wrapping_add(5_783_321),
            ],
            weyl: low.wrapping_add(high).wrapping_add(6_615_241),
        }
    }

    /// `count` subsequences of one seed, each after `skip` steps.
    pub fn spaced(seed: u64, count: usize, skip: u64) -> Vec<Self> {
        // A multiple of 2^32 steps leaves the Weyl sequence where it was.
        static SPACING: LazyLock<Jump> = LazyLock::new(|| Jump::by(1 << 67));
        let first = Self::new(seed).skipped(&Jump::by(skip.into()), skip);
        let next = |last: &Self| Some(last.skipped(&SPACING, 0));
        std::iter::successors(Some(first), next).take(count).collect()
    }

    /// The sequences of `count` seeds, each after `skip` steps.
    pub fn seeded(seed: u64, count: usize, skip: u64) -> Vec<Self> {
        const SEED_STEP: u64 = 3_133_713;
        let jump = Jump::by(skip.into());
        let seeds = (0..count as u64).map(|index| seed.wrapping_add(index * SEED_STEP));
        seeds.map(|seed| Self::new(seed).skipped(&jump, skip)).collect()
    }

    fn skipped(&self, jump: &Jump, steps: u64) -> Self {
        let weyl = self.weyl.wrapping_add(WEYL_STEP.wrapping_mul(steps as u32));
        Self { bits: jump.apply(self.bits), weyl }
    }
}

fn shift([x, y, z, w, v]: Bits) -> Bits {
    let mixed = x ^ (x >> 2);
    [y, z, w, v, v ^ (v << 4) ^ mixed ^ (mixed << 1)]
}

impl Source for Xorwow {
    fn bits(&mut self) -> u32 {
        self.bits = shift(self.bits);
        self.weyl = self.weyl.wrapping_add(WEYL_STEP);
        self.bits[4].wrapping_add(self.weyl)
    }
}

/// A linear map of the state: the image of each of its bits.
struct Jump([Bits; 160]);

impl Jump {
    fn by(steps: u128) -> Self {
        let unit =
            |bit: usize| std::array::from_fn(|word| u32::from(word == bit / 32) << (bit % 32));
        let mut jump = Self(std::array::from_fn(unit));
        // Square and multiply, from the top bit down.
        for bit in (0..u128::BITS - steps.leading_zeros()).rev() {
            jump = Self(jump.0.map(|image| jump.apply(image)));
            if steps >> bit & 1 == 1 {
                jump = Self(jump.0.map(shift));
            }
        }
        jump
    }

    fn apply(&self, bits: Bits) -> Bits {
        let mut result = Bits::default();
        for (bit, image) in self.0.iter().enumerate() {
            let mask = (bits[bit / 32] >> (bit % 32) & 1).wrapping_neg();
            for (sum, word) in result.iter_mut().zip(image) {
                *sum ^= word & mask;
            }
        }
        result
    }
}
