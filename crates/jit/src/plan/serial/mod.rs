//! Chooses the loops that get a second, *serial* form, which runs one lane at a time.
//!
//! A vector form costs the same however few lanes are active. So at the head of each turn the code
//! counts them, and below a threshold takes each to the loop's end in scalar code.
//!
//! No one can tell the two forms apart, so results never depend on the choice. If the loop writes
//! only local memory, its lanes cannot see each other, and their order is of no account. If it
//! writes any other, the serial form waits until one lane is left, and then there is no order.

#[cfg(test)]
mod tests;

use std::fmt::{self, Display};

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::analysis::{Loop, Shape, only_exits};
use softwarp_ir::{Binary, Block, Float, Inst, Op, Space, Unary, Value};
use softwarp_machine::WARP;

use super::Plan;
use crate::range::MAX_ROW_STEP;

/// A longer loop is not worth the time that it would take to compile twice.
const MAX_INSTRUCTIONS: usize = 400;
/// Nor, together, are more than this many of a kernel's instructions, plus a quarter of all.
const FREE_INSTRUCTIONS: usize = 600;
/// The serial form must be faster with at least this many lanes.
const MIN_GAIN: f32 = 2.0;

// The model of costs, in cycles of a typical processor.
/// A branch that the processor cannot foresee, averaged over its misses.
const ERRATIC_BRANCH: f32 = 5.0;
/// Splitting a mask, and blending values where its lanes meet again.
const DIVERGENT_BRANCH: f32 = 8.0;
/// Checking a warp's addresses, and gathering or scattering one element for each.
const SCATTERED_ACCESS: f32 = 50.0;
/// A further element from the same addresses, or an access by rows.
const REGULAR_ACCESS: f32 = 6.0;
const SCALAR_ACCESS: f32 = 1.2;
const SCALAR_OPERATION: f32 = 0.3;
/// An operation on one vector register.
const VECTOR_OPERATION: f32 = 0.5;

/// A loop with a serial form.
#[derive(Clone, Debug)]
pub struct SerialLoop {
    pub around: Loop,
    /// The form is taken with this many active lanes, or fewer.
    pub max_lanes: u32,
    /// The blocks outside it that its edges lead to, from the lowest.
    pub exits: Vec<Block>,
}

/// Why a loop that few lanes may run has no serial form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    HasInnerLoop,
    Synchronises,
    CallsRoutine,
    KeepsStrides,
    TooLong,
}

/// As a predicate, whose subject is the loop.
impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Obstacle::HasInnerLoop => "holds another loop, or leads straight into one",
            Obstacle::Synchronises => "has an atomic, a fence, a volatile access or a collective",
            Obstacle::CallsRoutine => "has an instruction that leaves the compiled code",
            Obstacle::KeepsStrides => "hands on a value that is known only for whole rows of lanes",
            Obstacle::TooLong => "is too long to compile twice",
        })
    }
}

/// The choice for each loop in which few lanes may be active, and that vector code serves badly.
pub fn choose(plan: &Plan) -> Vec<(Loop, Result<SerialLoop, Obstacle>)> {
    let mut choices = Vec::new();
    let mut instructions_left = FREE_INSTRUCTIONS + plan.function.size() / 4;
    // From the last, as unrolling leaves the main loop after a short one more often than before.
    for around in plan.function.blocks.keys().rev().filter_map(|block| plan.flow.headed_by(block)) {
        if let Some(choice) = choose_for(plan, around, &mut instructions_left) {
            choices.push((around, choice));
        }
    }
    choices.reverse();
    choices
}

fn instructions<'a>(plan: &Plan<'a>, around: Loop) -> impl Iterator<Item = &'a Inst> + use<'a> {
    let blocks = &plan.function.blocks;
    around.blocks().flat_map(move |block| &blocks[block].insts)
}

