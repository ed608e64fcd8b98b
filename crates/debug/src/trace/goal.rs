//! Where a motion ends, forwards and backwards.
//!
//! A step follows one thread, while the others run as the scheduler has them. So stepping never
//! changes what a launch does, and a step over a barrier needs nothing special.

use std::time::{Duration, Instant};

use softwarp_ir::FuncId;

use super::{Halt, Running, Thread};

/// A launch that is run again after Ctrl-C stops once no block has ended for this long.
const STUCK: Duration = Duration::from_millis(300);
/// It stops after this long in any case.
const PATIENCE: Duration = Duration::from_secs(3);

/// A frame's place in its stack. Deeper frames are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Depth {
    /// The number of real calls below it.
    pub call: usize,
    /// Its level in the chain of that call's instruction.
    pub level: usize,
}

/// A thread at the start of an instruction.
pub(super) struct Arrival {
    pub function: FuncId,
    pub instruction: usize,
    /// That of its innermost frame.
    pub depth: Depth,
    /// That of the outermost frame whose line has changed.
    pub new_line: Option<Depth>,
    pub has_source: bool,
    pub exits: bool,
}

impl Arrival {
    fn is_at(&self, function: FuncId, instruction: usize) -> bool {
        self.function == function && self.instruction == instruction
    }
}

/// What a step follows.
#[derive(Clone)]
pub(super) struct Course {
    pub thread: Thread,
    /// The frame that the step is in. It becomes the caller once that frame has returned.
    pub frame: Depth,
    /// Whether functions that have no line information are stepped over.
    pub needs_source: bool,
    /// Whether the thread is shown at an instruction that it has yet to come to.
    pub is_early: bool,
    /// The function that was finished, and the bytes that it returned.
    pub result: Option<(FuncId, Vec<u8>)>,
}

#[derive(Clone)]
pub(super) enum Goal {
    Continue,
    Step(Course),
    Next(Course),
    Finish(Course),
    Instruction(Course),
    /// To when this thread is at an instruction, or else at its last.
    Visit(Thread, FuncId, usize),
    /// To the next line of any thread, with something to tell the user.
    AnyLine(String),
    LaunchEnd,
    /// To where the launch seems to hang.
    Stuck {
        began: Instant,
        progressed: Instant,
    },
    /// To a stop that a scan has found.
    Moment(Box<Halt>),
}

impl Goal {
    pub fn stuck() -> Self {
        Self::Stuck { began: Instant::now(), progressed: Instant::now() }
    }

    /// Hears that a CTA has ended.
    pub fn note_progress(&mut self) {
        if let Self::Stuck { progressed, .. } = self {
            *progressed = Instant::now();
        }
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self, Self::Stuck { began, progressed }
            if progressed.elapsed() > STUCK || began.elapsed() > PATIENCE)
    }

    /// Hears that the followed thread returns from its call at this depth.
    pub fn note_result(&mut self, call: usize, function: FuncId, bytes: Vec<u8>) {
        if let Self::Finish(course) = self
            && course.frame == (Depth { call, level: 0 })
        {
            course.result.get_or_insert((function, bytes));
        }
    }

    pub fn thread(&self) -> Option<Thread> {
        match self {
            Self::Step(it) | Self::Next(it) | Self::Finish(it) | Self::Instruction(it) => {
                Some(it.thread)
            }
            Self::Visit(thread, ..) => Some(*thread),
            _ => None,
        }
    }

    #[inline]
    pub fn followed_lane(&self, running: Running) -> Option<usize> {
        match self {
            Self::Continue => None,
            Self::AnyLine(_) => Some(running.mask.trailing_zeros() as usize),
            _ => running.lane_of(self.thread()?),
        }
    }

    /// Going forwards: the frame to stop in, if the followed thread's arrival ends the motion.
    pub fn ends_at(&mut self, arrival: &Arrival) -> Option<Depth> {
        let new_line = arrival.new_line;
        let outermost = new_line.unwrap_or(arrival.depth);
        if let Self::Step(course) | Self::Next(course) | Self::Instruction(course) = self
            && std::mem::take(&mut course.is_early)
        {
            return None;
        }
        match self {
            Self::Step(course) => new_line.filter(|_| arrival.has_source || !course.needs_source),
            Self::Next(course) => {
                course.frame = course.frame.min(arrival.depth);
                new_line.filter(|&depth| depth <= course.frame)
            }
            Self::Finish(course) => Some(outermost).filter(|&depth| depth < course.frame),
            Self::Instruction(_) => Some(arrival.depth),
            Self::Visit(_, function, instruction) => {
                let is_there = arrival.is_at(*function, *instruction);
                (is_there || arrival.exits).then_some(outermost)
            }
            Self::AnyLine(_) => new_line,
            _ => None,
        }
    }
}

/// A motion backwards. A scan offers it each point in order, and the last that it keeps is its end.
pub(super) struct Search {
    /// The time that it starts from.
    pub now: u64,
    pub found: Option<Halt>,
    /// The last stop that holds even if the thread leaves the frame, to enter another as deep.
    outer: Option<Halt>,
    /// Whether a visit has found its instruction.
    is_exact: bool,
}

impl Search {
    pub fn new(now: u64) -> Self {
        Self { now, found: None, outer: None, is_exact: false }
    }

    /// Keeps a stop at a breakpoint, a watchpoint or an incident.
    pub fn keep(&mut self, halt: Halt) {
        self.outer = Some(halt.clone());
        self.found = Some(halt);
    }

    /// Takes in an arrival of the followed thread. `halt` makes a stop there, in a frame.
    pub fn offer(&mut self, goal: &Goal, arrival: &Arrival, halt: impl Fn(Depth) -> Halt) {
        match goal {
            Goal::Next(course) => match arrival.new_line {
                Some(depth) if depth < course.frame => self.keep(halt(depth)),
                Some(depth) if depth == course.frame => self.found = Some(halt(depth)),
                _ if arrival.depth < course.frame => self.found = self.outer.clone(),
                _ => {}
            },
            Goal::Visit(_, function, instruction) => {
                let is_there = arrival.is_at(*function, *instruction);
                if is_there || !self.is_exact {
                    self.is_exact = is_there;
                    self.found = Some(halt(arrival.new_line.unwrap_or(arrival.depth)));
                }
            }
            // The others end at the last point where they would end going forwards.
            _ => {
                if let Some(depth) = goal.clone().ends_at(arrival) {
                    self.found = Some(halt(depth));
                }
            }
        }
    }
}
