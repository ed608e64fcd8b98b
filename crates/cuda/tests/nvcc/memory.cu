// Memory that processes share, advice, and managed variables. It passes on a GPU too.
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

__managed__ int counter = 5;

__global__ void increment() { counter++; }

__global__ void fill(int* data, int count, int value) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = value;
}

struct Handles {
    cudaIpcMemHandle_t small, large;
    cudaIpcEventHandle_t event;
};

// Neither allocation starts or ends at a page.
const int SMALL = 25, LARGE = 5000;

static int last_of(int* data, int count) {
    int value = 0;
    OK(cudaMemcpy(&value, data + count - 1, 4, cudaMemcpyDeviceToHost));
    return value;
}

static int importer(int from_parent, int to_parent) {
    Handles handles;
    EXPECT_EQ(read(from_parent, &handles, sizeof handles), sizeof handles);
    int *small, *large, *again;
    cudaEvent_t event;
    OK(cudaIpcOpenMemHandle((void**)&small, handles.small, cudaIpcMemLazyEnablePeerAccess));
    OK(cudaIpcOpenMemHandle((void**)&large, handles.large, cudaIpcMemLazyEnablePeerAccess));
    OK(cudaIpcOpenMemHandle((void**)&again, handles.large, cudaIpcMemLazyEnablePeerAccess));
    EXPECT_EQ(again, large);
    OK(cudaIpcCloseMemHandle(again));
    OK(cudaIpcOpenEventHandle(&event, handles.event));

    // The parent's stream is held up until it hears from us.
    EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
    OK(cudaStreamWaitEvent(0, event));
    EXPECT_EQ(write(to_parent, "", 1), 1);
    EXPECT_EQ(last_of(small, SMALL), 1);
    EXPECT_EQ(last_of(large, LARGE), 2);
    fill<<<1, 64>>>(large, LARGE, 3);
    OK(cudaEventRecord(event));
    EXPECT_EQ(write(to_parent, "", 1), 1);
    OK(cudaDeviceSynchronize());
    OK(cudaIpcCloseMemHandle(large));
    EXPECT_EQ(cudaIpcCloseMemHandle(large), cudaErrorInvalidValue);
    return failures;
}

static void await_byte(void* descriptor) {
    char byte;
    EXPECT_EQ(read(*(int*)descriptor, &byte, 1), 1);
}

static void exporter(int to_child, int from_child) {
    int *before, *small, *large, *managed;
    OK(cudaMalloc(&before, 4));
    OK(cudaMalloc(&small, 4 * SMALL));
    OK(cudaMalloc(&large, 4 * LARGE));
    OK(cudaMallocManaged(&managed, 4));
    fill<<<1, 1>>>(before, 1, 9);
    fill<<<1, 64>>>(small, SMALL, 1);

    Handles handles;
    cudaEvent_t event;
    EXPECT_EQ(cudaIpcGetMemHandle(&handles.small, managed), cudaErrorInvalidValue);
    OK(cudaIpcGetMemHandle(&handles.small, small));
    OK(cudaIpcGetMemHandle(&handles.large, large));
    void* own;
    EXPECT_EQ(cudaIpcOpenMemHandle(&own, handles.large, 1), cudaErrorDeviceUninitialized);
    OK(cudaEventCreate(&event));
    EXPECT_EQ(cudaIpcGetEventHandle(&handles.event, event), cudaErrorInvalidResourceHandle);
    OK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    OK(cudaIpcGetEventHandle(&handles.event, event));

    OK(cudaLaunchHostFunc(0, await_byte, &from_child));
    fill<<<1, 64>>>(large, LARGE, 2);
    OK(cudaEventRecord(event));
    EXPECT_EQ(write(to_child, &handles, sizeof handles), sizeof handles);
    OK(cudaDeviceSynchronize());
    await_byte(&from_child);
    OK(cudaEventSynchronize(event));
    EXPECT_EQ(last_of(large, LARGE), 3);
    EXPECT_EQ(last_of(before, 1), 9);

    int status;
    wait(&status);
    OK(status);
    OK(cudaFree(large));
    EXPECT_EQ(last_of(small, SMALL), 1);
}

static int attribute(cudaMemRangeAttribute which, char* start, size_t size) {
    int value = 99;
    OK(cudaMemRangeGetAttribute(&value, 4, which, start, size));
    return value;
}

static void advice() {
    const size_t half = 1 << 16;
    char* data;
    OK(cudaMallocManaged(&data, 2 * half));
    cudaMemLocation device = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost, 0};
    OK(cudaMemAdvise(data, half, cudaMemAdviseSetReadMostly, host));
    EXPECT_EQ(attribute(cudaMemRangeAttributeReadMostly, data, half), 1);
    EXPECT_EQ(attribute(cudaMemRangeAttributeReadMostly, data + half, half), 0);
    OK(cudaMemAdvise(data + half, half, cudaMemAdviseSetPreferredLocation, host));
    EXPECT_EQ(attribute(cudaMemRangeAttributePreferredLocation, data + half, 1), cudaCpuDeviceId);
    EXPECT_EQ(attribute(cudaMemRangeAttributePreferredLocation, data, 1), cudaInvalidDeviceId);
    EXPECT_EQ(attribute(cudaMemRangeAttributePreferredLocationType, data + half, 1), host.type);
    OK(cudaMemPrefetchAsync(data, 2 * half, device, 0));
    EXPECT_EQ(attribute(cudaMemRangeAttributeLastPrefetchLocation, data, 2 * half), 0);
    EXPECT_EQ(cudaMemPrefetchAsync(data, 0, device, 0), cudaErrorInvalidValue);
    OK(cudaMemAdvise(data, half, cudaMemAdviseSetAccessedBy, device));
    int users[2];
    OK(cudaMemRangeGetAttribute(users, sizeof users, cudaMemRangeAttributeAccessedBy, data, 1));
    EXPECT_EQ(users[0], 0);
    EXPECT_EQ(users[1], cudaInvalidDeviceId);
}

static void reset() {
    increment<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT_EQ(counter, 6);
    OK(cudaDeviceReset());
    int* other;
    OK(cudaMallocManaged(&other, 4));
    *other = 70;
    increment<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT_EQ(counter, 7);
    EXPECT_EQ(*other, 70);
}

int main() {
    // A managed variable may start the runtime before `main`, and then a fork cannot use it. So the
    // importer is this program again, with the pipes for its standard input and descriptor 3.
    if (getenv("IMPORTER")) return importer(0, 3);
    int down[2], up[2];
    OK(pipe(down) + pipe(up));
    if (fork() == 0) {
        dup2(down[0], 0);
        dup2(up[1], 3);
        setenv("IMPORTER", "1", 1);
        execl("/proc/self/exe", "importer", nullptr);
        _exit(1);
    }
    exporter(down[1], up[0]);
    advice();
    reset();
    return failures;
}
