//! Puts what the checks found into words.

use std::ops::Range;

use softwarp_interp::Step;
use softwarp_ir::{Access, Inst, Op, Space};
use softwarp_machine::{
    Allocation, Fault, FaultKind, Purpose, WARP, demangle, lanes_of, resolve, space_name,
};

use super::buffers::{Buffer, Buffers};
use super::origin::Origin;
use super::record::{Race, Record};
use super::visit::Visit;
use super::{Checker, Reach, Thread, cures};
use crate::finding::{Place, bytes, headline};
use crate::{Finding, Kind, lock};

/// An access that is further than this from every allocation is not described by the nearest.
const NEAR: u64 = 16 << 20;

/// Something with a name and an extent, that an address is in or near.
struct Object {
    name: String,
    start: u64,
    size: u64,
}

impl Object {
    fn allocation(allocation: Allocation, name: Option<&String>) -> Self {
        let kind = match allocation.purpose {
            Purpose::Device | Purpose::Array => "allocation",
            Purpose::Pinned => "pinned allocation",
            Purpose::Managed => "managed allocation",
            Purpose::Registered => "registered range",
            Purpose::Module => "variable",
            Purpose::Heap => "heap",
        };
        let name = name.map_or_else(
            || format!("the {kind} at {:#x}", allocation.address),
            |name| format!("`{}`", demangle(name)),
        );
        Self { name, start: allocation.address, size: allocation.size }
    }

    fn buffer(buffer: &Buffer, address: u64) -> Self {
        match buffer.block_at(address) {
            Some((start, block)) => {
                Self { name: format!("the heap block at {start:#x}"), start, size: block.size }
            }
            None => Self::allocation(buffer.allocation, buffer.name.get()),
        }
    }

    fn place(self, space: Space, address: u64) -> Place {
        let offset = address.wrapping_sub(self.start) as i64;
        Place {
            space: space_name(space).into(),
            address,
            allocation: Some(self.name),
            size: Some(self.size),
            offset: Some(offset),
        }
    }
}

impl Buffers {
    /// What an address of global memory is in, or is nearest to.
    pub(crate) fn place(&self, address: u64) -> Place {
        let freed = self.find_freed(address).map(|freed| Object::allocation(freed, None));
        let live = || self.nearest(address).map(|buffer| Object::buffer(&buffer, address));
        match freed.or_else(live) {
            Some(object) => object.place(Space::Global, address),
            None => Place::nowhere(Space::Global, address),
        }
    }

    /// A finding for each allocation and heap block that the program has not freed, among those
    /// `chosen`.
    pub(crate) fn leaks(&self, chosen: impl Fn(u64) -> bool) -> Vec<Finding> {
        let mut leaks = Vec::new();
        for buffer in self.all().into_iter().filter(|buffer| chosen(buffer.allocation.address)) {
            if matches!(
                buffer.allocation.purpose,
                Purpose::Device | Purpose::Pinned | Purpose::Managed
            ) {
                let Object { name, size, .. } =
                    Object::allocation(buffer.allocation, buffer.name.get());
                leaks.push(Finding {
                    message: format!("{name}, of {}, is never freed", bytes(size)),
                    ..Finding::new(Kind::Leak, "")
                });
            }
            for block in lock(&buffer.blocks).values().filter(|block| !block.freed) {
                let message = format!("a heap block of {} is never freed", bytes(block.size));
                let (kernel, locations) = block.origin.as_ref().clone();
                leaks.push(Finding { message, locations, ..Finding::new(Kind::Leak, &kernel) });
            }
        }
        leaks
    }
}

