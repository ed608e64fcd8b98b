//! What a stream or a graph's node can do.

use std::sync::Arc;

use crate::{
    Conditional, Error, Event, Fill, GraphMemory, Launch, Native, Runtime, SharedGraph, Transfer,
};

/// Code of the program's that runs in stream order. It may block, and other streams then go on.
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
    /// Does a kernel's job in native code.
    Native(Native),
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
    /// Runs one of its graphs, or none, or one many times.
    Conditional(Conditional),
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

    /// Whether the device can run it with no help from the host, as a conditional node's body must.
    pub fn runs_on_device(&self) -> bool {
        matches!(
            self,
            Self::Launch(_)
                | Self::Native(_)
                | Self::Copy(_)
                | Self::Fill(_)
                | Self::Conditional(_)
        )
    }

    /// The graphs within it.
    pub fn graphs(&self) -> &[SharedGraph] {
        match self {
            Self::Graph(child) => std::slice::from_ref(child),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    pub(crate) fn graphs_mut(&mut self) -> &mut [SharedGraph] {
        match self {
            Self::Graph(child) => std::slice::from_mut(child),
            Self::Conditional(conditional) => &mut conditional.bodies,
            _ => &mut [],
        }
    }

    /// Checks what may have changed since the operation was described.
    pub(crate) fn check(&self, runtime: &Runtime) -> Result<(), Error> {
        match self {
            Self::Fill(fill) => fill.check(runtime),
            Self::Native(native) => native.check(runtime),
            _ => Ok(()),
        }
    }

    /// A launch sees the textures as they are bound when it is submitted.
    pub(crate) fn with_current_textures(self) -> Self {
        match self {
            Self::Launch(launch) => Self::Launch(launch.with_current_textures()),
            op => op,
        }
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
    pub(crate) fn write(&self, runtime: &Runtime) -> Result<(), Error> {
        Ok(runtime.memory().write(self.address, &self.value.to_le_bytes()[..self.bytes])?)
    }

    pub(crate) fn passes(&self, runtime: &Runtime, test: WordTest) -> Result<bool, Error> {
        let mut bytes = [0; 8];
        runtime.memory().read(self.address, &mut bytes[..self.bytes])?;
        // At the top of 64 bits, a 32-bit word wraps and compares as it should.
        let unused = 64 - 8 * self.bytes as u32;
        let word = u64::from_le_bytes(bytes) << unused;
        let value = self.value << unused;
        Ok(match test {
            WordTest::AtLeast => word.wrapping_sub(value) as i64 >= 0,
            WordTest::Equal => word == value,
            WordTest::And => word & value != 0,
            WordTest::Nor => !(word | value) >> unused != 0,
        })
    }
}
