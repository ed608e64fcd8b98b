// The runtime API as nvcc's own headers declare it: structures, generated calls, and a program's start and end.
// It passes on a GPU too. .ci/steps/clients.sh builds it in several ways.
#include <cooperative_groups.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define EXPECT(condition) ((condition) ? (void)0 : (std::printf("FAIL line %d: %s\n", __LINE__, #condition), std::exit(1)))
#define OK(call) EXPECT((call) == cudaSuccess)

__managed__ int total = 100;
__constant__ int offset;

__global__ void add(int* data) {
    data[threadIdx.x] += offset;
    atomicAdd(&total, 1);
}

__global__ void sample(cudaTextureObject_t texture, cudaSurfaceObject_t surface, float* out) {
    out[0] = tex3D<float>(texture, 1.0f, 0.5f, 1.5f);
    surf3Dwrite(-1.0f, surface, 3 * sizeof(float), 2, 0);
}

__global__ void rotate(int* data) {
    int next = data[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    data[blockIdx.x] = next;
}

// Its constructor runs before `main`, and its destructor after.
static struct Global {
    int* data;
    Global() { OK(cudaMallocManaged(&data, 4 * sizeof(int))); }
    ~Global() {
        cudaError_t error = cudaFree(data);
        EXPECT(error == cudaSuccess || error == cudaErrorCudartUnloading);
    }
} global;

static void properties() {
    cudaDeviceProp p;
    OK(cudaGetDeviceProperties(&p, 0));
    const std::pair<size_t, cudaDeviceAttr> pairs[] = {
        {p.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock}, {p.maxGridSize[2], cudaDevAttrMaxGridDimZ},
        {p.major, cudaDevAttrComputeCapabilityMajor}, {p.multiProcessorCount, cudaDevAttrMultiProcessorCount},
        {p.maxTexture3D[2], cudaDevAttrMaxTexture3DDepth}, {p.surfaceAlignment, cudaDevAttrSurfaceAlignment},
        {p.l2CacheSize, cudaDevAttrL2CacheSize}, {p.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
        {p.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor}, {p.hostNumaId, cudaDevAttrHostNumaId},
    };
    for (auto [field, attribute] : pairs) {
        int value;
        OK(cudaDeviceGetAttribute(&value, attribute, 0));
        EXPECT(field == size_t(value));
    }
    static_assert(sizeof p == 1008 && offsetof(cudaDeviceProp, hostNumaId) == 768, "the layout that softwarp fills");
    cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, add));
    EXPECT(attributes.maxThreadsPerBlock == 1024 && attributes.maxDynamicSharedSizeBytes == 48 << 10);
}

static void variables_and_graphs() {
    const int five = 5;
    OK(cudaMemcpyToSymbol(offset, &five, sizeof five));
    std::iota(global.data, global.data + 4, 0);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add<<<1, 4, 0, stream>>>(global.data);
    OK(cudaStreamEndCapture(stream, &graph));

    cudaGraphNode_t node;
    cudaKernelNodeParams parameters;
    size_t count = 1;
    OK(cudaGraphGetNodes(graph, &node, &count));
    OK(cudaGraphKernelNodeGetParams(node, &parameters));
    EXPECT(parameters.func == (void*)add && *(int**)parameters.kernelParams[0] == global.data);
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, stream));
    parameters.blockDim = 1;
    OK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    int copied;
    OK(cudaMemcpyFromSymbol(&copied, total, sizeof copied));
    EXPECT(total == 105 && copied == 105 && global.data[0] == 10 && global.data[3] == 8);

    void* arguments[] = {&global.data};
    OK(cudaLaunchCooperativeKernel(rotate, 4, 1, arguments));
    OK(cudaDeviceSynchronize());
    EXPECT(global.data[0] == 6 && global.data[3] == 10);
}

static void textures() {
    std::vector<float> texels(4 * 3 * 2);
    std::iota(texels.begin(), texels.end(), 0.0f);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(4, 3, 2);
    OK(cudaMalloc3DArray(&copy.dstArray, &format, copy.extent, cudaArraySurfaceLoadStore));
    copy.srcPtr = make_cudaPitchedPtr(texels.data(), 4 * sizeof(float), 4, 3);
    copy.kind = cudaMemcpyDefault;
    OK(cudaMemcpy3D(&copy));

    cudaResourceDesc resource = {};
    resource.res.array.array = copy.dstArray;
    cudaTextureDesc sampler = {};
    sampler.filterMode = cudaFilterModeLinear;
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    float* out;
    OK(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    OK(cudaCreateSurfaceObject(&surface, &resource));
    OK(cudaMallocHost(&out, sizeof *out));
    sample<<<1, 1>>>(texture, surface, out);
    std::swap(copy.srcArray, copy.dstArray);
    std::swap(copy.srcPtr, copy.dstPtr);
    OK(cudaMemcpy3D(&copy));
    EXPECT(*out == 12.5f && texels[11] == -1 && texels[23] == 23);
    OK(cudaDestroyTextureObject(texture));
    OK(cudaDestroySurfaceObject(surface));
    OK(cudaFreeArray(copy.srcArray));
    OK(cudaFreeHost(out));
}

int main() {
    properties();
    variables_and_graphs();
    textures();
    add<<<1, 2048>>>(global.data);
    EXPECT(cudaGetLastError() != cudaSuccess);
    OK(cudaGetLastError());
    std::puts("ok   runtime API");
}
