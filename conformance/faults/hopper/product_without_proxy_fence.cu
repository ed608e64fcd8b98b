// race: `wgmma` reads what plain stores wrote, with a barrier but no proxy fence between.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    float sums[4] = {};
    tile[T] = ONES;  // BUG
    if (FIXED) fence_proxy();
    __syncthreads();
    multiply(sums, tile);  // BUG
    wait_for_products<0>(sums);
    out[I] = sums[0];
}
