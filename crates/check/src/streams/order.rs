//! Happens-before among operations: streams, events, the edges of graphs, and the host's waits.
//!
//! An operation's dependencies are fixed when it is issued, but its clock is worked out when it
//! starts. By then they have finished, and have learnt what they could from flags in memory.
//!
//! The host is one party, as nothing shows how its threads synchronise: what any of them has waited
//! for comes before whatever any of them issues later.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use softwarp_machine::{Role, StreamId};

use super::callers::Callers;
use super::clock::{Clock, HostClock, Stamp};

/// Stands for all the destroyed streams of one context and role.
const DESTROYED: u64 = u64::MAX;

/// What the order of an operation depends on, besides its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// A kernel.
    Kernel,
    /// A kernel that may start before the kernel ahead of it has ended.
    DependentKernel,
    /// A function of the program, which may talk to the host's threads unseen.
    HostFunction,
    /// A wait for a word of memory, which is read from the moment of its submission.
    WordWait,
    /// Anything else.
    Other,
}

impl Nature {
    fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::DependentKernel)
    }
}

/// Where, and from where, an operation was issued.
#[derive(Clone)]
pub struct Issue {
    /// The stream that it, or its graph, was given to.
    pub stream: StreamId,
    /// The call that did so.
    pub callers: Callers,
    /// Its place in a graph, if it is a node.
    pub node: Option<Node>,
    /// What sort of operation it is.
    pub nature: Nature,
}

/// A node in one launch of a graph.
#[derive(Clone)]
pub struct Node {
    /// A number that only the nodes of this launch share.
    pub launch: u64,
    /// Whether it follows no other node, and so follows the stream's earlier work.
    pub is_root: bool,
    /// The call that added it to its graph, or was captured as it.
    pub added_by: Option<Callers>,
}

pub(super) struct Operation {
    /// Its number in the order of issue.
    pub(super) id: u64,
    pub(super) issue: Issue,
    /// Itself and its past, but for what the host knew when it was issued. Set when it finishes.
    pub(super) clock: OnceLock<Clock>,
}

/// A moment: the end of some operations, which need not have run yet.
#[derive(Clone, Default)]
pub struct Point {
    finished: Clock,
    unfinished: Vec<Arc<Operation>>,
}

impl Point {
    pub(super) fn end_of(operation: &Arc<Operation>) -> Self {
        Self { finished: Clock::default(), unfinished: vec![Arc::clone(operation)] }
    }

    /// Moves it to the later of the two.
    pub fn join(&mut self, other: &Self) {
        self.finished.join(&other.finished);
        self.unfinished.extend(other.unfinished.iter().cloned());
    }

    /// Keeps a point that is joined again and again from growing.
    fn compact(&mut self) {
        self.unfinished.retain(|operation| {
            let clock = operation.clock.get();
            clock.inspect(|clock| self.finished.join(clock)).is_none()
        });
        self.unfinished.sort_by_key(|operation| operation.id);
        self.unfinished.dedup_by_key(|operation| operation.id);
    }
}

/// What an operation that has started comes after.
#[derive(Clone)]
pub(super) struct Past {
    pub(super) stamp: Stamp,
    /// It holds `stamp`.
    pub(super) clock: Clock,
    /// What the host had waited for when it issued the operation.
    pub(super) host: Arc<HostClock>,
    /// The kernels that it follows only from its `griddepcontrol.wait` on.
    pub(super) prerequisites: Vec<u64>,
    /// How many operations had finished when it started.
    pub(super) started_at: u64,
}

impl Past {
    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        self.host.knows(stamp) || self.clock.knows(stamp)
    }
}

struct Pending {
    operation: Arc<Operation>,
    after: Point,
    host: Arc<HostClock>,
    prerequisites: Vec<u64>,
    /// Its clock, once it has started.
    running: Option<Clock>,
}

#[derive(Default)]
struct StreamEnd {
    point: Point,
    /// Its last operation, if that is a kernel and no wait has followed.
    last_kernel: Option<u64>,
}

