//! The CPU as a device.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use softwarp_runtime::texture::{self, ArrayLayout, Format, Resource, Sampler};
use softwarp_runtime::{
    self as runtime, Blocking, Context, Event, MemoryKind, Notice, Op, Runtime, Settings,
};

use super::{Backend, Borrowed, Function, Mark, Program, Queue, Region, Sampled, own, ptx};
use crate::{
    AddressMode, Engine, Error, ErrorKind, Filter, Launch, Options, Result, TextureOptions,
};

pub(crate) fn open(options: &Options) -> Result<Arc<dyn Backend>> {
    let mut settings = Settings::from_env().map_err(convert)?;
    settings.engine = match options.engine {
        None => settings.engine,
        Some(Engine::Auto) => runtime::Engine::Auto,
        Some(Engine::Interpreter) => runtime::Engine::Interp,
        Some(Engine::Jit) => runtime::Engine::Jit,
    };
    settings.threads = options.threads.map(usize::from).or(settings.threads);
    settings.timeout = options.timeout.or(settings.timeout);
    settings.exact = options.exact.unwrap_or(settings.exact);
    settings.shuttle_warps = options.shuttle_warps;
    settings.stats = options.stats.unwrap_or(settings.stats);
    settings.jit.perf_map = options.perf_map.unwrap_or(settings.jit.perf_map);
    settings.jit.cache.take_if(|_| options.no_cache);
    settings.watch.check = options.check.unwrap_or(settings.watch.check);
    settings.watch.strict = options.strict.unwrap_or(settings.watch.strict);
    settings.watch.schedule = options.schedule.or(settings.watch.schedule);
    settings.watch.profile = options.profile.unwrap_or(settings.watch.profile);
    settings.watch.suppress = options.suppressions.clone().or(settings.watch.suppress);
    settings.watch.report = options.report.clone().or(settings.watch.report);
    if let Some(threads) = settings.threads.filter(|&threads| threads > runtime::MAX_THREADS) {
        return Err(Error::invalid(format!(
            "{threads} threads are more than the limit of {}",
            runtime::MAX_THREADS
        )));
    }
    let options = options.clone();
    let context = Context::new(
        &Runtime::new(settings, move |notice| deliver(&options, notice)).map_err(convert)?,
    );
    Ok(Arc::new(Cpu { stream: context.default_stream(), context }))
}

/// Gives a notice to the program's handler, or else to the stream where a CUDA program would find
/// it.
fn deliver(options: &Options, notice: Notice<'_>) {
    match notice {
        Notice::Printed(bytes) => match &options.on_output {
            Some(handler) => handler(bytes),
            None => _ = std::io::stdout().write_all(bytes),
        },
        // A program that turned these on asks for the results itself.
        Notice::Watched(_) if options.check == Some(true) || options.profile == Some(true) => {}
        Notice::Advice(advice) | Notice::Watched(advice) | Notice::Stats(advice) => {
            match &options.on_advice {
                Some(handler) => handler(advice),
                None => _ = writeln!(std::io::stderr(), "softwarp: {advice}"),
            }
        }
        // The next wait returns it.
        Notice::Failed(_) => {}
    }
}

/// Not a `From`, which would make the inner crate's type part of the public API.
fn convert(error: impl Into<runtime::Error>) -> Error {
    use runtime::{Error as Inner, FaultKind, MemoryError, StopReason};
    let error = error.into();
    let kind = match &error {
        Inner::Ptx(error) => return ptx::convert(error),
        Inner::NotFound { .. } => ErrorKind::NotFound,
        Inner::Unsupported { .. } => ErrorKind::Unsupported,
        Inner::Memory(MemoryError::OutOfMemory { .. } | MemoryError::Reserve) => {
            ErrorKind::OutOfMemory
        }
        Inner::Fault(fault) if matches!(fault.kind, FaultKind::Stopped(StopReason::Timeout)) => {
            ErrorKind::TimedOut
        }
        Inner::Fault(_) | Inner::Native { .. } => ErrorKind::Fault,
        Inner::Internal(_) => ErrorKind::Internal,
        _ => ErrorKind::InvalidArgument,
    };
    let converted = Error::new(kind, error.to_string());
    match error {
        Inner::Fault(fault) => converted.with_fault(fault),
        _ => converted,
    }
}

