//! MRG32k3a, from L'Ecuyer's "Good parameters and implementations for combined multiple recursive
//! random number generators" (1999): the difference of two linear recurrences of order three.

use super::Source;

const FIRST_MODULUS: u64 = 4_294_967_087;
const SECOND_MODULUS: u64 = 4_294_944_443;

/// A step of each recurrence. The oldest value comes first.
const FIRST: Step<FIRST_MODULUS> =
    Step([[0, 1, 0], [0, 0, 1], [FIRST_MODULUS - 810_728, 1_403_580, 0]]);
const SECOND: Step<SECOND_MODULUS> =
    Step([[0, 1, 0], [0, 0, 1], [SECOND_MODULUS - 1_370_589, 0, 527_612]]);

#[derive(Clone)]
pub(super) struct Mrg32k3a {
    first: [u64; 3],
    second: [u64; 3],
}

impl Mrg32k3a {
    /// The customary initial state, stirred with the seed as cuRAND does it.
    fn new(seed: u64) -> Self {
        const INITIAL: u64 = 12345;
        let [low, high] = match seed {
            0 => [1, 1],
            _ => [(seed & 0xffff_ffff) ^ 0x5555_5555, (seed >> 32) ^ 0xaaaa_aaaa],
        };
        Self {
            first: [low, high, low].map(|factor| factor * INITIAL % FIRST_MODULUS),
            second: [high, low, high].map(|factor| factor * INITIAL % SECOND_MODULUS),
        }
    }

    /// `count` subsequences of one seed, each after `skip` steps.
    pub fn spaced(seed: u64, count: usize, skip: u64) -> Vec<Self> {
        let jump = |steps: u128| {
            let first = FIRST.power(steps);
            let second = SECOND.power(steps);
            move |from: &Self| Self {
                first: first.apply(from.first),
                second: second.apply(from.second),
            }
        };
        let start = jump(skip.into())(&Self::new(seed));
        let spacing = jump(1 << 76);
        std::iter::successors(Some(start), |last| Some(spacing(last))).take(count).collect()
    }

    /// The next number from 1 to the first modulus.
    fn next(&mut self) -> f64 {
        self.first = FIRST.apply(self.first);
        self.second = SECOND.apply(self.second);
        let [first, second] = [self.first[2], self.second[2]];
        (if first > second { first - second } else { first + FIRST_MODULUS - second }) as f64
    }
}

impl Source for Mrg32k3a {
    fn bits(&mut self) -> u32 {
        // This stretches the range to 2^32.
        (self.next() * 1.000_000_048_662) as u32
    }

    fn single(&mut self) -> f32 {
        self.double() as f32
    }

    fn double(&mut self) -> f64 {
        // The reciprocal of the first modulus, as cuRAND rounds it.
        self.next() * 2.328_306_549_837_829e-10
    }
}

/// A matrix of integers modulo `MODULUS`.
#[derive(Clone, Copy)]
struct Step<const MODULUS: u64>([[u64; 3]; 3]);

impl<const MODULUS: u64> Step<MODULUS> {
    #[inline]
    fn apply(&self, vector: [u64; 3]) -> [u64; 3] {
        let term = |row: usize, column: usize| self.0[row][column] * vector[column] % MODULUS;
        std::array::from_fn(|row| (term(row, 0) + term(row, 1) + term(row, 2)) % MODULUS)
    }

    fn times(&self, other: &Self) -> Self {
        let column = |index: usize| self.apply(other.0.map(|row| row[index]));
        let columns = [0, 1, 2].map(column);
        Self([0, 1, 2].map(|row| columns.map(|column| column[row])))
    }

    fn power(&self, exponent: u128) -> Self {
        let mut power = Self([[1, 0, 0], [0, 1, 0], [0, 0, 1]]);
        for bit in (0..u128::BITS - exponent.leading_zeros()).rev() {
            power = power.times(&power);
            if exponent >> bit & 1 == 1 {
                power = power.times(self);
            }
        }
        power
    }
}
