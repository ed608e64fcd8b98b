//! An operation from its issue to its end. While it runs, its thread gathers its footprints.

use std::cell::RefCell;
use std::sync::Arc;

use super::footprint::Footprint;
use super::order::{Nature, Operation, Point};
use super::trace::Trace;
use super::{Open, Streams};
use crate::{Program, lock};

/// What a thread's operation has done so far.
struct Running {
    operation: Arc<Operation>,
    footprints: Vec<Footprint>,
    /// Whether it is a host function that stands for a kernel.
    is_operator: bool,
}

thread_local! {
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
}

/// Looks at this thread's operation, if it is in one. An exit handler never is.
fn with_running<T>(look: impl FnOnce(&mut Running) -> T) -> Option<T> {
    RUNNING.try_with(|running| running.borrow_mut().as_mut().map(look)).ok().flatten()
}

fn replace_running(new: Option<Running>) -> Option<Running> {
    RUNNING.try_with(|running| running.replace(new)).ok().flatten()
}

pub(super) fn running_operation() -> Option<Arc<Operation>> {
    with_running(|running| Arc::clone(&running.operation))
}

impl Footprint {
    /// Adds it to the operation that this thread is running.
    pub fn submit(self) {
        with_running(|running| running.footprints.push(self));
    }

    /// Adds it to the host function that this thread is running, which thereby shows that it only
    /// does a kernel's job. If there is none, gives it back.
    pub fn submit_as_operator(self) -> Option<Self> {
        if with_running(|running| running.is_operator = true).is_none() {
            return Some(self);
        }
        self.submit();
        None
    }
}

impl Trace {
    /// An empty one, for a kernel that this thread's operation launches.
    pub(crate) fn begin() -> Arc<Self> {
        let nature = with_running(|running| running.operation.issue.nature);
        Arc::new(Self::new(nature == Some(Nature::DependentKernel)))
    }

    /// Adds it to that operation, once the kernel has ended.
    pub(crate) fn submit(&self, program: &Arc<Program>) {
        let mut footprint = self.footprint(program);
        // SAFETY: only accesses within an allocation are traced. Device memory stays mapped, and
        // unregistering the host's waits for all kernels.
        unsafe { footprint.note_values() };
        footprint.submit();
    }
}

/// The right to run an operation that has been issued.
pub struct Ticket {
    streams: Arc<Streams>,
    operation: Arc<Operation>,
    footprints: Vec<Footprint>,
    open: Option<Open>,
}

impl Ticket {
    pub(super) fn new(streams: &Arc<Streams>, operation: Arc<Operation>) -> Self {
        let open = (operation.issue.nature == Nature::WordWait).then(|| streams.open_memory());
        Self { streams: Arc::clone(streams), operation, footprints: Vec::new(), open }
    }

    /// The moment at which it will have ended.
    pub fn end(&self) -> Point {
        Point::end_of(&self.operation)
    }

    /// Adds a footprint that is known beforehand.
    pub fn declare(&mut self, footprint: Footprint) {
        self.footprints.push(footprint);
    }

    /// Gives it its place in its stream. The scheduler must take operations in the same order.
    pub fn enqueue(&self) {
        lock(&self.streams.state).order.enqueue(&self.operation);
    }

    /// Calls `work`, which must not unwind, as the operation. Says whether it has found a race.
    pub fn run(mut self, work: impl FnOnce()) -> bool {
        self.open.get_or_insert_with(|| self.streams.open_memory());
        let past = lock(&self.streams.state).order.start(&self.operation);
        let outer = replace_running(Some(Running {
            operation: Arc::clone(&self.operation),
            footprints: std::mem::take(&mut self.footprints),
            is_operator: false,
        }));

        work();

        let (footprints, is_operator) = match replace_running(outer) {
            Some(running) => (running.footprints, running.is_operator),
            // In an exit handler, the thread's storage has been destroyed.
            None => (Vec::new(), false),
        };
        let races =
            lock(&self.streams.state).finish(&self.operation, past, footprints, is_operator);
        for race in &races {
            self.streams.report_race(race);
        }
        !races.is_empty()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.operation.clock.get().is_none() {
            lock(&self.streams.state).order.abandon(&self.operation);
        }
    }
}
