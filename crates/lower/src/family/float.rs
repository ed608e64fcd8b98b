//! Floating-point arithmetic in every format, exact and approximate.

use softwarp_ir::{self as ir, Binary, Float, Unary};
use softwarp_ptx::Type::{self, BF16, BF16x2, F16, F16x2, F32, F32x2, F64};

use super::Handler;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};
use crate::math::rounding::{self, Format, ROUNDINGS, Round};
use crate::math::{Term, approximate, compute};

const WIDE: &[Type] = &[F32, F64];
const ALL: &[Type] = &[F32, F64, F16, F16x2, BF16, BF16x2];
const ALL_AND_PAIRS: &[Type] = &[F32, F64, F16, F16x2, BF16, BF16x2, F32x2];

pub(crate) fn handler(form: &Form) -> Option<Handler> {
    let on_floats = form.types().any(Type::is_float);
    Some(match &*form.opcode {
        // Mixed precision came with sm_100, and `.oob` belongs to tensor copies.
        "add" | "sub" | "fma"
            if matches!(form.types().collect::<Vec<_>>()[..], [F32, F16 | BF16]) =>
        {
            super::unsupported
        }
        "fma" if form.modifiers().any(|word| word == "oob") => super::unsupported,
        "add" | "sub" | "mul" if on_floats => sum_or_product,
        "mad" if on_floats => fused,
        "fma" => fused,
        "div" if on_floats => divide,
        "rcp" | "sqrt" => reciprocal_or_root,
        "abs" | "neg" if on_floats => change_sign,
        "copysign" => copy_sign,
        "min" | "max" if on_floats => extreme,
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => function,
        _ => return None,
    })
}

/// Takes the instruction's type, which must be one of the `allowed` floats.
pub(super) fn float_type(inst: &mut Inst<'_>, allowed: &[Type]) -> Result<(Type, Format)> {
    let ty = inst.ty(allowed)?;
    Ok((ty, Format::of(ty).ok_or_else(|| inst.invalid("needs a floating-point type"))?))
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
fn is_terse(cx: &Cx<'_>) -> bool {
    cx.module.version() < (1, 4)
}

fn saturates(inst: &mut Inst<'_>, ty: Type) -> bool {
    matches!(ty, F32 | F16 | F16x2) && inst.flag("sat")
}

/// Lowers `d, sources…`, all of type `ty`. The formula maps stored bits to stored bits, for each half of a pair.
fn apply<const N: usize>(
    cx: &mut Cx<'_>,
    inst: &Inst<'_>,
    ty: Type,
    formula: impl for<'a> Fn([Term<'a>; N]) -> Term<'a>,
) -> Result<()> {
    inst.finish()?;
    let split = inst
        .operands
        .split_first()
        .and_then(|(d, sources)| Some((d, <&[_; N]>::try_from(sources).ok()?)));
    let (d, sources) = split.ok_or_else(|| {
        inst.invalid(format!("takes {} operands, not {}", N + 1, inst.operands.len()))
    })?;
    let sources = cx.read_all(sources.each_ref(), ty)?;
    let result = compute(cx, sources, |sources| match ty {
        F16x2 | BF16x2 => formula(sources) | formula(sources.map(|pair| pair >> 16)) << 16,
        F32x2 => {
            let half = |at: u64| {
                formula(sources.map(|pair| (pair >> at).unary(Unary::Truncate)))
                    .unary(Unary::ZeroExtend)
            };
            half(0) | half(32) << 32
        }
        _ => formula(sources),
    });
    cx.write_clean(d, ty, result)
}

/// What an IEEE operation's modifiers say.
#[derive(Clone, Copy)]
struct Exact {
    format: Format,
    round: Round,
    flush: bool,
    saturate: bool,
    rectify: bool,
}

impl Exact {
    fn new(cx: &Cx<'_>, inst: &mut Inst<'_>, format: Format, round: Round) -> Self {
        Self { format, round, flush: flushes(cx, inst, format), saturate: false, rectify: false }
    }

    fn run<'a, const N: usize>(self, op: Float, sources: [Term<'a>; N]) -> Term<'a> {
        let Self { format, round, flush, .. } = self;
        let result = if format.is_half() {
            // An f32 is so much more precise that only a fused operation needs care against rounding twice.
            let sources = sources.map(|source| format.decode(source, flush));
            let wide = match sources[..] {
                [a, b, c] => rounding::half_fma(format, [a, b, c]),
                _ => sources[0].float(op, false, &sources[1..]),
            };
            wide.when(flush, rounding::flush_half_result)
        } else {
            rounding::arithmetic(op, round, flush, sources[0], &sources[1..])
        };
        format.encode(result.clamped(self.saturate).rectified(self.rectify), round)
    }
}

fn sum_or_product(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL_AND_PAIRS)?;
    let round = inst.choice(if format.is_half() { &ROUNDINGS[..1] } else { &ROUNDINGS }).flatten();
    let exact = Exact { saturate: saturates(inst, ty), ..Exact::new(cx, inst, format, round) };
    let op = match inst.opcode {
        "add" => Float::Add,
        "sub" => Float::Sub,
        _ => Float::Mul,
    };
    apply::<2>(cx, inst, ty, |sources| exact.run(op, sources))
}

