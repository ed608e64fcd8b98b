//! Stream capture.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use super::graph::{GRAPHS, Graph};
use super::stream;
use crate::abi::prelude::*;

/// The captures in progress, by id.
static ACTIVE: Mutex<BTreeMap<u64, Active>> = Mutex::new(BTreeMap::new());

/// Whether `ACTIVE` was ever used. Every wait asks, and most programs never capture.
static ANY_BEGUN: AtomicBool = AtomicBool::new(false);

struct Active {
    capture: Arc<rt::Capture>,
    graph: Handle,
    /// Whether the graph was made for the capture, and so goes if the capture fails.
    owns_graph: bool,
    mode: u32,
    thread: ThreadId,
}

const GLOBAL: u32 = CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: u32 = CU_STREAM_CAPTURE_MODE_RELAXED;

thread_local! {
    /// Whose captures restrict the thread's calls: all threads', its own, or none.
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

/// Guards a call that a graph would not repeat, such as an allocation. It invalidates the captures
/// that do not allow it.
pub(crate) fn forbid() -> Status {
    if !ANY_BEGUN.load(Ordering::Relaxed) {
        return Ok(());
    }
    let restricts = |active: &&Active| match (MODE.get(), active.mode) {
        (RELAXED, _) | (_, RELAXED) => false,
        (GLOBAL, GLOBAL) => true,
        _ => active.thread == thread::current().id(),
    };
    let mut outcome = Ok(());
    for active in lock(&ACTIVE).values().filter(restricts) {
        outcome = Err(active.capture.invalidate(rt::CaptureError::Unsupported).into());
    }
    outcome
}

/// Drops the captures that have ended without handing over their graphs.
pub(crate) fn forget_ended() {
    let mut active = lock(&ACTIVE);
    let (ended, going_on): (BTreeMap<_, _>, _) =
        std::mem::take(&mut *active).into_iter().partition(|(_, it)| it.capture.has_ended());
    *active = going_on;
    // A graph's user objects have destructors of the program's, so it goes outside the lock.
    drop(active);
    for capture in ended.into_values().filter(|capture| capture.owns_graph) {
        GRAPHS.forget(capture.graph);
    }
}

fn begin(
    stream: Handle,
    graph: &Graph,
    owns_graph: bool,
    after: Vec<rt::NodeId>,
    mode: u32,
) -> Status {
    require(mode <= RELAXED)?;
    let capture =
        stream::find(stream)?.inner.begin_capture(graph.shared.clone(), after, mode != RELAXED)?;
    let active =
        Active { capture, graph: graph.handle, owns_graph, mode, thread: thread::current().id() };
    ANY_BEGUN.store(true, Ordering::Relaxed);
    lock(&ACTIVE).insert(active.capture.id(), active);
    Ok(())
}

fn target(position: &rt::Position) -> Result<Arc<Graph>> {
    GRAPHS.get(lock(&ACTIVE).get(&position.capture.id()).ok_or(ILLEGAL_STATE)?.graph)
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaStreamBeginCapture)]
    #[per_thread(ptsz)]
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Status {
        let graph = GRAPHS.get(Graph::add(rt::SharedGraph::default(), 0))?;
        begin(stream, &graph, true, Vec::new(), mode).inspect_err(|_| GRAPHS.forget(graph.handle))
    }

    #[per_thread(ptsz)]
    fn cuStreamBeginCapture(stream: Handle) -> Status {
        cuStreamBeginCapture_v2(stream, GLOBAL)
    }

    #[runtime(cudaStreamBeginCaptureToGraph)]
    #[per_thread(ptsz)]
    fn cuStreamBeginCaptureToGraph(
        stream: Handle,
        graph: Handle,
        after: In<Handle>,
        _data: u64,
        count: usize,
        mode: u32,
    ) -> Status {
        let graph = GRAPHS.get(graph)?;
        begin(stream, &graph, false, graph.ids_of(after, count)?, mode)
    }

    #[runtime(cudaStreamEndCapture)]
    #[per_thread(ptsz)]
    fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) -> Status {
        let stream = stream::find(stream)?;
        out.set_if_present(0);
        let id = stream.inner.capture().ok_or(ILLEGAL_STATE)?.capture.id();
        let mut active = lock(&ACTIVE);
        let outcome = stream.inner.end_capture();
        if outcome.is_ok() && !out.is_null() {
            out.set(active.remove(&id).expect("a capture is listed until it ends").graph)?;
        }
        drop(active);
        forget_ended();
        Ok(outcome.map(drop)?)
    }

    #[runtime(cudaStreamIsCapturing)]
    #[per_thread(ptsz)]
    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
        cuStreamGetCaptureInfo(stream, status, Out::NULL)
    }

    #[runtime(cudaStreamGetCaptureInfo_cuda12)]
    #[per_thread(ptsz)]
    fn cuStreamGetCaptureInfo(stream: Handle, status: Out<u32>, id: Out<u64>) -> Status {
        cuStreamGetCaptureInfo_v2(stream, status, id, Out::NULL, Out::NULL, Out::NULL)
    }

    #[runtime(cudaStreamGetCaptureInfo_v2_cuda12)]
    #[per_thread(ptsz)]
    fn cuStreamGetCaptureInfo_v2(
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        after: Out<*const Handle>,
        count: Out<usize>,
    ) -> Status {
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, after, Out::NULL, count)
    }

    #[runtime(cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v3_cuda12)]
    #[per_thread(ptsz)]
    fn cuStreamGetCaptureInfo_v3(
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        after: Out<*const Handle>,
        data: Out<*const CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Status {
        let stream = stream::find(stream)?;
        stream.inner.check_unblocked()?;
        let Some(position) = stream.inner.capture() else {
            return status.set(CU_STREAM_CAPTURE_STATUS_NONE);
        };
        let target = target(&position)?;
        id.set_if_present(position.capture.id());
        graph.set_if_present(target.handle);
        count.set_if_present(position.after.len());
        if !after.is_null() {
            let mut lent = lock(&stream.lent);
            lent.nodes = target.handles_of(position.after.iter().copied());
            lent.edges = vec![CUgraphEdgeData::default(); position.after.len()];
            after.set(lent.nodes.as_ptr())?;
            data.set_if_present(lent.edges.as_ptr());
        }
        status.set(match position.capture.is_invalidated() {
            true => CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            false => CU_STREAM_CAPTURE_STATUS_ACTIVE,
        })
    }

    #[runtime(cudaStreamUpdateCaptureDependencies_cuda12)]
    #[per_thread(ptsz)]
    fn cuStreamUpdateCaptureDependencies(
        stream: Handle,
        after: In<Handle>,
        count: usize,
        flags: u32,
    ) -> Status {
        let replace = flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES;
        require(replace || flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES)?;
        let stream = stream::find(stream)?;
        let graph = target(&stream.inner.capture().ok_or(ILLEGAL_STATE)?)?;
        Ok(stream.inner.redirect_capture(&graph.ids_of(after, count)?, replace)?)
    }

    #[runtime(cudaStreamUpdateCaptureDependencies, cudaStreamUpdateCaptureDependencies_v2_cuda12)]
    #[per_thread(ptsz)]
    fn cuStreamUpdateCaptureDependencies_v2(
        stream: Handle,
        after: In<Handle>,
        _data: u64,
        count: usize,
        flags: u32,
    ) -> Status {
        cuStreamUpdateCaptureDependencies(stream, after, count, flags)
    }

    #[runtime(cudaThreadExchangeStreamCaptureMode)]
    fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Status {
        require(mode.get()? <= RELAXED)?;
        mode.set(MODE.replace(mode.get()?))
    }
);
