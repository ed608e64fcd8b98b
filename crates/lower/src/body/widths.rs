//! Values of PTX's widths in the IR's three.
//!
//! A value of fewer than 32 bits is always held zero-extended in a `B32`, whatever its sign.

use softwarp_ir::{self as ir, Binary, Unary, Value};
use softwarp_ptx::Type;

use super::Cx;

/// The IR type that holds a value of `ty`.
pub(crate) fn held_as(ty: Type) -> ir::Type {
    match ty.bits() {
        _ if ty == Type::Pred => ir::Type::Pred,
        ..=32 => ir::Type::B32,
        _ => ir::Type::B64,
    }
}

/// A mask of the low `count` bits.
pub(crate) fn low_bits(count: u32) -> u64 {
    1_u64.unbounded_shl(count).wrapping_sub(1)
}

impl Cx<'_> {
    /// The low bits of `value` that `ty` has, held as `ty` is.
    pub fn cut(&mut self, value: Value, ty: Type) -> Value {
        if ty == Type::Pred {
            return value;
        }
        let value = self.resize(value, held_as(ty), false);
        if ty.bits() < 32 {
            self.binary_imm(Binary::And, value, low_bits(ty.bits()))
        } else {
            value
        }
    }

    /// A value of a signed type narrower than 32 bits, with its sign filling the `B32`. Any other
    /// is unchanged.
    pub fn extend(&mut self, value: Value, ty: Type) -> Value {
        if !ty.is_signed() || ty.bits() >= 32 {
            return value;
        }
        let spare = (32 - ty.bits()).into();
        let high = self.binary_imm(Binary::Shl, value, spare);
        self.binary_imm(Binary::ShrS, high, spare)
    }

    /// Truncates or extends between `B32` and `B64`.
    pub fn resize(&mut self, value: Value, to: ir::Type, signed: bool) -> Value {
        match (self.ty(value), self.as_constant(value)) {
            (from, _) if from == to => value,
            (from, Some(bits)) => {
                self.constant(to, if signed { from.signed(bits) as u64 } else { bits })
            }
            (ir::Type::B64, _) => self.unary(Unary::Truncate, value),
            _ => self.unary(if signed { Unary::SignExtend } else { Unary::ZeroExtend }, value),
        }
    }

    /// Joins two `B32` into a `B64`.
    pub fn join(&mut self, low: Value, high: Value) -> Value {
        let [low, high] = [low, high].map(|half| self.unary(Unary::ZeroExtend, half));
        let high = self.binary_imm(Binary::Shl, high, 32);
        self.binary(Binary::Or, low, high)
    }

    /// The low and high `B32` of a `B64`.
    pub fn split(&mut self, value: Value) -> [Value; 2] {
        let high = self.binary_imm(Binary::ShrU, value, 32);
        [value, high].map(|half| self.unary(Unary::Truncate, half))
    }
}