impl Checker {
    /// What `address` is in, or was meant to be in.
    pub(super) fn place(
        &self,
        thread: Thread,
        (space, address): (Space, u64),
        origin: Origin,
    ) -> Place {
        // All blocks of a cluster have the same variables, so an offset says enough.
        let is_mapped = space == Space::Shared && self.peers.exist();
        let address = if is_mapped { self.peers.locate(address..address).1.start } else { address };
        let object = match space {
            Space::Shared => self.shared_object(address, origin),
            Space::Local => self.local_object(thread, address),
            Space::Param => {
                let size = self.program.kernel().info.param_size.into();
                Some(Object { name: "the parameters".into(), start: 0, size })
            }
            Space::Global | Space::Generic => self.global_object(address, origin),
        };
        match object {
            Some(object) => object.place(space, address),
            None => Place::nowhere(space, address),
        }
    }

    /// The variable that the address was derived from, or else the nearest.
    fn shared_object(&self, address: u64, origin: Origin) -> Option<Object> {
        let distance = |range: &Range<u64>| {
            range.start.saturating_sub(address).max((address + 1).saturating_sub(range.end))
        };
        let variables = self.launch.shared.iter().enumerate();
        let (index, range) = variables
            .min_by_key(|&(index, range)| (origin != Origin::Shared(index), distance(range)))?;
        let name = match self.program.kernel().info.shared.get(index) {
            Some(region) => format!("`{}`", demangle(&region.name)),
            None => "dynamic shared memory".into(),
        };
        Some(Object { name, start: range.start, size: range.end - range.start })
    }

    fn local_object(&self, thread: Thread, address: u64) -> Option<Object> {
        let warp = usize::from(thread.number) / WARP;
        let lane = usize::from(thread.number) % WARP;
        let variable = self.warps[warp].locals.nearest(lane, address)?;
        let name = match variable.name {
            Some((function, index)) => {
                format!("`{}`", self.program.kernel().frames[function].variables[index].name)
            }
            None => "a block of the stack".into(),
        };
        Some(Object { name, start: variable.start, size: variable.end() - variable.start })
    }

    fn global_object(&self, address: u64, origin: Origin) -> Option<Object> {
        let buffers = &self.launch.buffers;
        if let Origin::Global(start) = origin {
            return buffers.find(start).map(|buffer| Object::buffer(&buffer, address));
        }
        if let Some(freed) = buffers.find_freed(address) {
            return Some(Object::allocation(freed, None));
        }
        let buffer = buffers.nearest(address)?;
        let is_near = address.saturating_add(NEAR) > buffer.allocation.address
            && address < buffer.allocation.end() + NEAR;
        is_near.then(|| Object::buffer(&buffer, address))
    }

    /// Counts a finding, and has `describe` word it if it is the launch's first of its kind at
    /// these places.
    ///
    /// `describe` gives the message and the label of the other place, and may fill in more of the
    /// finding.
    pub(super) fn report(
        &mut self,
        kind: Kind,
        site: u32,
        other: Option<(u32, Thread)>,
        thread: Thread,
        describe: impl FnOnce(&Self, &mut Finding) -> (String, String),
    ) {
        let key = (kind, site, other.map(|(site, _)| site));
        if let Some((_, count)) = self.counts.get_mut(&key) {
            *count += 1;
            return;
        }
        let mut finding = Finding::new(kind, &self.program.kernel().info.name);
        let (message, label) = describe(self, &mut finding);
        finding.message = message;
        for (side, (site, thread)) in std::iter::once((site, thread)).chain(other).enumerate() {
            let (block, thread) = self.launch.indices(thread);
            let label = if side == 0 { String::new() } else { label.clone() };
            finding.sides.push(crate::Side { label, block, thread });
            finding.locations.extend(self.program.locations(site, side));
        }
        self.counts.insert(key, (self.launch.log.add(finding), 0));
    }

