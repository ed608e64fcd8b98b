//! Finds the values that all threads of a launch, or of a CTA, share. They are computed once,
//! before any warp runs.

use softwarp_ir::{Access, Inst, Kernel, Op, SecondaryMap, Space, Special, Value};

/// Who has the same value. Later variants are shared by fewer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    Launch,
    Cta,
    #[default]
    Thread,
}

pub(super) fn analyse(kernel: &Kernel) -> SecondaryMap<Value, Sharing> {
    let values = &kernel.body.values;
    let mut sharing = SecondaryMap::new();
    for constant in values.all().filter(|&value| values.constant(value).is_some()) {
        sharing[constant] = Sharing::Launch;
    }
    // Definitions come before uses, and a block's parameters are each thread's own.
    for inst in kernel.body.blocks.values().flat_map(|block| &block.insts) {
        let operands = inst.args.iter().map(|&arg| sharing[arg]);
        let narrowest = operands.fold(of_operation(kernel, inst), Sharing::max);
        for &result in &inst.results {
            sharing[result] = narrowest;
        }
    }
    sharing
}

/// Only what cannot fault is shared, as it runs even if no thread reaches it.
fn of_operation(kernel: &Kernel, inst: &Inst) -> Sharing {
    match inst.op {
        Op::Special(Special::Thread(_) | Special::Lane | Special::Warp | Special::Clock) => {
            Sharing::Thread
        }
        Op::Special(Special::Block(_) | Special::ClusterRank) => Sharing::Cta,
        Op::Load(access) if reads_a_parameter(kernel, access, inst.args[0]) => Sharing::Launch,
        Op::Routine(_) => Sharing::Thread,
        op if op.is_pure() => Sharing::Launch,
        _ => Sharing::Thread,
    }
}

/// Whether a load is at a constant, aligned address within the parameters.
fn reads_a_parameter(kernel: &Kernel, access: Access, address: Value) -> bool {
    let Some(base) = kernel.body.values.constant(address) else { return false };
    let start = u64::from((base as u32).wrapping_add_signed(access.offset));
    let bytes = u64::from(access.bytes());
    access.space == Space::Param
        && start.is_multiple_of(bytes)
        && start + bytes <= kernel.info.param_size.into()
}
