// A whole CUDA program: squares a thousand numbers on the device, and prints the last.
#include <cstdio>

__global__ void square(int n, int* values) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = i * i;
}

int main() {
    const int n = 1000;
    int* values = nullptr;
    cudaMallocManaged(&values, n * sizeof(int));
    square<<<(n + 255) / 256, 256>>>(n, values);
    cudaDeviceSynchronize();
    if (cudaError_t error = cudaGetLastError()) {
        std::fprintf(stderr, "error: %s\n", cudaGetErrorString(error));
        return 1;
    }
    std::printf("%d squared is %d\n", n - 1, values[n - 1]);
    cudaFree(values);
}
