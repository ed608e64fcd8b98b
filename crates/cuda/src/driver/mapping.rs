//! Virtual address ranges: addresses reserved apart from the memory that is later mapped at them.
//!
//! A reserved range is part of device memory, where every address stays readable and writable. So
//! access rights are recorded but not enforced, and a kernel that strays into an unmapped part
//! finds scratch pages.

use std::collections::BTreeMap;
use std::ops::Range;

use super::device;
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
    handles: BTreeMap<Handle, Held>,
}

/// Memory that the program holds a handle to. It lasts while it is either held or mapped.
struct Held {
    memory: Arc<Physical>,
    references: u32,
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
    /// `None` for the host.
    device: Option<i32>,
    properties: CUmemAllocationProp,
}

fn granules(address: u64, size: u64) -> Result<Range<u64>> {
    require(size != 0 && (address | size).is_multiple_of(GRANULE))?;
    Ok(address..address.checked_add(size).ok_or(INVALID_VALUE)?)
}

/// Checks the kinds of handle by which memory is to be shared. Only file descriptors are served.
pub(crate) fn check_handle_types(types: u32) -> Status {
    if types & !CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR == 0 { Ok(()) } else { Err(NOT_SUPPORTED) }
}

/// Gives the program a descriptor of `pages`, which were made for the handle types `allowed`.
pub(crate) fn export(out: Out<i32>, pages: &Pages, allowed: u32, kind: u32, flags: u64) -> Status {
    require(flags == 0 && kind == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && allowed & kind != 0)?;
    out.make(|| pages.duplicate().map_err(|error| OPERATING_SYSTEM.hint(error.to_string())))
}

/// The pages of a descriptor, which the API passes as a pointer.
pub(crate) fn import(descriptor: u64, kind: u32) -> Result<Pages> {
    check_handle_types(kind)?;
    require(kind != CU_MEM_HANDLE_TYPE_NONE)?;
    Pages::of_descriptor(descriptor as i32).map_err(|error| INVALID_VALUE.hint(error.to_string()))
}

fn hold(pages: Pages, size: u64, properties: CUmemAllocationProp) -> Result<Handle> {
    let device = device::at(properties.location)?;
    let handle = crate::abi::handle::fresh();
    let memory = Arc::new(Physical { handle, pages, size, device, properties });
    lock(&SPACE).handles.insert(handle, Held { memory, references: 1 });
    Ok(handle)
}

