// race: only `__syncthreads` stands between a peer's write and the owner's read.
#include "pipeline.cuh"

CLUSTER_KERNEL {
    __shared__ u32 tile[THREADS];
    tile[T] = 0;
    cluster_sync();
    if (blockIdx.x == 0) in_block(1, tile)[T] = in[I];  // BUG
    FIXED ? cluster_sync() : __syncthreads();
    out[I] = tile[T];  // BUG
    cluster_sync();
}
