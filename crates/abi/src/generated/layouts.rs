// Written by generate.py. Do not edit.

structure! {
    CUDA_ARRAY3D_DESCRIPTOR, size 40, align 8;
    0 => Width: u64,
    8 => Height: u64,
    16 => Depth: u64,
    24 => Format: u32,
    28 => NumChannels: u32,
    32 => Flags: u32,
    36 => _padding36: [u8; 4],
}

structure! {
    CUDA_ARRAY_DESCRIPTOR, size 24, align 8;
    0 => Width: u64,
    8 => Height: u64,
    16 => Format: u32,
    20 => NumChannels: u32,
}

structure! {
    CUDA_BATCH_MEM_OP_NODE_PARAMS_v2, size 32, align 8;
    0 => ctx: u64,
    8 => count: u32,
    12 => _padding12: [u8; 4],
    16 => paramArray: u64,
    24 => flags: u32,
    28 => _padding28: [u8; 4],
}

structure! {
    CUDA_CHILD_GRAPH_NODE_PARAMS, size 16, align 8;
    0 => graph: u64,
    8 => ownership: u32,
    12 => _padding12: [u8; 4],
}

structure! {
    CUDA_CONDITIONAL_NODE_PARAMS, size 32, align 8;
    0 => handle: u64,
    8 => r#type: u32,
    12 => size: u32,
    16 => phGraph_out: u64,
    24 => ctx: u64,
}

structure! {
    CUDA_EVENT_RECORD_NODE_PARAMS, size 8, align 8;
    0 => event: u64,
}

structure! {
    CUDA_EVENT_WAIT_NODE_PARAMS, size 8, align 8;
    0 => event: u64,
}

structure! {
    CUDA_EXT_SEM_SIGNAL_NODE_PARAMS_v2, size 24, align 8;
    0 => extSemArray: u64,
    8 => paramsArray: u64,
    16 => numExtSems: u32,
    20 => _padding20: [u8; 4],
}

structure! {
    CUDA_EXT_SEM_WAIT_NODE_PARAMS_v2, size 24, align 8;
    0 => extSemArray: u64,
    8 => paramsArray: u64,
    16 => numExtSems: u32,
    20 => _padding20: [u8; 4],
}

structure! {
    CUDA_GRAPH_INSTANTIATE_PARAMS, size 32, align 8;
    0 => flags: u64,
    8 => hUploadStream: u64,
    16 => hErrNode_out: u64,
    24 => result_out: u32,
    28 => _padding28: [u8; 4],
}

structure! {
    CUDA_HOST_NODE_PARAMS_v1, size 16, align 8;
    0 => r#fn: u64,
    8 => userData: u64,
}

structure! {
    CUDA_HOST_NODE_PARAMS_v2, size 16, align 8;
    0 => r#fn: u64,
    8 => userData: u64,
}

structure! {
    CUDA_KERNEL_NODE_PARAMS_v1, size 56, align 8;
    0 => func: u64,
    8 => gridDimX: u32,
    12 => gridDimY: u32,
    16 => gridDimZ: u32,
    20 => blockDimX: u32,
    24 => blockDimY: u32,
    28 => blockDimZ: u32,
    32 => sharedMemBytes: u32,
    36 => _padding36: [u8; 4],
    40 => kernelParams: u64,
    48 => extra: u64,
}

structure! {
    CUDA_KERNEL_NODE_PARAMS_v2, size 72, align 8;
    0 => func: u64,
    8 => gridDimX: u32,
    12 => gridDimY: u32,
    16 => gridDimZ: u32,
    20 => blockDimX: u32,
    24 => blockDimY: u32,
    28 => blockDimZ: u32,
    32 => sharedMemBytes: u32,
    36 => _padding36: [u8; 4],
    40 => kernelParams: u64,
    48 => extra: u64,
    56 => kern: u64,
    64 => ctx: u64,
}

structure! {
    CUDA_KERNEL_NODE_PARAMS_v3, size 72, align 8;
    0 => func: u64,
    8 => gridDimX: u32,
    12 => gridDimY: u32,
    16 => gridDimZ: u32,
    20 => blockDimX: u32,
    24 => blockDimY: u32,
    28 => blockDimZ: u32,
    32 => sharedMemBytes: u32,
    36 => _padding36: [u8; 4],
    40 => kernelParams: u64,
    48 => extra: u64,
    56 => kern: u64,
    64 => ctx: u64,
}

