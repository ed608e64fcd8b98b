// A matrix by its own transpose, summed in memory through pointers that may overlap.
#include "portable.h"

KERNEL gram(int n, int m, GLOBAL float* a, GLOBAL float* c) {
    int j = GLOBAL_X, i = GLOBAL_Y;
    if (i >= n || j >= n) return;
    c[i * n + j] = 0.0f;
    for (int k = 0; k < m; k++) c[i * n + j] += a[i * m + k] * a[j * m + k];
}
