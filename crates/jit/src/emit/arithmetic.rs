//! Each operation of [`softwarp_ir::eval`] as LLVM instructions, on scalars or vectors alike. None may be undefined
//! for any operands, since idle lanes hold anything.

use super::Emitter;
use super::text::{I1, Text, Ty, V};
use softwarp_ir::eval::{CANONICAL_HALF_NAN, CANONICAL_NAN};
use softwarp_ir::{Binary, Compare, Float, Inst, Op, Rounding, Type, Unary, Value};
use softwarp_machine::Simd;

const SIGN: u64 = 0x8000_0000;

/// A float constant of the value's type.
fn like(value: &V, number: f64) -> V {
    let bits = value.ty.bits();
    V::int(
        value.ty.as_int(bits),
        if bits == 64 { number.to_bits() } else { (number as f32).to_bits().into() },
    )
}

fn same_type(value: &V, bits: u64) -> V {
    V::int(value.ty.as_int(value.ty.bits()), bits)
}

impl Emitter<'_> {
    /// Whether LLVM has good code for an instruction. Rust does the others.
    pub(super) fn is_inline(&self, inst: &Inst, vector: bool) -> bool {
        use Binary::*;
        match inst.op {
            Op::Binary(DivS | DivU | RemS | RemU | MulHighS | MulHighU) => {
                !vector || self.form(inst.args[0]).ty == Type::B32
            }
            Op::Float { op: Float::Fma, .. }
            | Op::Unary(Unary::FRound(_) | Unary::FromHalf | Unary::ToHalf) => {
                self.simd > Simd::Baseline
            }
            _ => true,
        }
    }

    pub(super) fn arithmetic(&mut self, inst: &Inst, args: &[V]) -> V {
        match inst.op {
            Op::Unary(op) => unary(&mut self.t, op, &args[0]),
            Op::Binary(op) => {
                let bound = self.plan.shapes.bounds.of(&self.plan.function.values, inst.args[1]);
                binary(
                    &mut self.t,
                    op,
                    &args[0],
                    &args[1],
                    bound.natural() && bound.high < args[0].ty.bits().into(),
                )
            }
            Op::Float { op, flush: false } => float(&mut self.t, op, args),
            Op::Float { op, flush: true } => {
                let mut source = |(&value, arg): (&Value, &V)| {
                    if self.is_flushed(value, 4) { arg.clone() } else { flush(&mut self.t, arg) }
                };
                let args: Vec<V> = inst.args.iter().zip(args).map(&mut source).collect();
                flushed_float(&mut self.t, op, &args)
            }
            Op::Compare(op) => self.t.test(comparison(op), &args[0], &args[1]),
            _ => self.t.select(&args[0], &args[1], &args[2]),
        }
    }

    /// Whether an `f32` is known to be no subnormal.
    fn is_flushed(&self, value: Value, depth: u32) -> bool {
        if let Some(bits) = self.constant(value) {
            return !f32::from_bits(bits as u32).is_subnormal();
        }
        self.plan.definitions[value].is_some_and(|inst| match inst.op {
            Op::Float { flush, .. } => flush,
            Op::Unary(
                Unary::Flush
                | Unary::ToFloat { .. }
                | Unary::FromHalf
                | Unary::FSqrt
                | Unary::FRound(_),
            ) => true,
            Op::Unary(Unary::FNeg | Unary::FAbs | Unary::Canonical | Unary::FSaturate)
            | Op::Binary(Binary::FMin | Binary::FMax)
            | Op::Select => {
                let sources = &inst.args[usize::from(inst.op == Op::Select)..];
                depth > 0 && sources.iter().all(|&source| self.is_flushed(source, depth - 1))
            }
            _ => false,
        })
    }
}

fn comparison(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "icmp eq",
        Compare::Ne => "icmp ne",
        Compare::LtS => "icmp slt",
        Compare::LeS => "icmp sle",
        Compare::LtU => "icmp ult",
        Compare::LeU => "icmp ule",
        Compare::FEq => "fcmp oeq",
        Compare::FNe => "fcmp one",
        Compare::FLt => "fcmp olt",
        Compare::FLe => "fcmp ole",
        Compare::FOrdered => "fcmp ord",
    }
}

fn on_float(t: &mut Text, name: &str, a: &V) -> V {
    let a = t.float(a);
    t.intrinsic(name, a.ty, &[&a])
}

fn on_integers(t: &mut Text, name: &str, args: &[&V]) -> V {
    let args: Vec<V> = args.iter().map(|arg| t.integer(arg)).collect();
    t.intrinsic(name, args[0].ty, &args.iter().collect::<Vec<_>>())
}

/// `a` where the comparison holds and `b` elsewhere, which is one instruction for `olt` and `ogt`.
pub(super) fn pick(t: &mut Text, test: &str, a: &V, b: &V) -> V {
    let (a, b) = (t.float(a), t.float(b));
    let holds = t.test(test, &a, &b);
    t.select(&holds, &a, &b)
}

