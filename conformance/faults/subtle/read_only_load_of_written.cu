// race: `__ldg` reads what its own kernel has written, which no barrier makes safe.
#include "../common.cuh"

KERNEL {
    in[I] = T;  // BUG
    __syncthreads();
    out[I] = FIXED ? in[I ^ 127] : __ldg(&in[I ^ 127]);  // BUG
}