    /// Reports a lane's access that is misaligned or not within what it may touch.
    pub(super) fn report_stray(
        &mut self,
        visit: &Visit<'_>,
        lane: usize,
        (space, address): (Space, u64),
    ) {
        let thread = self.thread(visit.step.warp.number, lane);
        let size = visit.access.bytes();
        let buffers = &self.launch.buffers;
        let freed_block = || {
            buffers
                .find(address)?
                .block_at(address)
                .filter(|(start, block)| block.freed && address < start + block.size)
        };
        // An address that comes from a live allocation is out of its bounds, wherever it lands.
        let has_live_origin = || match visit.origin {
            Origin::Global(start) => {
                buffers.find(start).is_some_and(|buffer| buffer.allocation.purpose != Purpose::Heap)
            }
            _ => false,
        };
        let kind = match space {
            _ if address % u64::from(size) != 0 => Kind::Misaligned,
            Space::Global if has_live_origin() => Kind::OutOfBounds,
            Space::Global if buffers.find_freed(address).is_some() || freed_block().is_some() => {
                Kind::UseAfterFree
            }
            _ => Kind::OutOfBounds,
        };
        self.report(kind, visit.site, None, thread, |this, finding| {
            let place = this.place(thread, (space, address), visit.origin);
            let what =
                format!("{} of {} in {} memory", visit.kind, bytes(size.into()), place.space);
            let message = match kind {
                Kind::Misaligned => {
                    format!("{what} at an address that is no multiple of {size}: {place}")
                }
                Kind::UseAfterFree => format!("{what} that was freed: {place}"),
                _ => format!("{what}, {place}"),
            };
            finding.memory = Some(place);
            (message, String::new())
        });
    }

    /// Reports the races that were just found, whose bytes count from `line`.
    #[inline]
    pub(super) fn report_races(&mut self, new: &Record, space: Space, line: u64) {
        while let Some(race) = self.races.pop() {
            self.report_race(&race, new, (space, line + u64::from(race.byte)));
        }
    }

    #[cold]
    fn report_race(&mut self, race: &Race, new: &Record, at: (Space, u64)) {
        let old = &race.earlier;
        if self.program.strict && self.is_on_flag(old, new, at) {
            return;
        }
        let thread = new.thread(race.lane);
        let other = Some((old.site, old.thread(race.earlier_lane)));
        self.report(Kind::Race, new.site, other, thread, |this, finding| {
            let place = this.place(thread, at, Origin::Unknown);
            let theirs = old.flags.kind();
            let message = format!(
                "nothing orders this {} of {} memory with the {theirs} by {}, {place}",
                new.flags.kind(),
                place.space,
                cures::rival(old, new)
            );
            finding.memory = Some(place);
            finding.help = cures::cure(old, new, at.0).into();
            (message, format!("the other {theirs}"))
        });

        // The cure must serve the farthest threads that race here, not just the first.
        let key = (Kind::Race, new.site, Some(old.site));
        let reach = Reach::of(old, new);
        if self.reaches.get(&key).is_none_or(|&known| known < reach) {
            self.reaches.insert(key, reach);
            self.launch.log.widen(self.counts[&key].0, reach, cures::cure(old, new, at.0));
        }
    }

    /// Reports an `ld.global.nc` of bytes that its own launch has written, in the line at `line`.
    #[cold]
    pub(super) fn report_stale(&mut self, write: &Record, read: &Record, line: u64) {
        let thread = read.first_thread();
        let other = Some((write.site, write.first_thread()));
        self.report(Kind::Race, read.site, other, thread, |this, finding| {
            let address = line + u64::from((write.bytes & read.bytes).trailing_zeros());
            let place = this.place(thread, (Space::Global, address), Origin::Unknown);
            let message = format!(
                "this load through the read-only cache may miss what the kernel has written, \
                 {place}"
            );
            finding.memory = Some(place);
            finding.help = "no barrier or fence refreshes that cache: use a plain load, without \
                            `__ldg` and without `__restrict__` on this pointer"
                .into();
            (message, "the write".into())
        });
    }

