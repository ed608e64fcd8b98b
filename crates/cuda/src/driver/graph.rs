//! Graphs, and the edges between their nodes.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rt::{NodeId, SharedGraph};

use super::copy::Copy3d;
use crate::abi::prelude::*;

pub(crate) static GRAPHS: Table<Graph> = Table::new(INVALID_VALUE);
pub(crate) static NODES: Table<Node> = Table::new(INVALID_VALUE);

pub(crate) struct Graph {
    pub handle: Handle,
    pub shared: SharedGraph,
    /// The graph that it is a clone of, or 0.
    original: Handle,
    /// The conditions that were created for it.
    pub conditions: Mutex<Vec<Arc<rt::Condition>>>,
    /// The last executable that was made from it, or 0.
    pub last_executable: Mutex<Handle>,
    /// Nodes get their handles when the program first sees them.
    nodes: Mutex<BTreeMap<NodeId, Handle>>,
    /// The handles of child graphs, by their identity.
    child_graphs: Mutex<BTreeMap<usize, Handle>>,
    /// Owns both.
    objects: Children,
}

pub(crate) struct Node {
    pub graph: Handle,
    pub id: NodeId,
    pub lent: Mutex<LentArguments>,
    /// A kernel node's hints to a GPU, by `CUlaunchAttributeID`, kept only to be read back.
    pub hints: Mutex<BTreeMap<u32, CUlaunchAttributeValue>>,
    /// A copy as the program described it.
    pub copy: Mutex<Option<Copy3d>>,
    /// The handles of a conditional node's bodies, as lent to the program.
    pub bodies: OnceLock<Vec<Handle>>,
}

/// A kernel's arguments, as last lent to the program.
#[derive(Default)]
pub(crate) struct LentArguments {
    pub bytes: Vec<u8>,
    /// The address of each argument in `bytes`.
    pub addresses: Vec<u64>,
}

impl Graph {
    fn new(handle: Handle, shared: SharedGraph, original: Handle) -> Self {
        Self {
            handle,
            shared,
            original,
            conditions: Mutex::default(),
            last_executable: Mutex::default(),
            nodes: Mutex::default(),
            child_graphs: Mutex::default(),
            objects: Children::default(),
        }
    }

    pub fn add(shared: SharedGraph, original: Handle) -> Handle {
        GRAPHS.add_with(|handle| Self::new(handle, shared, original))
    }

    /// Two copies of a graph would share its memory and its conditions.
    pub fn check_copyable(&self) -> Status {
        if self.shared.lock().has_conditional_nodes() {
            return Err(NOT_SUPPORTED.hint("a graph with conditional nodes cannot be copied"));
        }
        if self.shared.lock().has_memory_nodes() {
            return Err(
                NOT_SUPPORTED.hint("a graph that allocates or frees memory cannot be copied")
            );
        }
        Ok(())
    }

    pub fn handle_of(&self, id: NodeId) -> Handle {
        *lock(&self.nodes).entry(id).or_insert_with(|| {
            let node = Node {
                graph: self.handle,
                id,
                lent: Mutex::default(),
                hints: Mutex::default(),
                copy: Mutex::default(),
                bodies: OnceLock::new(),
            };
            NODES.add_child(&self.objects, node)
        })
    }

    pub fn handles_of(&self, ids: impl IntoIterator<Item = NodeId>) -> Vec<Handle> {
        ids.into_iter().map(|id| self.handle_of(id)).collect()
    }

    /// The nodes in a caller's array, which must all be of this graph.
    pub fn ids_of(&self, nodes: In<Handle>, count: usize) -> Result<Vec<NodeId>> {
        let id = |handle| {
            NODES.get(handle).and_then(|node| require(node.graph == self.handle).map(|()| node.id))
        };
        nodes.to_vec(count)?.into_iter().map(id).collect()
    }

    /// The handle of a child graph, or of a conditional node's body.
    pub fn child(&self, child: &SharedGraph) -> Handle {
        *lock(&self.child_graphs).entry(child.identity()).or_insert_with(|| {
            let handle = crate::abi::handle::fresh();
            let graph = Self::new(handle, child.clone(), 0);
            GRAPHS.insert(handle, Arc::new(graph), Some(&self.objects));
            handle
        })
    }

    fn list(
        &self,
        out: Out<Handle>,
        count: Out<usize>,
        ids: impl FnOnce(&rt::Graph) -> Result<Vec<NodeId>>,
    ) -> Status {
        let ids = ids(&self.shared.lock())?;
        out.list(count, &self.handles_of(ids))
    }
}

/// A node's graph, and its name there.
pub(crate) fn locate(node: Handle) -> Result<(Arc<Graph>, NodeId)> {
    let node = NODES.get(node)?;
    Ok((GRAPHS.get(node.graph)?, node.id))
}

/// Says that `count` edges are plain ones. An edge that a program marked as able to overlap is run
/// as a plain one too.
fn plain_edges(nodes: Out<Handle>, data: Out<CUgraphEdgeData>, count: Out<usize>) -> Status {
    // Without `nodes` the call only counts, and `count` is no longer the room in `data`.
    if nodes.is_null() || data.is_null() {
        Ok(())
    } else {
        data.set_all(&vec![CUgraphEdgeData::default(); count.get()?])
    }
}

type Edit = fn(&mut rt::Graph, NodeId, NodeId) -> Result<(), rt::Error>;

