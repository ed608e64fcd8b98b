//! Runs the blocks of a launch on the pool.
//!
//! Threads take runs of consecutive blocks, shorter as the grid runs out, and run each block to its end. A block that
//! waits for another is parked, and from then on blocks are handed out singly and lowest first, turn about with the
//! parked ones. So look-back scans and grid barriers complete, as they do on a GPU that holds many blocks at once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::pool::lock;
use crate::{Block, Fault, FaultKind, FloatMode, Footprint, Launch, Pool, StopReason};

/// How many threads may wait in parked blocks, unless the launch is cooperative. An H100 holds as many.
pub const RESIDENT_THREADS: u64 = 132 * 2048;
/// How many blocks may, likewise.
pub const RESIDENT_BLOCKS: u64 = 132 * 32;
/// Storage up to this size is kept for the next launch.
const SPARE_BYTES: u64 = 16 << 20;

/// How a block's turn ended.
pub enum Outcome {
    /// All of its threads exited.
    Done,
    /// All of its threads wait for something outside it. Its [`Block`] stays with it.
    Parked(Box<dyn Parked>),
    /// It saw that [`Launch::stop`] is raised.
    Stopped,
    /// A thread faulted.
    Fault(Box<Fault>),
}

/// A kernel that is ready to run.
pub trait Engine: Sync {
    /// The kernel's name.
    fn name(&self) -> &str;
    /// The memory that it declares.
    fn footprint(&self) -> Footprint;
    /// Runs a block from its start.
    fn run_block(&self, launch: &Launch, block: &mut Block) -> Outcome;
}

/// The state of a block that has begun and not ended.
pub trait Parked: Send {
    /// Gives the block another turn, on any thread.
    fn resume(self: Box<Self>, launch: &Launch, block: &mut Block) -> Outcome;
}

#[derive(Default)]
struct Waiting {
    parked: VecDeque<(Block, Box<dyn Parked>)>,
    /// The blocks that were ever parked and have not ended.
    resident: BTreeSet<u64>,
    /// The ends, by start, of runs that threads took and then gave back.
    returned: BTreeMap<u64, u64>,
    start_next: bool,
    /// A parked block has just ended, so the next in a chain of waits can probably end too.
    draining: bool,
}

enum Task {
    Start(Range<u64>),
    Resume(Block, Box<dyn Parked>),
}

/// Gives a value that all threads write a cache line of its own.
#[repr(align(128))]
struct Apart<T>(T);

struct Run<'a> {
    pool: &'a Pool,
    engine: &'a dyn Engine,
    launch: &'a Launch,
    blocks: u64,
    next: Apart<AtomicU64>,
    any_parked: AtomicBool,
    unfinished: AtomicBool,
    waiting: Mutex<Waiting>,
    /// The fault of the lowest block, so that a rerun tends to name the same one.
    fault: Mutex<Option<(u64, Box<Fault>)>>,
}

impl Pool {
    /// Runs every block of a launch, on this thread and on those of the pool, and waits for all.
    pub fn run(&self, engine: &dyn Engine, launch: &Launch) -> Result<(), Box<Fault>> {
        let run = Run {
            pool: self,
            engine,
            launch,
            blocks: launch.blocks(),
            next: Apart(AtomicU64::new(0)),
            any_parked: AtomicBool::new(false),
            unfinished: AtomicBool::new(false),
            waiting: Mutex::default(),
            fault: Mutex::default(),
        };
        self.share(usize::try_from(run.blocks).unwrap_or(usize::MAX), &|| run.work());
        if let Some((_, fault)) = lock(&run.fault).take() {
            return Err(fault);
        }
        if run.unfinished.into_inner() {
            let reason = launch.stop.reason().unwrap_or(StopReason::Interrupted);
            return Err(Fault::of_launch(engine.name(), FaultKind::Stopped(reason)));
        }
        Ok(())
    }
}

