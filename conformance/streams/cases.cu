// Missing waits between streams, graph nodes and the host, and the host's other mistakes.
// With `fixed`, each is a correct program. A comment `// CASE: KIND` marks each line that the case's finding must name.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <sys/mman.h>
#include <thread>

#include "common.cuh"

bool read_after_write(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t one = stream(), two = stream();
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);  // read_after_write: race
    if (fixed) order(one, two);
    add<<<BLOCKS, 128, 0, two>>>(b, a, 1);  // read_after_write: race
    return holds(b, 6);
}

// Only a blocking stream takes turns with the default one.
bool default_stream(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t side = stream(fixed ? cudaStreamDefault : cudaStreamNonBlocking);
    OK(cudaMemsetAsync(a, 0xFF, BYTES));  // default_stream: race
    add<<<BLOCKS, 128, 0, side>>>(b, a, 3);  // default_stream: race
    return holds(b, 2);
}

bool early_event(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t one = stream(), two = stream();
    cudaEvent_t early = record(one);
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);  // early_event: race
    OK(cudaStreamWaitEvent(two, fixed ? record(one) : early));
    OK(cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDeviceToDevice, two));  // early_event: race
    return holds(b, 5);
}

// Two streams may share an allocation, and a counter, if they keep to their own halves.
bool overlapping_halves(bool fixed) {
    int *a = zeros(), *total = zeros();
    cudaStream_t one = stream(), two = stream();
    fill<<<BLOCKS / 2, 128, 0, one>>>(a, 5);  // overlapping_halves: race
    fill<<<BLOCKS / 2, 128, 0, two>>>(a + N / 2 - (fixed ? 0 : 1), 7);  // overlapping_halves: race
    count<<<1, 32, 0, one>>>(total);
    count<<<1, 32, 0, two>>>(total);
    return holds(a, 5, N / 2 - 1) && holds(total, 64, 1);
}

bool freed_in_another_stream(bool fixed) {
    int *a, *b = zeros();
    cudaStream_t one = stream(), two = stream();
    OK(cudaMallocAsync(&a, BYTES, one));
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);
    order(one, two);
    add<<<BLOCKS, 128, 0, two>>>(b, a, 1);  // freed_in_another_stream: race
    if (fixed) order(two, one);
    OK(cudaFreeAsync(a, one));  // freed_in_another_stream: race
    return holds(b, 6);
}

bool graph_without_edge(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t one = stream(), two = stream();
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    order(one, two);
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);  // graph_without_edge: race
    if (fixed) order(one, two);
    add<<<BLOCKS, 128, 0, two>>>(b, a, 1);  // graph_without_edge: race
    order(two, one);
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphLaunch(ready, one));  // graph_without_edge: race
    return holds(b, 6);
}

bool host_reuses_staging(bool fixed) {
    int *a = zeros(), *staging = pinned(5);
    cudaStream_t one = stream();
    OK(cudaMemcpyAsync(a, staging, BYTES, cudaMemcpyHostToDevice, one));  // host_reuses_staging: race
    if (fixed) OK(cudaStreamSynchronize(one));
    staging[N - 1] = 9;  // host_reuses_staging: race
    return holds(a, 5);
}

bool host_reads_early(bool fixed) {
    int *a = zeros(), *result = pinned(0);
    cudaStream_t one = stream();
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);
    OK(cudaMemcpyAsync(result, a, BYTES, cudaMemcpyDeviceToHost, one));  // host_reads_early: race
    if (fixed) OK(cudaStreamSynchronize(one));
    return result[N - 1] == 5;  // host_reads_early: race
}

bool write_after_read(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t one = stream(), two = stream();
    add<<<BLOCKS, 128, 0, one>>>(b, a, 1);  // write_after_read: race
    if (fixed) order(one, two);
    OK(cudaMemsetAsync(a, 1, BYTES, two));  // write_after_read: race
    return holds(b, 1);
}

__global__ void fill_bytes(char* out, int stride, char value) { out[threadIdx.x * stride] = value; }