structure! {
    CUDA_MEMCPY2D, size 128, align 8;
    0 => srcXInBytes: u64,
    8 => srcY: u64,
    16 => srcMemoryType: u32,
    20 => _padding20: [u8; 4],
    24 => srcHost: u64,
    32 => srcDevice: u64,
    40 => srcArray: u64,
    48 => srcPitch: u64,
    56 => dstXInBytes: u64,
    64 => dstY: u64,
    72 => dstMemoryType: u32,
    76 => _padding76: [u8; 4],
    80 => dstHost: u64,
    88 => dstDevice: u64,
    96 => dstArray: u64,
    104 => dstPitch: u64,
    112 => WidthInBytes: u64,
    120 => Height: u64,
}

structure! {
    CUDA_MEMCPY3D, size 200, align 8;
    0 => srcXInBytes: u64,
    8 => srcY: u64,
    16 => srcZ: u64,
    24 => srcLOD: u64,
    32 => srcMemoryType: u32,
    36 => _padding36: [u8; 4],
    40 => srcHost: u64,
    48 => srcDevice: u64,
    56 => srcArray: u64,
    64 => reserved0: u64,
    72 => srcPitch: u64,
    80 => srcHeight: u64,
    88 => dstXInBytes: u64,
    96 => dstY: u64,
    104 => dstZ: u64,
    112 => dstLOD: u64,
    120 => dstMemoryType: u32,
    124 => _padding124: [u8; 4],
    128 => dstHost: u64,
    136 => dstDevice: u64,
    144 => dstArray: u64,
    152 => reserved1: u64,
    160 => dstPitch: u64,
    168 => dstHeight: u64,
    176 => WidthInBytes: u64,
    184 => Height: u64,
    192 => Depth: u64,
}

structure! {
    CUDA_MEMCPY3D_PEER, size 200, align 8;
    0 => srcXInBytes: u64,
    8 => srcY: u64,
    16 => srcZ: u64,
    24 => srcLOD: u64,
    32 => srcMemoryType: u32,
    36 => _padding36: [u8; 4],
    40 => srcHost: u64,
    48 => srcDevice: u64,
    56 => srcArray: u64,
    64 => srcContext: u64,
    72 => srcPitch: u64,
    80 => srcHeight: u64,
    88 => dstXInBytes: u64,
    96 => dstY: u64,
    104 => dstZ: u64,
    112 => dstLOD: u64,
    120 => dstMemoryType: u32,
    124 => _padding124: [u8; 4],
    128 => dstHost: u64,
    136 => dstDevice: u64,
    144 => dstArray: u64,
    152 => dstContext: u64,
    160 => dstPitch: u64,
    168 => dstHeight: u64,
    176 => WidthInBytes: u64,
    184 => Height: u64,
    192 => Depth: u64,
}

structure! {
    CUDA_MEMCPY_NODE_PARAMS, size 216, align 8;
    0 => flags: i32,
    4 => reserved: i32,
    8 => copyCtx: u64,
    16 => copyParams: CUDA_MEMCPY3D,
}

structure! {
    CUDA_MEMSET_NODE_PARAMS_v1, size 40, align 8;
    0 => dst: u64,
    8 => pitch: u64,
    16 => value: u32,
    20 => elementSize: u32,
    24 => width: u64,
    32 => height: u64,
}

structure! {
    CUDA_MEMSET_NODE_PARAMS_v2, size 48, align 8;
    0 => dst: u64,
    8 => pitch: u64,
    16 => value: u32,
    20 => elementSize: u32,
    24 => width: u64,
    32 => height: u64,
    40 => ctx: u64,
}

structure! {
    CUDA_MEM_ALLOC_NODE_PARAMS_v1, size 120, align 8;
    0 => poolProps: CUmemPoolProps,
    88 => accessDescs: u64,
    96 => accessDescCount: u64,
    104 => bytesize: u64,
    112 => dptr: u64,
}

structure! {
    CUDA_MEM_ALLOC_NODE_PARAMS_v2, size 120, align 8;
    0 => poolProps: CUmemPoolProps,
    88 => accessDescs: u64,
    96 => accessDescCount: u64,
    104 => bytesize: u64,
    112 => dptr: u64,
}

structure! {
    CUDA_MEM_FREE_NODE_PARAMS, size 8, align 8;
    0 => dptr: u64,
}