struct Cpu {
    context: Arc<Context>,
    stream: Arc<runtime::Stream>,
}

impl Cpu {
    fn memory(&self, bytes: u64, kind: MemoryKind) -> Result<Arc<Memory>> {
        let address = self.context.alloc(bytes, kind).map_err(convert)?;
        Ok(Arc::new(Memory { context: self.context.clone(), address }))
    }
}

impl Backend for Cpu {
    fn monitor(&self) -> Option<&softwarp_check::Monitor> {
        self.context.runtime().monitor()
    }

    fn name(&self) -> String {
        let runtime = self.context.runtime();
        let threads = runtime.pool().threads();
        format!(
            "CPU ({threads} thread{}, {})",
            if threads == 1 { "" } else { "s" },
            runtime.simd().name()
        )
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn architecture(&self) -> u32 {
        let capability = self.context.runtime().settings().capability;
        capability.major * 10 + capability.minor
    }

    fn load(&self, name: &str, text: &str) -> Result<Arc<dyn Program>> {
        let module = self.context.load(Arc::new(ptx::load(name, text)?)).map_err(convert)?;
        Ok(Arc::new(Module { module, stream: self.stream.clone() }))
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Region>> {
        let memory = self.memory(bytes as u64, MemoryKind::Device)?;
        let runtime = self.context.runtime();
        runtime
            .memory()
            .fill(runtime.pool(), memory.address, &[0], bytes as u64)
            .map_err(convert)?;
        Ok(memory)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.synchronize()?;
        self.stream.write(address, bytes).map_err(convert)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.synchronize()?;
        self.stream.read(address, bytes).map_err(convert)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.stream.copy(to, from, bytes as u64).map_err(convert)
    }

    fn texture(
        &self,
        options: &TextureOptions,
        memory: Option<Arc<dyn Region>>,
    ) -> Result<Arc<dyn Sampled>> {
        let format =
            Format::from_driver(options.format.driver_code(), options.channels).map_err(convert)?;
        // A side that overflows becomes one that the layout refuses as too long.
        let [width, height, depth] =
            options.size.map(|side| u32::try_from(side).unwrap_or(u32::MAX));
        let layout =
            ArrayLayout { format, width, height, depth, layered: false, cube: false, levels: 1 };
        let (resource, memory): (_, Arc<dyn Region>) = match memory {
            Some(memory) if height == 0 => (
                Resource::Linear { address: memory.address(), format, bytes: layout.pitch() },
                memory,
            ),
            Some(memory) => (
                Resource::Pitched {
                    address: memory.address(),
                    format,
                    width,
                    height,
                    pitch: layout.pitch(),
                },
                memory,
            ),
            None => {
                layout.validate().map_err(convert)?;
                let memory = self.memory(layout.bytes(), MemoryKind::Array)?;
                (Resource::Array { address: memory.address, layout }, memory)
            }
        };
        let sampler = sampler(options);
        let handle = self.context.textures().create_texture(resource, sampler).map_err(convert)?;
        Ok(Arc::new(Texture { stream: self.stream.clone(), handle, resource, sampler, memory }))
    }

    fn stream(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(Stream(runtime::Stream::new(&self.context, Blocking::Yes))))
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize().map_err(convert)
    }
}

impl Drop for Cpu {
    /// Every buffer is gone by now, so what still runs can only print. It may.
    fn drop(&mut self) {
        self.context.close();
        self.context.runtime().shut_down();
    }
}

struct Memory {
    context: Arc<Context>,
    address: u64,
}

impl Region for Memory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // It fails only for an address that is not allocated, and this one is.
        let _ = self.context.free(self.address);
    }
}

struct Module {
    module: Arc<runtime::Module>,
    stream: Arc<runtime::Stream>,
}

impl Program for Module {
    fn image(&self) -> &ptx::Image {
        self.module.image()
    }

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        let kernel = self.module.kernel(name).map_err(convert)?;
        kernel.needs().map_err(convert)?;
        Ok(Arc::new(Kernel { kernel, stream: self.stream.clone() }))
    }

    fn variable(self: Arc<Self>, name: &str) -> Result<(Arc<dyn Region>, usize)> {
        let (address, bytes) = self.module.variable(name).map_err(convert)?;
        Ok((Arc::new(Borrowed { address, _owner: self }), bytes as usize))
    }

    fn bind_texture(&self, name: &str, texture: &dyn Sampled) -> Result<()> {
        let Texture { resource, sampler, .. } = *own(texture)?;
        let reference =
            self.module.reference(name, runtime::VariableKind::Texture).map_err(convert)?;
        self.module.context().textures().bind(reference, Some(resource), sampler).map_err(convert)
    }
}

