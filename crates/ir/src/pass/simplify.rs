//! Folds constants, applies [`super::rules`], and computes each pure value once (value numbering),
//! in one sweep down the dominator tree.

use super::prune::Aliases;
use crate::analysis::{Bound, Bounds, Flow, Geometry};
use crate::{
    Binary, Block, Function, Inst, Loc, Op, SecondaryMap, Space, Terminator, Type, Unary, Value,
    ValueTable, Values, eval,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// The state of the sweep, through which rules look at values and make new ones.
pub(super) struct Simplifier<'a> {
    values: &'a mut ValueTable,
    bounds: Bounds,
    flow: Flow,
    /// The pure instruction behind each value, for rules to match on.
    definitions: SecondaryMap<Value, Option<(Op, Values)>>,
    /// Where each pure instruction was last computed, and its results.
    available: FxHashMap<(Op, Values), (Block, Values)>,
    block: Block,
    loc: Loc,
    /// The current block's new instructions.
    insts: Vec<Inst>,
    /// How many rules are at work, one within another.
    depth: u32,
    /// See [`crate::Info::maps_ranks`].
    maps_ranks: bool,
}

/// Returns whether a branch was folded, which may let another sweep do more.
pub(super) fn simplify(
    function: &mut Function,
    geometry: Option<Geometry>,
    maps_ranks: bool,
) -> bool {
    let mut this = Simplifier {
        bounds: Bounds::new(function, geometry),
        flow: Flow::new(function),
        values: &mut function.values,
        definitions: SecondaryMap::new(),
        available: FxHashMap::default(),
        block: Block::ENTRY,
        loc: function.blocks[Block::ENTRY].loc,
        insts: Vec::new(),
        depth: 0,
        maps_ranks,
    };
    let mut aliases = Aliases::default();
    let mut folded = false;
    for (block, data) in function.blocks.iter_mut() {
        this.block = block;
        for mut inst in std::mem::take(&mut data.insts) {
            this.loc = inst.loc;
            for arg in inst.args.iter_mut() {
                *arg = aliases.resolve(*arg);
            }
            let old = inst.results.clone();
            let new = this.add(inst);
            for (old, new) in old.into_iter().zip(new) {
                if old != new {
                    aliases.set(old, new);
                }
            }
        }
        data.insts = std::mem::take(&mut this.insts);
        data.terminator.map_uses(|value| aliases.resolve(value));
        if let Terminator::Branch(condition, edges) = &mut data.terminator {
            if let Some((Op::Unary(Unary::Not), &[inner])) = this.definition(*condition) {
                *condition = inner;
                edges.swap(0, 1);
            }
            if let Some(bits) = this.constant(*condition) {
                data.terminator = Terminator::Jump(edges[usize::from(bits == 0)].clone());
                folded = true;
            }
        }
    }
    folded
}

