//! The threads and the vector instructions that a routine may use.

use std::ops::Range;
use std::sync::OnceLock;

/// Less work than this, in simple operations, is not worth another thread.
const GRAIN: usize = 1 << 16;

/// A pool of threads.
pub trait Threads: Sync {
    /// How many can work at once.
    fn count(&self) -> usize;
    /// Calls `each` for `0..count`, and waits for all.
    fn for_each(&self, count: usize, each: &(dyn Fn(usize) + Sync));
}

/// The widest vector instructions that may be used, if the processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vectors {
    /// Those of every processor of the architecture.
    Baseline,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F.
    Avx512,
}

/// What a routine runs on.
#[derive(Clone, Copy)]
pub struct Processor<'a> {
    /// Without a pool, the calling thread does everything.
    pub threads: Option<&'a dyn Threads>,
    /// The limit on vector instructions.
    pub vectors: Vectors,
}

impl Processor<'_> {
    /// The calling thread alone.
    pub const SERIAL: Self = Self { threads: None, vectors: Vectors::Baseline };

    pub(crate) fn thread_count(self) -> usize {
        self.threads.map_or(1, Threads::count)
    }

    pub(crate) fn for_each(self, count: usize, each: &(dyn Fn(usize) + Sync)) {
        match self.threads {
            Some(threads) if count > 1 => threads.for_each(count, each),
            _ => (0..count).for_each(each),
        }
    }

    /// Calls `each` for pieces of `0..count`, where an item takes about `cost` simple operations.
    pub fn split(self, count: usize, cost: usize, each: &(dyn Fn(Range<usize>) + Sync)) {
        let length = piece_length(cost);
        self.for_each(count.div_ceil(length), &|piece| {
            each(piece * length..count.min((piece + 1) * length));
        });
    }

    /// Likewise, and gathers the pieces' results in order. The pieces are the same for any number
    /// of threads, so a sum of the results is too.
    pub(crate) fn map<T: Send + Sync>(
        self,
        count: usize,
        each: &(dyn Fn(Range<usize>) -> T + Sync),
    ) -> Vec<T> {
        let length = piece_length(1);
        let results: Vec<_> = (0..count.div_ceil(length)).map(|_| OnceLock::new()).collect();
        self.split(count, 1, &|piece| {
            results[piece.start / length].get_or_init(|| each(piece));
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// Calls `each` for independent problems. With enough of them each gets one thread, and
    /// otherwise they take turns with all.
    pub fn batch(self, count: usize, cost: usize, each: &(dyn Fn(Processor<'_>, usize) + Sync)) {
        if count < self.thread_count() {
            for index in 0..count {
                each(self, index);
            }
            return;
        }
        let alone = Processor { threads: None, ..self };
        self.split(count, cost, &|piece| {
            for index in piece {
                each(alone, index);
            }
        });
    }
}

fn piece_length(cost: usize) -> usize {
    (GRAIN / cost.max(1)).max(1)
}

/// `range` in pieces of `length`, of which the last may be shorter.
pub(crate) fn pieces(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(length).map(move |start| start..end.min(start + length))
}
