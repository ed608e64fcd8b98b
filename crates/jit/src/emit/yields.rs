//! The yield points: where a warp leaves compiled code, and how it comes back.
//!
//! What is live at a barrier or a wait is *resident*: it goes to the frame when it is defined. At
//! the other points, which warps seldom take, a cold path saves what is not, and the way back in
//! loads it again. [`crate::run::frame`] has the layout.

use smallvec::smallvec;
use softwarp_ir::analysis::{Shape, WaitLoop};
use softwarp_ir::{Barrier, Block, EntityRef, GroupBarrier, Inst, Op, Site, Space, Special, Value};

use super::builder::{I32, IntOp, Intrinsic, LlvmValue, Predicate};
use super::{Emitter, LANES, Segment, field};
use crate::run::frame::{
    LIVE, LaneGroup, Map, OPERANDS, PLACE, RUNNING, Reason, VOTES, YieldPoint,
};
use crate::run::{COUNT_NAMED, YIELDED};

/// The instructions at which a warp always yields.
impl Emitter<'_> {
    pub(super) fn barrier(&mut self, kind: Barrier, inst: &Inst) {
        self.await_members(None);
        let mut votes = None;
        if kind == Barrier::Count {
            let predicate = self.bits(inst.args[2]);
            let in_favour = self.builder.and(predicate, self.mask);
            let count = self.builder.intrinsic(Intrinsic::Ctpop, &[in_favour]);
            self.store_in_frame(VOTES, count);
            votes = Some(count);
        }

        if let Some([id, threads]) = self.plan.cta_barrier(inst) {
            // The loop over warps can release this one itself.
            let place = self.leave_whole(Reason::Barrier(kind, Some([id, threads])));
            let named = if threads == 0 { 0 } else { COUNT_NAMED };
            self.update(self.warp.round, IntOp::Or, LlvmValue::i32(1 << id | named));
            if let Some(votes) = votes {
                self.update(self.warp.votes, IntOp::Add, votes);
            }
            self.builder.jump(self.warp.next);
            self.resume_whole(place);
        } else {
            self.store_operands(inst);
            let place = self.leave_whole(Reason::Barrier(kind, None));
            self.builder.ret(LlvmValue::i32(YIELDED));
            self.resume_whole(place);
        }

        if let [result] = inst.results[..] {
            let mut votes = self.load_from_frame(VOTES);
            if self.shape(result) == Shape::Varying {
                votes = self.builder.splat(votes, LANES);
            }
            self.define(result, smallvec![votes]);
        }
    }

    pub(super) fn group_barrier(&mut self, barrier: GroupBarrier) {
        self.await_members(None);
        let place = self.leave_whole(Reason::Group(barrier));
        self.builder.ret(LlvmValue::i32(YIELDED));
        self.resume_whole(place);
    }

    /// A wait for an `mbarrier`, or a sleep, during which other lanes may be elsewhere.
    pub(super) fn suspend(&mut self, reason: Reason, inst: &Inst) {
        self.store_operands(inst);
        let place =
            self.add_point(reason, self.site().next(), self.plan.waiting_blocks(self.place.0));
        self.store_in_frame(RUNNING, self.mask);
        self.save_and_return(place, Vec::new());

        self.start_resuming(place);
        self.segment = Segment::default();
        self.restore(place, Vec::new());
        self.mask = match self.plan.shapes.divergence.others(self.place.0) {
            None => self.live(),
            Some(_) => self.load_from_frame(RUNNING),
        };
    }

    /// Leaves an instruction's first operands for the scheduler.
    fn store_operands(&mut self, inst: &Inst) {
        for (&arg, offset) in inst.args.iter().zip(OPERANDS) {
            let operand = if self.shape(arg).is_uniform() {
                self.base(arg, 0)
            } else {
                let vector = self.vector(arg);
                let lane = self.builder.lowest_lane(self.mask);
                self.builder.extract(vector, lane)
            };
            self.store_in_frame(offset, operand);
        }
    }

    /// Notes that the whole warp is past the instruction at hand, and gives that place.
    fn leave_whole(&mut self, reason: Reason) -> u32 {
        let group = LaneGroup { site: self.site().next(), mask: LIVE, can_signal: true };
        let place = self.push_point(reason, vec![group]);
        self.store_in_frame(PLACE, LlvmValue::i32(place));
        self.store_in_frame(LIVE, self.mask);
        place
    }

    fn resume_whole(&mut self, place: u32) {
        self.start_resuming(place);
        self.segment = Segment::after_barrier();
        self.mask = self.restore_live(place);
    }
}

