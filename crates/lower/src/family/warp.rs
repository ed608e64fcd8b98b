//! A CTA's barriers, and what the lanes of a warp do together.

use softwarp_ir::{self as ir, Barrier, Binary, Collective, Compare, Op, Special, Unary, Value};
use softwarp_ptx::Type::{B32, B64, F32, Pred, S32, U32};
use softwarp_ptx::ast::Operand;

use super::Handler;
use super::availability::require_specific_target;
use super::bits::COMBINATIONS;
use super::integer::{by_sign, negate};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};
use crate::math::{Term, compute};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "redux" if form.has("f32") => reduce_floats,
        "bar" if form.has("warp") => synchronize_warp,
        "bar" | "barrier" => barrier,
        "shfl" => shuffle,
        "vote" => vote,
        "match" => match_values,
        "redux" => reduce,
        "elect" => elect,
        "activemask" => |cx, inst| {
            let ty = inst.ty(&[B32])?;
            let [d] = inst.args()?;
            let active = cx.value(Op::ActiveMask, &[], ir::Type::B32);
            cx.write(d, ty, active)
        },
        _ => return None,
    })
}

/// Reads a barrier's number, and its count of threads, which is 0 if none is given.
fn barrier_operands(
    cx: &mut Cx<'_>,
    id: &Operand,
    threads: Option<&Operand>,
) -> Result<[Value; 2]> {
    let number = cx.read(id, U32)?;
    if cx.as_constant(number).is_some() {
        cx.immediate(id, 0..=15)?;
    }
    let Some(threads) = threads else { return Ok([number, cx.b32(0)]) };
    let count = cx.read(threads, U32)?;
    if cx.as_constant(count).is_some_and(|count| count % 32 != 0) {
        return Err(cx.misfit(threads, "must be a multiple of 32, the size of a warp"));
    }
    Ok([number, count])
}

fn barrier(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.flag("cta");
    let aligned = inst.opcode == "bar" || inst.flag("aligned");
    let kind = inst.one_of(&[
        ("sync", Barrier::Sync),
        ("arrive", Barrier::Arrive),
        ("red", Barrier::Count),
    ])?;
    let op = Op::Barrier { kind, aligned };
    if kind != Barrier::Count {
        let ([id], threads) = inst.args_and_optional()?;
        if kind == Barrier::Arrive {
            inst.args::<2>()?;
        }
        let operands = barrier_operands(cx, id, threads)?;
        cx.effect(op, &operands);
        return Ok(());
    }
    // `and` counts the threads whose predicate is false.
    let test =
        inst.one_of(&[("popc", None), ("and", Some(Compare::Eq)), ("or", Some(Compare::Ne))])?;
    let ty = inst.ty(if test.is_some() { &[Pred] } else { &[U32] })?;
    let ([d, id, third], fourth) = inst.args_and_optional()?;
    let [id, threads] = barrier_operands(cx, id, fourth.and(Some(third)))?;
    let mut predicate = cx.predicate(fourth.unwrap_or(third))?;
    if test == Some(Compare::Eq) {
        predicate = cx.unary(Unary::Not, predicate);
    }
    let count = cx.value(op, &[id, threads, predicate], ir::Type::B32);
    let result = test.map_or(count, |test| cx.compare_imm(test, count, 0));
    cx.write(d, ty, result)
}

