// A sparse matrix by a vector, with the rows padded and interleaved.
#include "portable.h"

KERNEL ellpack(int n, IN(int) lengths, IN(int) columns, IN(float) values, IN(float) x, OUT(float) y) {
    int row = GLOBAL_X;
    if (row >= n) return;
    float sum = 0.0f;
    for (int k = 0; k < lengths[row]; k++) sum += values[k * n + row] * x[columns[k * n + row]];
    y[row] = sum;
}
