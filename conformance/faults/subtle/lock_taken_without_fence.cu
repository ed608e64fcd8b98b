// race: the first block does not fence after it takes the lock, and happens to take it first.
// run: --strict --threads 1 --grid 2 --block 128
#include "../common.cuh"

KERNEL {
    u32* lock = out;
    volatile u32* total = out + 1;
    if (T != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    if (FIXED || blockIdx.x != 0) __threadfence();
    *total = *total + 1;  // BUG
    __threadfence();
    atomicExch(lock, 0);
}
