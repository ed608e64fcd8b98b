// race: a stage's release needs three of the four warps that read it.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    __shared__ u64 full[2], empty;
    init(full[0], 1);
    init(full[1], 1);
    init(empty, FIXED ? 4 : 3);
    if (T == 0) fetch(tile, in, full[0]);
    wait(full[0], 0);
    u32 sum = tile[T % 32];  // BUG
    __syncwarp();
    if (T % 32 == 0) arrive(empty);
    if (T == 0) {
        wait(empty, 0);
        fetch(tile, in + THREADS, full[1]);  // BUG
    }
    wait(full[1], 0);
    out[I] = sum + tile[T];
}
