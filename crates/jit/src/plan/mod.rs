//! What the emitter must know of a whole kernel before it writes the first block.

pub mod access;
pub mod advice;
mod irregularity;
pub mod serial;
pub mod tensor;

use crate::layout::ValueLayout;
use crate::target::Target;
use irregularity::Irregularity;
use rustc_hash::{FxHashMap, FxHashSet};
use serial::{Obstacle, SerialLoop};
use softwarp_ir::analysis::{
    Bound, Flow, Geometry, Liveness, Shape, Shapes, YieldPoints, defining_blocks, only_exits,
};
use softwarp_ir::{
    Barrier, Binary, Block, EntityRef, Float, Function, Inst, Kernel, Op, SecondaryMap, Space,
    Terminator, Type, Unary, Value,
};
use softwarp_machine::{BARRIERS, WARP};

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
    /// Those that are operands of arithmetic on vectors.
    pub feeds_vectors: SecondaryMap<Value, bool>,
    /// Those that are kept in the warp's frame from when they are defined.
    pub resident: SecondaryMap<Value, bool>,
    /// The blocks at which lanes may wait while others run.
    pub waits: SecondaryMap<Block, bool>,
    pub yields: YieldPoints,
    /// The blocks that have a barrier which [`Plan::cta_barrier`] accepts.
    pub cta_barriers: Vec<Block>,
    pub tensors: tensor::TensorPlan,
    pub irregularity: Irregularity,
    /// By header, for the loops that would gain by a serial form: it, or why there is none.
    pub serial_loops: FxHashMap<Block, Result<SerialLoop, Obstacle>>,
    /// The first block after which some of a warp's lanes may have exited and others not.
    first_partial_exit: Option<Block>,
}

