//! Streams: sequences of operations that run in order, and later than the call that submits them.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use softwarp_check::streams::{Point, Ticket};

use crate::capture::Position;
use crate::checked::trace;
use crate::event::Record;
use crate::scheduler::{Role, Scope, SequencePoint, StreamId};
use crate::work::{Action, Work};
use crate::{CaptureError, Context, Error, Event, Executable, Op, Transfer, UserObject, lock};

/// Whether a stream takes turns with its context's default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// Its work waits for what the default stream was given earlier, and the other way round.
    Yes,
    /// It is independent.
    No,
}

/// A sequence of operations. Work that is pending when the stream is dropped still runs.
pub struct Stream {
    pub(crate) key: StreamId,
    context: Arc<Context>,
    pub(crate) capture: Mutex<Option<Position>>,
}

impl Stream {
    /// An empty stream.
    pub fn new(context: &Arc<Context>, blocking: Blocking) -> Arc<Self> {
        let role = if blocking == Blocking::Yes { Role::Blocking } else { Role::NonBlocking };
        Self::with_id(context, role, context.runtime().fresh_id())
    }

    pub(crate) fn with_id(context: &Arc<Context>, role: Role, id: u64) -> Arc<Self> {
        let key = StreamId { context: context.id(), role, id };
        Arc::new(Self { key, context: context.clone(), capture: Mutex::new(None) })
    }

    /// A number that no other stream has.
    pub fn id(&self) -> u64 {
        self.key.id
    }

    /// The context that the stream belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Adds an operation to the stream, or to the graph that it is capturing.
    pub fn submit(self: &Arc<Self>, op: Op) -> Result<(), Error> {
        self.check()?;
        op.check(self.context.runtime())?;
        if let Some(position) = &mut *lock(&self.capture) {
            return position.append(op);
        }
        match op {
            Op::Record(event) => self.record(&event)?,
            Op::Wait(event) => self.wait(&event)?,
            Op::Graph(graph) => {
                let executable = Executable::new(&graph.lock())?;
                self.launch_graph(&executable)?;
            }
            Op::Alloc(memory) => {
                memory.mark_allocated();
                self.note_allocated(memory.address());
            }
            Op::Free(memory) => {
                memory.mark_freed();
                self.note_freed(memory.address());
                self.keep_alive(memory);
            }
            Op::Nothing => {}
            op => self.enqueue_op(Action::Op(op.with_current_textures())),
        }
        Ok(())
    }

    fn enqueue_op(&self, action: Action) {
        // Checks and schedules both have a monitor.
        if self.context.runtime().monitor().is_none() {
            self.enqueue(action, None);
            return;
        }
        let ticket = self.issue(action.nature(), Point::default());
        self.enqueue_watched(action, ticket);
    }

    /// Adds an operation that the checker may know of, or that a schedule may run early.
    pub(crate) fn enqueue_watched(&self, action: Action, ticket: Option<Ticket>) {
        let runtime = self.context.runtime();
        let is_visible_copy = action.is_visible_copy(runtime);
        let work = Work { context: self.context.clone(), action, ticket: ticket.map(Box::new) };
        runtime.pace(runtime.scheduler.submit(self.key, work, None), is_visible_copy);
    }

    /// Moves `event` to the end of what has been submitted.
    pub fn record(self: &Arc<Self>, event: &Event) -> Result<(), Error> {
        self.check()?;
        if let Some(position) = self.capture() {
            event.set(Record::Captured(position));
            return Ok(());
        }
        let checked = self.context.runtime().streams().map(|streams| {
            // A record is an operation of its stream, so it takes turns with the default stream.
            streams.wait(self.key, &Point::default());
            Arc::new(streams.ahead_of(self.key))
        });
        let time = Arc::new(OnceLock::new());
        let point = if self.has_work() {
            Some(self.enqueue(Action::Timestamp(time.clone()), None))
        } else {
            time.get_or_init(Instant::now);
            None
        };
        event.set(Record::Queued { context: self.context.clone(), point, time, checked });
        Ok(())
    }

