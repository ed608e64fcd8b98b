//! Advice about managed memory, and prefetching it. It has nowhere else to move to, so both are
//! only remembered, to be read back.

use std::collections::BTreeMap;
use std::ops::Range;

use rt::MemoryKind;

use super::{device, stream};
use crate::abi::prelude::*;

/// Advice applies to whole pages of this size.
const PAGE: u64 = 4096;

/// By the address of each allocation that has had advice.
static ADVISED: Mutex<BTreeMap<u64, Advised>> = Mutex::new(BTreeMap::new());

struct Advised {
    /// Tells the allocation from others that have had its address.
    serial: u64,
    /// What holds from each offset up to the next. The first is 0.
    runs: BTreeMap<u64, Advice>,
}

/// Places are devices' numbers, or `CU_DEVICE_CPU`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Advice {
    read_mostly: bool,
    preferred: Option<i32>,
    prefetched: Option<i32>,
    /// The host is bit 0, and device 0 is bit 1.
    accessed_by: u128,
}

fn bit_of(place: i32) -> u128 {
    1 << (place - CU_DEVICE_CPU)
}

/// The managed allocation that holds a range, and the offsets in it of the range's whole pages.
fn pages(address: u64, size: u64) -> Result<(rt::Allocation, Range<u64>)> {
    let allocation = runtime()?.memory().find(address).ok_or(INVALID_VALUE)?;
    require(allocation.purpose == MemoryKind::Managed && size <= allocation.end() - address)?;
    // Pages count from the allocation's start, which on a GPU is that of a page.
    let offset = address - allocation.address;
    Ok((allocation, offset / PAGE * PAGE..(offset + size).next_multiple_of(PAGE)))
}

fn change(address: u64, size: u64, edit: impl Fn(&mut Advice)) -> Status {
    require(size != 0)?;
    let (allocation, pages) = pages(address, size)?;
    let serial = allocation.serial;
    let fresh = || Advised { serial, runs: [(0, Advice::default())].into() };
    let mut advised = lock(&ADVISED);
    let own = advised.entry(allocation.address).or_insert_with(fresh);
    if own.serial != serial {
        *own = fresh();
    }
    for edge in [pages.start, pages.end] {
        let (_, &before) = own.runs.range(..=edge).next_back().expect("a run starts at 0");
        own.runs.insert(edge, before);
    }
    for (_, advice) in own.runs.range_mut(pages) {
        edit(advice);
    }
    Ok(())
}

/// The advice that holds for every page of a range.
fn common(address: u64, size: u64) -> Result<Advice> {
    require(size != 0)?;
    let (allocation, pages) = pages(address, size)?;
    let advised = lock(&ADVISED);
    let own = advised.get(&allocation.address).filter(|own| own.serial == allocation.serial);
    let Some(Advised { runs, .. }) = own else { return Ok(Advice::default()) };
    let (_, &first) = runs.range(..=pages.start).next_back().expect("a run starts at 0");
    Ok(runs.range(pages).fold(first, |common, (_, other)| Advice {
        read_mostly: common.read_mostly && other.read_mostly,
        preferred: common.preferred.filter(|_| common.preferred == other.preferred),
        prefetched: common.prefetched.filter(|_| common.prefetched == other.prefetched),
        accessed_by: common.accessed_by & other.accessed_by,
    }))
}

/// Checks a device's number, which may be the host's.
fn check_place(place: i32) -> Status {
    if place == CU_DEVICE_CPU { Ok(()) } else { device::check(place) }
}

fn place_at(location: CUmemLocation) -> Result<i32> {
    Ok(device::at(location)?.unwrap_or(CU_DEVICE_CPU))
}

