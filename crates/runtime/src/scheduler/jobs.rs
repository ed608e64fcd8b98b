//! The unfinished jobs, as a graph of dependencies. Nothing here knows of threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar};

use smallvec::SmallVec;
use softwarp_machine::{Role, StreamId};

use super::Task;
use super::policy::{Rank, Ready};

/// How many jobs a stream may be given between two checkpoints. Submitting waits at each for the
/// one before, so a stream holds at most twice as many.
pub(super) const CHECKPOINT_INTERVAL: usize = 2048;
/// Looking at this many blocked jobs costs about as much as running an empty one.
const POLLS_PER_JOB: usize = 16;

/// The moment at which a job has finished. It also names the job until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SequencePoint {
    slot: usize,
    /// The job's place in the order of submission, which tells it from others that use the slot.
    ticket: u64,
}

impl SequencePoint {
    pub(super) fn ticket(self) -> u64 {
        self.ticket
    }
}

pub(crate) type SequencePoints = SmallVec<[SequencePoint; 2]>;

/// Work to wait for.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// All that a job submitted to this stream now would come after.
    AheadOf(StreamId),
    /// All that a context has been given.
    Context(u64),
    /// All that any context has been given.
    Everything,
    /// One job.
    Until(SequencePoint),
}

/// A node of a graph that is being launched.
pub(crate) struct GraphNode<T> {
    pub task: T,
    /// The positions of the earlier nodes that it depends on.
    pub after_nodes: SmallVec<[usize; 2]>,
    /// What it waits for outside the graph.
    pub after: Option<SequencePoint>,
}

pub(super) struct Job<T> {
    ticket: u64,
    rank: Rank,
    /// The stream that it is in. A graph's inner nodes are in none.
    stream: Option<StreamId>,
    /// `None` once it has started.
    task: Option<T>,
    dependencies: SequencePoints,
    /// How many of those are unfinished.
    unmet: usize,
    dependents: SequencePoints,
    /// The last wait that was found to be unable to end before this job has.
    pub needed_by: Option<u64>,
    /// Whether some thread must be woken when it finishes.
    pub is_awaited: bool,
    /// Where its threads wait while it is stalled.
    pub resumed: Option<Arc<Condvar>>,
}

impl<T> Job<T> {
    pub fn has_started(&self) -> bool {
        self.task.is_none()
    }
}

/// The end of a stream that has unfinished work.
struct Tail {
    stream: StreamId,
    last: SequencePoint,
    checkpoint: Option<SequencePoint>,
    since_checkpoint: usize,
}

/// What came of adding to a stream.
pub(super) struct Appended {
    pub end: SequencePoint,
    /// What the submitter must wait for, as the stream holds too much.
    pub backlog: Option<SequencePoint>,
}

pub(super) struct Jobs<T> {
    slots: Vec<Option<Job<T>>>,
    free_slots: Vec<usize>,
    next_ticket: u64,
    /// Sorted by stream. There is usually one, for which a tree would be a good part of the cost.
    tails: VecDeque<Tail>,
    pub ready: Ready,
    /// Jobs with no dependency left, but a condition on memory that does not hold yet.
    blocked: Vec<SequencePoint>,
    finished_since_poll: usize,
}

impl<T: Task> Jobs<T> {
    pub fn new(seed: Option<u64>) -> Self {
        Self {
            slots: Vec::new(),
            free_slots: Vec::new(),
            next_ticket: 0,
            tails: VecDeque::new(),
            ready: Ready::new(seed),
            blocked: Vec::new(),
            finished_since_poll: 0,
        }
    }

    /// A number that grows with each submission.
    pub fn next_ticket(&self) -> u64 {
        self.next_ticket
    }

    pub fn is_reached(&self, point: SequencePoint) -> bool {
        self.slots[point.slot].as_ref().is_none_or(|job| job.ticket != point.ticket)
    }

    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    pub fn get(&self, job: SequencePoint) -> &Job<T> {
        debug_assert!(!self.is_reached(job));
        self.slots[job.slot].as_ref().expect("the job is unfinished")
    }

