// Defined in another file, which takes separable compilation.
__device__ float square(float x);

__global__ void add_squares(const float* values, float* sum) {
    atomicAdd(sum, square(values[threadIdx.x]));
}

void sum_of_squares(const float* values, int count, float* sum) {
    add_squares<<<1, count>>>(values, sum);
}
