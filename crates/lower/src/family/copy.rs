//! `cp.async`. A copy is done at once, so only observers care about its groups and waits.

use softwarp_ir::{AsyncCopy, Note, Routine, Value};
use softwarp_ptx::StateSpace::{Global, Shared};
use softwarp_ptx::Type::{Pred, U32};
use softwarp_ptx::ast::{Operand, OperandKind};

use super::memory::{PREFETCH_SIZES, cache_hint};
use super::{Handler, mbarrier};
use crate::Result;
use crate::body::Cx;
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

fn copy(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let least = inst.one_of(&[("ca", 4), ("cg", 16)])?;
    if inst.space(&[Shared, Global]) != Some(Shared) || !inst.flag("global") {
        return Err(inst.invalid("needs `.shared.global`"));
    }
    inst.any(&PREFETCH_SIZES);
    cache_hint(cx, inst, Some(Global))?;
    let ([to, from, size], extent) = inst.args_and_optional()?;
    let to = cx.address(to, Some(Shared))?;
    let from = cx.address(from, Some(Global))?;
    let bytes = cx.immediate(size, least..=16)? as u8;
    if !bytes.is_power_of_two() {
        return Err(cx.misfit(size, "must be 4, 8 or 16"));
    }
    let whole = cx.b32(bytes.into());
    let length = match extent {
        Some(extent) => source_length(cx, extent, whole)?,
        None => whole,
    };
    let form = AsyncCopy { bytes, shared_offset: to.offset, global_offset: from.offset };
    cx.routine(Routine::AsyncCopy(form), &[to.base, from.base, length]);
    Ok(())
}

/// Reads `src-size` or `ignore-src`, as the number of bytes to read.
fn source_length(cx: &mut Cx<'_>, operand: &Operand, whole: Value) -> Result<Value> {
    let is_predicate = cx.as_register(operand).is_some_and(|register| register.ty == Pred)
        || matches!(operand.kind, OperandKind::Not(_));
    if !is_predicate {
        return cx.read(operand, U32);
    }
    let ignores = cx.predicate(operand)?;
    let none = cx.b32(0);
    Ok(cx.select(ignores, none, whole))
}
