//! The special registers.
//!
//! Those that describe the hardware describe an H100 whose clock ticks once a nanosecond.

use softwarp_ir::{self as ir, Binary, Compare, Residence, Routine, Space, Special, Unary, Value};
use softwarp_ptx::Type;
use softwarp_ptx::ast::{Operand, OperandKind};

use super::availability::Since;
use crate::Result;
use crate::body::{Cx, element_index};
use crate::limits::RESERVED_SHARED_BYTES;

/// Shared memory is handed out in units of so many bytes.
const SHARED_UNIT: u64 = 128;
/// The part of the reserved shared memory in which cooperative groups join several warps.
const MULTI_WARP_SCRATCH_BYTES: u32 = 288;

/// How a register's value is found.
#[derive(Clone, Copy)]
enum Register {
    /// A vector: this makes the value along one axis.
    Axes(fn(&mut Cx<'_>, u8) -> Value),
    Whole(Special),
    /// The low or the high half of a 64-bit value.
    Half(Special, u64),
    Fixed(ir::Type, u64),
    Multiprocessor,
    Warp,
    Grid,
    /// The nanoseconds since 1970, or one half of them.
    Timer(Option<u64>),
    /// `(pattern << lane) + addend`
    LaneMask {
        pattern: i32,
        addend: i64,
    },
    IsExplicitCluster,
    ClusterBlocks,
    /// An address in the shared memory that CUDA reserves.
    ReservedShared(u32),
    /// The CTA's static and dynamic shared memory, in whole units.
    TotalShared,
    /// Those bytes, and the ones that CUDA reserves.
    AggregateShared,
}

fn register(name: &str) -> Option<Register> {
    use Register::*;
    let word = |value| Fixed(ir::Type::B32, value);
    let is_numbered = |text: &str, prefix: &str, count: u32| {
        let number = text.strip_prefix(prefix).and_then(|number| number.parse::<u32>().ok());
        number.is_some_and(|number| number < count)
    };
    Some(match name.strip_prefix('%')? {
        "tid" => Axes(|cx, axis| cx.special(Special::Thread(axis))),
        "ntid" => Axes(|cx, axis| cx.special(Special::BlockSize(axis))),
        "ctaid" => Axes(|cx, axis| cx.special(Special::Block(axis))),
        "nctaid" => Axes(|cx, axis| cx.special(Special::GridSize(axis))),
        "laneid" => Whole(Special::Lane),
        "warpid" => Warp,
        "nwarpid" => word(Residence::WARPS),
        "smid" => Multiprocessor,
        "nsmid" => word(Residence::MULTIPROCESSORS),
        "gridid" => Grid,
        "current_graph_exec" => Fixed(ir::Type::B64, 0),
        "lanemask_eq" => LaneMask { pattern: 1, addend: 0 },
        "lanemask_lt" => LaneMask { pattern: 1, addend: -1 },
        "lanemask_le" => LaneMask { pattern: 2, addend: -1 },
        "lanemask_ge" => LaneMask { pattern: -1, addend: 0 },
        "lanemask_gt" => LaneMask { pattern: -2, addend: 0 },
        "clock64" => Whole(Special::Clock),
        "clock" => Half(Special::Clock, 0),
        "clock_hi" => Half(Special::Clock, 1),
        "globaltimer" => Timer(None),
        "globaltimer_lo" => Timer(Some(0)),
        "globaltimer_hi" => Timer(Some(1)),
        "dynamic_smem_size" => Whole(Special::DynamicSharedSize),
        "total_smem_size" => TotalShared,
        "aggr_smem_size" => AggregateShared,
        "reserved_smem_offset_begin" | "reserved_smem_offset_0" | "reserved_smem_offset_1" => {
            ReservedShared(0)
        }
        "reserved_smem_offset_end" => ReservedShared(MULTI_WARP_SCRATCH_BYTES),
        "reserved_smem_offset_cap" => word(RESERVED_SHARED_BYTES),
        // Cooperative groups look here for the grid's barrier.
        "envreg1" => Half(Special::GridWorkspace, 1),
        "envreg2" => Half(Special::GridWorkspace, 0),
        // A launch without clusters makes each CTA a cluster of its own.
        "is_explicit_cluster" => IsExplicitCluster,
        "clusterid" => Axes(|cx, axis| by_cluster(cx, Binary::DivU, Special::Block(axis), axis)),
        "nclusterid" => {
            Axes(|cx, axis| by_cluster(cx, Binary::DivU, Special::GridSize(axis), axis))
        }
        "cluster_ctaid" => {
            Axes(|cx, axis| by_cluster(cx, Binary::RemU, Special::Block(axis), axis))
        }
        "cluster_nctaid" => Axes(cluster_size),
        "cluster_ctarank" => Whole(Special::ClusterRank),
        "cluster_nctarank" => ClusterBlocks,
        other if is_numbered(other, "envreg", 32) || is_numbered(other, "pm", 8) => word(0),
        other if is_numbered(other.strip_suffix("_64")?, "pm", 8) => Fixed(ir::Type::B64, 0),
        _ => return None,
    })
}

/// The oldest target and version that have a register, where those are recent.
fn introduced(name: &str) -> Option<Since> {
    match name {
        "%aggr_smem_size" => Some((90, (8, 1))),
        _ if name.contains("cluster") => Some((90, (7, 8))),
        _ if name.starts_with("%reserved_smem") => Some((80, (7, 6))),
        _ => None,
    }
}

/// Whether `name` is a special register's.
pub(crate) fn exists(name: &str) -> bool {
    register(name).is_some()
}

/// The special register that `operand` names, and the selector after it.
fn named<'a>(cx: &Cx<'a>, operand: &Operand) -> Result<Option<(Register, Option<&'a str>)>> {
    let OperandKind::Name(reference) = operand.kind else { return Ok(None) };
    let name = cx.module.name(reference.name);
    let is_shadowed = |_: &Register| cx.find(reference.name, operand.span).is_some();
    let Some(register) = register(name).filter(|it| !is_shadowed(it)) else { return Ok(None) };
    if let Some((target, version @ (major, minor))) = introduced(name)
        && (cx.module.syntax.architecture() < target || cx.module.version() < version)
    {
        let need = format!("needs `.target sm_{target}` and `.version {major}.{minor}` or later");
        return Err(cx.misfit(operand, &need));
    }
    Ok(Some((register, reference.selector.map(|selector| cx.module.name(selector)))))
}

/// Reads all four elements of a register such as `%tid`, if that is what `operand` names.
pub(super) fn read_vector(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Option<[Value; 4]> {
    let Ok(Some((Register::Axes(along), None))) = named(cx, operand) else { return None };
    (matches!(ty.bits(), 16 | 32) && !ty.is_float()).then(|| {
        [0, 1, 2, 3].map(|index| {
            let value = element(cx, along, index);
            cx.cut(value, ty)
        })
    })
}

/// A vector's fourth element is always zero.
fn element(cx: &mut Cx<'_>, along: fn(&mut Cx<'_>, u8) -> Value, index: u8) -> Value {
    if index < 3 { along(cx, index) } else { cx.b32(0) }
}

/// Reads `operand` as `ty`, if it is a special register. Old code reads them as narrower types than
/// they now have.
pub(crate) fn read(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Result<Option<Value>> {
    let Some((register, selector)) = named(cx, operand)? else { return Ok(None) };
    let value = match register {
        Register::Axes(along) => {
            let index = selector.and_then(element_index);
            let index = index.ok_or_else(|| cx.misfit(operand, "needs `.x`, `.y` or `.z`"))?;
            element(cx, along, index)
        }
        _ if selector.is_some() => return Err(cx.misfit(operand, "is not a vector's element")),
        Register::Whole(special) => cx.special(special),
        Register::Half(special, half) => {
            let whole = cx.special(special);
            half_of(cx, whole, half)
        }
        Register::Multiprocessor => {
            cx.facts.reads_smid = true;
            let which = match names_warp_slots(cx) {
                true => Residence::SlotMultiprocessor,
                false => Residence::Multiprocessor,
            };
            let number = residence(cx, which);
            cx.unary(Unary::Truncate, number)
        }
        Register::Warp if names_warp_slots(cx) => {
            let number = residence(cx, Residence::SlotWarp);
            cx.unary(Unary::Truncate, number)
        }
        Register::Warp => {
            cx.facts.reads_warpid = true;
            cx.special(Special::Warp)
        }
        Register::Grid => residence(cx, Residence::Grid),
        Register::Timer(half) => {
            let clock = cx.special(Special::Clock);
            let epoch = residence(cx, Residence::Epoch);
            let time = cx.binary(Binary::Add, clock, epoch);
            half.map_or(time, |half| half_of(cx, time, half))
        }
        Register::Fixed(ty, bits) => cx.constant(ty, bits),
        Register::LaneMask { pattern, addend } => {
            let pattern = cx.b32(pattern as u32);
            let lane = cx.special(Special::Lane);
            let shifted = cx.binary(Binary::Shl, pattern, lane);
            cx.plus(shifted, addend)
        }
        Register::ReservedShared(offset) => {
            cx.facts.uses_reserved_shared = true;
            let offset = cx.b32(offset);
            cx.with_own_rank(Space::Shared, offset)
        }
        Register::IsExplicitCluster => {
            let width = cx.special(Special::ClusterSize(0));
            cx.compare_imm(Compare::Ne, width, 0)
        }
        Register::ClusterBlocks => {
            let [width, height, depth] = [0, 1, 2].map(|axis| cluster_size(cx, axis));
            let area = cx.binary(Binary::Mul, width, height);
            cx.binary(Binary::Mul, area, depth)
        }
        Register::TotalShared => {
            let padded = shared_size_plus(cx, SHARED_UNIT - 1);
            cx.binary_imm(Binary::And, padded, !(SHARED_UNIT - 1))
        }
        Register::AggregateShared => shared_size_plus(cx, RESERVED_SHARED_BYTES),
    };
    let held = cx.ty(value);
    if ty.is_float() || (ty == Type::Pred) != (held == ir::Type::Pred) || ty.bits() > held.bits() {
        return Err(cx.misfit(operand, &format!("cannot be read as `{ty}`")));
    }
    Ok(Some(cx.cut(value, ty)))
}

fn half_of(cx: &mut Cx<'_>, whole: Value, half: u64) -> Value {
    let shifted = cx.binary_imm(Binary::ShrU, whole, 32 * half);
    cx.unary(Unary::Truncate, shifted)
}

fn residence(cx: &mut Cx<'_>, which: Residence) -> Value {
    cx.routine(Routine::Residence(which), &[])[0]
}

fn names_warp_slots(cx: &Cx<'_>) -> bool {
    cx.plan().is_some_and(|plan| plan.names_warp_slots)
}

fn shared_size_plus(cx: &mut Cx<'_>, extra: u64) -> Value {
    let fixed = cx.plan().map_or(0, |plan| plan.shared_bytes);
    let dynamic = cx.special(Special::DynamicSharedSize);
    cx.plus(dynamic, (fixed + extra) as i64)
}

fn cluster_size(cx: &mut Cx<'_>, axis: u8) -> Value {
    let size = cx.special(Special::ClusterSize(axis));
    cx.binary_imm(Binary::MaxU, size, 1)
}

/// The quotient or the remainder of a number of CTAs by the cluster's size.
fn by_cluster(cx: &mut Cx<'_>, operation: Binary, blocks: Special, axis: u8) -> Value {
    let blocks = cx.special(blocks);
    let size = cluster_size(cx, axis);
    cx.binary(operation, blocks, size)
}
