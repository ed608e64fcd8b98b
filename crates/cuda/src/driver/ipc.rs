//! Handles with which processes share allocations and events.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rt::MemoryKind;

use super::context::{self, Context};
use super::event::{self, EVENTS};
use super::memory::{Buffer, Source};
use crate::abi::prelude::*;
use crate::sharing::{self, Imported, Kind, Ticket};

/// The memory that is open, and how many times, by the id of its context and its ticket.
static OPENED: Mutex<BTreeMap<(u64, Ticket), Opened>> = Mutex::new(BTreeMap::new());

struct Opened {
    address: u64,
    count: u32,
}

/// An event's count of records, and then a ring with this many words.
const RING_WORDS: u64 = 63;
const EVENT_BYTES: u64 = 8 * (1 + RING_WORDS);
/// How often a host thread looks at an event that another process will complete.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// The state of an event that processes share, in words of device memory.
///
/// Each record takes the next number, and writes it to its word of the ring when its stream gets
/// there. With a single word, a record in one stream could pass for an earlier one in another.
pub(crate) enum SharedEvent {
    Own(u64),
    Opened(Imported),
}

/// The word to which the record with this number writes.
fn ring_index(number: u64) -> u64 {
    1 + number % RING_WORDS
}

impl SharedEvent {
    pub fn new(context: &Context) -> Result<Self> {
        let address = context.inner.alloc(EVENT_BYTES, MemoryKind::Module)?;
        runtime()?.memory().write(address, &[0; EVENT_BYTES as usize])?;
        Ok(Self::Own(address))
    }

    fn address(&self) -> u64 {
        match self {
            Self::Own(address) | Self::Opened(Imported { address, .. }) => *address,
        }
    }

    fn word(&self, index: u64) -> &AtomicU64 {
        assert!(index <= RING_WORDS);
        // SAFETY: the word is within an allocation that `self` holds, which is aligned.
        unsafe { AtomicU64::from_ptr((self.address() + 8 * index) as *mut u64) }
    }

    /// The word that shows when the record with this number is complete.
    fn completion(&self, number: u64) -> rt::Word {
        let address = self.address() + 8 * ring_index(number);
        rt::Word { address, bytes: 8, value: number }
    }

    fn latest(&self) -> u64 {
        self.word(0).load(Ordering::Acquire)
    }

    fn is_complete(&self, number: u64) -> bool {
        self.word(ring_index(number)).load(Ordering::Acquire) >= number
    }

    pub fn record(self: &Arc<Self>, stream: &Arc<rt::Stream>) -> Status {
        stream.context().check()?;
        let number = self.word(0).fetch_add(1, Ordering::AcqRel) + 1;
        if !stream.has_work() {
            self.word(ring_index(number)).fetch_max(number, Ordering::AcqRel);
            return Ok(());
        }
        stream.submit(rt::Op::WriteWord(self.completion(number)))?;
        stream.keep_alive(self.clone());
        Ok(())
    }

    pub fn make_wait(self: &Arc<Self>, stream: &Arc<rt::Stream>) -> Status {
        let number = self.latest();
        if !self.is_complete(number) {
            stream.submit(rt::Op::WaitWord(self.completion(number), rt::WordTest::AtLeast))?;
            stream.keep_alive(self.clone());
        }
        Ok(())
    }

    pub fn is_reached(&self) -> bool {
        self.is_complete(self.latest())
    }

    pub fn synchronize(&self) {
        let number = self.latest();
        while !self.is_complete(number) {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for SharedEvent {
    fn drop(&mut self) {
        if let (Self::Own(address), Ok(runtime)) = (&*self, runtime()) {
            runtime.memory().free(*address).expect("an event's words are allocated");
        }
    }
}

/// The allocation that holds `address`, if a handle can be had for it.
pub(super) fn exportable(address: u64) -> Option<rt::Allocation> {
    let allocation = runtime().ok()?.memory().find(address)?;
    let buffer = Buffer::at(allocation.address)?;
    let is_plain = buffer.kind == MemoryKind::Device && matches!(buffer.source, Source::Context(_));
    is_plain.then_some(allocation)
}

fn is_imported(address: u64) -> bool {
    Buffer::at(address).is_some_and(|buffer| matches!(buffer.source, Source::Imported { .. }))
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaIpcGetMemHandle)]
    fn cuIpcGetMemHandle(out: Out<Ticket>, address: u64) -> Status {
        context::current()?;
        out.make(|| sharing::export(&exportable(address).ok_or(INVALID_VALUE)?, Kind::Memory))
    }

    #[also(cuIpcOpenMemHandle)]
    #[runtime(cudaIpcOpenMemHandle)]
    fn cuIpcOpenMemHandle_v2(out: Out<u64>, ticket: Ticket, flags: u32) -> Status {
        let context = context::current()?;
        require(flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)?;
        ticket.check(Kind::Memory)?;
        out.make(|| {
            let key = (context.id(), ticket);
            let mut opened = lock(&OPENED);
            // The program may have given the address to `cuMemFree`, in place of closing it.
            if let Some(Opened { address, count }) = opened.get_mut(&key)
                && is_imported(*address)
            {
                *count += 1;
                return Ok(*address);
            }
            let imported = Imported::new(&ticket, &ticket.open()?)?;
            let address = Buffer::add_imported(imported, context.device, Some(&context));
            // An entry that its context's end left behind may have had this address.
            opened.retain(|_, other| other.address != address);
            opened.insert(key, Opened { address, count: 1 });
            Ok(address)
        })
    }

    #[runtime(cudaIpcCloseMemHandle)]
    fn cuIpcCloseMemHandle(address: u64) -> Status {
        context::current()?;
        require(is_imported(address))?;
        let mut opened = lock(&OPENED);
        let entry = opened.iter_mut().find(|(_, entry)| entry.address == address);
        let (&key, Opened { count, .. }) = entry.ok_or(INVALID_VALUE)?;
        *count -= 1;
        if *count > 0 {
            return Ok(());
        }
        opened.remove(&key);
        drop(opened);
        super::memory::cuMemFree_v2(address)
    }

    #[runtime(cudaIpcGetEventHandle)]
    fn cuIpcGetEventHandle(out: Out<Ticket>, event: Handle) -> Status {
        let event = EVENTS.get(event)?;
        let Some(SharedEvent::Own(address)) = event.shared.as_deref() else {
            return Err(INVALID_HANDLE);
        };
        let allocation = runtime()?.memory().find(*address).expect("the event holds it");
        out.make(|| sharing::export(&allocation, Kind::Event))
    }

    #[runtime(cudaIpcOpenEventHandle)]
    fn cuIpcOpenEventHandle(out: Out<Handle>, ticket: Ticket) -> Status {
        let context = context::current()?;
        ticket.check(Kind::Event)?;
        require(ticket.holds(EVENT_BYTES))?;
        out.make(|| {
            let shared = SharedEvent::Opened(Imported::new(&ticket, &ticket.open()?)?);
            let flags = CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING;
            Ok(event::add(&context, flags, Some(shared)))
        })
    }
);
