//! Native work: code of ours that does a kernel's job, such as a library's matrix product.

use std::ops::Range;
use std::sync::Arc;

use crate::{Error, Runtime, isolate_from_host};

type Body = dyn Fn(&Runtime) -> Result<(), String> + Send + Sync;
type Indirect = dyn Fn(&Runtime) -> [Vec<Range<u64>>; 2] + Send + Sync;

/// Work that runs in stream order as a kernel does, and touches only the memory that it declares.
///
/// Unlike a host function, it has the device to itself, so it may use the runtime's pool but must
/// not wait for other work. It is skipped after a fault, and its own failure is its context's.
#[derive(Clone)]
pub struct Native {
    name: Arc<str>,
    reads: Arc<[Range<u64>]>,
    writes: Arc<[Range<u64>]>,
    indirect: Option<Arc<Indirect>>,
    body: Arc<Body>,
}

impl Native {
    /// Describes the work. `body` runs each time that a stream or a graph gets there, and if it
    /// succeeds, must have written every byte of `writes`. Otherwise it says what went wrong.
    ///
    /// Each range must lie within one allocation, which is checked now and at each submission.
    pub fn new(
        runtime: &Runtime,
        name: &str,
        reads: &[Range<u64>],
        writes: &[Range<u64>],
        body: impl Fn(&Runtime) -> Result<(), String> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let native = Self {
            name: name.into(),
            reads: reads.into(),
            writes: writes.into(),
            indirect: None,
            body: Arc::new(body),
        };
        native.check(runtime)?;
        Ok(native)
    }

    /// Adds memory that the work reaches through pointers in device memory. `find` gives the ranges
    /// that are read and written, just before each run. The body must check such pointers itself.
    pub fn with_indirect(
        self,
        find: impl Fn(&Runtime) -> [Vec<Range<u64>>; 2] + Send + Sync + 'static,
    ) -> Self {
        Self { indirect: Some(Arc::new(find)), ..self }
    }

    /// All that it would read, and all that it would write, if it ran now.
    pub fn footprint(&self, runtime: &Runtime) -> [Vec<Range<u64>>; 2] {
        let [mut reads, mut writes] =
            self.indirect.as_ref().map(|find| find(runtime)).unwrap_or_default();
        reads.extend_from_slice(&self.reads);
        writes.extend_from_slice(&self.writes);
        [reads, writes]
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn check(&self, runtime: &Runtime) -> Result<(), Error> {
        for range in self.reads.iter().chain(self.writes.iter()) {
            if range.start > range.end {
                return Err(Error::InvalidValue("a range of addresses ends before it starts"));
            }
            let allocation = runtime.memory().find(range.start);
            if !range.is_empty() && allocation.is_none_or(|it| range.end > it.end()) {
                let size = range.end - range.start;
                return Err(Error::OutOfRange { address: range.start, size });
            }
        }
        Ok(())
    }

    pub(crate) fn run(&self, runtime: &Runtime) -> Result<(), Error> {
        let failed = |reason| Error::Native { name: self.name.to_string(), reason };
        let [_, writes] = self.footprint(runtime);
        // This may be a thread of the program's, with a small stack and any rounding mode.
        isolate_from_host(|| (self.body)(runtime)).map_err(failed)?;
        for range in writes.iter().filter(|range| !range.is_empty()) {
            runtime.memory().note_written(range.start, range.end - range.start);
        }
        Ok(())
    }
}
