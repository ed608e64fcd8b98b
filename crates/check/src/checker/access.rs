//! Checks one load, store or atomic: its bounds, the bytes that have no value, and races.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::{Run, Step};
use softwarp_ir::{Access, Atomic, Inst, Op, Order as Ordering, Space, Value};
use softwarp_machine::{AccessKind, Mask, Purpose, WARP, lanes_of, resolve};

use super::buffers::{Buffer, PAGE, cut};
use super::order::{IN_FLIGHT, Order};
use super::origin::Origin;
use super::shadow::{LINE, Manner, Race, Record, Shadow, Spread, span};
use super::taint::{Cause, Taint, Use};
use super::{Checker, InFlight};

/// Which bytes of each lane's access have no value. A load finds this out, and a store is told.
#[derive(Default)]
pub(super) struct Undefined {
    lanes: Mask,
    /// Only for `lanes`.
    bytes: [u32; WARP],
}

impl Undefined {
    fn set(&mut self, lane: usize, bytes: u32) {
        if bytes != 0 {
            self.lanes |= 1 << lane;
            self.bytes[lane] = bytes;
        }
    }
}

/// An access by a warp.
pub(super) struct Visit<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) access: Access,
    pub(super) kind: AccessKind,
    pub(super) site: u32,
    pub(super) origin: Origin,
    /// What its records have in common, if its lanes have one address.
    pub(super) like: Record,
    /// What a store writes.
    values: &'a [Value],
}

impl Visit<'_> {
    /// Calls `each` with every element that the lanes of a record store, and its place in the line.
    #[inline]
    fn elements(&self, record: &Record, mut each: impl FnMut(usize, &[u8])) {
        let size = usize::from(self.access.size);
        for (index, &value) in self.values.iter().enumerate() {
            let lanes = self.step.value(value);
            for lane in lanes_of(record.lanes) {
                let bits = if size == 8 { lanes.b64()[lane] } else { lanes.b32()[lane].into() };
                each(
                    record.bytes_of(lane).trailing_zeros() as usize + index * size,
                    &bits.to_le_bytes()[..size],
                );
            }
        }
    }

    /// The bytes that a store changes in the line at `host`.
    fn changes(&self, record: &Record, host: *mut u8) -> u64 {
        let mut changed = 0;
        self.elements(record, |at, element| {
            // SAFETY: the record's bytes lie within a live allocation or a shared variable.
            let held = |at: usize| unsafe { host.wrapping_add(at).read_volatile() };
            if element.iter().zip(at..).any(|(&byte, at)| byte != held(at)) {
                changed |= span(at as u64, element.len() as u64);
            }
        });
        changed
    }

    /// Does a store ahead of the interpreter, so that the next to `changes` under the same lock sees its value.
    #[inline(always)]
    fn store_now(&self, record: &Record, host: *mut u8) {
        if let ([value], 4 | 8, Spread::Stepped { .. }) =
            (self.values, self.access.size, record.spread)
        {
            let from = std::ptr::from_ref(self.step.value(*value)).cast::<u8>();
            let from = from.wrapping_add(
                record.lanes.trailing_zeros() as usize * usize::from(self.access.size),
            );
            let to = host.wrapping_add(record.bytes.trailing_zeros() as usize);
            // SAFETY: as in `changes`; the lanes are neighbours and as wide as the elements, so the bytes are theirs.
            return unsafe {
                match record.bytes {
                    u64::MAX => to.copy_from_nonoverlapping(from, LINE as usize),
                    bytes => to.copy_from_nonoverlapping(
                        from,
                        (bytes >> bytes.trailing_zeros()).trailing_ones() as usize,
                    ),
                }
            };
        }
        // SAFETY: as in `changes`.
        self.elements(record, |at, element| unsafe {
            host.wrapping_add(at).copy_from_nonoverlapping(element.as_ptr(), element.len())
        });
    }

    #[inline(always)]
    fn record(&self, space: Space, run: Run, start: u64, part: &Range<u64>) -> Record {
        // Only a generic address can turn out to be shared, where every scope is wide enough.
        let settled = self.like.manner.is_plain_read() || space != Space::Shared;
        let manner =
            if settled { self.like.manner } else { Manner::of(self.kind, self.access, space) };
        record_of(Record { manner, ..self.like }, self.access.bytes(), run, start, part)
    }

    /// Runs a record through the line at `index` of a shadow, whose memory is at `host`.
    #[inline(always)]
    fn touch(
        &self,
        shadow: &mut Shadow,
        index: usize,
        record: Record,
        host: *mut u8,
        with: &mut Findings<'_>,
    ) {
        let line = shadow.line(index);
        let missing = record.bytes & !line.defined;
        if self.kind != AccessKind::Read {
            line.defined |= record.bytes;
        }
        if self.kind == AccessKind::Write {
            for lane in lanes_of(with.undefined.lanes & record.lanes) {
                line.defined &= !(u64::from(with.undefined.bytes[lane])
                    << record.bytes_of(lane).trailing_zeros());
            }
        } else if missing != 0 {
            for lane in lanes_of(record.lanes) {
                let own = record.bytes_of(lane);
                with.undefined.set(lane, ((missing & own) >> own.trailing_zeros()) as u32);
            }
        }
        shadow.access(
            index,
            record,
            with.global,
            with.order,
            |record| self.changes(record, host),
            with.races,
        );
        // A strong store to global memory must happen once only: another block may answer it at once.
        if self.kind == AccessKind::Write && !(with.global && self.access.order.is_strong()) {
            self.store_now(&record, host);
        }
    }
}

