//! `cudaDeviceProp`, read as a C program would read it.

use softwarp_abi::*;

use crate::client::{Fixture, code, made, ok};

const SIZE: usize = 1008;

/// The offset and size that a C compiler gives each number in the structure, and its attribute.
const FIELDS: &[(usize, usize, u32)] = &[
    (296, 8, cudaDevAttrMaxSharedMemoryPerBlock),
    (304, 4, cudaDevAttrMaxRegistersPerBlock),
    (308, 4, cudaDevAttrWarpSize),
    (312, 8, cudaDevAttrMaxPitch),
    (320, 4, cudaDevAttrMaxThreadsPerBlock),
    (324, 4, cudaDevAttrMaxBlockDimX),
    (328, 4, cudaDevAttrMaxBlockDimY),
    (332, 4, cudaDevAttrMaxBlockDimZ),
    (336, 4, cudaDevAttrMaxGridDimX),
    (340, 4, cudaDevAttrMaxGridDimY),
    (344, 4, cudaDevAttrMaxGridDimZ),
    (352, 8, cudaDevAttrTotalConstantMemory),
    (360, 4, cudaDevAttrComputeCapabilityMajor),
    (364, 4, cudaDevAttrComputeCapabilityMinor),
    (368, 8, cudaDevAttrTextureAlignment),
    (376, 8, cudaDevAttrTexturePitchAlignment),
    (384, 4, cudaDevAttrMultiProcessorCount),
    (388, 4, cudaDevAttrIntegrated),
    (392, 4, cudaDevAttrCanMapHostMemory),
    (396, 4, cudaDevAttrMaxTexture1DWidth),
    (400, 4, cudaDevAttrMaxTexture1DMipmappedWidth),
    (404, 4, cudaDevAttrMaxTexture2DWidth),
    (408, 4, cudaDevAttrMaxTexture2DHeight),
    (412, 4, cudaDevAttrMaxTexture2DMipmappedWidth),
    (416, 4, cudaDevAttrMaxTexture2DMipmappedHeight),
    (420, 4, cudaDevAttrMaxTexture2DLinearWidth),
    (424, 4, cudaDevAttrMaxTexture2DLinearHeight),
    (428, 4, cudaDevAttrMaxTexture2DLinearPitch),
    (432, 4, cudaDevAttrMaxTexture2DGatherWidth),
    (436, 4, cudaDevAttrMaxTexture2DGatherHeight),
    (440, 4, cudaDevAttrMaxTexture3DWidth),
    (444, 4, cudaDevAttrMaxTexture3DHeight),
    (448, 4, cudaDevAttrMaxTexture3DDepth),
    (452, 4, cudaDevAttrMaxTexture3DWidthAlt),
    (456, 4, cudaDevAttrMaxTexture3DHeightAlt),
    (460, 4, cudaDevAttrMaxTexture3DDepthAlt),
    (464, 4, cudaDevAttrMaxTextureCubemapWidth),
    (468, 4, cudaDevAttrMaxTexture1DLayeredWidth),
    (472, 4, cudaDevAttrMaxTexture1DLayeredLayers),
    (476, 4, cudaDevAttrMaxTexture2DLayeredWidth),
    (480, 4, cudaDevAttrMaxTexture2DLayeredHeight),
    (484, 4, cudaDevAttrMaxTexture2DLayeredLayers),
    (488, 4, cudaDevAttrMaxTextureCubemapLayeredWidth),
    (492, 4, cudaDevAttrMaxTextureCubemapLayeredLayers),
    (496, 4, cudaDevAttrMaxSurface1DWidth),
    (500, 4, cudaDevAttrMaxSurface2DWidth),
    (504, 4, cudaDevAttrMaxSurface2DHeight),
    (508, 4, cudaDevAttrMaxSurface3DWidth),
    (512, 4, cudaDevAttrMaxSurface3DHeight),
    (516, 4, cudaDevAttrMaxSurface3DDepth),
    (520, 4, cudaDevAttrMaxSurface1DLayeredWidth),
    (524, 4, cudaDevAttrMaxSurface1DLayeredLayers),
    (528, 4, cudaDevAttrMaxSurface2DLayeredWidth),
    (532, 4, cudaDevAttrMaxSurface2DLayeredHeight),
    (536, 4, cudaDevAttrMaxSurface2DLayeredLayers),
    (540, 4, cudaDevAttrMaxSurfaceCubemapWidth),
    (544, 4, cudaDevAttrMaxSurfaceCubemapLayeredWidth),
    (548, 4, cudaDevAttrMaxSurfaceCubemapLayeredLayers),
    (552, 8, cudaDevAttrSurfaceAlignment),
    (560, 4, cudaDevAttrConcurrentKernels),
    (564, 4, cudaDevAttrEccEnabled),
    (568, 4, cudaDevAttrPciBusId),
    (572, 4, cudaDevAttrPciDeviceId),
    (576, 4, cudaDevAttrPciDomainId),
    (580, 4, cudaDevAttrTccDriver),
    (584, 4, cudaDevAttrAsyncEngineCount),
    (588, 4, cudaDevAttrUnifiedAddressing),
    (592, 4, cudaDevAttrGlobalMemoryBusWidth),
    (596, 4, cudaDevAttrL2CacheSize),
    (600, 4, cudaDevAttrMaxPersistingL2CacheSize),
    (604, 4, cudaDevAttrMaxThreadsPerMultiProcessor),
    (608, 4, cudaDevAttrStreamPrioritiesSupported),
    (612, 4, cudaDevAttrGlobalL1CacheSupported),
    (616, 4, cudaDevAttrLocalL1CacheSupported),
    (624, 8, cudaDevAttrMaxSharedMemoryPerMultiprocessor),
    (632, 4, cudaDevAttrMaxRegistersPerMultiprocessor),
    (636, 4, cudaDevAttrManagedMemory),
    (640, 4, cudaDevAttrIsMultiGpuBoard),
    (644, 4, cudaDevAttrMultiGpuBoardGroupID),
    (648, 4, cudaDevAttrHostNativeAtomicSupported),
    (652, 4, cudaDevAttrPageableMemoryAccess),
    (656, 4, cudaDevAttrConcurrentManagedAccess),
    (660, 4, cudaDevAttrComputePreemptionSupported),
    (664, 4, cudaDevAttrCanUseHostPointerForRegisteredMem),
    (668, 4, cudaDevAttrCooperativeLaunch),
    (672, 8, cudaDevAttrMaxSharedMemoryPerBlockOptin),
    (680, 4, cudaDevAttrPageableMemoryAccessUsesHostPageTables),
    (684, 4, cudaDevAttrDirectManagedMemAccessFromHost),
    (688, 4, cudaDevAttrMaxBlocksPerMultiprocessor),
    (692, 4, cudaDevAttrMaxAccessPolicyWindowSize),
    (696, 8, cudaDevAttrReservedSharedMemoryPerBlock),
    (704, 4, cudaDevAttrHostRegisterSupported),
    (708, 4, cudaDevAttrSparseCudaArraySupported),
    (712, 4, cudaDevAttrHostRegisterReadOnlySupported),
    (716, 4, cudaDevAttrTimelineSemaphoreInteropSupported),
    (720, 4, cudaDevAttrMemoryPoolsSupported),
    (724, 4, cudaDevAttrGPUDirectRDMASupported),
    (728, 4, cudaDevAttrGPUDirectRDMAFlushWritesOptions),
    (732, 4, cudaDevAttrGPUDirectRDMAWritesOrdering),
    (736, 4, cudaDevAttrMemoryPoolSupportedHandleTypes),
    (740, 4, cudaDevAttrDeferredMappingCudaArraySupported),
    (744, 4, cudaDevAttrIpcEventSupport),
    (748, 4, cudaDevAttrClusterLaunch),
    (752, 4, cudaDevAttrReserved129),
    (756, 4, cudaDevAttrNumaConfig),
    (760, 4, cudaDevAttrNumaId),
    (764, 4, cudaDevAttrMpsEnabled),
    (768, 4, cudaDevAttrHostNumaId),
    (772, 4, cudaDevAttrGpuPciDeviceId),
    (776, 4, cudaDevAttrGpuPciSubsystemId),
    (780, 4, cudaDevAttrHostNumaMultinodeIpcSupported),
];

