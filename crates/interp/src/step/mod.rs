//! The handlers: what each instruction does to the lanes that run it.

mod address;
mod arithmetic;
pub(crate) mod collective;
mod control;
mod memory;

use softwarp_ir::{self as ir, Op, Special, ValueTable};
use softwarp_machine::access::order::Fence;
use softwarp_machine::{FaultKind, LaneFault, Lanes, Level, WARP, each, routine};

pub(crate) use self::control::terminator;
use crate::code::{Inst, Pc};
use crate::run::{Core, Wait};
use crate::vector::{Handler, handler};

pub(crate) fn choose(source: &ir::Inst, values: &ValueTable, level: Level) -> Handler {
    let ty = |index: usize| values.ty(source.args[index]);
    match source.op {
        Op::Unary(op) => arithmetic::unary(op, ty(0), level),
        Op::Binary(op) => arithmetic::binary(op, ty(0), values.constant(source.args[1]), level),
        Op::Float { op, flush } => arithmetic::float(op, flush, ty(0), level),
        Op::Compare(op) => arithmetic::compare(op, ty(0), level),
        Op::Select => arithmetic::select(ty(1), level),
        Op::Special(special) => read_special(special, level),
        Op::ActiveMask => handler!(level, |core, inst| core.set::<V, u32>(inst, [core.mask; WARP])),
        Op::Load(access) => memory::load(access, level),
        Op::Store(access) => memory::store(access, level),
        Op::Atomic(op, access) => memory::atomic(op, access, level),
        Op::Collective(op) => collective::choose(op, level),
        Op::Barrier { .. } | Op::GroupBarrier(_) => {
            Handler::plain(|core, _, pc| core.wait(pc, Wait::Barrier))
        }
        Op::MbarrierWait => Handler::plain(|core, _, pc| core.wait_for_mbarrier(pc)),
        Op::Pause => Handler::plain(|core, _, pc| core.spin(pc + 1, 0)),
        Op::Note(_) => Handler::plain(|_, _, pc| pc + 1),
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
            let Op::Special(special) = core.code.source(pc).op else {
                unreachable!("this handler is chosen for a special register");
            };
            core.state.has_read_outside |= special == Special::Clock;
            let value = Lanes::splat(special.ty(), core.warp.special(special, 0));
            core.registers.set_lanes(inst.result, special.ty(), core.mask, &value);
            pc + 1
        }),
    }
}

/// Runs an instruction by way of the machine, which can do every access and every routine.
fn general(core: &mut Core<'_>, _: &Inst, pc: Pc) -> Pc {
    let code = core.code;
    let warp = core.warp;
    let mask = core.mask;
    let source = code.source(pc);
    let is_collective = matches!(source.op, Op::Routine(routine) if routine.effects().collective);
    if is_collective && mask != core.live() {
        return core.wait(pc, Wait::WholeWarp);
    }

    let mut operands = std::mem::take(&mut core.state.operands);
    let count = source.args.len() + source.results.len();
    operands.resize(count.max(operands.len()), Lanes::ZERO);
    let (args, results) = operands[..count].split_at_mut(source.args.len());
    let values = &code.kernel.body.values;
    for (lanes, &arg) in args.iter_mut().zip(&source.args) {
        *lanes = *core.registers.lanes(code.slots[arg]);
        // The slots of lanes without a thread hold anything, and a product mixes all lanes.
        if is_collective {
            lanes.blend(values.ty(arg), !mask, &Lanes::ZERO);
        }
    }
    core.state.has_read_outside |= memory::may_read_global(source.op, args, mask);

    let outcome = match source.op {
        Op::Load(access) => warp.load(access, mask, &args[0], results),
        Op::Store(access) => warp.store(access, mask, &args[0], &args[1..]),
        Op::Atomic(op, access) => warp.atomic(op, access, mask, &args[0], &args[1..], results),
        Op::Routine(routine) => routine::run(routine, warp, mask, args, results),
        Op::Fence(order, scope) => {
            Fence::of(order, scope).issue();
            Ok(())
        }
        Op::Trap(trap) => {
            Err(LaneFault { lane: mask.trailing_zeros() as usize, kind: FaultKind::Trap(trap) })
        }
        op => unreachable!("{op:?} was left in the kernel"),
    };
    for (lanes, &result) in results.iter().zip(&source.results) {
        core.registers.set_lanes(code.slots[result], values.ty(result), mask, lanes);
    }
    core.state.operands = operands;
    match outcome {
        Ok(()) => pc + 1,
        Err(fault) => core.fail(pc, fault),
    }
}
