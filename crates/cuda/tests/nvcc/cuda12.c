// The calls and the structure that differ in CUDA 12, as its own headers declare them.
#include <cuda_runtime_api.h>

#include "check.h"

int main(void) {
    int value;
    OK(cudaRuntimeGetVersion(&value));
    EXPECT_EQ(value / 1000, 12);

    struct cudaDeviceProp p;
    OK(cudaGetDeviceProperties(&p, 0));
    const int pairs[][2] = {
        {p.clockRate, cudaDevAttrClockRate},
        {p.major, cudaDevAttrComputeCapabilityMajor},
        {p.multiProcessorCount, cudaDevAttrMultiProcessorCount},
        {p.memoryClockRate, cudaDevAttrMemoryClockRate},
        {(int)p.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
        {p.ipcEventSupported, cudaDevAttrIpcEventSupport},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof pairs[0]; i++) {
        OK(cudaDeviceGetAttribute(&value, pairs[i][1], 0));
        EXPECT_EQ(pairs[i][0], value);
    }

    void* data;
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cudaMallocManaged(&data, 4096, cudaMemAttachGlobal));
    OK(cudaMemPrefetchAsync(data, 4096, 0, stream));
    OK(cudaMemAdvise(data, 4096, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId));
    OK(cudaMemRangeGetAttribute(&value, 4, cudaMemRangeAttributePreferredLocation, data, 4096));
    EXPECT_EQ(value, cudaCpuDeviceId);

    cudaGraph_t graph;
    cudaGraphNode_t first, second, from, to;
    struct cudaGraphNodeParams empty = {cudaGraphNodeTypeEmpty};
    enum cudaStreamCaptureStatus status;
    const cudaGraphNode_t* after;
    size_t count = 0;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL));
    OK(cudaGraphAddNode(&first, graph, NULL, 0, &empty));
    OK(cudaGraphAddNode(&second, graph, NULL, 0, &empty));
    OK(cudaGraphAddDependencies(graph, &first, &second, 1));
    OK(cudaStreamUpdateCaptureDependencies(stream, &second, 1, cudaStreamSetCaptureDependencies));
    OK(cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &after, &count));
    EXPECT_EQ(count == 1 && after[0] == second, 1);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphGetEdges(graph, &from, &to, &count));
    EXPECT_EQ(from == first && to == second, 1);
    return failures;
}
