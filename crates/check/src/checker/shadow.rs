//! Which bytes have a value, and who has touched them: the race detector's memory.
//!
//! The method is FastTrack's (Flanagan and Freund, 2009), fitted to warps. Memory is cut into lines
//! of 64 bytes. A line has a list of records, each for the part of one warp's access that fell in
//! it, and masks that sum the list up, so that most accesses never walk it. A write replaces what
//! it covers. Of reads that are not ordered with each other, enough are kept that a write cannot
//! come after them all without ordering: two from different warps in shared memory, or from
//! different blocks in global memory. Where warps signal to each other, as in a pipeline, shared
//! memory keeps a read by each.

use softwarp_machine::{AccessKind, Mask, lanes_of};

use super::order::HappensBefore;
use super::record::{AccessFlags, Race, Record, Spread, find_race};
use crate::lines::LINE;

/// So many stores of one value to a byte are kept, which is more than a block has warps.
const MAX_SAME_VALUE_STORES: usize = 40;
/// Ends a list of records. No record has this index.
const END: u32 = u32::MAX;

/// The shadow of [`LINE`] bytes: the head of their list of records, and masks that sum it up.
///
/// Each mask has a bit for each byte. `defined` lasts. The others hold for one epoch, which ends
/// with a full barrier or the launch, and may have more bytes than the records do.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct ShadowLine {
    pub(super) defined: u64,
    pub(super) touched: u64,
    pub(super) written: u64,
    /// Touched by something that an atomic can race with.
    exposed: u64,
    /// Where so many plain reads are kept that another would show no more races.
    saturated_reads: u64,
    /// Likewise for morally strong writes.
    saturated_atomics: u64,
    /// Where several stores are kept, since they wrote one value.
    same_value_stores: u64,
    epoch: u32,
    head: u32,
}

impl ShadowLine {
    /// The bytes that have values, and have not been written in this epoch.
    #[inline]
    pub(super) fn unchanged(&self) -> u64 {
        self.defined & !self.written
    }

    /// The bytes of which a plain read can find and add nothing.
    #[inline]
    pub(super) fn noop_reads(&self) -> u64 {
        self.saturated_reads & self.unchanged()
    }
}

/// For each byte of a line, a count that stops at three.
#[derive(Default)]
struct Tally {
    at_least_one: u64,
    at_least_two: u64,
    at_least_three: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, bytes: u64) {
        self.at_least_three |= self.at_least_two & bytes;
        self.at_least_two |= self.at_least_one & bytes;
        self.at_least_one |= bytes;
    }
}

/// The kept accesses that are like a new one and not ordered with it, by where they came from.
#[derive(Default)]
struct Witnesses {
    same_warp: Tally,
    same_block: Tally,
    other_blocks: Tally,
}

impl Witnesses {
    /// The bytes for which the new access need not be kept. A later write that races with it would
    /// most likely race with one of these too, so the history of each byte stays short.
    #[inline]
    fn suffice(&self) -> u64 {
        let Self { same_warp, same_block, other_blocks } = self;
        let one_here = same_warp.at_least_one | same_block.at_least_one;
        let two_here = same_warp.at_least_two
            | same_block.at_least_two
            | (same_warp.at_least_one & same_block.at_least_one);
        two_here | (one_here & other_blocks.at_least_one) | other_blocks.at_least_three
    }
}

/// The shadow of a block's shared memory, or of a page of global memory.
#[derive(Clone, Default)]
pub(super) struct Shadow {
    lines: Vec<ShadowLine>,
    /// Each with the next of its line, or of the free list.
    records: Vec<(Record, u32)>,
    free: u32,
    epoch: u32,
    /// Lines from before this epoch have no defined bytes.
    born: u32,
}

impl Shadow {
    pub(super) fn new(lines: usize, defined: bool) -> Self {
        let line =
            ShadowLine { defined: if defined { u64::MAX } else { 0 }, ..ShadowLine::default() };
        Self { lines: vec![line; lines], records: Vec::new(), free: END, epoch: 1, born: 0 }
    }

    /// Where its lines are, and where its next record will go.
    #[inline]
    pub(super) fn addresses(&self) -> [usize; 2] {
        [self.lines.as_ptr().addr(), self.records.as_ptr_range().end.addr()]
    }

