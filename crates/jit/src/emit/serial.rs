//! The serial form of a loop, which takes each active lane to the loop's end in scalar code.
//! [`crate::plan::serial`] says when that is the same as the vector form, and when it is faster.
//!
//! The loop's inputs go to scratch arrays. A lane that leaves puts what it passes on in others, and
//! its bit in a mask. When all have left, those become vectors again, as if the vector form had
//! sent the lanes there.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use softwarp_ir::analysis::{Linear, Loop, Shape, WaitLoop, only_exits};
use softwarp_ir::{Block, Edge, Inst, Op, Special, Terminator, Type, Unary, Value};

use super::builder::{I1, I32, IntOp, Intrinsic, Label, LlvmValue, Predicate, Ty};
use super::lanes::LaneSource;
use super::{Emitter, LANES, Segment};
use crate::plan::Plan;
use crate::plan::serial::SerialLoop;
use crate::run::frame::Map;

/// Where the lanes that go to a block leave one of its parameters.
#[derive(Clone, Copy)]
enum Output {
    /// In the scratch array with this number.
    Lanes(usize),
    /// A varying predicate: as a bit of this variable.
    Bits(LlvmValue),
    /// A linear value: as the base that it implies, in this variable.
    Base(LlvmValue, i64),
}

/// A block at which lanes come back to the vector form.
struct WayBack {
    block: Block,
    /// A variable with the lanes that have come.
    arrived: LlvmValue,
    outputs: Vec<Output>,
}

/// What the code of one lane knows.
struct Lane<'a> {
    around: Loop,
    /// Its number, in 64 bits.
    number: LlvmValue,
    values: FxHashMap<Value, LlvmValue>,
    /// For each parameter of the loop's blocks: a variable, and its type.
    variables: FxHashMap<Value, (LlvmValue, Ty)>,
    labels: FxHashMap<Block, Label>,
    /// If the loop may wait: a variable with the warp's turns, as the vector form would count them.
    turns: Option<(WaitLoop, LlvmValue)>,
    ways_back: &'a [WayBack],
    /// Where it goes when it has left the loop.
    done: Label,
}

impl Lane<'_> {
    /// What a value is in this lane.
    fn scalar(&self, plan: &Plan, value: Value) -> LlvmValue {
        match plan.constant(value) {
            Some(bits) => LlvmValue::int(Ty::of(plan.layout(value).ty), bits),
            None => self.values[&value],
        }
    }
}

