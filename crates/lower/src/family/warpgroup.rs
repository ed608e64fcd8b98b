//! What the four warps of a warpgroup do together: `wgmma` and `setmaxnreg`.

use softwarp_ir::{Element, GroupBarrier, Major, Note, Op, Routine, Values, WarpgroupProduct};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::Operand;

use super::matrix::{element, read_fragment, register_type, shape};
use super::{Handler, availability};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

/// The bits that a row of A stores.
const ROW_BITS: usize = 256;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "wgmma" => wgmma,
        "setmaxnreg" => set_max_registers,
        _ => return None,
    })
}

/// A thread has as many registers as it uses, so there is no pool to take from or give to.
fn set_max_registers(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    availability::require_specific_target(cx.module, inst)?;
    inst.one_of(&[("inc", ()), ("dec", ())])?;
    inst.require("sync")?;
    inst.require("aligned")?;
    inst.ty(&[U32])?;
    let [count] = inst.args()?;
    if cx.immediate(count, 24..=256)? % 8 != 0 {
        return Err(cx.misfit(count, "must be a multiple of 8"));
    }
    Ok(())
}

fn wgmma(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    if !cx.module.target().iter().any(|word| word.ends_with("_90a")) {
        return Err(inst.invalid("needs `.target sm_90a`"));
    }
    inst.require("sync")?;
    // NVIDIA's assembler insists on it only for the product.
    if !inst.flag("aligned") && inst.has("mma_async") {
        return Err(inst.invalid("needs `.aligned`"));
    }
    // A product is done as it is issued, so there is nothing to fence.
    let nothing: Handler = |_, inst| inst.args::<0>().map(drop);
    let operations: [(&str, Handler); 4] = [
        ("mma_async", multiply),
        ("fence", nothing),
        ("commit_group", |cx, inst| inst.args::<0>().map(|_| cx.note(Note::ProductCommit))),
        ("wait_group", wait),
    ];
    inst.one_of(&operations)?(cx, inst)
}

/// A product is one operation of all four warps, so it is complete only when each has done its
/// share. Kernels count on that: one thread then tells the producer that the tiles are free.
fn wait(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [pending] = inst.args()?;
    let keep = cx.immediate(pending, 0..=u32::MAX.into())?;
    cx.note(Note::ProductWait(keep as u32));
    cx.effect(Op::GroupBarrier(GroupBarrier::Warpgroup), &[]);
    Ok(())
}

/// Takes the types of D, A and B.
fn elements(inst: &mut Inst<'_>) -> Result<[Element; 3]> {
    let d = element(inst, &[F16, F32, S32])?;
    let sources: &[Type] = match d {
        Element::F16 => &[F16, E4M3, E5M2],
        Element::F32 => &[F16, BF16, TF32, E4M3, E5M2],
        _ => &[S8, U8, B1],
    };
    let a = element(inst, sources)?;
    let partners: &[Type] = match a {
        Element::F16 => &[F16],
        Element::Bf16 => &[BF16],
        Element::Tf32 => &[TF32],
        Element::E4m3 | Element::E5m2 => &[E4M3, E5M2],
        Element::S8 | Element::U8 => &[S8, U8],
        _ => &[B1],
    };
    Ok([d, a, element(inst, partners)?])
}

fn multiply(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_sparse = inst.flag("sp");
    let [m, n, k] = shape(inst)?;
    let [d, a, b] = elements(inst)?;
    let is_float = d != Element::S32;
    let n_unit = if is_float || n <= 32 { 8 } else { 16 };
    let exists = m == 64
        && (8..=256).contains(&n)
        && n % n_unit == 0
        && k == (ROW_BITS / a.bits()) << usize::from(is_sparse)
        && !(is_sparse && a == Element::B1);
    if !exists {
        return Err(inst.invalid("has a shape that does not exist for its types"));
    }
    if a == Element::B1 {
        inst.require("and")?;
        inst.require("popc")?;
    }
    let saturate = matches!(a, Element::S8 | Element::U8) && inst.flag("satfinite");
    inst.finish()?;

    // Which operands there are depends on the form, and on where A is.
    let a_in_registers = inst.operands.get(1).is_some_and(|a| cx.length(a) > 1);
    let transposable = if a.bits() == 16 { 2 - usize::from(a_in_registers) } else { 0 };
    let expected = 4 + 2 * usize::from(is_sparse) + 2 * usize::from(is_float) + transposable;
    if inst.operands.len() != expected {
        return Err(inst.invalid(format!("takes {expected} operands, not {}", inst.operands.len())));
    }
    let (matrices, rest) = inst.operands.split_at(3);
    let (sparsity, rest) = rest.split_at(if is_sparse { 2 } else { 0 });
    let (scales, transposes) = rest.split_at(rest.len() - transposable);

    // With 16-bit or wider elements, a pair of lanes of each four holds the metadata.
    let last_selector = i64::from(a.bits() >= 16);
    let selector = sparsity.get(1).map(|it| cx.immediate(it, 0..=last_selector)).transpose()?;
    let mut negate = false;
    for scale in &scales[1..] {
        negate ^= is_negative(cx, scale)?;
    }
    let a_major = if a_in_registers { None } else { Some(major(cx, transposes.first())?) };
    let form = WarpgroupProduct {
        n: n as u16,
        a,
        b,
        d,
        a_major,
        b_major: major(cx, transposes.last())?,
        negate,
        saturate,
        sparse: selector.map(|selector| selector as u8),
        numerics: cx.numerics(),
    };

    let mut args = Values::from_slice(&[cx.read(&matrices[2], B64)?]);
    let adds_c = cx.predicate(&scales[0])?;
    let [yes, no] = [1, 0].map(|bit| cx.b32(bit));
    args.push(cx.select(adds_c, yes, no));
    if a_in_registers {
        args.extend(read_fragment(cx, &matrices[1], a, WarpgroupProduct::A_REGISTERS)?);
    } else {
        args.push(cx.read(&matrices[1], B64)?);
    }
    args.extend(sparsity.first().map(|metadata| cx.read(metadata, B32)).transpose()?);
    args.extend(read_fragment(cx, &matrices[0], d, form.accumulators())?);
    cx.facts.swizzles = true;
    let results = cx.routine(Routine::WarpgroupProduct(form), &args);
    cx.write_vector(&matrices[0], register_type(d), &results)
}

/// Reads `imm-scale-a` or `imm-scale-b`.
fn is_negative(cx: &Cx<'_>, scale: &Operand) -> Result<bool> {
    match cx.immediate(scale, -1..=1) {
        Ok(scale) if scale != 0 => Ok(scale < 0),
        _ => Err(cx.misfit(scale, "must be 1 or -1")),
    }
}

/// Reads `imm-trans-a` or `imm-trans-b`, where the form has them.
fn major(cx: &Cx<'_>, transpose: Option<&Operand>) -> Result<Major> {
    let is_transposed = transpose.map(|it| cx.immediate(it, 0..=1)).transpose()? == Some(1);
    Ok(if is_transposed { Major::Mn } else { Major::K })
}
