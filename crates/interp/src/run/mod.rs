//! Runs one block: its warps in turn, and within a warp the lanes at the earliest instruction first.
//!
//! A warp runs until all of its lanes have exited or wait. Lanes that spin yield to the rest of their warp, then to the
//! other warps, and a block that keeps spinning is parked.

mod adopt;
mod barrier;
mod paths;
mod watch;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use softwarp_ir as ir;
use softwarp_machine::{
    Block, FULL, Fault, FaultKind, LaneFault, Lanes, Launch, Mask, Outcome, Parked, Stop, WARP,
    Warp, lanes_of,
};

pub use self::adopt::WarpState;
pub(crate) use self::adopt::adopt;
use self::barrier::{BARRIERS, Count};
use self::paths::Paths;
pub(crate) use self::paths::{Path, Wait};
use crate::Observer;
use crate::code::{Code, Edge, Inst, LEAVE, PATIENCE, Pc};
use crate::registers::{File, Registers, splat};
use crate::step::collective;
use crate::vector::{Vectors, Word};

/// A block is parked after this many rounds in which lanes yielded.
const ROUNDS_BEFORE_PARKING: u32 = 4;
/// Code from before Volta may count on lockstep, so its warps spin this many turns before their lanes part.
const TURNS_IN_LOCKSTEP: u32 = 64;

/// All that a block has beside its memory. It stays with the block's storage, for the next block to use.
#[derive(Default)]
pub(crate) struct State {
    /// The code and the [`Block::epoch`] that the common area and `threads` were filled for.
    filled_for: Option<(Arc<Code>, u64)>,
    file: File,
    /// `%tid`, by warp and axis.
    threads: Vec<[[u32; WARP]; 3]>,
    warps: Vec<Paths>,
    /// The frames that warps have. One that exits frees its own, which is still in the cache for the next.
    frames: Mask,
    /// The warps that have not exited.
    live: Mask,
    /// The warps that were counted at a barrier and wait there.
    at_barriers: Mask,
    barriers: [Count; BARRIERS],
    /// Room for the operands of what the machine runs.
    pub(crate) operands: Vec<Lanes>,
    /// How many times in a row the block was parked without looking outside itself, and a digest from one of them.
    idle: (u64, u64),
    observer: Option<Box<dyn Observer>>,
}

/// What handlers work on: the running lanes of the current warp.
pub(crate) struct Core<'a> {
    pub(crate) registers: Registers,
    pub(crate) mask: Mask,
    /// The earliest instruction at which other lanes are ready.
    horizon: Pc,
    pub(crate) code: &'a Code,
    pub(crate) warp: Warp<'a>,
    pub(crate) state: &'a mut State,
    /// Device memory that is known to be valid.
    pub(crate) global: Range<u64>,
    /// Whether the block has read anything in this turn that others can change.
    pub(crate) looked_outside: bool,
    stop: &'a Stop,
    yielded: bool,
    /// Why the turn is over, if it is.
    end: Option<Outcome>,
}

/// Runs a block from its start.
pub(crate) fn start(
    code: &Arc<Code>,
    launch: &Launch,
    block: &mut Block,
    observer: Option<Box<dyn Observer>>,
) -> Outcome {
    turn(code, launch, block, |core| {
        core.begin(code);
        core.state.observer = observer;
        let pc = code.starts[ir::Block::ENTRY];
        core.state.warps.iter_mut().for_each(|paths| paths.add(Path { pc, mask: paths.live }));
    })
}

struct Resume(Arc<Code>);

impl Parked for Resume {
    fn resume(self: Box<Self>, launch: &Launch, block: &mut Block) -> Outcome {
        turn(&self.0, launch, block, |_| {})
    }
}