    pub fn get_mut(&mut self, job: SequencePoint) -> &mut Job<T> {
        debug_assert!(!self.is_reached(job));
        self.slots[job.slot].as_mut().expect("the job is unfinished")
    }

    /// The task of a job that has not started.
    pub fn task(&self, job: SequencePoint) -> &T {
        self.get(job).task.as_ref().expect("the job has not started")
    }

    /// The unfinished jobs with which a scope's work ends.
    pub fn ends(&self, scope: Scope) -> SequencePoints {
        let mut ends = SequencePoints::new();
        match scope {
            Scope::AheadOf(stream) => self.push_ahead_of(stream, &mut ends),
            Scope::Context(context) => {
                let first = StreamId { context, role: Role::Default, id: 0 };
                self.push_tails(first, |other| other.context == context, &mut ends);
            }
            Scope::Everything => ends.extend(self.tails.iter().map(|tail| tail.last)),
            Scope::Until(point) if self.is_reached(point) => {}
            Scope::Until(point) => ends.push(point),
        }
        ends
    }

    fn push_ahead_of(&self, stream: StreamId, ends: &mut SequencePoints) {
        self.push_tails(stream, |other| other == stream, ends);
        let Some(role) = stream.role.partner() else { return };
        let takes_turns = |other: StreamId| other.context == stream.context && other.role == role;
        self.push_tails(StreamId { role, id: 0, ..stream }, takes_turns, ends);
    }

    /// Pushes the last job of each stream from `first` on, for as long as they are `wanted`.
    fn push_tails(
        &self,
        first: StreamId,
        wanted: impl Fn(StreamId) -> bool,
        ends: &mut SequencePoints,
    ) {
        let mut position = self.tail_position(first);
        while let Some(tail) = self.tails.get(position).filter(|tail| wanted(tail.stream)) {
            ends.push(tail.last);
            position += 1;
        }
    }

    /// Where a stream's tail is, or would be.
    fn tail_position(&self, stream: StreamId) -> usize {
        self.tails.partition_point(|tail| tail.stream < stream)
    }

    /// Adds a job to the end of a stream.
    pub fn append(&mut self, stream: StreamId, task: T, after: Option<Scope>) -> Appended {
        let mut dependencies = self.ends(Scope::AheadOf(stream));
        if let Some(scope) = after {
            dependencies.extend(self.ends(scope));
        }
        let end = self.add(Some(stream), task, dependencies);
        self.extend_stream(stream, end, 1)
    }

    /// Adds a graph to the end of a stream, and then `last`, which follows all of its nodes.
    /// Returns each node's end too.
    pub fn append_graph(
        &mut self,
        stream: StreamId,
        nodes: Vec<GraphNode<T>>,
        last: T,
        after: Option<SequencePoint>,
    ) -> (Vec<SequencePoint>, Appended) {
        let mut ahead = self.ends(Scope::AheadOf(stream));
        ahead.extend(after.filter(|&after| !self.is_reached(after)));
        let mut ends: Vec<SequencePoint> = Vec::with_capacity(nodes.len());
        for node in nodes {
            let mut dependencies = match node.after_nodes.as_slice() {
                [] => ahead.clone(),
                earlier => earlier.iter().map(|&index| ends[index]).collect(),
            };
            dependencies.extend(node.after.filter(|&after| !self.is_reached(after)));
            ends.push(self.add(None, node.task, dependencies));
        }
        // What is ahead counts too, for a graph with no nodes.
        let leaves = ends.iter().copied().filter(|&end| self.get(end).dependents.is_empty());
        ahead.extend(leaves);
        let end = self.add(Some(stream), last, ahead);
        let appended = self.extend_stream(stream, end, ends.len() + 1);
        (ends, appended)
    }

