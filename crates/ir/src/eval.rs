//! The meaning of each arithmetic operation, on one lane.
//!
//! Values travel zero-extended in a `u64`. Every function is inlined, so that a loop over lanes
//! with a constant operation and type becomes vector code.

use crate::{Atomic, Binary, Compare, Float, HalfAtomic, HalfFormat, Op, Rounding, Type, Unary};
use half::{bf16, f16};

/// The one `f32` NaN that an H100's arithmetic gives.
pub const CANONICAL_NAN: u32 = 0x7FFF_FFFF;
/// The same for `f16` and `bf16`.
pub const CANONICAL_HALF_NAN: u16 = 0x7FFF;
/// The `f64` NaN that an H100 makes of operands that are no NaNs.
pub const CANONICAL_DOUBLE_NAN: u64 = 0xFFF8_0000_0000_0000;

const SINGLE_SIGN: u32 = 0x8000_0000;
const SINGLE_EXPONENT: u32 = 0x7F80_0000;

#[inline(always)]
fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Evaluates an expression over the named operands read as floats of the type's width.
macro_rules! as_floats {
    ($ty:expr, |$($x:ident),*| $body:expr) => {
        if $ty == Type::B64 {
            $(let $x = f64::from_bits($x);)*
            $body
        } else {
            $(let $x = single($x);)*
            $body
        }
    };
}

/// The same, for an expression that gives a float of that width.
macro_rules! in_floats {
    ($ty:expr, |$($x:ident),*| $body:expr) => {
        as_floats!($ty, |$($x),*| u64::from(($body).to_bits()))
    };
}

#[inline(always)]
fn flushed(bits: u64) -> u64 {
    let bits = bits as u32;
    u64::from(if bits & SINGLE_EXPONENT == 0 { bits & SINGLE_SIGN } else { bits })
}

/// The NaN that [`Unary::Canonical`] gives.
#[inline(always)]
pub fn canonical_nan(ty: Type) -> u64 {
    if ty == Type::B64 { CANONICAL_DOUBLE_NAN } else { CANONICAL_NAN.into() }
}

#[inline(always)]
fn canonical(ty: Type, bits: u64) -> u64 {
    if as_floats!(ty, |bits| bits.is_nan()) { canonical_nan(ty) } else { bits }
}

/// [`Op::Unary`] on an operand of type `ty`.
#[inline(always)]
#[allow(clippy::useless_conversion, clippy::unnecessary_cast)]
pub fn unary(op: Unary, ty: Type, a: u64) -> u64 {
    let sign = 1 << (ty.bits() - 1);
    let wide = ty == Type::B64;
    match op {
        Unary::Not => a ^ ty.ones(),
        Unary::CountOnes => a.count_ones().into(),
        Unary::LeadingZeros if wide => a.leading_zeros().into(),
        Unary::LeadingZeros => (a as u32).leading_zeros().into(),
        Unary::Reverse if wide => a.reverse_bits(),
        Unary::Reverse => (a as u32).reverse_bits().into(),
        Unary::Truncate | Unary::ZeroExtend => a & 0xFFFF_FFFF,
        Unary::SignExtend => a as i32 as u64,
        Unary::FNeg => a ^ sign,
        Unary::FAbs => a & !sign,
        Unary::FSqrt => in_floats!(ty, |a| a.sqrt()),
        Unary::FRsqrt => rsqrt::of(single(a)).to_bits().into(),
        Unary::FRound(Rounding::NearestEven) => in_floats!(ty, |a| a.round_ties_even()),
        Unary::FRound(Rounding::Zero) => in_floats!(ty, |a| a.trunc()),
        Unary::FRound(Rounding::Down) => in_floats!(ty, |a| a.floor()),
        Unary::FRound(Rounding::Up) => in_floats!(ty, |a| a.ceil()),
        Unary::FSaturate => in_floats!(ty, |a| if a > 0.0 { a.min(1.0) } else { 0.0 }),
        Unary::Flush => flushed(a),
        Unary::Canonical => canonical(ty, a),
        Unary::Widen => f64::from(single(a)).to_bits(),
        Unary::Narrow => (f64::from_bits(a) as f32).to_bits().into(),
        Unary::FromHalf => f16::from_bits(a as u16).to_f32().to_bits().into(),
        Unary::ToHalf if single(a).is_nan() => CANONICAL_HALF_NAN.into(),
        Unary::ToHalf => f16::from_f32(single(a)).to_bits().into(),
        Unary::ToInt { signed: true, to: Type::B64 } => as_floats!(ty, |a| a as i64 as u64),
        Unary::ToInt { signed: false, to: Type::B64 } => as_floats!(ty, |a| a as u64),
        Unary::ToInt { signed: true, .. } => as_floats!(ty, |a| u64::from(a as i32 as u32)),
        Unary::ToInt { signed: false, .. } => as_floats!(ty, |a| u64::from(a as u32)),
        Unary::ToFloat { signed, to } => {
            macro_rules! convert {
                ($x:expr) => {
                    if to == Type::B64 {
                        ($x as f64).to_bits()
                    } else {
                        ($x as f32).to_bits().into()
                    }
                };
            }
            match (signed, wide) {
                (true, true) => convert!(a as i64),
                (true, false) => convert!(a as i32),
                (false, true) => convert!(a),
                (false, false) => convert!(a as u32),
            }
        }
    }
}

