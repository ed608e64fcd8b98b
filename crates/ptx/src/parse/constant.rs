//! Literals and constant expressions, folded as they are read, with C's precedence and 64-bit
//! arithmetic.

use super::{Parser, Result};
use crate::Problem;
use crate::ast::Constant;
use crate::lex::Kind;

/// The one predefined constant.
pub(super) const WARP_SIZE: &str = "WARP_SZ";

#[derive(Clone, Copy)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    /// A `0f` literal keeps its exact bits, and takes no part in arithmetic.
    Single(u32),
    Double(f64),
}

impl Number {
    fn integer(self) -> Option<i64> {
        match self {
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => Some(value as i64),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    fn truth(value: bool) -> Self {
        Self::Signed(value.into())
    }
}

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        Ok(match self.conditional()? {
            Number::Signed(value) => Constant::Int(value),
            Number::Unsigned(value) => Constant::Int(value as i64),
            Number::Single(bits) => Constant::F32(bits),
            Number::Double(value) => Constant::F64(value.to_bits()),
        })
    }

    /// An expression with an integer value.
    pub(super) fn integer(&mut self) -> Result<i64> {
        let start = self.token.span;
        self.conditional()?
            .integer()
            .ok_or_else(|| Problem::invalid(start.to(self.previous), "expected an integer"))
    }

