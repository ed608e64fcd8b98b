// Each block sorts 512 keys in shared memory, with Batcher's network.
#include "portable.h"

#define KEYS 512

KERNEL bitonic(IN(unsigned) src, OUT(unsigned) dst) {
    SHARED unsigned keys[KEYS];
    int t = THREAD_X, first = BLOCK_X * KEYS;
    keys[t] = src[first + t], keys[t + KEYS / 2] = src[first + t + KEYS / 2];
    for (int size = 2; size <= KEYS; size *= 2)
        for (int stride = size / 2; stride > 0; stride /= 2) {
            SYNC();
            int low = 2 * t - (t & (stride - 1));
            unsigned a = keys[low], b = keys[low + stride];
            if ((a > b) == ((low & size) == 0)) keys[low] = b, keys[low + stride] = a;
        }
    SYNC();
    dst[first + t] = keys[t], dst[first + t + KEYS / 2] = keys[t + KEYS / 2];
}
