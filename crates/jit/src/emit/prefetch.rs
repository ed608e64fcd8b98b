//! Asks for memory before it is needed.
//!
//! A GPU hides the wait for memory behind other warps. Here each access remembers, in its warp's frame, the address
//! that it had last time, and prefetches some such steps ahead: later iterations in a loop, else the next block's.

use super::Emitter;
use super::text::{I64, V};
use softwarp_ir::{Op, Value};

const LINE: u32 = 64;

impl Emitter<'_> {
    /// `pointers` are the starts of the rows that `address` reaches, each of `span` bytes.
    pub(super) fn prefetch(&mut self, address: Value, pointers: &[V], span: u32) {
        let plan = self.plan;
        let steps = match plan.flow.innermost(self.place.0) {
            Some(around) if plan.homes[address].is_none_or(|home| !around.contains(home)) => return,
            // At a barrier, all the other warps get their turn before the next iteration.
            Some(around)
                if around
                    .blocks()
                    .flat_map(|block| &plan.function.blocks[block].insts)
                    .any(|inst| matches!(inst.op, Op::Barrier { .. })) =>
            {
                1
            }
            Some(_) => tune("LOOP", 8),
            None => tune("BLK", 1),
        };
        if tune("NEXT", 0) > 0 && steps == tune("LOOP", 8) {
            for pointer in pointers {
                for line in (0..span).step_by(64) {
                    let at = self.t.at(pointer, (span.max(64) + line).into());
                    self.t.intrinsic_effect("prefetch.p0", &[&at, &V::i32(0), &V::i32(2), &V::i32(1)]);
                }
            }
        }
        if steps == 0 {
            return;
        }
        let offset = self.map.reserve(8);
        let (slot, now) = (self.in_frame(offset), self.t.cast("ptrtoint", &pointers[0], I64));
        let before = self.t.load(I64, &slot, false);
        self.t.store(&now, &slot, false);
        let step = self.t.op("sub", &now, &before);
        let distance = self.t.op_imm("mul", &step, steps);
        for pointer in pointers {
            let ahead = self.t.offset(pointer, &distance);
            for line in (0..span).step_by(LINE as usize) {
                let at = self.t.at(&ahead, line.into());
                self.t.intrinsic_effect("prefetch.p0", &[&at, &V::i32(0), &V::i32(tune("LOC", 3) as u32), &V::i32(1)]);
            }
        }
    }
}
pub fn tune(name: &str, default: u64) -> u64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}
