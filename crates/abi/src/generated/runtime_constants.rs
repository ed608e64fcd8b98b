// Written by generate.py. Do not edit.

// cudaRoundMode
pub const cudaRoundNearest: u32 = 0;
pub const cudaRoundZero: u32 = 1;
pub const cudaRoundPosInf: u32 = 2;
pub const cudaRoundMinInf: u32 = 3;

// cudaError
pub const cudaSuccess: u32 = 0;
pub const cudaErrorInvalidValue: u32 = 1;
pub const cudaErrorMemoryAllocation: u32 = 2;
pub const cudaErrorInitializationError: u32 = 3;
pub const cudaErrorCudartUnloading: u32 = 4;
pub const cudaErrorProfilerDisabled: u32 = 5;
pub const cudaErrorProfilerNotInitialized: u32 = 6;
pub const cudaErrorProfilerAlreadyStarted: u32 = 7;
pub const cudaErrorProfilerAlreadyStopped: u32 = 8;
pub const cudaErrorInvalidConfiguration: u32 = 9;
pub const cudaErrorInvalidPitchValue: u32 = 12;
pub const cudaErrorInvalidSymbol: u32 = 13;
pub const cudaErrorInvalidHostPointer: u32 = 16;
pub const cudaErrorInvalidDevicePointer: u32 = 17;
pub const cudaErrorInvalidTexture: u32 = 18;
pub const cudaErrorInvalidTextureBinding: u32 = 19;
pub const cudaErrorInvalidChannelDescriptor: u32 = 20;
pub const cudaErrorInvalidMemcpyDirection: u32 = 21;
pub const cudaErrorAddressOfConstant: u32 = 22;
pub const cudaErrorTextureFetchFailed: u32 = 23;
pub const cudaErrorTextureNotBound: u32 = 24;
pub const cudaErrorSynchronizationError: u32 = 25;
pub const cudaErrorInvalidFilterSetting: u32 = 26;
pub const cudaErrorInvalidNormSetting: u32 = 27;
pub const cudaErrorMixedDeviceExecution: u32 = 28;
pub const cudaErrorNotYetImplemented: u32 = 31;
pub const cudaErrorMemoryValueTooLarge: u32 = 32;
pub const cudaErrorStubLibrary: u32 = 34;
pub const cudaErrorInsufficientDriver: u32 = 35;
pub const cudaErrorCallRequiresNewerDriver: u32 = 36;
pub const cudaErrorInvalidSurface: u32 = 37;
pub const cudaErrorDuplicateVariableName: u32 = 43;
pub const cudaErrorDuplicateTextureName: u32 = 44;
pub const cudaErrorDuplicateSurfaceName: u32 = 45;
pub const cudaErrorDevicesUnavailable: u32 = 46;
pub const cudaErrorIncompatibleDriverContext: u32 = 49;
pub const cudaErrorMissingConfiguration: u32 = 52;
pub const cudaErrorPriorLaunchFailure: u32 = 53;
pub const cudaErrorLaunchMaxDepthExceeded: u32 = 65;
pub const cudaErrorLaunchFileScopedTex: u32 = 66;
pub const cudaErrorLaunchFileScopedSurf: u32 = 67;
pub const cudaErrorSyncDepthExceeded: u32 = 68;
pub const cudaErrorLaunchPendingCountExceeded: u32 = 69;
pub const cudaErrorInvalidDeviceFunction: u32 = 98;
pub const cudaErrorNoDevice: u32 = 100;
pub const cudaErrorInvalidDevice: u32 = 101;
pub const cudaErrorDeviceNotLicensed: u32 = 102;
pub const cudaErrorSoftwareValidityNotEstablished: u32 = 103;
pub const cudaErrorStartupFailure: u32 = 127;
pub const cudaErrorInvalidKernelImage: u32 = 200;
pub const cudaErrorDeviceUninitialized: u32 = 201;
pub const cudaErrorMapBufferObjectFailed: u32 = 205;
pub const cudaErrorUnmapBufferObjectFailed: u32 = 206;
pub const cudaErrorArrayIsMapped: u32 = 207;
pub const cudaErrorAlreadyMapped: u32 = 208;
pub const cudaErrorNoKernelImageForDevice: u32 = 209;
pub const cudaErrorAlreadyAcquired: u32 = 210;
pub const cudaErrorNotMapped: u32 = 211;
pub const cudaErrorNotMappedAsArray: u32 = 212;
pub const cudaErrorNotMappedAsPointer: u32 = 213;
pub const cudaErrorECCUncorrectable: u32 = 214;
pub const cudaErrorUnsupportedLimit: u32 = 215;
pub const cudaErrorDeviceAlreadyInUse: u32 = 216;
pub const cudaErrorPeerAccessUnsupported: u32 = 217;
pub const cudaErrorInvalidPtx: u32 = 218;
pub const cudaErrorInvalidGraphicsContext: u32 = 219;
pub const cudaErrorNvlinkUncorrectable: u32 = 220;
pub const cudaErrorJitCompilerNotFound: u32 = 221;
pub const cudaErrorUnsupportedPtxVersion: u32 = 222;
pub const cudaErrorJitCompilationDisabled: u32 = 223;
pub const cudaErrorUnsupportedExecAffinity: u32 = 224;
pub const cudaErrorUnsupportedDevSideSync: u32 = 225;
pub const cudaErrorContained: u32 = 226;
pub const cudaErrorInvalidSource: u32 = 300;
pub const cudaErrorFileNotFound: u32 = 301;
pub const cudaErrorSharedObjectSymbolNotFound: u32 = 302;
pub const cudaErrorSharedObjectInitFailed: u32 = 303;
pub const cudaErrorOperatingSystem: u32 = 304;
pub const cudaErrorInvalidResourceHandle: u32 = 400;
pub const cudaErrorIllegalState: u32 = 401;
pub const cudaErrorLossyQuery: u32 = 402;
pub const cudaErrorSymbolNotFound: u32 = 500;
pub const cudaErrorNotReady: u32 = 600;
pub const cudaErrorIllegalAddress: u32 = 700;
pub const cudaErrorLaunchOutOfResources: u32 = 701;
pub const cudaErrorLaunchTimeout: u32 = 702;
pub const cudaErrorLaunchIncompatibleTexturing: u32 = 703;
pub const cudaErrorPeerAccessAlreadyEnabled: u32 = 704;
pub const cudaErrorPeerAccessNotEnabled: u32 = 705;
pub const cudaErrorSetOnActiveProcess: u32 = 708;
pub const cudaErrorContextIsDestroyed: u32 = 709;
pub const cudaErrorAssert: u32 = 710;
pub const cudaErrorTooManyPeers: u32 = 711;
pub const cudaErrorHostMemoryAlreadyRegistered: u32 = 712;
pub const cudaErrorHostMemoryNotRegistered: u32 = 713;
pub const cudaErrorHardwareStackError: u32 = 714;
pub const cudaErrorIllegalInstruction: u32 = 715;
pub const cudaErrorMisalignedAddress: u32 = 716;
pub const cudaErrorInvalidAddressSpace: u32 = 717;
pub const cudaErrorInvalidPc: u32 = 718;
pub const cudaErrorLaunchFailure: u32 = 719;
pub const cudaErrorCooperativeLaunchTooLarge: u32 = 720;
pub const cudaErrorTensorMemoryLeak: u32 = 721;
pub const cudaErrorNotPermitted: u32 = 800;
pub const cudaErrorNotSupported: u32 = 801;
pub const cudaErrorSystemNotReady: u32 = 802;
pub const cudaErrorSystemDriverMismatch: u32 = 803;
pub const cudaErrorCompatNotSupportedOnDevice: u32 = 804;
pub const cudaErrorMpsConnectionFailed: u32 = 805;
pub const cudaErrorMpsRpcFailure: u32 = 806;
pub const cudaErrorMpsServerNotReady: u32 = 807;
pub const cudaErrorMpsMaxClientsReached: u32 = 808;
pub const cudaErrorMpsMaxConnectionsReached: u32 = 809;
pub const cudaErrorMpsClientTerminated: u32 = 810;
pub const cudaErrorCdpNotSupported: u32 = 811;
pub const cudaErrorCdpVersionMismatch: u32 = 812;
pub const cudaErrorStreamCaptureUnsupported: u32 = 900;
pub const cudaErrorStreamCaptureInvalidated: u32 = 901;
pub const cudaErrorStreamCaptureMerge: u32 = 902;
pub const cudaErrorStreamCaptureUnmatched: u32 = 903;
pub const cudaErrorStreamCaptureUnjoined: u32 = 904;
pub const cudaErrorStreamCaptureIsolation: u32 = 905;
pub const cudaErrorStreamCaptureImplicit: u32 = 906;
pub const cudaErrorCapturedEvent: u32 = 907;
pub const cudaErrorStreamCaptureWrongThread: u32 = 908;
pub const cudaErrorTimeout: u32 = 909;
pub const cudaErrorGraphExecUpdateFailure: u32 = 910;
pub const cudaErrorExternalDevice: u32 = 911;
pub const cudaErrorInvalidClusterSize: u32 = 912;
pub const cudaErrorFunctionNotLoaded: u32 = 913;
pub const cudaErrorInvalidResourceType: u32 = 914;
pub const cudaErrorInvalidResourceConfiguration: u32 = 915;
pub const cudaErrorUnknown: u32 = 999;
pub const cudaErrorApiFailureBase: u32 = 10000;

