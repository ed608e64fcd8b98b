// The cheapest path down a grid, by rows, with a barrier between them. Each block has its own strip.
#include "portable.h"

#define WIDTH 256

KERNEL pathfinder(int rows, int columns, IN(int) costs, OUT(int) totals) {
    SHARED int above[WIDTH];
    int t = THREAD_X, x = GLOBAL_X;
    int total = 0;
    for (int row = 0; row < rows; row++) {
        above[t] = total;
        SYNC();
        total = min(min(above[max(t - 1, 0)], above[min(t + 1, WIDTH - 1)]), total) + costs[row * columns + x];
        SYNC();
    }
    totals[x] = total;
}
