//! The notes through which a debugger follows a function: see [`Trace`].

use rustc_hash::FxHashMap;
use softwarp_ir::{self as ir, Note, Op, RegisterSymbol, Symbols, Trace, Value, Values, Var};
use softwarp_ptx::Type;

use super::{Cx, Register};

/// The IR variable that holds a register, or a part of one.
pub(super) struct Part {
    pub var: Var,
    pub register: Register,
    /// 1 for the high half of a `.b128`.
    pub half: u8,
}

impl Cx<'_> {
    /// Whether the kernel is lowered for a debugger.
    pub fn is_traced(&self) -> bool {
        self.plan().is_some_and(|plan| plan.options.traced)
    }

    /// Tells the debugger something, if the kernel is lowered for one.
    pub fn trace(&mut self, trace: Trace, args: &[Value]) {
        if self.is_traced() {
            self.effect(Op::Note(Note::Trace(trace)), args);
        }
    }

    /// Follows each write of a register with a note, once the function is whole, and names the
    /// registers.
    pub(super) fn trace_registers(&mut self, module: usize) -> Symbols {
        let mut parts = std::mem::take(&mut self.parts);
        parts.sort_by_key(|Part { register, half, .. }| {
            (register.declaration, register.number, register.lane, *half)
        });
        let numbers: FxHashMap<Var, u32> = parts.iter().map(|part| part.var).zip(0..).collect();
        for block in self.function.blocks.values_mut() {
            for inst in std::mem::take(&mut block.insts) {
                let written = match inst.op {
                    Op::Set(var) => numbers.get(&var),
                    _ => None,
                };
                let note = written.map(|&number| ir::Inst {
                    op: Op::Note(Note::Trace(Trace::Write(number))),
                    args: inst.args.clone(),
                    results: Values::new(),
                    loc: inst.loc,
                });
                block.insts.push(inst);
                block.insts.extend(note);
            }
        }

        let mut registers = Vec::new();
        for declared in parts.chunk_by(|a, b| a.register.declaration == b.register.declaration) {
            let is_vector = declared.iter().any(|part| part.register.lane > 0);
            registers.extend(declared.iter().map(|part| self.symbol(part, is_vector)));
        }
        Symbols { module, name: self.module.name(self.owner.syntax.name).to_owned(), registers }
    }

    fn symbol(&self, part: &Part, is_vector: bool) -> RegisterSymbol {
        let Register { ty, lane, declaration, number, .. } = part.register;
        let text = &self.module.source.text[declaration as usize..];
        let rest =
            text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "%_$".contains(c));
        let mut name = text[..text.len() - rest.len()].to_owned();
        if rest.trim_start().starts_with('<') {
            name += &number.to_string();
        }
        if is_vector {
            name.push('.');
            match "xyzw".chars().nth(lane.into()) {
                Some(letter) => name.push(letter),
                None => name += &lane.to_string(),
            }
        }
        if ty == Type::B128 {
            name += [".lo", ".hi"][usize::from(part.half)];
            return RegisterSymbol { name, ty: Type::B64.name(), declaration };
        }
        RegisterSymbol { name, ty: ty.name(), declaration }
    }
}
