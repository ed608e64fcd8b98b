//! Which engine has each warp of a CTA, and the moves between them.
//!
//! A warp starts in compiled code if there is any. It is *deoptimised*, and goes to the
//! interpreter, only when its own lanes wait for each other. An interpreted warp moves to compiled
//! code at a yield point or at the head of a loop, which is on-stack replacement.

use std::time::Instant;

use fastrand::Rng;

use super::{CompiledCode, Engine, Event, Interpret, Rounds, Tiers, WarpState, Yield};
use crate::{Cta, Launch, Mask, WARP, Warp};

/// What a host thread knows while it runs a cluster.
pub(super) struct Context<'a, I, C> {
    pub tiers: &'a dyn Tiers<Interpreter = I, Compiled = C>,
    pub launch: &'a Launch,
    /// What makes each choice under a [`Launch::schedule`].
    pub shuffle: Option<Rng>,
    shuttles: bool,
    /// The compiled code, as of the last report.
    compiled: Option<&'a C>,
    /// Since when it has interpreted without telling the tiers, while there is no compiled code.
    unreported_since: Option<Instant>,
}

impl<'a, I: Interpret, C: CompiledCode> Context<'a, I, C> {
    pub fn new(tiers: &'a dyn Tiers<Interpreter = I, Compiled = C>, launch: &'a Launch) -> Self {
        Self {
            tiers,
            launch,
            shuffle: launch.schedule.map(Rng::with_seed),
            shuttles: tiers.shuttles(),
            compiled: None,
            unreported_since: None,
        }
    }

    /// The generator of a launch that has a schedule.
    pub fn rng(&mut self) -> &mut Rng {
        self.shuffle.as_mut().expect("the launch has a schedule")
    }

    /// Looks for compiled code, and starts the stopwatch if there is none.
    #[inline]
    pub fn refresh(&mut self) {
        if self.compiled.is_none() {
            self.compiled = self.tiers.compiled();
            self.unreported_since = self.compiled.is_none().then(Instant::now);
        }
    }

    /// Tells the tiers of the time spent interpreting, by which they decide to compile.
    #[inline]
    pub fn report(&mut self, ctas_ended: u64) {
        if let Some(since) = self.unreported_since.take() {
            self.tiers.interpreted(since.elapsed(), ctas_ended);
        }
    }

    pub fn warp<'b>(&self, cta: &'b Cta, number: usize) -> Warp<'b>
    where
        'a: 'b,
    {
        Warp { launch: self.launch, cta, number }
    }

    fn code(&self) -> &'a C {
        self.compiled.expect("a warp is in compiled code, so there is some")
    }
}

/// One engine's state, which is readied only when a warp needs it.
#[derive(Default)]
struct LazyState<S> {
    state: S,
    is_prepared: bool,
    is_started: bool,
}

impl<S> LazyState<S> {
    #[inline]
    fn get(&mut self, engine: &impl Engine<State = S>, launch: &Launch, cta: &Cta) -> &mut S {
        if !self.is_started {
            if !self.is_prepared {
                engine.prepare(&mut self.state, launch, cta);
                self.is_prepared = true;
            }
            engine.start(&mut self.state, launch, cta);
            self.is_started = true;
        }
        &mut self.state
    }
}

/// Both engines' states for one CTA.
pub(super) struct Placement<I: Engine, C: Engine> {
    interpreter: LazyState<I::State>,
    compiled: LazyState<C::State>,
    /// The warps that the interpreter has. The others are in compiled code, or have not begun.
    interpreted: Mask,
    /// The warps that have had a turn by themselves.
    begun: Mask,
    /// For each warp, how many chances it has had to move to compiled code.
    chances: [u32; WARP],
}

impl<I: Interpret, C: CompiledCode> Placement<I, C> {
    pub fn new() -> Self {
        Self {
            interpreter: LazyState::default(),
            compiled: LazyState::default(),
            interpreted: 0,
            begun: 0,
            chances: [0; WARP],
        }
    }

    /// Forgets the last launch.
    pub fn invalidate(&mut self) {
        self.interpreter.is_prepared = false;
        self.compiled.is_prepared = false;
    }

    /// Forgets the last CTA.
    #[inline]
    pub fn reset(&mut self) {
        if self.interpreter.is_started {
            self.chances = [0; WARP];
        }
        self.interpreter.is_started = false;
        self.compiled.is_started = false;
        self.interpreted = 0;
        self.begun = 0;
    }

    fn is_interpreted(&self, warp: usize) -> bool {
        self.interpreted >> warp & 1 != 0
    }