// cudaChannelFormatKind
pub const cudaChannelFormatKindSigned: u32 = 0;
pub const cudaChannelFormatKindUnsigned: u32 = 1;
pub const cudaChannelFormatKindFloat: u32 = 2;
pub const cudaChannelFormatKindNone: u32 = 3;
pub const cudaChannelFormatKindNV12: u32 = 4;
pub const cudaChannelFormatKindUnsignedNormalized8X1: u32 = 5;
pub const cudaChannelFormatKindUnsignedNormalized8X2: u32 = 6;
pub const cudaChannelFormatKindUnsignedNormalized8X4: u32 = 7;
pub const cudaChannelFormatKindUnsignedNormalized16X1: u32 = 8;
pub const cudaChannelFormatKindUnsignedNormalized16X2: u32 = 9;
pub const cudaChannelFormatKindUnsignedNormalized16X4: u32 = 10;
pub const cudaChannelFormatKindSignedNormalized8X1: u32 = 11;
pub const cudaChannelFormatKindSignedNormalized8X2: u32 = 12;
pub const cudaChannelFormatKindSignedNormalized8X4: u32 = 13;
pub const cudaChannelFormatKindSignedNormalized16X1: u32 = 14;
pub const cudaChannelFormatKindSignedNormalized16X2: u32 = 15;
pub const cudaChannelFormatKindSignedNormalized16X4: u32 = 16;
pub const cudaChannelFormatKindUnsignedBlockCompressed1: u32 = 17;
pub const cudaChannelFormatKindUnsignedBlockCompressed1SRGB: u32 = 18;
pub const cudaChannelFormatKindUnsignedBlockCompressed2: u32 = 19;
pub const cudaChannelFormatKindUnsignedBlockCompressed2SRGB: u32 = 20;
pub const cudaChannelFormatKindUnsignedBlockCompressed3: u32 = 21;
pub const cudaChannelFormatKindUnsignedBlockCompressed3SRGB: u32 = 22;
pub const cudaChannelFormatKindUnsignedBlockCompressed4: u32 = 23;
pub const cudaChannelFormatKindSignedBlockCompressed4: u32 = 24;
pub const cudaChannelFormatKindUnsignedBlockCompressed5: u32 = 25;
pub const cudaChannelFormatKindSignedBlockCompressed5: u32 = 26;
pub const cudaChannelFormatKindUnsignedBlockCompressed6H: u32 = 27;
pub const cudaChannelFormatKindSignedBlockCompressed6H: u32 = 28;
pub const cudaChannelFormatKindUnsignedBlockCompressed7: u32 = 29;
pub const cudaChannelFormatKindUnsignedBlockCompressed7SRGB: u32 = 30;
pub const cudaChannelFormatKindUnsignedNormalized1010102: u32 = 31;

// cudaMemoryType
pub const cudaMemoryTypeUnregistered: u32 = 0;
pub const cudaMemoryTypeHost: u32 = 1;
pub const cudaMemoryTypeDevice: u32 = 2;
pub const cudaMemoryTypeManaged: u32 = 3;

// cudaMemcpyKind
pub const cudaMemcpyHostToHost: u32 = 0;
pub const cudaMemcpyHostToDevice: u32 = 1;
pub const cudaMemcpyDeviceToHost: u32 = 2;
pub const cudaMemcpyDeviceToDevice: u32 = 3;
pub const cudaMemcpyDefault: u32 = 4;

// cudaAccessProperty
pub const cudaAccessPropertyNormal: u32 = 0;
pub const cudaAccessPropertyStreaming: u32 = 1;
pub const cudaAccessPropertyPersisting: u32 = 2;

// cudaStreamCaptureStatus
pub const cudaStreamCaptureStatusNone: u32 = 0;
pub const cudaStreamCaptureStatusActive: u32 = 1;
pub const cudaStreamCaptureStatusInvalidated: u32 = 2;

// cudaStreamCaptureMode
pub const cudaStreamCaptureModeGlobal: u32 = 0;
pub const cudaStreamCaptureModeThreadLocal: u32 = 1;
pub const cudaStreamCaptureModeRelaxed: u32 = 2;

// cudaSynchronizationPolicy
pub const cudaSyncPolicyAuto: u32 = 1;
pub const cudaSyncPolicySpin: u32 = 2;
pub const cudaSyncPolicyYield: u32 = 3;
pub const cudaSyncPolicyBlockingSync: u32 = 4;