/// [`Op::Binary`] on operands of type `ty`.
#[inline(always)]
#[allow(clippy::unnecessary_cast, clippy::useless_conversion)]
pub fn binary(op: Binary, ty: Type, a: u64, b: u64) -> u64 {
    // Takes the unsigned and the signed type of the width, and those of twice the width.
    macro_rules! integers {
        ($u:ty, $s:ty, $uu:ty, $ss:ty) => {{
            let x = a as $u;
            let y = b as $u;
            let sx = x as $s;
            let sy = y as $s;
            let count = b as u32;
            u64::from(match op {
                Binary::Add => x.wrapping_add(y),
                Binary::Sub => x.wrapping_sub(y),
                Binary::Mul => x.wrapping_mul(y),
                Binary::MulHighS => ((sx as $ss * sy as $ss) >> <$u>::BITS) as $u,
                Binary::MulHighU => ((x as $uu * y as $uu) >> <$u>::BITS) as $u,
                Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU if y == 0 => <$u>::MAX,
                Binary::DivS => sx.wrapping_div(sy) as $u,
                Binary::DivU => x / y,
                Binary::RemS => sx.wrapping_rem(sy) as $u,
                Binary::RemU => x % y,
                Binary::MinS => sx.min(sy) as $u,
                Binary::MinU => x.min(y),
                Binary::MaxS => sx.max(sy) as $u,
                Binary::MaxU => x.max(y),
                Binary::And => x & y,
                Binary::Or => x | y,
                Binary::Xor => x ^ y,
                Binary::Shl => x.checked_shl(count).unwrap_or(0),
                Binary::ShrU => x.checked_shr(count).unwrap_or(0),
                Binary::RotateLeft => x.rotate_left(count),
                Binary::ShrS => (sx >> count.min(<$u>::BITS - 1)) as $u,
                Binary::FMin => {
                    // Equal floats differ at most in the sign of zero, which `or` and `and` settle.
                    let chosen = if as_floats!(ty, |a, b| b.is_nan() | (a < b)) { x } else { y };
                    if as_floats!(ty, |a, b| a == b) { x | y } else { chosen }
                }
                Binary::FMax => {
                    let chosen = if as_floats!(ty, |a, b| b.is_nan() | (a > b)) { x } else { y };
                    if as_floats!(ty, |a, b| a == b) { x & y } else { chosen }
                }
            })
        }};
    }
    if ty == Type::B64 { integers!(u64, i64, u128, i128) } else { integers!(u32, i32, u64, i64) }
}

