//! `cudaDeviceProp`, which is the device's attributes in one structure.

use crate::abi::prelude::*;
use crate::driver::{attribute, device};

pub(crate) fn of(device: i32) -> Result<cudaDeviceProp> {
    let int = |which| attribute::get(which, device);
    let unsigned = |which| int(which).map(|value| value as u32);
    let size = |which| int(which).map(|value| value as u64);
    let mut properties = cudaDeviceProp {
        uuid: device::uuid(device)?,
        totalGlobalMem: runtime()?.memory().capacity(),
        sharedMemPerBlock: size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        regsPerBlock: int(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        warpSize: int(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        memPitch: size(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?,
        maxThreadsPerBlock: int(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        maxThreadsDim: [
            int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            int(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        maxGridSize: [
            int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            int(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        totalConstMem: size(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY)?,
        major: int(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        minor: int(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        textureAlignment: size(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?,
        texturePitchAlignment: size(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?,
        multiProcessorCount: int(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        integrated: int(CU_DEVICE_ATTRIBUTE_INTEGRATED)?,
        canMapHostMemory: int(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)?,
        maxTexture1D: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH)?,
        maxTexture1DMipmap: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH)?,
        maxTexture2D: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT)?,
        ],
        maxTexture2DMipmap: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT)?,
        ],
        maxTexture2DLinear: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH)?,
        ],
        maxTexture2DGather: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT)?,
        ],
        maxTexture3D: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH)?,
        ],
        maxTexture3DAlt: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE)?,
        ],
        maxTextureCubemap: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH)?,
        maxTexture1DLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS)?,
        ],
        maxTexture2DLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS)?,
        ],
        maxTextureCubemapLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS)?,
        ],
        maxSurface1D: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH)?,
        maxSurface2D: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT)?,
        ],
        maxSurface3D: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH)?,
        ],
        maxSurface1DLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_LAYERS)?,
        ],
        maxSurface2DLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_HEIGHT)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_LAYERS)?,
        ],
        maxSurfaceCubemap: int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_WIDTH)?,
        maxSurfaceCubemapLayered: [
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH)?,
            int(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS)?,
        ],
        surfaceAlignment: size(CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT)?,
        concurrentKernels: int(CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS)?,
        ECCEnabled: int(CU_DEVICE_ATTRIBUTE_ECC_ENABLED)?,
        pciBusID: int(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        pciDeviceID: int(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
        pciDomainID: int(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        tccDriver: int(CU_DEVICE_ATTRIBUTE_TCC_DRIVER)?,
        asyncEngineCount: int(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?,
        unifiedAddressing: int(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)?,
        memoryBusWidth: int(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        l2CacheSize: int(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        persistingL2CacheMaxSize: int(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE)?,
        maxThreadsPerMultiProcessor: int(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        streamPrioritiesSupported: int(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)?,
        globalL1CacheSupported: int(CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED)?,
        localL1CacheSupported: int(CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED)?,
        sharedMemPerMultiprocessor: size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        regsPerMultiprocessor: int(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        managedMemory: int(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)?,
        isMultiGpuBoard: int(CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD)?,
        multiGpuBoardGroupID: int(CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID)?,
        hostNativeAtomicSupported: int(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)?,
        pageableMemoryAccess: int(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)?,
        concurrentManagedAccess: int(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?,
        computePreemptionSupported: int(CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED)?,
        canUseHostPointerForRegisteredMem: int(
            CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        )?,
        cooperativeLaunch: int(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?,
        sharedMemPerBlockOptin: size(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        pageableMemoryAccessUsesHostPageTables: int(
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
        )?,
        directManagedMemAccessFromHost: int(
            CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
        )?,
        maxBlocksPerMultiProcessor: int(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        accessPolicyMaxWindowSize: int(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE)?,
        reservedSharedMemPerBlock: size(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)?,
        hostRegisterSupported: int(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)?,
        sparseCudaArraySupported: int(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED)?,
        hostRegisterReadOnlySupported: int(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)?,
        timelineSemaphoreInteropSupported: int(
            CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
        )?,
        memoryPoolsSupported: int(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?,
        gpuDirectRDMASupported: int(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)?,
        gpuDirectRDMAFlushWritesOptions: unsigned(
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS,
        )?,
        gpuDirectRDMAWritesOrdering: int(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)?,
        memoryPoolSupportedHandleTypes: unsigned(
            CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
        )?,
        deferredMappingCudaArraySupported: int(
            CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
        )?,
        ipcEventSupported: int(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)?,
        clusterLaunch: int(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?,
        unifiedFunctionPointers: int(CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS)?,
        deviceNumaConfig: int(CU_DEVICE_ATTRIBUTE_NUMA_CONFIG)?,
        deviceNumaId: int(CU_DEVICE_ATTRIBUTE_NUMA_ID)?,
        mpsEnabled: int(CU_DEVICE_ATTRIBUTE_MPS_ENABLED)?,
        hostNumaId: int(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?,
        gpuPciDeviceID: unsigned(CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID)?,
        gpuPciSubsystemID: unsigned(CU_DEVICE_ATTRIBUTE_GPU_PCI_SUBSYSTEM_ID)?,
        hostNumaMultinodeIpcSupported: int(CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED)?,
        ..cudaDeviceProp::default()
    };
    properties.name[..device::NAME.len()].copy_from_slice(device::NAME.as_bytes());
    Ok(properties)
}
