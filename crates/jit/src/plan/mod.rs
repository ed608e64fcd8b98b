//! What the emitter must know of a whole kernel before it writes the first block.

pub mod access;

use crate::layout::ValueLayout;
use crate::target::Target;
use rustc_hash::FxHashSet;
use softwarp_ir::analysis::{
    Bound, Flow, Geometry, Liveness, Loop, Shape, Shapes, defining_blocks, only_exits,
};
use softwarp_ir::{
    Atomic, Barrier, Binary, Block, EntityRef, Function, Inst, Kernel, Op, SecondaryMap, Space,
    Special, Terminator, Value,
};

/// The analyses of a kernel that is specialised for one geometry.
pub struct Plan<'a> {
    pub kernel: &'a Kernel,
    pub function: &'a Function,
    pub geometry: Geometry,
    pub target: Target,
    pub flow: Flow,
    pub shapes: Shapes,
    pub liveness: Liveness,
    /// The block that defines each value.
    pub defining_block: SecondaryMap<Value, Option<Block>>,
    /// The instruction that does.
    pub definitions: SecondaryMap<Value, Option<&'a Inst>>,
    /// The values that something reads.
    pub used: SecondaryMap<Value, bool>,
    /// Those that another block reads.
    pub exported: SecondaryMap<Value, bool>,
    /// Those that are live at a barrier, and so are kept in the warp's frame.
    pub resident: SecondaryMap<Value, bool>,
    /// The blocks at which lanes may wait while others run.
    pub waits: SecondaryMap<Block, bool>,
    /// The barriers that are compiled, as a block and an index.
    pub barriers: Vec<(Block, usize)>,
    /// The first block after which some of a warp's lanes may have exited and others not.
    first_partial_exit: Option<Block>,
}

impl<'a> Plan<'a> {
    pub fn new(kernel: &'a Kernel, geometry: Geometry, target: Target) -> Plan<'a> {
        let (function, flow) = (&kernel.body, Flow::new(&kernel.body));
        let (definitions, used, exported, resident, waits, barriers, first_partial_exit) =
            Default::default();
        let mut plan = Plan {
            shapes: Shapes::new(kernel, &flow, Some(geometry)),
            liveness: Liveness::new(function),
            defining_block: defining_blocks(function),
            target,
            kernel,
            function,
            geometry,
            flow,
            definitions,
            used,
            exported,
            resident,
            waits,
            barriers,
            first_partial_exit,
        };
        for (block, data) in &function.blocks {
            data.uses().for_each(|value| plan.used[value] = true);
            plan.liveness.live_in(block).iter().for_each(|&value| plan.exported[value] = true);
            for (index, inst) in data.insts.iter().enumerate() {
                inst.results.iter().for_each(|&result| plan.definitions[result] = Some(inst));
                if plan.whole_block_barrier(inst).is_some() {
                    plan.barriers.push((block, index));
                }
            }
            if plan.barriers.last().is_some_and(|&(at, _)| at == block) {
                plan.find_residents(block);
            }
            for to in data.successors().filter(|&to| to > block && !only_exits(function, to)) {
                plan.waits[to] |= !plan.goes_straight(block, to);
            }
            let divergence = &plan.shapes.divergence;
            let exits = data.terminator == Terminator::Exit
                || data.successors().any(|to| only_exits(function, to));
            if exits && (divergence.splits(block) || divergence.others(block).is_some()) {
                plan.first_partial_exit.get_or_insert(block);
            }
        }
        plan
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes.of(&self.function.values, value)
    }

    pub fn bound(&self, value: Value) -> Bound {
        self.shapes.bounds.of(&self.function.values, value)
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        self.function.values.constant(value)
    }

    pub fn layout(&self, value: Value) -> ValueLayout {
        ValueLayout {
            ty: self.function.values.ty(value),
            shape: self.shape(value),
            row: self.geometry.row(),
        }
    }

    /// Marks the values that are live at any barrier of a block, in one walk back.
    fn find_residents(&mut self, block: Block) {
        let data = &self.function.blocks[block];
        let mut unmarked: FxHashSet<Value> =
            self.liveness.before(self.function, block, data.insts.len()).into_iter().collect();
        for inst in data.insts.iter().rev() {
            inst.results.iter().for_each(|result| _ = unmarked.remove(result));
            unmarked.extend(
                inst.args.iter().filter(|&&arg| self.function.values.constant(arg).is_none()),
            );
            if self.whole_block_barrier(inst).is_some() {
                std::mem::take(&mut unmarked)
                    .into_iter()
                    .for_each(|value| self.resident[value] = true);
            }
        }
    }

    /// The number of a barrier that waits for all of the block, and whether it names the count. No other is compiled.
    pub fn whole_block_barrier(&self, inst: &Inst) -> Option<(u32, bool)> {
        let Op::Barrier { kind: Barrier::Sync | Barrier::Count, .. } = inst.op else { return None };
        let (id, threads) = (
            self.function.values.constant(inst.args[0])?,
            self.function.values.constant(inst.args[1])?,
        );
        let whole =
            threads == 0 || threads == u64::from(self.geometry.threads().next_multiple_of(32));
        (id < 16 && whole).then_some((id as u32, threads != 0))
    }

    /// What the edges that lead forward pass to a parameter.
    pub fn sources(&self, param: Value) -> impl Iterator<Item = Value> + '_ {
        self.defining_block[param].into_iter().flat_map(move |block| {
            let index = self.function.blocks[block].params.iter().position(|&other| other == param);
            let forward = self.flow.predecessors[block].iter().filter(move |&&from| from < block);
            let edges = forward.flat_map(|&from| self.function.blocks[from].terminator.edges());
            edges
                .filter(move |edge| edge.to == block)
                .filter_map(move |edge| Some(edge.args[index?]))
        })
    }

