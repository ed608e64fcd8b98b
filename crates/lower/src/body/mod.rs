//! Lowering one function's body: the walk over its statements, and the context that instruction
//! families work in.
//!
//! The same code runs twice. At load it has no [`Plan`]: addresses are placeholders, the IR is
//! dropped, and what is kept are the errors and the function's [`Facts`]. So what is legal and what
//! is lowered can never disagree.

mod address;
mod operand;
mod param;
mod places;
mod scope;
mod trace;
mod widths;

use std::ops::{Deref, DerefMut};

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::{
    self as ir, Block, Builder, EntityRef, Frame, Loc, Note, Numerics, Op, Symbols, Terminator,
    Trace, Value, Var,
};
use softwarp_ptx::ast::{self, Instruction, Statement};
use softwarp_ptx::limits::REPORTED_ERRORS;
use softwarp_ptx::{ErrorKind, Name, Problem};

pub(crate) use self::address::Address;
pub(crate) use self::operand::element_index;
pub(crate) use self::param::Param;
pub(crate) use self::places::Places;
pub(crate) use self::scope::{Binding, Register};
pub(crate) use self::widths::{held_as, low_bits};
use crate::convention::Shape;
use crate::fusion::{Deferred, Placeholders};
use crate::image::Id;
use crate::instruction::Inst;
use crate::module::{Function, Symbol};
use crate::plan::{Arena, Plan};
use crate::{Module, Result, VariableKind, family, limits};

/// What checking a function learns of it.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    /// The variables that it names, and the functions whose addresses it takes.
    pub addressed: Vec<Symbol>,
    pub callees: Vec<usize>,
    /// The shapes of its calls through pointers.
    pub indirect: Vec<Shape>,
    /// The first thing in it that softwarp does not run, and the line.
    pub unsupported: Option<(Problem, u32)>,
    /// The `.param` variables that must live in memory, by where their name starts.
    in_memory: FxHashSet<(u32, Name)>,
    /// Whether it takes the address of a device function's parameter.
    points_at_parameter: bool,
    /// Whether it has instructions whose layout in shared memory goes by the address.
    pub swizzles: bool,
    /// Whether it makes addresses in the shared memory of other CTAs, with `mapa`.
    pub maps_ranks: bool,
    pub reads_smid: bool,
    pub reads_warpid: bool,
    /// Whether it asks where the shared memory that CUDA reserves is.
    pub uses_reserved_shared: bool,
    pub frame_bytes: u64,
    pub registers: u32,
    /// About how many IR operations it lowers to.
    pub operations: usize,
}

/// The state of lowering one function. It dereferences to the IR's [`Builder`].
pub(crate) struct Cx<'a> {
    builder: Builder,
    pub module: &'a Module,
    /// The function being lowered.
    pub owner: &'a Function,
    /// The kernel's plan, and this module's place in its image; absent while checking.
    planned: Option<(&'a Plan<'a>, usize)>,
    pub facts: Facts,
    noted: FxHashSet<Symbol>,
    scopes: scope::Scopes<'a>,
    /// The variable for each part of each register: by declaration, then number and part.
    registers: FxHashMap<(u32, u32, u8), Var>,
    /// The same variables, if the kernel is lowered for a debugger.
    parts: Vec<trace::Part>,
    params: Vec<param::Storage>,
    frame: Arena,
    carry: Option<Var>,
    placeholders: Placeholders,
    /// The guard of the current instruction, which a handler may take to apply it itself.
    pub guard: Option<Value>,
    /// A block that was made for a guarded instruction and not needed.
    spare: Option<Block>,
    /// Where `ret` goes.
    pub epilogue: Block,
    /// The blocks that dispatch each table of branch targets, and the variable that holds the
    /// index.
    pub dispatchers: FxHashMap<u32, (Block, Var)>,
    /// The lists of call targets that have been checked, by where their label starts.
    pub listed: FxHashSet<u32>,
}

impl Deref for Cx<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Cx<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

/// Checks a function, adding its faults to `problems`.
pub(crate) fn check(module: &Module, index: usize, problems: &mut Vec<Problem>) -> Facts {
    let owner = &module.functions[index];
    let Some(body) = &owner.syntax.body else { return Facts::default() };
    let mut cx = Cx::new(module, owner, None, Arena::default(), Loc::new(0));
    if problems.len() < REPORTED_ERRORS {
        problems.extend(cx.enter(body).err());
    }
    for statement in body {
        if problems.len() >= REPORTED_ERRORS {
            break;
        }
        if let Err(problem) = cx.statement(statement) {
            match (problem.kind(), statement) {
                (ErrorKind::Unsupported, Statement::Instruction(instruction)) => {
                    cx.facts.unsupported.get_or_insert((problem, instruction.line));
                }
                (ErrorKind::Limit, _) => {
                    problems.push(problem);
                    break;
                }
                _ => problems.push(problem),
            }
        }
        // The IR is only counted, so that checking a large function takes little memory.
        let current = cx.current();
        cx.facts.operations += cx.function.blocks[current].insts.len();
        cx.function.blocks[current].insts.clear();
    }
    cx.facts.operations += cx.function.size();
    Facts { frame_bytes: cx.frame.end, registers: cx.registers.len() as u32, ..cx.facts }
}

