//! The loop over a block's warps, the barriers that end a warp's turn, and the way out to the interpreter.

use super::builder::{Builder, I32, IntOp, Intrinsic, Label, LlvmValue, PTR, Predicate};
use super::{Emitter, FRAMES, Segment, field};
use crate::run::{DONE, EXITED, Handover, LIVE, MIXED_BARRIERS, PLACE};
use smallvec::smallvec;
use softwarp_ir::{Barrier, Block, EntityRef, Inst, Op, Value};

/// In the record of a round of turns, beside a bit for each barrier that a warp waits at.
const SOME_EXITED: u32 = 1 << 16;
const COUNT_NAMED: u32 = 1 << 17;

/// What the code of a warp shares with the loop around it.
pub(super) struct Warp {
    pub number: LlvmValue,
    pub frame: LlvmValue,
    /// A variable with the lanes that have not exited.
    pub live: LlvmValue,
    /// Where the warp goes when it has none.
    pub finished: Label,
    /// Where its turn ends.
    next: Label,
    /// Where it goes on after each barrier.
    resumes: Vec<Label>,
    /// Variables: the record of this round, and the sum for [`Barrier::Count`].
    round: LlvmValue,
    votes: LlvmValue,
}

impl Warp {
    pub fn new(builder: &mut Builder) -> Warp {
        Warp {
            number: builder.declare(I32),
            frame: builder.declare(PTR),
            live: builder.alloca(I32),
            finished: builder.create_block(),
            next: builder.create_block(),
            resumes: Vec::new(),
            round: builder.alloca(I32),
            votes: builder.alloca(I32),
        }
    }
}

