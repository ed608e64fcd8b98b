// The distance to each query's eighth neighbour, by insertion into a local array.
#include "portable.h"

#define KEPT 8

KERNEL nearest(int n, int count, IN(float) queries, IN(float) points, OUT(float) eighth) {
    int i = GLOBAL_X;
    if (i >= n) return;
    float best[KEPT], x = queries[2 * i], y = queries[2 * i + 1];
    int kept = 0;
    for (int p = 0; p < count; p++) {
        float dx = points[2 * p] - x, dy = points[2 * p + 1] - y, distance = dx * dx + dy * dy;
        if (kept == KEPT && distance >= best[KEPT - 1]) continue;
        int place = kept < KEPT ? kept++ : KEPT - 1;
        for (; place > 0 && best[place - 1] > distance; place--) best[place] = best[place - 1];
        best[place] = distance;
    }
    eighth[i] = best[KEPT - 1];
}
