//! Where the lanes of one warp are.

use softwarp_machine::Mask;

use crate::code::{LEAVE, PATIENCE, Pc};

/// Lanes that are at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    pub(crate) pc: Pc,
    pub(crate) mask: Mask,
}

/// What lanes wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wait {
    /// The warp's next turn: they have spun for a while.
    Turn,
    /// The other members of a collective.
    Collective,
    /// All other lanes, at this same instruction.
    WholeWarp,
    /// All other lanes, at a barrier, and then the other warps.
    Barrier,
}

#[derive(Default, Hash)]
pub(crate) struct Paths {
    /// The lanes that have not exited.
    pub(crate) live: Mask,
    /// The lanes that can run, but for those that are running, with the earliest instruction last.
    ready: Vec<Path>,
    pub(crate) waiting: Vec<(Path, Wait)>,
    /// The warp's frame, from when it first runs.
    pub(crate) frame: Option<usize>,
    pub(crate) patience: u32,
    /// How often its lanes have run out of patience while keeping their lockstep.
    pub(crate) held_together: u32,
    /// Whether observers want to see every instruction.
    pub(crate) traced: bool,
}

impl Paths {
    #[inline]
    pub(crate) fn reset(&mut self, live: Mask) {
        self.ready.clear();
        self.waiting.clear();
        (self.live, self.frame, self.patience, self.held_together, self.traced) =
            (live, None, PATIENCE, 0, false);
    }

    /// Makes lanes ready, joining any that are ready at the same instruction.
    #[inline]
    pub(crate) fn add(&mut self, path: Path) {
        let later = self.ready.iter().rposition(|other| other.pc >= path.pc);
        match later {
            Some(index) if self.ready[index].pc == path.pc => self.ready[index].mask |= path.mask,
            _ => self.ready.insert(later.map_or(0, |index| index + 1), path),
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

    #[inline]
    pub(crate) fn wait(&mut self, path: Path, wait: Wait) {
        match self.waiting.iter_mut().find(|(other, why)| other.pc == path.pc && *why == wait) {
            Some((other, _)) => other.mask |= path.mask,
            None => self.waiting.push((path, wait)),
        }
    }

    #[inline]
    pub(crate) fn waiting_for(&self, wait: Wait) -> impl Iterator<Item = Path> {
        self.waiting.iter().filter(move |(_, why)| *why == wait).map(|(path, _)| *path)
    }

    #[inline]
    pub(crate) fn lanes_waiting_for(&self, wait: Wait) -> Mask {
        self.waiting_for(wait).fold(0, |mask, path| mask | path.mask)
    }

    /// Makes the waiting lanes of `mask` ready, `skip` instructions further on.
    #[inline]
    pub(crate) fn release(&mut self, mask: Mask, skip: usize) {
        for index in (0..self.waiting.len()).rev() {
            let path = self.waiting[index].0;
            if path.mask & mask != 0 {
                self.add(Path { pc: path.pc + skip, mask: path.mask & mask });
                self.waiting[index].0.mask &= !mask;
                if path.mask & !mask == 0 {
                    self.waiting.remove(index);
                }
            }
        }
    }
}
