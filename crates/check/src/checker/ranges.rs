//! Checks the ranges that bulk and tensor copies touch, and the proxy fences before them.
//!
//! Each range is an access by an [`Agent`]. Bytes with no value may be read, since tiles are often
//! padded; what a copy writes has a value.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Step;
use softwarp_ir::{Access, Inst, Routine, Scope, Space};
use softwarp_machine::routine::{self, Touch};
use softwarp_machine::{AccessKind, Lanes, Mask, WARP, lanes_of};

use super::Checker;
use super::agents::Agent;
use super::buffers::cut;
use super::clock::{Clock, Tick};
use super::origin::Origin;
use super::record::{AccessFlags, Record, Spread};
use super::shadow::Shadow;
use crate::Kind;
use crate::finding::bytes;
use crate::lines::{LINE, PAGE, span};

/// The groups of bulk copies that each lane of a warp has committed.
pub(super) type BulkGroups = [u32; WARP];

/// The plain writes of a block that a `fence.proxy.async` has come after.
#[derive(Default)]
pub(super) struct Proxied {
    shared: Clock,
    global: Clock,
}

/// The record for the part of a range that lies in one line.
fn in_line(template: Record, part: &Range<u64>) -> Record {
    Record { bytes: span(part.start % LINE, part.end - part.start), ..template }
}

/// Gives values to the bytes that a record writes.
pub(super) fn define(shadow: &mut Shadow, index: usize, record: &Record) {
    if record.flags.kind() != AccessKind::Read {
        shadow.line(index).defined |= record.bytes;
    }
}

impl Checker {
    #[inline(never)]
    pub(super) fn bulk_copy(&mut self, step: &Step<'_>, inst: &Inst, routine: Routine, site: u32) {
        self.warps[step.warp.number].arrivals.worked(step.mask, site);
        self.mbarriers_now.clear();
        let args: Vec<Lanes> = inst.args.iter().map(|&arg| *step.value(arg)).collect();
        let has_map = matches!(routine, Routine::TensorCopy(_));
        for lane in lanes_of(step.mask) {
            let mut touches = Vec::new();
            let mut note = |_, touch| touches.push(touch);
            routine::touches(routine, step.warp, 1 << lane, &args, &mut note);

            // A tensor map comes first. It is read through a proxy of its own, which is not followed.
            let (map, touches) = touches.split_at(touches.len().min(has_map.into()));
            for &touch in map {
                self.range(step.warp.number, lane, site, self.order.now, touch);
            }
            for delivery in touches.split_inclusive(|touch| matches!(touch, Touch::CompleteTx(_))) {
                self.deliver(step, lane, site, delivery);
            }
        }
    }

    /// Checks what a copy touches up to where it counts its bytes, or all if it is in a group.
    fn deliver(&mut self, step: &Step<'_>, lane: usize, site: u32, touches: &[Touch]) {
        let warp = step.warp.number;
        let Some((&Touch::CompleteTx(mbarrier), ranges)) = touches.split_last() else {
            let group = self.warps[warp].bulk_groups[lane].saturating_add(1);
            for &touch in touches {
                let agent = match touch {
                    Touch::Range { kind: AccessKind::Read, .. } => Agent::bulk_reads(warp),
                    _ => Agent::bulk_writes(warp),
                };
                self.range(warp, lane, site, agent.tick(group), touch);
            }
            return;
        };

        let (_, place) = self.peers.meeting_place((Space::Shared, mbarrier.into()));
        let tick = self.mbarriers.issue(place);
        let mut delivered = 0_u32;
        for &touch in ranges {
            self.range(warp, lane, site, tick, touch);
            if let Touch::Range { kind: AccessKind::Write | AccessKind::Atomic, size, .. } = touch {
                delivered = delivered.wrapping_add(size);
            }
        }
        self.complete_tx(step, lane, mbarrier, delivered, tick);
    }