    /// Runs the `live` warps in one call of compiled code, if it has them all.
    #[inline]
    pub fn run_rounds(&mut self, cx: &Context<'_, I, C>, cta: &Cta, live: Mask) -> Option<Rounds> {
        let code = cx.compiled.filter(|_| self.interpreted & live == 0 && !cx.shuttles)?;
        let state = self.compiled.get(code, cx.launch, cta);
        Some(code.run_rounds(state, cx.launch, cta, live))
    }

    /// See [`CompiledCode::last_yield`].
    pub fn last_yield(&mut self, cx: &Context<'_, I, C>, warp: usize) -> Yield {
        cx.code().last_yield(&mut self.compiled.state, warp)
    }

    /// Runs a warp until it yields, in compiled code if it can be.
    pub fn run_warp(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>) -> Yield {
        let bit = 1 << warp.number;
        let has_begun = self.begun & bit != 0;
        self.begun |= bit;
        if cx.compiled.is_none() || (cx.shuttles && !has_begun) {
            self.interpreted |= bit;
        } else {
            if cx.shuttles {
                self.deoptimise(cx, warp);
            }
            if self.is_interpreted(warp.number) && self.try_compiled_code(cx, warp) {
                self.interpreted &= !bit;
            }
        }

        if !self.is_interpreted(warp.number) {
            let code = cx.code();
            return code.run_warp(self.compiled.get(code, cx.launch, warp.cta), warp);
        }
        let interpreter = cx.tiers.interpreter();
        let state = self.interpreter.get(interpreter, cx.launch, warp.cta);
        if cx.compiled.is_some() {
            interpreter.stop_at_entries(state);
        }
        interpreter.run_warp(state, warp)
    }

    /// Offers an interpreted warp to compiled code, and says whether that has taken it.
    fn try_compiled_code(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>) -> bool {
        let interpreter = cx.tiers.interpreter();
        if !interpreter.is_in_lockstep(&self.interpreter.state, warp.number) {
            return false;
        }
        // A move costs as much as many instructions. Backing off exponentially keeps it cheap for
        // a warp that is refused, or that leaves compiled code again at once.
        let chances = &mut self.chances[warp.number];
        *chances = chances.wrapping_add(1);
        if !chances.is_power_of_two() {
            return false;
        }
        let saved = interpreter.save(&mut self.interpreter.state, warp);
        let code = cx.code();
        code.try_adopt(self.compiled.get(code, cx.launch, warp.cta), warp, &saved)
    }

    /// Moves a warp to the interpreter, unless it is there.
    #[cold]
    pub fn deoptimise(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>) {
        if self.is_interpreted(warp.number) {
            return;
        }
        let saved = cx.code().save(&mut self.compiled.state, warp);
        let interpreter = cx.tiers.interpreter();
        let state = self.interpreter.get(interpreter, cx.launch, warp.cta);
        interpreter.adopt(state, warp, &saved);
        self.interpreted |= 1 << warp.number;
        cx.tiers.deoptimised();
    }

    /// See [`Interpret::part_lanes`].
    #[cold]
    pub fn part_lanes(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>) {
        self.deoptimise(cx, warp);
        cx.tiers.interpreter().part_lanes(&mut self.interpreter.state, warp);
    }

    /// See [`Engine::deliver_votes`].
    pub fn deliver_votes(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>, votes: u32) {
        if self.is_interpreted(warp.number) {
            cx.tiers.interpreter().deliver_votes(&mut self.interpreter.state, warp, votes);
        } else {
            cx.code().deliver_votes(&mut self.compiled.state, warp, votes);
        }
    }

    /// See [`Engine::save`].
    pub fn save(&mut self, cx: &Context<'_, I, C>, warp: Warp<'_>) -> WarpState {
        if self.is_interpreted(warp.number) {
            cx.tiers.interpreter().save(&mut self.interpreter.state, warp)
        } else {
            cx.code().save(&mut self.compiled.state, warp)
        }
    }

    /// See [`Engine::take_outside_reads`].
    pub fn take_outside_reads(&mut self, cx: &Context<'_, I, C>) -> bool {
        let interpreted = self.interpreter.is_started
            && cx.tiers.interpreter().take_outside_reads(&mut self.interpreter.state);
        let compiled =
            self.compiled.is_started && cx.code().take_outside_reads(&mut self.compiled.state);
        interpreted || compiled
    }

    /// See [`Interpret::notify`].
    #[inline]
    pub fn notify(&mut self, cx: &Context<'_, I, C>, event: Event<'_>) {
        if self.interpreter.is_started {
            cx.tiers.interpreter().notify(&mut self.interpreter.state, event);
        }
    }
}
