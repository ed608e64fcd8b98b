// One row a thread, in three passes, as a first version is written.
#include "portable.h"

KERNEL softmax(int rows, int columns, IN(float) src, OUT(float) dst) {
    int row = GLOBAL_X;
    if (row >= rows) return;
    GLOBAL const float* in = src + (long)row * columns;
    GLOBAL float* out = dst + (long)row * columns;
    float greatest = -1e30f, sum = 0.0f;
    for (int k = 0; k < columns; k++) greatest = fmaxf(greatest, in[k]);
    for (int k = 0; k < columns; k++) sum += out[k] = expf(in[k] - greatest);
    for (int k = 0; k < columns; k++) out[k] /= sum;
}
