// One step of Gaussian elimination, with x along the columns of a matrix that is stored by rows.
#include "portable.h"

KERNEL eliminate(int n, IN(float) factors, IN(float) src, OUT(float) dst) {
    int row = GLOBAL_X, column = GLOBAL_Y;
    if (row >= n || column >= n) return;
    dst[row * n + column] = src[row * n + column] - factors[row] * src[column];
}
