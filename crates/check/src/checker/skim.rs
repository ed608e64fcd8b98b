//! Quick ways through the commonest accesses: those that can be seen at a glance to find nothing.
//!
//! A read of shared memory that nothing has written since the last barrier matters only if something writes there before
//! the next, so it is put in a list, and goes into the shadow only then. A gather from global memory takes one record for
//! each line that it touches. Whatever is in doubt goes the long way, through `access`.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Run;
use softwarp_machine::{Mask, Purpose, WARP, lanes_of};

use super::Checker;
use super::access::{Visit, record_of};
use super::buffers::{PAGE, cut};
use super::clock::Tick;
use super::origin::Origin;
use super::shadow::{LINE, Manner, Record, Spread, span};

/// The list of reads is emptied into the shadow at this length, to stay in the cache.
const MOST_DEFERRED: usize = 8192;

struct Read {
    start: u32,
    site: u32,
    tick: Tick,
    /// The first lane, the lanes, and whether they have one address.
    run: (u8, u8, bool),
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
    /// Puts the deferred reads in the shadow. Nothing has written their bytes since, so they race with nothing yet.
    pub(super) fn catch_up(&mut self) {
        for &Read { start, site, tick, run: (first, count, uniform), size, warp } in
            &self.deferred.reads
        {
            let (run, start, size) = (
                Run { first: first.into(), count: count.into(), uniform },
                u64::from(start),
                u32::from(size),
            );
            let manner = Manner::default();
            let like = Record {
                bytes: 0,
                block: self.order.key.block,
                tick,
                site,
                lanes: 0,
                warp,
                manner,
                spread: Spread::All,
            };
            for part in
                cut(start..start + u64::from(if uniform { size } else { size * run.count }), LINE)
            {
                let record = record_of(like, size, run, start, &part);
                self.shared.access(
                    (part.start / LINE) as usize,
                    record,
                    false,
                    &self.order,
                    |_| 0,
                    &mut Vec::new(),
                );
            }
        }
        self.deferred.clear();
    }

    /// The bytes that an access to shared memory may touch, judging by its first address.
    #[inline(always)]
    fn variable(&self, visit: &Visit<'_>, address: u64) -> Range<u64> {
        let variables = &self.launch.shared;
        let index = match visit.origin {
            Origin::Shared(index) => index,
            _ => variables.partition_point(|variable| variable.end <= address),
        };
        variables.get(index).cloned().unwrap_or(0..0)
    }

    /// Deals with a plain read of shared memory, or returns false.
    #[inline(always)]
    pub(super) fn skim_shared_read(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u32; WARP],
        runs: impl Iterator<Item = Run>,
    ) -> bool {
        let (size, offset) = (visit.access.bytes(), visit.access.offset);
        let address = |lane: u32| addresses[lane as usize % WARP].wrapping_add_signed(offset);
        let variable = self.variable(visit, address(visit.step.mask.trailing_zeros()).into());
        let (site, tick, warp, before) =
            (visit.site, self.order.now, visit.step.warp.number as u8, self.deferred.reads.len());
        for Run { first, count, uniform } in runs {
            let start = address(first);
            let range = u64::from(start)
                ..u64::from(start) + u64::from(if uniform { size } else { size * count });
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
                run: (first as u8, count as u8, uniform),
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
        if self.deferred.reads.len() > MOST_DEFERRED {
            self.catch_up();
        }
        true
    }

    /// Deals with an atomic on shared memory, or returns false.
    #[inline(always)]
    pub(super) fn skim_shared_atomic(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u32; WARP],
    ) -> bool {
        let (size, mask) = (u64::from(visit.access.bytes()), visit.step.mask);
        let address =
            |lane: usize| u64::from(addresses[lane].wrapping_add_signed(visit.access.offset));
        let variable = self.variable(visit, address(mask.trailing_zeros() as usize % WARP));
        if self.deferred.overlaps(&variable) || self.order.knows_warps {
            return false;
        }
        for lane in lanes_of(mask) {
            let at = address(lane);
            let valid = at & (size - 1) == 0 && variable.start <= at && at + size <= variable.end;
            if !(valid
                && self.shared.absorbs((at / LINE) as usize, span(at % LINE, size), &visit.like))
            {
                return false;
            }
        }
        true
    }

    /// Deals with some lanes of a plain read, if they are in the allocation that its site last touched. On returning
    /// false it may have recorded some of them, which does no harm.
    pub(super) fn skim_gather(
        &mut self,
        visit: &Visit<'_>,
        addresses: &[u64; WARP],
        mut lanes: Mask,
    ) -> bool {
        let Some(buffer) = self.buffers[visit.site as usize].as_deref() else { return false };
        if buffer.allocation.purpose == Purpose::Heap || buffer.freed.load(Relaxed) {
            return false;
        }
        let (size, shift) = (
            u64::from(visit.access.bytes()),
            (i64::from(visit.access.offset) as u64).wrapping_sub(buffer.base),
        );
        let (start, end) =
            (buffer.allocation.address - buffer.base, buffer.allocation.end() - buffer.base);
        let (one, serial, trusted) = (span(0, size), self.launch.serial, !self.order.knows_blocks);
        while lanes != 0 {
            let (all, line) = (
                lanes,
                addresses[lanes.trailing_zeros() as usize].wrapping_add(shift) / LINE * LINE,
            );
            let (mut bytes, mut low_bits) = (0, 0);
            while let Some(within) = addresses
                .get(lanes.trailing_zeros() as usize)
                .map(|at| at.wrapping_add(shift) ^ line)
                .filter(|&at| at < LINE)
            {
                (bytes, low_bits, lanes) =
                    (bytes | one << within, low_bits | within, lanes & (lanes - 1));
            }
            let (first, last) = (
                line + u64::from(bytes.trailing_zeros()),
                line + (LINE - 1 - u64::from(bytes.leading_zeros())),
            );
            if low_bits & (size - 1) != 0 || first < start || end <= last {
                return false;
            }
            if trusted && buffer.is_quiet(serial, line, bytes) {
                continue;
            }
            let (page, index) = (buffer.page(line), (line % PAGE / LINE) as usize);
            let mut shadow = page.lock(serial);
            if bytes & !shadow.line(index).unchanged() != 0 {
                return false;
            }
            let lanes = all & !lanes;
            let record = Record {
                bytes,
                lanes,
                spread: if lanes.is_power_of_two() { Spread::All } else { Spread::Some },
                ..visit.like
            };
            shadow.access(index, record, true, &self.order, |_| 0, &mut Vec::new());
            page.quiet[index].store(shadow.line(index).quiet(), Relaxed);
        }
        true
    }
}
