//! Branches, the ways to end, the stack, and instructions that only steer the hardware.

use softwarp_ir::{self as ir, Block, Compare, Op, Terminator, Trap};
use softwarp_ptx::Name;
use softwarp_ptx::Type::{U32, U64};
use softwarp_ptx::ast::{Table, TableKind};

use super::Handler;
use super::call::named;
use crate::body::{Binding, Cx};
use crate::instruction::{Form, Inst};
use crate::{Result, limits};

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "bra" => branch,
        "brx" => indexed_branch,
        "ret" | "exit" => end,
        "trap" => |cx, inst| inst.args::<0>().map(|_| cx.trap(Trap::Instruction)),
        "brkpt" => breakpoint,
        "alloca" => allocate,
        "stacksave" | "stackrestore" => stack_pointer,
        "nanosleep" => sleep,
        "pmevent" => performance_event,
        // A launch starts only when those before it have ended, which is all that these ask.
        "griddepcontrol" => |cx, inst| {
            let note = inst.one_of(&[
                ("launch_dependents", ir::Note::LaunchDependents),
                ("wait", ir::Note::WaitForPrerequisites),
            ])?;
            inst.args::<0>().map(|_| cx.note(note))
        },
        _ => return None,
    })
}

impl Cx<'_> {
    /// Stops the launch. Whatever is lowered next goes in a block that nothing reaches.
    pub(super) fn trap(&mut self, trap: Trap) {
        self.effect(Op::Trap(trap), &[]);
        self.terminate(Terminator::Exit);
        let unreached = self.new_block();
        self.switch_to(unreached);
    }
}

/// `brkpt` stops in the debugger. As on a GPU, it is a trap where there is none.
fn breakpoint(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.args::<0>()?;
    if cx.is_traced() {
        cx.trace(ir::Trace::Breakpoint, &[]);
    } else {
        cx.trap(Trap::Instruction);
    }
    Ok(())
}

/// Sends the lanes whose guard holds to `target`.
fn branch_if_guard(cx: &mut Cx<'_>, target: Block) {
    let next = cx.new_block();
    match cx.guard.take() {
        Some(guard) => cx.branch(guard, target, next),
        None => cx.jump(target),
    }
    cx.switch_to(next);
}

fn branch(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.flag("uni");
    let [label] = inst.args()?;
    let Binding::Label(target) = named(cx, label)? else {
        return Err(cx.misfit(label, "is not a label"));
    };
    branch_if_guard(cx, target);
    Ok(())
}

fn end(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.args::<0>()?;
    let returns = inst.opcode == "ret";
    if returns {
        inst.flag("uni");
    }
    // A new block exits.
    let target = if returns && cx.owner.kernel.is_none() { cx.epilogue } else { cx.new_block() };
    branch_if_guard(cx, target);
    Ok(())
}

fn indexed_branch(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require("idx")?;
    inst.flag("uni");
    let [index, list] = inst.args()?;
    let Binding::Table(table @ Table { kind: TableKind::Branches(labels), .. }) = named(cx, list)?
    else {
        return Err(cx.misfit(list, "is not a list of `.branchtargets`"));
    };
    let index = cx.read(index, U32)?;
    let (dispatcher, chosen) = match cx.dispatchers.get(&table.span.start) {
        Some(&known) => known,
        None => dispatcher(cx, table, labels)?,
    };
    cx.set(chosen, index);
    branch_if_guard(cx, dispatcher);
    Ok(())
}

/// Makes the search through a table once, however many branches use it.
fn dispatcher(cx: &mut Cx<'_>, table: &Table, labels: &[Name]) -> Result<(Block, ir::Var)> {
    let target = |&name| match cx.lookup(name, table.span)? {
        Binding::Label(block) => Ok(block),
        _ => Err(cx.module.invalid(name, table.span, "is not a label")),
    };
    let targets = labels.iter().map(target).collect::<Result<Vec<_>>>()?;
    let resume = cx.current();
    let start = cx.new_block();
    let chosen = cx.var(ir::Type::B32);
    cx.switch_to(start);
    let index = cx.get(chosen);
    let within = cx.new_block();
    let outside = cx.new_block();
    let valid = cx.compare_imm(Compare::LtU, index, targets.len() as u64);
    cx.branch(valid, within, outside);
    cx.switch_to(outside);
    cx.trap(Trap::BadBranch);
    cx.switch_to(within);
    cx.dispatch(index, &targets);
    cx.switch_to(resume);
    cx.dispatchers.insert(table.span.start, (start, chosen));
    Ok((start, chosen))
}

fn allocate(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    const LEAST_ALIGNMENT: i64 = 8;
    let ty = inst.ty(&[U32, U64])?;
    let ([d, size], align) = inst.args_and_optional()?;
    let bytes = align.map_or(Ok(LEAST_ALIGNMENT), |align| cx.immediate(align, 1..=1 << 23))? as u32;
    if !bytes.is_power_of_two() {
        return Err(inst.invalid("needs an alignment that is a power of two"));
    }
    // Any size past the largest frame overflows the stack alike, and must not wrap to one that
    // fits.
    let size = cx.read(size, ty)?;
    let size = cx.binary_imm(ir::Binary::MinU, size, limits::FRAME_BYTES << 10);
    let size = cx.cut(size, U32);
    let address = cx.value(Op::Alloca(bytes.max(LEAST_ALIGNMENT as u32)), &[size], ir::Type::B32);
    cx.write(d, ty, address)
}

fn stack_pointer(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&[U32, U64])?;
    let [register] = inst.args()?;
    if inst.opcode == "stacksave" {
        let pointer = cx.value(Op::StackSave, &[], ir::Type::B32);
        return cx.write(register, ty, pointer);
    }
    let pointer = cx.read(register, ty)?;
    let pointer = cx.cut(pointer, U32);
    cx.effect(Op::StackRestore, &[pointer]);
    Ok(())
}

/// There are no performance counters for it to trigger.
fn performance_event(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let largest = if inst.flag("mask") { 0xffff } else { 15 };
    let [event] = inst.args()?;
    cx.immediate(event, 0..=largest)?;
    Ok(())
}

/// Any time from none to twice that asked for is allowed.
fn sleep(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let ty = inst.ty(&[U32])?;
    let [time] = inst.args()?;
    cx.read(time, ty)?;
    cx.effect(Op::Pause, &[]);
    Ok(())
}