// cudaClusterSchedulingPolicy
pub const cudaClusterSchedulingPolicyDefault: u32 = 0;
pub const cudaClusterSchedulingPolicySpread: u32 = 1;
pub const cudaClusterSchedulingPolicyLoadBalancing: u32 = 2;

// cudaStreamUpdateCaptureDependenciesFlags
pub const cudaStreamAddCaptureDependencies: u32 = 0;
pub const cudaStreamSetCaptureDependencies: u32 = 1;

// cudaUserObjectFlags
pub const cudaUserObjectNoDestructorSync: u32 = 1;

// cudaUserObjectRetainFlags
pub const cudaGraphUserObjectMove: u32 = 1;

// cudaGraphicsRegisterFlags
pub const cudaGraphicsRegisterFlagsNone: u32 = 0;
pub const cudaGraphicsRegisterFlagsReadOnly: u32 = 1;
pub const cudaGraphicsRegisterFlagsWriteDiscard: u32 = 2;
pub const cudaGraphicsRegisterFlagsSurfaceLoadStore: u32 = 4;
pub const cudaGraphicsRegisterFlagsTextureGather: u32 = 8;

// cudaGraphicsMapFlags
pub const cudaGraphicsMapFlagsNone: u32 = 0;
pub const cudaGraphicsMapFlagsReadOnly: u32 = 1;
pub const cudaGraphicsMapFlagsWriteDiscard: u32 = 2;

// cudaGraphicsCubeFace
pub const cudaGraphicsCubeFacePositiveX: u32 = 0;
pub const cudaGraphicsCubeFaceNegativeX: u32 = 1;
pub const cudaGraphicsCubeFacePositiveY: u32 = 2;
pub const cudaGraphicsCubeFaceNegativeY: u32 = 3;
pub const cudaGraphicsCubeFacePositiveZ: u32 = 4;
pub const cudaGraphicsCubeFaceNegativeZ: u32 = 5;

// cudaResourceType
pub const cudaResourceTypeArray: u32 = 0;
pub const cudaResourceTypeMipmappedArray: u32 = 1;
pub const cudaResourceTypeLinear: u32 = 2;
pub const cudaResourceTypePitch2D: u32 = 3;

// cudaResourceViewFormat
pub const cudaResViewFormatNone: u32 = 0;
pub const cudaResViewFormatUnsignedChar1: u32 = 1;
pub const cudaResViewFormatUnsignedChar2: u32 = 2;
pub const cudaResViewFormatUnsignedChar4: u32 = 3;
pub const cudaResViewFormatSignedChar1: u32 = 4;
pub const cudaResViewFormatSignedChar2: u32 = 5;
pub const cudaResViewFormatSignedChar4: u32 = 6;
pub const cudaResViewFormatUnsignedShort1: u32 = 7;
pub const cudaResViewFormatUnsignedShort2: u32 = 8;
pub const cudaResViewFormatUnsignedShort4: u32 = 9;
pub const cudaResViewFormatSignedShort1: u32 = 10;
pub const cudaResViewFormatSignedShort2: u32 = 11;
pub const cudaResViewFormatSignedShort4: u32 = 12;
pub const cudaResViewFormatUnsignedInt1: u32 = 13;
pub const cudaResViewFormatUnsignedInt2: u32 = 14;
pub const cudaResViewFormatUnsignedInt4: u32 = 15;
pub const cudaResViewFormatSignedInt1: u32 = 16;
pub const cudaResViewFormatSignedInt2: u32 = 17;
pub const cudaResViewFormatSignedInt4: u32 = 18;
pub const cudaResViewFormatHalf1: u32 = 19;
pub const cudaResViewFormatHalf2: u32 = 20;
pub const cudaResViewFormatHalf4: u32 = 21;
pub const cudaResViewFormatFloat1: u32 = 22;
pub const cudaResViewFormatFloat2: u32 = 23;
pub const cudaResViewFormatFloat4: u32 = 24;
pub const cudaResViewFormatUnsignedBlockCompressed1: u32 = 25;
pub const cudaResViewFormatUnsignedBlockCompressed2: u32 = 26;
pub const cudaResViewFormatUnsignedBlockCompressed3: u32 = 27;
pub const cudaResViewFormatUnsignedBlockCompressed4: u32 = 28;
pub const cudaResViewFormatSignedBlockCompressed4: u32 = 29;
pub const cudaResViewFormatUnsignedBlockCompressed5: u32 = 30;
pub const cudaResViewFormatSignedBlockCompressed5: u32 = 31;
pub const cudaResViewFormatUnsignedBlockCompressed6H: u32 = 32;
pub const cudaResViewFormatSignedBlockCompressed6H: u32 = 33;
pub const cudaResViewFormatUnsignedBlockCompressed7: u32 = 34;

// cudaFuncAttribute
pub const cudaFuncAttributeMaxDynamicSharedMemorySize: u32 = 8;
pub const cudaFuncAttributePreferredSharedMemoryCarveout: u32 = 9;
pub const cudaFuncAttributeClusterDimMustBeSet: u32 = 10;
pub const cudaFuncAttributeRequiredClusterWidth: u32 = 11;
pub const cudaFuncAttributeRequiredClusterHeight: u32 = 12;
pub const cudaFuncAttributeRequiredClusterDepth: u32 = 13;
pub const cudaFuncAttributeNonPortableClusterSizeAllowed: u32 = 14;
pub const cudaFuncAttributeClusterSchedulingPolicyPreference: u32 = 15;
pub const cudaFuncAttributeMax: u32 = 16;

// cudaFuncCache
pub const cudaFuncCachePreferNone: u32 = 0;
pub const cudaFuncCachePreferShared: u32 = 1;
pub const cudaFuncCachePreferL1: u32 = 2;
pub const cudaFuncCachePreferEqual: u32 = 3;

// cudaSharedMemConfig
pub const cudaSharedMemBankSizeDefault: u32 = 0;
pub const cudaSharedMemBankSizeFourByte: u32 = 1;
pub const cudaSharedMemBankSizeEightByte: u32 = 2;

// cudaSharedCarveout
pub const cudaSharedmemCarveoutDefault: i32 = -1;
pub const cudaSharedmemCarveoutMaxShared: u32 = 100;
pub const cudaSharedmemCarveoutMaxL1: u32 = 0;

// cudaComputeMode
pub const cudaComputeModeDefault: u32 = 0;
pub const cudaComputeModeExclusive: u32 = 1;
pub const cudaComputeModeProhibited: u32 = 2;
pub const cudaComputeModeExclusiveProcess: u32 = 3;

// cudaLimit
pub const cudaLimitStackSize: u32 = 0;
pub const cudaLimitPrintfFifoSize: u32 = 1;
pub const cudaLimitMallocHeapSize: u32 = 2;
pub const cudaLimitDevRuntimeSyncDepth: u32 = 3;
pub const cudaLimitDevRuntimePendingLaunchCount: u32 = 4;
pub const cudaLimitMaxL2FetchGranularity: u32 = 5;
pub const cudaLimitPersistingL2CacheSize: u32 = 6;

