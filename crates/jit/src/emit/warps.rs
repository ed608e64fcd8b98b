//! The loop over a CTA's warps, which is the outermost code of the function.
//!
//! Each warp in turn jumps to the place that its frame names, and runs until it exits or yields.
//! When a round leaves all warps at one barrier for the whole CTA, the loop releases them and goes
//! round again by itself, as a call of the scheduler for each warp would cost more than many
//! kernels do between barriers. Anything else returns to the scheduler.

use softwarp_ir::{Barrier, Block, EntityRef};

use super::builder::{Builder, I32, IntOp, Label, LlvmValue, PTR, Predicate};
use super::{Emitter, FRAMES, LANES, field};
use crate::run::frame::{AT_START, EXITED, PLACE, Reason, VOTES};
use crate::run::{COUNT_NAMED, DONE, SOME_EXITED, YIELDED};

/// The bits of a round's record that stand for the barriers at which warps wait.
const BARRIER_BITS: u64 = 0xFFFF;

/// What the code of a warp shares with the loop around it.
pub(super) struct Warp {
    pub number: LlvmValue,
    pub frame: LlvmValue,
    /// A variable with the lanes that have not exited.
    pub live: LlvmValue,
    /// Where the warp goes when it has none.
    pub finished: Label,
    /// Where it goes to let the next warp of the round run.
    pub next: Label,
    /// Where it goes on from each place that its frame may name.
    pub resumes: Vec<(u32, Label)>,
    /// A variable with the record of this round.
    pub round: LlvmValue,
    /// A variable with this round's votes at a [`Barrier::Count`].
    pub votes: LlvmValue,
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
    /// Combines an `i32` variable with an operand.
    pub(super) fn update(&mut self, variable: LlvmValue, op: IntOp, operand: LlvmValue) {
        let old = self.builder.load(I32, variable);
        let new = self.builder.binary(op, old, operand);
        self.builder.store(new, variable);
    }

    fn load_from_context(&mut self, offset: i64) -> LlvmValue {
        let pointer = self.context(offset);
        self.builder.load(I32, pointer)
    }

    /// Emits the function's start, once the code of a warp is known.
    pub(super) fn loop_over_warps(&mut self) {
        let counter = self.builder.alloca(I32);
        let turn = self.builder.create_block();
        let round_ends = self.builder.create_block();

        // With one warp, LLVM sees that there is no loop.
        let has_one_warp = self.plan.geometry.threads() <= LANES;
        let first =
            if has_one_warp { LlvmValue::i32(0) } else { self.load_from_context(field!(warp)) };
        let record = self.load_from_context(field!(round));
        self.builder.store(first, counter);
        self.builder.store(record, self.warp.round);
        self.builder.store(LlvmValue::i32(0), self.warp.votes);
        self.builder.jump(turn);

        self.builder.switch_to_block(turn);
        let number = self.builder.load(I32, counter);
        self.start_turn(number);

        self.builder.switch_to_block(self.warp.finished);
        if !self.map.points.is_empty() {
            self.store_in_frame(PLACE, LlvmValue::i32(EXITED));
            self.update(self.warp.round, IntOp::Or, LlvmValue::i32(SOME_EXITED));
        }
        self.builder.jump(self.warp.next);

        self.builder.switch_to_block(self.warp.next);
        let following = self.builder.add_imm(self.warp.number, 1);
        self.builder.store(following, counter);
        let end =
            if has_one_warp { LlvmValue::i32(1) } else { self.invariant(I32, field!(end_warp)) };
        let any_left = self.builder.icmp(Predicate::Ult, following, end);
        self.builder.branch(any_left, turn, round_ends);

        self.builder.switch_to_block(round_ends);
        if !self.plan.cta_barriers.is_empty() {
            self.release_barrier();
            self.builder.store(LlvmValue::i32(0), counter);
            self.builder.jump(turn);
        } else {
            self.builder.ret(LlvmValue::i32(DONE));
        }
    }

    /// Finds a warp's frame, and jumps to where the warp goes on.
    fn start_turn(&mut self, number: LlvmValue) {
        self.builder.bind(self.warp.number, number);
        let offset = self.builder.mul_imm(number, self.map.frame_size().into());
        let offset = self.builder.zext_or_trunc(offset, 64);
        let frame = self.builder.offset(FRAMES, offset);
        self.builder.bind(self.warp.frame, frame);
        let current = self.context(field!(warp));
        self.builder.store(number, current);
        self.reset_variables();

        let start = self.builder.create_block();
        if self.map.points.is_empty() {
            self.builder.jump(start);
        } else {
            let place = self.load_from_frame(PLACE);
            let resumes = std::mem::take(&mut self.warp.resumes);
            // The place that has no case is that of a warp that has exited.
            self.builder.switch(
                place,
                self.warp.next,
                [(AT_START, start)].into_iter().chain(resumes),
            );
        }

        self.builder.switch_to_block(start);
        let threads = self.plan.geometry.threads();
        let mut lanes = LlvmValue::i32(u32::MAX);
        if !threads.is_multiple_of(LANES) {
            let is_last = self.builder.icmp_imm(Predicate::Eq, number, (threads / LANES).into());
            let some_lanes = LlvmValue::i32((1 << (threads % LANES)) - 1);
            lanes = self.builder.select(is_last, some_lanes, lanes);
        }
        self.builder.store(lanes, self.warp.live);
        self.builder.jump(self.labels[Block::ENTRY.index()].body);
    }

    /// At the end of a round, returns unless all warps wait at one barrier that can complete.
    fn release_barrier(&mut self) {
        let some_wait = self.builder.create_block();
        let all_exited = self.builder.create_block();
        let release = self.builder.create_block();
        let ask_scheduler = self.builder.create_block();

        let record = self.builder.load(I32, self.warp.round);
        let barriers = self.builder.and_imm(record, BARRIER_BITS);
        let any = self.builder.icmp_imm(Predicate::Ne, barriers, 0);
        self.builder.branch(any, some_wait, all_exited);
        self.builder.switch_to_block(all_exited);
        self.builder.ret(LlvmValue::i32(DONE));

        self.builder.switch_to_block(some_wait);
        // Clearing the lowest bit leaves none if there was only one.
        let lower = self.builder.sub_imm(barriers, 1);
        let other_barriers = self.builder.and(barriers, lower);
        let at_one_barrier = self.builder.icmp_imm(Predicate::Eq, other_barriers, 0);
        // These are the record's highest bits, so it is below them unless it has both.
        let short_of_warps = SOME_EXITED | COUNT_NAMED;
        let has_its_warps = self.builder.icmp_imm(Predicate::Ult, record, short_of_warps.into());
        let completes = self.builder.and(at_one_barrier, has_its_warps);
        self.builder.branch_likely(completes, release, ask_scheduler);
        self.builder.switch_to_block(ask_scheduler);
        self.builder.ret(LlvmValue::i32(YIELDED));

        self.builder.switch_to_block(release);
        self.update(self.warp.round, IntOp::And, LlvmValue::i32(SOME_EXITED));
        let counts = |reason| matches!(reason, Reason::Barrier(Barrier::Count, _));
        if self.map.points.iter().any(|point| counts(point.reason)) {
            let votes = self.builder.load(I32, self.warp.votes);
            for warp in 0..self.plan.geometry.threads().div_ceil(LANES) {
                let offset = i64::from(warp) * i64::from(self.map.frame_size()) + i64::from(VOTES);
                let pointer = self.builder.offset_imm(FRAMES, offset);
                self.builder.store(votes, pointer);
            }
            self.builder.store(LlvmValue::i32(0), self.warp.votes);
        }
    }
}