/// [`Op::Float`] on operands of type `ty`. Only `Fma` reads `c`.
#[inline(always)]
#[allow(clippy::useless_conversion)]
pub fn float(op: Float, flush: bool, ty: Type, a: u64, b: u64, c: u64) -> u64 {
    let plain = |a: u64, b: u64, c: u64| {
        in_floats!(ty, |a, b, c| match op {
            Float::Add => a + b,
            Float::Sub => a - b,
            Float::Mul => a * b,
            Float::Div => a / b,
            Float::Fma => a.mul_add(b, c),
        })
    };
    if !flush {
        return plain(a, b, c);
    }
    let a = flushed(a);
    let b = flushed(b);
    let c = flushed(c);
    let result = plain(a, b, c);
    if matches!(op, Float::Add | Float::Sub) {
        // A sum that is subnormal is exact.
        return flushed(result);
    }
    // Hardware judges tininess as if exponents had no floor. Twice the result shows it, being still
    // normal.
    let twice = |x: u64| u64::from((single(x) + single(x)).to_bits());
    let tiny = single(plain(twice(a), b, twice(c))).abs() < 2.0 * f32::MIN_POSITIVE;
    if tiny { result & u64::from(SINGLE_SIGN) } else { result }
}

/// [`Op::Compare`] on operands of type `ty`.
#[inline(always)]
#[allow(clippy::double_comparisons)]
pub fn compare(op: Compare, ty: Type, a: u64, b: u64) -> bool {
    match op {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::LtS => ty.signed(a) < ty.signed(b),
        Compare::LeS => ty.signed(a) <= ty.signed(b),
        Compare::LtU => a < b,
        Compare::LeU => a <= b,
        Compare::FEq => as_floats!(ty, |a, b| a == b),
        Compare::FNe => as_floats!(ty, |a, b| (a < b) | (a > b)),
        Compare::FLt => as_floats!(ty, |a, b| a < b),
        Compare::FLe => as_floats!(ty, |a, b| a <= b),
        Compare::FOrdered => as_floats!(ty, |a, b| !a.is_nan() & !b.is_nan()),
    }
}

/// Any arithmetic operation, whose first operand has type `ty`; `None` for other operations.
pub fn arithmetic(op: Op, ty: Type, args: &[u64]) -> Option<u64> {
    Some(match (op, args) {
        (Op::Unary(op), &[a]) => unary(op, ty, a),
        (Op::Binary(op), &[a, b]) => binary(op, ty, a, b),
        (Op::Float { op, flush }, &[a, b]) => float(op, flush, ty, a, b, 0),
        (Op::Float { op, flush }, &[a, b, c]) => float(op, flush, ty, a, b, c),
        (Op::Compare(op), &[a, b]) => compare(op, ty, a, b).into(),
        (Op::Select, &[condition, a, b]) => {
            if condition == 0 {
                b
            } else {
                a
            }
        }
        _ => return None,
    })
}

/// What [`Op::Atomic`] leaves in an element of `size` bytes that held `old`.
///
/// Only `CompareSwap` reads `expected`.
#[inline(always)]
pub fn atomic(op: Atomic, size: u8, in_global: bool, old: u64, expected: u64, value: u64) -> u64 {
    let ty = if size == 8 { Type::B64 } else { Type::B32 };
    match op {
        Atomic::Integer(op) => binary(op, ty, old, value),
        Atomic::Increment if old >= value => 0,
        Atomic::Increment => old + 1,
        Atomic::Decrement if old == 0 || old > value => value,
        Atomic::Decrement => old - 1,
        Atomic::CompareSwap if old != expected => old,
        Atomic::Swap | Atomic::CompareSwap => value,
        Atomic::FAdd => {
            let flush = in_global && ty == Type::B32;
            canonical(ty, float(Float::Add, flush, ty, old, value, 0))
        }
        Atomic::Half { op, format } => {
            let part = |shift: u32| {
                let result = half(op, format, (old >> shift) as u16, (value >> shift) as u16);
                u64::from(result) << shift
            };
            if size == 4 { part(0) | part(16) } else { part(0) }
        }
        Atomic::Mbarrier => mbarrier::update(old, value),
    }
}