// cudaMemoryAdvise
pub const cudaMemAdviseSetReadMostly: u32 = 1;
pub const cudaMemAdviseUnsetReadMostly: u32 = 2;
pub const cudaMemAdviseSetPreferredLocation: u32 = 3;
pub const cudaMemAdviseUnsetPreferredLocation: u32 = 4;
pub const cudaMemAdviseSetAccessedBy: u32 = 5;
pub const cudaMemAdviseUnsetAccessedBy: u32 = 6;

// cudaMemRangeAttribute
pub const cudaMemRangeAttributeReadMostly: u32 = 1;
pub const cudaMemRangeAttributePreferredLocation: u32 = 2;
pub const cudaMemRangeAttributeAccessedBy: u32 = 3;
pub const cudaMemRangeAttributeLastPrefetchLocation: u32 = 4;
pub const cudaMemRangeAttributePreferredLocationType: u32 = 5;
pub const cudaMemRangeAttributePreferredLocationId: u32 = 6;
pub const cudaMemRangeAttributeLastPrefetchLocationType: u32 = 7;
pub const cudaMemRangeAttributeLastPrefetchLocationId: u32 = 8;

// cudaFlushGPUDirectRDMAWritesOptions
pub const cudaFlushGPUDirectRDMAWritesOptionHost: u32 = 1;
pub const cudaFlushGPUDirectRDMAWritesOptionMemOps: u32 = 2;

// cudaGPUDirectRDMAWritesOrdering
pub const cudaGPUDirectRDMAWritesOrderingNone: u32 = 0;
pub const cudaGPUDirectRDMAWritesOrderingOwner: u32 = 100;
pub const cudaGPUDirectRDMAWritesOrderingAllDevices: u32 = 200;

// cudaFlushGPUDirectRDMAWritesScope
pub const cudaFlushGPUDirectRDMAWritesToOwner: u32 = 100;
pub const cudaFlushGPUDirectRDMAWritesToAllDevices: u32 = 200;

// cudaFlushGPUDirectRDMAWritesTarget
pub const cudaFlushGPUDirectRDMAWritesTargetCurrentDevice: u32 = 0;

