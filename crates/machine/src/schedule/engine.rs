//! What the scheduler asks of the engines, and what they answer.

use std::time::Duration;

use softwarp_ir::{Barrier, GroupBarrier, Kernel, Site, Value};

use crate::{Cta, Fault, Lanes, Launch, Mask, Warp};

/// Why an engine has stopped running a warp. Unless it has ended, the warp goes on from just
/// after the instruction that made it yield.
#[derive(Debug)]
pub enum Yield {
    /// All of its threads have exited.
    Exited,
    /// All of its live lanes have come to one numbered barrier.
    Barrier(Arrival),
    /// All of its live lanes have come to a barrier of its warpgroup or cluster.
    Group(GroupBarrier),
    /// It waits for an `mbarrier` to leave a phase.
    Mbarrier {
        /// The object's shared address.
        address: u32,
        /// The phase's parity.
        parity: u32,
    },
    /// It may be waiting for another thread: it has used up a loop's budget, or it sleeps.
    Spin {
        /// How many budgets it has used up since it entered that loop; 0 for a sleep.
        streak: u32,
        /// Whether other lanes of the warp are held back that could do what these wait for.
        withheld: bool,
    },
    /// The interpreter has run for a while, or is where compiled code could take over. Under a
    /// [`Launch::schedule`] this ends the turn.
    Preempted,
    /// Compiled code has met lanes that wait for other lanes of their warp. It goes on from just
    /// before that instruction.
    Diverged,
    /// It saw that [`Launch::stop`] is raised.
    Stopped,
    /// A thread faulted.
    Fault(Box<Fault>),
}

/// A warp at a numbered barrier.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Whether it waits, and wants the votes.
    pub kind: Barrier,
    /// The barrier's number, which may be out of range.
    pub id: u32,
    /// The threads that the barrier needs, or 0 for all that have not exited.
    pub threads: u32,
    /// How many of the warp's threads gave a true predicate.
    pub votes: u32,
}

/// A warp between turns, in the terms of the IR, so that either engine can go on with it.
#[derive(Clone, Debug, Default)]
pub struct WarpState {
    /// Where its live lanes are, with those that run next first.
    pub paths: Vec<Path>,
    /// For each loop that may wait, in the order of their headers.
    pub turns: Vec<Turns>,
}

/// Lanes that are about to run one instruction.
#[derive(Clone, Debug)]
pub struct Path {
    /// The instruction.
    pub site: Site,
    /// The lanes.
    pub mask: Mask,
    /// The values that are live there. Only the path's own lanes of each have a meaning.
    pub values: Vec<(Value, Lanes)>,
}

/// How far a warp has come in a loop that may wait.
#[derive(Clone, Copy, Debug)]
pub struct Turns {
    /// The turns since it last entered the loop.
    pub taken: u32,
    /// The loop's budget.
    pub budget: u32,
}

/// A kernel in a form that can run.
pub trait Engine: Sync {
    /// What it keeps for one CTA. That passes from CTA to CTA and from launch to launch, so that
    /// starting a CTA allocates nothing.
    type State: Default + Send + 'static;