impl Emitter<'_> {
    fn update(&mut self, variable: LlvmValue, op: IntOp, operand: LlvmValue) {
        let old = self.builder.load(I32, variable);
        let new = self.builder.binary(op, old, operand);
        self.builder.store(new, variable);
    }

    fn store_in_frame(&mut self, offset: u32, value: LlvmValue) {
        let slot = self.in_frame(offset);
        self.builder.store(value, slot);
    }

    /// Emits the function's start, once the code of a warp is known.
    pub(super) fn loop_over_warps(&mut self) {
        let threads = self.plan.geometry.threads();
        let (counter, turn, start, round_ends) = (
            self.builder.alloca(I32),
            self.builder.create_block(),
            self.builder.create_block(),
            self.builder.create_block(),
        );
        let (number, frame, live) = (self.warp.number, self.warp.frame, self.warp.live);
        let (round, votes, resumes) =
            (self.warp.round, self.warp.votes, std::mem::take(&mut self.warp.resumes));
        for variable in [counter, round, votes] {
            self.builder.store(LlvmValue::i32(0), variable);
        }
        self.builder.jump(turn);

        self.builder.switch_to_block(turn);
        let count = self.builder.load(I32, counter);
        self.builder.bind(number, count);
        let offset = self.builder.mul_imm(number, self.map.frame_size().into());
        let offset = self.builder.zext_or_trunc(offset, 64);
        let pointer = self.builder.offset(FRAMES, offset);
        self.builder.bind(frame, pointer);
        let current = self.context(field!(warp));
        self.builder.store(number, current);
        self.reset_variables();
        if resumes.is_empty() {
            self.builder.jump(start);
        } else {
            let place = self.in_frame(PLACE);
            let place = self.builder.load(I32, place);
            let targets = std::iter::once(start).chain(resumes.iter().copied());
            self.builder.switch(place, self.warp.next, (0..).zip(targets));
        }

        self.builder.switch_to_block(start);
        let mut lanes = LlvmValue::i32(u32::MAX);
        if !threads.is_multiple_of(32) {
            let last = self.builder.icmp_imm(Predicate::Eq, number, (threads / 32).into());
            lanes = self.builder.select(last, LlvmValue::i32((1 << (threads % 32)) - 1), lanes);
        }
        self.builder.store(lanes, live);
        self.builder.jump(self.labels[0].0);

        self.builder.switch_to_block(self.warp.finished);
        if !resumes.is_empty() {
            self.store_in_frame(PLACE, LlvmValue::i32(EXITED));
            self.update(round, IntOp::Or, LlvmValue::i32(SOME_EXITED));
        }
        self.builder.jump(self.warp.next);

        self.builder.switch_to_block(self.warp.next);
        let following = self.builder.add_imm(number, 1);
        self.builder.store(following, counter);
        let more = self.builder.icmp_imm(Predicate::Ult, following, threads.div_ceil(32).into());
        self.builder.branch(more, turn, round_ends);

        self.builder.switch_to_block(round_ends);
        if !resumes.is_empty() {
            self.next_round(counter, turn);
        }
        self.builder.ret(LlvmValue::i32(DONE));
    }

    /// Releases the warps if they all wait at one barrier that can complete. Falls through if none waits.
    fn next_round(&mut self, counter: LlvmValue, turn: Label) {
        let (round, votes) = (self.warp.round, self.warp.votes);
        let [waiting, release, mixed, done] = [(); 4].map(|()| self.builder.create_block());
        let record = self.builder.load(I32, round);
        let barriers = self.builder.and_imm(record, 0xFFFF);
        let any = self.builder.icmp_imm(Predicate::Ne, barriers, 0);
        self.builder.branch(any, waiting, done);

        self.builder.switch_to_block(waiting);
        let lower = self.builder.add_imm(barriers, u64::MAX);
        let several = self.builder.and(barriers, lower);
        let (one, complete) = (
            self.builder.icmp_imm(Predicate::Eq, several, 0),
            self.builder.icmp_imm(Predicate::Ult, record, (SOME_EXITED | COUNT_NAMED).into()),
        );
        let fine = self.builder.and(one, complete);
        self.builder.branch_likely(fine, release, mixed);
        self.builder.switch_to_block(mixed);
        self.builder.ret(LlvmValue::i32(MIXED_BARRIERS));

        self.builder.switch_to_block(release);
        let (sum, result) = (self.builder.load(I32, votes), self.context(field!(votes)));
        self.builder.store(sum, result);
        self.update(round, IntOp::And, LlvmValue::i32(SOME_EXITED));
        for variable in [counter, votes] {
            self.builder.store(LlvmValue::i32(0), variable);
        }
        self.builder.jump(turn);
        self.builder.switch_to_block(done);
    }

    pub(super) fn barrier(&mut self, inst: &Inst) {
        let Some((id, count_named)) = self.plan.whole_block_barrier(inst) else {
            self.hand_over_unless(LlvmValue::bool(false));
            return inst.results.iter().for_each(|&result| self.define_undefined(result));
        };
        self.await_members(None);
        let (round, votes, mask) = (self.warp.round, self.warp.votes, self.mask);
        let counts = matches!(inst.op, Op::Barrier { kind: Barrier::Count, .. });
        if counts {
            let bits = self.bits(inst.args[2]);
            let yes = self.builder.and(bits, mask);
            let number = self.builder.intrinsic(Intrinsic::Ctpop, &[yes]);
            self.update(votes, IntOp::Add, number);
        }
        self.update(
            round,
            IntOp::Or,
            LlvmValue::i32(1 << id | if count_named { COUNT_NAMED } else { 0 }),
        );
        let resume = self.builder.create_block();
        self.warp.resumes.push(resume);
        self.store_in_frame(PLACE, LlvmValue::i32(self.warp.resumes.len() as u32));
        self.store_in_frame(LIVE, mask);
        self.builder.jump(self.warp.next);

        self.builder.switch_to_block(resume);
        self.segment = Segment::after_barrier();
        let live = self.in_frame(LIVE);
        self.mask = if self.plan.all_alive(self.place.0) {
            LlvmValue::i32(u32::MAX)
        } else {
            self.builder.load(I32, live)
        };
        self.builder.store(self.mask, self.warp.live);
        if counts {
            let result = self.context(field!(votes));
            let sum = self.builder.load(I32, result);
            self.define(inst.results[0], smallvec![sum]);
        }
    }

    fn define_undefined(&mut self, value: Value) {
        let parts = self.parts(value);
        self.define(value, parts);
    }

    /// Unless `holds`, saves the warp as it is before the instruction at hand, and leaves the block to the interpreter.
    pub(super) fn hand_over_unless(&mut self, holds: LlvmValue) {
        let (plan, (block, index)) = (self.plan, self.place);
        let (next, leave) = (self.builder.create_block(), self.builder.create_block());
        self.builder.branch_likely(holds, next, leave);
        self.builder.switch_to_block(leave);
        let waiting: Vec<Block> = match plan.shapes.divergence.others(block) {
            Some((_, last)) => plan
                .waiting_from(Block::new(block.index() + 1))
                .take_while(|&at| at <= last)
                .collect(),
            None => Vec::new(),
        };
        let mut handover =
            Handover { place: self.place, mask: self.map.reserve(4), waiting: Vec::new() };
        let (mask, live) = (self.mask, self.live());
        self.store_in_frame(handover.mask, mask);
        self.store_in_frame(LIVE, live);
        let mut values = plan.liveness.before(plan.function, block, index);
        for at in waiting {
            let (offset, variable) = (self.map.reserve(4), self.waiting_at(at));
            let lanes = self.builder.load(I32, variable);
            self.store_in_frame(offset, lanes);
            handover.waiting.push((at, offset));
            values.extend(plan.liveness.live_in(at));
            for &param in &plan.function.blocks[at].params {
                let (layout, phi_slots, slot) =
                    (self.layout(param), self.phi_slots(param), self.frame_slot(param));
                let parts = self.read_variables(layout, &phi_slots);
                self.write_memory(layout, slot, &parts);
            }
        }
        values.sort_unstable();
        values.dedup();
        for value in values.into_iter().filter(|&value| !plan.resident[value]) {
            let (parts, slot) = (self.cold_path(|e| e.parts(value)), self.frame_slot(value));
            self.write_memory(self.layout(value), slot, &parts);
        }
        let code = self.add_handover(handover);
        self.builder.ret(LlvmValue::i32(code));
        self.builder.switch_to_block(next);
    }
}