// cudaDeviceAttr
pub const cudaDevAttrMaxThreadsPerBlock: u32 = 1;
pub const cudaDevAttrMaxBlockDimX: u32 = 2;
pub const cudaDevAttrMaxBlockDimY: u32 = 3;
pub const cudaDevAttrMaxBlockDimZ: u32 = 4;
pub const cudaDevAttrMaxGridDimX: u32 = 5;
pub const cudaDevAttrMaxGridDimY: u32 = 6;
pub const cudaDevAttrMaxGridDimZ: u32 = 7;
pub const cudaDevAttrMaxSharedMemoryPerBlock: u32 = 8;
pub const cudaDevAttrTotalConstantMemory: u32 = 9;
pub const cudaDevAttrWarpSize: u32 = 10;
pub const cudaDevAttrMaxPitch: u32 = 11;
pub const cudaDevAttrMaxRegistersPerBlock: u32 = 12;
pub const cudaDevAttrClockRate: u32 = 13;
pub const cudaDevAttrTextureAlignment: u32 = 14;
pub const cudaDevAttrGpuOverlap: u32 = 15;
pub const cudaDevAttrMultiProcessorCount: u32 = 16;
pub const cudaDevAttrKernelExecTimeout: u32 = 17;
pub const cudaDevAttrIntegrated: u32 = 18;
pub const cudaDevAttrCanMapHostMemory: u32 = 19;
pub const cudaDevAttrComputeMode: u32 = 20;
pub const cudaDevAttrMaxTexture1DWidth: u32 = 21;
pub const cudaDevAttrMaxTexture2DWidth: u32 = 22;
pub const cudaDevAttrMaxTexture2DHeight: u32 = 23;
pub const cudaDevAttrMaxTexture3DWidth: u32 = 24;
pub const cudaDevAttrMaxTexture3DHeight: u32 = 25;
pub const cudaDevAttrMaxTexture3DDepth: u32 = 26;
pub const cudaDevAttrMaxTexture2DLayeredWidth: u32 = 27;
pub const cudaDevAttrMaxTexture2DLayeredHeight: u32 = 28;
pub const cudaDevAttrMaxTexture2DLayeredLayers: u32 = 29;
pub const cudaDevAttrSurfaceAlignment: u32 = 30;
pub const cudaDevAttrConcurrentKernels: u32 = 31;
pub const cudaDevAttrEccEnabled: u32 = 32;
pub const cudaDevAttrPciBusId: u32 = 33;
pub const cudaDevAttrPciDeviceId: u32 = 34;
pub const cudaDevAttrTccDriver: u32 = 35;
pub const cudaDevAttrMemoryClockRate: u32 = 36;
pub const cudaDevAttrGlobalMemoryBusWidth: u32 = 37;
pub const cudaDevAttrL2CacheSize: u32 = 38;
pub const cudaDevAttrMaxThreadsPerMultiProcessor: u32 = 39;
pub const cudaDevAttrAsyncEngineCount: u32 = 40;
pub const cudaDevAttrUnifiedAddressing: u32 = 41;
pub const cudaDevAttrMaxTexture1DLayeredWidth: u32 = 42;
pub const cudaDevAttrMaxTexture1DLayeredLayers: u32 = 43;
pub const cudaDevAttrMaxTexture2DGatherWidth: u32 = 45;
pub const cudaDevAttrMaxTexture2DGatherHeight: u32 = 46;
pub const cudaDevAttrMaxTexture3DWidthAlt: u32 = 47;
pub const cudaDevAttrMaxTexture3DHeightAlt: u32 = 48;
pub const cudaDevAttrMaxTexture3DDepthAlt: u32 = 49;
pub const cudaDevAttrPciDomainId: u32 = 50;
pub const cudaDevAttrTexturePitchAlignment: u32 = 51;
pub const cudaDevAttrMaxTextureCubemapWidth: u32 = 52;
pub const cudaDevAttrMaxTextureCubemapLayeredWidth: u32 = 53;
pub const cudaDevAttrMaxTextureCubemapLayeredLayers: u32 = 54;
pub const cudaDevAttrMaxSurface1DWidth: u32 = 55;
pub const cudaDevAttrMaxSurface2DWidth: u32 = 56;
pub const cudaDevAttrMaxSurface2DHeight: u32 = 57;
pub const cudaDevAttrMaxSurface3DWidth: u32 = 58;
pub const cudaDevAttrMaxSurface3DHeight: u32 = 59;
pub const cudaDevAttrMaxSurface3DDepth: u32 = 60;
pub const cudaDevAttrMaxSurface1DLayeredWidth: u32 = 61;
pub const cudaDevAttrMaxSurface1DLayeredLayers: u32 = 62;
pub const cudaDevAttrMaxSurface2DLayeredWidth: u32 = 63;
pub const cudaDevAttrMaxSurface2DLayeredHeight: u32 = 64;
pub const cudaDevAttrMaxSurface2DLayeredLayers: u32 = 65;
pub const cudaDevAttrMaxSurfaceCubemapWidth: u32 = 66;
pub const cudaDevAttrMaxSurfaceCubemapLayeredWidth: u32 = 67;
pub const cudaDevAttrMaxSurfaceCubemapLayeredLayers: u32 = 68;
pub const cudaDevAttrMaxTexture1DLinearWidth: u32 = 69;
pub const cudaDevAttrMaxTexture2DLinearWidth: u32 = 70;
pub const cudaDevAttrMaxTexture2DLinearHeight: u32 = 71;
pub const cudaDevAttrMaxTexture2DLinearPitch: u32 = 72;
pub const cudaDevAttrMaxTexture2DMipmappedWidth: u32 = 73;
pub const cudaDevAttrMaxTexture2DMipmappedHeight: u32 = 74;
pub const cudaDevAttrComputeCapabilityMajor: u32 = 75;
pub const cudaDevAttrComputeCapabilityMinor: u32 = 76;
pub const cudaDevAttrMaxTexture1DMipmappedWidth: u32 = 77;
pub const cudaDevAttrStreamPrioritiesSupported: u32 = 78;
pub const cudaDevAttrGlobalL1CacheSupported: u32 = 79;
pub const cudaDevAttrLocalL1CacheSupported: u32 = 80;
pub const cudaDevAttrMaxSharedMemoryPerMultiprocessor: u32 = 81;
pub const cudaDevAttrMaxRegistersPerMultiprocessor: u32 = 82;
pub const cudaDevAttrManagedMemory: u32 = 83;
pub const cudaDevAttrIsMultiGpuBoard: u32 = 84;
pub const cudaDevAttrMultiGpuBoardGroupID: u32 = 85;
pub const cudaDevAttrHostNativeAtomicSupported: u32 = 86;
pub const cudaDevAttrSingleToDoublePrecisionPerfRatio: u32 = 87;
pub const cudaDevAttrPageableMemoryAccess: u32 = 88;
pub const cudaDevAttrConcurrentManagedAccess: u32 = 89;
pub const cudaDevAttrComputePreemptionSupported: u32 = 90;
pub const cudaDevAttrCanUseHostPointerForRegisteredMem: u32 = 91;
pub const cudaDevAttrReserved92: u32 = 92;
pub const cudaDevAttrReserved93: u32 = 93;
pub const cudaDevAttrReserved94: u32 = 94;
pub const cudaDevAttrCooperativeLaunch: u32 = 95;
pub const cudaDevAttrReserved96: u32 = 96;
pub const cudaDevAttrMaxSharedMemoryPerBlockOptin: u32 = 97;
pub const cudaDevAttrCanFlushRemoteWrites: u32 = 98;
pub const cudaDevAttrHostRegisterSupported: u32 = 99;
pub const cudaDevAttrPageableMemoryAccessUsesHostPageTables: u32 = 100;
pub const cudaDevAttrDirectManagedMemAccessFromHost: u32 = 101;
pub const cudaDevAttrMaxBlocksPerMultiprocessor: u32 = 106;
pub const cudaDevAttrMaxPersistingL2CacheSize: u32 = 108;
pub const cudaDevAttrMaxAccessPolicyWindowSize: u32 = 109;
pub const cudaDevAttrReservedSharedMemoryPerBlock: u32 = 111;
pub const cudaDevAttrSparseCudaArraySupported: u32 = 112;
pub const cudaDevAttrHostRegisterReadOnlySupported: u32 = 113;
pub const cudaDevAttrTimelineSemaphoreInteropSupported: u32 = 114;
pub const cudaDevAttrMemoryPoolsSupported: u32 = 115;
pub const cudaDevAttrGPUDirectRDMASupported: u32 = 116;
pub const cudaDevAttrGPUDirectRDMAFlushWritesOptions: u32 = 117;
pub const cudaDevAttrGPUDirectRDMAWritesOrdering: u32 = 118;
pub const cudaDevAttrMemoryPoolSupportedHandleTypes: u32 = 119;
pub const cudaDevAttrClusterLaunch: u32 = 120;
pub const cudaDevAttrDeferredMappingCudaArraySupported: u32 = 121;
pub const cudaDevAttrReserved122: u32 = 122;
pub const cudaDevAttrReserved123: u32 = 123;
pub const cudaDevAttrReserved124: u32 = 124;
pub const cudaDevAttrIpcEventSupport: u32 = 125;
pub const cudaDevAttrMemSyncDomainCount: u32 = 126;
pub const cudaDevAttrReserved127: u32 = 127;
pub const cudaDevAttrReserved128: u32 = 128;
pub const cudaDevAttrReserved129: u32 = 129;
pub const cudaDevAttrNumaConfig: u32 = 130;
pub const cudaDevAttrNumaId: u32 = 131;
pub const cudaDevAttrReserved132: u32 = 132;
pub const cudaDevAttrMpsEnabled: u32 = 133;
pub const cudaDevAttrHostNumaId: u32 = 134;
pub const cudaDevAttrD3D12CigSupported: u32 = 135;
pub const cudaDevAttrVulkanCigSupported: u32 = 138;
pub const cudaDevAttrGpuPciDeviceId: u32 = 139;
pub const cudaDevAttrGpuPciSubsystemId: u32 = 140;
pub const cudaDevAttrReserved141: u32 = 141;
pub const cudaDevAttrHostNumaMemoryPoolsSupported: u32 = 142;
pub const cudaDevAttrHostNumaMultinodeIpcSupported: u32 = 143;
pub const cudaDevAttrHostMemoryPoolsSupported: u32 = 144;
pub const cudaDevAttrReserved145: u32 = 145;
pub const cudaDevAttrOnlyPartialHostNativeAtomicSupported: u32 = 147;
pub const cudaDevAttrMax: u32 = 148;

// cudaMemPoolAttr
pub const cudaMemPoolReuseFollowEventDependencies: u32 = 1;
pub const cudaMemPoolReuseAllowOpportunistic: u32 = 2;
pub const cudaMemPoolReuseAllowInternalDependencies: u32 = 3;
pub const cudaMemPoolAttrReleaseThreshold: u32 = 4;
pub const cudaMemPoolAttrReservedMemCurrent: u32 = 5;
pub const cudaMemPoolAttrReservedMemHigh: u32 = 6;
pub const cudaMemPoolAttrUsedMemCurrent: u32 = 7;
pub const cudaMemPoolAttrUsedMemHigh: u32 = 8;

