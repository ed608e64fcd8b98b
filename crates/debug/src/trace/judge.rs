//! Decides at each point whether a pass stops there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::{Probe, Verdict};
use softwarp_ir::{FuncId, Space, cluster};
use softwarp_machine::{Fault, Mask, lanes_of, lock};

use super::follow::{Point, Write};
use super::goal::{Arrival, Depth, Goal};
use super::{Exit, Halt, Pass, Role, Thread};
use crate::breakpoints::{Entry, Owner, Watch};
use crate::expression::{self, Value};
use crate::protocol::{Cause, Target, ThreadId};

/// The clock is read once in so many points.
const POINTS_PER_LOOK: u64 = 1 << 10;

/// A watchpoint that the running operation writes to.
pub(super) struct Hit {
    entry: Arc<Entry>,
    watch: Watch,
    lanes: Mask,
    old: String,
}

impl Pass {
    /// Counts a point, and stops there if there is reason to.
    #[inline]
    pub(super) fn arrive(&mut self, point: &Point, probe: Option<&Probe<'_, '_>>) -> Verdict {
        let instruction = match point {
            Point::Instruction { instruction, .. } => *instruction as u64,
            _ => 0,
        };
        self.clock.tick(instruction << 32 | u64::from(self.running.mask));
        if let Role::Scan { .. } = self.role {
            return self.scan(point);
        }
        let halt = self.judge(point);
        if !self.is_live() && self.clock.time == self.history.present.time {
            let agrees = self.clock.agrees_with(self.history.present);
            self.exit = Some(if agrees { Exit::Present(halt) } else { Exit::Drifted });
            return Verdict::Abandon;
        }
        match halt {
            Some(halt) => self.stop_in_turn(halt, probe),
            None => Verdict::Proceed,
        }
    }

    fn stop_in_turn(&mut self, halt: Halt, probe: Option<&Probe<'_, '_>>) -> Verdict {
        if let Some(probe) = probe {
            self.warp_mut().idle = probe.idle().collect();
        }
        self.stop(halt)
    }

    #[inline]
    fn judge(&mut self, point: &Point) -> Option<Halt> {
        if let Goal::Moment(halt) = &self.goal {
            return (halt.time == self.clock.time).then(|| (**halt).clone());
        }
        if let Some(halt) = self.obstacle(point) {
            return Some(halt);
        }
        match *point {
            Point::Instruction { function, instruction, followed } => {
                if !self.stops.pending.is_empty() {
                    self.resolve_watches(function, instruction);
                }
                if self.is_interrupted() {
                    return Some(self.interruption());
                }
                match followed {
                    Some(followed) => self.follow(function, instruction, followed),
                    None => {
                        self.notice_exit();
                        None
                    }
                }
            }
            Point::End if !matches!(self.goal, Goal::Continue) => Some(Halt {
                detail: "The launch has ended.".to_owned(),
                ..self.halt(Cause::Step, None)
            }),
            _ => None,
        }
    }

    fn is_interrupted(&self) -> bool {
        self.session.agent().is_interrupted.load(Relaxed)
            || self.clock.time.is_multiple_of(POINTS_PER_LOOK) && self.goal.is_stuck()
    }

    fn interruption(&self) -> Halt {
        let detail = match self.goal {
            Goal::Stuck { .. } => "The launch was at full speed, so it has been run again to here.",
            _ => "",
        };
        Halt { detail: detail.to_owned(), ..self.halt(Cause::Interrupt, None) }
    }

    /// Once the followed thread has exited, a motion ends at the next line of any other.
    fn notice_exit(&mut self) {
        let Some(thread) = self.goal.thread() else { return };
        let has_exited = match self.threads.find(thread.cta) {
            Some(shadow) => shadow.warps[thread.warp()].live >> thread.lane() & 1 == 0,
            None => self.history.has_begun(thread.cta, self.clock.time),
        };
        if has_exited {
            self.goal = Goal::AnyLine(format!("[{} has exited]", self.session.id_of(thread)));
        }
    }

    fn arrival(&self, id: FuncId, instruction: usize, followed: (usize, Option<usize>)) -> Arrival {
        let (lane, previous) = followed;
        let function = self.session.program.bodies[id].function();
        let call = self.warp().stack(lane).len() - 1;
        let data = &function.instructions[instruction];
        Arrival {
            function: id,
            instruction,
            depth: Depth { call, level: data.chain.len() - 1 },
            new_line: function.new_line(previous, instruction).map(|level| Depth { call, level }),
            has_source: function.has_source,
            exits: data.exits,
        }
    }

    fn follow(
        &mut self,
        id: FuncId,
        instruction: usize,
        followed: (usize, Option<usize>),
    ) -> Option<Halt> {
        let arrival = self.arrival(id, instruction, followed);
        let frame = self.goal.ends_at(&arrival)?;
        let thread = self.running.thread(followed.0);
        let detail = match &self.goal {
            Goal::AnyLine(news) => news.clone(),
            Goal::Finish(course) => {
                self.describe_result(thread, course.result.as_ref()).unwrap_or_default()
            }
            _ => String::new(),
        };
        let hidden = arrival.depth.level - frame.level;
        Some(Halt { detail, hidden, ..self.halt(Cause::Step, Some(thread)) })
    }

