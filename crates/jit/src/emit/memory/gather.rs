//! Loads at arbitrary addresses, a register's worth of lanes at a time.
//!
//! Each lane loads a *chunk* of up to 16 bytes with one instruction. If that has several words, a
//! transposition sorts them into a vector for each, so four words cost little more than one.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::locate::Located;
use super::{Placement, Transfer};
use crate::emit::builder::{I32, I64, LlvmValue, Ty};
use crate::emit::{Emitter, LANES};
use crate::range::MAX_OVERREAD;

/// The bytes of the vectors that a turn of the loop makes.
const GROUP_BYTES: u32 = 32;
/// The most bytes of a chunk. Shuffles are cheapest within halves of this size.
const HALF_BYTES: u32 = MAX_OVERREAD as u32;

/// What each lane loads with one instruction: 1, 2 or 4 words of 32 or 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::emit) struct Chunk {
    pub offset: i64,
    pub words: u32,
}

/// Few chunks that have all the words at these offsets, which are multiples of `word_bytes`.
fn cover(mut wanted: BTreeSet<i64>, word_bytes: u32) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    while let Some(&offset) = wanted.first() {
        let beyond = wanted.split_off(&(offset + i64::from(HALF_BYTES)));
        let last = wanted.last().expect("the first is among them");
        let words = ((last - offset) as u32 / word_bytes + 1).next_power_of_two();
        chunks.push(Chunk { offset, words });
        wanted = beyond;
    }
    chunks
}

