//! Accesses whose addresses are tested at run time for a stride that the analysis has lost.

use super::Transfer;
use crate::emit::builder::{LlvmValue, Predicate};
use crate::emit::calls::Frequency;
use crate::emit::values::Parts;
use crate::emit::{Emitter, LANES};
use crate::layout::ValueLayout;
use crate::plan::access::{Regular, Scattered};
use smallvec::smallvec;
use softwarp_ir::analysis::{Indexed, Linear, Shape};

impl Emitter<'_> {
    pub(super) fn speculated(
        &mut self,
        transfer: &Transfer,
        shape: Shape,
        then: Regular,
        otherwise: Option<Scattered>,
    ) -> Vec<LlvmValue> {
        let (holds, parts) = self.test_shape(transfer, shape);
        let layout = ValueLayout { shape, ..transfer.layout };
        let shaped = Transfer { layout, parts, ..transfer.clone() };
        self.either(
            holds,
            |e| e.regular(&shaped, then),
            |e| match otherwise {
                Some(scattered) => e.scattered(transfer, scattered),
                None => e.transfer_in_rust(transfer, Frequency::Cold),
            },
        )
    }

    /// Whether the active lanes of an address have a shape, and its parts if so.
    fn test_shape(&mut self, transfer: &Transfer, shape: Shape) -> (LlvmValue, Parts) {
        match (transfer.layout.shape, shape) {
            (Shape::Indexed(_), Shape::Indexed(Indexed { stride: Some(stride), .. })) => {
                let (holds, first_index) = self.test_stride(transfer.index(0), stride);
                (holds, smallvec![first_index, transfer.base(0)])
            }
            (Shape::Indexed(indexed), Shape::Linear(Linear { stride: 0, .. })) => {
                let (holds, index) = self.test_stride(transfer.index(0), 0);
                (holds, smallvec![self.indexed_address(transfer.base(0), index, indexed)])
            }
            (Shape::Varying, Shape::Linear(Linear { stride, .. })) => {
                let (holds, base) = self.test_stride(transfer.parts[0], stride);
                (holds, smallvec![base])
            }
            (own, _) => unreachable!("{own:?} is not tested for {shape:?}"),
        }
    }

    /// Whether a vector's active lanes have a stride, and what lane 0 would then hold.
    fn test_stride(&mut self, vector: LlvmValue, stride: i64) -> (LlvmValue, LlvmValue) {
        let emit = |e: &mut Self| {
            // Each lane works out the base, and all must agree with the first that is active.
            let step_of = |lane: u32| (stride as u64).wrapping_mul(lane.into());
            let steps = e.builder.table(vector.ty.to_int(), step_of);
            let bases = e.builder.sub(vector, steps);
            let base = e.first_active(bases);
            let expected = e.builder.splat(base, LANES);
            let differ = e.builder.icmp(Predicate::Ne, bases, expected);
            (e.in_no_active_lane(differ), base)
        };
        self.cached(|segment| &mut segment.addresses.strides, (vector, stride), emit)
    }
}
