//! Where each value is kept, and how it becomes a vector.
//!
//! A value is the parts that [`ValueLayout::parts`] lists. One that another block reads goes
//! through variables, which LLVM turns back into registers; one that is live at a barrier is stored
//! in the warp's frame when it is defined.

use super::builder::{I1, I32, LlvmValue, Predicate, Reduction, Ty};
use super::{Emitter, LANES};
use crate::layout::{Part, ValueLayout};
use crate::target::MaskStyle;
use smallvec::{SmallVec, smallvec};
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Block, SecondaryMap, Type, Value};

pub type Parts = SmallVec<[LlvmValue; 2]>;

/// The variables that carry values and masks from block to block.
#[derive(Default)]
pub(super) struct Slots {
    /// For a value that other blocks read: one for each part.
    values: SecondaryMap<Value, Vec<LlvmValue>>,
    /// For a block's parameter: those that edges write it to.
    pub phis: SecondaryMap<Value, Vec<LlvmValue>>,
    /// For a block: the one with the lanes that wait at it.
    pub waiting: SecondaryMap<Block, Option<LlvmValue>>,
    /// Every variable, with what it holds when a warp's turn starts.
    initial: Vec<(LlvmValue, Blank)>,
}

/// What a variable holds while it is empty. It is never `undef`, whose lanes LLVM's x86 back end
/// lets spoil the lanes that are blended over them.
#[derive(Clone, Copy)]
enum Blank {
    Constant(LlvmValue),
    /// Anything, for a variable that is written whole before it is read.
    Arbitrary(Ty),
}

impl Blank {
    fn of(part: Part, blended: bool) -> Blank {
        if blended {
            Blank::Constant(LlvmValue::int(part_type(part), 0))
        } else {
            Blank::Arbitrary(part_type(part))
        }
    }
}

fn part_type(part: Part) -> Ty {
    Ty::of(part.ty).times(if part.vector { LANES } else { 0 })
}

/// Variables and memory.
impl Emitter<'_> {
    /// A variable that holds a constant at the start of each warp's turn.
    pub(super) fn variable(&mut self, initial: LlvmValue) -> LlvmValue {
        let slot = self.builder.alloca(initial.ty);
        self.slots.initial.push((slot, Blank::Constant(initial)));
        slot
    }

    /// Empty variables for a value. `blended` says that some lanes may be written without the rest.
    pub(super) fn variables(&mut self, layout: ValueLayout, blended: bool) -> Vec<LlvmValue> {
        let mut slots = Vec::new();
        for part in layout.parts() {
            let slot = self.builder.alloca(part_type(part));
            self.slots.initial.push((slot, Blank::of(part, blended)));
            slots.push(slot);
        }
        slots
    }

    fn store_blank(&mut self, blank: Blank, slot: LlvmValue) {
        let value = match blank {
            Blank::Constant(constant) => constant,
            Blank::Arbitrary(ty) => self.builder.arbitrary(ty),
        };
        self.builder.store(value, slot);
    }

    /// Gives every variable its first value, at the start of a warp's turn.
    pub(super) fn reset_variables(&mut self) {
        for (slot, blank) in self.slots.initial.clone() {
            self.store_blank(blank, slot);
        }
    }

    /// Ends the life of what a value's variables hold, so that it is not carried round a loop.
    pub(super) fn clear_variables(
        &mut self,
        layout: ValueLayout,
        slots: &[LlvmValue],
        blended: bool,
    ) {
        for (part, &slot) in layout.parts().zip(slots) {
            self.store_blank(Blank::of(part, blended), slot);
        }
    }

    pub(super) fn read_variables(&mut self, layout: ValueLayout, slots: &[LlvmValue]) -> Parts {
        let parts = layout.parts().zip(slots);
        parts.map(|(part, &slot)| self.builder.load(part_type(part), slot)).collect()
    }

    pub(super) fn write_variables(&mut self, slots: &[LlvmValue], parts: &[LlvmValue]) {
        debug_assert_eq!(slots.len(), parts.len());
        for (&part, &slot) in parts.iter().zip(slots) {
            self.builder.store(part, slot);
        }
    }

    /// Reads a value as it lies in a frame or among a call's operands.
    pub(super) fn read_memory(&mut self, layout: ValueLayout, pointer: LlvmValue) -> Parts {
        let mut parts = Parts::new();
        for part in layout.parts() {
            let at = self.builder.offset_imm(pointer, part.offset.into());
            // A predicate takes a whole word in memory.
            let stored_type = if part.ty == Type::Pred { I32 } else { part_type(part) };
            let stored = self.builder.load(stored_type, at);
            parts.push(self.builder.zext_or_trunc(stored, part.ty.bits()));
        }
        parts
    }

    /// The inverse of [`Emitter::read_memory`].
    pub(super) fn write_memory(
        &mut self,
        layout: ValueLayout,
        pointer: LlvmValue,
        parts: &[LlvmValue],
    ) {
        for (part, &value) in layout.parts().zip(parts) {
            let at = self.builder.offset_imm(pointer, part.offset.into());
            let stored = self.builder.zext_or_trunc(value, part.ty.bits().max(32));
            self.builder.store(stored, at);
        }
    }

    /// The value's place in the warp's frame.
    pub(super) fn frame_slot(&mut self, value: Value) -> LlvmValue {
        let offset = self.map.slot(value, self.layout(value));
        self.in_frame(offset)
    }

    /// A pointer into the warp's frame.
    pub(super) fn in_frame(&mut self, offset: u32) -> LlvmValue {
        self.builder.offset_imm(self.warp.frame, offset.into())
    }
}