struct Kernel {
    kernel: runtime::Kernel,
    stream: Arc<runtime::Stream>,
}

impl Function for Kernel {
    fn short_pointer(&self, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.stream.context().runtime().memory().origin())?;
        u32::try_from(offset).ok().filter(|_| self.kernel.entry().address_bits == 32)
    }

    fn launch(&self, queue: Option<&dyn Queue>, launch: Launch, arguments: &[&[u8]]) -> Result<()> {
        let stream = queue
            .map(|queue| own::<Stream>(queue))
            .transpose()?
            .map_or(&self.stream, |stream| &stream.0);
        let entry = self.kernel.entry();
        let mut packed = vec![0; entry.parameter_bytes as usize];
        for (parameter, bytes) in entry.parameters.iter().zip(arguments) {
            packed[parameter.offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        let Launch { grid, block, shared_bytes: shared, cooperative, cluster } = launch;
        // A C program opts in to more than every GPU allows. Here the launch itself says enough.
        self.kernel.change_cluster_attributes(|attributes| attributes.non_portable = true);
        if shared > 0 && shared > self.kernel.max_dynamic_shared().map_err(convert)? {
            self.kernel.set_max_dynamic_shared(shared).map_err(convert)?;
        }
        let shape = runtime::Shape { grid, block, shared, cooperative, cluster };
        let launch = runtime::Launch::new(&self.kernel, shape, packed).map_err(convert)?;
        stream.submit(Op::Launch(launch)).map_err(convert)
    }
}

struct Texture {
    stream: Arc<runtime::Stream>,
    handle: u64,
    resource: Resource,
    sampler: Sampler,
    memory: Arc<dyn Region>,
}

impl Sampled for Texture {
    fn handle(&self) -> u64 {
        self.handle
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        self.stream
            .synchronize()
            .and_then(|()| self.stream.write(self.memory.address(), bytes))
            .map_err(convert)
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        // Queued launches have their own copy of the table.
        let _ = self.stream.context().textures().destroy(self.handle);
    }
}

fn sampler(options: &TextureOptions) -> Sampler {
    let address = match options.address_mode {
        AddressMode::Clamp => texture::AddressMode::Clamp,
        AddressMode::Wrap => texture::AddressMode::Wrap,
        AddressMode::Mirror => texture::AddressMode::Mirror,
        AddressMode::Border => texture::AddressMode::Border,
    };
    Sampler {
        address: [address; 3],
        filter: if options.filter == Filter::Linear {
            texture::Filter::Linear
        } else {
            texture::Filter::default()
        },
        normalized_coordinates: options.normalized_coordinates,
        read_as_integer: !options.normalized_values,
        ..Sampler::default()
    }
}

struct Stream(Arc<runtime::Stream>);

impl Queue for Stream {
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.0.write(address, bytes).map_err(convert)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.0.read(address, bytes).map_err(convert)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.0.copy(to, from, bytes as u64).map_err(convert)
    }

    fn record(&self) -> Result<Arc<dyn Mark>> {
        let event = Event::new();
        self.0.record(&event).map_err(convert)?;
        Ok(Arc::new(event))
    }

    fn wait(&self, event: &dyn Mark) -> Result<()> {
        self.0.wait(own(event)?).map_err(convert)
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize().map_err(convert)
    }
}

impl Mark for Event {
    fn is_reached(&self) -> Result<bool> {
        Event::is_reached(self).map_err(convert)
    }

    fn synchronize(&self) -> Result<()> {
        Event::synchronize(self).map_err(convert)
    }

    fn since(&self, start: &dyn Mark) -> Result<Duration> {
        let time = |event: &Event| {
            let time = event.time().map_err(convert)?;
            time.ok_or_else(|| Error::new(ErrorKind::Internal, "a reached event has no time"))
        };
        Ok(time(self)?.saturating_duration_since(time(own(start)?)?))
    }
}
