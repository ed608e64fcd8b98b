//! What kernels ask of the driver. `../nvcc/nested.cu` tests the same through nvcc's headers.

use softwarp_abi::*;

use crate::client::{Fixture, download, made, ok, upload};

const PTX: &std::ffi::CStr = c"
.version 7.0
.target sm_80
.address_size 64
.extern .func (.param .b64 buffer) cudaGetParameterBuffer(.param .b64 align, .param .b64 size);
.extern .func (.param .b32 status) cudaLaunchDevice(.param .b64 kernel, .param .b64 buffer,
    .param .align 4 .b8 grid[12], .param .align 4 .b8 block[12], .param .b32 shared,
    .param .b64 stream);
.extern .func (.param .b32 status) cudaMemsetAsync(.param .b64 to, .param .b32 value,
    .param .b64 size, .param .b64 stream);
.extern .func (.param .b32 status) cudaMemcpyAsync(.param .b64 to, .param .b64 from,
    .param .b64 size, .param .b32 kind, .param .b64 stream);
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.extern .func (.param .b64 address) __cuda_syscall_aligned_malloc(.param .b64 n, .param .b64 a);

// Appends the depth to a number's digits, and launches the next depth.
.visible .entry descend(.param .u64 cell, .param .u64 depth) {
    .reg .pred %p;
    .reg .b32 %digits, %digit;
    .reg .b64 %cell, %depth, %buffer, %kernel;
    .param .align 4 .b8 one[12];
    ld.param.u64 %cell, [cell];
    ld.param.u64 %depth, [depth];
    ld.u32 %digits, [%cell];
    cvt.u32.u64 %digit, %depth;
    mad.lo.u32 %digits, %digits, 10, %digit;
    st.u32 [%cell], %digits;
    sub.u64 %depth, %depth, 1;
    setp.eq.u64 %p, %depth, 0;
    @%p ret;
    call (%buffer), cudaGetParameterBuffer, (8, 16);
    st.v2.u64 [%buffer], {%cell, %depth};
    mov.u64 %kernel, descend;
    st.param.u32 [one], 1;
    st.param.u32 [one + 4], 1;
    st.param.u32 [one + 8], 1;
    call (%digit), cudaLaunchDevice, (%kernel, %buffer, one, one, 0, 0);
}

.visible .entry fill_and_copy(.param .u64 to, .param .u64 from) {
    .reg .b32 %status;
    .reg .b64 %to, %from;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    call (%status), cudaMemsetAsync, (%from, 1, 4, 0);
    call (%status), cudaMemcpyAsync, (%to, %from, 8, 3, 0);
}

.visible .entry count_to_five(.param .u64 cell, .param .u64 handle) {
    .reg .b32 %count;
    .reg .b64 %cell, %handle;
    ld.param.u64 %cell, [cell];
    ld.param.u64 %handle, [handle];
    atom.add.u32 %count, [%cell], 1;
    sub.u32 %count, 4, %count;
    call cudaGraphSetConditional, (%handle, %count);
}

// Stores an aligned block's offset, a table of `a | ~b`, the grid's number, and the day.
.visible .entry ask(.param .u64 cells, .param .u64 alignment) {
    .reg .b32 %r;
    .reg .b64 %cells, %alignment, %d;
    ld.param.u64 %cells, [cells];
    ld.param.u64 %alignment, [alignment];
    call (%d), __cuda_syscall_aligned_malloc, (1, 16);
    call (%d), __cuda_syscall_aligned_malloc, (100, %alignment);
    st.u8 [%d + 99], 0;
    rem.u64 %d, %d, %alignment;
    st.u32 [%cells], %d;
    lop3.b32 %r, 0xff, 0xf0f, 0, 0xf0 | ~0xcc;
    st.u32 [%cells + 4], %r;
    mov.u64 %d, %gridid;
    st.u32 [%cells + 8], %d;
    mov.u64 %d, %globaltimer;
    div.u64 %d, %d, 86400000000000;
    st.u32 [%cells + 12], %d;
}
";

/// Launches one thread of a kernel of two arguments.
fn launch(name: &std::ffi::CStr, arguments: [u64; 2], stream: u64) {
    let function = made!(cuModuleGetFunction(made!(cuModuleLoadData(PTX.as_ptr())), name.as_ptr()));
    let addresses = arguments.each_ref().map(std::ptr::from_ref);
    ok!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, addresses.as_ptr(), 0));
}

#[test]
fn a_kernels_children_end_before_its_stream_goes_on() {
    let _fixture = Fixture::new();
    let cell = upload(&[0]);
    launch(c"descend", [cell, 3], 0);
    launch(c"descend", [cell, 2], 0);
    assert_eq!(download(cell), [32121]);
}

#[test]
fn a_kernels_fills_and_copies_run_in_order() {
    let _fixture = Fixture::new();
    let to = upload(&[0; 2]);
    launch(c"fill_and_copy", [to, upload(&[5, 6])], 0);
    assert_eq!(download(to), [0x0101_0101, 6]);
}

#[test]
fn a_while_node_runs_until_its_condition_is_cleared() {
    let fixture = Fixture::new();
    let cell = upload(&[0]);
    let graph = made!(cuGraphCreate(0));
    let assign = CU_GRAPH_COND_ASSIGN_DEFAULT;
    let handle = made!(cuGraphConditionalHandleCreate(graph, fixture.context, 1, assign));
    let mut parameters = CUgraphNodeParams {
        r#type: CU_GRAPH_NODE_TYPE_CONDITIONAL,
        union: CUgraphNodeParams_union::from_conditional(CUDA_CONDITIONAL_NODE_PARAMS {
            handle,
            r#type: CU_GRAPH_COND_TYPE_WHILE,
            size: 1,
            ..Default::default()
        }),
        ..Default::default()
    };
    made!(cuGraphAddNode(graph, 0, 0, &raw mut parameters));
    // SAFETY: the call has left the address of one handle there.
    let mut body = unsafe { *(parameters.union.conditional().phGraph_out as *const u64) };
    let stream = made!(cuStreamCreate(0));
    ok!(cuStreamBeginCaptureToGraph(stream, body, 0, 0, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch(c"count_to_five", [cell, handle], stream);
    ok!(cuStreamEndCapture(stream, &raw mut body));

    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    for _ in 0..2 {
        ok!(cuMemsetD32_v2(cell, 0, 1));
        ok!(cuGraphLaunch(executable, stream));
        assert_eq!(download(cell), [5]);
    }
}

#[test]
fn a_kernel_has_aligned_memory_a_number_of_its_own_and_the_date() {
    let _fixture = Fixture::new();
    let cells = upload(&[9; 4]);
    let today = || (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 86_400) as u32;
    let first_day = today();
    for grid in 1..=2 {
        launch(c"ask", [cells, 4096], 0);
        let [offset, table, number, day] = download(cells);
        assert_eq!([offset, table, number], [0, 0xffff_f0ff, grid]);
        assert!((first_day..=today()).contains(&day));
    }
}