/// Lowers a function that has been checked. Its frame starts with `frame`. It has symbols if the
/// kernel is lowered for a debugger.
pub(crate) fn lower(
    plan: &Plan<'_>,
    id: Id,
    frame: Arena,
    places: &mut Places,
) -> Result<(ir::Function, Option<Symbols>)> {
    let module = &*plan.image.modules()[id.module];
    let owner = &module.functions[id.index];
    let body = owner.syntax.body.as_deref().expect("only defined functions are lowered");
    places.enter(module);
    let mut cx =
        Cx::new(module, owner, Some((plan, id.module)), frame, places.at(owner.syntax.line));
    if cx.is_traced() {
        let frame = cx.frame_address(0);
        cx.trace(Trace::Enter(plan.function(id)), &[frame]);
    }
    cx.enter(body)?;
    let mut instructions = 0;
    for statement in body {
        match statement {
            Statement::Loc(loc) => places.follow(module, loc),
            Statement::Instruction(instruction) => {
                cx.loc = places.at(instruction.line);
                cx.trace(Trace::Instruction(instructions), &[]);
                cx.note(Note::Instruction);
                instructions += 1;
            }
            _ => {}
        }
        cx.statement(statement)?;
    }
    cx.leave();
    let variables = plan.image.variables();
    let is_constant = |index: u32| variables[index as usize].kind == VariableKind::Const;
    cx.placeholders.resolve(&mut cx.builder, is_constant);
    if plan.options.observed {
        family::transfers::spell_out(&mut cx);
    }
    let symbols = cx.is_traced().then(|| cx.trace_registers(id.module));
    let Arena { regions, end, align } = cx.frame;
    let size = if end == 0 { 0 } else { end as u32 + plan.options.local_padding };
    let frame = Frame { size, align, variables: regions };
    Ok((ir::Function { frame, ..cx.builder.function }, symbols))
}

impl<'a> Cx<'a> {
    fn new(
        module: &'a Module,
        owner: &'a Function,
        planned: Option<(&'a Plan<'a>, usize)>,
        frame: Arena,
        loc: Loc,
    ) -> Self {
        let mut builder = Builder::new(loc);
        Self {
            epilogue: builder.new_block(),
            builder,
            module,
            owner,
            planned,
            facts: Facts::default(),
            noted: FxHashSet::default(),
            scopes: scope::Scopes::default(),
            registers: FxHashMap::default(),
            parts: Vec::new(),
            params: Vec::new(),
            frame,
            carry: None,
            placeholders: Placeholders::default(),
            guard: None,
            spare: None,
            dispatchers: FxHashMap::default(),
            listed: FxHashSet::default(),
        }
    }

    fn enter(&mut self, body: &'a [Statement]) -> Result<()> {
        self.scopes.find_labels(body);
        let formals = self.declare_formals();
        self.open_scope().and(formals)
    }