// cudaMemLocationType
pub const cudaMemLocationTypeInvalid: u32 = 0;
pub const cudaMemLocationTypeNone: u32 = 0;
pub const cudaMemLocationTypeDevice: u32 = 1;
pub const cudaMemLocationTypeHost: u32 = 2;
pub const cudaMemLocationTypeHostNuma: u32 = 3;
pub const cudaMemLocationTypeHostNumaCurrent: u32 = 4;

// cudaMemAccessFlags
pub const cudaMemAccessFlagsProtNone: u32 = 0;
pub const cudaMemAccessFlagsProtRead: u32 = 1;
pub const cudaMemAccessFlagsProtReadWrite: u32 = 3;

// cudaMemAllocationType
pub const cudaMemAllocationTypeInvalid: u32 = 0;
pub const cudaMemAllocationTypePinned: u32 = 1;
pub const cudaMemAllocationTypeManaged: u32 = 2;
pub const cudaMemAllocationTypeMax: u32 = 2147483647;

// cudaMemAllocationHandleType
pub const cudaMemHandleTypeNone: u32 = 0;
pub const cudaMemHandleTypePosixFileDescriptor: u32 = 1;
pub const cudaMemHandleTypeWin32: u32 = 2;
pub const cudaMemHandleTypeWin32Kmt: u32 = 4;
pub const cudaMemHandleTypeFabric: u32 = 8;

// cudaGraphMemAttributeType
pub const cudaGraphMemAttrUsedMemCurrent: u32 = 0;
pub const cudaGraphMemAttrUsedMemHigh: u32 = 1;
pub const cudaGraphMemAttrReservedMemCurrent: u32 = 2;
pub const cudaGraphMemAttrReservedMemHigh: u32 = 3;

// cudaMemcpyFlags
pub const cudaMemcpyFlagDefault: u32 = 0;
pub const cudaMemcpyFlagPreferOverlapWithCompute: u32 = 1;

// cudaMemcpySrcAccessOrder
pub const cudaMemcpySrcAccessOrderInvalid: u32 = 0;
pub const cudaMemcpySrcAccessOrderStream: u32 = 1;
pub const cudaMemcpySrcAccessOrderDuringApiCall: u32 = 2;
pub const cudaMemcpySrcAccessOrderAny: u32 = 3;
pub const cudaMemcpySrcAccessOrderMax: u32 = 2147483647;

// cudaMemcpy3DOperandType
pub const cudaMemcpyOperandTypePointer: u32 = 1;
pub const cudaMemcpyOperandTypeArray: u32 = 2;
pub const cudaMemcpyOperandTypeMax: u32 = 2147483647;

// cudaDeviceP2PAttr
pub const cudaDevP2PAttrPerformanceRank: u32 = 1;
pub const cudaDevP2PAttrAccessSupported: u32 = 2;
pub const cudaDevP2PAttrNativeAtomicSupported: u32 = 3;
pub const cudaDevP2PAttrCudaArrayAccessSupported: u32 = 4;
pub const cudaDevP2PAttrOnlyPartialNativeAtomicSupported: u32 = 5;

// cudaAtomicOperation
pub const cudaAtomicOperationIntegerAdd: u32 = 0;
pub const cudaAtomicOperationIntegerMin: u32 = 1;
pub const cudaAtomicOperationIntegerMax: u32 = 2;
pub const cudaAtomicOperationIntegerIncrement: u32 = 3;
pub const cudaAtomicOperationIntegerDecrement: u32 = 4;
pub const cudaAtomicOperationAnd: u32 = 5;
pub const cudaAtomicOperationOr: u32 = 6;
pub const cudaAtomicOperationXOR: u32 = 7;
pub const cudaAtomicOperationExchange: u32 = 8;
pub const cudaAtomicOperationCAS: u32 = 9;
pub const cudaAtomicOperationFloatAdd: u32 = 10;
pub const cudaAtomicOperationFloatMin: u32 = 11;
pub const cudaAtomicOperationFloatMax: u32 = 12;

// cudaAtomicOperationCapability
pub const cudaAtomicCapabilitySigned: u32 = 1;
pub const cudaAtomicCapabilityUnsigned: u32 = 2;
pub const cudaAtomicCapabilityReduction: u32 = 4;
pub const cudaAtomicCapabilityScalar32: u32 = 8;
pub const cudaAtomicCapabilityScalar64: u32 = 16;
pub const cudaAtomicCapabilityScalar128: u32 = 32;
pub const cudaAtomicCapabilityVector32x4: u32 = 64;

// cudaExternalMemoryHandleType
pub const cudaExternalMemoryHandleTypeOpaqueFd: u32 = 1;
pub const cudaExternalMemoryHandleTypeOpaqueWin32: u32 = 2;
pub const cudaExternalMemoryHandleTypeOpaqueWin32Kmt: u32 = 3;
pub const cudaExternalMemoryHandleTypeD3D12Heap: u32 = 4;
pub const cudaExternalMemoryHandleTypeD3D12Resource: u32 = 5;
pub const cudaExternalMemoryHandleTypeD3D11Resource: u32 = 6;
pub const cudaExternalMemoryHandleTypeD3D11ResourceKmt: u32 = 7;
pub const cudaExternalMemoryHandleTypeNvSciBuf: u32 = 8;

// cudaExternalSemaphoreHandleType
pub const cudaExternalSemaphoreHandleTypeOpaqueFd: u32 = 1;
pub const cudaExternalSemaphoreHandleTypeOpaqueWin32: u32 = 2;
pub const cudaExternalSemaphoreHandleTypeOpaqueWin32Kmt: u32 = 3;
pub const cudaExternalSemaphoreHandleTypeD3D12Fence: u32 = 4;
pub const cudaExternalSemaphoreHandleTypeD3D11Fence: u32 = 5;
pub const cudaExternalSemaphoreHandleTypeNvSciSync: u32 = 6;
pub const cudaExternalSemaphoreHandleTypeKeyedMutex: u32 = 7;
pub const cudaExternalSemaphoreHandleTypeKeyedMutexKmt: u32 = 8;
pub const cudaExternalSemaphoreHandleTypeTimelineSemaphoreFd: u32 = 9;
pub const cudaExternalSemaphoreHandleTypeTimelineSemaphoreWin32: u32 = 10;

// cudaJitOption
pub const cudaJitMaxRegisters: u32 = 0;
pub const cudaJitThreadsPerBlock: u32 = 1;
pub const cudaJitWallTime: u32 = 2;
pub const cudaJitInfoLogBuffer: u32 = 3;
pub const cudaJitInfoLogBufferSizeBytes: u32 = 4;
pub const cudaJitErrorLogBuffer: u32 = 5;
pub const cudaJitErrorLogBufferSizeBytes: u32 = 6;
pub const cudaJitOptimizationLevel: u32 = 7;
pub const cudaJitFallbackStrategy: u32 = 10;
pub const cudaJitGenerateDebugInfo: u32 = 11;
pub const cudaJitLogVerbose: u32 = 12;
pub const cudaJitGenerateLineInfo: u32 = 13;
pub const cudaJitCacheMode: u32 = 14;
pub const cudaJitPositionIndependentCode: u32 = 30;
pub const cudaJitMinCtaPerSm: u32 = 31;
pub const cudaJitMaxThreadsPerBlock: u32 = 32;
pub const cudaJitOverrideDirectiveValues: u32 = 33;

