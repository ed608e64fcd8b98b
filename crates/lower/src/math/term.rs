//! IR values that can be combined like numbers, so that a formula reads as one.

use std::cell::RefCell;
use std::ops;

use softwarp_ir::{Binary, Builder, Compare, Float, Routine, Type, Unary, Value};

/// A value, and the builder that receives what is computed from it. Operators treat it as an
/// unsigned integer.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    builder: &'a RefCell<&'a mut Builder>,
    value: Value,
}

/// Appends a formula over `inputs`.
pub(crate) fn compute<const N: usize>(
    builder: &mut Builder,
    inputs: [Value; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Value {
    let [result] = compute_all(builder, inputs, |inputs| [formula(inputs)]);
    result
}

/// Appends a formula with several results.
pub(crate) fn compute_all<const N: usize, const M: usize>(
    builder: &mut Builder,
    inputs: [Value; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
) -> [Value; M] {
    let builder = RefCell::new(builder);
    formula(inputs.map(|value| Term { builder: &builder, value })).map(|term| term.value)
}

/// A second operand: a term, or a constant that takes the width of the first.
pub(crate) trait Operand<'a>: Copy {
    fn beside(self, first: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for u64 {
    fn beside(self, first: Term<'a>) -> Term<'a> {
        first.constant(first.ty(), self)
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, first: Term<'a>) -> Term<'a> {
        first.like(if first.ty() == Type::B64 {
            self.to_bits()
        } else {
            (self as f32).to_bits().into()
        })
    }
}

macro_rules! methods {
    ($through:ident: $($name:ident = $op:expr),* $(,)?) => {
        $(pub fn $name(self, other: impl Operand<'a>) -> Self {
            self.$through($op, other)
        })*
    };
}

impl<'a> Term<'a> {
    fn build(self, add: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: add(&mut self.builder.borrow_mut()), ..self }
    }

    pub fn ty(self) -> Type {
        self.builder.borrow().ty(self.value)
    }

    pub fn constant(self, ty: Type, bits: u64) -> Self {
        self.build(|builder| builder.constant(ty, bits))
    }

    /// An operand as a term of this width.
    pub fn like(self, other: impl Operand<'a>) -> Self {
        other.beside(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|builder| builder.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let other = if op.is_shift() { self.constant(Type::B32, 0) } else { self }.like(other);
        self.build(|builder| builder.binary(op, self.value, other.value))
    }

    pub fn compare(self, op: Compare, other: impl Operand<'a>) -> Self {
        let other = self.like(other);
        self.build(|builder| builder.compare(op, self.value, other.value))
    }

    /// `op` on this term and `others`. `flush` is `.ftz`.
    pub fn float(self, op: Float, flush: bool, others: &[Self]) -> Self {
        self.build(|builder| builder.float(op, flush, &self.with(others)))
    }

    /// The first result of a routine on this term and `others`.
    pub fn routine(self, routine: Routine, others: &[Self]) -> Self {
        self.build(|builder| builder.routine(routine, &self.with(others))[0])
    }

    fn with(self, others: &[Self]) -> softwarp_ir::Values {
        [self].iter().chain(others).map(|term| term.value).collect()
    }

    fn arithmetic(self, op: Float, other: impl Operand<'a>) -> Self {
        self.float(op, false, &[self.like(other)])
    }

    methods!(arithmetic: fadd = Float::Add, fsub = Float::Sub);
    methods!(arithmetic: fmul = Float::Mul, fdiv = Float::Div);
    methods!(binary: sar = Binary::ShrS);
    methods!(binary: min_s = Binary::MinS, max_s = Binary::MaxS, min_u = Binary::MinU);
    methods!(compare: eq = Compare::Eq, lt_u = Compare::LtU);
    methods!(compare: feq = Compare::FEq, fne = Compare::FNe, flt = Compare::FLt);

    pub fn fgt(self, other: impl Operand<'a>) -> Self {
        self.like(other).flt(self)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.float(Float::Fma, false, &[self.like(factor), self.like(addend)])
    }

    pub fn fneg(self) -> Self {
        self.unary(Unary::FNeg)
    }

    pub fn fabs(self) -> Self {
        self.unary(Unary::FAbs)
    }

    pub fn is_nan(self) -> Self {
        !self.compare(Compare::FOrdered, self)
    }

    /// The top bit, in its place.
    pub fn sign(self) -> Self {
        self & 1 << (self.ty().bits() - 1)
    }

    /// `replacement` where `condition` holds, and this term elsewhere.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        let replacement = self.like(replacement);
        self.build(|builder| builder.select(condition.value, replacement.value, self.value))
    }

    /// A predicate as `bits` or 0.
    pub fn as_number(self, ty: Type, bits: u64) -> Self {
        self.constant(ty, 0).unless(self, bits)
    }

    /// Applies a step if a modifier asks for it.
    pub fn when(self, asked: bool, step: impl FnOnce(Self) -> Self) -> Self {
        if asked { step(self) } else { self }
    }

    /// PTX's `.ftz` on an `f32`.
    pub fn flushed(self, flush: bool) -> Self {
        self.when(flush, |x| x.unary(Unary::Flush))
    }

    /// Zero of the same sign where a float is smaller than `least`.
    pub fn flushed_below(self, least: f64) -> Self {
        self.unless(self.fabs().flt(least), self.sign())
    }

    /// PTX's `.sat` on a float.
    pub fn clamped(self, clamp: bool) -> Self {
        self.when(clamp, |x| x.unary(Unary::FSaturate))
    }

    /// PTX's `.relu`, which keeps a NaN.
    pub fn rectified(self, rectify: bool) -> Self {
        self.when(rectify, |x| x.unless(x.compare(Compare::FLe, 0.0), 0))
    }

    /// `bits` bits from position `at`, extended with the sign or with zeros.
    pub fn field(self, at: u32, bits: u32, signed: bool) -> Self {
        let spare = u64::from(self.ty().bits() - bits);
        match (spare, signed) {
            (0, _) => self,
            (_, true) => (self << (spare - u64::from(at))).sar(spare),
            (_, false) => self >> u64::from(at) & ((1 << bits) - 1),
        }
    }

    /// A signed number, held to the range of an integer that is narrower than it.
    pub fn saturated(self, bits: u32, signed: bool) -> Self {
        let end: u64 = 1 << (bits - u32::from(signed));
        self.max_s(if signed { end.wrapping_neg() } else { 0 }).min_s(end - 1)
    }

    /// An integer at another width, extended as `signed` says.
    pub fn resized(self, ty: Type, signed: bool) -> Self {
        match (self.ty(), ty) {
            (Type::B64, Type::B32) => self.unary(Unary::Truncate),
            (Type::B32, Type::B64) => {
                self.unary(if signed { Unary::SignExtend } else { Unary::ZeroExtend })
            }
            _ => self,
        }
    }
}

macro_rules! operators {
    ($($operator:ident :: $method:ident = $op:ident),*) => {
        $(impl<'a, T: Operand<'a>> ops::$operator<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        })*
    };
}

operators!(Add::add = Add, Sub::sub = Sub, Mul::mul = Mul, Shl::shl = Shl, Shr::shr = ShrU);
operators!(BitAnd::bitand = And, BitOr::bitor = Or, BitXor::bitxor = Xor);

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
