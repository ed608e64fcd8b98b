//! Stream-ordered allocation. Memory is allocated at once and freed when the stream gets there; a
//! pool only counts it.

use std::collections::BTreeMap;

use rt::MemoryKind;

use super::memory::{Buffer, Source};
use super::{context, device, mapping, stream};
use crate::abi::prelude::*;
use crate::sharing::{self, Imported, Kind, Ticket};
use crate::system::Pages;

static POOLS: Table<Pool> = Table::new(INVALID_VALUE);
static OF_DEVICE: Mutex<BTreeMap<i32, DevicePools>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct DevicePools {
    default: Handle,
    current: Handle,
}

/// The device of a pool that is asked for, if we can make such a pool.
pub(crate) fn device_of(properties: &CUmemPoolProps) -> Result<i32> {
    require(properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED)?;
    mapping::check_handle_types(properties.handleTypes)?;
    device::at(properties.location)?.ok_or(NOT_SUPPORTED)
}

pub(crate) struct Pool {
    pub handle: Handle,
    device: i32,
    /// The most bytes that it may hold, or 0.
    limit: u64,
    /// The kinds of handle by which it may be shared.
    pub handle_types: u32,
    /// The memory of the process that it was imported from, if it was.
    imported: Option<Pages>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: u64,
    peak: u64,
    release_threshold: u64,
    /// The policies of reuse, by attribute.
    reuse: BTreeMap<u32, u32>,
    access: BTreeMap<i32, u32>,
}

impl Pool {
    fn create(device: i32, limit: u64, handle_types: u32, imported: Option<Pages>) -> Handle {
        let policies = [
            CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
            CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
            CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
        ];
        let state = State {
            reuse: policies.map(|policy| (policy, true.into())).into(),
            access: [(device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)].into(),
            ..State::default()
        };
        let state = Mutex::new(state);
        POOLS.add_with(|handle| Self { handle, device, limit, handle_types, imported, state })
    }

    pub fn count_freed(&self, size: u64) {
        lock(&self.state).used -= size;
    }

    fn try_allocate(self: &Arc<Self>, size: u64) -> Result<u64> {
        let mut state = lock(&self.state);
        if self.limit != 0 && size > self.limit.saturating_sub(state.used) {
            return Err(OUT_OF_MEMORY);
        }
        let address = runtime()?.memory().allocate(size, MemoryKind::Device)?;
        state.used += size;
        state.peak = state.peak.max(state.used);
        drop(state);
        Buffer::add_to_device(address, self.device, Source::Pool(self.clone()));
        Ok(address)
    }
}

fn pools_of(device: i32) -> Result<DevicePools> {
    device::check(device)?;
    Ok(*lock(&OF_DEVICE).entry(device).or_insert_with(|| {
        let default = Pool::create(device, 0, CU_MEM_HANDLE_TYPE_NONE, None);
        DevicePools { default, current: default }
    }))
}

/// Allocates for a node that will follow the nodes `after`, and returns its operation and the
/// address.
pub(crate) fn allocate_for_graph(
    size: u64,
    device: i32,
    graph: &rt::SharedGraph,
    after: &[rt::NodeId],
) -> Result<(rt::Op, u64)> {
    let memory = rt::GraphMemory::new(runtime()?, size, device, &graph.lock(), after)?;
    let address = memory.address();
    Buffer::add_to_device(address, device, Source::Graph(Arc::downgrade(&memory)));
    Ok((rt::Op::Alloc(memory), address))
}

/// The operation with which a graph frees what a graph allocated.
pub(crate) fn free_for_graph(address: u64) -> Result<rt::Op> {
    let memory = Buffer::at(address).and_then(|buffer| buffer.graph_memory());
    Ok(rt::Op::Free(memory.ok_or(INVALID_VALUE)?))
}

