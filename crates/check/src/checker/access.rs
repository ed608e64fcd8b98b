//! Checks one load, store or atomic: its bounds, the bytes that have no value, and races.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::{Run, Step};
use softwarp_ir::{Access, Atomic, Inst, Op, Order as Ordering, Space, Value};
use softwarp_machine::{AccessKind, Purpose, lanes_of, resolve};

use super::buffers::{Buffer, cut};
use super::order::IN_FLIGHT;
use super::origin::Origin;
use super::record::{AccessFlags, Race, Record, Spread};
use super::taint::{Cause, Taint, Use, may_update_part_of_word};
use super::visit::{TouchContext, Visit};
use super::{Checker, InFlight};
use crate::lines::{LINE, PAGE, span};

impl Checker {
    #[inline(always)]
    pub(super) fn access(&mut self, step: &Step<'_>, inst: &Inst, access: Access, site: u32) {
        let (kind, values) = match inst.op {
            Op::Load(_) => (AccessKind::Read, &[][..]),
            Op::Store(_) => (AccessKind::Write, &inst.args[1..]),
            _ => (AccessKind::Atomic, &[][..]),
        };
        let warp = step.warp.number;
        let address = step.value(inst.args[0]);
        let stores = kind == AccessKind::Write;
        let is_in_flight = stores && access.order == Ordering::Async;
        let is_strict = self.program.strict && !self.program.roles[site as usize].polls;
        let template = Record {
            bytes: 0,
            block: self.order.key.block,
            tick: if is_in_flight { IN_FLIGHT } else { self.order.now },
            site,
            lanes: 0,
            warp: warp as u8,
            flags: AccessFlags::of(kind, access, access.space).strictly(is_strict),
            spread: if stores { Spread::Some } else { Spread::All },
        };
        let visit = Visit {
            step,
            access,
            kind,
            site,
            origin: self.launch.origins[inst.args[0]],
            template,
            values,
        };
        if self.program.strict {
            self.follow_locks(&visit, inst);
        }
        if !self.launch.bases.is_empty() {
            self.follow_pointers(&visit, inst);
        }
        if self.program.orders && (access.order.is_strong() || kind == AccessKind::Atomic) {
            self.signal(&visit, inst);
        }
        if access.space == Space::Shared {
            if template.flags.is_plain_read()
                && self.try_defer_shared_read(&visit, address.b32(), step.runs(access, address))
            {
                return;
            }
            if kind == AccessKind::Atomic && self.try_skip_shared_atomic(&visit, address.b32()) {
                self.warps[warp].arrivals.worked(step.mask, site);
                return;
            }
        }
        self.examine(&visit, inst);
    }

    /// The general path: takes the lanes in runs, each of which is contiguous or has one address.
    #[inline(never)]
    fn examine(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let Visit { step, access, kind, site, values, .. } = *visit;
        let warp = step.warp.number;
        let address = step.value(inst.args[0]);
        self.undefined.lanes = 0;
        if kind == AccessKind::Write && !self.warps[warp].taints.is_empty() {
            for lane in lanes_of(step.mask) {
                let (space, at) = resolve(access, address, lane);
                let lasting = space == Space::Global;
                let taints = &self.warps[warp].taints;
                let (bytes, taint) = taints.stored(access, values, lane, lasting, &mut self.uses);
                self.parked.keep(taint, Cause::new(site, warp, lane, space.window() + at), bytes);
                self.undefined.set(lane, bytes);
            }
        }
        let mut works = false;
        for (number, run) in step.runs(access, address).enumerate() {
            let place = resolve(access, address, run.first as usize);
            // Two runs are the rows of a 16-wide block, and more are likely to be a gather.
            if number == 2 && place.0 == Space::Global && visit.template.flags.is_plain_read() {
                let rest = step.mask >> run.first << run.first;
                if self.try_record_gather(visit, address.b64(), rest) {
                    break;
                }
            }
            works |= place.0 != Space::Local;
            let collides = run.uniform && kind == AccessKind::Write;
            let counts_as_one = !collides || self.agree(visit, run, place);
            if !(counts_as_one && self.run(visit, run, place)) {
                self.lane_by_lane(visit, run, inst);
            }
        }
        if kind != AccessKind::Read && works && self.program.meets {
            self.warps[warp].arrivals.worked(step.mask, site);
        }
        if kind != AccessKind::Write && self.undefined.lanes != 0 {
            self.taint_results(visit, inst);
        }
    }

