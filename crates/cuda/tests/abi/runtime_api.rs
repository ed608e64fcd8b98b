//! The runtime API, and what it shares with the driver API.

use softwarp_abi::*;

use crate::client::{Fixture, PTX, code, download, made, ok, upload};

// What nvcc's generated code calls. A `dim3` is passed by value.
#[repr(C)]
struct Dim3([u32; 3]);

unsafe extern "C" {
    fn __cudaRegisterFatBinary(image: *const std::ffi::c_char) -> u64;
    fn __cudaRegisterFunction(library: u64, host: u64, symbol: u64, name: *const std::ffi::c_char);
    fn __cudaRegisterVar(library: u64, host: u64, symbol: u64, name: *const std::ffi::c_char);
    fn __cudaUnregisterFatBinary(library: u64);
    fn cudaLaunchKernel(
        host: u64,
        grid: Dim3,
        block: Dim3,
        arguments: *const u64,
        shared: u64,
        stream: u64,
    ) -> u32;
}

#[test]
fn registered_code_runs_in_the_drivers_context_and_streams() {
    static HOST_SIDE: [u8; 2] = [0; 2];
    let [function, variable] = [0, 1].map(|index| &raw const HOST_SIDE[index] as u64);
    // SAFETY: the strings are static.
    let library = unsafe {
        let library = __cudaRegisterFatBinary(PTX.as_ptr());
        __cudaRegisterFunction(library, function, 0, c"scale".as_ptr());
        __cudaRegisterVar(library, variable, 0, c"counter".as_ptr());
        library
    };
    let fixture = Fixture::new();
    let stream = made!(cudaStreamCreate());
    let counter = made!(cudaGetSymbolAddress(variable));
    let factor = 2_u32;
    let mut context = 0_u64;
    ok!(cuStreamGetCtx(stream, &raw mut context));
    assert_eq!(context, fixture.context);

    let arguments = [&raw const counter as u64, &raw const factor as u64];
    // SAFETY: the arguments are the kernel's.
    let launch = |threads| unsafe {
        cudaLaunchKernel(
            function,
            Dim3([1; 3]),
            Dim3([threads, 1, 1]),
            arguments.as_ptr(),
            0,
            stream,
        )
    };
    assert_eq!(launch(1), 0);
    assert_eq!(download(counter), [82]);
    assert_eq!(
        code!(cudaMemcpyToSymbol(variable, &raw const factor, 4, 1, 1)),
        CUDA_ERROR_INVALID_VALUE
    );
    assert_eq!(
        code!(cudaMemcpyToSymbol(function, &raw const factor, 4, 0, 1)),
        cudaErrorInvalidSymbol
    );

    // SAFETY: the handle is the library's.
    unsafe { __cudaUnregisterFatBinary(library) };
    assert_ne!(launch(1), 0);
}

#[test]
fn the_first_call_makes_a_context_and_the_last_error_is_kept_until_read() {
    let data = made!(cudaMalloc(16));
    assert_ne!(made!(cuCtxGetCurrent()), 0);
    assert_eq!(code!(cudaMemcpy(data, data, 16, 9)), cudaErrorInvalidMemcpyDirection);
    ok!(cudaFree(data));
    assert_eq!(
        [code!(cudaPeekAtLastError()), code!(cudaGetLastError()), code!(cudaGetLastError())],
        [cudaErrorInvalidMemcpyDirection, cudaErrorInvalidMemcpyDirection, cudaSuccess]
    );
}

#[test]
fn the_device_runtimes_grid_barrier_is_linked_in() {
    // Each block counts itself, waits for the grid, and stores the count that it then sees.
    let text = c"
.version 7.0
.target sm_80
.address_size 64
.extern .func (.param .b64 r) cudaCGGetIntrinsicHandle(.param .b32 a);
.extern .func (.param .b32 r) cudaCGSynchronize(.param .b64 a, .param .b32 b);
.entry count(.param .u64 data) {
    .reg .b32 %r, %block;
    .reg .b64 %d, %grid;
    .param .b32 word;
    .param .b64 handle;
    ld.param.u64 %d, [data];
    red.global.add.u32 [%d], 1;
    st.param.b32 [word], 1;
    call (handle), cudaCGGetIntrinsicHandle, (word);
    ld.param.b64 %grid, [handle];
    {
        .param .b64 argument;
        .param .b32 flags;
        .param .b32 error;
        st.param.b64 [argument], %grid;
        st.param.b32 [flags], 0;
        call (error), cudaCGSynchronize, (argument, flags);
    }
    ld.global.u32 %r, [%d];
    mov.u32 %block, %ctaid.x;
    mad.wide.u32 %d, %block, 4, %d;
    st.global.u32 [%d + 4], %r;
}";
    let _fixture = Fixture::new();
    let count =
        made!(cuModuleGetFunction(made!(cuModuleLoadData(text.as_ptr())), c"count".as_ptr()));
    let data = upload(&[0; 6]);
    ok!(cuLaunchCooperativeKernel(count, 5, 1, 1, 40, 1, 1, 0, 0, [&raw const data].as_ptr()));
    assert_eq!(download(data), [200; 6]);
}
