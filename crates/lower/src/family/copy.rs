//! `cp.async`. A copy is done at once, so only observers care about its groups and waits.

use softwarp_ir::{self as ir, Access, Binary, Compare, Note, Order, Unary, Value, Values};
use softwarp_ptx::StateSpace::{Global, Shared};
use softwarp_ptx::Type::{Pred, U32};
use softwarp_ptx::ast::OperandKind;

use super::memory::{PREFETCH_SIZES, cache_hint};
use super::{Handler, mbarrier};
use crate::Result;
use crate::body::{Address, Cx};
use crate::instruction::{Form, Inst};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    (&*form.opcode == "cp").then_some(asynchronous)
}

fn asynchronous(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("async")?;
    match inst.any(&["commit_group", "wait_group", "wait_all", "mbarrier"]) {
        Some("commit_group") => inst.args::<0>().map(|_| cx.note(Note::AsyncCommit)),
        Some("wait_all") => inst.args::<0>().map(|_| {
            cx.note(Note::AsyncCommit);
            cx.note(Note::AsyncWait(0));
        }),
        Some("wait_group") => {
            let [pending] = inst.args()?;
            cx.immediate(pending, 0..=u32::MAX.into())
                .map(|pending| cx.note(Note::AsyncWait(pending as u32)))
        }
        Some(_) => mbarrier::arrive_after_copies(cx, inst),
        None => copy(cx, inst),
    }
}

fn access(address: Address, size: u32, count: usize) -> Access {
    Access { order: Order::Async, ..address.access(size, count) }
}

fn copy(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let least = inst.one_of(&[("ca", 4), ("cg", 16)])?;
    if inst.space(&[Shared, Global]) != Some(Shared) || !inst.flag("global") {
        return Err(inst.invalid("needs `.shared.global`"));
    }
    inst.any(&PREFETCH_SIZES);
    cache_hint(cx, inst, Some(Global))?;
    let ([to, from, size], extent) = inst.args_and_optional()?;
    let (to, from) = (cx.address(to, Some(Shared))?, cx.address(from, Some(Global))?);
    let bytes = cx.immediate(size, least..=16)? as u64;
    if !bytes.is_power_of_two() {
        return Err(cx.misfit(size, "must be 4, 8 or 16"));
    }
    let words = bytes as usize / 4;
    let whole = |cx: &mut Cx<'_>| cx.load(access(from, 4, words), from.base);
    let Some(extent) = extent else {
        let values = whole(cx);
        cx.store(access(to, 4, words), to.base, &values);
        return Ok(());
    };
    let (complete, length) = if cx.as_register(extent).is_some_and(|register| register.ty == Pred)
        || matches!(extent.kind, OperandKind::Not(_))
    {
        let ignore = cx.predicate(extent)?;
        (cx.unary(Unary::Not, ignore), None)
    } else {
        let (length, bytes) = (cx.read(extent, U32)?, cx.b32(bytes as u32));
        (cx.compare(Compare::LeU, bytes, length), Some(length))
    };
    let zero = cx.b32(0);
    let vars: Vec<_> = (0..words).map(|_| cx.holding(zero)).collect();
    cx.only_if(complete, |cx| {
        vars.iter().zip(whole(cx)).for_each(|(&var, value)| cx.set(var, value))
    });
    let values: Values = vars.iter().map(|&var| cx.get(var)).collect();
    cx.store(access(to, 4, words), to.base, &values);
    if let Some(length) = length {
        let last = cx.plus(length, -1);
        let partial = cx.compare_imm(Compare::LtU, last, bytes - 1);
        cx.only_if(partial, |cx| copy_bytes(cx, to, from, length));
    }
    Ok(())
}

/// Copies `length` bytes, at least one, singly: those after them may be outside the allocation.
fn copy_bytes(cx: &mut Cx<'_>, to: Address, from: Address, length: Value) {
    let zero = cx.b32(0);
    let (counter, again, done) = (cx.holding(zero), cx.new_block(), cx.new_block());
    cx.fall_into(again);
    let index = cx.get(counter);
    let wide = cx.resize(index, ir::Type::B64, false);
    let (source, destination) =
        (cx.binary(Binary::Add, from.base, wide), cx.binary(Binary::Add, to.base, index));
    let byte = cx.load(access(from, 1, 1), source);
    cx.store(access(to, 1, 1), destination, &byte);
    let next = cx.plus(index, 1);
    cx.set(counter, next);
    let more = cx.compare(Compare::LtU, next, length);
    cx.branch(more, again, done);
    cx.switch_to(done);
}