fn half(op: HalfAtomic, format: HalfFormat, a: u16, b: u16) -> u16 {
    let widen = |bits: u16| match format {
        HalfFormat::F16 => u64::from(f16::from_bits(bits).to_f32().to_bits()),
        HalfFormat::Bf16 => u64::from(bits) << 16,
    };
    // An f32 has over twice the precision of either format, so rounding a sum twice is harmless.
    let result = single(match op {
        HalfAtomic::Add => float(Float::Add, false, Type::B32, widen(a), widen(b), 0),
        HalfAtomic::Min => binary(Binary::FMin, Type::B32, widen(a), widen(b)),
        HalfAtomic::Max => binary(Binary::FMax, Type::B32, widen(a), widen(b)),
    });
    match format {
        _ if result.is_nan() => CANONICAL_HALF_NAN,
        HalfFormat::F16 => f16::from_f32(result).to_bits(),
        HalfFormat::Bf16 => bf16::from_f32(result).to_bits(),
    }
}

/// [`Unary::FRsqrt`]. It is made of products alone, since a square root and a division take
/// several times as long, and each processor's own estimate has other bits.
pub mod rsqrt {
    /// Less half of a number's bits, this is a first guess. With the two constants below, one step
    /// of Newton's method leaves a relative error of 6.5e-4 (the constants are Jan Kadlec's).
    pub const MAGIC: u32 = 0x5F1F_FFF9;
    /// The factor of that step.
    pub const FACTOR: f32 = 0.703_952_25;
    /// What it subtracts from.
    pub const MINUEND: f32 = 2.389_244_6;
    /// The square of this makes a subnormal number normal.
    pub const RAISE: f32 = 4096.0;

    /// The function of any number. A NaN result has any NaN's bits.
    #[inline(always)]
    pub fn of(x: f32) -> f32 {
        let scale = if x < f32::MIN_POSITIVE { RAISE } else { 1.0 };
        let root = of_normal(x * scale * scale) * scale;
        // Zeros and infinity change places.
        let swapped = f32::from_bits(f32::INFINITY.to_bits().wrapping_sub(x.to_bits()));
        let result = if x == 0.0 || x == f32::INFINITY { swapped } else { root };
        if x >= 0.0 { result } else { f32::NAN }
    }

    #[inline(always)]
    fn of_normal(x: f32) -> f32 {
        let guess = f32::from_bits(MAGIC.wrapping_sub(x.to_bits() >> 1));
        let y = (FACTOR * guess) * (-(x * guess)).mul_add(guess, MINUEND);
        // One step of third order: y + y e (1/2 + 3/8 e), where e = 1 - x y².
        let error = (-(x * y)).mul_add(y, 1.0);
        (y * error).mul_add(error.mul_add(0.375, 0.5), y)
    }
}

/// The 64 bits of an `mbarrier` object: three counts of 21 bits and the phase.
///
/// `init` stores the count in `PENDING` and `EXPECTED`. The operand of [`Atomic::Mbarrier`] has the
/// same layout, and holds what to add to each count, modulo 2²¹. A wait is an acquiring load and a
/// test of the phase.
pub mod mbarrier {
    /// The mask of one count.
    pub const FIELD: u64 = (1 << 21) - 1;
    /// The position of the arrivals that this phase still needs.
    pub const PENDING: u32 = 0;
    /// The position of the arrivals that each phase needs.
    pub const EXPECTED: u32 = 21;
    /// The position of the bytes that this phase still awaits.
    pub const TRANSACTIONS: u32 = 42;
    /// The position of the current phase's parity.
    pub const PHASE: u32 = 63;

    /// Adds to the counts, and starts the next phase if nothing is awaited then.
    pub fn update(old: u64, change: u64) -> u64 {
        let [pending, expected, bytes] = [PENDING, EXPECTED, TRANSACTIONS]
            .map(|at| ((old >> at & FIELD) + (change >> at & FIELD)) & FIELD);
        let complete = pending == 0 && bytes == 0;
        let phase = (old >> PHASE) ^ u64::from(complete);
        (if complete { expected } else { pending })
            | expected << EXPECTED
            | bytes << TRANSACTIONS
            | phase << PHASE
    }
}
