//! Clusters and warpgroups: their barriers, and accesses to the shared memory of a peer.
//!
//! Each block's checker owns the shadow of its own shared memory. An access by a peer is posted to
//! it, with what the accessing warp knew then, and it takes these in before its own next access. A
//! cluster runs on one host thread, so the shadow still sees all accesses in the order they ran.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use softwarp_ir::{Access, GroupBarrier, Order as Ordering, Space, cluster};
use softwarp_machine::{Cta, FULL, Launch, Mask, lanes_of};

use super::Checker;
use super::order::{BARRIERS, CLUSTER_WIDE, HappensBefore};
use super::ranges::define;
use super::record::Record;
use crate::lines::LINE;
use crate::{Kind, lock};

pub(super) const WARPGROUP: usize = 4;
pub(super) const SYNC_BEFORE_EXIT: &str =
    "end the kernel with `cluster.sync()`, so that no block exits while another uses its memory";
/// An offset that no shared memory reaches, under which the cluster's barrier keeps its clock.
const BARRIER_OFFSET: u64 = cluster::OFFSET_MASK as u64 & !3;

/// A peer's access to one line.
struct Posted {
    line: usize,
    record: Record,
    /// The bytes that a store changed.
    changed: u64,
    order: Arc<HappensBefore>,
}

#[derive(Default)]
struct Inbox {
    posted: Vec<Posted>,
    has_exited: bool,
}

/// One inbox for each rank.
type Inboxes = Arc<[Mutex<Inbox>]>;

/// The clusters of a launch of which some blocks have started and some have not, by the number of
/// their first block. Each has the count of those that have.
#[derive(Default)]
pub(super) struct Starting(Mutex<FxHashMap<u64, (Inboxes, u32)>>);

/// A block's view of its cluster.
#[derive(Default)]
pub(super) struct Peers {
    /// The number of the cluster's first block.
    first_block: u64,
    rank: u32,
    /// Absent in a launch without clusters.
    inboxes: Option<Inboxes>,
    /// The warps that wait at the cluster's barrier.
    waiting: Mask,
    /// Those that arrived in a phase which has ended, and have yet to wait for it.
    may_pass: Mask,
}

impl Peers {
    pub(super) fn new(starting: &Starting, launch: &Launch, cta: &Cta) -> Self {
        let Some(shape) = launch.cluster else {
            return Self { first_block: cta.number, ..Self::default() };
        };
        let [x, y, z] =
            [0, 1, 2].map(|axis| u64::from(cta.index[axis] / shape[axis] * shape[axis]));
        let [width, height, _] = launch.grid.map(u64::from);
        let first_block = x + width * (y + height * z);

        let blocks = launch.cluster_size();
        let mut starting = lock(&starting.0);
        let fresh = || ((0..blocks).map(|_| Mutex::default()).collect(), 0);
        let (inboxes, started) = starting.entry(first_block).or_insert_with(fresh);
        let inboxes = Some(Arc::clone(inboxes));
        *started += 1;
        if *started == blocks {
            starting.remove(&first_block);
        }
        Self { first_block, rank: cta.rank(), inboxes, ..Self::default() }
    }

    /// Whether the launch has clusters.
    #[inline]
    pub(super) fn exist(&self) -> bool {
        self.inboxes.is_some()
    }

    /// The peer that a range of shared addresses is in, if it is not in this block, and the range
    /// there.
    #[inline]
    pub(super) fn locate(&self, range: Range<u64>) -> (Option<u32>, Range<u64>) {
        let (rank, offset) = cluster::split(range.start as u32);
        let offset = u64::from(offset);
        (rank.filter(|&rank| rank != self.rank), offset..offset + (range.end - range.start))
    }

    /// The place at which releases and acquires meet. In a cluster, one in shared memory gets a
    /// name that is the same for all blocks.
    #[inline]
    pub(super) fn meeting_place(&self, (space, address): (Space, u64)) -> (Space, u64) {
        if space != Space::Shared {
            return (space, address);
        }
        let (peer, offsets) = self.locate(address..address);
        if !self.exist() {
            return (space, offsets.start);
        }
        (space, self.cluster_wide(peer.unwrap_or(self.rank), offsets.start))
    }

    /// Packs the cluster, the rank and the offset into one address, which no real one equals.
    fn cluster_wide(&self, rank: u32, offset: u64) -> u64 {
        CLUSTER_WIDE | (self.first_block as u32 as u64) << 29 | u64::from(rank % 32) << 24 | offset
    }

    fn barrier_place(&self) -> (Space, u64) {
        (Space::Shared, self.cluster_wide(0, BARRIER_OFFSET))
    }

    fn inbox(&self, rank: u32) -> Option<&Mutex<Inbox>> {
        self.inboxes.as_ref()?.get(rank as usize)
    }
}

