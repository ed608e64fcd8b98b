// race: a tile is read before the wait for its copy.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    __shared__ u64 full;
    init(full, 1);
    if (T == 0) fetch(tile, in, full);  // BUG
    __syncthreads();
    if (FIXED) wait(full, 0);
    out[I] = tile[T];  // BUG
    wait(full, 0);
}