fn fused(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_mad = inst.opcode == "mad";
    let (ty, format) = float_type(inst, if is_mad { WIDE } else { ALL_AND_PAIRS })?;
    let roundings = if format == Format::F16 { &ROUNDINGS[..1] } else { &ROUNDINGS };
    let optional = is_mad
        && (is_terse(cx) || ty == F32 && (always_flushes(cx) || cx.module.version() < (3, 2)));
    let round = if optional { inst.choice(roundings).flatten() } else { inst.one_of(roundings)? };
    // ptxas lets these pass, though the manual does not, and what it makes of them is no fused operation.
    if format == Format::Bf16 && round.is_some() {
        return Err(inst.unsupported());
    }
    let saturate = saturates(inst, ty);
    let rectify = format.is_half() && !saturate && inst.flag("relu");
    let exact = Exact { saturate, rectify, ..Exact::new(cx, inst, format, round) };
    apply::<3>(cx, inst, ty, |sources| exact.run(Float::Fma, sources))
}

/// Takes the rounding of `div`, `rcp` or `sqrt`, or gives `None` where an `f32` is approximate by default.
fn stated_rounding(cx: &Cx<'_>, inst: &mut Inst<'_>, ty: Type) -> Result<Option<Round>> {
    if is_terse(cx) {
        Ok(inst.choice(&ROUNDINGS).or((ty == F64).then_some(None)))
    } else {
        inst.one_of(&ROUNDINGS).map(Some)
    }
}

fn divide(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, WIDE)?;
    let rough = if ty == F32 { inst.any(&["approx", "full"]) } else { None };
    let round = if rough.is_some() { None } else { stated_rounding(cx, inst, ty)? };
    let exact = Exact::new(cx, inst, format, round.flatten());
    apply::<2>(cx, inst, ty, |sources| {
        if round.is_some() {
            return exact.run(Float::Div, sources);
        }
        let [a, b] = sources.map(|source| source.flushed(exact.flush));
        let quotient = if rough == Some("full") { a.fdiv(b) } else { approximate::quotient(a, b) };
        format.encode(quotient.flushed(exact.flush), None)
    })
}

fn reciprocal_or_root(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ((ty, format), is_root) = (float_type(inst, WIDE)?, inst.opcode == "sqrt");
    let rough = (ty == F32 || !is_root) && inst.flag("approx");
    let round = if rough { None } else { stated_rounding(cx, inst, ty)?.flatten() };
    // Of the f64 reciprocals, only the approximate one heeds `.ftz`, and it must have it.
    let flush = match ty {
        F64 if rough => inst.require("ftz").map(|()| true)?,
        F64 => !is_root && inst.flag("ftz") && rough,
        _ => flushes(cx, inst, format),
    };
    apply(cx, inst, ty, |[x]| {
        let x = format.decode(x, flush);
        let result = match is_root {
            true => rounding::root(x, round),
            false if ty == F32 => rounding::arithmetic(Float::Div, round, flush, x.like(1.0), &[x]),
            false => format
                .decode(rounding::arithmetic(Float::Div, round, false, x.like(1.0), &[x]), flush),
        };
        format.encode(result, None)
    })
}

fn change_sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL)?;
    let (flush, op) =
        (flushes(cx, inst, format), if inst.opcode == "abs" { Unary::FAbs } else { Unary::FNeg });
    apply(cx, inst, ty, |[x]| {
        format.decode(x, flush).unary(op).when(ty != F64, |x| format.store(x))
    })
}

fn copy_sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(WIDE)?;
    apply(cx, inst, ty, |[sign, size]| sign.sign() | size.fabs())
}

fn extreme(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let (ty, format) = float_type(inst, ALL)?;
    if ty == F32 && inst.operands.len() == 4 && cx.module.syntax.architecture() >= 100 {
        return Err(inst.unsupported());
    }
    let (flush, op) =
        (flushes(cx, inst, format), if inst.opcode == "min" { Binary::FMin } else { Binary::FMax });
    let (keeps_nan, by_size) = (ty != F64 && inst.flag("NaN"), ty != F64 && inst.flag("xorsign"));
    if by_size {
        inst.require("abs")?;
    }
    apply(cx, inst, ty, |sources: [Term; 2]| {
        let [a, b] = sources.map(|source| format.decode(source, flush));
        let result = if by_size {
            let signs = (sources[0] ^ sources[1]).when(format.is_half(), |signs| signs << 16);
            a.fabs().binary(op, b.fabs()) | signs.sign()
        } else {
            a.binary(op, b)
        };
        format.store(result.when(keeps_nan, |result| {
            result.unless(!a.compare(ir::Compare::FOrdered, b), f64::NAN)
        }))
    })
}

/// The functions that are only ever approximate.
fn function(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let name = inst.opcode;
    let types: &[Type] = match name {
        "rsqrt" => WIDE,
        "ex2" | "tanh" => &[F32, F16, F16x2, BF16, BF16x2],
        _ => &[F32],
    };
    let (ty, format) = float_type(inst, types)?;
    if !inst.flag("approx") && !is_terse(cx) {
        inst.require("approx")?;
    }
    let flush = match format {
        _ if name == "tanh" => false,
        Format::F16 => false,
        Format::Bf16 => inst.require("ftz").map(|()| true)?,
        Format::F32 => flushes(cx, inst, format),
        Format::F64 => inst.flag("ftz"),
    };
    apply(cx, inst, ty, |[x]| {
        // Where a subnormal gives what zero does, or is dealt with anyway, flushing it first would be wasted.
        let x = format.decode(x, flush && name == "rsqrt");
        let result = match name {
            "rsqrt" => approximate::rsqrt(x),
            "sin" | "cos" => approximate::sine(x, name == "cos", flush),
            "lg2" => approximate::lg2(x, flush),
            "ex2" => approximate::ex2(x, flush || format.is_half()),
            _ => approximate::tanh(x),
        };
        format.encode(result, None)
    })
}
