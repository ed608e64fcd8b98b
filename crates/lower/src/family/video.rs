//! The video instructions, on one field of a word or on all its halves or bytes.
//!
//! They follow the manual. NVIDIA's assembler no longer does for some scalar forms;
//! `docs/instructions.md` lists them.

use softwarp_ir::{self as ir, Value};
use softwarp_ptx::Type::{B32, S32, U32};
use softwarp_ptx::ast::Operand;

use super::Handler;
use super::comparison::Comparison;
use crate::Result;
use crate::body::{Cx, low_bits};
use crate::instruction::{Form, Inst};
use crate::math::{Term, compute};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    let packed = form.opcode.strip_suffix(['2', '4']);
    match (packed.unwrap_or(&form.opcode), packed.is_some()) {
        ("vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset" | "vavrg", true) => Some(on_parts),
        ("vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset" | "vshl" | "vshr", false) => {
            Some(on_field)
        }
        ("vmad", false) => Some(multiply_add),
        _ => None,
    }
}

/// The first step of an instruction, on numbers that are held with room to spare.
#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Distance,
    Average,
    Min,
    Max,
    Shift { left: bool, wraps: bool },
    Set(Comparison),
}

impl Operation {
    fn take(inst: &mut Inst<'_>) -> Result<Self> {
        Ok(match inst.opcode.trim_end_matches(['2', '4']) {
            "vadd" => Self::Add,
            "vsub" => Self::Subtract,
            "vabsdiff" => Self::Distance,
            "vavrg" => Self::Average,
            "vmin" => Self::Min,
            "vmax" => Self::Max,
            // With room to spare, unsigned fields too compare as signed numbers.
            "vset" => Self::Set(Comparison::take(inst, S32)?),
            name => Self::Shift {
                left: name == "vshl",
                wraps: inst.one_of(&[("clamp", false), ("wrap", true)])?,
            },
        })
    }

    /// Takes the types, and says whether the result and the two sources are signed.
    fn signs(self, inst: &mut Inst<'_>) -> Result<[bool; 3]> {
        let result = !matches!(self, Self::Set(_)) && is_signed(inst)?;
        let first = is_signed(inst)?;
        let second = if matches!(self, Self::Shift { .. }) {
            inst.ty(&[U32])?.is_signed()
        } else {
            is_signed(inst)?
        };
        Ok([result, first, second])
    }

    fn saturates(self, inst: &mut Inst<'_>) -> bool {
        !matches!(self, Self::Set(_)) && inst.flag("sat")
    }

    fn run<'a>(self, a: Term<'a>, b: Term<'a>) -> Term<'a> {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Distance => a.max_s(b) - a.min_s(b),
            // Halves round away from zero.
            Self::Average => (a + b + 1 + (a + b).sar(31)).sar(1),
            Self::Min => a.min_s(b),
            Self::Max => a.max_s(b),
            Self::Shift { left, wraps } => {
                let count = if wraps { b & 31 } else { b.min_u(32) }.resized(ir::Type::B32, false);
                // Only an unsigned word shifted by 32 would reach the sign. Less is as far out of
                // range.
                if left {
                    a.unless(count.eq(32), a.min_s(i32::MAX as u64)) << count
                } else {
                    a.sar(count)
                }
            }
            Self::Set(comparison) => comparison.apply(a, b).as_number(a.ty(), 1),
        }
    }
}

fn is_signed(inst: &mut Inst<'_>) -> Result<bool> {
    Ok(inst.ty(&[U32, S32])?.is_signed())
}

/// A byte, a half or all of a word.
#[derive(Clone, Copy)]
struct Field {
    at: u32,
    bits: u32,
}

impl Field {
    const WORD: Self = Self { at: 0, bits: 32 };

    /// Splits an operand into whether it is negated, its register, and the field that it selects.
    fn of(cx: &Cx<'_>, operand: &Operand, may_negate: bool) -> Result<(bool, Operand, Self)> {
        let (negated, plain, selector) = cx.selected(operand);
        let field = match selector.map(str::as_bytes) {
            _ if negated && !may_negate => return Err(cx.misfit(operand, "cannot be negated here")),
            None => Self::WORD,
            Some(&[b'b', index @ b'0'..=b'3']) => Self { at: 8 * u32::from(index - b'0'), bits: 8 },
            Some(&[b'h', index @ b'0'..=b'1']) => {
                Self { at: 16 * u32::from(index - b'0'), bits: 16 }
            }
            _ => return Err(cx.misfit(operand, "must select `.b0` to `.b3`, `.h0` or `.h1`")),
        };
        Ok((negated, plain, field))
    }

    /// `word` with this field taken from the low bits of `value`.
    fn merge<'a>(self, word: Term<'a>, value: Term<'a>) -> Term<'a> {
        let mask = low_bits(self.bits) << self.at;
        word & !mask | value << u64::from(self.at) & mask
    }
}

/// Reads a field as a 64-bit number, and says whether it is negated.
fn read_field(
    cx: &mut Cx<'_>,
    operand: &Operand,
    signed: bool,
    may_negate: bool,
) -> Result<(Value, bool)> {
    let (negated, plain, Field { at, bits }) = Field::of(cx, operand, may_negate)?;
    let word = cx.read(&plain, U32)?;
    let value =
        compute(cx, [word], |[word]| word.field(at, bits, signed).resized(ir::Type::B64, signed));
    Ok((value, negated))
}

