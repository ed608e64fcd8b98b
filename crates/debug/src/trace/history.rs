//! What a replay needs: checkpoints, the global memory that the launch overwrote, and its inputs.
//!
//! A checkpoint is taken between clusters, where no thread is alive, so it holds no registers. The
//! time from one to the next is an *epoch*.

use std::ops::Range;

use rustc_hash::FxHashMap;
use softwarp_machine::Memory;

use super::Halt;

/// The least points in an epoch, at first. A step back replays one epoch twice.
const SPACING: u64 = 1 << 12;
/// Beyond this many bytes, epochs are merged in pairs.
const BUDGET: usize = 256 << 20;
const LINE: u64 = 64;

/// A point in a launch, with enough of what led to it to tell if a replay has gone another way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    /// The number of the latest point, from 1.
    pub time: u64,
    digest: u64,
    /// What has been read since.
    read: u64,
}

fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Clock {
    #[inline]
    pub fn tick(&mut self, word: u64) {
        self.time += 1;
        self.digest = mix(self.digest ^ std::mem::take(&mut self.read), word);
    }

    #[inline]
    pub fn read(&mut self, word: u64) {
        self.read = mix(self.read, word);
    }

    pub fn agrees_with(self, other: Clock) -> bool {
        self.time == other.time && self.digest == other.digest
    }
}

/// Bytes of global memory, each as it was when it was first saved.
#[derive(Default)]
pub(super) struct Saved {
    /// By the number of a line: which of its bytes are saved, and those.
    lines: FxHashMap<u64, (u64, [u8; LINE as usize])>,
}

/// The runs of set bits, as ranges of their positions.
fn runs(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let first = Some(bits.trailing_zeros()).filter(|_| bits != 0)?;
        let end = first + (bits >> first).trailing_ones();
        bits &= u64::MAX.unbounded_shl(end);
        Some(first as usize..end as usize)
    })
}

impl Saved {
    pub fn save(&mut self, memory: &Memory, range: Range<u64>) {
        for line in range.start / LINE..range.end.div_ceil(LINE) {
            let first = range.start.saturating_sub(line * LINE);
            let end = (range.end - line * LINE).min(LINE);
            self.save_line(memory, line, u64::MAX << first & !u64::MAX.unbounded_shl(end as u32));
        }
    }

    fn save_line(&mut self, memory: &Memory, line: u64, wanted: u64) {
        let (saved, bytes) = self.lines.entry(line).or_insert((0, [0; LINE as usize]));
        for run in runs(wanted & !*saved) {
            // A write to memory that cannot be read is about to fault.
            if memory.read(line * LINE + run.start as u64, &mut bytes[run.clone()]).is_ok() {
                *saved |= u64::MAX << run.start & !u64::MAX.unbounded_shl(run.end as u32);
            }
        }
    }

    fn restore(&self, memory: &Memory) {
        for (line, (saved, bytes)) in &self.lines {
            for run in runs(*saved) {
                // Memory that the host has unregistered since is no longer ours to write.
                let _ = memory.restore(line * LINE + run.start as u64, &bytes[run]);
            }
        }
    }

    /// Adds what a later epoch saved and this one did not.
    fn merge(&mut self, later: Saved) {
        for (line, (more, later_bytes)) in later.lines {
            let (saved, bytes) = self.lines.entry(line).or_insert((0, later_bytes));
            for run in runs(more & !*saved) {
                bytes[run.clone()].copy_from_slice(&later_bytes[run]);
            }
            *saved |= more;
        }
    }
}

pub(super) struct Epoch {
    pub start: Clock,
    pub clusters_done: u64,
    pub inputs: usize,
    /// What the cluster before had left in shared memory.
    pub shared: Vec<u8>,
    pub overwritten: Saved,
    /// The surfaces that are saved whole.
    pub surfaces: Vec<Range<u64>>,
}

impl Epoch {
    fn size(&self) -> usize {
        size_of::<Self>()
            + self.shared.len()
            + self.overwritten.lines.capacity() * 2 * LINE as usize
    }
}

