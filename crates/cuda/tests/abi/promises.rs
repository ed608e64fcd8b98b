//! What NVIDIA's headers promise of calls that are easy to get nearly right.

use std::ffi::{CStr, c_char};

use softwarp_abi::*;

use crate::client::{Fixture, PTX, code, download, launch, made, ok, upload};

/// Holds a stream until the host writes a word.
struct Gate(u64);

impl Gate {
    fn hold(stream: u64) -> Self {
        let gate = Self(made!(cuMemAllocHost_v2(4)));
        gate.write(0);
        ok!(cuStreamWaitValue32_v2(stream, gate.0, 1, CU_STREAM_WAIT_VALUE_EQ));
        gate
    }

    fn write(&self, value: u32) {
        // SAFETY: it is a word of pinned memory.
        unsafe { (self.0 as *mut u32).write_volatile(value) };
    }

    fn open(self) {
        self.write(1);
    }
}

/// A global capture would forbid other tests to allocate.
fn capture(stream: u64, body: impl FnOnce()) -> u64 {
    let mut graph = 0_u64;
    ok!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    body();
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    graph
}

#[test]
fn a_copy_within_the_device_and_freeing_pool_memory_do_not_wait() {
    let _fixture = Fixture::new();
    let data = upload(&[0]);
    let pooled = made!(cuMemAllocAsync(4, 0));
    let gate = Gate::hold(0);
    ok!(cuMemsetD32Async(pooled, 7, 1, 0));
    ok!(cuMemcpyDtoD_v2(data, pooled, 4));
    ok!(cuMemFree_v2(pooled));
    assert_eq!(code!(cuStreamQuery(0)), CUDA_ERROR_NOT_READY);
    gate.open();
    assert_eq!(download(data), [7]);
}

#[test]
fn a_batch_reads_each_source_when_its_attributes_say() {
    let _fixture = Fixture::new();
    let data = upload(&[0; 2]);
    let stream = made!(cuStreamCreate(CU_STREAM_NON_BLOCKING));
    let mut sources = [1_u32, 2];
    let source = sources.as_mut_ptr() as u64;
    let attributes =
        [CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM]
            .map(|order| CUmemcpyAttributes { srcAccessOrder: order, ..Default::default() });
    let batch = |second_size: u64, failed: *mut u64| {
        let to = [data, data + 4];
        let from = [source, source + 4];
        let sizes = [4, second_size];
        let starts = [0_u64, 1];
        let arrays = [&to, &from, &sizes, &starts].map(|array| array.as_ptr());
        let [to, from, sizes, starts] = arrays;
        code!(cuMemcpyBatchAsync(
            to,
            from,
            sizes,
            2,
            attributes.as_ptr(),
            starts,
            2,
            failed,
            stream
        ))
    };

    let mut failed = 0;
    assert_eq!(batch(8, &raw mut failed), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(failed, 1);
    let gate = Gate::hold(stream);
    assert_eq!(batch(4, &raw mut failed), CUDA_SUCCESS);
    // SAFETY: the address is that of `sources`, and the stream is not reading it.
    unsafe { (source as *mut [u32; 2]).write_volatile([10, 20]) };
    gate.open();
    ok!(cuStreamSynchronize(stream));
    assert_eq!(download(data), [1, 20]);
}

#[test]
fn calls_that_a_graph_would_not_repeat_invalidate_a_capture() {
    let _fixture = Fixture::new();
    let stream = made!(cuStreamCreate(CU_STREAM_NON_BLOCKING));
    let other = made!(cuStreamCreate(CU_STREAM_NON_BLOCKING));
    let event = made!(cuEventCreate(0));
    ok!(cuEventRecord(event, other));
    let calls = [
        ("cuEventQuery", event),
        ("cuEventSynchronize", event),
        ("cuStreamQuery", other),
        ("cuStreamSynchronize", other),
    ];
    for (name, handle) in calls {
        ok!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        assert_eq!(crate::client::call(name, &[handle]), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(code!(cuStreamEndCapture(stream, 0)), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

        ok!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
        assert_eq!(crate::client::call(name, &[handle]), CUDA_SUCCESS);
        ok!(cuStreamEndCapture(stream, 0));
    }
    let refused = CUDA_ERROR_ILLEGAL_STATE;
    assert_eq!(code!(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL)), refused);
    assert_eq!(code!(cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_EXTERNAL)), refused);
}

#[test]
fn what_a_graph_allocates_lasts_until_it_is_freed() {
    let _fixture = Fixture::new();
    let stream = made!(cuStreamCreate(0));
    let mut address = 0;
    let graph = capture(stream, || {
        address = made!(cuMemAllocAsync(4, stream));
        ok!(cuMemsetD32Async(address, 7, 1, stream));
    });
    let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
    let mut out = 0_u64;
    assert_eq!(
        code!(cuGraphInstantiateWithFlags(&raw mut out, graph, 0)),
        CUDA_ERROR_NOT_SUPPORTED
    );
    assert_eq!(code!(cuGraphClone(&raw mut out, graph)), CUDA_ERROR_NOT_SUPPORTED);

    ok!(cuGraphLaunch(executable, stream));
    assert_eq!(code!(cuGraphLaunch(executable, stream)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemFreeAsync(address, stream));
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuGraphExecDestroy(executable));

    let flags = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let executable = made!(cuGraphInstantiateWithFlags(graph, flags));
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuGraphExecDestroy(executable));
    ok!(cuGraphDestroy(graph));
    assert_eq!(download(address), [7]);
    ok!(cuMemFree_v2(address));
}

