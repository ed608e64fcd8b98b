//! Accesses with an address for each lane.
//!
//! The addresses become 32-bit offsets from one start, which take half the registers and can be
//! tested in vector code. Then the processor gathers, or Rust moves the data.

use super::Transfer;
use crate::emit::builder::{Intrinsic, LlvmValue};
use crate::emit::calls::Frequency;
use crate::emit::{Emitter, LANES, SHARED, x86};
use crate::plan::access::{Offsets, Scattered};
use crate::range::MAX_REACH_IN_ROW;
use crate::target::Architecture;

/// A warp's addresses.
struct Located {
    start: LlvmValue,
    /// In bytes, with a sign.
    offsets: LlvmValue,
    /// All must hold, for the active lanes' accesses to be valid and their offsets right.
    checks: Vec<LlvmValue>,
}

impl Emitter<'_> {
    pub(super) fn scattered(
        &mut self,
        transfer: &Transfer,
        scattered: Scattered,
    ) -> Vec<LlvmValue> {
        match scattered {
            Scattered::Gather(offsets) => {
                let located = self.locate(transfer, offsets);
                self.checked(&located.checks, transfer, |e| vec![e.gather(transfer, &located)])
            }
            Scattered::Prechecked(offsets) => {
                let located = self.locate(transfer, offsets);
                self.checked(&located.checks, transfer, |e| e.prechecked(transfer, &located))
            }
            Scattered::Handler | Scattered::General => {
                self.transfer_in_rust(transfer, Frequency::Hot)
            }
        }
    }

    fn gather(&mut self, transfer: &Transfer, located: &Located) -> LlvmValue {
        let active = (!self.all_active()).then(|| self.active());
        let words = self.gather_words(located.start, located.offsets, active);
        match transfer.element().bits() {
            32 => words,
            bits => self.builder.and_imm(words, (1 << bits) - 1),
        }
    }

    /// A word for each lane, or for those `wanted` and 0 for the rest.
    pub(in crate::emit) fn gather_words(
        &mut self,
        start: LlvmValue,
        offsets: LlvmValue,
        wanted: Option<LlvmValue>,
    ) -> LlvmValue {
        match self.plan.target.architecture {
            Architecture::X86_64 => x86::gather_words(&mut self.builder, start, offsets, wanted),
        }
    }

    fn prechecked(&mut self, transfer: &Transfer, located: &Located) -> Vec<LlvmValue> {
        let mut offsets = located.offsets;
        if transfer.is_load() && !self.all_active() {
            // The handlers load in every lane, so the idle ones repeat one that is active.
            let active = self.active();
            let valid = self.first_active(offsets);
            let valid = self.builder.splat(valid, LANES);
            offsets = self.builder.select(active, offsets, valid);
        }
        let inst = transfer.inst;
        self.call_prechecked(inst.op, (located.start, offsets), transfer.values(), &inst.results)
    }

    fn locate(&mut self, transfer: &Transfer, offsets: Offsets) -> Located {
        let mut checks = Vec::new();
        match offsets {
            Offsets::Shared { proven } => {
                let addresses = self.vector(transfer.address());
                let addresses = self.builder.integer(addresses);
                let offsets = self.builder.add_imm(addresses, transfer.offset());
                if !proven {
                    checks.push(self.check_shared_lanes(transfer, offsets));
                }
                Located { start: SHARED, offsets, checks }
            }
            Offsets::Strided { step } => {
                let starts = self.check_global_rows(transfer, step, &mut checks);
                let offsets = self.row_offsets(&starts, step, &mut checks);
                Located { start: self.builder.int_to_ptr(starts[0]), offsets, checks }
            }
            Offsets::Indexed { signed, scale } => self.locate_indexed(transfer, signed, scale),
        }
    }

    /// Each lane's distance from the first row's start, if lanes are `step` apart along each row.
    fn row_offsets(
        &mut self,
        starts: &[LlvmValue],
        step: u32,
        checks: &mut Vec<LlvmValue>,
    ) -> LlvmValue {
        let mut gaps = vec![LlvmValue::i32(0)];
        for &start in &starts[1..] {
            let gap = self.builder.sub(start, starts[0]);
            checks.push(self.check_row_gap(gap));
            gaps.push(self.builder.zext_or_trunc(gap, 32));
        }
        self.ramp(&gaps, step.into())
    }

    /// Finds the range of valid indices for each base in scalar code, which is the same for every
    /// access to one array. The lanes then need only two comparisons.
    fn locate_indexed(&mut self, transfer: &Transfer, signed: bool, scale: u32) -> Located {
        let access = transfer.access;
        let rows = transfer.layout.bases();
        let max_reach = if rows == 1 { i32::MAX as u64 } else { MAX_REACH_IN_ROW };
        let max_index = LlvmValue::i64(max_reach / u64::from(scale));
        let elements_in = |e: &mut Self, bytes: LlvmValue| {
            let elements = e.builder.udiv_imm(bytes, scale.into());
            let elements = e.builder.intrinsic(Intrinsic::UMin, &[elements, max_index]);
            e.builder.zext_or_trunc(elements, 32)
        };

        let mut checks = Vec::new();
        let range = self.global_range(access.bytes(), &mut checks);
        let mut bases = Vec::new();
        let mut least = Vec::new();
        let mut greatest = Vec::new();
        for row in 0..rows {
            let base = self.builder.add_imm(transfer.base(row), transfer.offset());
            checks.extend(self.check_alignment(
                base,
                transfer.address(),
                access.offset,
                access.bytes(),
            ));
            let bytes_below = self.distance(range, base);
            checks.push(self.check_distance(range, bytes_below, 1));
            let bytes_above = self.builder.sub(range.last, bytes_below);
            // An unsigned index that looks negative is too large, so 0 is the least for those.
            let zero = LlvmValue::i32(0);
            least.push(if signed {
                let below = elements_in(self, bytes_below);
                self.builder.sub(zero, below)
            } else {
                zero
            });
            greatest.push(elements_in(self, bytes_above));
            bases.push(base);
        }

        let indices = self.builder.integer(transfer.index(0));
        checks.push(self.check_indices(indices, &least, &greatest));
        let gaps = self.row_offsets(&bases, 0, &mut checks);
        let scaled = self.builder.mul_imm(indices, scale.into());
        let offsets = self.builder.add(scaled, gaps);
        Located { start: self.builder.int_to_ptr(bases[0]), offsets, checks }
    }
}
