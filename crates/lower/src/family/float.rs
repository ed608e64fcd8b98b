//! Floating-point arithmetic in every format, exact and approximate.

use softwarp_ir::{Binary, Compare, Float, SpecialFunction, Unary, Value};
use softwarp_ptx::Type::{self, BF16, BF16x2, F16, F16x2, F32, F32x2, F64};

use super::Handler;
use crate::Result;
use crate::body::Cx;
use crate::fusion::{Deferred, Operation};
use crate::instruction::{Form, Inst};
use crate::math::approximate::{self, Division};
use crate::math::ieee::Ieee;
use crate::math::rounding::{Format, ROUNDINGS, Round};
use crate::math::{Term, compute, each_element};

const WIDE: &[Type] = &[F32, F64];
const HALVES: &[Type] = &[F16, F16x2, BF16, BF16x2];
const ALL: &[Type] = &[F32, F64, F16, F16x2, BF16, BF16x2];
const ALL_AND_PAIRS: &[Type] = &[F32, F64, F16, F16x2, BF16, BF16x2, F32x2];

/// The magnitude of the NaN with which a tensor copy fills what lies outside the tensor.
const OUT_OF_BOUNDS_NAN: u64 = 0x7FF7;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    let on_floats = form.types().any(Type::is_float);
    let is_mixed = || matches!(form.types().collect::<Vec<_>>()[..], [F32, F16 | BF16]);
    Some(match &*form.opcode {
        "add" | "sub" | "fma" if is_mixed() => mixed_precision,
        "add" | "sub" | "mul" if on_floats => sum_or_product,
        "mad" if on_floats => fused,
        "fma" => fused,
        "div" if on_floats => divide,
        "rcp" | "sqrt" => reciprocal_or_root,
        "abs" | "neg" if on_floats => change_sign,
        "copysign" => copy_sign,
        "min" | "max" if on_floats => extreme,
        "rsqrt" => |cx, inst| approximation(cx, inst, SpecialFunction::Rsqrt),
        "sin" => |cx, inst| approximation(cx, inst, SpecialFunction::Sin),
        "cos" => |cx, inst| approximation(cx, inst, SpecialFunction::Cos),
        "lg2" => |cx, inst| approximation(cx, inst, SpecialFunction::Lg2),
        "ex2" => |cx, inst| approximation(cx, inst, SpecialFunction::Ex2),
        "tanh" => |cx, inst| approximation(cx, inst, SpecialFunction::Tanh),
        _ => return None,
    })
}

/// Takes the instruction's type, which must be one of the `allowed` floats.
pub(super) fn float_type(inst: &mut Inst<'_>, allowed: &[Type]) -> Result<(Type, Format)> {
    let ty = inst.ty(allowed)?;
    let format = Format::of(ty).ok_or_else(|| inst.invalid("needs a floating-point type"))?;
    Ok((ty, format))
}

/// Whether the target is `sm_1x`, where `f32` always flushes subnormals.
pub(super) fn always_flushes(cx: &Cx<'_>) -> bool {
    cx.module.syntax.architecture() < 20
}

/// Takes `.ftz`, where the format has it.
pub(super) fn flushes(cx: &Cx<'_>, inst: &mut Inst<'_>, format: Format) -> bool {
    match format {
        Format::F32 => inst.flag("ftz") || always_flushes(cx),
        Format::F16 => inst.flag("ftz"),
        _ => false,
    }
}

/// Before PTX 1.4, `f32` was approximate and `f64` rounded to nearest without saying so.
fn has_implicit_rounding(cx: &Cx<'_>) -> bool {
    cx.module.version() < (1, 4)
}

fn saturates(inst: &mut Inst<'_>, ty: Type) -> bool {
    matches!(ty, F32 | F16 | F16x2) && inst.flag("sat")
}

