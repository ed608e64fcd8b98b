//! Where a warp lets others run. Both engines take their yield points from here.
//!
//! A warp yields at every barrier and wait, and in every loop that may be waiting for another
//! thread. A loop may wait if a way out of it depends, through data or control, on something that
//! it reads from memory or from a clock. That test errs only towards waiting, so progress does not
//! rest on a guess: what the loop looks like decides no more than how soon it yields.

use super::{Flow, Loop};
use crate::{Block, EntityRef, Function, Op, SecondaryMap, Space, Special, Terminator, Value};

/// The budget of a loop that polls: enough turns for each lane to win a compare-and-swap.
const POLLING_BUDGET: u32 = 64;
/// The budget of a loop that plain loads steer, and that also polls or synchronises.
const SYNCHRONISING_BUDGET: u32 = 1 << 12;
/// The budget of any other loop that may wait. Most of these are searches.
const LARGE_BUDGET: u32 = 1 << 20;

/// A loop that may be waiting for another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitLoop {
    /// Its index in [`YieldPoints::wait_loops`].
    pub number: usize,
    /// A warp yields whenever its turns round the loop reach a multiple of this power of two.
    pub budget: u32,
}

impl WaitLoop {
    /// Whether it most likely does nothing but wait, so that its speed matters little.
    pub fn polls(self) -> bool {
        self.budget == POLLING_BUDGET
    }
}

/// The loops at which a kernel's warps yield, or can change engine.
#[derive(Debug, Default)]
pub struct YieldPoints {
    wait_loops: Vec<WaitLoop>,
    by_header: SecondaryMap<Block, Option<WaitLoop>>,
    entries: SecondaryMap<Block, bool>,
    can_signal: SecondaryMap<Block, bool>,
}

impl YieldPoints {
    /// Analyses a kernel's body.
    pub fn new(function: &Function, flow: &Flow) -> YieldPoints {
        let mut points = YieldPoints::default();
        let loops: Vec<Loop> =
            function.blocks.keys().filter_map(|block| flow.headed_by(block)).collect();
        if loops.is_empty() {
            return points;
        }
        let dependences = Dependences::new(function);
        let features = Features::new(function);
        let exits = exit_dependences(function, flow, &dependences);
        for around in loops {
            let budget = budget(around, exits[around.header], &features);
            if let Some(budget) = budget {
                let wait_loop = WaitLoop { number: points.wait_loops.len(), budget };
                points.wait_loops.push(wait_loop);
                points.by_header[around.header] = Some(wait_loop);
            }
            // An entry into an inner loop makes compiled code irreducible, so only a loop that
            // yields gets one. A loop with a barrier is entered there.
            let outermost = flow.loops_around(around.header).nth(1).is_none();
            let has_barrier = features.barriers.any_in(around);
            points.entries[around.header] = budget.is_some() || (outermost && !has_barrier);
        }
        points.can_signal = can_signal(function);
        points
    }

    /// Every loop that may wait, in the order of their headers.
    pub fn wait_loops(&self) -> &[WaitLoop] {
        &self.wait_loops
    }

    /// The loop with this header, if it may wait.
    pub fn wait_loop(&self, header: Block) -> Option<WaitLoop> {
        self.by_header[header]
    }

    /// Whether a warp can move to compiled code at the start of this loop header.
    pub fn is_entry(&self, header: Block) -> bool {
        self.entries[header]
    }

    /// Whether lanes that start at a block may do something that another thread can see, before
    /// they exit or need their whole warp. If not, lanes that spin gain nothing by letting them
    /// run.
    pub fn can_signal(&self, block: Block) -> bool {
        self.can_signal[block]
    }
}

/// How a loop's budget follows from what its exits depend on, if it has exits.
fn budget(around: Loop, exits: Option<Dependence>, features: &Features) -> Option<u32> {
    // A loop with no way out may serve other threads for ever.
    let exits = exits.unwrap_or(Dependence {
        read: Some(around.header),
        poll: features.polls.any_in(around).then_some(around.header),
    });
    let inside = |block: Option<Block>| block >= Some(around.header);
    if !inside(exits.read) {
        return None;
    }
    let polls = features.polls.any_in(around);
    if (polls && inside(exits.poll)) || features.pauses.any_in(around) {
        return Some(POLLING_BUDGET);
    }
    let synchronises = features.fences.any_in(around) || features.barriers.any_in(around);
    Some(if polls || synchronises { SYNCHRONISING_BUDGET } else { LARGE_BUDGET })
}

/// Whether an operation is one of the ways in which threads look for each other's signals.
fn polls(op: Op) -> bool {
    match op {
        Op::Atomic(..) | Op::Special(Special::Clock) => true,
        Op::Load(access) => access.order.is_strong(),
        _ => false,
    }
}

/// Whether an operation's results may differ from one turn of a loop to the next, though its
/// operands do not. Local memory counts, since what a thread has seen may pass through it.
fn reads(op: Op) -> bool {
    match op {
        Op::Load(access) => access.space != Space::Param,
        Op::Routine(routine) => routine.effects().shares_state,
        Op::Barrier { .. } => true,
        _ => polls(op),
    }
}

/// The last blocks, in order, with a read and with a poll that a value may depend on. A loop is a
/// run of blocks, so a value that depends on nothing from its header on is none of the loop's news.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Dependence {
    read: Option<Block>,
    poll: Option<Block>,
}

