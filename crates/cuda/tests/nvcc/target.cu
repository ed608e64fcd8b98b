// Built for several targets, it passes if the kernel that runs is the one for EXPECTED, such as "900a".
#include <cstdio>
#include <string>

__managed__ int architecture;
__managed__ bool is_specific;

__global__ void report() {
#ifdef __CUDA_ARCH__
    architecture = __CUDA_ARCH__;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    is_specific = true;
#endif
}

int main() {
    report<<<1, 1>>>();
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    std::string target = std::to_string(architecture) + (is_specific ? "a" : "");
    if (target == EXPECTED) return 0;
    fprintf(stderr, "the code for %s ran, not that for %s\n", target.c_str(), EXPECTED);
    return 1;
}
