//! Device memory: one reserved range of host addresses, and the host memory that the program
//! registered.
//!
//! ```text
//! origin           start                                 high-water mark                end
//!   | guard | slack | allocations, and the gaps between them | slack | guard, not yet used |
//! ```
//!
//! A kernel may touch anything between the start and the high-water mark, which never falls. All
//! of that stays mapped, so a stale or stray address inside it cannot crash the process. Finding
//! those is the checker's job.

mod extents;
mod guard;
mod table;
mod transfer;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub use self::guard::{GuardedMemory, SLACK};
use self::table::{Live, Table};
pub use self::transfer::{copy_bytes, fill_bytes};
use softwarp_ir::Space;

use crate::access::ValidRange;
use crate::platform::{Mapping, address_space_limit, page_size, physical_memory};

/// Every allocation starts at a multiple of this, as on an H100.
pub const ALIGNMENT: u64 = 512;
/// The unused bytes at the start of the range, into which null and other small 32-bit pointers
/// fall. The high-water mark also moves by multiples of this.
const MARGIN: u64 = 64 << 10;
/// The least guard at the end of the range: a multiple of every host's page size.
const GUARD: u64 = 64 << 10;
const HUGE_PAGE: u64 = 2 << 20;
/// The least address space that is worth reserving.
const MIN_RESERVED: u64 = 4 * HUGE_PAGE;
/// Programs reserve ranges of addresses as large as a GPU's memory, whatever they go on to use.
const RESERVATIONS: u64 = 256 << 30;
/// Freed memory is kept up to this size, so that allocating again takes no page faults.
const RETAINED: u64 = 128 << 20;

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
    /// Reserves room for as much as the machine's memory, or for less where the process's address
    /// space is limited.
    pub fn new() -> Result<Self, MemoryError> {
        Self::with_spare_addresses(0)
    }

    /// Likewise, with `spare` bytes more for [`Memory::reserve`].
    pub fn with_spare_addresses(spare: u64) -> Result<Self, MemoryError> {
        // Twice the capacity leaves room for the holes between allocations.
        let wanted = physical_memory().saturating_mul(2).saturating_add(RESERVATIONS + spare);
        Self::with_size(address_space_limit().map_or(wanted, |limit| wanted.min(limit / 2)))
    }

    /// Reserves up to `size` bytes of address space.
    pub fn with_size(size: u64) -> Result<Self, MemoryError> {
        let sizes = std::iter::successors(Some(size.max(MIN_RESERVED)), |size| Some(size / 4 * 3));
        let mapping = sizes
            .take_while(|&size| size >= MIN_RESERVED)
            .find_map(|size| reserve(size / HUGE_PAGE * HUGE_PAGE))
            .ok_or(MemoryError::Reserve)?;
        let origin = mapping.address();
        let end = origin + mapping.size();
        // A program with only a few small buffers does not wait for a huge page to be cleared.
        mapping.prefer_huge_pages(origin + HUGE_PAGE..end);

        // The room at the end is for the high-water mark's last step, the slack and a guard.
        let usable = origin + MARGIN + SLACK..end - 2 * MARGIN - GUARD;
        let high_water = origin + 2 * MARGIN;
        let memory = Self {
            high_water: AtomicU64::new(high_water),
            capacity: physical_memory().min(usable.end - usable.start),
            table: RwLock::new(Table::new(usable)),
            mapping,
            watcher: OnceLock::new(),
            wide_access: Mutex::default(),
        };
        memory.mapping.forbid(origin..origin + MARGIN - SLACK.next_multiple_of(page_size()));
        memory.mapping.forbid(memory.guard_after(high_water)..end);
        Ok(memory)
    }

    /// Where the guard starts that follows a high-water mark and its slack.
    fn guard_after(&self, high_water: u64) -> u64 {
        let reserved = self.reserved();
        let slack_end = high_water + SLACK;
        // A guard within a huge page would make the system use small ones for all of it.
        let in_huge_pages = slack_end > reserved.start + HUGE_PAGE;
        let granule = if in_huge_pages { HUGE_PAGE } else { page_size() };
        slack_end.next_multiple_of(granule).min(reserved.end - GUARD)
    }

    /// Lets kernels touch all before `end`, and says whether the system allowed it. The caller
    /// holds the table's lock.
    fn raise_high_water(&self, end: u64) -> bool {
        let old = self.valid().end;
        // Kernels that work on a GPU often read a little past a buffer's end.
        let new = (end + SLACK).next_multiple_of(MARGIN).max(old);
        let opened = self.guard_after(old)..self.guard_after(new);
        if !opened.is_empty() && !self.mapping.allow(opened) {
            return false;
        }
        self.high_water.store(new, Ordering::Release);
        true
    }

    /// Reports to `watcher` from now on, keeps allocations [`SLACK`] apart and delays the reuse of
    /// freed addresses. Only the first watcher is kept.
    pub fn watch(&self, watcher: Arc<dyn Watcher>) {
        if self.watcher.set(watcher).is_ok() {
            for allocation in self.allocations() {
                self.tell(|watcher| watcher.allocated(&allocation));
                self.note_written(allocation.address, allocation.size);
            }
        }
    }

    /// The address that a 32-bit pointer is an offset from. It is a multiple of 4 GiB where the
    /// system allows.
    pub fn origin(&self) -> u64 {
        self.mapping.address()
    }

    /// The whole reserved range, in which none of the host's own memory lies.
    pub fn reserved(&self) -> Range<u64> {
        self.origin()..self.origin() + self.mapping.size()
    }

    /// From the start to the high-water mark: the addresses that a kernel may touch, beside
    /// registered memory.
    #[inline]
    pub fn valid(&self) -> Range<u64> {
        self.mapping.address() + MARGIN..self.high_water.load(Ordering::Acquire)
    }

    /// Whether a kernel may touch `size` bytes at `address`.
    #[inline]
    pub fn is_accessible(&self, address: u64, size: u64) -> bool {
        ValidRange::from(self.valid()).covers(address, size)
            || self.table().is_registered(address, size)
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

    /// Allocates `size` bytes at a multiple of `alignment`, rounded up to a power of two and to
    /// [`ALIGNMENT`].
    pub fn allocate_aligned(
        &self,
        size: u64,
        alignment: u64,
        purpose: Purpose,
    ) -> Result<u64, MemoryError> {
        self.place(size, alignment, purpose, size, 0..size)
    }

    /// Allocates addresses that will be used only in part, and so do not count against the
    /// capacity.
    pub fn reserve(&self, size: u64, alignment: u64) -> Result<u64, MemoryError> {
        self.place(size, alignment, Purpose::Device, 0, 0..size)
    }

    /// Reserves `size` bytes that start `inset` bytes into a page, on pages of their own.
    pub fn reserve_pages(&self, inset: u64, size: u64) -> Result<u64, MemoryError> {
        let end = inset.saturating_add(size);
        let room = end.checked_next_multiple_of(page_size()).unwrap_or(u64::MAX);
        self.place(room, page_size(), Purpose::Device, 0, inset..end)
    }

    /// Takes room for `size` bytes, of which `charge` count as used, and allocates that `part`.
    fn place(
        &self,
        size: u64,
        alignment: u64,
        purpose: Purpose,
        charge: u64,
        part: Range<u64>,
    ) -> Result<u64, MemoryError> {
        let mut table = self.table_mut();
        let free = self.capacity - table.used;
        let full = MemoryError::OutOfMemory { requested: size, free };
        if charge > free || size > self.mapping.size() || alignment > self.capacity {
            return Err(full);
        }
        // The checker wants a gap on each side. It grows with the buffer, as a stray index does.
        let is_watched = self.watcher.get().is_some();
        let gap = if is_watched { (size / 8).clamp(SLACK, HUGE_PAGE) } else { 0 };
        let Some((address, extent)) = table.find_room(size, alignment, gap) else {
            return Err(full);
        };
        if !self.raise_high_water(extent.end) {
            table.free.give(extent);
            return Err(full);
        }
        let address = address + part.start;
        let size = part.end - part.start;
        let allocation = Allocation { address, size, purpose, serial: table.next_serial() };
        table.insert(Live { allocation, extent, charge });
        self.tell(|watcher| watcher.allocated(&allocation));
        Ok(address)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&self, address: u64) -> Result<Allocation, MemoryError> {
        let mut table = self.table_mut();
        let Live { allocation, extent, .. } =
            table.remove(address).ok_or(MemoryError::NotAllocated(address))?;
        if let Some(watcher) = self.watcher.get() {
            watcher.freed(&allocation);
            self.discard(extent.clone(), MARGIN);
            table.quarantine(extent);
        } else {
            table.free.give(extent);
        }
        if table.free.resident() > RETAINED {
            let end = self.valid().end.next_multiple_of(HUGE_PAGE);
            table.free.purge(|range| self.discard(range.start..range.end.min(end), HUGE_PAGE));
        }
        Ok(allocation)
    }

    /// Gives the system the whole granules of a range.
    fn discard(&self, range: Range<u64>, granule: u64) {
        self.mapping.discard(range.start.next_multiple_of(granule)..range.end / granule * granule);
    }

    /// Lets kernels use `size` bytes of the host's own memory.
    ///
    /// # Safety
    /// The range must stay readable and writable until it is unregistered and no kernel that began
    /// before then runs.
    pub unsafe fn register(&self, address: u64, size: u64) -> Result<(), MemoryError> {
        // Arm's address space reaches the generic windows, where a kernel would not find the range.
        let windows = Space::Shared.window()..Space::Param.window() + (1 << 32);
        let end = address
            .checked_add(size)
            .filter(|&end| size > 0 && (end <= windows.start || address >= windows.end))
            .ok_or(MemoryError::OutOfRange { address, size })?;
        let mut table = self.table_mut();
        let reserved = self.reserved();
        let is_device_memory = address < reserved.end && reserved.start < end;
        let last_before_end = table.registered.range(..end).next_back();
        let overlaps = last_before_end.is_some_and(|(_, range)| address < range.end());
        if is_device_memory || overlaps {
            return Err(MemoryError::AlreadyRegistered(address));
        }
        let serial = table.next_serial();
        let allocation = Allocation { address, size, purpose: Purpose::Registered, serial };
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
        let allocated = table.live.range(..=address).next_back().map(|(_, live)| live.allocation);
        let registered = || table.registered.range(..=address).next_back().map(|(_, &range)| range);
        allocated.filter(holds).or_else(|| registered().filter(holds))
    }

    /// All allocations, then all registered ranges.
    pub fn allocations(&self) -> Vec<Allocation> {
        let table = self.table();
        let allocated = table.live.values().map(|live| live.allocation);
        allocated.chain(table.registered.values().copied()).collect()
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

/// Maps `size` bytes, if possible at a fixed multiple of 4 GiB: then addresses are the same in
/// every run, and the low half of one is its 32-bit pointer.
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
