//! One access by a warp, and how it is cut into records for the shadow's lines.

use std::ops::Range;

use softwarp_interp::{Run, Step};
use softwarp_ir::{Access, Space, Value};
use softwarp_machine::{AccessKind, Mask, WARP, lanes_of};

use super::order::HappensBefore;
use super::origin::Origin;
use super::record::{AccessFlags, Race, Record, Spread};
use super::shadow::Shadow;
use crate::lines::{LINE, span};

/// Which bytes of each lane's access have no value. A load finds this out, and a store is told.
#[derive(Default)]
pub(super) struct Undefined {
    pub(super) lanes: Mask,
    /// Only for `lanes`.
    pub(super) bytes: [u32; WARP],
}

impl Undefined {
    pub(super) fn set(&mut self, lane: usize, bytes: u32) {
        if bytes != 0 {
            self.lanes |= 1 << lane;
            self.bytes[lane] = bytes;
        }
    }
}

/// An access by a warp.
#[derive(Clone, Copy)]
pub(super) struct Visit<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) access: Access,
    pub(super) kind: AccessKind,
    pub(super) site: u32,
    pub(super) origin: Origin,
    /// What its records have in common, if its lanes have one address.
    pub(super) template: Record,
    /// What a store writes.
    pub(super) values: &'a [Value],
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
                let at = record.bytes_of(lane).trailing_zeros() as usize + index * size;
                each(at, &bits.to_le_bytes()[..size]);
            }
        }
    }

    /// Whether it is the store of a `cp.async` that a seeded schedule holds back.
    #[inline]
    fn lands_late(&self) -> bool {
        self.template.is_asynchronous() && self.step.warp.launch.schedule.is_some()
    }

    /// The bytes that a store changes in the line at `host`.
    pub(super) fn changes(&self, record: &Record, host: *mut u8) -> u64 {
        // Memory does not show what earlier copies will write, which may be the same.
        if self.lands_late() {
            return 0;
        }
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

    /// Does a store ahead of the interpreter, so that the next to `changes` under the same lock
    /// sees its value.
    #[inline(always)]
    fn store_now(&self, record: &Record, host: *mut u8) {
        // Neighbouring lanes that each store their whole register lie as they do in memory.
        if let [value] = self.values
            && matches!(self.access.size, 4 | 8)
            && matches!(record.spread, Spread::Stepped { .. })
        {
            let first_lane = record.lanes.trailing_zeros() as usize;
            let first_byte = record.bytes.trailing_zeros() as usize;
            let register = std::ptr::from_ref(self.step.value(*value)).cast::<u8>();
            let from = register.wrapping_add(first_lane * usize::from(self.access.size));
            let to = host.wrapping_add(first_byte);
            // SAFETY: as in `changes`, and the bytes are just those of the record's lanes.
            unsafe {
                match record.bytes {
                    // With a constant length, the copy is inlined.
                    u64::MAX => to.copy_from_nonoverlapping(from, LINE as usize),
                    bytes => {
                        let count = (bytes >> first_byte).trailing_ones() as usize;
                        to.copy_from_nonoverlapping(from, count);
                    }
                }
            }
            return;
        }
        // SAFETY: as in `changes`.
        self.elements(record, |at, element| unsafe {
            host.wrapping_add(at).copy_from_nonoverlapping(element.as_ptr(), element.len());
        });
    }

    #[inline(always)]
    pub(super) fn record(&self, space: Space, run: Run, start: u64, part: &Range<u64>) -> Record {
        // Only a generic address can turn out to be shared, where every scope is wide enough.
        let settled = self.template.flags.is_plain_read() || space != Space::Shared;
        let flags = if settled {
            self.template.flags
        } else {
            AccessFlags::of(self.kind, self.access, space)
                .strictly(self.template.flags.has(AccessFlags::STRICT))
        };
        record_of(Record { flags, ..self.template }, self.access.bytes(), run, start, part)
    }

    /// Runs a record through the line at `index` of a shadow, whose memory is at `host`.
    #[inline(always)]
    pub(super) fn touch(
        &self,
        shadow: &mut Shadow,
        index: usize,
        record: Record,
        host: *mut u8,
        context: &mut TouchContext<'_>,
    ) {
        let line = shadow.line(index);
        let missing = record.bytes & !line.defined;
        if self.kind != AccessKind::Read {
            line.defined |= record.bytes;
        }
        if self.kind == AccessKind::Write {
            for lane in lanes_of(context.undefined.lanes & record.lanes) {
                // A copy of undefined bytes leaves them undefined.
                let first_byte = record.bytes_of(lane).trailing_zeros();
                line.defined &= !(u64::from(context.undefined.bytes[lane]) << first_byte);
            }
        } else if missing != 0 {
            for lane in lanes_of(record.lanes) {
                let own = record.bytes_of(lane);
                context.undefined.set(lane, ((missing & own) >> own.trailing_zeros()) as u32);
            }
        }
        let changes = |record: &Record| self.changes(record, host);
        shadow.access(index, record, context.global, context.order, changes, context.races);
        // A strong store to global memory must happen once only: another block may answer it at
        // once.
        let is_signal = context.global && self.access.order.is_strong();
        if self.kind == AccessKind::Write && !is_signal && !self.lands_late() {
            self.store_now(&record, host);
        }
    }
}

/// The record for the part of a run that lies in one line. The run starts at `start`, and each lane
/// has `size` bytes.
#[inline(always)]
pub(super) fn record_of(
    template: Record,
    size: u32,
    run: Run,
    start: u64,
    part: &Range<u64>,
) -> Record {
    let shift = size.trailing_zeros();
    let bytes = span(part.start % LINE, part.end - part.start);
    if run.uniform {
        return Record { bytes, lanes: run.mask(), ..template };
    }
    let first_lane = u64::from(run.first) + ((part.start - start) >> shift);
    let lanes = span(first_lane, (part.end - part.start) >> shift) as Mask;
    // The lane that the line's first byte would belong to, which may be negative.
    let origin = first_lane as i8 - ((part.start % LINE) >> shift) as i8;
    Record { bytes, lanes, spread: Spread::Stepped { origin, shift: shift as u8 }, ..template }
}

/// What [`Visit::touch`] reads and adds to.
pub(super) struct TouchContext<'a> {
    pub(super) global: bool,
    pub(super) order: &'a HappensBefore,
    pub(super) undefined: &'a mut Undefined,
    pub(super) races: &'a mut Vec<Race>,
}