/// An operation that rounds to nearest and has no other modifier.
pub(super) fn plain(cx: &Cx<'_>, format: Format) -> Ieee {
    let numerics = cx.numerics();
    Ieee { format, round: None, flush: false, saturate: false, rectify: false, numerics }
}

/// Takes `.ftz`, for an operation that rounds so.
fn modifiers(cx: &Cx<'_>, inst: &mut Inst<'_>, format: Format, round: Round) -> Ieee {
    Ieee { round, flush: flushes(cx, inst, format), ..plain(cx, format) }
}

/// Reads the `N` sources that follow the destination, once every modifier is taken.
fn sources<const N: usize>(cx: &mut Cx<'_>, inst: &Inst<'_>, ty: Type) -> Result<[Value; N]> {
    inst.finish()?;
    let count = inst.operands.len();
    match inst.operands.last_chunk::<N>() {
        Some(sources) if count == N + 1 => cx.read_all(sources.each_ref(), ty),
        _ => Err(inst.invalid(format!("takes {} operands, not {count}", N + 1))),
    }
}

/// Lowers `d, sources…`, all of type `ty`. The formula maps stored bits to stored bits, for each
/// half of a pair.
fn apply<const N: usize>(
    cx: &mut Cx<'_>,
    inst: &Inst<'_>,
    ty: Type,
    formula: impl for<'a> Fn([Term<'a>; N]) -> Term<'a>,
) -> Result<()> {
    let sources = sources(cx, inst, ty)?;
    let result = compute(cx, sources, |sources| each_element(ty, sources, &formula));
    cx.write_clean(&inst.operands[0], ty, result)
}

/// As [`apply`], for an instruction that may take part in [fusion](crate::fusion).
fn defer<const N: usize>(cx: &mut Cx<'_>, inst: &Inst<'_>, deferred: Deferred) -> Result<()> {
    let sources = sources::<N>(cx, inst, deferred.ty)?;
    let result = cx.defer(deferred, &sources);
    cx.write_clean(&inst.operands[0], deferred.ty, result)
}

fn operation_of(inst: &Inst<'_>) -> Float {
    match inst.opcode {
        "add" => Float::Add,
        "sub" => Float::Sub,
        "mul" => Float::Mul,
        _ => Float::Fma,
    }
}

fn sum_or_product(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL_AND_PAIRS)?;
    let stated = inst.choice(if format.is_half() { &ROUNDINGS[..1] } else { &ROUNDINGS });
    let saturate = saturates(inst, ty);
    let ieee = Ieee { saturate, ..modifiers(cx, inst, format, stated.flatten()) };
    let op = operation_of(inst);
    // A rounding modifier, even `.rn`, forbids fusing.
    if stated.is_some() || op == Float::Mul && saturate {
        return apply(cx, inst, ty, |sources| ieee.apply(op, sources));
    }
    let operation = if op == Float::Mul { Operation::Product } else { Operation::Sum(op) };
    defer::<2>(cx, inst, Deferred { operation, ty, ieee })
}

fn fused(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_mad = inst.opcode == "mad";
    let (ty, format) = float_type(inst, if is_mad { WIDE } else { ALL_AND_PAIRS })?;
    let roundings = if format == Format::F16 { &ROUNDINGS[..1] } else { &ROUNDINGS };
    let is_old_single = ty == F32 && (always_flushes(cx) || cx.module.version() < (3, 2));
    let round = if is_mad && (has_implicit_rounding(cx) || is_old_single) {
        inst.choice(roundings).flatten()
    } else {
        inst.one_of(roundings)?
    };
    // ptxas lets these pass, though the manual does not, and makes no fused operation of them.
    if format == Format::Bf16 && round.is_some() {
        return Err(inst.unsupported());
    }
    let skips_fill = HALVES.contains(&ty) && inst.flag("oob");
    let saturate = saturates(inst, ty);
    let rectify = format.is_half() && !saturate && inst.flag("relu");
    let flush = !skips_fill && flushes(cx, inst, format);
    let ieee = Ieee { round, flush, saturate, rectify, ..plain(cx, format) };
    apply(cx, inst, ty, |[a, b, c]| {
        let is_fill = |factor| Term::eq(factor & 0x7FFF, OUT_OF_BOUNDS_NAN);
        let result = ieee.fma([a, b, c], false, false);
        result.when(skips_fill, |result| result.unless(is_fill(a) | is_fill(b), 0))
    })
}

