//! Run CUDA kernels without a GPU.