#[derive(Default)]
pub(super) struct Order {
    /// The last tick of each chain.
    tails: Vec<u64>,
    host: Arc<HostClock>,
    streams: BTreeMap<StreamId, StreamEnd>,
    pending: BTreeMap<u64, Pending>,
    /// Those of `pending` that have started.
    running: Vec<u64>,
    issued: u64,
    finished: u64,
}

impl Order {
    pub(super) fn host(&self) -> &HostClock {
        &self.host
    }

    /// How many operations have finished.
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    /// What every unfinished operation, and every future one, comes after.
    pub(super) fn floor(&self) -> &HostClock {
        self.pending.first_key_value().map_or(&self.host, |(_, oldest)| &oldest.host)
    }

    /// Whether nothing that has happened can race with anything to come.
    pub(super) fn is_quiet(&self) -> bool {
        self.tail_stamps().all(|tail| self.floor().knows(tail))
    }

    fn tail_stamps(&self) -> impl Iterator<Item = Stamp> {
        self.tails.iter().enumerate().map(|(chain, &tick)| Stamp { chain, tick })
    }

    /// Makes an operation that follows `after`, and whatever the host has waited for.
    pub(super) fn issue(&mut self, issue: Issue, after: Point) -> Arc<Operation> {
        let mut prerequisites = Vec::new();
        if issue.nature == Nature::DependentKernel {
            let kernels = after.unfinished.iter().filter(|it| it.issue.nature.is_kernel());
            prerequisites.extend(kernels.map(|kernel| kernel.id));
        }
        self.issued += 1;
        let operation = Arc::new(Operation { id: self.issued, issue, clock: OnceLock::new() });
        let pending = Pending {
            operation: Arc::clone(&operation),
            after,
            host: Arc::clone(&self.host),
            prerequisites,
            running: None,
        };
        self.pending.insert(operation.id, pending);
        operation
    }

    /// Gives an operation its place in its stream.
    pub(super) fn enqueue(&mut self, operation: &Arc<Operation>) {
        let issue = &operation.issue;
        if issue.node.as_ref().is_some_and(|node| !node.is_root) {
            return;
        }
        let ahead = self.ahead_of(issue.stream);
        let pending = self.pending.get_mut(&operation.id).expect("it has not finished");
        pending.after.join(&ahead);
        if issue.node.is_some() {
            return;
        }
        let end = self.streams.entry(issue.stream).or_default();
        if issue.nature == Nature::DependentKernel {
            pending.prerequisites.extend(end.last_kernel);
        }
        end.last_kernel = issue.nature.is_kernel().then_some(operation.id);
        end.point = Point::end_of(operation);
    }

    /// All that an operation given to `stream` now would follow.
    pub(super) fn ahead_of(&self, stream: StreamId) -> Point {
        let mut point = self.streams.get(&stream).map(|end| end.point.clone()).unwrap_or_default();
        if let Some(role) = stream.role.partner() {
            let first = StreamId { role, id: 0, ..stream };
            let last = StreamId { id: u64::MAX, ..first };
            for (_, end) in self.streams.range(first..=last) {
                point.join(&end.point);
            }
        }
        point
    }

    /// The end of all that one context, or any, has been given.
    pub(super) fn end_of_context(&self, context: Option<u64>) -> Point {
        let mut point = Point::default();
        for (stream, end) in &self.streams {
            if context.is_none_or(|context| context == stream.context) {
                point.join(&end.point);
            }
        }
        point
    }

    /// Makes the later work of `stream` follow `point`.
    pub(super) fn wait(&mut self, stream: StreamId, point: &Point) {
        // A wait is an operation of its stream, so it too takes turns with the default stream.
        let mut joined = self.ahead_of(stream);
        joined.join(point);
        joined.compact();
        self.streams.insert(stream, StreamEnd { point: joined, last_kernel: None });
    }

    /// Forgets a stream's name. Waits for its context, and the default stream, still cover it.
    pub(super) fn destroy(&mut self, stream: StreamId) {
        debug_assert_ne!(stream.role, Role::Default);
        if let Some(end) = self.streams.remove(&stream) {
            let rest = self.streams.entry(StreamId { id: DESTROYED, ..stream }).or_default();
            rest.point.join(&end.point);
            rest.point.compact();
            rest.point.finished.trim(&self.host);
        }
    }