bool interleaved_bytes(bool fixed) {
    char* a = (char*)zeros();
    fill_bytes<<<1, 128, 0, stream()>>>(a, 2, 1);  // interleaved_bytes: race
    fill_bytes<<<1, 128, 0, stream()>>>(a + 1, fixed ? 2 : 3, 2);  // interleaved_bytes: race
    return holds((int*)a, 0x02010201, 64);
}

bool columns(bool fixed) {
    char* a = (char*)zeros();
    OK(cudaMemset2DAsync(a, 64, 1, fixed ? 32 : 33, 64, stream()));  // columns: race
    OK(cudaMemset2DAsync(a + 32, 64, 2, 32, 64, stream()));  // columns: race
    return holds((int*)a, 0x01010101, 8);
}

// Two writes of one value do not race.
bool different_values(bool fixed) {
    int* a = zeros();
    fill<<<BLOCKS, 128, 0, stream()>>>(a, 5);  // different_values: race
    fill<<<BLOCKS, 128, 0, stream()>>>(a, fixed ? 5 : 6);  // different_values: race
    return holds(a, 5);
}

bool counter_cleared_elsewhere(bool fixed) {
    int* total = zeros();
    cudaStream_t one = stream(), two = stream();
    OK(cudaMemsetAsync(total, 0, sizeof(int), one));  // counter_cleared_elsewhere: race
    count<<<1, 32, 0, fixed ? one : two>>>(total);  // counter_cleared_elsewhere: race
    return holds(total, 32, 1);
}

bool used_before_allocated(bool fixed) {
    int* a;
    cudaStream_t one = stream(), two = stream();
    OK(cudaMallocAsync(&a, BYTES, one));  // used_before_allocated: race
    if (fixed) order(one, two);
    fill<<<BLOCKS, 128, 0, two>>>(a, 5);  // used_before_allocated: race
    return holds(a, 5);
}

// `cudaFree` does not wait, where the memory is from a pool.
bool pool_memory_freed_early(bool fixed) {
    int* a;
    cudaStream_t one = stream();
    OK(cudaMallocAsync(&a, BYTES, one));
    fill<<<BLOCKS, 128, 0, one>>>(a, 5);  // pool_memory_freed_early: race
    if (fixed) OK(cudaStreamSynchronize(one));
    OK(cudaFree(a));  // pool_memory_freed_early: race
    return true;
}

// An upload from pageable memory is no wait for its stream.
bool pageable_upload(bool fixed) {
    int *a = zeros(), *b = zeros();
    std::vector<int> values(N, 5);
    cudaStream_t one = stream(), two = stream();
    OK(cudaMemcpyAsync(a, values.data(), BYTES, cudaMemcpyHostToDevice, one));  // pageable_upload: race
    add<<<BLOCKS, 128, 0, fixed ? one : two>>>(b, a, 1);  // pageable_upload: race
    return holds(b, 6);
}

bool blocking_download(bool fixed) {
    int *a = zeros(), first;
    fill<<<BLOCKS, 128, 0, stream(fixed ? cudaStreamDefault : cudaStreamNonBlocking)>>>(a, 5);  // blocking_download: race
    OK(cudaMemcpy(&first, a, sizeof first, cudaMemcpyDeviceToHost));  // blocking_download: race
    return first == 5;
}

bool two_threads(bool fixed) {
    int *a = zeros(), *b = zeros();
    std::thread([=] {
        fill<<<BLOCKS, 128, 0, cudaStreamPerThread>>>(a, 5);  // two_threads: race
        if (fixed) OK(cudaStreamSynchronize(cudaStreamPerThread));
    }).join();
    add<<<BLOCKS, 128, 0, cudaStreamPerThread>>>(b, a, 1);  // two_threads: race
    return holds(b, 6);
}

