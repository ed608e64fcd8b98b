//! Prints each load, store and atomic as its [`Strategy`] says.
//!
//! Nothing is decided here. [`crate::range`] says why the result stays in range.

mod checks;
mod gather;
mod local;
mod locate;
mod nearby;
mod prefetch;
mod rows;
mod scalar;
mod scattered;
mod speculated;

pub(super) use gather::Chunk;
pub(super) use nearby::{Positions, Windows};

use super::builder::{LlvmValue, Ordering, Ty};
use super::calls::Frequency;
use super::values::Parts;
use super::{Emitter, PARAMS};
use crate::layout::ValueLayout;
use crate::plan::access::{Regular, Strategy};
use crate::run::Task;
use softwarp_ir::{Access, Inst, Op, Value};
use softwarp_machine::access::local as local_memory;
use softwarp_machine::access::order::Fence;

/// The access, or the bundle of accesses, that is being printed.
#[derive(Clone)]
struct Transfer<'a> {
    /// They differ only in their offsets, and in the values that they load or store.
    members: Vec<&'a Inst>,
    /// That of the first.
    access: Access,
    /// What they add to the address: the least of their offsets.
    offset: i32,
    /// The bytes from there to the end of the last.
    extent: u32,
    /// The layout and the parts of the address: its own, or better ones that have been tested for.
    layout: ValueLayout,
    parts: Parts,
}

impl<'a> Transfer<'a> {
    fn new(members: Vec<&'a Inst>, layout: ValueLayout, parts: Parts) -> Self {
        let access = access_of(members[0]);
        let offsets = || members.iter().map(|inst| access_of(inst).offset);
        let offset = offsets().fold(access.offset, i32::min);
        let extent = offsets().fold(access.offset, i32::max).abs_diff(offset) + access.bytes();
        Transfer { members, access, offset, extent, layout, parts }
    }

    fn address(&self) -> Value {
        self.members[0].args[0]
    }

    /// The operands after the address, of a transfer that is no bundle.
    fn values(&self) -> &[Value] {
        debug_assert_eq!(self.members.len(), 1);
        &self.members[0].args[1..]
    }

    fn results(&self) -> impl Iterator<Item = Value> {
        self.members.iter().flat_map(|inst| inst.results.iter().copied())
    }

    /// Where each element of each member lies.
    fn placements(&self, is_local: bool) -> Vec<Placement> {
        let mut placements = Vec::new();
        for access in self.members.iter().map(|inst| access_of(inst)) {
            let elements = 0..usize::from(access.count);
            placements.extend(elements.map(|index| Placement::of(self, access, index, is_local)));
        }
        placements
    }

    fn is_load(&self) -> bool {
        matches!(self.members[0].op, Op::Load(_))
    }

    /// What the address plus the offset must be a multiple of.
    fn alignment(&self) -> u32 {
        self.access.bytes()
    }

    /// The address's base in one row.
    fn base(&self, row: u32) -> LlvmValue {
        self.parts[self.layout.base_part(row)]
    }

    /// Its vector of indices, or its first index in one row.
    fn index(&self, row: u32) -> LlvmValue {
        self.parts[self.layout.index_part(row)]
    }

    /// Its offset, to add to a base.
    fn offset(&self) -> u64 {
        i64::from(self.offset) as u64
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

/// Where the parts of an element lie, from the first byte of its lane's transfer.
struct Placement {
    /// The type of each part.
    part: Ty,
    offsets: Vec<i64>,
}

impl Placement {
    /// Of the element with this index, in one of a transfer's accesses.
    fn of(transfer: &Transfer, access: Access, index: usize, is_local: bool) -> Placement {
        let byte = (access.offset - transfer.offset) as usize + index * usize::from(access.size);
        if !is_local {
            return Placement { part: transfer.element(), offsets: vec![byte as i64] };
        }
        // Each word of local memory is in a row of its own.
        let part_bytes = u32::from(access.size).min(local_memory::WORD_BYTES);
        let starts = (byte..byte + usize::from(access.size)).step_by(part_bytes as usize);
        let offsets = starts.map(|start| local_memory::offset(start, 0) as i64).collect();
        Placement { part: Ty::int(8 * part_bytes), offsets }
    }
}

/// The access of one of a transfer's members.
fn access_of(inst: &Inst) -> Access {
    inst.op.access().expect("a transfer has only accesses")
}

/// Each of these printers gives the parts of all the results.
impl<'a> Emitter<'a> {
    pub(super) fn transfer(&mut self, inst: &Inst) {
        let strategy = self.strategy();
        if strategy == Strategy::Bundled {
            return self.pass_member(inst);
        }
        let address = inst.args[0];
        let transfer = Transfer::new(self.members(), self.layout(address), self.parts(address));
        if let Some(fence) = Fence::before(inst.op) {
            self.fence(fence);
        }
        let parts = match strategy {
            Strategy::Regular(regular) => self.regular(&transfer, regular),
            Strategy::Speculated { shape, then, otherwise } => {
                self.speculated(&transfer, shape, then, otherwise)
            }
            Strategy::Nearby { window, otherwise } => self.nearby(&transfer, window, otherwise),
            Strategy::Scattered(scattered) => self.scattered(&transfer, scattered),
            Strategy::Texture(_) | Strategy::Bundled => unreachable!("{strategy} makes no access"),
        };
        if let Some(fence) = Fence::after(inst.op) {
            self.fence(fence);
        }

        let mut parts = parts.into_iter();
        for result in transfer.results() {
            let own = parts.by_ref().take(self.layout(result).parts().count()).collect();
            self.segment.values.parts.insert(result, own);
            // Next to its load, spreading a scalar over a vector costs nothing.
            let is_scalar = matches!(strategy, Strategy::Regular(Regular::Uniform(_)));
            if is_scalar && self.plan.feeds_vectors[result] {
                self.vector(result);
            }
        }
        debug_assert!(parts.next().is_none(), "too many parts for {inst:?}");
        self.pass_member(inst);
    }

    /// At an access's own place, reads what it stores and defines what it has loaded, wherever its
    /// bundle is made. Values may share a slot of the frame, and are sure of it only while live.
    fn pass_member(&mut self, inst: &Inst) {
        if inst.results.is_empty() {
            for &value in &inst.args {
                self.parts(value);
            }
        }
        for &result in &inst.results {
            let parts = self.segment.values.parts[&result].clone();
            self.define(result, parts);
        }
    }

    /// The accesses that the instruction at hand makes.
    fn members(&self) -> Vec<&'a Inst> {
        let (block, index) = self.place;
        let insts = &self.plan.function.blocks[block].insts;
        self.accesses.choice(block, index).members.iter().map(|&member| &insts[member]).collect()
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
        let mut parts = Vec::new();
        for &Inst { op, loc, args, results } in &transfer.members {
            let mut operands = vec![(transfer.layout, transfer.parts.clone())];
            operands.extend(self.operands(&args[1..]));
            parts.extend(self.call(Task::Run(*op, *loc), &operands, results, frequency));
        }
        parts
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
