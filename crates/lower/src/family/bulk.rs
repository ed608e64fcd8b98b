//! `cp.async.bulk` and `cp.reduce.async.bulk`, plain and through a tensor map.
//!
//! A copy is done as it is issued, so only observers care about groups, and prefetches do nothing.

use softwarp_ir::tensor_map::MAX_RANK;
use softwarp_ir::{
    self as ir, BulkCopy, BulkReduction, Note, Route, Routine, TensorCopy, TensorElement, Value,
    Values,
};
use softwarp_ptx::StateSpace::{self, Global, Shared, SharedCluster};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::{Operand, OperandKind};

use super::mbarrier::COMPLETE_TX;
use super::memory::cache_hint;
use super::{Handler, availability};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const REDUCTIONS: [(&str, BulkReduction); 8] = [
    ("add", BulkReduction::Add),
    ("min", BulkReduction::Min),
    ("max", BulkReduction::Max),
    ("inc", BulkReduction::Increment),
    ("dec", BulkReduction::Decrement),
    ("and", BulkReduction::And),
    ("or", BulkReduction::Or),
    ("xor", BulkReduction::Xor),
];
const RANKS: [(&str, u8); MAX_RANK] = [("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    // These came with Blackwell.
    let is_later = |word: &str| {
        word == "cp_mask"
            || ["cta_group::", "tile::", "im2col::"].iter().any(|it| word.starts_with(it))
    };
    match &*form.opcode {
        "cp" if !form.has("bulk") => None,
        "cp" if form.modifiers().any(is_later) => Some(super::unsupported),
        "cp" => Some(bulk),
        _ => None,
    }
}

fn bulk(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("async")?;
    inst.require("bulk")?;
    let reduction = if inst.flag("reduce") { Some(inst.one_of(&REDUCTIONS)?) } else { None };
    let others: &[&str] =
        if reduction.is_some() { &[] } else { &["commit_group", "wait_group", "prefetch"] };
    match inst.any(others) {
        Some("commit_group") => inst.args::<0>().map(|_| cx.note(Note::BulkCommit)),
        Some("wait_group") => {
            let reads_only = inst.flag("read");
            let [pending] = inst.args()?;
            let keep = cx.immediate(pending, 0..=u32::MAX.into())? as u32;
            cx.note(Note::BulkWait { keep, reads_only });
            Ok(())
        }
        Some(_) => prefetch(cx, inst),
        None if inst.flag("tensor") => tensor_copy(cx, inst, reduction),
        None => plain_copy(cx, inst, reduction),
    }
}

/// What the state spaces and the completion mechanism say, with the last operands.
struct Direction {
    route: Route,
    destination: StateSpace,
    source: StateSpace,
    /// The mask of ranks of a multicast.
    ranks: Option<Value>,
}

impl Direction {
    /// Takes the modifiers, and the operands that go with the optional ones.
    fn take(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<Self> {
        let spaces = [Global, Shared, SharedCluster];
        let (destination, source, mut route) = match [inst.space(&spaces), inst.space(&spaces)] {
            [Some(to @ (Shared | SharedCluster)), Some(Global)] => (to, Global, Route::Load),
            [Some(SharedCluster), Some(Shared)] => (SharedCluster, Shared, Route::Peer),
            [Some(Global), Some(Shared)] => (Global, Shared, Route::Store),
            _ => {
                return Err(inst.invalid(
                    "needs `.shared::cluster.global`, `.shared::cta.global`, \
                     `.shared::cluster.shared::cta` or `.global.shared::cta`",
                ));
            }
        };
        if destination == Shared {
            availability::require_version(cx.module, inst, (8, 6))?;
        }
        inst.require(if route == Route::Store { "bulk_group" } else { COMPLETE_TX })?;
        if route != Route::Peer {
            cache_hint(cx, inst, Some(Global))?;
        }
        let mut ranks = None;
        if (destination, source) == (SharedCluster, Global) && inst.flag("multicast::cluster") {
            let mask =
                inst.take_last_operand().ok_or_else(|| inst.invalid("needs a mask of CTAs"))?;
            ranks = Some(cx.read(mask, U16)?);
            route = Route::Multicast;
        }
        Ok(Self { route, destination, source, ranks })
    }

    /// The arguments that end the routine's list.
    fn completion(&self, cx: &mut Cx<'_>, mbarrier: Option<&Operand>) -> Result<Values> {
        let mbarrier = mbarrier.map(|at| flat_address(cx, at, self.destination)).transpose()?;
        Ok(mbarrier.into_iter().chain(self.ranks).collect())
    }
}

/// An address as a routine takes it: a `B64` in global memory, or a `B32` in the cluster's.
fn flat_address(cx: &mut Cx<'_>, operand: &Operand, space: StateSpace) -> Result<Value> {
    let address = cx.address(operand, Some(space))?;
    let ty = if space == Global { ir::Type::B64 } else { ir::Type::B32 };
    let base = cx.resize(address.base, ty, false);
    Ok(cx.plus(base, address.offset.into()))
}

fn plain_copy(
    cx: &mut Cx<'_>,
    inst: &mut Inst<'_>,
    reduction: Option<BulkReduction>,
) -> Result<()> {
    let direction = Direction::take(cx, inst)?;
    let route = direction.route;
    let reduction = match reduction {
        Some(op) => Some((op, reduced_element(inst, op, route)?)),
        None => None,
    };
    let operands: &[_] = if route == Route::Store { inst.args::<3>()? } else { inst.args::<4>()? };
    let mut args = Values::new();
    args.push(flat_address(cx, &operands[0], direction.destination)?);
    args.push(flat_address(cx, &operands[1], direction.source)?);
    args.push(size(cx, &operands[2])?);
    args.extend(direction.completion(cx, operands.get(3))?);
    cx.routine(Routine::BulkCopy(BulkCopy { route, reduction }), &args);
    Ok(())
}

fn size(cx: &mut Cx<'_>, operand: &Operand) -> Result<Value> {
    let size = cx.read(operand, U32)?;
    if cx.as_constant(size).is_some_and(|size| size % 16 != 0) {
        return Err(cx.misfit(operand, "must be a multiple of 16"));
    }
    Ok(size)
}

/// Takes the type of a plain reduction.
fn reduced_element(inst: &mut Inst<'_>, op: BulkReduction, route: Route) -> Result<TensorElement> {
    use BulkReduction::*;
    let types: &[Type] = match (route, op) {
        (Route::Load | Route::Multicast, _) => {
            return Err(inst.invalid("can only reduce from `.shared::cta`"));
        }
        (_, Increment | Decrement) => &[U32],
        (Route::Peer, Add) => &[U32, S32, U64],
        (Route::Peer, Min | Max) => &[U32, S32],
        (Route::Peer, And | Or | Xor) => &[B32],
        (Route::Store, Add) => &[U32, S32, U64, F32, F64, F16, BF16],
        (Route::Store, Min | Max) => &[U32, S32, U64, S64, F16, BF16],
        (Route::Store, And | Or | Xor) => &[B32, B64],
    };
    let ty = inst.ty(types)?;
    if op == Add && matches!(ty, F16 | BF16) {
        inst.require("noftz")?;
    }
    Ok(match ty {
        B32 | U32 => TensorElement::U32,
        B64 | U64 => TensorElement::U64,
        S32 => TensorElement::S32,
        S64 => TensorElement::S64,
        F16 => TensorElement::F16,
        BF16 => TensorElement::Bf16,
        F32 => TensorElement::F32,
        _ => TensorElement::F64,
    })
}

/// Takes the rank and the mode, and says whether that is im2col. `im2col` is its spelling here.
fn rank_and_mode(inst: &mut Inst<'_>, im2col: &str) -> Result<(u8, bool)> {
    let rank = inst.one_of(&RANKS)?;
    let is_im2col = inst.choice(&[("tile", false), (im2col, true)]).unwrap_or(false);
    if is_im2col && rank < 3 {
        return Err(inst.invalid("needs three dimensions or more for im2col"));
    }
    Ok((rank, is_im2col))
}

/// Takes the last operand, the offsets of an im2col load.
fn im2col_offsets(cx: &mut Cx<'_>, inst: &mut Inst<'_>, count: usize) -> Result<Values> {
    if count > 0
        && let Some(offsets) = inst.take_last_operand()
    {
        return cx.read_vector(offsets, U16, count);
    }
    Ok(Values::new())
}

/// Reads `[map, {x, y}]`: the map's generic address, and the coordinates.
fn map_and_coordinates(cx: &mut Cx<'_>, operand: &Operand, rank: u8) -> Result<(Value, Values)> {
    let parts = match operand.kind {
        OperandKind::Coordinates(list) => cx.module.syntax.operands(list),
        _ => &[],
    };
    let [map, coordinates] = parts else {
        return Err(cx.misfit(operand, "must be a tensor map and its coordinates, in brackets"));
    };
    let map = match cx.named_memory(map)? {
        Some(memory) => {
            let address = cx.resize(memory.address, ir::Type::B64, false);
            cx.plus(address, memory.space.window() as i64)
        }
        None => {
            let pointer = cx.read_pointer(map)?;
            cx.pointer(pointer, 0, None).base
        }
    };
    Ok((map, cx.read_vector(coordinates, S32, rank.into())?))
}

fn tensor_copy(
    cx: &mut Cx<'_>,
    inst: &mut Inst<'_>,
    reduction: Option<BulkReduction>,
) -> Result<()> {
    let direction = Direction::take(cx, inst)?;
    let route = direction.route;
    let stores = route == Route::Store;
    if route == Route::Peer || (reduction.is_some() && !stores) {
        return Err(inst.invalid("cannot go between these state spaces"));
    }
    let (rank, im2col) = rank_and_mode(inst, if stores { "im2col_no_offs" } else { "im2col" })?;
    let form = TensorCopy { route, rank, im2col, reduction };
    let offsets = im2col_offsets(cx, inst, form.offsets())?;
    let (tensor, shared, mbarrier) = if stores {
        let [tensor, source] = inst.args()?;
        (tensor, flat_address(cx, source, direction.source)?, None)
    } else {
        let [destination, tensor, mbarrier] = inst.args()?;
        (tensor, flat_address(cx, destination, direction.destination)?, Some(mbarrier))
    };
    let (map, coordinates) = map_and_coordinates(cx, tensor, rank)?;

    let mut args = Values::from_slice(&[map, shared]);
    args.extend(coordinates);
    args.extend(offsets);
    args.extend(direction.completion(cx, mbarrier)?);
    cx.facts.swizzles = true;
    cx.routine(Routine::TensorCopy(form), &args);
    Ok(())
}

fn prefetch(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("L2")?;
    inst.require("global")?;
    cache_hint(cx, inst, Some(Global))?;
    if !inst.flag("tensor") {
        let [source, bytes] = inst.args()?;
        cx.address(source, Some(Global))?;
        return size(cx, bytes).map(drop);
    }
    let (rank, im2col) = rank_and_mode(inst, "im2col")?;
    let form = TensorCopy { route: Route::Load, rank, im2col, reduction: None };
    im2col_offsets(cx, inst, form.offsets())?;
    let [tensor] = inst.args()?;
    map_and_coordinates(cx, tensor, rank).map(drop)
}
