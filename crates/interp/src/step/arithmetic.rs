//! Arithmetic: the functions of [`softwarp_ir::eval`] in a loop over lanes, compiled once for each
//! operation and type.

use softwarp_ir::Type::{B32, B64, Pred};
use softwarp_ir::{Binary, Compare, Float, Rounding, Type, Unary, eval};
use softwarp_machine::{Level, each};

use crate::code::{Inst, Pc};
use crate::run::Core;
use crate::vector::{Handler, Word, handler};

/// A handler that computes each lane of its result from the same lane of its operands, all widened
/// to `u64`.
macro_rules! lanewise {
    ($level:expr, |$($arg:ident @ $index:literal: $word:ty),*| -> $result:ty { $body:expr }) => {
        handler!($level, |core, inst| {
            $(let $arg = core.registers.get::<$word>(inst.args[$index]);)*
            let lanes = each(#[inline(always)] |lane| {
                $(let $arg = u64::from($arg[lane]);)*
                <$result>::cut($body)
            });
            core.set::<V, $result>(inst, lanes)
        })
    };
}

/// A handler that computes a predicate from predicates.
macro_rules! logic {
    (|$($arg:ident @ $index:literal),*| $body:expr) => {
        Handler::plain(|core, inst, pc| {
            $(let $arg = core.registers.pred(inst.args[$index]);)*
            core.registers.set_pred(inst.result, core.mask, $body);
            pc + 1
        })
    };
}

pub(super) fn unary(op: Unary, ty: Type, level: Level) -> Handler {
    macro_rules! table {
        ($([$($op:tt)*] $narrow:ty, $wide:ty;)*) => {
            match op {
                $($($op)* if ty == B64 => {
                    lanewise!(level, |a @ 0: u64| -> $wide { eval::unary($($op)*, B64, a) })
                }
                $($op)* => {
                    lanewise!(level, |a @ 0: u32| -> $narrow { eval::unary($($op)*, B32, a) })
                })*
                _ => conversion(op, ty, level),
            }
        };
    }
    if ty == Pred {
        return logic!(|a @ 0| !a);
    }
    table! {
        [Unary::Not] u32, u64;
        [Unary::CountOnes] u32, u64;
        [Unary::LeadingZeros] u32, u64;
        [Unary::Reverse] u32, u64;
        [Unary::FNeg] u32, u64;
        [Unary::FAbs] u32, u64;
        [Unary::FSqrt] u32, u64;
        [Unary::FSaturate] u32, u64;
        [Unary::Canonical] u32, u64;
        [Unary::FRound(Rounding::NearestEven)] u32, u64;
        [Unary::FRound(Rounding::Zero)] u32, u64;
        [Unary::FRound(Rounding::Down)] u32, u64;
        [Unary::FRound(Rounding::Up)] u32, u64;
        [Unary::ToInt { signed: true, to: B64 }] u64, u64;
        [Unary::ToInt { signed: false, to: B64 }] u64, u64;
        [Unary::ToFloat { signed: true, to: B32 }] u32, u32;
        [Unary::ToFloat { signed: false, to: B32 }] u32, u32;
        [Unary::ToFloat { signed: true, to: B64 }] u64, u64;
        [Unary::ToFloat { signed: false, to: B64 }] u64, u64;
    }
}

/// The unary operations that take one type only, and the conversions to 32-bit integers.
fn conversion(op: Unary, ty: Type, level: Level) -> Handler {
    macro_rules! only {
        ($op:ident, $from:ty, $to:ty) => {
            lanewise!(level, |a @ 0: $from| -> $to { eval::unary(Unary::$op, <$from>::TYPE, a) })
        };
    }
    match (op, ty) {
        (Unary::Truncate, _) => only!(Truncate, u64, u32),
        (Unary::ZeroExtend, _) => only!(ZeroExtend, u32, u64),
        (Unary::SignExtend, _) => only!(SignExtend, u32, u64),
        (Unary::Flush, _) => only!(Flush, u32, u32),
        (Unary::FRsqrt, _) => only!(FRsqrt, u32, u32),
        (Unary::Widen, _) => only!(Widen, u32, u64),
        (Unary::Narrow, _) => only!(Narrow, u64, u32),
        (Unary::FromHalf, _) => {
            lanewise!(level, |a @ 0: u32| -> u32 { from_half(a as u32).into() })
        }
        (Unary::ToHalf, _) => only!(ToHalf, u32, u32),
        (Unary::ToInt { signed: true, .. }, B64) => {
            lanewise!(level, |a @ 0: u64| -> u32 { to_signed(f64::from_bits(a)) })
        }
        (Unary::ToInt { signed: true, .. }, _) => {
            lanewise!(level, |a @ 0: u32| -> u32 { to_signed(widened(a)) })
        }
        (Unary::ToInt { .. }, B64) => {
            lanewise!(level, |a @ 0: u64| -> u32 { to_unsigned(f64::from_bits(a)) })
        }
        (Unary::ToInt { .. }, _) => {
            lanewise!(level, |a @ 0: u32| -> u32 { to_unsigned(widened(a)) })
        }
        _ => unreachable!("{op:?} takes either width, and so is in the table"),
    }
}

