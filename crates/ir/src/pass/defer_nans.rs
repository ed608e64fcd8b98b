//! Makes a NaN canonical only where its bits can be seen.
//!
//! A value is *canonical* if it is [`Unary::Canonical`] of something, a constant that this leaves alone, or a choice
//! (a select or a parameter) among such values. Those choices are made on the raw values instead, and each use that
//! can tell NaNs apart gets a `Canonical` of its own. So a sum in a loop is fixed once, where it is stored.

use super::prune::{Aliases, incoming};
use crate::{
    Binary, Function, Inst, Op, Routine, SecondaryMap, Terminator, Type, Unary, Value, eval,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// Whether the operation does the same for every NaN, given that lowering makes its own result canonical.
fn blind(op: Op) -> bool {
    match op {
        Op::Float { .. }
        | Op::Binary(Binary::FMin | Binary::FMax)
        | Op::Routine(Routine::Directed(_)) => true,
        Op::Compare(op) => op.is_float(),
        Op::Unary(op) => matches!(
            op,
            Unary::FSqrt
                | Unary::FRound(_)
                | Unary::FSaturate
                | Unary::Canonical
                | Unary::ToHalf
                | Unary::ToInt { .. }
        ),
        _ => false,
    }
}

/// Whether the operation's result is a NaN just when the operand at `index` is, and shows its bits.
fn carries(op: Op, index: usize) -> bool {
    matches!(op, Op::Unary(Unary::FNeg | Unary::FAbs | Unary::Flush))
        || op == Op::Select && index > 0
}

fn spread(
    marks: &mut SecondaryMap<Value, bool>,
    mut work: Vec<Value>,
    next: &SecondaryMap<Value, Vec<Value>>,
) {
    while let Some(value) = work.pop() {
        if !std::mem::replace(&mut marks[value], true) {
            work.extend(&next[value]);
        }
    }
}

pub(super) fn defer_nans(function: &mut Function) {
    let insts = || function.blocks.values().flat_map(|data| &data.insts);
    let mut choices = incoming(function);
    let mut fixed: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    for inst in insts() {
        match inst.op {
            Op::Select => choices[inst.results[0]].extend(&inst.args[1..]),
            Op::Unary(Unary::Canonical) => fixed[inst.results[0]] = Some(inst.args[0]),
            _ => {}
        }
    }
    let mut chosen_by: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    choices
        .iter()
        .for_each(|(choice, among)| among.iter().for_each(|&value| chosen_by[value].push(choice)));
    let values = &function.values;
    let harmless = |value| {
        values
            .constant(value)
            .is_some_and(|bits| eval::unary(Unary::Canonical, Type::B32, bits) == bits)
    };
    let (mut foreign, mut tainted) = (SecondaryMap::new(), SecondaryMap::new());
    let sources = values
        .all()
        .filter(|&value| fixed[value].is_none() && choices[value].is_empty() && !harmless(value));
    spread(&mut foreign, sources.collect(), &chosen_by);
    spread(
        &mut tainted,
        values.all().filter(|&value| fixed[value].is_some()).collect(),
        &chosen_by,
    );
    let deferred = |value: Value| tainted[value] && !foreign[value];

    // The values whose bits matter: those that a use shows, and what they are chosen from.
    let (mut shown, mut made_from) = (Vec::new(), choices);
    for inst in insts().filter(|inst| !blind(inst.op)) {
        for (index, &arg) in inst.args.iter().enumerate() {
            match carries(inst.op, index) {
                true => made_from[inst.results[0]].push(arg),
                false => shown.push(arg),
            }
        }
    }
    let mut seen = SecondaryMap::new();
    spread(&mut seen, shown, &made_from);

    let mut raw = Aliases::default();
    fixed
        .iter()
        .for_each(|(value, source)| source.iter().for_each(|&source| raw.set(value, source)));
    let params: Vec<Vec<Value>> =
        function.blocks.values().map(|data| data.params.clone()).collect();
    let Function { values, blocks, .. } = function;
    for data in blocks.values_mut() {
        let (mut out, mut made) = (Vec::with_capacity(data.insts.len()), FxHashMap::default());
        let mut operand = |out: &mut Vec<Inst>, value: Value, exact: bool, loc| {
            if !(exact && deferred(value)) {
                return raw.resolve(value);
            }
            *made.entry(value).or_insert_with(|| {
                let result = values.fresh(Type::B32);
                out.push(Inst {
                    op: Op::Unary(Unary::Canonical),
                    args: smallvec![raw.resolve(value)],
                    results: smallvec![result],
                    loc,
                });
                result
            })
        };
        let needs_bits = |result: Value| seen[result] && !deferred(result);
        for mut inst in std::mem::take(&mut data.insts)
            .into_iter()
            .filter(|inst| inst.op != Op::Unary(Unary::Canonical))
        {
            for (index, arg) in inst.args.iter_mut().enumerate() {
                let exact = if carries(inst.op, index) {
                    needs_bits(inst.results[0])
                } else {
                    !blind(inst.op)
                };
                *arg = operand(&mut out, *arg, exact, inst.loc);
            }
            out.push(inst);
        }
        debug_assert!(!matches!(data.terminator, Terminator::Return(_)));
        for edge in data.terminator.edges_mut() {
            for (arg, &param) in edge.args.iter_mut().zip(&params[edge.to.as_u32() as usize]) {
                *arg = operand(&mut out, *arg, needs_bits(param), data.loc);
            }
        }
        data.insts = out;
    }
}
