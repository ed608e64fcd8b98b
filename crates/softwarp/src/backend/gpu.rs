//! An NVIDIA GPU as a device.

use std::sync::Arc;
use std::time::Duration;

use softwarp_abi::*;
use softwarp_gpu as gpu;

use super::{Backend, Borrowed, Function, Mark, Program, Queue, Region, Sampled, own, ptx};
use crate::{AddressMode, Error, ErrorKind, Filter, Launch, Result, TextureOptions};

pub(crate) fn count() -> usize {
    gpu::count().unwrap_or(0)
}

pub(crate) fn open(ordinal: usize) -> Result<Arc<dyn Backend>> {
    let no_gpu = |error| Error::new(ErrorKind::NoGpu, format!("no usable NVIDIA GPU: {error}"));
    let count = gpu::count().map_err(no_gpu)?;
    if ordinal >= count {
        let message =
            format!("there is no GPU {ordinal}: they count from 0, and the driver sees {count}");
        return Err(Error::new(ErrorKind::NoGpu, message));
    }
    Ok(Arc::new(Gpu(gpu::Context::open(ordinal as i32).map_err(no_gpu)?)))
}

/// Not a `From`, which would make the inner crate's type part of the public API.
fn convert(error: gpu::Error) -> Error {
    let kind = match error {
        gpu::Error::Call { code, .. } => match code {
            CUDA_ERROR_INVALID_VALUE
            | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
            | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => ErrorKind::InvalidArgument,
            CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_INVALID_PTX => ErrorKind::InvalidPtx,
            CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUDA_ERROR_NOT_SUPPORTED => ErrorKind::Unsupported,
            CUDA_ERROR_NOT_FOUND => ErrorKind::NotFound,
            CUDA_ERROR_LAUNCH_TIMEOUT => ErrorKind::TimedOut,
            CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_LAUNCH_FAILED => ErrorKind::Fault,
            _ => ErrorKind::Internal,
        },
        gpu::Error::Invalid(_) => ErrorKind::InvalidArgument,
        _ => ErrorKind::Internal,
    };
    Error::new(kind, format!("on the GPU, {error}"))
}

/// Names what was not found, which the driver does not.
fn lookup(error: gpu::Error, what: &str, name: &str) -> Error {
    match convert(error) {
        error if error.kind() == ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("the module has no {what} `{name}`"))
        }
        error => error,
    }
}

struct Gpu(Arc<gpu::Context>);

