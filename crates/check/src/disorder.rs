//! What `--schedule` does within a warp's turn: it ends turns after accesses, and holds
//! asynchronous copies back until something waits for them.
//!
//! The scheduler's own part, the order of blocks and warps, is in `softwarp_machine`. A copy may
//! always land sooner than it must, so wherever it is hard to tell who waits for one, it lands.

use fastrand::Rng;
use rustc_hash::FxHashMap;
use softwarp_interp::{Interest, Step};
use softwarp_ir::{GroupBarrier, Info, Inst, Loc, Note, Op, Order, Route, Routine, Space, cluster};
use softwarp_machine::{Fault, Lanes, Mask, Warp, Yield, lanes_of, routine};

/// A launch ends a warp's turn after one in so many accesses, on average. Its seed picks which.
const TURN_LENGTHS: [u32; 4] = [2, 4, 16, 1024];
/// One copy in so many lands as it is issued.
const PROMPT_COPIES: u32 = 4;
/// A block that never waits holds no more copies than this.
const MAX_HELD: usize = 4096;

/// When it needs to see an operation.
pub(crate) fn interest(op: Op) -> Interest {
    let is_seen_by_others = |space| !matches!(space, Space::Local | Space::Param);
    match op {
        _ if Class::of(op).is_some() => Interest::Instead,
        Op::Note(Note::AsyncCommit | Note::AsyncWait(_) | Note::AsyncArrive) => Interest::Before,
        Op::Note(Note::BulkCommit | Note::BulkWait { .. }) => Interest::Before,
        _ if op.access().is_some_and(|access| is_seen_by_others(access.space)) => Interest::Before,
        _ => Interest::None,
    }
}

/// The kinds of copy, by how they are waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// `cp.async`, in groups.
    Small,
    /// A bulk copy to global memory, in groups of its own.
    BulkStore,
    /// A bulk copy to shared memory, on the `mbarrier` that this operand names.
    Counted(usize),
}

impl Class {
    fn of(op: Op) -> Option<Self> {
        let (route, mbarrier) = match op {
            Op::Store(access) if access.order == Order::Async => return Some(Self::Small),
            Op::Routine(Routine::BulkCopy(copy)) => (copy.route, 3),
            Op::Routine(Routine::TensorCopy(copy)) => {
                (copy.route, 2 + usize::from(copy.rank) + copy.offsets())
            }
            _ => return None,
        };
        Some(if route == Route::Store { Self::BulkStore } else { Self::Counted(mbarrier) })
    }
}

/// A copy that has been issued and not made.
struct Held {
    warp: usize,
    lanes: Mask,
    op: Op,
    loc: Loc,
    class: Class,
    args: Vec<Lanes>,
    /// The groups that any of its lanes have committed since.
    age: u32,
}

impl Held {
    fn is_counted(&self) -> bool {
        matches!(self.class, Class::Counted(_))
    }

    /// Whether it counts its bytes on the `mbarrier` at this offset, in whichever block.
    fn signals(&self, offset: u32) -> bool {
        let Class::Counted(operand) = self.class else { return false };
        let addresses = self.args[operand].b32();
        lanes_of(self.lanes).any(|lane| cluster::split(addresses[lane]).1 == offset)
    }

    fn land(&self, in_block: Warp<'_>, info: &Info) -> Result<(), Box<Fault>> {
        let warp = Warp { number: self.warp, ..in_block };
        let outcome = match self.op {
            Op::Store(access) => warp.store(access, self.lanes, &self.args[0], &self.args[1..]),
            Op::Routine(copy) => routine::run(copy, warp, self.lanes, &self.args, &mut []),
            op => unreachable!("{op:?} is no copy"),
        };
        outcome.map_err(|fault| warp.locate(fault, info, self.loc))
    }
}

/// The choices and the held copies of one launch.
pub(crate) struct Disorder {
    rng: Rng,
    turn_length: u32,
    /// By the number of their block, from the oldest.
    held: FxHashMap<u64, Vec<Held>>,
    /// The first copy that faulted. It ends the launch when its warp next yields.
    fault: Option<Box<Fault>>,
}

impl Disorder {
    pub(crate) fn new(seed: u64) -> Self {
        // The scheduler draws from the seed itself.
        let mut rng = Rng::with_seed(seed).fork();
        let turn_length = TURN_LENGTHS[rng.usize(..TURN_LENGTHS.len())];
        Self { rng, turn_length, held: FxHashMap::default(), fault: None }
    }

