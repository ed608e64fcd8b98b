//! Calls from compiled code to Rust, for what is rare, large, or has gone wrong.
//!
//! Operands pass through an array of [`Lanes`], results first. A fault does not unwind: Rust
//! records it in the context, and the code returns as soon as the call does.

use super::builder::{I64, LlvmValue, PTR};
use super::values::Parts;
use super::{CONTEXT, Emitter, OPERANDS, field, neon, x86};
use crate::layout::ValueLayout;
use crate::run::{Site, Task};
use crate::target::Architecture;
use softwarp_ir::{Inst, Value};
use softwarp_machine::Lanes;

/// How often a call is expected to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frequency {
    /// A plain call, around which the caller saves what it needs.
    Hot,
    /// A slower call, whose callee saves the registers.
    Cold,
}

/// An argument of a call.
pub(super) type Operand = (ValueLayout, Parts);

/// Unless it says otherwise, each of these gives the parts of all the results.
impl Emitter<'_> {
    /// Has Rust run an instruction, and defines its results.
    pub(super) fn delegate(&mut self, inst: &Inst) {
        let parts = self.run_in_rust(inst);
        self.define_all(&inst.results, parts);
    }

    /// Has Rust run an instruction.
    pub(super) fn run_in_rust(&mut self, inst: &Inst) -> Vec<LlvmValue> {
        let args = self.operands(&inst.args);
        self.call(Task::Run(inst.op, inst.loc), &args, &inst.results, Frequency::Hot)
    }

    /// Values as the arguments of a call.
    pub(super) fn operands(&mut self, values: &[Value]) -> Vec<Operand> {
        values.iter().map(|&value| (self.layout(value), self.parts(value))).collect()
    }

    /// Has Rust do a task whose results have the layouts of these values.
    pub(super) fn call(
        &mut self,
        task: Task,
        args: &[Operand],
        results: &[Value],
        frequency: Frequency,
    ) -> Vec<LlvmValue> {
        let layouts: Vec<ValueLayout> = results.iter().map(|&result| self.layout(result)).collect();
        self.call_with_layouts(task, args, &layouts, frequency)
    }

    pub(super) fn call_with_layouts(
        &mut self,
        task: Task,
        args: &[Operand],
        results: &[ValueLayout],
        frequency: Frequency,
    ) -> Vec<LlvmValue> {
        for (index, (layout, parts)) in args.iter().enumerate() {
            let pointer = self.operand(results.len() + index);
            self.write_memory(*layout, pointer, parts);
        }

        let may_fault = task.may_fault();
        let arg_layouts = args.iter().map(|&(layout, _)| layout).collect();
        let site = Site::new(task, arg_layouts, results.to_vec(), self.plan.target);
        let site = self.add_site(site);
        let handler_args = [CONTEXT, site, self.mask];
        match frequency {
            Frequency::Hot => {
                let handler = self.builder.load_invariant(PTR, site);
                self.builder.call(handler, &handler_args);
            }
            Frequency::Cold => {
                let stub = match self.plan.target.architecture {
                    Architecture::X86_64 => x86::COLD_STUB,
                    Architecture::Aarch64 => neon::COLD_STUB,
                };
                self.builder.call_cold(handler_args, stub);
            }
        }
        if may_fault {
            self.stop_if_faulted();
        }

        let mut parts = Vec::new();
        for (index, &layout) in results.iter().enumerate() {
            let pointer = self.operand(index);
            parts.extend(self.read_memory(layout, pointer));
        }
        parts
    }

    /// A pointer to one of the operands of a call.
    fn operand(&mut self, index: usize) -> LlvmValue {
        self.builder.offset_imm(OPERANDS, (index * size_of::<Lanes>()) as i64)
    }

    /// Tells Rust of a site, and gives a pointer to it.
    fn add_site(&mut self, site: Site) -> LlvmValue {
        let offset = self.map.sites.len() * size_of::<Site>();
        self.map.operands = self.map.operands.max(site.results.len() + site.args.len());
        self.map.sites.push(site);
        let sites = self.invariant(PTR, field!(sites));
        self.builder.offset_imm(sites, offset as i64)
    }

    /// Returns if the last call has recorded a fault, so that faults are precise: nothing runs on
    /// results that were never made.
    fn stop_if_faulted(&mut self) {
        self.stop_unless_zero(|e| {
            // It is an `Option<Box<_>>`, which is a pointer or null.
            let pointer = e.context(field!(fault));
            e.builder.load(I64, pointer)
        });
    }
}