impl Backend for Gpu {
    fn name(&self) -> String {
        self.0.name().to_owned()
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn architecture(&self) -> u32 {
        self.0.architecture()
    }

    fn load(&self, name: &str, text: &str) -> Result<Arc<dyn Program>> {
        let image = ptx::load(name, text)?;
        Ok(Arc::new(Module { module: gpu::Module::load(&self.0, text).map_err(convert)?, image }))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Region>> {
        Ok(Arc::new(self.0.allocate(bytes).map_err(convert)?))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.0.write(address, bytes).map_err(convert)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.0.read(address, bytes).map_err(convert)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.0.copy(to, from, bytes).map_err(convert)
    }

    fn texture(
        &self,
        options: &TextureOptions,
        memory: Option<Arc<dyn Region>>,
    ) -> Result<Arc<dyn Sampled>> {
        let layout = layout(options);
        let sampler = sampler(options);
        let texture = match &memory {
            Some(memory) => gpu::Texture::over_memory(&self.0, layout, sampler, memory.address()),
            None => gpu::Texture::with_array(&self.0, layout, sampler),
        };
        Ok(Arc::new(Texture { texture: texture.map_err(convert)?, _memory: memory }))
    }

    fn stream(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(gpu::Stream::new(&self.0).map_err(convert)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize().map_err(convert)
    }
}

impl Region for gpu::Memory {
    fn address(&self) -> u64 {
        gpu::Memory::address(self)
    }
}

struct Module {
    module: Arc<gpu::Module>,
    image: ptx::Image,
}

impl Program for Module {
    fn image(&self) -> &ptx::Image {
        &self.image
    }

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        Ok(Arc::new(self.module.function(name).map_err(|error| lookup(error, "kernel", name))?))
    }

    fn variable(self: Arc<Self>, name: &str) -> Result<(Arc<dyn Region>, usize)> {
        let (address, bytes) =
            self.module.variable(name).map_err(|error| lookup(error, "variable", name))?;
        Ok((Arc::new(Borrowed { address, _owner: self }), bytes))
    }

    fn bind_texture(&self, name: &str, texture: &dyn Sampled) -> Result<()> {
        let texture = &own::<Texture>(texture)?.texture;
        self.module
            .bind_texture(name, texture)
            .map_err(|error| lookup(error, "texture reference", name))
    }
}

impl Function for gpu::Function {
    fn short_pointer(&self, _address: u64) -> Option<u32> {
        None
    }

    fn launch(&self, queue: Option<&dyn Queue>, launch: Launch, arguments: &[&[u8]]) -> Result<()> {
        let stream = queue.map(|queue| own::<gpu::Stream>(queue)).transpose()?;
        let Launch { grid, block, shared_bytes, cooperative, cluster } = launch;
        let shape = gpu::Shape { grid, block, shared_bytes, cooperative, cluster };
        // SAFETY: `Kernel::launch` has checked the arguments' count and sizes against the module's
        // text.
        unsafe { gpu::Function::launch(self, stream, shape, arguments) }.map_err(convert)
    }
}

struct Texture {
    texture: gpu::Texture,
    _memory: Option<Arc<dyn Region>>,
}

impl Sampled for Texture {
    fn handle(&self) -> u64 {
        self.texture.object()
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        self.texture.write(bytes).map_err(convert)
    }
}

fn layout(options: &TextureOptions) -> gpu::Layout {
    let format = options.format.driver_code();
    gpu::Layout {
        format,
        channels: options.channels,
        texel_bytes: options.texel_bytes(),
        size: options.size,
    }
}

fn sampler(options: &TextureOptions) -> gpu::Sampler {
    let address_mode = match options.address_mode {
        AddressMode::Wrap => CU_TR_ADDRESS_MODE_WRAP,
        AddressMode::Clamp => CU_TR_ADDRESS_MODE_CLAMP,
        AddressMode::Mirror => CU_TR_ADDRESS_MODE_MIRROR,
        AddressMode::Border => CU_TR_ADDRESS_MODE_BORDER,
    };
    let filter = match options.filter {
        Filter::Linear => CU_TR_FILTER_MODE_LINEAR,
        _ => CU_TR_FILTER_MODE_POINT,
    };
    let mut flags = 0;
    if !options.normalized_values {
        flags |= CU_TRSF_READ_AS_INTEGER;
    }
    if options.normalized_coordinates {
        flags |= CU_TRSF_NORMALIZED_COORDINATES;
    }
    gpu::Sampler { address_mode, filter, flags }
}

impl Queue for gpu::Stream {
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        gpu::Stream::write(self, address, bytes).map_err(convert)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        gpu::Stream::read(self, address, bytes).map_err(convert)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        gpu::Stream::copy(self, to, from, bytes).map_err(convert)
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        Ok(Arc::new(gpu::Stream::record(self).map_err(convert)?))
    }

    fn wait(&self, event: &dyn Mark) -> Result<()> {
        gpu::Stream::wait(self, own(event)?).map_err(convert)
    }

    fn synchronize(&self) -> Result<()> {
        gpu::Stream::synchronize(self).map_err(convert)
    }
}

impl Mark for gpu::Event {
    fn is_reached(&self) -> Result<bool> {
        gpu::Event::is_reached(self).map_err(convert)
    }

    fn synchronize(&self) -> Result<()> {
        gpu::Event::synchronize(self).map_err(convert)
    }

    fn since(&self, start: &dyn Mark) -> Result<Duration> {
        let milliseconds = self.milliseconds_since(own(start)?).map_err(convert)?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}
