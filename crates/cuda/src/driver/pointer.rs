//! Questions about an address.

use std::collections::BTreeMap;
use std::ops::Range;

use rt::MemoryKind;

use super::mapping::{self, Backing};
use super::memory::{Buffer, Source};
use super::{context, ipc};
use crate::abi::prelude::*;

/// The serial numbers, by address, of allocations with `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS` set.
static SYNCHRONOUS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

/// What is known of the memory at an address.
pub(crate) struct Facts {
    allocation: rt::Allocation,
    buffer: Option<Arc<Buffer>>,
    /// The mapped part of a reserved range that holds the address, or else the whole allocation.
    pub mapping: Range<u64>,
    pub kind: MemoryKind,
    pub device: i32,
}

impl Facts {
    pub fn of(address: u64) -> Option<Self> {
        let allocation = runtime().ok()?.memory().find(address)?;
        let buffer = Buffer::at(allocation.address);
        let (mapping, device) = match mapping::backing(address) {
            Backing::Unmapped => return None,
            Backing::Mapped(range, device) => (range, device),
            Backing::Ordinary => {
                (allocation.address..allocation.end(), buffer.as_ref().map(|buffer| buffer.device))
            }
        };
        // A variable or an array is taken to be on the current device.
        let current = || Some(context::find(context::current_handle()?).ok()?.device);
        let device = device.or_else(current).unwrap_or(0);
        Some(Self { allocation, buffer, mapping, kind: allocation.purpose, device })
    }

    /// Whether it is memory that the host does not read by itself, and so need not wait for.
    pub fn is_device_only(&self) -> bool {
        let is_synchronous = self.attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 0) != Some(0);
        !self.is_host() && !is_synchronous
    }

    /// The context that allocated it, if one did.
    pub fn context(&self) -> Option<Handle> {
        match self.buffer.as_ref()?.source {
            Source::Context(handle) => Some(handle),
            _ => None,
        }
    }

    pub fn is_host(&self) -> bool {
        matches!(self.kind, MemoryKind::Pinned | MemoryKind::Registered)
    }

    /// An attribute by `CUpointer_attribute`, or `None` where this memory has none.
    fn attribute(&self, which: u32, address: u64) -> Option<u64> {
        let allocation = &self.allocation;
        let source = self.buffer.as_ref().map(|buffer| &buffer.source);
        let managed = self.kind == MemoryKind::Managed;
        Some(match which {
            CU_POINTER_ATTRIBUTE_CONTEXT => match source {
                Some(Source::Context(handle)) => *handle,
                Some(_) => 0,
                None => context::current_handle().unwrap_or(0),
            },
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE if self.is_host() => CU_MEMORYTYPE_HOST.into(),
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => CU_MEMORYTYPE_DEVICE.into(),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER => address,
            CU_POINTER_ATTRIBUTE_HOST_POINTER => (self.is_host() || managed).then_some(address)?,
            CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => {
                let flagged = lock(&SYNCHRONOUS).get(&allocation.address).copied();
                (managed || flagged == Some(allocation.serial)).into()
            }
            CU_POINTER_ATTRIBUTE_BUFFER_ID | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => {
                allocation.serial
            }
            CU_POINTER_ATTRIBUTE_IS_MANAGED => managed.into(),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => self.device as u64,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => allocation.address,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => allocation.size,
            CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => self.mapping.start,
            CU_POINTER_ATTRIBUTE_MAPPING_SIZE => self.mapping.end - self.mapping.start,
            CU_POINTER_ATTRIBUTE_MAPPED => true.into(),
            CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE.into(),
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => match source {
                Some(Source::Pool(pool)) => pool.handle,
                _ => 0,
            },
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE => {
                ipc::exportable(address).is_some().into()
            }
            CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES => match source {
                Some(Source::Pool(pool)) => pool.handle_types.into(),
                _ => mapping::handle_types(address).into(),
            },
            // Ways of sharing it with other devices.
            _ => 0,
        })
    }
}

/// Stores an attribute, at the width that it has.
fn store(out: Out<u64>, which: u32, value: u64) -> Status {
    match which {
        CU_POINTER_ATTRIBUTE_CONTEXT
        | CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        | CU_POINTER_ATTRIBUTE_HOST_POINTER
        | CU_POINTER_ATTRIBUTE_BUFFER_ID
        | CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
        | CU_POINTER_ATTRIBUTE_RANGE_SIZE
        | CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES
        | CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        | CU_POINTER_ATTRIBUTE_MAPPING_SIZE
        | CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR
        | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => out.set(value),
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        | CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
        | CU_POINTER_ATTRIBUTE_IS_MANAGED
        | CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        | CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
        | CU_POINTER_ATTRIBUTE_MAPPED
        | CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
        | CU_POINTER_ATTRIBUTE_ACCESS_FLAGS
        | CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE => out.cast().set(value as u32),
        _ => Err(INVALID_VALUE),
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuPointerGetAttribute(value: Out<u64>, which: u32, address: u64) -> Status {
        let facts = Facts::of(address).ok_or(INVALID_VALUE)?;
        store(value, which, facts.attribute(which, address).ok_or(INVALID_VALUE)?)
    }

    fn cuPointerGetAttributes(
        count: u32,
        attributes: In<u32>,
        values: In<Out<u64>>,
        address: u64,
    ) -> Status {
        let facts = Facts::of(address);
        let values = values.to_vec(count as usize)?;
        for (which, out) in attributes.to_vec(count as usize)?.into_iter().zip(values) {
            let unknown = match which {
                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => CU_DEVICE_INVALID as u64,
                _ => 0,
            };
            let value = facts.as_ref().and_then(|facts| facts.attribute(which, address));
            store(out, which, value.unwrap_or(unknown))?;
        }
        Ok(())
    }

    fn cuPointerSetAttribute(value: In<u32>, which: u32, address: u64) -> Status {
        require(which == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)?;
        let allocation = Facts::of(address).ok_or(INVALID_VALUE)?.allocation;
        match value.get()? {
            0 => lock(&SYNCHRONOUS).remove(&allocation.address),
            _ => lock(&SYNCHRONOUS).insert(allocation.address, allocation.serial),
        };
        Ok(())
    }
);