    /// Adds a job whose dependencies are all unfinished.
    fn add(
        &mut self,
        stream: Option<StreamId>,
        task: T,
        dependencies: SequencePoints,
    ) -> SequencePoint {
        task.submitted();
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let ticket = self.take_ticket();
        let point = SequencePoint { slot, ticket };
        for &dependency in &dependencies {
            self.get_mut(dependency).dependents.push(point);
        }
        let unmet = dependencies.len();
        self.slots[slot] = Some(Job {
            ticket,
            rank: self.ready.rank(ticket),
            stream,
            task: Some(task),
            dependencies,
            unmet,
            dependents: SequencePoints::new(),
            needed_by: None,
            is_awaited: false,
            resumed: None,
        });
        if unmet == 0 {
            self.release(point);
        }
        point
    }

    fn take_ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket - 1
    }

    fn extend_stream(&mut self, stream: StreamId, end: SequencePoint, added: usize) -> Appended {
        let position = self.tail_position(stream);
        if self.tails.get(position).is_none_or(|tail| tail.stream != stream) {
            let tail = Tail { stream, last: end, checkpoint: None, since_checkpoint: 0 };
            self.tails.insert(position, tail);
        }
        let tail = &mut self.tails[position];
        tail.last = end;
        tail.since_checkpoint += added;
        let mut backlog = None;
        if tail.since_checkpoint >= CHECKPOINT_INTERVAL {
            tail.since_checkpoint = 0;
            backlog = tail.checkpoint.replace(end);
        }
        Appended { end, backlog }
    }

    /// Files a job whose last dependency has finished.
    fn release(&mut self, job: SequencePoint) {
        if self.task(job).is_blocked() {
            self.blocked.push(job);
        } else {
            self.ready.insert(self.get(job).rank, job);
        }
    }

    /// Makes ready the blocked jobs whose conditions now hold.
    pub fn poll_blocked(&mut self) {
        self.finished_since_poll = 0;
        let mut blocked = std::mem::take(&mut self.blocked);
        blocked.retain(|&job| {
            let is_blocked = self.task(job).is_blocked();
            if !is_blocked {
                self.ready.insert(self.get(job).rank, job);
            }
            is_blocked
        });
        self.blocked = blocked;
    }

    /// Takes a job from the ready ones. Returns its task, unless it has started before.
    pub fn take(&mut self, job: SequencePoint) -> Option<T> {
        self.ready.remove(self.get(job).rank);
        self.get_mut(job).task.take()
    }

    /// Puts a job that has stalled behind all that has been submitted.
    pub fn requeue(&mut self, job: SequencePoint) {
        let rank = Rank::Ticket(self.take_ticket());
        self.get_mut(job).rank = rank;
        self.ready.insert(rank, job);
    }

    /// Removes a job that has run, and releases what waited only for it. Returns whether a thread
    /// waits for it too.
    pub fn finish(&mut self, point: SequencePoint) -> bool {
        let job = self.get_mut(point);
        let stream = job.stream;
        let is_awaited = job.is_awaited;
        let dependents = std::mem::take(&mut job.dependents);
        self.slots[point.slot] = None;
        self.free_slots.push(point.slot);
        if let Some(position) = stream.map(|stream| self.tail_position(stream))
            && self.tails[position].last == point
        {
            self.tails.remove(position);
        }
        for &dependent in &dependents {
            self.get_mut(dependent).unmet -= 1;
            if self.get(dependent).unmet == 0 {
                self.release(dependent);
            }
        }
        // The job may have written what blocked ones wait for. With thousands of those, looking
        // after every job would take quadratic time.
        self.finished_since_poll += 1;
        if self.has_blocked() && self.finished_since_poll * POLLS_PER_JOB >= self.blocked.len() {
            self.poll_blocked();
        }
        is_awaited
    }

    /// Marks the jobs that must finish before all of `ends` can.
    pub fn mark_needed(&mut self, ends: &[SequencePoint], wait: u64) {
        let mut unvisited = SmallVec::<[SequencePoint; 8]>::new();
        for &end in ends {
            unvisited.push(end);
        }
        while let Some(point) = unvisited.pop() {
            if self.is_reached(point) {
                continue;
            }
            let job = self.get_mut(point);
            if job.needed_by.replace(wait) != Some(wait) {
                for &dependency in &job.dependencies {
                    unvisited.push(dependency);
                }
            }
        }
    }
}