impl Emitter<'_> {
    /// The results of all of a transfer's loads.
    pub(super) fn gather_members(
        &mut self,
        transfer: &Transfer,
        located: &Located,
        is_local: bool,
    ) -> Vec<LlvmValue> {
        let placements = transfer.placements(is_local);
        // A narrow element is cut out of a whole word.
        let word = if placements[0].part == I64 { I64 } else { I32 };
        let word_bytes = word.bits() / 8;
        let word_of = |offset: i64| offset - offset % i64::from(word_bytes);
        let parts = placements.iter().flat_map(|placement| &placement.offsets);
        let chunks = cover(parts.map(|&offset| word_of(offset)).collect(), word_bytes);

        let offsets = self.fill_idle_lanes(located.offsets, 0);
        let places = chunks.iter().flat_map(|chunk| {
            (0..chunk.words).map(|index| chunk.offset + i64::from(index * word_bytes))
        });
        let words: FxHashMap<i64, LlvmValue> =
            places.zip(self.gather(located.start, offsets, word, &chunks)).collect();

        let mut results = Vec::new();
        for Placement { part, offsets } in placements {
            results.push(match offsets[..] {
                [low, high] => self.joined_words(words[&low], words[&high]),
                _ => {
                    let skipped_bits = 8 * (offsets[0] - word_of(offsets[0])) as u64;
                    let shifted = self.builder.lshr_imm(words[&word_of(offsets[0])], skipped_bits);
                    self.narrowed(shifted, part.bits())
                }
            });
        }
        results
    }

    /// A vector for each word of each chunk. Every lane loads, at `start` plus its offset.
    pub(in crate::emit) fn gather(
        &mut self,
        start: LlvmValue,
        offsets: LlvmValue,
        word: Ty,
        chunks: &[Chunk],
    ) -> Vec<LlvmValue> {
        let group = GROUP_BYTES * 8 / word.bits();
        let offsets = self.spill(offsets, 0);
        self.for_each_group(group.into(), |e, count| {
            let first = e.builder.add_imm(count, LANES.into());
            let mut pointers = Vec::new();
            for index in 0..group {
                let lane = e.builder.add_imm(first, index.into());
                pointers.push(e.lane_pointer(start, offsets, lane));
            }
            let mut vectors = Vec::new();
            for &chunk in chunks {
                let loaded = e.load_chunks(&pointers, word, chunk);
                vectors.extend(e.deinterleave(&loaded));
            }
            for (vector, array) in vectors.into_iter().zip(1..) {
                let array = e.builder.scratch(array);
                let pointer = e.builder.element(word, array, first);
                e.builder.store(vector, pointer);
            }
        });

        let words = chunks.iter().map(|chunk| chunk.words as usize).sum();
        (1..=words).map(|array| self.reload_groups(array, word.times(group))).collect()
    }

    /// A scratch array that was stored in groups of this type.
    fn reload_groups(&mut self, array: usize, group: Ty) -> LlvmValue {
        let array = self.builder.scratch(array);
        if self.plan.target.register_bytes <= GROUP_BYTES {
            return self.builder.load(group.times(LANES), array);
        }
        // One load of what two stores have just written would stall, so LLVM must not merge these.
        let mut groups = Vec::new();
        for index in 0..LANES / group.lanes {
            let pointer = self.builder.offset_imm(array, (index * GROUP_BYTES).into());
            groups.push(self.builder.load_as(group, pointer, true));
        }
        self.builder.concat(&groups)
    }

    /// The chunks of a group's lanes, in as many vectors as a chunk has words. The lower halves of
    /// those have the first half of the lanes, in order.
    fn load_chunks(&mut self, pointers: &[LlvmValue], word: Ty, chunk: Chunk) -> Vec<LlvmValue> {
        let chunk_bits = chunk.words * word.bits();
        let per_half = (8 * HALF_BYTES / chunk_bits) as usize;
        let (lower, upper) = pointers.split_at(pointers.len() / 2);
        let mut vectors = Vec::new();
        for (lower, upper) in lower.chunks(per_half).zip(upper.chunks(per_half)) {
            let ty = if per_half == 1 { word.times(chunk.words) } else { Ty::int(chunk_bits) };
            let mut loaded = Vec::new();
            for &pointer in lower.iter().chain(upper) {
                let at = self.builder.offset_imm(pointer, chunk.offset);
                loaded.push(self.builder.load(ty, at));
            }
            let joined = match per_half {
                1 => self.builder.concat(&loaded),
                _ => self.builder.vector_of(&loaded),
            };
            vectors.push(self.builder.bitcast(joined, word.times(pointers.len() as u32)));
        }
        vectors
    }

    /// Sorts the vectors of [`Emitter::load_chunks`] into one for each word of a chunk: the even
    /// words are parted from the odd ones, and then each of those likewise.
    fn deinterleave(&mut self, vectors: &[LlvmValue]) -> Vec<LlvmValue> {
        if vectors.len() == 1 {
            return vectors.to_vec();
        }
        let lanes = vectors[0].ty.lanes;
        let half = lanes / 2;
        let [even, odd] = [0, 1].map(|parity| {
            // Each half of the result takes from that half of the first vector, then of the second.
            let source = |place: u32| {
                let word = 2 * (place % half) + parity;
                word / half * lanes + place / half * half + word % half
            };
            let picked: Vec<LlvmValue> = vectors
                .chunks(2)
                .map(|pair| self.builder.shuffle(pair[0], pair[1], lanes, source))
                .collect();
            self.deinterleave(&picked)
        });
        std::iter::zip(even, odd).flat_map(<[LlvmValue; 2]>::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_as_few_and_as_short_as_the_words_allow() {
        let chunks = |offsets: &[i64], word_bytes| -> Vec<(i64, u32)> {
            let found = cover(offsets.iter().copied().collect(), word_bytes);
            found.iter().map(|chunk| (chunk.offset, chunk.words)).collect()
        };
        assert_eq!(chunks(&[0, 4, 8, 12, 16, 20, 24], 4), [(0, 4), (16, 4)]);
        assert_eq!(chunks(&[0, 4, 32, 48, 60], 4), [(0, 2), (32, 1), (48, 4)]);
        assert_eq!(chunks(&[0, 8, 16], 8), [(0, 2), (16, 1)]);
    }
}
