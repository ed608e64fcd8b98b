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

    /// Opens the first NVIDIA GPU, through NVIDIA's driver; [`Device::gpu_at`] picks among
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
        Self::gpu_at(0)
    }

    /// Opens the GPU with this number, from 0, among those that `CUDA_VISIBLE_DEVICES` leaves. What
    /// [`Device::gpu`] says of kernels holds here too.
    pub fn gpu_at(ordinal: usize) -> Result<Self> {
        Ok(Self { backend: backend::gpu::open(ordinal)? })
    }

    /// How many GPUs [`Device::gpu_at`] can choose from. It is 0 where there is no working driver,
    /// and [`Device::gpu`] then gives the reason.
    pub fn gpu_count() -> usize {
        backend::gpu::count()
    }

    /// Whether this is a GPU, and not the CPU.
    pub fn is_gpu(&self) -> bool {
        self.backend.is_gpu()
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

    /// Loads the PTX in a fatbin (`nvcc -fatbin`), in a cubin that was built with `-lineinfo`, or in
    /// a PTX file's bytes. Error messages call it `name`.
    ///
    /// Of a fatbin's PTX it takes the newest that is not above the device's compute capability,
    /// which for the CPU is 8.0, or `SOFTWARP_CAPABILITY`; or else the oldest. Machine code is not
    /// used even on a GPU, so a file with no PTX is
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
    pub fn load_bytes(&self, name: &str, bytes: &[u8]) -> Result<Module> {
        let source = backend::ptx::unpack(name, bytes, self.backend.architecture())?;
        self.load_named(name, &source.text)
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

    /// Makes a queue of launches and copies that may overlap with those of other streams.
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
