//! The functions that only say "not supported". They are exported since programs will not start
//! without them.

use super::call::{Call, Family, enter};
use super::export::Symbol;
use super::status::{NOT_SUPPORTED, Status};

fn refuse() -> Status {
    Err(NOT_SUPPORTED.hint("softwarp does not implement this call"))
}

macro_rules! unsupported {
    ($($family:ident { $($name:ident)* })*) => {
        pub(crate) const SYMBOLS: &[&[Symbol]] = &[$(&[$({
            #[unsafe(no_mangle)]
            extern "C" fn $name() -> u32 {
                const CALL: Call = Call::new(stringify!($name), Family::$family);
                enter(&CALL, &[], &refuse)
            }
            (stringify!($name), $name as *const ())
        }),*]),*];
    };
}

unsupported! {
    // From before CUDA 3.2, when addresses and sizes had 32 bits.
    Driver {
        cuArray3DCreate cuArray3DGetDescriptor cuArrayCreate cuArrayGetDescriptor cuDeviceTotalMem
        cuGLCtxCreate cuGLMapBufferObject cuGLMapBufferObjectAsync
        cuGraphicsResourceGetMappedPointer cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree
        cuMemGetAddressRange cuMemGetInfo cuMemHostGetDevicePointer cuMemcpy2D cuMemcpy2DAsync
        cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpyAtoA cuMemcpyAtoD cuMemcpyAtoH
        cuMemcpyAtoHAsync cuMemcpyDtoA cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync
        cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyHtoD cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16
        cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32 cuMemsetD8 cuModuleGetGlobal cuTexRefGetAddress
        cuTexRefSetAddress cuTexRefSetAddress2D
    }
    Driver {
        cuArrayGetMemoryRequirements cuArrayGetPlane cuArrayGetSparseProperties
        cuCheckpointProcessCheckpoint cuCheckpointProcessGetRestoreThreadId
        cuCheckpointProcessGetState cuCheckpointProcessLock cuCheckpointProcessRestore
        cuCheckpointProcessUnlock cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal
        cuCoredumpSetAttribute cuCoredumpSetAttributeGlobal cuCtxFromGreenCtx cuCtxGetDevResource
        cuCtxGetExecAffinity cuCtxRecordEvent cuCtxWaitEvent cuDestroyExternalMemory
        cuDestroyExternalSemaphore cuDevResourceGenerateDesc cuDevSmResourceSplitByCount
        cuDeviceGetDevResource cuDeviceGetHostAtomicCapabilities cuDeviceGetLuid
        cuDeviceGetNvSciSyncAttributes cuDeviceGetP2PAtomicCapabilities
        cuDeviceRegisterAsyncNotification cuDeviceUnregisterAsyncNotification
        cuExternalMemoryGetMappedBuffer cuExternalMemoryGetMappedMipmappedArray
        cuFlushGPUDirectRDMAWrites cuGLCtxCreate_v2 cuGLGetDevices cuGLGetDevices_v2 cuGLInit
        cuGLMapBufferObjectAsync_v2 cuGLMapBufferObjectAsync_v2_ptsz cuGLMapBufferObject_v2
        cuGLMapBufferObject_v2_ptds cuGLRegisterBufferObject cuGLSetBufferObjectMapFlags
        cuGLUnmapBufferObject cuGLUnmapBufferObjectAsync cuGLUnregisterBufferObject
        cuGraphAddBatchMemOpNode cuGraphAddExternalSemaphoresSignalNode
        cuGraphAddExternalSemaphoresWaitNode cuGraphBatchMemOpNodeGetParams
        cuGraphBatchMemOpNodeSetParams cuGraphExecBatchMemOpNodeSetParams
        cuGraphExecExternalSemaphoresSignalNodeSetParams
        cuGraphExecExternalSemaphoresWaitNodeSetParams cuGraphExternalSemaphoresSignalNodeGetParams
        cuGraphExternalSemaphoresSignalNodeSetParams cuGraphExternalSemaphoresWaitNodeGetParams
        cuGraphExternalSemaphoresWaitNodeSetParams cuGraphicsGLRegisterBuffer
        cuGraphicsGLRegisterImage cuGraphicsMapResources cuGraphicsMapResources_ptsz
        cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer_v2
        cuGraphicsResourceSetMapFlags cuGraphicsResourceSetMapFlags_v2
        cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources cuGraphicsUnmapResources_ptsz
        cuGraphicsUnregisterResource cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxGetDevResource
        cuGreenCtxGetId cuGreenCtxRecordEvent cuGreenCtxStreamCreate cuGreenCtxWaitEvent
        cuImportExternalMemory cuImportExternalSemaphore cuLaunchCooperativeKernelMultiDevice
        cuLibraryGetUnifiedFunction cuLogsCurrent cuLogsDumpToFile cuLogsDumpToMemory
        cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz cuMemDiscardAndPrefetchBatchAsync
        cuMemDiscardAndPrefetchBatchAsync_ptsz cuMemDiscardBatchAsync cuMemDiscardBatchAsync_ptsz
        cuMemGetHandleForAddressRange cuMemMapArrayAsync cuMemMapArrayAsync_ptsz
        cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz cuMemcpy3DBatchAsync_v2
        cuMemcpy3DBatchAsync_v2_ptsz cuMipmappedArrayGetMemoryRequirements
        cuMipmappedArrayGetSparseProperties cuMulticastAddDevice cuMulticastBindAddr
        cuMulticastBindMem cuMulticastCreate cuMulticastGetGranularity cuMulticastUnbind
        cuProfilerInitialize cuSignalExternalSemaphoresAsync cuSignalExternalSemaphoresAsync_ptsz
        cuTensorMapEncodeIm2colWide cuWGLGetDevice cuWaitExternalSemaphoresAsync
        cuWaitExternalSemaphoresAsync_ptsz
    }
    Runtime {
        cudaArrayGetMemoryRequirements cudaArrayGetPlane cudaArrayGetSparseProperties
        cudaDestroyExternalMemory cudaDestroyExternalSemaphore cudaDeviceFlushGPUDirectRDMAWrites
        cudaDeviceGetHostAtomicCapabilities cudaDeviceGetNvSciSyncAttributes
        cudaDeviceGetP2PAtomicCapabilities cudaDeviceRegisterAsyncNotification
        cudaDeviceUnregisterAsyncNotification cudaEGLStreamConsumerAcquireFrame
        cudaEGLStreamConsumerConnect cudaEGLStreamConsumerConnectWithFlags
        cudaEGLStreamConsumerDisconnect cudaEGLStreamConsumerReleaseFrame
        cudaEGLStreamProducerConnect cudaEGLStreamProducerDisconnect
        cudaEGLStreamProducerPresentFrame cudaEGLStreamProducerReturnFrame
        cudaEventCreateFromEGLSync cudaExternalMemoryGetMappedBuffer
        cudaExternalMemoryGetMappedMipmappedArray cudaGLGetDevices cudaGLMapBufferObject
        cudaGLMapBufferObjectAsync cudaGLRegisterBufferObject cudaGLSetBufferObjectMapFlags
        cudaGLSetGLDevice cudaGLUnmapBufferObject cudaGLUnmapBufferObjectAsync
        cudaGLUnregisterBufferObject cudaGraphAddExternalSemaphoresSignalNode
        cudaGraphAddExternalSemaphoresWaitNode cudaGraphExecExternalSemaphoresSignalNodeSetParams
        cudaGraphExecExternalSemaphoresWaitNodeSetParams
        cudaGraphExternalSemaphoresSignalNodeGetParams
        cudaGraphExternalSemaphoresSignalNodeSetParams cudaGraphExternalSemaphoresWaitNodeGetParams
        cudaGraphExternalSemaphoresWaitNodeSetParams cudaGraphicsEGLRegisterImage
        cudaGraphicsGLRegisterBuffer cudaGraphicsGLRegisterImage cudaGraphicsMapResources
        cudaGraphicsResourceGetMappedEglFrame cudaGraphicsResourceGetMappedMipmappedArray
        cudaGraphicsResourceGetMappedPointer cudaGraphicsResourceSetMapFlags
        cudaGraphicsSubResourceGetMappedArray cudaGraphicsUnmapResources
        cudaGraphicsUnregisterResource cudaGraphicsVDPAURegisterOutputSurface
        cudaGraphicsVDPAURegisterVideoSurface cudaImportExternalMemory cudaImportExternalSemaphore
        cudaLibraryGetUnifiedFunction cudaLogsCurrent cudaLogsDumpToFile cudaLogsDumpToMemory
        cudaMemDiscardAndPrefetchBatchAsync cudaMemDiscardAndPrefetchBatchAsync_ptsz
        cudaMemDiscardBatchAsync cudaMemDiscardBatchAsync_ptsz cudaMemcpy3DBatchAsync
        cudaMemcpy3DBatchAsync_ptsz cudaMipmappedArrayGetMemoryRequirements
        cudaMipmappedArrayGetSparseProperties cudaSignalExternalSemaphoresAsync
        cudaSignalExternalSemaphoresAsync_ptsz cudaVDPAUGetDevice cudaVDPAUSetVDPAUDevice
        cudaWaitExternalSemaphoresAsync cudaWaitExternalSemaphoresAsync_ptsz
    }
    // EGL and VDPAU.
    Driver {
        cuEGLStreamConsumerAcquireFrame cuEGLStreamConsumerConnect
        cuEGLStreamConsumerConnectWithFlags cuEGLStreamConsumerDisconnect
        cuEGLStreamConsumerReleaseFrame cuEGLStreamProducerConnect cuEGLStreamProducerDisconnect
        cuEGLStreamProducerPresentFrame cuEGLStreamProducerReturnFrame cuEventCreateFromEGLSync
        cuGraphicsEGLRegisterImage cuGraphicsResourceGetMappedEglFrame
        cuGraphicsVDPAURegisterOutputSurface cuGraphicsVDPAURegisterVideoSurface cuVDPAUCtxCreate
        cuVDPAUCtxCreate_v2 cuVDPAUGetDevice
    }
    // Only in CUDA 12.
    Runtime {
        cudaLaunchCooperativeKernelMultiDevice_cuda12 cudaSignalExternalSemaphoresAsync_v2_cuda12
        cudaSignalExternalSemaphoresAsync_v2_cuda12_ptsz cudaWaitExternalSemaphoresAsync_v2_cuda12
        cudaWaitExternalSemaphoresAsync_v2_cuda12_ptsz
    }
}
