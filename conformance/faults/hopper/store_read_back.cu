// race: a bulk store's destination is read after a wait that covers only its source.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    tile[T] = in[I];
    fence_proxy();
    __syncthreads();
    if (T == 0) {
        store(out + I, tile);  // BUG
        FIXED ? wait_for_store() : wait_for_source();
    }
    __syncthreads();
    out[2 * THREADS + I] = out[I ^ 1];  // BUG
}
