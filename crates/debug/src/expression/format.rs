//! Shows a value as gdb would, except that a float has the fewest digits that tell it from others.

use softwarp_ir::Space;
use softwarp_machine::space_name;

use super::value::{Number, extend, float_from_bits};
use super::{Memory, Value, member};
use crate::Result;
use crate::symbols::types::{Float, Kind, Ty};

/// gdb's letters for hexadecimal, signed, unsigned, octal, binary, a character and a float. All but
/// the last read a float's bits; the last reads an integer's bits as a float.
pub(crate) const FORMATS: &str = "xduotcf";

/// How many scalars, or characters of a string, are shown.
const MAX_ELEMENTS: usize = 200;
/// How many are read, where they repeat.
const MAX_READ: usize = 1 << 16;
const MAX_NESTING: usize = 20;
/// More equal elements in a row than this are shown once.
const MAX_REPEATS: usize = 9;

/// Fails only where a scalar, or the start of a struct or array, is at a bad address.
pub(crate) fn format(value: &Value, letter: Option<char>, memory: &dyn Memory) -> Result<String> {
    if let super::Place::Memory(address) = value.place
        && value.ty.size > 0
    {
        memory.read(address, &mut [0])?;
    }
    Ok(Printer { memory, letter, shown: 0, read: 0 }.part(value, 0))
}

struct Printer<'a> {
    memory: &'a dyn Memory,
    letter: Option<char>,
    shown: usize,
    read: usize,
}

impl Printer<'_> {
    fn is_full(&self) -> bool {
        self.shown >= MAX_ELEMENTS || self.read >= MAX_READ
    }

    fn part(&mut self, value: &Value, depth: usize) -> String {
        self.read += 1;
        if let Some(why) = value.absence() {
            self.shown += 1;
            return format!("<{why}>");
        }
        match &value.ty.kind {
            Kind::Array(..) | Kind::Record(_) if depth == MAX_NESTING => "{...}".to_owned(),
            Kind::Array(element, length) => self.array(value, element, *length, depth),
            Kind::Record(_) => self.record(value, depth),
            Kind::Reference(_) if depth < MAX_NESTING => {
                match value.clone().referent(self.memory) {
                    Ok(referent) => self.part(&referent, depth + 1),
                    Err(error) => format!("<{error}>"),
                }
            }
            _ => {
                self.shown += 1;
                self.scalar(value, depth).unwrap_or_else(|error| format!("<{error}>"))
            }
        }
    }

    fn record(&mut self, record: &Value, depth: usize) -> String {
        let mut parts = Vec::new();
        for field in record.ty.members() {
            self.read += 1;
            if self.is_full() {
                parts.push("...".to_owned());
                break;
            }
            let text = match member(record, &field, self.memory) {
                Ok(value) => self.part(&value, depth + 1),
                Err(error) => format!("<{error}>"),
            };
            parts.push(format!("{} = {text}", field.name.unwrap_or_default()));
        }
        format!("{{{}}}", parts.join(", "))
    }

    fn array(&mut self, array: &Value, element: &Ty, length: u64, depth: usize) -> String {
        if let (0, super::Place::Memory(address)) = (length, &array.place) {
            return show_address(*address);
        }
        let mut runs: Vec<(String, usize)> = Vec::new();
        let mut index = 0;
        while index < length && !self.is_full() {
            let before = self.shown;
            let text = self.part(&array.part(element, index.wrapping_mul(element.size)), depth + 1);
            match runs.last_mut().filter(|(last, _)| *last == text) {
                Some((_, count)) => {
                    *count += 1;
                    // What is folded into a run takes no room.
                    if *count > MAX_REPEATS {
                        self.shown = before;
                    }
                }
                None => runs.push((text, 1)),
            }
            index += 1;
        }
        let mut parts = Vec::new();
        for (text, count) in runs {
            if count > MAX_REPEATS {
                parts.push(format!("{text} <repeats {count} times>"));
            } else {
                parts.extend(std::iter::repeat_n(text, count));
            }
        }
        let rest = if index < length { "..." } else { "" };
        format!("{{{}{rest}}}", parts.join(", "))
    }

    fn scalar(&self, value: &Value, depth: usize) -> Result<String> {
        let ty = &value.ty;
        if !ty.is_scalar() {
            return Ok(format!("<{}>", ty.name));
        }
        let bits = value.bits(self.memory)?;
        if let Some(text) = self.letter.and_then(|letter| in_format(letter, bits, ty)) {
            return Ok(text);
        }
        let number = value.number(self.memory)?;
        Ok(match (&ty.kind, number) {
            (Kind::Float(format), _) => show_float(*format, number.as_float()),
            (Kind::Bool, Number::Int(0 | 1)) => (bits == 1).to_string(),
            (Kind::Char { .. }, _) => show_char(number.as_int()),
            (Kind::Enum(names), _) => {
                let is_it = |known: i64| extend(known as u128, ty.size * 8, false) == bits as i128;
                match names.iter().find(|(known, _)| is_it(*known)) {
                    Some((_, name)) => name.clone(),
                    None => number.as_int().to_string(),
                }
            }
            (Kind::Pointer { target, .. }, _) => {
                let address = number.as_int() as u64;
                let mut text = show_address(address);
                if matches!(target.kind, Kind::Char { is_signed: true })
                    && let Some(string) = self.string(address)
                {
                    text = format!("{text} {string}");
                }
                if depth == 0 { format!("({}) {text}", ty.name) } else { text }
            }
            _ if ty.is_signed() => number.as_int().to_string(),
            _ => bits.to_string(),
        })
    }

    fn string(&self, address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_ELEMENTS {
            let mut byte = [0];
            self.memory.read(address.wrapping_add(bytes.len() as u64), &mut byte).ok()?;
            if byte == [0] {
                return Some(format!("\"{}\"", bytes.escape_ascii()));
            }
            bytes.extend(byte);
        }
        Some(format!("\"{}\"...", bytes.escape_ascii()))
    }
}

/// None where the format changes nothing.
fn in_format(letter: char, bits: u128, ty: &Ty) -> Option<String> {
    Some(match (letter, &ty.kind) {
        ('x', _) => format!("{bits:#x}"),
        ('o', _) => format!("0{bits:o}"),
        ('t', _) => format!("{bits:b}"),
        ('u', _) => bits.to_string(),
        ('d', _) => extend(bits, ty.size * 8, true).to_string(),
        ('c', _) => show_char(extend(bits, 8, true)),
        ('f', Kind::Int { .. }) => {
            let format = match ty.size {
                2 => Float::Half,
                4 => Float::Single,
                8 => Float::Double,
                _ => return None,
            };
            show_float(format, float_from_bits(format, bits))
        }
        _ => return None,
    })
}

/// A generic address, with its space if that is not global memory.
fn show_address(address: u64) -> String {
    match Space::resolve(address) {
        (Space::Global, _) => format!("{address:#x}"),
        (space, offset) => format!("{address:#x} <{}+{offset}>", space_name(space)),
    }
}

fn show_char(number: i128) -> String {
    format!("{number} '{}'", (number as u8).escape_ascii())
}

fn show_float(format: Float, number: f64) -> String {
    // `Debug` changes to an exponent for very large and very small numbers.
    let text = match format {
        _ if number.is_nan() => return "nan".to_owned(),
        Float::Double => format!("{number:?}"),
        _ => format!("{:?}", number as f32),
    };
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}
