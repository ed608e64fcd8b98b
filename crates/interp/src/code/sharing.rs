//! Finds the values that all threads of a launch, or of a block, share. They are computed once, before any warp runs.

use softwarp_ir::{Inst, Kernel, Op, SecondaryMap, Space, Special, Value};

/// Who has the same value. Later variants are shared by fewer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    Launch,
    Block,
    #[default]
    Thread,
}

pub(super) fn analyse(kernel: &Kernel) -> SecondaryMap<Value, Sharing> {
    let mut sharing = SecondaryMap::new();
    for constant in
        kernel.body.values.all().filter(|&value| kernel.body.values.constant(value).is_some())
    {
        sharing[constant] = Sharing::Launch;
    }
    for inst in kernel.body.blocks.values().flat_map(|block| &block.insts) {
        let least = inst
            .args
            .iter()
            .map(|&arg| sharing[arg])
            .fold(of_operation(kernel, inst), Sharing::max);
        inst.results.iter().for_each(|&result| sharing[result] = least);
    }
    sharing
}

/// Only what cannot fault is shared, as it runs even if no thread reaches it.
fn of_operation(kernel: &Kernel, inst: &Inst) -> Sharing {
    match inst.op {
        Op::Special(Special::Thread(_) | Special::Lane | Special::Warp | Special::Clock) => {
            Sharing::Thread
        }
        Op::Special(Special::Block(_)) => Sharing::Block,
        Op::Load(access) if access.space == Space::Param => {
            let address = kernel.body.values.constant(inst.args[0]);
            let address =
                address.map(|base| u64::from((base as u32).wrapping_add_signed(access.offset)));
            let bytes = u64::from(access.bytes());
            let valid = address
                .is_some_and(|at| at % bytes == 0 && at + bytes <= kernel.info.param_size.into());
            if valid { Sharing::Launch } else { Sharing::Thread }
        }
        Op::Routine(_) => Sharing::Thread,
        op if op.is_pure() => Sharing::Launch,
        _ => Sharing::Thread,
    }
}