fn choose_for(
    plan: &Plan,
    around: Loop,
    instructions_left: &mut usize,
) -> Option<Result<SerialLoop, Obstacle>> {
    let guesses = &plan.irregularity;
    let size = around.blocks().take(MAX_INSTRUCTIONS).count()
        + instructions(plan, around).take(MAX_INSTRUCTIONS).count();
    if size >= MAX_INSTRUCTIONS {
        // Looking at all of each long loop would take quadratic time.
        return guesses.guard(around.header).map(|_| Err(Obstacle::TooLong));
    }
    let is_ragged = guesses.is_ragged(plan, around);
    if around.blocks().any(|block| plan.flow.innermost(block) != Some(around)) {
        return is_ragged.then_some(Err(Obstacle::HasInnerLoop));
    }
    let scatters = instructions(plan, around).any(|inst| is_scattered(plan, inst));
    let is_sparse = is_ragged || scatters && guesses.guard(around.header).is_some();
    let gain = vector_cost(plan, around) / serial_cost(plan, around);
    if !is_sparse || gain < MIN_GAIN {
        return None;
    }

    let choice = serial_form(plan, around, gain as u32).and_then(|serial| {
        *instructions_left = instructions_left.checked_sub(size).ok_or(Obstacle::TooLong)?;
        Ok(serial)
    });
    Some(choice)
}

/// The serial form of an innermost loop, if it can have one. It pays up to `gain` lanes.
fn serial_form(plan: &Plan, around: Loop, gain: u32) -> Result<SerialLoop, Obstacle> {
    for inst in instructions(plan, around) {
        admit(plan, inst)?;
    }
    let blocks = &plan.function.blocks;
    let successors = around.blocks().flat_map(|block| blocks[block].successors());
    let mut exits: Vec<Block> = successors.filter(|&to| !around.contains(to)).collect();
    exits.sort_unstable();
    exits.dedup();
    if exits.iter().any(|&exit| plan.flow.headed_by(exit).is_some()) {
        return Err(Obstacle::HasInnerLoop);
    }

    // Lanes come back to the vector form at the exits, and at the header if they must yield there.
    let may_wait = plan.yields.wait_loop(around.header).is_some();
    let ways_back = exits.iter().copied().chain(may_wait.then_some(around.header));
    let mut params = ways_back.flat_map(|block| &blocks[block].params);
    if !params.all(|&param| is_recoverable(plan.shape(param))) {
        return Err(Obstacle::KeepsStrides);
    }

    let is_private = instructions(plan, around)
        .all(|inst| !matches!(inst.op, Op::Store(access) if access.space != Space::Local));
    // The lanes read at different times, so another core's store can part them at a branch that
    // the vector form takes for uniform. That form must be ready for it.
    let divergence = &plan.shapes.divergence;
    let expects_parting = around.blocks().any(|block| divergence.splits(block))
        && exits.iter().all(|&exit| only_exits(plan.function, exit) || divergence.joins(exit))
        && exits.iter().any(|&exit| divergence.joins(exit));
    let is_any_order_good = is_private && (!may_wait || expects_parting);
    let max_lanes = if is_any_order_good { gain.min(WARP as u32) } else { 1 };
    Ok(SerialLoop { around, max_lanes, exits })
}

/// Whether the serial form can have an instruction.
fn admit(plan: &Plan, inst: &Inst) -> Result<(), Obstacle> {
    match inst.op {
        Op::Load(access) | Op::Store(access) if !access.order.is_strong() => Ok(()),
        Op::Routine(_) => Err(Obstacle::CallsRoutine),
        op if op.is_pure() && plan.is_inline(inst, false) => Ok(()),
        op if op.is_pure() => Err(Obstacle::CallsRoutine),
        _ => Err(Obstacle::Synchronises),
    }
}

/// Whether a value of this shape can be put together again from what some lanes have.
fn is_recoverable(shape: Shape) -> bool {
    !matches!(shape, Shape::Indexed(_)) && !shape.has_rows()
}

