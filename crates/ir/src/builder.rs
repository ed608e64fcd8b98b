//! Appends instructions to a function.
//!
//! Mutable state goes through variables ([`Builder::get`], [`Builder::set`]); a value may be used
//! wherever its definition dominates. Nothing is folded here: write the general form, and the
//! passes fold what is constant.

use crate::{
    Access, Binary, Block, BlockData, Compare, Float, Function, Inst, Loc, Op, Routine, Special,
    Terminator, Type, Unary, Value, Values, Var,
};

/// A function and the block that grows.
#[derive(Debug)]
pub struct Builder {
    /// What has been built.
    pub function: Function,
    /// Where what is added now came from.
    pub loc: Loc,
    block: Block,
}

impl Builder {
    /// Starts a function, in its entry block, which no edge may lead to.
    pub fn new(loc: Loc) -> Builder {
        let mut function = Function::default();
        let block = function.blocks.push(BlockData::new(loc));
        Builder { function, loc, block }
    }

    /// Goes on with a function, at the end of a block.
    pub fn resume(function: Function, block: Block) -> Builder {
        Builder { loc: function.blocks[block].loc, function, block }
    }

    /// Adds a parameter to the function.
    pub fn param(&mut self, ty: Type) -> Value {
        let value = self.function.values.fresh(ty);
        self.function.blocks[Block::ENTRY].params.push(value);
        value
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> Type {
        self.function.values.ty(value)
    }

    /// The bits of a value that was made as a constant.
    pub fn as_constant(&self, value: Value) -> Option<u64> {
        self.function.values.constant(value)
    }

    /// A constant, cut to its type.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.function.values.intern(ty, bits)
    }

    /// A `B32` constant.
    pub fn b32(&mut self, bits: u32) -> Value {
        self.constant(Type::B32, bits.into())
    }

    /// A `B64` constant.
    pub fn b64(&mut self, bits: u64) -> Value {
        self.constant(Type::B64, bits)
    }

    /// An `f32` constant.
    pub fn f32(&mut self, value: f32) -> Value {
        self.b32(value.to_bits())
    }

    /// An `f64` constant.
    pub fn f64(&mut self, value: f64) -> Value {
        self.b64(value.to_bits())
    }

    /// A predicate constant.
    pub fn pred(&mut self, value: bool) -> Value {
        self.constant(Type::Pred, value.into())
    }

    /// Adds any instruction.
    pub fn emit(&mut self, op: Op, args: &[Value], results: &[Type]) -> Values {
        let results: Values = results.iter().map(|&ty| self.function.values.fresh(ty)).collect();
        let inst = Inst { op, args: args.into(), results: results.clone(), loc: self.loc };
        self.function.blocks[self.block].insts.push(inst);
        results
    }

    /// Adds an instruction with one result.
    pub fn value(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        self.emit(op, args, &[ty])[0]
    }

    /// Adds an instruction with no result.
    pub fn effect(&mut self, op: Op, args: &[Value]) {
        self.emit(op, args, &[]);
    }

