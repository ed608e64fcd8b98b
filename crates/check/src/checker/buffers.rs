//! The allocations of global memory as the checker knows them, each with its shadow, which is made
//! a page at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use softwarp_machine::{Allocation, Purpose, Watcher};

use super::page::Page;
use super::shadow::{Shadow, ShadowLine};
use crate::lines::{LINE, PAGE, span};
use crate::{Location, lock};

/// How many freed allocations are remembered, to tell a use after free from a stray address.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
struct PageSlot {
    /// Until there is a page: whether all of its bytes are defined, or none.
    defined: AtomicBool,
    page: OnceLock<Box<Page>>,
    /// The page's [`Shadow::addresses`] when it was last used.
    hints: [AtomicUsize; 2],
}

/// A block of device `malloc`.
#[derive(Clone)]
pub(super) struct HeapBlock {
    pub(super) size: u64,
    pub(super) freed: bool,
    /// The kernel and the place that allocated it.
    pub(super) origin: Arc<(String, Vec<Location>)>,
}

/// An allocation, and its shadow.
pub(super) struct Buffer {
    pub(super) allocation: Allocation,
    /// The address of the first page, so that lines are aligned even in registered memory.
    pub(super) base: u64,
    pub(super) freed: AtomicBool,
    pub(super) name: OnceLock<String>,
    /// For the heap, its blocks.
    pub(super) blocks: Mutex<BTreeMap<u64, HeapBlock>>,
    slots: Box<[PageSlot]>,
}

impl Buffer {
    fn new(allocation: Allocation) -> Self {
        let base = allocation.address / LINE * LINE;
        // The host writes the other kinds unseen, or they start as zeros.
        let defined = !matches!(allocation.purpose, Purpose::Device | Purpose::Heap);
        let slot = |_| PageSlot { defined: defined.into(), ..PageSlot::default() };
        let slots = (0..(allocation.end() - base).div_ceil(PAGE)).map(slot).collect();
        Self {
            allocation,
            base,
            freed: false.into(),
            name: OnceLock::new(),
            blocks: Mutex::default(),
            slots,
        }
    }

    #[inline]
    pub(super) fn holds(&self, range: &Range<u64>) -> bool {
        self.allocation.address <= range.start && range.end <= self.allocation.end()
    }

    /// Whether the host can write it unseen, so that all of it always counts as defined.
    #[inline]
    pub(super) fn is_host_writable(&self) -> bool {
        !matches!(self.allocation.purpose, Purpose::Device | Purpose::Heap | Purpose::Module)
    }

    /// The last heap block that starts at or before `address`.
    pub(super) fn block_at(&self, address: u64) -> Option<(u64, HeapBlock)> {
        lock(&self.blocks)
            .range(..=address)
            .next_back()
            .map(|(start, block)| (*start, block.clone()))
    }

    /// Notes a new heap block, in place of the freed ones that it overlaps.
    pub(super) fn add_block(&self, start: u64, block: HeapBlock) {
        let end = start + block.size;
        let mut blocks = lock(&self.blocks);
        while let Some((&old, _)) =
            blocks.range(..end).next_back().filter(|(at, old)| start < *at + old.size)
        {
            blocks.remove(&old);
        }
        blocks.insert(start, block);
        self.define(start..end, false);
    }

    /// The page at an offset from `base`.
    #[inline]
    pub(super) fn page(&self, offset: u64) -> &Page {
        let slot = &self.slots[(offset / PAGE) as usize];
        slot.page.get_or_init(|| Box::new(Page::new(slot.defined.load(Relaxed))))
    }

    /// Notes where a page's shadow is, for `prefetch`.
    #[inline]
    pub(super) fn remember(&self, offset: u64, shadow: &Shadow) {
        let hints = &self.slots[(offset / PAGE) as usize].hints;
        for (hint, address) in hints.iter().zip(shadow.addresses()) {
            hint.store(address, Relaxed);
        }
    }

    /// Starts to fetch what a warp's access at an offset would need, which otherwise is a chain of
    /// cache misses.
    #[inline]
    pub(super) fn prefetch(&self, offset: u64) {
        let Some(slot) = self.slots.get((offset / PAGE) as usize) else { return };
        let Some(page) = slot.page.get() else { return };
        let index = (offset % PAGE / LINE) as usize;
        let lines = slot.hints[0].load(Relaxed) + index * size_of::<ShadowLine>();
        let records = slot.hints[1].load(Relaxed);
        prefetch((&raw const page.launch).addr());
        prefetch((&raw const page.noop_reads[index]).addr());
        prefetch((&raw const page.shadow).addr());
        // A warp's 32 words are two cache lines.
        for start in [lines, records, (self.base + offset) as usize] {
            prefetch(start);
            prefetch(start + 64);
        }
    }