#[test]
fn a_graphs_allocations_share_memory_only_if_their_lives_are_apart() {
    let _fixture = Fixture::new();
    let stream = made!(cuStreamCreate(0));
    let graph = capture(stream, || {
        let first = made!(cuMemAllocAsync(4096, stream));
        let overlapping = made!(cuMemAllocAsync(4096, stream));
        assert_ne!(overlapping, first);
        ok!(cuMemFreeAsync(first, stream));
        assert_ne!(made!(cuMemAllocAsync(8192, stream)), first);
        assert_eq!(made!(cuMemAllocAsync(1024, stream)), first);
        assert_ne!(made!(cuMemAllocAsync(1024, stream)), first);
    });
    ok!(cuGraphDestroy(graph));
}

#[test]
fn a_kernel_node_lends_its_arguments_and_keeps_its_hints() {
    let fixture = Fixture::new();
    let data = upload(&[0; 4]);
    let stream = made!(cuStreamCreate(0));
    let graph = capture(stream, || assert_eq!(launch(fixture.scale, data, 2, stream), 0));
    let mut node = 0_u64;
    ok!(cuGraphGetNodes(graph, &raw mut node, [1_u64].as_mut_ptr()));
    let lent_arguments = || {
        let mut params = CUDA_KERNEL_NODE_PARAMS_v2::default();
        ok!(cuGraphKernelNodeGetParams_v2(node, &raw mut params));
        params.kernelParams
    };
    let first = lent_arguments();
    assert_eq!(lent_arguments(), first);
    // SAFETY: the node lends the address of each argument, and the first is a pointer.
    assert_eq!(unsafe { **(first as *const *const u64) }, data);

    ok!(cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, [-1_i32].as_ptr()));
    let mut value = [9_i32; 2];
    ok!(cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, value.as_mut_ptr()));
    assert_eq!(value, [-1, 9], "only the union's member is written");
}

