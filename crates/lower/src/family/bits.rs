//! Logic, shifts and bit fields.
//!
//! Much here counts on the IR's shifts, which shift everything out when the count is the width or
//! more.

use std::ops::RangeInclusive;

use softwarp_ir::{self as ir, Binary, Compare, Unary, Value};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::{Constant, Operand, OperandKind};

use super::Handler;
use super::integer::{by_sign, negate};
use crate::Result;
use crate::body::{Cx, held_as, low_bits};
use crate::instruction::{Form, Inst};

const BITS: [Type; 3] = [B16, B32, B64];
const LOGICAL: [Type; 4] = [Pred, B16, B32, B64];
const FIELDS: [Type; 4] = [U32, S32, U64, S64];
/// The modifiers that combine two predicates.
pub(super) const COMBINATIONS: [(&str, Binary); 3] =
    [("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "and" => |cx, inst| logic(cx, inst, Binary::And),
        "or" => |cx, inst| logic(cx, inst, Binary::Or),
        "xor" => |cx, inst| logic(cx, inst, Binary::Xor),
        "not" => |cx, inst| unary(cx, inst, &LOGICAL, Unary::Not),
        "brev" => |cx, inst| unary(cx, inst, &[B32, B64], Unary::Reverse),
        "popc" => |cx, inst| count(cx, inst, Unary::CountOnes),
        "clz" => |cx, inst| count(cx, inst, Unary::LeadingZeros),
        "cnot" => is_zero,
        "lop3" => look_up,
        "shl" | "shr" => shift,
        "shf" => funnel_shift,
        "bfind" => find_top_bit,
        "fns" => find_nth_bit,
        "bfe" => extract,
        "bfi" => insert,
        "szext" => extend,
        "bmsk" => make_mask,
        "prmt" => permute,
        _ => return None,
    })
}

fn logic(cx: &mut Cx<'_>, inst: &mut Inst<'_>, op: Binary) -> Result<()> {
    let ty = inst.ty(&LOGICAL)?;
    let [d, a, b] = inst.args()?;
    let [a, b] = cx.read_all([a, b], ty)?;
    let result = cx.binary(op, a, b);
    cx.write_clean(d, ty, result)
}

fn unary(cx: &mut Cx<'_>, inst: &mut Inst<'_>, types: &[Type], op: Unary) -> Result<()> {
    let ty = inst.ty(types)?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let result = cx.unary(op, a);
    cx.write(d, ty, result)
}

fn count(cx: &mut Cx<'_>, inst: &mut Inst<'_>, op: Unary) -> Result<()> {
    let ty = inst.ty(&[B32, B64])?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let result = cx.unary(op, a);
    cx.write(d, U32, result)
}

fn is_zero(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&BITS)?;
    let [d, a] = inst.args()?;
    let a = cx.read(a, ty)?;
    let [one, zero] = [1, 0].map(|bits| cx.constant(held_as(ty), bits));
    let is_zero = cx.compare(Compare::Eq, a, zero);
    let result = cx.select(is_zero, one, zero);
    cx.write_clean(d, ty, result)
}

fn look_up(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.ty(&[B32])?;
    let Some(combination) = inst.choice(&COMBINATIONS[..2]) else {
        let [d, a, b, c, table] = inst.args()?;
        let result = truth_table_of(cx, [a, b, c], table)?;
        return cx.write(d, B32, result);
    };
    let [both, a, b, c, table, q] = inst.args()?;
    let (d, Some(p)) = cx.pair(both) else {
        return Err(cx.misfit(both, "needs a predicate after `|`"));
    };
    let result = truth_table_of(cx, [a, b, c], table)?;
    let q = cx.predicate(q)?;
    let nonzero = cx.compare_imm(Compare::Ne, result, 0);
    let combined = cx.binary(combination, nonzero, q);
    cx.write_or_sink(d, B32, result)?;
    cx.write(p, Pred, combined)
}

