// The greatest in each window of 3 by 3, two apart, with windows cut at the edges.
#include "portable.h"

KERNEL max_pool(int n, int side, int pooled, IN(float) src, OUT(float) dst) {
    int i = GLOBAL_X;
    if (i >= n) return;
    int x = i % pooled, y = i / pooled % pooled, plane = i / pooled / pooled;
    float greatest = -1e30f;
    for (int sy = max(2 * y - 1, 0); sy < min(2 * y + 2, side); sy++)
        for (int sx = max(2 * x - 1, 0); sx < min(2 * x + 2, side); sx++)
            greatest = fmaxf(greatest, src[(plane * side + sy) * side + sx]);
    dst[i] = greatest;
}