impl Emitter<'_> {
    /// At the head of a turn, leaves for the serial form if few lanes are active.
    pub(super) fn branch_to_serial_form(&mut self, serial: &SerialLoop) {
        let serial_form = self.builder.create_block();
        let vector_form = self.builder.create_block();
        let count = self.builder.intrinsic(Intrinsic::Ctpop, &[self.mask]);
        let are_few = self.builder.icmp_imm(Predicate::Ule, count, serial.max_lanes.into());
        self.builder.branch(are_few, serial_form, vector_form);

        self.builder.switch_to_block(serial_form);
        let mask = self.mask;
        let place = self.place;
        self.cold_path(|emitter| emitter.serial_form(serial));
        self.mask = mask;
        self.place = place;
        self.builder.switch_to_block(vector_form);
    }

    fn serial_form(&mut self, serial: &SerialLoop) {
        let around = serial.around;
        let wait_loop = self.plan.yields.wait_loop(around.header);
        let mut arrays = 0..;
        let mut sources = Vec::new();
        for value in self.inputs(around) {
            let source = match self.layout(value).ty {
                Type::Pred => LaneSource::Same(self.bits(value)),
                _ => self.lane_source(value, arrays.next().expect("the range is endless")),
            };
            sources.push((value, source));
        }
        let targets = serial.exits.iter().copied().chain(wait_loop.map(|_| around.header));
        let ways_back: Vec<WayBack> =
            targets.map(|block| self.way_back(block, &mut arrays)).collect();
        let first_turn = wait_loop.map(|wait_loop| self.load_from_frame(Map::turns(wait_loop)));

        // Nothing that the vector form knows is of use in here, nor the other way round.
        let vector_segment = std::mem::take(&mut self.segment);
        self.for_each_lane(self.mask, |e, number| {
            let mut lane = e.start_lane(around, number, &sources, &ways_back);
            if let Some((wait_loop, first_turn)) = wait_loop.zip(first_turn) {
                let turns = e.builder.alloca(I32);
                e.builder.store(first_turn, turns);
                lane.turns = Some((wait_loop, turns));
            }
            e.builder.jump(lane.labels[&around.header]);
            for block in around.blocks() {
                e.serial_block(&mut lane, block);
            }
            e.builder.switch_to_block(lane.done);
        });
        self.segment = vector_segment;
        self.place = (around.header, 0);
        self.rejoin(serial, &ways_back, wait_loop.zip(first_turn));
    }

    /// The header's parameters, and what the loop reads but does not define.
    fn inputs(&self, around: Loop) -> BTreeSet<Value> {
        let blocks = &self.plan.function.blocks;
        let is_from_outside = |&value: &Value| {
            self.plan.defining_block[value].is_some_and(|block| !around.contains(block))
        };
        let uses = around.blocks().flat_map(|block| blocks[block].uses());
        uses.filter(is_from_outside).chain(blocks[around.header].params.iter().copied()).collect()
    }

    /// A variable that holds 0 now.
    fn zeroed(&mut self, ty: Ty) -> LlvmValue {
        let variable = self.builder.alloca(ty);
        self.builder.store(LlvmValue::int(ty, 0), variable);
        variable
    }

    fn way_back(&mut self, block: Block, arrays: &mut impl Iterator<Item = usize>) -> WayBack {
        let mut outputs = Vec::new();
        for &param in &self.plan.function.blocks[block].params {
            let layout = self.layout(param);
            outputs.push(match (layout.shape, layout.ty) {
                (Shape::Varying, Type::Pred) => Output::Bits(self.zeroed(I32)),
                (Shape::Varying, _) => Output::Lanes(arrays.next().expect("the range is endless")),
                (Shape::Linear(Linear { rows: false, stride, .. }), ty) => {
                    Output::Base(self.zeroed(Ty::of(ty)), stride)
                }
                (shape, _) => unreachable!("one lane cannot give {param}, which is {shape:?}"),
            });
        }
        WayBack { block, arrived: self.zeroed(I32), outputs }
    }

    /// Makes a lane the only active one, and reads its inputs.
    fn start_lane<'a>(
        &mut self,
        around: Loop,
        number: LlvmValue,
        sources: &[(Value, LaneSource)],
        ways_back: &'a [WayBack],
    ) -> Lane<'a> {
        let shift = self.builder.zext_or_trunc(number, 32);
        self.mask = self.builder.shl(LlvmValue::i32(1), shift);
        let mut lane = Lane {
            around,
            number,
            values: FxHashMap::default(),
            variables: FxHashMap::default(),
            labels: around.blocks().map(|block| (block, self.builder.create_block())).collect(),
            turns: None,
            ways_back,
            done: self.builder.create_block(),
        };
        for &param in around.blocks().flat_map(|block| &self.plan.function.blocks[block].params) {
            let ty = self.register_type(param);
            lane.variables.insert(param, (self.builder.alloca(ty), ty));
        }
        for &(value, source) in sources {
            let mut scalar = self.read_lane(source, number);
            if self.layout(value).ty == Type::Pred {
                let own_bit = self.builder.and(scalar, self.mask);
                scalar = self.builder.icmp_imm(Predicate::Ne, own_bit, 0);
            }
            match lane.variables.get(&value) {
                Some(&(variable, _)) => self.builder.store(scalar, variable),
                None => drop(lane.values.insert(value, scalar)),
            }
        }
        lane
    }

    /// A float's type for a parameter that seems to be one. As an integer, it would move to another
    /// kind of register and back in each turn.
    fn register_type(&self, param: Value) -> Ty {
        let plan = self.plan;
        let is_float = |value: Value| {
            let op = plan.definitions[value].map(|inst| inst.op);
            matches!(op, Some(Op::Float { .. } | Op::Unary(Unary::Canonical)))
        };
        let comes_from_float = |value: Value| is_float(value) || plan.sources(value).any(is_float);
        let ty = Ty::of(self.layout(param).ty);
        let mut sources = plan.sources(param).chain(plan.next_value(param));
        if sources.any(comes_from_float) { ty.as_float(ty.bits()) } else { ty }
    }

    fn serial_block(&mut self, lane: &mut Lane, block: Block) {
        let data = &self.plan.function.blocks[block];
        self.builder.switch_to_block(lane.labels[&block]);
        self.segment = Segment::default();
        for &param in &data.params {
            let (variable, ty) = lane.variables[&param];
            lane.values.insert(param, self.builder.load(ty, variable));
        }
        // A loop that may wait comes back to the vector form's test when its budget ends.
        if block == lane.around.header && lane.turns.is_none() {
            self.test_stop_flag();
        }
        for (index, inst) in data.insts.iter().enumerate() {
            self.place = (block, index);
            self.note_outside_read(inst);
            self.serial_instruction(lane, inst);
        }

        let edges = data.terminator.edges();
        let sides: Vec<Label> = edges.iter().map(|_| self.builder.create_block()).collect();
        match data.terminator {
            Terminator::Branch(condition, _) => {
                self.builder.branch(lane.scalar(self.plan, condition), sides[0], sides[1]);
            }
            _ => self.builder.jump(sides[0]),
        }
        for (side, edge) in sides.into_iter().zip(edges) {
            self.builder.switch_to_block(side);
            self.serial_edge(lane, edge);
        }
    }

    fn serial_instruction(&mut self, lane: &mut Lane, inst: &Inst) {
        let result = match inst.op {
            Op::Load(_) | Op::Store(_) => {
                let plan = self.plan;
                let results = self.transfer_for_lane(lane.number, &|arg| lane.scalar(plan, arg));
                return lane.values.extend(results);
            }
            Op::Special(Special::Lane) => self.builder.zext_or_trunc(lane.number, 32),
            Op::Special(Special::Thread(axis)) => {
                let first = self.builder.mul_imm(self.warp.number, LANES.into());
                let number = self.builder.zext_or_trunc(lane.number, 32);
                let thread = self.builder.add(first, number);
                self.coordinate(thread, axis.into())
            }
            Op::Special(special) => self.uniform_special(special),
            _ => {
                let args: Vec<_> =
                    inst.args.iter().map(|&arg| lane.scalar(self.plan, arg)).collect();
                self.arithmetic(inst, &args)
            }
        };
        lane.values.insert(inst.results[0], result);
    }

    fn serial_edge(&mut self, lane: &Lane, edge: &Edge) {
        if !lane.around.contains(edge.to) {
            return self.leave_serial_form(lane, edge);
        }
        if let Some((wait_loop, turns)) = lane.turns.filter(|_| edge.to == lane.around.header) {
            // Each lane stops at the turn at which the whole warp would have yielded.
            let go_on = self.builder.create_block();
            let stop = self.builder.create_block();
            self.update(turns, IntOp::Add, LlvmValue::i32(1));
            let count = self.builder.load(I32, turns);
            let any_left = self.has_budget_left(wait_loop, count);
            self.builder.branch_likely(any_left, go_on, stop);
            self.builder.switch_to_block(stop);
            self.leave_serial_form(lane, edge);
            self.builder.switch_to_block(go_on);
        }
        for (param, &arg) in self.plan.function.blocks[edge.to].params.iter().zip(&edge.args) {
            self.builder.store(lane.scalar(self.plan, arg), lane.variables[param].0);
        }
        self.builder.jump(lane.labels[&edge.to]);
    }

    fn leave_serial_form(&mut self, lane: &Lane, edge: &Edge) {
        let way_back = lane.ways_back.iter().find(|way_back| way_back.block == edge.to);
        let way_back = way_back.expect("the plan lists every exit");
        self.update(way_back.arrived, IntOp::Or, self.mask);
        for (&output, &arg) in way_back.outputs.iter().zip(&edge.args) {
            let value = lane.scalar(self.plan, arg);
            match output {
                Output::Lanes(array) => self.write_lane(array, lane.number, value),
                Output::Bits(variable) => {
                    let bit = self.builder.select(value, self.mask, LlvmValue::i32(0));
                    self.update(variable, IntOp::Or, bit);
                }
                Output::Base(variable, _) if value.ty == I1 => self.builder.store(value, variable),
                Output::Base(variable, stride) => {
                    let place = self.builder.and_imm(lane.number, (self.row() - 1).into());
                    let place = self.builder.zext_or_trunc(place, value.ty.bits());
                    let steps = self.builder.mul_imm(place, stride as u64);
                    let base = self.builder.sub(value, steps);
                    self.builder.store(base, variable);
                }
            }
        }
        self.builder.jump(lane.done);
    }

    /// Sends the lanes on in the vector form. `waiting` has the loop's count of turns at the start,
    /// if it may wait.
    fn rejoin(
        &mut self,
        serial: &SerialLoop,
        ways_back: &[WayBack],
        waiting: Option<(WaitLoop, LlvmValue)>,
    ) {
        for way_back in ways_back {
            let lanes = self.builder.load(I32, way_back.arrived);
            if only_exits(self.plan.function, way_back.block) {
                self.retire(lanes);
                continue;
            }
            let some = self.builder.create_block();
            let after = self.builder.create_block();
            let any = self.builder.icmp_imm(Predicate::Ne, lanes, 0);
            self.builder.branch(any, some, after);

            self.builder.switch_to_block(some);
            self.deliver_outputs(way_back, lanes);
            match waiting.filter(|_| way_back.block == serial.around.header) {
                Some((wait_loop, first_turn)) => {
                    // These lanes have used up the budget but for the turn that `repeat` counts.
                    let turns = self.builder.or_imm(first_turn, (wait_loop.budget - 1).into());
                    self.store_in_frame(Map::turns(wait_loop), turns);
                    self.repeat(way_back.block);
                }
                None => self.builder.jump(after),
            }
            self.builder.switch_to_block(after);
        }

        // Lanes that left in earlier turns wait at the exits too, or beyond them.
        let others = self.plan.shapes.divergence.others(serial.around.header);
        let others = others.map(|(first, _)| first.max(serial.around.next_block()));
        let exits = serial.exits.iter().copied();
        let ahead = exits.filter(|&exit| !only_exits(self.plan.function, exit));
        self.builder.jump(self.first_test(ahead.chain(others).min()));
    }

    fn deliver_outputs(&mut self, way_back: &WayBack, lanes: LlvmValue) {
        let params = &self.plan.function.blocks[way_back.block].params;
        let mut args = Vec::new();
        for (&param, &output) in params.iter().zip(&way_back.outputs) {
            let ty = Ty::of(self.layout(param).ty);
            args.push(smallvec![match output {
                Output::Bits(variable) => self.builder.load(I32, variable),
                Output::Base(variable, _) => self.builder.load(ty, variable),
                Output::Lanes(array) => {
                    // The other lanes of the array hold anything.
                    let array = self.builder.scratch(array);
                    let vector = self.builder.load(ty.times(LANES), array);
                    let flags = self.flags(lanes);
                    self.builder.select(flags, vector, vector.like(0))
                }
            }]);
        }
        let blends = self.plan.shapes.divergence.joins(way_back.block);
        self.send(way_back.block, lanes, args, blends);
    }
}
