//! The types of array elements, and exact conversion between them.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::{Error, Result, quote};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are those of Rust's own types")]
pub enum DType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

/// One element, wide enough to hold any type exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An element of an integer type.
    Int(i128),
    /// An element of a floating-point type.
    Float(f64),
}

impl Number {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 12] = {
        use DType::*;
        [U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64]
    };

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Reads one element from the start of little-endian `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let mut padded = [0; 8];
        padded[..self.size()].copy_from_slice(&bytes[..self.size()]);
        let bits = u64::from_le_bytes(padded);
        let unused = 64 - 8 * self.size();
        match self {
            Self::F16 => Number::Float(f16::from_bits(bits as u16).to_f64()),
            Self::Bf16 => Number::Float(bf16::from_bits(bits as u16).to_f64()),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(bits)),
            // The two shifts extend the sign.
            _ if self.is_signed() => Number::Int((((bits << unused) as i64) >> unused).into()),
            _ => Number::Int(bits.into()),
        }
    }

    /// Appends `number` to `bytes`. Floats are rounded; overflow, or a fraction for an integer
    /// type, is an error.
    pub fn encode(self, number: Number, bytes: &mut Vec<u8>) -> Result<()> {
        let wide = number.to_f64();
        let bits = match self {
            Self::F16 => f16::from_f64(wide).to_bits().into(),
            Self::Bf16 => bf16::from_f64(wide).to_bits().into(),
            Self::F32 => (wide as f32).to_bits().into(),
            Self::F64 => wide.to_bits(),
            _ => match number {
                Number::Int(value) => value as u64,
                Number::Float(value) => value as i128 as u64,
            },
        };
        // A value fits if it reads back as itself, or for a float, if it has not become infinite.
        let stored = u64::to_le_bytes(bits);
        let fits = match (self.decode(&stored), number) {
            (Number::Float(kept), _) => kept.is_finite() == wide.is_finite(),
            (Number::Int(kept), Number::Int(value)) => kept == value,
            (Number::Int(kept), Number::Float(value)) => kept as f64 == value,
        };
        if !fits {
            return Err(Error::invalid(format!("{number} does not fit in {self}")));
        }
        bytes.extend_from_slice(&stored[..self.size()]);
        Ok(())
    }

    /// The shortest text that reads back as the element at the start of `bytes`.
    pub fn format(self, bytes: &[u8]) -> String {
        match self.decode(bytes) {
            Number::Float(value) if self != Self::F64 => format!("{:?}", value as f32),
            number => number.to_string(),
        }
    }

    /// The short name first, then NumPy's and others that people use.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::U8 => &["u8", "uint8", "b8"],
            Self::I8 => &["i8", "int8", "s8"],
            Self::U16 => &["u16", "uint16", "b16"],
            Self::I16 => &["i16", "int16", "s16"],
            Self::U32 => &["u32", "uint32", "b32"],
            Self::I32 => &["i32", "int32", "s32"],
            Self::U64 => &["u64", "uint64", "b64"],
            Self::I64 => &["i64", "int64", "s64"],
            Self::F16 => &["f16", "float16", "half"],
            Self::Bf16 => &["bf16", "bfloat16"],
            Self::F32 => &["f32", "float32"],
            Self::F64 => &["f64", "float64", "double"],
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.names()[0])
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            |dtype: &Self| dtype.names().iter().any(|known| known.eq_ignore_ascii_case(name));
        Self::ALL.into_iter().find(known).ok_or_else(|| {
            let all = Self::ALL.map(|dtype| dtype.names()[0]).join(", ");
            Error::invalid(format!("{} is not a type; the types are {all}", quote(name)))
        })
    }
}
