// Averages each value with its two neighbours, in blocks of 64. It has a bug, which docs/debugging.md hunts.
constexpr int BLOCK = 64;

__device__ float clamped(const float* values, int index, int n) {
    int inside = index < 0 ? 0 : index >= n ? n - 1 : index;
    return values[inside];
}

extern "C" __global__ void smooth(const float* in, float* out, int n) {
    __shared__ float tile[BLOCK + 2];
    int t = threadIdx.x;
    int i = blockIdx.x * BLOCK + t;
    tile[t + 1] = clamped(in, i, n);
    if (t == 0) {
        tile[0] = clamped(in, i - 1, n);
        tile[BLOCK + 1] = clamped(in, i + BLOCK - 1, n);
    }
    __syncthreads();
    float sum = tile[t] + tile[t + 1] + tile[t + 2];
    if (i < n) out[i] = sum / 3;
}
