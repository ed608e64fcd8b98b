//! Memory that graphs allocate and free.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::{Error, Graph, MemoryKind, NodeId, Op, Runtime, lock};

/// How many of a node's ancestors are searched for memory to reuse, which bounds its cost.
const MAX_SEARCHED_NODES: usize = 1024;

/// What an allocation node allocates. The address is the same at every launch, so it is held for
/// as long as a graph names it, and after that until it is freed.
pub struct GraphMemory {
    block: Arc<Block>,
    size: u64,
    /// While the memory is allocated it keeps itself alive, even if every graph is destroyed.
    allocated: Mutex<Option<Arc<Self>>>,
    /// Whether a later node of its graph has taken over the block.
    is_reused: AtomicBool,
}

/// Device memory, which nodes of one graph share if each is freed before the next is allocated.
struct Block {
    runtime: Arc<Runtime>,
    address: u64,
    size: u64,
    device: i32,
    /// Whether a launch has used it, and so it counts as in use.
    is_counted: AtomicBool,
}

/// How much memory graphs have on a device.
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphMemoryUse {
    /// The bytes that launched graphs hold now.
    pub current: u64,
    /// The most that they have held.
    pub peak: u64,
}

/// By device.
#[derive(Default)]
pub(crate) struct Use(Mutex<BTreeMap<i32, GraphMemoryUse>>);

impl Runtime {
    /// Reads or changes the figures of a device's graph memory.
    pub fn graph_memory_use<T>(&self, device: i32, f: impl FnOnce(&mut GraphMemoryUse) -> T) -> T {
        f(lock(&self.graph_memory_use.0).entry(device).or_default())
    }
}

impl GraphMemory {
    /// Sets `size` bytes aside for a node that will follow the nodes `after` of `graph`.
    pub fn new(
        runtime: &Arc<Runtime>,
        size: u64,
        device: i32,
        graph: &Graph,
        after: &[NodeId],
    ) -> Result<Arc<Self>, Error> {
        // The checker needs each allocation to have bounds and a history of its own.
        let freed = runtime.monitor().is_none().then(|| freed_before(graph, after, size)).flatten();
        let block = match freed.filter(|freed| freed.block.device == device) {
            Some(freed) => {
                freed.is_reused.store(true, Ordering::Relaxed);
                freed.block.clone()
            }
            None => {
                let address = runtime.memory().allocate(size, MemoryKind::Device)?;
                let is_counted = AtomicBool::new(false);
                Arc::new(Block { runtime: runtime.clone(), address, size, device, is_counted })
            }
        };
        Ok(Arc::new(Self {
            block,
            size,
            allocated: Mutex::default(),
            is_reused: AtomicBool::new(false),
        }))
    }

    /// Its first byte.
    pub fn address(&self) -> u64 {
        self.block.address
    }

    /// The bytes that were asked for.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The device that they were asked for on.
    pub fn device(&self) -> i32 {
        self.block.device
    }

    /// Whether it is allocated, once all that has been submitted has run.
    pub(crate) fn is_allocated(&self) -> bool {
        lock(&self.allocated).is_some()
    }

    /// Notes that a launch which allocates it has been submitted.
    pub(crate) fn mark_allocated(self: &Arc<Self>) {
        *lock(&self.allocated) = Some(self.clone());
        let Block { runtime, size, device, is_counted, .. } = &*self.block;
        if !is_counted.swap(true, Ordering::Relaxed) {
            runtime.graph_memory_use(*device, |figures| {
                figures.current += size;
                figures.peak = figures.peak.max(figures.current);
            });
        }
    }

    /// Notes that something which frees it has been submitted. That must keep it alive until then.
    pub fn mark_freed(self: &Arc<Self>) {
        *lock(&self.allocated) = None;
    }
}

/// The smallest memory of at least `size` bytes that `after` and their ancestors both allocate
/// and free, and that no other node has taken.
fn freed_before<'a>(graph: &'a Graph, after: &[NodeId], size: u64) -> Option<&'a Arc<GraphMemory>> {
    let mut visited = BTreeSet::new();
    let mut unvisited = after.to_vec();
    let mut allocated = BTreeSet::new();
    let mut freed = Vec::new();
    while let Some(id) = unvisited.pop().filter(|_| visited.len() < MAX_SEARCHED_NODES) {
        let Ok(node) = graph.node(id) else { continue };
        if !visited.insert(id) {
            continue;
        }
        match &node.op {
            Op::Alloc(memory) => _ = allocated.insert(Arc::as_ptr(memory)),
            Op::Free(memory) => freed.push(memory),
            _ => {}
        }
        unvisited.extend(node.dependencies());
    }
    let is_usable = |memory: &&Arc<GraphMemory>| {
        allocated.contains(&Arc::as_ptr(memory))
            && memory.block.size >= size
            && !memory.is_reused.load(Ordering::Relaxed)
    };
    freed.into_iter().filter(is_usable).min_by_key(|memory| memory.block.size)
}

impl Drop for Block {
    fn drop(&mut self) {
        if *self.is_counted.get_mut() {
            self.runtime.graph_memory_use(self.device, |figures| figures.current -= self.size);
        }
        let freed = self.runtime.memory().free(self.address);
        debug_assert!(freed.is_ok(), "nothing else frees a graph's memory");
    }
}
