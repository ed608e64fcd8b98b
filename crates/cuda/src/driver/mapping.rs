//! Virtual address ranges: addresses reserved apart from the memory that is later mapped at them.
//!
//! A reserved range is part of device memory, where every address stays readable and writable. So access rights are
//! recorded but not enforced, and a kernel that strays into an unmapped part finds scratch pages.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pool::{Access, Location};
use crate::abi::prelude::*;
use crate::system::{self, Pages};

const GRANULE: u64 = 2 << 20;

static SPACE: Mutex<Space> = Mutex::new(Space {
    reserved: BTreeMap::new(),
    mapped: BTreeMap::new(),
    handles: BTreeMap::new(),
});

struct Space {
    /// From start to end.
    reserved: BTreeMap<u64, u64>,
    mapped: BTreeMap<u64, Mapping>,
    /// The memory that the program holds a handle to, and how many times.
    handles: BTreeMap<Handle, (Arc<Physical>, u32)>,
}

struct Mapping {
    end: u64,
    memory: Arc<Physical>,
    /// By device, or `None` for the host.
    access: BTreeMap<Option<i32>, u32>,
}

struct Physical {
    handle: Handle,
    pages: Pages,
    size: u64,
    properties: Properties,
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Properties {
    kind: u32,
    shareable: u32,
    location: Location,
    _rest: [u64; 2],
}

fn granules(address: u64, size: u64) -> Result<Range<u64>> {
    require(size != 0 && (address | size).is_multiple_of(GRANULE))?;
    Ok(address..address.checked_add(size).ok_or(INVALID_VALUE)?)
}

impl Space {
    /// The starts of the mappings that make up exactly `range`.
    fn tiling(&self, range: Range<u64>) -> Result<Vec<u64>> {
        let (mut starts, mut next) = (Vec::new(), range.start);
        while next < range.end {
            starts.push(next);
            next = self.mapped.get(&next).ok_or(INVALID_VALUE)?.end;
        }
        require(next == range.end).map(|()| starts)
    }

    /// The last mapping that has a part in `range`.
    fn within(&self, range: Range<u64>) -> Option<&Mapping> {
        self.mapped
            .range(..range.end)
            .next_back()
            .map(|(_, mapping)| mapping)
            .filter(|mapping| mapping.end > range.start)
    }

    fn is_reserved(&self, range: Range<u64>) -> bool {
        self.reserved.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }
}

api!(
    fn cuMemGetAllocationGranularity(
        granularity: Out<u64>,
        properties: In<Properties>,
        option: u32,
    ) -> Status {
        properties.get()?.location.device()?;
        require(option <= 1)?;
        granularity.set(GRANULE)
    }

    // The hint is not followed, which the API allows.
    fn cuMemAddressReserve(
        address: Out<u64>,
        size: u64,
        alignment: u64,
        _hint: u64,
        flags: u64,
    ) -> Status {
        require(flags == 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        granules(0, size)?;
        address.make(|| {
            let start = runtime()?.memory().reserve(size, alignment.max(GRANULE))?;
            lock(&SPACE).reserved.insert(start, start + size);
            Ok(start)
        })
    }

    fn cuMemAddressFree(address: u64, size: u64) -> Status {
        let (range, mut space) = (granules(address, size)?, lock(&SPACE));
        require(space.reserved.get(&address) == Some(&range.end) && space.within(range).is_none())?;
        space.reserved.remove(&address);
        runtime()?.memory().free(address)?;
        Ok(())
    }

    fn cuMemCreate(out: Out<Handle>, size: u64, properties: In<Properties>, flags: u64) -> Status {
        let properties = properties.get()?;
        require(flags == 0 && properties.kind == 1)?;
        granules(0, size)?;
        properties.location.device()?;
        if properties.shareable != 0 {
            return Err(NOT_SUPPORTED);
        }
        if size > runtime()?.memory().available() {
            return Err(OUT_OF_MEMORY);
        }
        out.make(|| {
            let (handle, pages) =
                (crate::abi::handle::fresh(), Pages::new(size).map_err(|_| OUT_OF_MEMORY)?);
            lock(&SPACE)
                .handles
                .insert(handle, (Arc::new(Physical { handle, pages, size, properties }), 1));
            Ok(handle)
        })
    }

    fn cuMemRelease(handle: Handle) -> Status {
        let mut space = lock(&SPACE);
        let (_, references) = space.handles.get_mut(&handle).ok_or(INVALID_VALUE)?;
        *references -= 1;
        if *references == 0 {
            space.handles.remove(&handle);
        }
        Ok(())
    }

    fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) -> Status {
        let mut space = lock(&SPACE);
        let memory =
            space.within(address..address.saturating_add(1)).ok_or(INVALID_VALUE)?.memory.clone();
        handle.set(memory.handle)?;
        space.handles.entry(memory.handle).or_insert((memory, 0)).1 += 1;
        Ok(())
    }

    fn cuMemGetAllocationPropertiesFromHandle(
        properties: Out<Properties>,
        handle: Handle,
    ) -> Status {
        properties.set(lock(&SPACE).handles.get(&handle).ok_or(INVALID_VALUE)?.0.properties)
    }

    fn cuMemMap(address: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> Status {
        let (range, mut space) = (granules(address, size)?, lock(&SPACE));
        let memory = space.handles.get(&handle).ok_or(INVALID_VALUE)?.0.clone();
        require(offset == 0 && flags == 0 && size <= memory.size)?;
        require(space.is_reserved(range.clone()) && space.within(range.clone()).is_none())?;
        // SAFETY: the range is whole granules of a reservation, and the pages are long enough.
        unsafe { system::replace(range.clone(), Some(&memory.pages)) }
            .map_err(|_| OUT_OF_MEMORY)?;
        // Another mapping of these pages may have filled them.
        runtime()?.memory().note_written(address, size);
        space.mapped.insert(address, Mapping { end: range.end, memory, access: BTreeMap::new() });
        Ok(())
    }

    fn cuMemUnmap(address: u64, size: u64) -> Status {
        let range = granules(address, size)?;
        runtime()?.finish();
        let mut space = lock(&SPACE);
        let starts = space.tiling(range.clone())?;
        // SAFETY: the range is made of our own mappings.
        unsafe { system::replace(range, None) }.map_err(|_| OUT_OF_MEMORY)?;
        starts.iter().for_each(|start| drop(space.mapped.remove(start)));
        Ok(())
    }

    fn cuMemSetAccess(address: u64, size: u64, accesses: In<Access>, count: usize) -> Status {
        let mut space = lock(&SPACE);
        let starts = space.tiling(granules(address, size)?)?;
        for Access { location, flags } in accesses.to_vec(count)? {
            require(matches!(flags, 0 | 1 | 3))?;
            let device = location.device()?;
            for start in &starts {
                space
                    .mapped
                    .entry(*start)
                    .and_modify(|mapping| _ = mapping.access.insert(device, flags));
            }
        }
        Ok(())
    }

    fn cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: u64) -> Status {
        let space = lock(&SPACE);
        let mapping = space.within(address..address.saturating_add(1)).ok_or(INVALID_VALUE)?;
        flags.set(mapping.access.get(&location.get()?.device()?).copied().unwrap_or(0).into())
    }
);
