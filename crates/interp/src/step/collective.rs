//! Collectives: at once when all members run the instruction together, else when the last of them
//! has come.

use softwarp_ir::{Collective, Op, Type};
use softwarp_machine::collective::{evaluate, groups};
use softwarp_machine::{FULL, Lanes, Level, Mask, WARP, each};

use crate::code::{Inst, Pc};
use crate::run::{Core, Path, Wait};
use crate::vector::{Action, Handler, Vectors, compile};

pub(super) fn choose(op: Collective, level: Level) -> Handler {
    if op == Collective::Shuffle {
        compile::<Together<true>>(level)
    } else {
        compile::<Together<false>>(level)
    }
}

struct Together<const SHUFFLE: bool>;

impl<const SHUFFLE: bool> Action for Together<SHUFFLE> {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, pc: Pc) -> Pc {
        let mask = core.mask;
        let operands = inst.args.map(|slot| core.registers.lanes(slot));
        let members = operands[0].b32();
        let absent = core.live() & !mask;
        if absent != 0 && V::mask(|lane| members[lane] & absent != 0) & mask != 0 {
            return core.wait(pc, Wait::Collective);
        }
        // A shuffle among the whole warp is one permutation.
        if SHUFFLE && mask == FULL && V::mask(|lane| members[lane] == FULL) == FULL {
            let values = operands[1].b32();
            let sources = operands[2].b32();
            core.set::<V, u32>(inst, each(|lane| values[sources[lane] as usize % WARP]));
            return pc + 1;
        }
        let (op, ty) = form(core, pc);
        if op != Collective::Sync {
            core.set::<V, u32>(inst, *evaluate(op, ty, mask, &operands).b32());
        } else if let Some(observer) = &mut core.state.observer {
            for (group, _) in groups(members, mask) {
                observer.synchronised(core.warp.number, group);
            }
        }
        pc + 1
    }
}

/// The operation at `pc`, and the type of the value that it takes. Lanes meet if these are equal.
fn form(core: &Core<'_>, pc: Pc) -> (Collective, Type) {
    let source = core.code.source(pc);
    let Op::Collective(op) = source.op else { unreachable!("{:?} is no collective", source.op) };
    let values = &core.code.kernel.body.values;
    (op, source.args.get(1).map_or(Type::B32, |&value| values.ty(value)))
}

/// Completes the collectives whose members all wait, perhaps at different instructions, and makes
/// those lanes ready.
pub(crate) fn meet(core: &mut Core<'_>) {
    let mut waiting: Vec<Path> = core.paths().waiting_for(Wait::Collective).collect();
    while let Some(first) = waiting.first() {
        let wanted = form(core, first.pc);
        let (alike, others): (Vec<Path>, Vec<Path>) =
            waiting.iter().partition(|path| form(core, path.pc) == wanted);
        meet_alike(core, wanted, &alike);
        waiting = others;
    }
}

/// As [`meet`], for paths at instructions of one form.
fn meet_alike(core: &mut Core<'_>, (op, ty): (Collective, Type), paths: &[Path]) {
    // Each lane brings the operands of its own instruction.
    let mut operands = [Lanes::ZERO; 3];
    let mut here: Mask = 0;
    for path in paths {
        let slots = core.code.insts[path.pc].args;
        for ((operand, slot), ty) in operands.iter_mut().zip(slots).zip([Type::B32, ty, Type::B32])
        {
            operand.blend(ty, path.mask, core.registers.lanes(slot));
        }
        here |= path.mask;
    }

    for (group, named) in groups(operands[0].b32(), here) {
        let missing = named & core.live() & !group;
        if missing != 0 {
            continue;
        }
        if op == Collective::Sync {
            core.tell(|observer, warp| observer.synchronised(warp, group));
        } else {
            let result = evaluate(op, ty, group, &operands.each_ref());
            for path in paths {
                let slot = core.code.insts[path.pc].result;
                core.registers.set_lanes(slot, Type::B32, path.mask & group, &result);
            }
        }
        core.paths_mut().release(group, 1);
    }
}
