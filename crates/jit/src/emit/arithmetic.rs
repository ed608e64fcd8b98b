//! Each operation of [`softwarp_ir::eval`] as LLVM instructions, on scalars or vectors alike.
//!
//! None may be undefined for any operands, since idle lanes hold anything.

use super::Emitter;
use super::builder::{
    Builder, Cast, FloatOp, FloatPredicate, IntOp, Intrinsic, LlvmValue, Predicate,
};
use softwarp_ir::eval::{CANONICAL_DOUBLE_NAN, CANONICAL_HALF_NAN, CANONICAL_NAN, rsqrt};
use softwarp_ir::{Binary, Compare, Float, Inst, Op, Rounding, Type, Unary, Value};

const F32_SIGN: u64 = 0x8000_0000;
const F32_EXPONENT: u64 = 0x7F80_0000;

/// How many instructions back to look for the proof that a value is already flushed.
const MAX_FLUSH_DEPTH: u32 = 4;

impl Emitter<'_> {
    /// [`Unary::FRsqrt`], which is quicker if all active lanes are positive normal numbers.
    pub(super) fn rsqrt_of_vector(&mut self, x: LlvmValue) -> LlvmValue {
        let least = u64::from(f32::MIN_POSITIVE.to_bits());
        let above_least = self.builder.sub_imm(x, least);
        let is_unusual = self.builder.icmp_imm(Predicate::Uge, above_least, F32_EXPONENT - least);
        let are_usual = self.in_no_active_lane(is_unusual);
        let usual = |e: &mut Self| vec![rsqrt_of_normal(&mut e.builder, x)];
        self.either(are_usual, usual, |e| vec![rsqrt_of_any(&mut e.builder, x)])[0]
    }

    /// The result of a pure instruction, on `args` in place of its own operands.
    pub(super) fn arithmetic(&mut self, inst: &Inst, args: &[LlvmValue]) -> LlvmValue {
        match inst.op {
            Op::Unary(op) => unary(&mut self.builder, op, args[0]),
            Op::Binary(op) if op.is_shift() => {
                let count = self.plan.bound(inst.args[1]);
                let below_width = count.non_negative() && count.high < args[0].ty.bits().into();
                shift(&mut self.builder, op, args[0], args[1], below_width)
            }
            Op::Binary(op) => binary(&mut self.builder, op, args[0], args[1]),
            Op::Float { op, flush: false } => float(&mut self.builder, op, args),
            Op::Float { op, flush: true } => {
                let mut sources = args.to_vec();
                for (&value, source) in inst.args.iter().zip(&mut sources) {
                    if !self.is_flushed(value, MAX_FLUSH_DEPTH) {
                        *source = flush(&mut self.builder, *source);
                    }
                }
                flushed_float(&mut self.builder, op, &sources)
            }
            Op::Compare(op) => compare(&mut self.builder, op, args[0], args[1]),
            Op::Select => self.builder.select(args[0], args[1], args[2]),
            op => unreachable!("{op:?} is not arithmetic"),
        }
    }

    /// Whether an `f32` is known to be no subnormal.
    fn is_flushed(&self, value: Value, depth: u32) -> bool {
        use Unary::*;
        if let Some(bits) = self.constant(value) {
            return !f32::from_bits(bits as u32).is_subnormal();
        }
        let Some(inst) = self.plan.definitions[value] else { return false };
        // These pass one of their sources on, or something no smaller.
        let sources = match inst.op {
            Op::Float { flush, .. } => return flush,
            Op::Unary(Flush | ToFloat { .. } | FromHalf | FSqrt | FRsqrt | FRound(_)) => {
                return true;
            }
            Op::Unary(FNeg | FAbs | Canonical | FSaturate) => &inst.args[..],
            Op::Binary(Binary::FMin | Binary::FMax) => &inst.args[..],
            Op::Select => &inst.args[1..],
            _ => return false,
        };
        depth > 0 && sources.iter().all(|&source| self.is_flushed(source, depth - 1))
    }
}

/// The bits of a float constant with the value's lanes and width.
pub(super) fn float_like(value: LlvmValue, number: f64) -> LlvmValue {
    match value.ty.bits() {
        64 => value.like(number.to_bits()),
        _ => value.like((number as f32).to_bits().into()),
    }
}

