//! Stream-ordered allocation. Memory is allocated at once and freed when the stream gets there; a pool only counts it.

use std::collections::BTreeMap;

use rt::MemoryKind;

use super::memory::{self, Owner};
use super::{device, stream};
use crate::abi::prelude::*;

static POOLS: Table<Pool> = Table::new(INVALID_VALUE);
/// Each device's default pool and current pool.
static OF_DEVICE: Mutex<BTreeMap<i32, (Handle, Handle)>> = Mutex::new(BTreeMap::new());

const PINNED: u32 = 1;
const READ_WRITE: u32 = 3;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// The device, or `None` for the host.
    pub fn device(self) -> Result<Option<i32>> {
        match self.kind {
            1 => device::check(self.id).map(|()| Some(self.id)),
            2..=4 => Ok(None),
            _ => Err(INVALID_VALUE),
        }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub location: Location,
    pub flags: u32,
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Properties {
    kind: u32,
    shareable: u32,
    location: Location,
    _security: u64,
    limit: u64,
    _rest: [u64; 7],
}

impl Properties {
    pub fn device(&self) -> Result<i32> {
        require(self.kind == PINNED)?;
        self.location.device()?.filter(|_| self.shareable == 0).ok_or(NOT_SUPPORTED)
    }
}

pub(crate) struct Pool {
    pub handle: Handle,
    device: i32,
    /// The most bytes that it may hold, or 0.
    limit: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: u64,
    peak: u64,
    release_threshold: u64,
    reuse: [u32; 3],
    access: BTreeMap<i32, u32>,
}

impl Pool {
    fn create(device: i32, limit: u64) -> Handle {
        let state =
            State { reuse: [1; 3], access: [(device, READ_WRITE)].into(), ..State::default() };
        POOLS.add_with(|handle| Self { handle, device, limit, state: Mutex::new(state) })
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
        Ok(Owner { pool: Some(self.clone()), ..Owner::on_device(self.device) }.adopt(address))
    }
}

fn pools_of(device: i32) -> Result<(Handle, Handle)> {
    device::check(device)?;
    Ok(*lock(&OF_DEVICE).entry(device).or_insert_with(|| [Pool::create(device, 0); 2].into()))
}

/// Allocates for a graph, and returns the node's operation and the address.
pub(crate) fn allocate_for_graph(size: u64, device: i32) -> Result<(rt::Op, u64)> {
    let memory = rt::GraphMemory::new(runtime()?, size)?;
    let address = memory.address();
    Owner {
        graph: Arc::downgrade(&memory),
        graph_serial: memory::serial_at(address),
        ..Owner::on_device(device)
    }
    .adopt(address);
    Ok((rt::Op::Alloc(memory), address))
}

/// The operation with which a graph frees what a graph allocated.
pub(crate) fn free_for_graph(address: u64) -> Result<rt::Op> {
    memory::owner(address).and_then(|owner| owner.graph.upgrade()).ok_or(INVALID_VALUE)?.release();
    Ok(rt::Op::Free(address))
}

fn pinned_device(location: In<Location>, kind: u32) -> Result<i32> {
    location.get()?.device()?.filter(|_| kind == PINNED).ok_or(NOT_SUPPORTED)
}

api!(
    #[also(cudaMallocAsync)]
    #[per_thread(ptsz)]
    fn cuMemAllocAsync(address: Out<u64>, size: u64, stream: Handle) -> Status {
        cuMemAllocFromPoolAsync(address, size, pools_of(stream::find(stream)?.device)?.1, stream)
    }

    #[also(cudaMallocFromPoolAsync)]
    #[per_thread(ptsz)]
    fn cuMemAllocFromPoolAsync(
        address: Out<u64>,
        size: u64,
        pool: Handle,
        stream: Handle,
    ) -> Status {
        let (pool, stream) = (POOLS.get(pool)?, stream::find(stream)?.inner.clone());
        stream.context().check()?;
        address.make(|| match size {
            0 => Ok(0),
            _ if stream.capture().is_some() => {
                let (op, address) = allocate_for_graph(size, pool.device)?;
                stream.submit(op)?;
                Ok(address)
            }
            // What the stream is yet to free may make room.
            _ => pool.try_allocate(size).or_else(|_| {
                stream.synchronize()?;
                pool.try_allocate(size)
            }),
        })
    }

    #[also(cudaFreeAsync)]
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
        let owner = memory::disown(address, &[MemoryKind::Device]).ok_or(INVALID_VALUE)?;
        if !stream.has_work() {
            return owner.release(address);
        }
        Ok(stream.submit(rt::Op::Host(Arc::new(move |_: Option<&rt::Error>| {
            drop(owner.release(address))
        })))?)
    }

    #[also(cudaDeviceGetDefaultMemPool)]
    fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) -> Status {
        pool.set(pools_of(device)?.0)
    }

    #[also(cudaDeviceGetMemPool)]
    fn cuDeviceGetMemPool(pool: Out<Handle>, device: i32) -> Status {
        pool.set(pools_of(device)?.1)
    }

    #[also(cudaDeviceSetMemPool)]
    fn cuDeviceSetMemPool(device: i32, pool: Handle) -> Status {
        let default = pools_of(device)?.0;
        require(POOLS.get(pool)?.device == device)?;
        lock(&OF_DEVICE).insert(device, (default, pool));
        Ok(())
    }

    #[also(cudaMemGetDefaultMemPool)]
    fn cuMemGetDefaultMemPool(pool: Out<Handle>, location: In<Location>, kind: u32) -> Status {
        cuDeviceGetDefaultMemPool(pool, pinned_device(location, kind)?)
    }

    #[also(cudaMemGetMemPool)]
    fn cuMemGetMemPool(pool: Out<Handle>, location: In<Location>, kind: u32) -> Status {
        cuDeviceGetMemPool(pool, pinned_device(location, kind)?)
    }

    #[also(cudaMemSetMemPool)]
    fn cuMemSetMemPool(location: In<Location>, kind: u32, pool: Handle) -> Status {
        cuDeviceSetMemPool(pinned_device(location, kind)?, pool)
    }

    #[also(cudaMemPoolCreate)]
    fn cuMemPoolCreate(pool: Out<Handle>, properties: In<Properties>) -> Status {
        let properties = properties.get()?;
        pool.make(|| Ok(Pool::create(properties.device()?, properties.limit)))
    }

    #[also(cudaMemPoolDestroy)]
    fn cuMemPoolDestroy(pool: Handle) -> Status {
        let device = POOLS.get(pool)?.device;
        let (default, current) = pools_of(device)?;
        require(pool != default)?;
        if pool == current {
            cuDeviceSetMemPool(device, default)?;
        }
        POOLS.remove(pool).map(drop)
    }

    // A pool holds nothing that is not in use.
    #[also(cudaMemPoolTrimTo)]
    fn cuMemPoolTrimTo(pool: Handle, _keep: u64) -> Status {
        POOLS.get(pool).map(drop)
    }

    #[also(cudaMemPoolGetAttribute)]
    fn cuMemPoolGetAttribute(pool: Handle, which: u32, value: Out<u64>) -> Status {
        let pool = POOLS.get(pool)?;
        let state = lock(&pool.state);
        match which {
            1..=3 => value.cast().set(state.reuse[which as usize - 1]),
            4 => value.set(state.release_threshold),
            5 | 7 => value.set(state.used),
            6 | 8 => value.set(state.peak),
            _ => Err(INVALID_VALUE),
        }
    }

    #[also(cudaMemPoolSetAttribute)]
    fn cuMemPoolSetAttribute(pool: Handle, which: u32, value: In<u64>) -> Status {
        let pool = POOLS.get(pool)?;
        let mut state = lock(&pool.state);
        match which {
            1..=3 => state.reuse[which as usize - 1] = value.cast().get()?,
            4 => state.release_threshold = value.get()?,
            6 | 8 if value.get()? == 0 => state.peak = state.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    #[also(cudaMemPoolSetAccess)]
    fn cuMemPoolSetAccess(pool: Handle, accesses: In<Access>, count: usize) -> Status {
        let pool = POOLS.get(pool)?;
        for Access { location, flags } in accesses.to_vec(count)? {
            require(matches!(flags, 0 | READ_WRITE))?;
            lock(&pool.state).access.insert(location.device()?.ok_or(INVALID_VALUE)?, flags);
        }
        Ok(())
    }

    #[also(cudaMemPoolGetAccess)]
    fn cuMemPoolGetAccess(flags: Out<u32>, pool: Handle, location: In<Location>) -> Status {
        let device = location.get()?.device()?.ok_or(INVALID_VALUE)?;
        flags.set(lock(&POOLS.get(pool)?.state).access.get(&device).copied().unwrap_or(0))
    }

    #[also(cudaDeviceGraphMemTrim)]
    fn cuDeviceGraphMemTrim(device: i32) -> Status {
        device::check(device)
    }
);
