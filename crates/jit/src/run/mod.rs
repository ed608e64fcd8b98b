//! Runs compiled code: what it is given, what it calls, and how its warps yield.

pub mod frame;
#[cfg(target_arch = "x86_64")]
mod gather;
#[cfg(target_arch = "x86_64")]
mod locate;
mod sites;
mod tensor;
mod transfer;

pub use frame::{Binding, Map};
pub use sites::{Site, Task, has_gather_handler, is_contended};

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use softwarp_ir::Kernel;
use softwarp_ir::analysis::{Geometry, Liveness};
use softwarp_machine::routine::dense::Floats;
use softwarp_machine::{
    Arrival, CompiledCode, Cta, Engine, FULL, Fault, Lanes, Launch, Mask, Rounds, SLACK, WARP,
    Warp, WarpState, Yield, lanes_of,
};

use self::frame::{AT_START, EXITED, Frame, OPERANDS, PLACE, Reason, VOTES};
use crate::link::Code;

// What compiled code returns.
/// All warps that it was given have exited.
pub const DONE: u32 = 0;
/// It has seen the stop flag, or a fault.
pub const STOPPED: u32 = 1;
/// [`Context::warp`] has had its turn, and what comes next is for the scheduler to decide.
pub const YIELDED: u32 = 2;

// The record of a round of turns has a bit for each barrier that a warp waits at, and these.
/// A warp has exited, in this round or an earlier one.
pub const SOME_EXITED: u32 = 1 << 16;
/// A barrier names its count of threads, and so does not excuse those that have exited.
pub const COUNT_NAMED: u32 = 1 << 17;
/// The code has only some of the warps, and may release no barrier.
const PARTIAL: u32 = SOME_EXITED | COUNT_NAMED;

/// What compiled code reads, and passes to each [`Site`].
#[repr(C)]
pub struct Context {
    pub memory_start: u64,
    /// At least [`SLACK`], so that subtracting the bytes of a row cannot wrap.
    pub memory_size: u64,
    pub shared_size: u64,
    pub stop: *const u32,
    pub sites: *const Site,
    pub block_index: [u32; 3],
    pub grid: [u32; 3],
    /// Zeros in a launch without clusters.
    pub cluster: [u32; 3],
    pub cluster_rank: u32,
    /// The first warp to run, and then the one whose turn it is.
    pub warp: u32,
    /// The warp after the last to run.
    pub end_warp: u32,
    /// What the record of the first round starts as.
    pub round: u32,
    /// Set when a loop reads what other clusters can change.
    pub has_read_outside: u32,
    pub dynamic_shared: u32,
    pub local_size: u32,
    pub local: *mut u8,
    pub grid_workspace: u64,
    pub memory_base: u64,
    pub variables: *const u64,
    shared: *mut u8,
    frames: *mut u8,
    frame_size: usize,
    operands: *mut Lanes,
    room: *mut [Floats],
    kernel: *const Kernel,
    launch: *const Launch,
    cta: *const Cta,
    /// Set by a [`Site`]. The code tests it for null after each call that may fault.
    pub fault: Option<Box<Fault>>,
}

/// What compiled code keeps of a CTA, beside its memory.
#[derive(Default)]
pub struct State {
    /// From when the state is first prepared.
    context: Option<Context>,
    /// The memory of the warps' frames, and of the operands of calls, which the context points to.
    frames: Vec<Lanes>,
    operands: Vec<Lanes>,
    /// The room for widened operands, as `Lanes` for their alignment.
    room: Vec<Lanes>,
    warps: usize,
}

// SAFETY: the context's pointers are followed only in `Compiled::enter`, on the thread that has
// the state, and point to what that call borrows.
unsafe impl Send for State {}

impl State {
    #[inline]
    fn context(&mut self) -> &mut Context {
        self.context.as_mut().expect("the state has been prepared")
    }

