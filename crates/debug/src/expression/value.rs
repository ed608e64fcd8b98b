//! A value: a type, and where its bytes are. Memory is read only when they are needed.

use smallvec::SmallVec;

use super::Memory;
use crate::Result;
use crate::symbols::types::{Float, Kind, Ty, Type};

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub ty: Ty,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// At a generic address.
    Memory(u64),
    /// These may be fewer than the type has; the rest were optimised away.
    Bytes(SmallVec<[u8; 16]>),
    /// There is no value, for this reason.
    Missing(&'static str),
}

impl Place {
    pub const OPTIMISED_OUT: Place = Place::Missing("optimised out");
}

/// An arithmetic value. An `unsigned __int128` is held as its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn as_float(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    pub fn as_int(self) -> i128 {
        match self {
            Self::Int(number) => number,
            Self::Float(number) => number as i128,
        }
    }

    pub fn is_zero(self) -> bool {
        self.as_float() == 0.0
    }
}

/// The low `width` bits of `bits`, from 1 to 128 of them, with their sign if they have one.
pub(super) fn extend(bits: u128, width: u64, is_signed: bool) -> i128 {
    let spare = 128 - width as u32;
    if is_signed { ((bits << spare) as i128) >> spare } else { (bits << spare >> spare) as i128 }
}

impl Type {
    pub(super) fn is_signed(&self) -> bool {
        match &self.kind {
            Kind::Int { is_signed } | Kind::Char { is_signed } => *is_signed,
            // DWARF 2 does not give the underlying type.
            Kind::Enum(values) => self.size == 4 || values.iter().any(|(value, _)| *value < 0),
            _ => false,
        }
    }

    /// Whether its values are numbers or addresses.
    pub(super) fn is_scalar(&self) -> bool {
        let is_aggregate = matches!(self.kind, Kind::Opaque | Kind::Array(..) | Kind::Record(_));
        !is_aggregate && (1..=16).contains(&self.size)
    }
}

impl Value {
    /// The value that has the low bits of `bits`.
    pub fn from_bits(ty: &Ty, bits: u128) -> Self {
        Self::from_bytes(ty, &bits.to_le_bytes())
    }

    /// The value that has the first of these bytes.
    pub fn from_bytes(ty: &Ty, bytes: &[u8]) -> Self {
        let size = ty.size.min(bytes.len() as u64) as usize;
        Self { ty: ty.clone(), place: Place::Bytes(bytes[..size].into()) }
    }

    pub fn from_bool(truth: bool) -> Self {
        Self::from_bits(&Type::builtin("bool"), truth.into())
    }

    /// Converts a number to a scalar type, as C does.
    pub(super) fn from_number(ty: &Ty, number: Number) -> Self {
        let float = number.as_float();
        let bits = match ty.kind {
            Kind::Bool => (!number.is_zero()).into(),
            Kind::Float(Float::Half) => half::f16::from_f64(float).to_bits().into(),
            Kind::Float(Float::Brain) => half::bf16::from_f64(float).to_bits().into(),
            Kind::Float(Float::Single) => (float as f32).to_bits().into(),
            Kind::Float(Float::Double) => float.to_bits().into(),
            _ => number.as_int() as u128,
        };
        Self::from_bits(ty, bits)
    }

    /// The part of type `ty` that starts at `offset`.
    pub(super) fn part(&self, ty: &Ty, offset: u64) -> Self {
        let place = match &self.place {
            Place::Memory(address) => Place::Memory(address.wrapping_add(offset)),
            Place::Bytes(bytes) => match bytes.get(offset as usize..) {
                Some(rest) => return Self::from_bytes(ty, rest),
                None => Place::OPTIMISED_OUT,
            },
            missing @ Place::Missing(_) => missing.clone(),
        };
        Self { ty: ty.clone(), place }
    }

    /// Why a scalar cannot be read, unless it is only that its address is bad.
    pub(super) fn absence(&self) -> Option<&'static str> {
        match &self.place {
            Place::Missing(why) => Some(why),
            Place::Bytes(bytes) if self.ty.is_scalar() && (bytes.len() as u64) < self.ty.size => {
                Some("optimised out")
            }
            _ => None,
        }
    }

    /// The bits of a scalar.
    pub(super) fn bits(&self, memory: &dyn Memory) -> Result<u128> {
        if let Some(why) = self.absence() {
            return Err(format!("a value in the expression is {why}"));
        }
        if !self.ty.is_scalar() {
            return Err(format!("a `{}` is not a number", self.ty.name));
        }
        let mut bits = [0; 16];
        let own = &mut bits[..self.ty.size as usize];
        match &self.place {
            Place::Memory(address) => memory.read(*address, own)?,
            Place::Bytes(bytes) => own.copy_from_slice(&bytes[..own.len()]),
            Place::Missing(_) => unreachable!("its absence was reported"),
        }
        Ok(u128::from_le_bytes(bits))
    }

    /// A scalar's value. A pointer's is a generic address.
    pub(super) fn number(&self, memory: &dyn Memory) -> Result<Number> {
        let bits = self.bits(memory)?;
        Ok(match self.ty.kind {
            Kind::Float(format) => Number::Float(float_from_bits(format, bits)),
            Kind::Pointer { window, .. } if bits >> 32 == 0 => {
                Number::Int(bits as i128 + window as i128)
            }
            _ => Number::Int(extend(bits, self.ty.size * 8, self.ty.is_signed())),
        })
    }

    /// What a reference refers to; any other value as it is.
    pub fn referent(self, memory: &dyn Memory) -> Result<Self> {
        let Kind::Reference(target) = &self.ty.kind else { return Ok(self) };
        let place = match self.absence() {
            Some(why) => Place::Missing(why),
            None => Place::Memory(self.bits(memory)? as u64),
        };
        Ok(Self { ty: target.clone(), place })
    }
}

pub(super) fn float_from_bits(format: Float, bits: u128) -> f64 {
    match format {
        Float::Half => half::f16::from_bits(bits as u16).to_f64(),
        Float::Brain => half::bf16::from_bits(bits as u16).to_f64(),
        Float::Single => f32::from_bits(bits as u32).into(),
        Float::Double => f64::from_bits(bits as u64),
    }
}
