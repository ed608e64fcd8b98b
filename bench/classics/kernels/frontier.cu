// One level of a breadth-first search: few threads have work, and their loops differ in length.
#include "portable.h"

KERNEL frontier(int n, int level, IN(int) starts, IN(int) targets, IN(int) levels, OUT(unsigned char) reached) {
    int v = GLOBAL_X;
    if (v >= n || levels[v] != level) return;
    for (int e = starts[v]; e < starts[v + 1]; e++) {
        int w = targets[e];
        if (levels[w] < 0) reached[w] = 1;
    }
}
