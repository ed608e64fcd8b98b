//! Passes a word to a block whole, where it was split into halves only to be packed again there.
//!
//! LLVM carries pairs of 16-bit floats round a loop so, and Triton's matrix products with it. A GPU
//! pays nothing for that, but here each half would be a vector of its own.

use rustc_hash::FxHashMap;

use super::prune::{Aliases, incoming};
use crate::analysis::defining_blocks;
use crate::{Binary, Block, Function, Inst, Op, SecondaryMap, Type, Value};

/// What each edge to a block passes to a new parameter, in the order of the code.
struct Joined {
    block: Block,
    param: Value,
    words: Vec<Value>,
}

/// The instruction that defines each value.
struct Definitions<'a> {
    function: &'a Function,
    insts: SecondaryMap<Value, Option<&'a Inst>>,
}

impl Definitions<'_> {
    /// `x`, if the value is `x op constant`.
    fn operand(&self, value: Value, op: Binary, constant: u64) -> Option<Value> {
        let inst = self.insts[value].filter(|inst| inst.op == Op::Binary(op))?;
        (self.function.values.constant(inst.args[1]) == Some(constant)).then_some(inst.args[0])
    }

    /// The low and the high half that an instruction packs.
    fn packed_by(&self, inst: &Inst) -> Option<[Value; 2]> {
        if !matches!(inst.op, Op::Binary(Binary::Add | Binary::Or)) {
            return None;
        }
        let halves = |low: Value, shifted| Some([low, self.operand(shifted, Binary::Shl, 16)?]);
        halves(inst.args[0], inst.args[1]).or_else(|| halves(inst.args[1], inst.args[0]))
    }

    /// The word whose halves these are.
    fn word_of(&self, low: Value, high: Value) -> Option<Value> {
        let word = self.operand(low, Binary::And, 0xFFFF)?;
        let is_word = self.function.values.ty(word) == Type::B32;
        (is_word && self.operand(high, Binary::ShrU, 16) == Some(word)).then_some(word)
    }
}

/// Returns whether it has joined any. The halves are left for the removal of dead values.
pub(super) fn join_halves(function: &mut Function) -> bool {
    let candidates = find(function);
    let mut aliases = Aliases::default();
    let mut made: FxHashMap<[Value; 2], Value> = FxHashMap::default();
    let mut joined = Vec::new();
    for Candidate { packed, halves, block, words } in candidates {
        let param = *made.entry(halves).or_insert_with(|| {
            let param = function.values.fresh(Type::B32);
            joined.push(Joined { block, param, words });
            param
        });
        aliases.set(packed, param);
    }
    if joined.is_empty() {
        return false;
    }

    let mut words_for: SecondaryMap<Block, Vec<_>> = SecondaryMap::new();
    for Joined { block, param, words } in joined {
        function.blocks[block].params.push(param);
        words_for[block].push(words.into_iter());
    }
    for edge in function.blocks.values_mut().flat_map(|data| data.terminator.edges_mut()) {
        for words in &mut words_for[edge.to] {
            edge.args.push(words.next().expect("there is a word for each edge"));
        }
    }
    aliases.apply(function);
    true
}

/// A value that packs two parameters of one block, to which each edge passes the halves of a word.
struct Candidate {
    packed: Value,
    halves: [Value; 2],
    block: Block,
    words: Vec<Value>,
}

fn find(function: &Function) -> Vec<Candidate> {
    let mut definitions = Definitions { function, insts: SecondaryMap::new() };
    for inst in function.insts() {
        for &result in &inst.results {
            definitions.insts[result] = Some(inst);
        }
    }
    let incoming = incoming(function);
    let blocks = defining_blocks(function);
    let candidate = |inst: &Inst| {
        let halves @ [low, high] = definitions.packed_by(inst)?;
        let are_params = !incoming[low].is_empty() && !incoming[high].is_empty();
        let block = blocks[low].filter(|_| are_params && blocks[low] == blocks[high])?;
        let passed = incoming[low].iter().zip(&incoming[high]);
        let words = passed.map(|(&low, &high)| definitions.word_of(low, high));
        Some(Candidate {
            packed: inst.results[0],
            halves,
            block,
            words: words.collect::<Option<_>>()?,
        })
    };
    function.insts().filter_map(candidate).collect()
}
