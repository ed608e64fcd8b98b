//! `call`: direct, through a pointer, and to the functions that the driver provides.

use softwarp_ir::{self as ir, Compare, Op, Routine, Trap, Value, Values};
use softwarp_ptx::ast::{Operand, OperandKind, Signature, Table, TableKind};

use super::Handler;
use crate::Result;
use crate::body::{Binding, Cx};
use crate::convention::{Shape, Slot};
use crate::instruction::{Form, Inst};
use crate::module::Symbol;
use crate::plan::Callee;

pub(super) fn handler(form: &Form) -> Option<Handler> {
    (&*form.opcode == "call").then_some(call)
}

/// A function that a module may declare and leave undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Routine(Routine),
    /// `malloc`, which is the routine with the least alignment.
    Malloc,
    /// A function of CUDA's device runtime that no module has defined.
    DeviceRuntime,
}

impl Builtin {
    pub fn named(name: &str) -> Option<Self> {
        Some(Self::Routine(match name {
            "vprintf" => Routine::Printf,
            "malloc" => return Some(Self::Malloc),
            "__cuda_syscall_aligned_malloc" => Routine::Malloc,
            "__softwarp_device_call" => Routine::DeviceCall,
            "free" => Routine::Free,
            "__assertfail" => Routine::AssertFail,
            _ => {
                let api = name.trim_start_matches('_').strip_prefix("cuda")?;
                return api.starts_with(char::is_uppercase).then_some(Self::DeviceRuntime);
            }
        }))
    }

    /// Whether it can be declared with `shape`. Pointers and sizes may have either width.
    pub fn accepts(self, shape: &Shape) -> bool {
        let routine = match self {
            Self::Routine(routine) => routine,
            Self::Malloc => Routine::Malloc,
            Self::DeviceRuntime => return true,
        };
        let (parameters, results) = routine.signature();
        // The last parameter of `__assertfail` is the size of a character, which is always 1.
        let count = parameters.len() + usize::from(routine == Routine::AssertFail);
        let count = count - usize::from(self == Self::Malloc);
        let scalars = shape
            .parameters
            .iter()
            .chain(&shape.results)
            .all(|slot| matches!(slot, Slot::Double | Slot::Words(1)));
        scalars && shape.parameters.len() == count && shape.results.len() <= results.len()
    }
}

/// The operands of a call.
struct CallSite<'a> {
    results: &'a [Operand],
    target: &'a Operand,
    arguments: &'a [Operand],
    /// For a call through a pointer, the prototype or the list of targets.
    description: Option<&'a Operand>,
}

impl<'a> CallSite<'a> {
    fn of<'m: 'a>(cx: &Cx<'m>, inst: &Inst<'a>) -> Result<Self> {
        let mut operands = inst.operands.iter().peekable();
        let list = |operand: Option<&Operand>| match operand.map(|operand| operand.kind) {
            Some(OperandKind::Arguments(list)) => cx.module.syntax.operands(list),
            _ => &[],
        };
        let is_list = |operand: &&Operand| matches!(operand.kind, OperandKind::Arguments(_));
        let results = list(operands.next_if(is_list));
        let target = operands.next().ok_or_else(|| inst.invalid("needs a function"))?;
        let arguments = list(operands.next_if(is_list));
        let description = operands.next();
        match operands.next() {
            Some(extra) => Err(cx.misfit(extra, "is one operand too many")),
            None => Ok(Self { results, target, arguments, description }),
        }
    }
}

fn call(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.flag("uni");
    let site = CallSite::of(cx, inst)?;
    let (direct, signature) = match (named(cx, site.target)?, site.description) {
        (Binding::Function(index), None) if cx.module.functions[index].kernel.is_none() => {
            (Some(index), &cx.module.functions[index].syntax.signature)
        }
        (Binding::Register(_), Some(description)) => (None, described(cx, description)?),
        _ => {
            return Err(cx.misfit(
                site.target,
                "must be a device function, or a register with a prototype to follow",
            ));
        }
    };
    // An array of unstated length, which ends a variadic function's parameters, may be left out.
    let variadic = signature.parameters.last().is_some_and(|last| last.dimensions == [0]);
    let omitted = variadic && site.arguments.len() + 1 == signature.parameters.len();
    if site.arguments.len() + usize::from(omitted) != signature.parameters.len()
        || site.results.len() != signature.results.len()
    {
        let parameters = signature.parameters.len();
        let results = signature.results.len();
        return Err(cx.misfit(
            site.target,
            &format!("takes {parameters} arguments and gives {results} results"),
        ));
    }
    let shape = Shape::of(signature)?;
    let mut arguments = Vec::new();
    for (operand, formal) in site.arguments.iter().zip(&signature.parameters) {
        arguments.extend(cx.argument(operand, formal)?);
    }
    arguments.extend(omitted.then(|| cx.b32(0)));
    let results = || site.results.iter().zip(&signature.results).zip(&shape.results);
    // A result that is too large for values is passed as a further argument, by address.
    let mut types = Vec::new();
    for ((operand, formal), &slot) in results() {
        match slot {
            Slot::Reference => arguments.extend(cx.argument(operand, formal)?),
            _ => types.extend(slot.types()),
        }
    }
    let values = match direct {
        Some(index) => {
            cx.facts.callees.push(index);
            let callee = cx
                .planned(index)
                .and_then(|(plan, id)| plan.callee(plan.image.resolve_function(id)));
            invoke(cx, callee, &arguments, &types)
        }
        None => indirect(cx, site.target, &shape, &arguments, &types)?,
    };
    // Each of the other results takes its share of the values.
    let mut rest = &values[..];
    for ((operand, formal), slot) in results().filter(|&(_, &slot)| slot != Slot::Reference) {
        let (own, others) = rest.split_at(slot.types().count());
        cx.receive(operand, formal, own)?;
        rest = others;
    }
    Ok(())
}