#[test]
fn only_the_mapped_part_of_a_reserved_range_is_memory() {
    const GRANULE: u64 = 2 << 20;
    let _fixture = Fixture::new();
    let properties = CUmemAllocationProp {
        r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
        location: CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 },
        ..Default::default()
    };
    let base = made!(cuMemAddressReserve(3 * GRANULE, 0, 0, 0));
    let mapped = base + GRANULE;
    ok!(cuMemMap(mapped, GRANULE, 0, made!(cuMemCreate(GRANULE, &raw const properties, 0)), 0));

    let mut size = 0_u64;
    assert_eq!(made!(cuMemGetAddressRange_v2(&raw mut size, mapped + 8)), mapped);
    assert_eq!(size, GRANULE);
    assert_eq!(made!(cuPointerGetAttribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, mapped)), base);
    let read = |address: u64| code!(cuMemcpyDtoH_v2([0_u64].as_mut_ptr(), address, 8));
    assert_eq!(read(mapped), CUDA_SUCCESS);
    assert_eq!(read(base), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(read(mapped + GRANULE - 4), CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn a_reset_spares_a_context_that_the_program_created() {
    let _fixture = Fixture::new();
    ok!(cudaSetDevice(0));
    let primary = made!(cuCtxGetCurrent());
    let data = upload(&[7]);
    let _created = Fixture::new();
    ok!(cudaDeviceReset());
    ok!(cuCtxPushCurrent_v2(primary));
    assert_eq!(download(data), [7]);
    ok!(cuCtxPopCurrent_v2(0));
}

#[test]
fn a_volume_with_no_pitches_is_packed() {
    let _fixture = Fixture::new();
    let source: [u32; 8] = std::array::from_fn(|index| index as u32);
    let data = upload(&[0; 8]);
    let copy = CUDA_MEMCPY3D {
        srcMemoryType: CU_MEMORYTYPE_HOST,
        srcHost: source.as_ptr() as u64,
        dstMemoryType: CU_MEMORYTYPE_DEVICE,
        dstDevice: data,
        WidthInBytes: 8,
        Height: 2,
        Depth: 2,
        ..Default::default()
    };
    ok!(cuMemcpy3D_v2(&raw const copy));
    assert_eq!(download(data), source);
}

#[test]
fn a_clean_load_leaves_an_empty_log_and_a_plain_variable_is_not_managed() {
    let _fixture = Fixture::new();
    let mut log = [b'x'; 64];
    let keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr() as u64, 64];
    let library = made!(cuLibraryLoadData(PTX.as_ptr(), keys.as_ptr(), values.as_mut_ptr(), 2));
    assert_eq!((log[0], values[1]), (0, 0));
    ok!(cuLibraryGetGlobal(0, 0, library, c"counter".as_ptr()));
    assert_eq!(
        code!(cuLibraryGetManaged(0, 0, library, c"counter".as_ptr())),
        CUDA_ERROR_NOT_FOUND
    );
}

#[test]
fn error_strings_hold_the_phrases_that_scripts_match() {
    let phrases = [
        (CUDA_ERROR_DEINITIALIZED, "shutting down"),
        (CUDA_ERROR_NO_DEVICE, "no CUDA-capable device"),
        (CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available"),
        (CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access"),
        (CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested"),
        (CUDA_ERROR_ASSERT, "device-side assert triggered"),
        (CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ];
    for (code, phrase) in phrases {
        let mut text: *const c_char = std::ptr::null();
        ok!(cuGetErrorString(code, &raw mut text));
        // SAFETY: the call has stored a static C string.
        assert!(unsafe { CStr::from_ptr(text) }.to_string_lossy().contains(phrase), "{phrase}");
    }
}

const LIBRARY: &std::ffi::CStr = c"
.version 7.8
.target sm_80
.address_size 64
.extern .const .align 4 .b8 undefined[16];
.visible .global .attribute(.managed) .u32 managed = 5;
.visible .entry k() { .reg .b32 %r; ld.const.u32 %r, [undefined]; }
";

#[test]
fn a_kernels_attribute_reaches_every_context_but_yields_to_a_functions() {
    const SHARED: u32 = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    let _first = Fixture::new();
    let library = made!(cuLibraryLoadData(LIBRARY.as_ptr(), 0, 0, 0, 0, 0, 0));
    let kernel = made!(cuLibraryGetKernel(library, c"k".as_ptr()));
    let earlier = made!(cuKernelGetFunction(kernel));
    let _second = Fixture::new();
    let own = made!(cuKernelGetFunction(kernel));
    ok!(cuFuncSetAttribute(own, SHARED, 100));
    ok!(cuKernelSetAttribute(SHARED, 60_000, kernel, 0));
    let _third = Fixture::new();
    let later = made!(cuKernelGetFunction(kernel));
    let shared = |function: u64| made!(cuFuncGetAttribute(SHARED, function));
    assert_eq!([earlier, own, later].map(shared), [60_000, 100, 60_000]);
}

#[test]
fn a_librarys_managed_variable_is_one_for_all_contexts_and_outlasts_them() {
    let first = Fixture::new();
    let library = made!(cuLibraryLoadData(LIBRARY.as_ptr(), 0, 0, 0, 0, 0, 0));
    let find = || made!(cuLibraryGetManaged(0, library, c"managed".as_ptr()));
    let address = find();
    ok!(cuMemsetD32_v2(address, 6, 1));
    ok!(cuCtxSynchronize());
    let second = Fixture::new();
    assert_eq!((find(), download(address)), (address, [6]));
    drop((second, first));
    let _third = Fixture::new();
    assert_eq!((find(), download(address)), (address, [6]));
}

#[test]
fn a_reservation_may_dwarf_the_device() {
    let _fixture = Fixture::new();
    let size = 1_u64 << 40;
    let address = made!(cuMemAddressReserve(size, 0, 0, 0));
    ok!(cuMemAddressFree(address, size));
}

#[test]
fn memory_that_is_exported_by_descriptor_is_the_same_when_imported() {
    const SIZE: u64 = 2 << 20;
    const DESCRIPTOR: u32 = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    let _fixture = Fixture::new();
    let properties = CUmemAllocationProp {
        r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: DESCRIPTOR,
        location: CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 },
        ..Default::default()
    };
    let original = made!(cuMemCreate(SIZE, &raw const properties, 0));
    let descriptor = made!(cuMemExportToShareableHandle(original, DESCRIPTOR, 0));
    let imported = made!(cuMemImportFromShareableHandle(descriptor, DESCRIPTOR));
    let address = made!(cuMemAddressReserve(2 * SIZE, 0, 0, 0));
    ok!(cuMemMap(address, SIZE, 0, original, 0));
    ok!(cuMemMap(address + SIZE, SIZE, 0, imported, 0));
    ok!(cuMemsetD32_v2(address, 7, 1));
    assert_eq!(download(address + SIZE), [7]);
    let mut other = 0_u64;
    let standard_error = code!(cuMemImportFromShareableHandle(&raw mut other, 2, DESCRIPTOR));
    assert_eq!(standard_error, CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn a_graph_is_drawn_and_its_memory_is_counted() {
    let fixture = Fixture::new();
    let stream = made!(cuStreamCreate(1));
    let mut graph = 0_u64;
    ok!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    let scratch = made!(cuMemAllocAsync(1 << 20, stream));
    assert_eq!(launch(fixture.scale, scratch, 2, stream), 0);
    ok!(cuMemFreeAsync(scratch, stream));
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    ok!(cuGraphLaunch(made!(cuGraphInstantiateWithFlags(graph, 0)), stream));
    let mut used = 0_u64;
    ok!(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &raw mut used));
    assert!(used >= 1 << 20);

    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/graph.dot\0");
    ok!(cuGraphDebugDotPrint(graph, path.as_ptr(), 0));
    let text = std::fs::read_to_string(path.trim_end_matches('\0')).unwrap();
    assert!(text.contains("KERNEL\\nscale") && text.matches(" -> ").count() == 2, "{text}");
    let nowhere = code!(cuGraphDebugDotPrint(graph, c"/no/such/folder/g".as_ptr(), 0));
    assert_eq!(nowhere, CUDA_ERROR_OPERATING_SYSTEM);
}
