//! Follows the operations of a warp's turn.

use std::ops::Range;

use smallvec::SmallVec;
use softwarp_interp::{Probe, Tracer, Verdict};
use softwarp_ir::{FuncId, Inst, Note, Op, Routine, Space, Special, Trace, Type};
use softwarp_machine::routine::{Touch, touches};
use softwarp_machine::{AccessKind, Lanes, lanes_of, resolve};

use super::Pass;
use super::threads::WarpShadow;

/// A moment at which a launch can stop.
pub(super) enum Point {
    Instruction {
        function: FuncId,
        instruction: usize,
        /// The lane that the goal follows, if it is running, and the instruction that it comes from.
        followed: Option<(usize, Option<usize>)>,
    },
    BeforeWrite,
    AfterWrite,
    Brkpt,
    End,
}

/// What one lane writes.
pub(super) struct Write {
    pub lane: usize,
    pub space: Space,
    pub range: Range<u64>,
}

fn writes_memory(op: Op) -> bool {
    match op {
        Op::Store(_) | Op::Atomic(..) => true,
        Op::Routine(Routine::SurfaceStore(_) | Routine::SurfaceReduce(..)) => true,
        Op::Routine(routine) => routine.effects().touches_ranges,
        _ => false,
    }
}

impl Tracer for Pass {
    fn before(&mut self, probe: &mut Probe<'_, '_>, inst: &Inst) -> Verdict {
        // The checker has just seen this operation, or the arithmetic before it.
        if self.stop_at_findings(Some(probe)) == Verdict::Abandon {
            return Verdict::Abandon;
        }
        self.running.mask = probe.mask();
        match inst.op {
            Op::Note(Note::Trace(trace)) => self.trace(probe, inst, trace),
            // Neither the heap nor the device runtime is rolled back, so a replay gets their answers.
            Op::Routine(Routine::Malloc | Routine::Free | Routine::DeviceCall)
                if !self.is_live() =>
            {
                self.pass_on_inputs(probe, inst);
                Verdict::Skip
            }
            op if writes_memory(op) => {
                let verdict = self.arrive(&Point::BeforeWrite, Some(probe));
                if verdict == Verdict::Proceed {
                    self.prepare_write(probe, inst);
                }
                verdict
            }
            _ => Verdict::Proceed,
        }
    }

    fn after(&mut self, probe: &mut Probe<'_, '_>, inst: &Inst) -> Verdict {
        match inst.op {
            Op::Routine(Routine::Malloc | Routine::DeviceCall | Routine::Residence(_))
            | Op::Special(Special::Clock) => {
                self.pass_on_inputs(probe, inst);
            }
            // The host or another kernel may have written it since.
            Op::Load(access) | Op::Atomic(_, access)
                if access.space.address_type() == Type::B64 =>
            {
                for &result in &inst.results {
                    let lanes = probe.value(result);
                    let words =
                        lanes_of(probe.mask()).map(|lane| lanes.get(access.element(), lane));
                    self.clock.read(words.fold(0, |sum: u64, word| sum.rotate_left(1) ^ word));
                }
            }
            _ => {}
        }
        if writes_memory(inst.op) {
            return self.arrive(&Point::AfterWrite, Some(probe));
        }
        Verdict::Proceed
    }
}

impl Pass {
    pub(super) fn warp(&self) -> &WarpShadow {
        &self.threads[self.running.slot].warps[self.running.warp]
    }

    pub(super) fn warp_mut(&mut self) -> &mut WarpShadow {
        &mut self.threads[self.running.slot].warps[self.running.warp]
    }

    #[inline]
    fn trace(&mut self, probe: &Probe<'_, '_>, inst: &Inst, trace: Trace) -> Verdict {
        let running = self.running;
        let mask = running.mask;
        let bodies = &self.session.program.bodies;
        let warp = &mut self.threads[running.slot].warps[running.warp];
        match trace {
            Trace::Instruction(instruction) => {
                let instruction = instruction as usize;
                let function = warp.function(mask);
                let followed = self.goal.followed_lane(running).map(|lane| {
                    (lane, warp.stack(lane).last().and_then(|call| call.instruction(lane)))
                });
                warp.live = probe.live();
                warp.start(mask, &bodies[function], instruction);
                return self
                    .arrive(&Point::Instruction { function, instruction, followed }, Some(probe));
            }
            Trace::Write(slot) => {
                let value = inst.args[0];
                let body = &bodies[warp.function(mask)];
                warp.write(mask, body, slot as usize, probe.ty(value), probe.value(value));
            }
            Trace::Enter(function) => {
                let frames = probe.value(inst.args[0]).b32();
                warp.enter(mask, function, &bodies[function], frames);
                self.clear_frames(probe, function, frames);
            }
            Trace::Leave => {
                self.note_result(probe, inst);
                self.warp_mut().leave(mask);
            }
            Trace::Breakpoint => return self.arrive(&Point::Brkpt, Some(probe)),
        }
        Verdict::Proceed
    }

