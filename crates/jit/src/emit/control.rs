//! Control flow within a warp.
//!
//! Blocks run in their order, each with a mask of lanes that is never empty. Where nothing can wait before an edge's
//! target, the edge is a plain jump. Otherwise its lanes are added to those that wait at the target, and control goes
//! to the first block that may have any: each such block is tested, and skipped with all that it dominates if empty.

use super::text::{I32, Label, PTR, V};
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
            self.t.start(test);
            let lanes = self.t.load(I32, &waiting, false);
            let any = self.t.test_imm("icmp ne", &lanes, 0);
            let next =
                self.first_test(Some(Block::new(plan.flow.last_dominated(block).index() + 1)));
            self.t.branch(&any, body, next);
        }
        self.t.start(body);
        (self.place, self.segment) = ((block, 0), Segment::default());
        self.mask = match plan.shapes.divergence.others(block) {
            None => self.live(),
            Some(_) => self.t.load(I32, &waiting, false),
        };
        self.t.store(&V::i32(0), &waiting, false);
        let data = &plan.function.blocks[block];
        for &param in &data.params {
            let (form, inbox) = (self.form(param), self.inbox(param));
            let parts = self.read_variables(form, &inbox);
            self.clear_variables(form, &inbox, plan.shapes.divergence.joins(block));
            self.define(param, parts);
        }
        if plan.flow.headed_by(block).is_some() {
            self.start_iteration(block);
        }
        for (index, inst) in data.insts.iter().enumerate() {
            self.place = (block, index);
            self.instruction(inst);
        }
        let mask = self.mask.clone();
        match &data.terminator {
            Terminator::Jump(edge) => self.take(edge),
            Terminator::Branch(condition, edges) if plan.shapes.divergence.splits(block) => {
                self.split(*condition, edges)
            }
            Terminator::Branch(condition, edges) => {
                let (condition, sides) =
                    (self.base(*condition, 0), [self.t.label(), self.t.label()]);
                self.t.branch(&condition, sides[0], sides[1]);
                for (side, edge) in sides.into_iter().zip(edges) {
                    self.t.start(side);
                    self.aside(|e| e.take(edge));
                }
            }
            Terminator::Exit | Terminator::Return(_) => {
                self.retire(&mask);
                self.run_next(&[]);
            }
        }
    }

    pub(super) fn waiting_at(&mut self, block: Block) -> V {
        let slot = self.waiting[block].clone().unwrap_or_else(|| self.variable(V::i32(0)));
        self.waiting[block].insert(slot).clone()
    }

    pub(super) fn inbox(&mut self, param: Value) -> Vec<V> {
        if self.inboxes[param].is_empty() {
            let blended = self.plan.homes[param]
                .is_some_and(|block| self.plan.shapes.divergence.joins(block));
            self.inboxes[param] = self.variables(self.form(param), blended);
        }
        self.inboxes[param].clone()
    }

    /// The lanes that have not exited.
    pub(super) fn live(&mut self) -> V {
        if self.plan.all_alive(self.place.0) {
            V::i32(u32::MAX)
        } else {
            self.t.load(I32, &self.warp.live, false)
        }
    }

    fn retire(&mut self, lanes: &V) {
        let (live, others) = (self.t.load(I32, &self.warp.live, false), self.t.not(lanes));
        let rest = self.t.op("and", &live, &others);
        self.t.store(&rest, &self.warp.live, false);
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
        self.t.jump(self.first_test(targets.chain(others).min()));
    }

    /// All active lanes take an edge.
    fn take(&mut self, edge: &Edge) {
        let (block, mask) = (self.place.0, self.mask.clone());
        self.deliver(edge, &mask);
        if !only_exits(self.plan.function, edge.to)
            && (edge.to <= block || self.plan.goes_straight(block, edge.to))
        {
            if edge.to > block
                && let Some(counter) = self.spin_counter(edge.to)
            {
                self.t.store(&V::i32(SPINS), &counter, false);
            }
            return self.t.jump(self.labels[edge.to.index()].0);
        }
        self.run_next(std::slice::from_ref(edge));
    }

    fn split(&mut self, condition: Value, edges: &[Edge; 2]) {
        let (block, mask, bits) = (self.place.0, self.mask.clone(), self.bits(condition));
        let taken = self.t.op("and", &mask, &bits);
        let lanes = [taken.clone(), self.t.op("xor", &mask, &taken)];
        for (edge, lanes) in edges.iter().zip(&lanes).filter(|(edge, _)| edge.to > block) {
            if self.plan.flow.outermost_left(block, edge.to).is_some() && !edge.args.is_empty() {
                // Most iterations lose no lane.
                let none = self.t.test_imm("icmp eq", lanes, 0);
                let (some, after) = (self.t.label(), self.t.label());
                self.t.branch(&none, after, some);
                self.t.start(some);
                self.aside(|e| e.deliver(edge, lanes));
                self.t.jump(after);
                self.t.start(after);
            } else {
                self.deliver(edge, lanes);
            }
        }
        if let Some((edge, lanes)) = edges.iter().zip(&lanes).find(|(edge, _)| edge.to <= block) {
            let (any, again, done) =
                (self.t.test_imm("icmp ne", lanes, 0), self.t.label(), self.t.label());
            self.t.branch(&any, again, done);
            self.t.start(again);
            self.aside(|e| e.deliver(edge, lanes));
            self.t.jump(self.labels[edge.to.index()].0);
            self.t.start(done);
        }
        self.run_next(edges);
    }

    /// Passes an edge's arguments, and adds `lanes` to those that wait at its target.
    fn deliver(&mut self, edge: &Edge, lanes: &V) {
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
            let (form, inbox) = (self.form(param), self.inbox(param));
            let mut parts: Parts = self.reshaped(arg, form);
            if blends {
                let old = self.read_variables(form, &inbox);
                parts[0] = if form.ty == Type::Pred {
                    let others = self.t.not(lanes);
                    let (kept, new) =
                        (self.t.op("and", &old[0], &others), self.t.op("and", &parts[0], lanes));
                    self.t.op("or", &kept, &new)
                } else {
                    let flags = flags.get_or_insert_with(|| self.flags(lanes));
                    self.t.select(flags, &parts[0], &old[0])
                };
            }
            parts.iter().zip(&inbox).for_each(|(part, slot)| self.t.store(part, slot, false));
        }
        let (waiting, mut all) = (self.waiting_at(edge.to), lanes.clone());
        if blends {
            let before = self.t.load(I32, &waiting, false);
            all = self.t.op("or", &before, lanes);
        }
        self.t.store(&all, &waiting, false);
    }

    fn spin_counter(&mut self, header: Block) -> Option<V> {
        let around = self.plan.flow.headed_by(header)?;
        let offset = *self
            .counters
            .entry(header)
            .or_insert_with(|| self.plan.may_spin(around).then(|| self.map.reserve(4)));
        Some(self.in_frame(offset?))
    }

    /// Makes sure that no loop runs for ever, nor keeps the thread that it waits for from running.
    fn start_iteration(&mut self, header: Block) {
        let pointer = self.fixed(PTR, field!(stop));
        let stop = self.t.load(I32, &pointer, true);
        let (go_on, next, stopped) =
            (self.t.test_imm("icmp eq", &stop, 0), self.t.label(), self.t.label());
        self.t.expect(&go_on, next, stopped);
        self.t.start(stopped);
        self.t.line(format_args!("ret i32 {STOPPED}"));
        self.t.start(next);
        if let Some(counter) = self.spin_counter(header) {
            let left = self.t.load(I32, &counter, false);
            let left = self.t.op_imm("add", &left, u64::MAX);
            self.t.store(&left, &counter, false);
            let patient = self.t.test_imm("icmp ne", &left, 0);
            self.hand_over_unless(&patient);
        }
    }
}