fn truth_table_of(cx: &mut Cx<'_>, sources: [&Operand; 3], table: &Operand) -> Result<Value> {
    let sources = cx.read_all(sources, B32)?;
    // The table is often written as a formula, whose `~` sets the high bits. They do not count.
    let table = cx.immediate(table, i64::MIN..=i64::MAX)? & 0xff;
    Ok(truth_table(cx, &sources, table as u64))
}

/// Shannon's expansion: splits on the first source, whose two cases are the halves of the table.
fn truth_table(cx: &mut Cx<'_>, sources: &[Value], table: u64) -> Value {
    let Some((&first, rest)) = sources.split_first() else {
        return cx.b32(if table == 0 { 0 } else { u32::MAX });
    };
    let rows = 1 << rest.len();
    let all = low_bits(rows);
    let clear = table & all;
    let set = table >> rows;
    if (clear, set) == (0, all) {
        return first;
    }
    // The result is `operand op other(rest)`, where `other` is a table for the remaining sources.
    let (op, operand, other) = match (clear, set) {
        _ if clear == set => return truth_table(cx, rest, clear),
        (0, _) => (Binary::And, first, set),
        (_, 0) => (Binary::And, cx.unary(Unary::Not, first), clear),
        _ if set == all => (Binary::Or, first, clear),
        _ if clear ^ set == all => (Binary::Xor, first, clear),
        _ => {
            let change = truth_table(cx, rest, clear ^ set);
            (Binary::Xor, cx.binary(Binary::And, first, change), clear)
        }
    };
    let other = truth_table(cx, rest, other);
    cx.binary(op, operand, other)
}

fn shift(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let left = inst.opcode == "shl";
    let ty = inst.ty(if left { &BITS } else { &[B16, B32, B64, U16, U32, U64, S16, S32, S64] })?;
    let [d, a, count] = inst.args()?;
    let a = cx.read(a, ty)?;
    let count = cx.read(count, U32)?;
    let a = cx.extend(a, ty);
    let op = if left { Binary::Shl } else { by_sign(ty, Binary::ShrS, Binary::ShrU) };
    let result = cx.binary(op, a, count);
    cx.write(d, ty, result)
}

/// How a count is brought within 32.
#[derive(Clone, Copy)]
enum CountMode {
    Clamp,
    Wrap,
}

fn count_mode(inst: &mut Inst<'_>) -> Result<CountMode> {
    inst.one_of(&[("clamp", CountMode::Clamp), ("wrap", CountMode::Wrap)])
}

fn read_count(cx: &mut Cx<'_>, operand: &Operand, mode: CountMode) -> Result<Value> {
    let count = cx.read(operand, U32)?;
    Ok(match mode {
        CountMode::Clamp => cx.binary_imm(Binary::MinU, count, 32),
        CountMode::Wrap => cx.binary_imm(Binary::And, count, 31),
    })
}

/// `width - count`
fn remainder(cx: &mut Cx<'_>, width: u32, count: Value) -> Value {
    let width = cx.b32(width);
    cx.binary(Binary::Sub, width, count)
}

fn funnel_shift(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let left = inst.one_of(&[("l", true), ("r", false)])?;
    let mode = count_mode(inst)?;
    inst.ty(&[B32])?;
    let [d, low, high, count] = inst.args()?;
    let [low, high] = cx.read_all([low, high], B32)?;
    let count = read_count(cx, count, mode)?;
    let rest = remainder(cx, 32, count);
    let (up, down) = if left { (count, rest) } else { (rest, count) };
    let high = cx.binary(Binary::Shl, high, up);
    let low = cx.binary(Binary::ShrU, low, down);
    let result = cx.binary(Binary::Or, high, low);
    cx.write(d, B32, result)
}