structure! {
    CUDA_RESOURCE_DESC, size 144, align 8;
    0 => resType: u32,
    4 => _padding4: [u8; 4],
    8 => res: CUDA_RESOURCE_DESC_res,
    136 => flags: u32,
    140 => _padding140: [u8; 4],
}

union! {
    CUDA_RESOURCE_DESC_res, size 128, align 8;
    array / from_array: CUDA_RESOURCE_DESC_res_array,
    mipmap / from_mipmap: CUDA_RESOURCE_DESC_res_mipmap,
    linear / from_linear: CUDA_RESOURCE_DESC_res_linear,
    pitch2D / from_pitch2D: CUDA_RESOURCE_DESC_res_pitch2D,
}

structure! {
    CUDA_RESOURCE_DESC_res_array, size 8, align 8;
    0 => hArray: u64,
}

structure! {
    CUDA_RESOURCE_DESC_res_linear, size 24, align 8;
    0 => devPtr: u64,
    8 => format: u32,
    12 => numChannels: u32,
    16 => sizeInBytes: u64,
}

structure! {
    CUDA_RESOURCE_DESC_res_mipmap, size 8, align 8;
    0 => hMipmappedArray: u64,
}

structure! {
    CUDA_RESOURCE_DESC_res_pitch2D, size 40, align 8;
    0 => devPtr: u64,
    8 => format: u32,
    12 => numChannels: u32,
    16 => width: u64,
    24 => height: u64,
    32 => pitchInBytes: u64,
}

structure! {
    CUDA_RESOURCE_DESC_res_reserved, size 128, align 4;
    0 => reserved: [i32; 32],
}

structure! {
    CUDA_RESOURCE_VIEW_DESC, size 112, align 8;
    0 => format: u32,
    4 => _padding4: [u8; 4],
    8 => width: u64,
    16 => height: u64,
    24 => depth: u64,
    32 => firstMipmapLevel: u32,
    36 => lastMipmapLevel: u32,
    40 => firstLayer: u32,
    44 => lastLayer: u32,
    48 => reserved: [u32; 16],
}

structure! {
    CUDA_TEXTURE_DESC, size 104, align 4;
    0 => addressMode: [u32; 3],
    12 => filterMode: u32,
    16 => flags: u32,
    20 => maxAnisotropy: u32,
    24 => mipmapFilterMode: u32,
    28 => mipmapLevelBias: f32,
    32 => minMipmapLevelClamp: f32,
    36 => maxMipmapLevelClamp: f32,
    40 => borderColor: [f32; 4],
    56 => reserved: [i32; 12],
}

structure! {
    CUaccessPolicyWindow, size 32, align 8;
    0 => base_ptr: u64,
    8 => num_bytes: u64,
    16 => hitRatio: f32,
    20 => hitProp: u32,
    24 => missProp: u32,
    28 => _padding28: [u8; 4],
}

structure! {
    CUctxCreateParams, size 24, align 8;
    0 => execAffinityParams: u64,
    8 => numExecAffinityParams: i32,
    12 => _padding12: [u8; 4],
    16 => cigParams: u64,
}

structure! {
    CUdevprop, size 56, align 4;
    0 => maxThreadsPerBlock: i32,
    4 => maxThreadsDim: [i32; 3],
    16 => maxGridSize: [i32; 3],
    28 => sharedMemPerBlock: i32,
    32 => totalConstantMemory: i32,
    36 => SIMDWidth: i32,
    40 => memPitch: i32,
    44 => regsPerBlock: i32,
    48 => clockRate: i32,
    52 => textureAlign: i32,
}

structure! {
    CUgraphEdgeData, size 8, align 1;
    0 => from_port: u8,
    1 => to_port: u8,
    2 => r#type: u8,
    3 => reserved: [u8; 5],
}

structure! {
    CUgraphExecUpdateResultInfo, size 24, align 8;
    0 => result: u32,
    4 => _padding4: [u8; 4],
    8 => errorNode: u64,
    16 => errorFromNode: u64,
}

structure! {
    CUgraphNodeParams, size 256, align 8;
    0 => r#type: u32,
    4 => reserved0: [i32; 3],
    16 => union: CUgraphNodeParams_union,
    248 => reserved2: i64,
}

