//! Builds one function of LLVM IR as text, in the dialect of LLVM 15, which later versions read
//! too.
//!
//! This is the only module that knows LLVM's syntax. No name from the PTX gets here.
//!
//! The IR's values are untyped bits, so an integer operation takes floats and the reverse: the
//! builder inserts the `bitcast`s, which cost nothing.

mod instructions;
mod opcode;
mod value;

pub use opcode::{Cast, FloatOp, FloatPredicate, IntOp, Intrinsic, Ordering, Predicate, Reduction};
pub use value::{I1, I32, I64, Label, LlvmValue, PTR, Ty};

use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::rc::Rc;
use value::Definition;

/// `!0` marks an invariant load, and `!1` a branch that nearly always goes one way.
const METADATA: &str = "!0 = !{}\n!1 = !{!\"branch_weights\", i32 2000, i32 1}\n";

/// One function under construction.
#[derive(Default)]
pub struct Builder {
    allocas: String,
    body: String,
    /// What was written before [`Builder::switch_to_entry`], and goes after the `body`.
    tail: String,
    /// The arrays of [`Builder::scratch`].
    scratch: Vec<LlvmValue>,
    /// What the module needs beside the function.
    declarations: BTreeSet<String>,
    /// The text of each vector constant, and the way back from the text.
    tables: Vec<Rc<str>>,
    table_numbers: FxHashMap<Rc<str>, u32>,
    /// The last number given to a value or a block.
    last_number: u32,
    current: Option<Label>,
    /// The last number before the current block began.
    block_start: u32,
}

/// How a target declares the stub of [`Builder::call_cold`].
pub struct ColdStub {
    /// The calling convention that saves the most registers.
    pub convention: &'static str,
    pub attributes: &'static str,
}

/// A value as an operand, with or without its type before it.
struct Operand {
    value: LlvmValue,
    table: Option<Rc<str>>,
    typed: bool,
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ty = self.value.ty;
        if self.typed {
            write!(f, "{ty} ")?;
        }
        match self.value.definition {
            Definition::Instruction(number) => write!(f, "%v{number}"),
            Definition::Argument(name) => write!(f, "%{name}"),
            Definition::Constant(bits) if !ty.is_vector() => write!(f, "{bits}"),
            Definition::Constant(0) => f.write_str("zeroinitializer"),
            Definition::Constant(bits) => write_vector(f, ty, |_| bits),
            Definition::Table(_) => f.write_str(self.table.as_deref().ok_or(fmt::Error)?),
            Definition::Poison => f.write_str("poison"),
        }
    }
}

fn write_vector(out: &mut impl Write, ty: Ty, lane: impl Fn(u32) -> u64) -> fmt::Result {
    for index in 0..ty.lanes {
        let separator = if index == 0 { '<' } else { ',' };
        write!(out, "{separator}i{} {}", ty.bits(), ty.wrap(lane(index)))?;
    }
    out.write_char('>')
}

/// Text and names.
impl Builder {
    /// A value with its type, as most operands are written.
    fn typed(&self, value: LlvmValue) -> Operand {
        let table = match value.definition {
            Definition::Table(number) => Some(self.tables[number as usize].clone()),
            _ => None,
        };
        Operand { value, table, typed: true }
    }

    /// A value without its type.
    fn bare(&self, value: LlvmValue) -> Operand {
        Operand { typed: false, ..self.typed(value) }
    }

    fn list(&self, values: &[LlvmValue]) -> String {
        let operands: Vec<String> =
            values.iter().map(|&value| self.typed(value).to_string()).collect();
        operands.join(", ")
    }