    /// Whether a plain read of some bytes of one line can find and add nothing.
    #[inline]
    pub(super) fn read_is_noop(&self, launch: u64, offset: u64, bytes: u64) -> bool {
        self.slots[(offset / PAGE) as usize].page.get().is_some_and(|page| {
            page.launch.load(Relaxed) == launch
                && page.noop_reads[(offset % PAGE / LINE) as usize].load(Relaxed) & bytes == bytes
        })
    }

    /// Marks the addresses of `range` as having values or not, and forgets who touched them.
    pub(super) fn define(&self, range: Range<u64>, defined: bool) {
        let first = self.allocation.address - self.base;
        let end = self.allocation.end() - self.base;
        for part in cut(self.offsets(range), PAGE) {
            let slot = &self.slots[(part.start / PAGE) as usize];
            let whole = (part.start % PAGE == 0 || part.start == first)
                && (part.end % PAGE == 0 || part.end == end);
            if whole {
                slot.defined.store(defined, Relaxed);
            }
            // A page that is all of one kind needs no shadow until a kernel touches it.
            if slot.page.get().is_none() && slot.defined.load(Relaxed) == defined {
                continue;
            }
            let page = self.page(part.start);
            let mut shadow = lock(&page.shadow);
            if whole {
                shadow.forget();
            }
            for part in cut(part, LINE) {
                let index = (part.start % PAGE / LINE) as usize;
                let bytes = span(part.start % LINE, part.end - part.start);
                shadow.erase(index, bytes);
                let line = shadow.line(index);
                line.defined = if defined { line.defined | bytes } else { line.defined & !bytes };
                page.noop_reads[index].store(0, Relaxed);
            }
        }
    }

    /// Adds the parts of `range` that have no values to `found`.
    fn undefined(&self, range: Range<u64>, found: &mut Vec<Range<u64>>) {
        let mut note = |start: u64, count: u64| match found.last_mut() {
            Some(last) if last.end == self.base + start => last.end += count,
            _ => found.push(self.base + start..self.base + start + count),
        };
        for part in cut(self.offsets(range), PAGE) {
            let slot = &self.slots[(part.start / PAGE) as usize];
            let Some(page) = slot.page.get() else {
                if !slot.defined.load(Relaxed) {
                    note(part.start, part.end - part.start);
                }
                continue;
            };
            let mut shadow = lock(&page.shadow);
            for part in cut(part, LINE) {
                let line = shadow.line((part.start % PAGE / LINE) as usize);
                let mut missing = span(part.start % LINE, part.end - part.start) & !line.defined;
                while missing != 0 {
                    let first = u64::from(missing.trailing_zeros());
                    let count = u64::from((missing >> first).trailing_ones());
                    note(part.start / LINE * LINE + first, count);
                    missing &= !span(first, count);
                }
            }
        }
    }

    /// The part of `range` that is in the buffer, as offsets from `base`.
    fn offsets(&self, range: Range<u64>) -> Range<u64> {
        let [start, end] = [range.start, range.end]
            .map(|at| at.clamp(self.allocation.address, self.allocation.end()));
        start - self.base..end - self.base
    }
}

#[inline]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address does nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const i8);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Cuts `range` at each multiple of `unit`.
#[inline]
pub(super) fn cut(mut range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let end = ((range.start / unit + 1) * unit).min(range.end);
        (range.start < end).then(|| std::mem::replace(&mut range.start, end)..end)
    })
}

#[derive(Default)]
struct Table {
    live: BTreeMap<u64, Arc<Buffer>>,
    freed: BTreeMap<u64, Allocation>,
    freed_order: VecDeque<Allocation>,
}

/// Every allocation of one device.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<Table>);

impl Buffers {
    /// The allocation that holds `address`.
    pub(super) fn find(&self, address: u64) -> Option<Arc<Buffer>> {
        let table = lock(&self.0);
        let (_, buffer) = table.live.range(..=address).next_back()?;
        (address < buffer.allocation.end()).then(|| buffer.clone())
    }

