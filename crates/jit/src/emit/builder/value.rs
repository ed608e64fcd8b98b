//! LLVM's types, values and basic blocks, as small handles that can be copied and compared.

use softwarp_ir::Type;
use std::fmt::{self, Display};

/// The type of a scalar, or of a vector's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Int(u32),
    Float(u32),
    Pointer,
}

/// An LLVM type: a scalar if `lanes` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub kind: Kind,
    pub lanes: u32,
}

pub const I1: Ty = Ty::int(1);
pub const I32: Ty = Ty::int(32);
pub const I64: Ty = Ty::int(64);
pub const PTR: Ty = Ty { kind: Kind::Pointer, lanes: 0 };

impl Ty {
    pub const fn int(bits: u32) -> Ty {
        Ty { kind: Kind::Int(bits), lanes: 0 }
    }

    /// The scalar integer that holds a value of the IR.
    pub fn of(ty: Type) -> Ty {
        Ty::int(ty.bits())
    }

    /// The width of one element.
    pub fn bits(self) -> u32 {
        match self.kind {
            Kind::Int(bits) | Kind::Float(bits) => bits,
            Kind::Pointer => 64,
        }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 0
    }

    /// A vector of this type's elements, or the scalar if `lanes` is 0.
    pub fn times(self, lanes: u32) -> Ty {
        Ty { lanes, ..self }
    }

    pub fn element(self) -> Ty {
        self.times(0)
    }

    /// As many lanes, of integers of this width.
    pub fn as_int(self, bits: u32) -> Ty {
        Ty { kind: Kind::Int(bits), ..self }
    }

    /// As many lanes, of floats of this width.
    pub fn as_float(self, bits: u32) -> Ty {
        Ty { kind: Kind::Float(bits), ..self }
    }

    /// The integer type with the same lanes and width.
    pub fn to_int(self) -> Ty {
        self.as_int(self.bits())
    }

    /// The low bits of a number that fit in an element.
    pub(super) fn wrap(self, bits: u64) -> u64 {
        bits & (u64::MAX >> 64u32.saturating_sub(self.bits()))
    }

    /// How the name of an overloaded intrinsic spells it.
    pub fn mangled(self) -> String {
        let letter = if matches!(self.kind, Kind::Float(_)) { 'f' } else { 'i' };
        match self.lanes {
            0 => format!("{letter}{}", self.bits()),
            lanes => format!("v{lanes}{letter}{}", self.bits()),
        }
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.lanes, self.kind) {
            (0, Kind::Int(bits)) => write!(f, "i{bits}"),
            (0, Kind::Float(16)) => f.write_str("half"),
            (0, Kind::Float(32)) => f.write_str("float"),
            (0, Kind::Float(_)) => f.write_str("double"),
            (0, Kind::Pointer) => f.write_str("ptr"),
            (lanes, _) => write!(f, "<{lanes} x {}>", self.element()),
        }
    }
}

/// What a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Definition {
    /// The result of the instruction with this number.
    Instruction(u32),
    /// The function's argument of this name.
    Argument(&'static str),
    /// An integer, the same in each lane.
    Constant(u64),
    /// A vector constant: an index into the builder's tables.
    Table(u32),
    Poison,
}

/// An LLVM value. Two are equal if they are the same instruction, argument or constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LlvmValue {
    pub ty: Ty,
    pub(super) definition: Definition,
}

impl LlvmValue {
    /// An argument of the function, which [`super::Builder::finish`] must be given.
    pub const fn argument(ty: Ty, name: &'static str) -> LlvmValue {
        LlvmValue { ty, definition: Definition::Argument(name) }
    }

    /// An integer constant, wrapped to the type's width, the same in each lane.
    pub fn int(ty: Ty, bits: u64) -> LlvmValue {
        debug_assert!(matches!(ty.kind, Kind::Int(_)), "a constant of type {ty}");
        LlvmValue { ty, definition: Definition::Constant(ty.wrap(bits)) }
    }

    pub fn bool(holds: bool) -> LlvmValue {
        LlvmValue::int(I1, holds.into())
    }

    pub fn i32(bits: u32) -> LlvmValue {
        LlvmValue::int(I32, bits.into())
    }

    pub fn i64(bits: u64) -> LlvmValue {
        LlvmValue::int(I64, bits)
    }

    /// An integer constant with this value's lanes and width.
    pub fn like(self, bits: u64) -> LlvmValue {
        LlvmValue::int(self.ty.to_int(), bits)
    }

    /// Its bits, if it is a constant that is the same in each lane.
    pub fn constant(self) -> Option<u64> {
        match self.definition {
            Definition::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// Whether each of its lanes is a constant.
    pub(super) fn is_constant(self) -> bool {
        matches!(self.definition, Definition::Constant(_) | Definition::Table(_))
    }

    pub(super) fn poison(ty: Ty) -> LlvmValue {
        LlvmValue { ty, definition: Definition::Poison }
    }
}

/// A basic block of LLVM's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub(super) u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%b{}", self.0)
    }
}