fn compare(builder: &mut Builder, op: Compare, a: LlvmValue, b: LlvmValue) -> LlvmValue {
    match op {
        Compare::Eq => builder.icmp(Predicate::Eq, a, b),
        Compare::Ne => builder.icmp(Predicate::Ne, a, b),
        Compare::LtS => builder.icmp(Predicate::Slt, a, b),
        Compare::LeS => builder.icmp(Predicate::Sle, a, b),
        Compare::LtU => builder.icmp(Predicate::Ult, a, b),
        Compare::LeU => builder.icmp(Predicate::Ule, a, b),
        Compare::FEq => builder.fcmp(FloatPredicate::Oeq, a, b),
        Compare::FNe => builder.fcmp(FloatPredicate::One, a, b),
        Compare::FLt => builder.fcmp(FloatPredicate::Olt, a, b),
        Compare::FLe => builder.fcmp(FloatPredicate::Ole, a, b),
        Compare::FOrdered => builder.fcmp(FloatPredicate::Ord, a, b),
    }
}

fn on_floats(builder: &mut Builder, intrinsic: Intrinsic, args: &[LlvmValue]) -> LlvmValue {
    let args: Vec<LlvmValue> = args.iter().map(|&arg| builder.float(arg)).collect();
    builder.intrinsic(intrinsic, &args)
}

fn on_integers(builder: &mut Builder, intrinsic: Intrinsic, args: &[LlvmValue]) -> LlvmValue {
    let args: Vec<LlvmValue> = args.iter().map(|&arg| builder.integer(arg)).collect();
    builder.intrinsic(intrinsic, &args)
}

/// `a` where the comparison holds and `b` elsewhere, so `b` if either is NaN. For `Olt` and `Ogt`
/// that is one instruction on x86.
pub(super) fn pick(
    builder: &mut Builder,
    predicate: FloatPredicate,
    a: LlvmValue,
    b: LlvmValue,
) -> LlvmValue {
    let a = builder.float(a);
    let b = builder.float(b);
    let holds = builder.fcmp(predicate, a, b);
    builder.select(holds, a, b)
}

/// `value`, but the bits `otherwise` where `tested` is NaN.
fn unless_nan(
    builder: &mut Builder,
    tested: LlvmValue,
    value: LlvmValue,
    otherwise: u64,
) -> LlvmValue {
    let is_nan = builder.fcmp(FloatPredicate::Uno, tested, tested);
    builder.select(is_nan, value.like(otherwise), value)
}

/// Keeps only the sign of an `f32` where `is_tiny` holds.
fn zero_where(builder: &mut Builder, is_tiny: LlvmValue, value: LlvmValue) -> LlvmValue {
    let kept = builder.select(is_tiny, value.like(F32_SIGN), value.like(u64::MAX));
    builder.and(value, kept)
}

fn flush(builder: &mut Builder, a: LlvmValue) -> LlvmValue {
    let exponent = builder.and_imm(a, F32_EXPONENT);
    let is_tiny = builder.icmp_imm(Predicate::Eq, exponent, 0);
    zero_where(builder, is_tiny, a)
}

pub(super) fn unary(builder: &mut Builder, op: Unary, a: LlvmValue) -> LlvmValue {
    match op {
        Unary::Not => builder.not(a),
        Unary::CountOnes => on_integers(builder, Intrinsic::Ctpop, &[a]),
        Unary::LeadingZeros => {
            let zero_is_poison = LlvmValue::bool(false);
            on_integers(builder, Intrinsic::Ctlz, &[a, zero_is_poison])
        }
        Unary::Reverse => on_integers(builder, Intrinsic::BitReverse, &[a]),
        Unary::Truncate => builder.zext_or_trunc(a, 32),
        Unary::ZeroExtend | Unary::SignExtend => builder.resize(a, 64, op == Unary::SignExtend),
        Unary::FNeg => builder.fneg(a),
        Unary::FAbs => on_floats(builder, Intrinsic::Fabs, &[a]),
        Unary::FSqrt => on_floats(builder, Intrinsic::Sqrt, &[a]),
        Unary::FRsqrt => rsqrt_of_any(builder, a),
        Unary::FRound(Rounding::NearestEven) => on_floats(builder, Intrinsic::NearbyInt, &[a]),
        Unary::FRound(Rounding::Zero) => on_floats(builder, Intrinsic::Trunc, &[a]),
        Unary::FRound(Rounding::Down) => on_floats(builder, Intrinsic::Floor, &[a]),
        Unary::FRound(Rounding::Up) => on_floats(builder, Intrinsic::Ceil, &[a]),
        Unary::FSaturate => {
            let positive = pick(builder, FloatPredicate::Ogt, a, float_like(a, 0.0));
            pick(builder, FloatPredicate::Olt, positive, float_like(a, 1.0))
        }
        Unary::Flush => flush(builder, a),
        Unary::Canonical if a.ty.bits() == 64 => unless_nan(builder, a, a, CANONICAL_DOUBLE_NAN),
        Unary::Canonical => unless_nan(builder, a, a, CANONICAL_NAN.into()),
        Unary::Widen => {
            let a = builder.float(a);
            let wide = builder.cast(Cast::FpExt, a, a.ty.as_float(64));
            // LLVM drops a widening that is narrowed again, which would not quiet a signalling NaN.
            builder.intrinsic(Intrinsic::ArithmeticFence, &[wide])
        }
        Unary::Narrow => {
            let a = builder.float(a);
            builder.cast(Cast::FpTrunc, a, a.ty.as_float(32))
        }
        Unary::FromHalf => {
            let low = builder.zext_or_trunc(a, 16);
            let half = builder.float(low);
            builder.cast(Cast::FpExt, half, a.ty.as_float(32))
        }
        Unary::ToHalf => {
            let a = builder.float(a);
            let half = builder.cast(Cast::FpTrunc, a, a.ty.as_float(16));
            let bits = builder.zext_or_trunc(half, 32);
            unless_nan(builder, a, bits, CANONICAL_HALF_NAN.into())
        }
        Unary::ToInt { signed, to } => to_int(builder, a, signed, to),
        Unary::ToFloat { signed, to } => to_float(builder, a, signed, to),
    }
}

