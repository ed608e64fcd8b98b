//! Allocating and freeing: device, pinned, managed and registered memory. All of it is the host's, under one address.

use std::collections::BTreeMap;
use std::sync::Weak;

use rt::MemoryKind;

use super::attribute::TEXTURE_ALIGNMENT;
use super::context::{self, Context};
use super::pool::Pool;
use crate::abi::prelude::*;
use crate::system;

/// What the program allocated or registered, by first address. Variables and arrays are not here: it cannot free them.
static OWNERS: Mutex<BTreeMap<u64, Owner>> = Mutex::new(BTreeMap::new());

const DEVICE_MAP: u32 = 2;

#[derive(Clone)]
pub(crate) struct Owner {
    pub kind: MemoryKind,
    /// The context's handle and id. Memory from a pool or a graph has none, and outlives contexts.
    pub context: Option<(Handle, u64)>,
    pub device: i32,
    pub flags: u32,
    pub pool: Option<Arc<Pool>>,
    pub graph: Weak<rt::GraphMemory>,
    /// The number of an allocation that a graph made, and may free without a word.
    pub graph_serial: Option<u64>,
}

impl Owner {
    pub fn on_device(device: i32) -> Self {
        Self {
            kind: MemoryKind::Device,
            context: None,
            device,
            flags: 0,
            pool: None,
            graph: Weak::new(),
            graph_serial: None,
        }
    }

    fn new(context: &Context, kind: MemoryKind, flags: u32) -> Self {
        Self {
            kind,
            flags,
            context: Some((context.handle, context.id())),
            ..Self::on_device(context.device)
        }
    }

    pub fn adopt(self, address: u64) -> u64 {
        lock(&OWNERS).insert(address, self);
        address
    }

    fn is_current(&self, address: u64) -> bool {
        self.graph_serial.is_none_or(|serial| Some(serial) == serial_at(address))
    }

    /// Gives the memory back. No work may still use it.
    pub fn release(&self, address: u64) -> Status {
        let memory = runtime()?.memory();
        if let Some(graph) = self.graph.upgrade() {
            graph.release();
        } else if self.kind == MemoryKind::Registered {
            memory.unregister(address)?;
        } else {
            let size = memory.free(address)?.size;
            self.pool.iter().for_each(|pool| pool.count_freed(size));
            super::pointer::forget(address..address + size);
        }
        Ok(())
    }
}

pub(crate) fn serial_at(address: u64) -> Option<u64> {
    Some(runtime().ok()?.memory().find(address)?.serial)
}

pub(crate) fn owner(address: u64) -> Option<Owner> {
    lock(&OWNERS).get(&address).filter(|owner| owner.is_current(address)).cloned()
}

/// Takes the allocation at `address` off the books, if it is of one of the kinds.
pub(crate) fn disown(address: u64, kinds: &[MemoryKind]) -> Option<Owner> {
    let mut owners = lock(&OWNERS);
    let owner = owners
        .get(&address)
        .filter(|owner| kinds.contains(&owner.kind) && owner.is_current(address))?
        .clone();
    // A graph's memory comes back under the same address at each launch.
    if owner.graph.strong_count() == 0 {
        owners.remove(&address);
    }
    Some(owner)
}

pub(crate) fn forget_context(context: &Context) {
    let owned = |owner: &Owner| owner.context.is_some_and(|(_, id)| id == context.id());
    let mut owners = lock(&OWNERS);
    let (gone, kept): (BTreeMap<_, _>, _) =
        std::mem::take(&mut *owners).into_iter().partition(|(_, owner)| owned(owner));
    *owners = kept;
    drop(owners);
    if let Some(monitor) = context.inner.runtime().monitor() {
        monitor.find_leaks(|address| gone.contains_key(&address));
    }
    for (address, owner) in gone {
        // The books and the allocator agree, so this cannot fail.
        let _ = owner.release(address);
    }
}

fn allocate(size: u64, kind: MemoryKind, flags: u32) -> Result<u64> {
    let context = context::current()?;
    super::capture::forbid()?;
    // The runtime API, and the host's allocations in both, answer a request for nothing with null.
    if size == 0 {
        return require(crate::abi::call::manners().runtime_api || kind == MemoryKind::Pinned)
            .map(|()| 0);
    }
    Ok(Owner::new(&context, kind, flags).adopt(context.inner.alloc(size, kind)?))
}