#[test]
fn properties_lie_where_the_header_puts_them() {
    const UNTOUCHED: u8 = 0xaa;
    let mut found = [UNTOUCHED; SIZE + 8];
    ok!(cudaGetDeviceProperties(found.as_mut_ptr(), 0));

    // Every byte is accounted for: what is no field below must be zero, and nothing may follow.
    let mut expected = [0; SIZE + 8];
    expected[SIZE..].fill(UNTOUCHED);
    ok!(cuDeviceGetName(expected.as_mut_ptr(), 256, 0));
    ok!(cuDeviceGetUuid(expected[256..].as_mut_ptr(), 0));
    ok!(cuDeviceTotalMem_v2(expected[288..].as_mut_ptr(), 0));
    for &(offset, size, attribute) in FIELDS {
        let value = made!(cudaDeviceGetAttribute(attribute, 0));
        expected[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    for offset in (0..found.len()).step_by(4) {
        assert_eq!(found[offset..][..4], expected[offset..][..4], "at offset {offset}");
    }
}

#[test]
fn a_kernel_may_opt_in_to_an_h100s_shared_memory_though_less_is_reported() {
    const H100_BYTES: u32 = 227 << 10;
    let fixture = Fixture::new();
    let reported = made!(cudaDeviceGetAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    assert_eq!(reported, 163 << 10);

    let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    let opt_in = |bytes: u32| code!(cuFuncSetAttribute(fixture.scale, attribute, bytes));
    assert_eq!(opt_in(H100_BYTES + 1), CUDA_ERROR_INVALID_VALUE);
    assert_eq!(opt_in(H100_BYTES), CUDA_SUCCESS);
    let blocks = made!(cuOccupancyMaxActiveBlocksPerMultiprocessor(fixture.scale, 32, H100_BYTES));
    assert_eq!(blocks, 1);
}
