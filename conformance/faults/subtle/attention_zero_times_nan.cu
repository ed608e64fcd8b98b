// uninitialised: the keys past the end weigh 0, but their rows of V are unwritten and may be NaN.
#include <mma.h>

#include "../common.cuh"

using namespace nvcuda::wmma;

// Of a tile's 16 queries and keys. The other queries' rows are computed too, and never stored.
constexpr u32 USED = 9;

KERNEL {
    __shared__ __align__(32) half weights[256], values[256];
    __shared__ __align__(32) float sums[256];
    for (u32 at = T; at < 256; at += blockDim.x) {
        if (at / 16 < USED) weights[at] = at % 16 < USED ? 1.0f : 0.0f;
        if (at / 16 < USED) values[at] = in[at];
        if (FIXED && at / 16 >= USED) values[at] = 0.0f;
    }
    __syncthreads();
    if (T < 32) {
        fragment<matrix_a, 16, 16, 16, half, row_major> p;
        fragment<matrix_b, 16, 16, 16, half, row_major> v;
        fragment<accumulator, 16, 16, 16, float> o;
        fill_fragment(o, 0.0f);
        load_matrix_sync(p, weights, 16);
        load_matrix_sync(v, values, 16);  // BUG
        mma_sync(o, p, v, o);
        store_matrix_sync(sums, o, 16, mem_row_major);
    }
    __syncthreads();
    for (u32 at = T; at < 16 * USED; at += blockDim.x) out[256 * blockIdx.x + at] = sums[at];
}
