//! The interpreter's loop when there is an observer.

use softwarp_ir::Terminator;

use super::Core;
use crate::code::Pc;
use crate::{Interest, Step};

impl Core<'_> {
    pub(super) fn execute_watched(&mut self, mut pc: Pc) {
        let (insts, mut traced) = (&self.code.insts[..], self.paths().traced);
        while let Some(inst) = insts.get(pc) {
            if inst.interest == Interest::None && !traced {
                pc = inst.handler.call(self, inst, pc);
                continue;
            }
            let (here, mask) = (pc, self.mask);
            traced = self.show(here, false);
            pc = inst.handler.call(self, inst, pc);
            if inst.interest == Interest::BeforeAndAfter && pc == here + 1 && self.mask == mask {
                traced = self.show(here, true);
            }
        }
        self.paths_mut().traced = traced;
    }

    /// Shows the observer the instruction at `pc`, and says whether it wants to see all that follow.
    #[inline]
    fn show(&mut self, pc: Pc, done: bool) -> bool {
        let (site, live) = (self.code.sites[pc], self.live());
        let Some(observer) = &mut self.state.observer else { return false };
        let step = Step {
            warp: self.warp,
            mask: self.mask,
            live,
            site,
            code: self.code,
            registers: &self.registers,
        };
        let block = &self.code.kernel.body.blocks[site.block];
        match (block.insts.get(site.index), &block.terminator) {
            (Some(inst), _) if done => observer.after(&step, inst),
            (Some(inst), _) => observer.before(&step, inst),
            (None, Terminator::Return(_) | Terminator::Exit) => true,
            (None, terminator) => observer.leaving(&step, terminator),
        }
    }
}
