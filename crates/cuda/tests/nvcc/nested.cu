// Work that the device starts: launches from kernels, and conditional nodes. It passes on a GPU too.
// Build it with -rdc=true.
#include "check.h"

struct Log {
    int count;
    int items[16];
};

__global__ void note(Log* log, char small, double large) {
    log->items[log->count++] = small + (int)large;
}

__global__ void middle(Log* log) { note<<<1, 1>>>(log, 1, 1.0); }

__global__ void top(Log* log) {
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(log, 0, 4.0);
    note<<<1, 1>>>(log, 1, 0.0);
    middle<<<1, 1>>>(log);
    note<<<1, 1>>>(log, 3, 0.0);
}

__global__ void tree(int* leaves, int depth) {
    if (depth == 0) {
        atomicAdd(leaves, 1);
        return;
    }
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    tree<<<1, 3, 0, stream>>>(leaves, depth - 1);
    cudaStreamDestroy(stream);
}

__global__ void chain(int* left) {
    if (--*left > 0) chain<<<1, 1, 0, cudaStreamTailLaunch>>>(left);
}

__global__ void calls(int* out) {
    if (threadIdx.x == 0) tree<<<1, 2000>>>(out, 0);
    __syncthreads();
    out[threadIdx.x] = cudaPeekAtLastError();
    if (threadIdx.x != 0) return;
    out[2] = cudaGetErrorName(cudaGetLastError())[9];
    out[3] = cudaGetLastError();
    cudaDeviceGetAttribute(&out[4], cudaDevAttrWarpSize, 0);
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, tree);
    out[5] = attributes.maxThreadsPerBlock;
    int* block;
    out[6] = cudaMalloc(&block, 100);
    out[6] += cudaFree(block);
}

static void launches() {
    Log* log;
    OK(cudaMallocManaged(&log, sizeof(Log)));
    *log = {};
    top<<<1, 1>>>(log);
    OK(cudaDeviceSynchronize());
    EXPECT_EQ(log->count, 4);
    for (int i = 0; i < 4; i++) EXPECT_EQ(log->items[i], i + 1);

    log->count = 0;
    log->items[0] = 100;
    tree<<<2, 1>>>(&log->count, 3);
    chain<<<1, 1>>>(log->items);
    OK(cudaDeviceSynchronize());
    EXPECT_EQ(log->count, 2 * 27);
    EXPECT_EQ(log->items[0], 0);

    calls<<<1, 2>>>(log->items);
    OK(cudaDeviceSynchronize());
    const int wanted[] = {cudaErrorInvalidConfiguration, 0, 'I', 0, 32, 1024, 0};
    for (int i = 0; i < 7; i++) EXPECT_EQ(log->items[i], wanted[i]);
}

__global__ void choose(cudaGraphConditionalHandle handle, const int* value) {
    cudaGraphSetConditional(handle, *value);
}

__global__ void add(int* total, int amount) { *total += amount; }

static cudaStream_t stream;

template <class Work> static void capture_into(cudaGraph_t graph, Work work) {
    OK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                     cudaStreamCaptureModeRelaxed));
    work();
    OK(cudaStreamEndCapture(stream, nullptr));
}

// Adds a node that follows the graph's only other one, if it has one, and returns its bodies.
static cudaGraph_t* add_conditional(cudaGraph_t graph, cudaGraphConditionalHandle handle,
                                    cudaGraphConditionalNodeType type, unsigned bodies) {
    cudaGraphNode_t before, node;
    size_t count = 1;
    OK(cudaGraphGetNodes(graph, &before, &count));
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    parameters.conditional.handle = handle;
    parameters.conditional.type = type;
    parameters.conditional.size = bodies;
    OK(cudaGraphAddNode(&node, graph, &before, nullptr, count, &parameters));
    return parameters.conditional.phGraph_out;
}

static void branches(cudaGraphConditionalNodeType type, unsigned count, const int (&wanted)[4]) {
    int* cells;
    OK(cudaMallocManaged(&cells, 8));
    cudaGraph_t graph, copy;
    cudaGraphConditionalHandle handle;
    cudaGraphExec_t executable;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphConditionalHandleCreate(&handle, graph));
    EXPECT_EQ(cudaGraphInstantiate(&executable, graph), cudaErrorInvalidValue);
    capture_into(graph, [&] { choose<<<1, 1, 0, stream>>>(handle, cells); });
    cudaGraph_t* bodies = add_conditional(graph, handle, type, count);
    for (unsigned i = 0; i < count; i++)
        capture_into(bodies[i], [&] { add<<<1, 1, 0, stream>>>(cells + 1, 10 + i); });
    EXPECT_EQ(cudaGraphClone(&copy, graph), cudaErrorNotSupported);
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    for (int value = 0; value < 4; value++) {
        cells[0] = value;
        cells[1] = 0;
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaStreamSynchronize(stream));
        EXPECT_EQ(cells[1], wanted[value]);
    }
}

// An outer loop of 3 turns holds an inner one, whose default is assigned only once in a launch.
static void loops() {
    int* cells;
    OK(cudaMallocManaged(&cells, 12));
    cudaGraph_t graph;
    cudaGraphConditionalHandle outer, inner;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphConditionalHandleCreate(&outer, graph, 1, cudaGraphCondAssignDefault));
    cudaGraph_t body = add_conditional(graph, outer, cudaGraphCondTypeWhile, 1)[0];
    OK(cudaGraphConditionalHandleCreate(&inner, body, 1, cudaGraphCondAssignDefault));
    cudaGraph_t inner_body = add_conditional(body, inner, cudaGraphCondTypeWhile, 1)[0];
    capture_into(body, [&] {
        add<<<1, 1, 0, stream>>>(cells, -1);
        choose<<<1, 1, 0, stream>>>(outer, cells);
    });
    capture_into(inner_body, [&] {
        add<<<1, 1, 0, stream>>>(cells + 1, 1);
        choose<<<1, 1, 0, stream>>>(inner, cells + 2);
    });
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph));
    for (int launch = 0; launch < 2; launch++) {
        cells[0] = 3;
        cells[1] = cells[2] = 0;
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaStreamSynchronize(stream));
        EXPECT_EQ(cells[0], 0);
        EXPECT_EQ(cells[1], 1);
    }
}

int main() {
    launches();
    OK(cudaStreamCreate(&stream));
    branches(cudaGraphCondTypeIf, 1, {0, 10, 10, 10});
    branches(cudaGraphCondTypeIf, 2, {11, 10, 10, 10});
    branches(cudaGraphCondTypeSwitch, 3, {10, 11, 12, 0});
    loops();
    return failures;
}
