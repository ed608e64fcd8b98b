//! Where a warp lets others run. Both engines take their yield points from here.
//!
//! A warp yields at every barrier and wait, and in every loop that may be waiting for another
//! thread. A loop may wait if a way out of it depends, through data or control, on something that
//! it reads from memory or from a clock. That test errs only towards waiting, so progress does not
//! rest on a guess: what the loop looks like decides no more than how soon it yields.

use rustc_hash::FxHashMap;

use super::{Flow, Loop};
use crate::{Block, EntityRef, Function, Op, SecondaryMap, Space, Special, Terminator, Value};

/// The budget of a loop that polls: enough turns for each lane to win a compare-and-swap.
const POLLING_BUDGET: u32 = 64;
/// The budget of a loop that plain loads steer, and that also polls or synchronises.
const SYNCHRONISING_BUDGET: u32 = 1 << 12;
/// The budget of any other loop that may wait. Most of these are searches.
const LARGE_BUDGET: u32 = 1 << 20;
/// Each loop is analysed by itself, so nested ones take quadratic time. Once this many times the
/// kernel's blocks have been visited, any other loop that reads is taken to wait.
const MAX_NESTING: usize = 16;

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
        let features = Features::new(function);
        let mut visits_left = MAX_NESTING * function.blocks.len();
        for around in loops {
            let mut steering = features.strongest_source(around);
            if steering != Source::Fixed
                && let Some(left) = visits_left.checked_sub(around.blocks().count())
            {
                visits_left = left;
                // A loop with no way out may serve other threads for ever.
                steering = Dependences::new(function, around).of_exits(flow).unwrap_or(steering);
            }
            let budget = features.budget(around, steering);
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

/// How freely other threads may change what a value is computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// Not at all.
    #[default]
    Fixed,
    /// It is read from memory. Local memory counts, as what a thread has seen may pass through it.
    Read,
    /// It is read in one of the ways in which threads look for each other's signals.
    Polled,
}

impl Source {
    /// What an operation's results depend on, beside its operands.
    fn of(op: Op) -> Source {
        match op {
            Op::Atomic(..) | Op::Special(Special::Clock) => Source::Polled,
            Op::Load(access) if access.order.is_strong() => Source::Polled,
            Op::Load(access) if access.space != Space::Param => Source::Read,
            Op::Routine(routine) if routine.effects().shares_state => Source::Read,
            Op::Barrier { .. } => Source::Read,
            _ => Source::Fixed,
        }
    }
}

/// Taint analysis of one loop: what its values depend on, of what it reads itself. Control
/// dependence is taken coarsely: whatever tells which way lanes came depends on every earlier
/// branch.
struct Dependences<'a> {
    function: &'a Function,
    around: Loop,
    /// Those that are not fixed.
    values: FxHashMap<Value, Source>,
    /// Of all the loop's branches.
    branches: Source,
}

impl<'a> Dependences<'a> {
    fn new(function: &'a Function, around: Loop) -> Self {
        let mut dependences =
            Dependences { function, around, values: FxHashMap::default(), branches: Source::Fixed };
        while dependences.sweep() {}
        dependences
    }

    fn of(&self, value: Value) -> Source {
        self.values.get(&value).copied().unwrap_or_default()
    }

    /// Returns whether that is news.
    fn raise(&mut self, value: Value, source: Source) -> bool {
        let is_news = source > self.of(value);
        if is_news {
            self.values.insert(value, source);
        }
        is_news
    }

    /// Returns whether something new is carried back to a header.
    fn sweep(&mut self) -> bool {
        let blocks = &self.function.blocks;
        let mut changed = false;
        self.branches = Source::Fixed;
        for block in self.around.blocks() {
            for inst in &blocks[block].insts {
                let operands = inst.args.iter().map(|&arg| self.of(arg));
                let mut source = operands.fold(Source::of(inst.op), Source::max);
                // These see which lanes the branches have sent here.
                if matches!(inst.op, Op::ActiveMask | Op::Collective(_)) {
                    source = source.max(self.branches);
                }
                for &result in &inst.results {
                    self.raise(result, source);
                }
            }
            if let Terminator::Branch(condition, _) = blocks[block].terminator {
                self.branches = self.branches.max(self.of(condition));
            }
            for edge in blocks[block].terminator.edges() {
                // A header has one way back, so its parameters tell of no choice within its loop.
                let leads_back = edge.to <= block;
                let choice = if leads_back { Source::Fixed } else { self.branches };
                for (&param, &arg) in blocks[edge.to].params.iter().zip(&edge.args) {
                    changed |= self.raise(param, self.of(arg).max(choice)) && leads_back;
                }
            }
        }
        changed
    }

    /// What leaving the loop depends on, if it has a way out.
    fn of_exits(&self, flow: &Flow) -> Option<Source> {
        let around = self.around;
        let of_exit = |block: Block| {
            let Terminator::Branch(condition, edges) = &self.function.blocks[block].terminator
            else {
                return None;
            };
            // Other branches decide how often an exit is tested, unless each turn tests it once.
            let once_a_turn =
                flow.innermost(block) == Some(around) && flow.dominates(block, around.latch);
            let source = if once_a_turn { self.of(*condition) } else { self.branches };
            edges.iter().any(|edge| !around.contains(edge.to)).then_some(source)
        };
        around.blocks().filter_map(of_exit).max()
    }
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
    reads: RunningCount,
    polls: RunningCount,
    pauses: RunningCount,
    fences: RunningCount,
    barriers: RunningCount,
}

impl Features {
    fn new(function: &Function) -> Features {
        Features {
            reads: RunningCount::new(function, |op| Source::of(op) == Source::Read),
            polls: RunningCount::new(function, |op| Source::of(op) == Source::Polled),
            pauses: RunningCount::new(function, |op| op == Op::Pause),
            fences: RunningCount::new(function, |op| matches!(op, Op::Fence(..))),
            barriers: RunningCount::new(function, Op::is_barrier),
        }
    }

    /// The most that anything in a loop can depend on.
    fn strongest_source(&self, around: Loop) -> Source {
        if self.polls.any_in(around) {
            Source::Polled
        } else if self.reads.any_in(around) {
            Source::Read
        } else {
            Source::Fixed
        }
    }

    /// The budget of a loop whose exits depend on `steering`, if it may wait.
    fn budget(&self, around: Loop, steering: Source) -> Option<u32> {
        let synchronises = [&self.polls, &self.fences, &self.barriers];
        match steering {
            Source::Fixed => None,
            Source::Polled => Some(POLLING_BUDGET),
            Source::Read if self.pauses.any_in(around) => Some(POLLING_BUDGET),
            Source::Read if synchronises.iter().any(|count| count.any_in(around)) => {
                Some(SYNCHRONISING_BUDGET)
            }
            Source::Read => Some(LARGE_BUDGET),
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