// The forms below give the bits of `eval`, which a test checks, in ways that the compiler
// vectorises.

#[inline(always)]
fn widened(bits: u64) -> f64 {
    f32::from_bits(bits as u32).into()
}

/// The low 32 bits of the whole part of `x`, which is below 2⁵¹ in size: a sum with 1.5 × 2⁵² has
/// them at its end.
#[inline(always)]
fn whole(x: f64) -> u64 {
    (x.trunc() + 6_755_399_441_055_744.0).to_bits() & 0xFFFF_FFFF
}

#[inline(always)]
fn to_signed(x: f64) -> u64 {
    whole(if x.is_nan() { 0.0 } else { x.clamp(i32::MIN.into(), i32::MAX.into()) })
}

#[inline(always)]
fn to_unsigned(x: f64) -> u64 {
    whole(if x > 0.0 { x.min(u32::MAX.into()) } else { 0.0 })
}

#[inline(always)]
fn from_half(half: u32) -> u32 {
    let size = (half & 0x7FFF) << 13;
    // Multiplying by 2¹¹² moves the exponent to its new bias, subnormals too.
    let finite = (f32::from_bits(size) * f32::from_bits(0x7780_0000)).to_bits();
    let quiet = if size > 0x0F80_0000 { 0x0040_0000 } else { 0 };
    (half & 0x8000) << 16 | if size >= 0x0F80_0000 { size | 0x7F80_0000 | quiet } else { finite }
}

/// A 32-bit quotient or remainder. The `f64` quotient of such numbers never rounds across a whole
/// number.
#[inline(always)]
fn divide(signed: bool, remainder: bool, a: u64, b: u64) -> u64 {
    let real = |x: u64| if signed { f64::from(x as i32) } else { f64::from(x as u32) };
    let quotient = whole(real(a) / real(b)) as u32;
    let result =
        if remainder { (a as u32).wrapping_sub(quotient.wrapping_mul(b as u32)) } else { quotient };
    u64::from(if b == 0 { u32::MAX } else { result })
}

/// `constant` is the second operand's value, if that is known.
pub(super) fn binary(op: Binary, ty: Type, constant: Option<u64>, level: Level) -> Handler {
    macro_rules! shift {
        ($op:ident, $word:ty) => {
            if constant.is_some_and(|count| count < <$word>::BITS.into()) {
                handler!(level, |core, inst| {
                    let count = core.registers.get::<u32>(inst.args[1])[0] % <$word>::BITS;
                    let a = core.registers.get::<$word>(inst.args[0]);
                    let shifted = |lane: usize| {
                        eval::binary(Binary::$op, <$word>::TYPE, a[lane].into(), count.into())
                    };
                    core.set::<V, $word>(inst, each(|lane| <$word>::cut(shifted(lane))))
                })
            } else {
                lanewise!(level, |a @ 0: $word, b @ 1: u32| -> $word {
                    eval::binary(Binary::$op, <$word>::TYPE, a, b)
                })
            }
        };
    }
    if let (Binary::Mul, B64, Some(factor)) = (op, ty, constant)
        && factor.is_power_of_two()
    {
        // Every index is scaled so, and only AVX-512 multiplies 64-bit lanes.
        return handler!(level, |core, inst| {
            let a = core.registers.get::<u64>(inst.args[0]);
            let count = core.registers.get::<u64>(inst.args[1])[0].trailing_zeros();
            core.set::<V, u64>(inst, each(|lane| a[lane].wrapping_shl(count)))
        });
    }
    macro_rules! both {
        ($op:ident, $word:ty) => {
            lanewise!(level, |a @ 0: $word, b @ 1: $word| -> $word {
                eval::binary(Binary::$op, <$word>::TYPE, a, b)
            })
        };
    }
    macro_rules! table {
        (
            plain: $($plain:ident)*;
            shifts: $($shift:ident)*;
            divisions: $($div:ident $signed:literal $remainder:literal)*
        ) => {
            match (op, ty) {
                (Binary::And, Pred) => logic!(|a @ 0, b @ 1| a & b),
                (Binary::Or, Pred) => logic!(|a @ 0, b @ 1| a | b),
                (_, Pred) => logic!(|a @ 0, b @ 1| a ^ b),
                $((Binary::$plain, B32) => both!($plain, u32),)*
                $((Binary::$plain, B64) => both!($plain, u64),)*
                $((Binary::$shift, B32) => shift!($shift, u32),)*
                $((Binary::$shift, B64) => shift!($shift, u64),)*
                $((Binary::$div, B32) => lanewise!(level, |a @ 0: u32, b @ 1: u32| -> u32 {
                    divide($signed, $remainder, a, b)
                }),)*
                $((Binary::$div, B64) => both!($div, u64),)*
            }
        };
    }
    table! {
        plain: Add Sub Mul MulHighS MulHighU MinS MinU MaxS MaxU And Or Xor FMin FMax;
        shifts: Shl ShrS ShrU RotateLeft;
        divisions: DivS true false DivU false false RemS true true RemU false true
    }
}

