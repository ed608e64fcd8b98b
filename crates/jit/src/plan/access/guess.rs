//! Guesses at how an address behaves. A wrong one costs time, and never a result.
//!
//! Each looks back through the instructions that made the address, within a budget.

use crate::plan::Plan;
use crate::plan::irregularity::is_step_from;
use softwarp_ir::analysis::{Indexed, Linear, Shape};
use softwarp_ir::{Binary, Inst, Op, Special, Unary, Value};

/// The most instructions to look at for one guess.
const BUDGET: u32 = 64;

/// An index that wraps round with a period of at least this leaves most warps unbroken.
const MIN_PERIOD: u64 = 128;

/// The shape that an address probably has in the active lanes, if the analysis knows no stride.
///
/// It has that shape if lanes went round its loops equally often. With `past_edges`, the guess also
/// assumes that the warp is not where an index is clamped or wraps round.
pub fn likely_shape(plan: &Plan, address: Value, past_edges: bool) -> Option<Shape> {
    let layout = plan.layout(address);
    let indexed = match layout.shape {
        Shape::Indexed(indexed @ Indexed { stride: None, .. }) => Some(indexed),
        Shape::Varying => None,
        _ => return None,
    };
    if !layout.is_one_row() {
        return None;
    }
    let step = StepGuesser { plan, past_edges, budget: BUDGET }.step(address)?;
    match indexed {
        Some(indexed) if step != 0 => {
            let is_whole = step.checked_rem(indexed.scale)? == 0;
            is_whole
                .then(|| Shape::Indexed(Indexed { stride: Some(step / indexed.scale), ..indexed }))
        }
        _ => Some(Shape::Linear(Linear { rows: false, stride: step, zeros: 0 })),
    }
}

struct StepGuesser<'a> {
    plan: &'a Plan<'a>,
    past_edges: bool,
    budget: u32,
}

impl StepGuesser<'_> {
    /// The likely difference from lane to lane.
    fn step(&mut self, value: Value) -> Option<i64> {
        if let Some(step) = self.plan.layout(value).step() {
            return Some(step);
        }
        self.budget = self.budget.checked_sub(1)?;
        match self.plan.definitions[value] {
            Some(inst) => self.step_of_result(inst),
            None => self.step_of_parameter(value),
        }
    }

    /// The step that all forward edges agree on, unless a loop makes more of it than an induction.
    fn step_of_parameter(&mut self, param: Value) -> Option<i64> {
        let plan = self.plan;
        if plan.next_value(param).is_some_and(|next| !is_step_from(plan, param, next)) {
            return None;
        }
        let steps: Vec<Option<i64>> = plan.sources(param).map(|source| self.step(source)).collect();
        // What starts as constants and yet varies is a count or a choice of each lane's own.
        let from_constants = plan.sources(param).all(|source| plan.constant(source).is_some());
        let first = (*steps.first()?)?;
        (!from_constants && steps.iter().all(|&step| step == Some(first))).then_some(first)
    }

    fn step_of_result(&mut self, inst: &Inst) -> Option<i64> {
        use Binary::*;
        let (op, a, b) = match (inst.op, &inst.args[..]) {
            (Op::Unary(Unary::Truncate | Unary::SignExtend | Unary::ZeroExtend), &[a]) => {
                return self.step(a);
            }
            (Op::Select, &[_, a, b]) if self.past_edges => return self.step_of_clamp(a, b),
            (Op::Binary(op), &[a, b]) => (op, a, b),
            _ => return None,
        };
        let is_long_mask = |mask: u64| mask >= MIN_PERIOD - 1 && mask & mask.wrapping_add(1) == 0;
        match (op, self.plan.constant(b)) {
            (Add, _) => self.step(a)?.checked_add(self.step(b)?),
            (Sub, _) => self.step(a)?.checked_sub(self.step(b)?),
            (Mul, Some(factor)) => self.step(a)?.checked_mul(self.plan.layout(a).ty.signed(factor)),
            (Shl, Some(count @ 0..32)) => self.step(a)?.checked_mul(1 << count),
            (MinS | MinU | MaxS | MaxU, _) if self.past_edges => self.step_of_clamp(a, b),
            (RemS | RemU, None | Some(MIN_PERIOD..))
                if self.past_edges && self.step(b) == Some(0) =>
            {
                self.step(a)
            }
            (And, Some(mask)) if self.past_edges && is_long_mask(mask) => self.step(a),
            // Any function of what is the same in all lanes is so too.
            _ => (self.step(a)? == 0 && self.step(b)? == 0).then_some(0),
        }
    }

    /// The step of a choice between two values, of which one may be a limit.
    fn step_of_clamp(&mut self, a: Value, b: Value) -> Option<i64> {
        match (self.step(a)?, self.step(b)?) {
            (0, 0) => None,
            (0, step) | (step, 0) => Some(step),
            (a, b) => (a == b).then_some(a),
        }
    }
}

/// Whether `%ctaid.x` reaches a value through a factor that is not known, such as a pitch. Then
/// one CTA's addresses are far from the last one's.
pub fn leaps_with_block(plan: &Plan, value: Value) -> bool {
    fn visit(plan: &Plan, value: Value, scaled: bool, budget: &mut u32) -> bool {
        let Some(inst) = plan.definitions[value] else { return false };
        if !inst.op.is_pure() || *budget == 0 {
            return false;
        }
        *budget -= 1;
        if inst.op == Op::Special(Special::Block(0)) {
            return scaled;
        }
        let scales = inst.op == Op::Binary(Binary::Mul) && plan.constant(inst.args[1]).is_none();
        inst.args.iter().any(|&arg| visit(plan, arg, scaled || scales, budget))
    }
    visit(plan, value, false, &mut { BUDGET })
}