    #[cold]
    fn lane_by_lane(&mut self, visit: &Visit<'_>, run: Run, inst: &Inst) {
        for lane in lanes_of(run.mask()) {
            let place = resolve(visit.access, visit.step.value(inst.args[0]), lane);
            let alone = Run { first: lane as u32, count: 1, uniform: false };
            if !self.run(visit, alone, place) {
                self.report_stray(visit, lane, place);
            }
        }
    }

    /// Whether lanes that store to one address can count as one. Even in lockstep, different values
    /// race.
    fn agree(&mut self, visit: &Visit<'_>, run: Run, place: (Space, u64)) -> bool {
        // In local memory, one address is other bytes for each lane.
        if place.0 == Space::Local {
            return true;
        }
        let bits = |value: Value, lane: usize| {
            let lanes = visit.step.value(value);
            let size = u32::from(visit.access.size);
            if size == 8 {
                lanes.b64()[lane]
            } else {
                // The shift drops the bits that a narrow store leaves out.
                u64::from(lanes.b32()[lane] << (32 - 8 * size))
            }
        };
        let first = run.first as usize;
        let differs = |&lane: &usize| {
            visit.values.iter().any(|&value| bits(value, lane) != bits(value, first))
        };
        let Some(other) = lanes_of(run.mask()).find(differs) else { return true };
        if self.program.lockstep && !visit.access.order.is_strong() {
            let earlier = visit.record(place.0, run, 0, &(0..1));
            self.races.push(Race { earlier, earlier_lane: first, lane: other, byte: 0 });
            self.report_races(&visit.template, place.0, place.1);
        }
        false
    }

    /// Checks a run of lanes that starts at `place`, or returns false if any is out of bounds or
    /// misaligned.
    #[inline(always)]
    fn run(&mut self, visit: &Visit<'_>, run: Run, (space, start): (Space, u64)) -> bool {
        let size = u64::from(visit.access.bytes());
        if start & (size - 1) != 0 {
            return false;
        }
        let bytes = if run.uniform { size } else { size * u64::from(run.count) };
        let range = start..start.saturating_add(bytes);
        match space {
            Space::Shared => self.shared_run(visit, run, range),
            Space::Local => self.local_run(visit, run, start),
            Space::Param => range.end <= visit.step.warp.launch.params.len() as u64,
            Space::Global | Space::Generic => self.global_run(visit, run, range),
        }
    }

    /// The bytes that an access to shared memory may touch, judging by its first address.
    #[inline(always)]
    pub(super) fn shared_variable(&self, visit: &Visit<'_>, address: u64) -> Range<u64> {
        let variables = &self.launch.shared;
        let index = match visit.origin {
            Origin::Shared(index) => index,
            _ => variables.partition_point(|variable| variable.end <= address),
        };
        // Past the last variable, it may touch nothing.
        variables.get(index).cloned().unwrap_or(0..0)
    }

