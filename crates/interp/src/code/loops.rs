//! A kernel's loops, and how likely each is to be waiting for another thread.
//!
//! Each turn round a loop costs the lanes some of their patience, and when that is gone they yield. A loop that cannot
//! be waiting costs nothing, so its warp stays in lockstep however long it runs.

use softwarp_ir::{
    Block, EntityRef, Function, Op, SecondaryMap, Space, Special, Terminator, Value,
};

/// What lanes can spend before they yield.
pub(crate) const PATIENCE: u32 = 1 << 22;
/// 64 turns: enough for all lanes of a warp to win a compare-and-swap.
const POLLING: u32 = PATIENCE / 64;
/// The loop's course depends on plain loads, and it synchronises.
const SYNCHRONISING: u32 = PATIENCE / 4096;

/// How freely other threads may change a value's sources.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    #[default]
    Fixed,
    Memory,
    Polled,
}

fn source(op: Op) -> Source {
    match op {
        Op::Atomic(..) | Op::Special(Special::Clock) => Source::Polled,
        Op::Load(access) if access.order.is_strong() => Source::Polled,
        Op::Load(access) if access.space != Space::Param => Source::Memory,
        Op::Routine(routine) if routine.effects().shares_state => Source::Memory,
        Op::Barrier { .. } => Source::Memory,
        _ => Source::Fixed,
    }
}

/// The loops of a function, as (header, latch), in the order of their latches.
pub(super) fn find(body: &Function) -> Vec<(Block, Block)> {
    let back = |(latch, data): (Block, &softwarp_ir::BlockData)| {
        Some((data.successors().find(|&to| to <= latch)?, latch))
    };
    body.blocks.iter().filter_map(back).collect()
}

/// The cost of a turn round each loop, by its latch.
pub(super) fn costs(body: &Function, loops: &[(Block, Block)]) -> SecondaryMap<Block, u32> {
    let sources = sources(body);
    // How many of the blocks before each have a property, so that a loop's answer is one subtraction.
    let mut before = vec![[0_u32; 6]];
    for block in body.blocks.values() {
        let steered = match block.terminator {
            Terminator::Branch(condition, _) => sources[condition],
            _ => Source::Fixed,
        };
        let reads = block.insts.iter().map(|inst| source(inst.op)).max().unwrap_or_default();
        let has = |test: fn(Op) -> bool| block.insts.iter().any(|inst| test(inst.op));
        let facts = [
            steered >= Source::Memory,
            steered == Source::Polled,
            reads >= Source::Memory,
            reads == Source::Polled,
            has(|op| op == Op::Pause),
            has(|op| matches!(op, Op::Fence(..) | Op::Barrier { .. })),
        ];
        let counts = before[before.len() - 1];
        before.push(std::array::from_fn(|fact| counts[fact] + u32::from(facts[fact])));
    }
    let mut costs = SecondaryMap::new();
    for &(header, latch) in loops {
        let [steered, steered_by_poll, reads, polls, pauses, synchronises] =
            std::array::from_fn(|fact| {
                before[latch.index() + 1][fact] > before[header.index()][fact]
            });
        costs[latch] = match () {
            () if pauses || (steered_by_poll && polls) => POLLING,
            () if steered && (polls || (reads && synchronises)) => SYNCHRONISING,
            () => u32::from(steered && reads),
        };
    }
    costs
}

/// For each value, the most changeable thing that it is computed from.
fn sources(body: &Function) -> SecondaryMap<Value, Source> {
    let mut users: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    let mut raised = Vec::new();
    for block in body.blocks.values() {
        for inst in &block.insts {
            inst.args.iter().for_each(|&arg| users[arg].extend(&inst.results));
            raised.extend(inst.results.iter().map(|&result| (result, source(inst.op))));
        }
        for edge in block.terminator.edges() {
            edge.args
                .iter()
                .zip(&body.blocks[edge.to].params)
                .for_each(|(&arg, &param)| users[arg].push(param));
        }
    }
    let mut sources = SecondaryMap::new();
    while let Some((value, source)) = raised.pop() {
        if source > sources[value] {
            sources[value] = source;
            raised.extend(users[value].iter().map(|&user| (user, source)));
        }
    }
    sources
}
