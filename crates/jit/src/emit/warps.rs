//! The loop over a block's warps, the barriers that end a warp's turn, and the way out to the interpreter.

use super::text::{I1, I32, I64, Label, PTR, Text, V};
use super::{Emitter, Segment, field};
use crate::run::{DONE, EXITED, Handover, LIVE, MIXED_BARRIERS, PLACE};
use smallvec::smallvec;
use softwarp_ir::{Barrier, Block, EntityRef, Inst, Op, Value};

/// In the record of a round of turns, beside a bit for each barrier that a warp waits at.
const SOME_EXITED: u32 = 1 << 16;
const COUNT_NAMED: u32 = 1 << 17;

/// What the code of a warp shares with the loop around it.
pub(super) struct Warp {
    pub number: V,
    pub frame: V,
    /// A variable with the lanes that have not exited.
    pub live: V,
    /// Where the warp goes when it has none.
    pub finished: Label,
    /// Where its turn ends.
    next: Label,
    /// Where it goes on after each barrier.
    resumes: Vec<Label>,
    /// Variables: the record of this round, and the sum for [`Barrier::Count`].
    round: V,
    votes: V,
}

impl Warp {
    pub fn new(t: &mut Text) -> Warp {
        let (live, round, votes) = (t.alloca(I32), t.alloca(I32), t.alloca(I32));
        Warp {
            number: t.fresh(I32),
            frame: t.fresh(PTR),
            live,
            finished: t.label(),
            next: t.label(),
            resumes: Vec::new(),
            round,
            votes,
        }
    }
}

