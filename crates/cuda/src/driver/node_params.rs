//! The structures in which a program describes a graph's node, and the operation that each stands
//! for. The runtime API's have the same layouts as the driver's, but for copies and kernels.

use std::any::Any;
use std::mem::offset_of;

use bytemuck::Pod;
use rt::Op;

use super::copy::Copy3d;
use super::event::EVENTS;
use super::function::{self, FUNCTIONS};
use super::graph::{GRAPHS, LentArguments, NODES};
use super::launch::Arguments;
use super::node::op_of;
use super::stream::HostCall;
use super::{conditional, context, pool};
use crate::abi::prelude::*;
use crate::cudart;

/// A structure that describes a node.
pub(super) trait NodeParams {
    fn op(self) -> Result<Op>;
}

/// An earlier version of a structure, from a later one that only adds fields at its end.
fn earlier<Old: Pod, New: Pod>(new: New) -> Old {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&new)[..size_of::<Old>()])
}

/// The launch that a kernel node describes, in a context or, for null, in the current one.
fn launch(params: CUDA_KERNEL_NODE_PARAMS_v1, context: Handle) -> Result<Op> {
    let kernel = &function::resolve(params.func, || context::named(context))?.kernel;
    let grid = [params.gridDimX, params.gridDimY, params.gridDimZ];
    let block = [params.blockDimX, params.blockDimY, params.blockDimZ];
    let shape = rt::Shape::plain(grid, block, params.sharedMemBytes);
    // SAFETY: the two fields are the arguments of the same names of `cuLaunchKernel`.
    let arguments = unsafe {
        Arguments {
            each: In::from_address(params.kernelParams),
            extra: In::from_address(params.extra),
        }
    };
    Ok(Op::Launch(rt::Launch::new(kernel, shape, arguments.pack(kernel.entry())?)?))
}

impl NodeParams for CUDA_KERNEL_NODE_PARAMS_v1 {
    fn op(self) -> Result<Op> {
        launch(self, 0)
    }
}

impl NodeParams for CUDA_KERNEL_NODE_PARAMS_v2 {
    fn op(self) -> Result<Op> {
        match self.func {
            // A kernel and a context stand for the function.
            0 => launch(earlier(Self { func: self.kern, ..self }), self.ctx),
            _ => launch(earlier(self), 0),
        }
    }
}

/// What a node launches. The arguments are lent until the node changes, or is destroyed.
pub(super) fn kernel_of(node: Handle) -> Result<CUDA_KERNEL_NODE_PARAMS_v2> {
    let Op::Launch(launch) = op_of(node)? else { return Err(INVALID_VALUE) };
    let entry = launch.kernel().entry();
    let addresses_in = |bytes: &[u8]| -> Vec<u64> {
        let offsets = entry.parameters.iter().map(|parameter| u64::from(parameter.offset));
        offsets.map(|offset| bytes.as_ptr() as u64 + offset).collect()
    };
    let node = NODES.get(node)?;
    let mut lent = lock(&node.lent);
    // While the layout is the same, the addresses that the program was lent before stay good.
    if lent.bytes.len() != launch.arguments().len() || lent.addresses != addresses_in(&lent.bytes) {
        let bytes = vec![0; launch.arguments().len()];
        *lent = LentArguments { addresses: addresses_in(&bytes), bytes };
    }
    lent.bytes.copy_from_slice(launch.arguments());

    // The handle is null once the module is unloaded.
    let mut function = FUNCTIONS.find(|function| function.kernel.is(launch.kernel())).unwrap_or(0);
    if is_runtime_api() {
        function = cudart::register::host_function(&entry.name, function).unwrap_or(function);
    }
    let rt::Shape { grid, block, shared, .. } = launch.shape();
    Ok(CUDA_KERNEL_NODE_PARAMS_v2 {
        func: function,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared,
        kernelParams: lent.addresses.as_ptr() as u64,
        ..Default::default()
    })
}

impl NodeParams for CUDA_MEMSET_NODE_PARAMS_v1 {
    fn op(self) -> Result<Op> {
        let Self { dst: address, pitch, value, elementSize: element, width, height } = self;
        let fill = rt::Fill { address, pitch, value, element, width, height };
        fill.check(runtime()?)?;
        Ok(Op::Fill(fill))
    }
}

pub(super) fn fill_of(node: Handle) -> Result<CUDA_MEMSET_NODE_PARAMS_v1> {
    let Op::Fill(fill) = op_of(node)? else { return Err(INVALID_VALUE) };
    let rt::Fill { address, pitch, value, element, width, height } = fill;
    Ok(CUDA_MEMSET_NODE_PARAMS_v1 {
        dst: address,
        pitch,
        value,
        elementSize: element,
        width,
        height,
    })
}

