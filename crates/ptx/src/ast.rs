//! The syntax tree of a module.
//!
//! It is flat, so that a large file is a few large allocations and nothing that walks it recurses:
//! a body is one list in which scopes open and close, and the operands of all instructions share
//! one pool. Constant expressions are already folded. What an instruction's modifiers mean is left
//! to lowering.

use crate::{Name, Names, Span, StateSpace, Type};

/// One PTX file.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// The `.version`, major then minor.
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_80` and `debug`.
    pub target: Vec<String>,
    /// The `.address_size`: 32 or 64.
    pub address_bits: u32,
    /// The declarations and definitions, in order.
    pub items: Vec<Item>,
    /// The source files that `.loc` refers to, by number.
    pub files: Vec<(u32, String)>,
    /// Every identifier.
    pub names: Names,
    /// Every distinct opcode with its modifiers, such as `ld.global.u32`.
    pub mnemonics: Names,
    pub(crate) operands: Vec<Operand>,
}

impl Module {
    /// The operands in `list`.
    pub fn operands(&self, list: OperandList) -> &[Operand] {
        &self.operands[list.start as usize..][..list.len as usize]
    }

    /// The number in the target's name: 90 for `sm_90a`.
    pub fn architecture(&self) -> u32 {
        self.target.iter().find_map(|word| architecture_of(word)).unwrap_or(0)
    }
}

/// The number in a target such as `sm_90a` or `compute_52`.
pub(crate) fn architecture_of(word: &str) -> Option<u32> {
    let number = word.strip_prefix("sm_").or_else(|| word.strip_prefix("compute_"))?;
    number.strip_suffix(['a', 'f']).unwrap_or(number).parse().ok().filter(|&number| number >= 10)
}

/// Something at module scope.
#[derive(Clone, Debug)]
pub enum Item {
    /// A variable.
    Variable(Variable),
    /// A kernel or a device function.
    Function(Function),
    /// `.alias name, target;`
    Alias {
        /// The function that is only declared.
        name: Name,
        /// The function whose body it shares.
        target: Name,
        /// Where it is written.
        span: Span,
    },
}

/// How other modules see a symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    /// They do not.
    #[default]
    Internal,
    /// `.visible`: defined here for all.
    Visible,
    /// `.extern`: defined elsewhere.
    Extern,
    /// `.weak`: gives way to a visible definition.
    Weak,
    /// `.common`: the largest of several definitions is kept.
    Common,
}

/// What a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// Numbers or predicates.
    Scalar(Type),
    /// `.texref`
    Texture,
    /// `.samplerref`
    Sampler,
    /// `.surfref`
    Surface,
}

/// A declared variable, register or parameter.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name, or the prefix of the names when there is a `count`.
    pub name: Name,
    /// Where the name is written.
    pub span: Span,
    /// How other modules see it.
    pub linkage: Linkage,
    /// Where it lives.
    pub space: StateSpace,
    /// The `.align`, in bytes.
    pub align: Option<u32>,
    /// 1, or the length of a `.v2` or `.v4`.
    pub lanes: u32,
    /// What it holds.
    pub element: Element,
    /// The `N` of `%r<N>`.
    pub count: Option<u32>,
    /// An array's extents, outermost first; 0 stands for `[]`.
    pub dimensions: Vec<u64>,
    /// Whether it has `.attribute(.managed)`.
    pub managed: bool,
    /// Whether it is a parameter marked `.ptr`.
    pub pointer: bool,
    /// What follows `=`, or nothing.
    pub initializer: Vec<Initial>,
}

/// A literal, or the value of a constant expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    /// An integer's 64 bits.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a decimal or `0d` literal.
    F64(u64),
}

/// One step through an initialiser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initial {
    /// `{`
    Open,
    /// `}`
    Close,
    /// A number.
    Constant(Constant),
    /// The address of a variable or function.
    Address {
        /// Whose address.
        name: Name,
        /// Bytes added to it.
        offset: i64,
        /// Whether it is written `generic(name)`.
        generic: bool,
        /// The one byte that a mask such as `0xFF00(name)` picks, from the least significant.
        byte: Option<u8>,
    },
    /// `filter_mode = nearest`, in a texture, sampler or surface reference.
    Field {
        /// The property.
        key: Name,
        /// Its value, as written.
        value: Name,
    },
}

/// What a function takes and returns.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The return values.
    pub results: Vec<Variable>,
    /// The parameters.
    pub parameters: Vec<Variable>,
}

/// A directive between a function's parameters and its body, such as `.maxntid 256, 1, 1`.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Its name, without the dot.
    pub name: &'static str,
    /// Its numbers.
    pub values: Vec<u32>,
    /// Where it is written.
    pub span: Span,
}

/// A kernel or a device function.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name.
    pub name: Name,
    /// Where the name is written.
    pub span: Span,
    /// The line of the name.
    pub line: u32,
    /// How other modules see it.
    pub linkage: Linkage,
    /// `.entry`, as against `.func`.
    pub is_kernel: bool,
    /// What it takes and returns.
    pub signature: Signature,
    /// Its tuning directives.
    pub tuning: Vec<Tuning>,
    /// What is between its outer braces, unless it is only declared.
    pub body: Option<Vec<Statement>>,
}

/// One step through a function's body.
#[derive(Clone, Debug)]
pub enum Statement {
    /// An instruction.
    Instruction(Instruction),
    /// `name:`
    Label(Name, Span),
    /// A declaration.
    Variable(Box<Variable>),
    /// `{`
    Open,
    /// `}`
    Close,
    /// `.loc`
    Loc(Loc),
    /// A label on something other than code.
    Table(Box<Table>),
}

/// A place in the program that the PTX was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The number of a `.file`.
    pub file: u32,
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

/// Where the instructions that follow came from.
#[derive(Clone, Copy, Debug)]
pub struct Loc {
    /// The place.
    pub position: Position,
    /// In inlined code, the label of the function's name in `.debug_str`, and the place of the
    /// call.
    pub inlined: Option<(Name, Position)>,
}

/// A labelled description of where an indirect branch or call may go.
#[derive(Clone, Debug)]
pub struct Table {
    /// The label.
    pub name: Name,
    /// Where the label is written.
    pub span: Span,
    /// What it labels.
    pub kind: TableKind,
}

/// The kinds of [`Table`].
#[derive(Clone, Debug)]
pub enum TableKind {
    /// `.branchtargets`
    Branches(Vec<Name>),
    /// `.calltargets`
    Calls(Vec<Name>),
    /// `.callprototype`
    Prototype(Signature),
}

/// An instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// The opcode with its modifiers, in [`Module::mnemonics`].
    pub mnemonic: Name,
    /// Where the mnemonic is written.
    pub span: Span,
    /// The line of the mnemonic.
    pub line: u32,
    /// The operand after `@`, as a list of one; empty when there is none.
    pub guard: OperandList,
    /// The operands.
    pub operands: OperandList,
}

/// Consecutive operands, read through [`Module::operands`].
#[derive(Clone, Copy, Debug, Default)]
pub struct OperandList {
    pub(crate) start: u32,
    pub(crate) len: u32,
}

/// A name as an operand uses it.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    /// The register, variable, function or label.
    pub name: Name,
    /// What follows a dot: the `x` of `%tid.x`, or a video instruction's `b0`.
    pub selector: Option<Name>,
}

/// An operand.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// Its form.
    pub kind: OperandKind,
    /// Where it is written.
    pub span: Span,
}

impl Operand {
    /// Whether it is `_`.
    pub fn is_sink(&self) -> bool {
        matches!(self.kind, OperandKind::Sink)
    }
}

/// The forms of an [`Operand`].
#[derive(Clone, Copy, Debug)]
pub enum OperandKind {
    /// `name`
    Name(Reference),
    /// `!name`
    Not(Reference),
    /// `-name`
    Negated(Reference),
    /// `name+4`
    Offset(Reference, i64),
    /// A number.
    Constant(Constant),
    /// `_`
    Sink,
    /// `[base+offset]`, or `[offset]`.
    Address(Option<Reference>, i64),
    /// `array[register+offset]`, or `array[offset]`, counted in elements.
    Element(Name, Option<Name>, i64),
    /// `{a, b}`
    Vector(OperandList),
    /// `a|b`
    Pair(OperandList),
    /// `(a, b)`, in a call.
    Arguments(OperandList),
    /// `[texture, {x, y}]`
    Coordinates(OperandList),
}
