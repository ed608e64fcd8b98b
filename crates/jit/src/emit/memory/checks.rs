//! Every test of range and alignment that compiled code makes. Each gives an `i1` that must hold.
//!
//! They are `softwarp_machine::access::ValidRange` in LLVM's terms, with no sum that can wrap.

use super::Transfer;
use crate::emit::builder::{I32, I64, Intrinsic, LlvmValue, Predicate, Reduction};
use crate::emit::{Emitter, LANES, field};
use crate::range::{MAX_ROW_GAP, MIN_GLOBAL_SIZE};
use softwarp_ir::Value;
use softwarp_ir::analysis::{Indexed, Shape};

/// Device memory, as an access of a certain extent sees it.
#[derive(Clone, Copy)]
pub(super) struct GlobalRange {
    pub start: LlvmValue,
    /// The greatest distance from the start at which the extent fits.
    pub last: LlvmValue,
}

impl Emitter<'_> {
    /// Whether all hold, unless there are none.
    pub(super) fn all_of(&mut self, checks: &[LlvmValue]) -> Option<LlvmValue> {
        checks.iter().copied().reduce(|all, check| self.builder.and(all, check))
    }

    /// Whether `address` is a multiple of `bytes`, unless that is known. It is `value` plus
    /// `offset` in some lane, give or take multiples of `bytes`.
    pub(super) fn check_alignment(
        &mut self,
        address: LlvmValue,
        value: Value,
        offset: i32,
        bytes: u32,
    ) -> Option<LlvmValue> {
        if self.plan.bound(value).is_aligned(offset, bytes) {
            return None;
        }
        let low_bits = self.builder.and_imm(address, (bytes - 1).into());
        Some(self.builder.icmp_imm(Predicate::Eq, low_bits, 0))
    }

    /// Device memory for an access of `extent` bytes. If it may be too small, adds a check of that.
    pub(super) fn global_range(&mut self, extent: u32, checks: &mut Vec<LlvmValue>) -> GlobalRange {
        let start = self.invariant(I64, field!(memory_start));
        let size = self.invariant(I64, field!(memory_size));
        if u64::from(extent) > MIN_GLOBAL_SIZE {
            checks.push(self.builder.icmp_imm(Predicate::Uge, size, extent.into()));
        }
        GlobalRange { start, last: self.builder.sub_imm(size, extent.into()) }
    }

    /// How far an address is into device memory. One before the start wraps round, to very far.
    pub(super) fn distance(&mut self, range: GlobalRange, address: LlvmValue) -> LlvmValue {
        self.builder.sub(address, range.start)
    }

    /// Whether the range's extent fits at this distance, which is a multiple of `alignment`.
    pub(super) fn check_distance(
        &mut self,
        range: GlobalRange,
        distance: LlvmValue,
        alignment: u32,
    ) -> LlvmValue {
        if alignment == 1 {
            return self.builder.icmp(Predicate::Ule, distance, range.last);
        }
        // Memory starts aligned, so rotating the low bits to the top makes a misaligned address a
        // distant one, and one comparison does both tests.
        let power = u64::from(alignment.ilog2());
        let rotation = [distance, distance, LlvmValue::i64(power)];
        let rotated = self.builder.intrinsic(Intrinsic::FunnelShiftRight, &rotation);
        let limit = self.builder.lshr_imm(range.last, power);
        self.builder.icmp(Predicate::Ule, rotated, limit)
    }

    /// The first address in each row of a global access whose lanes are `step` bytes apart. Adds
    /// the checks that each row is valid as a whole.
    pub(super) fn check_global_rows(
        &mut self,
        transfer: &Transfer,
        step: u32,
        checks: &mut Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        let range = self.global_range(transfer.layout.row_span(step, transfer.extent), checks);
        let mut addresses = Vec::new();
        for row in 0..transfer.layout.bases() {
            let mut address = transfer.base(row);
            if let Shape::Indexed(indexed) = transfer.layout.shape {
                let index = transfer.index(row);
                checks.push(self.check_no_wrap(index, indexed));
                address = self.indexed_address(address, index, indexed);
            }
            let address = self.builder.add_imm(address, transfer.offset());
            let distance = self.distance(range, address);
            checks.push(self.check_distance(range, distance, transfer.alignment()));
            addresses.push(address);
        }
        addresses
    }

    /// Whether a strided 32-bit index gets from `first` to the end of its row without wrapping.
    fn check_no_wrap(&mut self, first: LlvmValue, indexed: Indexed) -> LlvmValue {
        let stride = indexed.stride.expect("an index with a step has a stride");
        let reach = stride * i64::from(self.row() - 1);
        if reach.unsigned_abs() > u32::MAX.into() {
            return LlvmValue::bool(false);
        }
        // The last index is `first + reach`, which must not pass the end that it moves towards.
        let (predicate, end) = match (indexed.signed, reach > 0) {
            (true, true) => (Predicate::Sle, i64::from(i32::MAX)),
            (true, false) => (Predicate::Sge, i64::from(i32::MIN)),
            (false, true) => (Predicate::Ule, i64::from(u32::MAX)),
            (false, false) => (Predicate::Uge, 0),
        };
        self.builder.icmp_imm(predicate, first, (end - reach) as u64)
    }

    /// Whether a row starts near enough to the first for 32-bit offsets, `gap` being the
    /// difference.
    pub(super) fn check_row_gap(&mut self, gap: LlvmValue) -> LlvmValue {
        let centred = self.builder.add_imm(gap, MAX_ROW_GAP);
        self.builder.icmp_imm(Predicate::Ult, centred, 2 * MAX_ROW_GAP)
    }

    /// Whether `extent` bytes at a 32-bit address lie within a space of `size` bytes.
    pub(super) fn check_extent(
        &mut self,
        address: LlvmValue,
        extent: u64,
        size: LlvmValue,
    ) -> LlvmValue {
        let address = self.builder.zext_or_trunc(address, 64);
        let end = self.builder.add_imm(address, extent);
        let size = self.builder.zext_or_trunc(size, 64);
        self.builder.icmp(Predicate::Ule, end, size)
    }

    /// Whether each active lane's transfer is valid in shared memory, given its address.
    pub(super) fn check_shared_lanes(
        &mut self,
        transfer: &Transfer,
        addresses: LlvmValue,
    ) -> LlvmValue {
        let size = self.invariant(I32, field!(shared_size));
        self.check_lanes(transfer, addresses, size)
    }

    /// The same in any space of `size` bytes that has addresses of 32 bits.
    pub(super) fn check_lanes(
        &mut self,
        transfer: &Transfer,
        addresses: LlvmValue,
        size: LlvmValue,
    ) -> LlvmValue {
        // Count in whole accesses. As for a global address, the low bits are rotated to the top.
        let power = u64::from(transfer.alignment().ilog2());
        let beyond_first = LlvmValue::i32(transfer.extent - transfer.alignment());
        let room = self.builder.intrinsic(Intrinsic::USubSat, &[size, beyond_first]);
        let addresses = self.builder.add_imm(addresses, transfer.offset());
        let bound = self.plan.bound(transfer.address());
        let (numbers, count) = if bound.is_aligned(transfer.offset, transfer.alignment()) {
            (addresses, self.builder.and_imm(room, u64::MAX << power))
        } else {
            let addresses = self.builder.integer(addresses);
            let rotation = [addresses, addresses, addresses.like(power)];
            let rotated = self.builder.intrinsic(Intrinsic::FunnelShiftRight, &rotation);
            (rotated, self.builder.lshr_imm(room, power))
        };
        let count = self.builder.splat(count, LANES);
        let outside = self.builder.icmp(Predicate::Uge, numbers, count);
        self.in_no_active_lane(outside)
    }

    /// Whether the range's extent fits at each lane's distance, which is a multiple of `alignment`.
    pub(super) fn check_distances(
        &mut self,
        range: GlobalRange,
        distances: LlvmValue,
        alignment: u32,
    ) -> LlvmValue {
        // A distance fits just if neither it nor the room beyond it is negative.
        let low_bits = u64::from(alignment - 1);
        let last = self.builder.and_imm(range.last, !low_bits);
        let last = self.builder.splat(last, LANES);
        let room = self.builder.sub(last, distances);
        let bits = self.builder.or(distances, room);
        let all_bits = self.builder.reduce(Reduction::Or, bits);
        let bad_bits = self.builder.and_imm(all_bits, 1 << 63 | low_bits);
        self.builder.icmp_imm(Predicate::Eq, bad_bits, 0)
    }

    /// Whether each active lane's index, read as signed, is between the ends given for its row.
    pub(super) fn check_indices(
        &mut self,
        indices: LlvmValue,
        least: &[LlvmValue],
        greatest: &[LlvmValue],
    ) -> LlvmValue {
        let least = self.ramp(least, 0);
        let greatest = self.ramp(greatest, 0);
        let below = self.builder.icmp(Predicate::Slt, indices, least);
        let above = self.builder.icmp(Predicate::Sgt, indices, greatest);
        let outside = self.builder.or(below, above);
        self.in_no_active_lane(outside)
    }
}