/// What an operand that must be a plain name stands for.
pub(super) fn named<'a>(cx: &Cx<'a>, operand: &Operand) -> Result<Binding<'a>> {
    match operand.kind {
        OperandKind::Name(reference) if reference.selector.is_none() => {
            cx.lookup(reference.name, operand.span)
        }
        _ => Err(cx.misfit(operand, "must be a name here")),
    }
}

/// The signature that a prototype, a list of targets or a table of functions gives to a call.
fn described<'a>(cx: &mut Cx<'a>, description: &Operand) -> Result<&'a Signature> {
    let module = cx.module;
    let first = match named(cx, description)? {
        Binding::Table(Table { kind: TableKind::Prototype(signature), .. }) => {
            return Ok(signature);
        }
        Binding::Table(table @ Table { kind: TableKind::Calls(names), .. }) => {
            // Many calls may share a long list, which is gone through only once.
            let count = if cx.listed.insert(table.span.start) { names.len() } else { 1 };
            let mut first = None;
            for &name in names.iter().take(count) {
                let Binding::Function(index) = cx.lookup(name, table.span)? else {
                    return Err(module.invalid(name, table.span, "is not a function"));
                };
                cx.note_address(Symbol::Function(index));
                first = first.or(Some(index));
            }
            first
        }
        Binding::Static(index) => module.variables[index].first_function,
        _ => None,
    };
    let first = first
        .ok_or_else(|| cx.misfit(description, "is neither a prototype nor a list of functions"))?;
    Ok(&module.functions[first].syntax.signature)
}

/// Compares the pointer with each function of its shape whose address is ever taken.
fn indirect(
    cx: &mut Cx<'_>,
    target: &Operand,
    shape: &Shape,
    arguments: &[Value],
    types: &[ir::Type],
) -> Result<Values> {
    let pointer = cx.read_pointer(target)?;
    if cx.facts.indirect.last() != Some(shape) {
        cx.facts.indirect.push(shape.clone());
    }
    let vars: Vec<_> = types.iter().map(|&ty| cx.var(ty)).collect();
    let after = cx.new_block();
    if let Some(plan) = cx.plan() {
        for &id in plan.image.pointed_at(shape) {
            let this = cx.new_block();
            let next = cx.new_block();
            let matches = cx.compare_imm(Compare::Eq, pointer, plan.image.function_address(id));
            cx.branch(matches, this, next);
            cx.switch_to(this);
            for (&var, value) in vars.iter().zip(invoke(cx, plan.callee(id), arguments, types)) {
                cx.set(var, value);
            }
            cx.jump(after);
            cx.switch_to(next);
        }
    }
    cx.trap(Trap::BadCall);
    cx.switch_to(after);
    Ok(vars.into_iter().map(|var| cx.get(var)).collect())
}

/// While checking there is no callee, and the results are zeros.
fn invoke(
    cx: &mut Cx<'_>,
    callee: Option<Callee>,
    arguments: &[Value],
    types: &[ir::Type],
) -> Values {
    match callee {
        Some(Callee::Defined(function)) => cx.emit(Op::Call(function), arguments, types),
        Some(Callee::Builtin(Builtin::Routine(routine))) => provided(cx, routine, arguments, types),
        Some(Callee::Builtin(Builtin::Malloc)) => {
            let alignment = cx.b64(1);
            provided(cx, Routine::Malloc, &[arguments[0], alignment], types)
        }
        _ => types.iter().map(|&ty| cx.constant(ty, 0)).collect(),
    }
}

/// Calls a routine, which takes 64-bit pointers whatever the module's are.
fn provided(cx: &mut Cx<'_>, routine: Routine, arguments: &[Value], types: &[ir::Type]) -> Values {
    let adapt = |(&value, ty): (&Value, ir::Type)| {
        if routine == Routine::Malloc || (cx.ty(value), ty) != (ir::Type::B32, ir::Type::B64) {
            return cx.resize(value, ty, false);
        }
        // A null pointer stays null.
        let address = cx.widen_pointer(value, None);
        let null = cx.b64(0);
        let is_null = cx.compare_imm(Compare::Eq, value, 0);
        cx.select(is_null, null, address)
    };
    let arguments: Values = arguments.iter().zip(routine.signature().0).map(adapt).collect();
    let results = cx.routine(routine, &arguments);
    let adapt = |(value, &ty): (Value, &ir::Type)| {
        if routine != Routine::Malloc || ty == ir::Type::B64 {
            return cx.resize(value, ty, false);
        }
        // Memory that a 32-bit pointer cannot reach is as good as none.
        let base = cx.special(ir::Special::MemoryBase);
        let offset = cx.binary(ir::Binary::Sub, value, base);
        let end = cx.window(ir::Space::Param, ty);
        let reachable = cx.compare_imm(Compare::LtU, offset, end);
        let pointer = cx.resize(offset, ty, false);
        let null = cx.b32(0);
        cx.select(reachable, pointer, null)
    };
    results.into_iter().zip(types).map(adapt).collect()
}
