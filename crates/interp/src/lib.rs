//! Internal to softwarp: the reference engine, which runs a whole warp for each operation.
//!
//! `code` decodes a kernel into handlers, `step` has those handlers, and `run` chooses among the
//! lanes of a warp until it yields to the machine's scheduler. An [`Observer`] can watch it all,
//! and a [`Tracer`] can follow it for a debugger.

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod code;
mod observe;
mod registers;
mod run;
mod step;
mod vector;

use std::sync::{Arc, OnceLock};

use softwarp_ir::analysis::Liveness;
use softwarp_ir::{Kernel, Op};
use softwarp_machine::{
    Cta, Engine, Event, Interpret, Launch, Level, Simd, Warp, WarpState, Yield,
};

use crate::code::Code;
pub use crate::observe::{Arrival, Interest, Observer, Run, Step};
use crate::run::Core;
pub use crate::run::trace::{Idle, Probe, Tracer, Verdict};
pub use crate::run::{State, Wait};
pub use softwarp_ir::Site;

/// A decoded kernel.
pub struct Interpreter {
    code: Code,
    /// Needed only to describe a warp, which few launches do.
    liveness: OnceLock<Liveness>,
}

impl Interpreter {
    /// Decodes a kernel, for vector instructions up to `simd`.
    pub fn new(kernel: Arc<Kernel>, simd: Simd) -> Self {
        Self::for_observers(kernel, simd, &|_| Interest::None)
    }

    /// Decodes a kernel for observers that have this interest in each operation.
    pub fn for_observers(
        kernel: Arc<Kernel>,
        simd: Simd,
        interest: &dyn Fn(Op) -> Interest,
    ) -> Self {
        Self { code: Code::new(kernel, Level::at_most(simd), interest), liveness: OnceLock::new() }
    }

    /// The kernel.
    #[inline]
    pub fn kernel(&self) -> &Kernel {
        &self.code.kernel
    }

    /// As [`Engine::run_warp`], for a kernel that was lowered for a debugger.
    pub fn trace_warp(&self, state: &mut State, warp: Warp<'_>, tracer: &mut dyn Tracer) -> Yield {
        let mut core = Core::new(&self.code, state, warp);
        core.tracer = Some(tracer);
        core.run()
    }

    /// The live lanes of a warp, between its turns.
    pub fn idle_lanes<'a>(&'a self, state: &'a State, warp: usize) -> impl Iterator<Item = Idle> {
        run::trace::idle(&self.code, &state.warps[warp])
    }
}

/// An engine that a debugger can follow: the interpreter, alone or with observers.
pub trait Traceable: Interpret<State = State> + Send {
    /// The interpreter that its states are for.
    fn interpreter(&self) -> &Interpreter;

    /// What the engine makes of a turn that the interpreter has ended so.
    fn after_turn(&self, _warp: Warp<'_>, yielded: Yield) -> Yield {
        yielded
    }
}

impl Traceable for Interpreter {
    fn interpreter(&self) -> &Interpreter {
        self
    }
}

impl Engine for Interpreter {
    type State = State;

    fn prepare(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        state.prepare(&self.code, launch, cta);
    }

    fn start(&self, state: &mut State, launch: &Launch, cta: &Cta) {
        state.start(&self.code, launch, cta);
    }

    fn run_warp(&self, state: &mut State, warp: Warp<'_>) -> Yield {
        Core::new(&self.code, state, warp).run()
    }

    fn deliver_votes(&self, state: &mut State, warp: Warp<'_>, votes: u32) {
        Core::new(&self.code, state, warp).deliver_votes(votes);
    }

    fn save(&self, state: &mut State, warp: Warp<'_>) -> WarpState {
        let liveness = self.liveness.get_or_init(|| Liveness::new(&self.code.kernel.body));
        Core::new(&self.code, state, warp).save(liveness)
    }

    fn take_outside_reads(&self, state: &mut State) -> bool {
        std::mem::take(&mut state.has_read_outside)
    }
}

impl Interpret for Interpreter {
    fn adopt(&self, state: &mut State, warp: Warp<'_>, saved: &WarpState) {
        Core::new(&self.code, state, warp).adopt(saved);
    }

    fn part_lanes(&self, state: &mut State, warp: Warp<'_>) {
        state.warps[warp.number].part();
    }

    fn is_in_lockstep(&self, state: &State, warp: usize) -> bool {
        state.warps[warp].is_in_lockstep()
    }

    fn stop_at_entries(&self, state: &mut State) {
        state.stop_at_entries();
    }

    fn notify(&self, state: &mut State, event: Event<'_>) {
        let Some(observer) = &mut state.observer else { return };
        match event {
            Event::Completed(barrier, warps) => observer.completed(barrier, warps),
            Event::GroupCompleted(barrier, warps) => observer.group_completed(barrier, warps),
            Event::Faulted(site, fault) => observer.faulted(site, fault),
            Event::Ended => state.observer.take().expect("it was just borrowed").ended(),
        }
    }
}
