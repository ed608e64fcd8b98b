//! `cvt` between integers and floats of 16 bits or more. The packed and narrower types are in
//! [`super::pack`].

use softwarp_ir::{self as ir, Rounding, Unary};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use super::float::{always_flushes, plain};
use crate::Result;
use crate::body::{Cx, held_as, low_bits};
use crate::instruction::{Form, Inst};
use crate::math::ieee::Ieee;
use crate::math::rounding::{self, Format, ROUNDINGS, Round};
use crate::math::{Term, compute};

const TYPES: &[Type] = &[U8, U16, U32, U64, S8, S16, S32, S64, F16, BF16, F32, F64];
const TO_WHOLE: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    (&*form.opcode == "cvt").then(|| super::pack::handler(form).unwrap_or(convert))
}

/// What the modifiers ask for.
#[derive(Clone, Copy)]
struct Conversion {
    to: Type,
    from: Type,
    round: Round,
    whole: Option<Rounding>,
    flush: bool,
    saturate: bool,
    /// For the NaNs of a conversion from `f64` to itself.
    ieee: Ieee,
}

fn convert(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let to = inst.ty(TYPES)?;
    let from = inst.ty(TYPES)?;
    let has_single = [to, from].contains(&F32);
    let has_bf16 = [to, from].contains(&BF16);
    // A float is rounded to a whole number or to a narrower format, never to both.
    let (round, whole) = match (to.is_float(), from.is_float()) {
        (false, false) => (None, None),
        (false, true) => (None, Some(inst.one_of(&TO_WHOLE)?)),
        (true, true) if to == from => (None, inst.choice(&TO_WHOLE)),
        (true, true) if to.bits() >= from.bits() => {
            (if has_bf16 { inst.choice(&ROUNDINGS).flatten() } else { None }, None)
        }
        (true, _) => (inst.one_of(&ROUNDINGS)?, None),
    };
    let flush = has_single && (inst.flag("ftz") || always_flushes(cx) && to != F64);
    let saturate = !(has_bf16 || always_fits(to, from)) && inst.flag("sat");
    inst.finish()?;
    let ieee = plain(cx, Format::F64);
    let conversion = Conversion { to, from, round, whole, flush, saturate, ieee };
    let [d, a] = inst.args()?;
    // Only beside a bf16 may the registers be no wider than the types.
    let source = if has_bf16 { cx.read(a, from)? } else { cx.read_wide(a, from)? };
    let result = compute(cx, [source], |[x]| match (Format::of(to), Format::of(from)) {
        (None, None) => conversion.between_integers(x),
        (Some(to), None) => conversion.integer_to_float(to, x),
        (None, Some(from)) => conversion.float_to_integer(from, x),
        (Some(to), Some(from)) => conversion.between_floats(to, from, x),
    });
    if has_bf16 { cx.write(d, to, result) } else { cx.write_wide(d, to, result) }
}

/// Whether every integer of type `from` is one of type `to`.
fn always_fits(to: Type, from: Type) -> bool {
    let wide_enough = to.bits() >= from.bits() + u32::from(to.is_signed() != from.is_signed());
    to.is_integer() && from.is_integer() && wide_enough && (to.is_signed() || !from.is_signed())
}

/// The greatest value of an integer type.
fn greatest(ty: Type) -> u64 {
    low_bits(ty.bits() - u32::from(ty.is_signed()))
}

impl Conversion {
    /// The source integer, with its sign filling what holds it.
    fn integer(self, x: Term) -> Term {
        x.when(self.from.is_signed(), |x| x.field(0, self.from.bits(), true))
    }

    fn between_integers(self, x: Term) -> Term {
        let to = self.to;
        let from = self.from;
        let x = self.integer(x);
        let held = match (self.saturate, from.is_signed()) {
            (false, _) => x,
            (true, true) if to.bits() >= from.bits() => x.max_s(0),
            (true, true) => x.saturated(to.bits(), to.is_signed()),
            (true, false) => x.min_u(greatest(to)),
        };
        held.resized(held_as(to), from.is_signed())
    }

