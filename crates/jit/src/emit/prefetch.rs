//! Asks for memory before it is needed, where the processor's own prefetcher cannot see the pattern.

use super::Emitter;
use super::builder::{I64, LlvmValue};
use softwarp_ir::{Binary, Op, Special, Value};

const LINE: u32 = 64;

impl Emitter<'_> {
    /// `pointers` are the starts of the rows that `address` reaches, each of `span` bytes.
    pub(super) fn prefetch(&mut self, address: Value, pointers: &[LlvmValue], span: u32) {
        let plan = self.plan;
        let distance = match plan.flow.innermost(self.place.0) {
            Some(around)
                if plan.defining_block[address].is_none_or(|home| !around.contains(home)) =>
            {
                return;
            }
            Some(around) if plan.barriers.iter().any(|&(block, _)| around.contains(block)) => {
                self.last_step(pointers[0])
            }
            // A warp runs its whole loop, striding through memory, and the next warp then wants what lies just beyond.
            Some(_) if self.row() == 32 => LlvmValue::i64(span.max(LINE).into()),
            None if self.leaps_with_block(address, false, &mut 64) => self.last_step(pointers[0]),
            _ => return,
        };
        for &pointer in pointers {
            let ahead = self.builder.offset(pointer, distance);
            for line in (0..span).step_by(LINE as usize) {
                let at = self.builder.offset_imm(ahead, line.into());
                self.builder.prefetch(at);
            }
        }
    }

    /// How far the access has moved since this warp last made it, be that in an earlier block.
    fn last_step(&mut self, pointer: LlvmValue) -> LlvmValue {
        let offset = self.map.reserve(8);
        let (slot, now) = (self.in_frame(offset), self.builder.ptr_to_int(pointer));
        let before = self.builder.load(I64, slot);
        self.builder.store(now, slot);
        self.builder.sub(now, before)
    }

    /// Whether `%ctaid.x` reaches the value through a factor that is not known, such as a pitch.
    fn leaps_with_block(&self, value: Value, scaled: bool, budget: &mut u32) -> bool {
        let Some(inst) =
            self.plan.definitions[value].filter(|inst| inst.op.is_pure() && *budget > 0)
        else {
            return false;
        };
        *budget -= 1;
        let scaled =
            scaled || inst.op == Op::Binary(Binary::Mul) && self.constant(inst.args[1]).is_none();
        scaled && inst.op == Op::Special(Special::Block(0))
            || inst.args.iter().any(|&arg| self.leaps_with_block(arg, scaled, budget))
    }
}
