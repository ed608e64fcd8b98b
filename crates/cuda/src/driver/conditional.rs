//! Conditional nodes, and the handles through which kernels set their conditions.

use std::collections::BTreeMap;
use std::sync::Weak;

use super::graph::{GRAPHS, NODES, locate};
use super::{context, node};
use crate::abi::prelude::*;

/// A handle is good while any graph or executable has its condition.
static CONDITIONS: Mutex<BTreeMap<Handle, Weak<rt::Condition>>> = Mutex::new(BTreeMap::new());

pub(crate) fn find(handle: Handle) -> Option<Arc<rt::Condition>> {
    lock(&CONDITIONS).get(&handle)?.upgrade()
}

/// The operation of a new node, with empty bodies.
pub(super) fn op(parameters: CUDA_CONDITIONAL_NODE_PARAMS) -> Result<rt::Op> {
    let control = match parameters.r#type {
        CU_GRAPH_COND_TYPE_IF => rt::Control::If,
        CU_GRAPH_COND_TYPE_WHILE => rt::Control::While,
        CU_GRAPH_COND_TYPE_SWITCH => rt::Control::Switch,
        _ => return Err(INVALID_VALUE),
    };
    let condition = find(parameters.handle).ok_or(INVALID_VALUE)?;
    Ok(rt::Op::Conditional(rt::Conditional::new(condition, control, parameters.size as usize)?))
}

/// If a new node is conditional, tells the program where the handles of its bodies are.
pub(super) fn lend_bodies(node: Handle, parameters: Out<CUgraphNodeParams>) -> Status {
    let rt::Op::Conditional(conditional) = node::op_of(node)? else { return Ok(()) };
    let (graph, _) = locate(node)?;
    let node = NODES.get(node)?;
    let bodies = conditional.bodies.iter().map(|body| graph.child(body));
    let bodies = node.bodies.get_or_init(|| bodies.collect());

    let given = parameters.get()?;
    let list = bodies.as_ptr() as u64;
    let filled = CUDA_CONDITIONAL_NODE_PARAMS { phGraph_out: list, ..given.union.conditional() };
    let union = CUgraphNodeParams_union::from_conditional(filled);
    parameters.set(CUgraphNodeParams { union, ..given })
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuGraphConditionalHandleCreate(
        out: Out<Handle>,
        graph: Handle,
        context: Handle,
        default: u32,
        flags: u32,
    ) -> Status {
        require(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT)?;
        context::named(context)?;
        let graph = GRAPHS.get(graph)?;
        out.make(|| {
            let default = (flags == CU_GRAPH_COND_ASSIGN_DEFAULT).then_some(default);
            let condition = Arc::new(rt::Condition::new(default));
            let handle = crate::abi::handle::fresh();
            let mut conditions = lock(&CONDITIONS);
            conditions.retain(|_, condition| condition.strong_count() > 0);
            conditions.insert(handle, Arc::downgrade(&condition));
            lock(&graph.conditions).push(condition);
            Ok(handle)
        })
    }
);
