// race: the producer refills a stage without waiting for its readers.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    __shared__ u64 full[2], empty;
    init(full[0], 1);
    init(full[1], 1);
    init(empty, THREADS);
    if (T == 0) fetch(tile, in, full[0]);
    wait(full[0], 0);
    u32 sum = tile[T];  // BUG
    arrive(empty);
    if (T == 0) {
        if (FIXED) wait(empty, 0);
        fetch(tile, in + THREADS, full[1]);  // BUG
    }
    wait(full[1], 0);
    out[I] = sum + tile[T];
}