fn location_type(place: Option<i32>) -> i32 {
    let kind = match place {
        None => CU_MEM_LOCATION_TYPE_INVALID,
        Some(CU_DEVICE_CPU) => CU_MEM_LOCATION_TYPE_HOST,
        Some(_) => CU_MEM_LOCATION_TYPE_DEVICE,
    };
    kind as i32
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaMemPrefetchAsync_cuda12)]
    #[per_thread(ptsz)]
    fn cuMemPrefetchAsync(address: u64, size: u64, place: i32, stream: Handle) -> Status {
        check_place(place)?;
        stream::find(stream)?.inner.context().check()?;
        change(address, size, |advice| advice.prefetched = Some(place))
    }

    #[runtime(cudaMemPrefetchAsync, cudaMemPrefetchAsync_v2_cuda12)]
    #[per_thread(ptsz)]
    fn cuMemPrefetchAsync_v2(
        address: u64,
        size: u64,
        location: CUmemLocation,
        flags: u32,
        stream: Handle,
    ) -> Status {
        require(flags == 0)?;
        cuMemPrefetchAsync(address, size, place_at(location)?, stream)
    }

    #[runtime(cudaMemPrefetchBatchAsync)]
    #[per_thread(ptsz)]
    fn cuMemPrefetchBatchAsync(
        addresses: In<u64>,
        sizes: In<u64>,
        count: usize,
        locations: In<CUmemLocation>,
        starts: In<usize>,
        location_count: usize,
        flags: u64,
        stream: Handle,
    ) -> Status {
        let locations = locations.to_vec(location_count)?;
        // Each location is for the ranges from its start to the next one's.
        let starts = starts.to_vec(location_count)?;
        require(flags == 0 && starts.first() == Some(&0) && starts.is_sorted_by(|a, b| a < b))?;
        require(starts.last().is_some_and(|&last| last < count))?;
        let ranges = addresses.to_vec(count)?.into_iter().zip(sizes.to_vec(count)?);
        for (index, (address, size)) in ranges.enumerate() {
            let location = locations[starts.partition_point(|&start| start <= index) - 1];
            cuMemPrefetchAsync_v2(address, size, location, 0, stream)?;
        }
        Ok(())
    }

    #[runtime(cudaMemAdvise_cuda12)]
    fn cuMemAdvise(address: u64, size: u64, advice: u32, place: i32) -> Status {
        let edit: fn(&mut Advice, i32) = match advice {
            CU_MEM_ADVISE_SET_READ_MOSTLY => |advice, _| advice.read_mostly = true,
            CU_MEM_ADVISE_UNSET_READ_MOSTLY => |advice, _| advice.read_mostly = false,
            CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => |advice, _| advice.preferred = None,
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION => {
                check_place(place)?;
                |advice, place| advice.preferred = Some(place)
            }
            CU_MEM_ADVISE_SET_ACCESSED_BY => {
                check_place(place)?;
                |advice, place| advice.accessed_by |= bit_of(place)
            }
            CU_MEM_ADVISE_UNSET_ACCESSED_BY => {
                check_place(place)?;
                |advice, place| advice.accessed_by &= !bit_of(place)
            }
            _ => return Err(INVALID_VALUE),
        };
        change(address, size, |advice| edit(advice, place))
    }

    #[runtime(cudaMemAdvise, cudaMemAdvise_v2_cuda12)]
    fn cuMemAdvise_v2(address: u64, size: u64, advice: u32, location: CUmemLocation) -> Status {
        // A bad location is an error only for the advice that uses it.
        cuMemAdvise(address, size, advice, place_at(location).unwrap_or(CU_DEVICE_INVALID))
    }

    #[runtime(cudaMemRangeGetAttribute)]
    fn cuMemRangeGetAttribute(
        out: Out<i32>,
        bytes: usize,
        which: u32,
        address: u64,
        size: u64,
    ) -> Status {
        let advice = common(address, size)?;
        if which == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY {
            require(bytes != 0 && bytes.is_multiple_of(4) && bytes <= u16::MAX.into())?;
            let places = CU_DEVICE_CPU..rt::MAX_DEVICES as i32;
            let mut places: Vec<_> =
                places.filter(|&place| advice.accessed_by & bit_of(place) != 0).collect();
            places.resize(bytes / 4, CU_DEVICE_INVALID);
            return out.set_all(&places);
        }
        require(bytes == 4)?;
        out.set(match which {
            CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => advice.read_mostly.into(),
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
            | CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID => {
                advice.preferred.unwrap_or(CU_DEVICE_INVALID)
            }
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
            | CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID => {
                advice.prefetched.unwrap_or(CU_DEVICE_INVALID)
            }
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE => location_type(advice.preferred),
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE => location_type(advice.prefetched),
            _ => return Err(INVALID_VALUE),
        })
    }

    #[runtime(cudaMemRangeGetAttributes)]
    fn cuMemRangeGetAttributes(
        outs: In<Out<i32>>,
        sizes: In<usize>,
        attributes: In<u32>,
        count: usize,
        address: u64,
        size: u64,
    ) -> Status {
        require(count != 0)?;
        let places = outs.to_vec(count)?.into_iter().zip(sizes.to_vec(count)?);
        for ((out, bytes), which) in places.zip(attributes.to_vec(count)?) {
            cuMemRangeGetAttribute(out, bytes, which, address, size)?;
        }
        Ok(())
    }

    #[runtime(cudaStreamAttachMemAsync)]
    #[per_thread(ptsz)]
    fn cuStreamAttachMemAsync(stream: Handle, address: u64, size: u64, flags: u32) -> Status {
        require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST | CU_MEM_ATTACH_SINGLE))?;
        stream::find(stream)?;
        pages(address, size).map(drop)
    }
);
