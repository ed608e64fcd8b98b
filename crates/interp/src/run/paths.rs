//! Where the lanes of one warp are.

use softwarp_machine::Mask;

use crate::code::{LEAVE, Pc};

/// Lanes that are at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub(crate) pc: Pc,
    pub(crate) mask: Mask,
}

/// What lanes wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The warp's next turn: they spin, and the others run meanwhile.
    Turn,
    /// The other members of a collective.
    Collective,
    /// All other lanes, at this same instruction.
    WholeWarp,
    /// All other lanes, at a barrier.
    Barrier,
}

#[derive(Default)]
pub(crate) struct Paths {
    /// The lanes that have not exited.
    pub(crate) live: Mask,
    /// The lanes that can run, but for those that are running, with the earliest instruction last.
    ready: Vec<Path>,
    waiting: Vec<(Path, Wait)>,
    /// Whether any lanes have run while earlier ones waited, which compiled code never lets them.
    has_overtaken: bool,
    /// The warp's frame, from when it first runs.
    pub(crate) frame: Option<usize>,
    /// For each loop that may wait, the turns since the warp last entered it.
    pub(crate) turns: Vec<u32>,
    /// Where the lanes are that last yielded because they may be spinning.
    pub(crate) spun_at: Pc,
    /// Whether observers want to see every instruction.
    pub(crate) traced: bool,
}

impl Paths {
    /// Leaves these lanes live, and places none of them.
    #[inline]
    pub(crate) fn reset(&mut self, live: Mask, wait_loops: usize) {
        self.live = live;
        self.ready.clear();
        self.waiting.clear();
        self.has_overtaken = false;
        self.frame = None;
        self.turns.clear();
        self.turns.resize(wait_loops, 0);
        self.traced = false;
    }

    /// Makes lanes ready, joining any that are ready at the same instruction.
    #[inline]
    pub(crate) fn add(&mut self, path: Path) {
        match self.ready.iter().rposition(|other| other.pc >= path.pc) {
            Some(same) if self.ready[same].pc == path.pc => self.ready[same].mask |= path.mask,
            Some(later) => self.ready.insert(later + 1, path),
            None => self.ready.insert(0, path),
        }
    }

    #[inline]
    pub(crate) fn take_earliest(&mut self) -> Option<Path> {
        self.ready.pop()
    }

    /// The earliest instruction at which lanes are ready.
    #[inline]
    pub(crate) fn earliest(&self) -> Pc {
        self.ready.last().map_or(LEAVE, |path| path.pc)
    }

    /// The lanes that are ready, from the earliest.
    pub(crate) fn ready(&self) -> impl Iterator<Item = Path> {
        self.ready.iter().rev().copied()
    }

    #[inline]
    pub(crate) fn wait(&mut self, path: Path, wait: Wait) {
        self.has_overtaken |= !self.ready.is_empty();
        match self.waiting.iter_mut().find(|(other, why)| other.pc == path.pc && *why == wait) {
            Some((other, _)) => other.mask |= path.mask,
            None => self.waiting.push((path, wait)),
        }
    }

    #[inline]
    pub(crate) fn waiting(&self) -> &[(Path, Wait)] {
        &self.waiting
    }

    #[inline]
    pub(crate) fn waiting_for(&self, wait: Wait) -> impl Iterator<Item = Path> {
        self.waiting.iter().filter(move |(_, why)| *why == wait).map(|(path, _)| *path)
    }

    /// Whether any lanes are at a collective, and wait for others to come to it.
    #[inline]
    pub(crate) fn any_wait_for_lanes(&self) -> bool {
        self.waiting.iter().any(|(_, wait)| matches!(wait, Wait::Collective | Wait::WholeWarp))
    }

    /// Makes the waiting lanes of `mask` ready, `skip` instructions further on.
    #[inline]
    pub(crate) fn release(&mut self, mask: Mask, skip: usize) {
        for index in (0..self.waiting.len()).rev() {
            let (path, _) = self.waiting[index];
            if path.mask & mask == 0 {
                continue;
            }
            self.add(Path { pc: path.pc + skip, mask: path.mask & mask });
            match path.mask & !mask {
                0 => drop(self.waiting.remove(index)),
                rest => self.waiting[index].0.mask = rest,
            }
        }
    }

    /// Sets the lanes that have just spun aside for the rest of the turn.
    pub(crate) fn part(&mut self) {
        let spinning = self.ready.iter().position(|path| path.pc == self.spun_at);
        let path = self.ready.remove(spinning.expect("the lanes that spun are ready"));
        self.wait(path, Wait::Turn);
    }

    /// Makes the lanes that were set aside ready for the next turn.
    pub(crate) fn end_turn(&mut self) {
        let aside = self.waiting_for(Wait::Turn).fold(0, |mask, path| mask | path.mask);
        self.release(aside, 0);
    }

    /// Whether the lanes are placed as they could be in compiled code: all together, or as running
    /// the earliest first has left them.
    pub(crate) fn is_in_lockstep(&self) -> bool {
        self.waiting.is_empty() && (self.ready.len() == 1 || !self.has_overtaken)
    }
}
