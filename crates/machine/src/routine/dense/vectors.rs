//! The few vector operations that tensor cores are made of, and their meaning in plain Rust.

use softwarp_ir::{HalfFormat, Major};

use crate::routine::vector::{canonical, widen_half};
use crate::span::{CHUNK, Chunk};
use crate::{Each, each};

/// The halves in a tile: 8 rows of 8, which lie in a register in that order.
pub const TILE: usize = 64;

/// Which half of a tile goes to a place in its transpose.
pub const fn source_in_transpose(place: usize) -> usize {
    place % 8 * 8 + place / 8
}

/// Which half of a tile of B goes to a place in its two groups.
pub const fn source_in_groups(major: Major, place: usize) -> usize {
    let k = place / 8 % 4 * 2 + place / 32;
    let column = place % 4 * 2 + place / 4 % 2;
    match major {
        Major::K => column * 8 + k,
        Major::Mn => k * 8 + column,
    }
}

/// A level of vector instructions. To have a value of the type is to know that the processor has
/// them. Of a slice, an operation takes the start.
pub trait Vectors: Copy {
    /// [`Vectors::LANES`] of `f32`.
    type Vector: Copy;
    /// A multiple of four, up to 16.
    const LANES: usize;

    /// Whether there are registers for sixteen sums and their factors.
    fn holds_two_panels(self) -> bool;

    fn zero(self) -> Self::Vector;

    fn load(self, values: &[f32]) -> Self::Vector;

    fn store(self, vector: Self::Vector, values: &mut [f32]);

    /// The same four values in each four lanes.
    fn repeat(self, values: &[f32; 4]) -> Self::Vector;

    /// For each place among four lanes, a vector in which all four have that one's value.
    fn spread(self, vector: Self::Vector) -> [Self::Vector; 4];

    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// Adds to the floats in `words`, and makes NaNs canonical.
    fn accumulate(self, sums: Self::Vector, words: &mut [u32]);

    /// The low and the high half of each word.
    fn widen(self, format: HalfFormat, words: &[u32]) -> [Self::Vector; 2];

    /// Widens a tile in the order of [`source_in_groups`].
    fn widen_rows(self, format: HalfFormat, major: Major, tile: &Each<u32>, values: &mut [f32]);

    /// Whether each address is that of a chunk, up to the one at `last`.
    fn are_chunks(self, addresses: &[[u32; 8]], last: i32) -> bool;

    /// A tile from its rows.
    fn join(self, rows: [Chunk; 8]) -> Each<u32>;

    fn transposed(self, tile: &Each<u32>) -> Each<u32>;
}

/// Runs a block out of line, compiled for a [`crate::Level`] and given its [`Vectors`]. All that it
/// calls should be `#[inline(always)]`, closures too. It takes what it uses by value, so that no
/// store makes it load those again.
macro_rules! with_vectors {
    ($level:expr, |$vectors:ident| $body:expr) => {
        match $level.simd() {
            #[cfg(target_arch = "x86_64")]
            $crate::Simd::Avx512 => $crate::routine::dense::x86::Avx512::run(
                $level,
                #[inline(always)]
                move |$vectors| $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::Simd::Avx2 => $crate::routine::dense::x86::Avx2::run(
                $level,
                #[inline(always)]
                move |$vectors| $body,
            ),
            _ => $crate::routine::dense::vectors::Portable::run(
                #[inline(always)]
                move |$vectors| $body,
            ),
        }
    };
}
pub(crate) use with_vectors;

/// What any processor can do.
#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    #[inline(never)]
    pub fn run<R>(body: impl FnOnce(Self) -> R) -> R {
        body(Self)
    }
}

fn half_at(words: &[u32], index: usize) -> u16 {
    (words[index / 2] >> (index % 2 * 16)) as u16
}

fn widened(format: HalfFormat, bits: u16) -> f32 {
    match format {
        HalfFormat::F16 => widen_half(bits),
        HalfFormat::Bf16 => f32::from_bits(u32::from(bits) << 16),
    }
}

impl Vectors for Portable {
    type Vector = [f32; 4];
    const LANES: usize = 4;

    fn holds_two_panels(self) -> bool {
        false
    }

    fn zero(self) -> [f32; 4] {
        [0.0; 4]
    }

    fn load(self, values: &[f32]) -> [f32; 4] {
        values.as_chunks().0[0]
    }

