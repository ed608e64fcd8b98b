//! Whether a graph can update an executable, and which node then takes the place of which.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Graph, NodeId, Op};

/// Why a graph cannot update an executable, with the graph's node at which that showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The nodes or edges differ.
    Shape(Option<NodeId>),
    /// A node does another kind of thing.
    Kind(NodeId),
    /// A conditional node chooses in another way.
    Parameters(NodeId),
    /// An edge does not join the two nodes that its own are paired with.
    Edge {
        /// The earlier node.
        from: NodeId,
        /// The later node.
        to: NodeId,
    },
}

/// Finds the node of `old` that each of `new` stands for, as CUDA does: the nodes that nothing
/// follows pair off by age, and then each pair's dependencies pair off in the order of their edges.
pub(crate) fn pair(new: &Graph, old: &Graph) -> Result<BTreeMap<NodeId, NodeId>, Mismatch> {
    let new_sinks = new.sinks();
    let old_sinks = old.sinks();
    if new.nodes().len() != old.nodes().len() || new_sinks.len() < old_sinks.len() {
        return Err(Mismatch::Shape(None));
    }
    // They pair off from the newest, so it is the oldest that are left over.
    if let Some(&extra) = new_sinks.iter().rev().nth(old_sinks.len()) {
        return Err(Mismatch::Shape(Some(extra)));
    }
    let mut unvisited: Vec<_> = new_sinks.into_iter().zip(old_sinks).collect();
    let mut pairs: BTreeMap<_, _> = unvisited.iter().copied().collect();
    let mut taken: BTreeSet<_> = pairs.values().copied().collect();
    while let Some((id, old_id)) = unvisited.pop() {
        let new_node = new.node(id).expect("an edge ends at a node");
        let old_node = old.node(old_id).expect("an edge ends at a node");
        if new_node.dependencies().len() != old_node.dependencies().len() {
            return Err(Mismatch::Shape(Some(id)));
        }
        check_alike(&new_node.op, &old_node.op, id)?;
        for (&from, &old_from) in new_node.dependencies().iter().zip(old_node.dependencies()) {
            match pairs.get(&from) {
                Some(&paired) if paired == old_from => {}
                None if taken.insert(old_from) => {
                    pairs.insert(from, old_from);
                    unvisited.push((from, old_from));
                }
                _ => return Err(Mismatch::Edge { from, to: id }),
            }
        }
    }
    // What is left lies on a cycle.
    if pairs.len() < new.nodes().len() { Err(Mismatch::Shape(None)) } else { Ok(pairs) }
}

/// Checks that the node `id` may take an old one's place.
fn check_alike(new: &Op, old: &Op, id: NodeId) -> Result<(), Mismatch> {
    let is_kernel = |op: &Op| matches!(op, Op::Launch(_) | Op::Native(_));
    let are_kernels = is_kernel(new) && is_kernel(old);
    if !are_kernels && !new.is_like(old) {
        return Err(Mismatch::Kind(id));
    }
    if let (Op::Conditional(new), Op::Conditional(old)) = (new, old)
        && (new.control != old.control || new.bodies.len() != old.bodies.len())
    {
        return Err(Mismatch::Parameters(id));
    }
    for (new, old) in new.graphs().iter().zip(old.graphs()) {
        pair(&new.lock(), &old.lock()).map_err(|inner| match inner {
            Mismatch::Kind(_) => Mismatch::Kind(id),
            Mismatch::Parameters(_) => Mismatch::Parameters(id),
            Mismatch::Shape(_) | Mismatch::Edge { .. } => Mismatch::Shape(Some(id)),
        })?;
    }
    Ok(())
}
