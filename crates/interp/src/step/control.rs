//! Terminators.

use softwarp_ir::{Terminator, Type};
use softwarp_machine::{Level, Mask};

use crate::code::{Edge, Inst, Move, Pc};
use crate::run::Core;
use crate::vector::{Action, Handler, Vectors, compile};

pub(crate) fn terminator(terminator: &Terminator, level: Level) -> Handler {
    match terminator {
        Terminator::Jump(_) => compile::<Jump>(level),
        Terminator::Branch(..) => compile::<Branch>(level),
        Terminator::Return(_) | Terminator::Exit => Handler::plain(|core, _, _| core.exit()),
    }
}

struct Jump;

impl Action for Jump {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, _: Pc) -> Pc {
        let edge = &core.code.edges[inst.number as usize];
        carry::<V>(core, edge, core.mask);
        core.follow(edge)
    }
}

struct Branch;

impl Action for Branch {
    #[inline(always)]
    fn run<V: Vectors>(core: &mut Core<'_>, inst: &Inst, _: Pc) -> Pc {
        let taken = core.registers.pred(inst.args[0]) & core.mask;
        let edges = &core.code.edges[inst.number as usize..][..2];
        // A real branch, so that the processor predicts the way and need not wait for the
        // predicate.
        let edge = if taken == core.mask {
            std::hint::black_box(());
            &edges[0]
        } else if taken == 0 {
            &edges[1]
        } else {
            // The lanes that go further wait there, and the others go on.
            let masks = [taken, core.mask & !taken];
            let far = usize::from(edges[1].to > edges[0].to);
            carry::<V>(core, &edges[far], masks[far]);
            core.set_aside(edges[far].to, masks[far]);
            core.mask = masks[1 - far];
            &edges[1 - far]
        };
        carry::<V>(core, edge, core.mask);
        core.follow(edge)
    }
}

/// Sets the parameters of an edge's block in some lanes.
#[inline(always)]
fn carry<V: Vectors>(core: &mut Core<'_>, edge: &Edge, mask: Mask) {
    if edge.moves.is_empty() {
        return;
    }
    let registers = &mut core.registers;
    for &Move { to, from, ty } in &core.code.moves[edge.moves.clone()] {
        match ty {
            Type::Pred => registers.set_pred(to, mask, registers.pred(from)),
            Type::B32 => registers.set::<V, u32>(to, mask, *registers.get(from)),
            Type::B64 => registers.set::<V, u64>(to, mask, *registers.get(from)),
        }
    }
}