impl Dependence {
    fn join(self, other: Dependence) -> Dependence {
        Dependence { read: self.read.max(other.read), poll: self.poll.max(other.poll) }
    }
}

/// A forward data-flow analysis. Control dependence is taken coarsely: whatever tells which way
/// lanes came depends on every earlier branch.
#[derive(Default)]
struct Dependences {
    values: SecondaryMap<Value, Dependence>,
    /// For each block, of all branches up to and including its own.
    branches: SecondaryMap<Block, Dependence>,
}

impl Dependences {
    fn new(function: &Function) -> Dependences {
        let mut dependences = Dependences::default();
        while dependences.sweep(function) {}
        dependences
    }

    /// Returns whether a loop carries something new back to its header.
    fn sweep(&mut self, function: &Function) -> bool {
        let mut changed = false;
        let mut branches = Dependence::default();
        for (block, data) in &function.blocks {
            for inst in &data.insts {
                let mut dependence = Dependence {
                    read: reads(inst.op).then_some(block),
                    poll: polls(inst.op).then_some(block),
                };
                // These see which lanes the branches have sent here.
                if matches!(inst.op, Op::ActiveMask | Op::Collective(_)) {
                    dependence = dependence.join(branches);
                }
                for &arg in &inst.args {
                    dependence = dependence.join(self.values[arg]);
                }
                for &result in &inst.results {
                    self.values[result] = dependence;
                }
            }
            if let Terminator::Branch(condition, _) = data.terminator {
                branches = branches.join(self.values[condition]);
            }
            self.branches[block] = branches;

            for edge in data.terminator.edges() {
                // A header has one way back, so its parameters tell of no choice within its loop.
                let leads_back = edge.to <= block;
                let choice = if leads_back { Dependence::default() } else { branches };
                for (&param, &arg) in function.blocks[edge.to].params.iter().zip(&edge.args) {
                    let old = self.values[param];
                    self.values[param] = old.join(self.values[arg]).join(choice);
                    changed |= leads_back && self.values[param] != old;
                }
            }
        }
        changed
    }
}

/// For the header of each loop that has a way out, what taking one depends on.
fn exit_dependences(
    function: &Function,
    flow: &Flow,
    dependences: &Dependences,
) -> SecondaryMap<Block, Option<Dependence>> {
    let mut exits: SecondaryMap<Block, Option<Dependence>> = SecondaryMap::new();
    for (block, data) in &function.blocks {
        let Terminator::Branch(condition, edges) = &data.terminator else { continue };
        let leaves = |around: &Loop| edges.iter().any(|edge| !around.contains(edge.to));
        for around in flow.loops_around(block).take_while(leaves) {
            // Other branches decide how often an exit is tested, unless each turn tests it once.
            let once_a_turn =
                flow.innermost(block) == Some(around) && flow.dominates(block, around.latch);
            let dependence = if once_a_turn {
                dependences.values[*condition]
            } else {
                dependences.branches[around.latch]
            };
            let so_far = exits[around.header].unwrap_or_default();
            exits[around.header] = Some(so_far.join(dependence));
        }
    }
    exits
}

/// How many of the blocks before each have some operation, so that a loop's answer takes no search.
struct RunningCount(Vec<u32>);

impl RunningCount {
    fn new(function: &Function, test: fn(Op) -> bool) -> RunningCount {
        let mut counts = vec![0];
        let mut count = 0;
        for data in function.blocks.values() {
            count += u32::from(data.insts.iter().any(|inst| test(inst.op)));
            counts.push(count);
        }
        RunningCount(counts)
    }

    fn any_in(&self, around: Loop) -> bool {
        self.0[around.latch.index() + 1] > self.0[around.header.index()]
    }
}

/// The operations that hint at what a loop is for.
struct Features {
    polls: RunningCount,
    pauses: RunningCount,
    fences: RunningCount,
    barriers: RunningCount,
}

impl Features {
    fn new(function: &Function) -> Features {
        Features {
            polls: RunningCount::new(function, polls),
            pauses: RunningCount::new(function, |op| op == Op::Pause),
            fences: RunningCount::new(function, |op| matches!(op, Op::Fence(..))),
            barriers: RunningCount::new(function, Op::is_barrier),
        }
    }
}

/// See [`YieldPoints::can_signal`]. One walk back does, as a loop is taken to signal.
fn can_signal(function: &Function) -> SecondaryMap<Block, bool> {
    let mut signals: SecondaryMap<Block, bool> = SecondaryMap::new();
    for (block, data) in function.blocks.iter().rev() {
        let names_all_lanes = |mask: Value| function.values.constant(mask) == Some(u32::MAX.into());
        let decided = data.insts.iter().find_map(|inst| match inst.op {
            op if op.is_barrier() => Some(false),
            Op::Collective(_) if names_all_lanes(inst.args[0]) => Some(false),
            Op::Store(_) | Op::Atomic(..) | Op::Collective(_) | Op::Trap(_) => Some(true),
            Op::Routine(_) if !inst.op.is_pure() => Some(true),
            _ => None,
        });
        let later = || data.successors().any(|to| to <= block || signals[to]);
        signals[block] = decided.unwrap_or_else(later);
    }
    signals
}
