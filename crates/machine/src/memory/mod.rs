//! Device memory: one reserved range of host addresses, and the host memory that the program registered.
//!
//! ```text
//! origin   start                                  high-water mark            end
//!   | slack  | allocations and the gaps between them  | not yet used, slack    |
//! ```
//!
//! A kernel may touch anything between the start and the high-water mark, which never falls. All of the range stays
//! mapped, so a stale or stray address inside it cannot crash the process. Finding those is the checker's job.

mod extents;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::extents::Extents;
pub use self::transfer::{copy_bytes, fill_bytes};
use crate::platform::{Mapping, address_space_limit, physical_memory};

/// Every allocation starts at a multiple of this, as on an H100.
pub const ALIGNMENT: u64 = 512;
/// At least this many mapped bytes lie on both sides of all that a kernel may touch, for the idle lanes of a vector.
pub const SLACK: u64 = 4096;
/// The unused bytes at each end of the range. Small 32-bit pointers, such as null, fall into the first.
const MARGIN: u64 = 64 << 10;
const HUGE_PAGE: u64 = 2 << 20;
/// Allocations from this size start at different offsets in a `STAGGER_PERIOD`, so that they use different cache sets.
const STAGGER_FROM: u64 = 1 << 20;
const STAGGER_PERIOD: u64 = 64 << 10;
const STAGGER_STEP: u64 = 9 * ALIGNMENT;
/// Programs count on a large arena starting at a page, as on a GPU. So only one of several equal arrays does not.
const PAGE: u64 = 4096;
/// Programs reserve ranges of addresses that are as large as a GPU's memory, whatever they go on to use.
const RESERVATIONS: u64 = 256 << 30;
/// Freed memory is kept up to this size, so that a loop which allocates and frees takes no page faults.
const RETAINED: u64 = 128 << 20;
/// While a watcher is set, freed addresses are not reused until this many bytes, or allocations, were freed after them.
const QUARANTINE_BYTES: u64 = 1 << 30;
const QUARANTINE_COUNT: usize = 4096;

/// Why memory could not be had or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    /// The system gave no address space.
    #[error("cannot reserve address space for device memory; is `ulimit -v` very low?")]
    Reserve,
    /// The device is full.
    #[error("out of device memory: {requested} bytes were asked for, and {free} are free")]
    OutOfMemory {
        /// The size of the request.
        requested: u64,
        /// The bytes that are not allocated.
        free: u64,
    },
    /// No allocation or registered range starts at this address.
    #[error("no allocation starts at {0:#x}")]
    NotAllocated(u64),
    /// Part of the range is device memory or registered already.
    #[error("the memory at {0:#x} is known to the device already")]
    AlreadyRegistered(u64),
    /// The range is not all device memory.
    #[error("{size} bytes at {address:#x} are outside device memory")]
    OutOfRange {
        /// The range's start.
        address: u64,
        /// The range's length.
        size: u64,
    },
}

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A buffer that the host reaches only by copies.
    Device,
    /// Page-locked memory, which the host reads and writes directly.
    Pinned,
    /// Managed memory, which the host reads and writes directly.
    Managed,
    /// The host's own memory, outside the reserved range.
    Registered,
    /// A module's variables.
    Module,
    /// The texels of an array.
    Array,
    /// The heap of device `malloc`.
    Heap,
}

/// A range that was allocated or registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its first byte.
    pub address: u64,
    /// The size that was asked for.
    pub size: u64,
    /// What it is for.
    pub purpose: Purpose,
    /// Its number in the order of allocation, from 1.
    pub serial: u64,
}

impl Allocation {
    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.address + self.size
    }
}

/// Hears what the host does to device memory. The checker is one.
pub trait Watcher: Send + Sync {
    /// Memory was allocated or registered.
    fn allocated(&self, allocation: &Allocation);
    /// Memory was freed or unregistered.
    fn freed(&self, allocation: &Allocation);
    /// The host wrote `size` bytes at `address`.
    fn written(&self, address: u64, size: u64);
    /// The host copied `size` bytes within device memory.
    fn copied(&self, to: u64, from: u64, size: u64);
}