/// Definitions and uses.
impl Emitter<'_> {
    pub(super) fn define(&mut self, value: Value, parts: Parts) {
        let layout = self.layout(value);
        debug_assert_eq!(parts.len(), layout.parts().count(), "the parts of {value}");
        if self.plan.resident[value] {
            let slot = self.frame_slot(value);
            self.write_memory(layout, slot, &parts);
        } else if self.plan.exported[value] {
            let slots = self.variables(layout, false);
            self.write_variables(&slots, &parts);
            self.slots.values[value] = slots;
        }
        self.segment.values.parts.insert(value, parts);
    }

    /// Defines several values, given all their parts in order.
    pub(super) fn define_all(&mut self, values: &[Value], parts: Vec<LlvmValue>) {
        let mut parts = parts.into_iter();
        for &value in values {
            let count = self.layout(value).parts().count();
            self.define(value, parts.by_ref().take(count).collect());
        }
        debug_assert!(parts.next().is_none(), "too many parts for {values:?}");
    }

    /// Defines a varying value.
    pub(super) fn define_vector(&mut self, value: Value, vector: LlvmValue) {
        let is_predicate = vector.ty.bits() == 1;
        let part = if is_predicate { self.pack(vector) } else { vector };
        self.segment.values.vectors.insert(value, vector);
        self.define(value, smallvec![part]);
    }

    pub(super) fn parts(&mut self, value: Value) -> Parts {
        let layout = self.layout(value);
        if let Some(bits) = self.constant(value) {
            return smallvec![LlvmValue::int(Ty::of(layout.ty), bits)];
        }
        self.cached(|segment| &mut segment.values.parts, value, |e| e.reload(value))
    }

    /// Fills a value's variables from the frame, where a yield point has saved it.
    pub(super) fn restore_value(&mut self, value: Value) {
        let variables = self.slots.values[value].clone();
        // It has none if only a later block defines it, and then no lanes that need it can wait.
        if !variables.is_empty() {
            let slot = self.frame_slot(value);
            let parts = self.read_memory(self.layout(value), slot);
            self.write_variables(&variables, &parts);
        }
    }

    /// Fetches a value that an earlier segment has defined.
    fn reload(&mut self, value: Value) -> Parts {
        let layout = self.layout(value);
        if self.plan.resident[value] {
            let slot = self.frame_slot(value);
            return self.read_memory(layout, slot);
        }
        let slots = self.slots.values[value].clone();
        if slots.is_empty() {
            // A yield point also saves what later blocks read, some of which has no definition yet.
            return layout.parts().map(|part| LlvmValue::int(part_type(part), 0)).collect();
        }
        self.read_variables(layout, &slots)
    }

    /// The base of a linear or indexed value in one row.
    pub(super) fn base(&mut self, value: Value, row: u32) -> LlvmValue {
        self.parts(value)[self.layout(value).base_part(row)]
    }

    /// The index of an indexed value: its vector, or its first in one row.
    pub(super) fn index(&mut self, value: Value, row: u32) -> LlvmValue {
        self.parts(value)[self.layout(value).index_part(row)]
    }

    /// The value in each lane.
    pub(super) fn vector(&mut self, value: Value) -> LlvmValue {
        let emit = |e: &mut Self| {
            let layout = e.layout(value);
            if layout.ty == Type::Pred {
                let bits = e.bits(value);
                e.flags(bits)
            } else {
                let parts = e.parts(value);
                e.spread(layout, &parts)
            }
        };
        self.cached(|segment| &mut segment.values.vectors, value, emit)
    }

    /// A value that is no predicate, in each lane.
    pub(super) fn spread(&mut self, layout: ValueLayout, parts: &[LlvmValue]) -> LlvmValue {
        match layout.shape {
            Shape::Varying => parts[0],
            Shape::Linear(Linear { stride, .. }) => self.ramp(parts, stride),
            Shape::Indexed(indexed) => {
                let (indices, bases) = parts.split_at(layout.indices() as usize);
                let index = match indexed.stride {
                    Some(stride) => self.ramp(indices, stride),
                    None => indices[0],
                };
                let base = self.ramp(bases, 0);
                self.indexed_address(base, index, indexed)
            }
        }
    }

    /// `base + scale × extend(index)`, on scalars or on vectors.
    pub(super) fn indexed_address(
        &mut self,
        base: LlvmValue,
        index: LlvmValue,
        indexed: Indexed,
    ) -> LlvmValue {
        let extended = self.builder.resize(index, 64, indexed.signed);
        let scaled = self.builder.mul_imm(extended, indexed.scale as u64);
        self.builder.add(base, scaled)
    }

    /// A vector that starts each row at its base, and steps along it by `stride`.
    pub(super) fn ramp(&mut self, bases: &[LlvmValue], stride: i64) -> LlvmValue {
        let lanes_per_base = LANES / bases.len() as u32;
        let rows: Vec<LlvmValue> =
            bases.iter().map(|&base| self.builder.splat(base, lanes_per_base)).collect();
        let starts = self.builder.concat(&rows);
        if stride == 0 {
            return starts;
        }
        let row = self.row();
        let step_of = |lane: u32| (stride as u64).wrapping_mul((lane % row).into());
        let steps = self.builder.table(starts.ty.to_int(), step_of);
        self.builder.add(starts, steps)
    }

    /// The value's parts in a shape that is at least as general as its own.
    pub(super) fn reshaped(&mut self, value: Value, to: ValueLayout) -> Parts {
        let rows = 0..to.bases();
        match to.shape {
            Shape::Varying if to.ty == Type::Pred => smallvec![self.bits(value)],
            Shape::Varying => smallvec![self.vector(value)],
            Shape::Linear(_) => rows.map(|row| self.base(value, row)).collect(),
            Shape::Indexed(_) => {
                let mut parts: Parts =
                    (0..to.indices()).map(|row| self.index(value, row)).collect();
                parts.extend(rows.map(|row| self.base(value, row)));
                parts
            }
        }
    }
}

