//! `mov`, and the instructions that convert and classify addresses.

use softwarp_ir::{self as ir, Binary, Compare, Space, Special, Value, Values};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::{Operand, OperandKind};
use softwarp_ptx::{Class, StateSpace};

use super::{Handler, special};
use crate::body::{Cx, held_as};
use crate::instruction::{Form, Inst};
use crate::{Result, VariableKind};

const MOVABLE: [Type; 13] = [Pred, B16, B32, B64, B128, U16, U32, U64, S16, S32, S64, F32, F64];
const MOVABLE_IN_VECTORS: [Type; 14] =
    [B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64];
const WINDOWS: [StateSpace; 6] = [
    StateSpace::Global,
    StateSpace::Shared,
    StateSpace::SharedCluster,
    StateSpace::Local,
    StateSpace::Const,
    StateSpace::Param,
];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "mov" => mov,
        "cvta" => convert_address,
        "isspacep" => is_in_space,
        "istypep" => is_of_type,
        _ => return None,
    })
}

fn mov(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let [d, a] = inst.args()?;
    if let Some(count) = inst.choice(&[("v2", 2), ("v4", 4)]) {
        let ty = inst.ty(&MOVABLE_IN_VECTORS)?;
        let values = match (count == 4).then(|| special::read_vector(cx, a, ty)).flatten() {
            Some(axes) => Values::from(axes),
            None => cx.read_vector(a, ty, count)?,
        };
        return cx.write_vector(d, ty, &values);
    }
    let ty = inst.ty(&MOVABLE)?;
    match (cx.length(d), cx.length(a)) {
        (1, 1) if ty == B128 => {
            let halves = cx.read_b128(a)?;
            cx.write_b128(d, &halves)
        }
        (1, 1) => {
            // A list of one packs into, or unpacks from, the untyped value of its own width.
            let [d, a] = [d, a].map(|operand| {
                if ty.class() == Class::Bits { &cx.elements(operand)[0] } else { operand }
            });
            let value = source(cx, a, ty)?;
            cx.write_clean(d, ty, value)
        }
        (1, count) => pack(cx, d, a, ty, piece(inst, ty, count)?),
        (count, _) => unpack(cx, d, a, ty, piece(inst, ty, count)?),
    }
}

/// A register or a number, but also a special register, or the address of a variable or a function.
fn source(cx: &mut Cx<'_>, operand: &Operand, ty: Type) -> Result<Value> {
    if matches!(operand.kind, OperandKind::Constant(_)) || cx.as_register(operand).is_some() {
        return cx.read(operand, ty);
    }
    if let Some(value) = special::read(cx, operand, ty)? {
        return Ok(value);
    }
    let address = match cx.named_memory(operand)? {
        Some(memory) => Some(cx.pointer_to(memory, held_as(ty))),
        None => cx.reference(operand).or_else(|| cx.function_address(operand)),
    };
    match address {
        Some(_) if ty.is_float() || ty == Pred => {
            Err(cx.misfit(operand, &format!("is an address, not a `{ty}`")))
        }
        Some(address) => Ok(cx.cut(address, ty)),
        None => cx.read(operand, ty),
    }
}

/// The type of each of the `count` pieces that make up a `ty`.
fn piece(inst: &Inst<'_>, ty: Type, count: usize) -> Result<Type> {
    let fits = |piece: &Type| piece.bits() as usize * count == ty.bits() as usize && count <= 4;
    let piece = [B8, B16, B32, B64].into_iter().find(fits).filter(|_| ty.class() == Class::Bits);
    piece.ok_or_else(|| inst.invalid(format!("cannot pack or unpack {count} elements")))
}

fn pack(cx: &mut Cx<'_>, d: &Operand, a: &Operand, ty: Type, piece: Type) -> Result<()> {
    let pieces = cx.read_vector(a, piece, (ty.bits() / piece.bits()) as usize)?;
    let word = if ty == B128 { B64 } else { ty };
    let mut words = Values::new();
    for pieces in pieces.chunks((word.bits() / piece.bits()) as usize) {
        let mut whole = cx.resize(pieces[0], held_as(word), false);
        for (index, &value) in (1..).zip(&pieces[1..]) {
            let value = cx.resize(value, held_as(word), false);
            let placed = cx.binary_imm(Binary::Shl, value, index * u64::from(piece.bits()));
            whole = cx.binary(Binary::Or, whole, placed);
        }
        words.push(whole);
    }
    if ty == B128 { cx.write_b128(d, &words) } else { cx.write_clean(d, ty, words[0]) }
}