pub(super) fn float(op: Float, flush: bool, ty: Type, level: Level) -> Handler {
    macro_rules! form {
        ($op:ident, $flush:literal, $word:ty) => {
            lanewise!(level, |a @ 0: $word, b @ 1: $word, c @ 2: $word| -> $word {
                eval::float(Float::$op, $flush, <$word>::TYPE, a, b, c)
            })
        };
    }
    macro_rules! table {
        ($($op:ident)*) => {
            match op {
                $(Float::$op if ty == B64 => form!($op, false, u64),
                Float::$op if flush => form!($op, true, u32),
                Float::$op => form!($op, false, u32),)*
            }
        };
    }
    table!(Add Sub Mul Div Fma)
}

pub(super) fn compare(op: Compare, ty: Type, level: Level) -> Handler {
    macro_rules! form {
        ($op:ident, $word:ty) => {
            handler!(level, |core, inst| {
                let a = core.registers.get::<$word>(inst.args[0]);
                let b = core.registers.get::<$word>(inst.args[1]);
                let holds = V::mask(|lane| {
                    eval::compare(Compare::$op, <$word>::TYPE, a[lane].into(), b[lane].into())
                });
                core.registers.set_pred(inst.result, core.mask, holds)
            })
        };
    }
    macro_rules! table {
        ($($op:ident)*) => {
            match (op, ty) {
                (Compare::Eq, Pred) => logic!(|a @ 0, b @ 1| !(a ^ b)),
                (Compare::Ne, Pred) => logic!(|a @ 0, b @ 1| a ^ b),
                (_, Pred) => unreachable!("predicates have no order"),
                $((Compare::$op, B32) => form!($op, u32), (Compare::$op, B64) => form!($op, u64),)*
            }
        };
    }
    table!(Eq Ne LtS LeS LtU LeU FEq FNe FLt FLe FOrdered)
}

pub(super) fn select(ty: Type, level: Level) -> Handler {
    macro_rules! form {
        ($word:ty) => {
            handler!(level, |core, inst| {
                let a = core.registers.get(inst.args[1]);
                let b = core.registers.get(inst.args[2]);
                core.set::<V, $word>(
                    inst,
                    <$word>::select::<V>(core.registers.pred(inst.args[0]), a, b),
                )
            })
        };
    }
    match ty {
        Pred => logic!(|condition @ 0, a @ 1, b @ 2| condition & a | !condition & b),
        B32 => form!(u32),
        B64 => form!(u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> impl Iterator<Item = u64> + Clone {
        let powers =
            (0..32).flat_map(|bit| [1_u32 << bit, (1 << bit) - 1, (1_u32 << bit).wrapping_neg()]);
        let floats = [
            0.5,
            -0.99,
            2_147_483_648.0,
            -2_147_483_904.0,
            4_294_967_296.0,
            f32::INFINITY,
            f32::NAN,
        ];
        powers
            .chain(floats.map(f32::to_bits))
            .chain((1..300_u32).map(|n| n.wrapping_mul(0x9E37_79B9) >> (n % 29)))
            .map(u64::from)
    }

    #[test]
    fn division_through_f64_is_exact() {
        let forms = [
            (Binary::DivS, true, false),
            (Binary::DivU, false, false),
            (Binary::RemS, true, true),
            (Binary::RemU, false, true),
        ];
        for (a, b) in samples().flat_map(|a| samples().map(move |b| (a, b))) {
            for (op, signed, remainder) in forms {
                assert_eq!(
                    divide(signed, remainder, a, b),
                    eval::binary(op, B32, a, b),
                    "{op:?} {a:#x} {b:#x}"
                );
            }
        }
    }

    #[test]
    fn conversions_give_the_reference_bits() {
        for a in samples() {
            assert_eq!(
                to_signed(widened(a)),
                eval::unary(Unary::ToInt { signed: true, to: B32 }, B32, a),
                "{a:#x}"
            );
            assert_eq!(
                to_unsigned(widened(a)),
                eval::unary(Unary::ToInt { signed: false, to: B32 }, B32, a),
                "{a:#x}"
            );
        }
        for half in 0..=0xFFFF {
            assert_eq!(
                u64::from(from_half(half | 0xABCD_0000)),
                eval::unary(Unary::FromHalf, B32, half.into())
            );
        }
    }
}
