//! The structures in which a program describes a graph's node, and the operation that each stands for.

use rt::Op;

use super::copy::Copy3d;
use super::event::EVENTS;
use super::function::{self, FUNCTIONS};
use super::graph::{GRAPHS, NODES};
use super::launch::Arguments;
use super::node::op_of;
use super::stream::HostCall;
use super::{context, pool};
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
        let shape = rt::Shape {
            grid: self.grid,
            block: self.block,
            shared: self.shared,
            cooperative: false,
        };
        Ok(Op::Launch(rt::Launch::new(kernel, shape, self.arguments.pack(kernel.entry())?)?))
    }

    pub(super) fn op(self) -> Result<Op> {
        self.op_in(0)
    }

    /// What a node launches. The arguments are lent until the node is next asked, or destroyed.
    pub(super) fn of(node: Handle) -> Result<Self> {
        let (Op::Launch(launch), node) = (op_of(node)?, NODES.get(node)?) else {
            return Err(INVALID_VALUE);
        };
        let mut lent = lock(&node.lent);
        let (bytes, addresses) = &mut *lent;
        launch.arguments().clone_into(bytes);
        let parameters = launch.kernel().entry().parameters.iter();
        *addresses = parameters
            .map(|parameter| bytes.as_ptr() as u64 + u64::from(parameter.offset))
            .collect();
        let function =
            FUNCTIONS.select(|function| function.kernel.is(launch.kernel())).pop().unwrap_or(0);
        let name = &launch.kernel().entry().name;
        let host = manners()
            .runtime_api
            .then(|| crate::cudart::register::host_function(name, function))
            .flatten();
        let rt::Shape { grid, block, shared, .. } = launch.shape();
        let arguments = Arguments::each(In::lend(addresses).cast());
        Ok(Self { function: host.unwrap_or(function), grid, block, shared, arguments })
    }
}

impl LibraryKernelNode {
    pub(super) fn of(node: Handle) -> Result<Self> {
        Ok(Self { node: KernelNode::of(node)?, kernel: 0, context: 0 })
    }

    pub(super) fn op(self) -> Result<Op> {
        match self.node.function {
            0 => KernelNode { function: self.kernel, ..self.node }.op_in(self.context),
            _ => self.node.op(),
        }
    }
}

impl FillNode {
    pub(super) fn of(node: Handle) -> Result<Self> {
        let Op::Fill(rt::Fill { address, pitch, value, element, width, height }) = op_of(node)?
        else {
            return Err(INVALID_VALUE);
        };
        Ok(Self { address, pitch, value, element, width, height })
    }

    pub(super) fn op(self) -> Result<Op> {
        let Self { address, pitch, value, element, width, height } = self;
        let fill = rt::Fill { address, pitch, value, element, width, height };
        fill.check(runtime()?)?;
        Ok(Op::Fill(fill))
    }
}

pub(super) fn copy(copy: &Copy3d) -> Result<Op> {
    Ok(Op::Copy(copy.transfer()?))
}

pub(super) fn child(graph: Handle) -> Result<Op> {
    Ok(Op::Graph(rt::SharedGraph::new(GRAPHS.get(graph)?.shared.lock().deep_copy())))
}

pub(super) fn record(event: Handle) -> Result<Op> {
    Ok(Op::Record(EVENTS.get(event)?.inner.clone()))
}

pub(super) fn wait(event: Handle) -> Result<Op> {
    Ok(Op::Wait(EVENTS.get(event)?.inner.clone()))
}

pub(super) fn allocation(parameters: Out<AllocationNode>) -> Result<Op> {
    let asked = parameters.get()?;
    let (op, address) = pool::allocate_for_graph(asked.size, asked.properties.device()?)?;
    parameters.set(AllocationNode { address, ..asked }).map(|()| op)
}

/// What a `CUgraphNodeParams` or a `cudaGraphNodeParams` describes: a kind, then a union at byte 16.
pub(super) fn any(parameters: Out<u64>) -> Result<Op> {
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
        8 | 9 | 12 | 13 => {
            Err(NOT_SUPPORTED.advise("semaphore, batch and conditional nodes are not supported"))
        }
        _ => Err(INVALID_VALUE),
    }
}
