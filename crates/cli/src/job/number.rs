//! Numbers as people write them, and as kernels take them.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer};
use softwarp::{Parameter, ParameterKind};
use softwarp_formats::{DType, Number, quote};

use crate::error::{Error, Result, refuse};

/// Reads `42`, `-7`, `0xff`, `1_000`, `2.5`, `1e-3`, `inf` or `nan`.
pub(crate) fn parse(text: &str) -> Result<Number> {
    let digits = if text.starts_with('_') { text.to_owned() } else { text.trim().replace('_', "") };
    let integer = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).map(i128::from),
        None => digits.parse(),
    };
    // A literal too large for `f64` parses as infinity, which nobody meant.
    let float = digits
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() || !digits.contains(char::is_numeric));
    let number = integer.ok().map(Number::Int).or(float.map(Number::Float));
    number.ok_or_else(|| Error::input(format!("{} is not a number", quote(text))))
}

/// A number in a job file. It may be a string, as TOML has no integers from 2⁶³ up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Literal(pub(crate) Number);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Self::from_value(&toml::Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Literal {
    pub(crate) fn from_value(value: &toml::Value) -> Result<Self> {
        match value {
            toml::Value::Integer(value) => Ok(Self(Number::Int((*value).into()))),
            toml::Value::Float(value) => Ok(Self(Number::Float(*value))),
            toml::Value::String(text) => parse(text).map(Self),
            other => refuse!("expected a number, found a value of type {}", other.type_str()),
        }
    }
}

/// A number passed by value. Without a type it takes that of its parameter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scalar {
    pub(crate) dtype: Option<DType>,
    pub(crate) value: Number,
}

impl Scalar {
    /// Reads `NUMBER` or `TYPE:NUMBER`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((dtype, value)) => Ok(Self { dtype: Some(dtype.parse()?), value: parse(value)? }),
            None => Ok(Self { dtype: None, value: parse(text)? }),
        }
    }

    /// The bytes that `parameter` takes for this number.
    pub(crate) fn bytes_for(self, parameter: &Parameter) -> Result<Vec<u8>> {
        let kind = parameter.kind();
        let size = parameter.size();
        let dtype = match self.dtype {
            Some(dtype) => Some(dtype).filter(|dtype| match kind {
                // Compilers pass the 16-bit floats as integers.
                ParameterKind::Integer => !dtype.is_float() || size == 2,
                ParameterKind::Float => dtype.is_float(),
                _ => true,
            }),
            None if kind == ParameterKind::Struct => {
                refuse!(
                    "the parameter is a struct of {size} bytes, so give its fields, each with a \
                     type"
                )
            }
            None => {
                // Untyped bits take a float if the number is written as one.
                let is_float = kind == ParameterKind::Float
                    || kind == ParameterKind::Bits && matches!(self.value, Number::Float(_));
                let is_signed = !is_float && self.value.to_f64() < 0.0;
                let suits = |dtype: &DType| {
                    (dtype.size(), dtype.is_float(), dtype.is_signed())
                        == (size, is_float, is_signed)
                };
                DType::ALL.into_iter().find(suits)
            }
        };
        let Some(dtype) = dtype.filter(|dtype| dtype.size() == size) else {
            refuse!("{self} does not suit a parameter of type {parameter}")
        };
        let mut bytes = Vec::new();
        dtype.encode(self.value, &mut bytes)?;
        Ok(bytes)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            Some(dtype) => write!(f, "{dtype}:{}", self.value),
            None => self.value.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for (text, value) in [("42", 42), ("-7", -7), ("0xff", 255), ("1_000", 1000), ("+3", 3)] {
            assert_eq!(parse(text).unwrap(), Number::Int(value));
        }
        assert_eq!(parse("18446744073709551615").unwrap(), Number::Int(u64::MAX.into()));
        assert_eq!(parse("1e-3").unwrap(), Number::Float(0.001));
        assert_eq!(parse("-inf").unwrap(), Number::Float(f64::NEG_INFINITY));
        for text in ["", "1,5", "1e999", "0x", "_1", "two"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