/// Loops, and the way out to the interpreter.
impl Emitter<'_> {
    /// Emits the way into a loop from the frame, which ends at its header.
    pub(super) fn loop_entry(&mut self, header: Block) {
        let reason = Reason::LoopHead(self.plan.yields.wait_loop(header));
        // All lanes that are in the loop are at its header, so the others wait beyond it.
        let around = self.plan.flow.headed_by(header).expect("an entry is a loop's header");
        let mut waiting = self.plan.waiting_blocks(header);
        waiting.retain(|&block| !around.contains(block));
        let place = self.add_point(reason, Site::start_of(header), waiting);
        self.loop_places.insert(header, place);

        self.start_resuming(place);
        self.restore(place, self.plan.liveness.live_in(header).to_vec());
        self.restore_waiting(header, RUNNING);
        self.builder.jump(self.labels[header.index()].body);
    }

    pub(super) fn enter_wait_loop(&mut self, wait_loop: WaitLoop) {
        self.store_in_frame(Map::turns(wait_loop), LlvmValue::i32(0));
    }

    /// Counts a turn of a loop, whose lanes have just been sent to its header, and yields if that
    /// uses up a budget.
    pub(super) fn count_turn(&mut self, header: Block, wait_loop: WaitLoop) {
        let go_on = self.builder.create_block();
        let leave = self.builder.create_block();
        let turns = self.load_from_frame(Map::turns(wait_loop));
        let turns = self.builder.add_imm(turns, 1);
        self.store_in_frame(Map::turns(wait_loop), turns);
        let any_left = self.has_budget_left(wait_loop, turns);
        self.builder.branch_likely(any_left, go_on, leave);

        self.builder.switch_to_block(leave);
        self.save_waiting(header, RUNNING);
        self.save_and_return(
            self.loop_places[&header],
            self.plan.liveness.live_in(header).to_vec(),
        );
        self.builder.switch_to_block(go_on);
    }

    /// Whether a loop goes on without yielding after this many turns.
    pub(super) fn has_budget_left(&mut self, wait_loop: WaitLoop, turns: LlvmValue) -> LlvmValue {
        let into_budget = self.builder.and_imm(turns, (wait_loop.budget - 1).into());
        self.builder.icmp_imm(Predicate::Ne, into_budget, 0)
    }

    /// Unless `holds`, deoptimises: saves the warp as it is before the instruction at hand, for the
    /// interpreter to go on with.
    pub(super) fn deoptimise_unless(&mut self, holds: LlvmValue) {
        let go_on = self.builder.create_block();
        let leave = self.builder.create_block();
        self.builder.branch_likely(holds, go_on, leave);

        self.builder.switch_to_block(leave);
        let site = self.site();
        let place = self.add_point(Reason::Diverged, site, self.plan.waiting_blocks(site.block));
        self.store_in_frame(RUNNING, self.mask);
        let live = self.plan.liveness.before(self.plan.function, site.block, site.index);
        self.save_and_return(place, live);
        self.builder.switch_to_block(go_on);
    }

    /// Tells the scheduler if an instruction in a loop reads what other clusters can change. A
    /// cluster that spins is parked if it does, and is tested for a livelock if not.
    pub(super) fn note_outside_read(&mut self, inst: &Inst) {
        let (block, _) = self.place;
        let Some(around) = self.plan.flow.innermost(block) else { return };
        if self.plan.yields.wait_loops().is_empty() || self.segment.has_read_outside {
            return;
        }
        let space = match inst.op {
            Op::Load(access) | Op::Atomic(_, access) => access.space,
            Op::Special(Special::Clock) => Space::Global,
            Op::Routine(_) if !inst.op.is_pure() => Space::Global,
            _ => return,
        };
        let flag = self.context(field!(has_read_outside));
        let polls = self.plan.yields.wait_loop(around.header).is_some_and(WaitLoop::polls);
        match space {
            Space::Shared | Space::Local | Space::Param => {}
            // Looking at the addresses would slow other loops down, so those assume the worst.
            Space::Generic if polls => {
                let is_outside = self.any_global_address(inst.args[0]);
                self.update(flag, IntOp::Or, is_outside);
            }
            Space::Generic | Space::Global => {
                self.builder.store(LlvmValue::i32(1), flag);
                self.segment.has_read_outside = true;
            }
        }
    }

    /// 1 if any active lane's generic address is outside the CTA's own windows, and else 0.
    fn any_global_address(&mut self, address: Value) -> LlvmValue {
        let addresses = self.vector(address);
        let windows = self.builder.lshr_imm(addresses, 32);
        let [shared, local, param] = [Space::Shared, Space::Local, Space::Param]
            .map(|space| self.builder.icmp_imm(Predicate::Ne, windows, space.window() >> 32));
        let is_global = self.builder.and(shared, local);
        let is_global = self.builder.and(is_global, param);
        let in_no_lane = self.in_no_active_lane(is_global);
        self.builder.select(in_no_lane, LlvmValue::i32(0), LlvmValue::i32(1))
    }
}

