//! The interpreter's loop when there is an observer.

use softwarp_ir::{Access, Space, Terminator};
use softwarp_machine::Yield;

use super::Core;
use crate::code::Pc;
use crate::{Interest, Step};

#[derive(Clone, Copy)]
enum When {
    Before,
    After,
}

impl Core<'_> {
    pub(super) fn execute_watched(&mut self, mut pc: Pc) {
        let insts = &self.code.insts[..];
        let mut traced = self.paths().traced;
        let interleaves = self.warp.launch.schedule.is_some();
        while let Some(inst) = insts.get(pc) {
            if inst.interest == Interest::None && !traced {
                pc = inst.handler.call(self, inst, pc);
                continue;
            }
            let shown = pc;
            let mask = self.mask;
            traced = self.show(shown, When::Before);
            pc = inst.handler.call(self, inst, pc);
            // An instruction that waited or faulted has no results to show.
            let has_run = pc == shown + 1 && self.mask == mask;
            if inst.interest == Interest::BeforeAndAfter && has_run {
                traced = self.show(shown, When::After);
            }
            if interleaves && has_run && self.ends_turn_after(shown) {
                self.set_aside(pc, mask);
                self.yielded = Some(Yield::Preempted);
                break;
            }
        }
        self.paths_mut().traced = traced;
    }

    #[inline(never)]
    fn ends_turn_after(&mut self, pc: Pc) -> bool {
        let site = self.code.sites[pc];
        let inst = self.code.kernel.body.blocks[site.block].insts.get(site.index);
        let observer = self.state.observer.as_mut().expect("a watched CTA has an observer");
        // Tracing and profiling show more instructions, which must not change the order.
        let is_visible = |access: Access| !matches!(access.space, Space::Local | Space::Param);
        inst.and_then(|inst| inst.op.access()).is_some_and(is_visible) && observer.ends_turn()
    }

    /// Shows the observer the instruction at `pc`, and says whether it wants to see all that
    /// follow.
    #[inline]
    fn show(&mut self, pc: Pc, when: When) -> bool {
        let site = self.code.sites[pc];
        let step = Step {
            warp: self.warp,
            mask: self.mask,
            live: self.live(),
            site,
            code: self.code,
            registers: &self.registers,
        };
        let observer = self.state.observer.as_mut().expect("a watched CTA has an observer");
        let block = &self.code.kernel.body.blocks[site.block];
        match (block.insts.get(site.index), when) {
            (Some(inst), When::Before) => observer.before(&step, inst),
            (Some(inst), When::After) => observer.after(&step, inst),
            (None, _) => match &block.terminator {
                Terminator::Return(_) | Terminator::Exit => true,
                terminator => observer.leaving(&step, terminator),
            },
        }
    }
}
