//! Graphs: operations and the order among them, recorded once and launched many times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use softwarp_check::streams::Callers;

use crate::{Error, Op, lock};

/// A node's name within its graph. It stays the same in the graph's copies, and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u64);

/// One operation of a graph.
#[derive(Clone)]
pub struct Node {
    /// What the node does.
    pub op: Op,
    /// A disabled node does nothing.
    pub enabled: bool,
    after: Vec<NodeId>,
    /// For findings to show.
    pub(crate) added_by: Option<Callers>,
}

impl Node {
    /// The nodes that must finish first.
    pub fn dependencies(&self) -> &[NodeId] {
        &self.after
    }
}

/// Something that is only kept alive, by a graph or until a stream's work is done.
pub type UserObject = Arc<dyn std::any::Any + Send + Sync>;

/// Operations and their dependencies.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: BTreeMap<NodeId, Node>,
    last_id: u64,
    /// What must outlast the graph, its copies, and their launches.
    pub user_objects: Vec<UserObject>,
}

const NO_SUCH_NODE: Error = Error::InvalidValue("the node is not in this graph");

impl Graph {
    /// Adds a node that runs after `dependencies`.
    pub fn add(&mut self, op: Op, dependencies: &[NodeId]) -> Result<NodeId, Error> {
        let distinct: BTreeSet<_> = dependencies.iter().collect();
        if distinct.len() < dependencies.len() {
            return Err(Error::InvalidValue("a dependency is given twice"));
        }
        for &dependency in dependencies {
            self.node(dependency)?;
        }
        self.last_id += 1;
        let id = NodeId(self.last_id);
        let added_by = Callers::if_checking();
        self.nodes.insert(id, Node { op, enabled: true, after: dependencies.to_vec(), added_by });
        Ok(id)
    }

    /// Removes a node and its edges.
    pub fn remove(&mut self, id: NodeId) -> Result<(), Error> {
        self.nodes.remove(&id).ok_or(NO_SUCH_NODE)?;
        for node in self.nodes.values_mut() {
            node.after.retain(|&other| other != id);
        }
        Ok(())
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> Result<&Node, Error> {
        self.nodes.get(&id).ok_or(NO_SUCH_NODE)
    }

    /// One node, to change.
    pub fn node_mut(&mut self, id: NodeId) -> Result<&mut Node, Error> {
        self.nodes.get_mut(&id).ok_or(NO_SUCH_NODE)
    }

    /// All nodes, oldest first.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, node))
    }

    /// All edges, from the earlier node to the later.
    pub fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.nodes().flat_map(|(to, node)| node.after.iter().map(move |&from| (from, to)))
    }

    /// Whether any node allocates or frees.
    pub fn has_memory_nodes(&self) -> bool {
        self.nodes.values().any(|node| matches!(node.op, Op::Alloc(_) | Op::Free(_)))
    }

    /// Whether any node is conditional.
    pub fn has_conditional_nodes(&self) -> bool {
        self.nodes.values().any(|node| matches!(node.op, Op::Conditional(_)))
    }

    /// The nodes that no other follows, oldest first.
    pub(crate) fn sinks(&self) -> Vec<NodeId> {
        let followed: BTreeSet<_> = self.edges().map(|(from, _)| from).collect();
        self.nodes.keys().copied().filter(|id| !followed.contains(id)).collect()
    }

    /// Makes `to` run after `from`.
    pub fn connect(&mut self, from: NodeId, to: NodeId) -> Result<(), Error> {
        self.node(from)?;
        let after = &mut self.node_mut(to)?.after;
        if from == to || after.contains(&from) {
            return Err(Error::InvalidValue("the edge exists, or joins a node to itself"));
        }
        after.push(from);
        Ok(())
    }

    /// Removes the edge from `from` to `to`.
    pub fn disconnect(&mut self, from: NodeId, to: NodeId) -> Result<(), Error> {
        let after = &mut self.node_mut(to)?.after;
        let at = after
            .iter()
            .position(|&id| id == from)
            .ok_or(Error::InvalidValue("there is no such edge"))?;
        after.remove(at);
        Ok(())
    }

    /// A copy that shares nothing that can change, its child graphs included.
    pub fn deep_copy(&self) -> Self {
        let mut copy = self.clone();
        for node in copy.nodes.values_mut() {
            for child in node.op.graphs_mut() {
                let own = child.lock().deep_copy();
                *child = SharedGraph::new(own);
            }
        }
        copy
    }

    /// An order that respects every edge and otherwise follows age, by Kahn's algorithm.
    pub fn order(&self) -> Result<Vec<NodeId>, Error> {
        let mut waiting: BTreeMap<_, _> =
            self.nodes().map(|(id, node)| (id, node.after.len())).collect();
        let mut dependents = BTreeMap::<_, Vec<_>>::new();
        for (from, to) in self.edges() {
            dependents.entry(from).or_default().push(to);
        }
        let mut ready: BTreeSet<_> =
            waiting.iter().filter(|&(_, &count)| count == 0).map(|(&id, _)| id).collect();
        let mut order = Vec::with_capacity(self.nodes.len());
        while let Some(id) = ready.pop_first() {
            order.push(id);
            for next in dependents.remove(&id).unwrap_or_default() {
                let unmet = waiting.get_mut(&next).expect("an edge ends at a node");
                *unmet -= 1;
                if *unmet == 0 {
                    ready.insert(next);
                }
            }
        }
        if order.len() < self.nodes.len() {
            return Err(Error::InvalidValue("the graph has a cycle"));
        }
        Ok(order)
    }
}

/// A graph that several owners see and change: a capture and its caller, or a parent node and its
/// caller.
#[derive(Clone, Default)]
pub struct SharedGraph(Arc<Mutex<Graph>>);

impl SharedGraph {
    /// Shares `graph`.
    pub fn new(graph: Graph) -> Self {
        Self(Arc::new(Mutex::new(graph)))
    }

    /// Borrows the graph.
    pub fn lock(&self) -> MutexGuard<'_, Graph> {
        lock(&self.0)
    }

    /// A number that clones share and no other live graph has.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_decide_the_order_and_a_cycle_is_refused() {
        let mut graph = Graph::default();
        let a = graph.add(Op::Nothing, &[]).unwrap();
        let b = graph.add(Op::Nothing, &[]).unwrap();
        let c = graph.add(Op::Nothing, &[]).unwrap();
        graph.connect(c, a).unwrap();
        assert_eq!(graph.order().unwrap(), [b, c, a]);
        graph.connect(a, c).unwrap();
        assert!(graph.order().is_err());
        graph.remove(c).unwrap();
        assert_eq!(graph.order().unwrap(), [a, b]);
        assert!(graph.add(Op::Nothing, &[c]).is_err());
    }
}
