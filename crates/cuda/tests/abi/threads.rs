//! Other threads, and other processes.

use softwarp_abi::*;

use crate::client::{Fixture, code, made, ok};

#[test]
fn a_forked_child_gets_an_error_from_every_call() {
    let _fixture = Fixture::new();
    let data = made!(cuMemAlloc_v2(4));
    let mut status = -1;
    // SAFETY: the child only calls the library, which takes no lock there, and leaves without
    // running exit handlers.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(
                [code!(cuInit(0)), code!(cuMemFree_v2(data)), code!(cudaFree(data))] != [3; 3],
            )),
            child => libc::waitpid(child, &raw mut status, 0),
        }
    };
    assert_eq!(status, 0);
    ok!(cuMemFree_v2(data));
}

#[test]
fn each_thread_has_its_own_current_context() {
    let fixture = Fixture::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(code!(cuCtxSynchronize()), CUDA_ERROR_INVALID_CONTEXT);
            ok!(cuCtxPushCurrent_v2(fixture.context));
            ok!(cuCtxSynchronize());
        });
    });
}
