//! What the CTAs of a cluster do together: their barrier, `mapa` and `getctarank`, and the stores
//! and reductions that count their bytes on a peer's `mbarrier`.
//!
//! [`softwarp_ir::cluster`] says how an address names a CTA.

use softwarp_ir::cluster::{MAX_RANKS, OFFSET_MASK, RANK_SHIFT};
use softwarp_ir::{
    self as ir, Access, Atomic, Binary, Compare, GroupBarrier, Op, Order, Scope, Space, Special,
    Value,
};
use softwarp_ptx::StateSpace::{Global, Shared, SharedCluster};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::Operand;

use super::mbarrier::{COMPLETE_TX, complete_tx};
use super::memory::SCOPES;
use super::{Handler, atomic};
use crate::Result;
use crate::body::{Cx, held_as};
use crate::instruction::{Form, Inst};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "barrier" if form.has("cluster") => barrier,
        "mapa" => map_address,
        "getctarank" => rank_of_address,
        "st" | "red" if form.has("async") && form.has("release") => release_to_global,
        "st" if form.has("async") => store_async,
        "red" if form.has("async") => reduce_async,
        _ => return None,
    })
}

/// A cluster runs on one host thread, so even a relaxed arrival orders memory.
fn barrier(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("cluster")?;
    let kinds = [("arrive", GroupBarrier::ClusterArrive), ("wait", GroupBarrier::ClusterWait)];
    let kind = inst.one_of(&kinds)?;
    inst.any(if kind == GroupBarrier::ClusterWait {
        &["acquire"]
    } else {
        &["release", "relaxed"]
    });
    inst.flag("aligned");
    inst.args::<0>()?;
    cx.effect(Op::GroupBarrier(kind), &[]);
    Ok(())
}

/// Reads the address of `mapa` or `getctarank`, which may be a variable's unless it is generic.
fn read_address(cx: &mut Cx<'_>, operand: &Operand, ty: Type, is_generic: bool) -> Result<Value> {
    match cx.named_memory(operand)? {
        Some(memory) if memory.declared == Shared && !is_generic => {
            Ok(cx.pointer_to(memory, held_as(ty)))
        }
        Some(_) => Err(cx.misfit(operand, "must be a register, or a variable of the named space")),
        None => cx.read(operand, ty),
    }
}

fn map_address(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_generic = inst.space(&[SharedCluster]).is_none();
    let ty = inst.ty(&[U32, U64])?;
    let [d, a, rank] = inst.args()?;
    cx.facts.maps_ranks = true;
    let address = read_address(cx, a, ty, is_generic)?;
    let address = cx.resize(address, ir::Type::B32, false);
    let offset = cx.binary_imm(Binary::And, address, OFFSET_MASK.into());

    // A rank that is too large must fault when the address is used, not wrap to a real one.
    let rank = cx.read(rank, U32)?;
    let rank = cx.binary_imm(Binary::MinU, rank, MAX_RANKS.into());
    let prefix = cx.rank_prefix(rank);
    let mapped = cx.binary(Binary::Add, prefix, offset);
    let mapped = cx.resize(mapped, held_as(ty), false);
    let window = if is_generic { Space::Shared.window() } else { 0 };
    let result = cx.plus(mapped, window as i64);
    cx.write(d, ty, result)
}

fn rank_of_address(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_generic = inst.space(&[SharedCluster]).is_none();
    let ty = inst.ty(&[U32, U64])?;
    let [d, a] = inst.args()?;
    let address = read_address(cx, a, ty, is_generic)?;
    let rank = rank_of(cx, address);
    cx.write(d, U32, rank)
}

/// The rank of the CTA that holds a shared address, or a generic one in the shared window.
fn rank_of(cx: &mut Cx<'_>, address: Value) -> Value {
    let address = cx.resize(address, ir::Type::B32, false);
    let top = cx.binary_imm(Binary::ShrU, address, RANK_SHIFT.into());
    let is_own = cx.compare_imm(Compare::Eq, top, 0);
    let own = cx.special(Special::ClusterRank);
    let named = cx.plus(top, -1);
    cx.select(is_own, own, named)
}

/// Whether such an address is in the thread's own CTA.
pub(super) fn is_in_own_cta(cx: &mut Cx<'_>, address: Value) -> Value {
    if !cx.plan().is_some_and(|plan| plan.maps_ranks) {
        return cx.pred(true);
    }
    let rank = rank_of(cx, address);
    let own = cx.special(Special::ClusterRank);
    cx.compare(Compare::Eq, rank, own)
}

fn store_async(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("async")?;
    inst.any(&["weak", "cluster"]);
    inst.require(COMPLETE_TX)?;
    let space = inst.space(&[SharedCluster]);
    let count = inst.vector();
    let ty = inst.ty(&[B32, B64, U32, U64, S32, S64, F32, F64])?;
    let bytes = ty.bytes() * count as u32;
    if bytes > 16 {
        return Err(inst.invalid("moves too wide a vector"));
    }
    let [a, b, mbarrier] = inst.args()?;
    let address = cx.shared_address(a, space)?;
    let values = cx.read_vector(b, ty, count)?;
    cx.store(address.access(ty.bytes(), count), address.base, &values);
    let mbarrier = cx.shared_address(mbarrier, space)?;
    complete_tx(cx, mbarrier, Scope::Device, bytes);
    Ok(())
}

fn reduce_async(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    for word in ["async", "relaxed", "cluster"] {
        inst.require(word)?;
    }
    inst.flag(COMPLETE_TX);
    let space = inst.space(&[SharedCluster]);
    // No other reduction has a signed sum of 64 bits.
    let (operation, ty) = if inst.flag("s64") {
        inst.require("add")?;
        (Atomic::Integer(Binary::Add), U64)
    } else {
        atomic::operation(inst, false)?
    };
    let is_wide_sum = ty == U64 && operation == Atomic::Integer(Binary::Add);
    if !(matches!(ty, B32 | U32 | S32) || is_wide_sum) {
        return Err(inst.invalid(format!("cannot have the type `{ty}` here")));
    }
    let [a, b, mbarrier] = inst.args()?;
    let address = cx.shared_address(a, space)?;
    let value = cx.read(b, ty)?;
    let access = Access { order: Order::Relaxed, ..address.access(ty.bytes(), 1) };
    cx.value(Op::Atomic(operation, access), &[address.base, value], access.element());
    let mbarrier = cx.shared_address(mbarrier, space)?;
    complete_tx(cx, mbarrier, Scope::Device, ty.bytes());
    Ok(())
}

/// The forms of `st.async` and `red.async` that came with sm_100, which have no `mbarrier`.
fn release_to_global(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("async")?;
    inst.require("release")?;
    let scope = inst.one_of(&SCOPES[2..])?;
    if scope == Scope::System {
        inst.flag("mmio");
    }
    let stores = inst.opcode == "st";
    let ty = if stores {
        inst.ty(&[B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64])?
    } else {
        inst.require("add")?;
        inst.ty(&[U32, S32, U64, S64])?
    };
    let [a, b] = inst.args()?;
    let address = cx.address(a, inst.space(&[Global]))?;
    let value = cx.read_vector_wide(b, ty, 1)?[0];
    let access = Access { order: Order::Release, scope, ..address.access(ty.bytes(), 1) };
    if stores {
        cx.store(access, address.base, &[value]);
    } else {
        let sum = Op::Atomic(Atomic::Integer(Binary::Add), access);
        cx.value(sum, &[address.base, value], access.element());
    }
    Ok(())
}