bool two_devices(bool fixed) {
    int *a = zeros(), *b = zeros();
    fill<<<BLOCKS, 128>>>(a, 5);  // two_devices: race
    cudaEvent_t filled = record(0);
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(fixed ? cudaStreamWaitEvent(0, filled) : cudaDeviceSynchronize());
    add<<<BLOCKS, 128>>>(b, a, 1);  // two_devices: race
    return holds(b, 6);
}

bool graph_beside_stream(bool fixed) {
    int *a = zeros(), *b = zeros();
    cudaStream_t one = stream(), two = stream();
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    OK(cudaMemsetAsync(a, 0xFF, BYTES, one));  // graph_beside_stream: race
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    // The launches of one graph follow each other.
    OK(cudaGraphLaunch(ready, two));
    OK(cudaGraphLaunch(ready, one));  // graph_beside_stream: race
    if (fixed) order(one, two);
    add<<<BLOCKS, 128, 0, two>>>(b, a, 1);  // graph_beside_stream: race
    return holds(b, 0);
}

__global__ void produce(int* out) {
    cudaTriggerProgrammaticLaunchCompletion();
    out[threadIdx.x] = 7;  // dependent_launch: race
}

__global__ void consume(int* out, const int* in, bool waits) {
    out[threadIdx.x] = 1;
    if (waits) cudaGridDependencySynchronize();
    out[threadIdx.x] += in[threadIdx.x];  // dependent_launch: race
}

bool dependent_launch(bool fixed) {
    int *a = zeros(), *b = zeros();
    produce<<<1, 32>>>(a);
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(32), 0, 0, &early, 1};
    OK(cudaLaunchKernelEx(&config, consume, b, a, fixed));
    return holds(b, 8, 32);
}

__global__ void publish(int* data, volatile int* flag) {
    *data = 5;
    __threadfence_system();
    *flag = 1;
}

__global__ void publish_unfenced(int* data, volatile int* flag) {
    *data = 5;  // flag_without_fence: race
    *flag = 1;
}

__global__ void await_flag(volatile int* flag) {
    while (!*flag) {}
    __threadfence_system();
}

// A flag in memory orders two streams, whichever runs first.
bool flag_without_fence(bool fixed) {
    int *a = zeros(), *b = zeros(), *flag = zeros();
    cudaStream_t one = stream(), two = stream();
    if (fixed) await_flag<<<1, 1, 0, two>>>(flag);
    if (fixed) publish<<<1, 1, 0, one>>>(a, flag);
    else publish_unfenced<<<1, 1, 0, one>>>(a, flag);
    await_flag<<<1, 1, 0, two>>>(flag);
    add<<<1, 1, 0, two>>>(b, a, 1);  // flag_without_fence: race
    return holds(b, 6, 1);
}

bool managed_read_early(bool fixed) {
    int* total;
    OK(cudaMallocManaged(&total, sizeof(int)));
    *total = 0;
    count<<<1, 32>>>(total);  // managed_read_early: race
    if (fixed) OK(cudaDeviceSynchronize());
    return *total == 32;  // managed_read_early: race
}

// The host may fill one half of a page while the other is copied.
bool host_overruns_its_half(bool fixed) {
    int *a = zeros(), *staging = pinned(5);
    OK(cudaMemcpyAsync(a, staging + 16, 64, cudaMemcpyHostToDevice, stream()));  // host_overruns_its_half: race
    for (int i = 0; i < (fixed ? 16 : 17); i++) staging[i] = staging[16] + 1;  // host_overruns_its_half: race
    return holds(a, 5, 16);
}

bool registered_read_early(bool fixed) {
    int *a = zeros(), *result = (int*)aligned_alloc(1 << 16, 1 << 16);
    cudaStream_t one = stream();
    OK(cudaHostRegister(result, 1 << 16, 0));
    OK(cudaMemcpyAsync(result, a, BYTES, cudaMemcpyDeviceToHost, one));  // registered_read_early: race
    while (fixed && cudaStreamQuery(one) == cudaErrorNotReady) {}
    return result[7] == 0;  // registered_read_early: race
}