    /// `cp.async.bulk.wait_group`, which leaves the latest `keep` groups of each lane in flight.
    pub(super) fn wait_for_bulk(&mut self, warp: usize, lanes: Mask, keep: u32, reads_only: bool) {
        let groups = self.warps[warp].bulk_groups;
        let mut left = lanes;
        while left != 0 {
            let committed = groups[left.trailing_zeros() as usize];
            let is_alike = |&lane: &usize| groups[lane] == committed;
            let alike: Mask = lanes_of(left).filter(is_alike).map(|lane| 1 << lane).sum();
            left &= !alike;
            let done = committed.saturating_sub(keep);
            self.order.await_agent(warp, alike, Agent::bulk_reads(warp).tick(done));
            if !reads_only {
                self.order.await_agent(warp, alike, Agent::bulk_writes(warp).tick(done));
            }
        }
    }

    /// `fence.proxy.async`, for one space or both.
    pub(super) fn fence_proxy(&mut self, warp: usize, lanes: Mask, space: Option<Space>) {
        let past = self.order.past(warp, lanes);
        if space != Some(Space::Global) {
            self.proxied.shared.join(&past);
        }
        if space != Some(Space::Shared) {
            self.proxied.global.join(&past);
        }
    }

    /// What the records of one lane's range have in common.
    pub(super) fn range_record(
        &self,
        warp: usize,
        lane: usize,
        site: u32,
        tick: Tick,
        (kind, space): (AccessKind, Space),
    ) -> Record {
        // A reduction is atomic among all the threads of the device.
        let access = Access { scope: Scope::Device, ..Access::weak(space, 1) };
        Record {
            bytes: 0,
            block: self.order.key.block,
            tick,
            site,
            lanes: 1 << lane,
            warp: warp as u8,
            flags: AccessFlags::of(kind, access, space),
            spread: Spread::All,
        }
    }

    fn range(&mut self, warp: usize, lane: usize, site: u32, tick: Tick, touch: Touch) {
        let Touch::Range { kind, space, address, size } = touch else {
            unreachable!("bytes are counted after the ranges");
        };
        let template = self.range_record(warp, lane, site, tick, (kind, space));
        let range = address..address.saturating_add(size.into());
        let is_inside = match space {
            Space::Shared => self.shared_range(template, range.clone()),
            Space::Global => self.global_range(template, range.clone()),
            // Parameters are never written, and the machine refuses the other spaces.
            _ => true,
        };
        if !is_inside {
            self.report_stray_range(&template, space, range);
        }
    }

    pub(super) fn is_in_shared_variable(&self, range: &Range<u64>) -> bool {
        let holds =
            |variable: &Range<u64>| variable.start <= range.start && range.end <= variable.end;
        self.launch.shared.iter().any(holds)
    }

    /// Checks a range of shared memory, or returns false if it is not within one variable.
    fn shared_range(&mut self, template: Record, range: Range<u64>) -> bool {
        let (peer, range) = self.peers.locate(range);
        if !self.is_in_shared_variable(&range) {
            return false;
        }
        // What a copy will write is not known here, so it is taken to change every byte.
        if let Some(rank) = peer {
            let records = cut(range, LINE)
                .map(|part| ((part.start / LINE) as usize, in_line(template, &part), u64::MAX));
            return self.post(rank, &template, records);
        }
        if template.flags.kind() != AccessKind::Read && self.deferred.overlaps(&range) {
            self.flush_deferred();
        }
        self.lifetime.must_outlive(&template);
        for part in cut(range, LINE) {
            self.shared_line((part.start / LINE) as usize, in_line(template, &part));
        }
        true
    }

    /// Checks an agent's access to one line of the block's own shared memory.
    pub(super) fn shared_line(&mut self, index: usize, record: Record) {
        self.check_shared_proxy(index, &record);
        define(&mut self.shared, index, &record);
        self.shared.access(index, record, false, &self.order, |it| it.bytes, &mut self.races);
        self.report_races(&record, Space::Shared, index as u64 * LINE);
    }