union! {
    CUgraphNodeParams_union, size 232, align 8;
    kernel / from_kernel: CUDA_KERNEL_NODE_PARAMS_v3,
    memcpy / from_memcpy: CUDA_MEMCPY_NODE_PARAMS,
    memset / from_memset: CUDA_MEMSET_NODE_PARAMS_v2,
    host / from_host: CUDA_HOST_NODE_PARAMS_v2,
    graph / from_graph: CUDA_CHILD_GRAPH_NODE_PARAMS,
    eventWait / from_eventWait: CUDA_EVENT_WAIT_NODE_PARAMS,
    eventRecord / from_eventRecord: CUDA_EVENT_RECORD_NODE_PARAMS,
    extSemSignal / from_extSemSignal: CUDA_EXT_SEM_SIGNAL_NODE_PARAMS_v2,
    extSemWait / from_extSemWait: CUDA_EXT_SEM_WAIT_NODE_PARAMS_v2,
    alloc / from_alloc: CUDA_MEM_ALLOC_NODE_PARAMS_v2,
    free / from_free: CUDA_MEM_FREE_NODE_PARAMS,
    memOp / from_memOp: CUDA_BATCH_MEM_OP_NODE_PARAMS_v2,
    conditional / from_conditional: CUDA_CONDITIONAL_NODE_PARAMS,
}

structure! {
    CUlaunchAttribute, size 72, align 8;
    0 => id: u32,
    4 => pad: [u8; 4],
    8 => value: CUlaunchAttributeValue,
}

union! {
    CUlaunchAttributeValue, size 64, align 8;
    accessPolicyWindow / from_accessPolicyWindow: CUaccessPolicyWindow,
    cooperative / from_cooperative: i32,
    syncPolicy / from_syncPolicy: u32,
    clusterDim / from_clusterDim: CUlaunchAttributeValue_clusterDim,
    clusterSchedulingPolicyPreference / from_clusterSchedulingPolicyPreference: u32,
    programmaticStreamSerializationAllowed / from_programmaticStreamSerializationAllowed: i32,
    programmaticEvent / from_programmaticEvent: CUlaunchAttributeValue_programmaticEvent,
    launchCompletionEvent / from_launchCompletionEvent: CUlaunchAttributeValue_launchCompletionEvent,
    priority / from_priority: i32,
    memSyncDomainMap / from_memSyncDomainMap: CUlaunchMemSyncDomainMap,
    memSyncDomain / from_memSyncDomain: u32,
    preferredClusterDim / from_preferredClusterDim: CUlaunchAttributeValue_preferredClusterDim,
    deviceUpdatableKernelNode / from_deviceUpdatableKernelNode: CUlaunchAttributeValue_deviceUpdatableKernelNode,
    sharedMemCarveout / from_sharedMemCarveout: u32,
    nvlinkUtilCentricScheduling / from_nvlinkUtilCentricScheduling: u32,
}

structure! {
    CUlaunchAttributeValue_clusterDim, size 12, align 4;
    0 => x: u32,
    4 => y: u32,
    8 => z: u32,
}

structure! {
    CUlaunchAttributeValue_deviceUpdatableKernelNode, size 16, align 8;
    0 => deviceUpdatable: i32,
    4 => _padding4: [u8; 4],
    8 => devNode: u64,
}

structure! {
    CUlaunchAttributeValue_launchCompletionEvent, size 16, align 8;
    0 => event: u64,
    8 => flags: i32,
    12 => _padding12: [u8; 4],
}

structure! {
    CUlaunchAttributeValue_preferredClusterDim, size 12, align 4;
    0 => x: u32,
    4 => y: u32,
    8 => z: u32,
}

structure! {
    CUlaunchAttributeValue_programmaticEvent, size 16, align 8;
    0 => event: u64,
    8 => flags: i32,
    12 => triggerAtBlockStart: i32,
}

structure! {
    CUlaunchConfig, size 56, align 8;
    0 => gridDimX: u32,
    4 => gridDimY: u32,
    8 => gridDimZ: u32,
    12 => blockDimX: u32,
    16 => blockDimY: u32,
    20 => blockDimZ: u32,
    24 => sharedMemBytes: u32,
    28 => _padding28: [u8; 4],
    32 => hStream: u64,
    40 => attrs: u64,
    48 => numAttrs: u32,
    52 => _padding52: [u8; 4],
}

structure! {
    CUlaunchMemSyncDomainMap, size 2, align 1;
    0 => default_: u8,
    1 => remote: u8,
}