/// The steps of [`rsqrt::of`].
fn rsqrt_of_any(builder: &mut Builder, x: LlvmValue) -> LlvmValue {
    let constant = |number: f32| float_like(x, number.into());
    let is_tiny = builder.fcmp(FloatPredicate::Olt, x, constant(f32::MIN_POSITIVE));
    let scale = builder.select(is_tiny, constant(rsqrt::RAISE), constant(1.0));
    let raised = builder.float_binary(FloatOp::Mul, x, scale);
    let raised = builder.float_binary(FloatOp::Mul, raised, scale);
    let root = rsqrt_of_normal(builder, raised);
    let root = builder.float_binary(FloatOp::Mul, root, scale);

    let swapped = builder.sub(constant(f32::INFINITY), x);
    let is_zero = builder.fcmp(FloatPredicate::Oeq, x, constant(0.0));
    let is_infinite = builder.fcmp(FloatPredicate::Oeq, x, constant(f32::INFINITY));
    let is_either = builder.or(is_zero, is_infinite);
    let result = builder.select(is_either, swapped, root);
    let has_root = builder.fcmp(FloatPredicate::Oge, x, constant(0.0));
    builder.select(has_root, result, x.like(CANONICAL_NAN.into()))
}

fn rsqrt_of_normal(builder: &mut Builder, x: LlvmValue) -> LlvmValue {
    let constant = |number: f32| float_like(x, number.into());
    // `c - x y²`
    let residual = |builder: &mut Builder, y: LlvmValue, c: f32| {
        let product = builder.float_binary(FloatOp::Mul, x, y);
        let negated = builder.fneg(product);
        float(builder, Float::Fma, &[negated, y, constant(c)])
    };
    let half_bits = builder.lshr_imm(x, 1);
    let guess = builder.sub(x.like(rsqrt::MAGIC.into()), half_bits);
    let scaled = builder.float_binary(FloatOp::Mul, guess, constant(rsqrt::FACTOR));
    let correction = residual(builder, guess, rsqrt::MINUEND);
    let y = builder.float_binary(FloatOp::Mul, scaled, correction);

    let error = residual(builder, y, 1.0);
    let series = float(builder, Float::Fma, &[error, constant(0.375), constant(0.5)]);
    let step = builder.float_binary(FloatOp::Mul, y, error);
    float(builder, Float::Fma, &[step, series, y])
}

/// A saturating conversion. LLVM's own is poison out of range, so each such lane is replaced.
fn to_int(builder: &mut Builder, a: LlvmValue, signed: bool, to: Type) -> LlvmValue {
    let limit = 2f64.powi((to.bits() - u32::from(signed)) as i32);
    let least = if signed { -limit } else { 0.0 };
    // This turns NaN into the least value too, which is right for an unsigned result.
    let raised = pick(builder, FloatPredicate::Ogt, a, float_like(a, least));
    let op = if signed { Cast::FpToSi } else { Cast::FpToUi };
    let whole = builder.cast(op, raised, a.ty.as_int(to.bits()));
    let overflows = builder.fcmp(FloatPredicate::Oge, a, float_like(a, limit));
    let greatest = whole.like(to.ones() >> u32::from(signed));
    let result = builder.select(overflows, greatest, whole);
    if signed { unless_nan(builder, a, result, 0) } else { result }
}