impl Emitter<'_> {
    fn update(&mut self, variable: &V, op: &str, operand: &V) {
        let old = self.t.load(I32, variable, false);
        let new = self.t.op(op, &old, operand);
        self.t.store(&new, variable, false);
    }

    fn store_in_frame(&mut self, offset: u32, value: &V) {
        let slot = self.in_frame(offset);
        self.t.store(value, &slot, false);
    }

    /// Emits the function's start, once the code of a warp is known.
    pub(super) fn loop_over_warps(&mut self) {
        let threads = self.plan.geometry.threads();
        let (counter, turn, start, round_ends) =
            (self.t.alloca(I32), self.t.label(), self.t.label(), self.t.label());
        let (number, frame, live) =
            (self.warp.number.clone(), self.warp.frame.clone(), self.warp.live.clone());
        let (round, votes, resumes) = (
            self.warp.round.clone(),
            self.warp.votes.clone(),
            std::mem::take(&mut self.warp.resumes),
        );
        [&counter, &round, &votes]
            .into_iter()
            .for_each(|variable| self.t.store(&V::i32(0), variable, false));
        self.t.jump(turn);

        self.t.start(turn);
        self.t.line(format_args!("{} = load i32, {counter}", number.name));
        let offset = self.t.op_imm("mul", &number, self.map.frame_size().into());
        let offset = self.t.resize(&offset, 64, false);
        self.t.line(format_args!("{} = getelementptr i8, ptr %frames, {offset}", frame.name));
        let current = self.context(field!(warp));
        self.t.store(&number, &current, false);
        self.resets.iter().for_each(|(variable, initial)| self.t.store(initial, variable, false));
        if resumes.is_empty() {
            self.t.jump(start);
        } else {
            let place = self.in_frame(PLACE);
            let place = self.t.load(I32, &place, false);
            let cases: String = [start]
                .iter()
                .chain(&resumes)
                .zip(0..)
                .map(|(to, case)| format!(" i32 {case}, label {to}"))
                .collect();
            self.t.line(format_args!("switch {place}, label {} [{cases} ]", self.warp.next));
        }

        self.t.start(start);
        let mut lanes = V::i32(u32::MAX);
        if !threads.is_multiple_of(32) {
            let last = self.t.test_imm("icmp eq", &number, (threads / 32).into());
            lanes = self.t.select(&last, &V::i32((1 << (threads % 32)) - 1), &lanes);
        }
        self.t.store(&lanes, &live, false);
        self.t.jump(self.labels[0].0);

        self.t.start(self.warp.finished);
        if !resumes.is_empty() {
            self.store_in_frame(PLACE, &V::i32(EXITED));
            self.update(&round, "or", &V::i32(SOME_EXITED));
        }
        self.t.jump(self.warp.next);

        self.t.start(self.warp.next);
        let following = self.t.op_imm("add", &number, 1);
        self.t.store(&following, &counter, false);
        let more = self.t.test_imm("icmp ult", &following, threads.div_ceil(32).into());
        self.t.branch(&more, turn, round_ends);

        self.t.start(round_ends);
        if !resumes.is_empty() {
            self.next_round(&counter, turn);
        }
        self.t.line(format_args!("ret i32 {DONE}"));
    }

    /// Releases the warps if they all wait at one barrier that can complete. Falls through if none waits.
    fn next_round(&mut self, counter: &V, turn: Label) {
        let (round, votes) = (self.warp.round.clone(), self.warp.votes.clone());
        let [waiting, release, mixed, done] = [(); 4].map(|()| self.t.label());
        let record = self.t.load(I32, &round, false);
        let barriers = self.t.op_imm("and", &record, 0xFFFF);
        let any = self.t.test_imm("icmp ne", &barriers, 0);
        self.t.branch(&any, waiting, done);

        self.t.start(waiting);
        let lower = self.t.op_imm("add", &barriers, u64::MAX);
        let several = self.t.op("and", &barriers, &lower);
        let (one, complete) = (
            self.t.test_imm("icmp eq", &several, 0),
            self.t.test_imm("icmp ult", &record, (SOME_EXITED | COUNT_NAMED).into()),
        );
        let fine = self.t.op("and", &one, &complete);
        self.t.expect(&fine, release, mixed);
        self.t.start(mixed);
        self.t.line(format_args!("ret i32 {MIXED_BARRIERS}"));

        self.t.start(release);
        let (sum, result) = (self.t.load(I32, &votes, false), self.context(field!(votes)));
        self.t.store(&sum, &result, false);
        self.update(&round, "and", &V::i32(SOME_EXITED));
        [counter, &votes]
            .into_iter()
            .for_each(|variable| self.t.store(&V::i32(0), variable, false));
        self.t.jump(turn);
        self.t.start(done);
    }

    pub(super) fn barrier(&mut self, inst: &Inst) {
        let Some((id, count_named)) = self.plan.whole_block_barrier(inst) else {
            self.hand_over_unless(&V::int(I1, 0));
            return inst.results.iter().for_each(|&result| self.define_undefined(result));
        };
        self.await_members(None);
        let (round, votes, mask) =
            (self.warp.round.clone(), self.warp.votes.clone(), self.mask.clone());
        let counts = matches!(inst.op, Op::Barrier { kind: Barrier::Count, .. });
        if counts {
            let bits = self.bits(inst.args[2]);
            let yes = self.t.op("and", &bits, &mask);
            let number = self.t.intrinsic("ctpop", I32, &[&yes]);
            self.update(&votes, "add", &number);
        }
        self.update(&round, "or", &V::i32(1 << id | if count_named { COUNT_NAMED } else { 0 }));
        let resume = self.t.label();
        self.warp.resumes.push(resume);
        self.store_in_frame(PLACE, &V::i32(self.warp.resumes.len() as u32));
        self.store_in_frame(LIVE, &mask);
        self.t.jump(self.warp.next);

        self.t.start(resume);
        self.segment = Segment { present: vec![None], ..Segment::default() };
        let live = self.in_frame(LIVE);
        self.mask = if self.plan.all_alive(self.place.0) {
            V::i32(u32::MAX)
        } else {
            self.t.load(I32, &live, false)
        };
        self.t.store(&self.mask, &self.warp.live, false);
        if counts {
            let result = self.context(field!(votes));
            let sum = self.t.load(I32, &result, false);
            self.define(inst.results[0], smallvec![sum]);
        }
    }

    fn define_undefined(&mut self, value: Value) {
        let parts = self.parts(value);
        self.define(value, parts);
    }

    /// Unless `holds`, saves the warp as it is before the instruction at hand, and leaves the block to the interpreter.
    pub(super) fn hand_over_unless(&mut self, holds: &V) {
        let (plan, (block, index)) = (self.plan, self.place);
        let (next, leave) = (self.t.label(), self.t.label());
        self.t.expect(holds, next, leave);
        self.t.start(leave);
        let waiting: Vec<Block> = match plan.shapes.divergence.others(block) {
            Some((_, last)) => plan
                .waiting_from(Block::new(block.index() + 1))
                .take_while(|&at| at <= last)
                .collect(),
            None => Vec::new(),
        };
        let mut handover =
            Handover { place: self.place, mask: self.map.reserve(4), waiting: Vec::new() };
        let (mask, live) = (self.mask.clone(), self.live());
        self.store_in_frame(handover.mask, &mask);
        self.store_in_frame(LIVE, &live);
        let mut values = plan.liveness.before(plan.function, block, index);
        for at in waiting {
            let (offset, variable) = (self.map.reserve(4), self.waiting_at(at));
            let lanes = self.t.load(I32, &variable, false);
            self.store_in_frame(offset, &lanes);
            handover.waiting.push((at, offset));
            values.extend(plan.liveness.live_in(at));
            for &param in &plan.function.blocks[at].params {
                let (form, inbox, slot) =
                    (self.form(param), self.inbox(param), self.frame_slot(param));
                let parts = self.read_variables(form, &inbox);
                self.write_memory(form, &slot, &parts);
            }
        }
        values.sort_unstable();
        values.dedup();
        for value in values.into_iter().filter(|&value| !plan.resident[value]) {
            let (parts, slot) = (self.aside(|e| e.parts(value)), self.frame_slot(value));
            self.write_memory(self.form(value), &slot, &parts);
        }
        let code = self.add_handover(handover);
        self.t.line(format_args!("ret i32 {code}"));
        self.t.start(next);
    }

    /// The start of this warp's local memory.
    pub(super) fn local_memory(&mut self) -> V {
        let (start, size) = (self.fixed(PTR, field!(local)), self.fixed(I32, field!(local_size)));
        let (size, number) =
            (self.t.resize(&size, 64, false), self.t.cast("zext", &self.warp.number, I64));
        let rows = self.t.op("mul", &size, &number);
        let bytes = self.t.op_imm("mul", &rows, 32);
        self.t.offset(&start, &bytes)
    }
}
