//! Asks for global memory before it is needed. No address is too wild for that.

use crate::emit::Emitter;
use crate::emit::builder::{I64, LlvmValue};
use crate::plan::access::{CACHE_LINE, Prefetch};

/// A loop with no barrier takes less time for a turn than memory does to answer.
const TURNS_AHEAD: u64 = 4;
/// So does a short kernel for a warp. Further ahead, the lines of narrow CTAs push each
/// other out of the cache before their turn.
const SPANS_AHEAD: u32 = 3;
const MIN_BYTES_AHEAD: u32 = 4 * CACHE_LINE;

impl Emitter<'_> {
    /// For an access that covers `span` bytes from each of these pointers.
    pub(super) fn prefetch(&mut self, prefetch: Prefetch, pointers: &[LlvmValue], span: u32) {
        let distances = match prefetch {
            Prefetch::AlongRow => {
                vec![LlvmValue::i64((SPANS_AHEAD * span).max(MIN_BYTES_AHEAD).into())]
            }
            Prefetch::RepeatStep => vec![self.step_since_last_time(pointers[0])],
            Prefetch::NextWarp => {
                let step = self.step_since_last_time(pointers[0]);
                let next_warp = LlvmValue::i64(span.max(CACHE_LINE).into());
                vec![self.builder.mul_imm(step, TURNS_AHEAD), next_warp]
            }
        };
        // What a whole loop or CTA must pass first would not stay in the first level.
        let level = if prefetch == Prefetch::AlongRow { 1 } else { 2 };
        // A row that is not aligned reaches into one more line, which a long row waits for.
        let is_long_row_in_loop = prefetch == Prefetch::NextWarp && span > 2 * CACHE_LINE;
        let span = span + u32::from(is_long_row_in_loop);
        for distance in distances {
            for &pointer in pointers {
                let ahead = self.builder.offset(pointer, distance);
                for line in (0..span).step_by(CACHE_LINE as usize) {
                    let line = self.builder.offset_imm(ahead, line.into());
                    self.builder.prefetch(line, level);
                }
            }
        }
    }

    /// How far a pointer has moved since this warp was last here.
    fn step_since_last_time(&mut self, pointer: LlvmValue) -> LlvmValue {
        // The frame keeps the last address. What it holds at first does no harm.
        let offset = self.map.reserve(size_of::<u64>() as u32);
        let slot = self.in_frame(offset);
        let address = self.builder.ptr_to_int(pointer);
        let last_address = self.builder.load(I64, slot);
        self.builder.store(address, slot);
        self.builder.sub(address, last_address)
    }
}