    /// The freed allocation that held `address`.
    pub(super) fn find_freed(&self, address: u64) -> Option<Allocation> {
        let table = lock(&self.0);
        let (_, &freed) = table.freed.range(..=address).next_back()?;
        (address < freed.end()).then_some(freed)
    }

    /// The allocation that is closest to `address`.
    pub(super) fn nearest(&self, address: u64) -> Option<Arc<Buffer>> {
        let table = lock(&self.0);
        let below = table.live.range(..=address).next_back();
        let above = table.live.range(address..).next();
        let distance = |buffer: &&Arc<Buffer>| {
            let allocation = buffer.allocation;
            allocation.address.abs_diff(address).min(allocation.end().abs_diff(address))
        };
        below.into_iter().chain(above).map(|(_, buffer)| buffer).min_by_key(distance).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Buffer>> {
        lock(&self.0).live.values().cloned().collect()
    }

    /// Names the allocation at `address` in findings.
    pub(crate) fn name(&self, address: u64, name: String) {
        if let Some(buffer) = self.find(address) {
            buffer.name.get_or_init(|| name);
        }
    }

    /// Whether `address` is in an allocation that was freed.
    pub(crate) fn is_freed(&self, address: u64) -> bool {
        self.find_freed(address).is_some()
    }

    /// The parts of `range` that have no values, within the allocation that it starts in.
    pub(crate) fn undefined(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut holes = Vec::new();
        if let Some(buffer) = self.find(range.start) {
            buffer.undefined(range, &mut holes);
        }
        holes
    }

    fn overlapping(&self, range: &Range<u64>) -> Vec<Arc<Buffer>> {
        let table = lock(&self.0);
        let below_end = table.live.range(..range.end).rev().map(|(_, buffer)| buffer);
        below_end.take_while(|buffer| range.start < buffer.allocation.end()).cloned().collect()
    }

    fn define(&self, range: Range<u64>, defined: bool) {
        for buffer in self.overlapping(&range).iter().filter(|buffer| !buffer.is_host_writable()) {
            buffer.define(range.clone(), defined);
        }
    }
}

impl Watcher for Buffers {
    fn allocated(&self, allocation: &Allocation) {
        let buffer = Arc::new(Buffer::new(*allocation));
        let mut table = lock(&self.0);
        // These addresses are in use again, so an access to them is no use after free.
        while let Some((&start, _)) = table
            .freed
            .range(..allocation.end())
            .next_back()
            .filter(|old| allocation.address < old.1.end())
        {
            table.freed.remove(&start);
        }
        table.live.insert(allocation.address, buffer);
    }

    fn freed(&self, allocation: &Allocation) {
        let mut table = lock(&self.0);
        if let Some(buffer) = table.live.remove(&allocation.address) {
            buffer.freed.store(true, Relaxed);
        }
        table.freed.insert(allocation.address, *allocation);
        table.freed_order.push_back(*allocation);
        if table.freed_order.len() > MAX_REMEMBERED
            && let Some(oldest) = table.freed_order.pop_front()
            && table.freed.get(&oldest.address) == Some(&oldest)
        {
            table.freed.remove(&oldest.address);
        }
    }

    fn written(&self, address: u64, size: u64) {
        self.define(address..address + size, true);
    }

    fn copied(&self, to: u64, from: u64, size: u64) {
        // The copy is defined wherever its source is.
        let mut holes = Vec::new();
        for buffer in self.overlapping(&(from..from + size)).iter() {
            buffer.undefined(from..from + size, &mut holes);
        }
        self.written(to, size);
        for hole in holes {
            self.define(hole.start - from + to..hole.end - from + to, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_carries_its_unwritten_bytes_along() {
        let buffers = Buffers::default();
        for address in [0x10000, 0x20000] {
            buffers.allocated(&Allocation {
                address,
                size: 10_000,
                purpose: Purpose::Device,
                serial: address,
            });
        }
        buffers.written(0x10000, 70);
        buffers.written(0x10000 + 73, 9000);
        buffers.copied(0x20001, 0x10000, 9500);
        let mut holes = Vec::new();
        buffers.find(0x20000).unwrap().undefined(0..u64::MAX, &mut holes);
        let holes: Vec<_> =
            holes.into_iter().map(|hole| (hole.start - 0x20000, hole.end - 0x20000)).collect();
        assert_eq!(holes, [(0, 1), (71, 74), (9074, 10_000)]);
    }
}