// A host function may tell the host that the work before it is done, and so may a kernel.
bool told_by_host_function(bool fixed) {
    static std::atomic<bool> is_done;
    int *result = pinned(0), *flag = pinned(0), *second = pinned(0);
    cudaStream_t one = stream();
    publish<<<1, 1, 0, one>>>(second, flag);
    while (!*(volatile int*)flag) {}
    if (*second != 5) return false;
    if (fixed) fill<<<1, 32, 0, one>>>(result, 5);
    OK(cudaLaunchHostFunc(one, [](void*) { is_done = true; }, nullptr));
    if (!fixed) fill<<<1, 32, 0, one>>>(result, 5);  // told_by_host_function: race
    while (!is_done) {}
    return result[3] == 5;  // told_by_host_function: race
}

// The program's own handler still gets the program's own faults.
bool host_reads_device(bool fixed) {
    static sigjmp_buf recovery;
    signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    int *a = zeros(), first;
    volatile int* own = (int*)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!sigsetjmp(recovery, 1)) return *own == 77;
    fill<<<BLOCKS, 128>>>(a, 5);
    if (fixed) OK(cudaMemcpy(&first, a, sizeof first, cudaMemcpyDeviceToHost));
    if (!fixed) first = a[0];  // host_reads_device: host-access
    return first == 5;
}

bool host_writes_freed(bool fixed) {
    int* staging = pinned(0);
    if (!fixed) OK(cudaFreeHost(staging));
    staging[N / 2] = 1;  // host_writes_freed: use-after-free
    return true;
}

struct Padded {
    double value;
    int index;
};

__global__ void fill_padded(Padded* out) { out[threadIdx.x].value = 1, out[threadIdx.x].index = 2; }

bool output_partly_written(bool fixed) {
    Padded *a, got[32];
    OK(cudaMalloc(&a, sizeof got));
    fill_padded<<<1, fixed ? 32 : 31>>>(a);
    OK(cudaMemcpy(got, a, sizeof got, cudaMemcpyDeviceToHost));  // output_partly_written: uninitialised
    return got[0].index == 2;
}

// Probes, and calls that find no memory or no result yet, may fail.
bool impossible_launch(bool fixed) {
    int *a = zeros(), *huge, ignored;
    unsigned flags;
    if (!cudaHostGetFlags(&flags, &ignored) || !cudaMalloc(&huge, 1ull << 60) || !cudaSetDevice(99)) return false;
    fill<<<1, fixed ? N : 2 * N>>>(a, 5);  // impossible_launch: failed-call
    cudaStreamQuery(0);
    return holds(a, 5);
}

bool copy_past_end(bool fixed) {
    std::vector<int> got(N + 1);
    cudaMemcpy(got.data(), zeros(), fixed ? BYTES : BYTES + 4, cudaMemcpyDeviceToHost);  // copy_past_end: failed-call
    return true;
}

bool double_free(bool fixed) {
    int* a = zeros();
    if (!fixed) cudaFree(a);
    cudaFree(a);  // double_free: failed-call
    return true;
}

int main(int argc, char** argv) {
    std::vector<Case> cases = {
        CASE(read_after_write), CASE(default_stream), CASE(early_event), CASE(overlapping_halves),
        CASE(freed_in_another_stream), CASE(graph_without_edge), CASE(host_reuses_staging),
        CASE(host_reads_early), CASE(write_after_read), CASE(interleaved_bytes), CASE(columns),
        CASE(different_values), CASE(counter_cleared_elsewhere), CASE(used_before_allocated),
        CASE(pool_memory_freed_early), CASE(pageable_upload), CASE(blocking_download), CASE(two_threads),
        CASE(two_devices), CASE(graph_beside_stream), CASE(dependent_launch), CASE(flag_without_fence),
        CASE(managed_read_early), CASE(host_overruns_its_half), CASE(registered_read_early),
        CASE(told_by_host_function), CASE(host_reads_device), CASE(host_writes_freed),
        CASE(output_partly_written), CASE(impossible_launch), CASE(copy_past_end), CASE(double_free)};
    return run(cases, argc, argv);
}