    #[inline]
    fn frame(&mut self, warp: usize) -> Frame<'_> {
        assert!(warp < self.warps, "the CTA has no warp {warp}");
        let Context { frames, frame_size, .. } = *self.context();
        // SAFETY: `self.frames` has room for each warp, and no compiled code runs meanwhile.
        Frame(unsafe { std::slice::from_raw_parts_mut(frames.add(warp * frame_size), frame_size) })
    }
}

type Entry = unsafe extern "C" fn(*mut Context, *const u8, *mut u8, *mut u8, *mut Lanes) -> u32;

/// A kernel compiled for one [`Geometry`].
pub struct Compiled {
    code: Code,
    map: Map,
    kernel: Arc<Kernel>,
    geometry: Geometry,
    /// Needed only to move a warp between engines, which few launches do.
    liveness: OnceLock<Liveness>,
}

impl Compiled {
    /// `code` and `map` must be what the emitter made of `kernel` and `geometry`.
    pub(crate) fn new(code: Code, map: Map, kernel: Arc<Kernel>, geometry: Geometry) -> Compiled {
        Compiled { code, map, kernel, geometry, liveness: OnceLock::new() }
    }

    /// Gives the warps in a range their turns, from a round's record.
    #[inline]
    fn enter(
        &self,
        state: &mut State,
        launch: &Launch,
        cta: &Cta,
        warps: Range<usize>,
        round: u32,
    ) -> Rounds {
        assert!(warps.start < warps.end && warps.end <= state.warps);
        let context = state.context();
        let is_current = std::ptr::eq(context.kernel, &*self.kernel)
            && std::ptr::eq(context.launch, launch)
            && context.shared == cta.shared();
        assert!(is_current, "the state was prepared for another kernel, launch or storage");
        context.cta = cta;
        context.warp = warps.start as u32;
        context.end_warp = warps.end as u32;
        context.round = round;
        // SAFETY: the code has the signature of `Entry`, and `prepare` has checked that it suits
        // the launch. It touches only the context, the frames, the operands, and memory that it
        // checks.
        let status = unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.code.entry());
            entry(context, launch.params.as_ptr(), context.frames, context.shared, context.operands)
        };
        match (context.fault.take(), status) {
            (Some(fault), _) => Rounds::Fault(fault),
            (None, DONE) => Rounds::Exited,
            (None, STOPPED) => Rounds::Stopped,
            (None, YIELDED) => Rounds::Until(context.warp as usize),
            (None, _) => unreachable!("compiled code returned {status}"),
        }
    }
}

impl Engine for Compiled {
    type State = State;

    fn prepare(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        assert!(
            Geometry::new(launch.grid, launch.block) == self.geometry
                && launch.params.len() >= self.kernel.info.param_size as usize,
            "the launch does not suit the code"
        );
        let frame_size = self.map.frame_size() as usize;
        state.warps = launch.warps();
        if self.map.has_bindings() {
            // Zeros are the binding of handle 0, which is no texture.
            state.frames.clear();
        }
        let frame_units = (state.warps * frame_size).div_ceil(size_of::<Lanes>());
        state.frames.resize(state.frames.len().max(frame_units), Lanes::ZERO);
        state.operands.resize(state.operands.len().max(self.map.operands), Lanes::ZERO);
        let room = (self.map.room * size_of::<Floats>()).div_ceil(size_of::<Lanes>());
        state.room.resize(state.room.len().max(room), Lanes::ZERO);

        let memory = launch.memory.valid();
        state.context = Some(Context {
            memory_start: memory.start,
            memory_size: (memory.end - memory.start).max(SLACK),
            shared_size: cta.shared_size().into(),
            stop: launch.stop.as_ptr(),
            sites: self.map.sites.as_ptr(),
            block_index: cta.index,
            grid: launch.grid,
            cluster: launch.cluster.unwrap_or_default(),
            cluster_rank: cta.rank(),
            warp: 0,
            end_warp: 0,
            round: 0,
            has_read_outside: 0,
            dynamic_shared: launch.dynamic_shared,
            local_size: cta.local_size(),
            local: cta.local(0),
            grid_workspace: launch.grid_workspace,
            memory_base: launch.memory.origin(),
            variables: launch.variables().as_ptr(),
            shared: cta.shared(),
            frames: state.frames.as_mut_ptr().cast(),
            frame_size,
            operands: state.operands.as_mut_ptr(),
            room: std::ptr::slice_from_raw_parts_mut(state.room.as_mut_ptr().cast(), self.map.room),
            kernel: &*self.kernel,
            launch,
            cta,
            fault: None,
        });
    }

