//! Questions about an address, and hints about managed memory, which has nowhere else to move to.

use std::collections::BTreeSet;
use std::ops::Range;

use rt::MemoryKind;

use super::pool::Location;
use super::{context, device, memory, stream};
use crate::abi::prelude::*;

/// The allocations for which the program has set `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`.
static SYNCHRONOUS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

const SYNC_MEMOPS: u32 = 6;
const DEVICE_ORDINAL: u32 = 9;
/// The device of memory that has none.
pub(crate) const NO_DEVICE_ID: i32 = -2;

pub(crate) fn forget(range: Range<u64>) {
    lock(&SYNCHRONOUS).remove(&range.start);
}

/// What is known of the memory at an address.
pub(crate) struct Facts {
    allocation: rt::Allocation,
    owner: Option<memory::Owner>,
    pub kind: MemoryKind,
    pub device: i32,
}

impl Facts {
    pub fn of(address: u64) -> Option<Self> {
        let allocation = runtime().ok()?.memory().find(address)?;
        let owner = memory::owner(allocation.address);
        let current = || {
            context::current_handle()
                .and_then(|handle| context::find(handle).ok())
                .map(|c| c.device)
        };
        let device = owner.as_ref().map(|owner| owner.device).or_else(current).unwrap_or(0);
        Some(Self { allocation, owner, kind: allocation.purpose, device })
    }

    pub fn is_host(&self) -> bool {
        matches!(self.kind, MemoryKind::Pinned | MemoryKind::Registered)
    }

    /// An attribute by `CUpointer_attribute`, or `None` where this memory has none.
    fn attribute(&self, which: u32, address: u64) -> Option<u64> {
        let (owner, managed) = (self.owner.as_ref(), self.kind == MemoryKind::Managed);
        Some(match which {
            1 => owner
                .map_or(context::current_handle(), |owner| owner.context.map(|(handle, _)| handle))
                .unwrap_or(0),
            // The type of memory.
            2 => 2 - u64::from(self.is_host()),
            // Its address for the device, and for the host.
            3 => address,
            4 => (self.is_host() || managed).then_some(address)?,
            SYNC_MEMOPS => {
                (managed || lock(&SYNCHRONOUS).contains(&self.allocation.address)).into()
            }
            // The buffer's and the block's id.
            7 | 20 => self.allocation.serial,
            8 => managed.into(),
            DEVICE_ORDINAL => self.device as u64,
            11 | 19 => self.allocation.address,
            12 | 18 => self.allocation.size,
            // It is mapped, to read and write.
            13 => 1,
            16 => 3,
            17 => owner.and_then(|owner| owner.pool.as_ref()).map_or(0, |pool| pool.handle),
            // Ways of sharing it with other processes and devices.
            _ => 0,
        })
    }
}

fn store(out: Out<u64>, which: u32, value: u64) -> Status {
    match which {
        1 | 3 | 4 | 7 | 11 | 12 | 14 | 17..=20 => out.set(value),
        2 | SYNC_MEMOPS | 8..=10 | 13 | 15 | 16 | 21 => out.cast().set(value as u32),
        _ => Err(INVALID_VALUE),
    }
}

fn check_managed(address: u64, size: u64) -> Status {
    let allocation = runtime()?.memory().find(address).ok_or(INVALID_VALUE)?;
    // Managed variables lie among their module's others.
    require(
        matches!(allocation.purpose, MemoryKind::Managed | MemoryKind::Module)
            && size <= allocation.end() - address,
    )
}

/// Checks a device's number, which may be -1 for the host.
fn check_place(device: i32) -> Status {
    if device == -1 { Ok(()) } else { device::check(device) }
}

api!(
    fn cuPointerGetAttribute(value: Out<u64>, which: u32, address: u64) -> Status {
        store(
            value,
            which,
            Facts::of(address)
                .and_then(|facts| facts.attribute(which, address))
                .ok_or(INVALID_VALUE)?,
        )
    }

    fn cuPointerGetAttributes(
        count: u32,
        attributes: In<u32>,
        values: In<Out<u64>>,
        address: u64,
    ) -> Status {
        let facts = Facts::of(address);
        for (index, which) in attributes.to_vec(count as usize)?.into_iter().enumerate() {
            let unknown = if which == DEVICE_ORDINAL { NO_DEVICE_ID as u64 } else { 0 };
            let value = facts.as_ref().and_then(|facts| facts.attribute(which, address));
            store(values.at(index)?, which, value.unwrap_or(unknown))?;
        }
        Ok(())
    }

    // Copies that are not `Async` always finish before they return, so the flag is only remembered.
    fn cuPointerSetAttribute(value: In<u32>, which: u32, address: u64) -> Status {
        require(which == SYNC_MEMOPS)?;
        let start = Facts::of(address).ok_or(INVALID_VALUE)?.allocation.address;
        match value.get()? {
            0 => lock(&SYNCHRONOUS).remove(&start),
            _ => lock(&SYNCHRONOUS).insert(start),
        };
        Ok(())
    }

    #[per_thread(ptsz)]
    fn cuMemPrefetchAsync(address: u64, size: u64, device: i32, stream: Handle) -> Status {
        check_place(device)?;
        stream::find(stream)?.inner.context().check()?;
        check_managed(address, size)
    }

    #[also(cudaMemPrefetchAsync)]
    #[per_thread(ptsz)]
    fn cuMemPrefetchAsync_v2(
        address: u64,
        size: u64,
        location: Location,
        flags: u32,
        stream: Handle,
    ) -> Status {
        require(flags == 0)?;
        cuMemPrefetchAsync(address, size, location.device()?.unwrap_or(-1), stream)
    }

    fn cuMemAdvise(address: u64, size: u64, advice: u32, device: i32) -> Status {
        require((1..=6).contains(&advice))?;
        // Only a preferred place and an accessor name a device.
        if matches!(advice, 3 | 5 | 6) {
            check_place(device)?;
        }
        check_managed(address, size)
    }

    #[also(cudaMemAdvise)]
    fn cuMemAdvise_v2(address: u64, size: u64, advice: u32, location: Location) -> Status {
        cuMemAdvise(
            address,
            size,
            advice,
            location.device().map_or(NO_DEVICE_ID, |device| device.unwrap_or(-1)),
        )
    }

    #[also(cudaStreamAttachMemAsync)]
    #[per_thread(ptsz)]
    fn cuStreamAttachMemAsync(stream: Handle, address: u64, size: u64, flags: u32) -> Status {
        require(matches!(flags, 1 | 2 | 4))?;
        stream::find(stream)?;
        check_managed(address, size)
    }
);
