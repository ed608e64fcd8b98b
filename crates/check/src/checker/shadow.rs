//! Which bytes have a value, and who has touched them: the race detector's memory.
//!
//! The method is FastTrack's (Flanagan and Freund, 2009), fitted to warps. Memory is cut into lines of 64 bytes. A line
//! has a list of records, each for the part of one warp's access that fell in it, and masks that sum the list up, so
//! that most accesses never walk it. A write replaces what it covers. Of reads that are not ordered with each other,
//! enough are kept that a write cannot come after them all without ordering: two from different warps in shared
//! memory, or from different blocks in global memory.

use softwarp_ir::{Access, Order as Ordering, Scope, Space};
use softwarp_machine::{AccessKind, Mask, lanes_of};

use super::clock::Tick;
use super::order::{IN_FLIGHT, Order};

/// The bytes in a line.
pub(super) const LINE: u64 = 64;
/// So many stores of one value to a byte are kept, which is more than a block has warps.
const MOST_AGREEING: usize = 40;
const END: u32 = u32::MAX;

/// The mask of `count` bytes of a line from byte `first`. The count is not 0.
#[inline]
pub(super) fn span(first: u64, count: u64) -> u64 {
    u64::MAX >> (LINE - count) << first
}

/// How an access takes part in races.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Manner(u8);

impl Manner {
    const WRITE: u8 = 1;
    const ATOMIC: u8 = 2;
    const STRONG: u8 = 4;
    /// Strong, with a scope that holds every thread that can reach the memory.
    const WIDE: u8 = 8;
    const VOLATILE: u8 = 16;

    #[inline]
    pub(super) fn of(kind: AccessKind, access: Access, space: Space) -> Self {
        let (atomic, volatile) = (kind == AccessKind::Atomic, access.order == Ordering::Volatile);
        let strong = atomic || access.order.is_strong();
        let wide = strong && (volatile || space == Space::Shared || access.scope != Scope::Block);
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let writes = flag(kind != AccessKind::Read, Self::WRITE) | flag(atomic, Self::ATOMIC);
        Self(
            writes
                | flag(strong, Self::STRONG)
                | flag(wide, Self::WIDE)
                | flag(volatile, Self::VOLATILE),
        )
    }

    #[inline]
    fn has(self, flags: u8) -> bool {
        self.0 & flags == flags
    }

    #[inline]
    pub(super) fn is_plain_read(self) -> bool {
        self.0 == 0
    }

    /// Whether it is a store that replaces what was there.
    #[inline]
    fn is_store(self) -> bool {
        self.kind() == AccessKind::Write && !self.is_accumulating()
    }

    /// Whether it writes, but can never race with another like it.
    #[inline]
    fn is_accumulating(self) -> bool {
        self.has(Self::WRITE | Self::WIDE) && !self.has(Self::VOLATILE)
    }

    #[inline]
    pub(super) fn kind(self) -> AccessKind {
        match (self.has(Self::ATOMIC), self.has(Self::WRITE)) {
            (true, _) => AccessKind::Atomic,
            (_, true) => AccessKind::Write,
            _ => AccessKind::Read,
        }
    }
}

/// Which of a record's lanes touched which of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spread {
    /// Byte `b` is lane `origin + (b >> shift)`'s.
    Stepped { origin: i8, shift: u8 },
    /// Each lane touched all.
    All,
    /// Each byte is some lane's, or all lanes wrote one value. To come after any of them is enough.
    Some,
}

/// The part of a warp's access that fell in one line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) bytes: u64,
    pub(super) block: u32,
    pub(super) tick: Tick,
    pub(super) site: u32,
    pub(super) lanes: Mask,
    pub(super) warp: u8,
    pub(super) manner: Manner,
    pub(super) spread: Spread,
}

impl Record {
    /// The lanes that touched some of `bytes`, which lie together.
    fn lanes_at(&self, bytes: u64) -> Mask {
        let Spread::Stepped { origin, shift } = self.spread else { return self.lanes };
        let [low, high] = [bytes.trailing_zeros(), 63 - bytes.leading_zeros()]
            .map(|byte| (byte >> shift) as i32 + i32::from(origin));
        span(low as u64, (high - low + 1) as u64) as Mask
    }

    #[inline]
    pub(super) fn bytes_of(&self, lane: usize) -> u64 {
        let Spread::Stepped { origin, shift } = self.spread else { return self.bytes };
        span(((lane as i64 - i64::from(origin)) << shift) as u64, 1 << shift)
    }

    #[inline]
    fn same_warp(&self, other: &Self) -> bool {
        self.block == other.block && self.warp == other.warp
    }

