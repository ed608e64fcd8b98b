//! Puts what the checks found into words.

use std::sync::Arc;

use softwarp_ir::{Op, Space};
use softwarp_machine::{Allocation, Fault, FaultKind, Purpose, WARP, space_name};

use softwarp_machine::demangle;

use super::access::Visit;
use super::buffers::{Buffer, Buffers};
use super::order::IN_FLIGHT;
use super::origin::Origin;
use super::{Checker, Thread};
use crate::finding::Place;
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

impl Checker {
    /// What `address` is in, or was meant to be in.
    fn place(&self, thread: Thread, (space, address): (Space, u64), origin: Origin) -> Place {
        let (buffers, kernel) = (&self.launch.buffers, self.program.kernel());
        let object = match (space, origin) {
            (Space::Shared, _) => {
                let variables = self.launch.shared.iter().enumerate();
                let distance = |range: &std::ops::Range<u64>| {
                    range.start.saturating_sub(address).max((address + 1).saturating_sub(range.end))
                };
                let chosen = variables.min_by_key(|&(index, range)| {
                    (origin != Origin::Shared(index), distance(range))
                });
                chosen.map(|(index, range)| {
                    let name = kernel
                        .info
                        .shared
                        .get(index)
                        .map(|region| format!("`{}`", demangle(&region.name)));
                    Object {
                        name: name.unwrap_or_else(|| "dynamic shared memory".into()),
                        start: range.start,
                        size: range.end - range.start,
                    }
                })
            }
            (Space::Local, _) => {
                let (warp, lane) =
                    (usize::from(thread.number) / WARP, usize::from(thread.number) % WARP);
                self.warps[warp].locals.nearest(lane, address).map(|variable| {
                    let name = variable.name.map(|(function, index)| {
                        format!("`{}`", kernel.frames[function].variables[index].name)
                    });
                    Object {
                        name: name.unwrap_or_else(|| "a block of the stack".into()),
                        start: variable.start,
                        size: variable.end() - variable.start,
                    }
                })
            }
            (Space::Param, _) => Some(Object {
                name: "the parameters".into(),
                start: 0,
                size: kernel.info.param_size.into(),
            }),
            (_, Origin::Global(start)) => {
                buffers.find(start).map(|buffer| Object::buffer(&buffer, address))
            }
            _ => buffers.find_freed(address).map(|freed| Object::allocation(freed, None)).or_else(
                || {
                    let near = |buffer: &Arc<Buffer>| {
                        address.saturating_add(NEAR) > buffer.allocation.address
                            && address < buffer.allocation.end() + NEAR
                    };
                    buffers
                        .nearest(address)
                        .filter(near)
                        .map(|buffer| Object::buffer(&buffer, address))
                },
            ),
        };
        let alone = Place {
            space: space_name(space).into(),
            address,
            allocation: None,
            size: None,
            offset: None,
        };
        object.map_or(alone, |object| object.place(space, address))
    }

    /// Counts a finding, and has `describe` word it if it is the launch's first of its kind at these places.
    ///
    /// `describe` gives the message and the label of the other place, and may fill in more of the finding.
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
            return *count += 1;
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
        let (thread, size, buffers) =
            (self.thread(visit.step.warp.number, lane), visit.access.bytes(), &self.launch.buffers);
        let freed_block = || {
            buffers
                .find(address)?
                .block_at(address)
                .filter(|(start, block)| block.freed && address < start + block.size)
        };
        let kind = match space {
            _ if address % u64::from(size) != 0 => Kind::Misaligned,
            Space::Global if matches!(visit.origin, Origin::Global(start) if buffers.find(start).is_some_and(|it| it.allocation.purpose != Purpose::Heap)) => {
                Kind::OutOfBounds
            }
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
    #[cold]
    pub(super) fn report_races(&mut self, visit: &Visit<'_>, space: Space, line: u64) {
        while let Some(race) = self.races.pop() {
            let (old, thread) = (race.earlier, self.thread(visit.step.warp.number, race.lane));
            let other = Thread {
                block: old.block,
                number: u16::from(old.warp) * WARP as u16 + race.earlier_lane as u16,
            };
            self.report(
                Kind::Race,
                visit.site,
                Some((old.site, other)),
                thread,
                |this, finding| {
                    let place =
                        this.place(thread, (space, line + u64::from(race.byte)), Origin::Unknown);
                    let by = match () {
                        () if old.tick == IN_FLIGHT => "a `cp.async` that has not been waited for",
                        () if other.block != thread.block => "another block",
                        () if usize::from(old.warp) != visit.step.warp.number => "another warp",
                        () => "another lane of its warp",
                    };
                    let theirs = old.manner.kind();
                    let message = format!(
                        "nothing orders this {} of {} memory with the {theirs} by {by}, {place}",
                        visit.kind, place.space
                    );
                    finding.memory = Some(place);
                    (message, format!("the other {theirs}"))
                },
            );
        }
    }

    /// Reports the undefined bits that `site` was just found to use.
    #[cold]
    pub(super) fn report_uses(&mut self, warp: usize, site: u32) {
        for used in std::mem::take(&mut self.uses) {
            let (cause, thread) = (used.cause, self.thread(warp, used.cause.lane.into()));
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
                    crate::finding::headline(&user).map_or_else(String::new, ToString::to_string)
                );
                if shuffled {
                    let source = cause.source;
                    return (
                        format!("this shuffle reads lane {source}, which does not take part, and the value {reach}"),
                        String::new(),
                    );
                }
                let place = this.place(thread, Space::resolve(cause.source), Origin::Unknown);
                let message =
                    format!("read of {} memory that nothing has written, {place}; the value {reach}", place.space);
                finding.memory = Some(place);
                (message, String::new())
            });
        }
    }

    /// Makes a finding of a fault that the checks have not reported already.
    pub(crate) fn faulted(&mut self, site: softwarp_interp::Site, fault: &Fault) {
        let site = self.program.number(site);
        let op = self.program.inst(site).map(|inst| inst.op);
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
            (FaultKind::Misaligned(_), Some(Op::Routine(_))) => &[Kind::Misaligned],
            _ => &[],
        };
        let ([x, y, z], [width, height, _]) =
            (fault.thread.unwrap_or_default().1, self.launch.block);
        let thread =
            Thread { block: self.order.key.block, number: (x + width * (y + height * z)) as u16 };
        let message = if let FaultKind::Deadlock(why) = &fault.kind {
            why.clone()
        } else {
            fault.kind.to_string()
        };
        kinds.iter().for_each(|&kind| {
            self.report(kind, site, None, thread, |_, _| (message.clone(), String::new()))
        });
    }
}

impl Buffers {
    /// A finding for each allocation and heap block that the program has not freed, among those `chosen`.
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
                let (message, locations) = (
                    format!("a heap block of {} is never freed", bytes(block.size)),
                    block.origin.1.clone(),
                );
                leaks.push(Finding {
                    message,
                    locations,
                    ..Finding::new(Kind::Leak, &block.origin.0)
                });
            }
        }
        leaks
    }
}

pub(crate) fn bytes(count: u64) -> String {
    format!("{count} {}", if count == 1 { "byte" } else { "bytes" })
}