    /// Makes later work wait for the point at which `event` stands now.
    pub fn wait(self: &Arc<Self>, event: &Event) -> Result<(), Error> {
        self.check()?;
        match (event.get(), self.capture()) {
            (Record::Captured(position), _) => return self.join(&position),
            (Record::Queued { .. }, Some(own)) => {
                return Err(own.capture.invalidate(CaptureError::Isolation));
            }
            (Record::Queued { point, checked: Some(checked), .. }, None) => {
                // The checker counts on the scheduler to keep every order that it is told of.
                if point.is_some() || self.has_work() {
                    self.enqueue(Action::Join, point.map(Scope::Until));
                }
                let streams = self.context.runtime().streams().expect("it made the point");
                streams.wait(self.key, &checked);
            }
            (Record::Queued { point: Some(point), .. }, None)
                if !self.context.runtime().scheduler.is_done(Scope::Until(point)) =>
            {
                self.enqueue(Action::Join, Some(Scope::Until(point)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits for everything submitted, and returns the context's fault if it has one.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.refuse_capture()?;
        self.context.runtime().wait(Scope::AheadOf(self.key));
        self.context.check()
    }

    /// Whether everything submitted has finished.
    pub fn is_idle(&self) -> Result<bool, Error> {
        self.refuse_capture()?;
        let runtime = self.context.runtime();
        let end = runtime.end_of(Scope::AheadOf(self.key));
        let idle = runtime.scheduler.poll(Scope::AheadOf(self.key));
        runtime.observe(end.as_ref().filter(|_| idle));
        self.context.check().map(|()| idle)
    }

    /// Waits for everything submitted, then copies on the calling thread.
    pub fn copy_now(&self, transfer: &Transfer) -> Result<(), Error> {
        self.copy_on_this_thread(transfer, true)
    }

    /// `may_count_on_wait` says whether a GPU's driver would wait for the stream too.
    fn copy_on_this_thread(
        &self,
        transfer: &Transfer,
        may_count_on_wait: bool,
    ) -> Result<(), Error> {
        self.refuse_capture()?;
        let runtime = self.context.runtime();
        runtime.scheduler.wait(Scope::AheadOf(self.key));
        self.context.check()?;
        let Some(streams) = runtime.streams() else {
            transfer.run(runtime);
            return Ok(());
        };
        let _open = streams.open_memory();
        self.run_now(|| {
            transfer.run(runtime);
            trace(runtime, &Op::Copy(transfer.clone()));
        });
        if may_count_on_wait {
            streams.observe(&streams.ahead_of(self.key));
        }
        Ok(())
    }

    /// Submits a copy that is never captured, and that has done with its source when the call
    /// returns.
    pub fn submit_copy_reading_now(self: &Arc<Self>, transfer: Transfer) -> Result<(), Error> {
        self.refuse_capture()?;
        match self.has_work().then(|| transfer.staged()).flatten() {
            Some(staged) => self.submit(Op::Copy(staged)),
            // The host has its data when the call returns, but an upload may still be under way.
            None => self.copy_on_this_thread(&transfer, transfer.writes_pageable()),
        }
    }

    /// Submits a copy that has done with its pageable host memory when the call returns. A captured
    /// copy keeps its addresses, as a graph reads them at each launch.
    pub fn submit_copy(self: &Arc<Self>, transfer: Transfer) -> Result<(), Error> {
        if !transfer.is_pageable() || lock(&self.capture).is_some() {
            return self.submit(Op::Copy(transfer));
        }
        self.submit_copy_reading_now(transfer)
    }

    /// Copies `bytes` to device memory, in stream order.
    pub fn write(self: &Arc<Self>, address: u64, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the slice is only read, and not after the call below has returned.
        let transfer = unsafe { Transfer::upload(self.context.runtime(), address, bytes) }?;
        self.submit_copy_reading_now(transfer)
    }

    /// Waits for everything submitted, and copies device memory into `bytes`.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the slice is borrowed mutably until the copy has run.
        self.copy_now(&unsafe { Transfer::download(self.context.runtime(), bytes, address) }?)
    }

    /// Submits a copy within device memory.
    pub fn copy(self: &Arc<Self>, to: u64, from: u64, bytes: u64) -> Result<(), Error> {
        self.submit(Op::Copy(Transfer::within_device(self.context.runtime(), to, from, bytes)?))
    }

    /// Drops `object` once everything submitted has finished.
    pub fn keep_alive(&self, object: UserObject) {
        if self.has_work() {
            self.enqueue(Action::Release(vec![object]), None);
        }
    }

    /// Drops `object` once everything that any stream of `context` has been given has finished.
    pub fn keep_alive_in(context: &Arc<Context>, object: UserObject) {
        let scope = Scope::Context(context.id());
        if !context.runtime().scheduler.is_done(scope) {
            Self::new(context, Blocking::No).enqueue(Action::Release(vec![object]), Some(scope));
        }
    }

    /// Whether something submitted now would have to wait.
    pub fn has_work(&self) -> bool {
        !self.context.runtime().scheduler.is_done(Scope::AheadOf(self.key))
    }

    fn enqueue(&self, action: Action, after: Option<Scope>) -> SequencePoint {
        let work = Work { context: self.context.clone(), action, ticket: None };
        self.context.runtime().scheduler.submit(self.key, work, after)
    }

    /// Fails after a fault, and where using the default stream would mean waiting for a stream that
    /// is capturing.
    fn check(&self) -> Result<(), Error> {
        if self.key.role == Role::Default {
            self.context
                .invalidate_captures(CaptureError::Implicit, |role| role == Role::Blocking)?;
        }
        self.context.check()
    }

    /// Fails, and invalidates the capture, if the stream is capturing.
    pub fn refuse_capture(&self) -> Result<(), Error> {
        if let Some(position) = &*lock(&self.capture) {
            return Err(position.capture.invalidate(CaptureError::Unsupported));
        }
        self.check()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // The default stream outlives its wrappers.
        if let Some(streams) = self.context.runtime().streams()
            && self.key.role != Role::Default
        {
            streams.destroy(self.key);
        }
    }
}
