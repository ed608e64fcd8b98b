//! Turns the addresses of a scattered access into offsets from one start, and tests them.
//!
//! Offsets of 32 bits are preferred, as they take half the registers.

use softwarp_machine::access::local::{MAX_NARROW_ADDRESS, WORD_BYTES};

use super::Transfer;
use crate::emit::builder::{I32, Intrinsic, LlvmValue};
use crate::emit::{Emitter, LANES, SHARED, field};
use crate::plan::access::Offsets;
use crate::range::MAX_REACH_IN_ROW;

/// A warp's addresses.
pub(super) struct Located {
    /// If the checks hold, the transfer would be valid here too.
    pub start: LlvmValue,
    /// In bytes, with a sign.
    pub offsets: LlvmValue,
    /// All must hold, for the active lanes' accesses to be valid and their offsets right.
    pub checks: Vec<LlvmValue>,
}

impl Emitter<'_> {
    pub(super) fn locate(&mut self, transfer: &Transfer, offsets: Offsets) -> Located {
        let mut checks = Vec::new();
        match offsets {
            Offsets::Shared { proven } => {
                let addresses = self.vector(transfer.address());
                let offsets = self.builder.add_imm(addresses, transfer.offset());
                if !proven {
                    checks.push(self.check_shared_lanes(transfer, addresses));
                }
                Located { start: SHARED, offsets, checks }
            }
            Offsets::Strided { step, .. } => {
                let starts = self.check_global_rows(transfer, step, &mut checks);
                let offsets = self.row_offsets(&starts, step, &mut checks);
                Located { start: self.builder.int_to_ptr(starts[0]), offsets, checks }
            }
            Offsets::Indexed { signed, scale } => self.locate_indexed(transfer, signed, scale),
            Offsets::Wide => self.locate_wide(transfer),
            Offsets::Local => self.locate_local(transfer),
        }
    }

    fn locate_wide(&mut self, transfer: &Transfer) -> Located {
        let mut checks = Vec::new();
        let range = self.global_range(transfer.extent, &mut checks);
        let origin = self.builder.sub_imm(range.start, transfer.offset());
        let origin = self.builder.splat(origin, LANES);
        let addresses = self.vector(transfer.address());
        let offsets = self.builder.sub(addresses, origin);
        let offsets = self.fill_idle_lanes(offsets, 0);
        checks.push(self.check_distances(range, offsets, transfer.alignment()));
        Located { start: self.builder.int_to_ptr(range.start), offsets, checks }
    }

    fn locate_local(&mut self, transfer: &Transfer) -> Located {
        let size = self.invariant(I32, field!(local_size));
        let limit = LlvmValue::i32(MAX_NARROW_ADDRESS);
        let size = self.builder.intrinsic(Intrinsic::UMin, &[size, limit]);
        let addresses = self.vector(transfer.address());
        let checks = vec![self.check_lanes(transfer, addresses, size)];

        let addresses = self.builder.add_imm(addresses, transfer.offset());
        let in_first_lane = self.local_offset(addresses, transfer.alignment());
        let columns = self.builder.table(I32.times(LANES), |lane| (lane * WORD_BYTES).into());
        let offsets = self.builder.add(in_first_lane, columns);
        Located { start: self.local_row(LlvmValue::i32(0)), offsets, checks }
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
        let rows = transfer.layout.bases();
        let max_reach = if rows == 1 { i32::MAX as u64 } else { MAX_REACH_IN_ROW };
        let max_index = LlvmValue::i64(max_reach / u64::from(scale));
        let elements_in = |e: &mut Self, bytes: LlvmValue| {
            let elements = e.builder.udiv_imm(bytes, scale.into());
            let elements = e.builder.intrinsic(Intrinsic::UMin, &[elements, max_index]);
            e.builder.zext_or_trunc(elements, 32)
        };

        let mut checks = Vec::new();
        let range = self.global_range(transfer.extent, &mut checks);
        let mut bases = Vec::new();
        let mut least = Vec::new();
        let mut greatest = Vec::new();
        for row in 0..rows {
            let base = self.builder.add_imm(transfer.base(row), transfer.offset());
            checks.extend(self.check_alignment(
                base,
                transfer.address(),
                transfer.offset,
                transfer.alignment(),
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