    /// Adds [`Op::Unary`].
    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.value(Op::Unary(op), &[a], op.result(self.ty(a)))
    }

    /// Adds [`Op::Binary`].
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.value(Op::Binary(op), &[a, b], self.ty(a))
    }

    /// Adds [`Op::Binary`] with a constant second operand.
    pub fn binary_imm(&mut self, op: Binary, a: Value, b: u64) -> Value {
        let b = self.constant(if op.is_shift() { Type::B32 } else { self.ty(a) }, b);
        self.binary(op, a, b)
    }

    /// Adds [`Op::Float`]. Its result is not yet [`Unary::Canonical`].
    pub fn float(&mut self, op: Float, flush: bool, args: &[Value]) -> Value {
        self.value(Op::Float { op, flush }, args, self.ty(args[0]))
    }

    /// Adds [`Op::Compare`].
    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.value(Op::Compare(op), &[a, b], Type::Pred)
    }

    /// Adds [`Op::Compare`] with a constant second operand.
    pub fn compare_imm(&mut self, op: Compare, a: Value, b: u64) -> Value {
        let b = self.constant(self.ty(a), b);
        self.compare(op, a, b)
    }

    /// Adds [`Op::Select`].
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.value(Op::Select, &[condition, if_true, if_false], self.ty(if_true))
    }

    /// Adds [`Op::Special`].
    pub fn special(&mut self, special: Special) -> Value {
        self.value(Op::Special(special), &[], special.ty())
    }

    /// Adds [`Op::Load`].
    pub fn load(&mut self, access: Access, address: Value) -> Values {
        self.emit(Op::Load(access), &[address], &[access.element(); 8][..access.count.into()])
    }

    /// Adds [`Op::Store`].
    pub fn store(&mut self, access: Access, address: Value, values: &[Value]) {
        let args: Values = std::iter::once(address).chain(values.iter().copied()).collect();
        self.effect(Op::Store(access), &args);
    }

    /// Adds [`Op::Routine`].
    pub fn routine(&mut self, routine: Routine, args: &[Value]) -> Values {
        self.emit(Op::Routine(routine), args, &routine.signature().1)
    }

    /// Makes a variable.
    pub fn var(&mut self, ty: Type) -> Var {
        self.function.vars.push(ty)
    }

    /// Reads a variable.
    pub fn get(&mut self, var: Var) -> Value {
        self.value(Op::Get(var), &[], self.function.vars[var])
    }

    /// Writes a variable.
    pub fn set(&mut self, var: Var, value: Value) {
        self.effect(Op::Set(var), &[value]);
    }

    /// Makes a block, which exits until it is given another ending.
    pub fn new_block(&mut self) -> Block {
        self.function.blocks.push(BlockData::new(self.loc))
    }

    /// The block that grows.
    pub fn current(&self) -> Block {
        self.block
    }

    /// Makes another block the one that grows.
    pub fn switch_to(&mut self, block: Block) {
        self.block = block;
    }

    /// Ends the current block.
    pub fn terminate(&mut self, terminator: Terminator) {
        let block = &mut self.function.blocks[self.block];
        block.terminator = terminator;
        block.loc = self.loc;
    }

    /// Ends the current block with a jump.
    pub fn jump(&mut self, to: Block) {
        self.terminate(Terminator::Jump(to.into()));
    }

    /// Ends the current block with a branch.
    pub fn branch(&mut self, condition: Value, if_true: Block, if_false: Block) {
        self.terminate(Terminator::Branch(condition, [if_true.into(), if_false.into()]));
    }

    /// Ends the current block by going to `targets[index]`, or to the last of them for any larger
    /// index.
    pub fn dispatch(&mut self, index: Value, targets: &[Block]) {
        self.dispatch_from(index, 0, targets);
    }

    /// A binary search among `targets`, of which the first is for the index `first`.
    fn dispatch_from(&mut self, index: Value, first: usize, targets: &[Block]) {
        let Some(&only) = targets.first() else { return self.terminate(Terminator::Exit) };
        if targets.iter().all(|&target| target == only) {
            return self.jump(only);
        }
        let half = targets.len() / 2;
        let low = self.new_block();
        let high = self.new_block();
        let below = self.compare_imm(Compare::LtU, index, (first + half) as u64);
        self.branch(below, low, high);
        self.switch_to(low);
        self.dispatch_from(index, first, &targets[..half]);
        self.switch_to(high);
        self.dispatch_from(index, first + half, &targets[half..]);
    }

    /// Goes on with the lanes where `condition` holds. The others wait at the block that this
    /// returns.
    pub fn begin_if(&mut self, condition: Value) -> Block {
        let inside = self.new_block();
        let after = self.new_block();
        self.branch(condition, inside, after);
        self.switch_to(inside);
        after
    }

    /// Jumps to a block, and goes on there.
    pub fn fall_into(&mut self, block: Block) {
        self.jump(block);
        self.switch_to(block);
    }
}