struct Table {
    free: Extents,
    /// Each allocation, and the extent that holds it.
    live: BTreeMap<u64, (Allocation, Range<u64>)>,
    registered: BTreeMap<u64, Allocation>,
    quarantine: VecDeque<Range<u64>>,
    quarantined: u64,
    used: u64,
    serial: u64,
    staggered: u64,
    /// How many live allocations there are of each size from `STAGGER_FROM`.
    large: BTreeMap<u64, u32>,
    /// The live allocations that do not count as used.
    reservations: BTreeSet<u64>,
}

/// The device's memory. Device addresses are host addresses.
pub struct Memory {
    mapping: Mapping,
    high_water: AtomicU64,
    capacity: u64,
    table: RwLock<Table>,
    watcher: OnceLock<Arc<dyn Watcher>>,
    /// Held during an atomic access of 128 bits.
    pub(crate) wide_access: Mutex<()>,
}

impl Memory {
    /// Reserves room for as much as the machine's memory, or for less where the process's address space is limited.
    pub fn new() -> Result<Self, MemoryError> {
        // Twice the capacity leaves room for the holes between allocations.
        let wanted = physical_memory().saturating_mul(2).saturating_add(RESERVATIONS);
        Self::with_size(address_space_limit().map_or(wanted, |limit| wanted.min(limit / 2)))
    }

    /// Reserves up to `size` bytes of address space.
    pub fn with_size(size: u64) -> Result<Self, MemoryError> {
        let sizes = std::iter::successors(Some(size.max(4 * HUGE_PAGE)), |size| Some(size / 4 * 3));
        let mapping = sizes
            .take_while(|&size| size >= 4 * HUGE_PAGE)
            .find_map(|size| reserve(size / HUGE_PAGE * HUGE_PAGE))
            .ok_or(MemoryError::Reserve)?;
        let (origin, end) = (mapping.address(), mapping.address() + mapping.size());
        // A program with only a few small buffers does not wait for a huge page to be cleared.
        mapping.prefer_huge_pages(origin + HUGE_PAGE..end);
        let usable = origin + MARGIN + SLACK..end - 3 * MARGIN;
        Ok(Self {
            high_water: AtomicU64::new(origin + 2 * MARGIN),
            capacity: physical_memory().min(usable.end - usable.start),
            table: RwLock::new(Table {
                free: Extents::new(usable),
                live: BTreeMap::new(),
                registered: BTreeMap::new(),
                quarantine: VecDeque::new(),
                quarantined: 0,
                used: 0,
                serial: 0,
                staggered: 0,
                large: BTreeMap::new(),
                reservations: BTreeSet::new(),
            }),
            mapping,
            watcher: OnceLock::new(),
            wide_access: Mutex::default(),
        })
    }

    /// Reports to `watcher` from now on, keeps allocations [`SLACK`] apart and delays the reuse of freed addresses.
    /// Only the first watcher is kept.
    pub fn watch(&self, watcher: Arc<dyn Watcher>) {
        if self.watcher.set(watcher).is_ok() {
            for allocation in self.allocations() {
                self.tell(|watcher| watcher.allocated(&allocation));
                self.note_written(allocation.address, allocation.size);
            }
        }
    }

    /// The address that a 32-bit pointer is an offset from. It is a multiple of 4 GiB where the system allows.
    pub fn origin(&self) -> u64 {
        self.mapping.address()
    }

    /// The whole reserved range, in which none of the host's own memory lies.
    pub fn reserved(&self) -> Range<u64> {
        self.origin()..self.origin() + self.mapping.size()
    }

    /// From the start to the high-water mark: the addresses that a kernel may touch, beside registered memory.
    #[inline]
    pub fn valid(&self) -> Range<u64> {
        self.mapping.address() + MARGIN..self.high_water.load(Ordering::Acquire)
    }

