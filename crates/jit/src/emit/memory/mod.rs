//! Prints each load, store and atomic as its [`Strategy`] says.
//!
//! Nothing is decided here. [`crate::range`] says why the result stays in range.

mod checks;
mod local;
mod nearby;
mod rows;
mod scattered;
mod speculated;

pub(super) use nearby::Windows;

use super::builder::{LlvmValue, Ordering, Ty};
use super::calls::Frequency;
use super::values::Parts;
use super::{Emitter, PARAMS};
use crate::layout::ValueLayout;
use crate::plan::access::{Regular, Strategy};
use crate::run::Task;
use softwarp_ir::{Access, Inst, Op, Value};
use softwarp_machine::access::order::Fence;

/// The access that is being printed.
struct Transfer<'a> {
    inst: &'a Inst,
    access: Access,
    /// The layout and the parts of its address: its own, or better ones that have been tested for.
    layout: ValueLayout,
    parts: Parts,
}

impl Transfer<'_> {
    fn address(&self) -> Value {
        self.inst.args[0]
    }

    /// The operands after the address.
    fn values(&self) -> &[Value] {
        &self.inst.args[1..]
    }

    fn is_load(&self) -> bool {
        matches!(self.inst.op, Op::Load(_))
    }

    /// The address's base in one row.
    fn base(&self, row: u32) -> LlvmValue {
        self.parts[self.layout.base_part(row)]
    }

    /// Its vector of indices, or its first index in one row.
    fn index(&self, row: u32) -> LlvmValue {
        self.parts[self.layout.index_part(row)]
    }

    /// The access's offset, to add to a base.
    fn offset(&self) -> u64 {
        i64::from(self.access.offset) as u64
    }

    /// The type of one element in memory.
    fn element(&self) -> Ty {
        Ty::int(8 * u32::from(self.access.size))
    }

    /// Whether LLVM must leave it as it is.
    fn is_volatile(&self) -> bool {
        self.access.order.is_strong()
    }
}

/// Each of these printers gives the parts of all the results.
impl Emitter<'_> {
    pub(super) fn transfer(&mut self, access: Access, inst: &Inst) {
        let address = inst.args[0];
        let transfer =
            Transfer { inst, access, layout: self.layout(address), parts: self.parts(address) };
        if let Some(fence) = Fence::before(inst.op) {
            self.fence(fence);
        }
        let parts = match self.strategy() {
            Strategy::Regular(regular) => self.regular(&transfer, regular),
            Strategy::Speculated { shape, then } => self.speculated(&transfer, shape, then),
            Strategy::Nearby { signed } => self.nearby(&transfer, signed),
            Strategy::Scattered(scattered) => self.scattered(&transfer, scattered),
            Strategy::Texture(_) => unreachable!("{:?} reads no texture", inst.op),
        };
        if let Some(fence) = Fence::after(inst.op) {
            self.fence(fence);
        }
        self.define_all(&inst.results, parts);
    }

    pub(super) fn fence(&mut self, fence: Fence) {
        self.builder.fence(match fence {
            Fence::Acquire => Ordering::Acquire,
            Fence::Release => Ordering::Release,
            Fence::AcqRel => Ordering::AcqRel,
            Fence::SeqCst => Ordering::SeqCst,
        });
    }

    fn regular(&mut self, transfer: &Transfer, regular: Regular) -> Vec<LlvmValue> {
        match regular {
            Regular::Param { offset } => self.param(transfer, offset),
            Regular::Local { proven } => self.local(transfer, proven),
            Regular::Uniform(check) => self.uniform(transfer, check),
            Regular::Rows { step, check, prefetch, partial } => {
                self.rows(transfer, step, check, prefetch, partial)
            }
        }
    }

    fn param(&mut self, transfer: &Transfer, offset: u32) -> Vec<LlvmValue> {
        let access = transfer.access;
        let mut elements = Vec::new();
        for index in 0..u32::from(access.count) {
            let at = offset + index * u32::from(access.size);
            let pointer = self.builder.offset_imm(PARAMS, at.into());
            let element = self.builder.load_invariant(transfer.element(), pointer);
            elements.push(self.builder.zext_or_trunc(element, access.element().bits()));
        }
        elements
    }

    /// Has Rust check and make the access.
    fn transfer_in_rust(&mut self, transfer: &Transfer, frequency: Frequency) -> Vec<LlvmValue> {
        let Inst { op, loc, results, .. } = transfer.inst;
        let mut args = vec![(transfer.layout, transfer.parts.clone())];
        args.extend(self.operands(transfer.values()));
        self.call(Task::Run(*op, *loc), &args, results, frequency)
    }

    /// The results of `compiled` if all `checks` hold, and otherwise those of Rust.
    fn checked(
        &mut self,
        checks: &[LlvmValue],
        transfer: &Transfer,
        compiled: impl FnOnce(&mut Self) -> Vec<LlvmValue>,
    ) -> Vec<LlvmValue> {
        match self.all_of(checks) {
            Some(holds) => {
                self.either(holds, compiled, |e| e.transfer_in_rust(transfer, Frequency::Cold))
            }
            None => compiled(self),
        }
    }
}
