// race: only the thread that issues a bulk store fences, and before the others have written.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    tile[T] = in[I];  // BUG
    if (FIXED || T == 0) fence_proxy();
    __syncthreads();
    if (T == 0) {
        store(out + I, tile);  // BUG
        wait_for_source();
    }
}
