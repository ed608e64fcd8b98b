//! Internal to softwarp: the SIMD compiler.