/// `add`, `sub` or `fma` in `f32`, whose sources but the last are 16-bit floats.
fn mixed_precision(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.ty(&[F32])?;
    let (narrow, format) = float_type(inst, &[F16, BF16])?;
    let op = operation_of(inst);
    let is_fma = op == Float::Fma;
    let round = if is_fma { inst.one_of(&ROUNDINGS)? } else { inst.choice(&ROUNDINGS).flatten() };
    let ieee = Ieee { round, saturate: inst.flag("sat"), ..plain(cx, Format::F32) };
    let [d, a, b, c] = if is_fma {
        inst.args::<4>()?.each_ref()
    } else {
        let [d, a, c] = inst.args()?;
        [d, a, a, c]
    };
    let [a, b] = cx.read_all([a, b], narrow)?;
    let c = cx.read(c, F32)?;
    let result = compute(cx, [a, b, c], |[a, b, c]| {
        let a = format.decode(a, false);
        if is_fma {
            ieee.fma([a, format.decode(b, false), c], false, false)
        } else {
            ieee.apply(op, [a, c])
        }
    });
    cx.write_clean(d, F32, result)
}

/// Takes the rounding of `div`, `rcp` or `sqrt`; `None` where an `f32` is approximate by default.
fn stated_rounding(cx: &Cx<'_>, inst: &mut Inst<'_>, ty: Type) -> Result<Option<Round>> {
    if has_implicit_rounding(cx) {
        Ok(inst.choice(&ROUNDINGS).or((ty == F64).then_some(None)))
    } else {
        inst.one_of(&ROUNDINGS).map(Some)
    }
}

fn divide(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, WIDE)?;
    let divisions = [("approx", Division::Approx), ("full", Division::Full)];
    let division = if ty == F32 { inst.choice(&divisions) } else { None };
    let stated = if division.is_some() { None } else { stated_rounding(cx, inst, ty)? };
    let ieee = modifiers(cx, inst, format, stated.flatten());
    if stated.is_some() {
        return apply(cx, inst, ty, |sources| ieee.apply(Float::Div, sources));
    }
    let operation = Operation::Quotient(division.unwrap_or(Division::Approx));
    defer::<2>(cx, inst, Deferred { operation, ty, ieee })
}

fn reciprocal_or_root(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, WIDE)?;
    let is_root = inst.opcode == "sqrt";
    let is_approximate = (ty == F32 || !is_root) && inst.flag("approx");
    let stated = if is_approximate { None } else { stated_rounding(cx, inst, ty)? };
    let ieee = modifiers(cx, inst, format, stated.flatten());
    match (stated, ty) {
        (Some(_), _) if is_root => apply(cx, inst, ty, |[x]| ieee.root(x)),
        (Some(_), _) => {
            // An f64 reciprocal may have `.ftz`, but only the approximate one heeds it.
            if ty == F64 {
                inst.flag("ftz");
            }
            apply(cx, inst, ty, |[x]| ieee.apply(Float::Div, [x.like(1.0), x]))
        }
        (None, F64) => {
            inst.require("ftz")?;
            apply(cx, inst, ty, |[x]| approximate::double_reciprocal(x, ieee.numerics))
        }
        (None, _) => {
            let function = if is_root { SpecialFunction::Sqrt } else { SpecialFunction::Rcp };
            let operation = Operation::Approximation(function);
            defer::<1>(cx, inst, Deferred { operation, ty, ieee })
        }
    }
}

