// A test that passes, on a GPU too, though its kernel writes one value too many.
#include <cstdio>

__global__ void fill(int n, float value, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) out[i] = value;
}

int main() {
    const int n = 1000;
    float* on_device = nullptr;
    cudaMalloc(&on_device, n * sizeof(float));
    fill<<<(n + 255) / 256, 256>>>(n, 7.0f, on_device);

    float on_host[n] = {};
    cudaMemcpy(on_host, on_device, sizeof on_host, cudaMemcpyDeviceToHost);
    cudaFree(on_device);
    int wrong = 0;
    for (float value : on_host) wrong += value != 7.0f;
    std::printf("%d of %d values are wrong\n", wrong, n);
    return wrong != 0;
}
