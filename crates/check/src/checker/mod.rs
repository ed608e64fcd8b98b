//! The checks, all in one pass over a block as it runs.
//!
//! | file | what it finds or keeps |
//! |---|---|
//! | `access`, `visit`, `fast_path` | checks each access against the rest |
//! | `ranges`, `products` | the same for bulk copies and `wgmma`; proxy fences; accumulators |
//! | `cluster` | accesses to peers, and the barriers of clusters and warpgroups |
//! | `buffers`, `local`, `origin`, `provenance`, `lifetime` | what an access may touch |
//! | `shadow`, `page`, `record` | who has touched each byte |
//! | `order`, `clock`, `signals`, `copies`, `agents` | happens-before |
//! | `roles`, `strict` | polls, `volatile` data and locks |
//! | `taint`, `matrices` | uses of undefined values |
//! | `convergence` | barriers and member masks |
//! | `describe`, `cures` | the words of a finding |

mod access;
mod agents;
mod buffers;
mod clock;
mod cluster;
mod convergence;
mod copies;
mod cures;
mod describe;
mod fast_path;
mod lifetime;
mod local;
mod matrices;
mod order;
mod origin;
mod page;
mod products;
mod provenance;
mod ranges;
mod record;
mod roles;
mod shadow;
mod signals;
mod strict;
mod taint;
mod visit;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_interp::{Interest, Step};
use softwarp_ir::{Inst, Note, Op, Routine, SecondaryMap, Space, Terminator, Value};
use softwarp_machine::{Cta, Launch, Mask, WARP, lanes_of};

use self::agents::Mbarriers;
pub(crate) use self::buffers::Buffers;
use self::buffers::{Buffer, HeapBlock};
use self::clock::Key;
use self::cluster::{Peers, Starting};
use self::convergence::Arrivals;
use self::copies::{Copies, InFlight};
pub(crate) use self::cures::Reach;
use self::fast_path::Deferred;
use self::lifetime::Lifetime;
use self::local::Locals;
use self::order::{BARRIERS, HappensBefore, Released};
use self::origin::Origin;
use self::page::Serial;
use self::products::Products;
use self::provenance::Bases;
use self::ranges::{BulkGroups, Proxied};
use self::record::Race;
pub(crate) use self::roles::{Role, roles};
use self::shadow::Shadow;
use self::strict::{Sections, StrictLaunch};
use self::taint::{Parked, Taints, Use};
use self::visit::Undefined;
use crate::lines::LINE;
use crate::log::{FindingId, Log};
use crate::program::Program;
use crate::streams::{Trace, Tracer};
use crate::{Kind, lock};

/// When the checker needs to see an operation. `orders` says whether the kernel can acquire or
/// release.
pub(crate) fn interest(op: Op, orders: bool) -> Interest {
    match op {
        Op::Atomic(..) if orders => Interest::BeforeAndAfter,
        Op::Load(access) if orders && access.order.is_strong() => Interest::BeforeAndAfter,
        Op::Routine(Routine::Malloc) => Interest::BeforeAndAfter,
        Op::Note(Note::Instruction | Note::NonCoherent | Note::Trace(_)) => Interest::None,
        Op::Routine(routine) if routine.effects().shares_state => Interest::Before,
        Op::Routine(routine) if routine.effects().touches_ranges => Interest::Before,
        Op::Load(_)
        | Op::Store(_)
        | Op::Atomic(..)
        | Op::Fence(..)
        | Op::Collective(_)
        | Op::Note(_) => Interest::Before,
        _ => Interest::None,
    }
}

/// What the blocks of one launch share.
pub(crate) struct CheckedLaunch {
    /// Its number among the device's launches.
    serial: Serial,
    grid: [u32; 3],
    block: [u32; 3],
    buffers: Arc<Buffers>,
    log: Arc<Log>,
    /// The static shared variables in the order of their addresses, then any dynamic memory.
    shared: Vec<Range<u64>>,
    origins: SecondaryMap<Value, Origin>,
    /// The pointers that it reads from memory and indexes.
    bases: FxHashSet<Value>,
    strict: StrictLaunch,
    released: Released,
    starting: Starting,
    /// Its accesses to global memory, for the races with other operations.
    pub(crate) trace: Arc<Trace>,
}

