//! Nodes: adding one of each kind to a graph, and reading and changing what it does.

use rt::Op;

use super::cluster;
use super::copy::Copy3d;
use super::event::EVENTS;
use super::graph::{GRAPHS, NODES, locate};
use super::launch::{read_attribute, write_attribute};
use super::node_params::{self, NodeParams, allocation, any, child, copy, record, wait};
use super::{conditional, executable, pool};
use crate::abi::prelude::*;

fn add(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, op: Op) -> Status {
    add_with(node, graph, after, count, |_, _| Ok(op))
}

/// Adds a node whose operation depends on where in which graph it is.
fn add_with(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    make: impl FnOnce(&rt::SharedGraph, &[rt::NodeId]) -> Result<Op>,
) -> Status {
    let graph = GRAPHS.get(graph)?;
    node.make(|| {
        let after = graph.ids_of(after, count)?;
        let op = make(&graph.shared, &after)?;
        let id = graph.shared.lock().add(op, &after)?;
        Ok(graph.handle_of(id))
    })
}

pub(super) fn op_of(node: Handle) -> Result<Op> {
    let (graph, id) = locate(node)?;
    Ok(graph.shared.lock().node(id)?.op.clone())
}

/// Gives a node another operation of the same kind. A launch keeps its clusters and stays
/// cooperative, which are attributes of the node.
fn replace(node: &mut rt::Node, op: Op) -> Status {
    require(node.op.is_like(&op))?;
    node.op = match (&node.op, op) {
        (Op::Launch(old), Op::Launch(new)) => with_attributes_of(old, &new)?,
        (_, op) => op,
    };
    Ok(())
}

/// `launch`, with the clusters of `source`, and cooperative or dependent if that is.
fn with_attributes_of(source: &rt::Launch, launch: &rt::Launch) -> Result<Op> {
    let rt::Shape { cooperative, cluster, .. } = source.shape();
    let launch = launch.clone().dependent(source.is_dependent());
    reshaped(&launch, rt::Shape { cooperative, cluster, ..launch.shape() })
}

