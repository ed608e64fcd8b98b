//! Follows a launch on the interpreter, on one host thread, so that it repeats exactly.
//!
//! Time is counted in *points*: the start of each PTX instruction in a warp, the moments before and
//! after each write to memory, and the launch's end. A launch stops by blocking at a point.
//!
//! The *live* pass over the launch is the real one, and is never abandoned. To go back, it waits where
//! it is while global memory is rolled back to a checkpoint, and a *replay* runs from there: once to
//! find the point wanted, and once more to stop at it. A replay that catches up hands over to the
//! live pass again. So the checker, `printf` and the heap see everything once.
//!
//! | file | its job |
//! |---|---|
//! | `engine` | takes the scheduler's calls |
//! | `follow`, `threads` | keeps each thread's calls and registers, and counts the points |
//! | `judge`, `goal` | decides whether to stop at a point |
//! | `stop` | serves the front end, and travels back |
//! | `history` | the checkpoints, and what the launch overwrote |

mod engine;
mod follow;
mod goal;
mod history;
mod judge;
mod stop;
mod threads;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Traceable;
use softwarp_ir::{self as ir, FuncId};
use softwarp_machine::{Fault, FaultKind, Launch, Mask, OnStall, WARP};

pub(crate) use self::goal::Depth;
use self::goal::{Goal, Search};
use self::history::{Clock, History};
use self::judge::Hit;
pub(crate) use self::threads::{Call, CtaShadow, Status, Thread, Threads};
use crate::breakpoints::Stops;
use crate::program::{Body, Program};
use crate::protocol::{Cause, Index, ThreadId};
use crate::{Agent, Kernel, Result};

/// What all the passes over one launch share.
pub(crate) struct Session {
    pub kernel: Arc<Kernel>,
    pub program: Arc<Program>,
    engine: Arc<dyn Traceable>,
    pub launch: Launch,
    /// The launch's number.
    pub number: u64,
    can_go_back: bool,
}

/// Why a launch is traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Breakpoints,
    /// It has faulted at full speed.
    Fault,
    /// It was interrupted at full speed.
    Interrupt,
    Observers,
}

pub(crate) enum Outcome {
    Ended(std::result::Result<(), Box<Fault>>),
    /// Nothing can stop the rest of it.
    HandedOver {
        clusters_done: u64,
    },
}

impl Session {
    pub fn new(
        kernel: &Arc<Kernel>,
        engine: Arc<dyn Traceable>,
        launch: &Launch,
        number: u64,
        can_go_back: bool,
    ) -> Arc<Self> {
        let lowered = engine.interpreter().kernel();
        let program = kernel.program(lowered).clone();
        let launch = launch.clone();
        Arc::new(Self { kernel: kernel.clone(), program, engine, launch, number, can_go_back })
    }

    pub fn agent(&self) -> &Agent {
        &self.kernel.agent
    }

    pub fn lowered(&self) -> &ir::Kernel {
        self.engine.interpreter().kernel()
    }

    pub fn id_of(&self, thread: Thread) -> ThreadId {
        let [width, height, _] = self.launch.grid.map(u64::from);
        let block = [thread.cta % width, thread.cta / width % height, thread.cta / width / height];
        ThreadId {
            block: block.map(|index| index as u32),
            thread: self.launch.thread_index(thread.number),
        }
    }

    pub fn thread(&self, id: ThreadId) -> Result<Thread> {
        let flatten = |what: &str, index: [u32; 3], shape: [u32; 3]| -> Result<u64> {
            Index(index).check(what, shape)?;
            let [x, y, z] = index.map(u64::from);
            let [width, height, _] = shape.map(u64::from);
            Ok(x + width * (y + height * z))
        };
        Ok(Thread {
            cta: flatten("block", id.block, self.launch.grid)?,
            number: flatten("thread", id.thread, self.launch.block)? as usize,
        })
    }

    /// Runs the live pass.
    pub fn run(self: &Arc<Self>, purpose: Purpose, on_stall: OnStall<'_>) -> Outcome {
        let may_hand_over = matches!(purpose, Purpose::Breakpoints | Purpose::Interrupt);
        let mut pass = Pass::new(self, Role::Live { may_hand_over }, History::default());
        if purpose == Purpose::Interrupt {
            self.agent().is_interrupted.store(false, Relaxed);
            pass.goal = Goal::stuck();
        }
        let (pass, outcome) = engine::run(pass, on_stall);
        if let Some(Exit::HandOver) = pass.exit {
            self.launch.stop.clear();
            self.flush_output();
            return Outcome::HandedOver { clusters_done: pass.clusters_done };
        }
        Outcome::Ended(outcome)
    }

