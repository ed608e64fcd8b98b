//! The order of work within and between streams.

use std::sync::atomic::{AtomicU32, Ordering};

use softwarp_abi::*;

use crate::client::{Fixture, code, download, launch, made, ok, upload};

#[test]
fn a_kernel_may_wait_for_work_that_another_stream_is_given_later() {
    let fixture = Fixture::new();
    let await_flag = made!(cuModuleGetFunction(fixture.module, c"await_flag".as_ptr()));
    let flag = upload(&[0]);
    let data = upload(&[1, 2, 3, 4]);
    let waiting = made!(cuStreamCreate(1));
    let other = made!(cuStreamCreate(1));
    let event = made!(cuEventCreate(0));
    assert_eq!(launch(await_flag, flag, 0, waiting) + launch(fixture.scale, data, 2, waiting), 0);
    ok!(cuEventRecord(event, waiting));
    assert_eq!(code!(cuEventQuery(event)), CUDA_ERROR_NOT_READY);
    assert_eq!(code!(cuStreamQuery(waiting)), CUDA_ERROR_NOT_READY);
    assert_eq!(download(data), [1, 2, 3, 4]);
    ok!(cuMemsetD32Async(flag, 1, 1, other));
    ok!(cuEventSynchronize(event));
    assert_eq!(download(data), [2, 4, 6, 8]);
}

#[test]
fn pageable_memory_may_change_once_an_asynchronous_copy_returns() {
    let _fixture = Fixture::new();
    let flag = upload(&[0]);
    let data = upload(&[0; 2]);
    let stream = made!(cuStreamCreate(1));
    ok!(cuStreamWaitValue32_v2(stream, flag, 5, 0));
    let mut words = [7_u32, 8];
    ok!(cuMemcpyHtoDAsync_v2(data, words.as_mut_ptr(), 8, stream));
    std::hint::black_box(&mut words).fill(0);
    ok!(cuStreamWriteValue32_v2(0, flag, 6, 0));
    ok!(cuStreamSynchronize(stream));
    assert_eq!(download(data), [7, 8]);
}

#[test]
fn a_host_function_may_not_call_back() {
    static CODE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn wait_for(stream: u64) {
        CODE.store(code!(cuStreamSynchronize(stream)), Ordering::Relaxed);
    }
    let _fixture = Fixture::new();
    let stream = made!(cuStreamCreate(0));
    ok!(cuLaunchHostFunc(stream, wait_for as *const (), stream));
    ok!(cuStreamSynchronize(stream));
    assert_eq!(CODE.load(Ordering::Relaxed), CUDA_ERROR_NOT_PERMITTED);
}

#[test]
fn the_null_stream_is_the_threads_own_under_the_per_thread_names() {
    let _fixture = Fixture::new();
    let mut ids = [0_u64; 4];
    ok!(cuStreamGetId(0, &raw mut ids[0]));
    ok!(cuStreamGetId_ptsz(1, &raw mut ids[1]));
    ok!(cuStreamGetId_ptsz(0, &raw mut ids[2]));
    ok!(cuStreamGetId(2, &raw mut ids[3]));
    assert!(ids[0] == ids[1] && ids[1] != ids[2] && ids[2] == ids[3], "{ids:?}");
}