/// The record for the part of a run that lies in one line. The run starts at `start`, and each lane has `size` bytes.
#[inline(always)]
pub(super) fn record_of(
    like: Record,
    size: u32,
    run: Run,
    start: u64,
    part: &Range<u64>,
) -> Record {
    let (shift, bytes) = (size.trailing_zeros(), span(part.start % LINE, part.end - part.start));
    if run.uniform {
        return Record { bytes, lanes: run.mask(), ..like };
    }
    let first = u64::from(run.first) + ((part.start - start) >> shift);
    let spread = Spread::Stepped {
        origin: first as i8 - ((part.start % LINE) >> shift) as i8,
        shift: shift as u8,
    };
    Record { bytes, lanes: span(first, (part.end - part.start) >> shift) as Mask, spread, ..like }
}

/// What [`Visit::touch`] reads and adds to.
struct Findings<'a> {
    global: bool,
    order: &'a Order,
    undefined: &'a mut Undefined,
    races: &'a mut Vec<Race>,
}

impl Checker {
    #[inline(always)]
    pub(super) fn access(&mut self, step: &Step<'_>, inst: &Inst, access: Access, site: u32) {
        let (kind, values) = match inst.op {
            Op::Load(_) => (AccessKind::Read, &[][..]),
            Op::Store(_) => (AccessKind::Write, &inst.args[1..]),
            _ => (AccessKind::Atomic, &[][..]),
        };
        let (warp, address, stores) =
            (step.warp.number, step.value(inst.args[0]), kind == AccessKind::Write);
        let like = Record {
            bytes: 0,
            block: self.order.key.block,
            tick: if stores && access.order == Ordering::Async {
                IN_FLIGHT
            } else {
                self.order.now
            },
            site,
            lanes: 0,
            warp: warp as u8,
            manner: Manner::of(kind, access, access.space),
            spread: if stores { Spread::Some } else { Spread::All },
        };
        let visit = Visit {
            step,
            access,
            kind,
            site,
            origin: self.launch.origins[inst.args[0]],
            like,
            values,
        };
        if self.program.orders && (access.order.is_strong() || kind == AccessKind::Atomic) {
            self.signal(&visit, inst);
        }
        if access.space == Space::Shared {
            if like.manner.is_plain_read()
                && self.skim_shared_read(&visit, address.b32(), step.runs(access, address))
            {
                return;
            }
            if kind == AccessKind::Atomic && self.skim_shared_atomic(&visit, address.b32()) {
                return self.warps[warp].attendance.worked(step.mask, site);
            }
        }
        self.examine(&visit, inst);
    }

