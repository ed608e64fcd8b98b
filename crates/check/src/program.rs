//! A kernel that is ready to be watched: its instructions numbered, and their places.

use std::sync::Arc;

use softwarp_interp::{Interest, Interpreter, Site};
use softwarp_ir::{
    self as ir, Atomic, Barrier, Block, EntityRef, Inst, Kernel, Loc, Locations, Note, Op, Order,
    SecondaryMap,
};
use softwarp_machine::Simd;

use crate::sources::shortened;
use crate::{Config, Location, checker, disorder, profile};

/// Bounds a chain of inlined calls, which the PTX could make circular.
const MAX_INLINE_DEPTH: usize = 256;

/// The text of a PTX module, for findings and profiles to quote.
pub struct PtxText {
    name: String,
    text: String,
    starts: Vec<usize>,
}

impl PtxText {
    /// Keeps a copy of a module's text.
    pub fn new(name: &str, text: &str) -> Self {
        let starts =
            std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.to_owned(), text: text.to_owned(), starts }
    }

    fn line(&self, line: u32) -> Option<String> {
        let index = line.checked_sub(1)? as usize;
        let start = *self.starts.get(index)?;
        let end = self.starts.get(index + 1).map_or(self.text.len(), |&end| end);
        let text = &self.text[start..end];
        Some(shortened(text.trim()).split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// The frames of a place, innermost first, through the calls that nvcc inlined and those that we
/// did. A frame with no source is a line of the PTX.
pub(crate) fn frames(
    locations: &Locations,
    texts: &[Arc<PtxText>],
    loc: Loc,
    side: usize,
) -> Vec<Location> {
    let places = std::iter::successors(Some(loc), |&inner| Some(locations.copies[inner]?.call));
    let mut frames: Vec<_> =
        places.flat_map(|loc| frames_in_function(locations, texts, loc, side)).collect();
    // Beside a line of source, the instruction itself says more than a `call` would.
    if let [innermost, callers @ ..] = &mut frames[..] {
        for caller in callers.iter_mut().filter(|caller| caller.has_source()) {
            caller.ptx_file.clone_from(&innermost.ptx_file);
            caller.ptx_line = innermost.ptx_line;
            caller.ptx.clone_from(&innermost.ptx);
        }
    }
    frames
}

fn frames_in_function(
    locations: &Locations,
    texts: &[Arc<PtxText>],
    loc: Loc,
    side: usize,
) -> Vec<Location> {
    let Some(place) = locations.places.get(loc) else { return Vec::new() };
    let name = |file: u32| locations.files.get(file as usize).cloned().unwrap_or_default();
    let ptx_file = name(place.ptx_file);
    let ptx_line = place.ptx_line;
    // Linked modules can share a name, and then it is not known whose line this is.
    let mut namesakes = texts.iter().filter(|text| text.name == ptx_file);
    let ptx = namesakes
        .next()
        .filter(|_| namesakes.next().is_none())
        .and_then(|text| text.line(ptx_line))
        .unwrap_or_default();
    let bare = Location {
        file: ptx_file.clone(),
        line: ptx_line,
        column: 0,
        ptx_file,
        ptx_line,
        ptx,
        side,
    };
    let source = |index: Option<u32>| locations.sources.get(index? as usize);
    let chain = std::iter::successors(source(place.source), |inner| source(inner.inlined_at))
        .take(MAX_INLINE_DEPTH);
    let frames: Vec<_> = chain
        .map(|at| Location {
            file: name(at.file),
            line: at.line,
            column: at.column,
            ..bare.clone()
        })
        .collect();
    if frames.is_empty() { vec![bare] } else { frames }
}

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
