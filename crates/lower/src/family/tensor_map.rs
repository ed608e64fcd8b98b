//! `tensormap.replace`, `tensormap.cp_fenceproxy` and `prefetch.tensormap`.
//!
//! A map is ordinary memory, laid out as [`softwarp_ir::tensor_map`] says, so these are plain
//! loads and stores.

use softwarp_ir::tensor_map::{self as layout, BYTES, MAX_RANK};
use softwarp_ir::{Collective, Op, Order, TensorElement};
use softwarp_ptx::StateSpace::{Const, Global, Param, Shared};
use softwarp_ptx::Type::{B32, B64};

use super::memory::SCOPES;
use super::{Handler, availability};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "tensormap" if form.has("swizzle_atomicity") => super::unsupported,
        "tensormap" if form.has("cp_fenceproxy") => copy_and_fence,
        "tensormap" => replace,
        "prefetch" if form.has("tensormap") => prefetch,
        _ => return None,
    })
}

/// A field that `tensormap.replace` can write.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    bytes: u32,
    /// Whether there is one for each dimension.
    is_list: bool,
    source: Source,
}

/// What the instruction gives for a field.
#[derive(Clone, Copy)]
enum Source {
    /// The bits themselves.
    Bits,
    /// A count, which is held less one.
    Count,
    /// A literal that is at most `last` on Hopper, and at most `later` on newer GPUs.
    Choice { last: i64, later: i64 },
}

const fn single(offset: usize, bytes: u32, source: Source) -> Field {
    Field { offset, bytes, is_list: false, source }
}

const fn list(offset: usize, bytes: u32, source: Source) -> Field {
    Field { offset, bytes, is_list: true, source }
}

const LAST_ELEMENT: i64 = TensorElement::ALL.len() as i64 - 1;
const FIELDS: [(&str, Field); 10] = [
    ("global_address", single(layout::ADDRESS, 8, Source::Bits)),
    ("rank", single(layout::RANK, 1, Source::Bits)),
    ("box_dim", list(layout::BOX, 2, Source::Count)),
    ("global_dim", list(layout::SIZES, 4, Source::Count)),
    ("global_stride", list(layout::STRIDES, 8, Source::Bits)),
    ("element_stride", list(layout::STEPS, 1, Source::Count)),
    ("elemtype", single(layout::ELEMENT, 1, Source::Choice { last: LAST_ELEMENT, later: 15 })),
    ("interleave_layout", single(layout::INTERLEAVE, 1, Source::Choice { last: 2, later: 2 })),
    ("swizzle_mode", single(layout::SWIZZLE, 1, Source::Choice { last: 3, later: 4 })),
    ("fill_mode", single(layout::FILL, 1, Source::Choice { last: 1, later: 1 })),
];

fn replace(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    for word in ["replace", "tile", "b1024"] {
        inst.require(word)?;
    }
    availability::require_specific_target(cx.module, inst)?;
    let field = inst.one_of(&FIELDS)?;
    let ty = inst.ty(if field.bytes == 8 { &[B64] } else { &[B32] })?;
    let space = inst.space(&[Global, Shared]);
    let (map, ordinal, new) = if field.is_list {
        let [map, ordinal, new] = inst.args()?;
        (map, cx.immediate(ordinal, 0..=MAX_RANK as i64 - 1)?, new)
    } else {
        let [map, new] = inst.args()?;
        (map, 0, new)
    };
    let mut value = cx.read(new, ty)?;
    match field.source {
        Source::Bits => {}
        Source::Count => value = cx.plus(value, -1),
        Source::Choice { last, later } => {
            let is_newer = cx.module.syntax.architecture() > 90;
            if cx.immediate(new, 0..=if is_newer { later } else { last })? > last {
                return Err(inst.unsupported());
            }
        }
    }
    let map = cx.address(map, space)?;
    let at = cx.plus(map.base, field.offset as i64 + ordinal * i64::from(field.bytes));
    cx.store(map.access(field.bytes, 1), at, &[value]);
    Ok(())
}

fn copy_and_fence(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    for word in ["cp_fenceproxy", "tensormap::generic", "release", "sync", "aligned"] {
        inst.require(word)?;
    }
    let spaces = [inst.space(&[Global, Shared]), inst.space(&[Global, Shared])];
    if spaces != [Some(Global), Some(Shared)] {
        return Err(inst.invalid("needs `.global.shared::cta`"));
    }
    let scope = inst.one_of(&SCOPES)?;
    let [destination, source, size] = inst.args()?;
    let destination = cx.address(destination, Some(Global))?;
    let source = cx.address(source, Some(Shared))?;
    cx.immediate(size, BYTES as i64..=BYTES as i64)?;

    // Any lane may have written the source, and any may go on to use the copy.
    let whole_warp = cx.b32(u32::MAX);
    cx.effect(Op::Collective(Collective::Sync), &[whole_warp]);
    for offset in (0..BYTES as i64).step_by(16) {
        let from = cx.plus(source.base, offset);
        let words = cx.load(source.access(8, 2), from);
        let to = cx.plus(destination.base, offset);
        cx.store(destination.access(8, 2), to, &words);
    }
    cx.effect(Op::Collective(Collective::Sync), &[whole_warp]);
    cx.effect(Op::Fence(Order::Release, scope), &[]);
    Ok(())
}

fn prefetch(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("tensormap")?;
    let [map] = inst.args()?;
    cx.address(map, inst.space(&[Const, Param])).map(drop)
}
