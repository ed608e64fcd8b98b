//! Quick ways through the commonest accesses: those that can be seen at a glance to find nothing.
//!
//! A read of shared memory that nothing has written since the last barrier matters only if
//! something writes there before the next, so it is put in a list, and goes into the shadow only
//! then. A gather from global memory takes one record for each line that it touches. Whatever is in
//! doubt goes the long way, through `access`.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Run;
use softwarp_machine::{Mask, Purpose, WARP, lanes_of};

use super::Checker;
use super::buffers::cut;
use super::clock::Tick;
use super::record::{AccessFlags, Record, Spread};
use super::visit::{Visit, record_of};
use crate::lines::{LINE, PAGE, span};

/// The list of reads is emptied into the shadow at this length, to stay in the cache.
const MAX_DEFERRED: usize = 8192;

/// A run of lanes that read shared memory.
struct Read {
    start: u32,
    site: u32,
    tick: Tick,
    /// With `count` and `uniform`, a [`Run`] in fewer bytes.
    first: u8,
    count: u8,
    uniform: bool,
    size: u8,
    warp: u8,
}

/// The plain reads of shared memory since the last barrier that are not yet in the shadow.
#[derive(Default)]
pub(super) struct Deferred {
    reads: Vec<Read>,
    /// Holds all of their bytes.
    hull: Range<u64>,
}

impl Deferred {
    pub(super) fn clear(&mut self) {
        self.reads.clear();
        self.hull = 0..0;
    }

    #[inline]
    pub(super) fn overlaps(&self, range: &Range<u64>) -> bool {
        range.start < self.hull.end && self.hull.start < range.end
    }
}

impl Checker {
    /// Puts the deferred reads in the shadow. Nothing has written their bytes since, so they race
    /// with nothing yet.
    pub(super) fn flush_deferred(&mut self) {
        for &Read { start, site, tick, first, count, uniform, size, warp } in &self.deferred.reads {
            let run = Run { first: first.into(), count: count.into(), uniform };
            let start = u64::from(start);
            let size = u32::from(size);
            let flags = AccessFlags::default();
            let template = Record {
                bytes: 0,
                block: self.order.key.block,
                tick,
                site,
                lanes: 0,
                warp,
                flags,
                spread: Spread::All,
            };
            let bytes = if uniform { size } else { size * run.count };
            for part in cut(start..start + u64::from(bytes), LINE) {
                let record = record_of(template, size, run, start, &part);
                self.shared.insert((part.start / LINE) as usize, record, false, &self.order);
            }
        }
        self.deferred.clear();
    }

    /// Deals with a plain read of shared memory, or returns false.
    #[inline(always)]
    pub(super) fn try_defer_shared_read(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u32; WARP],
        runs: impl Iterator<Item = Run>,
    ) -> bool {
        let size = visit.access.bytes();
        let offset = visit.access.offset;
        let address = |lane: u32| addresses[lane as usize % WARP].wrapping_add_signed(offset);
        let variable =
            self.shared_variable(visit, address(visit.step.mask.trailing_zeros()).into());
        let site = visit.site;
        let tick = self.order.now;
        let warp = visit.step.warp.number as u8;
        let before = self.deferred.reads.len();
        for Run { first, count, uniform } in runs {
            let start = address(first);
            let bytes = if uniform { size } else { size * count };
            let range = u64::from(start)..u64::from(start) + u64::from(bytes);
            if start & (size - 1) != 0
                || range.start < variable.start
                || variable.end < range.end
                || !self.shared.is_unchanged(range)
            {
                self.deferred.reads.truncate(before);
                return false;
            }
            self.deferred.reads.push(Read {
                start,
                site,
                tick,
                first: first as u8,
                count: count as u8,
                uniform,
                size: size as u8,
                warp,
            });
        }
        let hull = &mut self.deferred.hull;
        *hull = if before == 0 {
            variable
        } else {
            hull.start.min(variable.start)..hull.end.max(variable.end)
        };
        if self.deferred.reads.len() > MAX_DEFERRED {
            self.flush_deferred();
        }
        true
    }

    /// Deals with an atomic on shared memory, or returns false.
    #[inline(always)]
    pub(super) fn try_skip_shared_atomic(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u32; WARP],
    ) -> bool {
        let size = u64::from(visit.access.bytes());
        let mask = visit.step.mask;
        let address =
            |lane: usize| u64::from(addresses[lane].wrapping_add_signed(visit.access.offset));
        let variable = self.shared_variable(visit, address(mask.trailing_zeros() as usize % WARP));
        if self.deferred.overlaps(&variable) || self.order.knows_warps {
            return false;
        }
        for lane in lanes_of(mask) {
            let at = address(lane);
            let valid = at & (size - 1) == 0 && variable.start <= at && at + size <= variable.end;
            let line = (at / LINE) as usize;
            if !valid || !self.shared.absorbs(line, span(at % LINE, size), &visit.template) {
                return false;
            }
        }
        true
    }

    /// Deals with some lanes of a plain read, if they are in the allocation that its site last
    /// touched. On returning false it may have recorded some of them, which does no harm.
    pub(super) fn try_record_gather(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u64; WARP],
        mut lanes: Mask,
    ) -> bool {
        let Some(buffer) = self.buffers[visit.site as usize].as_deref() else { return false };
        if buffer.allocation.purpose == Purpose::Heap || buffer.freed.load(Relaxed) {
            return false;
        }
        let size = u64::from(visit.access.bytes());
        // Turns an address operand into an offset from the buffer's first page.
        let to_offset = (i64::from(visit.access.offset) as u64).wrapping_sub(buffer.base);
        let start = buffer.allocation.address - buffer.base;
        let end = buffer.allocation.end() - buffer.base;
        let one_access = span(0, size);
        let serial = *self.launch.serial;
        let trusted = !self.order.knows_blocks;
        while lanes != 0 {
            // Take the lowest lanes, for as long as they are in one line.
            let all = lanes;
            let line =
                addresses[lanes.trailing_zeros() as usize].wrapping_add(to_offset) / LINE * LINE;
            let mut bytes = 0_u64;
            let mut low_bits = 0;
            while let Some(address) = addresses.get(lanes.trailing_zeros() as usize) {
                let within = address.wrapping_add(to_offset) ^ line;
                if within >= LINE {
                    break;
                }
                bytes |= one_access << within;
                low_bits |= within;
                lanes &= lanes - 1;
            }

            let first = line + u64::from(bytes.trailing_zeros());
            let last = line + (LINE - 1 - u64::from(bytes.leading_zeros()));
            if low_bits & (size - 1) != 0 || first < start || end <= last {
                return false;
            }
            if trusted && buffer.read_is_noop(serial, line, bytes) {
                continue;
            }
            let page = buffer.page(line);
            let index = (line % PAGE / LINE) as usize;
            let mut shadow = page.lock(&self.launch.serial);
            if bytes & !shadow.line(index).unchanged() != 0 {
                return false;
            }
            let lanes = all & !lanes;
            let record = Record {
                bytes,
                lanes,
                spread: if lanes.is_power_of_two() { Spread::All } else { Spread::Some },
                ..visit.template
            };
            record.trace(&mut self.tracer, buffer.base + line);
            shadow.insert(index, record, true, &self.order);
            page.noop_reads[index].store(shadow.line(index).noop_reads(), Relaxed);
        }
        true
    }
}
