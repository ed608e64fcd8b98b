// warp-mask: in a build for a debugger, the shuffle is in a function of NVIDIA's headers.
// nvcc: -arch=compute_80 -G
#include "../common.cuh"

KERNEL {
    if (T >= (FIXED ? 32 : 20)) return;
    out[I] = __shfl_down_sync(~0u, in[I], 16);  // BUG
}
