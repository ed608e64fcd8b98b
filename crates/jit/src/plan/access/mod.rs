//! Chooses a [`Strategy`] for each access, before anything is printed.
//!
//! Each strategy has a function here that gives it, or the [`Reason`] why it does not apply, and
//! [`Planner::choose`] tries them from the best. To add one: give it a variant, such a function, a
//! printer in `emit::memory`, its point in [`crate::range`], and a test.

mod bundle;
mod guess;
mod listing;
mod sample;
mod strategy;
#[cfg(test)]
mod tests;

pub use listing::listing;
pub use strategy::{
    GroupId, Offsets, PartialStore, Prefetch, Reason, Regular, RowCheck, Scattered, SharedGroup,
    Strategy, TextureStrategy, Walk, Window,
};

use super::Plan;
use crate::layout::ValueLayout;
use crate::range::{MAX_ROW_PITCH, MAX_SCATTERED_STEP, SHARED_GROUP};
use crate::run::{has_gather_handler, is_contended};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use softwarp_ir::analysis::{Indexed, Loop, Shape};
use softwarp_ir::{Access, Atomic, Block, Inst, Op, Routine, Space, TextureRead, Value};
use softwarp_machine::access::{ValidRange, local};
use softwarp_machine::texture::DirectTexture;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// An index is worth testing in 32 bits if its elements are smaller than this.
const MAX_INDEX_SCALE: i64 = 1 << 16;

/// A kernel has this many gathers by groups, and one more for each so many of its instructions.
/// They take LLVM three times as long as those by lanes.
const FREE_GATHERS: usize = 64;
const INSTRUCTIONS_FOR_A_GATHER: usize = 100;

/// The bytes of a line of the processor's caches.
pub const CACHE_LINE: u32 = 64;
/// Only so many of a kernel's accesses prefetch along their rows. More would only lengthen the
/// code.
const MAX_STREAMS: usize = 64;

type Reasons = SmallVec<[Reason; 2]>;

/// What was chosen for one access.
#[derive(Debug)]
pub struct Choice {
    pub strategy: Strategy,
    /// What has ruled out the better strategies.
    pub reasons: Reasons,
    /// The accesses that it makes, by their indices: itself, and the rest of its bundle.
    pub members: bundle::Members,
}

/// The choices for all of a kernel's accesses.
#[derive(Default)]
pub struct Accesses {
    /// By block and index.
    choices: BTreeMap<(Block, usize), Choice>,
    groups: Vec<SharedGroup>,
}

impl Accesses {
    pub fn new(plan: &Plan) -> Accesses {
        let blocks = &plan.function.blocks;
        let has_barrier =
            |&block: &Block| blocks[block].insts.iter().any(|inst| inst.op.is_barrier());
        let mut planner = Planner {
            plan,
            accesses: Accesses::default(),
            open_groups: FxHashMap::default(),
            barrier_blocks: blocks.keys().filter(has_barrier).collect(),
            global_accesses: 0,
        };
        for block in blocks.keys() {
            planner.block(block);
            planner.bundle(block);
        }
        planner.limit_gathers();
        planner.accesses
    }

    /// The choice for the instruction with this index, which must be an access.
    pub fn choice(&self, block: Block, index: usize) -> &Choice {
        &self.choices[&(block, index)]
    }

    /// The same, for any instruction.
    pub fn find(&self, block: Block, index: usize) -> Option<&Choice> {
        self.choices.get(&(block, index))
    }

    pub fn group(&self, GroupId(number): GroupId) -> &SharedGroup {
        &self.groups[number]
    }
}

fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// An access to choose for.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    block: Block,
    inst: &'a Inst,
    access: Access,
    address: Value,
    /// That of the address: its own, or one that the code will test for.
    layout: ValueLayout,
}

impl Candidate<'_> {
    fn is_load(self) -> bool {
        matches!(self.inst.op, Op::Load(_))
    }

    fn is_atomic(self) -> bool {
        matches!(self.inst.op, Op::Atomic(..))
    }

    /// Whether reading more than its bytes, also for idle lanes and in any order, will do.
    fn is_weak_load(self) -> bool {
        self.is_load() && !self.access.order.is_strong()
    }
}

struct Planner<'a> {
    plan: &'a Plan<'a>,
    accesses: Accesses,
    /// The groups that a later access may join, by address and range of offsets.
    open_groups: FxHashMap<(Value, i32), GroupId>,
    /// In order.
    barrier_blocks: Vec<Block>,
    /// How many accesses to global memory have come so far.
    global_accesses: usize,
}

