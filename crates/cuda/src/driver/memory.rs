//! Allocating and freeing: device, pinned, managed and registered memory. All of it is the host's,
//! under one address.

use std::sync::Weak;

use rt::MemoryKind;

use super::attribute::TEXTURE_ALIGNMENT;
use super::context::{self, Context};
use super::pool::Pool;
use crate::abi::prelude::*;
use crate::sharing::{self, Imported};
use crate::system;

/// What the program allocated or registered, with its first address for a handle. Variables and
/// arrays are not here: it cannot free them.
static BUFFERS: Table<Buffer> = Table::new(INVALID_VALUE);

/// Memory that the program may free. Dropping this frees it, so no work may still use it then.
pub(crate) struct Buffer {
    address: u64,
    pub kind: MemoryKind,
    pub device: i32,
    /// The flags of pinned or registered memory.
    flags: u32,
    pub source: Source,
}

/// Where a buffer came from. Memory from a pool or a graph outlives contexts.
pub(crate) enum Source {
    Context(Handle),
    Pool(Arc<Pool>),
    /// The address is the graph's for as long as the graph lasts, whether it is allocated or not.
    Graph(Weak<rt::GraphMemory>),
    /// Another process, whose memory stays mapped as long as this lasts.
    Imported {
        _mapping: Imported,
    },
}

impl Buffer {
    /// Lists device memory from a pool or a graph.
    pub fn add_to_device(address: u64, device: i32, source: Source) {
        let buffer = Self { address, kind: MemoryKind::Device, device, flags: 0, source };
        BUFFERS.insert(address, Arc::new(buffer), None);
    }

    /// Lists another process's memory, and gives its address.
    pub fn add_imported(imported: Imported, device: i32, context: Option<&Context>) -> u64 {
        let address = imported.address;
        let source = Source::Imported { _mapping: imported };
        let buffer = Self { address, kind: MemoryKind::Device, device, flags: 0, source };
        BUFFERS.insert(address, Arc::new(buffer), context.map(|context| &context.objects));
        address
    }

    fn add_to_context(address: u64, context: &Context, kind: MemoryKind, flags: u32) {
        let source = Source::Context(context.handle);
        let buffer = Self { address, kind, device: context.device, flags, source };
        BUFFERS.insert(address, Arc::new(buffer), Some(&context.objects));
    }

    /// The buffer that starts at `address`.
    pub fn at(address: u64) -> Option<Arc<Self>> {
        let buffer = BUFFERS.get(address).ok()?;
        let is_stale =
            matches!(&buffer.source, Source::Graph(memory) if memory.strong_count() == 0);
        (!is_stale).then_some(buffer)
    }

    pub fn graph_memory(&self) -> Option<Arc<rt::GraphMemory>> {
        match &self.source {
            Source::Graph(memory) => memory.upgrade(),
            _ => None,
        }
    }

    /// Frees the buffer at `address`, if it is of one of the kinds, as far as the program can tell.
    /// The memory itself goes when the result is dropped.
    pub fn take(address: u64, kinds: &[MemoryKind]) -> Option<Freed> {
        let buffer = Self::at(address).filter(|buffer| kinds.contains(&buffer.kind))?;
        let graph_memory = buffer.graph_memory();
        match &graph_memory {
            // It stays listed, as it comes back under the same address at the next launch.
            Some(memory) => memory.mark_freed(),
            None => drop(BUFFERS.remove(address).ok()?),
        }
        Some(Freed { buffer, _graph_memory: graph_memory })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // While the process exits, its memory goes by itself.
        let Ok(runtime) = runtime() else { return };
        let memory = runtime.memory();
        match &self.source {
            Source::Graph(_) | Source::Imported { .. } => {}
            _ if self.kind == MemoryKind::Registered => {
                memory.unregister(self.address).expect("a listed buffer is registered");
            }
            source => {
                sharing::withdraw(memory, self.address);
                let size = memory.free(self.address).expect("a listed buffer is allocated").size;
                if let Source::Pool(pool) = source {
                    pool.count_freed(size);
                }
            }
        }
    }
}

/// Keeps a freed buffer's memory until the work that uses it is done.
pub(crate) struct Freed {
    buffer: Arc<Buffer>,
    _graph_memory: Option<Arc<rt::GraphMemory>>,
}

fn allocate(size: u64, kind: MemoryKind, flags: u32) -> Result<u64> {
    let context = context::current()?;
    super::capture::forbid()?;
    // The runtime API, and the host's allocations in both, answer a request for nothing with null.
    if size == 0 {
        require(is_runtime_api() || kind == MemoryKind::Pinned)?;
        return Ok(0);
    }
    let address = context.inner.alloc(size, kind)?;
    Buffer::add_to_context(address, &context, kind, flags);
    Ok(address)
}

/// Frees after the context's work, as NVIDIA's driver does. After a fault the memory still goes.
fn free(address: u64, kinds: &[MemoryKind], missing: Failure) -> Status {
    let current = context::current_unchecked();
    if address == 0 {
        return Ok(current.map_or(Ok(()), |context| context.inner.check())?);
    }
    let is_destroyed = |failure: &Failure| failure.code == CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if current.as_ref().is_err_and(is_destroyed) && Buffer::at(address).is_none() {
        return Err(CONTEXT_IS_DESTROYED);
    }
    super::capture::forbid()?;
    let freed = Buffer::take(address, kinds).ok_or(missing)?;
    if matches!(freed.buffer.source, Source::Pool(_))
        && let Ok(context) = &current
    {
        let runtime = runtime()?;
        if let Some(streams) = runtime.streams()
            && let Some(allocation) = runtime.memory().find(address)
        {
            streams.free_without_waiting(address..allocation.end());
        }
        // This does not wait. The program should have, but its kernels keep the memory if not.
        rt::Stream::keep_alive_in(&context.inner, Arc::new(freed));
        return Ok(context.inner.check()?);
    }
    let home = match freed.buffer.source {
        Source::Context(handle) => context::CONTEXTS.get(handle),
        _ => current,
    };
    if freed.buffer.kind == MemoryKind::Registered {
        // Any context may be using the host's own memory, which the program is about to unmap.
        runtime()?.finish();
    } else if let Ok(home) = &home {
        let is_tensor = freed.buffer.kind == MemoryKind::Device;
        let _unseen = is_tensor.then(crate::operator::hide_wait_of_free);
        home.inner.finish();
    }
    drop(freed);
    Ok(home.map_or(Ok(()), |home| home.inner.check())?)
}