    /// Forgets every access.
    pub(super) fn forget(&mut self) {
        if self.epoch == u32::MAX {
            // The count is about to wrap, so bring every line up to date and start again.
            for index in 0..self.lines.len() {
                self.line(index).epoch = 0;
            }
            self.epoch = 0;
            self.born = 0;
        }
        self.records.clear();
        self.free = END;
        self.epoch += 1;
    }

    /// Replaces its accesses by those of an earlier copy, and keeps which bytes have values.
    pub(super) fn take_accesses_from(&mut self, mut copy: Self) {
        for index in 0..self.lines.len() {
            copy.line(index).defined = self.line(index).defined;
        }
        *self = copy;
    }

    /// Forgets every value too.
    pub(super) fn renew(&mut self) {
        self.forget();
        self.born = self.epoch;
    }

    /// A line, which is cleared now if it is of an earlier epoch: forgetting touches no line.
    #[inline(always)]
    pub(super) fn line(&mut self, index: usize) -> &mut ShadowLine {
        let line = &mut self.lines[index];
        if line.epoch != self.epoch {
            let defined = if line.epoch < self.born { 0 } else { line.defined };
            *line = ShadowLine { defined, epoch: self.epoch, head: END, ..ShadowLine::default() };
        }
        line
    }

    /// Whether all bytes of a range, which is not empty, are [`ShadowLine::unchanged`].
    #[inline(always)]
    pub(super) fn is_unchanged(&mut self, range: std::ops::Range<u64>) -> bool {
        let mut index = (range.start / LINE) as usize;
        let last = ((range.end - 1) / LINE) as usize;
        let mut bytes = u64::MAX << (range.start % LINE);
        while index < last {
            if bytes & !self.line(index).unchanged() != 0 {
                return false;
            }
            index += 1;
            bytes = u64::MAX;
        }
        let before_end = u64::MAX >> (range.end.wrapping_neg() % LINE);
        bytes & before_end & !self.line(last).unchanged() == 0
    }

    /// Whether an atomic like `template` on some bytes of a line would neither find nor add
    /// anything.
    #[inline(always)]
    pub(super) fn absorbs(&mut self, index: usize, bytes: u64, template: &Record) -> bool {
        let line = *self.line(index);
        if bytes & (line.exposed | !line.defined) != 0 {
            return false;
        }
        let repeats =
            |(last, _): &(Record, u32)| last.is_same_step(template) && bytes & !last.bytes == 0;
        bytes & !line.saturated_atomics == 0
            || self.records.get(line.head as usize).is_some_and(repeats)
    }

    /// Forgets the accesses to some bytes of a line.
    pub(super) fn erase(&mut self, index: usize, bytes: u64) {
        let line = self.line(index);
        line.touched &= !bytes;
        line.written &= !bytes;
        line.exposed &= !bytes;
        line.saturated_reads &= !bytes;
        line.saturated_atomics &= !bytes;
        self.sift(index, |old| old.bytes &= !bytes);
    }

    /// Shows `visit` each record of a line, and drops those that it leaves with no bytes.
    #[inline]
    fn sift(&mut self, index: usize, mut visit: impl FnMut(&mut Record)) {
        let mut before = END;
        let mut at = self.lines[index].head;
        while let Some((record, link)) = self.records.get_mut(at as usize) {
            let next = *link;
            visit(record);
            if record.bytes == 0 {
                // Move it from the line's list to the free list.
                *link = std::mem::replace(&mut self.free, at);
                match self.records.get_mut(before as usize) {
                    Some((_, link)) => *link = next,
                    None => self.lines[index].head = next,
                }
            } else {
                before = at;
            }
            at = next;
        }
    }

