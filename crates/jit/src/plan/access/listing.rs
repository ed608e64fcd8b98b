//! The plan's choices as text, for `SOFTWARP_LISTINGS`.

use std::fmt::Write;

use softwarp_ir::analysis::Geometry;
use softwarp_ir::{Access, Inst, Kernel, Op};
use softwarp_machine::Simd;

use super::{Accesses, Choice, SharedGroup};
use crate::plan::Plan;
use crate::target::Target;

impl Accesses {
    pub(super) fn listing(&self, plan: &Plan) -> String {
        let mut text = String::new();
        for (&(block, index), Choice { strategy, reasons, .. }) in &self.choices {
            let inst = &plan.function.blocks[block].insts[index];
            let line = plan.kernel.info.locations.ptx_line(inst.loc);
            let _ = write!(text, "line {line}, {block}: {}: {strategy}", describe(inst));
            for reason in reasons {
                let _ = write!(text, "; {reason}");
            }
            text.push('\n');
        }
        for (number, SharedGroup { address, start, end, proven, .. }) in
            self.groups.iter().enumerate()
        {
            let check = if *proven { "proven" } else { "tested" };
            let _ = writeln!(text, "group {number}: {start}..{end} from {address}, {check}");
        }
        for header in plan.function.blocks.keys() {
            let _ = match plan.serial_loops.get(&header) {
                Some(Ok(serial)) => writeln!(text, "{header}: serial up to {}", serial.max_lanes),
                Some(Err(obstacle)) => writeln!(text, "{header}: not serial, as it {obstacle}"),
                None => Ok(()),
            };
        }
        text
    }
}

/// A line for each access and each group of a specialised kernel, for those who tune it.
pub fn listing(kernel: &Kernel, geometry: Geometry, simd: Simd) -> String {
    let plan = Plan::new(kernel, geometry, Target::of(simd));
    Accesses::new(&plan).listing(&plan)
}

fn describe(inst: &Inst) -> String {
    let verb = match inst.op {
        Op::Load(_) => "load",
        Op::Store(_) => "store",
        Op::Atomic(..) => "atomic",
        _ => "texture",
    };
    match inst.op.access() {
        Some(Access { space, size, count, .. }) => {
            format!("{verb} {count}x{size} bytes, {space:?} {}", inst.args[0])
        }
        None => format!("{verb} {}", inst.args[0]),
    }
}
