//! Philox 4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon and others (2011):
//! a block cipher of a counter, whose key is the seed.

use super::Source;

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const ROUNDS: usize = 10;

#[derive(Clone)]
pub(super) struct Philox {
    key: [u32; 2],
    /// The subsequence is its upper half.
    counter: u128,
    block: [u32; 4],
    /// How many words of the block have been given out.
    used: usize,
}

impl Philox {
    /// `count` subsequences of one seed, each after `skip` blocks.
    pub fn spaced(seed: u64, count: usize, skip: u64) -> Vec<Self> {
        let key = [seed as u32, (seed >> 32) as u32];
        let counters = (0..count as u128).map(|index| index << 64 | u128::from(skip));
        counters.map(|counter| Self { key, counter, block: [0; 4], used: 4 }).collect()
    }

    fn encrypt(&self) -> [u32; 4] {
        let mut words: [u32; 4] = std::array::from_fn(|word| (self.counter >> (32 * word)) as u32);
        let mut key = self.key;
        for _ in 0..ROUNDS {
            let first = MULTIPLIERS[0] * u64::from(words[0]);
            let second = MULTIPLIERS[1] * u64::from(words[2]);
            words = [
                (second >> 32) as u32 ^ words[1] ^ key[0],
                second as u32,
                (first >> 32) as u32 ^ words[3] ^ key[1],
                first as u32,
            ];
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        words
    }
}

impl Source for Philox {
    fn bits(&mut self) -> u32 {
        if self.used == self.block.len() {
            self.block = self.encrypt();
            self.counter += 1;
            self.used = 0;
        }
        self.used += 1;
        self.block[self.used - 1]
    }
}
