//! Control flow within a warp.
//!
//! Blocks run in their order, each with a mask of lanes that is never empty. Where nothing can wait before an edge's
//! target, the edge is a plain jump. Otherwise its lanes are added to those that wait at the target, and control goes
//! to the first block that may have any: each such block is tested, and skipped with all that it dominates if empty.

use super::builder::{I32, Label, LlvmValue, PTR, Predicate};
use super::values::Parts;
use super::{Emitter, Segment, field};
use crate::run::STOPPED;
use softwarp_ir::analysis::only_exits;
use softwarp_ir::{Block, Edge, EntityRef, Terminator, Type, Value};

/// A loop that may spin goes round this often before its block is handed to the interpreter, which lets others run.
const SPINS: u32 = 1024;

impl Emitter<'_> {
    pub(super) fn block(&mut self, block: Block) {
        let (plan, (body, test)) = (self.plan, self.labels[block.index()]);
        if block != Block::ENTRY && only_exits(plan.function, block) {
            return;
        }
        let waiting = self.waiting_at(block);
        if plan.waits[block] {
            self.builder.switch_to_block(test);
            let lanes = self.builder.load(I32, waiting);
            let any = self.builder.icmp_imm(Predicate::Ne, lanes, 0);
            let next =
                self.first_test(Some(Block::new(plan.flow.last_dominated(block).index() + 1)));
            self.builder.branch(any, body, next);
        }
        self.builder.switch_to_block(body);
        (self.place, self.segment) = ((block, 0), Segment::default());
        self.mask = match plan.shapes.divergence.others(block) {
            None => self.live(),
            Some(_) => self.builder.load(I32, waiting),
        };
        self.builder.store(LlvmValue::i32(0), waiting);
        let data = &plan.function.blocks[block];
        for &param in &data.params {
            let (layout, phi_slots) = (self.layout(param), self.phi_slots(param));
            let parts = self.read_variables(layout, &phi_slots);
            self.clear_variables(layout, &phi_slots, plan.shapes.divergence.joins(block));
            self.define(param, parts);
        }
        if plan.flow.headed_by(block).is_some() {
            self.start_iteration(block);
        }
        for (index, inst) in data.insts.iter().enumerate() {
            self.place = (block, index);
            self.instruction(inst);
        }
        let mask = self.mask;
        match &data.terminator {
            Terminator::Jump(edge) => self.take(edge),
            Terminator::Branch(condition, edges) if plan.shapes.divergence.splits(block) => {
                self.split(*condition, edges)
            }
            Terminator::Branch(condition, edges) => {
                let (condition, sides) = (
                    self.base(*condition, 0),
                    [self.builder.create_block(), self.builder.create_block()],
                );
                self.builder.branch(condition, sides[0], sides[1]);
                for (side, edge) in sides.into_iter().zip(edges) {
                    self.builder.switch_to_block(side);
                    self.cold_path(|e| e.take(edge));
                }
            }
            Terminator::Exit | Terminator::Return(_) => {
                self.retire(mask);
                self.run_next(&[]);
            }
        }
    }

    pub(super) fn waiting_at(&mut self, block: Block) -> LlvmValue {
        let slot = self.slots.waiting[block].unwrap_or_else(|| self.variable(LlvmValue::i32(0)));
        *self.slots.waiting[block].insert(slot)
    }

    pub(super) fn phi_slots(&mut self, param: Value) -> Vec<LlvmValue> {
        if self.slots.phis[param].is_empty() {
            let blended = self.plan.defining_block[param]
                .is_some_and(|block| self.plan.shapes.divergence.joins(block));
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

    fn retire(&mut self, lanes: LlvmValue) {
        let (live, others) = (self.builder.load(I32, self.warp.live), self.builder.not(lanes));
        let rest = self.builder.and(live, others);
        self.builder.store(rest, self.warp.live);
    }

    /// Where to look for lanes, given that none wait before `first`.
    fn first_test(&self, first: Option<Block>) -> Label {
        let block = first.and_then(|first| self.plan.waiting_from(first).next());
        block.map_or(self.warp.finished, |block| self.labels[block.index()].1)
    }

    /// Goes on with the earliest waiting lanes, some of which have just taken `edges`.
    fn run_next(&mut self, edges: &[Edge]) {
        let (plan, block) = (self.plan, self.place.0);
        let targets = edges
            .iter()
            .map(|edge| edge.to)
            .filter(|&to| to > block && !only_exits(plan.function, to));
        let others = plan.shapes.divergence.others(block).map(|(first, _)| first);
        self.builder.jump(self.first_test(targets.chain(others).min()));
    }

    /// All active lanes take an edge.
    fn take(&mut self, edge: &Edge) {
        let (block, mask) = (self.place.0, self.mask);
        self.deliver(edge, mask);
        if !only_exits(self.plan.function, edge.to)
            && (edge.to <= block || self.plan.goes_straight(block, edge.to))
        {
            if edge.to > block
                && let Some(counter) = self.spin_counter(edge.to)
            {
                self.builder.store(LlvmValue::i32(SPINS), counter);
            }
            return self.builder.jump(self.labels[edge.to.index()].0);
        }
        self.run_next(std::slice::from_ref(edge));
    }

    fn split(&mut self, condition: Value, edges: &[Edge; 2]) {
        let (block, mask, bits) = (self.place.0, self.mask, self.bits(condition));
        let taken = self.builder.and(mask, bits);
        let lanes = [taken, self.builder.xor(mask, taken)];
        for (edge, lanes) in edges.iter().zip(lanes).filter(|(edge, _)| edge.to > block) {
            if self.plan.flow.outermost_left(block, edge.to).is_some() && !edge.args.is_empty() {
                // Most iterations lose no lane.
                let none = self.builder.icmp_imm(Predicate::Eq, lanes, 0);
                let (some, after) = (self.builder.create_block(), self.builder.create_block());
                self.builder.branch(none, after, some);
                self.builder.switch_to_block(some);
                self.cold_path(|e| e.deliver(edge, lanes));
                self.builder.jump(after);
                self.builder.switch_to_block(after);
            } else {
                self.deliver(edge, lanes);
            }
        }
        if let Some((edge, lanes)) = edges.iter().zip(lanes).find(|(edge, _)| edge.to <= block) {
            let (any, again, done) = (
                self.builder.icmp_imm(Predicate::Ne, lanes, 0),
                self.builder.create_block(),
                self.builder.create_block(),
            );
            self.builder.branch(any, again, done);
            self.builder.switch_to_block(again);
            self.cold_path(|e| e.deliver(edge, lanes));
            self.builder.jump(self.labels[edge.to.index()].0);
            self.builder.switch_to_block(done);
        }
        self.run_next(edges);
    }

    /// Passes an edge's arguments, and adds `lanes` to those that wait at its target.
    fn deliver(&mut self, edge: &Edge, lanes: LlvmValue) {
        let (plan, block) = (self.plan, self.place.0);
        if only_exits(plan.function, edge.to) {
            return self.retire(lanes);
        }
        let from = &plan.flow.predecessors[edge.to];
        let first = from[0] == block
            && from.get(1) != Some(&block)
            && plan.flow.outermost_left(block, edge.to).is_none();
        let blends = plan.shapes.divergence.joins(edge.to) && !first;
        let mut flags = None;
        for (&param, &arg) in plan.function.blocks[edge.to].params.iter().zip(&edge.args) {
            let (layout, phi_slots) = (self.layout(param), self.phi_slots(param));
            let mut parts: Parts = self.reshaped(arg, layout);
            if blends {
                let old = self.read_variables(layout, &phi_slots);
                parts[0] = if layout.ty == Type::Pred {
                    let others = self.builder.not(lanes);
                    let (kept, new) =
                        (self.builder.and(old[0], others), self.builder.and(parts[0], lanes));
                    self.builder.or(kept, new)
                } else {
                    let flags = *flags.get_or_insert_with(|| self.flags(lanes));
                    self.builder.select(flags, parts[0], old[0])
                };
            }
            self.write_variables(&phi_slots, &parts);
        }
        let (waiting, mut all) = (self.waiting_at(edge.to), lanes);
        if blends {
            let before = self.builder.load(I32, waiting);
            all = self.builder.or(before, lanes);
        }
        self.builder.store(all, waiting);
    }

    fn spin_counter(&mut self, header: Block) -> Option<LlvmValue> {
        let around = self.plan.flow.headed_by(header)?;
        let offset = *self
            .counters
            .entry(header)
            .or_insert_with(|| self.plan.may_spin(around).then(|| self.map.reserve(4)));
        Some(self.in_frame(offset?))
    }

    /// Makes sure that no loop runs for ever, nor keeps the thread that it waits for from running.
    fn start_iteration(&mut self, header: Block) {
        let pointer = self.invariant(PTR, field!(stop));
        let stop = self.builder.load_as(I32, pointer, true);
        let (go_on, next, stopped) = (
            self.builder.icmp_imm(Predicate::Eq, stop, 0),
            self.builder.create_block(),
            self.builder.create_block(),
        );
        self.builder.branch_likely(go_on, next, stopped);
        self.builder.switch_to_block(stopped);
        self.builder.ret(LlvmValue::i32(STOPPED));
        self.builder.switch_to_block(next);
        if let Some(counter) = self.spin_counter(header) {
            let left = self.builder.load(I32, counter);
            let left = self.builder.add_imm(left, u64::MAX);
            self.builder.store(left, counter);
            let patient = self.builder.icmp_imm(Predicate::Ne, left, 0);
            self.hand_over_unless(patient);
        }
    }
}