    /// Whether each byte that the two share was touched by one and the same thread.
    #[inline]
    fn same_threads(&self, other: &Self) -> bool {
        let alike = matches!(self.spread, Spread::Stepped { .. })
            || (self.lanes == other.lanes && self.lanes.is_power_of_two());
        self.same_warp(other) && self.spread == other.spread && alike && self.tick != IN_FLIGHT
    }

    /// Whether the two need to be ordered.
    #[inline]
    fn conflicts(&self, other: &Self) -> bool {
        let both = Manner(self.manner.0 & other.manner.0);
        let in_scope =
            both.has(Manner::WIDE) || (both.has(Manner::STRONG) && self.block == other.block);
        let within_warp = both.has(Manner::VOLATILE) && self.same_warp(other);
        (self.manner.0 | other.manner.0) & Manner::WRITE != 0 && (!in_scope || within_warp)
    }
}

/// Two accesses that nothing orders.
pub(super) struct Race {
    pub(super) earlier: Record,
    pub(super) earlier_lane: usize,
    pub(super) lane: usize,
    /// The first byte that they share, within the line.
    pub(super) byte: u32,
}

/// The masks other than `defined` hold for one epoch, and may have more bytes than the records do.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Line {
    pub(super) defined: u64,
    touched: u64,
    written: u64,
    /// Touched by something that an atomic can race with.
    exposed: u64,
    /// Where enough plain reads, and enough atomics, are kept.
    enough: [u64; 2],
    /// Where several stores are kept, since they wrote one value.
    agreed: u64,
    epoch: u32,
    head: u32,
}

impl Line {
    /// The bytes that have values, and have not been written in this epoch.
    #[inline]
    pub(super) fn unchanged(&self) -> u64 {
        self.defined & !self.written
    }

    /// The bytes of which a plain read can find and add nothing.
    #[inline]
    pub(super) fn quiet(&self) -> u64 {
        self.enough[0] & self.unchanged()
    }
}

/// The shadow of a block's shared memory, or of a page of global memory.
#[derive(Default)]
pub(super) struct Shadow {
    lines: Vec<Line>,
    /// Each with the next of its line, or of the free list.
    records: Vec<(Record, u32)>,
    free: u32,
    epoch: u32,
    /// Lines from before this epoch have no defined bytes.
    born: u32,
}