/// Frees after the context's work, as NVIDIA's driver does. After a fault the memory still goes.
fn free(address: u64, kinds: &[MemoryKind], missing: Failure) -> Status {
    let context = context::current_unchecked();
    if address == 0 {
        return Ok(context.map_or(Ok(()), |context| context.inner.check())?);
    }
    if context.as_ref().is_err_and(|failure| failure.code == CONTEXT_IS_DESTROYED.code)
        && owner(address).is_none()
    {
        return Err(CONTEXT_IS_DESTROYED);
    }
    super::capture::forbid()?;
    let owner = disown(address, kinds).ok_or(missing)?;
    let home = owner.context.map_or(context, |(handle, _)| context::CONTEXTS.get(handle));
    match &home {
        // Any context may be using the host's own memory, which the program is about to unmap.
        _ if owner.kind == MemoryKind::Registered => runtime()?.finish(),
        Ok(home) => home.inner.finish(),
        Err(_) => {}
    }
    owner.release(address)?;
    Ok(home.map_or(Ok(()), |home| home.inner.check())?)
}

fn is_ours(address: u64) -> Result<bool> {
    Ok(runtime()?.memory().reserved().contains(&address))
}

/// The flags of the pinned or registered memory that holds `address`.
fn host_flags(address: u64) -> Result<u32> {
    context::current()?;
    let owner = runtime()?.memory().find(address).and_then(|allocation| owner(allocation.address));
    Ok(owner.filter(|owner| owner.kind != MemoryKind::Device).ok_or(INVALID_VALUE)?.flags)
}

pub(crate) fn allocate_pitched(width: u64, rows: u64) -> Result<(u64, u64)> {
    let pitch = width.checked_next_multiple_of(TEXTURE_ALIGNMENT.into()).ok_or(INVALID_VALUE)?;
    Ok((allocate(pitch.saturating_mul(rows), MemoryKind::Device, 0)?, pitch))
}

api!(
    #[also(cudaMemGetInfo)]
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
        context::current()?;
        free.offer(runtime()?.memory().available());
        total.offer(runtime()?.memory().capacity());
        Ok(())
    }

    #[also(cudaMalloc)]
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
        cudaMallocPitch(address, pitch, width, height)
    }

    fn cudaMallocPitch(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Status {
        require(!address.is_null() && !pitch.is_null())?;
        let made = allocate_pitched(width, height)?;
        address.set(made.0).and(pitch.set(made.1))
    }

    #[also(cudaMallocManaged)]
    fn cuMemAllocManaged(address: Out<u64>, size: u64, flags: u32) -> Status {
        require(matches!(flags, 1 | 2))?;
        address.make(|| allocate(size, MemoryKind::Managed, 0))
    }

    #[also(cudaFree)]
    fn cuMemFree_v2(address: u64) -> Status {
        free(address, &[MemoryKind::Device, MemoryKind::Managed], INVALID_VALUE)
    }

    #[also(cudaMallocHost)]
    fn cuMemAllocHost_v2(address: Out<u64>, size: u64) -> Status {
        cuMemHostAlloc(address, size, 0)
    }

    #[also(cudaHostAlloc)]
    fn cuMemHostAlloc(address: Out<u64>, size: u64, flags: u32) -> Status {
        require(flags < 8)?;
        address.make(|| allocate(size, MemoryKind::Pinned, flags | DEVICE_MAP))
    }

    #[also(cudaFreeHost)]
    fn cuMemFreeHost(address: u64) -> Status {
        free(address, &[MemoryKind::Pinned], INVALID_VALUE)
    }

    #[also(cuMemHostRegister, cudaHostRegister)]
    fn cuMemHostRegister_v2(address: u64, size: u64, flags: u32) -> Status {
        let context = context::current()?;
        require(flags < 16 && size != 0 && !is_ours(address)?)?;
        // Another device's memory, or memory that a kernel must not write.
        if flags & (4 | 8) != 0 {
            return Err(NOT_SUPPORTED);
        }
        require(address.checked_add(size).is_some_and(|end| system::is_writable(address..end)))?;
        // SAFETY: the range is writable now, and the API has the program keep it so until it is unregistered.
        unsafe { runtime()?.memory().register(address, size) }?;
        Owner::new(&context, MemoryKind::Registered, flags | DEVICE_MAP).adopt(address);
        Ok(())
    }

    #[also(cudaHostUnregister)]
    fn cuMemHostUnregister(address: u64) -> Status {
        require(address != 0 && !is_ours(address)?)?;
        free(address, &[MemoryKind::Registered], HOST_MEMORY_NOT_REGISTERED)
    }

    #[also(cudaHostGetDevicePointer)]
    fn cuMemHostGetDevicePointer_v2(device: Out<u64>, host: u64, flags: u32) -> Status {
        require(flags == 0)?;
        host_flags(host)?;
        device.set(host)
    }

    #[also(cudaHostGetFlags)]
    fn cuMemHostGetFlags(flags: Out<u32>, host: u64) -> Status {
        flags.set(host_flags(host)?)
    }

    fn cuMemGetAddressRange_v2(base: Out<u64>, size: Out<u64>, address: u64) -> Status {
        context::current()?;
        let allocation = runtime()?.memory().find(address).ok_or(NOT_FOUND)?;
        base.offer(allocation.address);
        size.offer(allocation.size);
        Ok(())
    }
);
