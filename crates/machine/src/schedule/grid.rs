//! Runs the clusters of a launch on the pool. Without clusters, read "CTA" for "cluster".
//!
//! Threads take runs of consecutive clusters, shorter as the grid runs out, and run each to its
//! end. A cluster that waits for another is parked, and from then on clusters are handed out singly
//! and lowest first, turn about with the parked ones. So look-back scans and grid barriers
//! complete, as they do on a GPU that holds many CTAs at once.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use fastrand::Rng;

use super::cluster::{Cluster, Outcome};
use super::placement::Context;
use super::shuffle::INTERLEAVED_CLUSTERS;
use super::waiting::Waiting;
use super::{CompiledCode, Engine, Interpret, Tiers};
use crate::{Fault, FaultKind, Footprint, Launch, Pool, StopReason, lock};

/// How many threads may wait in parked CTAs, unless the launch is cooperative. An H100 holds as
/// many.
pub const RESIDENT_THREADS: u64 = 132 * 2048;
/// How many CTAs may, likewise.
pub const RESIDENT_BLOCKS: u64 = 132 * 32;
/// Storage up to this size is kept for the next launch.
const MAX_SPARE_BYTES: u64 = 16 << 20;
/// A thread takes at most this share of what is left for it, so that all end together.
const RUNS_FOR_EACH_THREAD: u64 = 4;

/// Hears that a launch may be waiting for something outside it, such as a kernel in another stream.
/// It may block while other work has its turn. Nothing else lets later work overtake a launch.
pub type OnStall<'a> = &'a (dyn Fn() + Sync);

enum Task<I: Engine, C: Engine> {
    Start(Range<u64>),
    Resume {
        cluster: Box<Cluster<I, C>>,
        /// Whether it goes on only because no fresh cluster can start.
        is_last_resort: bool,
    },
}

/// Gives a value that all threads write a cache line of its own.
#[repr(align(128))]
struct CachePadded<T>(T);

/// What the threads that run one launch share.
struct Grid<'a, I: Engine, C: Engine> {
    pool: &'a Pool,
    tiers: &'a dyn Tiers<Interpreter = I, Compiled = C>,
    launch: &'a Launch,
    on_stall: OnStall<'a>,
    clusters: u64,
    /// The first cluster that no thread has taken.
    next: CachePadded<AtomicU64>,
    any_parked: AtomicBool,
    /// The threads that may be giving a cluster its first turn. Only a launch that awaits its own
    /// blocks counts them.
    starting: AtomicU64,
    unfinished: AtomicBool,
    waiting: Mutex<Waiting<I, C>>,
    /// The fault of the lowest cluster, so that a rerun tends to name the same one.
    fault: Mutex<Option<(u64, Box<Fault>)>>,
}

impl Pool {
    /// Runs every CTA of a launch, on this thread and on those of the pool, and waits for all.
    pub fn run<I: Interpret + 'static, C: CompiledCode + 'static>(
        &self,
        tiers: &dyn Tiers<Interpreter = I, Compiled = C>,
        launch: &Launch,
        on_stall: OnStall<'_>,
    ) -> Result<(), Box<Fault>> {
        let grid = Grid {
            pool: self,
            tiers,
            launch,
            on_stall,
            clusters: launch.blocks() / u64::from(launch.cluster_size()),
            next: CachePadded(AtomicU64::new(launch.clusters_done)),
            any_parked: AtomicBool::new(false),
            starting: AtomicU64::new(0),
            unfinished: AtomicBool::new(false),
            waiting: Mutex::new(Waiting::new()),
            fault: Mutex::default(),
        };
        // A seeded order repeats only if one thread makes all of its choices.
        let threads = if launch.schedule.is_some() { 1 } else { grid.clusters };
        self.share(usize::try_from(threads).unwrap_or(usize::MAX), &|| grid.work());
        if let Some((_, fault)) = lock(&grid.fault).take() {
            return Err(fault);
        }
        if grid.unfinished.load(Ordering::Relaxed) {
            let reason = launch.stop.reason().unwrap_or(StopReason::Interrupted);
            return Err(grid.launch_fault(FaultKind::Stopped(reason)));
        }
        Ok(())
    }
}

