//! `setp`, `set` and `testp` on floats, and `set` into a 16-bit float.

use softwarp_ir::{self as ir, Unary, Value};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use super::bits::COMBINATIONS;
use super::comparison::Comparison;
use super::float::{float_type, flushes};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};
use crate::math::compute;
use crate::math::rounding::Format;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    let on_floats = form.types().next_back().is_some_and(Type::is_float);
    Some(match &*form.opcode {
        "setp" if on_floats => set_predicate,
        "set" if on_floats || matches!(form.types().next(), Some(F16 | BF16)) => set,
        "testp" => classify,
        _ => return None,
    })
}

/// Compares the sources, and gives the two predicates that `setp` writes: for a pair, those of its
/// low and high halves, and otherwise the result and its opposite. Each is combined with the last
/// operand, if there is one.
fn predicates(cx: &mut Cx<'_>, inst: &mut Inst<'_>, ty: Type, flush: bool) -> Result<[Value; 2]> {
    let comparison = Comparison::take(inst, ty)?;
    let combine = inst.choice(&COMBINATIONS);
    inst.finish()?;
    let operands: &[_] = if combine.is_some() { inst.args::<4>()? } else { inst.args::<3>()? };
    let sources =
        cx.read_all([&operands[1], &operands[2]], ty)?.map(|source| cx.extend(source, ty));
    let compare = |cx: &mut Cx<'_>, high: bool| {
        compute(cx, sources, |sources| {
            let sources = sources.map(|source| source.when(high, |pair| pair >> 16));
            let [a, b] = sources
                .map(|source| Format::of(ty).map_or(source, |format| format.decode(source, flush)));
            comparison.apply(a, b)
        })
    };
    let first = compare(cx, false);
    let is_pair = matches!(ty, F16x2 | BF16x2);
    let second = if is_pair { compare(cx, true) } else { cx.unary(Unary::Not, first) };
    let both = [first, second];
    let Some(combine) = combine else { return Ok(both) };
    let other = cx.predicate(&operands[3])?;
    Ok(both.map(|result| cx.binary(combine, result, other)))
}

fn set_predicate(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, &[F32, F64, F16, F16x2, BF16, BF16x2])?;
    let flush = flushes(cx, inst, format);
    let [first, second] = predicates(cx, inst, ty, flush)?;
    let (p, q) = cx.pair(&inst.operands[0]);
    if q.is_some() && ty.bits() == 16 {
        return Err(inst.invalid("writes only one predicate"));
    }
    cx.write_or_sink(p, Pred, first)?;
    q.map_or(Ok(()), |q| cx.write_or_sink(q, Pred, second))
}

fn set(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let to = inst.ty(&[U32, S32, F32, F16, BF16, U16, S16, F16x2, BF16x2])?;
    let ty = inst.ty(match to {
        U32 | S32 => &[F32, F64, F16, F16x2, BF16, BF16x2],
        F32 => &[F32, F64],
        F16 => &[F32, F64, F16, B16, B32, B64, U16, U32, U64, S16, S32, S64],
        BF16 => &[F32, F64, F16, BF16, B16, B32, B64, U16, U32, U64, S16, S32, S64],
        F16x2 => &[F16x2],
        BF16x2 => &[BF16x2],
        _ => &[F16, BF16],
    })?;
    let flush = to != BF16 && Format::of(ty).is_some_and(|format| flushes(cx, inst, format));
    let is_pair = matches!(ty, F16x2 | BF16x2);
    // True is 1.0 in a float, and all ones in an integer.
    let truth = match Format::of(to) {
        Some(Format::F16) => 0x3C00,
        Some(Format::Bf16) => 0x3F80,
        Some(_) => 1.0f32.to_bits().into(),
        None if is_pair || to.bits() == 16 => 0xFFFF,
        None => u32::MAX.into(),
    };
    let results = predicates(cx, inst, ty, flush)?;
    let value = compute(cx, results, |[first, second]| {
        first
            .as_number(ir::Type::B32, truth)
            .when(is_pair, |low| low | second.as_number(ir::Type::B32, truth << 16))
    });
    cx.write_clean(&inst.operands[0], to, value)
}

fn classify(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&[F32, F64])?;
    let kinds = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
    let kind = inst.one_of(&kinds.map(|kind| (kind, kind)))?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let result = compute(cx, [a], |[x]| {
        let least = if ty == F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        let subnormal = || x.fabs().flt(least) & x.fne(0.0);
        match kind {
            "finite" => x.fabs().flt(f64::INFINITY),
            "infinite" => x.fabs().feq(f64::INFINITY),
            "number" => !x.is_nan(),
            "notanumber" => x.is_nan(),
            // On the hardware, zero is normal.
            "normal" => x.fabs().flt(f64::INFINITY) & !subnormal(),
            _ => subnormal(),
        }
    });
    cx.write(d, Pred, result)
}
