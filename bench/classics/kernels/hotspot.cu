// Two steps of heat flow on a tile in shared memory, whose valid part shrinks with each.
#include "portable.h"

#define SIDE 16
#define STEPS 2

KERNEL hotspot(int n, float rate, IN(float) power, IN(float) before, OUT(float) after) {
    SHARED float heat[SIDE][SIDE];
    int tx = THREAD_X, ty = THREAD_Y;
    int x = BLOCK_X * (SIDE - 2 * STEPS) - STEPS + tx, y = BLOCK_Y * (SIDE - 2 * STEPS) - STEPS + ty;
    int inside = x >= 0 && x < n && y >= 0 && y < n;
    int west = x > 0 ? tx - 1 : tx, east = x < n - 1 ? tx + 1 : tx;
    int north = y > 0 ? ty - 1 : ty, south = y < n - 1 ? ty + 1 : ty;
    float own = 0.0f, source = 0.0f;
    if (inside) own = before[y * n + x], source = power[y * n + x];
    int valid = inside;
    for (int step = 1; step <= STEPS; step++) {
        heat[ty][tx] = own;
        SYNC();
        valid = inside && tx >= step && tx < SIDE - step && ty >= step && ty < SIDE - step;
        if (valid) own += source + rate * (heat[north][tx] + heat[south][tx] + heat[ty][west] + heat[ty][east] - 4.0f * own);
        SYNC();
    }
    if (valid) after[y * n + x] = own;
}