impl<I: Interpret + 'static, C: CompiledCode + 'static> Grid<'_, I, C> {
    /// One thread's share of the launch.
    fn work(&self) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| self.do_tasks())) {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let text = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            self.fail(u64::MAX, self.launch_fault(FaultKind::Internal(text.to_owned())));
        }
    }

    fn do_tasks(&self) {
        let mut cx = Context::new(self.tiers, self.launch);
        let mut spare = None;
        while let Some(task) = self.claim_task(&mut cx) {
            if self.launch.stop.is_raised() {
                self.unfinished.store(true, Ordering::Relaxed);
                break;
            }
            match task {
                Task::Start(numbers) => {
                    let Some(cluster) = spare.take().or_else(|| self.fresh_cluster()) else {
                        break;
                    };
                    spare = self.start(&mut cx, cluster, numbers);
                    self.count_starting(-1);
                }
                Task::Resume { mut cluster, is_last_resort } => {
                    let outcome = self.resume(&mut cx, &mut cluster);
                    if let Some(ended) = self.settle(cluster, outcome) {
                        let mut waiting = lock(&self.waiting);
                        waiting.resident.remove(&ended.number);
                        waiting.draining = true;
                        waiting.stillness.disturb();
                        spare.get_or_insert(ended);
                        continue;
                    }
                    // What it waits for may be in another stream, or may need this core.
                    if is_last_resort {
                        (self.on_stall)();
                    }
                    std::thread::yield_now();
                }
            }
        }
        if let Some(cluster) = spare.filter(|cluster| cluster.reserved() <= MAX_SPARE_BYTES) {
            lock(&self.pool.spare_clusters).push(cluster);
        }
    }

    /// Gives a cluster another turn, and fails it if it waits for blocks that can never start.
    fn resume(&self, cx: &mut Context<'_, I, C>, cluster: &mut Cluster<I, C>) -> Outcome {
        let outcome = cluster.run(cx);
        if !(self.launch.awaits_own_blocks && matches!(outcome, Outcome::Parked)) {
            return outcome;
        }
        let mut waiting = lock(&self.waiting);
        let has_unstarted =
            self.next.0.load(Ordering::Relaxed) < self.clusters || !waiting.returned.is_empty();
        if !(has_unstarted && self.is_full(&waiting) && waiting.preempted.is_empty()) {
            waiting.stillness.disturb();
            return outcome;
        }
        let stuck = waiting.stillness.observe(cluster.number, cluster.digest(cx));
        if stuck < waiting.resident.len() || self.starting.load(Ordering::SeqCst) > 0 {
            return outcome;
        }
        let reason = format!(
            "this loop waits for blocks that cannot start: the grid has {}, and an H100 holds at \
             most {} of them at once, which all wait",
            self.launch.blocks(),
            self.room() * u64::from(self.launch.cluster_size())
        );
        Outcome::Fault(cluster.blame(cx, Some(reason)))
    }

    /// Storage for this launch, from an earlier one if that had engines of the same types.
    fn fresh_cluster(&self) -> Option<Box<Cluster<I, C>>> {
        let spare = lock(&self.pool.spare_clusters).pop();
        let spare = spare.and_then(|spare| spare.downcast().ok());
        let mut cluster = spare.unwrap_or_else(|| Box::new(Cluster::new()));
        if let Err(size) = cluster.prepare(self.launch, Footprint::of(self.tiers.kernel())) {
            self.fail(u64::MAX, self.launch_fault(FaultKind::OutOfMemory(size)));
            return None;
        }
        Some(cluster)
    }

    /// Runs consecutive clusters, and gives the storage back unless one is parked with it.
    fn start(
        &self,
        cx: &mut Context<'_, I, C>,
        mut cluster: Box<Cluster<I, C>>,
        numbers: Range<u64>,
    ) -> Option<Box<Cluster<I, C>>> {
        cluster.move_to(self.launch, numbers.start);
        loop {
            let outcome = cluster.run(cx);
            let rest = cluster.number + 1..numbers.end;
            if rest.is_empty() {
                return self.settle(cluster, outcome);
            }
            let in_plain_order = matches!(outcome, Outcome::Done)
                && !self.any_parked.load(Ordering::Relaxed)
                && !self.launch.stop.is_raised();
            if !in_plain_order {
                // A parked cluster may be waiting for one of the rest, so any thread may take them.
                lock(&self.waiting).returned.insert(rest.start, rest.end);
                self.any_parked.store(true, Ordering::Relaxed);
                return self.settle(cluster, outcome);
            }
            cluster.advance(self.launch);
        }
    }

    /// Records how a turn ended, and gives the storage back unless the cluster is parked with it.
    fn settle(&self, cluster: Box<Cluster<I, C>>, outcome: Outcome) -> Option<Box<Cluster<I, C>>> {
        match outcome {
            Outcome::Done => {}
            Outcome::Stopped => self.unfinished.store(true, Ordering::Relaxed),
            Outcome::Fault(fault) => self.fail(cluster.number, fault),
            Outcome::Preempted => {
                lock(&self.waiting).preempted.push(cluster);
                return None;
            }
            Outcome::Parked => {
                self.any_parked.store(true, Ordering::Relaxed);
                let mut waiting = lock(&self.waiting);
                waiting.resident.insert(cluster.number);
                waiting.parked.push_back(cluster);
                return None;
            }
        }
        Some(cluster)
    }

    fn launch_fault(&self, kind: FaultKind) -> Box<Fault> {
        Fault::of_launch(&self.tiers.kernel().info.name, kind)
    }

    fn fail(&self, number: u64, fault: Box<Fault>) {
        let mut first = lock(&self.fault);
        if first.as_ref().is_none_or(|(earlier, _)| number < *earlier) {
            *first = Some((number, fault));
        }
        self.launch.stop.raise(StopReason::Fault);
    }

    /// Chooses what this thread does next. Every choice of order among clusters is made from here.
    fn claim_task(&self, cx: &mut Context<'_, I, C>) -> Option<Task<I, C>> {
        self.count_starting(1);
        let task = match &mut cx.shuffle {
            None => self.next_task(),
            Some(rng) => self.shuffled_task(rng).or_else(|| self.task_among_parked()),
        };
        if !matches!(task, Some(Task::Start(_))) {
            self.count_starting(-1);
        }
        task
    }

    fn count_starting(&self, change: i64) {
        if self.launch.awaits_own_blocks {
            self.starting.fetch_add(change as u64, Ordering::SeqCst);
        }
    }

    /// A seeded choice, or none if it is the turn of the plain order of parked clusters.
    #[cold]
    fn shuffled_task(&self, rng: &mut Rng) -> Option<Task<I, C>> {
        let mut waiting = lock(&self.waiting);
        if waiting.parked.is_empty() && waiting.preempted.len() < INTERLEAVED_CLUSTERS {
            // A GPU starts its blocks in waves, and programs count on the earlier waves. Within
            // one, any block may be the first to run.
            if waiting.returned.is_empty()
                && let Some(wave) = self.take(|left| left.min(self.room()))
            {
                waiting.returned.insert(wave.start, wave.end);
            }
            if let Some(span) = waiting.returned_span() {
                return Some(Task::Start(waiting.take_returned(rng.u64(span))));
            }
        }
        // The parked ones may be waiting for these, which go on until they end or wait too.
        if waiting.preempted.is_empty() {
            return None;
        }
        let index = rng.usize(..waiting.preempted.len());
        Some(Task::Resume { cluster: waiting.preempted.swap_remove(index), is_last_resort: false })
    }

    fn next_task(&self) -> Option<Task<I, C>> {
        if !self.any_parked.load(Ordering::Relaxed) {
            let shares = match self.pool.threads() as u64 {
                1 => 1,
                threads => RUNS_FOR_EACH_THREAD * threads,
            };
            return self.take(|left| left.div_ceil(shares)).map(Task::Start);
        }
        self.task_among_parked()
    }

    /// Fresh clusters take turns with the parked ones.
    fn task_among_parked(&self) -> Option<Task<I, C>> {
        let mut waiting = lock(&self.waiting);
        if std::mem::take(&mut waiting.draining) {
            let parked = &mut waiting.parked;
            let lowest = (0..parked.len()).min_by_key(|&index| parked[index].number);
            if let Some(cluster) = lowest.and_then(|lowest| parked.remove(lowest)) {
                return Some(Task::Resume { cluster, is_last_resort: false });
            }
        }
        let may_start = !waiting.started_last || waiting.parked.is_empty();
        waiting.started_last = false;
        if may_start && let Some(numbers) = self.take_lowest(&mut waiting) {
            waiting.started_last = true;
            return Some(Task::Start(numbers));
        }
        let cluster = waiting.parked.pop_front()?;
        Some(Task::Resume { cluster, is_last_resort: may_start })
    }

    /// Takes a run from the clusters that no thread has taken, given its length for how many are
    /// left.
    fn take(&self, length: impl Fn(u64) -> u64) -> Option<Range<u64>> {
        let end =
            |start: u64| (start < self.clusters).then(|| start + length(self.clusters - start));
        let start = self.next.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end).ok()?;
        Some(start..end(start)?)
    }

    /// Takes the lowest cluster that has not begun, unless a GPU would be full with the clusters
    /// that wait below it.
    fn take_lowest(&self, waiting: &mut Waiting<I, C>) -> Option<Range<u64>> {
        if self.is_full(waiting) {
            return None;
        }
        match waiting.returned_span() {
            Some(span) => Some(waiting.take_returned(span.start)),
            None => self.take(|_| 1),
        }
    }

    /// How many of the launch's clusters a GPU holds at once.
    fn room(&self) -> u64 {
        let ctas = RESIDENT_BLOCKS.min(RESIDENT_THREADS / u64::from(self.launch.threads()));
        ctas / u64::from(self.launch.cluster_size())
    }

    fn is_full(&self, waiting: &Waiting<I, C>) -> bool {
        !self.launch.cooperative && waiting.fill(self.room() as usize)
    }
}
