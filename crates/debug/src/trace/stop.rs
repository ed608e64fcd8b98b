//! A pass that has stopped: it answers the front end, and then goes on or travels back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Verdict;
use softwarp_machine::lock;

use super::goal::{Course, Depth, Goal, Search};
use super::history::Clock;
use super::{Exit, Halt, Pass, Role, Thread, engine};
use crate::Result;
use crate::protocol::{Cause, Direction, Focus, FromAgent, Motion, Stop, ToAgent};
use crate::view::View;

const DRIFTED: &str = "error: this launch does not repeat, as it reads memory that the host or \
                       another kernel has changed. It is back where it had come to.";

/// What to do on a request to go on.
enum Order {
    Forward(Goal),
    Backward(Goal),
    /// Stop again at the same point.
    Stay(Halt),
}

/// How a journey into the past has ended.
enum Return {
    /// With a stop in the present.
    Stopped(Halt),
    /// With a motion that goes on from there.
    Moving(Goal),
}

impl Pass {
    pub(super) fn view(&self, hidden: usize, cause: Option<Thread>) -> View<'_> {
        View {
            session: &self.session,
            threads: &self.threads,
            running: self.running,
            hidden,
            cause,
            remains: self.remains,
        }
    }

    /// Blocks until the user goes on from a stop.
    pub(super) fn stop(&mut self, mut halt: Halt) -> Verdict {
        loop {
            let order = self.serve(&mut halt);
            self.stops = self.session.kernel.stops();
            match order {
                Order::Stay(next) => halt = next,
                Order::Forward(goal) => {
                    self.goal = goal;
                    return Verdict::Proceed;
                }
                Order::Backward(goal) if !self.is_live() => {
                    self.goal = goal;
                    self.exit = Some(Exit::Back(halt));
                    return Verdict::Abandon;
                }
                Order::Backward(goal) => {
                    let outcome = self.travel(goal, halt.clone());
                    self.stops = self.session.kernel.stops();
                    match outcome {
                        Return::Stopped(next) => halt = next,
                        Return::Moving(goal) => {
                            self.goal = goal;
                            return Verdict::Proceed;
                        }
                    }
                }
            }
        }
    }

    fn serve(&self, halt: &mut Halt) -> Order {
        let session = &self.session;
        let agent = session.agent();
        let is_alive = |thread: &Thread| self.threads.find(thread.cta).is_some();
        halt.thread = halt.thread.filter(is_alive).or_else(|| self.view(0, None).any_thread());
        let view = self.view(halt.hidden, halt.thread);

        let orders = lock(&agent.orders);
        session.flush_output();
        agent.send(&FromAgent::Stopped(Stop {
            cause: halt.cause,
            detail: halt.detail.clone(),
            thread: halt.thread.map(|thread| session.id_of(thread)),
            kernel: session.lowered().info.name.clone(),
            launch: session.number,
            grid: session.launch.grid,
            block: session.launch.block,
            is_post_mortem: self.is_post_mortem,
        }));
        loop {
            match orders.recv().expect("the thread that listens ends only with the process") {
                ToAgent::Ask(focus, query) => {
                    // A bug of ours in showing a value must not cost the user the session.
                    let answer = catch_unwind(AssertUnwindSafe(|| view.answer(focus, query)));
                    let answer = answer.unwrap_or_else(|_| Err("internal error".to_owned()));
                    agent.send(&FromAgent::Answer(answer));
                }
                ToAgent::Resume(focus, motion, direction) => {
                    agent.is_interrupted.store(false, Relaxed);
                    let order = self.plan(&view, halt, focus, motion, direction);
                    return order.unwrap_or_else(|error| {
                        Order::Stay(unmoved(halt, &format!("error: {error}")))
                    });
                }
                ToAgent::Breakpoints(_) | ToAgent::Interrupt => {
                    unreachable!("the thread that listens takes these")
                }
            }
        }
    }

    fn plan(
        &self,
        view: &View<'_>,
        halt: &Halt,
        focus: Focus,
        motion: Motion,
        mut direction: Direction,
    ) -> Result<Order> {
        let thread = focus.thread.map(|id| self.session.thread(id)).transpose()?;
        let frame = view.frame(focus)?;
        let is_forward = direction == Direction::Forward;
        let course = |thread| Course {
            thread,
            frame: frame.depth(),
            needs_source: frame.function().has_source,
            is_early: is_forward && view.is_early(thread),
            result: None,
        };
        let goal = match (motion, thread) {
            (Motion::Continue, _) => Goal::Continue,
            (Motion::Visit(id), _) => {
                let other = self.session.thread(id)?;
                if self.has_begun(other) {
                    direction = Direction::Backward;
                }
                Goal::Visit(other, frame.id, frame.instruction)
            }
            (_, None) if is_forward => Goal::Continue,
            (_, None) => Goal::AnyLine(String::new()),
            // An inlined call that starts here is entered without running anything.
            (Motion::Step, Some(thread))
                if is_forward && halt.hidden > 0 && self.running.lane_of(thread).is_some() =>
            {
                let thread = Some(thread);
                return Ok(Order::Stay(Halt {
                    thread,
                    hidden: halt.hidden - 1,
                    ..unmoved(halt, "")
                }));
            }
            (Motion::Finish, _) if frame.depth() == Depth::default() && is_forward => {
                Goal::LaunchEnd
            }
            (Motion::Finish, _) if frame.depth() == Depth::default() => {
                return Err("the kernel's own frame has no call to go back to".to_owned());
            }
            (Motion::Step, Some(thread)) => Goal::Step(course(thread)),
            (Motion::Next, Some(thread)) => Goal::Next(course(thread)),
            (Motion::Finish, Some(thread)) => Goal::Finish(course(thread)),
            (Motion::Instruction, Some(thread)) => Goal::Instruction(course(thread)),
        };
        match direction {
            Direction::Forward => Ok(Order::Forward(goal)),
            _ if self.is_post_mortem => Err("this launch has no history to go back in".to_owned()),
            _ if !self.session.can_go_back => {
                Err("a launch under `--schedule` cannot go back".to_owned())
            }
            _ if self.clock.time == 0 => Err("the launch has not begun".to_owned()),
            Direction::Backward => Ok(Order::Backward(goal)),
        }
    }

    fn has_begun(&self, thread: Thread) -> bool {
        match self.threads.find(thread.cta) {
            Some(shadow) => shadow.warps[thread.warp()].status != super::Status::NotBegun,
            None => self.history.has_begun(thread.cta, self.clock.time),
        }
    }

    /// Goes back from a stop of the live pass, and runs replays until one has caught up again.
    fn travel(&mut self, mut goal: Goal, halt: Halt) -> Return {
        self.history.present = self.clock;
        let mut journey = Journey { now: self.clock, epoch: self.history.epochs.len() - 1 };
        let mut from = halt.clone();
        let outcome = loop {
            let Some(target) = self.search(&mut journey, &goal, &from) else { break None };
            if target.time == self.history.present.time {
                break Some(Return::Stopped(target));
            }
            let epoch = self.history.epoch_of(target.time);
            let replay =
                self.replay(&mut journey, epoch, Role::Replay, Goal::Moment(target.into()));
            match replay.exit {
                Some(Exit::Back(halt)) => {
                    journey.now = replay.clock;
                    goal = replay.goal;
                    from = halt;
                }
                Some(Exit::Present(Some(halt))) => break Some(Return::Stopped(halt)),
                Some(Exit::Present(None)) => break Some(Return::Moving(replay.goal)),
                _ => break None,
            }
        };
        self.history.return_to_present(&self.session.launch.memory);
        outcome.unwrap_or_else(|| Return::Stopped(unmoved(&halt, DRIFTED)))
    }

    /// Scans epoch by epoch for where a motion backwards from a stop ends. None if a replay drifts.
    fn search(&mut self, journey: &mut Journey, goal: &Goal, from: &Halt) -> Option<Halt> {
        let history = &self.history;
        let latest = history.epoch_of(journey.now.time);
        // A thread lives within one epoch.
        let own = goal.thread().and_then(|thread| history.began.get(&thread.cta));
        let epochs =
            own.map_or(0..=latest, |&began| history.epoch_of(began)..=history.epoch_of(began));
        for epoch in epochs.rev() {
            let end =
                if epoch == latest { journey.now } else { self.history.epochs[epoch + 1].start };
            let role = Role::Scan { search: Search::new(journey.now.time), end };
            let scan = self.replay(journey, epoch, role, goal.clone());
            let (Some(Exit::Scanned), Role::Scan { search, .. }) = (scan.exit, scan.role) else {
                return None;
            };
            if search.found.is_some() {
                return search.found;
            }
        }
        if goal.thread().is_some() {
            return Some(unmoved(from, "The thread has no earlier line."));
        }
        let detail = match self.session.launch.clusters_done {
            0 => "This is the start of the launch.",
            _ => "This is the start of the history: the blocks before ran at full speed.",
        };
        Some(Halt { time: 1, thread: None, hidden: 0, ..unmoved(from, detail) })
    }

    /// Runs a replay from the start of an epoch, until it has an exit.
    fn replay(&mut self, journey: &mut Journey, epoch: usize, role: Role, goal: Goal) -> Pass {
        let mut history = std::mem::take(&mut self.history);
        history.rewind(&self.session.launch.memory, journey.epoch.max(epoch), epoch);
        let mut pass = Pass::new(&self.session, role, history);
        let start = &pass.history.epochs[epoch];
        pass.clock = start.start;
        pass.inputs = start.inputs;
        pass.clusters_done = start.clusters_done;
        pass.goal = goal;

        let (mut pass, _) = engine::run(pass, &|| {});
        self.history = std::mem::take(&mut pass.history);
        journey.epoch = self.history.epoch_of(pass.clock.time);
        pass
    }
}

/// Where in the past the user is.
struct Journey {
    now: Clock,
    /// The epoch that global memory is in, as the last replay has left it.
    epoch: usize,
}

/// The same stop again, with something to tell the user.
fn unmoved(halt: &Halt, detail: &str) -> Halt {
    Halt { cause: Cause::Step, detail: detail.to_owned(), ..halt.clone() }
}