    fn integer_to_float(self, to: Format, x: Term) -> Term {
        let x = self.integer(x);
        let signed = self.from.is_signed();
        let single = ir::Type::B32;
        let double = ir::Type::B64;
        let nearest = |to| x.unary(Unary::ToFloat { signed, to });
        // Both halves of a 64-bit integer are exact in f64, so that only their sum rounds.
        let halves = || {
            let [low, high] = [x, x >> 32].map(|half| half.unary(Unary::Truncate));
            let low = low.unary(Unary::ToFloat { signed: false, to: double });
            (high.unary(Unary::ToFloat { signed, to: double }).fmul(4294967296.0), low)
        };
        // An f64 that can be rounded again without harm.
        let exact_or_odd = || {
            if self.from.bits() == 64 {
                let (high, low) = halves();
                rounding::odd_sum(high, low)
            } else {
                nearest(double)
            }
        };
        let value = match (to, self.round) {
            (Format::F64, Some(direction)) if self.from.bits() == 64 => {
                let (high, low) = halves();
                rounding::directed_sum(high, low, direction)
            }
            (Format::F64, _) => nearest(double),
            // What an f32 cannot hold exactly is far past the greatest f16.
            (Format::F16, _) | (Format::F32, None) => nearest(single),
            _ if self.from.bits() <= 16 => nearest(single),
            (Format::F32, round) => rounding::narrow(exact_or_odd(), round),
            (Format::Bf16, _) => rounding::narrow_to_odd(exact_or_odd()),
        };
        to.encode(value.clamped(self.saturate), self.round)
    }

    fn float_to_integer(self, from: Format, x: Term) -> Term {
        let to = self.to;
        let signed = self.to.is_signed();
        // Toward zero, a subnormal needs no flushing and nothing needs rounding first.
        let rounding = self.whole.filter(|&rounding| rounding != Rounding::Zero);
        let x =
            from.decode(x, self.flush && matches!(rounding, Some(Rounding::Down | Rounding::Up)));
        let whole = rounding.map_or(x, |rounding| x.unary(Unary::FRound(rounding)));
        let value = match to.bits() {
            ..32 => whole
                .unary(Unary::ToInt { signed: true, to: ir::Type::B32 })
                .saturated(to.bits(), signed),
            _ => whole.unary(Unary::ToInt { signed, to: held_as(to) }),
        };
        // From f64, or into 64 bits, a NaN gives only the top bit. Otherwise it gives 0.
        value.when(from == Format::F64 || to.bits() == 64, |value| {
            value.unless(x.is_nan(), 1 << (to.bits() - 1))
        })
    }

    fn between_floats(self, to: Format, from: Format, bits: Term) -> Term {
        use Format::*;
        let Self { round, whole, flush, saturate, .. } = self;
        // On its way to f16, an f32 is not flushed.
        let x = from.decode(bits, flush && (from == F32 && to != F16 || from == Bf16));
        let x = whole.map_or(x, |rounding| x.unary(Unary::FRound(rounding))).clamped(saturate);
        let only_moves = whole.is_none() && !flush && !saturate;
        match (to, from) {
            (F32, F32 | Bf16) if only_moves => x,
            (F64, F64) if only_moves => x,
            (F64, F64) => self.ieee.passing_nans(to.encode(x, None), &[bits]),
            // To and from f64, a NaN keeps its sign and the head of its payload.
            (F64, F16) => x
                .unless(x.is_nan(), (bits << 16).sign() | (bits & 0x3FF) << 13 | f64::INFINITY)
                .unary(Unary::Widen),
            (F64, _) => x.when(flush, |x| x.unary(Unary::Canonical)).unary(Unary::Widen),
            (F32, F64) => {
                // Scaled up, the result shows whether it is subnormal with an unbounded exponent.
                let tiny = || {
                    rounding::narrow(x.fmul(4.0), round)
                        .fabs()
                        .flt(4.0 * f64::from(f32::MIN_POSITIVE))
                };
                rounding::narrow(x, round)
                    .when(flush, |result| result.unless(tiny(), result.sign()))
            }
            (_, F64) => {
                let single = rounding::narrow_to_odd(x);
                let nan = if to == F16 {
                    single >> 16 & 0x8000 | single >> 13 & 0x7FFF
                } else {
                    single >> 16
                };
                to.encode(single, round).unless(single.is_nan(), nan)
            }
            _ => to.encode(x, round),
        }
    }
}