    /// Checks an access against a line's records, and adds it to them.
    ///
    /// `changes` gives the bytes that a store is about to change. Races are added to `races`.
    #[inline(always)]
    pub(super) fn access(
        &mut self,
        index: usize,
        new: Record,
        global: bool,
        order: &HappensBefore,
        changes: impl Fn(&Record) -> u64,
        races: &mut Vec<Race>,
    ) {
        let flags = new.flags;
        let line = self.line(index);
        // A byte stays saturated only until some threads learn of its records and others do not.
        let is_partly_known = if global { order.knows_blocks } else { order.knows_warps };
        let (rivals, saturated) = match flags {
            _ if flags.is_plain_read() => (line.written, line.saturated_reads),
            _ if flags.is_morally_strong_write() => (line.exposed, line.saturated_atomics),
            _ => (line.touched, 0),
        };
        if !is_partly_known && new.bytes & (rivals | !saturated) == 0 {
            return;
        }
        let bytes = if new.bytes & line.touched == 0 {
            new.bytes
        } else {
            // A copy, so that `new` can stay in registers on the paths that do not come here.
            self.compare(index, &{ new }, global, order, &changes, races)
        };
        if bytes != 0 {
            self.add(index, Record { bytes, ..new }, global);
        }
    }

    /// Checks a read against a line's records, and leaves them as they are.
    pub(super) fn probe(
        &mut self,
        index: usize,
        read: &Record,
        order: &HappensBefore,
        races: &mut Vec<Race>,
    ) {
        let line = *self.line(index);
        if read.bytes & line.written == 0 {
            return;
        }
        let follows_agreement = read.bytes & line.same_value_stores != 0;
        let exempt = if follows_agreement { self.ordered_after_one(index, read, order) } else { 0 };
        for old in self.records(index, read.bytes) {
            if old.conflicts(read) && !order.covers(read.warp, old) {
                let lanes = read.lanes & !exempt;
                races.extend(find_race(old, read, lanes, old.bytes & read.bytes, order));
            }
        }
    }

