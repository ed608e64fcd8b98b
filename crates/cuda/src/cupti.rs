//! A stand-in for CUPTI, NVIDIA's profiling library, whose every call fails.
//!
//! The real one crashes on any driver but NVIDIA's. Profilers such as PyTorch's take this failure
//! for a machine where CUPTI is not to be had, and record the host's side alone.

use std::ffi::c_char;

use crate::abi::prelude::*;

const CUPTI_SUCCESS: u32 = 0;
const CUPTI_ERROR_INVALID_PARAMETER: u32 = 1;
const CUPTI_ERROR_NOT_INITIALIZED: u32 = 15;

fn answer(out: Out<*const c_char>, text: &'static std::ffi::CStr) -> u32 {
    out.set(text.as_ptr()).map_or(CUPTI_ERROR_INVALID_PARAMETER, |()| CUPTI_SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetResultString(result: u32, text: Out<*const c_char>) -> u32 {
    match result {
        CUPTI_SUCCESS => answer(text, c"CUPTI_SUCCESS"),
        CUPTI_ERROR_INVALID_PARAMETER => answer(text, c"CUPTI_ERROR_INVALID_PARAMETER"),
        _ => answer(text, c"CUPTI_ERROR_NOT_INITIALIZED"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetErrorMessage(_result: u32, text: Out<*const c_char>) -> u32 {
    answer(text, c"softwarp has no CUPTI; `softwarp exec --profile` profiles kernels")
}

macro_rules! unavailable {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            CUPTI_ERROR_NOT_INITIALIZED
        }
    )*};
}

// A program does not start if a name that it imports is missing, so these are all of CUPTI 12's
// and 13's.
unavailable! {
    cuptiDisableNonOverlappingMode cuptiEnableNonOverlappingMode
    cuptiActivityConfigurePCSampling cuptiActivityConfigureUnifiedMemoryCounter
    cuptiActivityDisable cuptiActivityDisableContext cuptiActivityDisable_v2 cuptiActivityEnable
    cuptiActivityEnableAllSyncRecords cuptiActivityEnableAllocationSource
    cuptiActivityEnableAndDump cuptiActivityEnableAndDump_v2 cuptiActivityEnableBufferSummary
    cuptiActivityEnableContext cuptiActivityEnableCudaEventDeviceTimestamps
    cuptiActivityEnableDeviceGraph cuptiActivityEnableDriverApi cuptiActivityEnableHWTrace
    cuptiActivityEnableLatencyTimestamps cuptiActivityEnableLaunchAttributes
    cuptiActivityEnableRawTimestamps cuptiActivityEnableRawTimestamps_v2
    cuptiActivityEnableRuntimeApi cuptiActivityEnable_v2 cuptiActivityFlush cuptiActivityFlushAll
    cuptiActivityFlushPeriod cuptiActivityGetAttribute cuptiActivityGetAttribute_v2
    cuptiActivityGetEnabledKinds cuptiActivityGetNextRecord cuptiActivityGetNumDroppedRecords
    cuptiActivityGetNvtxExtPayloadAttr cuptiActivityGetNvtxExtPayloadEntryTypeInfo
    cuptiActivityGetStructSize cuptiActivityPopExternalCorrelationId
    cuptiActivityPushExternalCorrelationId cuptiActivityRegisterCallbacks
    cuptiActivityRegisterCallbacks_v2 cuptiActivityRegisterTimestampCallback
    cuptiActivitySetAttribute cuptiActivitySetAttribute_v2 cuptiComputeCapabilitySupported
    cuptiDeviceEnumEventDomains cuptiDeviceEnumMetrics cuptiDeviceGetAttribute
    cuptiDeviceGetChipName cuptiDeviceGetEventDomainAttribute cuptiDeviceGetNumEventDomains
    cuptiDeviceGetNumMetrics cuptiDeviceSupported cuptiDeviceVirtualizationMode
    cuptiDisableKernelReplayMode cuptiDisableLibcuda cuptiEnableAllDomains cuptiEnableCallback
    cuptiEnableCigMode cuptiEnableDomain cuptiEnableKernelReplayMode cuptiEnumEventDomains
    cuptiEnumMetrics cuptiEventDomainEnumEvents cuptiEventDomainGetAttribute
    cuptiEventDomainGetNumEvents cuptiEventGetAttribute cuptiEventGetIdFromName
    cuptiEventGroupAddEvent cuptiEventGroupCreate cuptiEventGroupDestroy cuptiEventGroupDisable
    cuptiEventGroupEnable cuptiEventGroupGetAttribute cuptiEventGroupReadAllEvents
    cuptiEventGroupReadEvent cuptiEventGroupRemoveAllEvents cuptiEventGroupRemoveEvent
    cuptiEventGroupResetAllEvents cuptiEventGroupSetAttribute cuptiEventGroupSetDisable
    cuptiEventGroupSetEnable cuptiEventGroupSetsCreate cuptiEventGroupSetsDestroy cuptiFinalize
    cuptiGetAutoBoostState cuptiGetCallbackName cuptiGetCallbackState cuptiGetContextId
    cuptiGetCubinCrc cuptiGetDeviceId cuptiGetEnabledCallbacks cuptiGetGlobalCallbackState
    cuptiGetGraphExecId cuptiGetGraphId cuptiGetGraphNodeId cuptiGetLastError cuptiGetNumContexts
    cuptiGetNumEventDomains cuptiGetNumMetrics cuptiGetRecommendedBufferSize
    cuptiGetSassToSourceCorrelation cuptiGetStreamId cuptiGetStreamIdEx cuptiGetThreadIdType
    cuptiGetTimestamp cuptiGetVersion cuptiKernelReplaySubscribeUpdate
    cuptiMetricCreateEventGroupSets cuptiMetricEnumEvents cuptiMetricEnumProperties
    cuptiMetricGetAttribute cuptiMetricGetIdFromName cuptiMetricGetNumEvents
    cuptiMetricGetNumProperties cuptiMetricGetRequiredEventGroupSets cuptiMetricGetValue
    cuptiMetricGetValue2 cuptiNvtxExtensionInitialize cuptiNvtxInitialize cuptiNvtxInitialize2
    cuptiOpenACCInitialize cuptiOpenMpInitialize cuptiOpenMpInitialize_v2 cuptiPCSamplingDisable
    cuptiPCSamplingEnable cuptiPCSamplingGetConfigurationAttribute cuptiPCSamplingGetData
    cuptiPCSamplingGetNumStallReasons cuptiPCSamplingGetStallReasons
    cuptiPCSamplingSetConfigurationAttribute cuptiPCSamplingStart cuptiPCSamplingStop
    cuptiPmSamplingCounterDataGetSampleInfo cuptiPmSamplingCounterDataImageInitialize
    cuptiPmSamplingDecodeData cuptiPmSamplingDisable cuptiPmSamplingEnable
    cuptiPmSamplingGetCounterAvailability cuptiPmSamplingGetCounterDataInfo
    cuptiPmSamplingGetCounterDataSize cuptiPmSamplingSetConfig cuptiPmSamplingStart
    cuptiPmSamplingStop cuptiProfilerBeginPass cuptiProfilerBeginSession
    cuptiProfilerCounterDataImageCalculateScratchBufferSize
    cuptiProfilerCounterDataImageCalculateSize cuptiProfilerCounterDataImageInitialize
    cuptiProfilerCounterDataImageInitializeScratchBuffer cuptiProfilerDeInitialize
    cuptiProfilerDeviceSupported cuptiProfilerDisableProfiling cuptiProfilerEnableProfiling
    cuptiProfilerEndPass cuptiProfilerEndSession cuptiProfilerFlushCounterData
    cuptiProfilerGetCounterAvailability cuptiProfilerHostConfigAddMetrics
    cuptiProfilerHostDeinitialize cuptiProfilerHostEvaluateToGpuValues
    cuptiProfilerHostGetBaseMetrics cuptiProfilerHostGetConfigImage
    cuptiProfilerHostGetConfigImageSize cuptiProfilerHostGetMaxNumHardwareMetricsPerPass
    cuptiProfilerHostGetMetricProperties cuptiProfilerHostGetMetricsInSinglePassSet
    cuptiProfilerHostGetNumOfPasses cuptiProfilerHostGetRangeName
    cuptiProfilerHostGetSinglePassSets cuptiProfilerHostGetSubMetrics
    cuptiProfilerHostGetSupportedChips cuptiProfilerHostInitialize cuptiProfilerInitialize
    cuptiProfilerIsPassCollected cuptiProfilerPopRange cuptiProfilerPushRange
    cuptiProfilerSetConfig cuptiProfilerUnsetConfig cuptiRangeProfilerCounterDataGetRangeInfo
    cuptiRangeProfilerCounterDataImageInitialize cuptiRangeProfilerDecodeData
    cuptiRangeProfilerDisable cuptiRangeProfilerEnable cuptiRangeProfilerGetCounterDataInfo
    cuptiRangeProfilerGetCounterDataSize cuptiRangeProfilerPopRange cuptiRangeProfilerPushRange
    cuptiRangeProfilerSetConfig cuptiRangeProfilerStart cuptiRangeProfilerStop
    cuptiRegisterComputeCrcCallback cuptiSassMetricsDisable cuptiSassMetricsEnable
    cuptiSassMetricsFlushData cuptiSassMetricsGetDataProperties cuptiSassMetricsGetMetrics
    cuptiSassMetricsGetNumOfMetrics cuptiSassMetricsGetProperties cuptiSassMetricsSetConfig
    cuptiSassMetricsUnsetConfig cuptiSetEventCollectionMode cuptiSetThreadIdType cuptiStateQuery
    cuptiSubscribe cuptiSubscribe_v2 cuptiSupportedDomains cuptiUnsubscribe
}
