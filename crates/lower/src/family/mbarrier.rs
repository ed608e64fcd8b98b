//! `mbarrier`: a barrier that is 64 bits of shared memory, laid out as
//! [`softwarp_ir::eval::mbarrier`] says.
//!
//! The state that an arrival returns is the object as it was before.

use softwarp_ir::eval::mbarrier::{EXPECTED, FIELD, PENDING, PHASE, TRANSACTIONS};
use softwarp_ir::{self as ir, Access, Atomic, Binary, Compare, Note, Op, Order, Scope, Value};
use softwarp_ptx::StateSpace::{Shared, SharedCluster};
use softwarp_ptx::Type::{B64, Pred, U32};
use softwarp_ptx::ast::Operand;

use super::Handler;
use super::integer::negate;
use super::memory::SCOPES;
use crate::Result;
use crate::body::{Address, Cx};
use crate::instruction::{Form, Inst};

/// The completion mechanism that counts bytes on an `mbarrier`.
pub(super) const COMPLETE_TX: &str = "mbarrier::complete_tx::bytes";

pub(super) fn handler(form: &Form) -> Option<Handler> {
    (&*form.opcode == "mbarrier").then_some(|cx, inst| {
        let operations: [(&str, Handler); 9] = [
            ("init", initialize),
            ("inval", invalidate),
            ("arrive", |cx, inst| arrive(cx, inst, &[PENDING])),
            ("arrive_drop", |cx, inst| arrive(cx, inst, &[PENDING, EXPECTED])),
            ("expect_tx", |cx, inst| transact(cx, inst, false)),
            ("complete_tx", |cx, inst| transact(cx, inst, true)),
            ("test_wait", |cx, inst| test(cx, inst, false)),
            ("try_wait", |cx, inst| test(cx, inst, true)),
            ("pending_count", pending_count),
        ];
        inst.ty(&[B64])?;
        inst.one_of(&operations)?(cx, inst)
    })
}

/// An object, and how an instruction orders memory by it.
struct Object(Access, Value);

impl Object {
    fn at(cx: &mut Cx<'_>, inst: &mut Inst<'_>, operand: &Operand, order: Order) -> Result<Self> {
        let address = cx.shared_address(operand, inst.space(&[Shared, SharedCluster]))?;
        Ok(Self(Access { order, scope: Scope::Block, ..address.access(8, 1) }, address.base))
    }

    /// As [`at`](Self::at), for an instruction that may say `.relaxed` in place of its `usual`
    /// order, and a scope.
    fn ordered(
        cx: &mut Cx<'_>,
        inst: &mut Inst<'_>,
        operand: &Operand,
        usual: (&str, Order),
    ) -> Result<Self> {
        let order = inst.choice(&[usual, ("relaxed", Order::Relaxed)]);
        if order.is_some() {
            inst.one_of(&SCOPES[..2])?;
        }
        Self::at(cx, inst, operand, order.unwrap_or(usual.1))
    }

    fn update(self, cx: &mut Cx<'_>, change: Value) -> Value {
        cx.value(Op::Atomic(Atomic::Mbarrier, self.0), &[self.1, change], ir::Type::B64)
    }
}

/// A `B32` amount, in each of the fields at `positions`.
fn in_fields(cx: &mut Cx<'_>, amount: Value, positions: &[u32]) -> Value {
    let amount = cx.binary_imm(Binary::And, amount, FIELD);
    let amount = cx.resize(amount, ir::Type::B64, false);
    cx.binary_imm(Binary::Mul, amount, positions.iter().map(|position| 1 << position).sum())
}

fn initialize(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [a, count] = inst.args()?;
    let Object(access, address) = Object::at(cx, inst, a, Order::Weak)?;
    let count = cx.read(count, U32)?;
    let fresh = in_fields(cx, count, &[PENDING, EXPECTED]);
    cx.store(access, address, &[fresh]);
    Ok(())
}

fn invalidate(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [a] = inst.args()?;
    Object::at(cx, inst, a, Order::Weak).map(drop)
}

