//! Nodes: adding one of each kind to a graph, and reading and changing what it does.

use rt::Op;

use super::copy::Copy3d;
use super::event::EVENTS;
use super::function::{self, FUNCTIONS};
use super::graph::{GRAPHS, NODES, locate};
use super::launch::{Arguments, COOPERATIVE};
use super::stream::{AttributeValue, HostCall};
use super::{context, executable, pool};
use crate::abi::call::manners;
use crate::abi::prelude::*;

/// `CUDA_KERNEL_NODE_PARAMS_v1` and `cudaKernelNodeParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct KernelNode {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    arguments: Arguments,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, in which a kernel and a context may stand for the function.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct LibraryKernelNode {
    node: KernelNode,
    kernel: Handle,
    context: Handle,
}

/// `CUDA_MEMSET_NODE_PARAMS` and `cudaMemsetParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct FillNode {
    address: u64,
    pitch: u64,
    value: u32,
    element: u32,
    width: u64,
    height: u64,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct AllocationNode {
    properties: pool::Properties,
    _accesses: [u64; 2],
    size: u64,
    address: u64,
}

impl KernelNode {
    fn op_in(self, context: Handle) -> Result<Op> {
        let kernel = &function::resolve(self.function, || context::named(context))?.kernel;
        let shape = rt::Shape { grid: self.grid, block: self.block, shared: self.shared, cooperative: false };
        Ok(Op::Launch(rt::Launch::new(kernel, shape, self.arguments.pack(kernel.entry())?)?))
    }

    fn op(self) -> Result<Op> {
        self.op_in(0)
    }

    /// What a node launches. The arguments are lent until the node is next asked, or destroyed.
    fn of(node: Handle) -> Result<Self> {
        let (Op::Launch(launch), node) = (op_of(node)?, NODES.get(node)?) else { return Err(INVALID_VALUE) };
        let mut lent = lock(&node.lent);
        let (bytes, addresses) = &mut *lent;
        launch.arguments().clone_into(bytes);
        let parameters = launch.kernel().entry().parameters.iter();
        *addresses = parameters.map(|parameter| bytes.as_ptr() as u64 + u64::from(parameter.offset)).collect();
        let function = FUNCTIONS.select(|function| function.kernel.is(launch.kernel())).pop().unwrap_or(0);
        let name = &launch.kernel().entry().name;
        let host = manners().runtime_api.then(|| crate::cudart::register::host_function(name, function)).flatten();
        let rt::Shape { grid, block, shared, .. } = launch.shape();
        let arguments = Arguments::each(In::lend(addresses).cast());
        Ok(Self { function: host.unwrap_or(function), grid, block, shared, arguments })
    }
}

impl LibraryKernelNode {
    fn op(self) -> Result<Op> {
        match self.node.function {
            0 => KernelNode { function: self.kernel, ..self.node }.op_in(self.context),
            _ => self.node.op(),
        }
    }
}

impl FillNode {
    fn op(self) -> Result<Op> {
        let Self { address, pitch, value, element, width, height } = self;
        let fill = rt::Fill { address, pitch, value, element, width, height };
        fill.check(runtime()?)?;
        Ok(Op::Fill(fill))
    }
}

fn copy(copy: &Copy3d) -> Result<Op> {
    Ok(Op::Copy(copy.transfer()?))
}

fn child(graph: Handle) -> Result<Op> {
    Ok(Op::Graph(rt::SharedGraph::new(GRAPHS.get(graph)?.shared.lock().deep_copy())))
}

fn record(event: Handle) -> Result<Op> {
    Ok(Op::Record(EVENTS.get(event)?.inner.clone()))
}

fn wait(event: Handle) -> Result<Op> {
    Ok(Op::Wait(EVENTS.get(event)?.inner.clone()))
}

fn allocation(parameters: Out<AllocationNode>) -> Result<Op> {
    let asked = parameters.get()?;
    let (op, address) = pool::allocate_for_graph(asked.size, asked.properties.device()?)?;
    parameters.set(AllocationNode { address, ..asked }).map(|()| op)
}

