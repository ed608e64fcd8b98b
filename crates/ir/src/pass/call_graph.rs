//! What the call graph says: which functions recurse, which are too large to inline, and how much
//! local memory their frames take.

use super::components::components;
use crate::{EntityRef, FuncId, Function, Op, PrimaryMap, SecondaryMap};

/// Inlining stops short of making a kernel larger than this, or than a few times its program.
const INLINED_SIZE: u64 = 200_000;

pub(super) type Functions = PrimaryMap<FuncId, Function>;

fn callees(function: &Function) -> impl Iterator<Item = FuncId> + '_ {
    function.insts().filter_map(|inst| match inst.op {
        Op::Call(callee) => Some(callee),
        _ => None,
    })
}

pub(super) fn allocates(function: &Function) -> bool {
    function.insts().any(|inst| matches!(inst.op, Op::Alloca(_)))
}

/// What the call graph says of one function.
#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    /// The cycle of calls that it lies on.
    pub cycle: Option<usize>,
    /// Whether it has one copy for all its callers.
    pub shared: bool,
}

/// What the call graph says of the whole program.
pub(super) struct CallGraph {
    pub plans: SecondaryMap<FuncId, Plan>,
    /// The local memory of the deepest chain of calls that does not recurse.
    pub local_size: u64,
    pub uses_stack: bool,
}

pub(super) fn study_calls(functions: &Functions, entry: FuncId) -> CallGraph {
    // Callees come before their callers.
    let groups = components(functions.len(), [entry.index()], |id| {
        callees(&functions[FuncId::new(id)]).map(FuncId::index)
    });
    let mut plans: SecondaryMap<FuncId, Plan> = SecondaryMap::new();
    let mut depth: SecondaryMap<FuncId, u64> = SecondaryMap::new();
    let mut uses_stack = false;
    let mut bottom_up = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        for id in group.iter().map(|&id| FuncId::new(id)) {
            let function = &functions[id];
            let recursive = group.len() > 1 || callees(function).any(|callee| callee == id);
            plans[id] = Plan { cycle: recursive.then_some(number), shared: recursive };
            uses_stack |= recursive || allocates(function);
            bottom_up.push(id);

            // A callee's frame may have to skip bytes to be aligned.
            let frame = &function.frame;
            let padding = if id == entry || frame.size == 0 { 0 } else { frame.align.max(8) };
            let deepest = callees(function).map(|callee| depth[callee]).fold(0, u64::max);
            depth[id] = u64::from(frame.size).next_multiple_of(8) + u64::from(padding) + deepest;
        }
    }
    limit_inlining(functions, entry, &bottom_up, &mut plans);
    CallGraph { plans, local_size: depth[entry], uses_stack }
}

/// Shares ever smaller functions that have several callers, until the kernel is small enough.
fn limit_inlining(
    functions: &Functions,
    entry: FuncId,
    bottom_up: &[FuncId],
    plans: &mut SecondaryMap<FuncId, Plan>,
) {
    let mut call_sites: SecondaryMap<FuncId, u32> = SecondaryMap::new();
    let mut program_size = 0;
    for &id in bottom_up {
        program_size += functions[id].size() as u64;
        for callee in callees(&functions[id]) {
            call_sites[callee] += 1;
        }
    }
    let mut max_inlined = INLINED_SIZE;
    loop {
        // The size of each function with its callees inlined, and of all copies together.
        let mut size: SecondaryMap<FuncId, u64> = SecondaryMap::new();
        let mut total = 0_u64;
        for &id in bottom_up {
            let inlined = callees(&functions[id])
                .filter(|&callee| !plans[callee].shared)
                .map(|callee| size[callee]);
            size[id] = inlined.fold(functions[id].size() as u64, u64::saturating_add);
            plans[id].shared |= call_sites[id] > 1 && size[id] > max_inlined;
            if plans[id].shared || id == entry {
                total = total.saturating_add(size[id]);
            }
        }
        if total <= INLINED_SIZE.max(4 * program_size) || max_inlined == 0 {
            return;
        }
        max_inlined /= 4;
    }
}
