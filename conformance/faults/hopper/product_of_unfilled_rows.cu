// uninitialised: half of the tile that `wgmma` sums was never filled.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    float sums[4] = {};
    if (T < (FIXED ? 64 : 32)) tile[T] = ONES;
    fence_proxy();
    __syncthreads();
    multiply(sums, tile);  // BUG
    wait_for_products<0>(sums);
    out[I] = sums[0];
}
