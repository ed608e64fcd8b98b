//! Executable graphs.

use rt::Mismatch;

use super::graph::{GRAPHS, NODES};
use super::stream;
use crate::abi::prelude::*;

static EXECUTABLES: Table<Executable> = Table::new(INVALID_VALUE);

const KNOWN_FLAGS: u32 = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
    | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
    | CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH
    | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;

struct Executable {
    inner: Mutex<Arc<rt::Executable>>,
    /// The graph whose nodes name this one's.
    source: Handle,
    flags: u64,
}

/// Changes a node for later launches.
pub(crate) fn change(
    executable: Handle,
    node: Handle,
    edit: impl FnOnce(&mut rt::Node) -> Status,
) -> Status {
    let executable = EXECUTABLES.get(executable)?;
    let node = NODES.get(node)?;
    require(node.graph == executable.source)?;
    edit(Arc::make_mut(&mut lock(&executable.inner)).node_mut(node.id)?)
}

fn update(executable: Handle, graph: Handle) -> Result<CUgraphExecUpdateResultInfo> {
    let executable = EXECUTABLES.get(executable)?;
    let graph = GRAPHS.get(graph)?;
    let outcome = Arc::make_mut(&mut lock(&executable.inner)).update(&graph.shared.lock());
    let (result, node, from) = match outcome {
        Ok(()) => (CU_GRAPH_EXEC_UPDATE_SUCCESS, None, None),
        Err(Mismatch::Shape(node)) => (CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node, None),
        Err(Mismatch::Edge { from, to }) => {
            (CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, Some(to), Some(from))
        }
        Err(Mismatch::Kind(node)) => {
            (CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, Some(node), None)
        }
        Err(Mismatch::Parameters(node)) => {
            (CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, Some(node), None)
        }
    };
    let handle = |id: Option<_>| id.map_or(0, |id| graph.handle_of(id));
    Ok(CUgraphExecUpdateResultInfo {
        result,
        errorNode: handle(node),
        errorFromNode: handle(from),
        ..Default::default()
    })
}

fn has_unused_condition(graph: Handle) -> Result<bool> {
    Ok(lock(&GRAPHS.get(graph)?.conditions).iter().any(|condition| !condition.has_node()))
}

fn status_of(update: CUgraphExecUpdateResultInfo) -> Status {
    match update.result {
        CU_GRAPH_EXEC_UPDATE_SUCCESS => Ok(()),
        _ => Err(GRAPH_EXEC_UPDATE_FAILURE),
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaGraphInstantiate, cudaGraphInstantiateWithFlags)]
    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, source: Handle, flags: u64) -> Status {
        require(flags & !u64::from(KNOWN_FLAGS) == 0)?;
        if flags & u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0 {
            return Err(NOT_SUPPORTED.advise("graphs cannot be launched from the device"));
        }
        if has_unused_condition(source)? {
            return Err(INVALID_VALUE.hint("a conditional handle of the graph has no node"));
        }
        let graph = GRAPHS.get(source)?;
        let mut last = lock(&graph.last_executable);
        if EXECUTABLES.get(*last).is_ok() {
            graph.check_copyable()?;
        }
        let mut inner = rt::Executable::new(&graph.shared.lock())?;
        inner.frees_on_launch =
            flags & u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
        let inner = Mutex::new(Arc::new(inner));
        executable.make(|| {
            *last = EXECUTABLES.add(Executable { inner, source, flags });
            Ok(*last)
        })
    }

    #[also(cuGraphInstantiate)]
    fn cuGraphInstantiate_v2(executable: Out<Handle>, graph: Handle) -> Status {
        // The arguments for a node and a log are not read: programs for CUDA 12 call the first name
        // without them.
        cuGraphInstantiateWithFlags(executable, graph, 0)
    }

    #[runtime(cudaGraphInstantiateWithParams)]
    #[per_thread(ptsz)]
    fn cuGraphInstantiateWithParams(
        executable: Out<Handle>,
        graph: Handle,
        parameters: Out<CUDA_GRAPH_INSTANTIATE_PARAMS>,
    ) -> Status {
        let asked = parameters.get()?;
        let outcome = cuGraphInstantiateWithFlags(executable, graph, asked.flags);
        parameters.set(CUDA_GRAPH_INSTANTIATE_PARAMS {
            hErrNode_out: 0,
            result_out: match outcome {
                Ok(()) => CUDA_GRAPH_INSTANTIATE_SUCCESS,
                Err(_) if has_unused_condition(graph).is_ok_and(|has| has) => {
                    CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED
                }
                Err(_) => CUDA_GRAPH_INSTANTIATE_ERROR,
            },
            ..asked
        })?;
        outcome
    }

    #[runtime(cudaGraphExecDestroy)]
    fn cuGraphExecDestroy(executable: Handle) -> Status {
        EXECUTABLES.remove(executable).map(drop)
    }

    #[runtime(cudaGraphExecGetFlags)]
    fn cuGraphExecGetFlags(executable: Handle, flags: Out<u64>) -> Status {
        flags.set(EXECUTABLES.get(executable)?.flags)
    }

    #[runtime(cudaGraphLaunch)]
    #[per_thread(ptsz)]
    fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
        // Submitting may wait, so it works on a snapshot and holds no lock.
        let snapshot = lock(&EXECUTABLES.get(executable)?.inner).clone();
        Ok(stream::find(stream)?.inner.launch_graph(&snapshot)?)
    }

    // The graph is already where it runs.
    #[runtime(cudaGraphUpload)]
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
        error_node.set_if_present(update.errorNode);
        result.set_if_present(update.result);
        status_of(update)
    }

    #[runtime(cudaGraphExecUpdate)]
    fn cuGraphExecUpdate_v2(
        executable: Handle,
        graph: Handle,
        result: Out<CUgraphExecUpdateResultInfo>,
    ) -> Status {
        result.make(|| update(executable, graph))?;
        status_of(result.get()?)
    }

    #[runtime(cudaGraphNodeSetEnabled)]
    fn cuGraphNodeSetEnabled(executable: Handle, node: Handle, enabled: u32) -> Status {
        change(executable, node, |node| {
            require(matches!(node.op, rt::Op::Launch(_) | rt::Op::Copy(_) | rt::Op::Fill(_)))?;
            node.enabled = enabled != 0;
            Ok(())
        })
    }

    #[runtime(cudaGraphNodeGetEnabled)]
    fn cuGraphNodeGetEnabled(executable: Handle, node: Handle, enabled: Out<u32>) -> Status {
        change(executable, node, |node| enabled.set(node.enabled.into()))
    }
);