    /// Whether a kernel may touch `size` bytes at `address`.
    #[inline]
    pub fn is_accessible(&self, address: u64, size: u64) -> bool {
        let Some(end) = address.checked_add(size) else { return false };
        let valid = self.valid();
        (valid.start <= address && end <= valid.end) || self.is_registered(address, end)
    }

    fn is_registered(&self, mut address: u64, end: u64) -> bool {
        let table = self.table();
        // Ranges that were registered one by one may adjoin.
        while let Some((_, range)) =
            table.registered.range(..=address).next_back().filter(|r| address < r.1.end())
        {
            if end <= range.end() {
                return true;
            }
            address = range.end();
        }
        false
    }

    /// The most that can be allocated at one time.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The bytes that are not allocated.
    pub fn available(&self) -> u64 {
        self.capacity - self.table().used
    }

    /// Allocates `size` bytes at a multiple of [`ALIGNMENT`]. They hold whatever was there before.
    pub fn allocate(&self, size: u64, purpose: Purpose) -> Result<u64, MemoryError> {
        self.allocate_aligned(size, ALIGNMENT, purpose)
    }

    /// Allocates `size` bytes at a multiple of `alignment`, rounded up to a power of two and to [`ALIGNMENT`].
    pub fn allocate_aligned(
        &self,
        size: u64,
        alignment: u64,
        purpose: Purpose,
    ) -> Result<u64, MemoryError> {
        self.place(size, alignment, purpose, size)
    }

    /// Allocates addresses that will be used only in part, and so do not count against the capacity.
    pub fn reserve(&self, size: u64, alignment: u64) -> Result<u64, MemoryError> {
        self.place(size, alignment, Purpose::Device, 0)
    }

    fn place(
        &self,
        size: u64,
        alignment: u64,
        purpose: Purpose,
        charge: u64,
    ) -> Result<u64, MemoryError> {
        let mut table = self.table_mut();
        let full = MemoryError::OutOfMemory { requested: size, free: self.capacity - table.used };
        if charge > self.capacity - table.used
            || size > self.mapping.size()
            || alignment > self.capacity
        {
            return Err(full);
        }
        let (mut period, mut offset) = (alignment.next_power_of_two().max(ALIGNMENT), 0);
        if size >= STAGGER_FROM && period == ALIGNMENT {
            table.staggered += 1;
            (period, offset) = (STAGGER_PERIOD, table.staggered * STAGGER_STEP % STAGGER_PERIOD);
            if !table.large.contains_key(&size) {
                offset -= offset % PAGE;
            }
        }
        // The gap grows with the buffer, as the stride of a stray index does.
        let gap = if self.watcher.get().is_some() { (size / 8).clamp(SLACK, HUGE_PAGE) } else { 0 };
        let gap = gap.next_multiple_of(ALIGNMENT);
        let needed = size.max(1).next_multiple_of(ALIGNMENT) + (period - ALIGNMENT) + 2 * gap;
        let start = table.free.take(needed).or_else(|| {
            table.release_quarantine(0, 0);
            table.free.take(needed)
        });
        let start = start.ok_or(full)?;
        let address = start + gap + offset.wrapping_sub(start + gap) % period;
        table.used += charge;
        table.reservations.extend((charge != size).then_some(address));
        if size >= STAGGER_FROM {
            *table.large.entry(size).or_default() += 1;
        }
        table.serial += 1;
        let allocation = Allocation { address, size, purpose, serial: table.serial };
        table.live.insert(address, (allocation, start..start + needed));
        // Kernels that work on a GPU often read a little past a buffer's end.
        self.high_water
            .fetch_max((start + needed + SLACK).next_multiple_of(MARGIN), Ordering::Release);
        self.tell(|watcher| watcher.allocated(&allocation));
        Ok(address)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&self, address: u64) -> Result<Allocation, MemoryError> {
        let mut table = self.table_mut();
        let (allocation, extent) =
            table.live.remove(&address).ok_or(MemoryError::NotAllocated(address))?;
        if !table.reservations.remove(&address) {
            table.used -= allocation.size;
        }
        if let Some(others @ 1..) = table.large.remove(&allocation.size).map(|count| count - 1) {
            table.large.insert(allocation.size, others);
        }
        if let Some(watcher) = self.watcher.get() {
            watcher.freed(&allocation);
            self.discard(extent.clone(), MARGIN);
            table.quarantined += extent.end - extent.start;
            table.quarantine.push_back(extent);
            table.release_quarantine(QUARANTINE_BYTES, QUARANTINE_COUNT);
        } else {
            table.free.give(extent);
        }
        if table.free.resident() > RETAINED {
            let end = self.valid().end.next_multiple_of(HUGE_PAGE);
            table.free.purge(|range| self.discard(range.start..range.end.min(end), HUGE_PAGE));
        }
        Ok(allocation)
    }