    /// Checks a range of global memory, or returns false if it is not within one allocation.
    fn global_range(&mut self, template: Record, range: Range<u64>) -> bool {
        let buffer = self.launch.buffers.find(range.start);
        let Some(buffer) = buffer.filter(|buffer| buffer.holds(&range)) else { return false };
        for part in cut(range.start - buffer.base..range.end - buffer.base, LINE) {
            let index = (part.start % PAGE / LINE) as usize;
            let record = in_line(template, &part);
            record.trace(&mut self.tracer, buffer.base + part.start);
            let page = buffer.page(part.start);
            let mut shadow = page.lock(&self.launch.serial);
            define(&mut shadow, index, &record);
            shadow.access(index, record, true, &self.order, |it| it.bytes, &mut self.races);
            let unfenced = self.unfenced_write(&shadow, index, &record, &self.proxied.global);
            page.noop_reads[index].store(shadow.line(index).noop_reads(), Relaxed);
            buffer.remember(part.start, &shadow);
            drop(shadow);
            let line = buffer.base + part.start / LINE * LINE;
            self.report_races(&record, Space::Global, line);
            if let Some(write) = unfenced {
                self.report_unfenced_write(&write, &record, Space::Global, line);
            }
        }
        true
    }

    pub(super) fn check_shared_proxy(&mut self, index: usize, record: &Record) {
        if self.shared.line(index).written & record.bytes != 0
            && let Some(write) =
                self.unfenced_write(&self.shared, index, record, &self.proxied.shared)
        {
            self.report_unfenced_write(&write, record, Space::Shared, index as u64 * LINE);
        }
    }

    /// A plain write by this block that an agent reads in order, but with no proxy fence between.
    ///
    /// Any thread's fence will do. `cp.async` needs none: compilers give `wgmma` its tiles so.
    fn unfenced_write(
        &self,
        shadow: &Shadow,
        index: usize,
        read: &Record,
        proxied: &Clock,
    ) -> Option<Record> {
        if !read.flags.is_plain_read() || !read.is_asynchronous() {
            return None;
        }
        let lane = read.lanes.trailing_zeros() as usize;
        let lacks_fence = |old: &&Record| {
            old.flags.has(AccessFlags::WRITE)
                && old.block == read.block
                && !old.is_asynchronous()
                && !self.program.roles[old.site as usize].is_small_copy
                && proxied.lanes(self.order.key, old.warp.into(), old.tick) & old.lanes == 0
                // Otherwise it is a race, and reported as one.
                && (self.order.covers(read.warp, old)
                    || self.order.known_to(read.warp, lane, old) & old.lanes == old.lanes)
        };
        shadow.records(index, read.bytes).find(lacks_fence).copied()
    }

    #[cold]
    fn report_unfenced_write(&mut self, write: &Record, read: &Record, space: Space, line: u64) {
        let thread = read.first_thread();
        let other = Some((write.site, write.first_thread()));
        self.report(Kind::Race, read.site, other, thread, |this, finding| {
            let address = line + u64::from((write.bytes & read.bytes).trailing_zeros());
            let place = this.place(thread, (space, address), Origin::Unknown);
            let message = format!(
                "no proxy fence orders this asynchronous read of {} memory with a plain write, \
                 {place}",
                place.space
            );
            finding.memory = Some(place);
            finding.help = "put `fence.proxy.async` after the write, before the barrier that \
                            hands the tile over"
                .into();
            (message, "the write".into())
        });
    }

    #[cold]
    pub(super) fn report_stray_range(
        &mut self,
        template: &Record,
        space: Space,
        range: Range<u64>,
    ) {
        let thread = template.first_thread();
        let was_freed =
            space == Space::Global && self.launch.buffers.find_freed(range.start).is_some();
        let kind = if was_freed { Kind::UseAfterFree } else { Kind::OutOfBounds };
        self.report(kind, template.site, None, thread, |this, finding| {
            let place = this.place(thread, (space, range.start), Origin::Unknown);
            let size = bytes(range.end - range.start);
            let freed = if was_freed { " that was freed:" } else { "," };
            let message = format!(
                "{} of {size} in {} memory{freed} {place}",
                template.flags.kind(),
                place.space
            );
            finding.memory = Some(place);
            (message, String::new())
        });
    }
}
