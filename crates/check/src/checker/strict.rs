//! What `--strict` adds: it tells flags from `volatile` data, and finds locks without a fence.
//!
//! A `volatile` access races as a plain one does, unless its word is polled. A thread that takes a
//! lock and does not fence is ordered after nobody, which happens-before sees only if somebody had
//! the lock before it. So what it touched is kept, for those who have the lock after it.

use std::sync::Mutex;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_interp::Step;
use softwarp_ir::{Access, Atomic, Inst, Op, Order as Ordering, Scope, Space, Value};
use softwarp_machine::{AccessKind, Mask, lanes_of, resolve};

use super::origin::Origin;
use super::record::Record;
use super::visit::Visit;
use super::{Checker, Thread};
use crate::{Kind, lock};

/// Only the first accesses under a lock are kept.
const MAX_GUARDED: usize = 256;

/// An address that is the same for all threads of a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cell {
    space: Space,
    address: u64,
    /// The block, for shared memory.
    owner: Option<u32>,
}

impl Cell {
    fn new((space, address): (Space, u64), block: u32) -> Self {
        Self { space, address, owner: (space == Space::Shared).then_some(block) }
    }

    fn word(self) -> Self {
        Self { address: self.address & !3, ..self }
    }
}

/// An access by a thread that held a lock.
#[derive(Clone, Copy)]
struct Guarded {
    thread: Thread,
    site: u32,
    kind: AccessKind,
    /// The widest scope that it had acquired with, since it took the lock.
    fenced: Option<Scope>,
}

/// A critical section, or what may turn out to be one.
struct Section {
    lock: Cell,
    /// What the lock holds when it is free.
    free: u64,
    /// Whether the atomic that tries for the lock has had that value.
    is_held: bool,
    fenced: Option<Scope>,
    accesses: Vec<(Cell, Guarded)>,
}

/// What the blocks of a launch share.
#[derive(Default)]
pub(super) struct StrictLaunch {
    polled: Mutex<FxHashSet<Cell>>,
    /// By lock and address, an access that lacked a fence for the whole device.
    unfenced: Mutex<FxHashMap<(Cell, Cell), Guarded>>,
}

/// The sections that a block's threads are in, by their numbers.
#[derive(Default)]
pub(super) struct Sections(FxHashMap<u16, Section>);

impl Sections {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

fn element(step: &Step<'_>, access: Access, value: Value, lane: usize) -> u64 {
    step.value(value).get(access.element(), lane)
}

/// What a lock would hold when free, if an atomic is of the form that takes one.
fn free_value(step: &Step<'_>, inst: &Inst, lane: usize) -> Option<u64> {
    let Op::Atomic(op, access) = inst.op else { return None };
    let operand = |index: usize| element(step, access, inst.args[index], lane);
    match op {
        Atomic::Swap => (operand(1) != 0).then_some(0),
        Atomic::CompareSwap => ((operand(1) == 0) != (operand(2) == 0)).then(|| operand(1)),
        _ => None,
    }
}

impl Checker {
    /// Notes polls, locks and what they guard, before an access.
    #[inline(never)]
    pub(super) fn follow_locks(&mut self, visit: &Visit<'_>, inst: &Inst) {
        let Visit { step, access, kind, site, .. } = *visit;
        let polls = self.program.roles[site as usize].polls;
        if !polls && self.sections.0.is_empty() {
            return;
        }
        for lane in lanes_of(step.mask) {
            let thread = self.thread(step.warp.number, lane);
            let cell = Cell::new(resolve(access, step.value(inst.args[0]), lane), thread.block);
            if polls {
                let mut polled = lock(&self.launch.strict.polled);
                for offset in (0..access.bytes().into()).step_by(4) {
                    polled
                        .insert(Cell { address: cell.address.wrapping_add(offset), ..cell }.word());
                }
                if let Some(free) = free_value(step, inst, lane) {
                    let scope = Some(access.scope).filter(|_| access.order.acquires());
                    let accesses = Vec::new();
                    let section =
                        Section { lock: cell, free, is_held: false, fenced: scope, accesses };
                    self.sections.0.insert(thread.number, section);
                }
                continue;
            }

            let Some(section) = self.sections.0.get_mut(&thread.number) else { continue };
            let is_data = matches!(cell.space, Space::Global | Space::Shared)
                && kind != AccessKind::Atomic
                && matches!(access.order, Ordering::Weak | Ordering::Volatile);
            if cell == section.lock {
                if kind != AccessKind::Read {
                    self.unlock(thread);
                }
            } else if is_data && section.accesses.len() < MAX_GUARDED {
                let fenced = section.fenced;
                section.accesses.push((cell, Guarded { thread, site, kind, fenced }));
            }
        }
    }

