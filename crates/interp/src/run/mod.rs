//! Runs one warp until it yields. Of its lanes, those at the earliest instruction go first, so
//! that they meet again as soon as they can.

mod paths;
pub(crate) mod trace;
mod transfer;
mod watch;
mod yields;

use std::ops::Range;

use softwarp_ir as ir;
use softwarp_machine::{Cta, FULL, LaneFault, Lanes, Launch, Mask, Stop, WARP, Warp, Yield};

pub(crate) use self::paths::Path;
use self::paths::Paths;
pub use self::paths::Wait;
use self::trace::Tracer;
use crate::Observer;
use crate::code::{Code, Edge, EdgeKind, Inst, LEAVE, Pc};
use crate::registers::{File, Registers};
use crate::step::collective;
use crate::vector::{Vectors, Word};

/// About how many instructions a CTA runs in loops between reports to the scheduler.
const TIME_SLICE: i32 = 1 << 16;

/// All that the interpreter keeps of a CTA, beside its memory.
#[derive(Default)]
pub struct State {
    file: File,
    /// `%tid`, by warp and axis.
    threads: Vec<[[u32; WARP]; 3]>,
    pub(crate) warps: Vec<Paths>,
    /// The frames that warps have. One that exits frees its own, which is still in the cache for
    /// the next.
    frames: Mask,
    /// Room for the operands of what the machine runs.
    pub(crate) operands: Vec<Lanes>,
    /// Whether the CTA has read anything that other clusters can change.
    pub(crate) has_read_outside: bool,
    /// What is left of the time slice.
    fuel: i32,
    /// Whether there is compiled code for warps to move to.
    stops_at_entries: bool,
    pub(crate) observer: Option<Box<dyn Observer>>,
}

impl State {
    /// Shows the CTA that has just started to an observer.
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.observer = Some(observer);
    }

    /// Computes what all threads of a launch share.
    pub(crate) fn prepare(&mut self, code: &Code, launch: &Launch, cta: &Cta) {
        self.file.prepare(code.layout);
        self.warps.resize_with(launch.warps(), Paths::default);
        number_threads(&mut self.threads, launch);
        let mut core = Core::with_frame(code, self, Warp { launch, cta, number: 0 }, 0);
        for &(slot, ty, bits) in &code.constants {
            core.registers.set_lanes(slot, ty, FULL, &Lanes::splat(ty, bits));
        }
        core.execute(Code::LAUNCH_PROLOGUE);
    }

    /// Computes what the threads of a CTA share, and puts them all at the kernel's start.
    pub(crate) fn start(&mut self, code: &Code, launch: &Launch, cta: &Cta) {
        let pc = code.starts[ir::Block::ENTRY];
        for (number, paths) in self.warps.iter_mut().enumerate() {
            let mask = launch.lanes(number);
            paths.reset(mask, code.yields.wait_loops().len());
            paths.add(Path { pc, mask });
        }
        self.frames = 0;
        self.has_read_outside = false;
        self.fuel = TIME_SLICE;
        self.stops_at_entries = false;
        self.observer = None;
        Core::with_frame(code, self, Warp { launch, cta, number: 0 }, 0).execute(code.cta_prologue);
    }

    pub(crate) fn stop_at_entries(&mut self) {
        self.stops_at_entries = true;
        // With no fuel, every edge that leads back takes the slow way, which looks for an entry.
        self.fuel = 0;
    }
}

/// What handlers work on: the running lanes of one warp.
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
    stop: &'a Stop,
    /// Why the warp yields, once it does.
    yielded: Option<Yield>,
    pub(crate) tracer: Option<&'a mut dyn Tracer>,
}

impl<'a> Core<'a> {
    /// Takes up a warp of a CTA that has started.
    #[inline]
    pub(crate) fn new(code: &'a Code, state: &'a mut State, warp: Warp<'a>) -> Self {
        let frame = *state.warps[warp.number].frame.get_or_insert_with(|| {
            let frame = state.frames.trailing_ones();
            state.frames |= 1 << frame;
            frame as usize
        });
        Self::with_frame(code, state, warp, frame)
    }

