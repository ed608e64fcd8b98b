//! Internal to softwarp: the CPU device.