    /// After an atomic, ends the sections of the lanes that tried for a lock and did not get it.
    pub(super) fn settle_locks(&mut self, step: &Step<'_>, inst: &Inst, access: Access) {
        for lane in lanes_of(step.mask) {
            let number = self.thread(step.warp.number, lane).number;
            if let Some(section) = self.sections.0.get_mut(&number)
                && !section.is_held
            {
                section.is_held = element(step, access, inst.results[0], lane) == section.free;
                if !section.is_held {
                    self.sections.0.remove(&number);
                }
            }
        }
    }

    pub(super) fn fence_locks(&mut self, warp: usize, lanes: Mask, order: Ordering, scope: Scope) {
        for lane in lanes_of(lanes).filter(|_| order != Ordering::Release) {
            let number = self.thread(warp, lane).number;
            if let Some(section) = self.sections.0.get_mut(&number) {
                section.fenced = section.fenced.max(Some(scope));
            }
        }
    }

    /// Compares what a thread did under a lock with what those who had it earlier did.
    fn unlock(&mut self, thread: Thread) {
        let section = self.sections.0.remove(&thread.number).expect("the thread is in a section");
        let mut clashes = Vec::new();
        let mut unfenced = lock(&self.launch.strict.unfenced);
        for (cell, new) in section.accesses {
            let key = (section.lock, cell);
            let old = unfenced.get(&key).copied();
            if let Some(old) = old
                && old.thread != thread
                && (old.fenced.is_none() || old.thread.block != thread.block)
                && (old.kind != AccessKind::Read || new.kind != AccessKind::Read)
            {
                clashes.push((cell, old, new));
            }
            // A write clashes with more than a read does.
            if new.fenced < Some(Scope::Device) && (old.is_none() || new.kind != AccessKind::Read) {
                unfenced.insert(key, new);
            }
        }
        drop(unfenced);
        for (cell, old, new) in clashes {
            self.report_unfenced(cell, old, new);
        }
    }

    #[cold]
    fn report_unfenced(&mut self, cell: Cell, old: Guarded, new: Guarded) {
        let other = Some((new.site, new.thread));
        self.report(Kind::Race, old.site, other, old.thread, |this, finding| {
            let place = this.place(old.thread, (cell.space, cell.address), Origin::Unknown);
            let fence = if old.fenced.is_none() { "no fence" } else { "only a block's fence" };
            let message = format!(
                "{fence} stands between taking a lock and this {} of {} memory, {place}; had the \
                 other thread taken the lock first, nothing would order them",
                old.kind, place.space
            );
            finding.memory = Some(place);
            finding.help = "put `__threadfence()` after the loop that takes the lock".into();
            (message, format!("the other {}", new.kind))
        });
    }

    /// Whether two accesses that race only under `--strict` are to a flag that is polled.
    pub(super) fn is_on_flag(&self, old: &Record, new: &Record, place: (Space, u64)) -> bool {
        let cell = Cell::new(place, self.order.key.block).word();
        !old.conflicts_in_model(new) && lock(&self.launch.strict.polled).contains(&cell)
    }
}
