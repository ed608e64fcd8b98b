// A cubin from NVRTC loads and runs.
#include <cuda.h>
#include <nvrtc.h>

#include <vector>

#include "check.h"

int main() {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));

    nvrtcProgram program;
    const char* source = "extern \"C\" __global__ void seven(int* out) { *out = 7; }";
    const char* option = "--gpu-architecture=sm_80";
    size_t size;
    OK(nvrtcCreateProgram(&program, source, "seven.cu", 0, nullptr, nullptr));
    OK(nvrtcCompileProgram(program, 1, &option));
    OK(nvrtcGetCUBINSize(program, &size));
    std::vector<char> cubin(size);
    OK(nvrtcGetCUBIN(program, cubin.data()));

    CUmodule module;
    CUfunction function;
    CUdeviceptr out;
    void* arguments[] = {&out};
    int result = 0;
    OK(cuModuleLoadData(&module, cubin.data()));
    OK(cuModuleGetFunction(&function, module, "seven"));
    OK(cuMemAlloc(&out, sizeof result));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    OK(cuMemcpyDtoH(&result, out, sizeof result));
    EXPECT_EQ(result, 7);
    return failures;
}