    /// Checks the addresses of an `ldmatrix` before `sm_80`, where every lane must give a valid one.
    pub(super) fn check_unused_rows(
        &mut self,
        step: &Step<'_>,
        inst: &Inst,
        row: Access,
        site: u32,
    ) {
        for lane in lanes_of(step.mask) {
            let (space, address) = resolve(row, step.value(inst.args[0]), lane);
            let size = u64::from(row.bytes());
            let end = self.launch.shared.last().map_or(0, |last| last.end);
            let (kind, fault) = if address % size != 0 {
                (Kind::Misaligned, "is no multiple of 16")
            } else if space != Space::Shared || end < address + size {
                (Kind::OutOfBounds, "is outside shared memory")
            } else {
                continue;
            };
            let thread = self.thread(step.warp.number, lane);
            self.report(kind, site, None, thread, |this, finding| {
                let place = this.place(thread, (space, address), Origin::Unknown);
                let message =
                    format!("lane {lane} gives `ldmatrix` an address that {fault}: {place}");
                finding.memory = Some(place);
                finding.help = "before sm_80, even the lanes whose rows are not read need valid \
                                addresses: give them those of lower lanes"
                    .into();
                (message, String::new())
            });
        }
    }

    /// Reports the undefined bits that `site` was just found to use.
    #[cold]
    pub(super) fn report_uses(&mut self, site: u32) {
        for used in std::mem::take(&mut self.uses) {
            let cause = used.cause;
            let thread = Thread { block: self.order.key.block, number: cause.thread };
            let shuffled = matches!(
                self.program.inst(cause.site).map(|inst| inst.op),
                Some(Op::Collective(_))
            );
            let kind = if shuffled { Kind::WarpMask } else { Kind::Uninitialised };
            self.report(kind, cause.site, None, thread, |this, finding| {
                let user = this.program.locations(site, 0);
                let reach = format!(
                    "reaches {} at {}",
                    used.what,
                    headline(&user).map_or_else(String::new, ToString::to_string)
                );
                if shuffled {
                    let source = cause.source;
                    finding.help = "use the value only where the source lane is in the mask, or \
                                    let all lanes take part with a neutral value"
                        .into();
                    return (
                        format!(
                            "this shuffle reads lane {source}, which does not take part, and the \
                             value {reach}"
                        ),
                        String::new(),
                    );
                }
                let place = this.place(thread, Space::resolve(cause.source), Origin::Unknown);
                let message = format!(
                    "read of {} memory that nothing has written, {place}; the value {reach}",
                    place.space
                );
                finding.memory = Some(place);
                (message, String::new())
            });
        }
    }

    /// Makes a finding of a fault that the checks have not reported already.
    pub(crate) fn faulted(&mut self, site: softwarp_interp::Site, fault: &Fault) {
        let site = self.program.number(site);
        let op = self.program.inst(site).map(|inst| inst.op);
        // The checks have seen each plain access before it faulted, but not a routine's.
        let kinds: &[Kind] = match (&fault.kind, op) {
            (FaultKind::Deadlock(_), Some(Op::Collective(_))) => &[Kind::WarpMask, Kind::Deadlock],
            (FaultKind::Deadlock(_), _) => &[Kind::Deadlock],
            (FaultKind::BadOperand(_), Some(Op::Routine(softwarp_ir::Routine::Free))) => {
                &[Kind::InvalidFree]
            }
            (FaultKind::WrongSpace(_), _)
            | (FaultKind::OutOfBounds(_) | FaultKind::BadOperand(_), Some(Op::Routine(_))) => {
                &[Kind::OutOfBounds]
            }
            (FaultKind::NoSuchRank(_), Some(Op::Routine(_))) => &[Kind::OutOfBounds],
            (FaultKind::Misaligned(_), Some(Op::Routine(_))) => &[Kind::Misaligned],
            _ => &[],
        };
        // A fault of the whole block is put down to its first thread.
        let (_, [x, y, z]) = fault.thread.unwrap_or_default();
        let [width, height, _] = self.launch.block;
        let thread =
            Thread { block: self.order.key.block, number: (x + width * (y + height * z)) as u16 };
        let message = if let FaultKind::Deadlock(why) = &fault.kind {
            why.clone()
        } else {
            fault.kind.to_string()
        };
        for &kind in kinds {
            self.report(kind, site, None, thread, |_, finding| {
                finding.help = cures::of_deadlock(&message).into();
                (message.clone(), String::new())
            });
        }
    }
}