fn pinned_device(location: In<CUmemLocation>, kind: u32) -> Result<i32> {
    let is_pinned = kind == CU_MEM_ALLOCATION_TYPE_PINNED;
    device::at(location.get()?)?.filter(|_| is_pinned).ok_or(NOT_SUPPORTED)
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaMallocAsync)]
    #[per_thread(ptsz)]
    fn cuMemAllocAsync(address: Out<u64>, size: u64, stream: Handle) -> Status {
        let pool = pools_of(stream::find(stream)?.device)?.current;
        cuMemAllocFromPoolAsync(address, size, pool, stream)
    }

    #[runtime(cudaMallocFromPoolAsync)]
    #[per_thread(ptsz)]
    fn cuMemAllocFromPoolAsync(
        address: Out<u64>,
        size: u64,
        pool: Handle,
        stream: Handle,
    ) -> Status {
        let pool = POOLS.get(pool)?;
        require(pool.imported.is_none())?;
        let stream = stream::find(stream)?.inner.clone();
        stream.context().check()?;
        address.make(|| {
            if size == 0 {
                return Ok(0);
            }
            if let Some(rt::Position { capture, after }) = stream.capture() {
                let (op, address) = allocate_for_graph(size, pool.device, capture.graph(), &after)?;
                stream.submit(op)?;
                return Ok(address);
            }
            // What is yet to be freed may make room.
            let address = pool.try_allocate(size).or_else(|_| {
                stream.synchronize()?;
                pool.try_allocate(size)
            })?;
            stream.note_allocated(address);
            Ok(address)
        })
    }

    #[runtime(cudaFreeAsync)]
    #[per_thread(ptsz)]
    fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
        let stream = stream::find(stream)?.inner.clone();
        stream.context().check()?;
        if address == 0 {
            return Ok(());
        }
        if stream.capture().is_some() {
            return Ok(stream.submit(free_for_graph(address)?)?);
        }
        let freed = Buffer::take(address, &[MemoryKind::Device]).ok_or(INVALID_VALUE)?;
        stream.note_freed(address);
        stream.keep_alive(Arc::new(freed));
        Ok(())
    }

    #[runtime(cudaDeviceGetDefaultMemPool)]
    fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) -> Status {
        pool.set(pools_of(device)?.default)
    }

    #[runtime(cudaDeviceGetMemPool)]
    fn cuDeviceGetMemPool(pool: Out<Handle>, device: i32) -> Status {
        pool.set(pools_of(device)?.current)
    }

    #[runtime(cudaDeviceSetMemPool)]
    fn cuDeviceSetMemPool(device: i32, pool: Handle) -> Status {
        let default = pools_of(device)?.default;
        require(POOLS.get(pool)?.device == device)?;
        lock(&OF_DEVICE).insert(device, DevicePools { default, current: pool });
        Ok(())
    }

    #[runtime(cudaMemGetDefaultMemPool)]
    fn cuMemGetDefaultMemPool(pool: Out<Handle>, location: In<CUmemLocation>, kind: u32) -> Status {
        cuDeviceGetDefaultMemPool(pool, pinned_device(location, kind)?)
    }

    #[runtime(cudaMemGetMemPool)]
    fn cuMemGetMemPool(pool: Out<Handle>, location: In<CUmemLocation>, kind: u32) -> Status {
        cuDeviceGetMemPool(pool, pinned_device(location, kind)?)
    }

    #[runtime(cudaMemSetMemPool)]
    fn cuMemSetMemPool(location: In<CUmemLocation>, kind: u32, pool: Handle) -> Status {
        cuDeviceSetMemPool(pinned_device(location, kind)?, pool)
    }

    #[runtime(cudaMemPoolCreate)]
    fn cuMemPoolCreate(pool: Out<Handle>, properties: In<CUmemPoolProps>) -> Status {
        let properties = properties.get()?;
        let CUmemPoolProps { maxSize: limit, handleTypes: types, .. } = properties;
        pool.make(|| Ok(Pool::create(device_of(&properties)?, limit, types, None)))
    }

    #[runtime(cudaMemPoolExportToShareableHandle)]
    fn cuMemPoolExportToShareableHandle(
        descriptor: Out<i32>,
        pool: Handle,
        kind: u32,
        flags: u64,
    ) -> Status {
        mapping::export(descriptor, sharing::mirror()?, POOLS.get(pool)?.handle_types, kind, flags)
    }

    #[runtime(cudaMemPoolImportFromShareableHandle)]
    fn cuMemPoolImportFromShareableHandle(
        pool: Out<Handle>,
        descriptor: u64,
        kind: u32,
        flags: u64,
    ) -> Status {
        require(flags == 0)?;
        let pages = mapping::import(descriptor, kind)?;
        let device = context::current_unchecked().map_or(0, |context| context.device);
        pool.make(|| Ok(Pool::create(device, 0, CU_MEM_HANDLE_TYPE_NONE, Some(pages))))
    }

    #[runtime(cudaMemPoolExportPointer)]
    fn cuMemPoolExportPointer(out: Out<Ticket>, address: u64) -> Status {
        let buffer = Buffer::at(address).ok_or(INVALID_VALUE)?;
        let Source::Pool(pool) = &buffer.source else { return Err(INVALID_VALUE) };
        require(pool.handle_types != CU_MEM_HANDLE_TYPE_NONE)?;
        let allocation = runtime()?.memory().find(address).expect("a buffer is allocated");
        out.make(|| sharing::export(&allocation, Kind::PoolMemory))
    }

    #[runtime(cudaMemPoolImportPointer)]
    fn cuMemPoolImportPointer(out: Out<u64>, pool: Handle, ticket: In<Ticket>) -> Status {
        let pool = POOLS.get(pool)?;
        let pages = pool.imported.as_ref().ok_or(INVALID_VALUE)?;
        let ticket = ticket.get()?;
        ticket.check(Kind::PoolMemory)?;
        out.make(|| Ok(Buffer::add_imported(Imported::new(&ticket, pages)?, pool.device, None)))
    }

    #[runtime(cudaMemPoolDestroy)]
    fn cuMemPoolDestroy(pool: Handle) -> Status {
        let device = POOLS.get(pool)?.device;
        let DevicePools { default, current } = pools_of(device)?;
        require(pool != default)?;
        if pool == current {
            cuDeviceSetMemPool(device, default)?;
        }
        POOLS.remove(pool).map(drop)
    }

    // A pool holds nothing that is not in use.
    #[runtime(cudaMemPoolTrimTo)]
    fn cuMemPoolTrimTo(pool: Handle, _keep: u64) -> Status {
        POOLS.get(pool).map(drop)
    }

    #[runtime(cudaMemPoolGetAttribute)]
    fn cuMemPoolGetAttribute(pool: Handle, which: u32, value: Out<u64>) -> Status {
        let pool = POOLS.get(pool)?;
        let state = lock(&pool.state);
        match which {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => value.set(state.release_threshold),
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT | CU_MEMPOOL_ATTR_USED_MEM_CURRENT => {
                value.set(state.used)
            }
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH | CU_MEMPOOL_ATTR_USED_MEM_HIGH => {
                value.set(state.peak)
            }
            policy => value.cast().set(*state.reuse.get(&policy).ok_or(INVALID_VALUE)?),
        }
    }

    #[runtime(cudaMemPoolSetAttribute)]
    fn cuMemPoolSetAttribute(pool: Handle, which: u32, value: In<u64>) -> Status {
        let pool = POOLS.get(pool)?;
        let mut state = lock(&pool.state);
        match which {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => state.release_threshold = value.get()?,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH | CU_MEMPOOL_ATTR_USED_MEM_HIGH => {
                // A high-water mark can only be reset.
                require(value.get()? == 0)?;
                state.peak = state.used;
            }
            policy => *state.reuse.get_mut(&policy).ok_or(INVALID_VALUE)? = value.cast().get()?,
        }
        Ok(())
    }

    #[runtime(cudaMemPoolSetAccess)]
    fn cuMemPoolSetAccess(pool: Handle, accesses: In<CUmemAccessDesc>, count: usize) -> Status {
        let pool = POOLS.get(pool)?;
        for CUmemAccessDesc { location, flags } in accesses.to_vec(count)? {
            require(matches!(
                flags,
                CU_MEM_ACCESS_FLAGS_PROT_NONE | CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            ))?;
            lock(&pool.state).access.insert(device::at(location)?.ok_or(INVALID_VALUE)?, flags);
        }
        Ok(())
    }

    #[runtime(cudaMemPoolGetAccess)]
    fn cuMemPoolGetAccess(flags: Out<u32>, pool: Handle, location: In<CUmemLocation>) -> Status {
        let device = device::at(location.get()?)?.ok_or(INVALID_VALUE)?;
        let granted = lock(&POOLS.get(pool)?.state).access.get(&device).copied();
        flags.set(granted.unwrap_or(CU_MEM_ACCESS_FLAGS_PROT_NONE))
    }

    // Graphs hold nothing that is not in use either.
    #[runtime(cudaDeviceGetGraphMemAttribute)]
    fn cuDeviceGetGraphMemAttribute(device: i32, which: u32, value: Out<u64>) -> Status {
        device::check(device)?;
        let figures = runtime()?.graph_memory_use(device, |figures| *figures);
        value.set(match which {
            CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT | CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => {
                figures.current
            }
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH | CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => figures.peak,
            _ => return Err(INVALID_VALUE),
        })
    }

    #[runtime(cudaDeviceSetGraphMemAttribute)]
    fn cuDeviceSetGraphMemAttribute(device: i32, which: u32, value: In<u64>) -> Status {
        device::check(device)?;
        let peaks = [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH];
        require(peaks.contains(&which) && value.get()? == 0)?;
        runtime()?.graph_memory_use(device, |figures| figures.peak = figures.current);
        Ok(())
    }

    #[runtime(cudaDeviceGraphMemTrim)]
    fn cuDeviceGraphMemTrim(device: i32) -> Status {
        device::check(device)
    }
);