    /// Readies a state for a launch and for a CTA's storage, before all else is done with it.
    fn prepare(&self, state: &mut Self::State, launch: &Launch, cta: &Cta);
    /// Puts each warp of a CTA at the kernel's start.
    fn start(&self, state: &mut Self::State, launch: &Launch, cta: &Cta);
    /// Runs a warp until it yields.
    fn run_warp(&self, state: &mut Self::State, warp: Warp<'_>) -> Yield;
    /// Gives its result to a warp that has yielded at a [`Barrier::Count`].
    fn deliver_votes(&self, state: &mut Self::State, warp: Warp<'_>, votes: u32);
    /// Describes a warp that has yielded and not ended.
    fn save(&self, state: &mut Self::State, warp: Warp<'_>) -> WarpState;
    /// Whether the CTA may have read, since the last call, what something outside its cluster can
    /// change. Only reads within loops must count.
    fn take_outside_reads(&self, state: &mut Self::State) -> bool;
}

/// The engine that can run a warp in any state.
pub trait Interpret: Engine {
    /// Takes over a warp.
    fn adopt(&self, state: &mut Self::State, warp: Warp<'_>, saved: &WarpState);
    /// After a [`Yield::Spin`], sets the lanes that spin aside until the warp's others have run.
    fn part_lanes(&self, state: &mut Self::State, warp: Warp<'_>);
    /// Whether a warp's lanes are placed as they could be in compiled code.
    fn is_in_lockstep(&self, state: &Self::State, warp: usize) -> bool;
    /// Asks for a [`Yield::Preempted`] at each loop where compiled code can take over.
    fn stop_at_entries(&self, state: &mut Self::State);
    /// Tells any observer of the CTA what the scheduler has done.
    fn notify(&self, state: &mut Self::State, event: Event<'_>);
}

/// What observers hear from the scheduler.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A numbered barrier has all of its arrivals, and these warps go on from it.
    Completed(u32, Mask),
    /// A warpgroup's or the cluster's barrier has, and these of the CTA's warps took part.
    GroupCompleted(GroupBarrier, Mask),
    /// A warp cannot go on from an instruction.
    Faulted(Site, &'a Fault),
    /// The CTA's cluster is over. One that is parked when its launch stops is just dropped.
    Ended,
}

/// The engine that is fast, and keeps a warp's lanes in lockstep.
pub trait CompiledCode: Engine {
    /// Takes over a warp that is in lockstep, unless the code has no entry there or assumes
    /// something of its values that does not hold.
    fn try_adopt(&self, state: &mut Self::State, warp: Warp<'_>, saved: &WarpState) -> bool;
    /// Gives the `live` warps their turns in order, round after round for as long as each round
    /// ends with them all at one barrier that needs no other. All must be ready, and no barrier
    /// may have counted any arrival.
    fn run_rounds(&self, state: &mut Self::State, launch: &Launch, cta: &Cta, live: Mask)
    -> Rounds;
    /// How a warp's turn ended, in the last round of [`CompiledCode::run_rounds`].
    fn last_yield(&self, state: &mut Self::State, warp: usize) -> Yield;
}

/// How [`CompiledCode::run_rounds`] ended.
#[derive(Debug)]
pub enum Rounds {
    /// All warps have exited.
    Exited,
    /// The warps up to this one have had their turn in a round that needs the scheduler.
    Until(usize),
    /// A warp saw that [`Launch::stop`] is raised.
    Stopped,
    /// A thread faulted.
    Fault(Box<Fault>),
}

/// The engines of one launch. Both must have been made from the same [`Kernel`].
pub trait Tiers: Sync {
    /// The type of the interpreter.
    type Interpreter: Interpret;
    /// The type of compiled code.
    type Compiled: CompiledCode;

    /// The kernel.
    fn kernel(&self) -> &Kernel;
    /// The interpreter, which is asked for only when a warp needs it.
    fn interpreter(&self) -> &Self::Interpreter;
    /// The compiled code, if there is any yet. Once there, it stays the same.
    fn compiled(&self) -> Option<&Self::Compiled>;
    /// Hears, while there is no compiled code, that a thread has interpreted for `time` more, and
    /// has ended this many CTAs in that time. Even a CTA that runs for long reports often.
    fn interpreted(&self, _time: Duration, _ctas_ended: u64) {}
    /// Hears that a warp has gone from compiled code to the interpreter.
    fn deoptimised(&self) {}
    /// Whether warps should change engine again and again, which tests the moves between them.
    fn shuttles(&self) -> bool {
        false
    }
}

/// The tiers of a launch that is never compiled.
pub struct InterpreterOnly<'a, I> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// Its interpreter.
    pub interpreter: &'a I,
}

impl<I: Interpret> Tiers for InterpreterOnly<'_, I> {
    type Interpreter = I;
    type Compiled = NoCode;

    fn kernel(&self) -> &Kernel {
        self.kernel
    }

    fn interpreter(&self) -> &I {
        self.interpreter
    }

    fn compiled(&self) -> Option<&NoCode> {
        None
    }
}

/// Compiled code that cannot exist.
pub enum NoCode {}

impl Engine for NoCode {
    type State = ();

    fn prepare(&self, (): &mut (), _: &Launch, _: &Cta) {
        match *self {}
    }

    fn start(&self, (): &mut (), _: &Launch, _: &Cta) {
        match *self {}
    }

    fn run_warp(&self, (): &mut (), _: Warp<'_>) -> Yield {
        match *self {}
    }

    fn deliver_votes(&self, (): &mut (), _: Warp<'_>, _: u32) {
        match *self {}
    }

    fn save(&self, (): &mut (), _: Warp<'_>) -> WarpState {
        match *self {}
    }

    fn take_outside_reads(&self, (): &mut ()) -> bool {
        match *self {}
    }
}

impl CompiledCode for NoCode {
    fn try_adopt(&self, (): &mut (), _: Warp<'_>, _: &WarpState) -> bool {
        match *self {}
    }

    fn run_rounds(&self, (): &mut (), _: &Launch, _: &Cta, _: Mask) -> Rounds {
        match *self {}
    }

    fn last_yield(&self, (): &mut (), _: usize) -> Yield {
        match *self {}
    }
}