/// A scalar form: on one field of each source.
fn on_field(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let operation = Operation::take(inst)?;
    let [signed, a_signed, b_signed] = operation.signs(inst)?;
    let saturate = operation.saturates(inst);
    let second =
        inst.choice(&[("add", Operation::Add), ("min", Operation::Min), ("max", Operation::Max)]);
    let ([d, a, b], c) = inst.args_and_optional()?;
    let (_, plain, field) = Field::of(cx, d, false)?;
    if second.is_some() && field.bits < 32 {
        return Err(cx.misfit(d, "cannot select a field where there is a second operation"));
    }
    // Both a second operation and a merge need `c`.
    if second.is_some() || field.bits < 32 {
        inst.args::<4>()?;
    }
    let a = read_field(cx, a, a_signed, false)?.0;
    let b = read_field(cx, b, b_signed, false)?.0;
    let c = c.map(|c| cx.read(c, U32)).transpose()?.unwrap_or_else(|| cx.b32(0));
    let result = compute(cx, [a, b, c], |[a, b, c]| {
        let value = operation.run(a, b).when(saturate, |value| value.saturated(field.bits, signed));
        let value =
            second.map_or(value, |second| second.run(value, c.resized(ir::Type::B64, signed)));
        field.merge(c, value.resized(ir::Type::B32, false))
    });
    cx.write(&plain, U32, result)
}

fn multiply_add(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [_, a_signed, b_signed] = Operation::Add.signs(inst)?;
    let plus_one = inst.flag("po");
    let saturate = inst.flag("sat");
    let scale: u64 = inst.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    let [d, a, b, c] = inst.args()?;
    let (a, minus_a) = read_field(cx, a, a_signed, !plus_one)?;
    let (b, minus_b) = read_field(cx, b, b_signed, !plus_one)?;
    // Either the product or `c` may be negated, and neither with `.po`.
    let (minus_c, plain, field) = Field::of(cx, c, !plus_one && minus_a == minus_b)?;
    if field.bits < 32 {
        return Err(cx.misfit(c, "cannot select a field"));
    }
    let signed = a_signed || b_signed || minus_a != minus_b || minus_c;
    let c = cx.read(&plain, U32)?;
    let result = compute(cx, [a, b, c], |[a, b, c]| {
        // Of unsigned words, the product may reach the sign bit. Where it is clamped anyway, less
        // will do.
        let product =
            (a * b).when(saturate && !a_signed && !b_signed, |product| product.min_u(1 << 62));
        let product = product.when(minus_a != minus_b, |product| product.like(0) - product);
        let c = c.resized(ir::Type::B64, signed);
        let sum = if minus_c { product - c } else { product + c } + u64::from(plus_one);
        sum.sar(scale).when(saturate, |sum| sum.saturated(32, signed))
    });
    cx.write(d, U32, result)
}

/// The numbers in a selector such as `.b3210`, last first. Each is below `end`.
fn selection(
    cx: &Cx<'_>,
    operand: &Operand,
    parts: u32,
    end: u32,
) -> Result<(Operand, Option<Vec<u32>>)> {
    let (negated, plain, selector) = cx.selected(operand);
    let letter = if parts == 2 { 'h' } else { 'b' };
    let digits = |selector: &str| {
        selector.strip_prefix(letter)?.chars().rev().map(|digit| digit.to_digit(end)).collect()
    };
    match selector.map(digits) {
        _ if negated => Err(cx.misfit(operand, "cannot be negated here")),
        Some(None) => {
            Err(cx.misfit(operand, &format!("must select with `.{letter}` and digits below {end}")))
        }
        selection => Ok((plain, selection.flatten())),
    }
}

/// A two- or four-way form.
fn on_parts(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let operation = Operation::take(inst)?;
    let parts = if inst.opcode.ends_with('2') { 2 } else { 4 };
    let [signed, a_signed, b_signed] = operation.signs(inst)?;
    let saturate = operation.saturates(inst);
    let accumulates = !saturate && inst.flag("add");
    let bits = 32 / parts;
    let [d, a, b, c] = inst.args()?;
    let (plain, written) = selection(cx, d, parts, parts)?;
    let written = written.unwrap_or_else(|| (0..parts).collect());
    if !written.is_sorted_by(|low, high| low < high) {
        return Err(cx.misfit(d, "must list its parts from the highest down"));
    }
    // The parts of both sources are numbered in one row, and either selector may pick from all of
    // them.
    let mut source = |operand: &Operand, first: u32| match selection(cx, operand, parts, 2 * parts)?
    {
        (_, Some(picks)) if picks.len() != parts as usize => {
            Err(cx.misfit(operand, &format!("must select {parts} parts")))
        }
        (plain, picks) => {
            Ok((cx.read(&plain, U32)?, picks.unwrap_or_else(|| (first..first + parts).collect())))
        }
    };
    let (a, a_picks) = source(a, 0)?;
    let (b, b_picks) = source(b, parts)?;
    let c = cx.read(c, B32)?;
    let result = compute(cx, [a, b, c], |[a, b, c]| {
        let pick = |index: u32, signed| {
            let word = if index < parts { a } else { b };
            word.field(index % parts * bits, bits, signed)
        };
        written.iter().fold(c, |word, &part| {
            let value = operation.run(
                pick(a_picks[part as usize], a_signed),
                pick(b_picks[part as usize], b_signed),
            );
            let value = value.when(saturate, |value| value.saturated(bits, signed));
            if accumulates {
                word + value
            } else {
                Field { at: part * bits, bits }.merge(word, value)
            }
        })
    });
    cx.write(&plain, U32, result)
}
