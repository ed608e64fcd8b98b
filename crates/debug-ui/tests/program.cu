// Launches the kernel that its argument names, for the tests of the terminal and the adapter.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../cli/tests/fixtures/debugged.cu"

__global__ void asserting(const int* values) {
    int value = values[threadIdx.x];
    assert(value != 17);
}

int main(int, char** words) {
    int values[256], *device;
    for (int index = 0; index < 256; ++index) values[index] = index;
    cudaMalloc(&device, sizeof values);
    cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice);
    if (!strcmp(words[1], "reversal")) reversal<<<4, 64>>>(device);
    if (!strcmp(words[1], "racing")) racing<<<1, 64>>>(device);
    if (!strcmp(words[1], "hanging")) hanging<<<1, 64>>>(device);
    if (!strcmp(words[1], "asserting")) asserting<<<1, 64>>>(device);
    printf("launched by process %d\n", getpid());
    fflush(stdout);
    if (!strcmp(words[1], "sleeping")) pause();
    if (cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost)) return 1;
    const char* greeting = getenv("GREETING");
    printf("%s from %s: %d\n", greeting ? greeting : "nothing", getcwd(nullptr, 0), values[0]);
}
