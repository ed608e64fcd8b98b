//! Which operands of products have been widened, and where they are.
//!
//! No other warp runs within a segment, so what has been widened there stays. Nor does shared
//! memory change there, but by the segment's own instructions.

use std::ops::Range;

use rustc_hash::FxHashMap;
use softwarp_ir::{Block, Element, Inst, Major, Op, Routine, Value, Values, WarpgroupProduct};
use softwarp_machine::routine::dense::{self, A_GROUP};
use softwarp_machine::routine::steps::Side;

use crate::plan::Plan;
use crate::plan::tensor::runs_in_frame;

/// When widened operands take more units than this, they are all forgotten. It is 64 kB.
const MAX_UNITS: usize = 512;
/// The tiles along K of a dense `wgmma`.
const WARPGROUP_TILES: usize = 2;

/// A or B. Two that are equal widen to the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Factor {
    pub side: Side,
    pub element: Element,
    pub source: Source,
    /// The room that it takes.
    pub units: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Registers(Values),
    /// `writes` counts the segment's earlier instructions that may have changed shared memory.
    Shared {
        descriptor: Value,
        major: Major,
        writes: usize,
    },
}

/// A and B, if the instruction is a product that is made of separate steps.
fn factors(inst: &Inst, writes: usize) -> Option<[Factor; 2]> {
    let args = &inst.args;
    let in_shared = |descriptor, major| Source::Shared { descriptor, major, writes };
    let (elements, sources, tiles, panels) = match inst.op {
        Op::Routine(Routine::MatrixProduct(form)) => {
            let [a_count, b_count, ..] = form.registers();
            let (a, b) = args[..a_count + b_count].split_at(a_count);
            ([form.a, form.b], [a, b].map(|it| Source::Registers(it.into())), b_count, 1)
        }
        Op::Routine(Routine::WarpgroupProduct(form))
            if dense::computes_for_warpgroup(form) && !form.negate =>
        {
            let a = match form.a_major {
                Some(major) => in_shared(args[2], major),
                None => Source::Registers(args[2..][..WarpgroupProduct::A_REGISTERS].into()),
            };
            let b = in_shared(args[0], form.b_major);
            ([form.a, form.b], [a, b], WARPGROUP_TILES, usize::from(form.n / 8))
        }
        _ => return None,
    };
    let groups = tiles * elements[1].packed();
    let [a, b] = sources;
    Some([
        Factor { side: Side::A, element: elements[0], source: a, units: A_GROUP * groups },
        Factor { side: Side::B, element: elements[1], source: b, units: panels * groups },
    ])
}

/// Whether an operation may change shared memory, or hand the warp to the interpreter.
fn may_write_shared(op: Op) -> bool {
    match op {
        Op::Routine(Routine::MatrixProduct(_) | Routine::WarpgroupProduct(_)) => false,
        Op::Routine(Routine::LoadTiles(..)) | Op::Load(_) | Op::Fence(..) => false,
        _ => !op.is_pure(),
    }
}

/// A result of `ldmatrix` that is never loaded, but widened straight from shared memory.
#[derive(Clone, Copy)]
pub struct DeferredTile {
    /// The result whose slot has the addresses of all the instruction's rows.
    pub holder: Value,
    /// Which of its tiles this is.
    pub number: u32,
    pub major: Major,
}

/// The tiles of each `ldmatrix` in a segment that serves only as B, before memory can change.
fn deferred_tiles(plan: &Plan, segment: &[Inst]) -> FxHashMap<Value, DeferredTile> {
    let mut deferred = FxHashMap::default();
    for stretch in segment.split(|inst| may_write_shared(inst.op)) {
        // For each register: its uses as B, and whether all of those are on 16 bits.
        let mut uses: FxHashMap<Value, (u32, bool)> = FxHashMap::default();
        for inst in stretch.iter().filter(|inst| runs_in_frame(inst.op)) {
            let Op::Routine(Routine::MatrixProduct(form)) = inst.op else { continue };
            let [a_count, b_count, ..] = form.registers();
            for &register in &inst.args[a_count..][..b_count] {
                let (count, on_halves) = uses.entry(register).or_insert((0, true));
                *count += 1;
                *on_halves &= form.b.bits() == 16;
            }
        }
        for inst in stretch {
            let Op::Routine(Routine::LoadTiles(tiles, _)) = inst.op else { continue };
            let is_only_b = |result: &Value| {
                let (count, on_halves) = uses.get(result).copied().unwrap_or((0, true));
                count == plan.tensors.uses[*result] && (on_halves || !tiles.transposed)
            };
            if inst.results.iter().all(is_only_b) {
                let major = if tiles.transposed { Major::Mn } else { Major::K };
                for (number, &result) in (0..).zip(&inst.results) {
                    deferred
                        .insert(result, DeferredTile { holder: inst.results[0], number, major });
                }
            }
        }
    }
    deferred
}

/// The room, in one segment.
pub struct Room {
    /// The factors of each product, by its index in the block.
    products: FxHashMap<usize, [Factor; 2]>,
    /// For each factor, the index of the last product with it.
    last_uses: FxHashMap<Factor, usize>,
    deferred: FxHashMap<Value, DeferredTile>,
    /// The factors that have been widened, each with its units, from the lowest.
    widened: Vec<(Factor, Range<usize>)>,
}

impl Room {
    /// For the rest of a segment, from the instruction with the index `first` in a block.
    pub fn new(plan: &Plan, block: Block, first: usize) -> Room {
        let rest = &plan.function.blocks[block].insts[first..];
        let segment = &rest[..rest.iter().take_while(|inst| !inst.op.yields()).count()];
        let mut products = FxHashMap::default();
        let mut last_uses = FxHashMap::default();
        let mut writes = 0;
        for (index, inst) in (first..).zip(segment) {
            writes += usize::from(may_write_shared(inst.op));
            if let Some(factors) = factors(inst, writes) {
                last_uses.extend(factors.iter().map(|factor| (factor.clone(), index)));
                products.insert(index, factors);
            }
        }
        // Any other warp may lack rows, or go to the interpreter with its registers.
        let has_all_lanes = plan.all_alive(block) && plan.is_whole(block);
        let deferred = deferred_tiles(plan, if has_all_lanes { segment } else { &[] });
        Room { products, last_uses, deferred, widened: Vec::new() }
    }

    pub fn deferred(&self, register: Value) -> Option<DeferredTile> {
        self.deferred.get(&register).copied()
    }

    /// The factors of the instruction with this index, if it is made of separate steps.
    pub fn factors(&self, index: usize) -> Option<[Factor; 2]> {
        self.products.get(&index).cloned()
    }

    pub fn find(&self, factor: &Factor) -> Option<Range<usize>> {
        self.widened.iter().find(|(known, _)| known == factor).map(|(_, units)| units.clone())
    }

    fn end(&self) -> usize {
        self.widened.last().map_or(0, |(_, units)| units.end)
    }

    pub fn is_full(&self) -> bool {
        self.end() > MAX_UNITS
    }

    pub fn clear(&mut self) {
        self.widened.clear();
    }

    /// Finds units for a factor: those of one that no instruction from `horizon` on needs, as they
    /// are likely still in the processor's cache, or else new ones.
    pub fn add(&mut self, factor: &Factor, horizon: usize) -> Range<usize> {
        for (old, units) in &mut self.widened {
            if old.units == factor.units && self.last_uses[old] < horizon {
                *old = factor.clone();
                return units.clone();
            }
        }
        let units = self.end()..self.end() + factor.units;
        self.widened.push((factor.clone(), units.clone()));
        units
    }
}