impl CheckedLaunch {
    pub(crate) fn new(
        program: &Program,
        launch: &Launch,
        serial: u64,
        buffers: Arc<Buffers>,
        log: Arc<Log>,
    ) -> Self {
        let info = &program.kernel().info;
        let dynamic = (info.shared_size, launch.dynamic_shared);
        let variables =
            info.shared.iter().map(|region| (region.offset, region.size)).chain([dynamic]);
        let shared: Vec<_> = variables
            .map(|(start, size)| start.into()..u64::from(start) + u64::from(size))
            .collect();
        let origins = origin::analyse(program.kernel(), launch, &buffers, &shared);
        Self {
            serial: Serial::new(serial),
            grid: launch.grid,
            block: launch.block,
            buffers,
            log,
            shared,
            bases: provenance::bases(&program.kernel().body, &origins),
            origins,
            strict: StrictLaunch::default(),
            released: Released::default(),
            starting: Starting::default(),
            trace: Trace::begin(),
        }
    }

    /// A thread's block and its place in it.
    fn indices(&self, thread: Thread) -> ([u32; 3], [u32; 3]) {
        let split = |number: u32, [width, height, _]: [u32; 3]| {
            [number % width, number / width % height, number / width / height]
        };
        (split(thread.block, self.grid), split(thread.number.into(), self.block))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Thread {
    block: u32,
    number: u16,
}

#[derive(Default)]
struct WarpCheck {
    live: Mask,
    taints: Taints,
    locals: Locals,
    copies: Copies,
    bulk_groups: BulkGroups,
    products: Products,
    bases: Bases,
    arrivals: Arrivals,
}

impl WarpCheck {
    /// Whether it has values to follow through every instruction.
    #[inline]
    fn is_traced(&self) -> bool {
        !self.taints.is_empty() || self.products.any_in_flight() || self.arrivals.has_open_shuffle()
    }
}

/// The kind of a finding, its site, and that of its other side.
type Reported = (Kind, u32, Option<u32>);

/// Checks blocks of one launch, one after another.
pub(crate) struct Checker {
    program: Arc<Program>,
    launch: Arc<CheckedLaunch>,
    tracer: Tracer,
    /// For each site, the allocation that it last touched.
    buffers: Vec<Option<Arc<Buffer>>>,
    /// For each site, the offset there that it last touched.
    offsets: Vec<u64>,
    /// For each kind and pair of sites that was reported, how often it has happened since.
    counts: FxHashMap<Reported, (FindingId, u64)>,
    /// For each of those that is a race, the farthest threads that it was seen between.
    reaches: FxHashMap<Reported, Reach>,
    /// The answers of `is_beyond`.
    beyond: FxHashMap<(u32, u32), bool>,
    /// The allocation that an address from a loaded pointer was last in, with its end.
    last_home: Option<RangeInclusive<u64>>,

    order: HappensBefore,
    peers: Peers,
    shared: Shadow,
    deferred: Deferred,
    parked: Parked,
    mbarriers: Mbarriers,
    proxied: Proxied,
    lifetime: Lifetime,
    sections: Sections,
    warps: Vec<WarpCheck>,
    /// The first thread at each barrier, and where it is.
    first_arrivals: [Option<(u32, Thread)>; BARRIERS],
    /// The barriers that are waiting for all threads.
    for_all: u16,
    /// The last work of the threads that exited since the last such barrier.
    departed: Vec<(u32, Thread)>,

    // Of the current instruction.
    undefined: Undefined,
    races: Vec<Race>,
    uses: Vec<Use>,
    /// The addresses of a strong access, each with its lanes.
    polled: Vec<(Mask, (Space, u64))>,
    /// The `mbarrier`s that it changes, by their places, and what each will hold.
    mbarriers_now: Vec<(u64, u64)>,
    /// The bytes that each lane asks of `malloc`.
    sizes: [u64; WARP],
}

impl Checker {
    pub(crate) fn new(program: Arc<Program>, launch: Arc<CheckedLaunch>) -> Self {
        let shared_lines = launch.shared.last().map_or(0, |last| last.end.div_ceil(LINE));
        Self {
            tracer: Tracer::new(Arc::clone(&launch.trace)),
            buffers: vec![None; program.sites()],
            offsets: vec![0; program.sites()],
            shared: Shadow::new(shared_lines as usize, false),
            program,
            launch,
            counts: FxHashMap::default(),
            reaches: FxHashMap::default(),
            beyond: FxHashMap::default(),
            last_home: None,
            order: HappensBefore::default(),
            peers: Peers::default(),
            deferred: Deferred::default(),
            parked: Parked::default(),
            mbarriers: Mbarriers::default(),
            proxied: Proxied::default(),
            lifetime: Lifetime::default(),
            sections: Sections::default(),
            warps: Vec::new(),
            first_arrivals: [None; BARRIERS],
            for_all: 0,
            departed: Vec::new(),
            undefined: Undefined::default(),
            races: Vec::new(),
            uses: Vec::new(),
            polled: Vec::new(),
            mbarriers_now: Vec::new(),
            sizes: [0; WARP],
        }
    }

    pub(crate) fn begin(&mut self, launch: &Launch, cta: &Cta) {
        self.peers = Peers::new(&self.launch.starting, launch, cta);
        let key = Key { block: cta.number as u32, depth: Key::depth_for(launch.blocks()) };
        self.order.reset(key, launch.warps(), &self.program);
        self.shared.renew();
        self.tracer.begin_block();
        self.deferred.clear();
        self.parked.clear();
        self.mbarriers.clear();
        self.proxied = Proxied::default();
        self.lifetime.clear();
        self.sections.clear();
        self.warps.resize_with(launch.warps(), WarpCheck::default);
        for (number, warp) in self.warps.iter_mut().enumerate() {
            warp.live = launch.lanes(number);
            warp.taints.clear();
            warp.locals.clear();
            warp.copies.clear();
            warp.products.clear();
            if self.program.outruns_barriers {
                warp.bulk_groups = BulkGroups::default();
            }
            warp.arrivals.clear();
        }
        self.first_arrivals = [None; BARRIERS];
        self.for_all = 0;
        self.departed.clear();
    }

    #[inline]
    fn thread(&self, warp: usize, lane: usize) -> Thread {
        Thread { block: self.order.key.block, number: (warp * WARP + lane) as u16 }
    }

    #[inline(always)]
    pub(crate) fn before(&mut self, step: &Step<'_>, inst: &Inst, site: u32) -> bool {
        let warp = step.warp.number;
        if !self.warps[warp].taints.is_empty() {
            self.warps[warp].taints.step(step, inst, &self.program.kernel().body, &mut self.uses);
        }
        if self.warps[warp].products.any_in_flight() {
            self.guard_accumulators(step, inst, site);
        }
        if self.peers.exist() {
            self.take_posted();
        }
        match inst.op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => {
                self.access(step, inst, access, site)
            }
            Op::Fence(order, scope) => {
                self.tracer.fence(scope);
                self.order.fence(warp, step.mask, order, scope);
                if self.program.strict {
                    self.fence_locks(warp, step.mask, order, scope);
                }
            }
            Op::Collective(op) => self.collective(step, inst, op, site),
            Op::Note(note) => self.note(step, inst, note, site),
            Op::Routine(Routine::WarpgroupProduct(form)) => self.product(step, inst, form, site),
            Op::Routine(routine) if routine.effects().touches_ranges => {
                self.bulk_copy(step, inst, routine, site)
            }
            Op::Routine(routine) if routine.effects().shares_state => {
                self.routine(step, inst, routine, site)
            }
            _ => {}
        }
        self.finish(warp, site)
    }

    /// Reports uses of undefined bits, and says whether the warp has any values left to follow.
    #[inline]
    fn finish(&mut self, warp: usize, site: u32) -> bool {
        if !self.uses.is_empty() {
            self.report_uses(site);
        }
        self.warps[warp].is_traced()
    }

    pub(crate) fn after(&mut self, step: &Step<'_>, inst: &Inst, site: u32) -> bool {
        let warp = step.warp.number;
        if let Some(access) = inst.op.access() {
            for &(lanes, place) in self.polled.iter() {
                self.order.observe(&self.launch.released, warp, lanes, access, place);
            }
            if self.program.strict && matches!(inst.op, Op::Atomic(..)) {
                self.settle_locks(step, inst, access);
            }
        } else {
            self.allocated(step, inst, site);
        }
        self.finish(warp, site)
    }

    /// Notes the heap blocks that `malloc` has just given.
    fn allocated(&mut self, step: &Step<'_>, inst: &Inst, site: u32) {
        debug_assert_eq!(inst.op, Op::Routine(Routine::Malloc));
        let kernel = self.program.kernel().info.name.clone();
        let origin = Arc::new((kernel, self.program.locations(site, 0)));
        for lane in lanes_of(step.mask) {
            let address = step.value(inst.results[0]).b64()[lane];
            if let Some(heap) = self.launch.buffers.find(address) {
                let origin = Arc::clone(&origin);
                heap.add_block(address, HeapBlock { size: self.sizes[lane], freed: false, origin });
            }
        }
    }

    pub(crate) fn leaving(&mut self, step: &Step<'_>, terminator: &Terminator, site: u32) -> bool {
        let body = &self.program.kernel().body;
        let state = &mut self.warps[step.warp.number];
        if !state.taints.is_empty() {
            state.taints.leave(step, terminator, body, &mut self.uses);
        }
        if state.products.any_in_flight() {
            state.products.leave(step, terminator, body);
        }
        self.finish(step.warp.number, site)
    }

    #[inline(never)]
    fn routine(&mut self, step: &Step<'_>, inst: &Inst, routine: Routine, site: u32) {
        self.warps[step.warp.number].arrivals.worked(step.mask, site);
        let operand = step.value(inst.args[0]).b64();
        match routine {
            Routine::Malloc => self.sizes = *operand,
            Routine::Free => {
                for address in lanes_of(step.mask).map(|lane| operand[lane]) {
                    if let Some(heap) = self.launch.buffers.find(address) {
                        lock(&heap.blocks).entry(address).and_modify(|block| block.freed = true);
                    }
                }
            }
            _ => {}
        }
    }

    #[inline(never)]
    fn note(&mut self, step: &Step<'_>, inst: &Inst, note: Note, site: u32) {
        let warp = step.warp.number;
        let state = &mut self.warps[warp];
        match note {
            Note::Instruction | Note::NonCoherent | Note::Trace(_) => {}
            Note::BulkCommit => {
                for lane in lanes_of(step.mask) {
                    state.bulk_groups[lane] = state.bulk_groups[lane].saturating_add(1);
                }
            }
            Note::BulkWait { keep, reads_only } => {
                self.wait_for_bulk(warp, step.mask, keep, reads_only)
            }
            Note::ProductCommit => state.products.commit(),
            Note::ProductWait(keep) => self.wait_for_products(warp, keep),
            Note::ProxyFence(space) => self.fence_proxy(warp, step.mask, space),
            Note::UnusedRow(row) => self.check_unused_rows(step, inst, row, site),
            Note::WaitForPrerequisites => self.tracer.wait_for_prerequisites(),
            Note::LaunchDependents => self.tracer.launch_dependents(),
            Note::AsyncCommit => state.copies.commit(step.mask),
            Note::AsyncWait(keep) => {
                state.copies.wait(step.mask, Some(keep), &mut self.shared, &self.order)
            }
            Note::AsyncArrive => {
                state.copies.wait(step.mask, None, &mut self.shared, &self.order);
                state.copies.announced = true;
            }
            Note::EnterFrame(_) | Note::Alloca | Note::LeaveFrame => self.frame(step, inst, note),
        }
    }

    /// Starts or ends variables in local memory.
    fn frame(&mut self, step: &Step<'_>, inst: &Inst, note: Note) {
        let locals = &mut self.warps[step.warp.number].locals;
        // Only `alloca` has a second operand.
        let addresses = step.value(inst.args[0]).b32();
        let sizes = step.value(inst.args[inst.args.len() - 1]).b32();
        let mut left = step.mask;
        while left != 0 {
            // Lanes with the same operands share their variables' records.
            let address = addresses[left.trailing_zeros() as usize];
            let size = sizes[left.trailing_zeros() as usize];
            let is_alike = |&lane: &usize| addresses[lane] == address && sizes[lane] == size;
            let lanes: Mask = lanes_of(left).filter(is_alike).map(|lane| 1 << lane).sum();
            left &= !lanes;
            match note {
                Note::EnterFrame(function) => {
                    let variables = &self.program.kernel().frames[function].variables;
                    for (index, variable) in variables.iter().enumerate() {
                        let name = Some((function, index));
                        locals.add(lanes, address + variable.offset, variable.size, name);
                    }
                }
                Note::Alloca => locals.add(lanes, address, size, None),
                _ => locals.release(lanes, address),
            }
        }
    }

    pub(crate) fn synchronised(&mut self, warp: usize, lanes: Mask) {
        self.order.synchronise(warp, lanes, self.warps[warp].live & !lanes == 0);
    }

    pub(crate) fn completed(&mut self, barrier: u32, warps: Mask) {
        // Warps that have exited count as arrived only at a barrier with no count of threads.
        let counts_exits = self.for_all >> barrier & 1 != 0;
        self.check_absent(barrier);
        if self.peers.exist() {
            self.take_posted();
        }
        let has_come = |(number, warp): (usize, &WarpCheck)| {
            warps >> number & 1 != 0 || (counts_exits && warp.live == 0)
        };
        let all = self.warps.iter().enumerate().all(has_come);
        self.order.complete(barrier, warps, all);
        if all && !self.program.outruns_barriers {
            // All that is past happens before all that is to come, but for copies in flight.
            self.shared.forget();
            self.deferred.clear();
            for warp in self.warps.iter() {
                warp.copies.restore(&mut self.shared, &self.order);
            }
        }
    }

    pub(crate) fn exited(&mut self, warp: usize, lanes: Mask) {
        self.warps[warp].live &= !lanes;
        self.warps[warp].copies.wait(lanes, None, &mut self.shared, &self.order);
        self.depart(warp, lanes);
        if self.program.outruns_barriers {
            self.end_lifetime(warp, lanes);
        }
        if self.peers.exist() {
            self.leave_cluster(warp, lanes);
        }
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        for &(id, count) in self.counts.values().filter(|(_, count)| *count > 0) {
            self.launch.log.count(id, count);
        }
    }
}
