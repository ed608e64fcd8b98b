//! What a stream or a graph's node can do, and doing it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::queue::Task;
use crate::{Context, Error, Event, Fill, GraphMemory, Launch, Runtime, SharedGraph, Transfer};

/// How often a stream looks at a word that it waits for.
const POLL: Duration = Duration::from_micros(100);

/// Code of the host that runs in stream order.
pub trait HostFunction: std::any::Any + Send + Sync {
    /// Runs it. It is also called after a fault, which it is then given.
    fn call(&self, fault: Option<&Error>);
}

impl<F: Fn(Option<&Error>) + Send + Sync + 'static> HostFunction for F {
    fn call(&self, fault: Option<&Error>) {
        self(fault);
    }
}

/// An operation.
#[derive(Clone)]
pub enum Op {
    /// Runs a kernel.
    Launch(Launch),
    /// Copies.
    Copy(Transfer),
    /// Sets memory to a value.
    Fill(Fill),
    /// Calls the host.
    Host(Arc<dyn HostFunction>),
    /// Records an event.
    Record(Event),
    /// Waits for an event.
    Wait(Event),
    /// Runs a whole graph.
    Graph(SharedGraph),
    /// Allocates a graph's memory.
    Alloc(Arc<GraphMemory>),
    /// Frees what some graph has allocated.
    Free(Arc<GraphMemory>),
    /// Writes a word of device memory.
    WriteWord(Word),
    /// Waits until a word of device memory passes a test against a value.
    WaitWord(Word, WordTest),
    /// Does nothing.
    Nothing,
}

impl Op {
    /// Whether both do the same kind of thing.
    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

/// A word of device memory, and a value for it.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    /// Where it is.
    pub address: u64,
    /// 4 or 8.
    pub bytes: usize,
    /// The value.
    pub value: u64,
}

/// What a stream waits for a word to be.
#[derive(Clone, Copy, Debug)]
pub enum WordTest {
    /// At least the value, as a counter that wraps.
    AtLeast,
    /// The value.
    Equal,
    /// With some bit of the value set.
    And,
    /// With some bit clear that is clear in the value too.
    Nor,
}

impl Word {
    fn passes(&self, runtime: &Runtime, test: WordTest) -> Result<bool, Error> {
        let mut bytes = [0; 8];
        runtime.memory().read(self.address, &mut bytes[..self.bytes])?;
        // At the top of 64 bits, a 32-bit word wraps and compares as it should.
        let unused = 64 - 8 * self.bytes as u32;
        let (word, value) = (u64::from_le_bytes(bytes) << unused, self.value << unused);
        Ok(match test {
            WordTest::AtLeast => word.wrapping_sub(value) as i64 >= 0,
            WordTest::Equal => word == value,
            WordTest::And => word & value != 0,
            WordTest::Nor => !(word | value) >> unused != 0,
        })
    }
}

/// An operation in the queue. Streams resolve events and graphs before they queue anything.
pub(crate) struct Work {
    pub context: Arc<Context>,
    pub op: Op,
}

impl Task for Work {
    fn run(self) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.perform()));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) {
            self.context.fail(error);
        }
    }
}

impl Work {
    fn perform(&self) -> Result<(), Error> {
        let (runtime, fault) = (self.context.runtime(), self.context.check().err());
        match &self.op {
            Op::Host(function) => function.call(fault.as_ref()),
            _ if fault.is_some() => {}
            Op::Launch(launch) => launch.run()?,
            Op::Copy(transfer) => transfer.run(runtime),
            Op::Fill(fill) => fill.run(runtime)?,
            Op::WriteWord(word) => {
                runtime.memory().write(word.address, &word.value.to_le_bytes()[..word.bytes])?
            }
            Op::WaitWord(word, test) => {
                while !word.passes(runtime, *test)? {
                    if self.context.is_stopping() {
                        return Err(Error::Interrupted);
                    }
                    std::thread::sleep(POLL);
                }
            }
            Op::Record(_)
            | Op::Wait(_)
            | Op::Graph(_)
            | Op::Alloc(_)
            | Op::Free(_)
            | Op::Nothing => {}
        }
        Ok(())
    }
}