impl Shadow {
    pub(super) fn new(lines: usize, defined: bool) -> Self {
        let line = Line { defined: if defined { u64::MAX } else { 0 }, ..Line::default() };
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
            (0..self.lines.len()).for_each(|index| self.line(index).epoch = 0);
            (self.epoch, self.born) = (0, 0);
        }
        self.records.clear();
        (self.free, self.epoch) = (END, self.epoch + 1);
    }

    /// Forgets every value too.
    pub(super) fn renew(&mut self) {
        self.forget();
        self.born = self.epoch;
    }

    #[inline(always)]
    pub(super) fn line(&mut self, index: usize) -> &mut Line {
        let line = &mut self.lines[index];
        if line.epoch != self.epoch {
            let defined = if line.epoch < self.born { 0 } else { line.defined };
            *line = Line { defined, epoch: self.epoch, head: END, ..Line::default() };
        }
        line
    }

    /// Whether all bytes of a range, which is not empty, are [`Line::unchanged`].
    #[inline(always)]
    pub(super) fn is_unchanged(&mut self, range: std::ops::Range<u64>) -> bool {
        let (mut index, last) = ((range.start / LINE) as usize, ((range.end - 1) / LINE) as usize);
        let mut bytes = u64::MAX << (range.start % LINE);
        while index < last && bytes & !self.line(index).unchanged() == 0 {
            (index, bytes) = (index + 1, u64::MAX);
        }
        index == last
            && bytes & u64::MAX >> (range.end.wrapping_neg() % LINE) & !self.line(last).unchanged()
                == 0
    }

    /// Whether an atomic like `like` on some bytes of a line would neither find nor add anything.
    #[inline(always)]
    pub(super) fn absorbs(&mut self, index: usize, bytes: u64, like: &Record) -> bool {
        let line = *self.line(index);
        let repeats = |(last, _): &(Record, u32)| {
            (last.site, last.tick) == (like.site, like.tick)
                && last.same_warp(like)
                && bytes & !last.bytes == 0
        };
        bytes & (line.exposed | !line.defined) == 0
            && (bytes & !line.enough[1] == 0
                || self.records.get(line.head as usize).is_some_and(repeats))
    }

    /// Forgets the accesses to some bytes of a line.
    pub(super) fn erase(&mut self, index: usize, bytes: u64) {
        let line = self.line(index);
        for mask in [&mut line.touched, &mut line.written, &mut line.exposed]
            .into_iter()
            .chain(&mut line.enough)
        {
            *mask &= !bytes;
        }
        self.sift(index, |old| old.bytes &= !bytes);
    }

    /// Shows `visit` each record of a line, and drops those that it leaves with no bytes.
    #[inline]
    fn sift(&mut self, index: usize, mut visit: impl FnMut(&mut Record)) {
        let (mut before, mut at) = (END, self.lines[index].head);
        while let Some((record, link)) = self.records.get_mut(at as usize) {
            let next = *link;
            visit(record);
            if record.bytes == 0 {
                *link = std::mem::replace(&mut self.free, at);
                *self
                    .records
                    .get_mut(before as usize)
                    .map_or(&mut self.lines[index].head, |record| &mut record.1) = next;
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
        order: &Order,
        changes: impl Fn(&Record) -> u64,
        races: &mut Vec<Race>,
    ) {
        let (manner, line) = (new.manner, self.line(index));
        // The records that were found to be enough are so only until some threads learn of them and others do not.
        let trusted = !if global { order.knows_blocks } else { order.knows_warps };
        let (rivals, enough) = match manner {
            _ if manner.is_plain_read() => (line.written, line.enough[0]),
            _ if manner.is_accumulating() => (line.exposed, line.enough[1]),
            _ => (line.touched, 0),
        };
        if trusted && new.bytes & (rivals | !enough) == 0 {
            return;
        }
        let bytes = if new.bytes & line.touched == 0 {
            new.bytes
        } else {
            self.compare(index, &{ new }, global, order, &changes, races)
        };
        if bytes != 0 {
            self.add(index, Record { bytes, ..new }, global);
        }
    }

    /// Finds races, and drops what the new access makes needless. Returns the bytes of it that are worth keeping.
    fn compare(
        &mut self,
        index: usize,
        new: &Record,
        global: bool,
        order: &Order,
        changes: &dyn Fn(&Record) -> u64,
        races: &mut Vec<Race>,
    ) -> u64 {
        let replaces = new.manner.has(Manner::WRITE) && !new.manner.is_accumulating();
        let rewrites = new.manner.is_store() && new.bytes & self.lines[index].written != 0;
        let (agreed, spare) =
            if rewrites { self.agreement(index, new, order, changes) } else { (0, 0) };
        let excused = if new.bytes & self.lines[index].agreed != 0 {
            self.excused(index, new, order)
        } else {
            0
        };
        // The bytes with at least one, two and three like accesses that this is not ordered with: by its own warp, by
        // its own block, and by others.
        let [mut warp, mut block, mut grid] = [[0; 3]; 3];
        self.sift(index, |old| {
            let shared = old.bytes & new.bytes;
            if shared == 0 {
                return;
            }
            let ordered = old.same_threads(new) || order.covers(new.warp, old);
            if !ordered && old.conflicts(new) {
                let stores = |record: &Record| record.manner.kind() == AccessKind::Write;
                let bytes = if stores(old) && stores(new) {
                    shared & changes(new)
                } else {
                    shared & !agreed
                };
                races.extend(find_race(
                    old,
                    new,
                    new.lanes & !if old.manner.is_store() { excused } else { 0 },
                    bytes,
                    order,
                ));
            }
            let known = || {
                order.known_to(new.warp, new.lanes.trailing_zeros() as usize, old) & old.lanes
                    == old.lanes
            };
            if replaces {
                old.bytes &= !(shared & !agreed);
            } else if old.manner == new.manner && (ordered || known()) {
                old.bytes &= !shared;
            } else if old.manner == new.manner {
                let counts = match (old.block == new.block, old.warp == new.warp) {
                    (true, true) => &mut warp,
                    (true, false) => &mut block,
                    (false, _) => &mut grid,
                };
                *counts = [
                    counts[0] | shared,
                    counts[1] | counts[0] & shared,
                    counts[2] | counts[1] & shared,
                ];
            }
        });
        let line = &mut self.lines[index];
        if replaces {
            line.enough = line.enough.map(|enough| enough & !new.bytes);
            line.agreed = line.agreed & !new.bytes | agreed;
        } else if new.manner.is_plain_read() || new.manner.is_accumulating() {
            line.enough[usize::from(new.manner.is_accumulating())] |=
                if global { grid[0] } else { block[0] };
        }
        let own = warp[0] | block[0];
        new.bytes & !(warp[1] | block[1] | (warp[0] & block[0]) | (own & grid[0]) | grid[2] | spare)
    }

    /// The stores that a line keeps to some of `bytes`.
    fn stores(&self, index: usize, bytes: u64) -> impl Iterator<Item = &Record> {
        let chain = std::iter::successors(
            self.records.get(self.lines[index].head as usize),
            |(_, next)| self.records.get(*next as usize),
        );
        chain
            .map(|(record, _)| record)
            .filter(move |record| record.manner.is_store() && record.bytes & bytes != 0)
    }

    /// The bytes to which a store writes what one that it is not ordered with wrote, and those of them for which it
    /// need not be kept. Whoever reads after any of these stores gets the same value, so they stand together.
    fn agreement(
        &self,
        index: usize,
        new: &Record,
        order: &Order,
        changes: &dyn Fn(&Record) -> u64,
    ) -> (u64, u64) {
        let (mut rivalled, mut spare) = (0, 0);
        for (count, old) in self.stores(index, new.bytes).enumerate() {
            let repeated = old.same_threads(new)
                || (old.same_warp(new) && (old.lanes, old.spread) == (new.lanes, new.spread));
            if repeated || count + 1 >= MOST_AGREEING {
                spare |= old.bytes;
            }
            if !old.same_threads(new) && !order.covers(new.warp, old) && old.tick != IN_FLIGHT {
                rivalled |= old.bytes & new.bytes;
            }
        }
        let agreed =
            if rivalled == 0 || new.tick == IN_FLIGHT { 0 } else { rivalled & !changes(new) };
        (agreed, agreed & spare)
    }

    /// The lanes of a read that come after one of the stores that agree on their bytes, or may, if not all were kept.
    fn excused(&self, index: usize, new: &Record, order: &Order) -> Mask {
        let excused = |&lane: &usize| {
            let bytes = new.bytes_of(lane);
            let follows = |old: &&Record| {
                order.covers(new.warp, old)
                    || find_race(old, new, 1 << lane, old.bytes & bytes, order).is_none()
            };
            let known =
                self.stores(index, bytes).filter(follows).fold(0, |known, old| known | old.bytes);
            bytes & self.lines[index].written & !known == 0
                || self.stores(index, bytes).count() >= MOST_AGREEING
        };
        if new.manner.has(Manner::WRITE) {
            0
        } else {
            lanes_of(new.lanes).filter(excused).map(|lane| 1 << lane).sum()
        }
    }

    #[inline(always)]
    fn add(&mut self, index: usize, new: Record, global: bool) {
        let line = &mut self.lines[index];
        line.touched |= new.bytes;
        line.written |= if new.manner.has(Manner::WRITE) { new.bytes } else { 0 };
        line.exposed |= if new.manner.has(Manner::WIDE) { 0 } else { new.bytes };
        // A gather would take many times its own size as a record for each lane.
        if let Some((last, _)) = self.records.get_mut(line.head as usize)
            && (new.manner.is_accumulating() || (global && new.manner.is_plain_read()))
            && (last.site, last.tick) == (new.site, new.tick)
            && last.same_warp(&new)
        {
            *last = Record {
                bytes: last.bytes | new.bytes,
                lanes: last.lanes | new.lanes,
                spread: Spread::Some,
                ..new
            };
        } else if let Some(place) = self.records.get_mut(self.free as usize) {
            let at = std::mem::replace(&mut self.free, place.1);
            *place = (new, std::mem::replace(&mut line.head, at));
        } else {
            let at = self.records.len() as u32;
            self.records.push((new, std::mem::replace(&mut line.head, at)));
        }
    }
}

fn find_race(old: &Record, new: &Record, lanes: Mask, shared: u64, order: &Order) -> Option<Race> {
    lanes_of(if shared == 0 { 0 } else { lanes }).find_map(|lane| {
        let bytes = Some(new.bytes_of(lane) & shared).filter(|&bytes| bytes != 0)?;
        // A `cp.async` that fills its end with zeros is several stores by one thread.
        let own_copy = old.same_warp(new) && (old.tick, new.tick) == (IN_FLIGHT, IN_FLIGHT);
        let (theirs, known) = (
            old.lanes_at(bytes),
            order.known_to(new.warp, lane, old) | Mask::from(own_copy) << lane,
        );
        let races =
            if old.spread == Spread::Some { theirs & known == 0 } else { theirs & !known != 0 };
        let earlier_lane = (theirs & !known).trailing_zeros() as usize;
        races.then(|| Race { earlier: *old, earlier_lane, lane, byte: bytes.trailing_zeros() })
    })
}