impl<'a> Plan<'a> {
    pub fn new(kernel: &'a Kernel, geometry: Geometry, target: Target) -> Plan<'a> {
        let function = &kernel.body;
        let flow = Flow::new(function);
        let mut plan = Plan {
            kernel,
            function,
            geometry,
            target,
            shapes: Shapes::new(kernel, &flow, Some(geometry)),
            liveness: Liveness::new(function),
            yields: YieldPoints::new(function, &flow),
            flow,
            defining_block: defining_blocks(function),
            definitions: SecondaryMap::new(),
            used: SecondaryMap::new(),
            exported: SecondaryMap::new(),
            feeds_vectors: SecondaryMap::new(),
            resident: SecondaryMap::new(),
            waits: SecondaryMap::new(),
            cta_barriers: Vec::new(),
            tensors: Default::default(),
            irregularity: Irregularity::default(),
            serial_loops: FxHashMap::default(),
            first_partial_exit: None,
        };
        for block in function.blocks.keys() {
            plan.study_values(block);
            plan.study_control(block);
        }
        plan.irregularity = Irregularity::new(&plan);
        plan.add_serial_forms();
        plan.place_tensors();
        plan.limit_loop_entries();
        plan
    }

    fn add_serial_forms(&mut self) {
        for (around, choice) in serial::choose(self) {
            // Each lane waits at its exit until the others have had their turns.
            for &exit in choice.iter().flat_map(|serial| &serial.exits) {
                self.waits[exit] |= !only_exits(self.function, exit);
            }
            self.serial_loops.insert(around.header, choice);
        }
    }

    /// Notes the definitions and uses in a block, and where its values must be kept.
    fn study_values(&mut self, block: Block) {
        let data = &self.function.blocks[block];
        for value in data.uses() {
            self.used[value] = true;
        }
        for &value in self.liveness.live_in(block) {
            self.exported[value] = true;
        }
        for inst in &data.insts {
            for &result in &inst.results {
                self.definitions[result] = Some(inst);
            }
            if inst.op.is_pure() && self.shape(inst.results[0]) == Shape::Varying {
                for &arg in &inst.args {
                    self.feeds_vectors[arg] = true;
                }
            }
        }
        if data.insts.iter().any(|inst| self.cta_barrier(inst).is_some()) {
            self.cta_barriers.push(block);
        }
        if data.insts.iter().any(|inst| inst.op.yields()) {
            self.find_residents(block);
        }
    }

    /// Notes where a block's lanes may have to wait, and whether it lets only some of them exit.
    fn study_control(&mut self, block: Block) {
        let data = &self.function.blocks[block];
        let mut exits = data.terminator == Terminator::Exit;
        for to in data.successors() {
            if only_exits(self.function, to) {
                exits = true;
            } else if to > block && !self.goes_straight(block, to) {
                self.waits[to] = true;
            }
        }
        if exits && (self.shapes.divergence.splits(block) || !self.is_whole(block)) {
            self.first_partial_exit.get_or_insert(block);
        }
    }

    /// Each entry into a loop has code to load the values that live through it, also those of lanes
    /// that wait elsewhere. Past one load for every few of the kernel's instructions, such values
    /// are made resident instead, so that compile time grows no faster than the kernel.
    fn limit_loop_entries(&mut self) {
        const FREE_LOADS: usize = 64;
        const INSTRUCTIONS_FOR_A_LOAD: usize = 4;
        let mut loads_left = FREE_LOADS + self.function.size() / INSTRUCTIONS_FOR_A_LOAD;
        for header in self.function.blocks.keys().filter(|&block| self.yields.is_entry(block)) {
            let blocks = self.waiting_blocks(header).into_iter().chain([header]);
            let live = blocks.flat_map(|block| self.liveness.live_in(block)).copied();
            let loaded: FxHashSet<Value> = live.filter(|&value| !self.resident[value]).collect();
            match loads_left.checked_sub(loaded.len()) {
                Some(left) => loads_left = left,
                None => {
                    for value in loaded {
                        self.resident[value] = true;
                    }
                }
            }
        }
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

    /// Whether LLVM has good code for a pure instruction. Rust does the others.
    pub fn is_inline(&self, inst: &Inst, on_vectors: bool) -> bool {
        use Binary::*;
        match inst.op {
            Op::Binary(DivS | DivU | RemS | RemU | MulHighS | MulHighU) => {
                !on_vectors || self.layout(inst.args[0]).ty == Type::B32
            }
            Op::Float { op: Float::Fma, .. } | Op::Unary(Unary::FRsqrt) => self.target.has_fma,
            Op::Unary(Unary::FRound(_)) => self.target.has_rounding,
            Op::Unary(Unary::FromHalf | Unary::ToHalf) => self.target.has_half_conversion,
            _ => true,
        }
    }

    /// Whether an access is best tried as a global one. A generic address that was made from a
    /// shared or local one is known by its bounds, which lie in the windows.
    pub fn is_global(&self, space: Space, address: Value) -> bool {
        let below_windows = (Space::Shared.window() / 2) as i64;
        match space {
            Space::Global => true,
            Space::Generic => self.bound(address).low < below_windows,
            _ => false,
        }
    }

    /// Marks the values that are live where any instruction of a block yields, in one walk back.
    fn find_residents(&mut self, block: Block) {
        let data = &self.function.blocks[block];
        let live_out = self.liveness.before(self.function, block, data.insts.len());
        // The values that are live at the instruction at hand, less those that are marked already.
        let mut unmarked: FxHashSet<Value> = live_out.into_iter().collect();
        for inst in data.insts.iter().rev() {
            for result in &inst.results {
                unmarked.remove(result);
            }
            if inst.op.yields() {
                for value in unmarked.drain() {
                    self.resident[value] = true;
                }
            }
            unmarked.extend(inst.args.iter().filter(|&&arg| self.constant(arg).is_none()));
        }
    }

    /// The number and the count of threads of a barrier that waits for the whole CTA, which the
    /// loop over warps can release without the scheduler.
    pub fn cta_barrier(&self, inst: &Inst) -> Option<[u32; 2]> {
        let Op::Barrier { kind: Barrier::Sync | Barrier::Count, .. } = inst.op else { return None };
        let id = self.constant(inst.args[0])? as u32;
        let threads = self.constant(inst.args[1])? as u32;
        let is_whole =
            threads == 0 || threads == self.geometry.threads().next_multiple_of(WARP as u32);
        (id < BARRIERS && is_whole).then_some([id, threads])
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

    /// What a loop's latch passes to a parameter of its header.
    pub fn next_value(&self, param: Value) -> Option<Value> {
        let around = self.flow.headed_by(self.defining_block[param]?)?;
        let blocks = &self.function.blocks;
        let index = blocks[around.header].params.iter().position(|&other| other == param)?;
        let edges = blocks[around.latch].terminator.edges();
        Some(edges.iter().find(|edge| edge.to == around.header)?.args[index])
    }

    /// Whether no lanes wait elsewhere while a block runs. They could need a value that is not
    /// live in the block.
    pub fn is_whole(&self, block: Block) -> bool {
        self.shapes.divergence.others(block).is_none()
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
        self.geometry.threads().is_multiple_of(WARP as u32)
            && self.first_partial_exit.is_none_or(|exit| Some(exit) > self.latest_before(block))
    }

    /// The blocks at which other lanes may wait while this one runs.
    pub fn waiting_blocks(&self, block: Block) -> Vec<Block> {
        let Some((_, last)) = self.shapes.divergence.others(block) else { return Vec::new() };
        let later = self.waiting_from(Block::new(block.index() + 1));
        later.take_while(|&at| at <= last).collect()
    }

    /// The blocks from `first` on at which lanes may be waiting, given that none wait before it and
    /// it has not run.
    pub fn waiting_from(&self, first: Block) -> impl Iterator<Item = Block> + '_ {
        let valid = |block: Block| self.function.blocks.is_valid(block).then_some(block);
        let after =
            move |&block: &Block| valid(Block::new(self.flow.last_dominated(block).index() + 1));
        std::iter::successors(valid(first), after).filter(|&block| self.waits[block])
    }
}
