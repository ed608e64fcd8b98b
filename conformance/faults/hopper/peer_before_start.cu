// race: a block writes the shared memory of a peer that may not have started.
#include "pipeline.cuh"

CLUSTER_KERNEL {
    __shared__ u32 tile[THREADS];
    if (FIXED) cluster_sync();
    in_block(blockIdx.x ^ 1, tile)[T] = in[I];  // BUG
    cluster_sync();
    out[I] = tile[T];
}
