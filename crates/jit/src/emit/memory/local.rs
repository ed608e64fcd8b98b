//! Accesses to one local address in all lanes, which are whole rows of the warp's local memory.

use super::Transfer;
use crate::emit::builder::{I32, I64, LlvmValue, PTR};
use crate::emit::{Emitter, LANES, field};
use softwarp_ir::Value;
use softwarp_machine::access::local::{ROW_BYTES, WORD_BYTES};

impl Emitter<'_> {
    pub(super) fn local(&mut self, transfer: &Transfer, proven: bool) -> Vec<LlvmValue> {
        let access = transfer.access;
        let address = self.builder.add_imm(transfer.base(0), transfer.offset());
        let mut checks = Vec::new();
        checks.extend(self.check_alignment(
            address,
            transfer.address(),
            access.offset,
            access.bytes(),
        ));
        if !proven {
            let size = self.invariant(I32, field!(local_size));
            checks.push(self.check_extent(address, access.bytes().into(), size));
        }

        self.checked(&checks, transfer, |e| {
            let first = e.local_row(address);
            let rows: Vec<LlvmValue> = (0..access.bytes() / WORD_BYTES)
                .map(|word| e.builder.offset_imm(first, (word * ROW_BYTES).into()))
                .collect();
            let elements = rows.chunks(usize::from(access.size) / WORD_BYTES as usize);
            if transfer.is_load() {
                return elements.map(|rows| e.load_local(rows)).collect();
            }
            for (&value, rows) in transfer.values().iter().zip(elements) {
                e.store_local(value, rows);
            }
            Vec::new()
        })
    }

    /// A pointer to this warp's row for an address that is a multiple of a word.
    pub(super) fn local_row(&mut self, address: LlvmValue) -> LlvmValue {
        let first_warp = self.invariant(PTR, field!(local));
        let thread_bytes = self.invariant(I32, field!(local_size));
        let builder = &mut self.builder;
        let [thread_bytes, warp, address] =
            [thread_bytes, self.warp.number, address].map(|word| builder.zext_or_trunc(word, 64));
        // The warps' memories follow each other, and each word of a thread's takes a row.
        let expansion = u64::from(ROW_BYTES / WORD_BYTES);
        let earlier = builder.mul(thread_bytes, warp);
        let earlier = builder.mul_imm(earlier, expansion);
        let start = builder.offset(first_warp, earlier);
        let offset = builder.mul_imm(address, expansion);
        builder.offset(start, offset)
    }

    /// Where lane 0 has an address that is a multiple of `alignment`, from the warp's first row.
    pub(super) fn local_offset(&mut self, address: LlvmValue, alignment: u32) -> LlvmValue {
        let expansion = u64::from(ROW_BYTES / WORD_BYTES);
        if alignment >= WORD_BYTES {
            return self.builder.mul_imm(address, expansion);
        }
        let byte = self.builder.and_imm(address, (WORD_BYTES - 1).into());
        let word = self.builder.sub(address, byte);
        let row = self.builder.mul_imm(word, expansion);
        self.builder.add(row, byte)
    }

    /// Values of 64 bits, from their low and their high words.
    pub(super) fn joined_words(&mut self, low: LlvmValue, high: LlvmValue) -> LlvmValue {
        let interleave = |place: u32| place % 2 * LANES + place / 2;
        let pairs = self.builder.shuffle(low, high, 2 * LANES, interleave);
        self.builder.bitcast(pairs, I64.times(LANES))
    }

    /// One element, from a row for each of its words.
    fn load_local(&mut self, rows: &[LlvmValue]) -> LlvmValue {
        let words: Vec<LlvmValue> =
            rows.iter().map(|&row| self.builder.load(I32.times(LANES), row)).collect();
        match words[..] {
            [low, high] => self.joined_words(low, high),
            _ => words[0],
        }
    }

    fn store_local(&mut self, value: Value, rows: &[LlvmValue]) {
        let count = rows.len() as u32;
        let vector = self.vector(value);
        let all_words = self.builder.bitcast(vector, I32.times(LANES * count));
        for (&row, word) in rows.iter().zip(0..) {
            let words = match count {
                1 => all_words,
                _ => self.builder.permute(all_words, LANES, |lane| lane * count + word),
            };
            if self.all_active() {
                self.builder.store(words, row);
            } else {
                let active = self.active();
                self.store_blended(words, row, active);
            }
        }
    }
}