    /// Writes an instruction that has no result.
    fn effect(&mut self, text: fmt::Arguments) {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.body, " {text}");
    }

    /// Writes an instruction that has one.
    fn define(&mut self, ty: Ty, text: fmt::Arguments) -> LlvmValue {
        let value = self.declare(ty);
        self.effect(format_args!("{} = {text}", self.bare(value)));
        value
    }

    /// A value that can be used before [`Builder::bind`] has written its definition.
    pub fn declare(&mut self, ty: Ty) -> LlvmValue {
        self.last_number += 1;
        LlvmValue { ty, definition: Definition::Instruction(self.last_number) }
    }

    /// Defines a declared value, at a place that must dominate its uses.
    pub fn bind(&mut self, declared: LlvmValue, value: LlvmValue) {
        let name = self.bare(declared);
        self.effect(format_args!("{name} = bitcast {} to {}", self.typed(value), declared.ty));
    }

    /// A vector of integer constants.
    pub fn table(&mut self, ty: Ty, lane: impl Fn(u32) -> u64) -> LlvmValue {
        let mut text = String::new();
        let _ = write_vector(&mut text, ty, lane);
        let number = *self.table_numbers.entry(text.into()).or_insert_with_key(|text| {
            self.tables.push(text.clone());
            self.tables.len() as u32 - 1
        });
        LlvmValue { ty, definition: Definition::Table(number) }
    }

    /// A variable, which LLVM turns into registers if it is only loaded and stored.
    pub fn alloca(&mut self, ty: Ty) -> LlvmValue {
        let slot = self.declare(PTR);
        let name = self.bare(slot);
        let _ = writeln!(self.allocas, " {name} = alloca {ty}");
        slot
    }

    /// One of the arrays through which code passes vectors to and from loops over their lanes. Each
    /// has room for a warp's 64-bit values, and all of the function shares them.
    pub fn scratch(&mut self, number: usize) -> LlvmValue {
        while self.scratch.len() <= number {
            let array = self.declare(PTR);
            let name = self.bare(array);
            let _ = writeln!(self.allocas, " {name} = alloca [32 x i64], align 64");
            self.scratch.push(array);
        }
        self.scratch[number]
    }

    /// The module's text. `attributes` are those of the function, which returns an `i32`.
    ///
    /// Each argument is a pointer, with the bytes that can be read there at any time. LLVM may move
    /// loads of those out of loops.
    pub fn finish(self, name: &str, arguments: &[(LlvmValue, usize)], attributes: &str) -> String {
        let describe = |&(argument, readable): &(LlvmValue, usize)| match readable {
            0 => self.typed(argument).to_string(),
            _ => format!("ptr dereferenceable({readable}) {}", self.bare(argument)),
        };
        let arguments: Vec<String> = arguments.iter().map(describe).collect();
        let mut text = String::new();
        for declaration in &self.declarations {
            text += declaration;
            text.push('\n');
        }
        let _ = writeln!(text, "define i32 @{name}({}) #0 {{", arguments.join(", "));
        text.extend([&*self.allocas, &self.body, &self.tail]);
        let _ = write!(text, "}}\nattributes #0 = {{ nounwind {attributes} }}\n{METADATA}");
        text
    }
}

/// Control flow.
impl Builder {
    pub fn create_block(&mut self) -> Label {
        self.last_number += 1;
        Label(self.last_number)
    }

    /// Starts a block. The one before it must have been ended.
    pub fn switch_to_block(&mut self, label: Label) {
        let _ = writeln!(self.body, "b{}:", label.0);
        self.current = Some(label);
        self.block_start = self.last_number;
    }

    /// Starts the function's entry block, which is written last since it depends on all the rest.
    pub fn switch_to_entry(&mut self) {
        assert!(self.tail.is_empty(), "a function has one entry block");
        self.tail = std::mem::take(&mut self.body);
        self.current = None;
    }

    pub fn current_block(&self) -> Label {
        self.current.expect("the entry block has no label")
    }

    /// The values in the current block so far, give or take a few.
    pub fn block_length(&self) -> u32 {
        self.last_number - self.block_start
    }

    pub fn jump(&mut self, to: Label) {
        self.effect(format_args!("br label {to}"));
    }

    pub fn branch(&mut self, condition: LlvmValue, yes: Label, no: Label) {
        self.effect(format_args!("br {}, label {yes}, label {no}", self.typed(condition)));
    }