    fn discard(&self, range: Range<u64>, granule: u64) {
        self.mapping.discard(range.start.next_multiple_of(granule)..range.end / granule * granule);
    }

    /// Lets kernels use `size` bytes of the host's own memory.
    ///
    /// # Safety
    /// The range must stay readable and writable until it is unregistered and no kernel that began before then runs.
    pub unsafe fn register(&self, address: u64, size: u64) -> Result<(), MemoryError> {
        let end = address
            .checked_add(size)
            .filter(|_| size > 0)
            .ok_or(MemoryError::OutOfRange { address, size })?;
        let mut table = self.table_mut();
        let ours = address < self.origin() + self.mapping.size() && self.origin() < end;
        if ours
            || table
                .registered
                .range(..end)
                .next_back()
                .is_some_and(|(_, range)| address < range.end())
        {
            return Err(MemoryError::AlreadyRegistered(address));
        }
        table.serial += 1;
        let allocation =
            Allocation { address, size, purpose: Purpose::Registered, serial: table.serial };
        table.registered.insert(address, allocation);
        self.tell(|watcher| watcher.allocated(&allocation));
        Ok(())
    }

    /// Forgets the registered range that starts at `address`.
    pub fn unregister(&self, address: u64) -> Result<Allocation, MemoryError> {
        let mut table = self.table_mut();
        let allocation =
            table.registered.remove(&address).ok_or(MemoryError::NotAllocated(address))?;
        self.tell(|watcher| watcher.freed(&allocation));
        Ok(allocation)
    }

    /// The allocation or registered range that holds `address`.
    pub fn find(&self, address: u64) -> Option<Allocation> {
        let table = self.table();
        let holds = |allocation: &Allocation| address - allocation.address < allocation.size.max(1);
        let allocated =
            table.live.range(..=address).next_back().map(|(_, entry)| entry.0).filter(holds);
        allocated.or_else(|| {
            table.registered.range(..=address).next_back().map(|(_, range)| *range).filter(holds)
        })
    }

    /// All allocations, then all registered ranges.
    pub fn allocations(&self) -> Vec<Allocation> {
        let table = self.table();
        table.live.values().map(|entry| entry.0).chain(table.registered.values().copied()).collect()
    }

    fn tell(&self, news: impl FnOnce(&dyn Watcher)) {
        if let Some(watcher) = self.watcher.get() {
            news(watcher.as_ref());
        }
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn release_quarantine(&mut self, bytes: u64, count: usize) {
        while self.quarantined > bytes || self.quarantine.len() > count {
            let Some(extent) = self.quarantine.pop_front() else { break };
            self.quarantined -= extent.end - extent.start;
            self.free.give(extent);
        }
    }
}

/// Maps `size` bytes, if possible at a fixed multiple of 4 GiB: then addresses are the same in every run, and the low
/// half of one is its 32-bit pointer.
fn reserve(size: u64) -> Option<Mapping> {
    const FIRST: u64 = 0x2000_0000_0000;
    let step = size.next_multiple_of(1 << 40);
    for hint in (0..32).map(|attempt| FIRST + attempt * step) {
        let mapping = Mapping::new(hint, size)?;
        if mapping.address() == hint {
            return Some(mapping);
        }
    }
    Mapping::new(0, size)
}

#[cfg(test)]
mod tests;
