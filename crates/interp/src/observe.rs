//! The hooks through which checkers and profilers see a CTA run. The interpreter knows none of
//! them by name.

use softwarp_ir::{Access, GroupBarrier, Inst, Site, Terminator, Value};
use softwarp_machine::{Fault, Lanes, Mask, Warp};

use crate::code::Code;
use crate::registers::Registers;

/// When an observer wants to see an operation. It never sees those whose results the whole CTA
/// shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    /// Only while it traces the warp.
    None,
    /// Before the operation runs.
    Before,
    /// Before, and again once it has its results. Not for operations that can wait.
    BeforeAndAfter,
    /// In place of running it: the observer does that when it likes. Only for operations that have
    /// no results.
    Instead,
}

/// Some lanes of a warp at one instruction.
pub struct Step<'a> {
    /// The warp.
    pub warp: Warp<'a>,
    /// The lanes that run the instruction.
    pub mask: Mask,
    /// The lanes that have not exited.
    pub live: Mask,
    /// The instruction.
    pub site: Site,
    pub(crate) code: &'a Code,
    pub(crate) registers: &'a Registers,
}

impl Step<'_> {
    /// An operand before the instruction runs, or a result after. Only the view of its type has a
    /// meaning.
    #[inline]
    pub fn value(&self, value: Value) -> &Lanes {
        self.registers.lanes(self.code.slots[value])
    }

    /// Splits the running lanes into runs, by their `address` for an access.
    #[inline]
    pub fn runs(&self, access: Access, address: &Lanes) -> impl Iterator<Item = Run> + use<> {
        let mut left = self.mask;
        let both = left & left << 1;
        let [stepped, same] = self
            .code
            .neighbours
            .find(address, access.space.address_type(), access.bytes())
            .map(|mask| u64::from(mask & both));
        std::iter::from_fn(move || {
            let first = Some(left.trailing_zeros()).filter(|_| left != 0)?;
            let uniform = same >> (first + 1) & 1 != 0;
            let count = 1 + (if uniform { same } else { stepped } >> (first + 1)).trailing_ones();
            let run = Run { first, count, uniform };
            left &= !run.mask();
            Some(run)
        })
    }
}

/// Neighbouring lanes whose accesses follow each other in memory with no gap, or are all at one
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The lowest lane.
    pub first: u32,
    /// The number of lanes, from 1.
    pub count: u32,
    /// Whether they have one address.
    pub uniform: bool,
}

impl Run {
    /// The lanes.
    #[inline]
    pub fn mask(self) -> Mask {
        (((1_u64 << self.count) - 1) << self.first) as Mask
    }
}

/// Lanes at a barrier instruction, as their warp is counted there.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The instruction.
    pub site: Site,
    /// The lanes.
    pub mask: Mask,
    /// The barrier's number.
    pub barrier: u32,
    /// The threads that it needs, or 0 for all.
    pub threads: u32,
}

/// Watches one CTA. Hooks that return a `bool` say whether to trace the warp: to show every
/// instruction and terminator that it runs, until one of them says otherwise.
pub trait Observer: Send {
    /// Lanes are about to run an instruction.
    fn before(&mut self, step: &Step<'_>, inst: &Inst) -> bool;
    /// They have run it.
    fn after(&mut self, step: &Step<'_>, inst: &Inst) -> bool;
    /// Whether the warp should let others run, after an access that it was shown. This is asked
    /// only under a [`softwarp_machine::Launch::schedule`].
    fn ends_turn(&mut self) -> bool {
        false
    }
    /// Traced lanes are about to jump or branch.
    fn leaving(&mut self, step: &Step<'_>, terminator: &Terminator) -> bool;
    /// Lanes have met at `bar.warp.sync`.
    fn synchronised(&mut self, warp: usize, lanes: Mask);
    /// A warp is counted at a barrier. This is called for each instruction that its lanes are at.
    fn arrived(&mut self, warp: usize, arrival: Arrival);
    /// A barrier has all of its arrivals, and these warps go on from it.
    fn completed(&mut self, barrier: u32, warps: Mask);
    /// A warp has come to a barrier of its warpgroup or cluster.
    fn group_arrived(&mut self, _warp: usize, _barrier: GroupBarrier) {}
    /// A warpgroup's barrier, or a phase of the cluster's, has all of its arrivals. These of the
    /// CTA's warps took part. The cluster's is named as [`GroupBarrier::ClusterWait`].
    fn group_completed(&mut self, _barrier: GroupBarrier, _warps: Mask) {}
    /// Threads have ended.
    fn exited(&mut self, warp: usize, lanes: Mask);
    /// An instruction has faulted.
    fn faulted(&mut self, site: Site, fault: &Fault);
    /// The CTA is over. One that is parked when its launch stops drops its observer instead.
    fn ended(self: Box<Self>);
}