impl Run<'_> {
    fn work(&self) {
        let _mode = FloatMode::ieee();
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| self.do_tasks())) {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text =
                text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            self.fail(
                u64::MAX,
                Fault::of_launch(self.engine.name(), FaultKind::Internal(text.to_owned())),
            );
        }
    }

    fn do_tasks(&self) {
        let mut spare = None;
        while let Some(task) = self.next_task() {
            if self.launch.stop.is_raised() {
                self.unfinished.store(true, Ordering::Relaxed);
                break;
            }
            match task {
                Task::Start(numbers) => {
                    spare = spare
                        .or_else(|| self.fresh_block())
                        .and_then(|block| self.start(block, numbers));
                }
                Task::Resume(mut block, parked) => {
                    let (number, outcome) = (block.number, parked.resume(self.launch, &mut block));
                    match self.settle(block, outcome) {
                        Some(block) => {
                            let mut waiting = lock(&self.waiting);
                            waiting.resident.remove(&number);
                            waiting.draining = true;
                            spare = spare.or(Some(block));
                        }
                        // What it waits for may need this core.
                        None => {
                            self.launch.stalled();
                            std::thread::yield_now();
                        }
                    }
                }
            }
        }
        if let Some(block) = spare.filter(|block| block.reserved() <= SPARE_BYTES) {
            lock(&self.pool.spare_blocks).push(block);
        }
    }

    fn fresh_block(&self) -> Option<Block> {
        let mut block = lock(&self.pool.spare_blocks).pop().unwrap_or_default();
        if let Err(size) = block.prepare(self.launch, self.engine.footprint()) {
            self.fail(u64::MAX, Fault::of_launch(self.engine.name(), FaultKind::OutOfMemory(size)));
            return None;
        }
        Some(block)
    }

    /// Runs consecutive blocks, and gives the storage back unless one of them is parked with it.
    fn start(&self, mut block: Block, numbers: Range<u64>) -> Option<Block> {
        (block.number, block.index) = (numbers.start, self.launch.block_index(numbers.start));
        loop {
            let outcome = self.engine.run_block(self.launch, &mut block);
            let rest = block.number + 1..numbers.end;
            let plain =
                matches!(outcome, Outcome::Done) && !self.any_parked.load(Ordering::Relaxed);
            if plain && !rest.is_empty() && !self.launch.stop.is_raised() {
                block.advance(self.launch.grid);
                continue;
            }
            if !rest.is_empty() {
                lock(&self.waiting).returned.insert(rest.start, rest.end);
                self.any_parked.store(true, Ordering::Relaxed);
            }
            return self.settle(block, outcome);
        }
    }

    fn settle(&self, block: Block, outcome: Outcome) -> Option<Block> {
        match outcome {
            Outcome::Done => {}
            Outcome::Stopped => self.unfinished.store(true, Ordering::Relaxed),
            Outcome::Fault(fault) => self.fail(block.number, fault),
            Outcome::Parked(parked) => {
                self.any_parked.store(true, Ordering::Relaxed);
                let mut waiting = lock(&self.waiting);
                waiting.resident.insert(block.number);
                waiting.parked.push_back((block, parked));
                return None;
            }
        }
        Some(block)
    }

    fn fail(&self, number: u64, fault: Box<Fault>) {
        let mut first = lock(&self.fault);
        if first.as_ref().is_none_or(|(earlier, _)| number < *earlier) {
            *first = Some((number, fault));
        }
        self.launch.stop.raise(StopReason::Fault);
    }

    fn next_task(&self) -> Option<Task> {
        if !self.any_parked.load(Ordering::Relaxed) {
            let shares = if self.pool.threads() == 1 { 1 } else { 4 * self.pool.threads() as u64 };
            return self.take(|left| left.div_ceil(shares)).map(Task::Start);
        }
        let mut waiting = lock(&self.waiting);
        if std::mem::take(&mut waiting.draining)
            && let Some(lowest) =
                (0..waiting.parked.len()).min_by_key(|&index| waiting.parked[index].0.number)
        {
            return waiting.parked.remove(lowest).map(|(block, state)| Task::Resume(block, state));
        }
        waiting.start_next = !waiting.start_next || waiting.parked.is_empty();
        let started = if waiting.start_next { self.take_lowest(&mut waiting) } else { None };
        started
            .map(Task::Start)
            .or_else(|| waiting.parked.pop_front().map(|(block, state)| Task::Resume(block, state)))
    }

    fn take(&self, length: impl Fn(u64) -> u64) -> Option<Range<u64>> {
        let end = |start: u64| (start < self.blocks).then(|| start + length(self.blocks - start));
        let start = self.next.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end).ok()?;
        Some(start..end(start)?)
    }

    /// Takes the lowest block that has not begun, unless a GPU would be full with the blocks that wait below it.
    fn take_lowest(&self, waiting: &mut Waiting) -> Option<Range<u64>> {
        let lowest = waiting.returned.first_key_value().map_or(u64::MAX, |(start, _)| *start);
        let room = RESIDENT_BLOCKS.min(RESIDENT_THREADS / u64::from(self.launch.threads().max(1)))
            as usize;
        let full =
            waiting.resident.len() >= room && waiting.resident.range(..lowest).count() >= room;
        if full && !self.launch.cooperative {
            return None;
        }
        let Some((start, end)) = waiting.returned.pop_first() else { return self.take(|_| 1) };
        if start + 1 < end {
            waiting.returned.insert(start + 1, end);
        }
        Some(start..start + 1)
    }
}

#[cfg(test)]
mod tests;
