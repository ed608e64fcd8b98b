// Counts each vertex's edges, with atomics on scattered words of global memory.
#include "portable.h"

KERNEL count_edges(int edges, IN(int) ends, OUT(int) counts) {
    int e = GLOBAL_X;
    if (e >= edges) return;
    atomicAdd(&counts[ends[2 * e]], 1);
    atomicAdd(&counts[ends[2 * e + 1]], 1);
}
