// use-after-free: a block exits while a bulk store may still be reading its shared memory.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    tile[T] = in[I];
    fence_proxy();
    __syncthreads();
    if (T == 0) store(out + I, tile);  // BUG
    if (FIXED && T == 0) wait_for_source();
}