    #[inline]
    fn with_frame(code: &'a Code, state: &'a mut State, warp: Warp<'a>, frame: usize) -> Self {
        assert!(state.file.suits(code.layout), "the state was prepared for another kernel");
        Core {
            // SAFETY: the file is prepared for this code, and a core never touches it otherwise.
            registers: unsafe { state.file.registers(frame) },
            mask: FULL,
            horizon: LEAVE,
            code,
            warp,
            state,
            global: warp.launch.memory.valid(),
            stop: &warp.launch.stop,
            yielded: None,
            tracer: None,
        }
    }

    /// Runs the warp until it yields.
    pub(crate) fn run(&mut self) -> Yield {
        let mut pc = self.next_path();
        assert!(pc != LEAVE, "a warp that is given a turn has lanes that are ready");
        while pc != LEAVE {
            if self.state.observer.is_some() {
                self.execute_watched(pc);
            } else {
                self.execute(pc);
            }
            if let Some(yielded) = self.yielded.take() {
                return yielded;
            }
            // No lanes are ready, but some may now have all those that they were waiting for.
            self.meet();
            pc = self.next_path();
        }
        if self.live() != 0 {
            return self.yield_when_all_wait();
        }
        let frame = self.paths().frame.expect("a warp that has run has a frame");
        self.state.frames &= !(1 << frame);
        Yield::Exited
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

    /// Makes those lanes ready whose collective has all of its members.
    #[inline]
    fn meet(&mut self) {
        if !self.paths().any_wait_for_lanes() {
            return;
        }
        collective::meet(self);
        let paths = self.paths_mut();
        if paths.waiting_for(Wait::WholeWarp).any(|path| path.mask == paths.live) {
            paths.release(paths.live, 0);
        }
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
        let Some(path) = self.paths_mut().take_earliest() else { return LEAVE };
        self.horizon = self.paths().earliest();
        self.mask = path.mask;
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
        match &edge.kind {
            EdgeKind::Forward => {}
            EdgeKind::IntoWaitLoop(wait_loop) => self.paths_mut().turns[wait_loop.number] = 0,
            EdgeKind::Back(back) => {
                if self.yields_on(back, edge.to) {
                    return LEAVE;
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

    /// Ends the launch with a fault at `pc`.
    #[cold]
    pub(crate) fn fail(&mut self, pc: Pc, fault: LaneFault) -> Pc {
        self.yielded = Some(self.fault_at(pc, fault));
        LEAVE
    }

    fn fault_at(&mut self, pc: Pc, fault: LaneFault) -> Yield {
        let kernel = &self.code.kernel;
        let site = self.code.sites[pc];
        let fault = self.warp.locate(fault, &kernel.info, site.loc(kernel));
        self.tell(|observer, _| observer.faulted(site, &fault));
        Yield::Fault(fault)
    }

    /// Calls the observer, if there is one, with the warp's number.
    #[inline(always)]
    pub(crate) fn tell(&mut self, news: impl FnOnce(&mut dyn Observer, usize)) {
        if let Some(observer) = &mut self.state.observer {
            news(observer.as_mut(), self.warp.number);
        }
    }
}

/// Fills in `%tid` for every lane of a CTA, by counting, which is much quicker than dividing.
fn number_threads(threads: &mut Vec<[[u32; WARP]; 3]>, launch: &Launch) {
    threads.resize(launch.warps(), [[0; WARP]; 3]);
    let [width, height, _] = launch.block;
    let mut index = [0; 3];
    for axes in threads {
        for lane in 0..WARP {
            for (axis, coordinate) in axes.iter_mut().zip(index) {
                axis[lane] = coordinate;
            }
            let [x, y, z] = index;
            index = if x + 1 < width {
                [x + 1, y, z]
            } else if y + 1 < height {
                [0, y + 1, z]
            } else {
                [0, 0, z + 1]
            };
        }
    }
}
