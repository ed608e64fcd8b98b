//! The comparison operators that `setp`, `set` and `vset` share.

use softwarp_ir::Compare::{self, *};
use softwarp_ptx::{Class, Type};

use crate::Result;
use crate::instruction::Inst;
use crate::math::Term;

/// A comparison, in terms of one of the IR's.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub op: Compare,
    /// Whether the operands change places.
    pub swapped: bool,
    /// Whether it holds where `op` fails. Only floats have such comparisons.
    negated: bool,
}

impl Comparison {
    /// Takes the operator for operands of type `ty`.
    pub fn take(inst: &mut Inst<'_>, ty: Type) -> Result<Self> {
        let [eq, ne, lt, le] = match ty.class() {
            Class::Float => [FEq, FNe, FLt, FLe],
            Class::Signed => [Eq, Ne, LtS, LeS],
            _ => [Eq, Ne, LtU, LeU],
        }
        .map(Self::of);
        let orders = [lt, le, lt.swap(), le.swap()];
        let mut table = vec![("eq", eq), ("ne", ne)];
        if ty.class() != Class::Bits {
            table.extend(["lt", "le", "gt", "ge"].into_iter().zip(orders));
        }
        if ty.class() == Class::Unsigned {
            table.extend(["lo", "ls", "hi", "hs"].into_iter().zip(orders));
        }
        if ty.is_float() {
            // What also holds for NaN is the failure of its opposite.
            table.extend(["geu", "gtu", "leu", "ltu"].into_iter().zip(orders.map(Self::negate)));
            table.extend([("equ", ne.negate()), ("neu", eq.negate())]);
            let ordered = Self::of(FOrdered);
            table.extend([("num", ordered), ("nan", ordered.negate())]);
        }
        inst.one_of(&table)
    }

    /// Whether it holds for `a` and `b`.
    pub fn apply<'a>(self, a: Term<'a>, b: Term<'a>) -> Term<'a> {
        let holds = if self.swapped { b.compare(self.op, a) } else { a.compare(self.op, b) };
        holds.when(self.negated, |holds| !holds)
    }

    fn of(op: Compare) -> Self {
        Self { op, swapped: false, negated: false }
    }

    fn swap(self) -> Self {
        Self { swapped: true, ..self }
    }

    fn negate(self) -> Self {
        Self { negated: true, ..self }
    }
}
