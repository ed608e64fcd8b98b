//! Makes a NaN canonical only where its bits can be seen.
//!
//! A value is *deferred* if it is [`Unary::Canonical`] of something, or a choice (a select or a
//! block parameter) among such values and constants that `Canonical` leaves alone. Those choices
//! are made on the raw values instead, and each use that can tell NaNs apart gets a `Canonical` of
//! its own. So a sum in a loop is fixed once, where it is stored.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::prune::{Aliases, Graph, Marks, incoming, reachable};
use crate::analysis::Flow;
use crate::{
    Binary, Block, BlockData, Edge, Function, Inst, Loc, Op, Routine, SecondaryMap,
    SpecialFunction, Terminator, Unary, Value, ValueTable, eval,
};

/// Whether the operation does the same for every NaN, given that lowering makes its own result
/// canonical.
fn is_blind(op: Op) -> bool {
    match op {
        Op::Float { .. } | Op::Binary(Binary::FMin | Binary::FMax) => true,
        Op::Routine(Routine::Directed(_)) => true,
        Op::Routine(Routine::Approximation(form)) => {
            !matches!(form.function, SpecialFunction::Rcp64H | SpecialFunction::Rsqrt64H)
        }
        Op::Compare(op) => op.is_float(),
        Op::Unary(op) => matches!(
            op,
            Unary::FSqrt
                | Unary::FRsqrt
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
    match op {
        Op::Unary(Unary::FNeg | Unary::FAbs | Unary::Flush) => true,
        Op::Select => index > 0,
        _ => false,
    }
}

struct Analysis {
    /// The operand of each `Canonical`, in place of its result.
    raw: Aliases,
    /// The values that may be the result of a `Canonical`.
    fixed: Marks,
    /// The values that may be a NaN that no `Canonical` made, whose bits must stay.
    foreign: Marks,
    /// The values whose bits reach a use that shows them.
    seen: Marks,
}

impl Analysis {
    fn new(function: &Function) -> Self {
        let mut raw = Aliases::default();
        let mut results = Vec::new();
        let mut choices = incoming(function);
        for inst in function.insts() {
            if inst.op == Op::Select {
                choices[inst.results[0]].extend(&inst.args[1..]);
            } else if inst.op == Op::Unary(Unary::Canonical) {
                raw.set(inst.results[0], inst.args[0]);
                results.push(inst.results[0]);
            }
        }
        let mut chosen_by = Graph::new();
        for (choice, among) in choices.iter() {
            for &value in among {
                chosen_by[value].push(choice);
            }
        }
        let values = &function.values;
        let is_source_of_foreign = |&value: &Value| match values.constant(value) {
            Some(bits) => eval::unary(Unary::Canonical, values.ty(value), bits) != bits,
            None => raw.resolve(value) == value && choices[value].is_empty(),
        };
        let foreign = reachable(values.all().filter(is_source_of_foreign).collect(), &chosen_by);
        let fixed = reachable(results, &chosen_by);

        let mut shown = Vec::new();
        let mut made_from = choices;
        for inst in function.insts().filter(|inst| !is_blind(inst.op)) {
            for (index, &arg) in inst.args.iter().enumerate() {
                if carries(inst.op, index) {
                    made_from[inst.results[0]].push(arg);
                } else {
                    shown.push(arg);
                }
            }
        }
        Self { raw, fixed, foreign, seen: reachable(shown, &made_from) }
    }

    fn is_deferred(&self, value: Value) -> bool {
        self.fixed[value] && !self.foreign[value]
    }

    /// Whether what a value is made from must be canonical already, as nothing will fix it later.
    fn needs_bits(&self, value: Value) -> bool {
        self.seen[value] && !self.is_deferred(value)
    }
}

/// The new instructions of one block.
struct Rewriter<'a> {
    analysis: &'a Analysis,
    insts: Vec<Inst>,
    /// The `Canonical` that the block already has of each deferred value.
    made: FxHashMap<Value, Value>,
}

impl<'a> Rewriter<'a> {
    fn new(analysis: &'a Analysis) -> Self {
        Self { analysis, insts: Vec::new(), made: FxHashMap::default() }
    }

    /// What to use in place of `value`, given whether the use shows its bits.
    fn operand(&mut self, values: &mut ValueTable, value: Value, shown: bool, loc: Loc) -> Value {
        let raw = self.analysis.raw.resolve(value);
        if !(shown && self.analysis.is_deferred(value)) {
            return raw;
        }
        *self.made.entry(value).or_insert_with(|| {
            let result = values.fresh(values.ty(value));
            let op = Op::Unary(Unary::Canonical);
            self.insts.push(Inst { op, args: smallvec![raw], results: smallvec![result], loc });
            result
        })
    }

    fn instruction(&mut self, values: &mut ValueTable, mut inst: Inst) {
        for (index, arg) in inst.args.iter_mut().enumerate() {
            let shown = if carries(inst.op, index) {
                self.analysis.needs_bits(inst.results[0])
            } else {
                !is_blind(inst.op)
            };
            *arg = self.operand(values, *arg, shown, inst.loc);
        }
        self.insts.push(inst);
    }

    fn edge(&mut self, values: &mut ValueTable, edge: &mut Edge, params: &[Value], loc: Loc) {
        for (arg, &param) in edge.args.iter_mut().zip(params) {
            *arg = self.operand(values, *arg, self.analysis.needs_bits(param), loc);
        }
    }
}

/// The blocks must be ordered afterwards.
pub(super) fn defer_nans(function: &mut Function) {
    let analysis = Analysis::new(function);
    let flow = Flow::new(function);
    let mut params: SecondaryMap<Block, Vec<Value>> = SecondaryMap::new();
    for (block, data) in &function.blocks {
        params[block] = data.params.clone();
    }
    let Function { values, blocks, .. } = function;
    for block in blocks.keys() {
        let mut rewriter = Rewriter::new(&analysis);
        for inst in std::mem::take(&mut blocks[block].insts) {
            if inst.op != Op::Unary(Unary::Canonical) {
                rewriter.instruction(values, inst);
            }
        }
        let loc = blocks[block].loc;
        let mut terminator = std::mem::replace(&mut blocks[block].terminator, Terminator::Exit);
        for edge in terminator.edges_mut() {
            let params = &params[edge.to];
            if flow.outermost_left(block, edge.to).is_none() {
                rewriter.edge(values, edge, params, loc);
                continue;
            }
            // What only a loop's exit needs goes in a block on that edge, not in every iteration.
            let mut landing = Rewriter::new(&analysis);
            landing.edge(values, edge, params, loc);
            if !landing.insts.is_empty() {
                let onward = std::mem::replace(edge, blocks.next_key().into());
                let terminator = Terminator::Jump(onward);
                blocks.push(BlockData { insts: landing.insts, terminator, ..BlockData::new(loc) });
            }
        }
        blocks[block].insts = rewriter.insts;
        blocks[block].terminator = terminator;
    }
}
