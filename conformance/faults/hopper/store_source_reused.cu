// race: a tile is written again while a bulk store may still be reading it.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
#pragma unroll 1
    for (u32 step = 0; step < 3; step++) {
        tile[T] = in[I] + step;  // BUG
        fence_proxy();
        __syncthreads();
        if (T == 0) store(out + 2 * THREADS * step + I, tile);  // BUG
        if (FIXED && T == 0) wait_for_source();
        __syncthreads();
    }
    if (T == 0) wait_for_source();
}
