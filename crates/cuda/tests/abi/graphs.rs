//! Graphs, built and captured.

use softwarp_abi::*;

use crate::client::{Fixture, code, download, launch, made, ok, upload};

/// A global capture would forbid other tests to allocate.
const THREAD_LOCAL: u32 = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

#[test]
fn a_built_graph_follows_its_edges_and_its_executable_can_change() {
    let fixture = Fixture::new();
    let data = upload(&[0; 4]);
    let graph = made!(cuGraphCreate(0));
    let three = 3_u32;
    let five = 5_u32;
    let arguments =
        [&three, &five].map(|factor| [&raw const data as u64, std::ptr::from_ref(factor) as u64]);
    // One block of four threads.
    let node = |index: usize| {
        [
            fixture.scale,
            1 | 1 << 32,
            1 | 4 << 32,
            1 | 1 << 32,
            0,
            arguments[index].as_ptr() as u64,
            0,
        ]
    };
    let kernel = made!(cuGraphAddKernelNode(graph, 0, 0, node(0).as_ptr()));
    let fill = made!(cuGraphAddMemsetNode(graph, 0, 0, [data, 0, 2 | 4 << 32, 4, 1].as_ptr(), 0));
    ok!(cuGraphAddDependencies(graph, &raw const fill, &raw const kernel, 1));
    // A call that only counts the edges stores none.
    let mut edge_data = u64::MAX;
    let mut edges = 0_usize;
    ok!(cuGraphGetEdges_v2(graph, 0, 0, &raw mut edge_data, &raw mut edges));
    assert_eq!((edges, edge_data), (1, u64::MAX));
    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphLaunch(executable, 0));
    assert_eq!(download(data), [6; 4]);

    ok!(cuGraphExecKernelNodeSetParams(executable, kernel, node(1).as_ptr()));
    ok!(cuGraphNodeSetEnabled(executable, fill, 0));
    assert_eq!(
        code!(cuGraphExecKernelNodeSetParams(executable, fill, node(1).as_ptr())),
        CUDA_ERROR_INVALID_VALUE
    );
    ok!(cuGraphDestroy(graph));
    ok!(cuGraphLaunch(executable, 0));
    assert_eq!(download(data), [30; 4]);
}

#[test]
fn a_capture_may_allocate_and_free() {
    let fixture = Fixture::new();
    let data = upload(&[1, 2, 3, 4]);
    let stream = made!(cuStreamCreate(1));
    let mut graph = 0_u64;
    ok!(cuStreamBeginCapture_v2(stream, THREAD_LOCAL));
    let scratch = made!(cuMemAllocAsync(16, stream));
    ok!(cuMemcpyAsync(scratch, data, 16, stream));
    assert_eq!(launch(fixture.scale, scratch, 2, stream), 0);
    ok!(cuMemcpyAsync(data, scratch, 16, stream));
    ok!(cuMemFreeAsync(scratch, stream));
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    ok!(cuGraphLaunch(executable, 0));
    ok!(cuGraphLaunch(executable, 0));
    ok!(cuGraphExecDestroy(executable));
    assert_eq!(download(data), [4, 8, 12, 16]);
}

#[test]
fn a_capture_that_breaks_a_rule_gives_no_graph() {
    let fixture = Fixture::new();
    let data = upload(&[0; 4]);
    let event = made!(cuEventCreate(0));
    let mut graph = 1_u64;
    let origin = made!(cuStreamCreate(0));
    let side = made!(cuStreamCreate(0));
    ok!(cuStreamBeginCapture_v2(origin, THREAD_LOCAL));
    ok!(cuEventRecord(event, origin));
    ok!(cuStreamWaitEvent(side, event, 0));
    assert_eq!(launch(fixture.scale, data, 2, side), 0);
    assert_eq!(
        (code!(cuStreamEndCapture(origin, &raw mut graph)), graph),
        (CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 0),
        "never joined"
    );

    ok!(cuStreamBeginCapture_v2(origin, THREAD_LOCAL));
    assert_eq!(
        launch(fixture.scale, data, 2, 0),
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        "the default stream"
    );
    assert_eq!(
        code!(cuStreamEndCapture(origin, &raw mut graph)),
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    );

    ok!(cuStreamBeginCapture_v2(origin, THREAD_LOCAL));
    assert_eq!(code!(cuMemAlloc_v2(&raw mut graph, 4)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_eq!(
        code!(cuStreamEndCapture(origin, &raw mut graph)),
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    );
    ok!(cuStreamSynchronize(side));
}

#[test]
fn a_user_object_lasts_as_long_as_any_copy_of_its_graph() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static DESTROYED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn destroy(data: u64) {
        DESTROYED.fetch_add(data, Relaxed);
    }
    let _fixture = Fixture::new();
    let object = made!(cuUserObjectCreate(7, destroy as *const (), 2, 1));
    let graph = made!(cuGraphCreate(0));
    ok!(cuGraphRetainUserObject(graph, object, 2, 1));
    assert_eq!(code!(cuGraphReleaseUserObject(graph, object, 3)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuGraphReleaseUserObject(graph, object, 1));
    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    ok!(cuGraphLaunch(executable, 0));
    ok!(cuCtxSynchronize());
    assert_eq!(DESTROYED.load(Relaxed), 0);
    ok!(cuGraphExecDestroy(executable));
    assert_eq!(DESTROYED.load(Relaxed), 7);
}
