//! A kernel that is ready to be watched: its instructions numbered, and their places.

use std::sync::Arc;

use softwarp_interp::{Interest, Interpreter, Site};
use softwarp_ir::{
    self as ir, Atomic, Barrier, Block, EntityRef, Inst, Kernel, Loc, Note, Op, Order, SecondaryMap,
};
use softwarp_machine::Simd;

use crate::frames::{PtxText, frames};
use crate::{Config, Location, checker, disorder, profile};

/// A kernel, decoded for a monitor's observers.
pub struct Program {
    pub(crate) interpreter: Interpreter,
    texts: Vec<Arc<PtxText>>,
    /// The number of each block's first site, and then the number of sites.
    firsts: Vec<u32>,
    /// Whether it has anything that acquires or releases.
    pub(crate) orders: bool,
    /// Whether its warps signal to each other, so that a thread may come after only some of them.
    pub(crate) orders_warps: bool,
    /// Whether it has bulk copies, `wgmma` or accesses to peers, none of which a barrier ends.
    pub(crate) outruns_barriers: bool,
    /// Whether it waits for a word to change by reads that acquire nothing.
    pub(crate) polls_without_acquiring: bool,
    /// Whether `volatile` accesses and locks are checked too.
    pub(crate) strict: bool,
    /// For each site.
    pub(crate) roles: Vec<checker::Role>,
    /// Whether it has barriers or collectives.
    pub(crate) meets: bool,
    /// Whether it is for a GPU whose warps run in lockstep.
    pub(crate) lockstep: bool,
    /// For the profile: the row of each place.
    pub(crate) rows: SecondaryMap<Loc, Option<usize>>,
    /// Whether each place is an `ld.const`, which the IR does not tell from a global load, but a
    /// GPU does.
    pub(crate) reads_constant: SecondaryMap<Loc, bool>,
}

impl Program {
    pub(crate) fn new(
        kernel: &Kernel,
        texts: &[Arc<PtxText>],
        rows: SecondaryMap<Loc, Option<usize>>,
        config: &Config,
        simd: Simd,
    ) -> Self {
        let has = |test: fn(Op) -> bool| {
            kernel.body.blocks.values().flat_map(|block| &block.insts).any(|inst| test(inst.op))
        };
        let outruns_barriers = kernel.info.maps_ranks
            || has(|op| matches!(op, Op::Routine(routine) if routine.effects().touches_ranges));
        let has_one_way_barriers = has(|op| {
            matches!(
                op,
                Op::Atomic(Atomic::Mbarrier, _) | Op::Barrier { kind: Barrier::Arrive, .. }
            )
        });
        let orders = config.strict
            || has(|op| {
                let ordering = |access: ir::Access| {
                    access.order.is_strong()
                        && !matches!(access.order, Order::Volatile | Order::Relaxed)
                };
                matches!(op, Op::Fence(..) | Op::Note(Note::AsyncArrive))
                    || op.access().is_some_and(ordering)
            });
        let interest = |op| {
            let checker =
                if config.checks() { checker::interest(op, orders) } else { Interest::None };
            let profile = if config.profiles() { profile::interest(op) } else { Interest::None };
            let disorder = config.schedule.map_or(Interest::None, |_| disorder::interest(op));
            checker.max(profile).max(disorder)
        };
        // A site is an instruction or a terminator.
        let mut firsts = vec![0];
        for block in kernel.body.blocks.values() {
            firsts.push(firsts[firsts.len() - 1] + block.insts.len() as u32 + 1);
        }
        let mut reads_constant = SecondaryMap::new();
        let insts = kernel.body.blocks.values().flat_map(|block| &block.insts);
        for load in insts.filter(|inst| config.profiles() && matches!(inst.op, Op::Load(_))) {
            let place = frames(&kernel.info.locations, texts, load.loc, 0);
            reads_constant[load.loc] =
                place.first().is_some_and(|place| place.ptx.contains(".const"));
        }
        let mut program = Self {
            interpreter: Interpreter::for_observers(Arc::new(kernel.clone()), simd, &interest),
            texts: texts.to_vec(),
            firsts,
            orders,
            orders_warps: outruns_barriers || has_one_way_barriers,
            outruns_barriers,
            polls_without_acquiring: false,
            strict: config.strict,
            roles: checker::roles(&kernel.body),
            meets: has(|op| matches!(op, Op::Barrier { .. } | Op::Collective(_))),
            lockstep: kernel.info.target < 70,
            rows,
            reads_constant,
        };
        let acquires = |poll: &Inst| poll.op.access().is_some_and(|it| it.order.acquires());
        let all_acquire = program.polls().all(acquires);
        program.polls_without_acquiring = !all_acquire;
        program
    }

    /// The reads that loops wait on.
    pub(crate) fn polls(&self) -> impl Iterator<Item = &Inst> {
        let sites = (0..).zip(&self.roles).filter(|(_, role)| role.polls);
        sites.filter_map(|(site, _)| self.inst(site))
    }

    #[inline]
    pub(crate) fn kernel(&self) -> &Kernel {
        self.interpreter.kernel()
    }

    pub(crate) fn sites(&self) -> usize {
        self.firsts[self.firsts.len() - 1] as usize
    }

    #[inline]
    pub(crate) fn number(&self, site: Site) -> u32 {
        self.firsts[site.block.index()] + site.index as u32
    }

    fn site(&self, number: u32) -> Site {
        let block = self.firsts.partition_point(|&first| first <= number) - 1;
        Site { block: Block::new(block), index: (number - self.firsts[block]) as usize }
    }

    /// The instruction at a site, unless that is a terminator.
    pub(crate) fn inst(&self, number: u32) -> Option<&Inst> {
        let site = self.site(number);
        self.kernel().body.blocks[site.block].insts.get(site.index)
    }

    /// A site's PTX file and line. Copies of an inlined function share theirs.
    pub(crate) fn ptx_place(&self, number: u32) -> Option<(u32, u32)> {
        let place =
            self.kernel().info.locations.places.get(self.site(number).loc(self.kernel()))?;
        Some((place.ptx_file, place.ptx_line))
    }

    pub(crate) fn locations(&self, number: u32, side: usize) -> Vec<Location> {
        frames(
            &self.kernel().info.locations,
            &self.texts,
            self.site(number).loc(self.kernel()),
            side,
        )
    }

    /// Whether a thread at one site can later be at another.
    pub(crate) fn reaches(&self, from: u32, to: u32) -> bool {
        let from = self.site(from);
        let to = self.site(to);
        let blocks = &self.kernel().body.blocks;
        let mut seen = vec![false; blocks.len()];
        let mut next = Vec::from_iter(blocks[from.block].successors());
        while let Some(block) = next.pop() {
            if !std::mem::replace(&mut seen[block.index()], true) {
                next.extend(blocks[block].successors());
            }
        }
        seen[to.block.index()] || (from.block == to.block && from.index < to.index)
    }
}