    fn describe_result(
        &self,
        thread: Thread,
        result: Option<&(FuncId, Vec<u8>)>,
    ) -> Option<String> {
        let (function, bytes) = result.filter(|(_, bytes)| !bytes.is_empty())?;
        let body = &self.session.program.bodies[*function];
        let ty = body.unit.symbols().dwarf.scopes[body.function().scope?].result.as_ref()?;
        let view = self.view(0, None);
        let text =
            expression::format(&Value::from_bytes(ty, bytes), None, &view.reader(Some(thread)));
        Some(format!("Value returned: {}", text.ok().filter(|_| ty.size > 0)?))
    }

    /// Offers a point to the search of a scan.
    fn scan(&mut self, point: &Point) -> Verdict {
        let time = self.clock.time;
        // Going back, a watchpoint stops before its write.
        let obstacle = self.obstacle(point).map(|halt| match halt.cause {
            Cause::Watchpoint(_) => Halt { time: time - 1, ..halt },
            _ => halt,
        });
        let arrival = match *point {
            Point::Instruction { function, instruction, followed: Some(followed) } => Some((
                self.arrival(function, instruction, followed),
                self.running.thread(followed.0),
            )),
            _ => None,
        };
        let is_interrupted = self.session.agent().is_interrupted.load(Relaxed);
        let plain = self.halt(Cause::Step, None);
        let Role::Scan { search, end } = &mut self.role else { unreachable!("it is a scan") };
        if let Some((arrival, thread)) = arrival.filter(|_| time < search.now) {
            search.offer(&self.goal, &arrival, |frame| Halt {
                thread: Some(thread),
                hidden: arrival.depth.level - frame.level,
                ..plain.clone()
            });
        }
        if let Some(halt) = obstacle.filter(|halt| halt.time < search.now) {
            search.keep(halt);
        }
        if is_interrupted {
            search.keep(Halt { cause: Cause::Interrupt, time: end.time, ..plain });
            self.exit = Some(Exit::Scanned);
        } else if time == end.time {
            self.exit =
                Some(if self.clock.agrees_with(*end) { Exit::Scanned } else { Exit::Drifted });
        }
        if self.exit.is_some() { Verdict::Abandon } else { Verdict::Proceed }
    }

    /// What stops any motion at a point, in either direction.
    #[inline]
    fn obstacle(&mut self, point: &Point) -> Option<Halt> {
        let incidents = &self.history.incidents;
        if !incidents.is_empty()
            && let Ok(index) = incidents.binary_search_by_key(&self.clock.time, |halt| halt.time)
            && !matches!(self.goal, Goal::Visit(..))
        {
            return Some(incidents[index].clone());
        }
        match *point {
            Point::Instruction { function, instruction, .. } => {
                self.breakpoint(function, instruction)
            }
            Point::AfterWrite if !self.hits.is_empty() => self.watchpoint(),
            Point::Brkpt => {
                let lane = lanes_of(self.heeded_lanes()).next()?;
                Some(self.halt(Cause::Brkpt, Some(self.running.thread(lane))))
            }
            _ => None,
        }
    }

    /// The running lanes that breakpoints stop. During a step, only its own thread is stopped.
    fn heeded_lanes(&self) -> Mask {
        match self.goal {
            Goal::Continue | Goal::Stuck { .. } => self.running.mask,
            Goal::Visit(..) | Goal::AnyLine(_) | Goal::LaunchEnd => 0,
            _ => self.goal.followed_lane(self.running).map_or(0, |lane| 1 << lane),
        }
    }

    #[inline]
    fn breakpoint(&self, function: FuncId, instruction: usize) -> Option<Halt> {
        let here = self.stops.breakpoints[function].get(&instruction)?;
        let chain =
            &self.session.program.bodies[function].function().instructions[instruction].chain;
        here.iter().find_map(|(entry, level)| {
            let hidden = chain.len() - 1 - level;
            let cause = Cause::Breakpoint(entry.breakpoint.id);
            self.test(entry, lanes_of(self.heeded_lanes()), hidden, cause)
        })
    }

    /// A stop in the first of these lanes in which an entry's condition holds, or cannot be evaluated.
    fn test(
        &self,
        entry: &Entry,
        mut lanes: impl Iterator<Item = usize>,
        hidden: usize,
        cause: Cause,
    ) -> Option<Halt> {
        let view = self.view(hidden, None);
        let (thread, detail) = lanes.find_map(|lane| {
            let thread = self.running.thread(lane);
            let holds = match &entry.condition {
                None => Ok(true),
                Some(Ok(condition)) => expression::is_true(condition, &view.running_frame(lane)),
                Some(Err(error)) => Err(error.clone()),
            };
            match holds {
                Ok(holds) => holds.then(|| (thread, String::new())),
                Err(error) => Some((thread, format!("error: in the condition: {error}"))),
            }
        })?;
        if !matches!(self.role, Role::Scan { .. }) && entry.ignores_hit() {
            return None;
        }
        Some(Halt { detail, hidden, ..self.halt(cause, Some(thread)) })
    }