structure! {
    CUmemAccessDesc, size 12, align 4;
    0 => location: CUmemLocation,
    8 => flags: u32,
}

structure! {
    CUmemAllocationProp, size 32, align 8;
    0 => r#type: u32,
    4 => requestedHandleTypes: u32,
    8 => location: CUmemLocation,
    16 => win32HandleMetaData: u64,
    24 => allocFlags: CUmemAllocationProp_allocFlags,
}

structure! {
    CUmemAllocationProp_allocFlags, size 8, align 2;
    0 => compressionType: u8,
    1 => gpuDirectRDMACapable: u8,
    2 => usage: u16,
    4 => reserved: [u8; 4],
}

structure! {
    CUmemLocation, size 8, align 4;
    0 => r#type: u32,
    4 => id: i32,
}

structure! {
    CUmemPoolProps, size 88, align 8;
    0 => allocType: u32,
    4 => handleTypes: u32,
    8 => location: CUmemLocation,
    16 => win32SecurityAttributes: u64,
    24 => maxSize: u64,
    32 => usage: u16,
    34 => reserved: [u8; 54],
}

structure! {
    CUmemcpyAttributes, size 24, align 4;
    0 => srcAccessOrder: u32,
    4 => srcLocHint: CUmemLocation,
    12 => dstLocHint: CUmemLocation,
    20 => flags: u32,
}

union! {
    CUstreamBatchMemOpParams, size 48, align 8;
    operation / from_operation: u32,
    waitValue / from_waitValue: CUstreamBatchMemOpParams_waitValue,
    writeValue / from_writeValue: CUstreamBatchMemOpParams_writeValue,
    flushRemoteWrites / from_flushRemoteWrites: CUstreamBatchMemOpParams_flushRemoteWrites,
    memoryBarrier / from_memoryBarrier: CUstreamBatchMemOpParams_memoryBarrier,
}

structure! {
    CUstreamBatchMemOpParams_flushRemoteWrites, size 8, align 4;
    0 => operation: u32,
    4 => flags: u32,
}

structure! {
    CUstreamBatchMemOpParams_memoryBarrier, size 8, align 4;
    0 => operation: u32,
    4 => flags: u32,
}

structure! {
    CUstreamBatchMemOpParams_waitValue, size 40, align 8;
    0 => operation: u32,
    4 => _padding4: [u8; 4],
    8 => address: u64,
    16 => union: CUstreamBatchMemOpParams_waitValue_union,
    24 => flags: u32,
    28 => _padding28: [u8; 4],
    32 => alias: u64,
}

union! {
    CUstreamBatchMemOpParams_waitValue_union, size 8, align 8;
    value / from_value: u32,
    value64 / from_value64: u64,
}

structure! {
    CUstreamBatchMemOpParams_writeValue, size 40, align 8;
    0 => operation: u32,
    4 => _padding4: [u8; 4],
    8 => address: u64,
    16 => union: CUstreamBatchMemOpParams_writeValue_union,
    24 => flags: u32,
    28 => _padding28: [u8; 4],
    32 => alias: u64,
}

union! {
    CUstreamBatchMemOpParams_writeValue_union, size 8, align 8;
    value / from_value: u32,
    value64 / from_value64: u64,
}

structure! {
    CUtensorMap, size 128, align 8;
    0 => opaque: [u64; 16],
}

structure! {
    CUuuid, size 16, align 1;
    0 => bytes: [u8; 16],
}

structure! {
    cudaChannelFormatDesc, size 20, align 4;
    0 => x: i32,
    4 => y: i32,
    8 => z: i32,
    12 => w: i32,
    16 => f: u32,
}

structure! {
    cudaChildGraphNodeParams, size 16, align 8;
    0 => graph: u64,
    8 => ownership: u32,
    12 => _padding12: [u8; 4],
}

structure! {
    cudaConditionalNodeParams, size 24, align 8;
    0 => handle: u64,
    8 => r#type: u32,
    12 => size: u32,
    16 => phGraph_out: u64,
}