    #[inline(never)]
    fn shared_run(&mut self, visit: &Visit<'_>, run: Run, range: Range<u64>) -> bool {
        let is_generic = visit.access.space == Space::Generic;
        let (peer, range) = if is_generic { self.peers.locate(range) } else { (None, range) };
        let variable = self.shared_variable(visit, range.start);
        if range.start < variable.start || variable.end < range.end {
            return false;
        }
        if let Some(rank) = peer {
            let Some(memory) = visit.step.warp.cta.peer_shared(rank) else { return false };
            let records = cut(range.clone(), LINE).map(|part| {
                let index = (part.start / LINE) as usize;
                let record = visit.record(Space::Shared, run, range.start, &part);
                (index, record, visit.changes(&record, memory.wrapping_add(index * LINE as usize)))
            });
            return self.post(rank, &visit.template, records);
        }
        if visit.kind != AccessKind::Read && self.deferred.overlaps(&range) {
            self.flush_deferred();
        }
        for part in cut(range.clone(), LINE) {
            let index = (part.start / LINE) as usize;
            let record = visit.record(Space::Shared, run, range.start, &part);
            let host = visit.step.warp.cta.shared().wrapping_add(index * LINE as usize);
            let mut context = TouchContext {
                global: false,
                order: &self.order,
                undefined: &mut self.undefined,
                races: &mut self.races,
            };
            visit.touch(&mut self.shared, index, record, host, &mut context);
            if record.tick == IN_FLIGHT {
                self.warps[usize::from(record.warp)].copies.issue(InFlight { line: index, record });
            }
            if !self.races.is_empty() {
                self.report_races(&visit.template, Space::Shared, index as u64 * LINE);
            }
        }
        true
    }

    #[inline(never)]
    fn global_run(&mut self, visit: &Visit<'_>, run: Run, range: Range<u64>) -> bool {
        let cached = &mut self.buffers[visit.site as usize];
        let is_current = |buffer: &Buffer| buffer.holds(&range) && !buffer.freed.load(Relaxed);
        if !cached.as_deref().is_some_and(is_current) {
            let Some(buffer) = self.launch.buffers.find(range.start) else { return false };
            // An address that has strayed from one allocation into another is out of bounds.
            let has_strayed = match visit.origin {
                Origin::Global(start) => start != buffer.allocation.address,
                _ => false,
            };
            if has_strayed || !buffer.holds(&range) {
                return false;
            }
            *cached = Some(buffer);
        }
        let buffer = cached.as_deref().expect("it was just looked up");
        if buffer.allocation.purpose == Purpose::Heap {
            let Some((start, block)) = buffer.block_at(range.start) else { return false };
            if block.freed || start + block.size < range.end {
                return false;
            }
        }

        let serial = *self.launch.serial;
        let base = buffer.base;
        let offsets = range.start - base..range.end - base;
        // Most reads are of data that many blocks have read and none has written. They take no
        // lock.
        let is_noop = |part: Range<u64>| {
            buffer.read_is_noop(serial, part.start, span(part.start % LINE, part.end - part.start))
        };
        let plain_read = visit.template.flags.is_plain_read() && !self.order.knows_blocks;
        if plain_read && cut(offsets.clone(), LINE).all(is_noop) {
            return true;
        }
        // Warps that work on rows of a matrix step from page to page, which the processor does not
        // foresee.
        let previous = std::mem::replace(&mut self.offsets[visit.site as usize], offsets.start);
        let stride = offsets.start.wrapping_sub(previous);
        if stride >= PAGE {
            buffer.prefetch(offsets.start.wrapping_add(stride));
        }

        if buffer.is_host_writable() && visit.kind == AccessKind::Write {
            self.undefined.lanes &= !run.mask();
        }
        let first_line = range.start / LINE * LINE;
        let is_non_coherent = self.program.roles[visit.site as usize].is_non_coherent;
        let mut stale = None;
        for within_page in cut(offsets.clone(), PAGE) {
            let page = buffer.page(within_page.start);
            let mut shadow = page.lock(&self.launch.serial);
            for part in cut(within_page.clone(), LINE) {
                let index = (part.start % PAGE / LINE) as usize;
                let line = base + part.start / LINE * LINE;
                let record = visit.record(Space::Global, run, offsets.start, &part);
                // The heap hands one block to unordered kernels in turn.
                if buffer.allocation.purpose != Purpose::Heap {
                    record.trace(&mut self.tracer, line);
                }
                let before = self.races.len();
                let mut context = TouchContext {
                    global: true,
                    order: &self.order,
                    undefined: &mut self.undefined,
                    races: &mut self.races,
                };
                visit.touch(&mut shadow, index, record, line as *mut u8, &mut context);
                page.noop_reads[index].store(shadow.line(index).noop_reads(), Relaxed);
                if is_non_coherent && record.bytes & shadow.line(index).written != 0 {
                    let is_write = |old: &&Record| old.flags.has(AccessFlags::WRITE);
                    let write = shadow.records(index, record.bytes).find(is_write);
                    stale = stale.or(write.map(|&write| (write, record, line)));
                }
                for race in &mut self.races[before..] {
                    race.byte += (line - first_line) as u32;
                }
            }
            buffer.remember(within_page.start, &shadow);
        }
        if !self.races.is_empty() {
            self.report_races(&visit.template, Space::Global, first_line);
        } else if let Some((write, read, line)) = stale {
            self.report_stale(&write, &read, line);
        }
        true
    }

