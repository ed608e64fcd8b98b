# An ordinary CUDA project: nothing here is for softwarp.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native)
project(norm LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(kernels STATIC square.cu sum.cu)
set_target_properties(kernels PROPERTIES
    CUDA_SEPARABLE_COMPILATION ON
    CUDA_RESOLVE_DEVICE_SYMBOLS ON)

add_executable(norm main.cpp)
target_link_libraries(norm PRIVATE kernels CUDA::cudart_static)

enable_testing()
add_test(NAME norm COMMAND norm)