fn reshaped(launch: &rt::Launch, shape: rt::Shape) -> Result<Op> {
    let reshaped = rt::Launch::new(launch.kernel(), shape, launch.arguments().to_vec())?;
    Ok(Op::Launch(reshaped.dependent(launch.is_dependent())))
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
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaGraphAddKernelNode)]
    fn cuGraphAddKernelNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v1>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphKernelNodeSetParams)]
    fn cuGraphKernelNodeSetParams(
        node: Handle,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v1>,
    ) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphExecKernelNodeSetParams)]
    fn cuGraphExecKernelNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v1>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphKernelNodeGetParams)]
    fn cuGraphKernelNodeGetParams(
        node: Handle,
        parameters: Out<CUDA_KERNEL_NODE_PARAMS_v1>,
    ) -> Status {
        // The first version is the start of the second.
        let size = size_of::<CUDA_KERNEL_NODE_PARAMS_v1>();
        parameters.cast().set_prefix(node_params::kernel_of(node)?, size)
    }

    fn cuGraphAddKernelNode_v2(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v2>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    fn cuGraphKernelNodeSetParams_v2(
        node: Handle,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v2>,
    ) -> Status {
        set(node, parameters.get()?.op()?)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        executable: Handle,
        node: Handle,
        parameters: In<CUDA_KERNEL_NODE_PARAMS_v2>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    fn cuGraphKernelNodeGetParams_v2(
        node: Handle,
        parameters: Out<CUDA_KERNEL_NODE_PARAMS_v2>,
    ) -> Status {
        parameters.set(node_params::kernel_of(node)?)
    }

    #[runtime(cudaGraphKernelNodeGetAttribute)]
    fn cuGraphKernelNodeGetAttribute(
        node: Handle,
        which: u32,
        out: Out<CUlaunchAttributeValue>,
    ) -> Status {
        let Op::Launch(launch) = op_of(node)? else { return Err(INVALID_VALUE) };
        let value = match which {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                CUlaunchAttributeValue::from_cooperative(launch.shape().cooperative.into())
            }
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => cluster::attribute_of(launch.shape().cluster),
            // A hint that was never set is all zeros.
            _ => lock(&NODES.get(node)?.hints).get(&which).copied().unwrap_or_default(),
        };
        write_attribute(which, out, value)
    }

    #[runtime(cudaGraphKernelNodeSetAttribute)]
    fn cuGraphKernelNodeSetAttribute(
        node: Handle,
        which: u32,
        value: In<CUlaunchAttributeValue>,
    ) -> Status {
        let Op::Launch(launch) = op_of(node)? else { return Err(INVALID_VALUE) };
        let (graph, id) = locate(node)?;
        let value = read_attribute(which, value)?;
        match which {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                let shape = rt::Shape { cooperative: value.cooperative() != 0, ..launch.shape() };
                graph.shared.lock().node_mut(id)?.op = reshaped(&launch, shape)?;
            }
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                let shape = rt::Shape { cluster: cluster::shape_of(&value), ..launch.shape() };
                graph.shared.lock().node_mut(id)?.op = reshaped(&launch, shape)?;
            }
            CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            | CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | CU_LAUNCH_ATTRIBUTE_PRIORITY
            | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP
            | CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
            | CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                lock(&NODES.get(node)?.hints).insert(which, value);
            }
            _ => return Err(NOT_SUPPORTED),
        }
        Ok(())
    }

    #[runtime(cudaGraphKernelNodeCopyAttributes)]
    fn cuGraphKernelNodeCopyAttributes(to: Handle, from: Handle) -> Status {
        let (Op::Launch(target), Op::Launch(source)) = (op_of(to)?, op_of(from)?) else {
            return Err(INVALID_VALUE);
        };
        let (graph, id) = locate(to)?;
        let op = with_attributes_of(&source, &target)?;
        graph.shared.lock().node_mut(id)?.op = op;
        let hints = lock(&NODES.get(from)?.hints).clone();
        *lock(&NODES.get(to)?.hints) = hints;
        Ok(())
    }

    fn cuGraphAddMemcpyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        copy: In<CUDA_MEMCPY3D>,
        _context: Handle,
    ) -> Status {
        add_copy(node, graph, after, count, copy.get()?.into())
    }

    fn cuGraphMemcpyNodeSetParams(node: Handle, copy: In<CUDA_MEMCPY3D>) -> Status {
        set_copy(node, copy.get()?.into())
    }

    fn cuGraphExecMemcpyNodeSetParams(
        executable: Handle,
        node: Handle,
        copy: In<CUDA_MEMCPY3D>,
        _context: Handle,
    ) -> Status {
        set_copy_in(executable, node, copy.get()?.into())
    }

    fn cuGraphMemcpyNodeGetParams(node: Handle, copy: Out<CUDA_MEMCPY3D>) -> Status {
        copy.set(copy_of(node)?.to_c())
    }

    #[runtime(cudaGraphAddMemsetNode)]
    fn cuGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<CUDA_MEMSET_NODE_PARAMS_v1>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphMemsetNodeSetParams)]
    fn cuGraphMemsetNodeSetParams(
        node: Handle,
        parameters: In<CUDA_MEMSET_NODE_PARAMS_v1>,
    ) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphExecMemsetNodeSetParams)]
    fn cuGraphExecMemsetNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<CUDA_MEMSET_NODE_PARAMS_v1>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphMemsetNodeGetParams)]
    fn cuGraphMemsetNodeGetParams(
        node: Handle,
        parameters: Out<CUDA_MEMSET_NODE_PARAMS_v1>,
    ) -> Status {
        parameters.set(node_params::fill_of(node)?)
    }

    #[runtime(cudaGraphAddHostNode)]
    fn cuGraphAddHostNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: In<CUDA_HOST_NODE_PARAMS_v1>,
    ) -> Status {
        add(node, graph, after, count, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphHostNodeSetParams)]
    fn cuGraphHostNodeSetParams(node: Handle, parameters: In<CUDA_HOST_NODE_PARAMS_v1>) -> Status {
        set(node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphExecHostNodeSetParams)]
    fn cuGraphExecHostNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: In<CUDA_HOST_NODE_PARAMS_v1>,
    ) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[runtime(cudaGraphHostNodeGetParams)]
    fn cuGraphHostNodeGetParams(node: Handle, parameters: Out<CUDA_HOST_NODE_PARAMS_v1>) -> Status {
        parameters.set(node_params::host_of(node)?)
    }

    #[runtime(cudaGraphAddEventRecordNode)]
    fn cuGraphAddEventRecordNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Status {
        add(node, graph, after, count, record(event)?)
    }

    #[runtime(cudaGraphEventRecordNodeSetEvent)]
    fn cuGraphEventRecordNodeSetEvent(node: Handle, event: Handle) -> Status {
        set(node, record(event)?)
    }

    #[runtime(cudaGraphExecEventRecordNodeSetEvent)]
    fn cuGraphExecEventRecordNodeSetEvent(
        executable: Handle,
        node: Handle,
        event: Handle,
    ) -> Status {
        set_in(executable, node, record(event)?)
    }

    #[runtime(cudaGraphAddEventWaitNode)]
    fn cuGraphAddEventWaitNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Status {
        add(node, graph, after, count, wait(event)?)
    }

    #[runtime(cudaGraphEventWaitNodeSetEvent)]
    fn cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle) -> Status {
        set(node, wait(event)?)
    }

    #[runtime(cudaGraphExecEventWaitNodeSetEvent)]
    fn cuGraphExecEventWaitNodeSetEvent(executable: Handle, node: Handle, event: Handle) -> Status {
        set_in(executable, node, wait(event)?)
    }

    #[also(cuGraphEventWaitNodeGetEvent)]
    #[runtime(cudaGraphEventRecordNodeGetEvent, cudaGraphEventWaitNodeGetEvent)]
    fn cuGraphEventRecordNodeGetEvent(node: Handle, out: Out<Handle>) -> Status {
        let (Op::Record(event) | Op::Wait(event)) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(EVENTS.find(|other| other.inner.is(&event)).ok_or(INVALID_VALUE)?)
    }

    #[runtime(cudaGraphAddChildGraphNode)]
    fn cuGraphAddChildGraphNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        inner: Handle,
    ) -> Status {
        add(node, graph, after, count, child(inner, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)?)
    }

    #[runtime(cudaGraphExecChildGraphNodeSetParams)]
    fn cuGraphExecChildGraphNodeSetParams(
        executable: Handle,
        node: Handle,
        inner: Handle,
    ) -> Status {
        set_in(executable, node, child(inner, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)?)
    }

    #[runtime(cudaGraphChildGraphNodeGetGraph)]
    fn cuGraphChildGraphNodeGetGraph(node: Handle, out: Out<Handle>) -> Status {
        let Op::Graph(inner) = op_of(node)? else { return Err(INVALID_VALUE) };
        let (parent, _) = locate(node)?;
        out.set(parent.child(&inner))
    }

    #[runtime(cudaGraphAddEmptyNode)]
    fn cuGraphAddEmptyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
    ) -> Status {
        add(node, graph, after, count, Op::Nothing)
    }

    #[runtime(cudaGraphAddMemAllocNode)]
    fn cuGraphAddMemAllocNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<CUDA_MEM_ALLOC_NODE_PARAMS_v1>,
    ) -> Status {
        add_with(node, graph, after, count, |graph, after| allocation(parameters, graph, after))
    }

    #[runtime(cudaGraphMemAllocNodeGetParams)]
    fn cuGraphMemAllocNodeGetParams(
        node: Handle,
        parameters: Out<CUDA_MEM_ALLOC_NODE_PARAMS_v1>,
    ) -> Status {
        let Op::Alloc(memory) = op_of(node)? else { return Err(INVALID_VALUE) };
        let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: memory.device() };
        parameters.set(CUDA_MEM_ALLOC_NODE_PARAMS_v1 {
            poolProps: CUmemPoolProps {
                allocType: CU_MEM_ALLOCATION_TYPE_PINNED,
                location,
                ..Default::default()
            },
            bytesize: memory.size(),
            dptr: memory.address(),
            ..Default::default()
        })
    }

    #[runtime(cudaGraphAddMemFreeNode)]
    fn cuGraphAddMemFreeNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        address: u64,
    ) -> Status {
        add(node, graph, after, count, pool::free_for_graph(address)?)
    }

    #[runtime(cudaGraphMemFreeNodeGetParams)]
    fn cuGraphMemFreeNodeGetParams(node: Handle, out: Out<u64>) -> Status {
        let Op::Free(memory) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(memory.address())
    }

    #[runtime(cudaGraphAddNode_cuda12)]
    fn cuGraphAddNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<CUgraphNodeParams>,
    ) -> Status {
        add_with(node, graph, after, count, |graph, after| any(parameters, Some((graph, after))))?;
        conditional::lend_bodies(node.get()?, parameters)
    }

    #[runtime(cudaGraphAddNode, cudaGraphAddNode_v2_cuda12)]
    fn cuGraphAddNode_v2(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        _data: u64,
        count: usize,
        parameters: Out<CUgraphNodeParams>,
    ) -> Status {
        cuGraphAddNode(node, graph, after, count, parameters)
    }

    #[runtime(cudaGraphNodeSetParams)]
    fn cuGraphNodeSetParams(node: Handle, parameters: Out<CUgraphNodeParams>) -> Status {
        set(node, any(parameters, None)?)
    }

    #[runtime(cudaGraphExecNodeSetParams)]
    fn cuGraphExecNodeSetParams(
        executable: Handle,
        node: Handle,
        parameters: Out<CUgraphNodeParams>,
    ) -> Status {
        set_in(executable, node, any(parameters, None)?)
    }

    #[runtime(cudaGraphNodeGetType)]
    fn cuGraphNodeGetType(node: Handle, kind: Out<u32>) -> Status {
        kind.set(match op_of(node)? {
            // On a GPU, what we do natively would be a library's kernel.
            Op::Launch(_) | Op::Native(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Op::Copy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Op::Fill(_) => CU_GRAPH_NODE_TYPE_MEMSET,
            Op::Host(_) => CU_GRAPH_NODE_TYPE_HOST,
            Op::Graph(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Op::Conditional(_) => CU_GRAPH_NODE_TYPE_CONDITIONAL,
            Op::Nothing => CU_GRAPH_NODE_TYPE_EMPTY,
            Op::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Op::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Op::Alloc(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Op::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
            Op::WriteWord(_) | Op::WaitWord(..) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
        })
    }
);