    fn local_run(&mut self, visit: &Visit<'_>, run: Run, start: u64) -> bool {
        // Lanes with different addresses may be in different variables, so they go one by one.
        if !run.uniform && run.count > 1 {
            return false;
        }
        let size = visit.access.bytes() as usize;
        let lanes = run.mask();
        let locals = &mut self.warps[visit.step.warp.number].locals;
        let Some(variable) = locals.find(lanes, start, size as u64) else { return false };
        let defined = &mut variable.defined[(start - variable.start) as usize..][..size];
        if visit.kind == AccessKind::Write {
            for byte in defined.iter_mut() {
                *byte |= lanes;
            }
            for lane in lanes_of(self.undefined.lanes & lanes) {
                for byte in lanes_of(self.undefined.bytes[lane]) {
                    defined[byte] &= !(1 << lane);
                }
            }
        } else {
            let lacking = defined.iter().fold(0, |lacking, byte| lacking | (lanes & !byte));
            for lane in lanes_of(lacking) {
                // Transpose: from a mask of lanes for each byte to this lane's mask of bytes.
                let bytes = defined.iter().enumerate().map(|(at, byte)| (!byte >> lane & 1) << at);
                self.undefined.set(lane, bytes.sum());
            }
        }
        true
    }

    /// Marks the bytes of a load's results that have no value. An atomic computes with them there
    /// and then.
    #[cold]
    fn taint_results(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let size = usize::from(visit.access.size);
        let warp = visit.step.warp.number;
        let undefined = &self.undefined;
        let cause = |lane: usize| {
            let (space, address) = resolve(visit.access, visit.step.value(inst.args[0]), lane);
            let first = u64::from(undefined.bytes[lane].trailing_zeros());
            Cause::new(visit.site, warp, lane, space.window() + address + first)
        };
        if !matches!(inst.op, Op::Load(_) | Op::Atomic(Atomic::Swap, _)) {
            for lane in lanes_of(undefined.lanes) {
                let is_partial = undefined.bytes[lane].count_ones() < visit.access.bytes();
                if !(is_partial && may_update_part_of_word(inst.op)) {
                    self.uses.push(Use { cause: cause(lane), what: "an atomic operation" });
                }
            }
            return;
        }
        for (index, &result) in inst.results.iter().enumerate() {
            self.warps[warp].taints.set(result, undefined.lanes, |lane| {
                let bytes = (0..size)
                    .filter(|byte| undefined.bytes[lane] >> (index * size + byte) & 1 != 0);
                let bits = bytes.map(|byte| 0xFF << (8 * byte)).sum();
                self.parked.recall(Taint::new(bits, cause(lane)))
            });
        }
    }
}
