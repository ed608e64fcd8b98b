// race: a stage is released while the product that reads it is in flight.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    __shared__ u64 full;
    float sums[4] = {};
    init(full, 1);
    if (T == 0) fetch(tile, in, full);
    wait(full, 0);
    multiply(sums, tile);  // BUG
    wait_for_products<FIXED ? 0 : 1>(sums);
    __syncthreads();
    if (T == 0) fetch(tile, in + THREADS, full);  // BUG
    wait(full, 1);
    wait_for_products<0>(sums);
    out[I] = __float_as_uint(sums[0]) + tile[T];
}
