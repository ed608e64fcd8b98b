// deadlock: a phase expects more bytes than its copy has.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 tile[THREADS];
    __shared__ u64 full;
    init(full, 1);
    if (T == 0) {
        expect(full, FIXED ? TILE_BYTES : 2 * TILE_BYTES);
        copy_in(tile, in, full);
    }
    wait(full, 0);  // BUG
    out[I] = tile[T];
}
