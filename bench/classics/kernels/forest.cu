// Each thread takes one sample down every tree of a forest, whose leaves lie at many depths.
#include "portable.h"

typedef struct { int feature, left; float value; } Node;

KERNEL forest(int n, int trees, int features, IN(Node) nodes, IN(float) samples, OUT(float) votes) {
    int i = GLOBAL_X;
    if (i >= n) return;
    float sum = 0.0f;
    for (int root = 0; root < trees; root++) {
        Node node = nodes[root];
        while (node.feature >= 0) node = nodes[node.left + (samples[i * features + node.feature] >= node.value)];
        sum += node.value;
    }
    votes[i] = sum;
}