    /// Stops at a fault whose threads are gone. Global memory and the arguments are still there.
    pub fn post_mortem(self: &Arc<Self>, fault: &Fault, why: &str) {
        let mut pass = Pass::new(self, Role::Live { may_hand_over: false }, History::default());
        let at_line = |(id, body): (FuncId, &Body)| {
            let mut instructions = body.function().instructions.iter();
            Some((id, instructions.position(|it| it.ptx_line == fault.ptx_line)?))
        };
        // Linked modules may each have code on that line. The place is then left unknown.
        let places: Vec<_> = self.program.bodies.iter().filter_map(at_line).collect();
        if let [place] = places[..] {
            pass.remains = place;
        }
        pass.is_post_mortem = true;
        let cause = match fault.kind {
            FaultKind::Stopped(_) => Cause::Interrupt,
            _ => Cause::Fault,
        };
        let halt = Halt { detail: format!("{fault}\n{why}"), ..pass.halt(cause, None) };
        softwarp_machine::isolate_from_host(|| pass.stop(halt));
    }

    fn flush_output(&self) {
        let printed = self.launch.services.take_output();
        if !printed.is_empty() {
            (self.agent().print)(&printed);
        }
    }
}

/// A stop, before the front end hears of it.
#[derive(Clone, Debug)]
struct Halt {
    time: u64,
    cause: Cause,
    detail: String,
    /// Where there is none, the first of the running lanes is the focus.
    thread: Option<Thread>,
    /// How many inlined calls that begin at this instruction are not shown as entered yet.
    hidden: usize,
}

/// The lanes that are running, or that ran last.
#[derive(Clone, Copy, Default)]
pub(crate) struct Running {
    /// The CTA's slot in [`Threads`].
    pub slot: usize,
    pub cta: u64,
    pub warp: usize,
    /// Empty once the launch has ended.
    pub mask: Mask,
}

impl Running {
    pub fn thread(self, lane: usize) -> Thread {
        Thread { cta: self.cta, number: self.warp * WARP + lane }
    }

    /// A thread's lane, if it is one of them.
    pub fn lane_of(self, thread: Thread) -> Option<usize> {
        let is_in_warp = thread.cta == self.cta && thread.warp() == self.warp;
        Some(thread.lane()).filter(|&lane| is_in_warp && self.mask >> lane & 1 != 0)
    }
}

enum Role {
    Live {
        may_hand_over: bool,
    },
    /// A replay that stops as the live pass does.
    Replay,
    /// A replay that looks for the last point to stop at, up to `end`.
    Scan {
        search: Search,
        end: Clock,
    },
}

/// Why a pass has ended before its launch.
enum Exit {
    HandOver,
    /// The user wants to go back from this stop of a replay.
    Back(Halt),
    /// A replay has caught up with the live pass, and would stop there or not.
    Present(Option<Halt>),
    Scanned,
    /// A replay has not done what the live pass did.
    Drifted,
}

/// One run over a launch, or over a part of it.
struct Pass {
    session: Arc<Session>,
    role: Role,
    /// The live pass lends it to its replays.
    history: History,
    clock: Clock,
    /// How many of the history's inputs have been taken.
    inputs: usize,
    clusters_done: u64,
    threads: Threads,
    running: Running,
    stops: Arc<Stops>,
    goal: Goal,
    /// The watchpoints that the running operation writes to.
    hits: Vec<Hit>,
    /// The function and the instruction to show when there is no thread.
    remains: (FuncId, usize),
    is_post_mortem: bool,
    exit: Option<Exit>,
}

impl Pass {
    fn new(session: &Arc<Session>, role: Role, history: History) -> Self {
        let (entry, body) = session.program.entry();
        Self {
            session: session.clone(),
            role,
            history,
            clock: Clock::default(),
            inputs: 0,
            clusters_done: session.launch.clusters_done,
            threads: Threads::default(),
            running: Running::default(),
            stops: session.kernel.stops(),
            goal: Goal::Continue,
            hits: Vec::new(),
            remains: (entry, body.function().instructions.len().saturating_sub(1)),
            is_post_mortem: false,
            exit: None,
        }
    }

    fn is_live(&self) -> bool {
        matches!(self.role, Role::Live { .. })
    }

    /// A stop at the latest point.
    fn halt(&self, cause: Cause, thread: Option<Thread>) -> Halt {
        Halt { time: self.clock.time, cause, detail: String::new(), thread, hidden: 0 }
    }
}
