//! The kinds of memory beyond `cuMemAlloc`.

use softwarp_abi::*;

use crate::client::{Fixture, code, download, launch, made, ok, upload};

#[test]
fn kernels_reach_managed_and_registered_memory() {
    let fixture = Fixture::new();
    let managed = made!(cuMemAllocManaged(16, 1));
    ok!(cuMemsetD32_v2(managed, 7, 4));
    let mut own = Box::new([1_u32, 2, 3, 4]);
    ok!(cuMemHostRegister_v2(own.as_mut_ptr(), 16, 0));
    assert_eq!(
        launch(fixture.scale, managed, 2, 0) + launch(fixture.scale, own.as_mut_ptr() as u64, 5, 0),
        0
    );
    ok!(cuMemHostUnregister(own.as_mut_ptr()));
    assert_eq!((download(managed), *own), ([14; 4], [5, 10, 15, 20]));
    assert_eq!(made!(cuPointerGetAttribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, managed)), 1);
}

#[test]
fn mapped_memory_may_have_two_addresses_and_outlives_both() {
    const GRANULE: u64 = 2 << 20;
    let fixture = Fixture::new();
    let properties = [1_u32, 0, 1, 0, 0, 0, 0, 0];
    let range = made!(cuMemAddressReserve(2 * GRANULE, 0, 0, 0));
    let memory = made!(cuMemCreate(GRANULE, properties.as_ptr(), 0));
    ok!(cuMemMap(range, GRANULE, 0, memory, 0));
    ok!(cuMemMap(range + GRANULE, GRANULE, 0, memory, 0));
    assert_eq!(code!(cuMemMap(range, GRANULE, 0, memory, 0)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemSetAccess(range, 2 * GRANULE, [1_u32, 0, 3].as_ptr(), 1));
    ok!(cuMemsetD32_v2(range, 3, 4));
    assert_eq!(launch(fixture.scale, range + GRANULE, 3, 0), 0);
    assert_eq!(code!(cuMemAddressFree(range, 2 * GRANULE)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemUnmap(range, 2 * GRANULE));
    ok!(cuMemMap(range, GRANULE, 0, memory, 0));
    ok!(cuMemRelease(memory));
    assert_eq!(download(range), [9; 4]);
    ok!(cuMemUnmap(range, GRANULE));
    ok!(cuMemAddressFree(range, 2 * GRANULE));
}

#[test]
fn a_large_arena_starts_at_a_page_and_a_reservation_takes_no_memory() {
    let _fixture = Fixture::new();
    for size in [3_710_976, 3_715_072, 3_719_168] {
        assert_eq!(made!(cuMemAlloc_v2(size)) % 4096, 0);
    }
    // Under a limit on address space there may be no room.
    let size = 2 * made!(cuDeviceTotalMem_v2(0)).next_multiple_of(2 << 20);
    let mut range = 0_u64;
    if code!(cuMemAddressReserve(&raw mut range, size, 0, 0, 0)) == 0 {
        assert!(made!(cuMemGetInfo_v2(0)) > 0);
        ok!(cuMemAddressFree(range, size));
    }
}

#[test]
fn a_pool_counts_and_limits_what_is_in_use() {
    let fixture = Fixture::new();
    let mut properties = [0_u32; 22];
    properties[0] = 1;
    properties[2] = 1;
    properties[6] = 1024;
    let pool = made!(cuMemPoolCreate(properties.as_ptr()));
    let stream = made!(cuStreamCreate(0));
    let used = || {
        let mut bytes = 0_u64;
        ok!(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &raw mut bytes));
        bytes
    };
    let first = made!(cuMemAllocFromPoolAsync(1000, pool, stream));
    let mut second = 0_u64;
    assert_eq!(
        code!(cuMemAllocFromPoolAsync(&raw mut second, 1000, pool, stream)),
        CUDA_ERROR_OUT_OF_MEMORY
    );
    assert_eq!(launch(fixture.scale, first, 1, stream), 0);
    ok!(cuMemFreeAsync(first, stream));
    ok!(cuMemAllocFromPoolAsync(&raw mut second, 600, pool, stream));
    assert_eq!(used(), 600);
    ok!(cuMemFree_v2(second));
    assert_eq!(used(), 0);
}

#[test]
fn an_array_is_addressed_by_rows() {
    let _fixture = Fixture::new();
    // Two by two 32-bit integers.
    let array = made!(cuArrayCreate_v2([2_u64, 2, 3 | 1 << 32].as_ptr()));
    ok!(cuMemcpyHtoA_v2(array, 0, [1_u32, 2, 3, 4].as_ptr(), 16));
    let out = upload(&[0; 2]);
    let mut column = [4, 0, 3, 0, 0, array, 0, 0, 0, 2, 0, out, 0, 4, 4, 2];
    ok!(cuMemcpy2D_v2(column.as_ptr()));
    assert_eq!(download(out), [2, 4]);
    column[1] = 1;
    assert_eq!(code!(cuMemcpy2D_v2(column.as_ptr())), CUDA_ERROR_INVALID_VALUE);
}
