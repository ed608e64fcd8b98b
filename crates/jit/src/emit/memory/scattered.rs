//! Accesses with an address for each lane.
//!
//! The addresses are tested in vector code, and become offsets from one start ([`super::locate`]).
//! A loop of scalar instructions then moves the data ([`crate::emit::lanes`]).

use softwarp_ir::{Atomic, Float, Op, Unary};

use super::locate::Located;
use super::{Placement, Transfer};
use crate::emit::builder::{LlvmValue, Ty};
use crate::emit::calls::Frequency;
use crate::emit::lanes::LaneSource;
use crate::emit::{Emitter, LANES, arithmetic};
use crate::plan::access::{Offsets, Scattered, Strategy, Walk};

impl Emitter<'_> {
    pub(super) fn scattered(
        &mut self,
        transfer: &Transfer,
        scattered: Scattered,
    ) -> Vec<LlvmValue> {
        let Scattered::Inline { offsets, walk } = scattered else {
            return self.transfer_in_rust(transfer, Frequency::Hot);
        };
        let located = self.locate(transfer, offsets);
        if let Offsets::Strided { step, prefetch: Some(prefetch) } = offsets {
            self.prefetch(prefetch, &[located.start], step * LANES);
        }
        let is_local = offsets == Offsets::Local;
        self.checked(&located.checks, transfer, |e| match (walk, transfer.members[0].op) {
            (Walk::Groups, _) => e.gather_members(transfer, &located, is_local),
            (Walk::Lanes, Op::Load(_)) => e.load_by_lanes(transfer, &located, is_local),
            (Walk::Lanes, Op::Atomic(op, _)) => e.update_by_lanes(transfer, &located, op),
            (Walk::Lanes, _) => e.store_by_lanes(transfer, &located, is_local),
        })
    }

    /// A pointer to the first byte of a lane's transfer.
    pub(super) fn lane_pointer(
        &mut self,
        start: LlvmValue,
        offsets: LaneSource,
        lane: LlvmValue,
    ) -> LlvmValue {
        let offset = self.read_lane(offsets, lane);
        self.builder.offset(start, offset)
    }

    /// One lane's element, extended to the width of its value.
    pub(super) fn load_element(
        &mut self,
        transfer: &Transfer,
        pointer: LlvmValue,
        placement: &Placement,
    ) -> LlvmValue {
        let width = transfer.access.element().bits();
        let mut parts = Vec::new();
        for (&offset, index) in placement.offsets.iter().zip(0..) {
            let at = self.builder.offset_imm(pointer, offset);
            let part = self.builder.load_as(placement.part, at, transfer.is_volatile());
            let part = self.builder.zext_loaded(part, width);
            parts.push(self.builder.shl_imm(part, index * u64::from(placement.part.bits())));
        }
        parts.into_iter().reduce(|low, high| self.builder.or(low, high)).expect("it has parts")
    }

    /// The inverse of [`Emitter::load_element`].
    pub(super) fn store_element(
        &mut self,
        transfer: &Transfer,
        pointer: LlvmValue,
        placement: &Placement,
        element: LlvmValue,
    ) {
        for (&offset, index) in placement.offsets.iter().zip(0..) {
            let part = self.builder.lshr_imm(element, index * u64::from(placement.part.bits()));
            let part = self.builder.zext_or_trunc(part, placement.part.bits());
            let at = self.builder.offset_imm(pointer, offset);
            self.builder.store_as(part, at, transfer.is_volatile());
        }
    }

    fn load_by_lanes(
        &mut self,
        transfer: &Transfer,
        located: &Located,
        is_local: bool,
    ) -> Vec<LlvmValue> {
        let placements = transfer.placements(is_local);
        let offsets = self.spill(located.offsets, 0);
        self.for_each_lane(self.mask, |e, lane| {
            let pointer = e.lane_pointer(located.start, offsets, lane);
            for (placement, array) in placements.iter().zip(1..) {
                let element = e.load_element(transfer, pointer, placement);
                e.write_lane(array, lane, element);
            }
        });
        (1..=placements.len()).map(|array| self.loaded_lanes(transfer, array)).collect()
    }

    /// The elements that a loop over lanes has put in a scratch array.
    fn loaded_lanes(&mut self, transfer: &Transfer, array: usize) -> LlvmValue {
        let pointer = self.builder.scratch(array);
        let lanes = self.builder.load(Ty::of(transfer.access.element()).times(LANES), pointer);
        // The idle lanes hold what was there before, and must be within the bounds too.
        self.narrowed(lanes, transfer.element().bits())
    }

    /// The low bits of each lane.
    pub(super) fn narrowed(&mut self, lanes: LlvmValue, bits: u32) -> LlvmValue {
        if bits < lanes.ty.bits() { self.builder.and_imm(lanes, (1 << bits) - 1) } else { lanes }
    }

    /// Lanes store from the lowest up, so where they collide the highest wins.
    fn store_by_lanes(
        &mut self,
        transfer: &Transfer,
        located: &Located,
        is_local: bool,
    ) -> Vec<LlvmValue> {
        let offsets = self.spill(located.offsets, 0);
        let values = transfer.members.iter().flat_map(|inst| &inst.args[1..]);
        let sources: Vec<LaneSource> =
            values.zip(1..).map(|(&value, array)| self.lane_source(value, array)).collect();
        let store = |e: &mut Self, lane: LlvmValue| {
            let pointer = e.lane_pointer(located.start, offsets, lane);
            for (placement, &source) in transfer.placements(is_local).iter().zip(&sources) {
                let element = e.read_lane(source, lane);
                e.store_element(transfer, pointer, placement, element);
            }
        };
        // Unrolling pays where the loop's own instructions are a large share of a turn.
        if sources.len() == 1 && matches!(self.strategy(), Strategy::Scattered(_)) {
            self.for_each_active_lane(store);
        } else {
            self.for_each_lane(self.mask, store);
        }
        Vec::new()
    }

    /// An atomic in shared memory, which no other host thread touches.
    fn update_by_lanes(
        &mut self,
        transfer: &Transfer,
        located: &Located,
        op: Atomic,
    ) -> Vec<LlvmValue> {
        const OLD_VALUES: usize = 2;
        let is_used = self.plan.used[transfer.members[0].results[0]];
        let offsets = self.spill(located.offsets, 0);
        let operands = self.lane_source(transfer.values()[0], 1);
        self.for_each_active_lane(|e, lane| {
            let pointer = e.lane_pointer(located.start, offsets, lane);
            let operand = e.read_lane(operands, lane);
            let old = e.builder.load(transfer.element(), pointer);
            let new = match op {
                Atomic::Integer(op) => arithmetic::binary(&mut e.builder, op, old, operand),
                Atomic::FAdd => {
                    let sum = arithmetic::float(&mut e.builder, Float::Add, &[old, operand]);
                    arithmetic::unary(&mut e.builder, Unary::Canonical, sum)
                }
                _ => unreachable!("{op:?} has no loop"),
            };
            e.builder.store(new, pointer);
            if is_used {
                e.write_lane(OLD_VALUES, lane, old);
            }
        });
        let unused = LlvmValue::int(transfer.element().times(LANES), 0);
        vec![if is_used { self.loaded_lanes(transfer, OLD_VALUES) } else { unused }]
    }
}
