// A 3 by 3 convolution layer with padding, one output a thread.
#include "portable.h"

KERNEL convolve(int inputs, int outputs, int side, IN(float) src, IN(float) weights, OUT(float) dst) {
    int i = GLOBAL_X;
    if (i >= outputs * side * side) return;
    int x = i % side, y = i / side % side, output = i / (side * side);
    float sum = 0.0f;
    for (int c = 0; c < inputs; c++)
        for (int dy = 0; dy < 3; dy++)
            for (int dx = 0; dx < 3; dx++) {
                int sx = x + dx - 1, sy = y + dy - 1;
                if (sx >= 0 && sx < side && sy >= 0 && sy < side)
                    sum += src[(c * side + sy) * side + sx] * weights[((output * inputs + c) * 3 + dy) * 3 + dx];
            }
    dst[i] = fmaxf(sum, 0.0f);
}