/// Whether an instruction is an access that the vector form cannot make by rows.
fn is_scattered(plan: &Plan, inst: &Inst) -> bool {
    let is_short = |step: i64| (0..=MAX_ROW_STEP as i64).contains(&step);
    inst.op.access().is_some() && !plan.layout(inst.args[0]).step().is_some_and(is_short)
}

/// How many times as long as an addition an operation keeps its unit busy.
fn weight(op: Op) -> f32 {
    use Binary::*;
    match op {
        Op::Binary(DivS | DivU | RemS | RemU) | Op::Float { op: Float::Div, .. } => 14.0,
        Op::Unary(Unary::FSqrt | Unary::FRsqrt) => 14.0,
        _ => 1.0,
    }
}

/// The cycles for one turn of the vector form.
fn vector_cost(plan: &Plan, around: Loop) -> f32 {
    let mut cycles = 0.0;
    for block in around.blocks() {
        let mut addresses = FxHashSet::default();
        for inst in &plan.function.blocks[block].insts {
            cycles += match inst.results.first().map(|&result| plan.layout(result)) {
                _ if is_scattered(plan, inst) && addresses.insert(inst.args[0]) => SCATTERED_ACCESS,
                _ if inst.op.access().is_some() => REGULAR_ACCESS,
                Some(layout) if layout.shape == Shape::Varying => {
                    let bytes = WARP as u32 * layout.ty.bits().max(32) / 8;
                    let registers = bytes / plan.target.register_bytes;
                    weight(inst.op) * VECTOR_OPERATION * registers as f32
                }
                _ => weight(inst.op) * SCALAR_OPERATION,
            };
        }
        if plan.shapes.divergence.splits(block) {
            cycles += DIVERGENT_BRANCH;
        }
    }
    cycles
}

/// The cycles for one turn of one lane.
fn serial_cost(plan: &Plan, around: Loop) -> f32 {
    let cost = |inst: &Inst| match inst.op.access() {
        Some(_) => SCALAR_ACCESS,
        None => weight(inst.op) * SCALAR_OPERATION,
    };
    let throughput: f32 = instructions(plan, around).map(cost).sum();
    let params = plan.function.blocks[around.header].params.iter().enumerate();
    let recurrences = params.map(|(index, &param)| recurrence(plan, around, index, param));
    let splits = around.blocks().filter(|&block| plan.shapes.divergence.splits(block)).count();
    recurrences.fold(throughput, f32::max) + splits as f32 * ERRATIC_BRANCH + 1.0
}

/// The latency of the longest chain from a loop's parameter to its next value. The vector form
/// overlaps the lanes' chains, and the serial form cannot.
fn recurrence(plan: &Plan, around: Loop, index: usize, param: Value) -> f32 {
    let blocks = &plan.function.blocks;
    let mut ready_at = FxHashMap::from_iter([(param, 0.0_f32)]);
    for block in around.blocks() {
        for inst in &blocks[block].insts {
            let operands = inst.args.iter().filter_map(|arg| ready_at.get(arg).copied());
            let Some(start) = operands.reduce(f32::max) else { continue };
            let latency = match inst.op {
                Op::Load(_) => 8.0,
                Op::Float { .. } => weight(inst.op).max(4.0),
                op => weight(op),
            };
            ready_at.extend(inst.results.iter().map(|&result| (result, start + latency)));
        }
        for edge in blocks[block].terminator.edges() {
            if edge.to == around.header {
                return ready_at.get(&edge.args[index]).copied().unwrap_or(0.0);
            }
            for (&param, arg) in blocks[edge.to].params.iter().zip(&edge.args) {
                if let Some(&time) = ready_at.get(arg) {
                    let latest = ready_at.entry(param).or_insert(time);
                    *latest = latest.max(time);
                }
            }
        }
    }
    unreachable!("a loop has an edge back to its header")
}