    fn watchpoint(&mut self) -> Option<Halt> {
        let hits = std::mem::take(&mut self.hits);
        if let Goal::Visit(..) = self.goal {
            return None;
        }
        hits.into_iter().find_map(|hit| {
            // Where lanes collide, the highest writes last.
            let lanes = Vec::from_iter(lanes_of(hit.lanes)).into_iter().rev();
            let mut halt = self.test(&hit.entry, lanes, 0, Cause::Watchpoint(hit.watch.id))?;
            let new = self.view(0, None).watched_value(&hit.watch);
            let values = format!("Old value = {}\nNew value = {new}\n{}", hit.old, halt.detail);
            halt.detail = values.trim_end().to_owned();
            Some(halt)
        })
    }

    pub(super) fn find_hits(&mut self, writes: &[Write]) {
        self.hits.clear();
        let mut hits = Vec::new();
        for (entry, watch) in &self.stops.watches {
            let touching = writes.iter().filter(|write| self.touches(write, watch));
            let lanes = touching.fold(0, |lanes, write| lanes | 1 << write.lane);
            if lanes != 0 {
                let old = self.view(0, None).watched_value(watch);
                hits.push(Hit { entry: entry.clone(), watch: watch.clone(), lanes, old });
            }
        }
        self.hits = hits;
    }

    fn touches(&self, write: &Write, watch: &Watch) -> bool {
        let mut start = write.range.start;
        let owner = match write.space {
            Space::Shared => {
                let (rank, offset) = cluster::split(start as u32);
                start = offset.into();
                let own = &self.threads[self.running.slot];
                self.view(0, None).peer(own, rank).map(|peer| Owner::Cta(peer.cta.number))
            }
            Space::Local => Some(Owner::Thread(self.running.thread(write.lane))),
            _ => Some(Owner::Device),
        };
        let start = start.saturating_add(write.space.window());
        let end = start.saturating_add(write.range.end - write.range.start);
        let is_of_launch = watch.owner == Owner::Device || watch.launch == self.session.number;
        owner == Some(watch.owner)
            && is_of_launch
            && start < watch.range.end
            && watch.range.start < end
    }

    /// At the kernel's first line, tries the watchpoints that were set before any launch had stopped.
    fn resolve_watches(&mut self, function: FuncId, instruction: usize) {
        let (entry, body) = self.session.program.entry();
        if function != entry || instruction != body.function().body {
            return;
        }
        for entry in &self.stops.pending {
            let Target::Write(text) = &entry.breakpoint.target else { continue };
            let view = self.view(0, None);
            let frame = view.running_frame(self.running.mask.trailing_zeros() as usize);
            if let Ok(watch) = view.watch(entry.breakpoint.id, text, &frame) {
                let place = view.describe_watch(&watch);
                self.session.agent().note(format!("Watchpoint {}: {text} is {place}", watch.id));
                lock(&self.session.agent().table).watch(watch);
            }
        }
        self.stops = self.session.kernel.stops();
    }

    #[inline]
    pub(super) fn stop_at_findings(&mut self, probe: Option<&Probe<'_, '_>>) -> Verdict {
        if !self.session.agent().has_findings.load(Relaxed) || !self.is_live() {
            return Verdict::Proceed;
        }
        let findings = self.session.agent().take_findings(&self.session.lowered().info.name);
        let Some(first) = findings.first() else { return Verdict::Proceed };
        let thread = first.thread.and_then(|id| self.session.thread(id).ok());
        let texts: Vec<&str> = findings.iter().map(|finding| finding.text.trim_end()).collect();
        self.stop_at_incident(Cause::Finding, thread, texts.join("\n"), probe)
    }

    pub(super) fn stop_at_fault(&mut self, fault: &Fault) {
        // A replay never gets this far, unless it has gone another way.
        if !self.is_live() {
            self.exit.get_or_insert(Exit::Drifted);
            return;
        }
        let mut detail = fault.kind.to_string();
        for finding in self.session.agent().take_findings(&fault.kernel) {
            detail = format!("{detail}\n{}", finding.text.trim_end());
        }
        let id = fault.thread.map(|(block, thread)| ThreadId { block, thread });
        let thread = id.and_then(|id| self.session.thread(id).ok());
        self.stop_at_incident(Cause::Fault, thread, detail, None);
    }

    fn stop_at_incident(
        &mut self,
        cause: Cause,
        thread: Option<Thread>,
        detail: String,
        probe: Option<&Probe<'_, '_>>,
    ) -> Verdict {
        let halt = Halt { detail, ..self.halt(cause, thread) };
        self.history.incidents.pop_if(|earlier| earlier.time == halt.time);
        self.history.incidents.push(halt.clone());
        self.stop_in_turn(halt, probe)
    }
}