/// Takes `.sync` and the last operand, the mask of the members.
fn members(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<Value> {
    inst.require("sync")?;
    let mask = inst.take_last_operand().ok_or_else(|| inst.invalid("needs a mask of lanes"))?;
    cx.read(mask, U32)
}

/// As [`members`], for an instruction whose form from before Volta acts on the lanes that run it.
fn members_or_active(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<Value> {
    if inst.has("sync") || (cx.module.syntax.architecture() >= 70 && cx.module.version() >= (6, 4))
    {
        return members(cx, inst);
    }
    Ok(cx.value(Op::ActiveMask, &[], ir::Type::B32))
}

fn emit_collective(cx: &mut Cx<'_>, collective: Collective, operands: &[Value]) -> Value {
    cx.value(Op::Collective(collective), operands, ir::Type::B32)
}

/// The members that have not exited.
fn present(cx: &mut Cx<'_>, mask: Value) -> Value {
    let always = cx.pred(true);
    emit_collective(cx, Collective::Ballot, &[mask, always])
}

fn synchronize_warp(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.flag("warp");
    let mask = members(cx, inst)?;
    inst.args::<0>()?;
    cx.effect(Op::Collective(Collective::Sync), &[mask]);
    Ok(())
}

fn shuffle(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mask = members_or_active(cx, inst)?;
    let step = inst.one_of(&[
        ("up", Some(Binary::Sub)),
        ("down", Some(Binary::Add)),
        ("bfly", Some(Binary::Xor)),
        ("idx", None),
    ])?;
    inst.ty(&[B32])?;
    let [results, value, distance, bounds] = inst.args()?;
    let [value, distance, bounds] = cx.read_all([value, distance, bounds], B32)?;
    // The last operand has two fields: the lane bits that name a segment, and a bound within it.
    let segment = cx.binary_imm(Binary::ShrU, bounds, 8);
    let [distance, clamp, segment] =
        [distance, bounds, segment].map(|field| cx.binary_imm(Binary::And, field, 31));
    let lane = cx.special(Special::Lane);
    let within_segment = cx.unary(Unary::Not, segment);
    let first = cx.binary(Binary::And, lane, segment);
    let in_segment = |cx: &mut Cx<'_>, index| {
        let index = cx.binary(Binary::And, index, within_segment);
        cx.binary(Binary::Or, first, index)
    };
    let bound = in_segment(cx, clamp);
    let wanted = match step {
        Some(step) => cx.binary(step, lane, distance),
        None => in_segment(cx, distance),
    };
    // `.up` has a lower bound, and the others an upper. Past it, a lane keeps its own value.
    let (low, high) = if step == Some(Binary::Sub) { (bound, wanted) } else { (wanted, bound) };
    let valid = cx.compare(Compare::LeS, low, high);
    let source = cx.select(valid, wanted, lane);
    let result = emit_collective(cx, Collective::Shuffle, &[mask, value, source]);
    let (d, p) = cx.pair(results);
    cx.write(d, B32, result)?;
    p.map_or(Ok(()), |p| cx.write_or_sink(p, Pred, valid))
}

fn vote(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mask = members_or_active(cx, inst)?;
    let mode = inst.one_of(&["all", "any", "uni", "ballot"].map(|name| (name, name)))?;
    let ty = inst.ty(if mode == "ballot" { &[B32] } else { &[Pred] })?;
    let [d, a] = inst.args()?;
    let a = cx.predicate(a)?;
    // `.all` looks for a member whose predicate is false.
    let counted = if mode == "all" { cx.unary(Unary::Not, a) } else { a };
    let ballot = emit_collective(cx, Collective::Ballot, &[mask, counted]);
    let result = match mode {
        "ballot" => ballot,
        "any" => cx.compare_imm(Compare::Ne, ballot, 0),
        "all" => cx.compare_imm(Compare::Eq, ballot, 0),
        _ => {
            let everyone = present(cx, mask);
            let none = cx.compare_imm(Compare::Eq, ballot, 0);
            let all = cx.compare(Compare::Eq, ballot, everyone);
            cx.binary(Binary::Or, none, all)
        }
    };
    cx.write(d, ty, result)
}

fn match_values(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mask = members(cx, inst)?;
    let all = inst.one_of(&[("any", false), ("all", true)])?;
    let ty = inst.ty(&[B32, B64])?;
    let [results, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let same = emit_collective(cx, Collective::Match, &[mask, a]);
    if !all {
        return cx.write(results, U32, same);
    }
    let everyone = present(cx, mask);
    let zero = cx.b32(0);
    let agreed = cx.compare(Compare::Eq, same, everyone);
    let result = cx.select(agreed, same, zero);
    let (d, p) = cx.pair(results);
    cx.write_or_sink(d, U32, result)?;
    p.map_or(Ok(()), |p| cx.write_or_sink(p, Pred, agreed))
}

fn reduce(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mask = members(cx, inst)?;
    let ty = inst.ty(&[B32, U32, S32])?;
    let arithmetic = [
        ("add", Binary::Add),
        ("min", by_sign(ty, Binary::MinS, Binary::MinU)),
        ("max", by_sign(ty, Binary::MaxS, Binary::MaxU)),
    ];
    let op = inst.one_of(if ty == B32 { &COMBINATIONS } else { &arithmetic })?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let result = emit_collective(cx, Collective::Reduce(op), &[mask, a]);
    cx.write(d, ty, result)
}

/// Maps the bits of an `f32` to a signed integer of the same order, and back.
fn ordered_bits(x: Term) -> Term {
    x ^ x.sar(31) >> 1
}

/// `redux` on floats, as one on integers.
fn reduce_floats(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    require_specific_target(cx.module, inst)?;
    let mask = members(cx, inst)?;
    inst.ty(&[F32])?;
    let op = inst.one_of(&[("min", Binary::MinS), ("max", Binary::MaxS)])?;
    let by_size = inst.flag("abs");
    // The least and the greatest integer both map back to NaNs. With `.NaN`, a NaN is the winner.
    let nan_key = if inst.flag("NaN") == (op == Binary::MaxS) { i32::MAX } else { i32::MIN };
    let [d, a] = inst.args()?;
    let a = cx.read(a, F32)?;
    let key = compute(cx, [a], |[x]| {
        ordered_bits(x.when(by_size, Term::fabs)).unless(x.is_nan(), u64::from(nan_key as u32))
    });
    let best = emit_collective(cx, Collective::Reduce(op), &[mask, key]);
    let result = compute(cx, [best], |[key]| ordered_bits(key).unary(Unary::Canonical));
    cx.write(d, F32, result)
}

/// The lowest member wins.
fn elect(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mask = members(cx, inst)?;
    let [results] = inst.args()?;
    let (d, Some(p)) = cx.pair(results) else {
        return Err(cx.misfit(results, "needs a predicate after `|`"));
    };
    let candidates = present(cx, mask);
    // `x & -x` is the lowest set bit, and the bits below that count to its position.
    let negated = negate(cx, candidates);
    let lowest = cx.binary(Binary::And, candidates, negated);
    let below = cx.plus(lowest, -1);
    let winner = cx.unary(Unary::CountOnes, below);
    let lane = cx.special(Special::Lane);
    let elected = cx.compare(Compare::Eq, lane, winner);
    cx.write_or_sink(d, U32, winner)?;
    cx.write(p, Pred, elected)
}