    /// Local memory is too large to keep in checkpoints, so each variable there starts as zero.
    fn clear_frames(&self, probe: &Probe<'_, '_>, function: FuncId, frames: &[u32]) {
        for variable in &self.session.lowered().frames[function].variables {
            for lane in lanes_of(probe.mask()) {
                let start = frames[lane] + variable.offset;
                probe.warp().clear_local(1 << lane, start..start + variable.size);
            }
        }
    }

    /// Keeps what a function returns, if the user is finishing it.
    fn note_result(&mut self, probe: &Probe<'_, '_>, inst: &Inst) {
        let Some(lane) = self.goal.followed_lane(self.running) else { return };
        let bytes = inst.args.iter().flat_map(|&value| {
            let ty = probe.ty(value);
            let size = ty.bits().div_ceil(8) as usize;
            probe.value(value).get(ty, lane).to_le_bytes().into_iter().take(size)
        });
        let call = self.warp().stack(lane).len() - 1;
        let function = self.warp().function(1 << lane);
        self.goal.note_result(call, function, bytes.collect());
    }

    /// A number from outside the launch: the live pass records it, and a replay gets it back.
    pub(super) fn input(&mut self, live: u64) -> u64 {
        if self.is_live() {
            self.history.inputs.push(live);
        }
        self.inputs += 1;
        // A replay that wants more has gone another way, which its clock will show.
        self.history.inputs.get(self.inputs - 1).copied().unwrap_or(live)
    }

    /// Makes an operation's `B64` result an input.
    fn pass_on_inputs(&mut self, probe: &mut Probe<'_, '_>, inst: &Inst) {
        let Some(&result) = inst.results.first() else { return };
        let mut lanes = *probe.value(result);
        if inst.op == Op::Special(Special::Clock) {
            let first = probe.mask().trailing_zeros() as usize;
            lanes = Lanes::splat(Type::B64, self.input(lanes.b64()[first]));
        } else {
            for lane in lanes_of(probe.mask()) {
                lanes.b64_mut()[lane] = self.input(lanes.b64()[lane]);
            }
        }
        probe.set(result, &lanes);
    }

    /// Saves the global memory that an operation is about to write, and finds the watchpoints that
    /// it touches.
    fn prepare_write(&mut self, probe: &Probe<'_, '_>, inst: &Inst) {
        if let Op::Routine(Routine::SurfaceStore(_) | Routine::SurfaceReduce(..)) = inst.op {
            self.hits.clear();
            return self.save_surfaces(probe, inst);
        }
        let writes = list_writes(probe, inst);
        // Neighbouring lanes mostly write neighbouring bytes.
        let is_joined = |a: &Write, b: &Write| a.space == b.space && a.range.end == b.range.start;
        for run in writes.chunk_by(is_joined).filter(|run| run[0].space == Space::Global) {
            self.save(run[0].range.start..run[run.len() - 1].range.end);
        }
        self.find_hits(&writes);
    }

    fn save(&mut self, range: Range<u64>) {
        let is_live = self.is_live();
        let history = &mut self.history;
        let saved = match history.epochs.last_mut() {
            Some(epoch) if is_live => &mut epoch.overwritten,
            _ => &mut history.redo,
        };
        saved.save(&self.session.launch.memory, range);
    }

    /// Where a surface's texels lie is the machine's business, so all of it is saved.
    fn save_surfaces(&mut self, probe: &Probe<'_, '_>, inst: &Inst) {
        if !self.is_live() {
            return;
        }
        for lane in lanes_of(probe.mask()) {
            let handle = probe.value(inst.args[0]).b64()[lane];
            let epoch = self.history.epochs.last_mut().expect("an epoch begins before any CTA");
            if let Some(range) = self.session.launch.textures.memory_of(handle)
                && !epoch.surfaces.contains(&range)
            {
                epoch.surfaces.push(range.clone());
                self.save(range);
            }
        }
    }
}

fn list_writes(probe: &Probe<'_, '_>, inst: &Inst) -> SmallVec<[Write; 32]> {
    let mut writes = SmallVec::new();
    let mut add = |lane, space, address: u64, size: u32| {
        writes.push(Write { lane, space, range: address..address.saturating_add(size.into()) });
    };
    if let Some(access) = inst.op.access() {
        for lane in lanes_of(probe.mask()) {
            let (space, address) = resolve(access, probe.value(inst.args[0]), lane);
            add(lane, space, address, access.bytes());
        }
    } else if let Op::Routine(routine) = inst.op {
        let args: Vec<Lanes> = inst.args.iter().map(|&arg| *probe.value(arg)).collect();
        touches(routine, probe.warp(), probe.mask(), &args, &mut |lane, touch| {
            if let Touch::Range { kind, space, address, size } = touch
                && kind != AccessKind::Read
            {
                add(lane, space, address, size);
            }
        });
    }
    writes
}
