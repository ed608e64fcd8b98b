#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>

void sum_of_squares(const float* values, int count, float* sum);

int main() {
    float* data;
    if (cudaMallocManaged(&data, 3 * sizeof(float)) != cudaSuccess) return 1;
    data[0] = 3;
    data[1] = 4;
    data[2] = 0;
    sum_of_squares(data, 2, &data[2]);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    std::printf("the norm of (3, 4) is %g\n", std::sqrt(data[2]));
    return data[2] != 25;
}