    /// Whether a warp that has just made an access should let others run.
    pub(crate) fn ends_turn(&mut self) -> bool {
        self.fault.is_some() || self.rng.u32(..self.turn_length) == 0
    }

    pub(crate) fn before(&mut self, step: &Step<'_>, inst: &Inst, info: &Info) {
        if let Some(class) = Class::of(inst.op) {
            return self.issue(step, inst, class, info);
        }
        match inst.op {
            Op::Note(Note::AsyncCommit) => self.commit(step, Class::Small),
            Op::Note(Note::BulkCommit) => self.commit(step, Class::BulkStore),
            Op::Note(Note::AsyncWait(keep)) => self.wait(step, Class::Small, Some(keep), info),
            Op::Note(Note::AsyncArrive) => self.wait(step, Class::Small, None, info),
            Op::Note(Note::BulkWait { keep, .. }) => {
                self.wait(step, Class::BulkStore, Some(keep), info)
            }
            _ => {}
        }
    }

    fn issue(&mut self, step: &Step<'_>, inst: &Inst, class: Class, info: &Info) {
        let warp = step.warp.number;
        let args = inst.args.iter().map(|&arg| *step.value(arg)).collect();
        let held = self.held.entry(step.warp.cta.number).or_default();
        held.push(Held { warp, lanes: step.mask, op: inst.op, loc: inst.loc, class, args, age: 0 });
        if held.len() > MAX_HELD || self.rng.u32(..PROMPT_COPIES) == 0 {
            // One `cp.async` may be several stores, so the earlier ones land too.
            self.land(step.warp, info, |_, copy| copy.warp == warp && copy.class == class);
        }
    }

    fn commit(&mut self, step: &Step<'_>, class: Class) {
        for copy in self.held.get_mut(&step.warp.cta.number).into_iter().flatten() {
            if copy.warp == step.warp.number && copy.class == class && copy.lanes & step.mask != 0 {
                copy.age = copy.age.saturating_add(1);
            }
        }
    }

    /// Lands the running lanes' copies but for their latest `keep` groups, or with none, all.
    fn wait(&mut self, step: &Step<'_>, class: Class, keep: Option<u32>, info: &Info) {
        let is_of_warp = |copy: &Held| copy.warp == step.warp.number && copy.class == class;
        let is_due = |copy: &Held| {
            is_of_warp(copy)
                && copy.lanes & step.mask != 0
                && keep.is_none_or(|keep| copy.age > keep)
        };
        let held = self.held.get(&step.warp.cta.number);
        if let Some(last) = held.and_then(|held| held.iter().rposition(is_due)) {
            self.land(step.warp, info, |index, copy| index <= last && is_of_warp(copy));
        }
    }

    /// Lands the copies that a warp which has yielded may be waiting for, or be keeping from others.
    pub(crate) fn after_turn(&mut self, warp: Warp<'_>, yielded: Yield, info: &Info) -> Yield {
        let has_peers = warp.launch.cluster_size() > 1;
        self.land(warp, info, |_, copy| match yielded {
            Yield::Exited => copy.warp == warp.number,
            Yield::Mbarrier { address, .. } => copy.signals(cluster::split(address).1),
            Yield::Spin { .. } => copy.is_counted(),
            // A peer may be waiting for the copy, and this block may not run until that goes on.
            Yield::Barrier(_) | Yield::Group(GroupBarrier::ClusterWait) => {
                has_peers && copy.is_counted()
            }
            _ => false,
        });
        self.fault.take().map_or(yielded, Yield::Fault)
    }

    /// Makes the copies of a warp's block that `is_due` picks, given the index of each.
    fn land(&mut self, warp: Warp<'_>, info: &Info, is_due: impl Fn(usize, &Held) -> bool) {
        let Some(held) = self.held.remove(&warp.cta.number) else { return };
        let mut kept = Vec::new();
        for (index, copy) in held.into_iter().enumerate() {
            if !is_due(index, &copy) {
                kept.push(copy);
            } else if let Err(fault) = copy.land(warp, info) {
                self.fault.get_or_insert(fault);
            }
        }
        if !kept.is_empty() {
            self.held.insert(warp.cta.number, kept);
        }
    }
}
