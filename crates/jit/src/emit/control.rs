//! Control flow within a warp.
//!
//! Blocks run in their order, each with a mask of lanes that is never empty. Where nothing can wait
//! before an edge's target, the edge is a plain jump. Otherwise its lanes are added to those that
//! wait at the target, and control goes to the first block that may have any: each such block is
//! tested, and skipped with all that it dominates if empty. This is partial linearisation with
//! branches on empty masks (Moll and Hack, "Partial control-flow linearization").

use softwarp_ir::analysis::only_exits;
use softwarp_ir::{Block, Edge, EntityRef, Terminator, Type, Value};

use super::builder::{I32, IntOp, Label, LlvmValue, PTR, Predicate};
use super::values::Parts;
use super::{Emitter, Segment, field};
use crate::run::STOPPED;

/// LLVM's time is quadratic in the length of a basic block. So after this many of its instructions
/// comes a branch that it cannot remove: a test of the stop flag.
const MAX_BLOCK_LENGTH: u32 = 200;

/// The two ways into a block.
#[derive(Clone, Copy)]
pub(super) struct Labels {
    /// Where it runs.
    pub body: Label,
    /// Where it is tested for waiting lanes.
    pub test: Label,
}

impl Emitter<'_> {
    pub(super) fn block(&mut self, block: Block) {
        let plan = self.plan;
        if block != Block::ENTRY && only_exits(plan.function, block) {
            return;
        }
        self.place = (block, 0);
        self.segment = Segment::default();
        if plan.waits[block] {
            self.test_for_lanes(block);
        }
        if plan.yields.is_entry(block) {
            self.loop_entry(block);
        }
        self.start_block(block);
        if plan.flow.headed_by(block).is_some() {
            self.test_stop_flag();
        }
        if let Some(Ok(serial)) = plan.serial_loops.get(&block) {
            self.branch_to_serial_form(serial);
        }
        let data = &plan.function.blocks[block];
        for (index, inst) in data.insts.iter().enumerate() {
            self.place = (block, index);
            self.note_outside_read(inst);
            self.instruction(inst);
            if self.builder.block_length() > MAX_BLOCK_LENGTH {
                self.test_stop_flag();
            }
        }
        self.terminator(&data.terminator);
    }

    /// Runs a block if lanes wait at it, and else looks further on.
    fn test_for_lanes(&mut self, block: Block) {
        let Labels { body, test } = self.labels[block.index()];
        self.builder.switch_to_block(test);
        let waiting = self.waiting_at(block);
        let lanes = self.builder.load(I32, waiting);
        let any = self.builder.icmp_imm(Predicate::Ne, lanes, 0);
        let not_dominated = Block::new(self.plan.flow.last_dominated(block).index() + 1);
        let skip = self.first_test(Some(not_dominated));
        self.builder.branch(any, body, skip);
    }

    /// Makes the lanes that wait at a block the active ones, and defines its parameters.
    fn start_block(&mut self, block: Block) {
        let divergence = &self.plan.shapes.divergence;
        self.builder.switch_to_block(self.labels[block.index()].body);
        let waiting = self.waiting_at(block);
        self.mask = match divergence.others(block) {
            None => self.live(),
            Some(_) => self.builder.load(I32, waiting),
        };
        self.builder.store(LlvmValue::i32(0), waiting);
        for param in self.plan.carried_params(block) {
            let layout = self.layout(param);
            let phi_slots = self.phi_slots(param);
            let parts = self.read_variables(layout, &phi_slots);
            self.clear_variables(layout, &phi_slots, divergence.joins(block));
            self.define(param, parts);
        }
    }

    /// Makes sure that no loop outlasts a time limit, an interrupt or another thread's fault.
    pub(super) fn test_stop_flag(&mut self) {
        self.stop_unless_zero(|e| {
            let pointer = e.invariant(PTR, field!(stop));
            e.builder.load_as(I32, pointer, true)
        });
    }

    /// Returns [`STOPPED`] unless what `load` gives is 0.
    pub(super) fn stop_unless_zero(&mut self, load: impl FnOnce(&mut Self) -> LlvmValue) {
        let go_on = self.builder.create_block();
        let stopped = self.builder.create_block();
        let flag = load(self);
        let is_lowered = self.builder.icmp_imm(Predicate::Eq, flag, 0);
        self.builder.branch_likely(is_lowered, go_on, stopped);
        self.builder.switch_to_block(stopped);
        self.builder.ret(LlvmValue::i32(STOPPED));
        self.builder.switch_to_block(go_on);
    }

    fn terminator(&mut self, terminator: &Terminator) {
        let (block, _) = self.place;
        match terminator {
            Terminator::Jump(edge) => self.take(edge),
            Terminator::Branch(condition, edges) if self.plan.shapes.divergence.splits(block) => {
                self.split(*condition, edges)
            }
            Terminator::Branch(condition, edges) => {
                let condition = self.base(*condition, 0);
                let if_true = self.builder.create_block();
                let if_false = self.builder.create_block();
                self.builder.branch(condition, if_true, if_false);
                for (side, edge) in [if_true, if_false].into_iter().zip(edges) {
                    self.builder.switch_to_block(side);
                    self.cold_path(|emitter| emitter.take(edge));
                }
            }
            Terminator::Exit | Terminator::Return(_) => {
                self.retire(self.mask);
                self.run_next(&[]);
            }
        }
    }

    /// The variable with the lanes that wait at a block.
    pub(super) fn waiting_at(&mut self, block: Block) -> LlvmValue {
        let slot = self.slots.waiting[block].unwrap_or_else(|| self.variable(LlvmValue::i32(0)));
        self.slots.waiting[block] = Some(slot);
        slot
    }

    /// The variables that edges write a parameter to.
    pub(super) fn phi_slots(&mut self, param: Value) -> Vec<LlvmValue> {
        if self.slots.phis[param].is_empty() {
            let block = self.plan.defining_block[param].expect("a parameter is a block's");
            let blended = self.plan.shapes.divergence.joins(block);
            self.slots.phis[param] = self.variables(self.layout(param), blended);
        }
        self.slots.phis[param].clone()
    }

    /// The lanes that have not exited.
    pub(super) fn live(&mut self) -> LlvmValue {
        if self.plan.all_alive(self.place.0) {
            LlvmValue::i32(u32::MAX)
        } else {
            self.builder.load(I32, self.warp.live)
        }
    }

    /// Ends the threads of some lanes.
    pub(super) fn retire(&mut self, lanes: LlvmValue) {
        let others = self.builder.not(lanes);
        self.update(self.warp.live, IntOp::And, others);
    }

    /// Where to look for lanes, given that none wait before `first`.
    pub(super) fn first_test(&self, first: Option<Block>) -> Label {
        let block = first.and_then(|first| self.plan.waiting_from(first).next());
        block.map_or(self.warp.finished, |block| self.labels[block.index()].test)
    }

    /// Goes on with the earliest waiting lanes, some of which have just taken `edges`.
    fn run_next(&mut self, edges: &[Edge]) {
        let (block, _) = self.place;
        let targets = edges.iter().map(|edge| edge.to);
        let ahead = targets.filter(|&to| to > block && !only_exits(self.plan.function, to));
        let others = self.plan.shapes.divergence.others(block).map(|(first, _)| first);
        self.builder.jump(self.first_test(ahead.chain(others).min()));
    }

    /// All active lanes take an edge.
    fn take(&mut self, edge: &Edge) {
        let (block, _) = self.place;
        self.deliver(edge, self.mask);
        if edge.to <= block {
            return self.repeat(edge.to);
        }
        if let Some(wait_loop) = self.plan.yields.wait_loop(edge.to) {
            self.enter_wait_loop(wait_loop);
        }
        if !only_exits(self.plan.function, edge.to) && self.plan.goes_straight(block, edge.to) {
            self.builder.jump(self.labels[edge.to.index()].body);
        } else {
            self.run_next(std::slice::from_ref(edge));
        }
    }

    /// Starts the next turn of a loop, for the lanes that have been sent to its header.
    pub(super) fn repeat(&mut self, header: Block) {
        if let Some(wait_loop) = self.plan.yields.wait_loop(header) {
            self.count_turn(header, wait_loop);
        }
        self.builder.jump(self.labels[header.index()].body);
    }

    /// A divergent branch: each edge gets its share of the active lanes, which may be none.
    fn split(&mut self, condition: Value, edges: &[Edge; 2]) {
        let (block, _) = self.place;
        let holds = self.bits(condition);
        let taken = self.builder.and(self.mask, holds);
        let not_taken = self.builder.xor(self.mask, taken);
        let shares = || edges.iter().zip([taken, not_taken]);

        for (edge, lanes) in shares().filter(|(edge, _)| edge.to > block) {
            let leaves_loop = self.plan.flow.outermost_left(block, edge.to).is_some();
            if leaves_loop && !edge.args.is_empty() {
                // Most turns lose no lane, and can skip the blends.
                let some = self.builder.create_block();
                let after = self.builder.create_block();
                let is_empty = self.builder.icmp_imm(Predicate::Eq, lanes, 0);
                self.builder.branch(is_empty, after, some);
                self.builder.switch_to_block(some);
                self.cold_path(|emitter| emitter.deliver(edge, lanes));
                self.builder.jump(after);
                self.builder.switch_to_block(after);
            } else {
                self.deliver(edge, lanes);
            }
        }
        // A loop goes round for as long as any lane does.
        if let Some((edge, lanes)) = shares().find(|(edge, _)| edge.to <= block) {
            let again = self.builder.create_block();
            let done = self.builder.create_block();
            let any = self.builder.icmp_imm(Predicate::Ne, lanes, 0);
            self.builder.branch(any, again, done);
            self.builder.switch_to_block(again);
            self.cold_path(|emitter| emitter.deliver(edge, lanes));
            self.repeat(edge.to);
            self.builder.switch_to_block(done);
        }
        self.run_next(edges);
    }

    /// Passes an edge's arguments, and adds `lanes` to those that wait at its target.
    fn deliver(&mut self, edge: &Edge, lanes: LlvmValue) {
        let plan = self.plan;
        let (block, _) = self.place;
        if only_exits(plan.function, edge.to) {
            return self.retire(lanes);
        }
        // The first edge to a join finds no lanes there, unless a loop can take it again.
        let sources = &plan.flow.predecessors[edge.to];
        let comes_first = sources[0] == block
            && sources.get(1) != Some(&block)
            && plan.flow.outermost_left(block, edge.to).is_none();
        let blends = plan.shapes.divergence.joins(edge.to) && !comes_first;

        let params = &plan.function.blocks[edge.to].params;
        let args = params.iter().zip(&edge.args);
        let carried = args.filter(|&(&param, _)| !plan.tensors.in_place[param]);
        let args = carried.map(|(&param, &arg)| self.reshaped(arg, plan.layout(param))).collect();
        self.send(edge.to, lanes, args, blends);
        self.deliver_in_place(edge);
    }

    /// Makes `lanes` wait at a block, with these parts for its parameters. `blends` says that other
    /// lanes may be waiting there already.
    pub(super) fn send(&mut self, to: Block, lanes: LlvmValue, args: Vec<Parts>, blends: bool) {
        let mut flags = None;
        for (param, mut parts) in self.plan.carried_params(to).zip(args) {
            let layout = self.layout(param);
            let phi_slots = self.phi_slots(param);
            if blends {
                // A join's parameters are varying, and so have one part.
                let old = self.read_variables(layout, &phi_slots)[0];
                parts[0] = if layout.ty == Type::Pred {
                    let others = self.builder.not(lanes);
                    let kept = self.builder.and(old, others);
                    let new = self.builder.and(parts[0], lanes);
                    self.builder.or(kept, new)
                } else {
                    let flags = *flags.get_or_insert_with(|| self.flags(lanes));
                    self.builder.select(flags, parts[0], old)
                };
            }
            self.write_variables(&phi_slots, &parts);
        }
        let waiting = self.waiting_at(to);
        if blends {
            self.update(waiting, IntOp::Or, lanes);
        } else {
            self.builder.store(lanes, waiting);
        }
    }
}
