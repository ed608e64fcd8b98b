// race: `volatile` data is handed over by a flag, with no fence before the flag is set.
// run: --strict --grid 2 --block 128
#include "../common.cuh"

KERNEL {
    volatile u32* flag = out;
    volatile u32* data = out + 1;
    if (I == 0) {
        *data = 7;  // BUG
        if (FIXED) __threadfence();
        *flag = 1;
    } else if (I == 128) {
        while (*flag == 0) {}
        __threadfence();
        out[2] = *data;  // BUG
    }
}
