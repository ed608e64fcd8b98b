//! The host's own accesses, which are seen by closing pages to it.
//!
//! While no operation runs, device memory is closed. So are the pages of pinned, managed and
//! registered memory that hold an access which the host has not waited for. A correct program takes
//! a signal only where such a page also holds bytes that are its own to touch; that access is then
//! single-stepped. Protection is for the whole process, so everything is open while work runs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use softwarp_machine::{Allocation, Purpose};

use super::callers::Callers;
use super::describe::Access;
use super::footprint::{Bytes, Use, offsets_in_page};
use super::history::Entry;
use super::protection::{Allowed, Protection, pages_around, pages_within};
use super::signal::{self, PageFault, Response};
use super::{State, Streams};
use crate::lines::PAGE;
use crate::lock;

/// The checker that hears of signals, and the process that it belongs to.
static WATCHING: OnceLock<(Arc<Streams>, u32)> = OnceLock::new();

thread_local! {
    /// The last fault that was on no closed page: its address, and the count of openings then.
    static LAST_RETRY: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// What the host may touch, and what is closed to it.
#[derive(Default)]
pub(super) struct Host {
    is_watched: bool,
    /// Pinned, managed and registered memory, by address.
    shared: BTreeMap<u64, Allocation>,
    /// The pages from the first allocation that there has been to the last.
    device: Option<Range<u64>>,
    /// How many [`Open`] values there are.
    openers: usize,
    /// Whether a page of `shared` was closed last time.
    has_closed_shared: bool,
    /// The addresses whose pages are open for one instruction.
    stepping: Vec<u64>,
    pub(super) protection: Protection,
}

impl Host {
    /// Whether the host may touch some of `range`.
    pub(super) fn shares(&self, range: Range<u64>) -> bool {
        let last = self.shared.range(..range.end).next_back();
        last.is_some_and(|(_, allocation)| range.start < allocation.end())
    }

    /// Notes an allocation, and says whether other pages should now be closed.
    pub(super) fn add(&mut self, allocation: &Allocation) -> bool {
        let before = self.device.clone();
        if allocation.purpose != Purpose::Registered {
            let pages = pages_around(&(allocation.address..allocation.end()));
            let old = before.as_ref().unwrap_or(&pages);
            self.device = Some(old.start.min(pages.start)..old.end.max(pages.end));
        }
        let is_shared =
            matches!(allocation.purpose, Purpose::Pinned | Purpose::Managed | Purpose::Registered);
        if is_shared {
            self.shared.insert(allocation.address, *allocation);
        }
        is_shared || self.device != before
    }

    /// Notes the end of one, likewise.
    pub(super) fn remove(&mut self, allocation: &Allocation) -> bool {
        self.shared.remove(&allocation.address).is_some()
    }

    /// The runs of pages that hold nothing of the host's.
    fn device_pages(&self) -> Vec<Range<u64>> {
        let Some(device) = &self.device else { return Vec::new() };
        let mut runs = Vec::new();
        let mut start = device.start;
        for (_, allocation) in self.shared.range(device.clone()) {
            let pages = pages_around(&(allocation.address..allocation.end()));
            runs.push(start..pages.start);
            start = pages.end;
        }
        runs.push(start..device.end);
        runs.retain(|run| !run.is_empty());
        runs
    }

    fn is_device_page(&self, address: u64) -> bool {
        self.device.as_ref().is_some_and(|device| device.contains(&address))
            && !self.shares(pages_around(&(address..address + 1)))
    }
}

impl State {
    /// The accesses near `range` that the host has not waited for. It may set a flag at any time.
    fn unawaited(&self, range: Range<u64>) -> impl Iterator<Item = &Entry> {
        self.history.around(range).filter(|entry| {
            entry.touch.usage != Use::StrongRead && !self.order.host().knows(entry.actor.stamp)
        })
    }

    /// The access that the host's own to `range` races with, if any.
    fn race_with_host(&self, range: Range<u64>, usage: Use) -> Option<Access> {
        self.unawaited(range.clone()).find_map(|entry| {
            let page = entry.touch.page;
            let part = range.start.max(page)..range.end.min(page + PAGE);
            let offset = entry.touch.bytes.first_common(&Bytes::of(offsets_in_page(&part)))?;
            let conflicts =
                entry.touch.usage != Use::Allocate && usage.conflicts(entry.touch.usage);
            conflicts.then(|| Access::of(entry, offset))
        })
    }

    /// The runs of pages of one allocation that hold such accesses.
    fn pages_in_use(&self, allocation: &Allocation) -> Vec<(Range<u64>, Allowed)> {
        let range = allocation.address..allocation.end();
        // The ends of registered memory share their pages with the rest of the program, and us.
        let limit = match allocation.purpose {
            Purpose::Registered => pages_within(&range),
            _ => pages_around(&range),
        };
        let mut pages = BTreeMap::new();
        for Entry { touch, .. } in self.unawaited(range) {
            let page = pages_around(&(touch.page..touch.page + PAGE));
            let allowed = if touch.usage.writes() { Allowed::Nothing } else { Allowed::Reading };
            if limit.contains(&page.start) {
                let least = pages.entry((page.start, page.end)).or_insert(allowed);
                *least = allowed.min(*least);
            }
        }
        let mut runs: Vec<(Range<u64>, Allowed)> = Vec::new();
        for ((start, end), allowed) in pages {
            match runs.last_mut() {
                Some((run, same)) if run.end == start && *same == allowed => run.end = end,
                _ => runs.push((start..end, allowed)),
            }
        }
        runs
    }

    /// Brings the pages' protection up to date.
    pub(super) fn protect(&mut self) {
        if !self.host.is_watched || self.host.openers > 0 {
            return;
        }
        self.host.protection.open();
        // A handler that the program has installed since would take our faults for crashes.
        if !self.host.protection.can_afford_closing() || !signal::is_first_in_line() {
            return;
        }
        let start = Instant::now();
        let shared = self.host.shared.values();
        let mut runs: Vec<_> = shared.flat_map(|it| self.pages_in_use(it)).collect();
        self.host.has_closed_shared = !runs.is_empty();
        runs.extend(self.host.device_pages().into_iter().map(|run| (run, Allowed::Nothing)));
        self.host.protection.close(runs, start);
    }

    /// Likewise, where all that has changed is that the host may touch more.
    pub(super) fn protect_after_wait(&mut self) {
        if self.host.has_closed_shared || !self.host.protection.is_closed() {
            self.protect();
        }
    }
}

/// Keeps all memory open for as long as it lasts.
pub struct Open(Arc<Streams>);

impl Drop for Open {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.host.openers -= 1;
        state.protect();
    }
}