    /// A branch that nearly always goes to `yes`.
    pub fn branch_likely(&mut self, condition: LlvmValue, yes: Label, no: Label) {
        let condition = self.typed(condition);
        self.effect(format_args!("br {condition}, label {yes}, label {no}, !prof !1"));
    }

    pub fn switch(
        &mut self,
        value: LlvmValue,
        default: Label,
        cases: impl IntoIterator<Item = (u32, Label)>,
    ) {
        let mut list = String::new();
        for (case, to) in cases {
            let _ = write!(list, " {} {case}, label {to}", value.ty);
        }
        self.effect(format_args!("switch {}, label {default} [{list} ]", self.typed(value)));
    }

    pub fn ret(&mut self, value: LlvmValue) {
        self.effect(format_args!("ret {}", self.typed(value)));
    }

    /// The value that came with the block from which control arrived.
    pub fn phi(&mut self, incoming: &[(LlvmValue, Label)]) -> LlvmValue {
        let ty = incoming[0].0.ty;
        let edges: Vec<String> = incoming
            .iter()
            .map(|&(value, from)| format!("[{}, {from}]", self.bare(value)))
            .collect();
        self.define(ty, format_args!("phi {ty} {}", edges.join(", ")))
    }
}

/// Calls.
impl Builder {
    /// Calls a C function that returns nothing, through a pointer.
    pub fn call(&mut self, callee: LlvmValue, args: &[LlvmValue]) {
        self.effect(format_args!("call void {}({})", self.bare(callee), self.list(args)));
    }

    /// Calls the C function whose address is the first word of `site`, with these three arguments.
    ///
    /// The call goes through a stub that saves the registers, so that a call that is seldom made
    /// costs the code around it little.
    pub fn call_cold(&mut self, [context, site, mask]: [LlvmValue; 3], stub: ColdStub) {
        let ColdStub { convention, attributes } = stub;
        self.declarations.insert(format!(
            "define internal {convention} void @rare(ptr %context, ptr %site, i32 %mask) \
             noinline cold nounwind {attributes} {{\n \
             %handler = load ptr, ptr %site\n \
             call void %handler(ptr %context, ptr %site, i32 %mask)\n \
             ret void\n}}"
        ));
        let args = self.list(&[context, site, mask]);
        self.effect(format_args!("call {convention} void @rare({args})"));
    }

    /// Declares an intrinsic, and gives the text of a call of it.
    fn intrinsic_call(&mut self, result: &str, name: &str, args: &[LlvmValue]) -> String {
        let types: Vec<String> = args.iter().map(|arg| arg.ty.to_string()).collect();
        self.declarations.insert(format!("declare {result} @llvm.{name}({})", types.join(", ")));
        format!("call {result} @llvm.{name}({})", self.list(args))
    }

    /// Calls an intrinsic by its whole name, less `llvm.`: for those of one processor.
    pub fn target_intrinsic(&mut self, name: &str, result: Ty, args: &[LlvmValue]) -> LlvmValue {
        let call = self.intrinsic_call(&result.to_string(), name, args);
        self.define(result, format_args!("{call}"))
    }

    fn void_intrinsic(&mut self, name: &str, args: &[LlvmValue]) {
        let call = self.intrinsic_call("void", name, args);
        self.effect(format_args!("{call}"));
    }

    /// Calls an intrinsic on operands that have the types it needs.
    pub fn intrinsic(&mut self, intrinsic: Intrinsic, args: &[LlvmValue]) -> LlvmValue {
        let ty = args[0].ty;
        self.target_intrinsic(&format!("{intrinsic}.{}", ty.mangled()), ty, args)
    }

    /// Combines the lanes of a vector of integers.
    pub fn reduce(&mut self, op: Reduction, vector: LlvmValue) -> LlvmValue {
        let name = format!("vector.reduce.{op}.{}", vector.ty.mangled());
        self.target_intrinsic(&name, vector.ty.element(), &[vector])
    }
}
