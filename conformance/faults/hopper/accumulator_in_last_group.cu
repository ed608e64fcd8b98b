// race: a loop leaves one product in flight, and nothing waits for the last.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    float sums[4] = {};
    tile[T] = ONES;
    fence_proxy();
    __syncthreads();
#pragma unroll 1
    for (u32 step = 0; step < in[3]; step++) {
        multiply(sums, tile);  // BUG
        wait_for_products<1>(sums);
    }
    if (FIXED) wait_for_products<0>(sums);
    out[I] = sums[0] + sums[3];  // BUG
}