/// Masks.
impl Emitter<'_> {
    /// A predicate as a mask.
    pub(super) fn bits(&mut self, value: Value) -> LlvmValue {
        let layout = self.layout(value);
        let parts = self.parts(value);
        if layout.shape == Shape::Varying {
            return parts[0];
        }
        let mut bits = LlvmValue::i32(0);
        for (&holds, base) in parts.iter().zip(0..) {
            let row_lanes = LlvmValue::i32(layout.lanes_of_base(base));
            let lanes = self.builder.select(holds, row_lanes, LlvmValue::i32(0));
            bits = if base == 0 { lanes } else { self.builder.or(bits, lanes) };
        }
        bits
    }

    /// A mask as a vector of `i1`.
    pub(super) fn flags(&mut self, bits: LlvmValue) -> LlvmValue {
        match self.plan.target.mask_style {
            MaskStyle::Bits => self.builder.bitcast(bits, I1.times(LANES)),
            MaskStyle::Signs | MaskStyle::Lanes => {
                // One shift puts each lane's bit in its sign, and the comparison costs nothing.
                let copies = self.builder.splat(bits, LANES);
                let counts = self.builder.table(copies.ty, |lane| (31 - lane).into());
                let signs = self.builder.shl(copies, counts);
                self.builder.icmp_imm(Predicate::Slt, signs, 0)
            }
        }
    }

    /// A vector of `i1` as a mask.
    fn pack(&mut self, flags: LlvmValue) -> LlvmValue {
        match self.plan.target.mask_style {
            MaskStyle::Bits | MaskStyle::Signs => self.builder.bitcast(flags, I32),
            // For a `bitcast`, LLVM would move the lanes to a scalar register one by one.
            MaskStyle::Lanes => {
                let own_bits = self.builder.table(I32.times(LANES), |lane| 1 << lane);
                let set_bits = self.builder.select(flags, own_bits, own_bits.like(0));
                self.builder.reduce(Reduction::Add, set_bits)
            }
        }
    }

    /// The active lanes as a vector of `i1`.
    pub(super) fn active(&mut self) -> LlvmValue {
        let mask = self.mask;
        self.cached(|segment| &mut segment.values.flags, mask, |e| e.flags(mask))
    }

    /// A vector in the active lanes, and a constant in the others.
    pub(super) fn fill_idle_lanes(&mut self, vector: LlvmValue, bits: u64) -> LlvmValue {
        if self.all_active() {
            return vector;
        }
        let active = self.active();
        self.builder.select(active, vector, vector.like(bits))
    }

    /// What a vector has in the first active lane.
    pub(super) fn first_active(&mut self, vector: LlvmValue) -> LlvmValue {
        let lane =
            if self.all_active() { LlvmValue::i32(0) } else { self.builder.lowest_lane(self.mask) };
        self.builder.extract(vector, lane)
    }

    /// Whether a vector of `i1` is false in all active lanes.
    pub(super) fn in_no_active_lane(&mut self, flags: LlvmValue) -> LlvmValue {
        let bits = self.pack(flags);
        let active = self.builder.and(bits, self.mask);
        self.builder.icmp_imm(Predicate::Eq, active, 0)
    }
}
