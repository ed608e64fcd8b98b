//! Collectives: at once when all members run the instruction together, else when the last of them has come.

use softwarp_ir::{Collective, Op, Type, eval};
use softwarp_machine::{FULL, Lanes, Mask, WARP, lanes_of};

use crate::code::{Inst, Pc};
use crate::run::{Core, Path, Wait};
use crate::vector::{Action, Handler, Level, Vectors, compile, each};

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
        let (mask, [members, a, b]) = (core.mask, inst.args.map(|slot| core.registers.lanes(slot)));
        let (members, absent) = (members.b32(), core.live() & !mask);
        if absent != 0 && V::mask(|lane| members[lane] & absent != 0) & mask != 0 {
            return core.wait(pc, Wait::Collective);
        }
        let first = members[mask.trailing_zeros() as usize % WARP];
        let one_group = V::mask(|lane| members[lane] == first) & mask == mask;
        let result = if SHUFFLE && one_group && first & mask == FULL {
            let (values, sources) = (a.b32(), b.b32());
            each(|lane| values[sources[lane] as usize % WARP])
        } else {
            let (op, ty) = form(core, pc);
            let mut result = [0; WARP];
            if one_group {
                combine(op, ty, mask, first & mask, [a, b], &mut result);
            } else {
                groups(members, mask).for_each(|(group, named)| {
                    combine(op, ty, group, named & mask, [a, b], &mut result)
                });
            }
            if op == Collective::Sync {
                let members = *members;
                groups(&members, mask).for_each(|(group, _)| {
                    core.tell(|observer, warp| observer.synchronised(warp, group))
                });
                return pc + 1;
            }
            result
        };
        core.set::<V, u32>(inst, result);
        pc + 1
    }
}

/// The operation at `pc`, and the type of the value that it takes.
fn form(core: &Core<'_>, pc: Pc) -> (Collective, Type) {
    let source = core.code.source(pc);
    let op = if let Op::Collective(op) = source.op { op } else { Collective::Sync };
    (op, source.args.get(1).map_or(Type::B32, |&value| core.code.kernel.body.values.ty(value)))
}

/// Splits `mask` into sets of lanes that name the same members, and gives each with those members.
fn groups(members: &[u32; WARP], mut mask: Mask) -> impl Iterator<Item = (Mask, Mask)> {
    std::iter::from_fn(move || {
        let named = *members.get(mask.trailing_zeros() as usize)?;
        let group = mask
            & (0..WARP).fold(0, |group, lane| group | u32::from(members[lane] == named) << lane);
        mask &= !group;
        Some((group, named))
    })
}

/// Computes the results of the lanes in `group` from the operands of those in `present`.
fn combine(
    op: Collective,
    ty: Type,
    group: Mask,
    present: Mask,
    [a, b]: [&Lanes; 2],
    result: &mut [u32; WARP],
) {
    let value = |lane: usize| if ty == Type::B64 { a.b64()[lane] } else { a.b32()[lane].into() };
    let for_all = match op {
        Collective::Ballot => a.pred() & present,
        Collective::Reduce(op) => {
            lanes_of(present).map(value).reduce(|x, y| eval::binary(op, ty, x, y)).unwrap_or(0)
                as u32
        }
        _ => 0,
    };
    for lane in lanes_of(group) {
        let source = b.b32()[lane] as usize % WARP;
        result[lane] = match op {
            Collective::Shuffle if present >> source & 1 != 0 => a.b32()[source],
            Collective::Match => lanes_of(present)
                .filter(|&other| value(other) == value(lane))
                .map(|other| 1 << other)
                .sum(),
            _ => for_all,
        };
    }
}

/// Completes the collectives whose members all wait, perhaps at different instructions, and lets those lanes go on.
pub(crate) fn meet(core: &mut Core<'_>) {
    let waiting: Vec<Path> = core.paths().waiting_for(Wait::Collective).collect();
    for (index, first) in waiting.iter().enumerate() {
        let (op, ty) = form(core, first.pc);
        if waiting[..index].iter().any(|earlier| form(core, earlier.pc) == (op, ty)) {
            continue;
        }
        let alike: Vec<Path> =
            waiting.iter().copied().filter(|path| form(core, path.pc) == (op, ty)).collect();
        let mut operands = [Lanes::ZERO; 3];
        for path in &alike {
            let (slots, types) = (core.code.insts[path.pc].args, [Type::B32, ty, Type::B32]);
            (0..3).for_each(|arg| {
                blend(&mut operands[arg], core.registers.lanes(slots[arg]), types[arg], path.mask)
            });
        }
        let ([members, a, b], live) = (&operands, core.live());
        let (mut result, mut met) = (Lanes::ZERO, 0);
        for (group, named) in groups(members.b32(), alike.iter().map(|path| path.mask).sum()) {
            if named & live & !group == 0 {
                combine(op, ty, group, named & group, [a, b], result.b32_mut());
                met |= group;
                if op == Collective::Sync {
                    core.tell(|observer, warp| observer.synchronised(warp, group));
                }
            }
        }
        for path in alike.iter().filter(|_| op != Collective::Sync) {
            core.registers.set_lanes(
                core.code.insts[path.pc].result,
                Type::B32,
                path.mask & met,
                &result,
            );
        }
        core.paths_mut().release(met, 1);
    }
}

fn blend(into: &mut Lanes, from: &Lanes, ty: Type, mask: Mask) {
    match ty {
        Type::Pred => into.set_pred(into.pred() | from.pred() & mask),
        Type::B32 => lanes_of(mask).for_each(|lane| into.b32_mut()[lane] = from.b32()[lane]),
        Type::B64 => lanes_of(mask).for_each(|lane| into.b64_mut()[lane] = from.b64()[lane]),
    }
}
