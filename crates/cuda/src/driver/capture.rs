//! Stream capture.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::thread::{self, ThreadId};

use super::graph::{GRAPHS, Graph};
use super::stream;
use crate::abi::prelude::*;

/// The captures in progress, by id.
static ACTIVE: Mutex<BTreeMap<u64, Active>> = Mutex::new(BTreeMap::new());

struct Active {
    capture: Arc<rt::Capture>,
    graph: Handle,
    /// Whether the graph was made for the capture, and so goes if the capture fails.
    owns_graph: bool,
    mode: u32,
    thread: ThreadId,
}

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    /// Whose captures restrict the thread's calls: all threads', its own, or none.
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

/// Guards a call that a graph would not repeat, such as an allocation. It spoils the captures that do not allow it.
pub(crate) fn forbid() -> Status {
    let restricts = |active: &&Active| match (MODE.get(), active.mode) {
        (RELAXED, _) | (_, RELAXED) => false,
        (GLOBAL, GLOBAL) => true,
        _ => active.thread == thread::current().id(),
    };
    let mut outcome = Ok(());
    for active in lock(&ACTIVE).values().filter(restricts) {
        outcome = Err(active.capture.spoil(rt::CaptureError::Unsupported).into());
    }
    outcome
}

/// Drops the captures that have ended without handing over their graphs.
pub(crate) fn forget_ended() {
    let mut active = lock(&ACTIVE);
    let ended = active.values().filter(|active| active.capture.has_ended());
    let graphs: Vec<_> =
        ended.filter(|active| active.owns_graph).map(|active| active.graph).collect();
    active.retain(|_, active| !active.capture.has_ended());
    drop(active);
    GRAPHS.forget(graphs);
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
    lock(&ACTIVE).insert(active.capture.id(), active);
    Ok(())
}

fn target(position: &rt::Position) -> Result<Arc<Graph>> {
    GRAPHS.get(lock(&ACTIVE).get(&position.capture.id()).ok_or(ILLEGAL_STATE)?.graph)
}

api!(
    #[also(cudaStreamBeginCapture)]
    #[per_thread(ptsz)]
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Status {
        let graph = GRAPHS.get(Graph::add(rt::SharedGraph::default(), 0))?;
        begin(stream, &graph, true, Vec::new(), mode).inspect_err(|_| GRAPHS.forget([graph.handle]))
    }

    #[per_thread(ptsz)]
    fn cuStreamBeginCapture(stream: Handle) -> Status {
        cuStreamBeginCapture_v2(stream, 0)
    }

    #[also(cudaStreamBeginCaptureToGraph)]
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

    #[also(cudaStreamEndCapture)]
    #[per_thread(ptsz)]
    fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) -> Status {
        let stream = stream::find(stream)?;
        out.offer(0);
        let id = stream.inner.capture().ok_or(ILLEGAL_STATE)?.capture.id();
        let mut active = lock(&ACTIVE);
        let outcome = stream.inner.end_capture();
        if outcome.is_ok() && !out.is_null() {
            out.offer(active.remove(&id).map_or(0, |active| active.graph));
        }
        drop(active);
        forget_ended();
        Ok(outcome.map(drop)?)
    }

    #[also(cudaStreamIsCapturing)]
    #[per_thread(ptsz)]
    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
        cuStreamGetCaptureInfo(stream, status, Out::NULL)
    }

    #[per_thread(ptsz)]
    fn cuStreamGetCaptureInfo(stream: Handle, status: Out<u32>, id: Out<u64>) -> Status {
        cuStreamGetCaptureInfo_v2(stream, status, id, Out::NULL, Out::NULL, Out::NULL)
    }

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

    #[also(cudaStreamGetCaptureInfo)]
    #[per_thread(ptsz)]
    fn cuStreamGetCaptureInfo_v3(
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        after: Out<*const Handle>,
        data: Out<*const u64>,
        count: Out<usize>,
    ) -> Status {
        let stream = stream::find(stream)?;
        stream.inner.check_unblocked()?;
        let Some(position) = stream.inner.capture() else { return status.set(0) };
        let target = target(&position)?;
        id.offer(position.capture.id());
        graph.offer(target.handle);
        count.offer(position.after.len());
        if !after.is_null() {
            let mut lent = lock(&stream.lent);
            *lent =
                (target.handles_of(position.after.iter().copied()), vec![0; position.after.len()]);
            after.offer(lent.0.as_ptr());
            data.offer(lent.1.as_ptr());
        }
        status.set(1 + u32::from(position.capture.is_spoilt()))
    }

    #[per_thread(ptsz)]
    fn cuStreamUpdateCaptureDependencies(
        stream: Handle,
        after: In<Handle>,
        count: usize,
        flags: u32,
    ) -> Status {
        require(flags <= 1)?;
        let stream = stream::find(stream)?;
        let graph = target(&stream.inner.capture().ok_or(ILLEGAL_STATE)?)?;
        Ok(stream.inner.redirect_capture(&graph.ids_of(after, count)?, flags == 1)?)
    }

    #[also(cudaStreamUpdateCaptureDependencies)]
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

    #[also(cudaThreadExchangeStreamCaptureMode)]
    fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Status {
        require(mode.get()? <= RELAXED)?;
        mode.set(MODE.replace(mode.get()?))
    }
);
