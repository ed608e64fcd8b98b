// Blelloch's scan of 512 numbers a block, with indices padded against bank conflicts.
#include "portable.h"

#define COUNT 512
#define PADDED(i) ((i) + ((i) >> 5))

KERNEL prefix_sum(IN(int) src, OUT(int) dst) {
    SHARED int tree[PADDED(COUNT)];
    int t = THREAD_X, first = BLOCK_X * COUNT, gap = 1;
    tree[PADDED(t)] = src[first + t], tree[PADDED(t + COUNT / 2)] = src[first + t + COUNT / 2];
    for (int busy = COUNT / 2; busy > 0; busy /= 2, gap *= 2) {
        SYNC();
        if (t < busy) tree[PADDED(gap * (2 * t + 2) - 1)] += tree[PADDED(gap * (2 * t + 1) - 1)];
    }
    if (t == 0) tree[PADDED(COUNT - 1)] = 0;
    for (int busy = 1; busy < COUNT; busy *= 2) {
        gap /= 2;
        SYNC();
        if (t < busy) {
            int left = PADDED(gap * (2 * t + 1) - 1), right = PADDED(gap * (2 * t + 2) - 1), sum = tree[left];
            tree[left] = tree[right];
            tree[right] += sum;
        }
    }
    SYNC();
    dst[first + t] = tree[PADDED(t)], dst[first + t + COUNT / 2] = tree[PADDED(t + COUNT / 2)];
}
