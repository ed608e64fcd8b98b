//! A naive race detector: a whole vector clock for each thread, and every access ever made.

use std::collections::{BTreeSet, HashMap};

pub const BLOCKS: usize = 3;
pub const BLOCK_THREADS: usize = 96;
pub const THREADS: usize = BLOCKS * BLOCK_THREADS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Load,
    Store,
    /// With the device's scope.
    Atomic,
    /// With the block's.
    BlockAtomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
}

/// A byte: its block if it is in shared memory, and its address.
type Cell = (Option<usize>, u32);

/// One thread's access to one byte.
#[derive(Clone, Copy)]
pub struct Touch {
    pub thread: usize,
    pub operation: Operation,
    /// The line of the PTX.
    pub line: u32,
    pub is_shared: bool,
    pub address: u32,
}

impl Touch {
    fn cell(&self) -> Cell {
        (self.is_shared.then_some(self.thread / BLOCK_THREADS), self.address)
    }

    fn conflicts(&self, other: &Self) -> bool {
        let in_one_block = self.thread / BLOCK_THREADS == other.thread / BLOCK_THREADS;
        match (self.operation, other.operation) {
            (Operation::Load, Operation::Load) | (Operation::Atomic, Operation::Atomic) => false,
            (Operation::Load | Operation::Store, _) | (_, Operation::Load | Operation::Store) => {
                true
            }
            _ => !in_one_block,
        }
    }
}

type Clock = Vec<u32>;

fn join(into: &mut Clock, from: &Clock) {
    for (ours, theirs) in into.iter_mut().zip(from) {
        *ours = (*ours).max(*theirs);
    }
}

#[derive(Clone, Default)]
struct Thread {
    clock: Clock,
    /// What it knew at its last fence, and at its last with the device's scope.
    offered_to_block: Clock,
    offered_to_device: Clock,
    /// What it has read and will acquire at a fence, and whether that needs the device's scope.
    seen: Vec<(Clock, bool)>,
}

#[derive(Clone)]
pub struct Oracle {
    threads: Vec<Thread>,
    /// Each access, with its thread's own time then.
    history: HashMap<Cell, Vec<(Touch, u32)>>,
}

impl Oracle {
    pub fn new() -> Self {
        let thread = |number: usize| {
            let clock = (0..THREADS).map(|other| u32::from(other == number)).collect();
            Thread { clock, ..Thread::default() }
        };
        Self { threads: (0..THREADS).map(thread).collect(), history: HashMap::new() }
    }

    /// The pairs of lines that would race, were one instruction to touch these bytes.
    pub fn races(&self, touches: &[Touch]) -> BTreeSet<[u32; 2]> {
        let mut races = BTreeSet::new();
        let mut together: HashMap<_, Vec<&Touch>> = HashMap::new();
        for new in touches {
            for (old, time) in self.history.get(&new.cell()).into_iter().flatten() {
                if old.conflicts(new) && self.threads[new.thread].clock[old.thread] < *time {
                    races.insert([old.line, new.line]);
                }
            }
            let others = together.entry(new.cell()).or_default();
            if others.iter().any(|other| other.conflicts(new)) {
                races.insert([new.line, new.line]);
            }
            others.push(new);
        }
        races
    }

    pub fn record(&mut self, touches: &[Touch]) {
        for touch in touches {
            let time = self.threads[touch.thread].clock[touch.thread];
            self.history.entry(touch.cell()).or_default().push((*touch, time));
        }
    }

    /// What a thread has done so far, which ends its current time.
    fn publish(&mut self, thread: usize) -> Clock {
        let clock = self.threads[thread].clock.clone();
        self.threads[thread].clock[thread] += 1;
        clock
    }

    /// All that the `from` threads have done happens before all that the `to` threads do next.
    pub fn order(&mut self, from: &[usize], to: &[usize]) {
        let mut all = vec![0; THREADS];
        for &thread in from {
            join(&mut all, &self.publish(thread));
        }
        for &thread in to {
            join(&mut self.threads[thread].clock, &all);
        }
    }

    pub fn fence(&mut self, number: usize, scope: Scope) {
        let thread = &mut self.threads[number];
        for (clock, is_from_afar) in &thread.seen {
            if scope == Scope::Device || !is_from_afar {
                join(&mut thread.clock, clock);
            }
        }
        let clock = self.publish(number);
        let thread = &mut self.threads[number];
        if scope == Scope::Device {
            thread.offered_to_device = clock.clone();
        }
        thread.offered_to_block = clock;
    }

    /// One thread reads a flag that another has set. Each access is relaxed unless it says so.
    pub fn signal(&mut self, from: usize, releases: bool, to: usize, acquires: bool) {
        let is_from_afar = from / BLOCK_THREADS != to / BLOCK_THREADS;
        let clock = match (releases, is_from_afar) {
            (true, _) => self.publish(from),
            (false, true) => self.threads[from].offered_to_device.clone(),
            (false, false) => self.threads[from].offered_to_block.clone(),
        };
        if acquires {
            join(&mut self.threads[to].clock, &clock);
        } else {
            self.threads[to].seen.push((clock, is_from_afar));
        }
    }
}