fn find_top_bit(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&FIELDS)?;
    let [d, a] = inst.args()?;
    let mut a = cx.read(a, ty)?;
    // In a negative number, it is the top bit that is clear.
    if ty.is_signed() {
        let signs = cx.binary_imm(Binary::ShrS, a, (ty.bits() - 1).into());
        a = cx.binary(Binary::Xor, a, signs);
    }
    let zeros = cx.unary(Unary::LeadingZeros, a);
    let zeros = cx.cut(zeros, U32);
    let result = if inst.flag("shiftamt") {
        let empty = cx.compare_imm(Compare::Eq, a, 0);
        let none = cx.b32(u32::MAX);
        cx.select(empty, none, zeros)
    } else {
        remainder(cx, ty.bits() - 1, zeros)
    };
    cx.write(d, U32, result)
}

/// A binary search for the bit. A search downward is one upward in the reversed mask; offset 0
/// looks at one bit only.
fn find_nth_bit(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.ty(&[B32])?;
    let [d, mask, base, offset] = inst.args()?;
    let mask = cx.read(mask, B32)?;
    let base = cx.read(base, U32)?;
    let offset = cx.read(offset, S32)?;
    let down = cx.compare_imm(Compare::LtS, offset, 0);
    let stay = cx.compare_imm(Compare::Eq, offset, 0);
    let mirrored = |cx: &mut Cx<'_>, position| {
        let mirror = remainder(cx, 31, position);
        cx.select(down, mirror, position)
    };
    let reversed = cx.unary(Unary::Reverse, mask);
    let mask = cx.select(down, reversed, mask);
    let start = mirrored(cx, base);
    let one = cx.b32(1);
    let all = cx.b32(u32::MAX);
    // Keep the bits from the start up.
    let window = cx.select(stay, one, all);
    let window = cx.binary(Binary::Shl, window, start);
    let mask = cx.binary(Binary::And, mask, window);
    let negated = negate(cx, offset);
    let wanted = cx.binary(Binary::MaxS, offset, negated);
    let wanted = cx.binary(Binary::MaxU, wanted, one);
    // The greatest position below which too few bits are set.
    let mut position = cx.b32(0);
    for step in [16, 8, 4, 2, 1] {
        let further = cx.plus(position, step);
        let below = ones(cx, ir::Type::B32, further);
        let below = cx.binary(Binary::And, mask, below);
        let passed = cx.unary(Unary::CountOnes, below);
        let too_few = cx.compare(Compare::LtU, passed, wanted);
        position = cx.select(too_few, further, position);
    }
    let position = mirrored(cx, position);
    let total = cx.unary(Unary::CountOnes, mask);
    let found = cx.compare(Compare::LeU, wanted, total);
    let result = cx.select(found, position, all);
    cx.write(d, B32, result)
}

/// The low `count` bits set.
fn ones(cx: &mut Cx<'_>, ty: ir::Type, count: Value) -> Value {
    let all = cx.constant(ty, u64::MAX);
    let above = cx.binary(Binary::Shl, all, count);
    cx.unary(Unary::Not, above)
}

/// The low `length` bits of `value`, extended by the sign of `ty`.
fn low_field(cx: &mut Cx<'_>, ty: Type, value: Value, length: Value) -> Value {
    if !ty.is_signed() {
        let mask = ones(cx, held_as(ty), length);
        return cx.binary(Binary::And, value, mask);
    }
    let length = cx.binary_imm(Binary::MinU, length, ty.bits().into());
    let spare = remainder(cx, ty.bits(), length);
    let high = cx.binary(Binary::Shl, value, spare);
    cx.binary(Binary::ShrS, high, spare)
}

