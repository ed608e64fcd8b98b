//! The handlers: what each instruction does to the lanes that run it.

mod address;
mod arithmetic;
pub(crate) mod collective;
mod control;
mod memory;

use softwarp_ir::{self as ir, Op, Special, ValueTable};
use softwarp_machine::{FULL, FaultKind, LaneFault, Lanes, routine};

pub(crate) use self::control::terminator;
use crate::code::{Inst, Pc};
use crate::registers::splat;
use crate::run::{Core, Wait};
use crate::vector::{Handler, Level, each, handler};

pub(crate) fn choose(source: &ir::Inst, values: &ValueTable, level: Level) -> Handler {
    let ty = |index: usize| values.ty(source.args[index]);
    match source.op {
        Op::Unary(op) => arithmetic::unary(op, ty(0), level),
        Op::Binary(op) => arithmetic::binary(op, ty(0), values.constant(source.args[1]), level),
        Op::Float { op, flush } => arithmetic::float(op, flush, ty(0), level),
        Op::Compare(op) => arithmetic::compare(op, ty(0), level),
        Op::Select => arithmetic::select(ty(1), level),
        Op::Special(special) => read_special(special, level),
        Op::ActiveMask => handler!(level, |core, inst| core.set::<V, u32>(inst, [core.mask; 32])),
        Op::Load(access) => memory::load(access, level),
        Op::Store(access) => memory::store(access, level),
        Op::Atomic(op, access) => memory::atomic(op, access, level),
        Op::Collective(op) => collective::choose(op, level),
        Op::Barrier { .. } => Handler::plain(|core, _, pc| core.wait(pc, Wait::Barrier)),
        Op::Note(_) | Op::Pause => Handler::plain(|_, _, pc| pc + 1),
        _ => Handler::plain(general),
    }
}

fn read_special(special: Special, level: Level) -> Handler {
    macro_rules! thread {
        ($axis:literal) => {
            handler!(level, |core, inst| core.set::<V, u32>(inst, core.thread_index($axis)))
        };
    }
    match special {
        Special::Thread(0) => thread!(0),
        Special::Thread(1) => thread!(1),
        Special::Thread(_) => thread!(2),
        Special::Lane => {
            handler!(level, |core, inst| core.set::<V, u32>(inst, each(|lane| lane as u32)))
        }
        _ => Handler::plain(|core, inst, pc| {
            if let Op::Special(special) = core.code.source(pc).op {
                core.looked_outside |= special == Special::Clock;
                let value = splat(special.ty(), core.warp.special(special, 0));
                core.registers.set_lanes(inst.result, special.ty(), core.mask, &value);
            }
            pc + 1
        }),
    }
}

/// Runs an instruction by way of the machine, which can do every access and every routine.
fn general(core: &mut Core<'_>, _: &Inst, pc: Pc) -> Pc {
    let (code, warp, mask) = (core.code, core.warp, core.mask);
    let source = code.source(pc);
    if matches!(source.op, Op::Routine(routine) if routine.effects().collective)
        && mask != core.live()
    {
        return core.wait(pc, Wait::WholeWarp);
    }
    let mut operands = std::mem::take(&mut core.state.operands);
    let count = source.args.len() + source.results.len();
    operands.resize(count.max(operands.len()), Lanes::ZERO);
    let (args, results) = operands[..count].split_at_mut(source.args.len());
    args.iter_mut()
        .zip(&source.args)
        .for_each(|(lanes, &arg)| *lanes = *core.registers.lanes(code.slots[arg]));
    core.looked_outside |= memory::may_read_global(source.op, args, mask);
    let fault = |kind| Err(LaneFault { lane: mask.trailing_zeros() as usize, kind });
    let outcome = match source.op {
        Op::Load(access) => warp.load(access, mask, &args[0], results),
        Op::Store(access) => warp.store(access, mask, &args[0], &args[1..]),
        Op::Atomic(op, access) => warp.atomic(op, access, mask, &args[0], &args[1..], results),
        Op::Routine(routine) => {
            if routine.effects().collective && mask != FULL {
                // The slots of lanes without a thread hold anything, and a product mixes all lanes.
                args.iter_mut()
                    .zip(&source.args)
                    .for_each(|(lanes, &arg)| clear(lanes, code.kernel.body.values.ty(arg), !mask));
            }
            routine::run(routine, warp, mask, args, results)
        }
        Op::Fence(order, _) => {
            softwarp_machine::fence(order);
            Ok(())
        }
        Op::Trap(trap) => fault(FaultKind::Trap(trap)),
        op => fault(FaultKind::Internal(format!("{op:?} was left in the kernel"))),
    };
    for (lanes, &result) in results.iter().zip(&source.results) {
        core.registers.set_lanes(
            code.slots[result],
            code.kernel.body.values.ty(result),
            mask,
            lanes,
        );
    }
    core.state.operands = operands;
    outcome.map_or_else(|fault| core.fail(pc, fault), |()| pc + 1)
}

fn clear(lanes: &mut Lanes, ty: ir::Type, mask: softwarp_machine::Mask) {
    for lane in softwarp_machine::lanes_of(mask) {
        if ty == ir::Type::B64 { lanes.b64_mut()[lane] = 0 } else { lanes.b32_mut()[lane] = 0 }
    }
}
