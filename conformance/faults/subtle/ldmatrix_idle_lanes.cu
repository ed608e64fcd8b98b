// misaligned: before sm_80, the lanes whose rows `ldmatrix` does not read need valid addresses too.
// nvcc: -arch=compute_75 -lineinfo
#include "../common.cuh"

KERNEL {
    __shared__ __align__(16) u32 tile[128];
    tile[T] = in[I];
    __syncthreads();
    const u32 row = __cvta_generic_to_shared(tile + T % 8 * 4 + (FIXED ? 0 : T % 32 / 8));
    u32 pair;
    asm("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(pair) : "r"(row));  // BUG
    out[I] = pair;
}
