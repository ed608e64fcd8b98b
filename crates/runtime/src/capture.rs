//! Stream capture: turning what is submitted to streams into a graph instead of running it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use crate::scheduler::Role;
use crate::{CaptureError, Error, NodeId, Op, SharedGraph, Stream, lock};

/// A capture in progress, which one stream began and others join by waiting for its events.
pub struct Capture {
    id: u64,
    graph: SharedGraph,
    origin: u64,
    /// The only thread that may end the capture, if there is such a rule.
    thread: Option<ThreadId>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    invalidated: bool,
    ended: bool,
    members: Vec<Arc<Stream>>,
}

impl Capture {
    /// A number that no other capture has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The graph so far.
    pub fn graph(&self) -> &SharedGraph {
        &self.graph
    }

    /// Whether something was tried that a graph cannot hold.
    pub fn is_invalidated(&self) -> bool {
        lock(&self.state).invalidated
    }

    /// Whether it is over.
    pub fn has_ended(&self) -> bool {
        lock(&self.state).ended
    }

    /// Makes it fail at its end, and returns the error for the call that did the harm.
    pub fn invalidate(&self, why: CaptureError) -> Error {
        lock(&self.state).invalidated = true;
        why.into()
    }

    /// Lets every stream go, and returns the nodes at which they stood.
    pub(crate) fn end(&self) -> Vec<NodeId> {
        let members = {
            let mut state = lock(&self.state);
            state.ended = true;
            std::mem::take(&mut state.members)
        };
        let mut ends = Vec::new();
        for stream in members {
            ends.extend(
                lock(&stream.capture).take().into_iter().flat_map(|position| position.after),
            );
            lock(&stream.context().captures).retain(|(other, _)| other.id != self.id);
        }
        ends
    }

    fn check(&self) -> Result<(), Error> {
        if self.is_invalidated() { Err(CaptureError::Invalidated.into()) } else { Ok(()) }
    }
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub struct Position {
    /// The capture.
    pub capture: Arc<Capture>,
    /// What the next node will depend on.
    pub after: Vec<NodeId>,
}

impl Position {
    pub(crate) fn append(&mut self, op: Op) -> Result<(), Error> {
        self.capture.check()?;
        self.after = vec![self.capture.graph.lock().add(op, &self.after)?];
        Ok(())
    }

    fn extend(&mut self, nodes: &[NodeId]) {
        for node in nodes {
            if !self.after.contains(node) {
                self.after.push(*node);
            }
        }
    }
}

impl Stream {
    /// From now on, adds what is submitted to `graph`, after the nodes `after`. With `this_thread`,
    /// only the calling thread may end the capture.
    pub fn begin_capture(
        self: &Arc<Self>,
        graph: SharedGraph,
        after: Vec<NodeId>,
        this_thread: bool,
    ) -> Result<Arc<Capture>, Error> {
        if self.key.role == Role::Default {
            return Err(CaptureError::Unsupported.into());
        }
        let mut position = lock(&self.capture);
        if position.is_some() {
            return Err(CaptureError::WrongState.into());
        }
        let id = self.context().runtime().fresh_id();
        let thread = this_thread.then(|| std::thread::current().id());
        let capture =
            Arc::new(Capture { id, graph, origin: self.id(), thread, state: Mutex::default() });
        *position = Some(self.enter(&capture, after));
        Ok(capture)
    }

    fn enter(self: &Arc<Self>, capture: &Arc<Capture>, after: Vec<NodeId>) -> Position {
        lock(&capture.state).members.push(self.clone());
        self.context().has_captured.store(true, Ordering::Release);
        lock(&self.context().captures).push((capture.clone(), self.key.role));
        Position { capture: capture.clone(), after }
    }

    /// Where the stream stands, if it is capturing.
    pub fn capture(&self) -> Option<Position> {
        lock(&self.capture).clone()
    }

    /// Fails, and invalidates nothing, if this is the default stream and a stream that it takes
    /// turns with is capturing.
    pub fn check_unblocked(&self) -> Result<(), Error> {
        let blocks = |(_, role): &(_, Role)| *role == Role::Blocking;
        if self.key.role == Role::Default && lock(&self.context().captures).iter().any(blocks) {
            return Err(CaptureError::Implicit.into());
        }
        Ok(())
    }

    /// Makes the next captured node depend on `nodes`, besides or instead of what it would have
    /// depended on.
    pub fn redirect_capture(&self, nodes: &[NodeId], replace: bool) -> Result<(), Error> {
        let mut position = lock(&self.capture);
        let position = position.as_mut().ok_or(CaptureError::WrongState)?;
        if replace {
            position.after.clear();
        }
        position.extend(nodes);
        Ok(())
    }

    /// Waits for an event that was recorded in a capture.
    pub(crate) fn join(self: &Arc<Self>, event: &Position) -> Result<(), Error> {
        if event.capture.has_ended() {
            return Err(Error::InvalidValue("the event was recorded in a capture that has ended"));
        }
        event.capture.check()?;
        match &mut *lock(&self.capture) {
            Some(own) if Arc::ptr_eq(&own.capture, &event.capture) => own.extend(&event.after),
            Some(own) => {
                event.capture.invalidate(CaptureError::Merge);
                return Err(own.capture.invalidate(CaptureError::Merge));
            }
            None if self.key.role == Role::Default => {
                return Err(event.capture.invalidate(CaptureError::Implicit));
            }
            none => *none = Some(self.enter(&event.capture, event.after.clone())),
        }
        Ok(())
    }

    /// Throws away the capture that this stream began, if there is one.
    pub fn abandon_capture(&self) {
        if let Some(position) =
            self.capture().filter(|position| position.capture.origin == self.id())
        {
            position.capture.end();
        }
    }

    /// Ends the capture that this stream began, for all its streams, and returns the graph.
    pub fn end_capture(&self) -> Result<SharedGraph, Error> {
        let Position { capture, after } = self.capture().ok_or(CaptureError::WrongState)?;
        if capture.origin != self.id() {
            return Err(capture.invalidate(CaptureError::Unmatched));
        }
        if capture.thread.is_some_and(|thread| thread != std::thread::current().id()) {
            return Err(CaptureError::WrongThread.into());
        }
        let ends = capture.end();
        capture.check()?;
        // A stream has joined the origin again when something follows its last nodes.
        let graph = capture.graph.lock();
        let followed: std::collections::BTreeSet<_> =
            graph.edges().map(|(from, _)| from).chain(after).collect();
        if ends.iter().any(|end| !followed.contains(end)) {
            return Err(CaptureError::Unjoined.into());
        }
        Ok(capture.graph.clone())
    }
}
