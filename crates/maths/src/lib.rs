//! Internal to softwarp: the arithmetic behind cuBLAS, cuFFT and cuRAND.
//!
//! Everything works on a [`Matrix`], a strided view of memory whose element type is a value and no
//! type parameter. A routine loads runs of elements into a type that it computes in, and stores
//! them back, so one copy of it serves every type. Results do not depend on the number of threads,
//! nor on the vector instructions.
//!
//! This crate knows nothing of CUDA, and takes its arguments as checked: a mismatch is a panic.

mod banded;
mod element;
pub mod fourier;
pub mod gemm;
pub mod level1;
pub mod level2;
pub mod level3;
pub mod lu;
mod matrix;
mod processor;
pub mod random;
pub mod rotation;
mod scalar;

pub use banded::{Band, Banded, Packing, Structure, Triangle};
pub use element::{Element, Format};
pub use matrix::{Buffer, Layout, Matrix, Operation};
pub use num_complex::Complex64;
pub use processor::{Processor, Threads, Vectors};