fn unless_nan(t: &mut Text, tested: &V, value: &V, otherwise: u64) -> V {
    let nan = t.test("fcmp uno", tested, tested);
    t.select(&nan, &same_type(value, otherwise), value)
}

/// Keeps only the sign where `tiny` holds.
fn zero_where(t: &mut Text, tiny: &V, value: &V) -> V {
    let kept = t.select(tiny, &same_type(value, SIGN), &same_type(value, u64::MAX));
    t.op("and", value, &kept)
}

fn flush(t: &mut Text, a: &V) -> V {
    let exponent = t.op_imm("and", a, 0x7F80_0000);
    let tiny = t.test_imm("icmp eq", &exponent, 0);
    zero_where(t, &tiny, a)
}

fn unary(t: &mut Text, op: Unary, a: &V) -> V {
    match op {
        Unary::Not => t.not(a),
        Unary::CountOnes => on_integers(t, "ctpop", &[a]),
        Unary::LeadingZeros => on_integers(t, "ctlz", &[a, &V::int(I1, 0)]),
        Unary::Reverse => on_integers(t, "bitreverse", &[a]),
        Unary::Truncate => t.resize(a, 32, false),
        Unary::ZeroExtend | Unary::SignExtend => t.resize(a, 64, op == Unary::SignExtend),
        Unary::FNeg => {
            let a = t.float(a);
            t.def(a.ty, format_args!("fneg {a}"))
        }
        Unary::FAbs => on_float(t, "fabs", a),
        Unary::FSqrt => on_float(t, "sqrt", a),
        Unary::FRound(Rounding::NearestEven) => on_float(t, "nearbyint", a),
        Unary::FRound(Rounding::Zero) => on_float(t, "trunc", a),
        Unary::FRound(Rounding::Down) => on_float(t, "floor", a),
        Unary::FRound(Rounding::Up) => on_float(t, "ceil", a),
        Unary::FSaturate => {
            let positive = pick(t, "fcmp ogt", a, &like(a, 0.0));
            pick(t, "fcmp olt", &positive, &like(a, 1.0))
        }
        Unary::Flush => flush(t, a),
        Unary::Canonical => unless_nan(t, a, a, CANONICAL_NAN.into()),
        Unary::Widen | Unary::Narrow => {
            // LLVM drops a widening that is narrowed again, which would leave a signalling NaN as it was.
            let (a, widens) = (t.float(a), op == Unary::Widen);
            let result = t.cast(
                if widens { "fpext" } else { "fptrunc" },
                &a,
                a.ty.as_float(if widens { 64 } else { 32 }),
            );
            if widens { t.intrinsic("arithmetic.fence", result.ty, &[&result]) } else { result }
        }
        Unary::FromHalf => {
            let low = t.resize(a, 16, false);
            let half = t.float(&low);
            t.cast("fpext", &half, a.ty.as_float(32))
        }
        Unary::ToHalf => {
            let a = t.float(a);
            let half = t.cast("fptrunc", &a, a.ty.as_float(16));
            let bits = t.resize(&half, 32, false);
            unless_nan(t, &a, &bits, CANONICAL_HALF_NAN.into())
        }
        Unary::ToInt { signed, to } => {
            let range = 2f64.powi((to.bits() - u32::from(signed)) as i32);
            let raised = pick(t, "fcmp ogt", a, &like(a, if signed { -range } else { 0.0 }));
            let whole =
                t.cast(if signed { "fptosi" } else { "fptoui" }, &raised, a.ty.as_int(to.bits()));
            let over = t.test("fcmp oge", a, &like(a, range));
            let result =
                t.select(&over, &same_type(&whole, to.ones() >> u32::from(signed)), &whole);
            if signed { unless_nan(t, a, &result, 0) } else { result }
        }
        Unary::ToFloat { signed, to } => {
            let a = t.integer(a);
            t.cast(if signed { "sitofp" } else { "uitofp" }, &a, a.ty.as_float(to.bits()))
        }
    }
}

