//! Functions: arenas of values and basic blocks, with block parameters in place of phi nodes.

use crate::{Op, Region, Type};
use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

handles! {
    /// A constant, a block's parameter or an instruction's result: one value for each lane.
    Value "v",
    /// A basic block. Block 0 is the entry.
    Block "block",
    /// A mutable variable, as a PTX register is.
    Var "var",
    /// A function of a [`crate::Program`].
    FuncId "fn",
    /// A place in the PTX: an index into [`crate::Locations`].
    Loc "loc",
}

impl Block {
    /// Where a function starts. No edge leads to it.
    pub const ENTRY: Block = Block(0);
}

/// An instruction's place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Its block.
    pub block: Block,
    /// Its number there; the terminator comes last.
    pub index: usize,
}

impl Site {
    /// The start of a block, where its parameters have just been set.
    pub fn start_of(block: Block) -> Site {
        Site { block, index: 0 }
    }

    /// The place after this instruction, which is no terminator.
    pub fn next(self) -> Site {
        Site { index: self.index + 1, ..self }
    }

    /// The PTX that it came from.
    pub fn loc(self, kernel: &crate::Kernel) -> Loc {
        let block = &kernel.body.blocks[self.block];
        block.insts.get(self.index).map_or(block.loc, |inst| inst.loc)
    }
}

/// A short list of values.
pub type Values = SmallVec<[Value; 4]>;

/// One operation with its operands.
#[derive(Clone, Debug)]
pub struct Inst {
    /// What it does.
    pub op: Op,
    /// What it reads.
    pub args: Values,
    /// What it defines.
    pub results: Values,
    /// The PTX that it came from.
    pub loc: Loc,
}

/// A way to a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The block.
    pub to: Block,
    /// Copied to its parameters, all at once, in the lanes that go this way.
    pub args: Vec<Value>,
}

impl From<Block> for Edge {
    fn from(to: Block) -> Edge {
        Edge { to, args: Vec::new() }
    }
}

/// How a block ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Terminator {
    /// Every lane takes the edge.
    Jump(Edge),
    /// Lanes whose predicate is true take the first edge, and the others the second.
    Branch(Value, [Edge; 2]),
    /// Back to the caller, with results. Gone from a [`crate::Kernel`].
    Return(Vec<Value>),
    /// The threads end.
    Exit,
}

impl Terminator {
    /// Its edges.
    pub fn edges(&self) -> &[Edge] {
        match self {
            Terminator::Jump(edge) => std::slice::from_ref(edge),
            Terminator::Branch(_, edges) => edges,
            Terminator::Return(_) | Terminator::Exit => &[],
        }
    }

    /// Its edges, to change.
    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Terminator::Jump(edge) => std::slice::from_mut(edge),
            Terminator::Branch(_, edges) => edges,
            Terminator::Return(_) | Terminator::Exit => &mut [],
        }
    }

    /// Every value that it reads.
    pub fn uses(&self) -> impl Iterator<Item = Value> + '_ {
        let own = match self {
            Terminator::Branch(condition, _) => std::slice::from_ref(condition),
            Terminator::Return(values) => values,
            Terminator::Jump(_) | Terminator::Exit => &[],
        };
        own.iter().chain(self.edges().iter().flat_map(|edge| &edge.args)).copied()
    }

    /// Replaces every value that it reads.
    pub fn map_uses(&mut self, mut replace: impl FnMut(Value) -> Value) {
        match self {
            Terminator::Branch(condition, _) => *condition = replace(*condition),
            Terminator::Return(values) => {
                for value in values.iter_mut() {
                    *value = replace(*value);
                }
            }
            Terminator::Jump(_) | Terminator::Exit => {}
        }
        for value in self.edges_mut().iter_mut().flat_map(|edge| &mut edge.args) {
            *value = replace(*value);
        }
    }
}

/// Straight-line code.
#[derive(Clone, Debug)]
pub struct BlockData {
    /// Set by the edge that a lane came in by.
    pub params: Vec<Value>,
    /// Run in order.
    pub insts: Vec<Inst>,
    /// Where lanes go next.
    pub terminator: Terminator,
    /// The PTX that the terminator came from.
    pub loc: Loc,
}

impl BlockData {
    /// A block that only exits.
    pub fn new(loc: Loc) -> BlockData {
        BlockData { params: Vec::new(), insts: Vec::new(), terminator: Terminator::Exit, loc }
    }

    /// The blocks that its edges lead to.
    pub fn successors(&self) -> impl DoubleEndedIterator<Item = Block> + '_ {
        self.terminator.edges().iter().map(|edge| edge.to)
    }

    /// Every value that its instructions and terminator read.
    pub fn uses(&self) -> impl Iterator<Item = Value> + '_ {
        self.insts.iter().flat_map(|inst| inst.args.iter().copied()).chain(self.terminator.uses())
    }

    /// Every value that it defines.
    pub fn definitions(&self) -> impl Iterator<Item = Value> + '_ {
        self.params.iter().chain(self.insts.iter().flat_map(|inst| &inst.results)).copied()
    }

    /// Replaces every value that it reads.
    pub fn map_uses(&mut self, mut replace: impl FnMut(Value) -> Value) {
        for value in self.insts.iter_mut().flat_map(|inst| &mut inst.args) {
            *value = replace(*value);
        }
        self.terminator.map_uses(replace);
    }
}

/// The types of a function's values, and which of them are constants.
#[derive(Clone, Debug, Default)]
pub struct ValueTable {
    data: PrimaryMap<Value, (Type, Option<u64>)>,
    constants: FxHashMap<(Type, u64), Value>,
}

impl ValueTable {
    /// A value that an instruction or a parameter is to define.
    pub fn fresh(&mut self, ty: Type) -> Value {
        self.data.push((ty, None))
    }

    /// The constant with these bits, cut to the type. Nothing defines a constant: any block may use
    /// it.
    pub fn intern(&mut self, ty: Type, bits: u64) -> Value {
        let bits = bits & ty.ones();
        *self.constants.entry((ty, bits)).or_insert_with(|| self.data.push((ty, Some(bits))))
    }

    /// A value's type.
    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.data[value].0
    }

    /// A constant's bits, zero-extended.
    #[inline]
    pub fn constant(&self, value: Value) -> Option<u64> {
        self.data[value].1
    }

    /// One more than the largest value's index.
    pub fn count(&self) -> usize {
        self.data.len()
    }

    /// Every value, used or not.
    pub fn all(&self) -> impl Iterator<Item = Value> + use<> {
        self.data.keys()
    }
}

/// A function's local memory.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Its bytes.
    pub size: u32,
    /// Its alignment: a power of two, or 0 for none.
    pub align: u32,
    /// What lies in it.
    pub variables: Vec<Region>,
}

/// A kernel's body or a device function.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// Its values.
    pub values: ValueTable,
    /// Its code. The entry block's parameters are the function's.
    pub blocks: PrimaryMap<Block, BlockData>,
    /// The type of each variable.
    pub vars: PrimaryMap<Var, Type>,
    /// Its local memory.
    pub frame: Frame,
}

impl Function {
    /// The instructions of all its blocks, in order.
    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.blocks.values().flat_map(|data| &data.insts)
    }

    /// The number of instructions, terminators included.
    pub fn size(&self) -> usize {
        self.blocks.values().map(|block| block.insts.len() + 1).sum()
    }
}