fn edit_edges(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize, edit: Edit) -> Status {
    let graph = GRAPHS.get(graph)?;
    for (from, to) in graph.ids_of(from, count)?.into_iter().zip(graph.ids_of(to, count)?) {
        edit(&mut graph.shared.lock(), from, to)?;
    }
    Ok(())
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaGraphCreate)]
    fn cuGraphCreate(graph: Out<Handle>, flags: u32) -> Status {
        require(flags == 0)?;
        graph.make(|| Ok(Graph::add(SharedGraph::default(), 0)))
    }

    #[runtime(cudaGraphDestroy)]
    fn cuGraphDestroy(graph: Handle) -> Status {
        GRAPHS.remove(graph).map(drop)
    }

    #[runtime(cudaGraphClone)]
    fn cuGraphClone(clone: Out<Handle>, original: Handle) -> Status {
        let graph = GRAPHS.get(original)?;
        graph.check_copyable()?;
        let copy = graph.shared.lock().deep_copy();
        clone.make(|| Ok(Graph::add(SharedGraph::new(copy), original)))
    }

    #[runtime(cudaGraphNodeFindInClone)]
    fn cuGraphNodeFindInClone(found: Out<Handle>, node: Handle, clone: Handle) -> Status {
        let node = NODES.get(node)?;
        let clone = GRAPHS.get(clone)?;
        require(clone.original == node.graph)?;
        clone.shared.lock().node(node.id)?;
        found.set(clone.handle_of(node.id))
    }

    #[runtime(cudaGraphDestroyNode)]
    fn cuGraphDestroyNode(node: Handle) -> Status {
        let (graph, id) = locate(node)?;
        graph.shared.lock().remove(id)?;
        lock(&graph.nodes).remove(&id);
        NODES.remove(node).map(drop)
    }

    #[runtime(cudaGraphGetNodes)]
    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Status {
        GRAPHS.get(graph)?.list(nodes, count, |graph| Ok(graph.nodes().map(|(id, _)| id).collect()))
    }

    #[runtime(cudaGraphGetRootNodes)]
    fn cuGraphGetRootNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) -> Status {
        let root = |(id, node): (NodeId, &rt::Node)| node.dependencies().is_empty().then_some(id);
        GRAPHS.get(graph)?.list(nodes, count, |graph| Ok(graph.nodes().filter_map(root).collect()))
    }

    #[runtime(cudaGraphGetEdges_cuda12)]
    fn cuGraphGetEdges(
        graph: Handle,
        from: Out<Handle>,
        to: Out<Handle>,
        count: Out<usize>,
    ) -> Status {
        require(from.is_null() == to.is_null())?;
        let graph = GRAPHS.get(graph)?;
        let room = count.get()?;
        graph.list(from, count, |graph| Ok(graph.edges().map(|(from, _)| from).collect()))?;
        // The first list has replaced the room by the number stored.
        count.set(room)?;
        graph.list(to, count, |graph| Ok(graph.edges().map(|(_, to)| to).collect()))
    }

    #[runtime(cudaGraphGetEdges, cudaGraphGetEdges_v2_cuda12)]
    fn cuGraphGetEdges_v2(
        graph: Handle,
        from: Out<Handle>,
        to: Out<Handle>,
        data: Out<CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Status {
        cuGraphGetEdges(graph, from, to, count)?;
        plain_edges(from, data, count)
    }

    #[runtime(cudaGraphNodeGetDependencies_cuda12)]
    fn cuGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Out<usize>) -> Status {
        let (graph, id) = locate(node)?;
        graph.list(nodes, count, |graph| Ok(graph.node(id)?.dependencies().to_vec()))
    }

    #[runtime(cudaGraphNodeGetDependencies, cudaGraphNodeGetDependencies_v2_cuda12)]
    fn cuGraphNodeGetDependencies_v2(
        node: Handle,
        nodes: Out<Handle>,
        data: Out<CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Status {
        cuGraphNodeGetDependencies(node, nodes, count)?;
        plain_edges(nodes, data, count)
    }

    #[runtime(cudaGraphNodeGetDependentNodes_cuda12)]
    fn cuGraphNodeGetDependentNodes(node: Handle, nodes: Out<Handle>, count: Out<usize>) -> Status {
        let (graph, id) = locate(node)?;
        graph.list(nodes, count, |graph| {
            Ok(graph.edges().filter(|&(from, _)| from == id).map(|(_, to)| to).collect())
        })
    }

    #[runtime(cudaGraphNodeGetDependentNodes, cudaGraphNodeGetDependentNodes_v2_cuda12)]
    fn cuGraphNodeGetDependentNodes_v2(
        node: Handle,
        nodes: Out<Handle>,
        data: Out<CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Status {
        cuGraphNodeGetDependentNodes(node, nodes, count)?;
        plain_edges(nodes, data, count)
    }

    #[runtime(cudaGraphAddDependencies_cuda12)]
    fn cuGraphAddDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Status {
        edit_edges(graph, from, to, count, rt::Graph::connect)
    }

    #[runtime(cudaGraphAddDependencies, cudaGraphAddDependencies_v2_cuda12)]
    fn cuGraphAddDependencies_v2(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        _data: u64,
        count: usize,
    ) -> Status {
        cuGraphAddDependencies(graph, from, to, count)
    }

    #[runtime(cudaGraphRemoveDependencies_cuda12)]
    fn cuGraphRemoveDependencies(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        count: usize,
    ) -> Status {
        edit_edges(graph, from, to, count, rt::Graph::disconnect)
    }

    #[runtime(cudaGraphRemoveDependencies, cudaGraphRemoveDependencies_v2_cuda12)]
    fn cuGraphRemoveDependencies_v2(
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        _data: u64,
        count: usize,
    ) -> Status {
        cuGraphRemoveDependencies(graph, from, to, count)
    }
);