impl Space {
    /// The starts of the mappings that make up exactly `range`.
    fn tiling(&self, range: Range<u64>) -> Result<Vec<u64>> {
        let mut starts = Vec::new();
        let mut next = range.start;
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

    /// The mapping that holds an address.
    fn at(&self, address: u64) -> Option<&Mapping> {
        self.within(address..address.saturating_add(1))
    }

    fn is_reserved(&self, range: Range<u64>) -> bool {
        self.reserved.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }
}

/// What stands behind an address.
pub(crate) enum Backing {
    /// It is in no reserved range.
    Ordinary,
    Unmapped,
    /// With the mapping's addresses, and its device, or `None` for the host.
    Mapped(Range<u64>, Option<i32>),
}

pub(crate) fn backing(address: u64) -> Backing {
    let space = lock(&SPACE);
    if !space.is_reserved(address..address.saturating_add(1)) {
        return Backing::Ordinary;
    }
    match space.mapped.range(..=address).next_back().filter(|(_, mapping)| address < mapping.end) {
        Some((&start, mapping)) => Backing::Mapped(start..mapping.end, mapping.memory.device),
        None => Backing::Unmapped,
    }
}

/// The kinds of handle by which the memory that is mapped at an address may be shared.
pub(crate) fn handle_types(address: u64) -> u32 {
    let space = lock(&SPACE);
    let mapping = space.at(address);
    mapping.map_or(CU_MEM_HANDLE_TYPE_NONE, |it| it.memory.properties.requestedHandleTypes)
}

/// Fails if a range starts in a reserved one, and any of it is not mapped.
pub(crate) fn check_mapped(range: Range<u64>) -> Status {
    let mut next = range.start;
    while next < range.end {
        match backing(next) {
            Backing::Ordinary => break,
            Backing::Unmapped => return Err(INVALID_VALUE),
            Backing::Mapped(mapping, _) => next = mapping.end,
        }
    }
    Ok(())
}

api!(
    const FAMILY: Family = Family::Driver;

    fn cuMemGetAllocationGranularity(
        granularity: Out<u64>,
        properties: In<CUmemAllocationProp>,
        option: u32,
    ) -> Status {
        device::at(properties.get()?.location)?;
        require(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)?;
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
        let range = granules(address, size)?;
        let mut space = lock(&SPACE);
        require(space.reserved.get(&address) == Some(&range.end) && space.within(range).is_none())?;
        space.reserved.remove(&address);
        runtime()?.memory().free(address)?;
        Ok(())
    }

    fn cuMemCreate(
        out: Out<Handle>,
        size: u64,
        properties: In<CUmemAllocationProp>,
        flags: u64,
    ) -> Status {
        let properties = properties.get()?;
        require(flags == 0 && properties.r#type == CU_MEM_ALLOCATION_TYPE_PINNED)?;
        granules(0, size)?;
        check_handle_types(properties.requestedHandleTypes)?;
        if size > runtime()?.memory().available() {
            return Err(OUT_OF_MEMORY);
        }
        out.make(|| hold(Pages::new(size).map_err(|_| OUT_OF_MEMORY)?, size, properties))
    }

    fn cuMemExportToShareableHandle(
        descriptor: Out<i32>,
        handle: Handle,
        kind: u32,
        flags: u64,
    ) -> Status {
        let memory = lock(&SPACE).handles.get(&handle).ok_or(INVALID_VALUE)?.memory.clone();
        export(descriptor, &memory.pages, memory.properties.requestedHandleTypes, kind, flags)
    }

    // A descriptor does not say which device it came from, so the memory is the current one's.
    fn cuMemImportFromShareableHandle(out: Out<Handle>, descriptor: u64, kind: u32) -> Status {
        let pages = import(descriptor, kind)?;
        let size = pages.size().map_err(|_| INVALID_VALUE)?;
        let id = super::context::current_unchecked().map_or(0, |context| context.device);
        let properties = CUmemAllocationProp {
            r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: kind,
            location: CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id },
            ..Default::default()
        };
        out.make(|| hold(pages, size, properties))
    }

    fn cuMemRelease(handle: Handle) -> Status {
        let mut space = lock(&SPACE);
        let Held { references, .. } = space.handles.get_mut(&handle).ok_or(INVALID_VALUE)?;
        *references -= 1;
        if *references == 0 {
            space.handles.remove(&handle);
        }
        Ok(())
    }

    fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) -> Status {
        let mut space = lock(&SPACE);
        let memory = space.at(address).ok_or(INVALID_VALUE)?.memory.clone();
        handle.set(memory.handle)?;
        // The program may have released its last reference while the memory stayed mapped.
        let held = space.handles.entry(memory.handle).or_insert(Held { memory, references: 0 });
        held.references += 1;
        Ok(())
    }

    fn cuMemGetAllocationPropertiesFromHandle(
        properties: Out<CUmemAllocationProp>,
        handle: Handle,
    ) -> Status {
        properties.set(lock(&SPACE).handles.get(&handle).ok_or(INVALID_VALUE)?.memory.properties)
    }

    fn cuMemMap(address: u64, size: u64, offset: u64, handle: Handle, flags: u64) -> Status {
        let range = granules(address, size)?;
        let mut space = lock(&SPACE);
        let memory = space.handles.get(&handle).ok_or(INVALID_VALUE)?.memory.clone();
        require(offset == 0 && flags == 0 && size <= memory.size)?;
        require(space.is_reserved(range.clone()) && space.within(range.clone()).is_none())?;
        // SAFETY: the range is whole granules of a reservation, and the pages are long enough.
        unsafe { system::replace(range.clone(), Some((&memory.pages, 0))) }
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
        for start in starts {
            space.mapped.remove(&start);
        }
        Ok(())
    }

    fn cuMemSetAccess(
        address: u64,
        size: u64,
        accesses: In<CUmemAccessDesc>,
        count: usize,
    ) -> Status {
        let mut space = lock(&SPACE);
        let starts = space.tiling(granules(address, size)?)?;
        for CUmemAccessDesc { location, flags } in accesses.to_vec(count)? {
            require(matches!(
                flags,
                CU_MEM_ACCESS_FLAGS_PROT_NONE
                    | CU_MEM_ACCESS_FLAGS_PROT_READ
                    | CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            ))?;
            let device = device::at(location)?;
            for start in &starts {
                let mapping = space.mapped.get_mut(start).expect("a tiling is made of mappings");
                mapping.access.insert(device, flags);
            }
        }
        Ok(())
    }

    fn cuMemGetAccess(flags: Out<u64>, location: In<CUmemLocation>, address: u64) -> Status {
        let space = lock(&SPACE);
        let mapping = space.at(address).ok_or(INVALID_VALUE)?;
        let granted = mapping.access.get(&device::at(location.get()?)?).copied();
        flags.set(granted.unwrap_or(CU_MEM_ACCESS_FLAGS_PROT_NONE).into())
    }
);
