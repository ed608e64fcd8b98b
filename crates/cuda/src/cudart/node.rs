//! A graph's copy nodes, the only kind that the runtime API describes in its own way.

use super::copy::{describe, from_symbol, row, to_symbol, volume_of};
use crate::abi::prelude::*;
use crate::driver::node;

api!(
    const FAMILY: Family = Family::Runtime;

    fn cudaGraphAddMemcpyNode(
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        volume: In<cudaMemcpy3DParms>,
    ) -> Status {
        node::add_copy(out, graph, after, count, describe(volume.get()?)?)
    }

    fn cudaGraphMemcpyNodeSetParams(node: Handle, volume: In<cudaMemcpy3DParms>) -> Status {
        node::set_copy(node, describe(volume.get()?)?)
    }

    fn cudaGraphExecMemcpyNodeSetParams(
        executable: Handle,
        node: Handle,
        volume: In<cudaMemcpy3DParms>,
    ) -> Status {
        node::set_copy_in(executable, node, describe(volume.get()?)?)
    }

    fn cudaGraphAddMemcpyNode1D(
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: u64,
        from: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        node::add_copy(out, graph, after, count, row(to, from, size, direction)?)
    }

    fn cudaGraphMemcpyNodeSetParams1D(
        node: Handle,
        to: u64,
        from: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        node::set_copy(node, row(to, from, size, direction)?)
    }

    fn cudaGraphExecMemcpyNodeSetParams1D(
        executable: Handle,
        node: Handle,
        to: u64,
        from: u64,
        size: u64,
        direction: u32,
    ) -> Status {
        node::set_copy_in(executable, node, row(to, from, size, direction)?)
    }

    fn cudaGraphAddMemcpyNodeToSymbol(
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        symbol: u64,
        from: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::add_copy(out, graph, after, count, to_symbol(symbol, from, size, offset, direction)?)
    }

    fn cudaGraphMemcpyNodeSetParamsToSymbol(
        node: Handle,
        symbol: u64,
        from: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::set_copy(node, to_symbol(symbol, from, size, offset, direction)?)
    }

    fn cudaGraphExecMemcpyNodeSetParamsToSymbol(
        executable: Handle,
        node: Handle,
        symbol: u64,
        from: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::set_copy_in(executable, node, to_symbol(symbol, from, size, offset, direction)?)
    }

    fn cudaGraphAddMemcpyNodeFromSymbol(
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: u64,
        symbol: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::add_copy(out, graph, after, count, from_symbol(to, symbol, size, offset, direction)?)
    }

    fn cudaGraphMemcpyNodeSetParamsFromSymbol(
        node: Handle,
        to: u64,
        symbol: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::set_copy(node, from_symbol(to, symbol, size, offset, direction)?)
    }

    fn cudaGraphExecMemcpyNodeSetParamsFromSymbol(
        executable: Handle,
        node: Handle,
        to: u64,
        symbol: u64,
        size: u64,
        offset: u64,
        direction: u32,
    ) -> Status {
        node::set_copy_in(executable, node, from_symbol(to, symbol, size, offset, direction)?)
    }

    fn cudaGraphMemcpyNodeGetParams(node: Handle, out: Out<cudaMemcpy3DParms>) -> Status {
        out.set(volume_of(node::copy_of(node)?)?)
    }
);