    /// The clock of the operations up to `point` that have finished.
    fn resolve(&self, point: &Point) -> Clock {
        let mut clock = Clock::default();
        let mut visited = FxHashSet::default();
        let mut unvisited = vec![point];
        while let Some(point) = unvisited.pop() {
            clock.join(&point.finished);
            for operation in &point.unfinished {
                if let Some(own) = operation.clock.get() {
                    clock.join(own);
                } else if let Some(pending) = self.pending.get(&operation.id)
                    && visited.insert(operation.id)
                {
                    // Another thread has got in between a wait and the work that the waiting
                    // thread then does by itself.
                    unvisited.push(&pending.after);
                }
            }
        }
        clock
    }

    /// Notes that the host has waited for `point`.
    pub(super) fn observe(&mut self, point: &Point) {
        let clock = self.resolve(point);
        self.tell_host(&clock);
    }

    pub(super) fn tell_host(&mut self, clock: &Clock) {
        if !clock.stamps().all(|stamp| self.host.knows(stamp)) {
            Arc::make_mut(&mut self.host).join(clock);
        }
    }

    /// Drops the ends of streams that the host has waited for.
    pub(super) fn drop_idle_streams(&mut self) {
        self.streams.retain(|_, end| {
            end.point.compact();
            end.point.finished.trim(&self.host);
            !end.point.unfinished.is_empty() || end.point.finished.stamps().next().is_some()
        });
    }

    /// Lets the host know what the running host functions know, as they may have told it.
    pub(super) fn hear_host_functions(&mut self) {
        for index in 0..self.running.len() {
            let pending = &self.pending[&self.running[index]];
            if pending.operation.issue.nature == Nature::HostFunction {
                let clock = pending.running.clone().expect("it is running");
                self.tell_host(&clock);
            }
        }
    }

    /// Puts an operation on a chain.
    pub(super) fn start(&mut self, operation: &Operation) -> Past {
        let pending = &self.pending[&operation.id];
        let host = Arc::clone(&pending.host);
        let mut clock = self.resolve(&pending.after);
        clock.trim(&host);

        // Extend a chain whose last operation this one follows, and only failing that start one.
        let own_tail = clock.stamps().find(|stamp| self.tails[stamp.chain] == stamp.tick);
        let tail = own_tail.or_else(|| self.tail_stamps().find(|&tail| host.knows(tail)));
        let chain = tail.map_or(self.tails.len(), |tail| tail.chain);
        if chain == self.tails.len() {
            self.tails.push(0);
        }
        self.tails[chain] += 1;
        let stamp = Stamp { chain, tick: self.tails[chain] };
        clock.add(stamp);

        let pending = self.pending.get_mut(&operation.id).expect("it was just read");
        pending.running = Some(clock.clone());
        let prerequisites = std::mem::take(&mut pending.prerequisites);
        self.running.push(operation.id);
        Past { stamp, clock, host, prerequisites, started_at: self.finished }
    }

    /// Puts what the host has waited for by now in an operation's past.
    pub(super) fn learn_from_host(&self, past: &mut Past) {
        for stamp in self.host.stamps() {
            if !past.knows(stamp) {
                past.clock.add(stamp);
            }
        }
    }

    /// Puts the other running operations in an operation's past, and says whether there are any.
    pub(super) fn learn_from_running(&self, past: &mut Past) -> bool {
        for id in &self.running {
            past.clock.join(self.pending[id].running.as_ref().expect("it is running"));
        }
        self.running.len() > 1
    }

    pub(super) fn finish(&mut self, operation: &Operation, past: Past) {
        self.abandon(operation);
        self.finished += 1;
        operation.clock.set(past.clock).expect("an operation finishes once");
    }

    /// Forgets an operation that will not finish.
    pub(super) fn abandon(&mut self, operation: &Operation) {
        self.pending.remove(&operation.id);
        self.running.retain(|&id| id != operation.id);
    }

    /// How many chains, streams and unfinished operations it holds.
    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.tails.len() + self.streams.len() + self.pending.len()
    }
}
