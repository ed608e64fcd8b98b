//! Device memory that other processes can map.
//!
//! Device memory starts private, since only that gets huge pages. Sharing a range moves its pages,
//! in place, to a sparse file that mirrors all of device memory. Another process opens that file
//! through `/proc`, and maps the same pages into its own device memory.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use crate::abi::prelude::*;
use crate::system::{self, Pages};

const MAGIC: u64 = u64::from_le_bytes(*b"softwarp");

static MIRROR: OnceLock<Result<Pages>> = OnceLock::new();
/// The runs of whole pages that are in the mirror, as starts and ends. The pages at an allocation's
/// two ends may hold its neighbours too, so each is a run by itself, which stays for good.
static SHARED: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

/// What another process needs to find a range. Programs see it as a handle of 64 bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    magic: u64,
    process: u64,
    descriptor: u64,
    /// The file's, since a process's number is reused after its end.
    inode: u64,
    offset: u64,
    size: u64,
    /// The allocation's, since an address is reused too.
    serial: u64,
    /// A [`Kind`].
    kind: u64,
}

const _: () = assert!(size_of::<Ticket>() == CU_IPC_HANDLE_SIZE as usize);
// SAFETY: it is made of numbers, for which all bits are valid.
unsafe impl Zeroable for Ticket {}
// SAFETY: likewise, and all have one size, so there is no padding.
unsafe impl Pod for Ticket {}

/// What a ticket is for.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Memory,
    PoolMemory,
    Event,
}

fn refused(error: std::io::Error) -> Failure {
    OPERATING_SYSTEM.hint(format!("cannot share memory between processes: {error}"))
}

pub(crate) fn mirror() -> Result<&'static Pages> {
    let make = || {
        let reserved = runtime()?.memory().reserved();
        Pages::new(reserved.end - reserved.start).map_err(refused)
    };
    MIRROR.get_or_init(make).as_ref().map_err(Clone::clone)
}

/// The pages that lie wholly within a range, if there are any.
fn inner_pages(range: Range<u64>) -> Option<Range<u64>> {
    let page = system::page_size();
    let inner = range.start.next_multiple_of(page)..range.end / page * page;
    (!inner.is_empty()).then_some(inner)
}

/// The runs of pages that hold a range.
fn runs(range: Range<u64>) -> Vec<(u64, u64)> {
    let page = system::page_size();
    let ends = [range.start, range.end].into_iter().filter(|end| !end.is_multiple_of(page));
    let mut runs: Vec<_> =
        ends.map(|end| (end / page * page, end.next_multiple_of(page))).collect();
    runs.extend(inner_pages(range).map(|inner| (inner.start, inner.end)));
    runs
}

/// Moves the runs that are still private to the mirror.
fn move_to_mirror(runs: &[(u64, u64)], mirror: &Pages, origin: u64) -> std::io::Result<()> {
    let mut shared = lock(&SHARED);
    for &(start, end) in runs {
        if !shared.contains(&(start, end)) {
            // SAFETY: these are whole pages of device memory, which the mirror is as long as.
            unsafe { system::move_into(start..end, mirror, start - origin) }?;
            shared.insert((start, end));
        }
    }
    Ok(())
}