impl Simplifier<'_> {
    pub fn ty(&self, value: Value) -> Type {
        self.values.ty(value)
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        self.values.constant(value)
    }

    pub fn bound(&self, value: Value) -> Bound {
        self.bounds.of(self.values, value)
    }

    pub fn intern(&mut self, ty: Type, bits: u64) -> Value {
        self.values.intern(ty, bits)
    }

    /// The pure instruction that made a value.
    pub fn definition(&self, value: Value) -> Option<(Op, &[Value])> {
        self.definitions[value].as_ref().map(|(op, args)| (*op, args.as_slice()))
    }

    /// `(x, c)`, if the value is `x op c` for a constant `c`.
    pub fn with_constant(&self, op: Binary, value: Value) -> Option<(Value, u64)> {
        match self.definition(value)? {
            (Op::Binary(found), &[x, c]) if found == op => Some((x, self.constant(c)?)),
            _ => None,
        }
    }

    /// Makes a value, itself simplified.
    pub fn make(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let result = self.values.fresh(ty);
        self.add(Inst { op, args: args.into(), results: smallvec![result], loc: self.loc })[0]
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.make(Op::Unary(op), &[a], op.result(self.ty(a)))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.make(Op::Binary(op), &[a, b], self.ty(a))
    }

    pub fn binary_imm(&mut self, op: Binary, a: Value, b: u64) -> Value {
        let b = self.intern(if op.is_shift() { Type::B32 } else { self.ty(a) }, b);
        self.binary(op, a, b)
    }

    /// Appends an instruction unless its results are to be had already, and returns them.
    fn add(&mut self, mut inst: Inst) -> Values {
        self.name_space(&mut inst);
        self.fold_offset(&mut inst);
        let reads_param = matches!(inst.op, Op::Load(access) if access.space == Space::Param);
        if inst.op.is_pure() || reads_param {
            // A constant goes second, which is where the rules look for it.
            if matches!(inst.op, Op::Binary(op) if op.commutes())
                && self.constant(inst.args[0]).is_some()
            {
                inst.args.swap(0, 1);
            }
            if let Some(value) = self.replacement(&inst) {
                return smallvec![value];
            }
            let key = (inst.op, inst.args.clone());
            if let Some((_, results)) =
                self.available.get(&key).filter(|(at, _)| self.flow.dominates(*at, self.block))
            {
                return results.clone();
            }
            if let [result] = inst.results[..] {
                self.definitions[result] = Some(key.clone());
            }
            self.available.insert(key, (self.block, inst.results.clone()));
        }
        let results = inst.results.clone();
        self.insts.push(inst);
        results
    }

    /// A simpler value for an instruction's one result: by folding, by its bounds, or by a rule.
    fn replacement(&mut self, inst: &Inst) -> Option<Value> {
        const MAX_DEPTH: u32 = 8;
        let &[result] = &inst.results[..] else { return None };
        let ty = self.ty(result);
        let constants: Option<smallvec::SmallVec<[u64; 3]>> =
            inst.args.iter().map(|&arg| self.constant(arg)).collect();
        if let (Some(constants), Some(&first)) = (constants, inst.args.first())
            && let Some(bits) = eval::arithmetic(inst.op, self.ty(first), &constants)
        {
            return Some(self.intern(ty, bits));
        }
        self.bounds.define(self.values, inst);
        let bound = self.bound(result);
        if bound.low == bound.high {
            return Some(self.intern(ty, bound.low as u64));
        }
        self.depth += 1;
        let value = if self.depth <= MAX_DEPTH {
            super::rules::rewrite(self, inst.op, &inst.args, ty)
        } else {
            None
        };
        self.depth -= 1;
        value
    }

    /// Makes a generic access one to shared or local memory, if its address is an offset in that
    /// window.
    fn name_space(&mut self, inst: &mut Inst) {
        // An offset this small cannot lead from a window to device memory.
        const NEAR: i64 = 1 << 40;
        let (Op::Load(access) | Op::Store(access) | Op::Atomic(_, access)) = &mut inst.op else {
            return;
        };
        let address = inst.args[0];
        let start = self.constant(address).or_else(|| {
            let (offset, start) = self.with_constant(Binary::Add, address)?;
            (self.bound(offset).low > -NEAR && self.bound(offset).high < NEAR).then_some(start)
        });
        if let (Space::Generic, Some((space @ (Space::Shared | Space::Local), _))) =
            (access.space, start.map(Space::resolve))
            // Only a generic access can reach a peer.
            && !(space == Space::Shared && self.maps_ranks)
        {
            access.space = space;
            inst.args[0] = self.unary(Unary::Truncate, address);
        }
    }

    /// Moves a constant from an address into its access, so that neighbouring accesses share the
    /// address.
    fn fold_offset(&mut self, inst: &mut Inst) {
        if let Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) = &mut inst.op
            && let Some((base, step)) = self.with_constant(Binary::Add, inst.args[0])
            && let Some(offset) = self.ty(base).signed(step).checked_add(access.offset.into())
            && let Ok(offset) = i32::try_from(offset)
        {
            inst.args[0] = base;
            access.offset = offset;
        }
    }
}