/// Saving and restoring.
impl Emitter<'_> {
    fn site(&self) -> Site {
        let (block, index) = self.place;
        Site { block, index }
    }

    pub(super) fn store_in_frame(&mut self, offset: u32, word: LlvmValue) {
        let pointer = self.in_frame(offset);
        self.builder.store(word, pointer);
    }

    pub(super) fn load_from_frame(&mut self, offset: u32) -> LlvmValue {
        let pointer = self.in_frame(offset);
        self.builder.load(I32, pointer)
    }

    fn push_point(&mut self, reason: Reason, groups: Vec<LaneGroup>) -> u32 {
        let all_alive = self.plan.all_alive(groups[0].site.block);
        self.map.points.push(YieldPoint { reason, groups, all_alive });
        self.map.points.len() as u32
    }

    /// Adds a yield point whose running lanes go on at `site`, and gives its place.
    fn add_point(&mut self, reason: Reason, site: Site, waiting: Vec<Block>) -> u32 {
        let mut groups = vec![LaneGroup { site, mask: RUNNING, can_signal: true }];
        for block in waiting {
            groups.push(LaneGroup {
                site: Site::start_of(block),
                mask: self.map.waiting_mask(block),
                can_signal: self.plan.yields.can_signal(block),
            });
        }
        self.push_point(reason, groups)
    }

    /// A yield point's waiting lanes, as their blocks and the offsets of their masks.
    fn waiting_groups(&self, place: u32) -> Vec<(Block, u32)> {
        let waiting = &self.map.point(place).groups[1..];
        waiting.iter().map(|group| (group.site.block, group.mask)).collect()
    }

    /// Of the running lanes' `values` and those of the waiting lanes, what is not in the frame.
    fn transient_values(&self, place: u32, mut values: Vec<Value>) -> Vec<Value> {
        for (block, _) in self.waiting_groups(place) {
            values.extend(self.plan.liveness.live_in(block));
        }
        values.retain(|&value| !self.plan.resident[value]);
        values.sort_unstable();
        values.dedup();
        values
    }

    /// Saves the waiting lanes and the running ones' `values`, and returns to the scheduler.
    fn save_and_return(&mut self, place: u32, values: Vec<Value>) {
        for (block, mask) in self.waiting_groups(place) {
            self.save_waiting(block, mask);
        }
        for value in self.transient_values(place, values) {
            let parts = self.cold_path(|emitter| emitter.parts(value));
            let slot = self.frame_slot(value);
            self.write_memory(self.layout(value), slot, &parts);
        }
        let live = self.live();
        self.store_in_frame(LIVE, live);
        self.store_in_frame(PLACE, LlvmValue::i32(place));
        self.builder.ret(LlvmValue::i32(YIELDED));
    }

    /// Saves the lanes that have been sent to a block, and the arguments that they have passed.
    fn save_waiting(&mut self, block: Block, mask: u32) {
        let variable = self.waiting_at(block);
        let lanes = self.builder.load(I32, variable);
        self.store_in_frame(mask, lanes);
        for param in self.plan.carried_params(block) {
            let layout = self.layout(param);
            let phi_slots = self.phi_slots(param);
            let parts = self.read_variables(layout, &phi_slots);
            let slot = self.frame_slot(param);
            self.write_memory(layout, slot, &parts);
        }
    }

    /// Starts the block to which a warp at this place jumps when its turn comes.
    fn start_resuming(&mut self, place: u32) {
        let resume = self.builder.create_block();
        self.warp.resumes.push((place, resume));
        self.builder.switch_to_block(resume);
    }

    /// The inverse of [`Emitter::save_and_return`].
    fn restore(&mut self, place: u32, values: Vec<Value>) {
        self.restore_live(place);
        for (block, mask) in self.waiting_groups(place) {
            self.restore_waiting(block, mask);
        }
        for value in self.transient_values(place, values) {
            self.restore_value(value);
        }
    }

    fn restore_live(&mut self, place: u32) -> LlvmValue {
        let live = match self.map.point(place).all_alive {
            true => LlvmValue::i32(u32::MAX),
            false => self.load_from_frame(LIVE),
        };
        self.builder.store(live, self.warp.live);
        live
    }

    fn restore_waiting(&mut self, block: Block, mask: u32) {
        let lanes = self.load_from_frame(mask);
        let variable = self.waiting_at(block);
        self.builder.store(lanes, variable);
        for param in self.plan.carried_params(block) {
            let slot = self.frame_slot(param);
            let parts = self.read_memory(self.layout(param), slot);
            let phi_slots = self.phi_slots(param);
            self.write_variables(&phi_slots, &parts);
        }
    }
}