fn change_sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL)?;
    let ieee = modifiers(cx, inst, format, None);
    if inst.opcode == "abs" {
        return apply(cx, inst, ty, |[x]| ieee.change_sign(Unary::FAbs, x));
    }
    defer::<1>(cx, inst, Deferred { operation: Operation::Negation, ty, ieee })
}

fn copy_sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(WIDE)?;
    apply(cx, inst, ty, |[sign, size]| sign.sign() | size.fabs())
}

/// What the modifiers of `min` or `max` say.
#[derive(Clone, Copy)]
struct Extreme {
    op: Binary,
    ieee: Ieee,
    /// `.NaN`
    keeps_nan: bool,
    /// `.abs`
    by_size: bool,
    /// `.xorsign`
    multiplies_signs: bool,
}

impl Extreme {
    fn of<'a>(self, first: Term<'a>, second: Term<'a>) -> Term<'a> {
        let format = self.ieee.format;
        let a = self.ieee.decode(first).when(self.by_size, Term::fabs);
        let b = self.ieee.decode(second).when(self.by_size, Term::fabs);
        let mut result = a.binary(self.op, b);
        if self.multiplies_signs {
            result = result | (first ^ second).when(format.is_half(), |signs| signs << 16).sign();
        }
        if self.keeps_nan {
            result = result.unless(!a.compare(Compare::FOrdered, b), f64::NAN);
        }
        self.ieee.passing_nans(format.store(result), &[second])
    }
}

fn extreme(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL)?;
    let has_three = ty == F32 && inst.operands.len() == 4;
    let multiplies_signs = ty != F64 && !has_three && inst.flag("xorsign");
    if multiplies_signs {
        inst.require("abs")?;
    }
    let extreme = Extreme {
        op: if inst.opcode == "min" { Binary::FMin } else { Binary::FMax },
        ieee: modifiers(cx, inst, format, None),
        keeps_nan: ty != F64 && inst.flag("NaN"),
        by_size: multiplies_signs || has_three && inst.flag("abs"),
        multiplies_signs,
    };
    if !has_three {
        return apply(cx, inst, ty, |[a, b]| extreme.of(a, b));
    }
    if cx.module.syntax.architecture() < 100 || cx.module.version() < (8, 8) {
        let needs = "needs `.target sm_100` and `.version 8.8` or later for three sources";
        return Err(inst.invalid(needs));
    }
    apply(cx, inst, ty, |[a, b, c]| extreme.of(extreme.of(a, b), c))
}

/// The functions that are only ever approximate.
fn approximation(cx: &mut Cx<'_>, inst: &mut Inst<'_>, function: SpecialFunction) -> Result<()> {
    let types: &[Type] = match function {
        SpecialFunction::Rsqrt => WIDE,
        SpecialFunction::Ex2 | SpecialFunction::Tanh => &[F32, F16, F16x2, BF16, BF16x2],
        _ => &[F32],
    };
    let (ty, format) = float_type(inst, types)?;
    if !inst.flag("approx") && !has_implicit_rounding(cx) {
        inst.require("approx")?;
    }
    let numerics = cx.numerics();
    match format {
        // The assembler leaves even a constant's `tanh` to the unit, so it need not wait.
        Format::F32 if function == SpecialFunction::Tanh => {
            apply(cx, inst, ty, |[x]| approximate::single(function, x, false, numerics))
        }
        Format::F32 => {
            let ieee = modifiers(cx, inst, format, None);
            let operation = Operation::Approximation(function);
            defer::<1>(cx, inst, Deferred { operation, ty, ieee })
        }
        Format::F64 => {
            let flush = inst.flag("ftz");
            apply(cx, inst, ty, |[x]| approximate::double_reciprocal_root(x, flush, numerics))
        }
        Format::F16 | Format::Bf16 => {
            if format == Format::Bf16 && function == SpecialFunction::Ex2 {
                inst.require("ftz")?;
            }
            apply(cx, inst, ty, |[x]| approximate::half(function, format, x, numerics))
        }
    }
}