fn barrier_access(order: Ordering) -> Access {
    Access { order, ..Access::weak(Space::Shared, 4) }
}

impl Checker {
    /// Posts records to a peer, each with its line and the bytes that it changes. Returns false if
    /// the cluster has no such rank.
    pub(super) fn post(
        &mut self,
        rank: u32,
        template: &Record,
        records: impl Iterator<Item = (usize, Record, u64)>,
    ) -> bool {
        let Some(inbox) = self.peers.inbox(rank) else { return false };
        let mut records = records.peekable();
        let thread = records.peek().map_or(template, |(_, first, _)| first).first_thread();
        let mut inbox = lock(inbox);
        let has_exited = inbox.has_exited;
        if !has_exited {
            let order = Arc::new(self.order.as_known_to(template.warp.into()));
            for (line, record, changed) in records {
                inbox.posted.push(Posted { line, record, changed, order: Arc::clone(&order) });
            }
        }
        drop(inbox);

        // A block that has learnt nothing from outside cannot know that its peers have begun.
        let (kind, state, help) = if has_exited {
            (Kind::UseAfterFree, "has exited", SYNC_BEFORE_EXIT)
        } else if !self.order.knows_blocks && !self.program.polls_without_acquiring {
            (
                Kind::Race,
                "may not have started",
                "put `cluster.sync()` before the first such access",
            )
        } else {
            return true;
        };
        self.report(kind, template.site, None, thread, |_, finding| {
            finding.help = help.into();
            let block = format!("the block of rank {rank}, which {state}");
            (format!("{} of the shared memory of {block}", template.flags.kind()), String::new())
        });
        true
    }

    /// Runs what peers have posted through this block's shadow.
    #[inline(never)]
    pub(super) fn take_posted(&mut self) {
        let Some(inbox) = self.peers.inbox(self.peers.rank) else { return };
        let posted = std::mem::take(&mut lock(inbox).posted);
        if !posted.is_empty() {
            self.flush_deferred();
        }
        for Posted { line, record, changed, order } in posted {
            self.lifetime.must_outlive(&record);
            define(&mut self.shared, line, &record);
            self.shared.access(line, record, false, &order, |_| changed, &mut self.races);
            self.report_races(&record, Space::Shared, line as u64 * LINE);
        }
    }

    pub(crate) fn group_arrived(&mut self, warp: usize, barrier: GroupBarrier) {
        match barrier {
            GroupBarrier::Warpgroup => self.order.arrive(warp, warpgroup_barrier(warp)),
            GroupBarrier::ClusterArrive => self.arrive_in_cluster(warp, FULL),
            GroupBarrier::ClusterWait if self.peers.may_pass >> warp & 1 != 0 => {
                self.pass_cluster_barrier(warp)
            }
            GroupBarrier::ClusterWait => self.peers.waiting |= 1 << warp,
        }
    }

    pub(crate) fn group_completed(&mut self, barrier: GroupBarrier, warps: Mask) {
        if barrier == GroupBarrier::Warpgroup {
            let first = warps.trailing_zeros() as usize;
            return self.order.complete(warpgroup_barrier(first), warps, false);
        }
        // Only the wait orders a warp after the others' arrivals.
        self.peers.may_pass |= warps;
        for warp in lanes_of(warps & self.peers.waiting) {
            self.pass_cluster_barrier(warp);
        }
    }

    fn pass_cluster_barrier(&mut self, warp: usize) {
        self.peers.waiting &= !(1 << warp);
        self.peers.may_pass &= !(1 << warp);
        let access = barrier_access(Ordering::Acquire);
        self.order.observe(&self.launch.released, warp, FULL, access, self.peers.barrier_place());
    }

    fn arrive_in_cluster(&mut self, warp: usize, lanes: Mask) {
        let access = barrier_access(Ordering::Release);
        let offer = self.order.offer(warp, lanes, access.order);
        self.order.release(&self.launch.released, access, self.peers.barrier_place(), &offer);
    }

    /// Threads that exit count as arrived at the cluster's barrier. With the last of them, the
    /// block's shared memory is gone.
    pub(super) fn leave_cluster(&mut self, warp: usize, lanes: Mask) {
        self.arrive_in_cluster(warp, lanes);
        if self.warps.iter().all(|warp| warp.live == 0) {
            self.take_posted();
            let inbox = self.peers.inbox(self.peers.rank).expect("the block is in a cluster");
            lock(inbox).has_exited = true;
        }
    }
}

/// A warpgroup's barrier is numbered after the block's own.
fn warpgroup_barrier(warp: usize) -> u32 {
    (BARRIERS + warp / WARPGROUP) as u32
}
