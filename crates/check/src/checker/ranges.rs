//! Checks the ranges that a routine touches: those of bulk copies, tensor copies and `wgmma`.
//!
//! Each counts as an access by the thread that issues it, at that moment. Counting bytes on an
//! `mbarrier` releases them, so a thread that reads a tile without waiting is found to race. Bytes
//! with no value may be read, since tiles are often padded; what a routine writes has a value.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softwarp_interp::Step;
use softwarp_ir::{Access, Inst, Order as Ordering, Routine, Scope, Space};
use softwarp_machine::routine::{self, Touch};
use softwarp_machine::{AccessKind, Lanes};

use super::buffers::cut;
use super::origin::Origin;
use super::page::PAGE;
use super::record::{AccessFlags, LINE, Record, Spread, span};
use super::shadow::Shadow;
use super::{Checker, bytes};
use crate::Kind;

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
    pub(super) fn ranges(&mut self, step: &Step<'_>, inst: &Inst, routine: Routine, site: u32) {
        let warp = step.warp.number;
        if routine.effects().collective {
            self.synchronised(warp, step.mask);
        } else {
            self.warps[warp].arrivals.worked(step.mask, site);
        }
        let args: Vec<Lanes> = inst.args.iter().map(|&arg| *step.value(arg)).collect();
        routine::touches(routine, step.warp, step.mask, &args, &mut |lane, touch| match touch {
            Touch::CompleteTx(address) => self.complete_tx(warp, lane, address),
            Touch::Range { kind, space, address, size } => {
                // A reduction is atomic among all the threads of the device.
                let access = Access { scope: Scope::Device, ..Access::weak(space, 1) };
                let template = Record {
                    bytes: 0,
                    block: self.order.key.block,
                    tick: self.order.now,
                    site,
                    lanes: 1 << lane,
                    warp: warp as u8,
                    flags: AccessFlags::of(kind, access, space),
                    spread: Spread::All,
                };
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
        });
    }

    fn complete_tx(&mut self, warp: usize, lane: usize, address: u32) {
        let access = Access { order: Ordering::Release, ..Access::weak(Space::Shared, 8) };
        let offer = self.order.offer(warp, 1 << lane, access.order);
        let place = self.peers.meeting_place((Space::Shared, address.into()));
        self.order.release(&self.launch.released, access, place, &offer);
    }

    /// Checks a range of shared memory, or returns false if it is not within one variable.
    fn shared_range(&mut self, template: Record, range: Range<u64>) -> bool {
        let (peer, range) = self.peers.locate(range);
        let holds =
            |variable: &Range<u64>| variable.start <= range.start && range.end <= variable.end;
        if !self.launch.shared.iter().any(holds) {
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
        for part in cut(range, LINE) {
            let index = (part.start / LINE) as usize;
            let record = in_line(template, &part);
            define(&mut self.shared, index, &record);
            self.shared.access(index, record, false, &self.order, |it| it.bytes, &mut self.races);
            self.report_races(&record, Space::Shared, index as u64 * LINE);
        }
        true
    }

    /// Checks a range of global memory, or returns false if it is not within one allocation.
    fn global_range(&mut self, template: Record, range: Range<u64>) -> bool {
        let buffer = self.launch.buffers.find(range.start);
        let Some(buffer) = buffer.filter(|buffer| buffer.holds(&range)) else { return false };
        for part in cut(range.start - buffer.base..range.end - buffer.base, LINE) {
            let index = (part.start % PAGE / LINE) as usize;
            let record = in_line(template, &part);
            let page = buffer.page(part.start);
            let mut shadow = page.lock(&self.launch.serial);
            define(&mut shadow, index, &record);
            shadow.access(index, record, true, &self.order, |it| it.bytes, &mut self.races);
            page.noop_reads[index].store(shadow.line(index).noop_reads(), Relaxed);
            buffer.remember(part.start, &shadow);
            drop(shadow);
            self.report_races(&record, Space::Global, buffer.base + part.start / LINE * LINE);
        }
        true
    }

    #[cold]
    fn report_stray_range(&mut self, template: &Record, space: Space, range: Range<u64>) {
        let thread = self.thread(template.warp.into(), template.lanes.trailing_zeros() as usize);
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
