//! Executable graphs.

use super::graph::{GRAPHS, NODES};
use super::stream;
use crate::abi::prelude::*;

static EXECUTABLES: Table<Executable> = Table::new(INVALID_VALUE);

const DEVICE_LAUNCH: u64 = 4;

struct Executable {
    inner: Mutex<Arc<rt::Executable>>,
    /// The graph whose nodes name this one's.
    source: Handle,
    flags: u64,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Instantiation {
    flags: u64,
    _upload_stream: Handle,
    error_node: Handle,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Update {
    result: u32,
    error_node: Handle,
    error_from_node: Handle,
}

/// Changes a node for later launches.
pub(crate) fn change(
    executable: Handle,
    node: Handle,
    edit: impl FnOnce(&mut rt::Node) -> Status,
) -> Status {
    let (executable, node) = (EXECUTABLES.get(executable)?, NODES.get(node)?);
    require(node.graph == executable.source)?;
    edit(Arc::make_mut(&mut lock(&executable.inner)).node_mut(node.id)?)
}

fn update(executable: Handle, graph: Handle) -> Result<Update> {
    let (executable, graph) = (EXECUTABLES.get(executable)?, GRAPHS.get(graph)?);
    let outcome = Arc::make_mut(&mut lock(&executable.inner)).update(&graph.shared.lock());
    let (result, node) = match outcome {
        Ok(()) => (0, None),
        Err(rt::Mismatch::Shape(node)) => (2, node),
        Err(rt::Mismatch::Kind(node)) => (3, Some(node)),
    };
    Ok(Update { result, error_node: node.map_or(0, |id| graph.handle_of(id)), error_from_node: 0 })
}

impl Update {
    fn status(&self) -> Status {
        if self.result == 0 { Ok(()) } else { Err(GRAPH_EXEC_UPDATE_FAILURE) }
    }
}

api!(
    #[also(cudaGraphInstantiate, cudaGraphInstantiateWithFlags)]
    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, source: Handle, flags: u64) -> Status {
        require(flags < 16)?;
        if flags & DEVICE_LAUNCH != 0 {
            return Err(NOT_SUPPORTED.advise("graphs cannot be launched from the device"));
        }
        let inner = Mutex::new(Arc::new(rt::Executable::new(&GRAPHS.get(source)?.shared.lock())?));
        executable.make(|| Ok(EXECUTABLES.add(Executable { inner, source, flags })))
    }

    #[also(cuGraphInstantiate)]
    fn cuGraphInstantiate_v2(executable: Out<Handle>, graph: Handle) -> Status {
        // The arguments for a node and a log are not read: programs for CUDA 12 call the first name without them.
        cuGraphInstantiateWithFlags(executable, graph, 0)
    }

    #[also(cudaGraphInstantiateWithParams)]
    #[per_thread(ptsz)]
    fn cuGraphInstantiateWithParams(
        executable: Out<Handle>,
        graph: Handle,
        parameters: Out<Instantiation>,
    ) -> Status {
        let asked = parameters.get()?;
        let outcome = cuGraphInstantiateWithFlags(executable, graph, asked.flags);
        parameters.set(Instantiation {
            error_node: 0,
            result: outcome.is_err().into(),
            ..asked
        })?;
        outcome
    }

    #[also(cudaGraphExecDestroy)]
    fn cuGraphExecDestroy(executable: Handle) -> Status {
        EXECUTABLES.remove(executable).map(drop)
    }

    #[also(cudaGraphExecGetFlags)]
    fn cuGraphExecGetFlags(executable: Handle, flags: Out<u64>) -> Status {
        flags.set(EXECUTABLES.get(executable)?.flags)
    }

    #[also(cudaGraphLaunch)]
    #[per_thread(ptsz)]
    fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
        // Submitting may wait, so it works on a snapshot and holds no lock.
        let snapshot = lock(&EXECUTABLES.get(executable)?.inner).clone();
        Ok(stream::find(stream)?.inner.launch_graph(&snapshot)?)
    }

    // The graph is already where it runs.
    #[also(cudaGraphUpload)]
    #[per_thread(ptsz)]
    fn cuGraphUpload(executable: Handle, stream: Handle) -> Status {
        EXECUTABLES.get(executable)?;
        stream::find(stream).map(drop)
    }

    fn cuGraphExecUpdate(
        executable: Handle,
        graph: Handle,
        error_node: Out<Handle>,
        result: Out<u32>,
    ) -> Status {
        let update = update(executable, graph)?;
        error_node.offer(update.error_node);
        result.offer(update.result);
        update.status()
    }

    #[also(cudaGraphExecUpdate)]
    fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: Out<Update>) -> Status {
        result.make(|| update(executable, graph))?;
        result.get()?.status()
    }

    #[also(cudaGraphNodeSetEnabled)]
    fn cuGraphNodeSetEnabled(executable: Handle, node: Handle, enabled: u32) -> Status {
        change(executable, node, |node| {
            require(matches!(node.op, rt::Op::Launch(_) | rt::Op::Copy(_) | rt::Op::Fill(_)))?;
            node.enabled = enabled != 0;
            Ok(())
        })
    }

    #[also(cudaGraphNodeGetEnabled)]
    fn cuGraphNodeGetEnabled(executable: Handle, node: Handle, enabled: Out<u32>) -> Status {
        change(executable, node, |node| enabled.set(node.enabled.into()))
    }
);