    /// Whether the lanes that take a forward edge are the next to run, and alone.
    pub fn goes_straight(&self, from: Block, to: Block) -> bool {
        let divergence = &self.shapes.divergence;
        !divergence.splits(from) && divergence.others(from).is_none_or(|(first, _)| to < first)
    }

    /// The last block that can have run when this one starts, if any.
    fn latest_before(&self, block: Block) -> Option<Block> {
        let outermost = self.flow.loops_around(block).last();
        outermost.map(|around| around.latch).or(block.index().checked_sub(1).map(Block::new))
    }

    /// Whether no lane of a warp is missing or has exited when the block runs.
    pub fn all_alive(&self, block: Block) -> bool {
        self.geometry.threads().is_multiple_of(32)
            && self.first_partial_exit.is_none_or(|exit| Some(exit) > self.latest_before(block))
    }

    /// The blocks from `first` on at which lanes may be waiting, given that none wait before it and it has not run.
    pub fn waiting_from(&self, first: Block) -> impl Iterator<Item = Block> + '_ {
        let valid = |block: Block| self.function.blocks.is_valid(block).then_some(block);
        let after =
            move |&block: &Block| valid(Block::new(self.flow.last_dominated(block).index() + 1));
        std::iter::successors(valid(first), after).filter(|&block| self.waits[block])
    }

    /// Whether a loop may be waiting for another thread: it polls, and what it sees may decide a branch.
    pub fn may_spin(&self, around: Loop) -> bool {
        let blocks = || around.blocks().map(|block| &self.function.blocks[block]);
        let insts = || blocks().flat_map(|data| &data.insts);
        let stores = insts()
            .any(|inst| matches!(inst.op, Op::Store(access) if access.space != Space::Local));
        let invariant =
            |value: Value| self.defining_block[value].is_none_or(|home| !around.contains(home));
        let polls = |inst: &Inst| match inst.op {
            Op::Load(access) if access.order.is_strong() => true,
            Op::Load(access) => {
                !stores
                    && !matches!(access.space, Space::Local | Space::Param)
                    && invariant(inst.args[0])
            }
            // Taking the next ticket is progress.
            Op::Atomic(Atomic::Integer(Binary::Add), _) => {
                self.function.values.constant(inst.args[1]).is_none_or(|step| step == 0)
            }
            Op::Atomic(..) | Op::Special(Special::Clock) => true,
            _ => false,
        };
        let mut seen: FxHashSet<Value> = insts()
            .filter(|inst| polls(inst))
            .flat_map(|inst| inst.results.iter().copied())
            .filter(|&value| self.used[value])
            .collect();
        if insts().any(|inst| inst.op == Op::Pause) {
            return true;
        }
        let mut known = 0;
        while seen.len() > known {
            known = seen.len();
            for data in blocks() {
                for inst in &data.insts {
                    if inst.args.iter().any(|arg| seen.contains(arg)) {
                        // What a thread has seen may come back to a branch through its own or its block's memory.
                        if matches!(inst.op, Op::Store(access) if access.space != Space::Global && !access.order.is_strong())
                        {
                            return true;
                        }
                        seen.extend(&inst.results);
                    }
                }
                if matches!(data.terminator, Terminator::Branch(condition, _) if seen.contains(&condition))
                {
                    return true;
                }
                for edge in data.terminator.edges() {
                    for (&param, arg) in self.function.blocks[edge.to].params.iter().zip(&edge.args)
                    {
                        if seen.contains(arg) {
                            seen.insert(param);
                        }
                    }
                }
            }
        }
        false
    }
}