    /// An integer literal, with no operators, that fits `T`.
    pub(super) fn literal<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let text = self.take(Kind::Number, "a number")?;
        let value = literal(text)
            .and_then(Number::integer)
            .and_then(|value| T::try_from(value as u64).ok());
        value.ok_or_else(|| {
            Problem::invalid(
                self.previous,
                format!("expected an integer of {} bits", 8 * size_of::<T>()),
            )
        })
    }

    /// The `+4`, `+-4` or `-4` after a name, or 0.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if self.eat(b'+') || self.at(b'-') { self.integer() } else { Ok(0) }
    }

    fn conditional(&mut self) -> Result<Number> {
        let start = self.token.span;
        let condition = self.binary(1)?;
        if !self.eat(b'?') {
            return Ok(condition);
        }
        let yes = self.nested(Self::conditional)?;
        self.expect(b':')?;
        let no = self.nested(Self::conditional)?;
        match (condition.integer(), yes.integer().is_some() == no.integer().is_some()) {
            (Some(condition), true) => Ok(if condition != 0 { yes } else { no }),
            _ => Err(Problem::invalid(
                start.to(self.previous),
                "`?:` takes an integer and two values of one kind",
            )),
        }
    }

    /// Precedence climbing: reads operands for as long as their operators bind at least so tightly.
    fn binary(&mut self, least: u8) -> Result<Number> {
        let mut left = self.unary()?;
        while let Some(level) = precedence(self.token.kind).filter(|&level| level >= least) {
            let span = self.token.span;
            let operator = self.advance();
            let right = self.binary(level + 1)?;
            left = apply(operator, left, right).map_err(|cause| Problem::invalid(span, cause))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Number> {
        let span = self.token.span;
        let next = self.token.kind;
        match next {
            Kind::Number => {
                let text = self.advance();
                literal(text).ok_or_else(|| {
                    Problem::invalid(span, format!("`{text:.60}` is not a number of 64 bits"))
                })
            }
            Kind::Word if self.eat_word(WARP_SIZE) => Ok(Number::Signed(32)),
            Kind::Mark(b'(') if self.second() == Kind::Dotted => self.cast(),
            Kind::Mark(b'(') => {
                self.advance();
                let value = self.nested(Self::conditional)?;
                self.expect(b')')?;
                Ok(value)
            }
            Kind::Mark(operator @ (b'+' | b'-' | b'!' | b'~')) => {
                self.advance();
                let value = self.nested(Self::unary)?;
                Ok(match (operator, value, value.integer()) {
                    (b'+', ..) => value,
                    (b'-', Number::Signed(value), _) => Number::Signed(value.wrapping_neg()),
                    (b'-', Number::Unsigned(value), _) => Number::Unsigned(value.wrapping_neg()),
                    (b'-', Number::Single(bits), _) => Number::Single(bits ^ (1 << 31)),
                    (b'-', Number::Double(value), _) => Number::Double(-value),
                    (b'!', _, Some(value)) => Number::truth(value == 0),
                    (_, _, Some(value)) => Number::Unsigned(!value as u64),
                    _ => return Err(Problem::invalid(span, "this operator takes an integer")),
                })
            }
            _ => Err(self.expected("a value")),
        }
    }

    fn cast(&mut self) -> Result<Number> {
        self.expect(b'(')?;
        let signed = self.eat_word(".s64");
        if !signed && !self.eat_word(".u64") {
            return Err(self.expected("`.s64` or `.u64`"));
        }
        self.expect(b')')?;
        let value = self.nested(Self::unary)?.integer();
        let value =
            value.ok_or_else(|| Problem::invalid(self.previous, "only an integer can be cast"))?;
        Ok(if signed { Number::Signed(value) } else { Number::Unsigned(value as u64) })
    }
}

fn precedence(operator: Kind) -> Option<u8> {
    Some(match operator {
        Kind::Marks(b'|', b'|') => 1,
        Kind::Marks(b'&', b'&') => 2,
        Kind::Mark(b'|') => 3,
        Kind::Mark(b'^') => 4,
        Kind::Mark(b'&') => 5,
        Kind::Marks(b'=' | b'!', b'=') => 6,
        Kind::Mark(b'<' | b'>') | Kind::Marks(_, b'=') => 7,
        // `<<` and `>>`.
        Kind::Marks(..) => 8,
        Kind::Mark(b'+' | b'-') => 9,
        Kind::Mark(b'*' | b'/' | b'%') => 10,
        _ => return None,
    })
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Number> {
    Some(Number::truth(match operator {
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        "==" => a == b,
        "!=" => a != b,
        _ => return None,
    }))
}

fn apply(operator: &str, left: Number, right: Number) -> std::result::Result<Number, &'static str> {
    use Number::{Double, Signed, Unsigned};
    if let (Double(a), Double(b)) = (left, right) {
        return match operator {
            "+" => Ok(Double(a + b)),
            "-" => Ok(Double(a - b)),
            "*" => Ok(Double(a * b)),
            "/" if b == 0.0 => Err("this divides by zero"),
            "/" => Ok(Double(a / b)),
            _ => compare(operator, a, b).ok_or("this operator takes integers"),
        };
    }
    let mixed = "this operator takes two integers, or two floats that are not `0f` literals";
    let a = left.integer().ok_or(mixed)?;
    let b = right.integer().ok_or(mixed)?;
    let x = a as u64;
    let y = b as u64;
    // C's usual arithmetic conversions: the result is unsigned if either operand is.
    let signed = matches!((left, right), (Signed(_), Signed(_)));
    let usual = |value: i64| if signed { Signed(value) } else { Unsigned(value as u64) };
    Ok(match (operator, left) {
        ("/" | "%", _) if b == 0 => return Err("this divides by zero"),
        ("+", _) => usual(a.wrapping_add(b)),
        ("-", _) => usual(a.wrapping_sub(b)),
        ("*", _) => usual(a.wrapping_mul(b)),
        ("/", _) if signed => Signed(a.wrapping_div(b)),
        ("/", _) => Unsigned(x / y),
        // PTX defines the remainder on unsigned operands, unlike C.
        ("%", _) => Unsigned(x % y),
        ("<<", Signed(_)) => Signed(a.wrapping_shl(y as u32)),
        ("<<", _) => Unsigned(x.wrapping_shl(y as u32)),
        (">>", Signed(_)) => Signed(a.wrapping_shr(y as u32)),
        (">>", _) => Unsigned(x.wrapping_shr(y as u32)),
        ("&", _) => usual(a & b),
        ("|", _) => usual(a | b),
        ("^", _) => usual(a ^ b),
        ("&&", _) => Number::truth(a != 0 && b != 0),
        ("||", _) => Number::truth(a != 0 || b != 0),
        _ if signed => compare(operator, a, b).ok_or("unknown operator")?,
        _ => compare(operator, x, y).ok_or("unknown operator")?,
    })
}

fn literal(text: &str) -> Option<Number> {
    let unsuffixed = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Number::Single);
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            return u64::from_str_radix(&text[2..], 16)
                .ok()
                .map(|bits| Number::Double(f64::from_bits(bits)));
        }
        [b'0', b'x' | b'X', ..] => (&unsuffixed[2..], 16),
        [b'0', b'b' | b'B', ..] => (&unsuffixed[2..], 2),
        bytes if bytes.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
            return text.parse().ok().map(Number::Double);
        }
        [b'0', ..] => (unsuffixed, 8),
        _ => (unsuffixed, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    // A literal is signed unless it has a `U` or is too large.
    Some(match i64::try_from(value) {
        Ok(value) if unsuffixed.len() == text.len() => Number::Signed(value),
        _ => Number::Unsigned(value),
    })
}
