//! Nodes: adding one of each kind to a graph, and reading and changing what it does.

use rt::Op;

use super::copy::Copy3d;
use super::described::{
    AllocationNode, FillNode, KernelNode, LibraryKernelNode, allocation, any, child, copy, record,
    wait,
};
use super::event::EVENTS;
use super::graph::{GRAPHS, NODES, locate};
use super::launch::COOPERATIVE;
use super::stream::{AttributeValue, HostCall};
use super::{executable, pool};
use crate::abi::prelude::*;

fn add(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, op: Op) -> Status {
    let graph = GRAPHS.get(graph)?;
    node.make(|| {
        let after = graph.ids_of(after, count)?;
        let id = graph.shared.lock().add(op, &after)?;
        Ok(graph.handle_of(id))
    })
}

pub(super) fn op_of(node: Handle) -> Result<Op> {
    let (graph, id) = locate(node)?;
    Ok(graph.shared.lock().node(id)?.op.clone())
}

/// Gives a node another operation of the same kind. A launch stays cooperative, which is an attribute of the node.
fn replace(node: &mut rt::Node, op: Op) -> Status {
    require(node.op.is_like(&op))?;
    node.op = match (&node.op, op) {
        (Op::Launch(old), Op::Launch(new)) if old.shape().cooperative => cooperative(&new, true)?,
        (_, op) => op,
    };
    Ok(())
}

fn cooperative(launch: &rt::Launch, cooperative: bool) -> Result<Op> {
    let shape = rt::Shape { cooperative, ..launch.shape() };
    Ok(Op::Launch(rt::Launch::new(launch.kernel(), shape, launch.arguments().to_vec())?))
}

fn set(node: Handle, op: Op) -> Status {
    let (graph, id) = locate(node)?;
    replace(graph.shared.lock().node_mut(id)?, op)?;
    *lock(&NODES.get(node)?.copy) = None;
    Ok(())
}

fn set_in(executable: Handle, node: Handle, op: Op) -> Status {
    executable::change(executable, node, |node| replace(node, op))
}

pub(crate) fn add_copy(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    described: Copy3d,
) -> Status {
    add(node, graph, after, count, copy(&described)?)?;
    *lock(&NODES.get(node.get()?)?.copy) = Some(described);
    Ok(())
}

pub(crate) fn set_copy(node: Handle, described: Copy3d) -> Status {
    set(node, copy(&described)?)?;
    *lock(&NODES.get(node)?.copy) = Some(described);
    Ok(())
}

pub(crate) fn set_copy_in(executable: Handle, node: Handle, described: Copy3d) -> Status {
    set_in(executable, node, copy(&described)?)
}

pub(crate) fn copy_of(node: Handle) -> Result<Copy3d> {
    let Op::Copy(transfer) = op_of(node)? else { return Err(INVALID_VALUE) };
    Ok(lock(&NODES.get(node)?.copy).unwrap_or_else(|| Copy3d::of(&transfer)))
}

