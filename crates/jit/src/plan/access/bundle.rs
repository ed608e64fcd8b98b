//! Finds accesses that are best made together: those at nearby offsets from one address, as the
//! fields of a struct and the turns of an unrolled loop are.
//!
//! Such a *bundle* has one test of its range, and a gather of it loads up to 16 bytes at a time.
//! Loads move up to the first of them and stores down to the last, so nothing that may touch the
//! same memory can lie between.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use softwarp_ir::analysis::{Indexed, Shape};
use softwarp_ir::{Access, Inst, Op, Space, Value};

use super::{Offsets, Regular, RowCheck, Scattered, Strategy};
use crate::plan::Plan;
use crate::range::{MAX_ACCESS_BYTES, MAX_SCATTERED_STEP};

/// With this many bundles open, all are closed, so that the search takes linear time.
const MAX_OPEN: usize = 32;

/// The indices in their block of a bundle's accesses, in order.
pub type Members = SmallVec<[usize; 4]>;

/// A bundle that later accesses may join.
struct Open {
    members: Members,
    strategy: Strategy,
    /// That of its first member.
    access: Access,
    /// The offsets of the first byte that it touches, and of the one after the last.
    start: i64,
    end: i64,
}

/// The bundles of two or more among a block's instructions, given each access's strategy.
pub fn find(plan: &Plan, insts: &[Inst], strategy: impl Fn(usize) -> Strategy) -> Vec<Members> {
    let mut closed = Vec::new();
    // By address, and whether they load.
    let mut open: FxHashMap<(Value, bool), Open> = FxHashMap::default();
    for (index, inst) in insts.iter().enumerate().filter(|(_, inst)| !inst.op.is_pure()) {
        let (access, is_load) = match inst.op {
            Op::Load(access) if !access.order.is_strong() => (access, true),
            Op::Store(access) if !access.order.is_strong() => (access, false),
            _ => {
                closed.extend(open.drain().map(|(_, bundle)| bundle.members));
                continue;
            }
        };
        let key = (inst.args[0], is_load);
        let conflicts = |other: &(Value, bool), bundle: &mut Open| {
            *other != key && !(is_load && other.1) && may_alias(access.space, bundle.access.space)
        };
        if open.len() < MAX_OPEN {
            closed.extend(open.extract_if(conflicts).map(|(_, bundle)| bundle.members));
        } else {
            closed.extend(open.drain().map(|(_, bundle)| bundle.members));
        }

        let strategy = strategy(index);
        let limit = max_extent(plan, inst, strategy);
        let start = i64::from(access.offset);
        let end = start + i64::from(access.bytes());
        match open.get_mut(&key) {
            Some(bundle) if bundle.takes(access, strategy, limit) => {
                bundle.members.push(index);
                bundle.start = bundle.start.min(start);
                bundle.end = bundle.end.max(end);
            }
            _ => {
                let fresh = Open { members: smallvec![index], strategy, access, start, end };
                closed.extend(open.insert(key, fresh).map(|bundle| bundle.members));
            }
        }
    }
    closed.extend(open.into_values().map(|bundle| bundle.members));
    closed.retain(|members| members.len() > 1);
    closed
}

impl Open {
    fn takes(&self, access: Access, strategy: Strategy, max_extent: u64) -> bool {
        let start = i64::from(access.offset);
        let bytes = i64::from(access.bytes());
        let extent = self.end.max(start + bytes) - self.start.min(start);
        // One test of alignment must serve all.
        strategy == self.strategy
            && access == Access { offset: access.offset, ..self.access }
            && (start - self.start) % bytes == 0
            && extent as u64 <= max_extent
    }
}

fn may_alias(a: Space, b: Space) -> bool {
    a == b || a == Space::Generic || b == Space::Generic
}

/// The most bytes that a bundle with this access may span in one lane.
fn max_extent(plan: &Plan, inst: &Inst, strategy: Strategy) -> u64 {
    let is_global = |regular| {
        matches!(
            regular,
            Regular::Uniform(RowCheck::Global) | Regular::Rows { check: RowCheck::Global, .. }
        )
    };
    let is_inline = matches!(
        strategy,
        Strategy::Scattered(Scattered::Inline { offsets, .. }) if offsets != Offsets::Local
    );
    if matches!(inst.op, Op::Load(_)) {
        let suits = match strategy {
            Strategy::Regular(then) | Strategy::Speculated { then, .. } => is_global(then),
            Strategy::Nearby { .. } => true,
            _ => is_inline,
        };
        return if suits { MAX_ACCESS_BYTES } else { 0 };
    }

    // A bundle is stored lane by lane, and not instruction by instruction. That is the same only
    // if two lanes have all of their bytes in common, or none.
    let layout = plan.layout(inst.args[0]);
    let scale = match layout.shape {
        Shape::Indexed(Indexed { scale, .. }) => Some(scale),
        _ => None,
    };
    match layout.step().or(scale).map(i64::unsigned_abs) {
        Some(pitch) if is_inline && layout.bases() == 1 && pitch < MAX_SCATTERED_STEP => {
            pitch.min(MAX_ACCESS_BYTES)
        }
        _ => 0,
    }
}
