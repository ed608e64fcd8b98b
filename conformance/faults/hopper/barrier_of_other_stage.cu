// race: the second stage is read after a wait on the first stage's barrier.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tiles[2][THREADS];
    __shared__ u64 full[2];
    init(full[0], 1);
    init(full[1], 1);
    if (T == 0) fetch(tiles[1], in + THREADS, full[1]);  // BUG
    if (T == 0) fetch(tiles[0], in, full[0]);
    wait(full[FIXED ? 1 : 0], 0);
    out[I] = tiles[1][T];  // BUG
    wait(full[0], 0);
    wait(full[1], 0);
}
