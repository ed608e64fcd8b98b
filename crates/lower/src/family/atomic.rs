//! `atom` and `red`.

use softwarp_ir::{Access, Atomic, Binary, HalfAtomic, HalfFormat, Op, Order, Scope, Values};
use softwarp_ptx::StateSpace::{Global, Shared, SharedCluster};
use softwarp_ptx::Type::{self, *};

use super::Handler;
use super::integer::by_sign;
use super::memory::{SCOPES, cache_hint};
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const ORDERS: [(&str, Order); 4] = [
    ("relaxed", Order::Relaxed),
    ("release", Order::Release),
    ("acquire", Order::Acquire),
    ("acq_rel", Order::AcquireRelease),
];
const HALVES: [Type; 4] = [F16, BF16, F16x2, BF16x2];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    match &*form.opcode {
        "atom" | "red" => Some(atomic),
        _ => None,
    }
}

/// Takes the operation and its type.
pub(super) fn operation(inst: &mut Inst<'_>, is_vector: bool) -> Result<(Atomic, Type)> {
    let names = ["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"];
    // A vector has only the first three, and `red` lacks the last two.
    let count = if is_vector {
        3
    } else if inst.opcode == "red" {
        8
    } else {
        10
    };
    let name = inst.one_of(&names.map(|name| (name, name))[..count])?;
    let ty = inst.ty(match name {
        "add" if is_vector => &[F32, F16, BF16, F16x2, BF16x2],
        _ if is_vector => &HALVES,
        "add" => &[U32, S32, U64, F32, F64, F16, BF16, F16x2, BF16x2],
        "min" | "max" => &[U32, S32, U64, S64],
        "inc" | "dec" => &[U32],
        "exch" => &[B32, B64, B128],
        "cas" => &[B16, B32, B64, B128],
        _ => &[B32, B64],
    })?;
    let format = if matches!(ty, BF16 | BF16x2) { HalfFormat::Bf16 } else { HalfFormat::F16 };
    let half = |op| Atomic::Half { op, format };
    let is_half = HALVES.contains(&ty);
    if is_half {
        inst.require("noftz")?;
    }
    let operation = match name {
        "add" if is_half => half(HalfAtomic::Add),
        "min" if is_half => half(HalfAtomic::Min),
        "max" if is_half => half(HalfAtomic::Max),
        "add" if ty.is_float() => Atomic::FAdd,
        "add" => Atomic::Integer(Binary::Add),
        "min" => Atomic::Integer(by_sign(ty, Binary::MinS, Binary::MinU)),
        "max" => Atomic::Integer(by_sign(ty, Binary::MaxS, Binary::MaxU)),
        "and" => Atomic::Integer(Binary::And),
        "or" => Atomic::Integer(Binary::Or),
        "xor" => Atomic::Integer(Binary::Xor),
        "inc" => Atomic::Increment,
        "dec" => Atomic::Decrement,
        "exch" => Atomic::Swap,
        _ => Atomic::CompareSwap,
    };
    Ok((operation, ty))
}

fn atomic(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let returns = inst.opcode == "atom";
    let count = inst.vector();
    let space = inst.space(if count > 1 { &[Global] } else { &[Global, Shared, SharedCluster] });
    let order = inst.choice(if returns { &ORDERS } else { &ORDERS[..2] }).unwrap_or(Order::Relaxed);
    let scope = inst.choice(&SCOPES).unwrap_or(Scope::Device);
    let (operation, ty) = operation(inst, count > 1)?;
    if ty.bytes() as usize * count > 16 {
        return Err(inst.invalid("has too wide a vector"));
    }
    if operation != Atomic::CompareSwap {
        cache_hint(cx, inst, space)?;
    }
    let (d, a, sources) = match (returns, operation) {
        (false, _) => inst.args::<2>().map(|all| (None, &all[0], &all[1..]))?,
        (true, Atomic::CompareSwap) => {
            inst.args::<4>().map(|all| (Some(&all[0]), &all[1], &all[2..]))?
        }
        (true, _) => inst.args::<3>().map(|all| (Some(&all[0]), &all[1], &all[2..]))?,
    };
    let d = d.filter(|d| !d.is_sink());
    let address = cx.address(a, space)?;
    if ty == B128 {
        let mut arguments = Values::from_slice(&[address.base]);
        for source in sources {
            arguments.extend(cx.read_b128(source)?);
        }
        let access = Access { order, scope, ..address.access(8, 2) };
        let old = cx.emit(Op::Atomic(operation, access), &arguments, &[access.element(); 2]);
        return d.map_or(Ok(()), |d| cx.write_b128(d, &old));
    }
    let sources = sources
        .iter()
        .map(|source| cx.read_vector(source, ty, count))
        .collect::<Result<Vec<_>>>()?;
    // A vector is atomic only element by element.
    let each = |index: usize| {
        let access = Access { order, scope, ..address.access(ty.bytes(), 1) };
        let base = cx.plus(address.base, index as i64 * i64::from(ty.bytes()));
        let arguments: Values =
            std::iter::once(base).chain(sources.iter().map(|values| values[index])).collect();
        cx.value(Op::Atomic(operation, access), &arguments, access.element())
    };
    let old: Values = (0..count).map(each).collect();
    d.map_or(Ok(()), |d| cx.write_vector(d, ty, &old))
}
