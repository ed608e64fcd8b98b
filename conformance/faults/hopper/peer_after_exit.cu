// use-after-free: nothing keeps a block from exiting while its peer reads its shared memory.
#include "pipeline.cuh"

CLUSTER_KERNEL {
    __shared__ u32 tile[THREADS];
    tile[T] = in[I];
    cluster_sync();
    if (blockIdx.x == 0) out[I] = in_block(1, tile)[T];  // BUG
    cluster_arrive();
    if (FIXED) cluster_wait();
}
