//! Makes a program one function.
//!
//! A call is inlined where that is possible and affordable. Otherwise the callee has one shared
//! copy: the caller notes a return site in a variable and jumps, and the callee ends by dispatching
//! on that variable. Around a recursive call, the caller keeps its live variables on the thread's
//! stack in local memory.

use super::call_graph::{CallGraph, Functions, Plan, allocates, study_calls};
use super::demote::demote;
use super::{Options, TooLarge};
use crate::analysis::{exposed_reads, live_variables};
use crate::{
    Access, Binary, Block, BlockData, Builder, Compare, CopiedPlace, EntityRef, FuncId, Function,
    Inst, Loc, Locations, Note, Op, SecondaryMap, Space, Special, Terminator, Trap, Type, Value,
    Values, Var,
};

/// The most local memory that a thread may have, as on an H100.
const MAX_LOCAL_BYTES: u64 = 512 << 10;
/// The most variables that all recursive calls together may keep on the stack.
const MAX_KEPT: u64 = 1 << 20;

pub(super) struct Flattened {
    pub body: Function,
    pub local_size: u32,
    pub uses_stack: bool,
}

/// Gives each call a block that it starts, and leaves only variables live between blocks.
fn split_at_calls(function: &mut Function) {
    for block in function.blocks.keys() {
        while let Some(at) =
            function.blocks[block].insts.iter().rposition(|inst| matches!(inst.op, Op::Call(_)))
        {
            let next = function.blocks.next_key();
            let data = &mut function.blocks[block];
            let terminator = std::mem::replace(&mut data.terminator, Terminator::Jump(next.into()));
            let rest = BlockData {
                params: Vec::new(),
                insts: data.insts.split_off(at),
                terminator,
                loc: data.loc,
            };
            function.blocks.push(rest);
        }
    }
    demote(function, |_, _| true);
}

/// How to enter and leave one copy of a function.
#[derive(Clone)]
struct Instance {
    function: FuncId,
    entry: Block,
    /// Where it goes when it returns.
    exit: Block,
    params: Vec<Var>,
    results: Vec<Var>,
    /// For a shared copy: which of its callers to go back to.
    return_site: Option<Var>,
    /// For observers: the one call that the copy serves, unless it is shared.
    call: Option<Loc>,
}

/// The variables of the copy that is being made.
struct Scope {
    vars: Vec<Var>,
    frame: Var,
    stack_at_entry: Var,
}

/// What stands for each value of a function in the copy that is being made.
struct Copies<'a> {
    function: &'a Function,
    values: SecondaryMap<Value, Option<Value>>,
}

impl Copies<'_> {
    fn of(&self, out: &mut Builder, value: Value) -> Value {
        match self.function.values.constant(value) {
            Some(bits) => out.constant(self.function.values.ty(value), bits),
            None => self.values[value].expect("only variables are live between blocks"),
        }
    }
}

struct Flattener<'a> {
    functions: &'a Functions,
    locations: &'a mut Locations,
    plans: SecondaryMap<FuncId, Plan>,
    options: Options,
    uses_stack: bool,
    out: Builder,
    stack_top: Var,
    shared: SecondaryMap<FuncId, Option<Instance>>,
    return_sites: SecondaryMap<FuncId, Vec<Block>>,
    to_copy: Vec<Instance>,
    /// How many variables the recursive calls so far keep.
    kept: u64,
}

pub(super) fn flatten(
    mut functions: Functions,
    entry: FuncId,
    locations: &mut Locations,
    options: Options,
) -> Result<Flattened, TooLarge> {
    for function in functions.values_mut() {
        split_at_calls(function);
    }
    let CallGraph { plans, local_size, uses_stack } = study_calls(&functions, entry);
    // The padding that observers ask for does not count against a GPU's limit.
    if local_size > MAX_LOCAL_BYTES && !options.observed || local_size > u64::from(u32::MAX / 4) {
        return Err(TooLarge {
            what: "bytes of local memory in a thread",
            needs: local_size,
            limit: MAX_LOCAL_BYTES,
        });
    }
    let mut out = Builder::new(functions[entry].blocks[Block::ENTRY].loc);
    let stack_top = out.var(Type::B32);
    let mut this = Flattener {
        functions: &functions,
        locations,
        plans,
        options,
        uses_stack,
        out,
        stack_top,
        shared: SecondaryMap::new(),
        return_sites: SecondaryMap::new(),
        to_copy: Vec::new(),
        kept: 0,
    };
    let kernel = this.instance(entry, &[], None);
    this.out.jump(kernel.entry);
    while let Some(instance) = this.to_copy.pop() {
        this.copy(&instance)?;
    }
    // Only now are all the callers of each shared copy known.
    for (id, instance) in this.shared.iter() {
        if let Some(&Instance { exit, return_site: Some(site), .. }) = instance.as_ref() {
            this.out.switch_to(exit);
            let site = this.out.get(site);
            this.out.dispatch(site, &this.return_sites[id]);
        }
    }
    Ok(Flattened { body: this.out.function, local_size: local_size as u32, uses_stack })
}

