//! Each mistake gets its code, and the process lives.

use softwarp_abi::*;

use crate::client::{Fixture, PTX, code, download, launch, made, ok, upload};

#[test]
fn null_pointers() {
    let fixture = Fixture::new();
    let data = upload(&[1, 2, 3, 4]);
    let mut out = 0_u64;
    assert_eq!(code!(cuMemAlloc_v2(0, 16)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemcpyHtoD_v2(data, 0, 16)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemcpyDtoH_v2(0, data, 16)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuModuleLoadData(&raw mut out, 0)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(
        code!(cuModuleGetFunction(&raw mut out, fixture.module, 0)),
        CUDA_ERROR_INVALID_VALUE
    );
    assert_eq!(code!(cuLaunchHostFunc(0, 0, 0)), CUDA_ERROR_INVALID_VALUE);
    let arguments = [0_u64; 2];
    assert_eq!(
        code!(cuLaunchKernel(fixture.scale, 1, 1, 1, 1, 1, 1, 0, 0, arguments.as_ptr(), 0)),
        CUDA_ERROR_INVALID_VALUE
    );
}

#[test]
fn no_function_minds_zeros() {
    let fixture = Fixture::new();
    let names = softwarp_abi::FUNCTION_VERSIONS.lines().filter_map(|line| line.split(' ').next());
    // The primary context belongs to other tests too.
    let names = names.filter(|name| !name.contains("PrimaryCtx"));
    // These take a large struct by value, which on Arm is a pointer that no compiler makes null.
    let takes_struct = |name: &str| cfg!(target_arch = "aarch64") && name.starts_with("cuIpcOpen");
    for name in names.filter(|name| !takes_struct(name)) {
        for name in ["", "_v2", "_v3", "_v4"].map(|version| format!("{name}{version}")) {
            if cuda::address(&name).is_some() {
                assert_ne!(crate::client::call(&name, &[]), CUDA_ERROR_UNKNOWN, "{name} panicked");
                ok!(cuCtxSetCurrent(fixture.context));
            }
        }
    }
    assert_eq!(launch(fixture.scale, upload(&[0; 4]), 2, 0), 0);
}

#[test]
fn stale_and_misplaced_handles() {
    let fixture = Fixture::new();
    let data = upload(&[0; 4]);
    let stream = made!(cuStreamCreate(0));
    let event = made!(cuEventCreate(0));
    assert_eq!(code!(cuStreamSynchronize(event)), CUDA_ERROR_INVALID_HANDLE);
    ok!(cuStreamDestroy_v2(stream));
    ok!(cuEventDestroy_v2(event));
    assert_eq!(code!(cuStreamDestroy_v2(stream)), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(code!(cuEventRecord(event, 0)), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(launch(fixture.scale, data, 2, stream), CUDA_ERROR_INVALID_HANDLE);
    ok!(cuModuleUnload(fixture.module));
    assert_eq!(launch(fixture.scale, data, 2, 0), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(code!(cuModuleUnload(fixture.module)), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(code!(cuCtxSetCurrent(0xdead_beef_u64)), CUDA_ERROR_INVALID_CONTEXT);
}

#[test]
fn a_destroyed_context_takes_its_objects_along() {
    let first = Fixture::new();
    let data = upload(&[0; 4]);
    let stream = made!(cuStreamCreate(0));
    let scale = first.scale;
    let mut serial = 0_u64;
    ok!(cuPointerGetAttribute(&raw mut serial, CU_POINTER_ATTRIBUTE_BUFFER_ID, data));
    drop(first);
    let _second = Fixture::new();
    assert_eq!(code!(cuStreamQuery(stream)), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(launch(scale, data, 1, 0), CUDA_ERROR_INVALID_HANDLE);
    // Another test may have been given the address since.
    let mut now = 0_u64;
    code!(cuPointerGetAttribute(&raw mut now, CU_POINTER_ATTRIBUTE_BUFFER_ID, data));
    assert_ne!(now, serial);
}

#[test]
fn copies_and_frees_that_miss() {
    let fixture = Fixture::new();
    let data = upload(&[1, 2, 3, 4]);
    let words = [9_u32; 5];
    assert_eq!(code!(cuMemcpyHtoD_v2(data, words.as_ptr(), 17)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemcpyHtoD_v2(data, words.as_ptr(), u64::MAX)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemcpy(data + 16, words.as_ptr(), 4)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemsetD32_v2(data, 0, u64::MAX / 2)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemFree_v2(data + 4)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemFreeHost(data)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(code!(cuMemHostRegister_v2(0x1000, 4096, 0)), CUDA_ERROR_INVALID_VALUE);
    let counter = made!(cuModuleGetGlobal_v2(0, fixture.module, c"counter".as_ptr()));
    assert_eq!(code!(cuMemFree_v2(counter)), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(download(data), [1, 2, 3, 4]);
}

/// A fatbin with one uncompressed entry of this kind.
fn fatbin(kind: u8) -> Vec<u8> {
    let text = PTX.to_bytes_with_nul();
    let mut entry = [0; 64];
    entry[0] = kind;
    entry[4] = 64;
    entry[28] = 80;
    entry[8..16].copy_from_slice(&text.len().to_le_bytes());
    [&0x0010_0001_ba55_ed50_u64.to_le_bytes(), &(64 + text.len()).to_le_bytes(), &entry[..], text]
        .concat()
}

#[test]
fn damaged_fatbins() {
    let _fixture = Fixture::new();
    let load = |image: &[u8]| {
        let mut module = 0_u64;
        code!(cuModuleLoadFatBinary(&raw mut module, image.as_ptr()))
    };
    assert_eq!(load(&fatbin(1)), 0);
    assert_eq!(load(&fatbin(2)), CUDA_ERROR_NO_BINARY_FOR_GPU, "only a cubin");
    // The whole's length, the entry's header length and length, and its compression.
    for (at, byte) in [(13, 0x7f), (15, 0xff), (20, 1), (27, 0x7f), (57, 0x80)] {
        let mut image = fatbin(1);
        image[at] = byte;
        assert_eq!(load(&image), CUDA_ERROR_INVALID_IMAGE, "byte {at}");
    }
}

#[test]
fn packed_arguments_may_stop_short_but_not_run_over() {
    let fixture = Fixture::new();
    let packed = [upload(&[5; 4]), 2];
    let launch = |size: u64| {
        let extra = [1, packed.as_ptr() as u64, 2, &raw const size as u64, 0];
        code!(cuLaunchKernel(fixture.scale, 1, 1, 1, 4, 1, 1, 0, 0, 0, extra.as_ptr()))
    };
    assert_eq!(
        [0, 8, 12, 16].map(launch),
        [CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS, CUDA_SUCCESS, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES]
    );
}

#[test]
fn invalid_ptx_fills_the_log() {
    let _fixture = Fixture::new();
    let text = c".version 7.0\n.target sm_80\n.entry k() {\n  frobnicate;\n}";
    let mut log = [0xff_u8; 200];
    let mut module = 0_u64;
    let keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr() as u64, log.len() as u64];
    assert_eq!(
        code!(cuModuleLoadDataEx(
            &raw mut module,
            text.as_ptr(),
            2,
            keys.as_ptr(),
            values.as_mut_ptr()
        )),
        CUDA_ERROR_INVALID_PTX
    );
    let log = std::ffi::CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
    assert!(log.contains(":4:") && log.contains("frobnicate"), "{log}");
}

#[test]
fn a_fault_sticks_to_its_own_context() {
    let healthy = Fixture::new();
    let failing = Fixture::new();
    assert_eq!(launch(failing.scale, 0, 1, 0), 0);
    assert_eq!(code!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(code!(cuStreamSynchronize(0)), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(launch(failing.scale, 0, 1, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
    drop(failing);
    let data = upload(&[1, 2, 3, 4]);
    assert_eq!(launch(healthy.scale, data, 3, 0), 0);
    assert_eq!(download(data), [3, 6, 9, 12]);
}