    #[inline(never)]
    fn examine(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let Visit { step, access, kind, site, values, .. } = *visit;
        let (warp, address) = (step.warp.number, step.value(inst.args[0]));
        self.undefined.lanes = 0;
        if kind == AccessKind::Write && !self.warps[warp].taints.is_empty() {
            for lane in lanes_of(step.mask) {
                let lasting = resolve(access, address, lane).0 == Space::Global;
                self.undefined.set(
                    lane,
                    self.warps[warp].taints.stored(access, values, lane, lasting, &mut self.uses),
                );
            }
        }
        let mut works = false;
        for (number, run) in step.runs(access, address).enumerate() {
            let place = resolve(access, address, run.first as usize);
            // Two runs are the rows of a 16-wide block, and more are likely to be a gather.
            if number == 2 && place.0 == Space::Global && visit.like.manner.is_plain_read() {
                let rest = step.mask >> run.first << run.first;
                if self.skim_gather(visit, address.b64(), rest) {
                    break;
                }
            }
            works |= place.0 != Space::Local;
            let agreed =
                !(run.uniform && kind == AccessKind::Write) || self.agree(visit, run, place);
            if !(agreed && self.run(visit, run, place)) {
                self.lane_by_lane(visit, run, inst);
            }
        }
        if kind != AccessKind::Read && works && self.program.meets {
            self.warps[warp].attendance.worked(step.mask, site);
        }
        if kind != AccessKind::Write && self.undefined.lanes != 0 {
            self.taint_results(visit, inst);
        }
    }

    #[cold]
    fn lane_by_lane(&mut self, visit: &Visit<'_>, run: Run, inst: &Inst) {
        for lane in lanes_of(run.mask()) {
            let place = resolve(visit.access, visit.step.value(inst.args[0]), lane);
            if !self.run(visit, Run { first: lane as u32, count: 1, uniform: false }, place) {
                self.report_stray(visit, lane, place);
            }
        }
    }

    /// Whether lanes that store to one address can count as one. Even in lockstep, different values race.
    fn agree(&mut self, visit: &Visit<'_>, run: Run, place: (Space, u64)) -> bool {
        let bits = |value: Value, lane: usize| {
            let (lanes, size) = (visit.step.value(value), u32::from(visit.access.size));
            if size == 8 {
                lanes.b64()[lane]
            } else {
                u64::from(lanes.b32()[lane] << (32 - 8 * size))
            }
        };
        let first = run.first as usize;
        let differs = |&lane: &usize| {
            visit.values.iter().any(|&value| bits(value, lane) != bits(value, first))
        };
        let Some(other) = lanes_of(run.mask()).find(differs).filter(|_| place.0 != Space::Local)
        else {
            return true;
        };
        if self.program.lockstep && !visit.access.order.is_strong() {
            let earlier = visit.record(place.0, run, 0, &(0..1));
            self.races.push(Race { earlier, earlier_lane: first, lane: other, byte: 0 });
            self.report_races(visit, place.0, place.1);
        }
        false
    }

    /// Checks a run of lanes that starts at `place`, or returns false if any is out of bounds or misaligned.
    #[inline(always)]
    fn run(&mut self, visit: &Visit<'_>, run: Run, (space, start): (Space, u64)) -> bool {
        let size = u64::from(visit.access.bytes());
        let range = start..start.saturating_add(if run.uniform {
            size
        } else {
            size * u64::from(run.count)
        });
        start & (size - 1) == 0
            && match space {
                Space::Shared => self.shared_run(visit, run, range),
                Space::Local => self.local_run(visit, run, start),
                Space::Param => range.end <= visit.step.warp.launch.params.len() as u64,
                Space::Global | Space::Generic => self.global_run(visit, run, range),
            }
    }