/// Lets other processes map an allocation.
pub(crate) fn export(allocation: &rt::Allocation, kind: Kind) -> Result<Ticket> {
    let runtime = runtime()?;
    let mirror = mirror()?;
    let origin = runtime.memory().origin();
    let runs = runs(allocation.address..allocation.end());
    if !runs.iter().all(|run| lock(&SHARED).contains(run)) {
        // Nothing may write the pages between their copy and their replacement. A native operation
        // has the device to itself, and one in a new context waits for no stream's backlog.
        let body = move |_: &rt::Runtime| {
            move_to_mirror(&runs, mirror, origin).map_err(|error| error.to_string())
        };
        let native = rt::Native::new(runtime, "sharing memory", &[], &[], body)?;
        let stream = rt::Stream::new(&rt::Context::new(runtime), rt::Blocking::No);
        stream.submit(rt::Op::Native(native))?;
        stream.synchronize().map_err(|_| OUT_OF_MEMORY)?;
    }
    // The checker will not see what other processes write.
    runtime.memory().note_written(allocation.address, allocation.size);
    Ok(Ticket {
        magic: MAGIC,
        process: std::process::id().into(),
        descriptor: mirror.descriptor() as u64,
        inode: mirror.inode().map_err(refused)?,
        offset: allocation.address - origin,
        size: allocation.size,
        serial: allocation.serial,
        kind: kind as u64,
    })
}

/// Makes an allocation's own pages private again, if it was exported. It is about to be freed.
pub(crate) fn withdraw(memory: &rt::Memory, address: u64) {
    let Some(Ok(mirror)) = MIRROR.get() else { return };
    let allocation = memory.find(address).expect("it has not been freed yet");
    let Some(inner) = inner_pages(address..allocation.end()) else { return };
    let origin = memory.origin();
    if lock(&SHARED).remove(&(inner.start, inner.end)) {
        // SAFETY: the pages are the allocation's alone. If this fails they stay shared, and work.
        if unsafe { system::replace(inner.clone(), None) }.is_ok() {
            mirror.discard(inner.start - origin..inner.end - origin);
        }
    }
}

impl Ticket {
    /// Checks that softwarp made it, in another process, for this kind of thing.
    pub fn check(&self, kind: Kind) -> Status {
        require(self.magic == MAGIC && self.kind == kind as u64)?;
        if self.process == u64::from(std::process::id()) {
            return Err(INVALID_CONTEXT.hint("a process cannot open a handle of its own"));
        }
        Ok(())
    }

    /// Whether its range is so many bytes, at a multiple of that many.
    pub fn holds(&self, bytes: u64) -> bool {
        self.size == bytes && self.offset.is_multiple_of(bytes)
    }

    /// The exporter's mirror.
    pub fn open(&self) -> Result<Pages> {
        let Self { process, descriptor, .. } = self;
        Pages::open(&format!("/proc/{process}/fd/{descriptor}")).map_err(|error| {
            INVALID_VALUE.hint(format!(
                "cannot reach the memory of process {process} ({error}); it must still run, \
                 as the same user and with the same process ids"
            ))
        })
    }
}

/// Another process's memory, as an allocation of this one's. Dropping this frees it.
pub(crate) struct Imported {
    pub address: u64,
    pages: Range<u64>,
}

impl Imported {
    pub fn new(ticket: &Ticket, mirror: &Pages) -> Result<Self> {
        let length = mirror.size().map_err(refused)?;
        let is_within = ticket.offset.checked_add(ticket.size).is_some_and(|end| end <= length);
        require(is_within && mirror.inode().map_err(refused)? == ticket.inode)?;

        let page = system::page_size();
        let inset = ticket.offset % page;
        let memory = runtime()?.memory();
        let address = memory.reserve_pages(inset, ticket.size)?;
        let pages = address - inset..(address + ticket.size).next_multiple_of(page);
        let imported = Self { address, pages: pages.clone() };
        // SAFETY: the pages were just reserved, and the file has them all.
        unsafe { system::replace(pages, Some((mirror, ticket.offset - inset))) }
            .map_err(refused)?;
        memory.note_written(address, ticket.size);
        Ok(imported)
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // While the process exits, its memory goes by itself.
        let Ok(runtime) = runtime() else { return };
        // SAFETY: the pages are this allocation's alone.
        let replaced = unsafe { system::replace(self.pages.clone(), None) };
        // Pages that are still the other process's must never be allocated again.
        if replaced.is_ok() {
            runtime.memory().free(self.address).expect("imported memory is allocated");
        }
    }
}