fn turn(
    code: &Arc<Code>,
    launch: &Launch,
    block: &mut Block,
    prepare: impl FnOnce(&mut Core<'_>),
) -> Outcome {
    let mut state = block.scratch::<Option<Box<State>>>().take().unwrap_or_default();
    state.file.prepare(code.layout);
    let mut core = Core {
        // SAFETY: the file is prepared for this code, and `switch_to`, its only other use, replaces these registers.
        registers: unsafe { state.file.registers(0) },
        mask: FULL,
        horizon: LEAVE,
        code,
        warp: Warp { launch, block, number: 0 },
        state: &mut state,
        global: launch.memory.valid(),
        looked_outside: false,
        stop: &launch.stop,
        yielded: false,
        end: None,
    };
    prepare(&mut core);
    let outcome =
        core.run_warps().unwrap_or_else(|| Outcome::Parked(Box::new(Resume(Arc::clone(code)))));
    if let Some(observer) = state.observer.take_if(|_| !matches!(outcome, Outcome::Parked(_))) {
        observer.ended(&outcome);
    }
    *block.scratch() = Some(state);
    outcome
}

impl Core<'_> {
    /// Computes what the block's threads share, and leaves every warp with no lanes placed.
    fn begin(&mut self, code: &Arc<Code>) {
        let Warp { launch, block, .. } = self.warp;
        self.state.warps.resize_with(launch.warps(), Paths::default);
        self.state
            .warps
            .iter_mut()
            .enumerate()
            .for_each(|(warp, paths)| paths.reset(launch.lanes(warp)));
        let state = &mut *self.state;
        state.live = u32::MAX.checked_shr((WARP - launch.warps()) as u32).unwrap_or(0);
        (state.frames, state.at_barriers, state.barriers, state.idle) =
            (0, 0, Default::default(), (0, 0));
        state.observer = None;
        if !state
            .filled_for
            .as_ref()
            .is_some_and(|(held, epoch)| Arc::ptr_eq(held, code) && *epoch == block.epoch())
        {
            state.filled_for = Some((Arc::clone(code), block.epoch()));
            number_threads(&mut state.threads, launch);
            code.constants.iter().for_each(|&(slot, ty, bits)| {
                self.registers.set_lanes(slot, ty, FULL, &splat(ty, bits))
            });
            self.execute(0);
        }
        self.execute(code.block_prologue);
    }

    /// Runs the block until it ends, or returns nothing if it should be parked.
    fn run_warps(&mut self) -> Option<Outcome> {
        let mut rounds = 0;
        while self.end.is_none() && self.state.live != 0 {
            let mut ran = false;
            for warp in lanes_of(self.state.live) {
                if self.end.is_none() && self.state.at_barriers >> warp & 1 == 0 {
                    ran |= self.run_warp(warp);
                }
            }
            if !ran {
                self.deadlock();
            }
            rounds += u32::from(std::mem::take(&mut self.yielded));
            if rounds >= ROUNDS_BEFORE_PARKING
                && self.end.is_none()
                && self.state.live != 0
                && !self.spins_in_vain()
            {
                return None;
            }
        }
        Some(self.end.take().unwrap_or(Outcome::Done))
    }

    /// Gives a warp a turn, and says whether any of its lanes ran.
    fn run_warp(&mut self, warp: usize) -> bool {
        self.switch_to(warp);
        let paths = self.paths_mut();
        if !paths.waiting.is_empty() {
            paths.release(paths.lanes_waiting_for(Wait::Turn), 0);
        }
        let mut pc = self.next_path();
        if pc == LEAVE {
            return false;
        }
        while pc != LEAVE {
            if self.state.observer.is_some() {
                self.execute_watched(pc)
            } else {
                self.execute(pc)
            }
            if self.end.is_some() {
                return true;
            }
            pc = self.gather();
        }
        if self.live() != 0 {
            self.arrive();
            return true;
        }
        self.state.live &= !(1 << warp);
        self.state.frames &= !self.paths().frame.map_or(0, |frame| 1 << frame);
        if self.state.at_barriers != 0 {
            (0..BARRIERS).for_each(|id| self.complete(id));
        }
        true
    }

    #[inline(never)]
    fn execute(&mut self, mut pc: Pc) {
        let insts = &self.code.insts[..];
        while let Some(inst) = insts.get(pc) {
            pc = inst.handler.call(self, inst, pc);
            // A second place to call from halves the loop's own branches.
            let Some(inst) = insts.get(pc) else { break };
            pc = inst.handler.call(self, inst, pc);
        }
    }

    /// With no lanes ready, lets those go on that have all the lanes that they wait for.
    fn gather(&mut self) -> Pc {
        if self.paths().waiting.iter().all(|(_, wait)| matches!(wait, Wait::Barrier | Wait::Turn)) {
            return LEAVE;
        }
        collective::meet(self);
        let paths = self.paths_mut();
        if paths.waiting_for(Wait::WholeWarp).any(|path| path.mask == paths.live) {
            paths.release(paths.live, 0);
        }
        self.next_path()
    }

    /// Whether the block is back in a state that it was in, with nothing to disturb it; if so, fails it. Brent's way of
    /// finding a cycle keeps one earlier state.
    fn spins_in_vain(&mut self) -> bool {
        let (count, earlier) = self.state.idle;
        if self.looked_outside {
            self.state.idle = (0, 0);
            return false;
        }
        let digest = self.digest();
        self.state.idle = (count + 1, if (count + 1).is_power_of_two() { digest } else { earlier });
        if count == 0 || digest != earlier {
            return false;
        }
        let spinning =
            |warp: usize| Some((warp, self.state.warps[warp].waiting_for(Wait::Turn).next()?));
        let Some((warp, path)) = lanes_of(self.state.live).find_map(spinning) else { return false };
        self.switch_to(warp);
        let kind = FaultKind::Deadlock(
            "this loop waits for a change that no thread of its block can make".to_owned(),
        );
        self.fail(path.pc, LaneFault { lane: path.mask.trailing_zeros() as usize, kind });
        true
    }

    fn digest(&mut self) -> u64 {
        let (mut hasher, Warp { launch, block, .. }) = (DefaultHasher::new(), self.warp);
        (&self.state.warps, &self.state.barriers).hash(&mut hasher);
        let frames = (u32::BITS - self.state.frames.leading_zeros()) as usize;
        self.state.file.frames(frames).iter().for_each(|lanes| lanes.b64().hash(&mut hasher));
        let local = block.local_size() as usize * WARP * launch.warps();
        for (start, size) in
            [(block.shared(), block.shared_size() as usize), (block.local(0), local)]
        {
            // SAFETY: these are the block's own bytes, which no other thread touches.
            hasher.write(unsafe { std::slice::from_raw_parts(start, size) });
        }
        self.switch_to(self.warp.number);
        hasher.finish()
    }

    /// Makes a warp the current one.
    #[inline]
    fn switch_to(&mut self, warp: usize) {
        let state = &mut *self.state;
        let frame = *state.warps[warp].frame.get_or_insert_with(|| {
            let frame = state.frames.trailing_ones();
            state.frames |= 1 << frame;
            frame as usize
        });
        self.warp.number = warp;
        // SAFETY: as in `turn`.
        self.registers = unsafe { state.file.registers(frame) };
    }

    #[inline(always)]
    pub(crate) fn paths(&self) -> &Paths {
        &self.state.warps[self.warp.number]
    }

    #[inline(always)]
    pub(crate) fn paths_mut(&mut self) -> &mut Paths {
        &mut self.state.warps[self.warp.number]
    }

    /// The lanes of the warp that have not exited.
    #[inline(always)]
    pub(crate) fn live(&self) -> Mask {
        self.paths().live
    }

    #[inline(always)]
    pub(crate) fn thread_index(&self, axis: usize) -> [u32; WARP] {
        self.state.threads[self.warp.number][axis]
    }

    /// Writes an instruction's result in the running lanes.
    #[inline(always)]
    pub(crate) fn set<V: Vectors, W: Word>(&mut self, inst: &Inst, value: [W; WARP]) {
        self.registers.set::<V, W>(inst.result, self.mask, value);
    }

    /// Runs the earliest lanes that are ready.
    #[inline]
    fn next_path(&mut self) -> Pc {
        let paths = self.paths_mut();
        let Some(path) = paths.take_earliest() else { return LEAVE };
        (self.horizon, self.mask) = (paths.earliest(), path.mask);
        path.pc
    }

    /// Leaves lanes ready at `pc`.
    #[inline]
    pub(crate) fn set_aside(&mut self, pc: Pc, mask: Mask) {
        self.paths_mut().add(Path { pc, mask });
        self.horizon = self.horizon.min(pc);
    }

    /// Moves the running lanes along an edge.
    #[inline(always)]
    pub(crate) fn follow(&mut self, edge: &Edge) -> Pc {
        if let Some(cost) = edge.cost {
            if self.stop.is_raised() {
                self.end = Some(Outcome::Stopped);
                return LEAVE;
            }
            if cost != 0 {
                let paths = self.paths_mut();
                paths.patience = paths.patience.saturating_sub(cost);
                if paths.patience == 0 {
                    return self.give_way(edge.to);
                }
            }
        }
        if edge.to < self.horizon { edge.to } else { self.join(edge.to) }
    }

    #[inline(never)]
    fn join(&mut self, pc: Pc) -> Pc {
        self.set_aside(pc, self.mask);
        self.next_path()
    }

    #[cold]
    fn give_way(&mut self, pc: Pc) -> Pc {
        let old_target = self.code.kernel.info.target < 70;
        self.yielded = true;
        let (mask, paths) = (self.mask, self.paths_mut());
        paths.patience = PATIENCE;
        paths.wait(Path { pc, mask }, Wait::Turn);
        paths.held_together = (paths.held_together + 1) % TURNS_IN_LOCKSTEP;
        if old_target && paths.held_together != 0 {
            while let Some(path) = paths.take_earliest() {
                paths.wait(path, Wait::Turn);
            }
        }
        self.next_path()
    }

    /// Makes the running lanes wait at `pc`.
    #[inline]
    pub(crate) fn wait(&mut self, pc: Pc, wait: Wait) -> Pc {
        let mask = self.mask;
        self.paths_mut().wait(Path { pc, mask }, wait);
        self.next_path()
    }

    /// Ends the running lanes' threads.
    #[inline]
    pub(crate) fn exit(&mut self) -> Pc {
        let mask = self.mask;
        self.paths_mut().live &= !mask;
        self.tell(|observer, warp| observer.exited(warp, mask));
        self.next_path()
    }

    #[cold]
    pub(crate) fn fail(&mut self, pc: Pc, fault: LaneFault) -> Pc {
        let (kernel, site) = (&self.code.kernel, self.code.sites[pc]);
        let fault: Box<Fault> = self.warp.locate(fault, &kernel.info, site.loc(kernel));
        self.tell(|observer, _| observer.faulted(site, &fault));
        self.end = Some(Outcome::Fault(fault));
        LEAVE
    }

    /// Calls the observer, if there is one, with the current warp's number.
    #[inline(always)]
    pub(crate) fn tell(&mut self, news: impl FnOnce(&mut dyn Observer, usize)) {
        if let Some(observer) = &mut self.state.observer {
            news(observer.as_mut(), self.warp.number);
        }
    }
}

/// Fills in `%tid` for every lane of a block, by counting, which is much quicker than dividing.
fn number_threads(threads: &mut Vec<[[u32; WARP]; 3]>, launch: &Launch) {
    threads.resize(launch.warps(), [[0; WARP]; 3]);
    let ([width, height, _], [mut x, mut y, mut z]) = (launch.block, [0; 3]);
    for [xs, ys, zs] in threads {
        for lane in 0..WARP {
            (xs[lane], ys[lane], zs[lane]) = (x, y, z);
            (x, y, z) = match (x + 1 < width, y + 1 < height) {
                (true, _) => (x + 1, y, z),
                (false, true) => (0, y + 1, z),
                (false, false) => (0, 0, z + 1),
            };
        }
    }
}