#[derive(Default)]
pub(super) struct History {
    pub epochs: Vec<Epoch>,
    /// What came from outside the launch: the clock's readings, the heap's blocks and the like.
    pub inputs: Vec<u64>,
    /// The stops that only the live pass can see the cause of: findings, and a fault.
    pub incidents: Vec<Halt>,
    /// The time at which each CTA began.
    pub began: FxHashMap<u64, u64>,
    /// Whether a cluster has been parked, after which the order of clusters depends on all before.
    pub has_parked: bool,
    /// Where the live pass waits, during a replay.
    pub present: Clock,
    /// The memory of the present, where replays have changed it.
    pub redo: Saved,
    /// The bytes of all epochs but the last.
    size: usize,
    /// How often they have been merged.
    merges: u32,
    /// Their size just after that.
    merged_size: usize,
}

impl History {
    /// Whether a checkpoint is due, between clusters.
    pub fn wants_checkpoint(&self, time: u64) -> bool {
        let Some(last) = self.epochs.last() else { return true };
        // Saving a surface must not take most of an epoch's time.
        let surfaces: u64 = last.surfaces.iter().map(|range| range.end - range.start).sum();
        !self.has_parked && time - last.start.time >= (SPACING << self.merges).max(surfaces / 8)
    }

    pub fn begin(&mut self, epoch: Epoch) {
        self.size += self.epochs.last().map_or(0, Epoch::size);
        if self.size > BUDGET.max(2 * self.merged_size) {
            let mut old = std::mem::take(&mut self.epochs).into_iter();
            while let Some(mut first) = old.next() {
                if let Some(second) = old.next() {
                    first.overwritten.merge(second.overwritten);
                }
                self.epochs.push(first);
            }
            self.merges += 1;
            self.size = self.epochs.iter().map(Epoch::size).sum();
            self.merged_size = self.size;
        }
        self.epochs.push(epoch);
    }

    /// Whether a CTA has begun by `time`.
    pub fn has_begun(&self, cta: u64, time: u64) -> bool {
        self.began.get(&cta).is_some_and(|&began| began <= time)
    }

    /// The epoch that has the point at `time`.
    pub fn epoch_of(&self, time: u64) -> usize {
        self.epochs.partition_point(|epoch| epoch.start.time < time).saturating_sub(1)
    }

    /// Takes global memory back to the start of an epoch, from some time in the epoch `from`.
    pub fn rewind(&mut self, memory: &Memory, from: usize, to: usize) {
        for epoch in self.epochs[to..=from].iter().rev() {
            for (&line, &(saved, _)) in &epoch.overwritten.lines {
                self.redo.save_line(memory, line, saved);
            }
            epoch.overwritten.restore(memory);
        }
    }

    /// Brings global memory to the present again.
    pub fn return_to_present(&mut self, memory: &Memory) {
        std::mem::take(&mut self.redo).restore(memory);
    }
}

#[cfg(test)]
mod tests {
    use softwarp_machine::Purpose;

    use super::*;

    #[test]
    fn merged_epochs_restore_the_oldest_bytes_and_no_others() {
        let memory = Memory::with_size(0).unwrap();
        let start = memory.allocate(256, Purpose::Device).unwrap();
        let fill = |byte| memory.write(start, &[byte; 256]).unwrap();
        let mut first = Saved::default();
        let mut second = Saved::default();
        fill(1);
        first.save(&memory, start + 60..start + 128);
        fill(2);
        first.save(&memory, start + 58..start + 62);
        second.save(&memory, start + 120..start + 131);
        fill(3);
        first.merge(second);
        first.restore(&memory);

        let mut bytes = [0; 256];
        memory.read(start, &mut bytes).unwrap();
        let runs: Vec<_> = bytes.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
        assert_eq!(runs, [(3, 58), (2, 2), (1, 68), (2, 3), (3, 125)]);
    }
}