fn to_float(builder: &mut Builder, a: LlvmValue, signed: bool, to: Type) -> LlvmValue {
    let a = builder.integer(a);
    let op = if signed { Cast::SiToFp } else { Cast::UiToFp };
    builder.cast(op, a, a.ty.as_float(to.bits()))
}

pub(super) fn binary(builder: &mut Builder, op: Binary, a: LlvmValue, b: LlvmValue) -> LlvmValue {
    use Binary::*;
    match op {
        Add => builder.add(a, b),
        Sub => builder.sub(a, b),
        Mul => builder.mul(a, b),
        And => builder.and(a, b),
        Or => builder.or(a, b),
        Xor => builder.xor(a, b),
        MinS => on_integers(builder, Intrinsic::SMin, &[a, b]),
        MinU => on_integers(builder, Intrinsic::UMin, &[a, b]),
        MaxS => on_integers(builder, Intrinsic::SMax, &[a, b]),
        MaxU => on_integers(builder, Intrinsic::UMax, &[a, b]),
        MulHighS | MulHighU => multiply_high(builder, a, b, op == MulHighS),
        DivS | DivU | RemS | RemU => divide(builder, op, a, b),
        Shl | ShrU | ShrS | RotateLeft => shift(builder, op, a, b, false),
        FMin | FMax => min_or_max(builder, op, a, b),
    }
}

fn multiply_high(builder: &mut Builder, a: LlvmValue, b: LlvmValue, signed: bool) -> LlvmValue {
    let bits = a.ty.bits();
    let a = builder.resize(a, 2 * bits, signed);
    let b = builder.resize(b, 2 * bits, signed);
    let product = builder.mul(a, b);
    let high = builder.lshr_imm(product, bits.into());
    builder.zext_or_trunc(high, bits)
}

/// LLVM's shifts by the width or more are poison, so the count is clamped unless it is known to be
/// `below_width`.
fn shift(
    builder: &mut Builder,
    op: Binary,
    a: LlvmValue,
    count: LlvmValue,
    below_width: bool,
) -> LlvmValue {
    let bits = a.ty.bits();
    if op == Binary::RotateLeft {
        let count = builder.zext_or_trunc(count, bits);
        return on_integers(builder, Intrinsic::FunnelShiftLeft, &[a, a, count]);
    }
    let clamped = if below_width {
        count
    } else {
        on_integers(builder, Intrinsic::UMin, &[count, count.like((bits - 1).into())])
    };
    let wide_count = builder.zext_or_trunc(clamped, bits);
    let shifted = match op {
        Binary::Shl => builder.shl(a, wide_count),
        Binary::ShrU => builder.lshr(a, wide_count),
        _ => builder.ashr(a, wide_count),
    };
    // An arithmetic shift by the width less one has already left nothing but the sign.
    if below_width || op == Binary::ShrS {
        return shifted;
    }
    let in_range = builder.icmp(Predicate::Eq, count, clamped);
    builder.select(in_range, shifted, a.like(0))
}

/// A minimum or maximum of floats that puts -0 below +0 and ignores a single NaN.
fn min_or_max(builder: &mut Builder, op: Binary, a: LlvmValue, b: LlvmValue) -> LlvmValue {
    let is_max = op == Binary::FMax;
    let predicate = if is_max { FloatPredicate::Ogt } else { FloatPredicate::Olt };
    // Against a constant that is neither NaN nor zero, one comparison does it all. Below +0 there
    // is only -0, so a maximum with +0 needs no more either.
    let is_plain_constant = |value: LlvmValue| {
        value.constant().is_some_and(|bits| {
            let number = match value.ty.bits() {
                64 => f64::from_bits(bits),
                _ => f32::from_bits(bits as u32).into(),
            };
            let magnitude = bits << (65 - value.ty.bits());
            !number.is_nan() && magnitude != 0 || is_max && bits == 0
        })
    };
    if is_plain_constant(b) {
        return pick(builder, predicate, a, b);
    }
    if is_plain_constant(a) {
        return pick(builder, predicate, b, a);
    }
    let chosen = pick(builder, predicate, a, b);
    // Equal numbers differ at most in the sign of a zero.
    let equal = builder.fcmp(FloatPredicate::Oeq, a, b);
    let merged = if is_max { builder.and(a, b) } else { builder.or(a, b) };
    let chosen = builder.select(equal, merged, chosen);
    let b_is_nan = builder.fcmp(FloatPredicate::Uno, b, b);
    builder.select(b_is_nan, a, chosen)
}