structure! {
    cudaDeviceProp, size 1008, align 8;
    0 => name: [u8; 256],
    256 => uuid: CUuuid,
    272 => luid: [u8; 8],
    280 => luidDeviceNodeMask: u32,
    284 => _padding284: [u8; 4],
    288 => totalGlobalMem: u64,
    296 => sharedMemPerBlock: u64,
    304 => regsPerBlock: i32,
    308 => warpSize: i32,
    312 => memPitch: u64,
    320 => maxThreadsPerBlock: i32,
    324 => maxThreadsDim: [i32; 3],
    336 => maxGridSize: [i32; 3],
    348 => _padding348: [u8; 4],
    352 => totalConstMem: u64,
    360 => major: i32,
    364 => minor: i32,
    368 => textureAlignment: u64,
    376 => texturePitchAlignment: u64,
    384 => multiProcessorCount: i32,
    388 => integrated: i32,
    392 => canMapHostMemory: i32,
    396 => maxTexture1D: i32,
    400 => maxTexture1DMipmap: i32,
    404 => maxTexture2D: [i32; 2],
    412 => maxTexture2DMipmap: [i32; 2],
    420 => maxTexture2DLinear: [i32; 3],
    432 => maxTexture2DGather: [i32; 2],
    440 => maxTexture3D: [i32; 3],
    452 => maxTexture3DAlt: [i32; 3],
    464 => maxTextureCubemap: i32,
    468 => maxTexture1DLayered: [i32; 2],
    476 => maxTexture2DLayered: [i32; 3],
    488 => maxTextureCubemapLayered: [i32; 2],
    496 => maxSurface1D: i32,
    500 => maxSurface2D: [i32; 2],
    508 => maxSurface3D: [i32; 3],
    520 => maxSurface1DLayered: [i32; 2],
    528 => maxSurface2DLayered: [i32; 3],
    540 => maxSurfaceCubemap: i32,
    544 => maxSurfaceCubemapLayered: [i32; 2],
    552 => surfaceAlignment: u64,
    560 => concurrentKernels: i32,
    564 => ECCEnabled: i32,
    568 => pciBusID: i32,
    572 => pciDeviceID: i32,
    576 => pciDomainID: i32,
    580 => tccDriver: i32,
    584 => asyncEngineCount: i32,
    588 => unifiedAddressing: i32,
    592 => memoryBusWidth: i32,
    596 => l2CacheSize: i32,
    600 => persistingL2CacheMaxSize: i32,
    604 => maxThreadsPerMultiProcessor: i32,
    608 => streamPrioritiesSupported: i32,
    612 => globalL1CacheSupported: i32,
    616 => localL1CacheSupported: i32,
    620 => _padding620: [u8; 4],
    624 => sharedMemPerMultiprocessor: u64,
    632 => regsPerMultiprocessor: i32,
    636 => managedMemory: i32,
    640 => isMultiGpuBoard: i32,
    644 => multiGpuBoardGroupID: i32,
    648 => hostNativeAtomicSupported: i32,
    652 => pageableMemoryAccess: i32,
    656 => concurrentManagedAccess: i32,
    660 => computePreemptionSupported: i32,
    664 => canUseHostPointerForRegisteredMem: i32,
    668 => cooperativeLaunch: i32,
    672 => sharedMemPerBlockOptin: u64,
    680 => pageableMemoryAccessUsesHostPageTables: i32,
    684 => directManagedMemAccessFromHost: i32,
    688 => maxBlocksPerMultiProcessor: i32,
    692 => accessPolicyMaxWindowSize: i32,
    696 => reservedSharedMemPerBlock: u64,
    704 => hostRegisterSupported: i32,
    708 => sparseCudaArraySupported: i32,
    712 => hostRegisterReadOnlySupported: i32,
    716 => timelineSemaphoreInteropSupported: i32,
    720 => memoryPoolsSupported: i32,
    724 => gpuDirectRDMASupported: i32,
    728 => gpuDirectRDMAFlushWritesOptions: u32,
    732 => gpuDirectRDMAWritesOrdering: i32,
    736 => memoryPoolSupportedHandleTypes: u32,
    740 => deferredMappingCudaArraySupported: i32,
    744 => ipcEventSupported: i32,
    748 => clusterLaunch: i32,
    752 => unifiedFunctionPointers: i32,
    756 => deviceNumaConfig: i32,
    760 => deviceNumaId: i32,
    764 => mpsEnabled: i32,
    768 => hostNumaId: i32,
    772 => gpuPciDeviceID: u32,
    776 => gpuPciSubsystemID: u32,
    780 => hostNumaMultinodeIpcSupported: i32,
    784 => reserved: [i32; 56],
}

