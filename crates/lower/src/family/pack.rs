//! The forms of `cvt` that feed tensor cores: pairs, `.relu` and `.satfinite`, tf32, fp8, and `cvt.pack`.

use softwarp_ir::{Direction, Unary};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use crate::Result;
use crate::body::{Cx, low_bits};
use crate::instruction::{Form, Inst};
use crate::math::rounding::{ROUNDINGS, drop_bits};
use crate::math::{Term, compute};

/// Formats and a rounding that came after sm_90.
const LATER: [&str; 10] = [
    "rs", "e2m1x2", "e2m1x4", "e2m3x2", "e2m3x4", "e3m2x2", "e3m2x4", "e4m3x4", "e5m2x4", "ue8m0x2",
];

/// The handler of a `cvt`, unless it is a plain one.
pub(super) fn handler(form: &Form) -> Option<Handler> {
    let has = |names: &[&str]| form.modifiers().any(|word| names.contains(&word));
    Some(match (form.types().next()?, form.types().nth(1)) {
        _ if has(&LATER) => super::unsupported,
        _ if has(&["pack"]) => pack_integers,
        (TF32, _) => to_tf32,
        (E4M3x2 | E5M2x2, _) => to_fp8,
        (_, Some(E4M3x2 | E5M2x2)) => from_fp8,
        (F16x2 | BF16x2, _) => to_halves,
        (F16 | BF16, _) if has(&["relu", "satfinite"]) => to_halves,
        _ => return None,
    })
}

fn to_halves(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (to, format) = super::float::float_type(inst, &[F16, F16x2, BF16, BF16x2])?;
    inst.ty(&[F32])?;
    let (round, rectify, finite) =
        (inst.one_of(&ROUNDINGS[..2])?, inst.flag("relu"), inst.flag("satfinite"));
    inst.finish()?;
    let operands: &[_] = if to.bits() == 32 { inst.args::<3>()? } else { inst.args::<2>()? };
    let sources = cx.read_all([&operands[1], &operands[operands.len() - 1]], F32)?;
    let result = compute(cx, sources, |[high, low]| {
        let convert = |x| {
            let bits = format.encode(Term::rectified(x, rectify), round);
            bits.when(finite, |bits| bits.unless((bits & 0x7FFF).eq(format.infinity()), bits - 1))
        };
        convert(low).when(to.bits() == 32, |low| low | convert(high) << 16)
    });
    if to == F16 {
        cx.write_wide(&operands[0], to, result)
    } else {
        cx.write_clean(&operands[0], to, result)
    }
}

fn to_tf32(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    const KEPT: u64 = !0x1FFF;
    inst.ty(&[TF32])?;
    inst.ty(&[F32])?;
    let round =
        inst.one_of(&[("rna", None), ("rn", Some(None)), ("rz", Some(Some(Direction::Zero)))])?;
    let rectify = round.is_some() && inst.flag("relu");
    let finite =
        (round.is_none() || cx.module.syntax.architecture() >= 100) && inst.flag("satfinite");
    let [d, a] = inst.args()?;
    let a = cx.read(a, F32)?;
    let result = compute(cx, [a], |[x]| {
        let rounded = match round {
            // Ties go away from zero, and a NaN only loses its low bits.
            None => (x + 0x1000).unless(x.is_nan(), x),
            Some(round) => {
                drop_bits(x.rectified(rectify), 13, round).unless(x.is_nan(), 0x7FFF_FFFF)
            }
        } & KEPT;
        rounded.when(finite, |bits| bits.unless(bits.fabs().eq(f64::INFINITY), bits - 0x2000))
    });
    cx.write(d, TF32, result)
}

/// An `f32` as the nearest finite fp8.
fn fp8(x: Term, ty: Type) -> Term {
    let (fraction_bits, bias, greatest): (u64, u64, f64) =
        if ty == E4M3x2 { (3, 7, 448.0) } else { (2, 15, 57344.0) };
    let power = |exponent: u64| (127 + exponent - bias) << 23;
    let size = x.fabs().min_u(greatest);
    let normal = (drop_bits(size, 23 - fraction_bits, None) - power(0)) >> (23 - fraction_bits);
    // Adding a float whose ulp is the least subnormal leaves their count in the low bits.
    let rounder = power(24 - fraction_bits);
    let code = normal.unless(size.lt_u(power(1)), size.fadd(rounder) - rounder);
    (code | x.sign() >> 24).unless(x.is_nan(), 0x7F)
}

fn to_fp8(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (to, from) = (inst.ty(&[E4M3x2, E5M2x2])?, inst.ty(&[F32, F16x2])?);
    inst.require("rn")?;
    inst.require("satfinite")?;
    let rectify = inst.flag("relu");
    inst.finish()?;
    let operands: &[_] = if from == F32 { inst.args::<3>()? } else { inst.args::<2>()? };
    let sources = cx.read_all([&operands[1], &operands[operands.len() - 1]], from)?;
    let result = compute(cx, sources, |[high, low]| {
        let pair = if from == F32 {
            [high, low]
        } else {
            [high >> 16, low].map(|half| half.unary(Unary::FromHalf))
        };
        let [high, low] = pair.map(|x| fp8(x.rectified(rectify), to));
        high << 8 | low
    });
    cx.write_clean(&operands[0], to, result)
}

fn from_fp8(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (to, from) = (inst.ty(&[F16x2])?, inst.ty(&[E4M3x2, E5M2x2])?);
    inst.require("rn")?;
    let rectify = inst.flag("relu");
    let [d, a] = inst.args()?;
    let a = cx.read(a, from)?;
    let result = compute(cx, [a], |[pair]| {
        // Each code is the top of an f16, or would be with another bit of exponent.
        let [high, low] = [pair & 0xFF00, (pair & 0xFF) << 8].map(|top| {
            let value = match from {
                E5M2x2 => top.unary(Unary::FromHalf),
                _ => {
                    let small = (top & 0x8000 | (top & 0x7F00) >> 1).unary(Unary::FromHalf);
                    small.fmul(256.0).unless((top & 0x7F00).eq(0x7F00), f64::NAN)
                }
            };
            value.rectified(rectify).unary(Unary::ToHalf)
        });
        high << 16 | low
    });
    cx.write_clean(d, to, result)
}

fn pack_integers(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("pack")?;
    inst.require("sat")?;
    let to = inst.ty(&[U16, S16, U8, S8, U4, S4, U2, S2])?;
    inst.ty(&[S32])?;
    let operands: &[_] =
        if to.bits() == 16 { inst.args::<3>()? } else { inst.ty(&[B32]).and(inst.args::<4>())? };
    let [a, b] = cx.read_all([&operands[1], &operands[2]], S32)?;
    let rest = operands.get(3).map(|c| cx.read(c, B32)).transpose()?.unwrap_or_else(|| cx.b32(0));
    let result = compute(cx, [a, b, rest], |[a, b, rest]| {
        let [high, low] =
            [a, b].map(|x| x.saturated(to.bits(), to.is_signed()) & low_bits(to.bits()));
        (rest << u64::from(to.bits()) | high) << u64::from(to.bits()) | low
    });
    cx.write(&operands[0], U32, result)
}