fn unpack(cx: &mut Cx<'_>, d: &Operand, a: &Operand, ty: Type, piece: Type) -> Result<()> {
    let words = if ty == B128 { cx.read_b128(a)? } else { [source(cx, a, ty)?; 2] };
    let extract = |position: u32| {
        let word = words[position as usize / 64];
        let shift = position % 64;
        let shifted =
            if shift == 0 { word } else { cx.binary_imm(Binary::ShrU, word, shift.into()) };
        cx.cut(shifted, piece)
    };
    let pieces: Values = (0..ty.bits()).step_by(piece.bits() as usize).map(extract).collect();
    cx.write_vector(d, piece, &pieces)
}

fn window_space(inst: &mut Inst<'_>) -> Result<StateSpace> {
    inst.space(&WINDOWS).ok_or_else(|| inst.invalid("needs a state space"))
}

fn convert_address(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let to_space = inst.flag("to");
    let declared = window_space(inst)?;
    let ty = inst.ty(&[U32, U64])?;
    let [d, a] = inst.args()?;
    // A parameter whose address is taken may be named as a local variable.
    let holds = |space: StateSpace| {
        declared.holds(space) || (declared, space) == (StateSpace::Local, StateSpace::Param)
    };
    let (space, pointer) = match cx.named_memory(a)? {
        Some(memory) if holds(memory.declared) && !to_space => {
            (memory.space, cx.pointer_to(memory, held_as(ty)))
        }
        Some(memory) => {
            return Err(cx.misfit(a, &format!("is a variable in `{}` memory", memory.declared)));
        }
        None => (cx.space(Some(declared)), cx.read(a, ty)?),
    };
    let window = cx.window(space, held_as(ty)) as i64;
    let result = cx.plus(pointer, if to_space { -window } else { window });
    cx.write(d, ty, result)
}

fn is_in_space(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let declared = window_space(inst)?;
    let [d, a] = inst.args()?;
    let pointer = cx.read_pointer(a)?;
    let address = cx.pointer(pointer, 0, None).base;
    let top = cx.binary_imm(Binary::ShrU, address, 32);
    let in_window =
        |cx: &mut Cx<'_>, space: Space| cx.compare_imm(Compare::Eq, top, space.window() >> 32);
    let result = match declared {
        StateSpace::SharedCluster => in_window(cx, Space::Shared),
        StateSpace::Shared => {
            let in_cluster = in_window(cx, Space::Shared);
            let is_own = super::cluster::is_in_own_cta(cx, address);
            cx.binary(Binary::And, in_cluster, is_own)
        }
        StateSpace::Local => in_window(cx, Space::Local),
        StateSpace::Param => in_window(cx, Space::Param),
        StateSpace::Const => is_constant(cx, address),
        // The parameters' window lies within the global one.
        _ => {
            let shared = in_window(cx, Space::Shared);
            let local = in_window(cx, Space::Local);
            let private = cx.binary(Binary::Or, shared, local);
            let constant = is_constant(cx, address);
            let elsewhere = cx.binary(Binary::Or, private, constant);
            cx.unary(ir::Unary::Not, elsewhere)
        }
    };
    cx.write(d, Pred, result)
}

/// Constant memory has no window of its own: it is wherever the constant variables are.
fn is_constant(cx: &mut Cx<'_>, address: Value) -> Value {
    let mut result = cx.pred(false);
    for (index, size) in cx.plan().into_iter().flat_map(|plan| plan.placed(VariableKind::Const)) {
        let start = cx.special(Special::Variable(index));
        let offset = cx.binary(Binary::Sub, address, start);
        let within = cx.compare_imm(Compare::LtU, offset, size);
        result = cx.binary(Binary::Or, result, within);
    }
    result
}

fn is_of_type(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    use VariableKind::{Sampler, Surface, Texture};
    let kind =
        inst.one_of(&[("texref", Texture), ("samplerref", Sampler), ("surfref", Surface)])?;
    let [d, a] = inst.args()?;
    let handle = cx.handle(a)?;
    let mut result = cx.pred(false);
    for (index, _) in cx.plan().into_iter().flat_map(|plan| plan.placed(kind)) {
        let known = cx.special(Special::Variable(index));
        let same = cx.compare(Compare::Eq, handle, known);
        result = cx.binary(Binary::Or, result, same);
    }
    cx.write(d, Pred, result)
}
