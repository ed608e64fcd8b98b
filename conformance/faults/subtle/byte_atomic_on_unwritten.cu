// uninitialised: atomics on bytes go by words. Their padding may be unwritten, but not a whole word.
#include <cuda/atomic>

#include "../common.cuh"

KERNEL {
    __shared__ __align__(4) signed char least[8];
    if (T < (FIXED ? 5 : 4)) least[T] = 9;
    __syncthreads();
    using Byte = cuda::atomic_ref<signed char, cuda::thread_scope_block>;
    if (T < 5) Byte(least[T]).fetch_min(in[T]);  // BUG
    __syncthreads();
    if (T < 4) out[I] = least[T];
}