impl Flattener<'_> {
    /// The copy of a function that a call is to enter. A new one is queued to be filled in.
    fn instance(&mut self, id: FuncId, results: &[Type], call: Option<Loc>) -> Instance {
        if let Some(instance) = &self.shared[id] {
            return instance.clone();
        }
        let function = &self.functions[id];
        let out = &mut self.out;
        let instance = Instance {
            function: id,
            entry: out.new_block(),
            exit: out.new_block(),
            params: function.blocks[Block::ENTRY]
                .params
                .iter()
                .map(|&param| out.var(function.values.ty(param)))
                .collect(),
            results: results.iter().map(|&ty| out.var(ty)).collect(),
            return_site: self.plans[id].shared.then(|| out.var(Type::B32)),
            call: call.filter(|_| self.options.observed && !self.plans[id].shared),
        };
        if self.plans[id].shared {
            self.shared[id] = Some(instance.clone());
        }
        self.to_copy.push(instance.clone());
        instance
    }

    /// Reserves bytes on the stack and gives their address.
    fn reserve(&mut self, size: Value, align: u32) -> Value {
        let out = &mut self.out;
        let align = u64::from(align.max(8));
        let top = out.get(self.stack_top);
        let padded = out.binary_imm(Binary::Add, top, align - 1);
        let start = out.binary_imm(Binary::And, padded, !(align - 1));
        // A huge size must overflow the stack, not wrap around.
        let bounded = out.binary_imm(Binary::MinU, size, 1 << 30);
        let end = out.binary(Binary::Add, start, bounded);
        if self.uses_stack {
            let limit = out.special(Special::LocalSize);
            let overflows = out.compare(Compare::LtU, limit, end);
            let trap = out.new_block();
            let fine = out.new_block();
            out.branch(overflows, trap, fine);
            out.switch_to(trap);
            out.effect(Op::Trap(Trap::StackOverflow), &[]);
            out.switch_to(fine);
        }
        out.set(self.stack_top, end);
        start
    }

    fn release(&mut self, top: Value) {
        self.out.set(self.stack_top, top);
        self.note(Note::LeaveFrame, &[top]);
    }

    fn note(&mut self, note: Note, args: &[Value]) {
        if self.options.observed {
            self.out.effect(Op::Note(note), args);
        }
    }

    /// Fills in one copy of a function.
    fn copy(&mut self, instance: &Instance) -> Result<(), TooLarge> {
        let function = &self.functions[instance.function];
        let vars = function.vars.values().map(|&ty| self.out.var(ty)).collect();
        let scope =
            Scope { vars, frame: self.out.var(Type::B32), stack_at_entry: self.out.var(Type::B32) };
        let blocks: Vec<Block> = function.blocks.keys().map(|_| self.out.new_block()).collect();
        let cycle = self.plans[instance.function].cycle;
        let live = if cycle.is_some() { live_variables(function) } else { SecondaryMap::new() };
        let mut copies = Copies { function, values: SecondaryMap::new() };

        self.prologue(instance, &scope);
        for (&param, &var) in function.blocks[Block::ENTRY].params.iter().zip(&instance.params) {
            copies.values[param] = Some(self.out.get(var));
        }
        self.out.jump(blocks[0]);

        let mut last_place = None;
        let moves_stack = function.frame.size > 0 || allocates(function) || self.uses_stack;
        for (block, data) in &function.blocks {
            self.out.switch_to(blocks[block.index()]);
            for inst in &data.insts {
                self.out.loc = self.place_in(instance, inst.loc, &mut last_place);
                let args: Values =
                    inst.args.iter().map(|&arg| copies.of(&mut self.out, arg)).collect();
                let types: Vec<Type> =
                    inst.results.iter().map(|&result| function.values.ty(result)).collect();
                let results = match inst.op {
                    // The callee may come back into this same copy, and overwrite its variables.
                    Op::Call(callee) if cycle.is_some() && cycle == self.plans[callee].cycle => {
                        let mut kept: Vec<Var> =
                            live[block].iter().map(|var| scope.vars[var.index()]).collect();
                        kept.extend([scope.frame, scope.stack_at_entry]);
                        kept.extend(instance.return_site);
                        self.recursive_call(callee, &args, &types, kept)?
                    }
                    Op::Call(callee) => self.call(callee, &args, &types),
                    _ => self.instruction(inst, &args, &types, &scope),
                };
                for (&old, new) in inst.results.iter().zip(results) {
                    copies.values[old] = Some(new);
                }
            }

            self.out.loc = self.place_in(instance, data.loc, &mut last_place);
            let mut terminator = data.terminator.clone();
            terminator.map_uses(|value| copies.of(&mut self.out, value));
            for edge in terminator.edges_mut() {
                edge.to = blocks[edge.to.index()];
            }
            if let Terminator::Return(values) = &terminator {
                for (&var, &value) in instance.results.iter().zip(values) {
                    self.out.set(var, value);
                }
                if moves_stack {
                    let top = self.out.get(scope.stack_at_entry);
                    self.release(top);
                }
                terminator = Terminator::Jump(instance.exit.into());
            }
            self.out.terminate(terminator);
        }
        Ok(())
    }

    /// What stands for a place in one copy of its function, so that findings can name the calls
    /// that lead there. Neighbouring operations mostly share theirs, so the `last` is kept.
    fn place_in(&mut self, instance: &Instance, original: Loc, last: &mut Option<Loc>) -> Loc {
        let Some(call) = instance.call else { return original };
        if let Some(last) = last.filter(|&last| self.locations.original(last) == original) {
            return last;
        }
        let Some(&place) = self.locations.places.get(original) else { return original };
        let copy = self.locations.places.push(place);
        self.locations.copies[copy] = Some(CopiedPlace { original, call });
        *last.insert(copy)
    }

    /// Starts a copy: clears its registers and reserves its frame.
    fn prologue(&mut self, instance: &Instance, scope: &Scope) {
        let function = &self.functions[instance.function];
        let entry = &function.blocks[Block::ENTRY];
        self.out.switch_to(instance.entry);
        self.out.loc = entry.insts.first().map_or(entry.loc, |inst| inst.loc);

        // Each call starts with registers of zero, whatever the last one left there.
        let mut carried: Vec<Var> =
            exposed_reads(function).into_iter().map(|(var, _)| var).collect();
        carried.sort_unstable();
        carried.dedup();
        for var in carried {
            let zero = self.out.constant(function.vars[var], 0);
            self.out.set(scope.vars[var.index()], zero);
        }

        let top = self.out.get(self.stack_top);
        self.out.set(scope.stack_at_entry, top);
        if function.frame.size > 0 {
            let size = self.out.b32(function.frame.size);
            let frame = self.reserve(size, function.frame.align);
            self.out.set(scope.frame, frame);
            self.note(Note::EnterFrame(instance.function), &[frame]);
        }
    }

    fn instruction(
        &mut self,
        inst: &Inst,
        args: &[Value],
        types: &[Type],
        scope: &Scope,
    ) -> Values {
        let op = match inst.op {
            Op::Get(var) => Op::Get(scope.vars[var.index()]),
            Op::Set(var) => Op::Set(scope.vars[var.index()]),
            Op::FrameAddress => Op::Get(scope.frame),
            Op::StackSave => Op::Get(self.stack_top),
            Op::StackRestore => {
                self.release(args[0]);
                return Values::new();
            }
            Op::Alloca(align) => {
                let address = self.reserve(args[0], align);
                self.note(Note::Alloca, &[address, args[0]]);
                return Values::from_slice(&[address]);
            }
            op => op,
        };
        self.out.emit(op, args, types)
    }

    fn call(&mut self, callee: FuncId, args: &[Value], results: &[Type]) -> Values {
        let instance = self.instance(callee, results, Some(self.out.loc));
        for (&var, &arg) in instance.params.iter().zip(args) {
            self.out.set(var, arg);
        }
        let mut after = instance.exit;
        if let Some(var) = instance.return_site {
            after = self.out.new_block();
            let site = self.out.b32(self.return_sites[callee].len() as u32);
            self.return_sites[callee].push(after);
            self.out.set(var, site);
        }
        self.out.jump(instance.entry);
        self.out.switch_to(after);
        instance.results.iter().map(|&var| self.out.get(var)).collect()
    }

    /// Calls a function, and spills the variables in `kept` to the stack meanwhile.
    fn recursive_call(
        &mut self,
        callee: FuncId,
        args: &[Value],
        results: &[Type],
        mut kept: Vec<Var>,
    ) -> Result<Values, TooLarge> {
        self.kept += kept.len() as u64;
        TooLarge::check("registers kept across recursive calls", self.kept, MAX_KEPT)?;

        // The widest first, so that every slot is aligned.
        kept.sort_by_key(|&var| std::cmp::Reverse(self.out.function.vars[var]));
        let mut slots = Vec::new();
        let mut size = 0;
        for var in kept {
            let bytes = if self.out.function.vars[var] == Type::B64 { 8 } else { 4 };
            slots.push((var, Access { offset: size, ..Access::weak(Space::Local, bytes) }));
            size += i32::from(bytes);
        }
        let size = self.out.b32(size as u32);
        let area = self.reserve(size, 8);
        self.note(Note::Alloca, &[area, size]);
        for &(var, access) in &slots {
            let mut value = self.out.get(var);
            if self.out.ty(value) == Type::Pred {
                let one = self.out.b32(1);
                let zero = self.out.b32(0);
                value = self.out.select(value, one, zero);
            }
            self.out.store(access, area, &[value]);
        }

        let values = self.call(callee, args, results);

        // `area` itself has not survived the call, but it is at the top of the stack again.
        let top = self.out.get(self.stack_top);
        let area = self.out.binary(Binary::Sub, top, size);
        for &(var, access) in &slots {
            let mut value = self.out.load(access, area)[0];
            if self.out.function.vars[var] == Type::Pred {
                value = self.out.compare_imm(Compare::Ne, value, 0);
            }
            self.out.set(var, value);
        }
        self.release(area);
        Ok(values)
    }
}