impl Streams {
    /// Starts to watch a C program, whose own code has the addresses of device memory. This
    /// installs a signal handler, so one checker in a process may do it.
    pub fn watch_host(self: &Arc<Self>) {
        if WATCHING.set((Arc::clone(self), std::process::id())).is_ok() {
            signal::install(on_fault, on_step);
            lock(&self.state).host.is_watched = true;
        }
    }

    pub(super) fn watches_host(&self) -> bool {
        lock(&self.state).host.is_watched
    }

    /// Opens all memory for good.
    pub(crate) fn stop_watching_host(&self) {
        let host = &mut lock(&self.state).host;
        host.is_watched = false;
        host.protection.open();
    }

    /// Whether work should be run before the call that submits it returns. Memory is then closed
    /// when the program goes on, and what it does next is seen whatever the timing.
    pub fn wants_work_done(&self) -> bool {
        let host = &lock(&self.state).host;
        host.is_watched && host.protection.can_afford_closing()
    }

    /// Lets any thread touch any memory, for work that is done in a GPU's place.
    pub fn open_memory(self: &Arc<Self>) -> Open {
        let host = &mut lock(&self.state).host;
        host.openers += 1;
        host.protection.open();
        Open(Arc::clone(self))
    }

    /// Checks a free that does not wait for the device.
    pub fn free_without_waiting(&self, range: Range<u64>) {
        let other = lock(&self.state).race_with_host(range, Use::Free);
        if let Some(other) = other {
            self.report_host_race(Use::Free, &Callers::here(), &other);
        }
    }

    fn judge_fault(&self, fault: &PageFault) -> Response {
        let address = fault.address;
        let mut state = lock(&self.state);
        let allowed = state.host.protection.allowed_at(address);
        if allowed == Allowed::Anything {
            // Another thread may have opened the page since. If not, the fault comes back.
            let retry = (address, state.host.protection.openings);
            let is_repeat = LAST_RETRY.replace(retry) == retry;
            return if is_repeat { Response::PassOn } else { Response::Retry };
        }
        let is_write = fault.is_write || allowed == Allowed::Reading;
        let usage = if is_write { Use::Write } else { Use::Read };
        // An access's size is not known, so it is judged by its first byte.
        let other = state.race_with_host(address..address + 1, usage);
        let is_device_page = state.host.is_device_page(address);
        if other.is_none() && !is_device_page {
            state.host.protection.open_page(address);
            if !fault.can_step || !state.host.protection.try_pay_for_step() {
                return Response::Retry;
            }
            state.host.stepping.push(address);
            return Response::Step;
        }

        // The program goes on as it would without the checker.
        state.host.protection.open();
        drop(state);
        // A call such as one that loads a module touches device memory by right.
        if let Some(callers) = Callers::of_program_at(fault.instruction) {
            match other.filter(|_| !is_device_page) {
                Some(other) => self.report_host_race(usage, &callers, &other),
                None => self.report_host_access(usage, &callers, address),
            }
        }
        Response::Retry
    }
}

fn on_fault(fault: &PageFault) -> Response {
    let (streams, process) = WATCHING.get().expect("it is set before the handler is installed");
    if *process == std::process::id() {
        return streams.judge_fault(fault);
    }
    // A forked child has no device, and its lock may be held by a thread that is gone.
    match streams.state.try_lock() {
        Ok(mut state) if state.host.protection.is_closed() => {
            state.host.protection.open();
            Response::Retry
        }
        _ => Response::PassOn,
    }
}

fn on_step() {
    let (streams, _) = WATCHING.get().expect("it is set before the handler is installed");
    let host = &mut lock(&streams.state).host;
    // The page of another thread's step may be among them. That thread then faults again.
    for address in std::mem::take(&mut host.stepping) {
        if host.protection.allowed_at(address) != Allowed::Anything {
            host.protection.reclose_page(address);
        }
    }
}
