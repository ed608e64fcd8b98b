// A direct Fourier sum over scattered samples, as in MRI reconstruction.
#include "portable.h"

typedef struct { float x, y, z, weight; } Sample;

KERNEL fourier(int n, int count, IN(Sample) samples, IN(float) voxels, OUT(float) sums) {
    int i = GLOBAL_X;
    if (i >= n) return;
    float x = voxels[i], y = voxels[n + i], z = voxels[2 * n + i], real = 0.0f, imaginary = 0.0f;
    for (int k = 0; k < count; k++) {
        float angle = 6.2831855f * (samples[k].x * x + samples[k].y * y + samples[k].z * z);
        real += samples[k].weight * cosf(angle);
        imaginary += samples[k].weight * sinf(angle);
    }
    sums[i] = real, sums[n + i] = imaginary;
}
