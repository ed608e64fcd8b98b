//! Calls from compiled code to Rust, for what is rare, large, or has gone wrong.
//!
//! Operands pass through an array of [`Lanes`], results first. A fault does not unwind: Rust records it, raises the
//! stop flag, and ignores later calls, and the code runs on harmlessly to the next loop or to its end.

use super::text::{PTR, V};
use super::values::Parts;
use super::{Emitter, field};
use crate::layout::Form;
use crate::run::{Site, Task};
use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Inst, Type, Value};
use softwarp_machine::Lanes;

/// Saves every register itself, so that a call that is seldom made costs the code around it nothing. Left to itself,
/// LLVM would clear the upper halves of the vector registers that it has just restored.
const RARE_CALL: &str =
    "define internal preserve_allcc void @rare(ptr %context, ptr %site, i32 %mask) noinline cold nounwind \"target-features\"=\"-vzeroupper\" {
 %handler = load ptr, ptr %site
 call void %handler(ptr %context, ptr %site, i32 %mask)
 ret void
}";

const LOCATED: Form = Form {
    ty: Type::B64,
    shape: Shape::Indexed(Indexed { rows: false, stride: None, signed: true, scale: 1 }),
    row: 32,
};

impl Emitter<'_> {
    /// Has Rust run an instruction.
    pub(super) fn delegate(&mut self, inst: &Inst) {
        let results = self.call(Task::Run(inst.op, inst.loc), &inst.args, &inst.results, false);
        inst.results.iter().zip(results).for_each(|(&result, parts)| self.define(result, parts));
    }

    /// Has Rust do a task, and gives parts in the shapes of `results`.
    pub(super) fn call(
        &mut self,
        task: Task,
        args: &[Value],
        results: &[Value],
        rare: bool,
    ) -> Vec<Parts> {
        self.call_with(task, args, results, rare, None)
    }

    /// Has Rust run an instruction, and gives the parts of all results.
    pub(super) fn call_flat(&mut self, inst: &Inst, rare: bool) -> Vec<V> {
        self.call(Task::Run(inst.op, inst.loc), &inst.args, &inst.results, rare)
            .into_iter()
            .flatten()
            .collect()
    }

    /// `located` stands for the first argument: a vector of offsets, and their start.
    pub(super) fn call_with(
        &mut self,
        task: Task,
        args: &[Value],
        results: &[Value],
        rare: bool,
        located: Option<[V; 2]>,
    ) -> Vec<Parts> {
        let forms = |values: &[Value]| values.iter().map(|&value| self.form(value)).collect();
        let used = results.iter().any(|&result| self.plan.used[result]);
        let site = self.add_site(Site::new(task, forms(args), forms(results), used, self.simd));
        let operand = |e: &mut Self, index: usize| {
            e.t.at(&V::named(PTR, "%operands"), (index * size_of::<Lanes>()) as i64)
        };
        for (index, &arg) in args.iter().enumerate() {
            let (form, parts) = match &located {
                Some(parts) if index == 0 => (LOCATED, parts.iter().cloned().collect()),
                _ => (self.form(arg), self.parts(arg)),
            };
            let pointer = operand(self, results.len() + index);
            self.write_memory(form, &pointer, &parts);
        }
        let sites = self.fixed(PTR, field!(sites));
        let (site, mask) =
            (self.t.at(&sites, (site * size_of::<Site>()) as i64), self.mask.clone());
        if rare {
            self.t.declarations.insert(RARE_CALL.to_owned());
            self.t
                .line(format_args!("call preserve_allcc void @rare(ptr %context, {site}, {mask})"));
        } else {
            let handler = self.t.load_fixed(PTR, &site);
            self.t.line(format_args!("call void {}(ptr %context, {site}, {mask})", handler.name));
        }
        let mut read = |(index, &result): (usize, &Value)| {
            let pointer = operand(self, index);
            self.read_memory(self.form(result), &pointer)
        };
        results.iter().enumerate().map(&mut read).collect()
    }
}
