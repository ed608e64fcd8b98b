//! Comparisons of integers, and selections.

use softwarp_ir::{Binary, Compare, Unary, Value};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::Operand;

use super::Handler;
use super::bits::COMBINATIONS;
use super::comparison::Comparison;
use super::float::always_flushes;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const COMPARABLE: [Type; 9] = [B16, B32, B64, U16, U32, U64, S16, S32, S64];
const SELECTABLE: [Type; 11] = [B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "selp" => select_by_predicate,
        "slct" => select_by_sign,
        _ if form.types().next_back().is_some_and(Type::is_float) => return None,
        "setp" => set_predicate,
        "set" => set,
        _ => return None,
    })
}

/// A comparison that has been made, and what is to be combined with it.
struct Outcome<'a> {
    destination: &'a Operand,
    holds: Value,
    combination: Option<(Binary, Value)>,
}

impl<'a> Outcome<'a> {
    fn of(cx: &mut Cx<'_>, inst: &mut Inst<'a>) -> Result<Self> {
        let ty = inst.ty(&COMPARABLE)?;
        let Comparison { op: test, swapped, .. } = Comparison::take(inst, ty)?;
        let ([destination, a, b], combination) = match inst.choice(&COMBINATIONS) {
            Some(op) => {
                let [d, a, b, c] = inst.args()?;
                ([d, a, b], Some((op, cx.predicate(c)?)))
            }
            None => (inst.args()?.each_ref(), None),
        };
        let [a, b] = cx
            .read_all(if swapped { [b, a] } else { [a, b] }, ty)?
            .map(|source| cx.extend(source, ty));
        Ok(Self { destination, holds: cx.compare(test, a, b), combination })
    }

    fn combined(&self, cx: &mut Cx<'_>, value: Value) -> Value {
        self.combination.map_or(value, |(op, other)| cx.binary(op, value, other))
    }
}

fn set_predicate(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let outcome = Outcome::of(cx, inst)?;
    let (p, q) = cx.pair(outcome.destination);
    let result = outcome.combined(cx, outcome.holds);
    cx.write_or_sink(p, Pred, result)?;
    let Some(q) = q else { return Ok(()) };
    let fails = cx.unary(Unary::Not, outcome.holds);
    let result = outcome.combined(cx, fails);
    cx.write_or_sink(q, Pred, result)
}

fn set(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    // The 16-bit floats go to `float_compare`, but an error lists them too.
    let ty = inst.ty(&[U32, S32, F32, F16, BF16])?;
    let outcome = Outcome::of(cx, inst)?;
    // True is 1.0 in a float, and all ones in an integer.
    let truth = if ty == F32 { 1f32.to_bits() } else { u32::MAX };
    let holds = outcome.combined(cx, outcome.holds);
    let truth = cx.b32(truth);
    let zero = cx.b32(0);
    let result = cx.select(holds, truth, zero);
    cx.write_clean(outcome.destination, ty, result)
}

fn select_by_predicate(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&SELECTABLE)?;
    let [d, a, b, c] = inst.args()?;
    let [a, b] = cx.read_all([a, b], ty)?;
    let c = cx.predicate(c)?;
    let result = cx.select(c, a, b);
    cx.write_clean(d, ty, result)
}

fn select_by_sign(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&SELECTABLE)?;
    let selector = inst.ty(&[S32, F32])?;
    let [d, a, b, c] = inst.args()?;
    let [a, b] = cx.read_all([a, b], ty)?;
    let mut c = cx.read(c, selector)?;
    let zero = cx.b32(0);
    if selector == F32 && (inst.flag("ftz") || always_flushes(cx)) {
        c = cx.unary(Unary::Flush, c);
    }
    let first = cx.compare(if selector == F32 { Compare::FLe } else { Compare::LeS }, zero, c);
    let result = cx.select(first, a, b);
    cx.write_clean(d, ty, result)
}