// cudaLibraryOption
pub const cudaLibraryHostUniversalFunctionAndDataTable: u32 = 0;
pub const cudaLibraryBinaryIsPreserved: u32 = 1;

// cudaJit_CacheMode
pub const cudaJitCacheOptionNone: u32 = 0;
pub const cudaJitCacheOptionCG: u32 = 1;
pub const cudaJitCacheOptionCA: u32 = 2;

// cudaJit_Fallback
pub const cudaPreferPtx: u32 = 0;
pub const cudaPreferBinary: u32 = 1;

// cudaCGScope
pub const cudaCGScopeInvalid: u32 = 0;
pub const cudaCGScopeGrid: u32 = 1;
pub const cudaCGScopeReserved: u32 = 2;

// cudaGraphConditionalHandleFlags
pub const cudaGraphCondAssignDefault: u32 = 1;

// cudaGraphConditionalNodeType
pub const cudaGraphCondTypeIf: u32 = 0;
pub const cudaGraphCondTypeWhile: u32 = 1;
pub const cudaGraphCondTypeSwitch: u32 = 2;

// cudaGraphNodeType
pub const cudaGraphNodeTypeKernel: u32 = 0;
pub const cudaGraphNodeTypeMemcpy: u32 = 1;
pub const cudaGraphNodeTypeMemset: u32 = 2;
pub const cudaGraphNodeTypeHost: u32 = 3;
pub const cudaGraphNodeTypeGraph: u32 = 4;
pub const cudaGraphNodeTypeEmpty: u32 = 5;
pub const cudaGraphNodeTypeWaitEvent: u32 = 6;
pub const cudaGraphNodeTypeEventRecord: u32 = 7;
pub const cudaGraphNodeTypeExtSemaphoreSignal: u32 = 8;
pub const cudaGraphNodeTypeExtSemaphoreWait: u32 = 9;
pub const cudaGraphNodeTypeMemAlloc: u32 = 10;
pub const cudaGraphNodeTypeMemFree: u32 = 11;
pub const cudaGraphNodeTypeConditional: u32 = 13;
pub const cudaGraphNodeTypeCount: u32 = 14;

// cudaGraphChildGraphNodeOwnership
pub const cudaGraphChildGraphOwnershipClone: u32 = 0;
pub const cudaGraphChildGraphOwnershipMove: u32 = 1;

// cudaGraphDependencyType
pub const cudaGraphDependencyTypeDefault: u32 = 0;
pub const cudaGraphDependencyTypeProgrammatic: u32 = 1;

// cudaGraphExecUpdateResult
pub const cudaGraphExecUpdateSuccess: u32 = 0;
pub const cudaGraphExecUpdateError: u32 = 1;
pub const cudaGraphExecUpdateErrorTopologyChanged: u32 = 2;
pub const cudaGraphExecUpdateErrorNodeTypeChanged: u32 = 3;
pub const cudaGraphExecUpdateErrorFunctionChanged: u32 = 4;
pub const cudaGraphExecUpdateErrorParametersChanged: u32 = 5;
pub const cudaGraphExecUpdateErrorNotSupported: u32 = 6;
pub const cudaGraphExecUpdateErrorUnsupportedFunctionChange: u32 = 7;
pub const cudaGraphExecUpdateErrorAttributesChanged: u32 = 8;

// cudaGraphInstantiateResult
pub const cudaGraphInstantiateSuccess: u32 = 0;
pub const cudaGraphInstantiateError: u32 = 1;
pub const cudaGraphInstantiateInvalidStructure: u32 = 2;
pub const cudaGraphInstantiateNodeOperationNotSupported: u32 = 3;
pub const cudaGraphInstantiateMultipleDevicesNotSupported: u32 = 4;
pub const cudaGraphInstantiateConditionalHandleUnused: u32 = 5;

// cudaGraphKernelNodeField
pub const cudaGraphKernelNodeFieldInvalid: u32 = 0;
pub const cudaGraphKernelNodeFieldGridDim: u32 = 1;
pub const cudaGraphKernelNodeFieldParam: u32 = 2;
pub const cudaGraphKernelNodeFieldEnabled: u32 = 3;

// cudaGetDriverEntryPointFlags
pub const cudaEnableDefault: u32 = 0;
pub const cudaEnableLegacyStream: u32 = 1;
pub const cudaEnablePerThreadDefaultStream: u32 = 2;

// cudaDriverEntryPointQueryResult
pub const cudaDriverEntryPointSuccess: u32 = 0;
pub const cudaDriverEntryPointSymbolNotFound: u32 = 1;
pub const cudaDriverEntryPointVersionNotSufficent: u32 = 2;

// cudaGraphDebugDotFlags
pub const cudaGraphDebugDotFlagsVerbose: u32 = 1;
pub const cudaGraphDebugDotFlagsKernelNodeParams: u32 = 4;
pub const cudaGraphDebugDotFlagsMemcpyNodeParams: u32 = 8;
pub const cudaGraphDebugDotFlagsMemsetNodeParams: u32 = 16;
pub const cudaGraphDebugDotFlagsHostNodeParams: u32 = 32;
pub const cudaGraphDebugDotFlagsEventNodeParams: u32 = 64;
pub const cudaGraphDebugDotFlagsExtSemasSignalNodeParams: u32 = 128;
pub const cudaGraphDebugDotFlagsExtSemasWaitNodeParams: u32 = 256;
pub const cudaGraphDebugDotFlagsKernelNodeAttributes: u32 = 512;
pub const cudaGraphDebugDotFlagsHandles: u32 = 1024;
pub const cudaGraphDebugDotFlagsConditionalNodeParams: u32 = 32768;

// cudaGraphInstantiateFlags
pub const cudaGraphInstantiateFlagAutoFreeOnLaunch: u32 = 1;
pub const cudaGraphInstantiateFlagUpload: u32 = 2;
pub const cudaGraphInstantiateFlagDeviceLaunch: u32 = 4;
pub const cudaGraphInstantiateFlagUseNodePriority: u32 = 8;

// cudaLaunchMemSyncDomain
pub const cudaLaunchMemSyncDomainDefault: u32 = 0;
pub const cudaLaunchMemSyncDomainRemote: u32 = 1;

