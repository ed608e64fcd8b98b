//! Stream capture.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::graph::{GRAPHS, Graph};
use super::stream;
use crate::abi::prelude::*;

/// The graph of each capture in progress, by the capture's id, and whether the capture made it.
static TARGETS: Mutex<BTreeMap<u64, (Handle, bool)>> = Mutex::new(BTreeMap::new());

const RELAXED: u32 = 2;

thread_local! {
    /// Which calls the thread may make during a capture. None is refused here, so it is only remembered.
    static MODE: Cell<u32> = const { Cell::new(0) };
}

fn begin(stream: Handle, graph: &Graph, made: bool, after: Vec<rt::NodeId>, mode: u32) -> Status {
    require(mode <= RELAXED)?;
    let stream = stream::find(stream)?;
    stream.inner.begin_capture(graph.shared.clone(), after, mode != RELAXED)?;
    lock(&TARGETS).extend(stream.inner.capture().map(|position| (position.capture.id(), (graph.handle, made))));
    Ok(())
}

fn target(position: &rt::Position) -> Result<Arc<Graph>> {
    GRAPHS.get(lock(&TARGETS).get(&position.capture.id()).ok_or(ILLEGAL_STATE)?.0)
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
        let outcome = stream.inner.end_capture();
        if stream.inner.capture().is_none() {
            match lock(&TARGETS).remove(&id) {
                Some((graph, _)) if outcome.is_ok() && !out.is_null() => out.offer(graph),
                Some((graph, true)) => GRAPHS.forget([graph]),
                _ => {}
            }
        }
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
        let Some(position) = stream.inner.capture() else { return status.set(0) };
        let target = target(&position)?;
        id.offer(position.capture.id());
        graph.offer(target.handle);
        count.offer(position.after.len());
        if !after.is_null() {
            let mut lent = lock(&stream.lent);
            *lent = (target.handles_of(position.after.iter().copied()), vec![0; position.after.len()]);
            after.offer(lent.0.as_ptr());
            data.offer(lent.1.as_ptr());
        }
        status.set(1 + u32::from(position.capture.is_spoilt()))
    }

    #[per_thread(ptsz)]
    fn cuStreamUpdateCaptureDependencies(stream: Handle, after: In<Handle>, count: usize, flags: u32) -> Status {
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
