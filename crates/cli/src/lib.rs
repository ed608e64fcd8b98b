//! The softwarp command: run CUDA kernels without a GPU.
