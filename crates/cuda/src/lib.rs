//! Internal to softwarp: the CUDA driver and runtime C ABIs.