/// Reads a field's position or length. In the 32-bit forms only its low byte counts.
fn read_field_bound(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Result<Value> {
    let bound = cx.read(operand, U32)?;
    Ok(if ty.bits() == 32 { cx.cut(bound, B8) } else { bound })
}

fn is_literal_in(operand: &Operand, range: RangeInclusive<i64>) -> bool {
    matches!(operand.kind, OperandKind::Constant(Constant::Int(value)) if range.contains(&value))
}

fn extract(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&FIELDS)?;
    let [d, a, position, length] = inst.args()?;
    // Against the manual, NVIDIA's assembler makes all ones of a literal field that starts past the
    // top of an `s32`.
    let past_the_top = ty == S32
        && cx.as_register(a).is_some()
        && is_literal_in(position, 32..=255)
        && is_literal_in(length, 1..=255);
    let a = cx.read(a, ty)?;
    let position = read_field_bound(cx, position, ty)?;
    let length = read_field_bound(cx, length, ty)?;
    let shifted = cx.binary(by_sign(ty, Binary::ShrS, Binary::ShrU), a, position);
    let result = if past_the_top { cx.b32(u32::MAX) } else { low_field(cx, ty, shifted, length) };
    cx.write(d, ty, result)
}

fn insert(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&[B32, B64])?;
    let [d, field, whole, position, length] = inst.args()?;
    let [field, whole] = cx.read_all([field, whole], ty)?;
    let position = read_field_bound(cx, position, ty)?;
    let length = read_field_bound(cx, length, ty)?;
    let mask = ones(cx, held_as(ty), length);
    let [field, mask] = [field, mask].map(|value| cx.binary(Binary::Shl, value, position));
    let outside = cx.unary(Unary::Not, mask);
    let field = cx.binary(Binary::And, field, mask);
    let kept = cx.binary(Binary::And, whole, outside);
    let result = cx.binary(Binary::Or, kept, field);
    cx.write(d, ty, result)
}

fn extend(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mode = count_mode(inst)?;
    let ty = inst.ty(&[U32, S32])?;
    let [d, a, length] = inst.args()?;
    let a = cx.read(a, ty)?;
    let length = read_count(cx, length, mode)?;
    let result = low_field(cx, ty, a, length);
    cx.write(d, ty, result)
}

fn make_mask(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let mode = count_mode(inst)?;
    inst.ty(&[B32])?;
    let [d, position, length] = inst.args()?;
    let position = read_count(cx, position, mode)?;
    let length = read_count(cx, length, mode)?;
    let mask = ones(cx, ir::Type::B32, length);
    let result = cx.binary(Binary::Shl, mask, position);
    cx.write(d, B32, result)
}

/// For each of `prmt`'s modes, the plain selectors that its four cases stand for, the first in the
/// low 16 bits.
const PERMUTATIONS: [(&str, u64); 6] = [
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

fn permute(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.ty(&[B32])?;
    let [d, a, b, selector] = inst.args()?;
    let [a, b, mut selector] = cx.read_all([a, b, selector], B32)?;
    if let Some(cases) = inst.choice(&PERMUTATIONS) {
        let cases = cx.b64(cases);
        let case = cx.binary_imm(Binary::And, selector, 3);
        let position = cx.binary_imm(Binary::Shl, case, 4);
        let shifted = cx.binary(Binary::ShrU, cases, position);
        selector = cx.cut(shifted, B32);
    }
    let mut result = cx.b32(0);
    // A selector's nibble has the byte in its word, then the word, then whether to copy the sign.
    for index in 0..4 {
        let nibble = cx.binary_imm(Binary::ShrU, selector, 4 * index);
        let [within, from_b, sign_only] =
            [3, 4, 8].map(|bits| cx.binary_imm(Binary::And, nibble, bits));
        let [from_b, sign_only] =
            [from_b, sign_only].map(|bit| cx.compare_imm(Compare::Ne, bit, 0));
        let word = cx.select(from_b, b, a);
        let position = cx.binary_imm(Binary::Shl, within, 3);
        let byte = cx.binary(Binary::ShrU, word, position);
        let top = cx.binary_imm(Binary::Shl, byte, 24);
        let signs = cx.binary_imm(Binary::ShrS, top, 31);
        let byte = cx.select(sign_only, signs, byte);
        let byte = cx.cut(byte, B8);
        let placed = cx.binary_imm(Binary::Shl, byte, 8 * index);
        result = cx.binary(Binary::Or, result, placed);
    }
    cx.write(d, B32, result)
}
