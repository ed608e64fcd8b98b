// race: an accumulator is read before `wgmma.wait_group`.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    float sums[4] = {};
    tile[T] = ONES;
    fence_proxy();
    __syncthreads();
    multiply(sums, tile);  // BUG
    if (FIXED) wait_for_products<0>(sums);
    out[I] = sums[0];  // BUG
    wait_for_products<0>(sums);
}
