//! The loads and stores of one lane, for the serial form of a loop.

use smallvec::smallvec;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Inst, Space, Value};
use softwarp_machine::access::local::WORD_BYTES;

use super::Transfer;
use crate::emit::builder::{I32, I64, LlvmValue};
use crate::emit::calls::{Frequency, Operand};
use crate::emit::{Emitter, SHARED, field};
use crate::layout::ValueLayout;
use crate::plan::access::{Regular, Strategy};
use crate::run::Task;

impl<'a> Emitter<'a> {
    /// Makes the access at hand for one lane, which is the only one in the mask. `scalar` gives
    /// that lane's operands.
    ///
    /// Gives the results, which are those of all the loads in its bundle.
    pub(in crate::emit) fn transfer_for_lane(
        &mut self,
        lane: LlvmValue,
        scalar: &dyn Fn(Value) -> LlvmValue,
    ) -> Vec<(Value, LlvmValue)> {
        let strategy = self.strategy();
        if strategy == Strategy::Bundled {
            return Vec::new();
        }
        let members = self.members();
        let address = members[0].args[0];
        let layout = self.scalar_layout(address);
        let transfer = Transfer::new(members, layout, smallvec![scalar(address)]);
        let values = match strategy {
            Strategy::Regular(Regular::Param { offset }) => self.param(&transfer, offset),
            _ => self.checked_for_lane(&transfer, lane, scalar),
        };
        transfer.results().zip(values).collect()
    }

    fn scalar_layout(&self, value: Value) -> ValueLayout {
        ValueLayout { shape: Shape::UNIFORM, ..self.layout(value) }
    }

    fn checked_for_lane(
        &mut self,
        transfer: &Transfer,
        lane: LlvmValue,
        scalar: &dyn Fn(Value) -> LlvmValue,
    ) -> Vec<LlvmValue> {
        let in_rust = |e: &mut Self| {
            let calls = transfer.members.iter().map(|inst| e.run_for_lane(inst, scalar));
            calls.collect::<Vec<_>>().concat()
        };
        let mut checks = Vec::new();
        let Some(pointer) = self.pointer_for_lane(transfer, lane, &mut checks) else {
            return in_rust(self);
        };
        let placements = transfer.placements(transfer.access.space == Space::Local);
        let compiled = |e: &mut Self| {
            if transfer.is_load() {
                return placements.iter().map(|at| e.load_element(transfer, pointer, at)).collect();
            }
            let values = transfer.members.iter().flat_map(|inst| &inst.args[1..]);
            for (placement, &value) in placements.iter().zip(values) {
                e.store_element(transfer, pointer, placement, scalar(value));
            }
            Vec::new()
        };
        let holds = self.all_of(&checks).expect("the range is checked");
        self.either(holds, compiled, in_rust)
    }

    /// A pointer to the lane's first byte, with the checks that must hold for its use.
    fn pointer_for_lane(
        &mut self,
        transfer: &Transfer,
        lane: LlvmValue,
        checks: &mut Vec<LlvmValue>,
    ) -> Option<LlvmValue> {
        let space = transfer.access.space;
        if self.plan.is_global(space, transfer.address()) {
            let address = self.check_global_rows(transfer, 0, checks)[0];
            return Some(self.builder.int_to_ptr(address));
        }
        let size = match space {
            Space::Shared => self.invariant(I64, field!(shared_size)),
            Space::Local => self.invariant(I32, field!(local_size)),
            _ => return None,
        };
        let address = self.builder.add_imm(transfer.base(0), transfer.offset());
        let alignment = transfer.alignment();
        checks.extend(self.check_alignment(
            address,
            transfer.address(),
            transfer.offset,
            alignment,
        ));
        checks.push(self.check_extent(address, transfer.extent.into(), size));
        let address = self.builder.zext_or_trunc(address, 64);
        if space == Space::Shared {
            return Some(self.builder.offset(SHARED, address));
        }
        let rows = self.local_row(LlvmValue::i32(0));
        let column = self.builder.mul_imm(lane, WORD_BYTES.into());
        let own = self.builder.offset(rows, column);
        let offset = self.local_offset(address, alignment);
        Some(self.builder.offset(own, offset))
    }

    /// Has Rust make an access for the lane, or report its fault.
    fn run_for_lane(&mut self, inst: &Inst, scalar: &dyn Fn(Value) -> LlvmValue) -> Vec<LlvmValue> {
        let operand = |&arg: &Value| (self.scalar_layout(arg), smallvec![scalar(arg)]);
        let args: Vec<Operand> = inst.args.iter().map(operand).collect();
        let results: Vec<ValueLayout> =
            inst.results.iter().map(|&result| self.scalar_layout(result)).collect();
        self.call_with_layouts(Task::Run(inst.op, inst.loc), &args, &results, Frequency::Cold)
    }
}