structure! {
    cudaEventRecordNodeParams, size 8, align 8;
    0 => event: u64,
}

structure! {
    cudaEventWaitNodeParams, size 8, align 8;
    0 => event: u64,
}

structure! {
    cudaExtent, size 24, align 8;
    0 => width: u64,
    8 => height: u64,
    16 => depth: u64,
}

structure! {
    cudaExternalSemaphoreSignalNodeParamsV2, size 24, align 8;
    0 => extSemArray: u64,
    8 => paramsArray: u64,
    16 => numExtSems: u32,
    20 => _padding20: [u8; 4],
}

structure! {
    cudaExternalSemaphoreWaitNodeParamsV2, size 24, align 8;
    0 => extSemArray: u64,
    8 => paramsArray: u64,
    16 => numExtSems: u32,
    20 => _padding20: [u8; 4],
}

structure! {
    cudaFuncAttributes, size 144, align 8;
    0 => sharedSizeBytes: u64,
    8 => constSizeBytes: u64,
    16 => localSizeBytes: u64,
    24 => maxThreadsPerBlock: i32,
    28 => numRegs: i32,
    32 => ptxVersion: i32,
    36 => binaryVersion: i32,
    40 => cacheModeCA: i32,
    44 => maxDynamicSharedSizeBytes: i32,
    48 => preferredShmemCarveout: i32,
    52 => clusterDimMustBeSet: i32,
    56 => requiredClusterWidth: i32,
    60 => requiredClusterHeight: i32,
    64 => requiredClusterDepth: i32,
    68 => clusterSchedulingPolicyPreference: i32,
    72 => nonPortableClusterSizeAllowed: i32,
    76 => reserved: [i32; 16],
    140 => _padding140: [u8; 4],
}

structure! {
    cudaGraphNodeParams, size 256, align 8;
    0 => r#type: u32,
    4 => reserved0: [i32; 3],
    16 => union: cudaGraphNodeParams_union,
    248 => reserved2: i64,
}

union! {
    cudaGraphNodeParams_union, size 232, align 8;
    kernel / from_kernel: cudaKernelNodeParamsV2,
    memcpy / from_memcpy: cudaMemcpyNodeParams,
    memset / from_memset: cudaMemsetParamsV2,
    host / from_host: cudaHostNodeParamsV2,
    graph / from_graph: cudaChildGraphNodeParams,
    eventWait / from_eventWait: cudaEventWaitNodeParams,
    eventRecord / from_eventRecord: cudaEventRecordNodeParams,
    extSemSignal / from_extSemSignal: cudaExternalSemaphoreSignalNodeParamsV2,
    extSemWait / from_extSemWait: cudaExternalSemaphoreWaitNodeParamsV2,
    alloc / from_alloc: cudaMemAllocNodeParamsV2,
    free / from_free: cudaMemFreeNodeParams,
    conditional / from_conditional: cudaConditionalNodeParams,
}

structure! {
    cudaHostNodeParamsV2, size 16, align 8;
    0 => r#fn: u64,
    8 => userData: u64,
}

structure! {
    cudaKernelNodeParamsV2, size 56, align 8;
    0 => func: u64,
    8 => gridDim: dim3,
    20 => blockDim: dim3,
    32 => sharedMemBytes: u32,
    36 => _padding36: [u8; 4],
    40 => kernelParams: u64,
    48 => extra: u64,
}

structure! {
    cudaLaunchConfig_t, size 56, align 8;
    0 => gridDim: dim3,
    12 => blockDim: dim3,
    24 => dynamicSmemBytes: u64,
    32 => stream: u64,
    40 => attrs: u64,
    48 => numAttrs: u32,
    52 => _padding52: [u8; 4],
}

structure! {
    cudaMemAllocNodeParamsV2, size 120, align 8;
    0 => poolProps: cudaMemPoolProps,
    88 => accessDescs: u64,
    96 => accessDescCount: u64,
    104 => bytesize: u64,
    112 => dptr: u64,
}

structure! {
    cudaMemFreeNodeParams, size 8, align 8;
    0 => dptr: u64,
}

structure! {
    cudaMemLocation, size 8, align 4;
    0 => r#type: u32,
    4 => id: i32,
}

structure! {
    cudaMemPoolProps, size 88, align 8;
    0 => allocType: u32,
    4 => handleTypes: u32,
    8 => location: cudaMemLocation,
    16 => win32SecurityAttributes: u64,
    24 => maxSize: u64,
    32 => usage: u16,
    34 => reserved: [u8; 54],
}