impl Planner<'_> {
    fn block(&mut self, block: Block) {
        self.open_groups.clear();
        for (index, inst) in self.plan.function.blocks[block].insts.iter().enumerate() {
            if inst.op.yields() {
                self.open_groups.clear();
            }
            let mut reasons = Reasons::new();
            let strategy = match (inst.op, inst.op.access()) {
                (_, Some(access)) => {
                    let address = inst.args[0];
                    let layout = self.plan.layout(address);
                    self.choose(Candidate { block, inst, access, address, layout }, &mut reasons)
                }
                (Op::Routine(Routine::Texture(read)), _) => {
                    Strategy::Texture(self.texture(read, inst).unwrap_or_else(|reason| {
                        reasons.push(reason);
                        TextureStrategy::Routine
                    }))
                }
                _ => continue,
            };
            let members = smallvec![index];
            self.accesses.choices.insert((block, index), Choice { strategy, reasons, members });
        }
    }

    /// Gives each bundle of a block to its first load, or to its last store.
    fn bundle(&mut self, block: Block) {
        let insts = &self.plan.function.blocks[block].insts;
        let strategy = |index| self.accesses.choice(block, index).strategy;
        for members in bundle::find(self.plan, insts, strategy) {
            let is_load = matches!(insts[members[0]].op, Op::Load(_));
            let leader = members[if is_load { 0 } else { members.len() - 1 }];
            for &index in &members {
                let choice = self.accesses.choices.get_mut(&(block, index));
                let choice = choice.expect("a bundle has only accesses");
                if index == leader {
                    choice.members = members.clone();
                } else {
                    choice.strategy = Strategy::Bundled;
                }
            }
        }
    }

    /// Keeps the gathers by groups to the innermost loops, in a kernel that has very many.
    fn limit_gathers(&mut self) {
        // Deeper loops count as equals, so that each gather takes constant time.
        const MAX_DEPTH: usize = 8;
        let mut gathers = Vec::new();
        for (&(block, _), choice) in &mut self.accesses.choices {
            if let Strategy::Scattered(Scattered::Inline { walk: walk @ Walk::Groups, .. }) =
                &mut choice.strategy
            {
                gathers.push((self.plan.flow.loops_around(block).take(MAX_DEPTH).count(), walk));
            }
        }
        gathers.sort_by_key(|&(depth, _)| Reverse(depth));
        let allowed = FREE_GATHERS + self.plan.function.size() / INSTRUCTIONS_FOR_A_GATHER;
        for (_, walk) in gathers.into_iter().skip(allowed) {
            *walk = Walk::Lanes;
        }
    }

    fn choose(&mut self, candidate: Candidate, reasons: &mut Reasons) -> Strategy {
        self.global_accesses += usize::from(self.is_global(candidate));
        match self.regular(candidate) {
            Ok(regular) => return Strategy::Regular(regular),
            Err(reason) => reasons.push(reason),
        }
        let window = self.window(candidate);
        // At the edge of a clamped or wrapped index the test of a stride fails, and that is dear.
        // A load that can be nearby does better there.
        if let Some(strategy) = self.speculated(candidate, window.is_none()) {
            return strategy;
        }
        if let Some(window) = window {
            let is_in_loop = self.plan.flow.innermost(candidate.block).is_some();
            let otherwise = is_in_loop.then(|| self.scattered(candidate, &mut Reasons::new()));
            return Strategy::Nearby { window, otherwise };
        }
        if self.plan.irregularity.is_erratic(candidate.address) {
            reasons.push(Reason::Erratic);
        } else if reasons[..] == [Reason::NoStride] && self.may_be_nearby(candidate) {
            reasons.push(Reason::FarApart);
        }
        Strategy::Scattered(self.scattered(candidate, reasons))
    }

    fn regular(&mut self, candidate: Candidate) -> Result<Regular, Reason> {
        require(!candidate.is_atomic(), Reason::Atomic)?;
        let Candidate { access, address, layout, .. } = candidate;
        match access.space {
            Space::Param => {
                let base = self.plan.constant(address).ok_or(Reason::IrregularParam)?;
                let offset = (base as u32).wrapping_add_signed(access.offset);
                let params = ValidRange::of_size(self.plan.kernel.info.param_size.into());
                let is_valid = candidate.is_load() && params.admits(offset.into(), access.bytes());
                require(is_valid, Reason::IrregularParam)?;
                Ok(Regular::Param { offset })
            }
            Space::Local => {
                require(layout.shape.is_uniform(), Reason::VaryingLocal)?;
                require(u32::from(access.size) >= local::WORD_BYTES, Reason::NarrowLocal)?;
                Ok(Regular::Local {
                    proven: self.is_within(candidate, self.plan.kernel.local_size),
                })
            }
            Space::Shared => {
                let step = row_step(candidate)?;
                // A group tests the alignment of its address alone.
                require(access.offset % access.bytes() as i32 == 0, Reason::MisalignedOffset)?;
                let group = self.join_group(candidate, step);
                Ok(self.rows(candidate, step, RowCheck::Shared(group)))
            }
            Space::Global | Space::Generic => {
                let step = row_step(candidate)?;
                require(self.is_global(candidate), Reason::ProbablyNotGlobal)?;
                Ok(self.rows(candidate, step, RowCheck::Global))
            }
        }
    }

    fn rows(&self, candidate: Candidate, step: u32, check: RowCheck) -> Regular {
        if step == 0 {
            return Regular::Uniform(check);
        }
        let is_global = check == RowCheck::Global;
        let Access { size, count, .. } = candidate.access;
        let partial = (!candidate.is_load()).then(|| {
            if count == 1 && !is_global {
                PartialStore::Blended
            } else if count == 1 && size >= self.plan.target.min_masked_store_size {
                PartialStore::Masked
            } else {
                PartialStore::Scattered(self.scattered(candidate, &mut Reasons::new()))
            }
        });
        let prefetch = if is_global { self.prefetch(candidate) } else { None };
        Regular::Rows { step, check, prefetch, partial }
    }

    /// Adds a shared access to the open group for its address and offset, or to a new one.
    fn join_group(&mut self, candidate: Candidate, step: u32) -> GroupId {
        let Candidate { inst, access, address, layout, .. } = candidate;
        let start = i64::from(access.offset);
        let end = start + i64::from(layout.row_span(step, access.bytes()));
        let proven = self.is_in_shared_memory(candidate);

        let fresh = GroupId(self.accesses.groups.len());
        // What is tested under a speculated shape holds for that one access.
        let id = if layout == self.plan.layout(address) {
            let key = (address, access.offset.div_euclid(SHARED_GROUP));
            *self.open_groups.entry(key).or_insert(fresh)
        } else {
            fresh
        };
        if id == fresh {
            let members = Vec::new();
            let group = SharedGroup { address, members, start, end, alignment: 1, proven };
            self.accesses.groups.push(group);
        }
        let group = &mut self.accesses.groups[id.0];
        group.members.push((inst.op, inst.loc));
        group.start = group.start.min(start);
        group.end = group.end.max(end);
        group.alignment = group.alignment.max(access.bytes());
        group.proven &= proven;
        id
    }

    fn prefetch(&self, candidate: Candidate) -> Option<Prefetch> {
        let plan = self.plan;
        let Some(around) = plan.flow.innermost(candidate.block) else {
            if guess::leaps_with_block(plan, candidate.address) {
                return Some(Prefetch::RepeatStep);
            }
            return self.prefetch_along_row(candidate);
        };
        let moves = plan.defining_block[candidate.address].is_some_and(|at| around.contains(at));
        if !moves {
            None
        } else if self.has_barrier(around) {
            // The warps take turns within the loop, so the next one has no time to profit.
            Some(Prefetch::RepeatStep)
        } else {
            candidate.layout.is_one_row().then_some(Prefetch::NextWarp)
        }
    }

    /// The prefetch for a dense access outside loops, if that is to global memory.
    fn prefetch_along_row(&self, candidate: Candidate) -> Option<Prefetch> {
        let is_in_loop = self.plan.flow.innermost(candidate.block).is_some();
        let is_early = self.global_accesses <= MAX_STREAMS;
        (self.is_global(candidate) && is_early && !is_in_loop).then_some(Prefetch::AlongRow)
    }

    fn has_barrier(&self, around: Loop) -> bool {
        let first = self.barrier_blocks.partition_point(|&block| block < around.header);
        self.barrier_blocks.get(first).is_some_and(|&block| around.contains(block))
    }

    fn speculated(&mut self, candidate: Candidate, past_edges: bool) -> Option<Strategy> {
        let likely = guess::likely_shape(self.plan, candidate.address, past_edges);
        let shape = likely.or_else(|| self.hoped_for_shape(candidate))?;
        let layout = ValueLayout { shape, ..candidate.layout };
        let then = self.regular(Candidate { layout, ..candidate }).ok()?;
        let is_doubtful = likely.is_none() || self.plan.irregularity.is_erratic(candidate.address);
        let otherwise = is_doubtful.then(|| self.scattered(candidate, &mut Reasons::new()));
        Some(Strategy::Speculated { shape, then, otherwise })
    }

    /// Consecutive elements, for a global store whose index is computed in a way that no guess can
    /// follow. Most are written to coalesce, and the test costs little beside a scatter.
    fn hoped_for_shape(&self, candidate: Candidate) -> Option<Shape> {
        let Shape::Indexed(indexed @ Indexed { stride: None, scale, .. }) = candidate.layout.shape
        else {
            return None;
        };
        let is_worth_a_test = matches!(candidate.inst.op, Op::Store(_))
            && self.is_global(candidate)
            && candidate.layout.is_one_row()
            && scale == candidate.access.bytes().into()
            && !self.plan.irregularity.is_erratic(candidate.address);
        is_worth_a_test.then_some(Shape::Indexed(Indexed { stride: Some(1), ..indexed }))
    }

    /// Whether an access is of a kind that windows serve.
    fn may_be_nearby(&self, candidate: Candidate) -> bool {
        // A window of four lanes takes more instructions than their four loads.
        self.plan.target.has_variable_permute
            && self.plan.target.register_bytes > 16
            && candidate.is_weak_load()
            && candidate.access.size <= 4
            && (candidate.access.space == Space::Shared || self.is_global(candidate))
    }

    fn window(&self, candidate: Candidate) -> Option<Window> {
        if !self.may_be_nearby(candidate) {
            return None;
        }
        let Candidate { access, address, layout, .. } = candidate;
        let lanes = (self.plan.target.register_bytes / 4).min(layout.row);
        let register_span = u64::from(lanes) * u64::from(access.size);
        // The bytes that the lanes' distances from each other are multiples of.
        let unit = match layout.shape {
            Shape::Indexed(Indexed { stride: None, scale, .. }) => u64::try_from(scale).ok()?,
            _ => access.bytes().into(),
        };
        if !unit.is_power_of_two() || !(access.bytes().into()..register_span).contains(&unit) {
            return None;
        }
        let spread = sample::likely_spread(self.plan, address, lanes as usize, 2 * register_span)?;

        // Permuting two registers of 16 words costs no more than permuting one.
        let needed = spread.below + spread.above;
        let registers = if lanes < 16 && needed < register_span { 1 } else { 2 };
        // If lanes also go down from the first, leave as much room below as above.
        let spare = (u64::from(registers) * register_span - needed).saturating_sub(unit);
        let lead = if spread.below == 0 { 0 } else { (spread.below + spare / 2) / unit * unit };
        let proven = access.space == Space::Shared && self.is_in_shared_memory(candidate);
        let prefetch = self.prefetch_along_row(candidate);
        Some(Window { lanes, registers, lead: lead as u32, proven, prefetch })
    }

    fn scattered(&self, candidate: Candidate, reasons: &mut Reasons) -> Scattered {
        let op = candidate.inst.op;
        let result = candidate.inst.results.first().map(|&result| self.plan.shape(result));
        // The loops give a value for each lane, where a load from one address needs just one.
        let has_loop = match op {
            Op::Load(_) if result != Some(Shape::Varying) => false,
            Op::Atomic(Atomic::Integer(_) | Atomic::FAdd, access) => {
                access.space == Space::Shared && access.size >= 4
            }
            Op::Atomic(..) => false,
            _ => !candidate.access.is_indivisible(),
        };
        if let Some(offsets) = self.offsets(candidate).filter(|_| has_loop) {
            return Scattered::Inline { offsets, walk: self.walk(candidate, offsets) };
        }
        if is_contended(op, candidate.layout.shape) {
            reasons.push(Reason::Contended);
            Scattered::General
        } else if has_gather_handler(op, result, self.plan.target) {
            Scattered::Handler
        } else {
            reasons.push(Reason::NoHandler);
            Scattered::General
        }
    }

    fn walk(&self, candidate: Candidate, offsets: Offsets) -> Walk {
        let plan = self.plan;
        // Beyond a guard and within a loop, it is the loop that decides how many lanes there are.
        let guard = plan.irregularity.guard(candidate.block);
        let innermost = |block| plan.flow.innermost(block);
        let is_sparse = guard.is_some_and(|guard| innermost(guard) == innermost(candidate.block));
        // Only groups can load several of a lane's words at once.
        let is_one_word = candidate.access.bytes() <= 4 || offsets == Offsets::Local;
        if candidate.is_weak_load() && !(is_sparse && is_one_word) {
            Walk::Groups
        } else {
            Walk::Lanes
        }
    }

    fn offsets(&self, candidate: Candidate) -> Option<Offsets> {
        match candidate.access.space {
            Space::Shared => {
                return Some(Offsets::Shared { proven: self.is_in_shared_memory(candidate) });
            }
            Space::Local => return Some(Offsets::Local),
            _ if !self.is_global(candidate) => return None,
            _ => {}
        }
        // With whole accesses from lane to lane, only the bases need a test of alignment.
        let is_whole = |distance: i64| distance % i64::from(candidate.access.bytes()) == 0;
        Some(match (candidate.layout.shape, candidate.layout.step()) {
            (_, Some(step)) if (0..MAX_SCATTERED_STEP as i64).contains(&step) && is_whole(step) => {
                let is_dense = step <= CACHE_LINE.into() && candidate.layout.is_one_row();
                let prefetch = self.prefetch_along_row(candidate).filter(|_| is_dense);
                Offsets::Strided { step: step as u32, prefetch }
            }
            (Shape::Indexed(Indexed { stride: None, signed, scale, .. }), _)
                if (1..MAX_INDEX_SCALE).contains(&scale) && is_whole(scale) =>
            {
                Offsets::Indexed { signed, scale: scale as u32 }
            }
            _ => Offsets::Wide,
        })
    }

    fn texture(&self, read: TextureRead, inst: &Inst) -> Result<TextureStrategy, Reason> {
        let plan = self.plan;
        require(DirectTexture::suits(read), Reason::TextureForm)?;
        require(plan.shape(inst.args[0]).is_uniform(), Reason::VaryingHandle)?;
        let channels = inst.results.iter().filter(|&&result| plan.used[result]).count();
        Ok(if read.integer && channels > 2 {
            TextureStrategy::WholeTexels
        } else {
            TextureStrategy::Channels
        })
    }

    fn is_global(&self, candidate: Candidate) -> bool {
        self.plan.is_global(candidate.access.space, candidate.address)
    }

    /// Whether the bounds of a 32-bit address put the access within the first `size` bytes.
    fn is_within(&self, candidate: Candidate, size: u32) -> bool {
        let bound = self.plan.bound(candidate.address);
        let offset = i64::from(candidate.access.offset);
        let range = ValidRange::of_size(size.into());
        let covers =
            |base: i64| range.covers((base + offset) as u64, candidate.access.bytes().into());
        covers(bound.low) && covers(bound.high)
    }

    /// Whether they put it within static shared memory, and aligned.
    fn is_in_shared_memory(&self, candidate: Candidate) -> bool {
        let Candidate { access, address, .. } = candidate;
        self.plan.bound(address).is_aligned(access.offset, access.bytes())
            && self.is_within(candidate, self.plan.kernel.info.shared_size)
    }
}

/// The bytes from lane to lane, if whole rows can be moved; 0 if each row has one address.
fn row_step(candidate: Candidate) -> Result<u32, Reason> {
    let Candidate { access, layout, .. } = candidate;
    require(!access.is_indivisible(), Reason::Indivisible)?;
    if layout.shape.is_row_uniform() {
        require(candidate.is_load() || !layout.shape.has_rows(), Reason::StoreForEachRow)?;
        return Ok(0);
    }
    let step = layout.step().ok_or(Reason::NoStride)?;
    require(access.count <= MAX_ROW_PITCH, Reason::TooManyElements)?;
    // A load may read what lies between its elements, but a store must leave that alone.
    let bytes = i64::from(access.bytes());
    let longest = if candidate.is_load() { i64::from(MAX_ROW_PITCH * access.size) } else { bytes };
    require((bytes..=longest).contains(&step) && step % bytes == 0, Reason::AwkwardStep(step))?;
    Ok(step as u32)
}