api!(
    #[also(cudaGraphAddKernelNode)]
    fn cuGraphAddKernelNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<KernelNode>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[also(cudaGraphKernelNodeSetParams)]
    fn cuGraphKernelNodeSetParams(node: Handle, parameters: In<KernelNode>) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[also(cudaGraphExecKernelNodeSetParams)]
    fn cuGraphExecKernelNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<KernelNode>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[also(cudaGraphKernelNodeGetParams)]
    fn cuGraphKernelNodeGetParams(node: Handle, parameters: Out<KernelNode>) -> Status {
        parameters.set(KernelNode::of(node)?)
    }

    fn cuGraphAddKernelNode_v2(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<LibraryKernelNode>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    fn cuGraphKernelNodeSetParams_v2(node: Handle, parameters: In<LibraryKernelNode>) -> Status {
        set(node, parameters.get()?.op()?)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        executable: Handle,
        node: Handle,
        parameters: In<LibraryKernelNode>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    fn cuGraphKernelNodeGetParams_v2(node: Handle, parameters: Out<LibraryKernelNode>) -> Status {
        parameters.set(LibraryKernelNode::of(node)?)
    }

    #[also(cudaGraphKernelNodeGetAttribute)]
    fn cuGraphKernelNodeGetAttribute(
        node: Handle,
        which: u32,
        value: Out<AttributeValue>,
    ) -> Status {
        let Op::Launch(launch) = op_of(node)? else { return Err(INVALID_VALUE) };
        value.set(AttributeValue::default())?;
        value.cast().set(u32::from(which == COOPERATIVE && launch.shape().cooperative))
    }

    // The other attributes are hints.
    #[also(cudaGraphKernelNodeSetAttribute)]
    fn cuGraphKernelNodeSetAttribute(node: Handle, which: u32, value: In<u32>) -> Status {
        let (Op::Launch(launch), (graph, id)) = (op_of(node)?, locate(node)?) else {
            return Err(INVALID_VALUE);
        };
        match which {
            COOPERATIVE => {
                graph.shared.lock().node_mut(id)?.op = cooperative(&launch, value.get()? != 0)?
            }
            1 | 8..=10 | 14 => {}
            _ => return Err(NOT_SUPPORTED),
        }
        Ok(())
    }

    fn cuGraphAddMemcpyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        copy: In<Copy3d>,
        _context: Handle,
    ) -> Status {
        add_copy(node, graph, after, count, copy.get()?)
    }

    fn cuGraphMemcpyNodeSetParams(node: Handle, copy: In<Copy3d>) -> Status {
        set_copy(node, copy.get()?)
    }

    fn cuGraphExecMemcpyNodeSetParams(
        executable: Handle,
        node: Handle,
        copy: In<Copy3d>,
        _context: Handle,
    ) -> Status {
        set_copy_in(executable, node, copy.get()?)
    }

    fn cuGraphMemcpyNodeGetParams(node: Handle, copy: Out<Copy3d>) -> Status {
        copy.set(copy_of(node)?)
    }

    #[also(cudaGraphAddMemsetNode)]
    fn cuGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<FillNode>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[also(cudaGraphMemsetNodeSetParams)]
    fn cuGraphMemsetNodeSetParams(node: Handle, parameters: In<FillNode>) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[also(cudaGraphExecMemsetNodeSetParams)]
    fn cuGraphExecMemsetNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<FillNode>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[also(cudaGraphMemsetNodeGetParams)]
    fn cuGraphMemsetNodeGetParams(node: Handle, parameters: Out<FillNode>) -> Status {
        parameters.set(FillNode::of(node)?)
    }

    #[also(cudaGraphAddHostNode)]
    fn cuGraphAddHostNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<HostCall>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[also(cudaGraphHostNodeSetParams)]
    fn cuGraphHostNodeSetParams(node: Handle, parameters: In<HostCall>) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[also(cudaGraphExecHostNodeSetParams)]
    fn cuGraphExecHostNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<HostCall>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[also(cudaGraphHostNodeGetParams)]
    fn cuGraphHostNodeGetParams(node: Handle, parameters: Out<HostCall>) -> Status {
        let Op::Host(function) = op_of(node)? else { return Err(INVALID_VALUE) };
        parameters.set(*(&*function as &dyn std::any::Any).downcast_ref().ok_or(INVALID_VALUE)?)
    }

    #[also(cudaGraphAddEventRecordNode)]
    fn cuGraphAddEventRecordNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Status {
        add(node, graph, after, count, record(event)?)
    }

    #[also(cudaGraphEventRecordNodeSetEvent)]
    fn cuGraphEventRecordNodeSetEvent(node: Handle, event: Handle) -> Status {
        set(node, record(event)?)
    }

    #[also(cudaGraphExecEventRecordNodeSetEvent)]
    fn cuGraphExecEventRecordNodeSetEvent(
        executable: Handle,
        node: Handle,
        event: Handle,
    ) -> Status {
        set_in(executable, node, record(event)?)
    }

    #[also(cudaGraphAddEventWaitNode)]
    fn cuGraphAddEventWaitNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Status {
        add(node, graph, after, count, wait(event)?)
    }

    #[also(cudaGraphEventWaitNodeSetEvent)]
    fn cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle) -> Status {
        set(node, wait(event)?)
    }

    #[also(cudaGraphExecEventWaitNodeSetEvent)]
    fn cuGraphExecEventWaitNodeSetEvent(executable: Handle, node: Handle, event: Handle) -> Status {
        set_in(executable, node, wait(event)?)
    }

    #[also(
        cuGraphEventWaitNodeGetEvent,
        cudaGraphEventRecordNodeGetEvent,
        cudaGraphEventWaitNodeGetEvent
    )]
    fn cuGraphEventRecordNodeGetEvent(node: Handle, out: Out<Handle>) -> Status {
        let (Op::Record(event) | Op::Wait(event)) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(EVENTS.select(|other| other.inner.is(&event)).pop().ok_or(INVALID_VALUE)?)
    }

    #[also(cudaGraphAddChildGraphNode)]
    fn cuGraphAddChildGraphNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        inner: Handle,
    ) -> Status {
        add(node, graph, after, count, child(inner)?)
    }

    #[also(cudaGraphExecChildGraphNodeSetParams)]
    fn cuGraphExecChildGraphNodeSetParams(
        executable: Handle,
        node: Handle,
        inner: Handle,
    ) -> Status {
        set_in(executable, node, child(inner)?)
    }

    #[also(cudaGraphChildGraphNodeGetGraph)]
    fn cuGraphChildGraphNodeGetGraph(node: Handle, out: Out<Handle>) -> Status {
        let Op::Graph(inner) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(locate(node)?.0.child(&inner))
    }

    #[also(cudaGraphAddEmptyNode)]
    fn cuGraphAddEmptyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
    ) -> Status {
        add(node, graph, after, count, Op::Nothing)
    }

    #[also(cudaGraphAddMemAllocNode)]
    fn cuGraphAddMemAllocNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<AllocationNode>,
    ) -> Status {
        add(node, graph, after, count, allocation(parameters)?)
    }

    #[also(cudaGraphAddMemFreeNode)]
    fn cuGraphAddMemFreeNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        address: u64,
    ) -> Status {
        add(node, graph, after, count, pool::free_for_graph(address)?)
    }

    #[also(cudaGraphMemFreeNodeGetParams)]
    fn cuGraphMemFreeNodeGetParams(node: Handle, out: Out<u64>) -> Status {
        let Op::Free(address) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(address)
    }

    fn cuGraphAddNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<u64>,
    ) -> Status {
        add(node, graph, after, count, any(parameters)?)
    }

    #[also(cudaGraphAddNode)]
    fn cuGraphAddNode_v2(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        _data: u64,
        count: usize,
        parameters: Out<u64>,
    ) -> Status {
        cuGraphAddNode(node, graph, after, count, parameters)
    }

    #[also(cudaGraphNodeSetParams)]
    fn cuGraphNodeSetParams(node: Handle, parameters: Out<u64>) -> Status {
        set(node, any(parameters)?)
    }

    #[also(cudaGraphExecNodeSetParams)]
    fn cuGraphExecNodeSetParams(executable: Handle, node: Handle, parameters: Out<u64>) -> Status {
        set_in(executable, node, any(parameters)?)
    }

    #[also(cudaGraphNodeGetType)]
    fn cuGraphNodeGetType(node: Handle, kind: Out<u32>) -> Status {
        kind.set(match op_of(node)? {
            Op::Launch(_) => 0,
            Op::Copy(_) => 1,
            Op::Fill(_) => 2,
            Op::Host(_) => 3,
            Op::Graph(_) => 4,
            Op::Nothing => 5,
            Op::Wait(_) => 6,
            Op::Record(_) => 7,
            Op::Alloc(_) => 10,
            Op::Free(_) => 11,
            Op::WriteWord(_) | Op::WaitWord(..) => 12,
        })
    }
);