    #[inline(never)]
    fn shared_run(&mut self, visit: &Visit<'_>, run: Run, range: Range<u64>) -> bool {
        let variables = &self.launch.shared;
        let index = match visit.origin {
            Origin::Shared(index) => index,
            _ => variables.partition_point(|variable| variable.end <= range.start),
        };
        if !variables
            .get(index)
            .is_some_and(|variable| variable.start <= range.start && range.end <= variable.end)
        {
            return false;
        }
        if visit.kind != AccessKind::Read && self.deferred.overlaps(&range) {
            self.catch_up();
        }
        for part in cut(range.clone(), LINE) {
            let index = (part.start / LINE) as usize;
            let record = visit.record(Space::Shared, run, range.start, &part);
            let host = visit.step.warp.block.shared().wrapping_add(index * LINE as usize);
            let mut with = Findings {
                global: false,
                order: &self.order,
                undefined: &mut self.undefined,
                races: &mut self.races,
            };
            visit.touch(&mut self.shared, index, record, host, &mut with);
            if record.tick == IN_FLIGHT {
                self.warps[usize::from(record.warp)].copies.issue(InFlight { line: index, record });
            }
            if !self.races.is_empty() {
                self.report_races(visit, Space::Shared, index as u64 * LINE);
            }
        }
        true
    }

    #[inline(never)]
    fn global_run(&mut self, visit: &Visit<'_>, run: Run, range: Range<u64>) -> bool {
        let cached = &mut self.buffers[visit.site as usize];
        if !cached
            .as_ref()
            .is_some_and(|buffer| buffer.holds(&range) && !buffer.freed.load(Relaxed))
        {
            let derived = |buffer: &Buffer| !matches!(visit.origin, Origin::Global(start) if start != buffer.allocation.address);
            let Some(buffer) = self
                .launch
                .buffers
                .find(range.start)
                .filter(|buffer| buffer.holds(&range) && derived(buffer))
            else {
                return false;
            };
            *cached = Some(buffer);
        }
        let Some(buffer) = cached.as_deref() else { return false };
        if buffer.allocation.purpose == Purpose::Heap
            && !buffer
                .block_at(range.start)
                .is_some_and(|(start, block)| !block.freed && range.end <= start + block.size)
        {
            return false;
        }
        let (serial, base) = (self.launch.serial, buffer.base);
        let offsets = range.start - base..range.end - base;
        let quiet = |part: Range<u64>| {
            buffer.is_quiet(serial, part.start, span(part.start % LINE, part.end - part.start))
        };
        let plain_read = visit.like.manner.is_plain_read() && !self.order.knows_blocks;
        if plain_read && cut(offsets.clone(), LINE).all(quiet) {
            return true;
        }
        // Warps that work on rows of a matrix step from page to page, which the processor does not foresee.
        let stride = offsets
            .start
            .wrapping_sub(std::mem::replace(&mut self.offsets[visit.site as usize], offsets.start));
        if stride >= PAGE {
            buffer.expect(offsets.start.wrapping_add(stride));
        }
        let host_writes =
            !matches!(buffer.allocation.purpose, Purpose::Device | Purpose::Heap | Purpose::Module);
        if host_writes && visit.kind == AccessKind::Write {
            self.undefined.lanes &= !run.mask();
        }
        let first_line = range.start / LINE * LINE;
        for within_page in cut(offsets.clone(), PAGE) {
            let page = buffer.page(within_page.start);
            let mut shadow = page.lock(serial);
            for part in cut(within_page.clone(), LINE) {
                let (index, line) =
                    ((part.start % PAGE / LINE) as usize, base + part.start / LINE * LINE);
                let (record, before) =
                    (visit.record(Space::Global, run, offsets.start, &part), self.races.len());
                let mut with = Findings {
                    global: true,
                    order: &self.order,
                    undefined: &mut self.undefined,
                    races: &mut self.races,
                };
                visit.touch(&mut shadow, index, record, line as *mut u8, &mut with);
                page.quiet[index].store(shadow.line(index).quiet(), Relaxed);
                if self.races.len() > before {
                    self.races[before..]
                        .iter_mut()
                        .for_each(|race| race.byte += (line - first_line) as u32);
                }
            }
            buffer.remember(within_page.start, &shadow);
        }
        if !self.races.is_empty() {
            self.report_races(visit, Space::Global, first_line);
        }
        true
    }

