//! The device: where modules are loaded and memory lives.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::{self, Backend};
use crate::{Buffer, Error, Module, Options, Result, Stream, Texture, TextureOptions};

/// The CPU, or an NVIDIA GPU. Clones share one device, which lives as long as anything made from
/// it.
///
/// After a kernel's fault a device returns that error from then on, as a CUDA context does. On the
/// CPU, open another to go on; a GPU is lost to the whole process.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
}

impl Device {
    /// Opens the CPU, with the settings of the `SOFTWARP_*` environment variables.
    pub fn cpu() -> Result<Self> {
        Self::cpu_with(&Options::new())
    }

    /// Opens the CPU with the given settings.
    pub fn cpu_with(options: &Options) -> Result<Self> {
        Ok(Self { backend: backend::cpu::open(options)? })
    }

    /// Opens the first NVIDIA GPU, through NVIDIA's driver; `CUDA_VISIBLE_DEVICES` picks among
    /// several. Fails with [`ErrorKind::NoGpu`](crate::ErrorKind::NoGpu) where there is none.
    ///
    /// # A kernel here can corrupt your program
    ///
    /// A GPU does not check accesses as the CPU device does. Where it shares the process's address
    /// space (with Linux's HMM, or with ATS as on Grace Hopper), a kernel can read and write *any*
    /// of the host's memory, through a stray index or an integer that it takes for a pointer. That
    /// is undefined behaviour, although [`Kernel::launch`](crate::Kernel::launch) is not `unsafe`.
    /// On other systems it can still overwrite any of the device's buffers, or run for ever.
    ///
    /// So treat each kernel on a GPU as you would an `unsafe` block: run only those that you trust,
    /// and try them first on the CPU, with [`Options::check`].
    pub fn gpu() -> Result<Self> {
        Ok(Self { backend: backend::gpu::open()? })
    }

    /// The device's name, for people.
    pub fn name(&self) -> String {
        self.backend.name()
    }

    /// Parses and checks a module of PTX.
    pub fn load(&self, ptx: &str) -> Result<Module> {
        self.load_named("module.ptx", ptx)
    }

    /// Like [`Device::load`], with the file name that error messages give.
    pub fn load_named(&self, name: &str, ptx: &str) -> Result<Module> {
        Ok(Module::new(self.clone(), self.backend.load(name, ptx)?))
    }

    /// Allocates `len` values of zero.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeros(self, len)
    }

    /// Allocates a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeros(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Makes a texture that holds a copy of `texels`, given row by row with no padding.
    pub fn texture<T: Pod>(&self, options: &TextureOptions, texels: &[T]) -> Result<Texture> {
        options.check(size_of_val(texels))?;
        let texture = Texture::new(self, options, None)?;
        texture.write(texels)?;
        Ok(texture)
    }

    /// Makes a queue of launches that may overlap with those of other streams.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream { inner: self.backend.stream()?, device: self.clone() })
    }

    /// Waits for every launch, and returns the first fault.
    pub fn synchronize(&self) -> Result<()> {
        self.backend.synchronize()
    }

    /// Refuses `what` if it was made by another device than this.
    pub(crate) fn owns(&self, maker: &Device, what: impl fmt::Display) -> Result<()> {
        if Arc::ptr_eq(&self.backend, &maker.backend) {
            return Ok(());
        }
        Err(Error::invalid(format!("{what} belongs to another device")))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