impl NodeParams for CUDA_HOST_NODE_PARAMS_v1 {
    fn op(self) -> Result<Op> {
        // SAFETY: the field is a `CUhostFn`, which is null or a function of this type.
        let function = unsafe { std::mem::transmute::<u64, Option<extern "C" fn(u64)>>(self.r#fn) };
        HostCall::op(function, self.userData)
    }
}

pub(super) fn host_of(node: Handle) -> Result<CUDA_HOST_NODE_PARAMS_v1> {
    let Op::Host(function) = op_of(node)? else { return Err(INVALID_VALUE) };
    let call: &HostCall = (&*function as &dyn Any).downcast_ref().ok_or(INVALID_VALUE)?;
    Ok(CUDA_HOST_NODE_PARAMS_v1 { r#fn: call.function as usize as u64, userData: call.data })
}

pub(super) fn copy(copy: &Copy3d) -> Result<Op> {
    Ok(Op::Copy(copy.transfer()?))
}

pub(super) fn child(graph: Handle, ownership: u32) -> Result<Op> {
    let graph = GRAPHS.get(graph)?;
    if ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE {
        graph.check_copyable()?;
    }
    if graph.shared.lock().has_conditional_nodes() {
        return Err(NOT_SUPPORTED.hint("a graph with conditional nodes cannot be a child graph"));
    }
    Ok(Op::Graph(rt::SharedGraph::new(graph.shared.lock().deep_copy())))
}

pub(super) fn record(event: Handle) -> Result<Op> {
    Ok(Op::Record(EVENTS.get(event)?.for_node()?))
}

pub(super) fn wait(event: Handle) -> Result<Op> {
    Ok(Op::Wait(EVENTS.get(event)?.for_node()?))
}

/// The operation of an allocation node that will follow the nodes `after`. The address goes back
/// into the caller's structure.
pub(super) fn allocation(
    params: Out<CUDA_MEM_ALLOC_NODE_PARAMS_v1>,
    graph: &rt::SharedGraph,
    after: &[rt::NodeId],
) -> Result<Op> {
    let asked = params.get()?;
    let device = pool::device_of(&asked.poolProps)?;
    require(asked.poolProps.handleTypes == CU_MEM_HANDLE_TYPE_NONE)?;
    let (op, address) = pool::allocate_for_graph(asked.bytesize, device, graph, after)?;
    params.set(CUDA_MEM_ALLOC_NODE_PARAMS_v1 { dptr: address, ..asked })?;
    Ok(op)
}

/// What a `CUgraphNodeParams` or a `cudaGraphNodeParams` describes. `place` is the graph and the
/// dependencies of a new node: memory and conditional nodes cannot be changed afterwards.
pub(super) fn any(
    params: Out<CUgraphNodeParams>,
    place: Option<(&rt::SharedGraph, &[rt::NodeId])>,
) -> Result<Op> {
    let CUgraphNodeParams { r#type: kind, union, .. } = params.get()?;
    let of_runtime: cudaGraphNodeParams_union = bytemuck::cast(union);
    match kind {
        CU_GRAPH_NODE_TYPE_KERNEL if is_runtime_api() => launch(earlier(of_runtime.kernel()), 0),
        CU_GRAPH_NODE_TYPE_KERNEL => earlier::<CUDA_KERNEL_NODE_PARAMS_v2, _>(union.kernel()).op(),
        CU_GRAPH_NODE_TYPE_MEMCPY if is_runtime_api() => {
            copy(&cudart::copy::describe(of_runtime.memcpy().copyParams)?)
        }
        CU_GRAPH_NODE_TYPE_MEMCPY => copy(&union.memcpy().copyParams.into()),
        CU_GRAPH_NODE_TYPE_MEMSET => earlier::<CUDA_MEMSET_NODE_PARAMS_v1, _>(union.memset()).op(),
        CU_GRAPH_NODE_TYPE_HOST => earlier::<CUDA_HOST_NODE_PARAMS_v1, _>(union.host()).op(),
        CU_GRAPH_NODE_TYPE_GRAPH => child(union.graph().graph, union.graph().ownership),
        CU_GRAPH_NODE_TYPE_EMPTY => Ok(Op::Nothing),
        CU_GRAPH_NODE_TYPE_WAIT_EVENT => wait(union.eventWait().event),
        CU_GRAPH_NODE_TYPE_EVENT_RECORD => record(union.eventRecord().event),
        CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
            let (graph, after) = place.ok_or(INVALID_VALUE)?;
            // SAFETY: the offset is that of a field of the caller's structure.
            let union = unsafe { params.cast::<u8>().at(offset_of!(CUgraphNodeParams, union)) };
            allocation(union.cast(), graph, after)
        }
        CU_GRAPH_NODE_TYPE_MEM_FREE => pool::free_for_graph(union.free().dptr),
        CU_GRAPH_NODE_TYPE_CONDITIONAL if place.is_some() => conditional::op(union.conditional()),
        CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL
        | CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT
        | CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => {
            Err(NOT_SUPPORTED.advise("semaphore and batch nodes are not supported"))
        }
        _ => Err(INVALID_VALUE),
    }
}
