//! The ways in which a warp's turn ends before it exits: loops, waits and barriers.

use softwarp_ir::{self as ir, Barrier, GroupBarrier, Op, Type};
use softwarp_machine::{self as machine, BARRIERS, FaultKind, LaneFault, Lanes, Mask, Yield};

use super::{Core, Path, TIME_SLICE, Wait};
use crate::Arrival;
use crate::code::{BackEdge, LEAVE, Pc};

/// The barrier that some lanes are at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meeting {
    Numbered(u32),
    Group(GroupBarrier),
}

impl Core<'_> {
    /// Counts a turn of a loop whose header is at `header`, and says whether the warp now yields.
    #[inline(always)]
    pub(super) fn yields_on(&mut self, edge: &BackEdge, header: Pc) -> bool {
        if self.stop.is_raised() {
            self.yielded = Some(Yield::Stopped);
            return true;
        }
        if let Some(wait_loop) = edge.wait_loop {
            let turns = &mut self.paths_mut().turns[wait_loop.number];
            *turns = turns.wrapping_add(1);
            if *turns & (wait_loop.budget - 1) == 0 {
                let streak = *turns / wait_loop.budget;
                self.spin(header, streak);
                return true;
            }
        }
        self.state.fuel -= edge.work;
        self.state.fuel < 0 && self.preempt(edge, header)
    }

    /// Yields at the end of a time slice, or where compiled code could take the warp.
    #[cold]
    fn preempt(&mut self, edge: &BackEdge, header: Pc) -> bool {
        if self.state.stops_at_entries {
            self.state.fuel = 0;
            if !edge.is_entry {
                return false;
            }
        } else {
            self.state.fuel = TIME_SLICE;
        }
        self.set_aside(header, self.mask);
        self.yielded = Some(Yield::Preempted);
        true
    }

    /// Lets others run, since the running lanes may be waiting for them. These go on at `pc`.
    #[cold]
    pub(crate) fn spin(&mut self, pc: Pc, streak: u32) -> Pc {
        self.meet();
        // Any lane may be the one that a collective is waiting for.
        let is_awaited = self.paths().any_wait_for_lanes();
        // Lanes that are ready at `pc` join those that spin.
        let can_help = |path: Path| path.pc != pc && (is_awaited || self.can_signal(path.pc));
        let withheld = self.paths().ready().any(can_help);
        self.set_aside(pc, self.mask);
        let paths = self.paths_mut();
        paths.spun_at = pc;
        if !withheld {
            paths.end_turn();
        }
        self.yielded = Some(Yield::Spin { streak, withheld });
        LEAVE
    }

    fn can_signal(&self, pc: Pc) -> bool {
        let site = self.code.site_before(pc);
        site.index > 0 || self.code.yields.can_signal(site.block)
    }

    /// Runs [`Op::MbarrierWait`].
    pub(crate) fn wait_for_mbarrier(&mut self, pc: Pc) -> Pc {
        let path = Path { pc, mask: self.mask };
        let address = self.first_lane(path, 0);
        let parity = self.first_lane(path, 1);
        self.set_aside(pc + 1, self.mask);
        self.paths_mut().end_turn();
        self.yielded = Some(Yield::Mbarrier { address, parity });
        LEAVE
    }

    /// A `B32` operand of the instruction that some lanes are at, in the first of them.
    fn first_lane(&self, path: Path, operand: usize) -> u32 {
        let slot = self.code.insts[path.pc].args[operand];
        self.registers.get::<u32>(slot)[path.mask.trailing_zeros() as usize]
    }

    fn meeting(&self, path: Path) -> Meeting {
        match self.code.source(path.pc).op {
            Op::GroupBarrier(barrier) => Meeting::Group(barrier),
            _ => Meeting::Numbered(self.first_lane(path, 0)),
        }
    }

    /// Ends the turn of a warp in which all live lanes wait.
    pub(super) fn yield_when_all_wait(&mut self) -> Yield {
        if self.paths().waiting_for(Wait::Turn).next().is_some() {
            self.paths_mut().end_turn();
            return Yield::Spin { streak: 0, withheld: false };
        }
        let waiting = self.paths().waiting();
        let first = waiting[0].0;
        let meeting = (waiting[0].1 == Wait::Barrier).then(|| self.meeting(first));
        let is_elsewhere = |&(path, wait): &(Path, Wait)| {
            wait != Wait::Barrier || Some(self.meeting(path)) != meeting
        };
        let yielded = match meeting {
            _ if waiting[1..].iter().any(is_elsewhere) => return self.deadlock(),
            None => return self.deadlock(),
            Some(Meeting::Numbered(id)) => {
                Yield::Barrier(self.arrive(id, self.first_lane(first, 1)))
            }
            Some(Meeting::Group(barrier)) => {
                self.tell(|observer, warp| observer.group_arrived(warp, barrier));
                Yield::Group(barrier)
            }
        };
        self.paths_mut().release(Mask::MAX, 1);
        yielded
    }

    /// Sums up what the warp's lanes, perhaps at several instructions, bring to a barrier.
    fn arrive(&mut self, id: u32, threads: u32) -> machine::Arrival {
        let mut arrival = machine::Arrival { kind: Barrier::Arrive, id, threads, votes: 0 };
        for index in 0..self.paths().waiting().len() {
            let (path, _) = self.paths().waiting()[index];
            let Op::Barrier { kind, .. } = self.code.source(path.pc).op else {
                unreachable!("the lanes are at a numbered barrier");
            };
            // The warp waits if any lane does, and wants the votes if any lane does.
            if kind == Barrier::Count || arrival.kind == Barrier::Arrive {
                arrival.kind = kind;
            }
            if kind == Barrier::Count {
                let predicate = self.registers.pred(self.code.insts[path.pc].args[2]);
                arrival.votes += (predicate & path.mask).count_ones();
            }
            // The scheduler refuses any other number.
            if id < BARRIERS {
                let site = self.code.sites[path.pc];
                let seen = Arrival { site, mask: path.mask, barrier: id, threads };
                self.tell(|observer, warp| observer.arrived(warp, seen));
            }
        }
        arrival
    }

    /// Writes the result of each barrier instruction that the warp's lanes have just passed.
    pub(crate) fn deliver_votes(&mut self, votes: u32) {
        let votes = Lanes::splat(Type::B32, votes.into());
        for path in self.state.warps[self.warp.number].ready() {
            let barrier = path.pc - 1;
            if let ir::Inst { op: Op::Barrier { kind: Barrier::Count, .. }, .. } =
                self.code.source(barrier)
            {
                let slot = self.code.insts[barrier].result;
                self.registers.set_lanes(slot, Type::B32, path.mask, &votes);
            }
        }
    }

    /// Fails a warp whose lanes wait for each other in different places.
    #[cold]
    fn deadlock(&mut self) -> Yield {
        // Lanes that wait for others of their warp are the cause; those at a barrier, the victims.
        let waiting = self.paths().waiting().iter();
        let &(path, wait) = waiting
            .min_by_key(|(path, wait)| (*wait == Wait::Barrier, path.pc))
            .expect("the warp has live lanes, and none is ready");
        let why = if wait == Wait::Collective {
            let members = self.first_lane(path, 0);
            format!(
                "not all lanes of the member mask {members:#010x} come to this instruction with \
                 that mask"
            )
        } else {
            let others = self.live() & !path.mask;
            format!(
                "this instruction needs the whole warp, but lanes {others:#010x} wait elsewhere"
            )
        };
        let lane = path.mask.trailing_zeros() as usize;
        self.fault_at(path.pc, LaneFault { lane, kind: FaultKind::Deadlock(why) })
    }
}