fn is_ours(address: u64) -> Result<bool> {
    Ok(runtime()?.memory().reserved().contains(&address))
}

/// The flags of the pinned or registered memory that holds `address`.
fn host_flags(address: u64) -> Result<u32> {
    context::current()?;
    let allocation = runtime()?.memory().find(address).ok_or(INVALID_VALUE)?;
    let buffer = Buffer::at(allocation.address).ok_or(INVALID_VALUE)?;
    require(buffer.kind != MemoryKind::Device)?;
    Ok(buffer.flags)
}

pub(crate) fn allocate_pitched(width: u64, rows: u64) -> Result<(u64, u64)> {
    let pitch = width.checked_next_multiple_of(TEXTURE_ALIGNMENT.into()).ok_or(INVALID_VALUE)?;
    Ok((allocate(pitch.saturating_mul(rows), MemoryKind::Device, 0)?, pitch))
}

pub(crate) fn allocate_pitched_into(
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    rows: u64,
) -> Status {
    require(!address.is_null() && !pitch.is_null())?;
    let (made, made_pitch) = allocate_pitched(width, rows)?;
    address.set(made)?;
    pitch.set(made_pitch)
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaMemGetInfo)]
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
        context::current()?;
        free.set_if_present(runtime()?.memory().available());
        total.set_if_present(runtime()?.memory().capacity());
        Ok(())
    }

    #[runtime(cudaMalloc)]
    fn cuMemAlloc_v2(address: Out<u64>, size: u64) -> Status {
        address.make(|| allocate(size, MemoryKind::Device, 0))
    }

    fn cuMemAllocPitch_v2(
        address: Out<u64>,
        pitch: Out<u64>,
        width: u64,
        height: u64,
        element: u32,
    ) -> Status {
        require(matches!(element, 4 | 8 | 16))?;
        allocate_pitched_into(address, pitch, width, height)
    }

    #[runtime(cudaMallocManaged)]
    fn cuMemAllocManaged(address: Out<u64>, size: u64, flags: u32) -> Status {
        require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST))?;
        address.make(|| allocate(size, MemoryKind::Managed, 0))
    }

    #[runtime(cudaFree)]
    fn cuMemFree_v2(address: u64) -> Status {
        free(address, &[MemoryKind::Device, MemoryKind::Managed], INVALID_VALUE)
    }

    #[runtime(cudaMallocHost)]
    fn cuMemAllocHost_v2(address: Out<u64>, size: u64) -> Status {
        cuMemHostAlloc(address, size, 0)
    }

    #[runtime(cudaHostAlloc)]
    fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: u32) -> Status {
        let known =
            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
        require(flags & !known == 0)?;
        address.make(|| allocate(size, MemoryKind::Pinned, flags | CU_MEMHOSTALLOC_DEVICEMAP))
    }

    #[runtime(cudaFreeHost)]
    fn cuMemFreeHost(address: u64) -> Status {
        free(address, &[MemoryKind::Pinned], INVALID_VALUE)
    }

    #[also(cuMemHostRegister)]
    #[runtime(cudaHostRegister)]
    fn cuMemHostRegister_v2(address: u64, size: u64, flags: u32) -> Status {
        let context = context::current()?;
        let supported = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        let unsupported = CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY;
        require(flags & !(supported | unsupported) == 0 && size != 0 && !is_ours(address)?)?;
        super::capture::forbid()?;
        if flags & unsupported != 0 {
            return Err(NOT_SUPPORTED);
        }
        require(address.checked_add(size).is_some_and(|end| system::is_writable(address..end)))?;
        // SAFETY: the range is writable now, and the API has the program keep it so until it is
        // unregistered.
        unsafe { runtime()?.memory().register(address, size) }?;
        let flags = flags | CU_MEMHOSTREGISTER_DEVICEMAP;
        Buffer::add_to_context(address, &context, MemoryKind::Registered, flags);
        Ok(())
    }

    #[runtime(cudaHostUnregister)]
    fn cuMemHostUnregister(address: u64) -> Status {
        require(address != 0 && !is_ours(address)?)?;
        free(address, &[MemoryKind::Registered], HOST_MEMORY_NOT_REGISTERED)
    }

    #[runtime(cudaHostGetDevicePointer)]
    fn cuMemHostGetDevicePointer_v2(device: Out<u64>, host: u64, flags: u32) -> Status {
        require(flags == 0)?;
        host_flags(host)?;
        device.set(host)
    }

    #[runtime(cudaHostGetFlags)]
    fn cuMemHostGetFlags(flags: Out<u32>, host: u64) -> Status {
        flags.set(host_flags(host)?)
    }

    fn cuMemGetAddressRange_v2(base: Out<u64>, size: Out<u64>, address: u64) -> Status {
        context::current()?;
        let range = super::pointer::Facts::of(address).ok_or(NOT_FOUND)?.mapping;
        base.set_if_present(range.start);
        size.set_if_present(range.end - range.start);
        Ok(())
    }
);
