//! The special registers.
//!
//! Those that describe the hardware describe a device with one multiprocessor, whose clock ticks once a nanosecond.

use softwarp_ir::{self as ir, Binary, Special, Unary, Value};
use softwarp_ptx::ast::{Operand, OperandKind};
use softwarp_ptx::{ErrorKind, Problem, Type};

use crate::Result;
use crate::body::Cx;

/// The warps that a multiprocessor holds.
const RESIDENT_WARPS: u64 = 64;

#[derive(Clone, Copy)]
enum Register {
    Axes(fn(u8) -> Special),
    FixedAxes(u32),
    Whole(Special),
    /// The low or the high half of a 64-bit value.
    Half(Special, usize),
    Fixed(ir::Type, u64),
    /// `(pattern << lane) + addend`
    LaneMask(i32, i64),
    StaticAndDynamicShared,
    Unsupported,
}

fn register(name: &str) -> Option<Register> {
    use Register::*;
    let numbered = |text: &str, prefix, count| {
        text.strip_prefix(prefix)
            .and_then(|number: &str| number.parse::<u32>().ok())
            .is_some_and(|number| number < count)
    };
    Some(match name.strip_prefix('%')? {
        "tid" => Axes(Special::Thread),
        "ntid" => Axes(Special::BlockSize),
        "ctaid" => Axes(Special::Block),
        "nctaid" => Axes(Special::GridSize),
        "laneid" => Whole(Special::Lane),
        "warpid" => Whole(Special::Warp),
        "nwarpid" => Fixed(ir::Type::B32, RESIDENT_WARPS),
        "smid" => Fixed(ir::Type::B32, 0),
        "nsmid" => Fixed(ir::Type::B32, 1),
        "gridid" => Fixed(ir::Type::B64, 1),
        "current_graph_exec" => Fixed(ir::Type::B64, 0),
        "lanemask_eq" => LaneMask(1, 0),
        "lanemask_lt" => LaneMask(1, -1),
        "lanemask_le" => LaneMask(2, -1),
        "lanemask_ge" => LaneMask(-1, 0),
        "lanemask_gt" => LaneMask(-2, 0),
        "clock64" | "globaltimer" => Whole(Special::Clock),
        "clock" | "globaltimer_lo" => Half(Special::Clock, 0),
        "clock_hi" | "globaltimer_hi" => Half(Special::Clock, 1),
        "dynamic_smem_size" => Whole(Special::DynamicSharedSize),
        "total_smem_size" | "aggr_smem_size" => StaticAndDynamicShared,
        // Cooperative groups look here for the grid's barrier.
        "envreg1" => Half(Special::GridWorkspace, 1),
        "envreg2" => Half(Special::GridWorkspace, 0),
        // A launch without clusters makes each block a cluster of its own.
        "is_explicit_cluster" => Fixed(ir::Type::Pred, 0),
        "clusterid" => Axes(Special::Block),
        "nclusterid" => Axes(Special::GridSize),
        "cluster_ctaid" => FixedAxes(0),
        "cluster_nctaid" => FixedAxes(1),
        "cluster_ctarank" => Fixed(ir::Type::B32, 0),
        "cluster_nctarank" => Fixed(ir::Type::B32, 1),
        other if other.starts_with("reserved_smem_offset_") => Unsupported,
        other if numbered(other, "envreg", 32) || numbered(other, "pm", 8) => {
            Fixed(ir::Type::B32, 0)
        }
        other if numbered(other.strip_suffix("_64")?, "pm", 8) => Fixed(ir::Type::B64, 0),
        _ => return None,
    })
}

/// Whether `name` is a special register's.
pub(crate) fn exists(name: &str) -> bool {
    register(name).is_some()
}

fn named<'a>(cx: &Cx<'a>, operand: &Operand) -> Option<(Register, Option<&'a str>)> {
    let OperandKind::Name(reference) = operand.kind else { return None };
    let name = cx.module.name(reference.name);
    let register = register(name).filter(|_| cx.find(reference.name, operand.span).is_none())?;
    Some((register, reference.selector.map(|selector| cx.module.name(selector))))
}

/// Reads all four elements of a register such as `%tid`, if that is what `operand` names.
pub(super) fn read_vector(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Option<[Value; 4]> {
    let Some((register @ (Register::Axes(_) | Register::FixedAxes(_)), None)) = named(cx, operand)
    else {
        return None;
    };
    (matches!(ty.bits(), 16 | 32) && !ty.is_float()).then(|| {
        [0, 1, 2, 3].map(|index| {
            let value = axis(cx, register, index);
            cx.cut(value, ty)
        })
    })
}

fn axis(cx: &mut Cx<'_>, register: Register, index: u8) -> Value {
    match register {
        Register::Axes(special) if index < 3 => cx.special(special(index)),
        Register::FixedAxes(value) if index < 3 => cx.b32(value),
        _ => cx.b32(0),
    }
}

/// Reads `operand` as `ty`, if it is a special register. Old code reads them as narrower types than they now have.
pub(crate) fn read(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Result<Option<Value>> {
    let Some((register, selector)) = named(cx, operand) else { return Ok(None) };
    let value = match (register, selector) {
        (Register::Unsupported, _) => {
            let message = cx.misfit(operand, "is not supported").message().to_owned();
            return Err(Problem::new(ErrorKind::Unsupported, operand.span, message));
        }
        (Register::Axes(_) | Register::FixedAxes(_), _) => {
            let names = ["x", "y", "z", "w", "r", "g", "b", "a"];
            let index = names.into_iter().position(|name| Some(name) == selector);
            let index = index.ok_or_else(|| cx.misfit(operand, "needs `.x`, `.y` or `.z`"))?;
            axis(cx, register, index as u8 % 4)
        }
        (_, Some(_)) => return Err(cx.misfit(operand, "is not a vector's element")),
        (Register::Whole(special), _) => cx.special(special),
        (Register::Half(special, half), _) => {
            let whole = cx.special(special);
            let half = cx.binary_imm(Binary::ShrU, whole, 32 * half as u64);
            cx.unary(Unary::Truncate, half)
        }
        (Register::Fixed(ty, bits), _) => cx.constant(ty, bits),
        (Register::LaneMask(pattern, addend), _) => {
            let (pattern, lane) = (cx.b32(pattern as u32), cx.special(Special::Lane));
            let shifted = cx.binary(Binary::Shl, pattern, lane);
            cx.plus(shifted, addend)
        }
        (Register::StaticAndDynamicShared, _) => {
            let dynamic = cx.special(Special::DynamicSharedSize);
            let fixed = cx.planned(0).map_or(0, |(plan, _)| plan.shared_bytes);
            cx.plus(dynamic, fixed as i64)
        }
    };
    if ty.is_float()
        || (ty == Type::Pred) != (cx.ty(value) == ir::Type::Pred)
        || ty.bits() > cx.ty(value).bits()
    {
        return Err(cx.misfit(operand, &format!("cannot be read as `{ty}`")));
    }
    Ok(Some(cx.cut(value, ty)))
}
