//! Internal to softwarp: NVIDIA's driver, loaded at run time.