/// `small` says that the second operand is known to be below the width.
pub(super) fn binary(t: &mut Text, op: Binary, a: &V, b: &V, small: bool) -> V {
    use Binary::*;
    let bits = a.ty.bits();
    match op {
        Add => t.op("add", a, b),
        Sub => t.op("sub", a, b),
        Mul => t.op("mul", a, b),
        And => t.op("and", a, b),
        Or => t.op("or", a, b),
        Xor => t.op("xor", a, b),
        MinS => on_integers(t, "smin", &[a, b]),
        MinU => on_integers(t, "umin", &[a, b]),
        MaxS => on_integers(t, "smax", &[a, b]),
        MaxU => on_integers(t, "umax", &[a, b]),
        MulHighS | MulHighU => {
            let (a, b) =
                (t.resize(a, 2 * bits, op == MulHighS), t.resize(b, 2 * bits, op == MulHighS));
            let product = t.op("mul", &a, &b);
            let high = t.op_imm("lshr", &product, bits.into());
            t.resize(&high, bits, false)
        }
        DivS | DivU | RemS | RemU => divide(t, op, a, b),
        Shl | ShrU | ShrS => {
            let limited = if small {
                b.clone()
            } else {
                on_integers(t, "umin", &[b, &same_type(b, (bits - 1).into())])
            };
            let count = t.resize(&limited, bits, false);
            let shifted = t.op(
                if op == Shl {
                    "shl"
                } else if op == ShrU {
                    "lshr"
                } else {
                    "ashr"
                },
                a,
                &count,
            );
            if small || op == ShrS {
                return shifted;
            }
            let within = t.test("icmp eq", b, &limited);
            t.select(&within, &shifted, &same_type(a, 0))
        }
        FMin | FMax => {
            let test = if op == FMin { "fcmp olt" } else { "fcmp ogt" };
            let plain = |value: &V| {
                let magnitude = value.constant.map(|constant| constant & (u64::MAX >> (65 - bits)));
                // Below +0 there is only -0, so a maximum with +0 needs no care either.
                magnitude.is_some_and(|m| m > 0 && Some(m) <= like(value, f64::INFINITY).constant)
                    || op == FMax && value.constant == Some(0)
            };
            if plain(a) || plain(b) {
                return if plain(b) { pick(t, test, a, b) } else { pick(t, test, b, a) };
            }
            let (chosen, equal) = (pick(t, test, a, b), t.test("fcmp oeq", a, b));
            let merged = t.op(if op == FMin { "or" } else { "and" }, a, b);
            let (chosen, nan) = (t.select(&equal, &merged, &chosen), t.test("fcmp uno", b, b));
            t.select(&nan, a, &chosen)
        }
    }
}

fn divide(t: &mut Text, op: Binary, a: &V, b: &V) -> V {
    let (signed, remainder) =
        (matches!(op, Binary::DivS | Binary::RemS), matches!(op, Binary::RemS | Binary::RemU));
    let name = [["udiv", "urem"], ["sdiv", "srem"]][usize::from(signed)][usize::from(remainder)];
    let ones = same_type(a, u64::MAX);
    if b.constant.is_some_and(|divisor| divisor != 0 && Some(divisor) != ones.constant) {
        return t.op(name, a, b);
    }
    let by_zero = t.test_imm("icmp eq", b, 0);
    let mut awkward = by_zero.clone();
    let by_minus_one = signed.then(|| t.test("icmp eq", b, &ones));
    if let Some(by_minus_one) = &by_minus_one {
        awkward = t.op("or", &awkward, by_minus_one);
    }
    let divisor = t.select(&awkward, &same_type(b, 1), b);
    let mut result = if a.ty.lanes == 0 {
        t.op(name, a, &divisor)
    } else {
        // Vector units do not divide integers, but a quotient of two 32-bit numbers is exact enough in f64.
        let widen = Unary::ToFloat { signed, to: Type::B64 };
        let (x, y) = (unary(t, widen, a), unary(t, widen, &divisor));
        let ratio = t.op("fdiv", &x, &y);
        let quotient =
            t.cast(if signed { "fptosi" } else { "fptoui" }, &ratio, Ty::int(32).times(a.ty.lanes));
        if remainder {
            let product = t.op("mul", &quotient, &divisor);
            t.op("sub", a, &product)
        } else {
            quotient
        }
    };
    if let Some(by_minus_one) = by_minus_one.filter(|_| !remainder) {
        let negated = t.op("sub", &same_type(a, 0), a);
        result = t.select(&by_minus_one, &negated, &result);
    }
    t.select(&by_zero, &ones, &result)
}

fn float(t: &mut Text, op: Float, args: &[V]) -> V {
    match op {
        Float::Add => t.op("fadd", &args[0], &args[1]),
        Float::Sub => t.op("fsub", &args[0], &args[1]),
        Float::Mul => t.op("fmul", &args[0], &args[1]),
        Float::Div => t.op("fdiv", &args[0], &args[1]),
        Float::Fma => {
            let [a, b, c] = [0, 1, 2].map(|index| t.float(&args[index]));
            t.intrinsic("fma", a.ty, &[&a, &b, &c])
        }
    }
}

/// An operation on flushed operands, with its result flushed as [`softwarp_ir::eval::float`] does it.
fn flushed_float(t: &mut Text, op: Float, args: &[V]) -> V {
    let result = float(t, op, args);
    if matches!(op, Float::Add | Float::Sub) {
        return flush(t, &result);
    }
    let mut doubled = args.to_vec();
    doubled.iter_mut().step_by(2).for_each(|arg| *arg = t.op("fadd", arg, arg));
    let twice = float(t, op, &doubled);
    let size = on_float(t, "fabs", &twice);
    let tiny = t.test("fcmp olt", &size, &like(&size, 2.0 * f64::from(f32::MIN_POSITIVE)));
    zero_where(t, &tiny, &result)
}