    fn leave(&mut self) {
        self.builder.jump(self.epilogue);
        self.builder.switch_to(self.epilogue);
        if !self.owner.syntax.is_kernel {
            let results = self.results();
            self.trace(Trace::Leave, &results);
            self.terminate(Terminator::Return(results));
        }
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        match statement {
            Statement::Instruction(instruction) => return self.instruction(instruction),
            Statement::Variable(variable) => return self.declare(variable),
            Statement::Open => return self.open_scope(),
            Statement::Close => self.scopes.close(),
            &Statement::Label(name, span) => {
                if let Binding::Label(block) = self.lookup(name, span)? {
                    self.fall_into(block);
                    self.function.blocks[block].loc = self.loc;
                }
            }
            Statement::Loc(_) | Statement::Table(_) => {}
        }
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<()> {
        let syntax = &self.module.syntax;
        let form = &self.module.forms[instruction.mnemonic.index()];
        let mut inst = Inst::new(form, instruction, syntax.operands(instruction.operands));
        let guard = syntax
            .operands(instruction.guard)
            .first()
            .map(|guard| self.predicate(guard))
            .transpose()?;
        let mut run = |cx: &mut Self| (form.handler)(cx, &mut inst).and_then(|()| inst.finish());
        match guard {
            Some(guard) if self.plan().is_some() && !family::applies_guard(form) => {
                self.guarded(guard, run)?
            }
            _ => {
                self.guard = guard;
                run(self).map_err(|problem| family::excuse(self.module, &inst, problem))?;
                family::availability::check(self.module, &inst)?;
                self.guard = None;
            }
        }
        self.placeholders.pass(form);
        if self.function.values.count() > limits::OPERATIONS
            || self.registers.len() > limits::REGISTERS
        {
            let operations = limits::OPERATIONS;
            let registers = limits::REGISTERS;
            let message = format!(
                "this function is past the limit of {operations} operations or {registers} \
                 registers"
            );
            return Err(Problem::limit(instruction.span, message));
        }
        Ok(())
    }

    /// Lowers `body` for the lanes where `guard` holds: plain arithmetic by selecting its results,
    /// the rest by a branch.
    fn guarded(&mut self, guard: Value, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.current();
        let inside = self.spare.take().unwrap_or_else(|| self.new_block());
        self.switch_to(inside);
        body(self)?;
        let harmless = |op: Op| {
            matches!(op, Op::Get(_) | Op::Set(_)) || (op.is_pure() && !matches!(op, Op::Routine(_)))
        };
        if self.current() == inside
            && self.function.blocks[inside].insts.iter().all(|inst| harmless(inst.op))
        {
            // If-conversion: all lanes compute, and only those under the guard write.
            self.switch_to(before);
            for mut inst in std::mem::take(&mut self.function.blocks[inside].insts) {
                if let Op::Set(var) = inst.op {
                    let old = self.get(var);
                    inst.args[0] = self.select(guard, inst.args[0], old);
                }
                self.function.blocks[before].insts.push(inst);
            }
            self.spare = Some(inside);
        } else {
            let after = self.new_block();
            self.jump(after);
            self.switch_to(before);
            self.branch(guard, inside, after);
            self.switch_to(after);
        }
        Ok(())
    }

    /// Runs `body` in the lanes where `condition` holds, then goes on with all.
    pub fn only_if<T>(&mut self, condition: Value, body: impl FnOnce(&mut Self) -> T) -> T {
        let after = self.begin_if(condition);
        let result = body(self);
        self.fall_into(after);
        result
    }

    /// Tells observers something, if the kernel is lowered for them.
    pub fn note(&mut self, note: Note) {
        self.note_about(note, &[]);
    }

    /// The same, for a note with operands.
    pub fn note_about(&mut self, note: Note, args: &[Value]) {
        if self.plan().is_some_and(|plan| plan.options.observed) {
            self.effect(Op::Note(note), args);
        }
    }

    /// The result of an instruction that is lowered once the whole function is known.
    pub fn defer(&mut self, deferred: Deferred, sources: &[Value]) -> Value {
        // The assembler does not optimise a module that was compiled for a debugger.
        if self.plan().is_none() || self.module.target().iter().any(|word| word == "debug") {
            return deferred.alone(&mut self.builder, sources, None);
        }
        self.placeholders.add(&mut self.builder, deferred, sources)
    }

    /// How approximations and matrix sums are to be computed.
    pub fn numerics(&self) -> Numerics {
        self.plan().map_or(Numerics::Fast, |plan| plan.options.numerics)
    }

    /// The kernel's plan; `None` while checking.
    pub fn plan(&self) -> Option<&'a Plan<'a>> {
        self.planned.map(|(plan, _)| plan)
    }

    /// The kernel's plan, and the identity there of this module's symbol `index`; `None` while
    /// checking.
    pub fn planned(&self, index: usize) -> Option<(&'a Plan<'a>, Id)> {
        self.planned.map(|(plan, module)| (plan, Id { module, index }))
    }

    /// Records that the function uses the address of `symbol`.
    pub fn note_address(&mut self, symbol: Symbol) {
        if self.noted.insert(symbol) {
            self.facts.addressed.push(symbol);
        }
    }

    /// The carry flag.
    pub fn carry(&mut self) -> Var {
        *self.carry.get_or_insert_with(|| self.builder.var(ir::Type::Pred))
    }

    /// Reserves local memory for a variable, and returns its offset in the frame.
    fn reserve(&mut self, variable: &ast::Variable, size: u64, align: u32) -> Result<u32> {
        let padding = self.plan().map_or(0, |plan| plan.options.local_padding);
        let offset = self.frame.place(self.module.name(variable.name), size, align, padding);
        // The limit was checked without padding, which only has to leave offsets in range.
        let limit = if self.plan().is_some() { i32::MAX as u64 } else { limits::FRAME_BYTES };
        if self.frame.end > limit {
            let message = format!(
                "the function's local memory is past the limit of {} bytes",
                limits::FRAME_BYTES
            );
            return Err(Problem::limit(variable.span, message));
        }
        Ok(offset as u32)
    }

    /// The local address of `offset` in this function's frame.
    fn frame_address(&mut self, offset: u32) -> Value {
        let frame = self.value(Op::FrameAddress, &[], ir::Type::B32);
        self.plus(frame, offset.into())
    }

    /// `value + addend`, with no instruction where none is needed.
    pub fn plus(&mut self, value: Value, addend: i64) -> Value {
        match self.as_constant(value) {
            _ if addend == 0 => value,
            Some(bits) => {
                let ty = self.ty(value);
                self.constant(ty, bits.wrapping_add_signed(addend))
            }
            None => self.binary_imm(ir::Binary::Add, value, addend as u64),
        }
    }
}