    fn local_run(&mut self, visit: &Visit<'_>, run: Run, start: u64) -> bool {
        let (size, lanes) = (visit.access.bytes() as usize, run.mask());
        let locals = &mut self.warps[visit.step.warp.number].locals;
        let Some(variable) =
            locals.find(lanes, start, size as u64).filter(|_| run.uniform || run.count == 1)
        else {
            return false;
        };
        let defined = &mut variable.defined[(start - variable.start) as usize..][..size];
        if visit.kind == AccessKind::Write {
            defined.iter_mut().for_each(|byte| *byte |= lanes);
            for lane in lanes_of(self.undefined.lanes & lanes) {
                lanes_of(self.undefined.bytes[lane]).for_each(|byte| defined[byte] &= !(1 << lane));
            }
        } else {
            for lane in lanes_of(defined.iter().fold(0, |missing, byte| missing | lanes & !byte)) {
                self.undefined.set(
                    lane,
                    defined.iter().enumerate().map(|(at, byte)| (!byte >> lane & 1) << at).sum(),
                );
            }
        }
        true
    }

    /// Marks the bytes of a load's results that have no value. An atomic computes with them there and then.
    #[cold]
    fn taint_results(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let (size, undefined) = (usize::from(visit.access.size), &self.undefined);
        let cause = |lane: usize| {
            let (space, address) = resolve(visit.access, visit.step.value(inst.args[0]), lane);
            let first = u64::from(undefined.bytes[lane].trailing_zeros());
            Cause { site: visit.site, lane: lane as u8, source: space.window() + address + first }
        };
        if !matches!(inst.op, Op::Load(_) | Op::Atomic(Atomic::Swap, _)) {
            return self.uses.extend(
                lanes_of(undefined.lanes)
                    .map(|lane| Use { cause: cause(lane), what: "an atomic operation" }),
            );
        }
        for (index, &result) in inst.results.iter().enumerate() {
            self.warps[visit.step.warp.number].taints.set(result, undefined.lanes, |lane| {
                let bytes = (0..size)
                    .filter(|byte| undefined.bytes[lane] >> (index * size + byte) & 1 != 0);
                Taint {
                    bits: bytes.map(|byte| 0xFF << (8 * byte)).sum(),
                    spoilt: false,
                    cause: cause(lane),
                }
            });
        }
    }

    /// Releases what a strong write should, and keeps a strong read's addresses for when it has happened.
    fn signal(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let (step, access, warp) = (visit.step, visit.access, visit.step.warp.number);
        let address = step.value(inst.args[0]);
        self.polled.clear();
        for lane in lanes_of(step.mask) {
            let place = resolve(access, address, lane);
            match self.polled.last_mut() {
                Some((lanes, last)) if *last == place => *lanes |= 1 << lane,
                _ => self.polled.push((1 << lane, place)),
            }
        }
        if visit.kind != AccessKind::Read {
            let order = if std::mem::take(&mut self.warps[warp].copies.announced) {
                Ordering::Release
            } else {
                access.order
            };
            let offer = self.order.offer(warp, step.mask, order);
            self.polled.iter().for_each(|&(_, place)| {
                self.order.release(&self.launch.released, access, place, &offer)
            });
        }
    }
}
