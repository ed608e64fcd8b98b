// The nearest centre to each point. A point's features lie side by side.
#include "portable.h"

KERNEL kmeans(int n, int centres, int features, IN(float) points, IN(float) means, OUT(int) nearest) {
    int i = GLOBAL_X;
    if (i >= n) return;
    float least = 1e30f;
    int best = 0;
    for (int c = 0; c < centres; c++) {
        float distance = 0.0f;
        for (int f = 0; f < features; f++) {
            float d = points[i * features + f] - means[c * features + f];
            distance += d * d;
        }
        if (distance < least) least = distance, best = c;
    }
    nearest[i] = best;
}
