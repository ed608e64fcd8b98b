//! The instructions that came with `sm_100` and need no tensor core: `st.bulk`, and the work
//! stealing of `clusterlaunchcontrol`.

use softwarp_ir::{self as ir, Compare, Scope};
use softwarp_ptx::StateSpace::Shared;
use softwarp_ptx::Type::{B32, B128, Pred};

use super::Handler;
use super::mbarrier::{COMPLETE_TX, complete_tx};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

/// The size of the answer to `try_cancel`.
const RESPONSE_BYTES: u32 = 16;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "st" if form.has("bulk") => clear_shared,
        "clusterlaunchcontrol" if form.has("multicast::cluster::all") => super::unsupported,
        "clusterlaunchcontrol" if form.has("try_cancel") => try_cancel,
        "clusterlaunchcontrol" => query_cancel,
        _ => return None,
    })
}

/// `st.bulk`, as a loop of stores.
fn clear_shared(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    const STEP: u32 = 8;
    inst.require("bulk")?;
    inst.flag("weak");
    let [start, size, value] = inst.args()?;
    let start = cx.shared_address(start, inst.space(&[Shared]))?;
    let size = cx.read_pointer(size)?;
    let size = cx.resize(size, ir::Type::B64, false);
    cx.immediate(value, 0..=0)?;

    let zero = cx.b64(0);
    let cleared = cx.holding(zero);
    let header = cx.new_block();
    cx.fall_into(header);
    let offset = cx.get(cleared);
    let has_more = cx.compare(Compare::LtU, offset, size);
    let done = cx.begin_if(has_more);
    let displacement = cx.resize(offset, start.space.address_type(), false);
    let address = cx.binary(ir::Binary::Add, start.base, displacement);
    cx.store(start.access(STEP, 1), address, &[zero]);
    let next = cx.plus(offset, STEP.into());
    cx.set(cleared, next);
    cx.jump(header);
    cx.switch_to(done);
    Ok(())
}

/// A request to take over a cluster that has not started. It may always fail, and here it does:
/// every CTA then runs by itself, which costs a CPU nothing more.
fn try_cancel(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    for modifier in ["try_cancel", "async", COMPLETE_TX] {
        inst.require(modifier)?;
    }
    inst.ty(&[B128])?;
    let space = inst.space(&[Shared]);
    let [response, barrier] = inst.args()?;
    let response = cx.shared_address(response, space)?;
    let barrier = cx.shared_address(barrier, space)?;

    let failure = cx.b64(0);
    cx.store(response.access(8, 2), response.base, &[failure, failure]);
    complete_tx(cx, barrier, Scope::Block, RESPONSE_BYTES);
    Ok(())
}

/// Decodes an answer, which is always a failure. That names no CTA, so zeros will do for one.
fn query_cancel(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("query_cancel")?;
    let (ty, count) = inst.one_of(&[
        ("is_canceled", (Pred, 1)),
        ("get_first_ctaid", (B32, 4)),
        ("get_first_ctaid::x", (B32, 1)),
        ("get_first_ctaid::y", (B32, 1)),
        ("get_first_ctaid::z", (B32, 1)),
    ])?;
    if count == 4 {
        inst.require("v4")?;
    }
    inst.ty(&[ty])?;
    inst.ty(&[B128])?;
    let [d, response] = inst.args()?;
    cx.read_b128(response)?;
    let zero = if ty == Pred { cx.pred(false) } else { cx.b32(0) };
    cx.write_vector(d, ty, &[zero; 4][..count])
}