    fn store(self, vector: [f32; 4], values: &mut [f32]) {
        values[..4].copy_from_slice(&vector);
    }

    fn repeat(self, values: &[f32; 4]) -> [f32; 4] {
        *values
    }

    fn spread(self, vector: [f32; 4]) -> [[f32; 4]; 4] {
        vector.map(|value| [value; 4])
    }

    #[inline]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|lane| a[lane].mul_add(b[lane], c[lane]))
    }

    fn accumulate(self, sums: [f32; 4], words: &mut [u32]) {
        for (word, sum) in words.iter_mut().zip(sums) {
            *word = canonical(f32::from_bits(*word) + sum);
        }
    }

    fn widen(self, format: HalfFormat, words: &[u32]) -> [[f32; 4]; 2] {
        let at = |index: usize| widened(format, half_at(words, index));
        [0, 1].map(|high| std::array::from_fn(|lane| at(2 * lane + high)))
    }

    fn widen_rows(self, format: HalfFormat, major: Major, tile: &Each<u32>, values: &mut [f32]) {
        for (place, value) in values[..TILE].iter_mut().enumerate() {
            *value = widened(format, half_at(tile, source_in_groups(major, place)));
        }
    }

    fn are_chunks(self, addresses: &[[u32; 8]], last: i32) -> bool {
        let is_chunk = |&at: &u32| at.is_multiple_of(CHUNK) && i64::from(at) <= last.into();
        addresses.as_flattened().iter().all(is_chunk)
    }

    fn join(self, rows: [Chunk; 8]) -> Each<u32> {
        let words = rows.as_flattened().as_chunks().0;
        each(|lane| u32::from_le_bytes(words[lane]))
    }

    fn transposed(self, tile: &Each<u32>) -> Each<u32> {
        let at = |place: usize| u32::from(half_at(tile, source_in_transpose(place)));
        each(|lane| at(2 * lane) | at(2 * lane + 1) << 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Level, Simd};

    /// The bits of each operation's results, on a tile whose halves all differ.
    #[inline(always)]
    fn results<V: Vectors>(vectors: V, format: HalfFormat) -> Vec<u32> {
        let tile: Each<u32> = each(|lane| 0x3C01_B800 + 0x0023_0047 * lane as u32);
        let mut floats = [[0.0; TILE]; 4];
        vectors.widen_rows(format, Major::K, &tile, &mut floats[0]);
        vectors.widen_rows(format, Major::Mn, &tile, &mut floats[1]);
        let mut sums = each(|lane| [0xFF80_0001, 0x8000_0001, 0x7F80_0000, 0][lane % 4]);
        for lane in (0..32).step_by(V::LANES) {
            let [low, high] = vectors.widen(format, &tile[lane..]);
            let [first, second, third, fourth] = vectors.spread(low);
            let repeated = vectors.repeat(&[1.0, 2.0, 3.0, 4.0]);
            vectors.store(vectors.mul_add(first, repeated, second), &mut floats[2][lane..]);
            vectors.store(vectors.mul_add(third, high, fourth), &mut floats[3][lane..]);
            vectors.accumulate(vectors.zero(), &mut sums[lane..]);
        }
        assert_eq!(sums[28..], [0x7FFF_FFFF, 0x8000_0001, 0x7F80_0000, 0]);
        for address in [0, 8, 48, 64, 80, 1 << 31, u32::MAX - 15] {
            let addresses = [[16; 8], [0, 0, 0, 0, 0, 0, 0, address]];
            assert_eq!(vectors.are_chunks(&addresses, 64), [0, 48, 64].contains(&address));
            assert!(!vectors.are_chunks(&[[address; 8]], -16));
        }
        let rows = std::array::from_fn(|row| std::array::from_fn(|byte| (row * 16 + byte) as u8));
        let words = [sums, vectors.transposed(&tile), vectors.join(rows)].concat();
        floats.as_flattened().iter().map(|value| value.to_bits()).chain(words).collect()
    }

    #[test]
    fn every_level_agrees_with_plain_rust() {
        for level in [Simd::Avx2, Simd::Avx512].map(Level::at_most) {
            for format in [HalfFormat::F16, HalfFormat::Bf16] {
                let found = with_vectors!(level, |vectors| results(vectors, format));
                assert_eq!(found, results(Portable, format), "{level:?}, {format:?}");
            }
        }
    }
}
