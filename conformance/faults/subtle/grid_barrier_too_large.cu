// deadlock: a barrier among more blocks than a GPU holds at once.
// run: --grid 300 --block 1024
#include "../common.cuh"

KERNEL {
    const u32 members = FIXED ? 200 : gridDim.x;
    if (T == 0 && blockIdx.x < members) {
        atomicAdd(out, 1);
        while (atomicAdd(out, 0) < members) {}  // BUG
    }
}