// cudaLaunchAttributeID
pub const cudaLaunchAttributeIgnore: u32 = 0;
pub const cudaLaunchAttributeAccessPolicyWindow: u32 = 1;
pub const cudaLaunchAttributeCooperative: u32 = 2;
pub const cudaLaunchAttributeSynchronizationPolicy: u32 = 3;
pub const cudaLaunchAttributeClusterDimension: u32 = 4;
pub const cudaLaunchAttributeClusterSchedulingPolicyPreference: u32 = 5;
pub const cudaLaunchAttributeProgrammaticStreamSerialization: u32 = 6;
pub const cudaLaunchAttributeProgrammaticEvent: u32 = 7;
pub const cudaLaunchAttributePriority: u32 = 8;
pub const cudaLaunchAttributeMemSyncDomainMap: u32 = 9;
pub const cudaLaunchAttributeMemSyncDomain: u32 = 10;
pub const cudaLaunchAttributePreferredClusterDimension: u32 = 11;
pub const cudaLaunchAttributeLaunchCompletionEvent: u32 = 12;
pub const cudaLaunchAttributeDeviceUpdatableKernelNode: u32 = 13;
pub const cudaLaunchAttributePreferredSharedMemoryCarveout: u32 = 14;
pub const cudaLaunchAttributeNvlinkUtilCentricScheduling: u32 = 16;

// cudaDeviceNumaConfig
pub const cudaDeviceNumaConfigNone: u32 = 0;
pub const cudaDeviceNumaConfigNumaNode: u32 = 1;

// cudaAsyncNotificationType
pub const cudaAsyncNotificationTypeOverBudget: u32 = 1;

// cudaLogLevel
pub const cudaLogLevelError: u32 = 0;
pub const cudaLogLevelWarning: u32 = 1;

// cudaSurfaceBoundaryMode
pub const cudaBoundaryModeZero: u32 = 0;
pub const cudaBoundaryModeClamp: u32 = 1;
pub const cudaBoundaryModeTrap: u32 = 2;

// cudaSurfaceFormatMode
pub const cudaFormatModeForced: u32 = 0;
pub const cudaFormatModeAuto: u32 = 1;

// cudaTextureAddressMode
pub const cudaAddressModeWrap: u32 = 0;
pub const cudaAddressModeClamp: u32 = 1;
pub const cudaAddressModeMirror: u32 = 2;
pub const cudaAddressModeBorder: u32 = 3;

// cudaTextureFilterMode
pub const cudaFilterModePoint: u32 = 0;
pub const cudaFilterModeLinear: u32 = 1;

// cudaTextureReadMode
pub const cudaReadModeElementType: u32 = 0;
pub const cudaReadModeNormalizedFloat: u32 = 1;

// The runtime's macros
pub const cudaArrayColorAttachment: u32 = 32;
pub const cudaArrayCubemap: u32 = 4;
pub const cudaArrayDefault: u32 = 0;
pub const cudaArrayDeferredMapping: u32 = 128;
pub const cudaArrayLayered: u32 = 1;
pub const cudaArraySparse: u32 = 64;
pub const cudaArraySparsePropertiesSingleMipTail: u32 = 1;
pub const cudaArraySurfaceLoadStore: u32 = 2;
pub const cudaArrayTextureGather: u32 = 8;
pub const cudaCpuDeviceId: i32 = -1;
pub const cudaDeviceBlockingSync: u32 = 4;
pub const cudaDeviceLmemResizeToMax: u32 = 16;
pub const cudaDeviceMapHost: u32 = 8;
pub const cudaDeviceMask: u32 = 255;
pub const cudaDeviceScheduleAuto: u32 = 0;
pub const cudaDeviceScheduleBlockingSync: u32 = 4;
pub const cudaDeviceScheduleMask: u32 = 7;
pub const cudaDeviceScheduleSpin: u32 = 1;
pub const cudaDeviceScheduleYield: u32 = 2;
pub const cudaDeviceSyncMemops: u32 = 128;
pub const cudaEventBlockingSync: u32 = 1;
pub const cudaEventDefault: u32 = 0;
pub const cudaEventDisableTiming: u32 = 2;
pub const cudaEventInterprocess: u32 = 4;
pub const cudaEventRecordDefault: u32 = 0;
pub const cudaEventRecordExternal: u32 = 1;
pub const cudaEventWaitDefault: u32 = 0;
pub const cudaEventWaitExternal: u32 = 1;
pub const cudaExternalMemoryDedicated: u32 = 1;
pub const cudaExternalSemaphoreSignalSkipNvSciBufMemSync: u32 = 1;
pub const cudaExternalSemaphoreWaitSkipNvSciBufMemSync: u32 = 2;
pub const cudaGraphKernelNodePortDefault: u32 = 0;
pub const cudaGraphKernelNodePortLaunchCompletion: u32 = 2;
pub const cudaGraphKernelNodePortProgrammatic: u32 = 1;
pub const cudaHostAllocDefault: u32 = 0;
pub const cudaHostAllocMapped: u32 = 2;
pub const cudaHostAllocPortable: u32 = 1;
pub const cudaHostAllocWriteCombined: u32 = 4;
pub const cudaHostRegisterDefault: u32 = 0;
pub const cudaHostRegisterIoMemory: u32 = 4;
pub const cudaHostRegisterMapped: u32 = 2;
pub const cudaHostRegisterPortable: u32 = 1;
pub const cudaHostRegisterReadOnly: u32 = 8;
pub const cudaInitDeviceFlagsAreValid: u32 = 1;
pub const cudaInvalidDeviceId: i32 = -2;
pub const cudaIpcMemLazyEnablePeerAccess: u32 = 1;
pub const cudaMemAttachGlobal: u32 = 1;
pub const cudaMemAttachHost: u32 = 2;
pub const cudaMemAttachSingle: u32 = 4;
pub const cudaMemPoolCreateUsageHwDecompress: u32 = 2;
pub const cudaNvSciSyncAttrSignal: u32 = 1;
pub const cudaNvSciSyncAttrWait: u32 = 2;
pub const cudaOccupancyDefault: u32 = 0;
pub const cudaOccupancyDisableCachingOverride: u32 = 1;
pub const cudaPeerAccessDefault: u32 = 0;
pub const cudaStreamDefault: u32 = 0;
pub const cudaStreamLegacy: u64 = 1;
pub const cudaStreamNonBlocking: u32 = 1;
pub const cudaStreamPerThread: u64 = 2;
pub const cudaSurfaceType1D: u32 = 1;
pub const cudaSurfaceType1DLayered: u32 = 241;
pub const cudaSurfaceType2D: u32 = 2;
pub const cudaSurfaceType2DLayered: u32 = 242;
pub const cudaSurfaceType3D: u32 = 3;
pub const cudaSurfaceTypeCubemap: u32 = 12;
pub const cudaSurfaceTypeCubemapLayered: u32 = 252;
pub const cudaTextureType1D: u32 = 1;
pub const cudaTextureType1DLayered: u32 = 241;
pub const cudaTextureType2D: u32 = 2;
pub const cudaTextureType2DLayered: u32 = 242;
pub const cudaTextureType3D: u32 = 3;
pub const cudaTextureTypeCubemap: u32 = 12;
pub const cudaTextureTypeCubemapLayered: u32 = 252;