/// What a `CUgraphNodeParams` or a `cudaGraphNodeParams` describes: a kind, then a union at byte 16.
fn any(parameters: Out<u64>) -> Result<Op> {
    let union = parameters.at(2);
    // A copy follows two words of flags and context.
    let copy_at = union.at(2).as_input();
    match parameters.cast::<u32>().get()? {
        0 if manners().runtime_api => union.cast::<KernelNode>().get()?.op(),
        0 => union.cast::<LibraryKernelNode>().get()?.op(),
        1 if manners().runtime_api => copy(&crate::cudart::copy::describe(copy_at.cast())?),
        1 => copy(&copy_at.cast().get()?),
        2 => union.cast::<FillNode>().get()?.op(),
        3 => union.cast::<HostCall>().get()?.op(),
        4 => child(union.get()?),
        5 => Ok(Op::Nothing),
        6 => wait(union.get()?),
        7 => record(union.get()?),
        10 => allocation(union.cast()),
        11 => pool::free_for_graph(union.get()?),
        8 | 9 | 12 | 13 => Err(NOT_SUPPORTED.advise("semaphore, batch and conditional nodes are not supported")),
        _ => Err(INVALID_VALUE),
    }
}

fn add(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, op: Op) -> Status {
    let graph = GRAPHS.get(graph)?;
    node.make(|| {
        let after = graph.ids_of(after, count)?;
        let id = graph.shared.lock().add(op, &after)?;
        Ok(graph.handle_of(id))
    })
}

fn op_of(node: Handle) -> Result<Op> {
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

pub(crate) fn add_copy(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, described: Copy3d) -> Status {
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
    fn cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, parameters: In<KernelNode>) -> Status {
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
        parameters.set(LibraryKernelNode { node: KernelNode::of(node)?, kernel: 0, context: 0 })
    }

    #[also(cudaGraphKernelNodeGetAttribute)]
    fn cuGraphKernelNodeGetAttribute(node: Handle, which: u32, value: Out<AttributeValue>) -> Status {
        let Op::Launch(launch) = op_of(node)? else { return Err(INVALID_VALUE) };
        value.set(AttributeValue::default())?;
        value.cast().set(u32::from(which == COOPERATIVE && launch.shape().cooperative))
    }

    // The other attributes are hints.
    #[also(cudaGraphKernelNodeSetAttribute)]
    fn cuGraphKernelNodeSetAttribute(node: Handle, which: u32, value: In<u32>) -> Status {
        let (Op::Launch(launch), (graph, id)) = (op_of(node)?, locate(node)?) else { return Err(INVALID_VALUE) };
        match which {
            COOPERATIVE => graph.shared.lock().node_mut(id)?.op = cooperative(&launch, value.get()? != 0)?,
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

    fn cuGraphExecMemcpyNodeSetParams(executable: Handle, node: Handle, copy: In<Copy3d>, _context: Handle) -> Status {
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
    fn cuGraphExecMemsetNodeSetParams(executable: Handle, node: Handle, parameters: In<FillNode>) -> Status {
        set_in(executable, node, parameters.get()?.op()?)
    }

    #[also(cudaGraphMemsetNodeGetParams)]
    fn cuGraphMemsetNodeGetParams(node: Handle, parameters: Out<FillNode>) -> Status {
        let Op::Fill(rt::Fill { address, pitch, value, element, width, height }) = op_of(node)? else {
            return Err(INVALID_VALUE);
        };
        parameters.set(FillNode { address, pitch, value, element, width, height })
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
    fn cuGraphExecHostNodeSetParams(executable: Handle, node: Handle, parameters: In<HostCall>) -> Status {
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
    fn cuGraphExecEventRecordNodeSetEvent(executable: Handle, node: Handle, event: Handle) -> Status {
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

    #[also(cuGraphEventWaitNodeGetEvent, cudaGraphEventRecordNodeGetEvent, cudaGraphEventWaitNodeGetEvent)]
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
    fn cuGraphExecChildGraphNodeSetParams(executable: Handle, node: Handle, inner: Handle) -> Status {
        set_in(executable, node, child(inner)?)
    }

    #[also(cudaGraphChildGraphNodeGetGraph)]
    fn cuGraphChildGraphNodeGetGraph(node: Handle, out: Out<Handle>) -> Status {
        let Op::Graph(inner) = op_of(node)? else { return Err(INVALID_VALUE) };
        out.set(locate(node)?.0.child(&inner))
    }

    #[also(cudaGraphAddEmptyNode)]
    fn cuGraphAddEmptyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) -> Status {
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
