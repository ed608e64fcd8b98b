// race: a phase expects the bytes of only one of its two copies.
#include "pipeline.cuh"

KERNEL {
    __shared__ __align__(128) u32 a[THREADS], b[THREADS];
    __shared__ u64 full;
    init(full, 1);
    if (T == 0) {
        expect(full, FIXED ? 2 * TILE_BYTES : TILE_BYTES);
        copy_in(a, in, full);
        copy_in(b, in + THREADS, full);  // BUG
    }
    wait(full, 0);
    out[I] = a[T] + b[T];  // BUG
    if (!FIXED) {
        // The next phase takes the bytes that are left over.
        __syncthreads();
        if (T == 0) expect(full, TILE_BYTES);
        wait(full, 1);
    }
}