    /// Adds an access whose races, if any, are found by other means.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        index: usize,
        new: Record,
        global: bool,
        order: &HappensBefore,
    ) {
        self.access(index, new, global, order, |_| 0, &mut Vec::new());
    }

    /// Finds races, and drops what the new access makes needless. Returns the bytes of it that are
    /// worth keeping.
    fn compare(
        &mut self,
        index: usize,
        new: &Record,
        global: bool,
        order: &HappensBefore,
        changes: &dyn Fn(&Record) -> u64,
        races: &mut Vec<Race>,
    ) -> u64 {
        let ShadowLine { written, same_value_stores, .. } = self.lines[index];
        let replaces = new.flags.has(AccessFlags::WRITE) && !new.flags.is_morally_strong_write();
        let rewrites = new.flags.is_store() && new.bytes & written != 0;
        let (same_value, spare) =
            if rewrites { self.agreement(index, new, order, changes) } else { (0, 0) };
        let follows_agreement = new.bytes & same_value_stores != 0;
        let exempt = if follows_agreement { self.ordered_after_one(index, new, order) } else { 0 };

        let keeps_each_warp = order.keeps_each_warp && !global && new.flags.is_plain_read();
        let mut witnesses = Witnesses::default();
        self.sift(index, |old| {
            let shared = old.bytes & new.bytes;
            if shared == 0 {
                return;
            }
            let ordered = old.same_threads(new) || order.covers(new.warp, old);
            if !ordered && old.conflicts(new) {
                // Two stores race only where their values differ.
                let stores = |record: &Record| record.flags.kind() == AccessKind::Write;
                let differing = if stores(old) && stores(new) { changes(new) } else { !same_value };
                let lanes = if old.flags.is_store() { new.lanes & !exempt } else { new.lanes };
                races.extend(find_race(old, new, lanes, shared & differing, order));
            }

            // As in FastTrack, a store stands for all that it covers, and any other access for the
            // like ones that happen before it.
            if replaces {
                old.bytes &= !shared | same_value;
            } else if old.flags == new.flags {
                let first_lane = new.lanes.trailing_zeros() as usize;
                let is_known = || old.lanes & !order.known_to(new.warp, first_lane, old) == 0;
                if ordered || old.is_queued_before(new) {
                    old.bytes &= !shared;
                } else if keeps_each_warp && !old.same_warp(new) {
                    // It stays beside the new one, as a write may come after only one of the two.
                } else if is_known() {
                    old.bytes &= !shared;
                } else if old.same_warp(new) {
                    witnesses.same_warp.add(shared);
                } else if old.block == new.block {
                    witnesses.same_block.add(shared);
                } else {
                    witnesses.other_blocks.add(shared);
                }
            }
        });

        // With the new access, a byte has witnesses from two warps, or two blocks if it is global.
        let farthest = if global { &witnesses.other_blocks } else { &witnesses.same_block };
        let line = &mut self.lines[index];
        if replaces {
            line.saturated_reads &= !new.bytes;
            line.saturated_atomics &= !new.bytes;
            line.same_value_stores = (line.same_value_stores & !new.bytes) | same_value;
        } else if new.flags.is_plain_read() {
            line.saturated_reads |= farthest.at_least_one;
        } else if new.flags.is_morally_strong_write() {
            line.saturated_atomics |= farthest.at_least_one;
        }
        new.bytes & !(witnesses.suffice() | spare)
    }

    /// The records that a line of this epoch keeps of some of `bytes`.
    pub(super) fn records(&self, index: usize, bytes: u64) -> impl Iterator<Item = &Record> {
        debug_assert_eq!(self.lines[index].epoch, self.epoch);
        let first = self.records.get(self.lines[index].head as usize);
        let chain = std::iter::successors(first, |(_, next)| self.records.get(*next as usize));
        chain.map(|(record, _)| record).filter(move |record| record.bytes & bytes != 0)
    }

    fn stores(&self, index: usize, bytes: u64) -> impl Iterator<Item = &Record> {
        self.records(index, bytes).filter(|record| record.flags.is_store())
    }

    /// The bytes to which a store writes what one that it is not ordered with wrote, and those of
    /// them for which it need not be kept. Whoever reads after any of these stores gets the same
    /// value, so they stand together.
    fn agreement(
        &self,
        index: usize,
        new: &Record,
        order: &HappensBefore,
        changes: &dyn Fn(&Record) -> u64,
    ) -> (u64, u64) {
        let mut rivalled = 0;
        let mut spare = 0;
        for (count, old) in self.stores(index, new.bytes).enumerate() {
            let repeated = old.same_threads(new)
                || (old.same_warp(new) && (old.lanes, old.spread) == (new.lanes, new.spread));
            if repeated || count + 1 >= MAX_SAME_VALUE_STORES {
                spare |= old.bytes;
            }
            if !old.same_threads(new) && !order.covers(new.warp, old) && !old.is_asynchronous() {
                rivalled |= old.bytes & new.bytes;
            }
        }
        if rivalled == 0 || new.is_asynchronous() {
            return (0, 0);
        }
        let same_value = rivalled & !changes(new);
        (same_value, same_value & spare)
    }

    /// The lanes of a read that come after one of the stores that agree on their bytes, or may, if
    /// not all were kept.
    fn ordered_after_one(&self, index: usize, new: &Record, order: &HappensBefore) -> Mask {
        if new.flags.has(AccessFlags::WRITE) {
            return 0;
        }
        let mut lanes = 0;
        for lane in lanes_of(new.lanes) {
            let bytes = new.bytes_of(lane);
            let mut count = 0;
            let mut known = 0;
            for old in self.stores(index, bytes) {
                let follows = order.covers(new.warp, old)
                    || find_race(old, new, 1 << lane, old.bytes & bytes, order).is_none();
                if follows {
                    known |= old.bytes;
                }
                count += 1;
            }
            if bytes & self.lines[index].written & !known == 0 || count >= MAX_SAME_VALUE_STORES {
                lanes |= 1 << lane;
            }
        }
        lanes
    }

    #[inline(always)]
    fn add(&mut self, index: usize, new: Record, global: bool) {
        let line = &mut self.lines[index];
        line.touched |= new.bytes;
        line.written |= if new.flags.has(AccessFlags::WRITE) { new.bytes } else { 0 };
        line.exposed |= if new.flags.is_exposed() { new.bytes } else { 0 };
        // A gather would take many times its own size as a record for each lane.
        if let Some((last, _)) = self.records.get_mut(line.head as usize)
            && (new.flags.is_morally_strong_write() || (global && new.flags.is_plain_read()))
            && last.is_same_step(&new)
        {
            *last = Record {
                bytes: last.bytes | new.bytes,
                lanes: last.lanes | new.lanes,
                spread: Spread::Some,
                ..new
            };
        } else if let Some(place) = self.records.get_mut(self.free as usize) {
            let at = self.free;
            self.free = place.1;
            *place = (new, line.head);
            line.head = at;
        } else {
            let at = self.records.len() as u32;
            self.records.push((new, line.head));
            line.head = at;
        }
    }
}
