//! The forms of `cvt` that feed tensor cores: pairs, `.relu` and `.satfinite`, tf32, the floats of
//! 8 bits or fewer, and `cvt.pack`.

use softwarp_ir::{Direction, Unary, Value};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use super::availability::{require_specific_target, require_version};
use crate::Result;
use crate::body::{Cx, low_bits};
use crate::instruction::{Form, Inst};
use crate::math::minifloat::{self, Minifloat};
use crate::math::rounding::{Format, ROUNDINGS, drop_bits};
use crate::math::{Term, compute};

const MINIFLOATS: &[Type] = &[E4M3x2, E5M2x2, E2M3x2, E3M2x2, E2M1x2];

/// The handler of a `cvt`, unless it is a plain one.
pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match (form.types().next()?, form.types().nth(1)) {
        // The manual does not say which random bits stochastic rounding adds where.
        _ if form.has("rs") => super::unsupported,
        _ if form.has("pack") => pack_integers,
        (TF32, _) => to_tf32,
        (UE8M0x2, _) => to_scales,
        (_, Some(UE8M0x2)) => from_scales,
        (to, _) if MINIFLOATS.contains(&to) => to_minifloats,
        (_, Some(from)) if MINIFLOATS.contains(&from) => from_minifloats,
        (F16x2 | BF16x2, _) => to_halves,
        (F16 | BF16, _) if form.has("relu") || form.has("satfinite") => to_halves,
        _ => return None,
    })
}

fn to_halves(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (to, format) = super::float::float_type(inst, &[F16, F16x2, BF16, BF16x2])?;
    inst.ty(&[F32])?;
    let round = inst.one_of(&ROUNDINGS[..2])?;
    let rectify = inst.flag("relu");
    let finite = inst.flag("satfinite");
    inst.finish()?;
    let operands: &[_] = if to.bits() == 32 { inst.args::<3>()? } else { inst.args::<2>()? };
    let sources = cx.read_all([&operands[1], &operands[operands.len() - 1]], F32)?;
    let result = compute(cx, sources, |[high, low]| {
        let convert = |x| {
            let bits = format.encode(Term::rectified(x, rectify), round);
            // The greatest finite value is just below infinity.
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
    // `None` is `.rna`, which no other instruction has.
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

/// Takes a type of [`MINIFLOATS`].
fn minifloat_type(cx: &Cx<'_>, inst: &mut Inst<'_>) -> Result<(Type, Minifloat)> {
    let ty = inst.ty(MINIFLOATS)?;
    if !matches!(ty, E4M3x2 | E5M2x2) {
        require_specific_target(cx.module, inst)?;
    }
    Ok((ty, Minifloat::of(ty).expect("each of the list is one")))
}

/// Reads the sources of a conversion to a pair as two `f32`, the high one first. They are two
/// operands, or one pair of 16-bit floats.
fn read_pair(cx: &mut Cx<'_>, inst: &Inst<'_>, from: Type) -> Result<[Value; 2]> {
    inst.finish()?;
    if from == F32 {
        let [_, high, low] = inst.args()?;
        return cx.read_all([high, low], F32);
    }
    let [_, pair] = inst.args()?;
    let pair = cx.read(pair, from)?;
    let format = if from == F16x2 { Format::F16 } else { Format::Bf16 };
    Ok([16, 0].map(|shift: u64| compute(cx, [pair], |[pair]| format.decode(pair >> shift, false))))
}

fn to_minifloats(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (to, format) = minifloat_type(cx, inst)?;
    let from = inst.ty(&[F32, F16x2, BF16x2])?;
    if from == BF16x2 || from == F16x2 && !matches!(to, E4M3x2 | E5M2x2) {
        require_version(cx.module, inst, (9, 1))?;
    }
    inst.require("rn")?;
    inst.require("satfinite")?;
    let rectify = inst.flag("relu");
    let sources = read_pair(cx, inst, from)?;
    let result = compute(cx, sources, |sources| {
        let [high, low] = sources.map(|x| format.encode(x.rectified(rectify)));
        high << u64::from(to.bits() / 2) | low
    });
    cx.write_clean(&inst.operands[0], to, result)
}

fn from_minifloats(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let to = inst.ty(&[F16x2])?;
    let (from, format) = minifloat_type(cx, inst)?;
    inst.require("rn")?;
    let rectify = inst.flag("relu");
    let [d, a] = inst.args()?;
    let a = cx.read(a, from)?;
    let result = compute(cx, [a], |[pair]| {
        let codes = [pair >> u64::from(from.bits() / 2), pair];
        let [high, low] =
            codes.map(|code| format.decode(code).rectified(rectify).unary(Unary::ToHalf));
        high << 16 | low
    });
    cx.write_clean(d, to, result)
}

fn to_scales(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    require_specific_target(cx.module, inst)?;
    let to = inst.ty(&[UE8M0x2])?;
    let from = inst.ty(&[F32, BF16x2])?;
    let direction = inst.one_of(&[("rz", Direction::Zero), ("rp", Direction::Up)])?;
    let saturate = inst.flag("satfinite");
    let sources = read_pair(cx, inst, from)?;
    let result = compute(cx, sources, |sources| {
        let [high, low] = sources.map(|x| minifloat::encode_scale(x, direction, saturate));
        high << 8 | low
    });
    cx.write_clean(&inst.operands[0], to, result)
}

fn from_scales(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    require_specific_target(cx.module, inst)?;
    let to = inst.ty(&[BF16x2])?;
    let from = inst.ty(&[UE8M0x2])?;
    inst.require("rn")?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, from)?;
    let result = compute(cx, [a], |[pair]| {
        minifloat::decode_scale(pair >> 8) << 16 | minifloat::decode_scale(pair & 0xFF)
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