structure! {
    cudaMemcpy3DParms, size 160, align 8;
    0 => srcArray: u64,
    8 => srcPos: cudaPos,
    32 => srcPtr: cudaPitchedPtr,
    64 => dstArray: u64,
    72 => dstPos: cudaPos,
    96 => dstPtr: cudaPitchedPtr,
    128 => extent: cudaExtent,
    152 => kind: u32,
    156 => _padding156: [u8; 4],
}

structure! {
    cudaMemcpy3DPeerParms, size 168, align 8;
    0 => srcArray: u64,
    8 => srcPos: cudaPos,
    32 => srcPtr: cudaPitchedPtr,
    64 => srcDevice: i32,
    68 => _padding68: [u8; 4],
    72 => dstArray: u64,
    80 => dstPos: cudaPos,
    104 => dstPtr: cudaPitchedPtr,
    136 => dstDevice: i32,
    140 => _padding140: [u8; 4],
    144 => extent: cudaExtent,
}

structure! {
    cudaMemcpyNodeParams, size 176, align 8;
    0 => flags: i32,
    4 => reserved: [i32; 3],
    16 => copyParams: cudaMemcpy3DParms,
}

structure! {
    cudaMemsetParamsV2, size 40, align 8;
    0 => dst: u64,
    8 => pitch: u64,
    16 => value: u32,
    20 => elementSize: u32,
    24 => width: u64,
    32 => height: u64,
}

structure! {
    cudaPitchedPtr, size 32, align 8;
    0 => ptr: u64,
    8 => pitch: u64,
    16 => xsize: u64,
    24 => ysize: u64,
}

structure! {
    cudaPointerAttributes, size 88, align 8;
    0 => r#type: u32,
    4 => device: i32,
    8 => devicePointer: u64,
    16 => hostPointer: u64,
    24 => reserved: [i64; 8],
}

structure! {
    cudaPos, size 24, align 8;
    0 => x: u64,
    8 => y: u64,
    16 => z: u64,
}

structure! {
    cudaResourceDesc, size 144, align 8;
    0 => resType: u32,
    4 => _padding4: [u8; 4],
    8 => res: cudaResourceDesc_res,
    136 => flags: u32,
    140 => _padding140: [u8; 4],
}

union! {
    cudaResourceDesc_res, size 128, align 8;
    array / from_array: cudaResourceDesc_res_array,
    mipmap / from_mipmap: cudaResourceDesc_res_mipmap,
    linear / from_linear: cudaResourceDesc_res_linear,
    pitch2D / from_pitch2D: cudaResourceDesc_res_pitch2D,
}

structure! {
    cudaResourceDesc_res_array, size 8, align 8;
    0 => array: u64,
}

structure! {
    cudaResourceDesc_res_linear, size 40, align 8;
    0 => devPtr: u64,
    8 => desc: cudaChannelFormatDesc,
    28 => _padding28: [u8; 4],
    32 => sizeInBytes: u64,
}

structure! {
    cudaResourceDesc_res_mipmap, size 8, align 8;
    0 => mipmap: u64,
}

structure! {
    cudaResourceDesc_res_pitch2D, size 56, align 8;
    0 => devPtr: u64,
    8 => desc: cudaChannelFormatDesc,
    28 => _padding28: [u8; 4],
    32 => width: u64,
    40 => height: u64,
    48 => pitchInBytes: u64,
}

structure! {
    cudaResourceDesc_res_reserved, size 128, align 4;
    0 => reserved: [i32; 32],
}

structure! {
    cudaTextureDesc, size 72, align 4;
    0 => addressMode: [u32; 3],
    12 => filterMode: u32,
    16 => readMode: u32,
    20 => sRGB: i32,
    24 => borderColor: [f32; 4],
    40 => normalizedCoords: i32,
    44 => maxAnisotropy: u32,
    48 => mipmapFilterMode: u32,
    52 => mipmapLevelBias: f32,
    56 => minMipmapLevelClamp: f32,
    60 => maxMipmapLevelClamp: f32,
    64 => disableTrilinearOptimization: i32,
    68 => seamlessCubemap: i32,
}

structure! {
    dim3, size 12, align 4;
    0 => x: u32,
    4 => y: u32,
    8 => z: u32,
}
