//! Proxy fences, and the fences that order only some operations.
//!
//! All proxies see the same memory here, so a fence between them has nothing to order. A fence that
//! also releases or acquires does so for all operations, which is more than it promises.

use softwarp_ir::tensor_map::BYTES;
use softwarp_ir::{Note, Op, Order, Scope, Space};
use softwarp_ptx::StateSpace::{Global, Shared, SharedCluster};

use super::Handler;
use super::memory::SCOPES;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const ONE_WAY: [(&str, Order); 2] = [("release", Order::Release), ("acquire", Order::Acquire)];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    let is_restricted = form.modifiers().any(|word| word.starts_with("sync_restrict"));
    Some(match &*form.opcode {
        "fence" if form.has("mbarrier_init") => mbarrier_init,
        "fence" if is_restricted => restricted,
        "fence" if form.has("tensormap::generic") => tensor_map,
        "fence" | "membar" if form.has("proxy") => between_proxies,
        _ => return None,
    })
}

fn between_proxies(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("proxy")?;
    if inst.one_of(&[("alias", false), ("async", inst.opcode == "fence")])? {
        let space = inst.space(&[Global, Shared, SharedCluster]);
        let space = space.map(|space| if space == Global { Space::Global } else { Space::Shared });
        cx.note(Note::ProxyFence(space));
    }
    inst.args::<0>().map(drop)
}

fn tensor_map(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("proxy")?;
    inst.require("tensormap::generic")?;
    let order = inst.one_of(&ONE_WAY)?;
    let scope = inst.one_of(&SCOPES)?;
    if order == Order::Acquire {
        let [map, size] = inst.args()?;
        cx.address(map, None)?;
        cx.immediate(size, BYTES as i64..=BYTES as i64)?;
    } else {
        inst.args::<0>()?;
    }
    cx.effect(Op::Fence(order, scope), &[]);
    Ok(())
}

fn mbarrier_init(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("mbarrier_init")?;
    inst.require("release")?;
    in_cluster(cx, inst, Order::Release)
}

fn restricted(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    if inst.flag("proxy") {
        inst.require("async::generic")?;
        cx.note(Note::ProxyFence(Some(Space::Shared)));
    }
    let order = inst.one_of(&ONE_WAY)?;
    inst.require(match order {
        Order::Release => "sync_restrict::shared::cta",
        _ => "sync_restrict::shared::cluster",
    })?;
    in_cluster(cx, inst, order)
}

fn in_cluster(cx: &mut Cx<'_>, inst: &mut Inst<'_>, order: Order) -> Result<()> {
    inst.require("cluster")?;
    inst.args::<0>()?;
    cx.effect(Op::Fence(order, Scope::Device), &[]);
    Ok(())
}
