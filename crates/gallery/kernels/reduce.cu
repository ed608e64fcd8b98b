// Reductions of doubles. Each block reads a contiguous span, and each warp leaves one partial result of three doubles,
// which the host merges. There is no barrier, so the same code suits a block of one warp on a CPU.
#include "warp.cuh"

// How many loads a thread has in flight.
constexpr int BATCH = 8;

template <typename T>
__device__ __forceinline__ T across(T value, int step) {
    return __shfl_xor_sync(ALL_LANES, value, step);
}

// A mantissa and a binary exponent, kept apart so that neither overflows. Each factor's mantissa is below 2, so a
// thread may take up to 1,000 of them before `settle`.
struct Product {
    double mantissa = 1.0;
    int exponent = 0;

    // Moves the exponent of `x` into ours. Zero, infinity and NaN stay as they are, and so take over the mantissa.
    __device__ __forceinline__ double split(double x) {
        long long bits = __double_as_longlong(x);
        int biased = int(bits >> 52) & 0x7ff;
        if (unsigned(biased - 1) >= 0x7feu) {
            if (biased != 0 || x == 0.0) return x;
            bits = __double_as_longlong(x * 0x1p64);
            biased = (int(bits >> 52) & 0x7ff) - 64;
        }
        exponent += biased - 1023;
        return __longlong_as_double(bits & 0x800fffffffffffffll | 0x3ff0000000000000ll);
    }
    __device__ __forceinline__ void take(double x) { mantissa *= split(x); }
    __device__ __forceinline__ void settle() { mantissa = split(mantissa); }
    __device__ __forceinline__ void merge(int step) {
        mantissa *= across(mantissa, step);
        exponent += across(exponent, step);
    }
    __device__ double3 result() const { return {mantissa, double(exponent), 0.0}; }
};

// A sum, what its rounding lost (Knuth's two-sum), and the sum of magnitudes, which bounds the error that is left.
struct Sum {
    double sum = 0.0, lost = 0.0, magnitude = 0.0;

    __device__ __forceinline__ void add(double x) {
        double next = sum + x, taken = next - sum;
        lost += (sum - (next - taken)) + (x - taken);
        sum = next;
    }
    __device__ __forceinline__ void take(double x) { add(x), magnitude += fabs(x); }
    __device__ __forceinline__ void settle() {}
    __device__ __forceinline__ void merge(int step) {
        lost += across(lost, step);
        magnitude += across(magnitude, step);
        add(across(sum, step));
    }
    __device__ double3 result() const { return {sum, lost, magnitude}; }
};

// The least or the greatest value, or NaN if there is one.
template <bool GREATEST>
struct Extreme {
    double best = GREATEST ? -INFINITY : INFINITY;

    __device__ __forceinline__ void take(double x) { best = (GREATEST ? x > best : x < best) | (x != x) ? x : best; }
    __device__ __forceinline__ void settle() {}
    __device__ __forceinline__ void merge(int step) { take(across(best, step)); }
    __device__ double3 result() const { return {best, 0.0, 0.0}; }
};

template <typename State>
__device__ __forceinline__ void reduce(const double *values, int count, int span, double3 *partials) {
    State state;
    int threads = blockDim.x, next = blockIdx.x * span, end = min(next + span, count);
#pragma unroll 1
    for (; next + BATCH * threads <= end; next += BATCH * threads) {
        const double *from = values + next + threadIdx.x;
        double batch[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) batch[n] = from[n * threads];
#pragma unroll
        for (int n = 0; n < BATCH; n++) state.take(batch[n]);
    }
#pragma unroll 1
    for (next += threadIdx.x; next < end; next += threads) state.take(values[next]);
    state.settle();
#pragma unroll
    for (int step = 16; step > 0; step /= 2) state.merge(step);
    if (threadIdx.x % 32 == 0) partials[(blockIdx.x * threads + threadIdx.x) / 32] = state.result();
}

#define KERNEL(name, State)                                                                                     \
    extern "C" __global__ void name(const double *__restrict__ values, int count, int span, double3 *partials) { \
        reduce<State>(values, count, span, partials);                                                           \
    }

KERNEL(reduce_product, Product)
KERNEL(reduce_sum, Sum)
KERNEL(reduce_min, Extreme<false>)
KERNEL(reduce_max, Extreme<true>)
