//! Memory that graphs allocate and free.

use std::sync::{Arc, Mutex};

use crate::{Error, MemoryKind, Runtime, lock};

/// What an allocation node allocates. The address is the same at every launch, so it is held for
/// as long as a graph names it, and after that until it is freed.
pub struct GraphMemory {
    runtime: Arc<Runtime>,
    address: u64,
    /// While the memory is allocated it keeps itself alive, even if every graph is destroyed.
    allocated: Mutex<Option<Arc<Self>>>,
}

impl GraphMemory {
    /// Sets `size` bytes aside.
    pub fn new(runtime: &Arc<Runtime>, size: u64) -> Result<Arc<Self>, Error> {
        let address = runtime.memory().allocate(size, MemoryKind::Device)?;
        Ok(Arc::new(Self { runtime: runtime.clone(), address, allocated: Mutex::default() }))
    }

    /// Its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether it is allocated, once all that has been submitted has run.
    pub(crate) fn is_allocated(&self) -> bool {
        lock(&self.allocated).is_some()
    }

    /// Notes that a launch which allocates it has been submitted.
    pub(crate) fn mark_allocated(self: &Arc<Self>) {
        *lock(&self.allocated) = Some(self.clone());
    }

    /// Notes that something which frees it has been submitted. That must keep it alive until then.
    pub fn mark_freed(self: &Arc<Self>) {
        *lock(&self.allocated) = None;
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        let freed = self.runtime.memory().free(self.address);
        debug_assert!(freed.is_ok(), "nothing else frees a graph's memory");
    }
}
