//! The checks outside a launch: races between operations, and the host's mistakes.
//!
//! The runtime tells [`Streams`] of each operation, event and wait. An operation's [`Footprint`]
//! is compared, when it ends, with those of the operations that do not happen before it.
//!
//! | file | what it finds or keeps |
//! |---|---|
//! | `order`, `clock` | happens-before among operations and the host |
//! | `ticket` | one operation, from its issue to its end |
//! | `footprint`, `trace` | the bytes that an operation touched |
//! | `history`, `judge` | races between operations |
//! | `host`, `protection`, `signal` | the host's own accesses |
//! | `unwritten` | copies to the host of bytes that nothing wrote |
//! | `callers`, `unwind`, `backtrace` | where the program made a call |
//! | `describe`, `party` | the words of a finding |

mod backtrace;
mod callers;
mod clock;
mod describe;
mod footprint;
mod history;
mod host;
mod judge;
mod order;
mod party;
mod protection;
mod signal;
#[cfg(test)]
mod tests;
mod ticket;
mod trace;
mod unwind;
mod unwritten;

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use softwarp_machine::{Allocation, StreamId, Watcher};

pub use self::backtrace::Frame;
pub use self::callers::Callers;
pub use self::footprint::{Footprint, Use};
use self::history::History;
use self::host::Host;
pub use self::host::Open;
use self::order::Order;
pub use self::order::{Issue, Nature, Node, Point};
pub use self::party::Party;
pub(crate) use self::party::render;
pub use self::ticket::Ticket;
pub(crate) use self::trace::{Trace, Tracer};
use crate::checker::Buffers;
use crate::lock;
use crate::log::Log;

thread_local! {
    /// How many [`Unseen`] values the thread holds.
    static UNSEEN: Cell<usize> = const { Cell::new(0) };
}

/// While a thread holds one, its waits order nothing: they are ours, and a GPU would not make them.
pub struct Unseen(std::marker::PhantomData<*const ()>);

impl Unseen {
    /// Starts such a stretch.
    pub fn begin() -> Self {
        UNSEEN.set(UNSEEN.get() + 1);
        Self(std::marker::PhantomData)
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        UNSEEN.set(UNSEEN.get() - 1);
    }
}

/// All that changes. Device memory is never touched under its lock, which a signal handler takes.
#[derive(Default)]
struct State {
    order: Order,
    history: History,
    host: Host,
}

/// The checker of one device's operations.
pub struct Streams {
    state: Mutex<State>,
    buffers: Arc<Buffers>,
    log: Arc<Log>,
}

impl Streams {
    pub(crate) fn new(buffers: Arc<Buffers>, log: Arc<Log>) -> Arc<Self> {
        callers::enable();
        Arc::new(Self { state: Mutex::default(), buffers, log })
    }

    /// Makes an operation that follows `after`, besides what its place in its stream will imply.
    pub fn issue(self: &Arc<Self>, issue: Issue, after: Point) -> Ticket {
        let mut state = lock(&self.state);
        if issue.callers.is_new() {
            state.host.protection.grant_for_new_call();
        }
        state.order.hear_host_functions();
        let operation = state.order.issue(issue, after);
        drop(state);
        Ticket::new(self, operation)
    }

    /// Notes an operation that the calling thread does by itself, having waited for `stream`.
    /// Says whether it has found a race.
    pub fn run_now(self: &Arc<Self>, stream: StreamId, work: impl FnOnce()) -> bool {
        let issue = Issue { stream, callers: Callers::here(), node: None, nature: Nature::Other };
        let ticket = self.issue(issue, self.ahead_of(stream));
        let end = ticket.end();
        let has_raced = ticket.run(work);
        self.wait(stream, &end);
        has_raced
    }

    /// All that an operation given to `stream` now would follow.
    pub fn ahead_of(&self, stream: StreamId) -> Point {
        lock(&self.state).order.ahead_of(stream)
    }

    /// The end of all that one context, or any, has been given.
    pub fn end_of_context(&self, context: Option<u64>) -> Point {
        let order = &mut lock(&self.state).order;
        order.drop_idle_streams();
        order.end_of_context(context)
    }

    /// Makes the later work of `stream` follow `point`.
    pub fn wait(&self, stream: StreamId, point: &Point) {
        lock(&self.state).order.wait(stream, point);
    }

    /// Notes that the host has waited for `point`, or has been told that it is reached.
    pub fn observe(&self, point: &Point) {
        if UNSEEN.get() == 0 {
            let mut state = lock(&self.state);
            state.order.observe(point);
            state.retire();
            state.protect_after_wait();
        }
    }

    /// Notes that a stream other than a default one will be given no more work.
    pub fn destroy(&self, stream: StreamId) {
        lock(&self.state).order.destroy(stream);
    }

    /// Forgets the accesses to `range`, which an allocator of the program's may use anew.
    pub fn forget(&self, range: Range<u64>) {
        let mut state = lock(&self.state);
        state.history.forget(range);
        state.protect_after_wait();
    }
}

/// It also stands in front of the shadow, as memory has only one watcher.
impl Watcher for Streams {
    fn allocated(&self, allocation: &Allocation) {
        self.buffers.allocated(allocation);
        let mut state = lock(&self.state);
        // A kernel's footprint comes after the end of memory that its launch itself freed.
        state.history.forget(allocation.address..allocation.end());
        if state.host.add(allocation) {
            state.protect();
        }
    }

    fn freed(&self, allocation: &Allocation) {
        self.buffers.freed(allocation);
        let mut state = lock(&self.state);
        state.history.forget(allocation.address..allocation.end());
        if state.host.remove(allocation) {
            state.protect();
        }
    }

    fn written(&self, address: u64, size: u64) {
        self.buffers.written(address, size);
    }

    fn copied(&self, to: u64, from: u64, size: u64) {
        self.buffers.copied(to, from, size);
    }
}