    #[inline]
    fn start(&self, state: &mut State, _: &Launch, cta: &Cta) {
        let context = state.context();
        context.block_index = cta.index;
        context.cluster_rank = cta.rank();
        context.has_read_outside = 0;
        // Code without yield points keeps no places.
        if !self.map.points.is_empty() {
            for warp in 0..state.warps {
                state.frame(warp).set_word(PLACE, AT_START);
            }
        }
    }

    fn run_warp(&self, state: &mut State, warp: Warp<'_>) -> Yield {
        let only = warp.number..warp.number + 1;
        match self.enter(state, warp.launch, warp.cta, only, PARTIAL) {
            Rounds::Exited => Yield::Exited,
            Rounds::Until(_) => self.last_yield(state, warp.number),
            Rounds::Stopped => Yield::Stopped,
            Rounds::Fault(fault) => Yield::Fault(fault),
        }
    }

    fn deliver_votes(&self, state: &mut State, warp: Warp<'_>, votes: u32) {
        state.frame(warp.number).set_word(VOTES, votes);
    }

    fn save(&self, state: &mut State, warp: Warp<'_>) -> WarpState {
        self.describe(&mut state.frame(warp.number))
    }

    fn take_outside_reads(&self, state: &mut State) -> bool {
        std::mem::take(&mut state.context().has_read_outside) != 0
    }
}

impl CompiledCode for Compiled {
    fn try_adopt(&self, state: &mut State, warp: Warp<'_>, saved: &WarpState) -> bool {
        self.fill(&mut state.frame(warp.number), saved).is_some()
    }

    #[inline]
    fn run_rounds(&self, state: &mut State, launch: &Launch, cta: &Cta, live: Mask) -> Rounds {
        let exited = !live & FULL >> (WARP - state.warps);
        // A warp that exited in the interpreter has left no word of it here.
        for warp in lanes_of(exited) {
            assert!(!self.map.points.is_empty(), "without yield points one round ends all warps");
            state.frame(warp).set_word(PLACE, EXITED);
        }
        let round = if exited == 0 { 0 } else { SOME_EXITED };
        self.enter(state, launch, cta, 0..state.warps, round)
    }

    fn last_yield(&self, state: &mut State, warp: usize) -> Yield {
        let frame = state.frame(warp);
        let place = frame.word(PLACE);
        if place == EXITED {
            return Yield::Exited;
        }
        let point = self.map.point(place);
        let operands = || OPERANDS.map(|offset| frame.word(offset));
        let spin = |streak: u32| {
            let mut others = point.groups[1..].iter();
            let withheld = others.any(|group| group.can_signal && frame.word(group.mask) != 0);
            Yield::Spin { streak, withheld }
        };
        match point.reason {
            Reason::Barrier(kind, constants) => {
                let [id, threads] = constants.unwrap_or_else(operands);
                let counts = kind == softwarp_ir::Barrier::Count;
                let votes = if counts { frame.word(VOTES) } else { 0 };
                Yield::Barrier(Arrival { kind, id, threads, votes })
            }
            Reason::Group(barrier) => Yield::Group(barrier),
            Reason::Mbarrier => {
                let [address, parity] = operands();
                Yield::Mbarrier { address, parity }
            }
            Reason::Pause => spin(0),
            Reason::LoopHead(wait_loop) => {
                let wait_loop = wait_loop.expect("only a loop that may wait yields");
                spin(frame.word(Map::turns(wait_loop)) / wait_loop.budget)
            }
            Reason::Diverged => Yield::Diverged,
        }
    }
}