/// The divisor of a vector may be a scalar.
fn divide(builder: &mut Builder, op: Binary, a: LlvmValue, b: LlvmValue) -> LlvmValue {
    let signed = matches!(op, Binary::DivS | Binary::RemS);
    let remainder = matches!(op, Binary::RemS | Binary::RemU);
    let operator = match (signed, remainder) {
        (false, false) => IntOp::UDiv,
        (false, true) => IntOp::URem,
        (true, false) => IntOp::SDiv,
        (true, true) => IntOp::SRem,
    };
    let ones = b.like(u64::MAX);
    if let Some(bits) = b.constant().filter(|_| b != b.like(0) && b != ones) {
        return builder.binary(operator, a, a.like(bits));
    }

    // The host traps on a division by 0, and on the least integer by -1: divide by 1 there.
    let by_zero = builder.icmp_imm(Predicate::Eq, b, 0);
    let by_minus_one = signed.then(|| builder.icmp(Predicate::Eq, b, ones));
    let may_trap = by_minus_one.map_or(by_zero, |by_minus_one| builder.or(by_zero, by_minus_one));
    let divisor = builder.select(may_trap, b.like(1), b);
    let mut result = if a.ty.is_vector() {
        let quotient = divide_vector(builder, a, divisor, signed);
        if remainder {
            let divisors = builder.splat_like(divisor, a);
            let product = builder.mul(quotient, divisors);
            builder.sub(a, product)
        } else {
            quotient
        }
    } else {
        builder.binary(operator, a, divisor)
    };
    if let Some(by_minus_one) = by_minus_one.filter(|_| !remainder) {
        let negated = builder.sub(a.like(0), a);
        result = builder.select(by_minus_one, negated, result);
    }
    builder.select(by_zero, a.like(u64::MAX), result)
}

/// Vector units do not divide integers, but in `f64` a quotient of 32-bit numbers is near enough to
/// truncate.
fn divide_vector(builder: &mut Builder, a: LlvmValue, b: LlvmValue, signed: bool) -> LlvmValue {
    let dividend = to_float(builder, a, signed, Type::B64);
    let divisor = to_float(builder, b, signed, Type::B64);
    let ratio = if b.ty.is_vector() {
        builder.float_binary(FloatOp::Div, dividend, divisor)
    } else {
        // A reciprocal that is a little too large keeps a whole quotient from falling short. Any
        // other is at least 2⁻³² of itself below the next whole number, and so stays below it.
        let nearly_one = float_like(divisor, 1.0 + 0.5_f64.powi(40));
        let reciprocal = builder.float_binary(FloatOp::Div, nearly_one, divisor);
        let reciprocals = builder.splat_like(reciprocal, a);
        builder.float_binary(FloatOp::Mul, dividend, reciprocals)
    };
    let truncate = if signed { Cast::FpToSi } else { Cast::FpToUi };
    builder.cast(truncate, ratio, a.ty.as_int(32))
}

pub(super) fn float(builder: &mut Builder, op: Float, args: &[LlvmValue]) -> LlvmValue {
    match op {
        Float::Add => builder.float_binary(FloatOp::Add, args[0], args[1]),
        Float::Sub => builder.float_binary(FloatOp::Sub, args[0], args[1]),
        Float::Mul => builder.float_binary(FloatOp::Mul, args[0], args[1]),
        Float::Div => builder.float_binary(FloatOp::Div, args[0], args[1]),
        Float::Fma => on_floats(builder, Intrinsic::Fma, args),
    }
}

/// An operation on flushed operands, with its result flushed as [`softwarp_ir::eval::float`] does.
fn flushed_float(builder: &mut Builder, op: Float, args: &[LlvmValue]) -> LlvmValue {
    let result = float(builder, op, args);
    if matches!(op, Float::Add | Float::Sub) {
        // A tiny sum is exact, so no rounding can have hidden it.
        return flush(builder, result);
    }
    // A result that rounds up to the least normal number as a subnormal may still be tiny at full
    // precision. Twice the result tells: double the first factor, and the addend if there is one.
    let mut doubled = args.to_vec();
    for arg in doubled.iter_mut().step_by(2) {
        *arg = builder.float_binary(FloatOp::Add, *arg, *arg);
    }
    let twice = float(builder, op, &doubled);
    let magnitude = on_floats(builder, Intrinsic::Fabs, &[twice]);
    let threshold = float_like(magnitude, 2.0 * f64::from(f32::MIN_POSITIVE));
    let is_tiny = builder.fcmp(FloatPredicate::Olt, magnitude, threshold);
    zero_where(builder, is_tiny, result)
}
