//! Run CUDA kernels without a GPU.
//!
//! softwarp runs PTX on the CPU's vector units, and gives the results that an NVIDIA GPU gives.
//!
//! ```
//! use softwarp::{Device, Launch};
//!
//! const PTX: &str = ".version 8.0 .target sm_80 .address_size 64
//!     .entry scale(.param .u64 data, .param .f32 factor) {
//!         .reg .u64 %p;  .reg .u32 %i;  .reg .f32 %x, %k;
//!         ld.param.u64 %p, [data];  ld.param.f32 %k, [factor];
//!         mov.u32 %i, %tid.x;  mad.wide.u32 %p, %i, 4, %p;
//!         ld.f32 %x, [%p];  mul.f32 %x, %x, %k;  st.f32 [%p], %x;
//!     }";
//!
//! let device = Device::cpu()?; // or Device::gpu()
//! let scale = device.load(PTX)?.kernel("scale")?;
//! let data = device.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
//! scale.launch(Launch::new(1, 4), &[&data, &2.5f32])?;
//! assert_eq!(data.to_vec()?, [2.5, 5.0, 7.5, 10.0]);
//! # Ok::<(), softwarp::Error>(())
//! ```
//!
//! Launches are asynchronous. Reading, writing or dropping a [`Buffer`] waits for the launches
//! before it, and a kernel's fault is the error of the next call that waits. On the CPU every
//! access is checked, so no kernel can touch the memory of the program around it. On a GPU one can:
//! see [`Device::gpu`].

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod backend;
mod buffer;
mod device;
mod error;
mod event;
mod fault;
mod findings;
mod kernel;
mod launch;
mod module;
mod options;
mod stream;
mod texture;

pub use buffer::{Buffer, Pointer};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use fault::Fault;
pub use findings::{Finding, FindingKind, Profile};
pub use kernel::{Kernel, Parameter, ParameterKind};
pub use launch::{Arg, Bytes, Dim, Launch};
pub use module::Module;
pub use options::{Engine, Options};
pub use stream::Stream;
pub use texture::{AddressMode, Filter, TexelFormat, Texture, TextureOptions};

// Tests the examples of the manual. With a doc comment here too, their paths would start from this
// file.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/checking.md")]
struct CheckingPage;
