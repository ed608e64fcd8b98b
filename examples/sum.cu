// Sums each block's 256 values. The strided index makes bank conflicts, for a profile to show.
extern "C" __global__ void sum(const float* in, float* out) {
    __shared__ float sums[256];
    unsigned t = threadIdx.x;
    sums[t] = in[blockIdx.x * 256 + t];
    for (unsigned step = 1; step < 256; step *= 2) {
        __syncthreads();
        unsigned i = 2 * step * t;
        if (i < 256) sums[i] += sums[i + step];
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}
