//! Loops of scalar code over a warp's lanes.
//!
//! Vectors pass to and from them through scratch arrays, as loading a lane from there is faster
//! than taking it out of a register.

use softwarp_ir::Value;
use softwarp_machine::FULL;

use super::builder::{LlvmValue, Predicate, Ty};
use super::{Emitter, LANES};

/// The lanes in a turn of an unrolled loop over a whole warp.
const UNROLLED_LANES: u64 = 8;
/// In a kernel of more instructions, the time to compile those loops would count for more.
const MAX_SIZE_TO_UNROLL: usize = 600;

/// A value as a loop over lanes reads it.
#[derive(Clone, Copy)]
pub(super) enum LaneSource {
    Same(LlvmValue),
    /// An array with an element of this type for each lane.
    Array(LlvmValue, Ty),
}

impl Emitter<'_> {
    /// A loop whose state starts at `first`, which is not 0, and is then what `body` makes of it.
    fn repeat_until_zero(
        &mut self,
        first: LlvmValue,
        body: impl FnOnce(&mut Self, LlvmValue) -> LlvmValue,
    ) {
        let before = self.builder.current_block();
        let header = self.builder.create_block();
        let latch = self.builder.create_block();
        let after = self.builder.create_block();
        let next = self.builder.declare(first.ty);
        self.builder.jump(header);

        self.builder.switch_to_block(header);
        let state = self.builder.phi(&[(first, before), (next, latch)]);
        let result = self.cold_path(|emitter| body(emitter, state));
        self.builder.jump(latch);

        self.builder.switch_to_block(latch);
        self.builder.bind(next, result);
        let goes_on = self.builder.icmp_imm(Predicate::Ne, next, 0);
        self.builder.branch(goes_on, header, after);
        self.builder.switch_to_block(after);
    }

    /// Runs `body` for each group of `group` lanes. It gets the number of the group's first lane
    /// less [`LANES`], in 64 bits: that count goes up to 0, and so is its own test.
    pub(super) fn for_each_group(&mut self, group: u64, body: impl FnOnce(&mut Self, LlvmValue)) {
        self.repeat_until_zero(LlvmValue::i64(u64::from(LANES).wrapping_neg()), |e, count| {
            body(e, count);
            e.builder.add_imm(count, group)
        });
    }

    /// Runs `body` for each lane of a mask that is not empty, from the lowest. It gets the lane's
    /// number, in 64 bits.
    pub(super) fn for_each_lane(
        &mut self,
        mask: LlvmValue,
        body: impl FnOnce(&mut Self, LlvmValue),
    ) {
        self.repeat_until_zero(mask, |e, lanes_left| {
            let lane = e.builder.lowest_lane(lanes_left);
            let lane = e.builder.zext_or_trunc(lane, 64);
            body(e, lane);
            let lower = e.builder.sub_imm(lanes_left, 1);
            e.builder.and(lanes_left, lower)
        });
    }

    /// The same for the active lanes and a short body, which a whole warp runs unrolled.
    pub(super) fn for_each_active_lane(&mut self, body: impl Fn(&mut Self, LlvmValue)) {
        if self.plan.function.size() > MAX_SIZE_TO_UNROLL {
            return self.for_each_lane(self.mask, body);
        }
        let whole = |e: &mut Self| {
            e.for_each_group(UNROLLED_LANES, |e, count| {
                for index in 0..UNROLLED_LANES {
                    let lane = e.builder.add_imm(count, u64::from(LANES) + index);
                    body(e, lane);
                }
            });
            Vec::new()
        };
        let partial = |e: &mut Self| {
            e.for_each_lane(e.mask, &body);
            Vec::new()
        };
        let is_whole = self.builder.icmp_imm(Predicate::Eq, self.mask, FULL.into());
        self.either(is_whole, whole, partial);
    }

    /// Puts a vector in the scratch array with this number.
    pub(super) fn spill(&mut self, vector: LlvmValue, array: usize) -> LaneSource {
        let pointer = self.builder.scratch(array);
        self.builder.store(vector, pointer);
        LaneSource::Array(pointer, vector.ty.to_int().element())
    }

    /// The same for a value that is no predicate, unless it is uniform.
    pub(super) fn lane_source(&mut self, value: Value, array: usize) -> LaneSource {
        if self.shape(value).is_uniform() {
            return LaneSource::Same(self.base(value, 0));
        }
        let vector = self.vector(value);
        self.spill(vector, array)
    }

    pub(super) fn read_lane(&mut self, source: LaneSource, lane: LlvmValue) -> LlvmValue {
        match source {
            LaneSource::Same(value) => value,
            LaneSource::Array(array, ty) => {
                let pointer = self.builder.element(ty, array, lane);
                self.builder.load(ty, pointer)
            }
        }
    }

    /// Sets one lane of the scratch array with this number.
    pub(super) fn write_lane(&mut self, array: usize, lane: LlvmValue, value: LlvmValue) {
        let array = self.builder.scratch(array);
        let pointer = self.builder.element(value.ty, array, lane);
        self.builder.store(value, pointer);
    }
}