/// Takes the arrivals from each of `fields`.
fn arrive(cx: &mut Cx<'_>, inst: &mut Inst<'_>, fields: &[u32]) -> Result<()> {
    let variant = inst.any(&["expect_tx", "noComplete"]);
    let ([state, a], amount) = inst.args_and_optional()?;
    if variant.is_some() {
        inst.args::<3>()?;
    }
    let object = Object::ordered(cx, inst, a, ("release", Order::Release))?;
    let one = cx.b32(1);
    let zero = cx.b32(0);
    let amount = amount.map_or(Ok(one), |amount| cx.read(amount, U32))?;
    let (count, bytes) = if variant == Some("expect_tx") { (one, amount) } else { (amount, zero) };
    let fewer = negate(cx, count);
    let arrivals = in_fields(cx, fewer, fields);
    let bytes = in_fields(cx, bytes, &[TRANSACTIONS]);
    let change = cx.binary(Binary::Or, arrivals, bytes);
    let old = object.update(cx, change);
    cx.write_or_sink(state, B64, old)
}

/// `cp.async.mbarrier.arrive`. Without `.noinc` it adds an arrival to wait for and then makes it,
/// which is no change.
pub(super) fn arrive_after_copies(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("arrive")?;
    inst.ty(&[B64])?;
    let [a] = inst.args()?;
    let object = Object::at(cx, inst, a, Order::Release)?;
    let change = cx.b64(if inst.flag("noinc") { FIELD << PENDING } else { 0 });
    cx.note(Note::AsyncArrive);
    object.update(cx, change);
    Ok(())
}

fn transact(cx: &mut Cx<'_>, inst: &mut Inst<'_>, completes: bool) -> Result<()> {
    let [a, bytes] = inst.args()?;
    let object = Object::ordered(cx, inst, a, ("relaxed", Order::Relaxed))?;
    let bytes = cx.read(bytes, U32)?;
    let bytes = if completes { negate(cx, bytes) } else { bytes };
    let change = in_fields(cx, bytes, &[TRANSACTIONS]);
    object.update(cx, change);
    Ok(())
}

/// Counts the `bytes` that an asynchronous instruction has written on the object at `address`.
pub(super) fn complete_tx(cx: &mut Cx<'_>, address: Address, scope: Scope, bytes: u32) {
    let access = Access { order: Order::Release, scope, ..address.access(8, 1) };
    let change = cx.b64((u64::from(bytes.wrapping_neg()) & FIELD) << TRANSACTIONS);
    Object(access, address.base).update(cx, change);
}

/// A phase is over when the object's parity is no longer that phase's.
fn test(cx: &mut Cx<'_>, inst: &mut Inst<'_>, may_suspend: bool) -> Result<()> {
    let ([done, a, phase], time_limit) = inst.args_and_optional()?;
    match time_limit {
        Some(limit) if may_suspend => cx.read(limit, U32).map(drop)?,
        _ => inst.args::<3>().map(drop)?,
    }
    let Object(access, address) = Object::ordered(cx, inst, a, ("acquire", Order::Acquire))?;
    let state = if inst.flag("parity") {
        let parity = cx.read(phase, U32)?;
        let parity = cx.resize(parity, ir::Type::B64, false);
        cx.binary_imm(Binary::Shl, parity, PHASE.into())
    } else {
        cx.read(phase, B64)?
    };
    let is_over = |cx: &mut Cx<'_>| {
        let current = cx.load(access, address)[0];
        let changed = cx.binary(Binary::Xor, current, state);
        let changed = cx.binary_imm(Binary::ShrU, changed, PHASE.into());
        cx.compare_imm(Compare::Ne, changed, 0)
    };
    let over = is_over(cx);
    if !may_suspend {
        return cx.write(done, Pred, over);
    }

    // `try_wait` suspends the warp, and then looks once more.
    let outcome = cx.holding(over);
    let waiting = cx.unary(ir::Unary::Not, over);
    cx.only_if(waiting, |cx| {
        // The low half of a generic address in shared memory is the shared address.
        let object = cx.resize(address, ir::Type::B32, false);
        let object = cx.binary_imm(Binary::Add, object, access.offset as u64);
        let parity = cx.binary_imm(Binary::ShrU, state, PHASE.into());
        let parity = cx.resize(parity, ir::Type::B32, false);
        cx.effect(Op::MbarrierWait, &[object, parity]);
        let over = is_over(cx);
        cx.set(outcome, over);
    });
    let over = cx.get(outcome);
    cx.write(done, Pred, over)
}

fn pending_count(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [d, state] = inst.args()?;
    let state = cx.read(state, B64)?;
    let pending = cx.binary_imm(Binary::ShrU, state, PENDING.into());
    let pending = cx.binary_imm(Binary::And, pending, FIELD);
    cx.write(d, U32, pending)
}
